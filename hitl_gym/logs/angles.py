"""Angles that were logged within one turn, made continuous."""

import numpy as np

from hitl_gym.support.checks import Array

_TURNS = (2 * np.pi, 360.0)
_SLACK = 0.02  # of a turn, by which rounding or noise may carry a value outside it
_ORDINARY = 3.0  # times the column's larger changes: the most that is left of a wrap
_SAMPLE = 1024  # rows
_SMOOTH = 1 / 8  # of a turn: the most by which a change usually differs from those beside it


def unwrapped(column: Array, t: Array, bounds: Array) -> Array:
    """`column` without its leaps of a turn, if it is a wrapped angle. `bounds` part its trials.

    It is one if it keeps to [−π, π] or [0, 2π], or the same in degrees, and leaps from one end to
    the other by what is otherwise an ordinary change, much like those before and after it.
    """
    low, high = column.min(), column.max()
    for turn in _TURNS:
        slack = _SLACK * turn
        centred = max(-low, high) <= turn / 2 + slack
        if high - low > turn / 2 and (centred or (low >= -slack and high <= turn + slack)):
            leaps = np.setdiff1d(np.flatnonzero(np.abs(np.diff(column)) > turn / 2) + 1, bounds)
            if len(leaps) and _wraps_smoothly(column, t, leaps, turn):
                wraps = np.zeros(len(column))
                wraps[leaps] = np.sign(column[leaps] - column[leaps - 1])
                turns = np.cumsum(-wraps)
                shifts = _branches(column[bounds[:-1]], turn) - turns[bounds[:-1]]
                result = column + turn * (turns + np.repeat(shifts, np.diff(bounds)))
                # An angle that hovers about a whole turn hovers about zero.
                hovers = wraps.min() < 0 < wraps.max() and np.ptp(result) < turn
                return result - turn * (hovers and result.max() >= turn)
    return column


def _wraps_smoothly(column: Array, t: Array, leaps: Array, turn: float) -> bool:
    """Whether the changes into the rows `leaps` are like the others, once turns are taken out."""

    def sizes(rows: Array) -> tuple[Array, float]:
        """The changes into a sample of `rows`, and how they usually differ from those beside."""
        near = np.clip(rows[:: len(rows) // _SAMPLE + 1] + np.arange(-2, 2)[:, None], 0, len(t) - 1)
        changes = (np.diff(column[near], axis=0) + turn / 2) % turn - turn / 2
        spacing = np.diff(t[near], axis=0)
        rates = changes / np.where(spacing > 0, spacing, np.inf)
        jerks = np.abs(changes[1] - spacing[1] * (rates[0] + rates[2]) / 2)
        return np.abs(changes[1]), float(np.median(jerks))

    moving = np.append(False, (column[1:] != column[:-1]) & (t[1:] > t[:-1]))
    moving[leaps] = False
    if not moving.any():
        return False
    (left, jerk), (moves, usual) = sizes(leaps), sizes(np.flatnonzero(moving))
    ordinary = np.median(left) <= _ORDINARY * np.quantile(moves, 0.99)
    return bool(ordinary and max(jerk, usual) < _SMOOTH * turn)


def _branches(starts: Array, turn: float) -> Array:
    """The turns to add to each start, so that starts on both sides of the seam lie together."""
    ordered = np.sort(starts)
    gaps = np.diff(ordered, append=ordered[-1])
    return -1.0 * (starts > ordered[gaps.argmax()]) * (gaps.max() > turn / 2)
