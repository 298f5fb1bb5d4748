"""The nearest input whose rollouts pass, by cutting planes.

An input is rolled out beside a nudge of each of its entries, which gives a tangent to every part of
the margin. The next trial is the nearest input that all tangents so far allow. Where the margins
are concave this closes in from outside, and the first trial to pass is the answer. Failing that,
the search goes on from the backup's own input, and then along a line. No input is given unless its
own rollouts have passed.

Each copy has a search of its own, and the trials of many searches are rolled out together.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.plants.backup import backup_input
from hitl_gym.safety.backup.recovery import Loop
from hitl_gym.safety.backup.rollout import (
    AS_GIVEN,
    CLEAR,
    WHOLE_PANEL,
    WITH_FIRST,
    Rollout,
    Scratch,
    Trials,
    roll_out,
)
from hitl_gym.safety.problem import CORRECTED, INVALID, OUTSIDE, FilterBuffers
from hitl_gym.safety.projection import Constraints, project, workspace
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel
from hitl_gym.support.lanes import WIDTH

_ROUNDS = 12
_ON_LINE = 4  # trials in a round
_RESOLUTION, _INSIDE, _NUDGE, _NEAR = 4e-3, 2.4e-3, 0.01, 0.1  # in each input's larger limit
_MOST_SEARCHES, _MOST_NUMBERS = 128, 1_000_000  # at once
_SCALE, _LOW, _HIGH = range(3)  # rows of `Work.limits`
_WANTED, _BEST, _FAILED, _TRIED, _NEXT = range(5)  # a search's points, in the scale
_PHASE, _ROUND, _PLANES = range(3)  # and its counts
# The trial is the safest input, the proposal or one beyond it, the backup's input, one beyond an
# input that has passed, or one on the line from the best such input to a failed one.
_SAFEST, _APPROACH, _OWN, _REFINE, _LINE, _DONE, _HOPELESS = range(7)


class Work(NamedTuple):
    """Each search has a trial, and after it room for that trial's nudges or for more on its line.

    Its planes are the input's limits, and then tangents.
    """

    trials: Trials
    limits: Array
    points: Array
    counts: Array
    failed: Array  # the parts of the margin at the last failed point
    normals: Array
    room: Array
    give: Array
    planes: Array  # their numbers
    factors: Array
    listed: Array  # (2, trials): each search's, the unfinished first; and those to roll out

    @classmethod
    def of(cls, limits: Box, parts: int, copies: int) -> "Work":
        m, scale = limits.dimension, np.maximum(-limits.low, limits.high)
        planes, each = np.arange(2 * m + _ROUNDS * parts), max(m + 1, _ON_LINE)
        size = min(copies, _MOST_SEARCHES, 1 + _MOST_NUMBERS // (m * len(planes)))
        normals, room = np.zeros((size, len(planes), m)), np.zeros((size, len(planes)))
        normals[:, : 2 * m] = np.vstack([np.eye(m), -np.eye(m)])
        room[:, : 2 * m] = np.append(limits.high / scale, -limits.low / scale)
        return cls(
            Trials.of(size * each, m, parts),
            np.array([scale, limits.low, limits.high]),
            *(np.zeros((size, _NEXT + 1, m)), np.zeros((size, 3), int), np.zeros((size, parts))),
            *(normals, room, 1.0 * (planes >= 2 * m), planes, workspace(m)),
            np.outer([each, 1], np.arange(size * each)),
        )


@inlined
def _apart(points: Array, a: int, b: int) -> float:
    square = 0.0
    for r in range(points.shape[1]):
        square += (points[a, r] - points[b, r]) ** 2
    return math.sqrt(square)


@inlined
def _copy(source: Array, target: Array) -> None:
    for r in range(len(target)):
        target[r] = source[r]


@kernel
def _own_input(loop: Loop, cells: Array, buffers: FilterBuffers, i: int, out: Array) -> None:
    """Write the backup's input for copy `i`."""
    n, m = len(buffers.state), len(out)
    columns = cells[: 2 * n + m].reshape((2 * n + m, 1))
    for r in range(n):
        columns[r, 0] = buffers.state[r, i]
    backup_input(loop.law, columns[:n], columns[2 * n :], columns[n : 2 * n], np.int64(1))
    for r in range(m):
        own = columns[2 * n + r, 0] - (buffers.human[0, r, i] if loop.cancels else 0.0)
        out[r] = 0.0 if math.isnan(own) else own


@kernel
def judge_inputs(
    loop: Loop, test: Rollout, scratch: Scratch, buffers: FilterBuffers, trials: Trials
) -> None:
    """Judge a trial for each copy. One that is NaN stands for the backup's input."""
    for i in trials.copies:
        if math.isnan(trials.machine[i, 0]):
            _own_input(loop, scratch.cells, buffers, i, trials.machine[i])
    roll_out(loop, test, scratch, buffers, trials, trials.copies, np.int64(WHOLE_PANEL))


