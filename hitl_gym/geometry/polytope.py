"""Convex polytopes, as intersections of halfspaces."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.base import ConvexSet
from hitl_gym.geometry.box import Box, as_box
from hitl_gym.geometry.halfspaces import support
from hitl_gym.support.checks import Array, as_array, as_points, by_name
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.labels import Labels, Names, unlabel


class Polytope(ConvexSet, Immutable):
    """The set {x : Hx ≤ h}, with H (faces, n) and h (faces,). It may be unbounded.

    Labelled columns of H are matched to a plant by name, as the bounds of a `Box` are.
    """

    def __init__(self, H: ArrayLike, h: ArrayLike) -> None:
        (H, normals), (h, offsets) = unlabel(H, "H"), unlabel(h, "h")
        self.H = as_array(H, "H", (None, None))
        self.h = offsets.arrange(as_array(h, "h", (len(self.H),)), normals.rows)
        self._labels = self._names = normals.columns

    def over(self, names: Names, what: str) -> "Polytope":
        polytope = Polytope(Labels(what, self._labels).arrange(self.H, names), self.h)
        polytope._names = tuple(names)
        return polytope

    @classmethod
    def between(
        cls, C: ArrayLike, low: ArrayLike, high: ArrayLike, offset: ArrayLike = 0.0
    ) -> "Polytope":
        """The set {x : low ≤ Cx + offset ≤ high}. A bound may be infinite."""
        (C, labels), (offset, shifted) = unlabel(C, "C"), unlabel(offset, "offset")
        matrix = as_array(C, "C", (None, None))
        signs, bounds = as_box((low, high), "the bounds", labels.rows or len(matrix)).halfspaces()
        shift = shifted.arrange(as_array(offset, "offset"), labels.rows)
        polytope = cls(signs @ matrix, bounds - signs @ np.broadcast_to(shift, len(matrix)))
        polytope._labels = polytope._names = labels.columns
        return polytope

    @property
    def dimension(self) -> int:
        return self.H.shape[1]

    def margin(self, x: Array) -> Array:
        return self.h - (self.H * x).sum(axis=1)

    def contains(self, x: ArrayLike) -> Any:
        """Whether each point (..., n) lies in the polytope: a bool for one point."""
        points = as_points(x, "x", self.dimension, names=self._names)
        inside = (points @ self.H.T <= self.h).all(axis=-1)
        return inside if inside.ndim else bool(inside)

    def halfspaces(self) -> tuple[Array, Array]:
        return self.H.copy(), self.h.copy()

    def slabs(self) -> tuple[Array, Array, Array]:
        H, h = self.H[self.H.any(axis=1)], self.h[self.H.any(axis=1)]
        factors = H @ H.T / (H * H).sum(axis=1)  # of face j to face k, if they are parallel
        parallel = np.array(
            [
                np.isclose(H, f[:, None] * row, 1e-12, 0).all(axis=1)
                for f, row in zip(factors.T, H, strict=True)
            ]
        ).reshape(factors.shape)
        first = ~np.tril(parallel, -1).any(axis=1)
        signs, ends = np.sign(factors.T) * parallel, h / np.where(parallel, factors.T, 1.0)
        low = ends.max(axis=1, where=signs < 0, initial=-np.inf)[first]
        high = ends.min(axis=1, where=signs > 0, initial=np.inf)[first]
        return H[first], low, high

    def support(self, direction: ArrayLike) -> float:
        """max dᵀx over the polytope: +∞ where it is unbounded, −∞ if it is empty."""
        direction = by_name(direction, self._names, "direction") if self._names else direction
        return support((self.H, self.h), as_array(direction, "direction", (self.dimension,)))

    def bounding_box(self) -> Box:
        axes = np.eye(self.dimension)
        high = [self.support(axis) for axis in axes]
        if -np.inf in high:
            raise ValueError("the polytope is empty; check the signs of its bounds")
        box = Box([-self.support(-axis) for axis in axes], high)
        return box.over(self._names, "the box") if self._names else box

    def __repr__(self) -> str:
        return f"Polytope({self.H.tolist()}, {self.h.tolist()})"
