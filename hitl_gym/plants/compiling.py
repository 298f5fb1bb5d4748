"""Turn a user's plain functions into the one C function that the integrator calls.

The integrator takes that function's address. So it, and every kernel built on it, is compiled
once and cached, whatever the plant. Functions that numba cannot compile are called back as Python
by the same integrator.
"""

import ctypes
import hashlib
import inspect
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types

from hitl_gym.plants import entries, jitting, runge_kutta
from hitl_gym.plants.integrator import rate
from hitl_gym.plants.jitting import PART, jitted, rebound
from hitl_gym.support.checks import Array
from hitl_gym.support.kernel_cache import source_digest
from hitl_gym.support.kernels import OPTIONS
from hitl_gym.support.portable import Portable

_SIGNATURE = types.int64(*[types.CPointer(types.float64)] * 8, *[types.int64] * 3, types.float64)
_CALLBACK = ctypes.CFUNCTYPE(
    ctypes.c_int64, *[ctypes.POINTER(ctypes.c_double)] * 8, *[ctypes.c_int64] * 3, ctypes.c_double
)
_SHIPPED: dict[str | None, "Address"] = {}  # loaded once each, since LLVM never frees code

# Stand-ins, which are rebound in copies of the two functions below.
_function: Any = None
_constant: Any = None


def _without_parameters(x: Array, p: Array) -> Any:
    return _function(x)


def _always(x: Array, p: Array) -> Any:
    return _constant


def of_state_and_parameters(value: Any) -> Callable[[Array, Array], Any]:
    """f(x, p), from a function f(x, p), a function f(x) or a constant array."""
    if not callable(value):
        return rebound(_always, {"_constant": tuple(np.ravel(value).tolist())})
    arguments = inspect.signature(value).parameters.values()
    required = sum(argument.default is argument.empty for argument in arguments)
    return value if required >= 2 else rebound(_without_parameters, {"_function": value})


class Address(np.int64):
    """Where a plant's rate is in memory. It keeps that code alive, and pickles as its source.

    A subclass of `int` would take numba 50x longer to dispatch on.
    """

    _source: tuple[Any, ...]
    _code: Any

    def __deepcopy__(self, memo: dict[int, Any] | None) -> "Address":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_rate, self._source


def compile_rate(terms: tuple[Portable | Array, ...], sizes: tuple[int, ...]) -> Address:
    """Compile (drift, human gain, machine gain, disturbance gain), each a function or a constant.

    `sizes` counts states, the three kinds of input, and parameters.
    """
    values = [term.function if isinstance(term, Portable) else term for term in terms]
    fingerprint = _fingerprint(values, sizes)
    if fingerprint in _SHIPPED:
        return _SHIPPED[fingerprint]
    names = ("_drift", "_human_gain", "_machine_gain", "_disturbance_gain")
    functions = dict(zip(names, map(of_state_and_parameters, values), strict=True))
    counts = ("_STATES", "_HUMAN", "_MACHINE", "_DISTURBANCES", "_PARAMETERS")
    constants = dict(zip(counts, sizes, strict=True))
    constants |= {"_GAIN_SIZE": sizes[0] * max(sizes[1:4])}
    constants |= {"_BLOCK_SIZE": sizes[0] * runge_kutta.BLOCK}
    try:
        jit = numba.njit(**PART)
        compiled = (of_state_and_parameters(jitted(value, True)) for value in values)
        parts = dict(zip(names, map(jitted, compiled), strict=True))
        integrate = jit(rebound(runge_kutta.integrate, constants | parts))
        entry = rebound(runge_kutta.entry, {"integrate": integrate})
        entry.__qualname__ = f"rate_{fingerprint}"
        cached = fingerprint is not None and rate.stats.cache_path is not None
        code: Any = numba.cfunc(_SIGNATURE, cache=cached, **OPTIONS)(entry)
        address = Address(code.address)
    except Exception as error:  # numba reports what it cannot compile under many types
        reason = " ".join(str(error).rpartition("frontend)")[2].split())[:200]
        warnings.warn(
            f"the plant's functions do not compile, so they run as Python, about 100x slower. "
            "Use plain functions of math and numpy, and pass constants through parameters= to "
            f"term(x, p), not in objects, dictionaries or partials. numba says: {reason}",
            stacklevel=3,
        )
        integrate = rebound(runge_kutta.integrate, constants | functions)
        code = _CALLBACK(rebound(runge_kutta.entry, {"integrate": integrate}))
        address = Address(ctypes.cast(code, ctypes.c_void_p).value or 0)
    address._source, address._code = (terms, sizes), code
    if fingerprint is not None:
        _SHIPPED[fingerprint] = address
    return address


def _fingerprint(values: list[Any], sizes: tuple[int, ...]) -> str | None:
    """A name for the disk cache if the library ships these dynamics; a user's are never cached."""
    templates = (__name__, entries.__name__, jitting.__name__, runge_kutta.__name__)
    digest = hashlib.sha256(repr((sizes, *map(source_digest, templates))).encode())
    for value in values:
        if not callable(value):
            digest.update(value.tobytes())
        elif _is_shipped(value):
            digest.update(f"{value.__qualname__}{value.__code__.co_firstlineno}".encode())
            digest.update(source_digest(value.__module__).encode())
        else:
            return None
    return digest.hexdigest()[:16] if any(map(callable, values)) else None


def _is_shipped(function: Any) -> bool:
    return (
        isinstance(function, FunctionType)
        and (function.__module__ or "").startswith("hitl_gym.")
        and function.__closure__ is None
    )
