"""Stages that are closures, made to copy and pickle together with the arrays that they use."""

from collections.abc import Callable, Sequence
from functools import partial
from types import CellType, FunctionType
from typing import Any

from hitl_gym.support.portable import Portable


class _Closure(partial[Any]):
    """`copy` shares a plain closure, so a copied environment would act on the original's arrays."""

    def __reduce__(self) -> tuple[Any, ...]:
        function: Any = self.func
        values = [cell.cell_contents for cell in function.__closure__ or ()]
        code = Portable(_with_cells(function, [None] * len(values)), live=True)
        defaults = (function.__defaults__, function.__kwdefaults__)
        return _rebuilt, (code, list(map(copyable, values)), *defaults)


def copyable(value: Any) -> Any:
    """`value`, wrapped if it is a function that was defined inside another."""
    is_local = isinstance(value, FunctionType) and "<locals>" in value.__code__.co_qualname
    return _Closure(value) if is_local else value


def _with_cells(function: Callable[..., Any], values: Sequence[Any]) -> FunctionType:
    cells = tuple(map(CellType, values))
    return FunctionType(function.__code__, function.__globals__, closure=cells)


def _rebuilt(code: Portable, values: Sequence[Any], defaults: Any, keywords: Any) -> _Closure:
    function = _with_cells(code.function, values)
    function.__defaults__, function.__kwdefaults__ = defaults, keywords
    return _Closure(function)
