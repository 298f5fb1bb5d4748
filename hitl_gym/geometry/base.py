"""What the library asks of a safe set."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.support.checks import Array, as_array
from hitl_gym.support.labels import Names

if TYPE_CHECKING:
    from hitl_gym.geometry.box import Box


class SafeSet:
    """The states whose margins are all at least 0. A NaN margin is never safe.

    A subclass writes `margin`, and `bounding_box` if it can. The library compiles the margin, with
    the attributes as they are when an environment or a filter is made.
    """

    convex = False  # whether it has `halfspaces`

    def margin(self, x: Array) -> Any:
        """One number or several for one state (n,), each continuous, as a signed distance is."""
        raise NotImplementedError(f"{type(self).__name__} must define margin(self, x)")

    def bounding_box(self) -> "Box":
        """A box that holds the set, from which starts, scales and pictures are chosen."""
        raise NotImplementedError(f"{type(self).__name__} has no bounding box")

    def contains(self, x: ArrayLike) -> Any:
        """Whether each point (..., n) lies in the set: a bool for one point."""
        points = np.atleast_1d(as_array(x, "x", finite=False))
        rows = points.reshape(-1, points.shape[-1])
        with np.errstate(all="ignore"):
            inside = np.array([least_of(self.margin(row)) >= 0 for row in rows], bool)
        inside &= ~np.isnan(rows).any(axis=1)
        return inside.reshape(points.shape[:-1]) if points.ndim > 1 else bool(inside[0])

    def halfspaces(self) -> Faces:
        """(H, h), so that a `convex` set is {x : Hx ≤ h}."""
        return self.halfspaces_for("this method", "give one of those, inside your set")

    def halfspaces_for(self, method: str, alternative: str) -> Faces:
        """The half-spaces for a `method` that needs them, or a refusal with the `alternative`."""
        if not self.convex:
            raise ValueError(
                f"{method} needs a convex safe set, a Box or a Polytope, and {self!r} is not one; "
                + alternative
            )
        return self.halfspaces()

    def __repr__(self) -> str:
        return type(self).__name__


class ConvexSet(SafeSet):
    """A set that the library reads by its `halfspaces` alone."""

    convex = True

    _names: tuple[str, ...] | None

    @property
    def names(self) -> tuple[str, ...] | None:
        """Those of the coordinates, by which labelled points are read."""
        return self._names

    @property
    def dimension(self) -> int:
        raise NotImplementedError

    def over(self, names: Names, what: str) -> Self:
        """This set as one of the coordinates `names`."""
        raise NotImplementedError

    def slabs(self) -> tuple[Array, Array, Array]:
        """(C, low, high), so that the set is low ≤ Cx ≤ high. Opposite faces share a row."""
        raise NotImplementedError

    def check_unchanged(self, what: str) -> None:
        """Refuse a subclass that says otherwise than its bounds which states are in it."""
        ours = next(kind for kind in type(self).__mro__ if ConvexSet in kind.__bases__)
        for method in ("margin", "contains", "halfspaces"):
            if getattr(type(self), method) is not getattr(ours, method):
                raise ValueError(
                    f"{what} is a {type(self).__name__}, which overrides {method}, but a "
                    f"{ours.__name__} is read by its bounds alone. For a set of another shape, "
                    f"subclass hitl_gym.SafeSet, keep the {ours.__name__} as an attribute, and "
                    "let margin(x) return its margins beside your own"
                )


def least_of(margins: Any) -> float:
    """The least of nested numbers: NaN if any is, and ∞ if there is none."""
    if isinstance(margins, tuple | list):
        margins = [least_of(part) for part in margins]
    elif margins is None:
        raise TypeError("the margin is None, and must be a number or several")
    return float(np.min(np.asarray(margins, float), initial=np.inf))
