"""Axis-aligned boxes."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.support.checks import Array, as_array, as_count, as_points, frozen
from hitl_gym.support.limits import MAX_VERTICES


class Box:
    """The set {x : low ≤ x ≤ high}. A bound may be infinite."""

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        lows = np.atleast_1d(as_array(low, "low", finite=False))
        highs = np.atleast_1d(as_array(high, "high", finite=False))
        if lows.ndim != 1 or lows.shape != highs.shape:
            raise ValueError(
                f"low and high must be vectors of one length; got {lows.shape} and {highs.shape}"
            )
        for index in np.flatnonzero(lows >= highs):
            raise ValueError(
                f"low must be below high, but coordinate {index} has low = {lows[index]:g} and "
                f"high = {highs[index]:g}; give the lower bounds first, then the upper ones"
            )
        self.low = frozen(lows)
        self.high = frozen(highs)

    @property
    def dimension(self) -> int:
        return len(self.low)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())

    @property
    def center(self) -> Array:
        """The midpoint of a bounded box."""
        return (self.low + self.high) / 2

    @property
    def half_widths(self) -> Array:
        return (self.high - self.low) / 2

    def contains(self, x: ArrayLike) -> Any:
        """Whether each point (..., n) lies in the box: a bool for one point."""
        points = as_points(x, "x", self.dimension, finite=False)
        inside = ((self.low <= points) & (points <= self.high)).all(axis=-1)
        return inside if inside.ndim else bool(inside)

    def clip(self, x: ArrayLike) -> Array:
        """The nearest point of the box to each point (..., n)."""
        return np.clip(x, self.low, self.high)

    def volume(self) -> float:
        return float(np.prod(self.high - self.low))

    def vertices(self) -> Array:
        """The corners, (2ⁿ, n)."""
        as_count(2**self.dimension, "the number of corners", 1, MAX_VERTICES)
        return np.array(list(itertools.product(*zip(self.low, self.high, strict=True))))

    def halfspaces(self) -> tuple[Array, Array]:
        """(H, h) of the finite faces, so that the box is {x : Hx ≤ h}."""
        identity = np.eye(self.dimension)
        offsets = np.concatenate([self.high, -self.low])
        finite = np.isfinite(offsets)
        return np.vstack([identity, -identity])[finite], offsets[finite]

    def bounding_box(self) -> Box:
        return self

    def to_json(self) -> list[list[float | None]]:
        """[low, high], with null for an infinite bound."""
        return [[v if np.isfinite(v) else None for v in b.tolist()] for b in (self.low, self.high)]

    @classmethod
    def from_json(cls, bounds: list[list[float | None]]) -> Box:
        low, high = bounds
        return cls(
            [-np.inf if v is None else v for v in low], [np.inf if v is None else v for v in high]
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash((*self.low, *self.high))

    def __repr__(self) -> str:
        return f"Box({self.low.tolist()}, {self.high.tolist()})"


Limits = Box | tuple[ArrayLike, ArrayLike] | None


def as_box(limits: Limits, name: str, size: int) -> Box:
    """A box of `size` coordinates from a `Box`, a pair (low, high) or None, which is no limit."""
    if limits is None:
        limits = (-np.inf, np.inf)
    try:
        pair = (limits.low, limits.high) if isinstance(limits, Box) else limits
        low, high = (np.full(size, bound) if np.ndim(bound) == 0 else bound for bound in pair)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a Box or a pair (low, high); got {limits!r}") from None
    try:
        box = Box(low, high)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if box.dimension != size:
        raise ValueError(f"{name} must have {size} coordinates; got {box.dimension}")
    return box
