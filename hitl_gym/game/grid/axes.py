"""Where a grid's nodes lie. A grid is its `axes`, (n, nodes), each rising through zero."""

import numpy as np

from hitl_gym.game.game import Game, quadratic_form
from hitl_gym.game.problem import ControlProblem
from hitl_gym.geometry.barrier import Barrier
from hitl_gym.support.checks import Array, as_array

REACH = 30.0  # of a grid, in typical sizes
_ENDLESS = 1e100
_MOST_STEPS = 5000
_BENT = 0.25  # the relative departure from linear motion that marks a typical size


def axes_for(game: Game, nodes: int, inner: Array, outer: Array) -> Array:
    """Axes that crowd at the origin and next to each bound, and end on the bounds.

    Each is even out to about `inner`. One with no bound then spreads geometrically to `outer`,
    or to ±π if it goes round.
    """
    box, limits = game.safe_set.bounding_box(), game.plant.state_limits
    even, outer = np.linspace(-1.0, 1.0, nodes)[:, None], np.where(game.turning, np.pi, outer)
    # With a cost on x the best path may run along a bound, where crowding gains nothing.
    depth = 2.0 * np.sinh(2.2 if game.cost == "barrier" else 1.8)
    free, stretch = np.isinf(box.low) & np.isinf(box.high), Barrier(box)
    slope = stretch.jacobian(np.zeros(box.dimension)).diagonal()
    core = np.where(free, inner / 2, np.minimum(2.0, 4 * inner * slope))
    s = core * np.sinh(np.arcsinh(np.where(free, outer, depth) / core) * even)
    axes = stretch.inverse(s).T.copy()
    axes[:, 0] = np.where(np.isfinite(box.low), box.low, axes[:, 0])
    axes[:, -1] = np.where(np.isfinite(box.high), box.high, axes[:, -1])
    for axis, ends in zip(axes, np.transpose([limits.low, limits.high]), strict=True):
        for limit in ends[(axis[0] < ends) & (ends < axis[-1])]:
            if 0 < (nearest := np.abs(axis - limit).argmin()) < nodes - 1 and axis[nearest] != 0:
                axis[nearest] = limit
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


def extents_of(problem: ControlProblem, P: Array, K: Array) -> tuple[Array, Array]:
    """How far from the origin a grid has to be fine, and how far it has to reach, (n,) each.

    Both come from growing the ellipse xᵀPx = c under u = −Kx: it is fine until an input saturates,
    and reaches well past where the motion limits being linear. Sizes are counted from the first
    limit or bound that is met, so units do not matter. With neither, they are counted from 1.
    """
    game, (A, B, _), spread = problem.game, problem.linearisation, np.linalg.inv(P)
    extents = np.sqrt(spread.diagonal())
    directions = np.vstack([spread / extents[:, None], np.diag(P.diagonal() ** -0.5)])
    directions = np.vstack([directions, -directions]) / extents.min()
    wanted, (_, low, high) = -directions @ K.T, problem.effort
    room = np.where(wanted > 0, high, -low)
    saturating = 1 / max((np.abs(wanted)[room > 0] / room[room > 0]).max(initial=0.0), 1e-300)
    leaving = 1 / (directions @ game.faces.T).max(initial=1e-300)
    first = min(saturating, leaving)
    first, at_rest = first if first < _ENDLESS else 1.0, problem.terms(0 * directions).drift
    for radius in first * 2.0 ** np.arange(min(-14, -14 - np.log2(first) // 1) + 0.5, 15):
        x = radius * directions
        (drift, gain, _), linear = problem.terms(x), x @ (A - B @ K).T
        moved = drift - at_rest + np.einsum("knm,km->kn", gain, problem.effort.clip(-x @ K.T))
        change = quadratic_form(P, linear - x * game.discrete).max()
        if radius > leaving or not quadratic_form(P, moved - linear).max() <= _BENT**2 * change:
            break
    else:
        radius = first
    if radius >= saturating:
        inner, outer = 0.7 * saturating, np.clip(radius, 2 * saturating, 100 * saturating)
    else:  # dynamics may bend at any size, as friction does, so they set no short reach
        inner, outer = radius, radius if radius > leaving else max(radius, 0.5)
    shape = extents / extents.min()
    return inner * shape, REACH * outer * shape


def travel(problem: ControlProblem, seconds: float) -> Array:
    """How far inputs at their limits can move each state of the linearisation in `seconds`, (n,).

    Where inputs are cheap they saturate next to the origin, and this is the only size that says
    how far a plant goes. Growth is taken out, as no input undoes it. A long step counts as 0.1 s.
    """
    from scipy.linalg import expm  # slow to import

    (A, B, _), dt = problem.linearisation, problem.game.plant.dt
    if not problem.game.discrete:
        A, B = expm(dt * A), dt * B
    limits = np.nan_to_num([problem.effort.low, problem.effort.high], posinf=0.0, neginf=0.0)
    A, effect = A / max(np.abs(np.linalg.eigvals(A)).max(), 1.0), B * np.abs(limits).max(axis=0)
    total = np.zeros(len(A))
    for _ in range(min(int(seconds / min(dt, 0.1)), _MOST_STEPS)):
        total, effect = total + np.abs(effect).sum(axis=1), A @ effect
    return total
