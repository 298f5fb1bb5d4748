"""Judge an input by what follows: one step with it, then the plant's backup."""

import math
from typing import NamedTuple

from hitl_gym.plants.backup import backup_input
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.safety.depth import lower_to_depth
from hitl_gym.safety.lanes import Lanes, fill_lanes
from hitl_gym.safety.problem import Request
from hitl_gym.safety.search import Search, Trials, next_trials
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

_COLUMN, _CORNER, _DEPTH, _NEAREST, _NOW = range(5)
TALLY_ROWS = 5


class Rollout(NamedTuple):
    plant: PlantModel
    law: PlantModel
    safe: Array  # the terms of its faces, with the margin taken off
    terminal: Array
    later: Array  # (corners, inputs): what the human holds after the first step
    steps: int
    # Whether the backup takes the human's input off its own, so that the human has no effect.
    cancels: bool


@inlined
def _move_lane(rows: Array, source: int, target: int) -> None:
    for r in range(len(rows)):
        rows[r, target] = rows[r, source]


@inlined
def _start(
    rollout: Rollout, lanes: Lanes, trials: Trials, tally: Array, first: int, count: int
) -> None:
    """Give each lane its trial input, which is the backup's where that was asked for."""
    backup_input(rollout.law, lanes.state, lanes.machine, lanes.work[0], count)
    for lane in range(count):
        i = trials.columns[first + lane // len(lanes.corners)]
        for r in range(len(lanes.machine)):
            if math.isnan(trials.machine[r, i]):
                own = lanes.machine[r, lane] - (lanes.human[r, lane] if rollout.cancels else 0.0)
                trials.machine[r, i] = 0.0 if math.isnan(own) else own
            lanes.machine[r, lane] = trials.machine[r, i]
        trials.clearance[i], tally[_CORNER, lane] = math.inf, lane % len(lanes.corners)
        tally[_COLUMN, lane], tally[_DEPTH, lane], tally[_NEAREST, lane] = i, 1e3, -math.inf


@kernel
def judge_rollouts(
    rollout: Rollout, lanes: Lanes, tally: Array, request: Request, trials: Trials
) -> None:
    """The clearance is the least depth in the safe set on the way to the terminal set.

    A path that never arrives scores at most its nearest approach, which is negative. Each corner
    is held all the way. `tally` is (TALLY_ROWS, lanes) of scratch.
    """
    x, path, scratch, first = lanes.state, lanes.path, lanes.work[0, 0], 0
    end = path[len(path) - 1 :]
    while first < trials.columns[len(request.status)]:
        count = fill_lanes(lanes, request, trials, first)
        _start(rollout, lanes, trials, tally, first, count)
        first += count // len(lanes.corners)
        for step in range(rollout.steps + 1):
            advance(rollout.plant, x, lanes.human, lanes.machine, lanes.other, path, count)
            lower_to_depth(rollout.safe, path, scratch, tally[_DEPTH], count)
            for lane in range(count):
                tally[_NOW, lane] = 1.0
            lower_to_depth(rollout.terminal, end, scratch, tally[_NOW], count)
            for r in range(len(x)):
                for lane in range(count):
                    x[r, lane] = end[0, r, lane]
            for lane in range(count - 1, -1, -1):
                tally[_NEAREST, lane] = nearest = max(tally[_NEAREST, lane], tally[_NOW, lane])
                if nearest >= 0.0 or step == rollout.steps:
                    i, depth = int(tally[_COLUMN, lane]), tally[_DEPTH, lane]
                    least = depth if nearest >= 0.0 else min(depth, nearest)
                    trials.clearance[i] = min(trials.clearance[i], least)
                    count -= 1
                    for rows in (x, lanes.human, lanes.other, tally):
                        _move_lane(rows, count, lane)
            if count == 0:
                break
            for r in range(len(lanes.human) if step == 0 else 0):
                for lane in range(count):
                    lanes.human[r, lane] = rollout.later[int(tally[_CORNER, lane]), r]
            backup_input(rollout.law, x, lanes.machine, lanes.work[0], count)


@kernel
def filter_by_rollouts(
    rollout: Rollout, lanes: Lanes, tally: Array, request: Request, trials: Trials, search: Search
) -> None:
    begin = True
    while next_trials(search, request, trials, begin):
        judge_rollouts(rollout, lanes, tally, request, trials)
        begin = False
