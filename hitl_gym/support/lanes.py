"""Eight numbers as one value, for kernels that follow a few columns through many small steps.

A loop over so few columns spends its time on getting started. These compile to single vector
instructions, and give each lane the bits that the same arithmetic on numbers would. A plain number
stands for itself in every lane.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

WIDTH = 8
_intrinsic: Any = intrinsic  # its callers give no context, which its own type does not say
_VECTOR, _INDEX = ir.VectorType(ir.DoubleType(), WIDTH), ir.IntType(32)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _on_lanes(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's signature and code, where `emit` takes the builder and vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = []
        for kind, value in zip(kinds, arguments, strict=True):
            if kind != _LANES:
                number = context.cast(builder, value, kind, types.float64)
                value = builder.insert_element(_VECTOR(None), number, _INDEX(0))
                value = builder.shuffle_vector(value, value, ir.VectorType(_INDEX, WIDTH)(None))
            vectors.append(value)
        return emit(builder, *vectors)

    return result(*kinds), generate


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


@_intrinsic
def load(context: Any, rows: Any, r: Any) -> Any:
    """Row r of a contiguous (..., WIDTH), counted through all its leading axes."""
    return _LANES(rows, types.intp), lambda *given: given[1].load(_row(*given), align=8)


@_intrinsic
def store(context: Any, rows: Any, r: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(rows, types.intp, _LANES), generate


@_intrinsic
def spread(context: Any, number: Any) -> Any:
    return _on_lanes(_LANES, (number,), lambda builder, vector: vector)


@_intrinsic
def add_scaled(context: Any, a: Any, weight: Any, b: Any) -> Any:
    """a + weight·b."""

    def emit(builder: Any, a: Any, weight: Any, b: Any) -> Any:
        return builder.fadd(a, builder.fmul(weight, b, flags=["contract"]), flags=["contract"])

    return _on_lanes(_LANES, (a, weight, b), emit)


@_intrinsic
def if_less(context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b, and elsewhere `otherwise`."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _on_lanes(_LANES, (a, b, then, otherwise), emit)


@_intrinsic
def less(context: Any, a: Any, b: Any) -> Any:
    """An integer whose bit k is set if a < b in lane k."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return _on_lanes(types.int64, (a, b), emit)
