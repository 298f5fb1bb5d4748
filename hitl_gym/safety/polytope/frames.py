"""Sizes for a linear plant's states that do not depend on how loose a bound is.

The search for an invariant set works in a frame, a box that it takes for unit size. The box about
the safe set will do only where its bounds are those that matter.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import Faces, deepest_point, stacked
from hitl_gym.safety.linear_model import LinearModel
from hitl_gym.safety.polytope.system import LinearSystem
from hitl_gym.safety.problem import SafetyProblem
from hitl_gym.support.checks import Array

_FAR, _NEAR = 1e3, 1.5  # how far out a bound counts, in reaches of the inputs
_ALIKE = 4.0  # frames whose sizes differ by less give much the same set
_HOPELESS = 1e3  # a frame this much too wide loses the plant in rounding


def frames(problem: SafetyProblem, model: LinearModel) -> Iterator[list[Box]]:
    """The frames that are worth trying, and then those to try if none of them will do."""
    bounds, region = problem.known_bounds, problem.region
    anchor, reach = problem.anchor, problem.reach

    def near(horizon: float) -> Box:
        low, high = (
            np.where(np.isfinite(side), horizon, _NEAR) for side in (bounds.low, bounds.high)
        )
        box = Box(
            np.maximum(bounds.low, anchor - low * reach),
            np.minimum(bounds.high, anchor + high * reach),
        )
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):
            return _natural(model, box)
        return box

    if _alike(wide := near(_FAR), region):
        yield [region]
        yield [wide, near(_NEAR)]
    else:
        usable = (region.half_widths / wide.half_widths).max() < _HOPELESS
        yield [wide] + [region] * bool(usable) + [f for f in [near(_NEAR)] if not _alike(f, wide)]


def mirrored(problem: SafetyProblem) -> Faces | None:
    """The safe set with each lopsided bound drawn in to mirror its partner; None if there is none.

    A feedback's set lies about one equilibrium, which a far bound would draw away from the anchor.
    """
    bounds, anchor = problem.known_bounds, problem.anchor
    near, far = np.sort([anchor - bounds.low, bounds.high - anchor], axis=0)
    if not (lopsided := (near > 0) & (far > _ALIKE * near)).any():
        return None
    radius = np.where(lopsided, near, np.inf)
    return stacked(
        problem.safe_set.halfspaces(), Box(anchor - radius, anchor + radius).halfspaces()
    )


def _alike(one: Box, other: Box) -> bool:
    return bool(np.abs(np.log(one.half_widths / other.half_widths)).max() < np.log(_ALIKE))


def _natural(model: LinearModel, box: Box) -> Box:
    """A box about a central equilibrium, as large as what a regulator can bring back to it.

    The regulator weighs each face and each input by its distance, so far faces count for nothing.
    """
    from scipy.linalg import block_diag, null_space, solve_discrete_are

    system = LinearSystem.of(model, box, False)
    A, B, n = system.A, system.machine, len(system.A)
    H, h = stacked(system.safe, Box(-np.ones(n), np.ones(n)).halfspaces())
    walls, heights = Box(system.low, system.high).halfspaces()
    rows, room = block_diag(H, walls), np.concatenate([h, heights])
    still = np.hstack([np.eye(n) - A, -B])
    rest, free = np.linalg.lstsq(still, system.offset)[0], null_space(still)
    rest += free @ _analytic_centre((rows @ free, room - rows @ rest))
    weighed = rows / (room - rows @ rest)[:, None]
    Q, R = weighed[:, :n].T @ weighed[:, :n], weighed[:, n:].T @ weighed[:, n:]
    P = solve_discrete_are((1 - 1e-5) * A, B, Q, R)  # the discount admits what nobody steers
    closed = np.vstack([np.eye(n), -np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)])
    shape, used = np.linalg.inv(P), weighed @ closed
    extent = np.sqrt(np.diag(shape) / np.einsum("ij,jk,ik->i", used, shape, used).max())
    radius = np.minimum(2 * extent, 1.0) * box.half_widths
    centre = box.center + rest[:n] * box.half_widths
    return Box(centre - radius, centre + radius)


def _analytic_centre(faces: Faces) -> Array:
    """The point with the largest product of distances to the faces, by Newton's method."""
    if (point := deepest_point(faces)) is None:
        raise ValueError("the faces enclose nothing")
    H, h = faces
    for _ in range(60):
        slopes = H / (h - H @ point)[:, None]
        step = np.linalg.lstsq(slopes, -np.ones(len(h)))[0]
        point = point + step / (1 + np.linalg.norm(slopes @ step))
    return point
