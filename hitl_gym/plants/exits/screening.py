"""Which copies of a batch came near a face of the safe set, from a box about each one's path.

Only those are then followed closely, to see whether a continuous plant left between its samples.
"""

from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined

_ROUNDING = 1e-14


class Step(NamedTuple):
    """A step that a batch has taken, with the inputs that acted."""

    start: Array
    human: Array
    machine: Array
    disturbance: Array
    path: Array


def screen_of(faces: Faces) -> Array:
    """The faces as rows [normal, offset]. The first two are the bounds that a box's faces make."""
    normals, offsets = faces
    bounds = np.outer([-np.inf, np.inf], np.ones(normals.shape[1] + 1))
    square = np.count_nonzero(normals, axis=1) == 1
    for face, r in zip(*np.nonzero(normals * square[:, None]), strict=True):
        weight = normals[face, r]
        side, tighter = (1, min) if weight > 0 else (0, max)
        bounds[side, r] = tighter(bounds[side, r], offsets[face] / weight)
    return np.vstack([bounds, np.column_stack([normals, offsets])[~square]])


@inlined
def mark_near(screen: Array, box: Array, height: Array, near: Array) -> bool:
    """near = 1 where the box from box[0] to box[1], each (n, batch), may pass a face; else 0.

    Returns whether any does. `height` is (batch,) of scratch.
    """
    n, count, found = box.shape[1], len(near), False
    for i in range(count):
        near[i] = 0.0
    for r in range(n):
        low, high = screen[0, r], screen[1, r]
        for i in range(count):
            near[i] = near[i] if (low < box[0, r, i]) & (box[1, r, i] < high) else 1.0
    for face in range(2, len(screen)):
        for i in range(count):
            height[i] = 0.0
        for r in range(n):
            weight = screen[face, r]
            side = int(weight > 0.0)
            for i in range(count):
                height[i] += weight * box[side, r, i]
        offset = screen[face, n] - _ROUNDING * abs(screen[face, n])
        for i in range(count):
            near[i] = near[i] if height[i] < offset else 1.0
    for i in range(count):
        found |= near[i] > 0.0
    return found


@inlined
def is_outside(faces: Faces, x: Array) -> bool:
    """Whether a state breaks a face by more than rounding."""
    normals, offsets = faces
    for face in range(len(offsets)):
        height = -offsets[face]
        for r in range(len(x)):
            term = normals[face, r] * x[r]
            height += term - _ROUNDING * abs(term)
        if height > 0.0:
            return True
    return False
