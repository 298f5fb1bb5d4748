"""A bound method as a plain function, which numba can compile.

numba takes no Python object, but reads a module's attributes as constants. So a module stands in
for `self`, and for each object that the method reaches through it.
"""

import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from hitl_gym.support.snapshot import names_in


def as_function(
    method: MethodType, prepare: Any = None, callers: tuple[Any, ...] = ()
) -> Callable[..., Any]:
    """A function of the method's other arguments, which calls what `prepare` makes of its code.

    `callers` are the methods that lead to it.
    """
    plain: Any = method.__func__
    this = _module_of(method.__self__, plain.__code__, (*callers, method))
    function = prepare(plain) if prepare else plain
    # numba cannot inline a call with *arguments, so the commonest numbers of them are written out.
    forms: dict[int, Callable[..., Any]] = {
        0: lambda: function(this),
        1: lambda a: function(this, a),
        2: lambda a, b: function(this, a, b),
    }
    count = -1 if plain.__defaults__ else len(inspect.signature(method).parameters)
    return forms.get(count, lambda *arguments: function(this, *arguments))


def _module_of(owner: Any, code: CodeType, seen: tuple[Any, ...]) -> ModuleType:
    """The attributes of `owner` that `code` may read."""
    module = ModuleType(f"attributes of {type(owner).__name__}")
    for name in sorted(set(names_in(code)) - {"__class__"}):
        value = getattr(owner, name, None)
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            if any(isinstance(other, MethodType) and value == other for other in seen):
                continue
            value = as_function(value, callers=seen)
        elif isinstance(value, list):
            value = _constant(value)
        elif hasattr(value, "__dict__") and not callable(value) and not inspect.ismodule(value):
            if any(value is other for other in seen):
                continue
            value = _module_of(value, code, (*seen, owner))
        if hasattr(owner, name):
            setattr(module, name, value)
    return module


def _constant(items: list[Any]) -> Any:
    """A list as numba can hold it: an array if it is a table of numbers, and else a tuple."""
    try:
        array = np.array(items)
    except ValueError:  # the members differ in shape
        return tuple(items)
    return array if array.dtype.kind in "biuf" else tuple(items)