@inlined
def _nudge(trials: Trials, limits: Array, k: int) -> None:
    """Write the nudges of trial `k`, each towards the middle of its input's limits."""
    for r in range(limits.shape[1]):
        _copy(trials.machine[k], trials.machine[k + 1 + r])
        inward = limits[_LOW, r] + limits[_HIGH, r] - 2.0 * trials.machine[k, r]
        trials.machine[k + 1 + r, r] += math.copysign(_NUDGE * limits[_SCALE, r], inward)
        for numbers in (trials.copies, trials.members, trials.steps):
            numbers[k + 1 + r] = numbers[k]


@inlined
def _needs_tangents(work: Work, s: int, k: int) -> bool:
    """Not if the search ends here, as when a secant from a near failure puts the edge at hand."""
    phase, parts, passed = work.counts[s, _PHASE], work.trials.parts, work.trials.margins[k] >= 0.0
    if phase not in (_APPROACH, _REFINE):
        return phase == _OWN and passed
    if not (passed and work.counts[s, _ROUND]):
        return not passed
    length = _apart(work.points[s], _TRIED, _FAILED)
    for j in range(parts.shape[1] if length < _NEAR else 0):
        good, bad = parts[k, j], work.failed[s, j]
        if -CLEAR < bad < 0.0 and length * good <= _RESOLUTION * (good - bad):
            return False
    return True


@inlined
def _add_tangents(work: Work, s: int, k: int) -> None:
    """Of the parts that can bind at all. They are drawn in, since on the edge rounding decides."""
    machine, parts, counts = work.trials.machine, work.trials.parts, work.counts[s]
    m, inside = machine.shape[1], _INSIDE * max(counts[_ROUND] / 3, 1.0)
    for j in range(parts.shape[1]):
        normal, margin, square, along = work.normals[s, counts[_PLANES]], parts[k, j], 0.0, 0.0
        for r in range(m if margin < CLEAR else 0):
            slope = (parts[k + 1 + r, j] - margin) / (machine[k + 1 + r, r] - machine[k, r])
            normal[r] = -slope * work.limits[_SCALE, r]
            square, along = square + normal[r] ** 2, along - slope * machine[k, r]
        if 1e-24 < square < 1e40 and (margin < 0.0 or margin**2 < 4.0 * m * square):
            length = math.sqrt(square)
            for r in range(m):
                normal[r] /= length
            work.room[s, counts[_PLANES]] = (margin + along) / length - inside
            counts[_PLANES] += 1


@inlined
def _take_in(work: Work, s: int, k: int) -> int:
    """Keep the best trial that passed and the next that failed. Returns the former, or −1."""
    trials, best = work.trials, -1
    for tried in range(k, k + (_ON_LINE if work.counts[s, _PHASE] == _LINE else 1)):
        passed = trials.margins[tried] >= 0.0
        for r in range(work.limits.shape[1]):
            value = trials.machine[tried, r] / work.limits[_SCALE, r]
            work.points[s, _BEST if passed else _FAILED, r] = value
        if not passed:
            _copy(trials.parts[tried], work.failed[s])
            break
        best = tried
    return best


@inlined
def _next_phase(work: Work, s: int, k: int) -> int:
    """Also write that phase's `_NEXT` point, up to which a line's trials are evenly spaced."""
    points, counts, phase = work.points[s], work.counts[s], work.counts[s, _PHASE]
    passed, share = work.trials.margins[k] >= 0.0, _ON_LINE / (_ON_LINE + 1)
    if phase != _LINE:
        if not _needs_tangents(work, s, k):
            return _DONE if passed else _HOPELESS
        if passed:  # where a margin is not concave, tangents from afar may cut off too much
            phase, counts[_PLANES] = _REFINE, 2 * points.shape[1]
        _add_tangents(work, s, k)
        planes, listed = Constraints(work.normals[s], work.give), work.planes[: counts[_PLANES]]
        wanted, nearest = points[_WANTED], points[_NEXT]
        eased = project(planes, listed, work.room[s], 0.0, wanted, nearest, work.factors)
        change, counts[_ROUND] = _apart(points, _NEXT, _WANTED), counts[_ROUND] + 1
        known = _RESOLUTION if passed else 1e-9  # so near a failed point, a trial is no use
        promising = eased < _INSIDE and change > 1e-9 and _apart(points, _NEXT, _FAILED) > known
        if phase == _APPROACH:
            return _APPROACH if promising and counts[_ROUND] < _ROUNDS * 3 // 4 else _OWN
        nearer = change < _apart(points, _BEST, _WANTED) - _RESOLUTION / 2
        if passed and not nearer:
            return _DONE
        if nearer and promising and counts[_ROUND] < _ROUNDS:
            return _REFINE
        # The edge is most likely right next to the best input.
        share = min(_ON_LINE * _RESOLUTION / _apart(points, _BEST, _FAILED), share)
    while _apart(points, _BEST, _FAILED) > 1.01 * _RESOLUTION:
        for r in range(points.shape[1]):
            points[_NEXT, r] = points[_BEST, r] + share * (points[_FAILED, r] - points[_BEST, r])
        if _apart(points, _NEXT, _WANTED) < _apart(points, _BEST, _WANTED):
            return _LINE
        _copy(points[_NEXT], points[_FAILED])
    return _DONE


