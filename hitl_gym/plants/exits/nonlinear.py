"""Whether a control-affine plant left the safe set between two of its substeps."""

from typing import NamedTuple

import numpy as np
from numba import int64

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.plants.exits.screening import Step, is_outside
from hitl_gym.plants.integrator import PlantModel, advance, rate
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

_PARTS = 32  # of a substep that turns near a face


class NonlinearPath(NamedTuple):
    """Scratch for one copy: three inputs, its state, two rates and a finer path."""

    inputs: Array
    one: Array

    @classmethod
    def of(cls, n_states: int, most_inputs: int) -> "NonlinearPath":
        return cls(np.zeros((3, most_inputs, 1)), np.zeros((3 + _PARTS, n_states, 1)))


@inlined
def enclose(path: NonlinearPath, plant: PlantModel, step: Step, box: Array) -> None:
    """Write bounds on each copy's path to box[0] and box[1]. `box` is (3, n, batch).

    A parabola strays from its chord by an eighth of its second difference, and four times that is
    allowed. The first comes from the rate, which shows an oscillation that the nodes miss.
    """
    start, nodes, h = step.start, step.path, plant.dt / len(step.path)
    n, count = start.shape
    rate(plant, start, step.human, step.machine, step.disturbance, box[2], count)
    for r in range(n):
        for i in range(count):
            first, last = start[r, i], nodes[0, r, i]
            bulge = abs(last - first - h * box[2, r, i])
            box[0, r, i], box[1, r, i] = min(first, last) - bulge, max(first, last) + bulge
            box[2, r, i] = last - first
        for substep in range(1, len(nodes)):
            for i in range(count):
                first, last = nodes[substep - 1, r, i], nodes[substep, r, i]
                bulge = 0.5 * abs(last - first - box[2, r, i])
                box[0, r, i] = min(box[0, r, i], min(first, last) - bulge)
                box[1, r, i] = max(box[1, r, i], max(first, last) + bulge)
                box[2, r, i] = last - first


@inlined
def _highest(first: float, last: float, leaving: float, arriving: float) -> float:
    """A bound on a curve over [0, 1], from its values and slopes at the ends.

    It is the peak of a parabola over their cubic, with room for a tenth of the cubic's curvature.
    """
    rise = last - first
    early, late = leaving - rise, rise - arriving
    arch = max(early, late, 0.0) + 0.1 * (abs(early) + abs(late))
    if arch <= abs(rise):
        return max(first, last)
    return (first + last) / 2 + (arch + rise * rise / arch) / 4


@kernel
def leaves(path: NonlinearPath, plant: PlantModel, faces: Faces, step: Step, i: int) -> bool:
    """Whether copy i is outside at any time, given that it is inside after each substep.

    A substep that may turn beyond a face is integrated again, finely.
    """
    (normals, offsets), (u, work), nodes, one = faces, path, step.path, int64(1)
    x, before, after, fine, h = work[0], work[1], work[2], work[3:], plant.dt / len(nodes)
    substep_of = PlantModel(plant.matrix, plant.address, plant.parameters, h, plant.low, plant.high)
    for k, values in enumerate((step.human, step.machine, step.disturbance)):
        for r in range(len(values)):
            u[k, r, 0] = values[r, i]
    for r in range(len(x)):
        x[r, 0] = step.start[r, i]
    if is_outside(faces, x[:, 0]):
        return True
    rate(plant, x, u[0], u[1], u[2], after, one)
    for substep in range(len(nodes)):
        for r in range(len(x)):
            before[r, 0], fine[0, r, 0] = after[r, 0], nodes[substep, r, i]
        rate(plant, fine[0], u[0], u[1], u[2], after, one)
        near = False
        for face in range(len(offsets)):
            first = last = leaving = arriving = 0.0
            for r in range(len(x)):
                weight = normals[face, r]
                if weight != 0.0:
                    first += weight * x[r, 0]
                    last += weight * fine[0, r, 0]
                    leaving += weight * before[r, 0]
                    arriving += weight * after[r, 0]
            near |= _highest(first, last, h * leaving, h * arriving) > offsets[face]
        if near:
            advance(substep_of, x, u[0], u[1], u[2], fine, one)
            for part in range(_PARTS - 1):
                if is_outside(faces, fine[part, :, 0]):
                    return True
        for r in range(len(x)):
            x[r, 0] = nodes[substep, r, i]
    return False
