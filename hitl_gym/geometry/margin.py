"""How deep a path stays in a polytope: the least h − Hx over its faces and the path's states."""

import math

import numpy as np

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

# Columns of a table of terms. A face's last term holds its offset, and the others hold NaN.
_STATE, _WEIGHT, _OFFSET = range(3)


def terms_of(faces: Faces, margin: float = 0.0, as_compared: bool = False) -> Array:
    """The entries of H that are not 0, face by face. Most faces have one, being a box's."""
    H, h = faces
    # A last term of weight 0 has the sum rounded before it is taken from h, and gives a face with
    # no entry somewhere to refuse every state.
    exact = (np.count_nonzero(H, axis=1) == 1) & (np.abs(H).sum(axis=1) == 1)
    closing = np.where(H.any(axis=1), as_compared & ~exact, h < 0)
    face, column = np.nonzero(np.column_stack([H != 0, closing]))
    last, weights = np.diff(face, append=-1) != 0, np.pad(H, ((0, 0), (0, 1)))[face, column]
    return np.column_stack([column % H.shape[1], weights, np.where(last, h[face] - margin, np.nan)])


@inlined
def _lower(depth: float, slack: float) -> float:
    return -math.inf if math.isnan(slack) else min(slack, depth)


@kernel
def lower_to_depth(terms: Array, path: Array, scratch: Array, depth: Array, count: int) -> None:
    """Lower `depth` to the least h − Hx over `path` (substeps, n, columns). NaN counts as −∞."""
    begun = False
    for substep in range(len(path)):
        for term in range(len(terms)):
            x, weight = path[substep, int(terms[term, _STATE])], terms[term, _WEIGHT]
            offset = terms[term, _OFFSET]
            if math.isnan(offset):
                for column in range(count):
                    scratch[column] = weight * x[column] + (scratch[column] if begun else 0.0)
            elif begun:
                for column in range(count):
                    depth[column] = _lower(
                        depth[column], offset - scratch[column] - weight * x[column]
                    )
            else:
                for column in range(count):
                    depth[column] = _lower(depth[column], offset - weight * x[column])
            begun = math.isnan(offset)


def depth_in(terms: Array, path: Array) -> Array:
    """The least h − Hx, up to 1, over each path of (substeps, n, paths)."""
    depth = np.ones(path.shape[2])
    lower_to_depth(terms, np.ascontiguousarray(path), np.empty_like(depth), depth, len(depth))
    return depth
