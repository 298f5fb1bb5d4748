"""Checks of users' arguments, made once at the public edge. Each failure is a `ValueError`."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def as_array(
    value: ArrayLike,
    name: str,
    shape: Sequence[int | None] | None = None,
    *,
    finite: bool | None = True,
    names: Sequence[str] | None = None,
) -> Array:
    """A fresh C-ordered float64 copy of `value`. `None` in `shape` stands for any length.

    `finite=False` admits infinity, and `finite=None` NaN as well. With the `names` of the last
    axis, a labelled value is read by its labels.
    """
    value = value if names is None else by_name(value, names, name)
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be numbers, in rows of equal length; got {value!r:.80}"
        ) from None
    if shape is not None and (
        array.ndim != len(shape)
        or any(wanted not in (None, got) for wanted, got in zip(shape, array.shape, strict=True))
    ):
        wanted_shape = str(tuple(shape)).replace("None", "any")
        raise ValueError(f"{name} must have shape {wanted_shape}{_of(names)}; got {array.shape}")
    # Counting is several times quicker than `all` and `any` on small arrays.
    if finite is not None and np.count_nonzero(~np.isfinite(array) if finite else np.isnan(array)):
        raise ValueError(
            f"{name} holds {'NaN or infinity' if finite else 'NaN'}; replace it with numbers"
        )
    return array


def by_name(value: Any, names: Sequence[str], what: str) -> Any:
    """A mapping, pandas row or table, or a list of rows, with `names` as its last axis.

    Further labels, such as a log's time, are ignored. A value with no text labels is unchanged.
    """
    if isinstance(value, list | tuple) and len(value):
        if set(names) <= set(getattr(value, "_fields", ())) and names:  # a row of `itertuples`
            return [getattr(value, name) for name in names]
        if hasattr(value[0], "keys") or hasattr(value[0], "_fields"):
            return [by_name(row, names, what) for row in value]
    if not hasattr(value, "keys"):
        return value
    labels = list(value.keys())
    if not any(isinstance(label, str) for label in labels):
        return value
    for name in names:
        if labels.count(name) != 1:
            raise ValueError(
                f"{what} is labelled {labels!r:.120}, which must hold {name!r} once; label it "
                f"{list(names)}, or give plain numbers in that order"
            )
    columns = as_array([value[name] for name in names], what, finite=None)
    return np.moveaxis(columns, 0, -1)


def as_points(
    value: ArrayLike,
    name: str,
    size: int,
    *,
    finite: bool = True,
    names: Sequence[str] | None = None,
) -> Array:
    """One point of `size` coordinates, or any stack of them: shape (..., size).

    With the coordinates' `names`, a labelled value is read by its labels.
    """
    array = as_array(value, name, finite=finite, names=names)
    array = array if array.ndim else array[None]
    if array.shape[-1] != size:
        raise ValueError(
            f"{name} must have shape ({size},) or (..., {size}){_of(names)}; got {array.shape}"
        )
    return array


def _of(names: Sequence[str] | None) -> str:
    return f", for {', '.join(names)}" if names else ""


def as_past(rows: ArrayLike | None, names: Sequence[str], what: str, size: int = 0) -> Array:
    """Past inputs or states as (any, columns), oldest first. Unnamed columns need their `size`."""
    m = size or len(names)
    if rows is None:
        return np.zeros((0, m))
    given = as_array(by_name(rows, names, what) if names else rows, what)
    if given.size and given.shape[1:] != (m,) and (given.ndim, m) != (1, 1):
        raise ValueError(f"{what} must have shape (any, {m}), oldest first; got {given.shape}")
    return given.reshape(-1, m)


def load_into(buffer: Array, value: Any, name: str, names: Sequence[str] | None = None) -> None:
    """Copy `value` into `buffer`, refusing one that would only fit by broadcasting or reshaping.

    NaN and infinity pass. With `names`, labels are read. It is quick enough for every step.
    """
    if type(value) is not np.ndarray or value.shape != buffer.shape:
        value = value if names is None else by_name(value, names, name)
        try:
            given = np.asarray(value, dtype=np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be numbers; got {value!r:.60}") from None
        if given.squeeze().shape != buffer.squeeze().shape:
            raise ValueError(
                f"{name} must have shape {buffer.shape}{_of(names)}; got {given.shape}"
            )
        value = given.reshape(buffer.shape)
    buffer[...] = value


def as_count(value: Any, name: str, least: int = 1, most: int | None = None) -> int:
    """A whole number in [least, most]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} is {int(value):,}, past the limit of {most:,}; use fewer")
    return int(value)


def as_positive(value: Any, name: str, *, or_zero: bool = False) -> float:
    """A finite number above zero, or at zero if that is allowed."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not (0 < float(value) < np.inf or (or_zero and value == 0)):
        kind = "zero or a positive number" if or_zero else "a positive number"
        raise ValueError(f"{name} must be {kind}; got {value!r}")
    return float(value)


def as_probability(value: Any, name: str) -> float:
    """A number strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1 (5% is 0.05); got {value!r}")
    return float(value)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """One of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def frozen(array: Array) -> Array:
    """`array`, made read-only, for a value object to hand out. Kernels take a copy."""
    array.flags.writeable = False
    return array
