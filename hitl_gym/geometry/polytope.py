"""Convex polytopes, as intersections of halfspaces."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box, Limits, as_box
from hitl_gym.geometry.halfspaces import support
from hitl_gym.support.checks import Array, as_array, as_count, as_points, frozen
from hitl_gym.support.limits import MAX_FACES


class Polytope:
    """The set {x : Hx ≤ h}, with H (faces, n) and h (faces,). It may be unbounded."""

    def __init__(self, H: ArrayLike, h: ArrayLike) -> None:
        self.H = frozen(as_array(H, "H", (None, None)))
        self.h = frozen(as_array(h, "h", (len(self.H),)))

    @classmethod
    def between(
        cls, C: ArrayLike, low: ArrayLike, high: ArrayLike, offset: ArrayLike = 0.0
    ) -> "Polytope":
        """The set {x : low ≤ Cx + offset ≤ high}. A bound may be infinite."""
        matrix = as_array(C, "C", (None, None))
        signs, bounds = as_box((low, high), "the bounds", len(matrix)).halfspaces()
        shift = np.broadcast_to(as_array(offset, "offset"), len(matrix))
        return cls(signs @ matrix, bounds - signs @ shift)

    @property
    def dimension(self) -> int:
        return self.H.shape[1]

    def contains(self, x: ArrayLike) -> Any:
        """Whether each point (..., n) lies in the polytope: a bool for one point."""
        inside = (as_points(x, "x", self.dimension) @ self.H.T <= self.h).all(axis=-1)
        return inside if inside.ndim else bool(inside)

    def halfspaces(self) -> tuple[Array, Array]:
        return self.H.copy(), self.h.copy()

    def support(self, direction: ArrayLike) -> float:
        """max dᵀx over the polytope: +∞ where it is unbounded, −∞ if it is empty."""
        return support((self.H, self.h), as_array(direction, "direction", (self.dimension,)))

    def bounding_box(self) -> Box:
        axes = np.eye(self.dimension)
        high = [self.support(axis) for axis in axes]
        if -np.inf in high:
            raise ValueError("the polytope is empty; check the signs of its bounds")
        return Box([-self.support(-axis) for axis in axes], high)

    def __repr__(self) -> str:
        return f"Polytope({self.H.tolist()}, {self.h.tolist()})"


SafeSet = Box | Polytope


def as_safe_set(safe_set: Polytope | Limits, size: int, name: str = "safe_set") -> SafeSet:
    """A box or polytope of `size` coordinates. A pair (low, high) is a box."""
    if not isinstance(safe_set, Polytope):
        return as_box(safe_set, name, size)
    if safe_set.dimension != size:
        raise ValueError(f"{name} must have {size} coordinates; got {safe_set.dimension}")
    as_count(len(safe_set.h), f"the number of faces of {name}", 0, MAX_FACES)
    return safe_set
