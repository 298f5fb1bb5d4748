"""Turn a user's plain functions into the code that the integrator calls.

The integrator takes that code's address. So it, and every kernel built on it, is compiled once and
cached, whatever the plant. Functions that numba cannot compile, or that then give other numbers
than in Python, are called back as Python by the same integrator.
"""

import gc
import hashlib
import inspect
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np

from hitl_gym.plants.jit import integers, runge_kutta
from hitl_gym.plants.jit import rewrite as jitting
from hitl_gym.plants.jit import stack_arrays as entries
from hitl_gym.plants.jit.agreement import disagreement
from hitl_gym.plants.jit.interpreted import Interpreted
from hitl_gym.plants.jit.rewrite import PART, jitted, rebound
from hitl_gym.plants.jit.step_control import ARGUMENTS, Record, c_function, compiled_entry
from hitl_gym.support.checks import Array
from hitl_gym.support.kernel_cache import source_digest
from hitl_gym.support.portable import Portable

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


def compile_rate(
    terms: tuple[Portable | Array, ...],
    sizes: tuple[int, ...],
    parameters: Array | None = None,
    tolerance: float = 0.0,
    stopped: bool = False,
) -> Address:
    """Compile (drift, human gain, machine gain, disturbance gain), each a function or a constant.

    `sizes` counts states, the three kinds of input, and parameters. The result is compared with
    Python's at these `parameters`. For `tolerance` and `stopped` see `runge_kutta`.
    """
    values = [term.function if isinstance(term, Portable) else term for term in terms]
    fingerprint = _fingerprint(values, (*sizes, tolerance, stopped))
    if fingerprint in _SHIPPED:
        return _SHIPPED[fingerprint]
    counts = ("_STATES", "_HUMAN", "_MACHINE", "_DISTURBANCES", "_PARAMETERS")
    constants: dict[str, Any] = dict(zip(counts, sizes, strict=True))
    constants |= {"_GAIN_SIZE": sizes[0] * max(sizes[1:4]), "_TOLERANCE": tolerance}
    constants |= {"_BLOCK_SIZE": sizes[0] * runge_kutta.BLOCK, "_STOPPED": stopped}

    def template(functions: Any) -> Any:
        names = ("_drift", "_human_gain", "_machine_gain", "_disturbance_gain")
        return rebound(runge_kutta.integrate, constants | dict(zip(names, functions, strict=True)))

    python = Interpreted(template, list(map(of_state_and_parameters, values)), sizes)
    code, fault = _compile(template, values, fingerprint)
    if code is not None and fingerprint is None:
        at = np.ones(sizes[4]) if parameters is None else parameters
        fault = disagreement(code.ctypes, python.rate, sizes, at)
    if fault is not None:
        code = None
        gc.collect()  # now, since numba's finalisers would drop a Ctrl-C that came while they ran
        warnings.warn(
            "the plant's functions do not compile, so they run as Python, about 100x slower. "
            + fault,
            stacklevel=3,
        )
    compiled = 0 if code is None else code.address
    record = np.array(Record(compiled_entry().address, compiled, id(python), *sizes[:4]), np.int64)
    address = Address(record.ctypes.data)
    address._source, address._code = (
        (terms, sizes, parameters, tolerance, stopped),
        (record, code, python),
    )
    if fingerprint is not None:
        address._source = (
            terms,
            sizes,
            None,
            tolerance,
            stopped,
        )  # plants of any parameters share it
        _SHIPPED[fingerprint] = address
    return address


def _compile(template: Any, values: list[Any], name: str | None) -> tuple[Any, str | None]:
    """The C function of these terms, or None and the reason."""
    try:
        parts = (jitted(of_state_and_parameters(jitted(value, True))) for value in values)
        entry = rebound(runge_kutta.entry, {"integrate": numba.njit(**PART)(template(parts))})
        return c_function(entry, ARGUMENTS, name), None
    except Exception as error:  # numba reports what it cannot compile under many types
        reason = " ".join(str(error).rpartition("frontend)")[2].split())[:200]
        return None, (
            "Use plain functions of math and numpy, and pass constants through parameters= to "
            f"term(x, p), not in objects, dictionaries or partials. numba says: {reason}"
        )


def _fingerprint(values: list[Any], settings: tuple[float, ...]) -> str | None:
    """A name for the disk cache if the library ships these dynamics; a user's are never cached."""
    templates = (__name__, *(part.__name__ for part in (entries, integers, jitting, runge_kutta)))
    digest = hashlib.sha256(repr((settings, *map(source_digest, templates))).encode())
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
