"""Where a grid's nodes lie. A grid is its `axes`, (n, nodes), each rising through zero."""

import numpy as np

from hitl_gym.game.game import Game, quadratic_form
from hitl_gym.game.problem import Problem
from hitl_gym.game.riccati import linearise
from hitl_gym.geometry.barrier import Barrier
from hitl_gym.support.checks import Array, as_array

REACH = 30.0  # of a grid, in typical sizes
_BENT = 0.25  # the relative departure from linear motion that marks a typical size


def axes_for(game: Game, nodes: int, inner: Array, outer: Array) -> Array:
    """Axes that crowd at the origin and next to each bound, and end on the bounds.

    Each is even out to about `inner`. One with no bound then spreads geometrically to `outer`.
    """
    box, stops = game.safe_set.bounding_box(), game.plant.state_limits
    even = np.linspace(-1.0, 1.0, nodes)[:, None]
    # With a cost on x the best path may run along a bound, where crowding gains nothing.
    depth = 2.0 * np.sinh(2.2 if game.cost == "barrier" else 1.8)
    free, stretch = np.isinf(box.low) & np.isinf(box.high), Barrier(box)
    slope = stretch.jacobian(np.zeros(box.dimension)).diagonal()
    core = np.where(free, inner / 2, np.minimum(2.0, 4 * inner * slope))
    s = core * np.sinh(np.arcsinh(np.where(free, outer, depth) / core) * even)
    axes = stretch.inverse(s).T.copy()
    axes[:, 0] = np.where(np.isfinite(box.low), box.low, axes[:, 0])
    axes[:, -1] = np.where(np.isfinite(box.high), box.high, axes[:, -1])
    for axis, ends in zip(axes, np.transpose([stops.low, stops.high]), strict=True):
        for stop in ends[(axis[0] < ends) & (ends < axis[-1])]:
            if 0 < (nearest := np.abs(axis - stop).argmin()) < nodes - 1 and axis[nearest] != 0:
                axis[nearest] = stop
    return axes


def as_axes(stored: Array, n: int) -> Array:
    """Axes from a file, which kernels will trust."""
    axes = as_array(stored, "axes", (n, None))
    if axes.shape[1] == 1 or (np.diff(axes) <= 0).any():
        raise ValueError("each of the axes must rise through two nodes or more")
    return axes


def points_of(axes: Array) -> Array:
    """Every node, (nodesⁿ, n)."""
    return np.reshape(np.meshgrid(*axes, indexing="ij"), (len(axes), -1)).T


def extents_of(problem: Problem, P: Array, K: Array) -> tuple[Array, Array]:
    """How far from the origin a grid has to be fine, and how far it has to reach, (n,) each.

    Both come from growing the ellipse xᵀPx = c under u = −Kx: it is fine until an input saturates,
    and reaches well past where the motion stops being linear, or past 1 if it never does.
    """
    game, (A, B, _), spread = problem.game, linearise(problem), np.linalg.inv(P)
    extents = np.sqrt(spread.diagonal())
    directions = np.vstack([spread / extents[:, None], np.diag(P.diagonal() ** -0.5)])
    directions = np.vstack([directions, -directions]) / extents.min()
    at_rest = problem.terms(np.zeros((1, len(A)))).drift
    inner = np.inf
    for radius in 2.0 ** np.arange(-14, 15):
        x = radius * directions
        if ((u := problem.effort.clip(wanted := -x @ K.T)) != wanted).any():
            inner = min(inner, radius / 2)
        if not game.barrier.inside(x).all():
            break
        (drift, gain, _), linear = problem.terms(x), x @ (A - B @ K).T
        moved = drift - at_rest + np.einsum("knm,km->kn", gain, u)
        change = quadratic_form(P, linear - x * game.discrete).max()
        if not quadratic_form(P, moved - linear).max() <= _BENT**2 * change:
            break
    else:
        radius = 1.0
    shape = extents / extents.min()
    if inner < np.inf:
        radius = min(radius, 100 * inner)
    return min(inner, radius) * shape, REACH * max(radius, 0.5) * shape
