"""Make integer arithmetic in compiled code give Python's answer.

numba's integers wrap at 64 bits, and to a negative power they give 0. Here arithmetic on constants
is done by Python, other powers are taken in floating point, and what still overflows raises.
"""

import operator
from contextlib import suppress
from types import ModuleType
from typing import Any

from numba import types
from numba.core import ir, ir_utils
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.core.untyped_passes import InlineClosureLikes

_CHECKED = {
    operator.add: "sadd_with_overflow",
    operator.sub: "ssub_with_overflow",
    operator.mul: "smul_with_overflow",
}


class AmbiguousSumError(TypeError):
    """A function adds two truth values."""


def use_python_integers(pipeline: Any) -> None:
    """Add the two passes to a pipeline of numba's."""
    pipeline.add_pass_after(_FoldIntegers, InlineClosureLikes)
    pipeline.passes = [
        (_CheckedLowering if kind is NativeLowering else kind, description)
        for kind, description in pipeline.passes
    ]


def _operator_of(value: Any) -> Any:
    """The function of a binary expression, which is `add` for `+=` too; else None."""
    name = {"binop": "fn", "inplace_binop": "immutable_fn"}.get(getattr(value, "op", ""))
    return name and getattr(value, name)


@register_pass(mutates_CFG=False, analysis_only=False)
class _FoldIntegers(FunctionPass):
    _name = "hitl_gym_fold_integers"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        definitions = ir_utils.build_definitions(function.blocks)
        known: dict[str, Any] = {}  # of the variables that are set once, to a constant
        for _, block in sorted(function.blocks.items()):
            for statement in list(block.find_insts(ir.Assign)):
                value, name = _constant(statement.value, known), statement.target.name
                if value is not None and len(definitions[name]) == 1:
                    known[name] = value
                if type(value) in (int, float):
                    fits = abs(value) < 2**63
                    statement.value = ir.Const(value if fits else float(value), statement.loc)
                elif _operator_of(statement.value) is operator.pow:
                    _make_base_real(statement, block)
        function._definitions = ir_utils.build_definitions(function.blocks)
        return True


def _constant(value: Any, known: dict[str, Any]) -> Any:
    """What Python makes of an expression, if that is settled before it runs; else None."""
    if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
        return value.value
    if isinstance(value, ir.Var):
        return known.get(value.name)
    if not isinstance(value, ir.Expr):
        return None
    if value.op == "getattr" and isinstance(known.get(value.value.name), ModuleType):
        return getattr(known[value.value.name], value.attr, None)
    if value.op == "unary" and type(known.get(value.value.name)) is int:
        return value.fn(known[value.value.name])
    if operation := _operator_of(value):
        left, right = known.get(value.lhs.name), known.get(value.rhs.name)
        if type(left) is int and type(right) is int:
            with suppress(ArithmeticError):
                return operation(left, right)
    return None


def _make_base_real(statement: Any, block: Any) -> None:
    """Turn a**b into (a·1.0)**b, which costs nothing if a is a float."""
    power, place = statement.value, statement.loc
    one, base = (block.scope.redefine("$real", place) for _ in range(2))
    at = next(k for k, other in enumerate(block.body) if other is statement)
    block.body[at:at] = [
        ir.Assign(ir.Const(1.0, place), one, place),
        ir.Assign(ir.Expr.binop(operator.mul, power.lhs, one, place), base, place),
    ]
    statement.value = ir.Expr.binop(operator.pow, base, power.rhs, place)


class _CheckedLower(Lower):
    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        if _operator_of(expr) is operator.add and all(
            self.typeof(term.name) == types.boolean for term in (expr.lhs, expr.rhs)
        ):  # compiled code cannot tell numpy's from Python's
            raise AmbiguousSumError(
                "two truth values are added, which is 'or' in numpy; write float(a) + float(b)"
            )
        check, builder = _CHECKED.get(_operator_of(expr)), self.builder
        if check and tuple(self.fndesc.calltypes[expr].args) == (types.int64, types.int64):
            left, right = (
                self.context.cast(builder, self.loadvar(name), self.typeof(name), types.int64)
                for name in (expr.lhs.name, expr.rhs.name)
            )
            overflowed = builder.extract_value(getattr(builder, check)(left, right), 1)
            with builder.if_then(overflowed, likely=False):
                self.call_conv.return_user_exc(builder, OverflowError, ("past 64 bits",))
        return super().lower_binop(resty, expr, op)


@register_pass(mutates_CFG=True, analysis_only=False)
class _CheckedLowering(NativeLowering):
    _name = "hitl_gym_checked_lowering"

    @property
    def lowering_class(self) -> Any:
        return _CheckedLower
