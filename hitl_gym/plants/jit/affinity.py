"""Whether a function is affine in some of its arguments on every branch, from reading its code.

Trials miss a narrow region in which it is not. Each variable gets a degree in those arguments, 0
or 1, and any operation that is not known to keep to that counts against the function.
"""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba.core import ir
from numba.core.compiler import run_frontend

# Operations, by the names that `operator`, numpy and arrays' methods give them.
_SUMS = {
    *("add", "iadd", "sub", "isub", "subtract", "neg", "negative", "pos", "sum", "cumsum", "mean"),
    *("array", "asarray", "copy", "astype", "float", "float64", "tuple", "list", "zip", "append"),
    *("enumerate", "concatenate", "hstack", "vstack", "stack", "reshape", "ravel", "flatten"),
    *("atleast_1d", "item", "tolist", "radians", "degrees", "deg2rad", "rad2deg", "extend"),
}
_PRODUCTS = {"mul", "imul", "multiply", "matmul", "dot", "cross", "outer"}
_FIXED = {"truediv": 1, "itruediv": 1, "divide": 1, "getitem": 1, "solve": 0, "where": 0}
_SHAPES = {"len", "shape", "size", "ndim", "dtype", "zeros_like", "empty_like", "ones_like"}
_PASSING = {"getiter", "iternext", "pair_first", "build_list"}


@dataclass(frozen=True, eq=False)
class _Known:
    """A global or a constant, which may be a function."""

    value: Any


class _NotAffine(Exception):
    pass


def is_written_affine(function: Any, degrees: Sequence[int]) -> bool:
    """`degrees` has 1 for each argument that it has to be affine in, and 0 for the others."""
    try:
        _call(function, list(degrees))
    except Exception:  # which may be numba's, for code that it cannot read
        return False
    return True


def _degree(value: Any) -> int:
    """A variable holds a degree, a `_Known`, or a tuple of these."""
    if isinstance(value, tuple):
        return max(map(_degree, value), default=0)
    return 0 if isinstance(value, _Known) else value


def _either(old: Any, new: Any) -> Any:
    if isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new):
        return tuple(map(_either, old, new))
    if isinstance(old, _Known) and isinstance(new, _Known):
        same = old.value is new.value or (inspect.ismethod(old.value) and old.value == new.value)
        return old if same else 0
    return new if old is None else _degree((old, new))


def _operate(name: str, operands: Sequence[Any]) -> int:
    degrees = list(map(_degree, operands))
    if name in _SHAPES or not any(degrees):
        return 0
    if name in _SUMS or (name in _PRODUCTS and sum(degrees) == 1):
        return 1
    if name in _FIXED and not degrees[_FIXED[name]]:
        return 1
    raise _NotAffine


def _item(whole: Any, index: Any) -> Any:
    if isinstance(index, _Known) and isinstance(whole, tuple):
        return whole[index.value]
    if isinstance(index, _Known) and isinstance(getattr(whole, "value", None), dict | tuple | list):
        return _Known(whole.value[index.value])
    return _operate("getitem", [whole, index])


def _call(function: Any, given: list[Any], **named: Any) -> Any:
    function = getattr(function, "py_func", function)
    if not _degree((*given, *named.values())):
        return 0
    if isinstance(function, functools.partial):
        keywords = {name: _Known(value) for name, value in function.keywords.items()} | named
        return _call(function.func, [*map(_Known, function.args), *given], **keywords)
    if inspect.ismethod(function):
        return _call(function.__func__, [_Known(function.__self__), *given], **named)
    if inspect.isfunction(function) and not (function.__module__ or "").startswith("numpy"):
        return _read(function, inspect.signature(function).bind(*given, **named).arguments)
    if inspect.isfunction(type(function).__call__):
        return _call(function.__call__, given, **named)
    return _operate(function.__name__, [*given, *named.values()])


def _read(function: Any, arguments: dict[str, Any]) -> Any:
    """Go over its statements until no variable's degree rises."""
    code = run_frontend(function, inline_closures=True)
    statements = [each for _, block in sorted(code.blocks.items()) for each in block.body]
    held: dict[str, Any] = {}
    owners: dict[str, tuple[str, str]] = {}  # of each attribute, and its name

    def of(variable: Any) -> Any:
        return held.get(variable.name, 0)

    def hold(name: str, value: Any) -> None:
        held[name] = _either(held.get(name), value)

    def evaluate(target: str, node: Any) -> Any:
        if isinstance(node, ir.Arg):
            return arguments.get(node.name, 0)
        if isinstance(node, ir.Const | ir.Global | ir.FreeVar):
            return _Known(node.value)
        if isinstance(node, ir.Var):
            return of(node)
        if node.op == "getattr":
            owner, owners[target] = of(node.value), (node.value.name, node.attr)
            if isinstance(owner, _Known):
                return _Known(getattr(owner.value, node.attr, None))
            return 0 if node.attr in _SHAPES else _degree(owner)
        if node.op == "call":
            given = [*map(of, node.args), *([of(node.vararg)] if node.vararg else [])]
            named = {name: of(variable) for name, variable in node.kws}
            if isinstance(callee := of(node.func), _Known):
                return _call(callee.value, given, **named)
            owner, method = owners.get(node.func.name, (target, ""))
            result = _operate(method, [callee, *given, *named.values()])
            if method in ("append", "extend"):
                hold(owner, result)
            return result
        if node.op == "static_getitem":
            return _item(of(node.value), _Known(node.index))
        if node.op == "getitem":
            return _item(of(node.value), of(node.index))
        if node.op in ("binop", "inplace_binop"):
            return _operate(node.fn.__name__, [of(node.lhs), of(node.rhs)])
        if node.op == "build_tuple":
            return tuple(map(of, node.items))
        if node.op in ("cast", "exhaust_iter"):
            return of(node.value)
        operands = list(map(of, node.list_vars()))
        if node.op in _PASSING:
            return _degree(tuple(operands))
        name = node.fn.__name__ if node.op == "unary" else ""
        return 0 if node.op == "pair_second" else _operate(name, operands)

    before = None
    while before != (before := dict(held)):
        for each in statements:
            if isinstance(each, ir.Assign):
                hold(each.target.name, evaluate(each.target.name, each.value))
            elif isinstance(each, ir.SetItem | ir.StaticSetItem):
                hold(each.target.name, _degree(of(each.value)))
            elif isinstance(each, ir.Return):
                hold("the result", of(each.value))
            else:  # such as a branch
                _operate("", list(map(of, each.list_vars())))
    return held["the result"]
