"""The nearest input whose rollouts pass, by cutting planes.

An input is rolled out beside a nudge of each of its entries, which gives a tangent to every part of
the margin. The next trial is the nearest input that all tangents so far allow. Where the margins
are concave this closes in from outside, and the first trial to pass is the answer. Failing that,
the search goes on from the backup's own input, and then along a line. No input is given unless its
own rollouts have passed.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.plants.backup import backup_input
from hitl_gym.safety.backup.recovery import Loop
from hitl_gym.safety.backup.rollout import PARTS, Rollout, Scratch, Trials, roll_out, rows_of
from hitl_gym.safety.problem import CORRECTED, INVALID, OUTSIDE, FilterBuffers
from hitl_gym.safety.projection import Constraints, project, workspace
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel
from hitl_gym.support.lanes import WIDTH

_ROUNDS = 12
_RESOLUTION, _INSIDE, _NUDGE = 4e-3, 2.4e-3, 0.01  # in each input's larger limit
# Rows of `Work.points`, in that unit. The last are each round's trial.
_SCALE, _LOW, _HIGH, _WANTED, _BEST, _FAILED, _TRIED = range(7)


class Work(NamedTuple):
    """The planes are the input's limits, and then each round's tangents. Those `listed` count."""

    screened: Trials  # one for each copy
    nudged: Trials
    points: Array
    planes: Constraints
    room: Array
    listed: Array
    factors: Array

    @classmethod
    def of(cls, limits: Box, parts: int, size: int) -> "Work":
        m, scale = limits.dimension, np.maximum(-limits.low, limits.high)
        points, planes = np.zeros((_TRIED + _ROUNDS + 1, m)), 2 * m + _ROUNDS * parts
        points[:_WANTED] = scale, limits.low, limits.high
        normals, room = np.zeros((planes, m)), np.zeros(planes)
        normals[: 2 * m] = np.vstack([np.eye(m), -np.eye(m)])
        room[: 2 * m] = np.append(limits.high / scale, -limits.low / scale)
        faces = Constraints(normals, 1.0 * (np.arange(planes) >= 2 * m))
        trials = Trials.of(m, size), Trials.of(m, WIDTH)
        return cls(*trials, points, faces, room, np.arange(planes), workspace(m))


@inlined
def _apart(points: Array, a: int, b: int) -> float:
    square = 0.0
    for r in range(points.shape[1]):
        square += (points[a, r] - points[b, r]) ** 2
    return math.sqrt(square)


@inlined
def _copy(points: Array, source: int, target: int) -> None:
    for r in range(points.shape[1]):
        points[target, r] = points[source, r]


@inlined
def _as_input(points: Array, row: int, machine: Array, k: int) -> None:
    for r in range(len(machine)):
        machine[r, k] = clamp(points[row, r] * points[_SCALE, r], points[_LOW, r], points[_HIGH, r])


@kernel
def _own_input(
    loop: Loop, scratch: Scratch, buffers: FilterBuffers, i: int, machine: Array, k: int
) -> None:
    """Write the backup's input for copy `i` to column `k`."""
    rows = rows_of(loop, scratch)
    for r in range(len(rows.state)):
        rows.state[r, 0] = buffers.state[r, i]
    backup_input(loop.law, rows.state, rows.machine, rows.spare[0], np.int64(1))
    for r in range(len(machine)):
        own = rows.machine[r, 0] - (buffers.human[0, r, i] if loop.cancels else 0.0)
        machine[r, k] = 0.0 if math.isnan(own) else own


@kernel
def judge_inputs(
    loop: Loop, test: Rollout, scratch: Scratch, buffers: FilterBuffers, trials: Trials
) -> None:
    """Judge a trial for each copy. One that is NaN stands for the backup's input."""
    for i in range(len(trials.copies)):
        if math.isnan(trials.machine[0, i]):
            _own_input(loop, scratch, buffers, i, trials.machine, i)
    roll_out(loop, test, scratch, buffers, trials, len(trials.copies), np.int64(-1))


@inlined
def _tangents(
    loop: Loop,
    test: Rollout,
    scratch: Scratch,
    buffers: FilterBuffers,
    work: Work,
    member: int,
    turn: int,
) -> bool:
    """Whether the first of the `nudged` inputs passes against `member`.

    Writes each part's slopes there, less their sign, and its margin, to the planes of this `turn`.
    """
    trials, points, tally = work.nudged, work.points, rows_of(loop, scratch).tally
    m, planes = points.shape[1], 2 * points.shape[1] + turn * scratch.parts
    for first in range(0, m, WIDTH - 1):
        count = min(m - first, WIDTH - 1)
        for k in range(1, count + 1):
            for r in range(m):
                trials.machine[r, k] = trials.machine[r, 0]
            r = first + k - 1
            inward = points[_LOW, r] + points[_HIGH, r] - 2.0 * trials.machine[r, 0]
            trials.machine[r, k] += math.copysign(_NUDGE * points[_SCALE, r], inward)
        roll_out(loop, test, scratch, buffers, trials, count + 1, member)
        for k in range(1, count + 1):
            r = first + k - 1
            weight = points[_SCALE, r] / (trials.machine[r, k] - trials.machine[r, 0])
            for j in range(scratch.parts):
                work.room[planes + j] = margin = tally[PARTS + j, 0]
                work.planes.normals[planes + j, r] = weight * (margin - tally[PARTS + j, k])
    return trials.margins[0] >= 0.0


