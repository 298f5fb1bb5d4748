"""The barrier transform, which stretches the inside of a safe set over all of space."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64
from numpy.typing import ArrayLike

from hitl_gym.geometry.base import ConvexSet
from hitl_gym.geometry.box import Box
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.support.checks import Array, as_array, as_count, as_points, by_name
from hitl_gym.support.elementary import log
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import inlined, kernel
from hitl_gym.support.limits import MAX_FACES

_FAR = 1e150  # stands for an infinite bound, so that one formula serves one- and two-sided rows
_NEAREST = 2.0**-54  # of the way from a bound to the centre; nearer than any other float


class BarrierModel(NamedTuple):
    """A barrier as kernels take it: row k keeps `matrix[k] @ x` between `low[k]` and `high[k]`."""

    matrix: Array
    low: Array
    center: Array
    high: Array


class Barrier(Immutable):
    """s = b(x), with one coordinate s = log(D(d − y) / (d(D − y))) for each bound d < y < D.

    For a `Box`, y is a state. For a `Polytope` it is a row of Cx, and opposite faces share a row.
    A lone bound gives the formula's limit, such as −log(1 − y/D). A direction with no bound passes
    through, s = y. Everything is measured from `center`, by default the origin, where s = 0.
    """

    def __init__(self, safe_set: SafeSet, center: ArrayLike | None = None) -> None:
        if not isinstance(safe_set, ConvexSet):
            raise ValueError(
                f"the barrier needs a convex safe_set, a Box or a Polytope; got {safe_set!r:.60}. "
                "Give one that lies inside your set, or keep to that set with a SafetyFilter"
            )
        safe_set.check_unchanged("safe_set")
        as_count(len(safe_set.halfspaces()[1]), "the number of faces of safe_set", 0, MAX_FACES)
        self.safe_set, self.n_states = safe_set, safe_set.dimension
        n, names = self.n_states, safe_set.names
        center = by_name(center, names, "center") if names else center
        point = np.zeros(n) if center is None else as_array(center, "center", (n,))
        matrix, low, high = _rows_of(safe_set)
        middle = matrix @ point
        if not ((low < middle) & (middle < high)).all():
            what = "the origin" if center is None else f"the center {point.tolist()}"
            raise ValueError(
                f"the safe set must hold {what} strictly inside, but it is {safe_set}; "
                "measure the states from a safe point of rest"
            )
        self.dimension = len(matrix)
        self.model = BarrierModel(matrix, np.maximum(low, -_FAR), middle, np.minimum(high, _FAR))
        self._free = np.isinf(low) & np.isinf(high)

    @classmethod
    def identity(cls, n_states: int) -> "Barrier":
        """The barrier of no bounds: s = x."""
        return cls(Box(np.full(n_states, -np.inf), np.full(n_states, np.inf)))

    def inside(self, x: ArrayLike) -> Any:
        """Whether each point (..., n) is strictly inside the safe set."""
        y = as_points(x, "x", self.n_states, names=self.safe_set.names) @ self.model.matrix.T
        return ((self.model.low < y) & (y < self.model.high)).all(axis=-1)

    def transform(self, x: ArrayLike, saturate: bool = False) -> Array:
        """s for each point, (..., n) → (..., dimension).

        A point on or past a bound is refused, or with `saturate` gets |s| of about 37 there.
        """
        points = as_points(x, "x", self.n_states, names=self.safe_set.names)
        rows = points.reshape(-1, self.n_states)
        out = np.empty((self.dimension, len(rows)))
        if not transform_columns(self.model, rows.T.copy(), out) and not saturate:
            for point in rows[~self.inside(rows)]:
                raise ValueError(
                    f"the state {point.tolist()} is not strictly inside {self.safe_set}, where the "
                    "barrier is defined; move it in"
                )
        return out.T.reshape(*points.shape[:-1], self.dimension)

    def inverse(self, s: ArrayLike) -> Array:
        """x for each s, (..., dimension) → (..., n); by least squares if dimension > n."""
        values = as_points(s, "s", self.dimension)
        matrix, low, center, high = self.model
        growth = np.expm1(np.minimum(np.abs(values), 300.0))
        reach = np.where(values >= 0, high - center, center - low)
        steepness = 1 / (center - low) + 1 / (high - center)
        offset = np.sign(values) * growth / (steepness + growth / reach)
        inner = np.clip(center + offset, np.nextafter(low, high), np.nextafter(high, low))
        return np.where(self._free, center + values, inner) @ np.linalg.pinv(matrix).T

    def jacobian(self, x: ArrayLike) -> Array:
        """∂s/∂x, (..., dimension, n). A row's slope is 1/(y − d) + 1/(D − y)."""
        matrix, low, center, high = self.model
        y = as_points(x, "x", self.n_states, names=self.safe_set.names) @ matrix.T
        below = np.maximum(y - low, _NEAREST * (center - low))
        above = np.maximum(high - y, _NEAREST * (high - center))
        return np.where(self._free, 1.0, 1 / below + 1 / above)[..., None] * matrix

    def __repr__(self) -> str:
        return f"Barrier({self.safe_set})"


def _rows_of(safe_set: ConvexSet) -> tuple[Array, Array, Array]:
    """The set's `slabs`, and unbounded ones that bring C to full column rank."""
    matrix, low, high = safe_set.slabs()
    free = np.linalg.svd(matrix)[2][np.linalg.matrix_rank(matrix) if len(matrix) else 0 :]
    endless = np.full(len(free), np.inf)
    return np.vstack([matrix, free]), np.append(low, -endless), np.append(high, endless)


@inlined
def barrier(y: float, low: float, center: float, high: float) -> float:
    """b(y), as ±log(1 + t) with t ≥ 0, which loses no digits at the centre or at a bound."""
    steepness = 1.0 / (center - low) + 1.0 / (high - center)
    reach = high - center if y >= center else center - low
    gap = max(high - y if y >= center else y - low, _NEAREST * reach)
    t = abs(y - center) * steepness * (reach / gap)
    total = 1.0 + t
    return math.copysign(log(total) + (t - (total - 1.0)) / total, y - center)


@kernel
def transform_columns(model: BarrierModel, x: Array, out: Array) -> bool:
    """out = b(x), from (n, batch) to (dimension, batch), saturating outside the safe set.

    Returns whether every point was strictly inside.
    """
    # With its count known, a single copy is spared the set-up of each vectorised loop.
    if x.shape[1] == 1:
        return _transform(model, x, out, int64(1))
    return _transform(model, x, out, x.shape[1])


@inlined
def _transform(model: BarrierModel, x: Array, out: Array, count: int) -> bool:
    inside = True
    for k in range(len(out)):
        for i in range(count):
            out[k, i] = 0.0
        for r in range(len(x)):
            weight = model.matrix[k, r]
            if weight != 0.0:
                for i in range(count):
                    out[k, i] += weight * x[r, i]
        low, center, high = model.low[k], model.center[k], model.high[k]
        if low > -_FAR or high < _FAR:
            for i in range(count):
                inside &= (low < out[k, i]) & (out[k, i] < high)
                out[k, i] = barrier(out[k, i], low, center, high)
        else:
            for i in range(count):
                out[k, i] -= center
    return inside
