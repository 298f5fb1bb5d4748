"""Where a linear plant can be if the human and the disturbances do anything within their limits."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.zonotope import Zonotope
from hitl_gym.plants.base import Plant
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.reach.commands import as_past_machine, as_state, delayed, machine_sequence
from hitl_gym.support.checks import Array, as_count, as_past
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.limits import MAX_HORIZON, MAX_PATH_NUMBERS


def output_indices(plant: Plant, outputs: Sequence[str] | None) -> Array:
    """The places in the state of the named outputs. None names every state."""
    if outputs is None:
        return np.arange(plant.n_states)
    names = [outputs] if isinstance(outputs, str) or not np.iterable(outputs) else list(outputs)
    if not names or any(n not in plant.states for n in names) or len(set(names)) < len(names):
        raise ValueError(f"outputs must be distinct states out of {plant.states}; got {outputs!r}")
    return np.array([plant.states.index(name) for name in names])


def has_state_limits(plant: Plant) -> bool:
    """Whether any state has a limit."""
    return len(plant.state_limits.halfspaces()[1]) > 0


def responses(plant: LinearPlant, directions: Array, horizon: int) -> Array:
    """DAᵏ for k from 0, (horizon, directions, n): how a push shows k steps later."""
    seen = np.empty((horizon, *directions.shape))
    seen[0] = directions
    for k in range(1, horizon):
        np.matmul(seen[k - 1], plant.A, out=seen[k])
    return seen


def sum_bounds(slopes: Array, limits: Array) -> Array:
    """The least and the most, (2, horizon, directions), that inputs within `limits` (2, inputs)
    add by each step, if one's effect k steps later is `slopes[k]` (directions, inputs)."""
    return np.array([-_most(-slopes, limits), _most(slopes, limits)]).cumsum(axis=1)


def _most(slopes: Array, limits: Array) -> Array:
    """The greatest sᵀu within the limits, for each s along the last axis."""
    return (slopes * np.where(slopes > 0, limits[1], np.where(slopes < 0, limits[0], 0.0))).sum(-1)


