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
from hitl_gym.safety.problem import Request
from hitl_gym.safety.search import Lanes, Search, Trials, fill_lanes, next_trials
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


def scratch_for(plant: Plant, corners: Array, trials: int) -> tuple[Lanes, Array]:
    """The lanes and the tally, for members whose first steps are at `corners`."""
    lanes = Lanes.of(plant, corners, trials)
    return lanes, np.zeros((_NOW + 1, lanes.state.shape[1]))


@inlined
def _move_lane(rows: Array, source: int, target: int) -> None:
    for r in range(len(rows)):
        rows[r, target] = rows[r, source]


@inlined
def _start(
    rollout: Rollout, lanes: Lanes, trials: Trials, tally: Array, first: int, count: int
) -> None:
    """Give each lane its trial input, which is the backup's where that was asked for."""
    x, path, members = lanes.state, lanes.path, len(lanes.corners)
    backup_input(rollout.loop.law, x, lanes.machine, lanes.work[0], count)
    for lane in range(count):
        i = trials.columns[first + lane // members]
        for r in range(len(lanes.machine)):
            if math.isnan(trials.machine[r, i]):
                own = lanes.machine[r, lane] - (lanes.human[r, lane] if rollout.cancels else 0.0)
                trials.machine[r, i] = 0.0 if math.isnan(own) else own
            lanes.machine[r, lane] = trials.machine[r, i]
        trials.clearance[i], tally[_MEMBER, lane] = math.inf, lane % members
        tally[_COLUMN, lane], tally[_DEPTH, lane], tally[_NEAREST, lane] = i, 1e3, -math.inf
        for r in range(len(x)):
            path[0, r, lane] = x[r, lane]
    lower_to_depth(rollout.start, path[:1], lanes.work[0, 0], tally[_DEPTH], count)
    for lane in range(count):  # no input changes that depth, so it would only hide the slope
        tally[_DEPTH, lane] = 1e3 if tally[_DEPTH, lane] >= 0.0 else tally[_DEPTH, lane]


@kernel
def judge_rollouts(
    rollout: Rollout, lanes: Lanes, tally: Array, request: Request, trials: Trials
) -> None:
    """The clearance is the least depth in the safe set, until the terminal set or the last step.

    A held corner that does not come near enough scores at most what it lacks, which is negative.
    """
    x, path, scratch, first = lanes.state, lanes.path, lanes.work[0, 0], 0
    end, humans, members = path[len(path) - 1 :], len(lanes.human), len(lanes.corners)
    while first < trials.columns[len(request.status)]:
        count = fill_lanes(lanes, request, trials, first)
        _start(rollout, lanes, trials, tally, first, count)
        first += count // members
        for step in range(len(rollout.panel)):
            for _ in range(rollout.loop.parts):
                advance(rollout.loop.plant, x, lanes.human, lanes.machine, lanes.other, path, count)
                lower_to_depth(rollout.safe, path, scratch, tally[_DEPTH], count)
                for r in range(len(x)):
                    for lane in range(count):
                        x[r, lane] = end[0, r, lane]
            for lane in range(count):
                tally[_NOW, lane] = 1.0
            lower_to_depth(rollout.terminal, end, scratch, tally[_NOW], count)
            for lane in range(count - 1, -1, -1):
                tally[_NEAREST, lane] = nearest = max(tally[_NEAREST, lane], tally[_NOW, lane])
                member, least = np.uint64(tally[_MEMBER, lane]), tally[_DEPTH, lane]
                if nearest >= 0.0 or step == rollout.last[member] or least < rollout.hopeless:
                    i = int(tally[_COLUMN, lane])
                    if member < rollout.held and nearest + rollout.offset < 0.0:
                        least = min(least, nearest + rollout.offset)
                    trials.clearance[i] = min(trials.clearance[i], least)
                    count -= 1
                    for rows in (x, lanes.human, lanes.other, tally):
                        _move_lane(rows, count, lane)
            if count == 0:
                break
            for lane in range(count if step == 0 or members > rollout.held else 0):
                member = np.uint64(tally[_MEMBER, lane])
                for r in range(humans):
                    lanes.human[r, lane] = rollout.panel[step + 1, member, r]
                for r in range(len(lanes.other)):
                    lanes.other[r, lane] = rollout.panel[step + 1, member, humans + r]
            backup_input(rollout.loop.law, x, lanes.machine, lanes.work[0], count)


@kernel
def filter_by_rollouts(
    strict: Rollout,
    lenient: Rollout,
    lanes: Lanes,
    tally: Array,
    request: Request,
    trials: Trials,
    search: Search,
    asked: Array,
) -> None:
    remember(request, asked)
    begin = True
    while next_trials(search, request, trials, begin):
        judge_rollouts(strict, lanes, tally, request, trials)
        begin = False
    if appeal(request, asked, trials):
        judge_rollouts(lenient, lanes, tally, request, trials)
        uphold(request, asked, trials)