@inlined
def _set_trials(
    loop: Loop, cells: Array, buffers: FilterBuffers, work: Work, s: int, k: int
) -> int:
    """Write a search's trials for this round. Returns how many there are."""
    trials, limits, points, phase = work.trials, work.limits, work.points[s], work.counts[s, _PHASE]
    count = _ON_LINE if phase == _LINE else 1
    if phase in (_SAFEST, _OWN):
        _own_input(loop, cells, buffers, trials.copies[k], trials.machine[k])
    elif work.counts[s, _ROUND]:
        for t in range(count):
            trials.copies[k + t], short = trials.copies[k], 1.0 - (t + 1) / count
            for r in range(limits.shape[1]):
                value = (1.0 - short) * points[_NEXT, r] + short * points[_BEST, r]
                value *= limits[_SCALE, r]
                trials.machine[k + t, r] = clamp(value, limits[_LOW, r], limits[_HIGH, r])
    for r in range(limits.shape[1]):
        points[_TRIED, r] = trials.machine[k, r] / limits[_SCALE, r]
    return count


@inlined
def _roll_out_trials(
    loop: Loop, test: Rollout, scratch: Scratch, buffers: FilterBuffers, work: Work, count: int
) -> None:
    """Of the first `count` searches, with the nudges that they need.

    A lone trial has lanes to spare for its nudges. Many roll them out after, to the same result.
    """
    trials, searches, listed, m = (
        work.trials,
        work.listed[0, :count],
        work.listed[1],
        len(buffers.machine),
    )
    each, way, size = len(listed) // len(work.counts), np.int64(WHOLE_PANEL), 0
    for k in searches:
        for t in range(_set_trials(loop, scratch.cells, buffers, work, k // each, k)):
            listed[size], size = k + t, size + 1
    if size == len(test.last) == 1 and scratch.vectorised and m < WIDTH:
        _nudge(trials, work.limits, listed[0])
        for r in range(m):
            listed[size], size, way = listed[0] + 1 + r, size + 1, np.int64(WITH_FIRST)
    roll_out(loop, test, scratch, buffers, trials, listed[:size], way)
    size = 0
    for k in searches[: count if way == WHOLE_PANEL else 0]:
        if _needs_tangents(work, k // each, k):
            _nudge(trials, work.limits, k)
            for r in range(m):
                listed[size], size = k + 1 + r, size + 1
    if size:
        roll_out(loop, test, scratch, buffers, trials, listed[:size], np.int64(AS_GIVEN))


@kernel
def filter_by_rollouts(
    loop: Loop,
    strict: Rollout,
    lenient: Rollout,
    scratch: Scratch,
    buffers: FilterBuffers,
    work: Work,
) -> None:
    """Answer `buffers`. Where nothing passes, the answer is the backup's input.

    Starts and actions pass the `strict` test. The plant can then come to a state that passes only
    the `lenient` one, on which the guarantee rests.
    """
    trials, machine, status, listed = work.trials, buffers.machine, buffers.status, work.listed[0]
    m, each, count, waiting = len(machine), len(listed) // len(work.counts), 0, 0
    while count or waiting < len(status):
        while count < len(work.counts) and waiting < len(status):
            if status[waiting] >= 0:
                k, s, count = listed[count], listed[count] // each, count + 1
                work.counts[s, _PHASE] = _SAFEST if status[waiting] == INVALID else _APPROACH
                work.counts[s, _ROUND], work.counts[s, _PLANES], trials.copies[k] = (
                    0,
                    2 * m,
                    waiting,
                )
                for r in range(m):
                    trials.machine[k, r] = machine[r, waiting]
                    work.points[s, _WANTED, r] = machine[r, waiting] / work.limits[_SCALE, r]
            waiting += 1
        _roll_out_trials(loop, strict, scratch, buffers, work, count)
        for place in range(count - 1, -1, -1):
            k, s = listed[place], listed[place] // each
            i, best = trials.copies[k], _take_in(work, s, k)
            work.counts[s, _PHASE] = phase = _next_phase(work, s, k)
            for r in range(m if best >= 0 or phase == _HOPELESS else 0):
                machine[r, i] = trials.machine[max(best, k), r]
            status[i] = status[i] if best >= 0 else max(status[i], CORRECTED)
            if phase == _HOPELESS:
                if status[i] != INVALID:
                    own, way = listed[place : place + 1], np.int64(WHOLE_PANEL)
                    roll_out(loop, lenient, scratch, buffers, trials, own, way)
                status[i] = status[i] if trials.margins[k] >= 0.0 else OUTSIDE
            if phase >= _DONE:
                count -= 1
                listed[place], listed[count] = listed[count], k
