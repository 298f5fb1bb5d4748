"""Checks of users' arguments, made once at the public edge. Each failure is a `ValueError`."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def as_array(
    value: ArrayLike, name: str, shape: Sequence[int | None] | None = None, *, finite: bool = True
) -> Array:
    """A fresh C-ordered float64 copy of `value`. `None` in `shape` stands for any length."""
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
        raise ValueError(f"{name} must have shape {wanted_shape}; got {array.shape}")
    # Counting is several times quicker than `all` and `any` on small arrays.
    if np.count_nonzero(~np.isfinite(array) if finite else np.isnan(array)):
        raise ValueError(
            f"{name} holds {'NaN or infinity' if finite else 'NaN'}; replace it with numbers"
        )
    return array


def as_points(value: ArrayLike, name: str, size: int, *, finite: bool = True) -> Array:
    """One point of `size` coordinates, or any stack of them: shape (..., size)."""
    array = as_array(value, name, finite=finite)
    array = array if array.ndim else array[None]
    if array.shape[-1] != size:
        raise ValueError(f"{name} must have shape ({size},) or (..., {size}); got {array.shape}")
    return array


def load_into(buffer: Array, value: Any, name: str) -> None:
    """Copy `value` into `buffer`, refusing one that would only fit by broadcasting or reshaping.

    NaN and infinity pass. It is quick enough for every step.
    """
    if getattr(value, "shape", None) != buffer.shape:
        try:
            given = np.asarray(value, dtype=np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be numbers; got {value!r:.60}") from None
        if given.squeeze().shape != buffer.squeeze().shape:
            raise ValueError(f"{name} must have shape {buffer.shape}; got {given.shape}")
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
