"""The nearest safe input, where safety can only be tried out, as on a nonlinear plant.

A judge gives the margin of a trial input, which is safe from 0 up. From an unsafe proposal the
search climbs the margin's gradient by secant steps, which reach the nearest safe input from
outside where the margin is concave. Failing that it tries ways out, and closes in along a line.
Each column goes through its own phases, and all those that are unfinished are judged together.

Starts and actions pass a strict test, and the plant can then come to a state that only passes a
lenient one. The guarantee rests on the latter, so an answer of `OUTSIDE` has an `appeal`.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.safety.problem import (
    CORRECTED,
    INVALID,
    OUTSIDE,
    FilterBuffers,
)
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

_PROPOSAL, _SLOPE, _CLIMB, _ESCAPE, _LINE, _DONE = range(6)
# Rows of the memory: the phase, the trials made in it, the margins of the best and of the last
# unsafe input, how many trials in a row were safe (or, negative, unsafe), the last move (a climb by
# the gradient, or a share of the line), and the climb before it with what it gained for each unit.
# The last is the status that the column came with.
_PHASE, _TRIES, _GOOD, _BAD, _RUN, _MOVED, _EARLIER, _YIELD, _ASKED = range(9)
_SAFE, _UNSAFE, _GRADIENT = range(3)
_LOW, _HIGH, _SCALE = range(3)
_CLIMB_TRIES, _LINE_TRIES = 5, 10
_PROBE, _RESOLUTION = 0.02, 4e-3  # of an input, as shares of its larger limit
_NEARLY = -0.05  # a margin


class Candidates(NamedTuple):
    """A judge writes `margin` for the first `columns[-1]` columns that `columns` lists."""

    columns: Array  # (batch + 1,)
    machine: Array  # (inputs, batch); NaN asks a judge for its own way out, which it writes here
    margin: Array  # (batch,)

    @classmethod
    def of(cls, buffers: FilterBuffers) -> "Candidates":
        size = len(buffers.status)
        return cls(np.arange(size + 1), np.zeros_like(buffers.machine), np.zeros(size))


class Search(NamedTuple):
    """`escapes` (k, inputs) are the ways out.

    If one is nearly safe, each input is moved both ways from the best so far, by an eighth of its
    range and then by half as much, `halvings` times in all. If still none is safe, the best is
    taken.
    """

    escapes: Array
    halvings: int
    bounds: Array
    memory: Array
    points: Array

    @classmethod
    def of(cls, buffers: FilterBuffers, limits: Box, escapes: Array, halvings: int = 0) -> "Search":
        m, size = buffers.machine.shape
        bounds = np.array([limits.low, limits.high, np.maximum(-limits.low, limits.high)])
        return cls(escapes, halvings, bounds, np.zeros((9, size)), np.zeros((3, m, size)))


@inlined
def _copy(source: Array, target: Array, i: int) -> None:
    for r in range(len(source)):
        target[r, i] = source[r, i]


@inlined
def _climb(search: Search, trial: Array, gain: float, i: int) -> bool:
    """From the unsafe input, the least step within the limits that adds `gain` by the gradient.

    It goes a little further, so as to land on the safe side. Returns whether it could move.
    """
    bounds, slope, climbed = search.bounds, search.points[_GRADIENT], 0.0
    _copy(search.points[_UNSAFE], trial, i)
    for _ in range(len(trial)):
        square = 0.0
        for r in range(len(trial)):
            if trial[r, i] != bounds[int(slope[r, i] > 0.0), r]:
                square += (slope[r, i] * bounds[_SCALE, r]) ** 2
        if not (0.0 < square < math.inf and climbed < gain):
            break
        step = (gain - climbed) / square + 0.5 * _RESOLUTION / math.sqrt(square)
        for r in range(len(trial)):
            moved = trial[r, i] + step * slope[r, i] * bounds[_SCALE, r] ** 2
            moved = clamp(moved, bounds[_LOW, r], bounds[_HIGH, r])
            climbed, trial[r, i] = climbed + slope[r, i] * (moved - trial[r, i]), moved
    search.memory[_MOVED, i] = climbed
    return climbed > 0.0


@inlined
def _rest_of_climb(memory: Array, margin: float, rise: float, i: int) -> float:
    """To the root of the parabola through the last climbs, or failing that of its tangent."""
    climbed = memory[_MOVED, i]
    secant = rise / climbed
    bend = min(secant - memory[_YIELD, i], 0.0) / (climbed + memory[_EARLIER, i])
    memory[_EARLIER, i], memory[_YIELD, i] = climbed, secant
    slope = secant + bend * climbed
    square = slope**2 - 4.0 * bend * margin
    if slope > 0.0 and square > 0.0:
        return -2.0 * margin / (slope + math.sqrt(square))
    return -margin / max(slope, 0.5 * secant)


@inlined
def _keep(search: Search, trial: Array, margin: float, i: int) -> None:
    """Put a trial in place of the safe or the unsafe end of the line."""
    memory, safe = search.memory, margin >= 0.0
    memory[_GOOD if safe else _BAD, i] = margin
    memory[_RUN, i] = max(memory[_RUN, i], 0.0) + 1.0 if safe else min(memory[_RUN, i], 0.0) - 1.0
    _copy(trial, search.points[_SAFE if safe else _UNSAFE], i)


@inlined
def _close_in(search: Search, trial: Array, climbed: bool, ahead: float, i: int) -> bool:
    """The next trial on the line, by secants or halving. Returns whether one is needed.

    `ahead` is the share of the line at which the secant of the last two safe trials meets 0, or 1.
    Where the margin is concave, the edge is no further than that.
    """
    memory, points, length = search.memory, search.points, 0.0
    for r in range(len(trial)):
        apart = abs(points[_UNSAFE, r, i] - points[_SAFE, r, i])
        length = max(length, apart / search.bounds[_SCALE, r])
    share = memory[_GOOD, i] / (memory[_GOOD, i] - memory[_BAD, i])
    if length * (share if climbed else ahead) <= _RESOLUTION:
        return False
    least = min(0.9 * _RESOLUTION / length, 0.5)
    if ahead < 1.0:
        share = ahead
    elif not (share >= 0.0 and abs(memory[_RUN, i]) < 2):
        share = 0.5
    # A climb aims just past the edge, so the edge is most likely next to where it landed.
    share = least if climbed and memory[_TRIES, i] == 1 else share
    # This aims a little short, since on the very edge rounding would decide.
    memory[_MOVED, i] = share = clamp(share - 0.3 * least, least, 1.0 - least)
    for r in range(len(trial)):
        trial[r, i] = points[_SAFE, r, i] + share * (points[_UNSAFE, r, i] - points[_SAFE, r, i])
    return True


@inlined
def _way_out(search: Search, trial: Array, tries: int, i: int) -> None:
    """The next of the escapes, and after them a move from the best so far."""
    if tries < len(search.escapes):
        for r in range(len(trial)):
            trial[r, i] = search.escapes[tries, r]
        return
    _copy(search.points[_SAFE], trial, i)
    halved, move = divmod(tries - len(search.escapes), 2 * len(trial))
    low, high = search.bounds[_LOW, move // 2], search.bounds[_HIGH, move // 2]
    step = (1.0 if move % 2 else -1.0) * (high - low) / (8 << halved)
    trial[move // 2, i] = clamp(trial[move // 2, i] + step, low, high)


@inlined
def _next_phase(search: Search, buffers: FilterBuffers, candidates: Candidates, i: int) -> int:
    """Take in the margin of column `i`. In a climb or on a line, also set its next trial."""
    memory, trial, status = search.memory, candidates.machine, buffers.status
    phase, tries = int(memory[_PHASE, i]), int(memory[_TRIES, i])
    margin = candidates.margin[i] if candidates.margin[i] > -1e30 else -1e30
    if phase == _SLOPE:
        r = tries - 1
        moved = trial[r, i] - buffers.machine[r, i]
        search.points[_GRADIENT, r, i] = (margin - memory[_BAD, i]) / moved
        if tries < len(trial):
            return _SLOPE
        memory[_EARLIER, i], memory[_YIELD, i] = 0.0, 1.0
        return _CLIMB if _climb(search, trial, -memory[_BAD, i], i) else _ESCAPE
    if phase == _ESCAPE:
        if tries == 1 or margin > memory[_GOOD, i]:
            memory[_GOOD, i], memory[_RUN, i] = margin, 0.0
            _copy(trial, search.points[_SAFE], i)
        if margin >= 0.0 and status[i] != INVALID:
            return _LINE if _close_in(search, trial, False, 1.0, i) else _DONE
        nearly = _NEARLY < memory[_GOOD, i] < 0.0
        if tries < len(search.escapes) + nearly * 2 * len(trial) * search.halvings:
            return _ESCAPE
        status[i] = OUTSIDE if memory[_GOOD, i] < 0.0 else status[i]
        return _DONE
    rise = margin - memory[_BAD, i]
    if phase == _CLIMB and rise <= 0.0:
        return _ESCAPE
    fall, moved, ahead = memory[_GOOD, i] - margin, memory[_MOVED, i], 1.0
    if phase == _LINE and margin >= 0.0 and fall > 0.0:
        ahead = min(margin / fall * moved / (1.0 - moved), 1.0)
    _keep(search, trial, margin, i)
    if phase == _PROPOSAL:
        status[i] = status[i] if margin >= 0.0 else max(status[i], CORRECTED)
        return _DONE if margin >= 0.0 else _SLOPE
    if phase == _CLIMB and margin < 0.0:
        gain = _rest_of_climb(memory, margin, rise, i)
        return _CLIMB if tries < _CLIMB_TRIES and _climb(search, trial, gain, i) else _ESCAPE
    needed = tries < _LINE_TRIES and _close_in(search, trial, phase == _CLIMB, ahead, i)
    return _LINE if needed else _DONE


@kernel
def next_trials(search: Search, buffers: FilterBuffers, candidates: Candidates, begin: bool) -> int:
    """Begin, or take in the last margins, and set the next trials. Returns how many there are.

    Once that is 0, `buffers` is answered.
    """
    memory, bounds, machine = search.memory, search.bounds, buffers.machine
    columns, trial, size, count = candidates.columns, candidates.machine, len(buffers.status), 0
    for k in range(size if begin else columns[size]):
        i = k if begin else columns[k]
        if buffers.status[i] < 0:
            continue
        if begin:
            memory[_ASKED, i] = buffers.status[i]
            phase = _ESCAPE if buffers.status[i] == INVALID else _PROPOSAL
        else:
            phase = _next_phase(search, buffers, candidates, i)
        if phase == _DONE:
            _copy(search.points[_SAFE], machine, i)
            continue
        tries = 0 if begin or phase != memory[_PHASE, i] else int(memory[_TRIES, i])
        if phase <= _SLOPE:
            _copy(machine, trial, i)
        if phase == _SLOPE:
            inward = bounds[_LOW, tries] + bounds[_HIGH, tries] - 2.0 * machine[tries, i]
            trial[tries, i] += math.copysign(_PROBE * bounds[_SCALE, tries], inward)
        if phase == _ESCAPE:
            _way_out(search, trial, tries, i)
        memory[_PHASE, i], memory[_TRIES, i] = phase, tries + 1
        memory[_RUN, i] *= tries > 0
        columns[count], count = i, count + 1
    columns[size] = count
    return count


@inlined
def appeal(search: Search, buffers: FilterBuffers, candidates: Candidates) -> int:
    """Make a trial of each answer that is `OUTSIDE`, and count them. A start gets none."""
    count, size = 0, len(buffers.status)
    for i in range(size):
        if buffers.status[i] == OUTSIDE and search.memory[_ASKED, i] < INVALID:
            candidates.columns[count], count = i, count + 1
            candidates.margin[i] = search.memory[_GOOD, i]
            _copy(buffers.machine, candidates.machine, i)
    candidates.columns[size] = count
    return count


@inlined
def uphold(search: Search, buffers: FilterBuffers, candidates: Candidates) -> None:
    """Take back `OUTSIDE` where the appeal's trial has passed."""
    for k in range(candidates.columns[len(buffers.status)]):
        i = candidates.columns[k]
        if candidates.margin[i] >= 0.0:
            buffers.status[i] = max(int(search.memory[_ASKED, i]), CORRECTED)
