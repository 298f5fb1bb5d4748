"""The chance that a predicted path meets an obstacle, of which only a margin is known.

Each component of the mixtures gives fans of smooth paths, each of which keeps its place in the
component from step to step. The fans give two hazards, and the greater counts. One is that of the
paths that ever meet an obstacle, which is right where they cross it at different times. The other
joins each step's chance of meeting one as `risk` does, which allows for paths that wander.

Between two samples with margins a and b, a path is checked at the share a/(a + b) of the way. That
point lies in any flat wall between them, however thin, so the work of a step has a small bound.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.margin import Margin, lower_to_margin
from hitl_gym.plants.slopes import Slopes
from hitl_gym.reach.predictor.distribution import COMPONENTS, PredictedMixtures
from hitl_gym.reach.predictor.risk import KNEE, TailCalibration, path_hazard, read_tails
from hitl_gym.reach.regions import tail_points
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

_PATHS = 32  # of a fan
_FANS, _PLANAR_FANS = 6, 12  # shared among the components by their weights, and rounded up
_SLIGHT = 1e-6  # a weight below which a component is left out
_FAR = 1e100  # in place of an infinite margin


class Obstacles(NamedTuple):
    """One member of a safe set that is not convex, as `add_obstacles` takes it."""

    margin: Margin
    outputs: Array  # the places in the set's states of the first outputs, which are all it needs
    read: Array  # (outputs,): 1 for those that the margin depends on
    # A move passes nothing by if along each axis it is within stride + leeway·(its ends' margins).
    stride: float
    leeway: float
    points: Array  # (outputs, fans·paths), of a widened normal
    masses: Array  # (fans, paths)
    kept: float = 1.0  # as `steered` takes it: below 1 if people steer round the obstacle

    @classmethod
    def of(cls, margin: Margin, outputs: Array, slopes: Slopes | None) -> "Obstacles":
        read, stride, leeway = np.ones(len(outputs)), 0.0, 0.0
        if slopes is not None:
            read = np.sign(slopes.most[:, outputs].max(axis=0))
            leeway = 1 / max(slopes.most.sum(axis=1).max(), 1 / _FAR)
            if np.isfinite(slopes.thinnest[0]):  # a map, whose slopes are known and not sampled
                outputs, stride = outputs[: len(np.trim_zeros(read, "b"))], slopes.thinnest[0] / 4
        points, masses = tail_points(len(outputs))
        masses = masses.reshape(-1, _PATHS)
        masses = masses / masses.sum(axis=1, keepdims=True)
        return cls(
            margin, np.array(outputs, np.int64), read, float(stride), float(leeway), points, masses
        )


class Fan(NamedTuple):
    """Scratch for one fan's paths."""

    states: Array  # (4, n, paths): at two steps in turn, between them, and spare
    margins: Array  # (4, paths): likewise, and whether each has met an obstacle
    ranges: Array  # (3, outputs, steps): the inflation, and the least and the most of each output
    normal: Array  # (outputs,)

    @classmethod
    def of(cls, states: int, outputs: int, steps: int) -> "Fan":
        shapes = [(4, states, _PATHS), (4, _PATHS), (3, outputs, steps), (outputs,)]
        return cls(*(np.zeros(shape) for shape in shapes))


@kernel
def _measure(margin: Margin, fan: Fan, row: int, count: int) -> None:
    least = fan.margins[row]
    for j in range(count):
        least[j] = _FAR
    lower_to_margin(margin, fan.states[row : row + 1], fan.states[3], least, count)


@inlined
def _measure_between(obstacles: Obstacles, fan: Fan, old: int, new: int) -> None:
    """Write the margin on each path's line, or for short lines a number that is not negative."""
    back, before, after, long = fan.margins[2], fan.margins[old], fan.margins[new], 0
    for r in obstacles.outputs:
        first, last = fan.states[old, r], fan.states[new, r]
        for j in range(len(back) if long == 0 else 0):
            room = obstacles.stride + obstacles.leeway * (before[j] + after[j])
            long += (abs(first[j] - last[j]) > room) & (min(before[j], after[j]) > 0.0)
    for j in range(len(back)):
        back[j] = after[j] / (before[j] + after[j]) if min(before[j], after[j]) > 0.0 else 0.0
    if long:
        for r in obstacles.outputs:
            first, last, point = fan.states[old, r], fan.states[new, r], fan.states[2, r]
            for j in range(len(back)):
                point[j] = last[j] + back[j] * (first[j] - last[j])
        _measure(obstacles.margin, fan, np.int64(2), len(back))


