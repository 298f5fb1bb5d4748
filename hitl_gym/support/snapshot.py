"""A copy of a user's function that keeps the present value of everything that it reads."""

import copy
import functools
import sys
from abc import ABCMeta
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numba
from numba.extending import is_jitted

from hitl_gym.support.immutable import Finishing

OURS = ("hitl_gym", "hitl_agents")


def snapshot(value: Any) -> Any:
    """`value` with its own globals, closure and defaults, and so for the functions that it calls.

    The user's modules, classes and objects are copied, and installed code is shared. No module
    holds the copy, so cloudpickle sends it by value.
    """
    copier = _Copier()
    twin = copier.copy(value)
    copier.fill_modules()
    return twin


def names_in(code: CodeType) -> Iterator[str]:
    """Every name that `code` may look up, the strings that it could give to `getattr` included."""
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
        elif isinstance(constant, str):
            yield constant


def installed_as(module: str | None) -> tuple[str, str] | None:
    """The name and version of an installed module, or None for one of the user's own."""
    package = (module or "").partition(".")[0]
    loaded = sys.modules.get(package)
    folders = Path(getattr(loaded, "__file__", None) or "").parts
    known = package in OURS or package in sys.stdlib_module_names
    if package != "__main__" and (known or {"site-packages", "dist-packages"} & set(folders)):
        return str(module), str(vars(loaded).get("__version__") if loaded else None)
    return None


class _Memoised:
    """`functools.lru_cache`, which pickles only by name, as an object that pickles by value."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._source = function, options
        self._cached = functools.lru_cache(**options)(function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._cached(*arguments, **keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Memoised, self._source


class _Copier:
    def __init__(self) -> None:
        # Holding each original keeps its id from being used again.
        self._made: dict[int, tuple[Any, Any]] = {}
        self._names: dict[str, None] = {}
        self._modules: list[tuple[ModuleType, ModuleType]] = []

    def copy(self, value: Any) -> Any:
        if id(value) not in self._made:
            self._keep(value, self._make(value))
        return self._made[id(value)][1]

    def fill_modules(self) -> None:
        """Give each module's copy the attributes that any copied function names."""
        while missing := [
            (twin, name, vars(module)[name])
            for module, twin in self._modules
            for name in self._names
            if name in vars(module) and name not in vars(twin)
        ]:
            for twin, name, value in missing:
                setattr(twin, name, self.copy(value))

    def _keep(self, value: Any, twin: Any) -> Any:
        """Record a copy before its parts are made, since they may lead back to it."""
        self._made[id(value)] = value, twin
        return twin

    def _make(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            if installed_as(value.__name__):
                return value
            self._modules.append((value, ModuleType(f"copy of {value.__name__}")))
            return self._modules[-1][1]
        if kind is dict:
            twin = self._keep(value, {})
            twin.update({key: self.copy(item) for key, item in value.items()})
            return twin
        if kind is list:
            twin = self._keep(value, [])
            twin.extend(map(self.copy, value))
            return twin
        if kind is tuple:
            return tuple(map(self.copy, value))
        if (rewrapped := self._wrapper(value)) is not None:
            return rewrapped
        try:
            return self._object(value)
        except Exception:  # a lock, a file or a device, which refuse under many types
            return value

    def _wrapper(self, value: Any) -> Any:
        """The same wrapper about copies, if `value` is one that holds functions."""
        part, kind = self.copy, type(value)
        if kind is MethodType:
            return MethodType(part(value.__func__), part(value.__self__))
        if kind is functools.partial:
            return kind(part(value.func), *part(value.args), **part(value.keywords))
        if kind in (staticmethod, classmethod):
            return kind(part(value.__func__))
        if kind is property:
            return property(part(value.fget), part(value.fset))
        if hasattr(kind, "cache_info") and not installed_as(value.__module__):
            return _Memoised(part(value.__wrapped__), value.cache_parameters())
        if is_jitted(value):  # one that has run holds its globals already
            if value.signatures or installed_as(value.py_func.__module__):
                return value
            return numba.jit(**value.targetoptions)(part(value.py_func))
        return None

    def _function(self, function: FunctionType) -> FunctionType:
        shared = installed_as(function.__globals__.get("__name__"))
        if shared and function.__closure__ is None:
            return function
        if shared and not shared[0].startswith(OURS) and "<" not in function.__qualname__:
            return function
        scope = function.__globals__ if shared else function.__globals__.copy()
        cells = function.__closure__ or ()
        closure = tuple(self._made.setdefault(id(cell), (cell, CellType()))[1] for cell in cells)
        twin = self._keep(function, FunctionType(function.__code__, scope, None, None, closure))
        names = dict.fromkeys(names_in(function.__code__))
        self._names |= names
        if not shared:
            scope |= {name: self.copy(scope[name]) for name in names if name in scope}
        for cell, own in zip(cells, closure, strict=True):
            with suppress(ValueError):  # the cell is empty
                own.cell_contents = self.copy(cell.cell_contents)
        twin.__name__, twin.__qualname__ = function.__name__, function.__qualname__
        twin.__defaults__ = self.copy(function.__defaults__)
        twin.__kwdefaults__ = self.copy(function.__kwdefaults__)
        vars(twin).update(self.copy(vars(function)))
        return twin

    def _class(self, kind: type) -> type:
        plain = type(kind) in (type, ABCMeta, Finishing) and "__slots__" not in vars(kind)
        if installed_as(kind.__module__) or not plain:
            return kind
        header = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
        twin = self._keep(kind, type(kind)(kind.__name__, self.copy(kind.__bases__), header))
        for name, member in vars(kind).items():
            if name not in ("__dict__", "__weakref__", "_abc_impl"):
                own = isinstance(member, FunctionType) or not name.startswith("__")
                setattr(twin, name, self.copy(member) if own else member)
        return twin

    def _object(self, value: Any) -> Any:
        kind = self.copy(type(value))
        if kind is type(value) and kind is not SimpleNamespace:
            return copy.deepcopy(value)
        twin = copy.copy(value)
        if twin is not value:
            self._keep(value, twin)
            if kind is not SimpleNamespace:
                object.__setattr__(twin, "__class__", kind)
            vars(twin).update(self.copy(vars(twin).copy()))
        return twin
