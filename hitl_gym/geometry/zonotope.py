"""Zonotopes: images of boxes under affine maps."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.membership import Membership, choices, reach_of
from hitl_gym.support.checks import Array, as_array, as_points, by_name, frozen
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.labels import unlabel

_MOST_DETERMINANTS = 200_000


class Zonotope(Immutable):
    """The set {c + Gξ : low ≤ ξ ≤ high}, with c (n,) and G (n, generators).

    It may be flat, and an infinite bound on ξ makes it unbounded. If `center` is labelled, labelled
    points and the rows of G are read by its `names`.
    """

    def __init__(
        self, center: ArrayLike, generators: ArrayLike, low: ArrayLike = -1.0, high: ArrayLike = 1.0
    ) -> None:
        (center, named), (generators, labels) = unlabel(center, "center"), unlabel(generators, "G")
        self.center, self.names = as_array(center, "center", (None,)), named.columns
        matrix = as_array(generators, "generators", (len(self.center), None))
        matrix = labels.arrange(matrix, None, self.names)
        lows, highs = (
            np.broadcast_to(as_array(bound, name, finite=False), matrix.shape[1])
            for bound, name in ((low, "low"), (high, "high"))
        )
        if (lows > highs).any():
            raise ValueError("low must not exceed high; give the lower bounds first")
        used = matrix.any(axis=0)
        self.generators = matrix[:, used]
        self.low, self.high = lows[used], highs[used]
        self._membership = Membership(self.generators, self.low, self.high)

    @property
    def dimension(self) -> int:
        return len(self.center)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.high - self.low).all())

    def translated(self, offset: ArrayLike) -> "Zonotope":
        """The set moved by `offset`. It shares this one's faces, so they are found once."""
        offset = by_name(offset, self.names, "offset") if self.names else offset
        moved = object.__new__(Zonotope)
        center = frozen(self.center + as_array(offset, "offset", (self.dimension,)))
        vars(moved).update(vars(self), center=center)
        return moved

    def support(self, direction: ArrayLike) -> Any:
        """max dᵀx over the set, for each direction (..., n)."""
        directions = as_points(direction, "direction", self.dimension, names=self.names)
        reach = reach_of(directions @ self.generators, self.low, self.high)
        return directions @ self.center + reach

    def bounding_box(self) -> Box:
        axes = np.eye(self.dimension)
        low, high = -self.support(-axes), self.support(axes)
        return Box(low, np.maximum(high, np.nextafter(low, np.inf)))

    def contains(self, x: ArrayLike) -> Any:
        """Whether each point (..., n) lies in the set: a bool for one point."""
        points = as_points(x, "x", self.dimension, names=self.names)
        offsets = (points - self.center).reshape(-1, self.dimension)
        inside = self._membership.contains(offsets, 1e-12 * np.abs(self.center))
        return inside.reshape(points.shape[:-1]) if points.ndim > 1 else bool(inside[0])

    def volume(self) -> float:
        """Σ |det| over all choices of n edges; past 200,000 choices, estimated from that many."""
        n, count = self.generators.shape
        if (
            not count
            or np.linalg.matrix_rank(self.generators / self._membership.scale[:, None]) < n
        ):
            return 0.0
        if not self.bounded:
            return math.inf
        edges = (self.generators * (self.high - self.low)).T
        if math.comb(count, n) <= _MOST_DETERMINANTS:
            return float(np.abs(np.linalg.det(edges[choices(count, n)])).sum())
        # Long edges carry most of the sum, so draw each in proportion to its whitened length.
        lengths = np.linalg.norm(np.linalg.qr(edges)[0], axis=1)
        chances = lengths / lengths.sum()
        drawn = np.random.default_rng(0).choice(count, (_MOST_DETERMINANTS, n), p=chances)
        terms = np.abs(np.linalg.det(edges[drawn])) / chances[drawn].prod(axis=1)
        return float(terms.mean() / math.factorial(n))

    def vertices(self) -> Array:
        """The corners of a bounded set in the plane, anticlockwise, (corners, 2)."""
        if self.dimension != 2 or not self.bounded:
            raise ValueError("only a bounded zonotope in the plane lists its vertices")
        edges = (self.generators * (self.high - self.low)).T
        edges[np.arctan2(edges[:, 1], edges[:, 0]) < 0] *= -1
        edges = edges[np.argsort(np.arctan2(np.abs(edges[:, 1]), edges[:, 0]))]
        middle = self.center + self.generators @ (self.low + self.high) / 2
        walk = np.vstack([np.zeros(2), edges, -edges[:-1]]).cumsum(axis=0)
        return middle - edges.sum(axis=0) / 2 + walk

    def __repr__(self) -> str:
        return f"Zonotope(center={self.center.tolist()}, {len(self.low)} generators)"
