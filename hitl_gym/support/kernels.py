"""How the library compiles its kernels and calls them from Python.

No option here lets the compiler reorder arithmetic, so a column of a batch gives the same bits
whatever the size of the batch.
"""

import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numba
import numpy as np

from hitl_gym.support.kernel_cache import jit_cached

Stage = Callable[[], Any]
"""One step of work on a batch, with its arguments already bound."""

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
_ENTRY_POINTS: dict[Any, Any] = {}
_JOIN: ContextVar[Any] = ContextVar("join", default=None)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function that may allocate arrays."""
    return jit_cached(function, _nrt=True, **OPTIONS)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that allocates nothing, which makes each array argument 3x cheaper."""
    return jit_cached(function, _nrt=False, **OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a small `kernel` into its callers, so that their loops can be vectorised."""
    return jit_cached(function, _nrt=False, forceinline=True, **OPTIONS)


class _BoundKernel(functools.partial[Any]):
    """Pickles and copies as the kernel's name and its arguments."""

    source: tuple[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _stage_by_name, (*self.source, self.args)


def stage(function: Any, *arguments: Any) -> Stage:
    """Bind a module-level kernel to its arguments. A call then skips numba's type dispatch.

    Pass whole arrays, not views: a copied or unpickled view no longer shares its base's memory.
    """
    bound = _bound(function, arguments)
    return in_order(bound) if _JOIN.get() else bound


def _bound(function: Any, arguments: tuple[Any, ...]) -> Stage:
    key = function, _kind(arguments)
    if key not in _ENTRY_POINTS:
        _ENTRY_POINTS[key] = function.compile(tuple(map(numba.typeof, arguments)))
    bound = _BoundKernel(_ENTRY_POINTS[key], *arguments)
    bound.source = (function.__module__, function.__name__)
    return bound


def _kind(value: Any) -> Any:
    """Equal only for values of one numba type, and ten times quicker to find than that type."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    if isinstance(value, tuple):
        return type(value), *map(_kind, value)
    return type(value) if isinstance(value, float | bool | np.generic) else numba.typeof(value)


def in_order(*stages: Stage) -> Stage:
    """One stage that runs these in turn."""
    parts = tuple(part for run in stages for part in parts_of(run))
    if join := _JOIN.get():
        return join(parts)
    if len(parts) == 1:
        return parts[0]
    joined: Any = functools.partial(_run_all, parts)
    joined.parts = parts
    return joined


def parts_of(stage: Stage) -> tuple[Stage, ...]:
    """The stages that `in_order` joined into this one, or else itself."""
    return getattr(stage, "parts", (stage,))


@contextmanager
def joined_by(join: Callable[[tuple[Stage, ...]], Stage]) -> Iterator[None]:
    """Meanwhile, `stage` and `in_order` give what `join` makes of their parts."""
    token = _JOIN.set(join)
    try:
        yield
    finally:
        _JOIN.reset(token)


def _run_all(stages: tuple[Stage, ...]) -> None:
    for run in stages:
        run()


def _stage_by_name(module: str, name: str, arguments: tuple[Any, ...]) -> Stage:
    return _bound(getattr(importlib.import_module(module), name), arguments)