@kernel
def _follow(
    obstacles: Obstacles,
    mixtures: PredictedMixtures,
    which: tuple[int, int, int],
    share: float,
    fan: Fan,
    outside: Array,
) -> tuple[float, float]:
    """Add a fan's chance of meeting an obstacle in each step to `outside`.

    `which` is its slot, its component and its own number, and it has `share` of that component.
    Returns the masses of its paths that ever do, and that never do.
    """
    slot, c, f = which
    means, roots, weights = mixtures.means[slot, c], mixtures.roots[slot, c], mixtures.weights[slot]
    masses, met, hit, missed = obstacles.masses[f], fan.margins[3], 0.0, 0.0
    paths = len(met)  # as a constant, its loops would be unrolled and not vectorised
    for k in range(len(outside)):
        old, new = k % 2, 1 - k % 2
        for o in range(len(obstacles.outputs)):
            row = fan.states[new, obstacles.outputs[o]]
            low, high = fan.ranges[1, o, k], fan.ranges[2, o, k]
            for column in range(o + 1):
                spread, mean = fan.ranges[0, o, k] * roots[o, column, k], means[o, k]
                points = obstacles.points[column, f * paths :]
                for j in range(paths):
                    value = (row[j] if column else mean) + spread * points[j]
                    row[j] = clamp(value, low, high) if column == o else value
        _measure(obstacles.margin, fan, new, paths)
        _measure_between(obstacles, fan, old, new)
        for j in range(paths):
            earlier = min(fan.margins[old, j], fan.margins[2, j])
            if fan.margins[new, j] < 0.0 or (met[j] == 0.0 and earlier < 0.0):
                outside[k] += share * weights[c, k] * masses[j]
                hit, met[j] = hit + (1.0 - met[j]) * weights[c, k] * masses[j], 1.0
    for j in range(paths):
        missed += (1.0 - met[j]) * weights[c, len(outside) - 1] * masses[j]
    return share * hit, share * missed


@inlined
def steered(hazard: float, kept: float) -> float:
    """The chance of meeting an obstacle, of whose small `hazard` the person keeps a share.

    Most of that share acts on the odds, since a collision that is all but certain stays so.
    """
    on_hazard = kept**0.25
    odds = kept / on_hazard * math.expm1(min(on_hazard * hazard, 50.0))
    return odds / (1.0 + odds)


@kernel
def add_obstacles(
    tails: TailCalibration,
    obstacles: Obstacles,
    mixtures: PredictedMixtures,
    baseline: tuple[Array, Array],
    state: Array,
    first: int,
    scratch: tuple[Array, Fan],
    risk: Array,
) -> None:
    """Raise the `path_risks` of the slots by their obstacles. `state` (n, batch) is the present."""
    work, fan = scratch
    outside, n, steps = work[7], len(state), work.shape[1]
    shared = _PLANAR_FANS if len(obstacles.outputs) <= 2 else _FANS
    for slot in range(min(len(mixtures.patterns), risk.shape[1] - first)):
        i, pattern, slack = first + slot, mixtures.patterns[slot], mixtures.slack[slot]
        for o in range(len(obstacles.outputs)):
            fan.normal[o] = 1.0
            read_tails(tails, pattern, fan.normal, baseline, i, slack, work)
            fan.normal[o] = 0.0
            for k in range(steps):
                fan.ranges[0, o, k], fan.ranges[1, o, k] = work[0, k], work[2, k]
                fan.ranges[2, o, k] = work[3, k]
        gain, power = read_tails(tails, pattern, obstacles.read, baseline, i, slack, work)
        for r in range(n):
            fan.states[0, r, 0] = state[r, i]
        _measure(obstacles.margin, fan, np.int64(0), np.int64(1))
        now, hit, missed = fan.margins[0, 0], 0.0, 0.0
        for k in range(steps):
            outside[k] = 0.0
        f = 0
        for c in range(COMPONENTS):
            weight = 0.0
            for k in range(steps):
                weight += mixtures.weights[slot, c, k] / steps
            fans = math.ceil(shared * weight) if weight > _SLIGHT else 0
            for _ in range(fans):
                for j in range(fan.margins.shape[1]):
                    fan.margins[0, j], fan.margins[3, j] = now, 0.0
                    for r in range(n):
                        fan.states[0, r, j] = fan.states[1, r, j] = state[r, i]
                        fan.states[2, r, j] = state[r, i]
                found = _follow(obstacles, mixtures, (slot, c, f), 1 / fans, fan, outside)
                hit, missed, f = hit + found[0], missed + found[1], f + 1
        if hit > 0.0:
            ever = math.log1p(hit / max(missed, 1e-17))
            ever *= gain * min(ever / KNEE, 1.0) ** (power - 1.0)
            hazard = max(ever, path_hazard(gain, power, work))
            chance = steered(hazard, obstacles.kept if now >= 0.0 else 1.0)
            risk[0, i] += (1.0 - risk[0, i]) * chance