class WorstCase(Immutable):
    """The sets Rₖ₊₁ = A Rₖ ⊕ B_human U ⊕ B_disturbance D + B_machine uₖ, seen in the outputs.

    This is (23) of the reachability paper, over many steps. The sets are exact, and unbounded
    along whatever an input without limits can move. Where a state can meet one of its
    `state_limits`, the limit's push counts as one more disturbance, so the set is an outer bound.
    So does a `gain_error`, at its largest. The state that is given may be off by `state_error`.

    With a delay, the last of `past_inputs` and `past_machine`, oldest first, are still to act.
    Those not given may be anything for the human, and are zero for the machine.
    """

    def __init__(self, plant: Plant, outputs: Sequence[str] | None = None) -> None:
        if not isinstance(plant, Plant):
            raise ValueError(f"worst-case sets need a LinearPlant; got {plant!r:.80}")
        self.plant = plant = plant.require("linear", "a worst-case set", "use fit_predictor")
        self._outputs = output_indices(plant, outputs)
        self._gain = np.hstack([plant.B_human, plant.B_disturbance])
        self._low = np.concatenate([plant.human_limits.low, plant.disturbance_limits.low])
        self._high = np.concatenate([plant.human_limits.high, plant.disturbance_limits.high])
        if plant.gain_error:
            limits = (plant.human_limits, plant.machine_limits)
            most = plant.gain_error * np.hstack([np.maximum(-b.low, b.high) for b in limits])
            self._gain = np.hstack([self._gain, plant.B_human, plant.B_machine])
            self._low, self._high = np.append(self._low, -most), np.append(self._high, most)
        # Otherwise the sets are the same from every state, but for a shift.
        self._limited = has_state_limits(plant) or plant.state_error.any()
        self._from_rest: dict[tuple[int, int], Zonotope] = {}

    def at(
        self,
        step: int,
        x: ArrayLike,
        machine: ArrayLike | None = None,
        past_inputs: ArrayLike | None = None,
        past_machine: ArrayLike | None = None,
    ) -> Zonotope:
        """The set `step` steps after the state `x`. `machine` is held, or is (≥ step, inputs)."""
        plant, step = self.plant, as_count(step, "step", 1, MAX_HORIZON)
        center, commands = as_state(x, plant), machine_sequence(plant, machine, step, longer=True)
        pushes, known = self._known_pushes(commands, past_inputs, past_machine)
        if self._limited:
            return self._seen(*collections.deque(self._grow(center, pushes, known), 1).pop())
        if (key := (step, known)) not in self._from_rest:
            seen = responses(plant, np.eye(plant.n_states)[self._outputs], step)[::-1]
            gains, limits = zip(*(self._open(k, known) for k in range(step)), strict=True)
            generators = np.hstack(list(seen @ np.array(gains)))
            self._from_rest[key] = Zonotope(
                np.zeros(len(generators)), generators, *np.hstack(limits)
            )
        for push in pushes:
            center = plant.A @ center + push
        return self._from_rest[key].translated(center[self._outputs])

    def up_to(
        self,
        horizon: int,
        x: ArrayLike,
        machine: ArrayLike | None = None,
        past_inputs: ArrayLike | None = None,
        past_machine: ArrayLike | None = None,
    ) -> list[Zonotope]:
        """The sets 1 to `horizon` steps after `x`. `machine` is held, or is (horizon, inputs)."""
        plant, horizon = self.plant, as_count(horizon, "horizon", 1, MAX_HORIZON)
        numbers = horizon**2 * len(self._outputs) * len(self._low) // 2
        as_count(numbers, "horizon² × outputs × inputs / 2", 0, MAX_PATH_NUMBERS)
        center, commands = as_state(x, plant), machine_sequence(plant, machine, horizon)
        known = self._known_pushes(commands, past_inputs, past_machine)
        return [self._seen(*each) for each in self._grow(center, *known)]

    def _known_pushes(
        self, machine: Array, past_inputs: ArrayLike | None, past_machine: ArrayLike | None
    ) -> tuple[Array, int]:
        """What the known commands add at each step, and how many of the human's are among them."""
        plant = self.plant
        past = as_past(past_inputs, plant.inputs, "past_inputs")
        pushes = delayed(plant, as_past_machine(past_machine, plant), machine) @ plant.B_machine.T
        if known := min(len(past), plant.delay):
            later = np.zeros((len(machine), plant.n_human))
            pushes += (
                delayed(plant, plant.human_limits.clip(past[-known:]), later) @ plant.B_human.T
            )
        return pushes, known

    def _open(self, k: int, known: int) -> tuple[Array, Array]:
        """The gain and the limits of what is not known at step k, counted from 0."""
        gain, limits, m = self._gain, np.array([self._low, self._high]), self.plant.n_human
        if k < self.plant.delay - known:  # any command, or none if the episode has just begun
            limits[:, :m] = np.minimum(limits[0, :m], 0), np.maximum(limits[1, :m], 0)
        elif k < self.plant.delay:
            gain = gain * (np.arange(gain.shape[1]) >= m)
        return gain, limits

    def reach(self, horizon: int) -> tuple[Array, Array]:
        """Bounds (2, outputs, horizon) and gains G (inputs, outputs, horizon) for every start.

        Take the path on which the human holds the input u. Each output's departure from that path
        stays within the bounds minus uᵀG.
        """
        plant, axes = self.plant, np.eye(self.plant.n_states)[self._outputs]
        seen = responses(plant, axes, horizon)
        bounds = sum_bounds(seen @ self._gain, np.array([self._low, self._high]))
        if self._limited or plant.delay:
            bounds[0], bounds[1] = -np.inf, np.inf
        gains = (seen @ plant.B_human).cumsum(axis=0)
        return bounds.transpose(0, 2, 1).copy(), gains.T.copy()

    def _grow(
        self, center: Array, pushes: Array, known: int
    ) -> Iterator[tuple[Array, Array, Array]]:
        """The center, the generators and their limits (2, generators) after each push."""
        plant, stops = self.plant, self.plant.stops()
        errors = plant.state_error[noisy := plant.state_error > 0]
        generators, limits = np.eye(len(center))[:, noisy], np.array([-errors, errors])
        for k, push in enumerate(pushes):
            center, (gain, sizes) = plant.A @ center + push, self._open(k, known)
            generators = np.hstack([plant.A @ generators, gain])
            limits = np.hstack([limits, sizes])
            counted = np.ones(generators.shape[1])  # a state's own limit passes no other
            for normal, offset, ways in stops:
                slopes = counted * (normal @ generators)
                overshoot = normal @ center + _most(slopes, limits) - offset
                if overshoot > 0:
                    generators = np.hstack([generators, ways.T])
                    counted = np.append(counted, np.arange(len(ways)))
                    limits = np.hstack([limits, np.outer([0.0, overshoot], np.ones(len(ways)))])
            yield center, generators, limits

    def _seen(self, center: Array, generators: Array, limits: Array) -> Zonotope:
        return Zonotope(center[self._outputs], generators[self._outputs], *limits)


def worst_case_sets(
    plant: Plant,
    x: ArrayLike,
    horizon: int,
    outputs: Sequence[str] | None = None,
    machine: ArrayLike | None = None,
    *,
    past_inputs: ArrayLike | None = None,
    past_machine: ArrayLike | None = None,
) -> list[Zonotope]:
    """The `WorstCase` sets 1 to `horizon` steps after `x`. `machine` is a sequence, or is held."""
    return WorstCase(plant, outputs).up_to(horizon, x, machine, past_inputs, past_machine)
