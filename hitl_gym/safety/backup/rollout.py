"""Judge an input by what follows: one step with it, then the backup against a panel of humans."""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.backup import backup_input
from hitl_gym.plants.exits.line import lower_on_lines
from hitl_gym.plants.margin import Margin, lower_to_margin
from hitl_gym.safety.backup.recovery import Loop
from hitl_gym.safety.problem import FilterBuffers, SafetyProblem
from hitl_gym.safety.search import (
    Candidates,
    CornerBatch,
    Search,
    appeal,
    fill_columns,
    next_trials,
    step_columns,
    uphold,
)
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

_COLUMN, _MEMBER, _LEAST, _NEAREST, _NOW = range(5)


class Rollout(NamedTuple):
    """A test of safety. Its sets are drawn in already."""

    loop: Loop
    start: Margin  # where the step itself must begin
    safe: Margin
    terminal: Margin
    # (steps, members, inputs): the panel's human inputs and disturbances, and (members,): the last
    # step of each. The first `held` members hold their inputs, and must come within `offset` of the
    # terminal set.
    panel: Array
    last: Array
    held: int
    offset: float
    hopeless: float  # a margin below which a path is followed no further
    # Whether the backup takes the human's input off its own, so that the human has no effect.
    cancels: bool


def scratch_for(
    problem: SafetyProblem, corners: Array, candidates: int
) -> tuple[CornerBatch, Array]:
    """The columns and the tally, for members whose first steps are at `corners`."""
    batch = CornerBatch.of(problem, corners, candidates)
    return batch, np.zeros((_NOW + 1, batch.state.shape[1]))


@inlined
def _move_column(rows: Array, source: int, target: int) -> None:
    for r in range(len(rows)):
        rows[r, target] = rows[r, source]


@inlined
def _start(
    rollout: Rollout,
    batch: CornerBatch,
    candidates: Candidates,
    tally: Array,
    first: int,
    count: int,
) -> None:
    """Give each column its trial input, which is the backup's where that was asked for."""
    x, members = batch.state, len(batch.corners)
    backup_input(rollout.loop.law, x, batch.machine, batch.work, count)
    for column in range(count):
        i = candidates.columns[first + column // members]
        for r in range(len(batch.machine)):
            if math.isnan(candidates.machine[r, i]):
                own = batch.machine[r, column] - (
                    batch.human[r, column] if rollout.cancels else 0.0
                )
                candidates.machine[r, i] = 0.0 if math.isnan(own) else own
            batch.machine[r, column] = candidates.machine[r, i]
        candidates.margin[i], tally[_MEMBER, column] = math.inf, column % members
        tally[_COLUMN, column], tally[_LEAST, column], tally[_NEAREST, column] = i, 1e3, -math.inf
    lower_to_margin(rollout.start, x.reshape((1, *x.shape)), batch.work, tally[_LEAST], count)
    for column in range(count):  # no input changes that margin, so it would only hide the slope
        tally[_LEAST, column] = 1e3 if tally[_LEAST, column] >= 0.0 else tally[_LEAST, column]


@kernel
def judge_rollouts(
    rollout: Rollout,
    batch: CornerBatch,
    tally: Array,
    buffers: FilterBuffers,
    candidates: Candidates,
) -> None:
    """The margin is the least in the safe set, until the terminal set or the last step.

    A held member who does not come near enough scores at most what it lacks, which is negative.
    """
    x, path, scratch, first = batch.state, batch.path, batch.work, 0
    end, humans, members = path[len(path) - 1 :], len(batch.human), len(batch.corners)
    while first < candidates.columns[len(buffers.status)]:
        count = fill_columns(batch, buffers, candidates, first)
        _start(rollout, batch, candidates, tally, first, count)
        first += count // members
        for step in range(len(rollout.panel)):
            for _ in range(rollout.loop.parts):
                step_columns(rollout.loop.plant, batch, count)
                lower_to_margin(rollout.safe, path, scratch, tally[_LEAST], count)
            weight, inset = rollout.safe.weight, rollout.safe.inset
            lower_on_lines(batch.lines, weight, inset, batch.before, x, tally[_LEAST], count)
            for column in range(count):
                tally[_NOW, column] = 1.0
            lower_to_margin(rollout.terminal, end, scratch, tally[_NOW], count)
            for column in range(count - 1, -1, -1):
                tally[_NEAREST, column] = nearest = max(
                    tally[_NEAREST, column], tally[_NOW, column]
                )
                member, least = np.uint64(tally[_MEMBER, column]), tally[_LEAST, column]
                if nearest >= 0.0 or step == rollout.last[member] or least < rollout.hopeless:
                    i = int(tally[_COLUMN, column])
                    if member < rollout.held and nearest + rollout.offset < 0.0:
                        least = min(least, nearest + rollout.offset)
                    candidates.margin[i] = min(candidates.margin[i], least)
                    count -= 1
                    for rows in (x, batch.human, batch.disturbance, tally):
                        _move_column(rows, count, column)
            if count == 0:
                break
            for column in range(count if step == 0 or members > rollout.held else 0):
                member = np.uint64(tally[_MEMBER, column])
                for r in range(humans):
                    batch.human[r, column] = rollout.panel[step + 1, member, r]
                for r in range(len(batch.disturbance)):
                    batch.disturbance[r, column] = rollout.panel[step + 1, member, humans + r]
            backup_input(rollout.loop.law, x, batch.machine, batch.work, count)


@kernel
def filter_by_rollouts(
    strict: Rollout,
    lenient: Rollout,
    batch: CornerBatch,
    tally: Array,
    buffers: FilterBuffers,
    candidates: Candidates,
    search: Search,
) -> None:
    begin = True
    while next_trials(search, buffers, candidates, begin):
        judge_rollouts(strict, batch, tally, buffers, candidates)
        begin = False
    if appeal(search, buffers, candidates):
        judge_rollouts(lenient, batch, tally, buffers, candidates)
        uphold(search, buffers, candidates)
