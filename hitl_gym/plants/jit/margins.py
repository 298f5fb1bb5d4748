"""The C function through which kernels get the margins of level sets and maps.

Each member of a set has a C function that lowers least[first + part·step + i] to weight·margin −
inset, at each state x[:, i]. A user's margin gets its own copy of a template. All maps share one
function, which takes the map as data.
"""

import ctypes
import functools
import gc
import math
import pickle
import warnings
from typing import Any, NamedTuple

import cloudpickle
import numba
import numpy as np
from numba import types

from hitl_gym.geometry import occupancy_map
from hitl_gym.geometry.base import least_of, numbers_of
from hitl_gym.geometry.distance_field import DistanceField
from hitl_gym.geometry.level_set import LevelSet
from hitl_gym.geometry.occupancy_map import OccupancyMap, Placement
from hitl_gym.plants.jit import step_control
from hitl_gym.plants.jit.agreement import check_repeatable, disagreement
from hitl_gym.plants.jit.compile import AS_PYTHON, blame, cache_name
from hitl_gym.plants.jit.methods import as_function
from hitl_gym.plants.jit.rewrite import PART, jitted
from hitl_gym.plants.jit.runge_kutta import DONE, FAILED
from hitl_gym.plants.jit.stack_arrays import flatten, least, scratch
from hitl_gym.plants.jit.step_control import c_function, call_compiled, call_python
from hitl_gym.plants.margin import lower
from hitl_gym.support.checks import Array
from hitl_gym.support.kernel_cache import source_digest
from hitl_gym.support.portable import rebound

_DOUBLES = types.CPointer(types.float64)
_SIZES = (*[types.int64] * 3, types.float64, types.float64)  # stride, count, step, weight, inset
_DATA = (_DOUBLES, types.CPointer(types.int16), types.CPointer(types.int32))
_ARGUMENTS = (*_DATA, types.int64, _DOUBLES, _DOUBLES, *_SIZES)


class _Member(NamedTuple):
    """A row of the table that `entry` reads."""

    parts: int
    compiled: int  # the address of its C function, or 0
    python: int = 0  # that of a Python object with the same arguments, for where that fails
    numbers: int = 0  # those of a map's data
    runs: int = 0
    squares: int = 0


_WIDTH = len(_Member._fields)
_COMPILED: dict[Any, tuple[_Member, Any]] = {}  # LLVM never frees code, so nothing is forgotten


class MarginAddress(np.uint64):
    """Where a set's table is in memory. It keeps that alive, and pickles as the set's members."""

    parts: int
    interpreted: bool  # whether any member runs as Python
    rows: tuple[_Member, ...]  # equal only for sets that share their code and data
    _members: tuple[Any, ...]
    _held: Any

    def __deepcopy__(self, memo: dict[int, Any] | None) -> "MarginAddress":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_margin, (self._members,)


def compile_margin(members: tuple[Any, ...], waits: bool = True) -> MarginAddress:
    """For the members of a set that are not convex. Unless it `waits`, new code runs as Python."""
    rows, held = zip(*(_row_of(member, waits) for member in members), strict=True)
    table = np.append([_shipped(entry).address, len(rows)], rows).astype(np.int64)
    address = MarginAddress(table.ctypes.data)
    address.interpreted = not all(row.compiled for row in rows)
    address.parts, address.rows = sum(row.parts for row in rows), rows
    address._members, address._held = members, (table, held)
    return address


def entry(
    table: Any, x: int, out: int, stride: int, count: int, step: int, weight: float, inset: float
) -> int:
    """Call each member's function. Returns 1 if a Python error is set."""
    first = 0
    for k in range(table[1]):
        at = 2 + k * _WIDTH
        data = (table[at + 3], table[at + 4], table[at + 5])
        values = data + (first, x, out, stride, count, step, weight, inset)  # noqa: RUF005
        status = call_compiled(table[at + 1], values) if table[at + 1] else FAILED  # type: ignore[call-arg]
        if status == FAILED and call_python(table[at + 2], values) == FAILED:  # type: ignore[call-arg]
            return 1
        first += table[at] * step
    return 0


@functools.cache
def _shipped(function: Any) -> Any:
    table = (types.CPointer(types.int64), types.int64, types.int64, *_SIZES)
    name = source_digest(__name__) + source_digest(step_control.__name__)
    return c_function(function, table if function is entry else _ARGUMENTS, name)


@functools.singledispatch
def _row_of(member: Any, waits: bool) -> tuple[_Member, Any]:
    """A member's row, and whatever must stay alive for it."""
    raise NotImplementedError(f"{member!r} has no compiled margin")


@_row_of.register
def _row_of_map(member: OccupancyMap, waits: bool) -> tuple[_Member, Any]:
    placement, field = member.tables
    arrays = (np.array([*placement, *field.runs.shape[:2], *member.columns], float), *field)
    return _Member(1, _shipped(_map).address, 0, *(a.ctypes.data for a in arrays)), arrays


def _map(
    numbers: Any,
    runs: Any,
    squares: Any,
    first: int,
    x: Any,
    out: Any,
    stride: int,
    count: int,
    step: int,
    weight: float,
    inset: float,
) -> int:
    at = Placement(numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5])
    rows, columns = int(numbers[6]), int(numbers[7])
    across, up = int(numbers[8]) * stride, int(numbers[9]) * stride
    field = DistanceField(
        numba.carray(runs, (rows, columns, 4)), numba.carray(squares, (rows + 1, columns + 1))
    )
    for i in range(count):
        margin = occupancy_map.clearance(at, field, x[across + i], x[up + i])
        out[first + i] = lower(out[first + i], weight * margin - inset)
    return DONE


