"""The chance that a predicted path meets an obstacle, of which only a margin is known.

Each component of the mixtures gives fans of smooth paths, each of which keeps its place in the
component from step to step. The fans give two hazards, and the greater counts. One is that of the
paths that ever meet an obstacle, which is right where they cross it at different times. The other
joins each step's chance of meeting one as `risk` does, which allows for paths that wander.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.margin import Margin, lower_to_margin
from hitl_gym.plants.slopes import Slopes
from hitl_gym.reach.predictor.distribution import COMPONENTS, PredictedMixtures
from hitl_gym.reach.predictor.risk import KNEE, TailCalibration, path_hazard, read_tails
from hitl_gym.reach.regions import tail_points
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

_PATHS = 64  # of a fan
_FANS = 6  # shared among the components by their weights, and rounded up
_SLIGHT = 1e-6  # a weight below which a component is left out
_SHORTEST = 1 / 32  # of a step: the least advance along the line between two samples


class Obstacles(NamedTuple):
    """The members of a safe set that are not convex, as `add_obstacles` takes them."""

    margin: Margin
    outputs: Array  # their places in the set's states
    read: Array  # (outputs,): 1 for those that the margin depends on
    slopes: Array  # (n,): the steepest of the parts
    points: Array  # (outputs, fans·paths), of a widened normal
    masses: Array  # (fans, paths)

    @classmethod
    def of(cls, safe_set: SafeSet, outputs: Array) -> "Obstacles":
        slopes, (points, masses) = Slopes.of(safe_set), tail_points(len(outputs))
        masses = masses.reshape(-1, _PATHS)
        return cls(
            Margin.of(safe_set).curved,
            np.array(outputs, np.int64),
            np.sign(slopes.most[:, outputs].max(axis=0)),
            slopes.most.max(axis=0),
            points,
            masses / masses.sum(axis=1, keepdims=True),
        )


class Fan(NamedTuple):
    """Scratch for one fan's paths."""

    states: Array  # (3, n, paths): at two steps in turn, and spare
    margins: Array  # (3, paths): likewise, and whether each has met an obstacle
    point: Array  # (2, n, 1)
    least: Array  # (1,)
    ranges: Array  # (3, outputs, steps): the inflation, and the least and the most of each output
    normal: Array  # (outputs,)

    @classmethod
    def of(cls, obstacles: Obstacles, steps: int) -> "Fan":
        n, d = len(obstacles.slopes), len(obstacles.outputs)
        shapes = [(3, n, _PATHS), (3, _PATHS), (2, n, 1), (1,), (3, d, steps), (d,)]
        return cls(*(np.zeros(shape) for shape in shapes))


@inlined
def _margin_at(obstacles: Obstacles, fan: Fan) -> float:
    fan.least[0] = math.inf
    lower_to_margin(obstacles.margin, fan.point[:1], fan.point[1], fan.least, 1)
    return float(fan.least[0])


@kernel
def _crosses(obstacles: Obstacles, fan: Fan, old: int, j: int) -> bool:
    """Whether path j meets an obstacle on the line between its two states, which are safe."""
    before, after, most = fan.states[old], fan.states[1 - old], 0.0
    for r in range(len(before)):
        most += obstacles.slopes[r] * abs(after[r, j] - before[r, j])
    share, margin, last = 0.0, fan.margins[old, j], fan.margins[1 - old, j]
    while margin >= 0.0 and margin + last < most * (1.0 - share):
        share = min(share + max(margin / most, _SHORTEST), 1.0)
        for r in range(len(before)):
            fan.point[0, r, 0] = before[r, j] + share * (after[r, j] - before[r, j])
        margin = _margin_at(obstacles, fan)
    return bool(margin < 0.0)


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
    masses, met, hit, missed = obstacles.masses[f], fan.margins[2], 0.0, 0.0
    for k in range(len(outside)):
        old, new = k % 2, 1 - k % 2
        for o in range(len(means)):
            row = fan.states[new, obstacles.outputs[o]]
            for j in range(_PATHS):
                row[j] = means[o, k]
            for column in range(o + 1):
                spread = fan.ranges[0, o, k] * roots[o, column, k]
                for j in range(_PATHS):
                    row[j] += spread * obstacles.points[column, f * _PATHS + j]
            for j in range(_PATHS):
                row[j] = clamp(row[j], fan.ranges[1, o, k], fan.ranges[2, o, k])
        least = fan.margins[new]
        for j in range(_PATHS):
            least[j] = math.inf
        lower_to_margin(obstacles.margin, fan.states[new : new + 1], fan.states[2], least, _PATHS)
        for j in range(_PATHS):
            if least[j] < 0.0 or (met[j] == 0.0 and _crosses(obstacles, fan, old, j)):
                outside[k] += share * weights[c, k] * masses[j]
                hit, met[j] = hit + (1.0 - met[j]) * weights[c, k] * masses[j], 1.0
    for j in range(_PATHS):
        missed += (1.0 - met[j]) * weights[c, len(outside) - 1] * masses[j]
    return share * hit, share * missed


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
    for slot in range(min(len(mixtures.patterns), risk.shape[1] - first)):
        i, pattern, slack = first + slot, mixtures.patterns[slot], mixtures.slack[slot]
        for o in range(len(fan.normal)):
            fan.normal[o] = 1.0
            read_tails(tails, pattern, fan.normal, baseline, i, slack, work)
            fan.normal[o] = 0.0
            for k in range(steps):
                fan.ranges[0, o, k], fan.ranges[1, o, k] = work[0, k], work[2, k]
                fan.ranges[2, o, k] = work[3, k]
        gain, power = read_tails(tails, pattern, obstacles.read, baseline, i, slack, work)
        for r in range(n):
            fan.point[0, r, 0] = state[r, i]
        now, hit, missed = _margin_at(obstacles, fan), 0.0, 0.0
        for k in range(steps):
            outside[k] = 0.0
        f = 0
        for c in range(COMPONENTS):
            weight = 0.0
            for k in range(steps):
                weight += mixtures.weights[slot, c, k] / steps
            fans = math.ceil(_FANS * weight) if weight > _SLIGHT else 0
            for _ in range(fans):
                for j in range(_PATHS):
                    fan.margins[0, j], fan.margins[2, j] = now, 0.0
                    for r in range(n):
                        fan.states[0, r, j] = fan.states[1, r, j] = state[r, i]
                found = _follow(obstacles, mixtures, (slot, c, f), 1 / fans, fan, outside)
                hit, missed, f = hit + found[0], missed + found[1], f + 1
        if hit > 0.0:
            ever = math.log1p(hit / max(missed, 1e-17))
            ever *= gain * min(ever / KNEE, 1.0) ** (power - 1.0)
            hazard = max(ever, path_hazard(gain, power, work))
            risk[0, i] = 1.0 - (1.0 - risk[0, i]) * math.exp(-hazard)
