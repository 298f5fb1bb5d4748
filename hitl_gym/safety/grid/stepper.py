"""Trial steps for a grid: against a lattice of the others' inputs, and as finely as asked."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.geometry.margin import lower_to_depth
from hitl_gym.plants.base import Plant
from hitl_gym.plants.integrator import PlantModel, advance, at_points
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.problem import SafetyProblem
from hitl_gym.safety.search import CornerBatch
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
    """`repeats` steps of `model`, in one column for each trial and each point of the lattice."""

    model: PlantModel
    repeats: int
    corner_batch: CornerBatch
    edges: Array  # (k, 2): the points of the lattice that are neighbours
    depths: Array  # (2, sets, columns): of the start, and of the way from it

    @classmethod
    def of(
        cls,
        problem: SafetyProblem,
        candidates: int,
        sets: int = 1,
        parts: int = 1,
        halved: bool = False,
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
        corner_batch = CornerBatch.of(problem.plant, points, candidates)
        corner_batch = corner_batch._replace(path=np.zeros((substeps, *corner_batch.state.shape)))
        depths = np.zeros((2, sets, corner_batch.state.shape[1]))
        return cls(model, repeats, corner_batch, np.ascontiguousarray(edges), depths)


@inlined
def walk(stepper: Stepper, terms: Array, firsts: Array, count: int) -> None:
    """Step the columns to the last row of their path, and write their depths in each set, up to 1.

    The terms of set k are those from `firsts[k]` to `firsts[k + 1]`.
    """
    corner_batch, depths = stepper.corner_batch, stepper.depths
    state, path, start, scratch = (
        corner_batch.state,
        corner_batch.path,
        corner_batch.work[:1],
        corner_batch.work[1, 0],
    )
    for r in range(len(state)):
        for column in range(count):
            start[0, r, column] = state[r, column]
    for k in range(len(firsts) - 1):
        for column in range(count):
            depths[0, k, column] = depths[1, k, column] = 1.0
        lower_to_depth(terms[firsts[k] : firsts[k + 1]], start, scratch, depths[0, k], count)
    ends = path[len(path) - 1]
    for repeat in range(stepper.repeats):
        for r in range(len(state) if repeat else 0):
            for column in range(count):
                state[r, column] = ends[r, column]
        advance(
            stepper.model,
            state,
            corner_batch.human,
            corner_batch.machine,
            corner_batch.other,
            path,
            count,
        )
        for k in range(len(firsts) - 1):
            lower_to_depth(terms[firsts[k] : firsts[k + 1]], path, scratch, depths[1, k], count)


_STEPS = 8_192  # that are compared
_SAFETY = 2.0


class StepError(NamedTuple):
    """Twice the largest differences to a finer integration, over steps that stay in the faces.

    They cover the integration, the motion between substeps and the inputs between corners.
    """

    depth: float  # how much further a step goes towards a face
    end: Array  # (n,): how far it ends from the blend of the corners' ends


def step_error(problem: SafetyProblem, box: Box, faces: Faces) -> StepError:
    plant, (H, h) = problem.plant, faces
    boxes = (box, plant.human_limits, plant.action_limits, plant.disturbance_limits)
    cuts = np.cumsum([each.dimension for each in boxes])
    # Multiples of these roots of 2 spread evenly. Half of each input's values are at its limits.
    shares = np.outer(np.arange(_STEPS), 2 ** np.linspace(0, 1, cuts[-1] + 2)[1:-1]) % 1
    shares[:, box.dimension :] = np.clip(2 * shares[:, box.dimension :] - 0.5, 0, 1)
    parts = np.split(shares, cuts[:-1], axis=1)
    x, human, machine, other = (
        each.low + 2 * each.half_widths * part for each, part in zip(boxes, parts, strict=True)
    )

    def peaks(path: Array) -> Array:
        return functools.reduce(np.maximum, (point @ H.T - h for point in path))

    blend, seen = np.zeros_like(x), peaks(x[None])
    model, substeps, repeats = split(plant, fine_parts(plant))
    end, reached = x, seen
    for _ in range(repeats):
        path = at_points(model, [end, human, machine, other], substeps)
        end, reached = path[-1], np.maximum(reached, peaks(path))
    corners, own = problem.corners(not problem.human_first), np.hstack([parts[1], parts[3]])
    varied = corners.any(axis=0)
    for corner in corners:
        at_human, at_other = (
            each.low + 2 * each.half_widths * part
            for each, part in zip(boxes[1::2], np.split(corner, [plant.n_human]), strict=True)
        )
        inputs = [human if problem.human_first else at_human, machine, at_other]
        path = at_points(plant.model, [x, *inputs], plant.substeps)
        blend += np.where(corner, own, 1 - own)[:, varied].prod(axis=1)[:, None] * path[-1]
        seen = np.maximum(seen, peaks(path))
    safe = (seen <= 0).all(axis=1) & np.isfinite(end).all(axis=1)
    depth, apart = (reached - seen)[safe], np.abs(end - blend)[safe]
    return StepError(_SAFETY * depth.max(initial=0.0), _SAFETY * apart.max(axis=0, initial=0.0))
