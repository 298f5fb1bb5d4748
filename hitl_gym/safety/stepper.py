"""Trial steps for a grid: against a lattice of the others' inputs, and as finely as asked."""

import itertools
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.base import Plant
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.depth import lower_to_depth
from hitl_gym.safety.lanes import Lanes
from hitl_gym.safety.problem import Problem
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined

FINER = 8
_LEAST_PARTS = 32  # of a fine step
_MOST_HALVED = 3  # inputs whose middle a fine step tries too


def split(plant: Plant, parts: int) -> tuple[PlantModel, int, int]:
    """A model of a part of a step, its substeps, and how many such parts make a step.

    A plant in discrete time has nothing between its samples, and stays whole.
    """
    if not isinstance(plant, LinearPlant):
        return plant.model._replace(dt=plant.dt / parts), plant.substeps, parts
    if plant.rates is None or parts == 1:
        return plant.model, plant.substeps, 1
    A, human, machine, other = np.split(
        plant.rates, np.cumsum([plant.n_states, plant.n_human, plant.n_machine]), axis=1
    )
    part = LinearPlant.from_continuous(
        A, human, machine, plant.dt / parts, B_disturbance=other, state_limits=plant.state_limits
    )
    return part.model, part.substeps, parts


def fine_parts(plant: Plant) -> int:
    return max(FINER, _LEAST_PARTS // plant.substeps)


class Stepper(NamedTuple):
    """`repeats` steps of `model`, in one lane for each trial and each point of the lattice."""

    model: PlantModel
    repeats: int
    lanes: Lanes
    edges: Array  # (k, 2): the points of the lattice that are neighbours
    depths: Array  # (2, sets, lanes): of the start, and of the way from it

    @classmethod
    def of(
        cls, problem: Problem, trials: int, sets: int = 1, parts: int = 1, halved: bool = False
    ) -> "Stepper":
        """The lattice is the corners of the unseen inputs, and their middles too if `halved`."""
        points = problem.corners(not problem.human_first)
        varied = points.max(axis=0) > 0
        if halved and varied.sum() <= _MOST_HALVED:
            shares = [(0.0, 0.5, 1.0) if moves else (0.0,) for moves in varied]
            points = np.array(list(itertools.product(*shares)))
        apart = np.abs(points[:, None] - points).sum(axis=2)
        edges = np.argwhere(np.triu(apart == apart.min(where=apart > 0, initial=1.0)))
        model, substeps, repeats = split(problem.plant, parts)
        lanes = Lanes.of(problem.plant, points, trials)
        lanes = lanes._replace(path=np.zeros((substeps, *lanes.state.shape)))
        depths = np.zeros((2, sets, lanes.state.shape[1]))
        return cls(model, repeats, lanes, np.ascontiguousarray(edges), depths)


@inlined
def walk(stepper: Stepper, terms: Array, firsts: Array, count: int) -> None:
    """Step the lanes to the last row of their path, and write their depths in each set, up to 1.

    The terms of set k are those from `firsts[k]` to `firsts[k + 1]`.
    """
    lanes, depths = stepper.lanes, stepper.depths
    state, path, start, scratch = lanes.state, lanes.path, lanes.work[:1], lanes.work[1, 0]
    for r in range(len(state)):
        for lane in range(count):
            start[0, r, lane] = state[r, lane]
    for k in range(len(firsts) - 1):
        for lane in range(count):
            depths[0, k, lane] = depths[1, k, lane] = 1.0
        lower_to_depth(terms[firsts[k] : firsts[k + 1]], start, scratch, depths[0, k], count)
    ends = path[len(path) - 1]
    for repeat in range(stepper.repeats):
        for r in range(len(state) if repeat else 0):
            for lane in range(count):
                state[r, lane] = ends[r, lane]
        advance(stepper.model, state, lanes.human, lanes.machine, lanes.other, path, count)
        for k in range(len(firsts) - 1):
            lower_to_depth(terms[firsts[k] : firsts[k + 1]], path, scratch, depths[1, k], count)
