"""The humans that a safety filter is tried against: the modelled one, and seven who are not."""

import math

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.humans.modifiers import Absent, Delayed, Intent, Lagged, Modifier, Noisy
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage
from hitl_gym.support.noise import normal, uniform

Clock = tuple[Array, Array, int]  # the batch's steps and keys, and the first slot of noise

_LOOKAHEAD = 5  # steps
_AIM_CHANGES = 0.04  # the chance in a step that someone who steers for an edge picks another


def stress_humans(
    human: Human, plant: Plant, safe_set: SafeSet, start: Array, steps: int
) -> dict[str, Human]:
    """Variations on `human`, for episodes of `steps` steps that begin near the state `start`."""
    limits = plant.human_limits
    if not limits.bounded:
        raise ValueError("stress humans go to the limits; give the plant finite human_limits")
    return {
        "modelled": human,
        "noisier": Noisier(human, 1.5),
        "biased": RandomBias(human, 0.25),
        "lagging": Lagged(Delayed(human, 3 * plant.dt), 3 * plant.dt),
        "absent": Absent(human),
        "bang-bang": BangBang(human),
        "changing": EdgeSeeker(human, Edges(plant, safe_set, start, "human"), steps // 2),
        "edge": EdgeSeeker(human, Edges(plant, safe_set, start, "human")),
    }


class Edges:
    """The faces Hx ≤ h of a safe set, and the extreme input that drives the plant at each.

    `pushes` is (faces, inputs), for the "human" or the "machine", as found from the state `start`.
    """

    def __init__(self, plant: Plant, safe_set: SafeSet, start: Array, who: str) -> None:
        limits = plant.human_limits if who == "human" else plant.action_limits
        probes = np.vstack([np.zeros(limits.dimension), np.diag(0.01 * limits.half_widths)])
        x, (H, h) = np.tile(start, (len(probes), 1)), safe_set.halfspaces()
        if len(h) == 0:
            raise ValueError("the safe set has no edge to steer for; give it a finite bound")
        for _ in range(_LOOKAHEAD):
            x = plant.step(x, **{who: probes})
        self.pushes = np.where(H @ (x[1:] - x[0]).T > 0, limits.high, limits.low)
        # Distances count in shares of the start's own, so that units do not matter.
        spans = np.abs(h - H @ start)
        spans[spans == 0] = 1.0
        self.H, self.h = H / spans[:, None], h / spans


class Noisier(Modifier):
    """Draws from `human`'s forecast with `factor` times its spread about the mean.

    A human who cannot forecast gets noise of a quarter of the limits' half-widths.
    """

    def __init__(self, human: Human, factor: float) -> None:
        super().__init__(human)
        self.factor = float(factor)

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        batch, forecast = channel.batch, self.human.forecast(channel.batch)
        if forecast is None:
            return Noisy(self.human, channel.limits.half_widths / 4)._modify(intent, channel)
        clock = (batch.steps, batch.keys, batch.noise_slots(1 + len(channel.out)))
        mixture = (forecast.weights, forecast.means, np.linalg.cholesky(forecast.covariances))
        return in_order(
            forecast.update, stage(_draw_wider, mixture, self.factor, clock, channel.out)
        )


class RandomBias(Modifier):
    """Off by `share` of the limits' half-widths, in directions drawn for each episode."""

    def __init__(self, human: Human, share: float) -> None:
        super().__init__(human)
        self.share = share

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        sizes, m = self.share * channel.limits.half_widths, len(channel.out)
        return stage(
            _lean, intent, sizes, _clock(channel.batch, m), channel.batch.memory(m), channel.out
        )


class BangBang(Modifier):
    """Jumps between the limits, at a pace drawn for each episode: from every step to 1 in 50."""

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        clock = _clock(channel.batch, 2 + len(channel.out))
        return stage(_jump, intent, clock, channel.batch.memory(1), channel.out)


class EdgeSeeker(Modifier):
    """From step `first` on, pushes at the nearest face half of the time, and otherwise at any."""

    def __init__(self, human: Human, edges: Edges, first: int = 0) -> None:
        super().__init__(human)
        self.edges, self.first = edges, first

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        batch, edges = channel.batch, (self.edges.H, self.edges.h, self.edges.pushes)
        aims, clock = batch.memory(1, dtype=np.int64), _clock(batch, 2)
        return stage(_seek, intent[0], self.first, edges, batch.state, clock, aims, channel.out)


def _clock(batch: Batch, slots: int) -> Clock:
    return batch.steps, batch.keys, batch.noise_slots(slots)


@kernel
def _draw_wider(
    mixture: tuple[Array, Array, Array], factor: float, clock: Clock, out: Array
) -> None:
    (weights, means, roots), (_, keys, slot) = mixture, clock
    for i in range(len(keys)):
        left, chosen = uniform(keys[i], slot), 0
        for k in range(len(weights)):
            if weights[k, i] > 0.0 and left > 0.0:
                left, chosen = left - weights[k, i], k
        for r in range(len(out)):
            mean, draw = 0.0, means[chosen, r, i]
            for k in range(len(weights)):
                mean += weights[k, i] * means[k, r, i] if weights[k, i] > 0.0 else 0.0
            for c in range(r + 1):
                draw += roots[chosen, r, c] * normal(keys[i], slot + 1 + c)
            out[r, i] = mean + factor * (draw - mean)


@kernel
def _lean(intent: Intent, sizes: Array, clock: Clock, offsets: Array, out: Array) -> None:
    (meant, lows, highs), (steps, keys, slot) = intent, clock
    for r in range(len(out)):
        for i in range(len(steps)):
            if steps[i] == 0:
                offsets[r, i] = math.copysign(sizes[r], uniform(keys[i], slot + r) - 0.5)
            out[r, i] = clamp(meant[r, i], lows[r], highs[r]) + offsets[r, i]


@kernel
def _jump(intent: Intent, clock: Clock, pace: Array, out: Array) -> None:
    (_, lows, highs), (steps, keys, slot) = intent, clock
    for i in range(len(steps)):
        if steps[i] == 0:
            pace[0, i] = 0.02 ** uniform(keys[i], slot)
        if steps[i] == 0 or uniform(keys[i], slot + 1) < pace[0, i]:
            for r in range(len(out)):
                out[r, i] = lows[r] if uniform(keys[i], slot + 2 + r) < 0.5 else highs[r]


@inlined
def aimed_face(
    H: Array, h: Array, x: Array, aims: Array, i: int, change: float, pick: float
) -> int:
    """The face that column `i` pushes at. `change` and `pick` are uniform; 0 forces a change."""
    if change < _AIM_CHANGES:
        aims[0, i] = int(2 * len(h) * pick)
    if aims[0, i] < len(h):
        return aims[0, i]
    nearest, least = 0, math.inf
    for face in range(len(h)):
        distance = h[face]
        for r in range(len(x)):
            distance -= H[face, r] * x[r, i]
        if distance < least:
            nearest, least = face, distance
    return nearest


@kernel
def _seek(
    meant: Array,
    first: int,
    edges: tuple[Array, Array, Array],
    state: Array,
    clock: Clock,
    aims: Array,
    out: Array,
) -> None:
    (H, h, pushes), (steps, keys, slot) = edges, clock
    for i in range(len(steps)):
        change = uniform(keys[i], slot) if steps[i] > 0 else 0.0
        face = aimed_face(H, h, state, aims, i, change, uniform(keys[i], slot + 1))
        for r in range(len(out)):
            out[r, i] = pushes[face, r] if steps[i] >= first else meant[r, i]
