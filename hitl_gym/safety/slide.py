"""A quick test that no bounded set can be held, where a grid would take long to shrink away."""

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import nearest_point, stacked
from hitl_gym.safety.value_grid import ValueGrid
from hitl_gym.support.checks import Array

_LEAST_SLOPE = 1e-5
_NEARLY_HELD = -0.005  # a value, so that the nodes just past the edge count too


def sliding_corner(
    grid: ValueGrid, ends: Array, depths: Array, bounds: Box
) -> tuple[int, ...] | None:
    """A corner, as (seen, unseen), that pushes the plant out of the states that `grid` has left.

    `ends` and `depths` are as `sweep` takes them. The plant has to stay within `bounds`.
    """
    nodes, left = grid.nodes(), np.flatnonzero(grid.values >= _NEARLY_HELD)
    ends = np.moveaxis(ends.reshape(-1, *depths.shape), 0, -1)

    def slides(some: Array, seen: int, unseen: int) -> bool:
        moves = (ends[some, seen, :, unseen] - nodes[some, None]) * grid.frame[1]
        return slides_out(moves[depths[some, seen, :, unseen] >= _NEARLY_HELD], bounds)

    # A sample of the states rules out most corners.
    corners = np.ndindex(depths.shape[1], depths.shape[3])
    return next((c for c in corners if slides(left[::41], *c) and slides(left, *c)), None)


def slides_out(moves: Array, bounds: Box) -> bool:
    """Whether all `moves` (k, n) gain along one direction, in which `bounds` has an end.

    A plant whose every step is such a move passes that end, however slowly.
    """
    lengths = np.linalg.norm(moves, axis=1, keepdims=True)
    if not lengths.all():
        return False
    axes = np.eye(bounds.dimension)
    endless = np.vstack([axes[np.isinf(bounds.high)], -axes[np.isinf(bounds.low)]])
    gaining = -moves / lengths, np.full(len(moves), -1.0)
    direction = nearest_point(stacked(gaining, (endless, np.zeros(len(endless)))))
    return direction is not None and bool(np.linalg.norm(direction) < 1 / _LEAST_SLOPE)
