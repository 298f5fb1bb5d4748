"""Judge an input by one step with it: its depth in the safe set, and a grid's value at its end."""

import math

from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.safety.depth import lower_to_depth
from hitl_gym.safety.lanes import Lanes, fill_lanes
from hitl_gym.safety.problem import Request
from hitl_gym.safety.search import Search, Trials, next_trials
from hitl_gym.safety.value_grid import ValueGrid, value_at
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel


@inlined
def _judge(
    plant: PlantModel, grid: ValueGrid, safe: Array, lanes: Lanes, request: Request, trials: Trials
) -> None:
    first, corners = 0, len(lanes.corners)
    depth, ends = lanes.work[0, 0], lanes.path[len(lanes.path) - 1]
    while first < trials.columns[len(request.status)]:
        count = fill_lanes(lanes, request, trials, first)
        advance(plant, lanes.state, lanes.human, lanes.machine, lanes.other, lanes.path, count)
        for lane in range(count):
            depth[lane] = 1.0
        lower_to_depth(safe, lanes.path, lanes.work[1, 0], depth, count)
        for k in range(count // corners):
            least = math.inf
            for lane in range(k * corners, (k + 1) * corners):
                value = value_at(grid, ends, lane)
                # Where all is lost the value is flat, and the depth breaks the tie.
                least = min(
                    least, depth[lane], value + 1e-3 * min(value, 0.0) * (1.0 - depth[lane])
                )
            trials.clearance[trials.columns[first + k]] = least
        first += count // corners


@kernel
def filter_by_grid(
    plant: PlantModel,
    grid: ValueGrid,
    safe: Array,
    lanes: Lanes,
    request: Request,
    trials: Trials,
    search: Search,
) -> None:
    begin = True
    while next_trials(search, request, trials, begin):
        _judge(plant, grid, safe, lanes, request, trials)
        begin = False
