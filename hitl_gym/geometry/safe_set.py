"""Whatever a user gives as a safe set, as a set of a plant's states."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.base import ConvexSet, SafeSet, least_of
from hitl_gym.geometry.box import Box, Limits, as_box
from hitl_gym.support.checks import Array, as_count, as_points
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.labels import Names
from hitl_gym.support.limits import MAX_FACES
from hitl_gym.support.portable import Portable

__all__ = ["LevelSet", "SafeSet", "as_safe_set"]

_PROBES = 64


class LevelSet(SafeSet, Immutable):
    """A user's `SafeSet` as it stood when it was given, with its margin tried out."""

    def __init__(self, given: SafeSet, names: Names, what: str) -> None:
        kind, self.names, self._text = type(given), tuple(names), repr(given)
        if kind.margin is SafeSet.margin or kind.contains is not SafeSet.contains:
            raise ValueError(
                f"{what}, a {kind.__name__}, must define margin(self, x) and not contains, which "
                "follows from it; return a number that is at least 0 where x is safe"
            )
        self.function = Portable(given.margin)
        boxed = kind.bounding_box is not SafeSet.bounding_box
        self._box = as_box(given.bounding_box() if boxed else None, f"{what}'s bounding_box", names)
        self._try_margin(what)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and name not in ("names", "function"):
            raise AttributeError(f"the safe set's {name} cannot be changed; give another safe set")
        super().__setattr__(name, value)

    def _try_margin(self, what: str) -> None:
        """Refuse a margin that is a truth value, or that gives a number nowhere."""
        for x in self._box.scatter(_PROBES):
            try:
                with np.errstate(all="ignore"):
                    least = least_of(margins := self.function.function(x))
            except Exception as error:
                fault = f"raised {error!r}"
                continue
            if _are_truth_values(margins):
                fault = f"gave {margins}, a truth value"
                break
            if not np.isnan(least):
                return
            fault = "gave NaN"
        raise ValueError(
            f"at the state {x.tolist()}, {what}'s margin {fault}; it must take one state, "
            f"{list(self.names)}, and return numbers that are negative outside the set"
        )

    def margin(self, x: Array) -> Any:
        try:
            return self.function.function(x)
        except (ArithmeticError, ValueError):  # outside its domain, where compiled code gives NaN
            return np.nan

    def bounding_box(self) -> Box:
        return self._box

    def contains(self, x: ArrayLike) -> Any:
        size = self._box.dimension
        return super().contains(as_points(x, "x", size, finite=False, names=self.names))

    def __deepcopy__(self, memo: dict[int, Any]) -> "LevelSet":
        return self  # so that its margin is compiled once

    def __repr__(self) -> str:
        return self._text


def _are_truth_values(margins: Any) -> bool:
    if isinstance(margins, tuple | list):
        return any(map(_are_truth_values, margins))
    return bool(np.asarray(margins).dtype == bool)


def as_safe_set(safe_set: SafeSet | Limits, names: Names, what: str = "safe_set") -> SafeSet:
    """A set of the coordinates `names`. A pair (low, high) is a box."""
    if callable(safe_set) and not isinstance(safe_set, SafeSet):
        raise ValueError(
            f"{what} must be a Box, a Polytope or an instance of your own SafeSet, whose "
            f"margin(self, x) is at least 0 where x is safe; got {safe_set!r:.60}"
        )
    if not isinstance(safe_set, SafeSet):
        return as_box(safe_set, what, names)
    if not isinstance(safe_set, ConvexSet | LevelSet):
        return LevelSet(safe_set, names, what)
    size = len(safe_set.names) if isinstance(safe_set, LevelSet) else safe_set.dimension
    if size != len(names):
        raise ValueError(f"{what} must have {len(names)} coordinates; got {size}")
    if isinstance(safe_set, LevelSet):
        return safe_set
    safe_set.check_unchanged(what)
    as_count(len(safe_set.halfspaces()[1]), f"the number of faces of {what}", 0, MAX_FACES)
    return safe_set.over(names, what)
