"""Small vectors and matrices of constant size, which compiled code keeps in registers.

LLVM vectorises the loop over a batch only if nothing inside it is a loop or lives in memory, so
here the loops over entries are written out. Each function also runs as Python.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, overload, type_callable

from hitl_gym.geometry.base import least_of
from hitl_gym.support.checks import Array

_CHECKED: Any = {"forceinline": True, "boundscheck": True}


def scratch(size: int) -> Array:
    """A vector of constant size. Compiled, it lives on the stack and mostly in registers."""
    return np.empty(size)


@type_callable(scratch)
def _type_scratch(context: Any) -> Any:
    return lambda size: types.float64[::1] if isinstance(size, types.IntegerLiteral) else None


@lower_builtin(scratch, types.IntegerLiteral)
def _lower_scratch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    size, integer = signature.args[0].literal_value, context.get_value_type(types.intp)
    data = cgutils.alloca_once(builder, context.get_value_type(types.float64), max(size, 1))
    data.align = 64  # a cache line, which is the widest vector
    array = context.make_array(signature.return_type)(context, builder)
    context.populate_array(
        array, data=data, shape=[integer(size)], strides=[integer(8)], itemsize=8, meminfo=None
    )
    return array._getvalue()


def flat(value: Any) -> Array:
    """Nested numbers as one vector, row by row."""
    try:
        return np.asarray(value, dtype=np.float64).ravel()
    except ValueError:  # the members differ in shape, as in (0, x[:2])
        return np.concatenate([np.asarray(part, dtype=np.float64).ravel() for part in value])


def flatten(value: Any, out: Array, start: int) -> int:
    """Write nested numbers to `out` from `start`, row by row. Returns where they end."""
    numbers = flat(value)
    out[start : start + numbers.size] = numbers
    return start + numbers.size


@overload(flatten, strict=False, jit_options=_CHECKED)
def _compile_flatten(value: Any, out: Any, start: Any) -> Any:
    def numbers(value: Any, out: Any, start: Any) -> Any:
        if start + count <= len(out):
            _store(value, out, start)  # type: ignore[call-arg]
        return start + count

    def sequence(value: Any, out: Any, start: Any) -> Any:
        for k in range(len(value)):
            start = flatten(value[k], out, start)
        return start

    leaves = [kind for kind, _ in _leaves(value)]
    count, half = len(leaves), len(value) // 2 if isinstance(value, types.BaseTuple) else 0
    if all(isinstance(kind, types.Number | types.Boolean) for kind in leaves):
        return numbers
    if not isinstance(value, types.Tuple):
        return sequence
    # The members differ in type, as in (0, x[:2]), so no loop can index them.
    return lambda value, out, start: flatten(value[half:], out, flatten(value[:half], out, start))


def least(value: Any) -> float:
    """The least of nested numbers, or NaN if any is."""
    return least_of(value)


@overload(least, strict=False, jit_options=_CHECKED)
def _compile_least(value: Any) -> Any:
    def sequence(value: Any) -> Any:
        low = math.inf
        for k in range(len(value)):
            other = least(value[k])
            low = low if (low < other) | math.isnan(low) else other
        return low

    if isinstance(value, types.Number):
        return lambda value: float(value)
    if isinstance(value, types.Array) and value.ndim == 0:
        return lambda value: float(value[()])
    if not isinstance(value, types.Tuple):
        return sequence
    if len(value) == 0:
        return lambda value: math.inf
    return lambda value: least((least(value[0]), least(value[1:])))


def _leaves(kind: Any, place: tuple[int, ...] = ()) -> Iterator[tuple[Any, tuple[int, ...]]]:
    """The type and the indices of whatever nested tuples hold."""
    members: Any = kind
    if isinstance(kind, types.BaseTuple):
        for k, member in enumerate(members):
            yield from _leaves(member, (*place, k))
    else:
        yield kind, place


@intrinsic
def _store(context: Any, value: Any, out: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = builder.gep(
            context.make_array(out)(context, builder, arguments[1]).data, [arguments[2]]
        )
        for k, (kind, place) in enumerate(_leaves(value)):
            entry = builder.extract_value(arguments[0], place) if place else arguments[0]
            number = context.cast(builder, entry, kind, types.float64)
            builder.store(number, cgutils.gep(builder, first, k))

    return types.none(value, out, types.intp), generate


def take(columns: Array, i: int, out: Array, rows: int) -> None:
    """out = columns[:, i], which has so many `rows`."""
    out[:rows] = columns[:, i]


@type_callable(take)
def _type_take(context: Any) -> Any:
    def typer(columns: Any, i: Any, out: Any, rows: Any) -> Any:
        return types.none if isinstance(rows, types.IntegerLiteral) else None

    return typer


def _column(context: Any, builder: Any, kind: Any, value: Any, i: Any, rows: int) -> list[Any]:
    """Load the entries of column i of a matrix."""
    matrix = context.make_array(kind)(context, builder, value)
    return [
        builder.load(cgutils.get_item_pointer(context, builder, kind, matrix, [i.type(r), i]))
        for r in range(rows)
    ]


@lower_builtin(take, types.Array, types.intp, types.Array, types.Literal)
def _lower_take(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kinds, (columns, i, vector, _) = signature.args, arguments
    out = context.make_array(kinds[2])(context, builder, vector)
    for r, entry in enumerate(
        _column(context, builder, kinds[0], columns, i, kinds[3].literal_value)
    ):
        builder.store(entry, cgutils.gep(builder, out.data, r))
    return context.get_dummy_value()


def add_input(gain: Array, u: Array, i: int, total: Array, rows: int, columns: int) -> None:
    """total += G·u[:, i], for the (rows, columns) matrix G that `gain` begins with."""
    total += gain[: rows * columns].reshape(rows, columns) @ u[:, i]


@type_callable(add_input)
def _type_add_input(context: Any) -> Any:
    def typer(gain: Any, u: Any, i: Any, total: Any, rows: Any, columns: Any) -> Any:
        return types.none if isinstance(rows, types.IntegerLiteral) else None

    return typer


@lower_builtin(add_input, types.Array, types.Array, types.intp, types.Array, *[types.Literal] * 2)
def _lower_add_input(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kinds, i = signature.args, arguments[2]
    gain, total = (context.make_array(kinds[k])(context, builder, arguments[k]) for k in (0, 3))
    rows, columns = kinds[4].literal_value, kinds[5].literal_value
    inputs = _column(context, builder, kinds[1], arguments[1], i, columns)
    for r in range(rows):
        value = builder.load(cgutils.gep(builder, total.data, r))
        for c in range(columns):
            factor = builder.load(cgutils.gep(builder, gain.data, r * columns + c))
            term = builder.fmul(factor, inputs[c], flags=["contract"])
            # Said so, a gain that is always zero costs nothing.
            absent = builder.fcmp_ordered("==", factor, factor.type(0))
            value = builder.select(absent, value, builder.fadd(value, term, flags=["contract"]))
        builder.store(value, cgutils.gep(builder, total.data, r))
    return context.get_dummy_value()
