"""A quick test that no bounded set can be held, where a grid would take long to shrink away."""

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import nearest_point, stacked
from hitl_gym.safety.problem import Problem
from hitl_gym.safety.value_grid import ValueGrid
from hitl_gym.support.checks import Array

_LEAST_SLOPE = 1e-5
_NEARLY_HELD = -0.005  # a value, so that the nodes just past the edge count too


def is_sliding(problem: Problem, grid: ValueGrid, ends: Array, depths: Array) -> bool:
    """Whether others who hold one corner push the plant out of the states that `grid` has left.

    `ends` and `depths` are as `sweep` takes them.
    """
    known, walls = problem.known_bounds, problem.walls
    bounds = Box(np.maximum(known.low, walls.low), np.minimum(known.high, walls.high))
    nodes, left = grid.nodes(), np.flatnonzero(grid.values >= _NEARLY_HELD)
    ends = np.moveaxis(ends.reshape(-1, *depths.shape), 0, -1)

    def slides(some: Array, seen: int, unseen: int) -> bool:
        moves = (ends[some, seen, :, unseen] - nodes[some, None]) / problem.region.half_widths
        return slides_out(moves[depths[some, seen, :, unseen] >= 0], bounds)

    # A sample of the states rules out most corners.
    return any(
        slides(left[::41], *corner) and slides(left, *corner)
        for corner in np.ndindex(depths.shape[1], depths.shape[3])
    )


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
