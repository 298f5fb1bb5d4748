"""The margin between two samples of a discrete plant, which goes in a straight line.

Angles go the short way round. The line is followed in strides over which no part of the margin can
reach 0. A part is taken to change at most twice as fast as its slopes say or, where those are
uneven, as it does between evenly spaced points of the line.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.base import Plant
from hitl_gym.plants.margin import Margin, each_part
from hitl_gym.plants.slopes import Slopes
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

_POINTS = 16
_SHORTEST = 1 / 4096  # stride, as a share of the line
_ROUNDING = 1e-12
_NOW, _BEFORE, _FIRST, _RATE = range(4)
_POINT, _START, _CHANGE, _WORK = range(4)


class Lines(NamedTuple):
    """The members of a safe set that are not convex, and scratch for one line at a time."""

    margin: Margin
    slopes: Slopes
    periodic: Array  # (n,)
    states: Array  # (4, n, 1)
    margins: Array  # (4, parts, 1)

    @classmethod
    def of(cls, safe_set: SafeSet, periodic: Array) -> "Lines":
        margin = Margin.of(safe_set).curved
        scratch = (np.zeros((4, rows, 1)) for rows in (len(periodic), margin.parts))
        return cls(margin, Slopes.of(safe_set), np.array(periodic), *scratch)

    @classmethod
    def needed(cls, plant: Plant, safe_set: SafeSet) -> "Lines | None":
        """None where the plant has a path of its own, or a line between safe states is safe."""
        return None if plant.continuous or safe_set.convex else cls.of(safe_set, plant.periodic)

    def least(self, starts: Array, ends: Array) -> Array:
        """`least_on_line` (k,) for states (k, n)."""
        least = np.full(len(starts), np.inf)
        _lower_all(self, starts.T.copy(), ends.T.copy(), least)
        return least


@kernel
def _measure(lines: Lines, share: float) -> None:
    states, margins = lines.states, lines.margins
    for r in range(states.shape[1]):
        states[_POINT, r, 0] = states[_START, r, 0] + share * states[_CHANGE, r, 0]
    for part in range(margins.shape[1]):
        margins[_BEFORE, part, 0] = margins[_NOW, part, 0]
    each_part(lines.margin, states[_POINT], states[_WORK], margins[_NOW], np.int64(1))


@kernel
def least_on_line(lines: Lines, start: Array, end: Array, i: int, level: float) -> float:
    """The least margin seen, less `level`, between column i of `start` and of `end` (n, batch).

    It is below 0 if the line enters an obstacle, or goes deeper into one. Far from all it is ∞.
    """
    (most, even, _), states, margins = lines.slopes, lines.states, lines.margins
    for r in range(len(start)):
        change = end[r, i] - start[r, i]
        states[_START, r, 0] = start[r, i]
        states[_CHANGE, r, 0] = wrap_one(change, 0.0) if lines.periodic[r] else change
    known = True
    for part in range(len(even)):
        known, margins[_RATE, part, 0] = known and even[part], 0.0
        for r in range(len(start) if even[part] else 0):
            margins[_RATE, part, 0] += 2.0 * most[part, r] * abs(states[_CHANGE, r, 0])
    for k in range(0 if known else _POINTS, -1, -1):
        _measure(lines, k / _POINTS)
        for part in range(len(even) if k < _POINTS and not known else 0):
            rate = 2.0 * _POINTS * abs(margins[_NOW, part, 0] - margins[_BEFORE, part, 0])
            if margins[_RATE, part, 0] < rate < math.inf:
                margins[_RATE, part, 0] = rate
    for part in range(len(even)):
        margins[_FIRST, part, 0] = margins[_NOW, part, 0]
    least, share = math.inf, 0.0
    while least >= 0.0:
        stride = 1.0 if known else 1 / _POINTS
        for part in range(len(even)):
            room = margins[_NOW, part, 0] - min(margins[_FIRST, part, 0], 0.0)
            if room < stride * margins[_RATE, part, 0]:
                stride = room / margins[_RATE, part, 0]
        share += max(stride, _SHORTEST)
        if share >= 1.0:
            break
        _measure(lines, share)
        for part in range(len(even)):
            now, first = margins[_NOW, part, 0], margins[_FIRST, part, 0]
            if first >= level or now < first - _ROUNDING * abs(first):
                least = min(least, now - level)
    return least


@inlined
def lower_on_lines(
    lines: Lines | None,
    weight: float,
    inset: float,
    start: Array,
    end: Array,
    least: Array,
    count: int,
) -> None:
    """Lower `least` to weight·margin − inset on each column's line. A weight of 0 leaves it."""
    if lines is not None:
        for i in range(count if weight > 0.0 else 0):
            if least[i] >= 0.0:
                least[i] = min(
                    least[i], weight * least_on_line(lines, start, end, i, inset / weight)
                )


@kernel
def _lower_all(lines: Lines, start: Array, end: Array, least: Array) -> None:
    lower_on_lines(lines, 1.0, 0.0, start, end, least, len(least))
