"""Several numbers as one value, for kernels that follow a few columns through many small steps.

A loop over so few columns spends its time on getting started. These compile to single vector
instructions, and give each lane the bits that the same arithmetic on numbers would. A plain number
stands for itself in every lane. Lanes have +, −, × and ÷, and are `WIDTH` wide unless they come
from `spans`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from hitl_gym.support.kernels import inlined

intrinsic: Any = extending.intrinsic  # whose callers leave out the first argument
Lanes = Any
Span = tuple[int, int, Lanes]  # the first column, the end, and as many zeros as are taken at once

WIDTH = 8
_VECTOR, _INDEX = ir.VectorType(ir.DoubleType(), WIDTH), ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"lanes{width}")


_LANES = _Lanes(WIDTH)


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.width))


def _on_lanes(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's signature and code, where `emit` takes the builder and vectors.

    With no type for its `result`, that is lanes as wide as the arguments.
    """
    lanes = next((kind for kind in kinds if isinstance(kind, _Lanes)), _LANES)
    zeros, first = (ir.VectorType(each, lanes.width)(None) for each in (ir.DoubleType(), _INDEX))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = []
        for kind, value in zip(kinds, arguments, strict=True):
            if kind != lanes:
                number = context.cast(builder, value, kind, types.float64)
                value = builder.insert_element(zeros, number, _INDEX(0))
                value = builder.shuffle_vector(value, value, first)
            vectors.append(value)
        return emit(builder, *vectors)

    return (result or lanes)(*kinds), generate


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


@intrinsic
def load(context: Any, rows: Any, r: Any) -> Any:
    """Row r of a contiguous (..., WIDTH), counted through all its leading axes."""
    return _LANES(rows, types.intp), lambda *given: given[1].load(_row(*given), align=8)


@intrinsic
def store(context: Any, rows: Any, r: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(rows, types.intp, _LANES), generate


@intrinsic
def spread(context: Any, number: Any) -> Any:
    return _on_lanes(None, (number,), lambda builder, vector: vector)


@intrinsic
def add_scaled(context: Any, a: Any, weight: Any, b: Any) -> Any:
    """a + weight·b."""

    def emit(builder: Any, a: Any, weight: Any, b: Any) -> Any:
        return builder.fadd(a, builder.fmul(weight, b, flags=["contract"]), flags=["contract"])

    return _on_lanes(None, (a, weight, b), emit)


@intrinsic
def if_less(context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b, and elsewhere `otherwise`."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _on_lanes(None, (a, b, then, otherwise), emit)


@intrinsic
def less(context: Any, a: Any, b: Any) -> Any:
    """An integer whose bit k is set if a < b in lane k."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return _on_lanes(types.int64, (a, b), emit)


@intrinsic(prefer_literal=True)
def _zeros(context: Any, width: Any) -> Any:
    kind = _Lanes(width.literal_value)
    return kind(width), lambda context, *_: context.get_value_type(kind)(None)


@inlined
def spans(count: int) -> tuple[Span, Span, Span]:
    """Columns in 32s, which keep the processor busy while a sum waits, then in 8s and singly."""
    wide, narrow = count - count % 32, count - count % 8
    return (0 * count, wide, _zeros(32)), (wide, narrow, _zeros(8)), (narrow, count, _zeros(1))


@intrinsic
def width_of(context: Any, lanes: Any) -> Any:
    return types.int64(lanes), lambda *_: ir.IntType(64)(lanes.width)


def _column(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), arguments[2].type.as_pointer())


@intrinsic
def read(context: Any, row: Any, first: Any, like: Any) -> Any:
    """From a contiguous row, as many numbers from `first` on as `like` has."""
    return like(row, types.intp, like), lambda *given: given[1].load(_column(*given), align=8)


@intrinsic
def write(context: Any, row: Any, first: Any, value: Any) -> Any:
    """To a contiguous row, from `first` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _column(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(row, types.intp, value), generate


def _define(function: Any, instruction: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=["contract"])

    @intrinsic
    def apply(context: Any, a: Any, b: Any) -> Any:
        return _on_lanes(None, (a, b), emit)

    @overload(function, strict=False, jit_options={"forceinline": True})
    def _(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if _Lanes in (type(a), type(b)) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
