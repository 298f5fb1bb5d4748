"""Turn a user's plain functions into the code that the integrator calls.

The integrator takes that code's address. So it, and every kernel built on it, is compiled once and
cached, whatever the plant. Functions that numba cannot compile, or that then give other numbers
than in Python, are called back as Python by the same integrator.
"""

import functools
import gc
import hashlib
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np

from hitl_gym.plants.jit import integers, one_input, rewrite, runge_kutta, stack_arrays
from hitl_gym.plants.jit.agreement import check_repeatable, disagreement
from hitl_gym.plants.jit.interpreted import Interpreted
from hitl_gym.plants.jit.rewrite import PART, jitted
from hitl_gym.plants.jit.step_control import ARGUMENTS, Record, c_function, compiled_entry
from hitl_gym.support import portable
from hitl_gym.support.checks import Array
from hitl_gym.support.kernel_cache import source_digest
from hitl_gym.support.portable import Portable, of_state_and_parameters, rebound

AS_PYTHON = "the {}'s functions do not compile, so they run as Python, about 100x slower."
_SHIPPED: dict[str | None, "Address"] = {}  # loaded once each, since LLVM never frees code


class Address(np.uint64):
    """Where a plant's code is in memory. It keeps that code alive, and pickles as its source.

    Kernels tell it from a linear plant's 0 by its being unsigned.
    """

    interpreted: bool  # whether the functions run as Python
    _source: tuple[Any, ...]
    _code: Any
    _channels: dict[int, "Address"]  # what `with_one_channel` has made of it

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
    discrete: bool = False,
    owner: str = "plant",
    periodic: tuple[bool, ...] = (),
    summed: int = 0,
    unused: int = 0,
) -> Address:
    """Compile a plant's equations, which give ẋ, or x⁺ if they are `discrete`.

    `terms` is (drift, human gain, machine gain, disturbance gain), each a function or a constant,
    or else one function of the state and the three inputs. `sizes` counts states, the three kinds
    of input, and parameters. The result is compared with Python's at these `parameters`.
    For `tolerance` and `stopped` see `runge_kutta`. Messages say that the functions are `owner`'s.

    `periodic` marks the angles. A function that takes the sum of the two inputs has `summed`
    arguments; see `one_input`.
    """
    values = [term.function if isinstance(term, Portable) else term for term in terms]
    settings, affine = (tolerance, stopped, discrete), len(terms) > 1
    fingerprint = cache_name(values, (*sizes, *settings, *periodic, summed, unused))
    if fingerprint in _SHIPPED:
        return _SHIPPED[fingerprint]
    counts = ("_STATES", "_HUMAN", "_MACHINE", "_DISTURBANCES", "_PARAMETERS")
    names = (*counts, "_TOLERANCE", "_STOPPED", "_DISCRETE")
    constants: dict[str, Any] = dict(zip(names, (*sizes, *settings), strict=True))
    constants |= {"_GAIN_SIZE": sizes[0] * max(sizes[1:4]), "_AFFINE": affine}
    constants |= {"_WRAPS": discrete and any(periodic), "_PERIODIC": np.array(periodic, np.bool_)}
    constants |= {"_BLOCK_SIZE": sizes[0] * runge_kutta.BLOCK}
    uniform: Any = of_state_and_parameters if affine else lambda function: function
    if summed:
        uniform = functools.partial(one_input.of_both, summed, sizes[1], unused)

    def template(functions: Any) -> Any:
        names = ("_drift", "_human_gain", "_machine_gain", "_disturbance_gain")
        stand_ins = zip(names if affine else ["_equations"], functions, strict=True)
        return rebound(runge_kutta.integrate, constants | dict(stand_ins))

    def parts(passes: bool) -> list[Any]:
        return [jitted(uniform(jitted(value, True, passes)), False, passes) for value in values]

    python = Interpreted(template, list(map(uniform, values)), sizes, discrete, owner)
    at = np.ones(sizes[4]) if parameters is None else parameters
    if fingerprint is None:
        check_repeatable(python.rate, sizes, at)
    code = fault = None
    try:
        integrate = numba.njit(**PART)(template(parts(True)))
        entry = rebound(runge_kutta.entry, {"integrate": integrate})
        code = c_function(entry, ARGUMENTS, fingerprint)
    except Exception as error:  # numba reports what it cannot compile under many types
        fault = blame(error, parts, 2 if affine else 4, owner)
    to_compare = code.ctypes if code is not None and fingerprint is None else None
    if to_compare is not None and (difference := disagreement(to_compare, python.rate, sizes, at)):
        fault = f"{AS_PYTHON.format(owner)} {difference}"
    if fault is not None:
        code = None
        gc.collect()  # now, since numba's finalisers would drop a Ctrl-C that came while they ran
        warnings.warn(fault, stacklevel=5 if affine or summed else 4)
    compiled = 0 if code is None else code.address
    record = np.array(Record(compiled_entry().address, compiled, id(python), *sizes[:4]), np.int64)
    address = Address(record.ctypes.data)
    address.interpreted = code is None
    address._code, address._channels = (record, code, python), {}
    # Shipped dynamics are shared by plants of any parameters.
    tried_at = None if fingerprint else parameters
    address._source = (terms, sizes, tried_at, *settings, owner, periodic, summed, unused)
    if fingerprint is not None:
        _SHIPPED[fingerprint] = address
    return address


def with_one_channel(address: Address, n_human: int) -> Address:
    """The same equations, with the machine's input added to the human's.

    The human has `n_human` inputs: as many as before, or none.
    """
    terms, (n, m, own, *others), *settings, summed, unused = address._source
    if len(terms) > 1:
        drift, gain, _, disturbance_gain = terms
        terms = (drift, gain if n_human else np.zeros((n, 0)), gain, disturbance_gain)
    elif not summed:
        summed, unused = 4, own
    source: Any = (terms, (n, n_human, m, *others), *settings, summed, unused)
    if n_human not in address._channels:
        address._channels[n_human] = compile_rate(*source)
    return address._channels[n_human]


def blame(error: Exception, parts: Callable[[bool], list[Any]], vectors: int, owner: str) -> str:
    """The warning for a failure to compile. It is ours if numba alone takes the functions."""
    if not isinstance(error, integers.AmbiguousSumError):
        try:
            for part in parts(False):
                part.compile((numba.float64[::1],) * vectors)
        except Exception as refusal:
            error = refusal
        else:
            return (
                f"hitl-gym's own compiler failed with numba {numba.__version__}, so the {owner}'s "
                "functions run as Python, about 100x slower. They are not at fault; please report "
                f"this: {error!r:.300}"
            )
    reason = " ".join(str(error).rpartition("frontend)")[2].split())[:200]
    return (
        f"{AS_PYTHON.format(owner)} Use plain functions of math and numpy, and keep constants in "
        "numbers, arrays or a plant's parameters=, not in dictionaries or partials. "
        f"numba says: {reason}"
    )


def cache_name(values: list[Any], settings: tuple[float, ...]) -> str | None:
    """A name for the disk cache if the library ships these dynamics; a user's are never cached."""
    parts = (integers, one_input, portable, rewrite, runge_kutta, stack_arrays)
    templates = (__name__, *(part.__name__ for part in parts))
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