@_row_of.register
def _row_of_function(member: LevelSet, waits: bool) -> tuple[_Member, Any]:
    """It is compiled again only if its code, or a value that it reads, is new."""
    margin: Any = member.function.function
    sizes = (len(member.names or ()), member.parts)
    try:
        bound = hasattr(margin, "__func__")
        source = (as_function(margin), vars(margin.__self__)) if bound else margin
        key: Any = sizes, cloudpickle.dumps(source)
    except (AttributeError, TypeError, pickle.PicklingError):  # it holds a device
        key = sizes, member.function
    if key not in _COMPILED:
        if not waits:
            python = functools.partial(_as_python, member, sizes[0])
            return _Member(member.parts, 0, id(python)), python
        _COMPILED[key] = _compile(member, *sizes)
    return _COMPILED[key]


# Stand-ins, which are rebound in each copy of the template.
_margin: Any = None
_STATES = _PARTS = 0


def _template(
    first: int, x: Any, out: Any, stride: int, count: int, step: int, weight: float, inset: float
) -> None:
    """The margin of a state that is not finite is NaN."""
    state, values = scratch(_STATES), scratch(_PARTS)
    for i in range(count):
        lost = 0.0
        for r in range(_STATES):
            state[r] = x[r * stride + i]
            lost += 0.0 * state[r]
        margins = _margin(state)
        if step != 0 and flatten(margins, values, 0) == _PARTS:
            for part in range(_PARTS):
                k = first + part * step + i
                out[k] = lower(out[k], weight * (values[part] + lost) - inset)
        else:  # every part is the least, also where the margin has changed its length
            value = weight * (least(margins) + lost) - inset
            for part in range(_PARTS if step != 0 else 1):
                k = first + part * step + i
                out[k] = lower(out[k], value)


def _function(
    numbers: Any,
    runs: Any,
    squares: Any,
    first: int,
    x: Any,
    out: Any,
    stride: int,
    count: int,
    step: int,
    weight: float,
    inset: float,
) -> int:
    """`_template` as a C function. No exception can cross it, so it fails by its status."""
    try:
        _template(first, x, out, stride, count, step, weight, inset)
    except Exception:
        return FAILED
    return DONE


def _as_python(member: LevelSet, n: int, *arguments: Any) -> bool:
    """`_function`, for a margin that does not compile or has raised an error."""
    first, x, out, stride, count, step, weight, inset = arguments[3:]
    x, out = (ctypes.cast(address, ctypes.POINTER(ctypes.c_double)) for address in (x, out))
    states = np.array([x[r * stride : r * stride + count] for r in range(n)]).T
    found = np.full((member.parts if step else 1, count), math.nan)
    with np.errstate(all="ignore"):
        for i in np.flatnonzero(np.isfinite(states).all(axis=1)).tolist():
            try:
                values = numbers_of(member.margin(states[i]))
            except Exception as error:
                raise ValueError(
                    f"at the state {states[i].tolist()}, which was reached, the safe set's margin "
                    f"raised {error!r}; define it for every state"
                ) from error
            found[:, i] = values if len(values) == len(found) else least_of(values)
        found = np.where(np.isnan(found := weight * found - inset), -math.inf, found)
    for part, values in enumerate(found):
        row = np.ctypeslib.as_array(out, (first + part * step + count,))[first + part * step :]
        np.minimum(row, values, out=row)
    return True


def _compile(member: LevelSet, n: int, parts: int) -> tuple[_Member, Any]:
    def exact(x: Array, *unused: Any) -> Array:
        return np.full(n, least_of(member.margin(x)))

    def compiled(x: Any, *others: Any) -> int:
        """`exact`, called as a plant's C function is."""
        (out := others[6])[0] = math.inf
        status = code.ctypes(None, None, None, 0, x, out, 1, 1, 0, 1.0, 0.0)
        for r in range(n):
            out[r] = out[0]
        return int(status)

    def pieces(passes: bool) -> list[Any]:
        return [jitted(member.function.function, True, passes)]

    shipped, sizes = cache_name([member.function.function], (n, parts)), (n, 0, 0, 0, 0)
    if not shipped:
        check_repeatable(exact, sizes, np.zeros(0))
    code: Any = None
    try:
        constants = {"_margin": pieces(True)[0], "_STATES": n, "_PARTS": parts}
        template = numba.njit(**PART)(rebound(_template, constants))
        name = shipped and shipped + source_digest(__name__)
        code = c_function(rebound(_function, {"_template": template}), _ARGUMENTS, name)
    except Exception as error:  # numba reports what it cannot compile under many types
        fault: str | None = blame(error, pieces, 1, "safe set")
    else:
        difference = None if shipped else disagreement(compiled, exact, sizes, np.zeros(0))
        fault = difference and f"{AS_PYTHON.format('safe set')} {difference}"
    if fault:
        code = None
        gc.collect()  # now, since numba's finalisers would drop a Ctrl-C that came while they ran
        warnings.warn(fault, stacklevel=2)
    python = functools.partial(_as_python, member, n)
    return _Member(parts, code.address if code else 0, id(python)), (code, python)
