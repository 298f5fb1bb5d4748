"""Angles that were logged within one turn, made continuous."""

import numpy as np

from hitl_gym.support.checks import Array

_TURNS = (2 * np.pi, 360.0)
_SLACK = 0.02  # of a turn, by which rounding or noise may carry a value outside it
_ORDINARY = 3.0  # times the column's larger changes: the most that is left of a wrap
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
            changes = np.diff(column, prepend=column[0])
            changes[bounds[:-1]] = 0.0
            wraps = np.rint(changes / turn)
            if wraps.any() and _wraps_smoothly(changes - turn * wraps, wraps != 0, t, turn):
                turns = np.cumsum(-wraps)
                shifts = _branches(column[bounds[:-1]], turn) - turns[bounds[:-1]]
                result = column + turn * (turns + np.repeat(shifts, np.diff(bounds)))
                # An angle that hovers about a whole turn hovers about zero.
                hovers = wraps.min() < 0 < wraps.max() and np.ptp(result) < turn
                return result - turn * (hovers and result.max() >= turn)
    return column


def _wraps_smoothly(changes: Array, wraps: Array, t: Array, turn: float) -> bool:
    moves, spacing = np.abs(changes[~wraps & (changes != 0)]), np.diff(t, prepend=t[0])
    rates = changes / np.where(spacing > 0, spacing, np.inf)
    jerks = np.abs(changes - spacing * (np.roll(rates, 1) + np.roll(rates, -1)) / 2)
    return bool(
        len(moves)
        and np.median(np.abs(changes[wraps])) <= _ORDINARY * np.quantile(moves, 0.99)
        and max(np.median(jerks), np.median(jerks[wraps])) < _SMOOTH * turn
    )


def _branches(starts: Array, turn: float) -> Array:
    """The turns to add to each start, so that starts on both sides of the seam lie together."""
    ordered = np.sort(starts)
    gaps = np.diff(ordered, append=ordered[-1])
    return -1.0 * (starts > ordered[gaps.argmax()]) * (gaps.max() > turn / 2)
