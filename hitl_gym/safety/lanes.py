"""Trial steps side by side: one lane for each trial input and each corner of the others' limits."""

from typing import NamedTuple

import numpy as np

from hitl_gym.plants.base import Plant
from hitl_gym.safety.problem import Request
from hitl_gym.safety.search import Trials
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined


class Lanes(NamedTuple):
    """Scratch for `advance`, small enough to stay in the cache."""

    state: Array
    human: Array
    machine: Array
    other: Array
    path: Array
    work: Array
    corners: Array  # (corners, inputs): 0 to 1 for each human input, then the disturbances' values

    @classmethod
    def of(cls, plant: Plant, corners: Array, trials: int) -> "Lanes":
        width = len(corners) * min(trials, max(1, 128 // len(corners)))
        n, other, values = plant.n_states, plant.disturbance_limits, corners.copy()
        values[:, plant.n_human :] = other.low + 2 * other.half_widths * corners[:, plant.n_human :]
        inputs = (plant.n_human, plant.n_machine, plant.n_disturbances)
        shapes = ((n,), *((size,) for size in inputs), (plant.substeps, n), (2, n))
        state, human, machine, disturbance, path, work = (np.zeros((*s, width)) for s in shapes)
        return cls(state, human, machine, disturbance, path, work, values)


@inlined
def fill_lanes(lanes: Lanes, request: Request, trials: Trials, first: int) -> int:
    """Load as many trials as fit, from the one at `first`. Returns how many lanes they take."""
    corners, inputs = lanes.corners, len(lanes.human)
    taken = min(trials.columns[len(request.status)] - first, lanes.state.shape[1] // len(corners))
    for k in range(taken):
        i = trials.columns[first + k]
        for c in range(len(corners)):
            lane = k * len(corners) + c
            for r in range(len(lanes.state)):
                lanes.state[r, lane] = request.state[r, i]
            for r in range(inputs):
                low, high, share = request.human[0, r, i], request.human[1, r, i], corners[c, r]
                lanes.human[r, lane] = (1.0 - share) * low + share * high
            for r in range(len(lanes.machine)):
                lanes.machine[r, lane] = trials.machine[r, i]
            for r in range(len(lanes.other)):
                lanes.other[r, lane] = corners[c, inputs + r]
    return taken * len(corners)
