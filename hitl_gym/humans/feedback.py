"""The linear operator of manual control: feedback on the state, a look ahead, and a remnant."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.humans.modifiers import kept_by_lag
from hitl_gym.humans.normals import Normals, draw_row, normals_of
from hitl_gym.plants.base import Plant
from hitl_gym.plants.integrator import add_product
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array, as_array, as_positive, frozen
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage
from hitl_gym.support.labels import unlabel

# The numbers of the plant's angles, and their columns of the gain and of each target.
Turns = tuple[Array, Array, Array]


class FeedbackHuman(Immutable, Human):
    """u = −gain·(x − target) + preview_gain·d_ahead + w.

    `gain` is (inputs, states) and `preview_gain` (inputs, disturbances). d_ahead is what the
    disturbance announces as the batch's array "preview", and otherwise its latest value. The
    remnant w is stationary Gaussian noise of deviation `noise` (a number, or one for each input),
    whose correlation over t seconds is exp(−t / `correlation_time`). The plant's angles are
    steered the short way round.
    """

    def __init__(
        self,
        gain: ArrayLike,
        target: ArrayLike | None = None,
        noise: ArrayLike = 0.0,
        correlation_time: float = 0.0,
        preview_gain: ArrayLike | None = None,
    ) -> None:
        gain, self._gain_labels = unlabel(gain, "the human's gain")
        target, self._target_labels = unlabel(target, "the human's target")
        noise, self._noise_labels = unlabel(noise, "the human's noise")
        preview_gain, self._preview_labels = unlabel(preview_gain, "preview_gain")
        self.gain = as_gain(gain, "gain")
        self.n_inputs, self.n_states = m, n = self.gain.shape
        self.target = as_array(np.zeros(n) if target is None else target, "target", (n,))
        self.noise = as_deviations(noise, m)
        self.correlation_time = as_positive(correlation_time, "correlation_time", or_zero=True)
        self.preview_gain = (
            None if preview_gain is None else as_gain(preview_gain, "preview_gain", m)
        )

    def bind(self, seat: InputChannel) -> Stage:
        batch, m = seat.batch, len(seat.out)
        ahead = batch.named.get("preview", batch.disturbance_choice)
        preview_gain = np.zeros((m, len(ahead))) if self.preview_gain is None else self.preview_gain
        if preview_gain.shape[1] != len(ahead):
            raise ValueError(
                f"preview_gain has {preview_gain.shape[1]} columns, but the plant has {len(ahead)} "
                "disturbances; give one column for each"
            )
        plant, names = batch.plant, seat.names
        gain = self._gain_labels.arrange(self.gain, plant.states, names)
        target = self._target_labels.arrange(self.target, plant.states)
        preview_gain = self._preview_labels.arrange(preview_gain, plant.disturbances, names)
        kept = kept_by_lag(seat, self.correlation_time)
        respond = stage(
            _respond,
            (np.hstack([-gain, preview_gain]), gain @ target),
            (batch.state, ahead),
            (self._noise_labels.arrange(self.noise, names), kept, batch.memory(m)),
            (batch.steps, normals_of(batch, m)),
            seat.out,
        )
        if not plant.angles:
            return respond
        turns, only = turns_of(plant, gain, target[None]), np.ones((1, batch.size))
        return in_order(respond, stage(go_the_short_way, turns, batch.state, only, seat.out))


def turns_of(plant: Plant, gain: Array, targets: Array) -> Turns:
    angles = np.flatnonzero(plant.periodic)
    return angles, np.ascontiguousarray(gain[:, angles]), np.ascontiguousarray(targets[:, angles])


@inlined
def whole_turns(turns: Turns, state: Array, k: int, r: int, i: int) -> float:
    """What to add to input r of −gain·(x − target k), for its angles to go the short way round."""
    (angles, gain, targets), total = turns, 0.0
    for j in range(len(angles)):
        error = state[angles[j], i] - targets[k, j]
        total += gain[r, j] * (error - wrap_one(error, 0.0))
    return total


@kernel
def go_the_short_way(turns: Turns, state: Array, chosen: Array, out: Array) -> None:
    """`chosen` (targets, batch) is 1 at each copy's own target."""
    for k in range(len(chosen)):
        for r in range(len(out)):
            for i in range(out.shape[1]):
                if chosen[k, i]:
                    out[r, i] += whole_turns(turns, state, k, r, i)


def as_gain(value: ArrayLike, name: str, n_inputs: int | None = None) -> Array:
    """A matrix with a row for each input. A vector is one row."""
    return frozen(as_array(np.atleast_2d(as_array(value, name)), name, (n_inputs, None)))


def as_deviations(value: ArrayLike, n_inputs: int) -> Array:
    """The noise's deviation for each input, from one number or one each."""
    noise = as_array(value, "noise")
    if noise.shape not in ((), (n_inputs,)) or (noise < 0).any():
        raise ValueError(
            f"noise must be one number or {n_inputs}, none negative; got {value!r:.60}"
        )
    return frozen(np.full(n_inputs, noise))


@kernel
def _respond(
    law: tuple[Array, Array],
    seen: tuple[Array, Array],
    noise: tuple[Array, float, Array],
    clock: tuple[Array, Normals],
    out: Array,
) -> None:
    (gains, offset), (state, ahead) = law, seen
    (deviation, kept, remnant), (steps, normals) = noise, clock
    count, renewed = len(steps), math.sqrt(1.0 - kept * kept)
    for r in range(len(out)):
        draw_row(normals, r, out[r])
        for i in range(count):
            draw = deviation[r] * out[r, i]
            remnant[r, i] = kept * remnant[r, i] + renewed * draw if steps[i] > 0 else draw
            out[r, i] = offset[r] + remnant[r, i]
    add_product(gains, add_product(gains, 0, state, out, count), ahead, out, count)
