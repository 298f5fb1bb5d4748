"""Judge an input by what follows: one step with it, then the backup against a panel of humans."""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.margin import lower_to_depth
from hitl_gym.plants.backup import backup_input
from hitl_gym.plants.base import Plant
from hitl_gym.plants.integrator import advance
from hitl_gym.safety.backup.recovery import Loop
from hitl_gym.safety.backup.second_chance import appeal, remember, uphold
from hitl_gym.safety.problem import FilterBuffers
from hitl_gym.safety.search import Candidates, CornerBatch, Search, fill_lanes, next_trials
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

_COLUMN, _MEMBER, _DEPTH, _NEAREST, _NOW = range(5)


class Rollout(NamedTuple):
    """A test of safety. Sets are the terms of their faces, with their margins taken off."""

    loop: Loop
    start: Array  # where the step itself must begin
    safe: Array
    terminal: Array
    # (steps, members, inputs): the panel's human inputs and disturbances, and (members,): the last
    # step of each. The first `held` members hold a corner, and must come within `offset` of the
    # terminal set.
    panel: Array
    last: Array
    held: int
    offset: float
    hopeless: float  # a depth below which a path is followed no further
    # Whether the backup takes the human's input off its own, so that the human has no effect.
    cancels: bool


def scratch_for(plant: Plant, corners: Array, candidates: int) -> tuple[CornerBatch, Array]:
    """The columns and the tally, for members whose first steps are at `corners`."""
    corner_batch = CornerBatch.of(plant, corners, candidates)
    return corner_batch, np.zeros((_NOW + 1, corner_batch.state.shape[1]))


@inlined
def _move_lane(rows: Array, source: int, target: int) -> None:
    for r in range(len(rows)):
        rows[r, target] = rows[r, source]


@inlined
def _start(
    rollout: Rollout,
    corner_batch: CornerBatch,
    candidates: Candidates,
    tally: Array,
    first: int,
    count: int,
) -> None:
    """Give each column its trial input, which is the backup's where that was asked for."""
    x, path, members = corner_batch.state, corner_batch.path, len(corner_batch.corners)
    backup_input(rollout.loop.law, x, corner_batch.machine, corner_batch.work[0], count)
    for column in range(count):
        i = candidates.columns[first + column // members]
        for r in range(len(corner_batch.machine)):
            if math.isnan(candidates.machine[r, i]):
                own = corner_batch.machine[r, column] - (
                    corner_batch.human[r, column] if rollout.cancels else 0.0
                )
                candidates.machine[r, i] = 0.0 if math.isnan(own) else own
            corner_batch.machine[r, column] = candidates.machine[r, i]
        candidates.clearance[i], tally[_MEMBER, column] = math.inf, column % members
        tally[_COLUMN, column], tally[_DEPTH, column], tally[_NEAREST, column] = i, 1e3, -math.inf
        for r in range(len(x)):
            path[0, r, column] = x[r, column]
    lower_to_depth(rollout.start, path[:1], corner_batch.work[0, 0], tally[_DEPTH], count)
    for column in range(count):  # no input changes that depth, so it would only hide the slope
        tally[_DEPTH, column] = 1e3 if tally[_DEPTH, column] >= 0.0 else tally[_DEPTH, column]


@kernel
def judge_rollouts(
    rollout: Rollout,
    corner_batch: CornerBatch,
    tally: Array,
    buffers: FilterBuffers,
    candidates: Candidates,
) -> None:
    """The clearance is the least depth in the safe set, until the terminal set or the last step.

    A held corner that does not come near enough scores at most what it lacks, which is negative.
    """
    x, path, scratch, first = corner_batch.state, corner_batch.path, corner_batch.work[0, 0], 0
    end, humans, members = path[len(path) - 1 :], len(corner_batch.human), len(corner_batch.corners)
    while first < candidates.columns[len(buffers.status)]:
        count = fill_lanes(corner_batch, buffers, candidates, first)
        _start(rollout, corner_batch, candidates, tally, first, count)
        first += count // members
        for step in range(len(rollout.panel)):
            for _ in range(rollout.loop.parts):
                advance(
                    rollout.loop.plant,
                    x,
                    corner_batch.human,
                    corner_batch.machine,
                    corner_batch.other,
                    path,
                    count,
                )
                lower_to_depth(rollout.safe, path, scratch, tally[_DEPTH], count)
                for r in range(len(x)):
                    for column in range(count):
                        x[r, column] = end[0, r, column]
            for column in range(count):
                tally[_NOW, column] = 1.0
            lower_to_depth(rollout.terminal, end, scratch, tally[_NOW], count)
            for column in range(count - 1, -1, -1):
                tally[_NEAREST, column] = nearest = max(
                    tally[_NEAREST, column], tally[_NOW, column]
                )
                member, least = np.uint64(tally[_MEMBER, column]), tally[_DEPTH, column]
                if nearest >= 0.0 or step == rollout.last[member] or least < rollout.hopeless:
                    i = int(tally[_COLUMN, column])
                    if member < rollout.held and nearest + rollout.offset < 0.0:
                        least = min(least, nearest + rollout.offset)
                    candidates.clearance[i] = min(candidates.clearance[i], least)
                    count -= 1
                    for rows in (x, corner_batch.human, corner_batch.other, tally):
                        _move_lane(rows, count, column)
            if count == 0:
                break
            for column in range(count if step == 0 or members > rollout.held else 0):
                member = np.uint64(tally[_MEMBER, column])
                for r in range(humans):
                    corner_batch.human[r, column] = rollout.panel[step + 1, member, r]
                for r in range(len(corner_batch.other)):
                    corner_batch.other[r, column] = rollout.panel[step + 1, member, humans + r]
            backup_input(rollout.loop.law, x, corner_batch.machine, corner_batch.work[0], count)


@kernel
def filter_by_rollouts(
    strict: Rollout,
    lenient: Rollout,
    corner_batch: CornerBatch,
    tally: Array,
    buffers: FilterBuffers,
    candidates: Candidates,
    search: Search,
    asked: Array,
) -> None:
    remember(buffers, asked)
    begin = True
    while next_trials(search, buffers, candidates, begin):
        judge_rollouts(strict, corner_batch, tally, buffers, candidates)
        begin = False
    if appeal(buffers, asked, candidates):
        judge_rollouts(lenient, corner_batch, tally, buffers, candidates)
        uphold(buffers, asked, candidates)
