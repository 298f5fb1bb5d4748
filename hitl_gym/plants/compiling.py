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
from numba.core import cgutils
from numba.extending import lower_builtin, overload, type_callable

from hitl_gym.plants import jitting
from hitl_gym.plants.integrator import rate
from hitl_gym.plants.jitting import PART, jitted, rebound
from hitl_gym.support.checks import Array
from hitl_gym.support.kernel_cache import source_digest
from hitl_gym.support.kernels import OPTIONS
from hitl_gym.support.portable import Portable

_SIGNATURE = types.int64(*[types.CPointer(types.float64)] * 6, types.int64, types.int64)
_CALLBACK = ctypes.CFUNCTYPE(
    ctypes.c_int64, *[ctypes.POINTER(ctypes.c_double)] * 6, ctypes.c_int64, ctypes.c_int64
)
_BLOCK = 32
_SHIPPED: dict[str | None, "Address"] = {}  # loaded once each, since LLVM never frees code
_CHECKED: Any = {"forceinline": True, "boundscheck": True}

# Stand-ins for what differs between plants. Each plant gets copies of the templates below with
# these names rebound, since numba can cache a function with globals but not one with a closure.
_drift: Any = None
_human_gain: Any = None
_machine_gain: Any = None
_disturbance_gain: Any = None
_function: Any = None
_constant: Any = None
_STATES = _HUMAN = _MACHINE = _DISTURBANCES = _PARAMETERS = _GAIN_SIZE = _BLOCK_SIZE = 0


def _scratch(size: int) -> Array:
    """A vector of constant size. Compiled, it lives on the stack and mostly in registers."""
    return np.empty(size)


@type_callable(_scratch)
def _type_scratch(context: Any) -> Any:
    return lambda size: types.float64[::1] if isinstance(size, types.IntegerLiteral) else None


@lower_builtin(_scratch, types.IntegerLiteral)
def _lower_scratch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    size, integer = signature.args[0].literal_value, context.get_value_type(types.intp)
    data = cgutils.alloca_once(builder, context.get_value_type(types.float64), max(size, 1))
    array = context.make_array(signature.return_type)(context, builder)
    context.populate_array(
        array, data=data, shape=[integer(size)], strides=[integer(8)], itemsize=8, meminfo=None
    )
    return array._getvalue()


def _flatten(value: Any, out: Array, start: int) -> int:
    """Write nested numbers to `out` from `start`, row by row. Returns where they end."""
    flat = np.ravel(value)
    out[start : start + flat.size] = flat
    return start + flat.size


@overload(_flatten, strict=False, jit_options=_CHECKED)
def _compile_flatten(value: Any, out: Any, start: Any) -> Any:
    def number(value: Any, out: Any, start: Any) -> Any:
        out[start] = value
        return start + 1

    def sequence(value: Any, out: Any, start: Any) -> Any:
        for k in range(len(value)):
            start = _flatten(value[k], out, start)
        return start

    if not isinstance(value, types.BaseTuple):
        return number if isinstance(value, types.Number | types.Boolean) else sequence
    if len(value) == 0:
        return lambda value, out, start: start
    # The members of a tuple may differ in type, as in (0, x[1]), so no loop can index them.
    return lambda value, out, start: _flatten(value[1:], out, _flatten(value[0], out, start))


def _add_input(value: Any, gain: Array, u: Array, i: int, total: Array) -> bool:
    """total += g(x)u for column `i`. Returns whether the gain had the right size."""
    size = _flatten(value, gain, 0)
    for r in range(len(total)):
        for c in range(len(u)):
            total[r] += gain[r * len(u) + c] * u[c, i]
    return size == len(total) * len(u)


def _evaluate(
    x_at: Any, h_at: Any, m_at: Any, d_at: Any, p_at: Any, out_at: Any, stride: int, count: int
) -> bool:
    """Template of the rate over `count` columns. Returns whether every size was right."""
    states, out = numba.carray(x_at, (_STATES, stride)), numba.carray(out_at, (_STATES, stride))
    human, machine = numba.carray(h_at, (_HUMAN, stride)), numba.carray(m_at, (_MACHINE, stride))
    other, p = numba.carray(d_at, (_DISTURBANCES, stride)), numba.carray(p_at, (_PARAMETERS,))
    x, total, gain = _scratch(_STATES), _scratch(_STATES), _scratch(_GAIN_SIZE)
    # Results pass through a local block, which tells LLVM that they overlap no input.
    block = _scratch(_BLOCK_SIZE)
    sound = True
    for first in range(0, count, _BLOCK):
        width = min(_BLOCK, count - first)
        for lane in range(width):
            i: Any = np.uint64(first + lane)
            for r in range(_STATES):
                x[r] = states[r, i]
            sound &= _flatten(_drift(x, p), total, 0) == _STATES
            sound &= _add_input(_human_gain(x, p), gain, human, i, total)
            sound &= _add_input(_machine_gain(x, p), gain, machine, i, total)
            sound &= _add_input(_disturbance_gain(x, p), gain, other, i, total)
            for r in range(_STATES):
                block[r * _BLOCK + lane] = total[r]
        for r in range(_STATES):
            for lane in range(width):
                out[r, np.uint64(first + lane)] = block[r * _BLOCK + lane]
    return sound


def _entry(x: Any, h: Any, m: Any, d: Any, p: Any, out: Any, stride: int, count: int) -> int:
    """Template of the C function. No exception can cross it, so failure is the status 1."""
    try:
        return 0 if _evaluate(x, h, m, d, p, out, stride, count) else 1
    except Exception:
        return 1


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
    constants |= {"_GAIN_SIZE": sizes[0] * max(sizes[1:4]), "_BLOCK_SIZE": sizes[0] * _BLOCK}
    try:
        jit = numba.njit(**PART)
        compiled = (of_state_and_parameters(jitted(value, True)) for value in values)
        parts = dict(zip(names, map(jitted, compiled), strict=True))
        evaluate = jit(rebound(_evaluate, constants | parts | {"_add_input": jit(_add_input)}))
        entry = rebound(_entry, {"_evaluate": evaluate})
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
        evaluate = rebound(_evaluate, constants | functions)
        code = _CALLBACK(rebound(_entry, {"_evaluate": evaluate}))
        address = Address(ctypes.cast(code, ctypes.c_void_p).value or 0)
    address._source, address._code = (terms, sizes), code
    if fingerprint is not None:
        _SHIPPED[fingerprint] = address
    return address


def _fingerprint(values: list[Any], sizes: tuple[int, ...]) -> str | None:
    """A name for the disk cache if the library ships these dynamics; a user's are never cached."""
    digest = hashlib.sha256(
        f"{sizes}{source_digest(__name__)}{source_digest(jitting.__name__)}".encode()
    )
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
