"""How far a true step can be from what the plant's own steps at the corners suggest."""

import functools
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.plants.points import at_points
from hitl_gym.safety.problem import Problem
from hitl_gym.safety.stepper import fine_parts, split
from hitl_gym.support.checks import Array

_STEPS = 8_192  # that are compared
_SAFETY = 2.0


class StepError(NamedTuple):
    """Twice the largest differences to a finer integration, over steps that stay in the faces.

    They cover the integration, the motion between substeps and the inputs between corners.
    """

    depth: float  # how much further a step goes towards a face
    end: Array  # (n,): how far it ends from the blend of the corners' ends


def step_error(problem: Problem, box: Box, faces: Faces) -> StepError:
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