@inlined
def _list_planes(work: Work, parts: int, turn: int, count: int) -> int:
    """Add this turn's tangents to the `count` that are listed, if they can bind at all."""
    normals, room, m = work.planes.normals, work.room, work.points.shape[1]
    for j in range(2 * m + turn * parts, 2 * m + (turn + 1) * parts):
        square = along = 0.0
        for r in range(m):
            square += normals[j, r] ** 2
            along += normals[j, r] * work.points[_TRIED + turn, r]
        if 1e-24 < square < 1e40 and (room[j] < 0.0 or room[j] ** 2 < 4.0 * m * square):
            scale = 1.0 / math.sqrt(square)
            for r in range(m):
                normals[j, r] *= scale
            # It is drawn in a little, since on the very edge rounding would decide.
            room[j] = (room[j] + along) * scale - _INSIDE * max(turn / 3, 1.0)
            work.listed[count], count = j, count + 1
    return count


@kernel
def _correct(
    loop: Loop,
    test: Rollout,
    scratch: Scratch,
    buffers: FilterBuffers,
    work: Work,
    i: int,
    member: int,
) -> bool:
    """Answer copy `i`, whose proposal does worst against `member`. Returns whether that passes.

    If nothing does, the answer is the backup's input.
    """
    points, trials, machine, m = work.points, work.nudged, buffers.machine, len(buffers.machine)
    one, everyone, count, nearest, own = np.int64(1), np.int64(-1), 2 * m, math.inf, False
    for k in range(WIDTH):
        trials.copies[k] = i
    for r in range(m):
        trials.machine[r, 0] = machine[r, i]
        points[_WANTED, r] = points[_TRIED, r] = machine[r, i] / points[_SCALE, r]
    for turn in range(_ROUNDS):
        if turn and len(test.last) > 1:
            roll_out(loop, test, scratch, buffers, trials, one, everyone)
            member = trials.members[0]
        tried = _TRIED + turn
        passed = _tangents(loop, test, scratch, buffers, work, member, turn)
        if passed:
            if turn == 0:
                return True
            # Where a margin is not concave, tangents from afar may have cut off too much.
            count, nearest = 2 * m, _apart(points, tried, _WANTED)
            _copy(points, tried, _BEST)
            for r in range(m):
                machine[r, i] = trials.machine[r, 0]
        else:
            buffers.status[i] = max(buffers.status[i], CORRECTED)
            if own and nearest == math.inf:
                for r in range(m):
                    machine[r, i] = trials.machine[r, 0]
                return False
            _copy(points, tried, _FAILED)
        count = _list_planes(work, scratch.parts, turn, count)
        listed, wanted, trial = work.listed[:count], points[_WANTED], points[tried + 1]
        eased = project(work.planes, listed, work.room, 0.0, wanted, trial, work.factors)
        nearer = _apart(points, tried + 1, _WANTED) < nearest - _RESOLUTION / 2
        if passed and not nearer:
            return True
        moves = min(_apart(points, tried + 1, tried), _apart(points, tried + 1, _WANTED)) > 1e-9
        goes_on = nearer and moves and eased < _INSIDE
        if goes_on and (turn < _ROUNDS * 2 // 3 or nearest < math.inf):
            _as_input(points, tried + 1, trials.machine, np.int64(0))
        elif nearest < math.inf:
            break
        else:
            own, count = True, 2 * m
            _own_input(loop, scratch, buffers, i, trials.machine, np.int64(0))
            for r in range(m):
                trial[r] = trials.machine[r, 0] / points[_SCALE, r]
    # The edge is most likely right next to the best input, so the halving begins with that.
    share = _RESOLUTION / max(_apart(points, _BEST, _FAILED), _RESOLUTION)
    while _apart(points, _BEST, _FAILED) > 1.01 * _RESOLUTION:
        for r in range(m):
            points[_TRIED, r] = points[_BEST, r] + share * (points[_FAILED, r] - points[_BEST, r])
        if _apart(points, _TRIED, _WANTED) < _apart(points, _BEST, _WANTED):
            _as_input(points, _TRIED, trials.machine, np.int64(0))
            roll_out(loop, test, scratch, buffers, trials, one, everyone)
            passed = trials.margins[0] >= 0.0
        else:
            passed = False
        _copy(points, _TRIED, _BEST if passed else _FAILED)
        for r in range(m if passed else 0):
            machine[r, i] = trials.machine[r, 0]
        share = 0.5
    return True


@kernel
def filter_by_rollouts(
    loop: Loop,
    strict: Rollout,
    lenient: Rollout,
    scratch: Scratch,
    buffers: FilterBuffers,
    work: Work,
) -> None:
    """Starts and actions pass the `strict` test. The plant can then come to a state that passes
    only the `lenient` one, on which the guarantee rests."""
    trials, machine, status = work.screened, buffers.machine, buffers.status
    count, everyone = 0, np.int64(-1)
    for i in range(len(status)):
        if status[i] >= 0:
            if status[i] == INVALID:
                _own_input(loop, scratch, buffers, i, machine, i)
            for r in range(len(machine)):
                trials.machine[r, count] = machine[r, i]
            trials.copies[count], count = i, count + 1
    # A lone rollout has lanes to spare, so it may as well begin the search.
    lone = count == len(strict.last) == 1 and scratch.vectorised
    if lone and status[trials.copies[0]] != INVALID:
        trials.margins[0], trials.members[0] = -1.0, 0
    else:
        roll_out(loop, strict, scratch, buffers, trials, count, everyone)
    for k in range(count):
        i = trials.copies[k]
        if trials.margins[k] >= 0.0:
            continue
        if status[i] != INVALID:
            if _correct(loop, strict, scratch, buffers, work, i, trials.members[k]):
                continue
            roll_out(loop, lenient, scratch, buffers, work.nudged, np.int64(1), everyone)
            if work.nudged.margins[0] >= 0.0:
                continue
        status[i] = OUTSIDE
