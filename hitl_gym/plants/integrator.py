"""The kernels that advance any plant.

Arrays are (rows, batch), and only the first `count` columns are touched.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, types
from numba.extending import intrinsic

from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import compiled, inlined, kernel

LARGEST_STATE = 1e15
"""A diverging state stops here, so that it and its square stay finite in float32."""


class PlantModel(NamedTuple):
    """A plant as kernels take it. Its type is the same for every plant, so kernels are cached."""

    matrix: Array  # [A, B_human, B_machine, B_disturbance] of a linear plant
    address: Any  # of a control-affine plant's `step_control.Record`; 0 for a linear one
    parameters: Array
    dt: float
    low: Array  # the state's stops
    high: Array


def emit_call(context: Any, builder: Any, kinds: Any, function: Any, values: Any) -> Any:
    """LLVM's call of the C function at an address. Each array of a tuple goes as its data."""
    arguments = []
    for k, kind in enumerate(kinds):
        value = builder.extract_value(values, k)
        is_array = isinstance(kind, types.Array)
        arguments.append(
            context.make_array(kind)(context, builder, value).data if is_array else value
        )
    prototype = ir.FunctionType(ir.IntType(64), [value.type for value in arguments])
    return builder.call(builder.inttoptr(function, prototype.as_pointer()), arguments)


@intrinsic
def _call(context: Any, address: Any, values: Any) -> Any:
    """Call the C function whose address is stored at `address`, and pass on what it raised."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = builder.load(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()))
        status = emit_call(context, builder, values, function, arguments[1])
        with builder.if_then(builder.icmp_signed("!=", status, status.type(0)), likely=False):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(types.int64, values), generate


@inlined
def _integrate(
    plant: PlantModel, given: tuple[Array, ...], out: Array, count: int, substeps: int
) -> None:
    """Call `step_control.entry`. `given` is the state and the three inputs."""
    arrays = (given[0], given[1], given[2], given[3], plant.parameters, plant.low, plant.high, out)
    numbers = (given[0].shape[1], int64(count), int64(substeps), plant.dt / max(substeps, 1))
    _call(plant.address, (int64(plant.address),) + arrays + numbers)  # type: ignore[call-arg]  # noqa: RUF005


@inlined
def rate(
    plant: PlantModel, x: Array, human: Array, machine: Array, other: Array, out: Array, count: int
) -> None:
    """out = f(x) + g_h(x)u_h + g_m(x)u_m + g_d(x)d, for a control-affine plant."""
    _integrate(plant, (x, human, machine, other), out, count, int64(0))


@inlined
def add_product(matrix: Array, first: int, rows: Array, out: Array, count: int) -> int:
    """out += matrix[:, first:first + len(rows)] @ rows. Returns the next unused column."""
    for r in range(len(matrix)):
        for c in range(len(rows)):
            gain = matrix[r, first + c]
            if gain != 0.0:
                for i in range(count):
                    out[r, i] += gain * rows[c, i]
    return first + len(rows)


@kernel
def advance(
    plant: PlantModel,
    x: Array,
    human: Array,
    machine: Array,
    other: Array,
    path: Array,
    count: int,
) -> None:
    """Write the state after each substep of one step to `path` (substeps, n, batch).

    A linear plant takes one substep, x⁺ = Ax + Bu. A control-affine one takes classical
    Runge-Kutta substeps with its inputs held, and shorter ones within them where those would
    be wrong. `other` is the disturbance. `x` must not be part of `path`.
    """
    if plant.address != 0:
        _integrate(plant, (x, human, machine, other), path, count, len(path))
        return
    out, column = path[0], int64(0)
    for r in range(len(out)):
        for i in range(count):
            out[r, i] = 0.0
    for rows in (x, human, machine, other):
        column = add_product(plant.matrix, column, rows, out, count)
    for r in range(len(out)):
        low, high = plant.low[r], plant.high[r]
        for i in range(count):
            out[r, i] = clamp(out[r, i], low, high)


_BLOCK = 128  # points that are turned into columns at once, so that they stay in the cache


def at_points(plant: PlantModel, points: list[Array], substeps: int | None) -> Array:
    """The state after each substep, (substeps, ..., n), or with None the rate, (1, ..., n).

    `points` holds the state and the three inputs, each (..., its size).
    """
    shapes = {point.shape[:-1] for point in points} - {()}
    try:
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    except ValueError:
        raise ValueError(
            f"the states and inputs come in stacks of shapes {sorted(shapes)}, which do not "
            "broadcast; give one point of each, or equally many"
        ) from None
    count = math.prod(shape)
    x, human, machine, other = (_as_rows(point, shape, count) for point in points)
    out = np.empty((substeps or 1, count, x.shape[1]))
    _evaluate(plant, x, human, machine, other, substeps is None, out)
    return out.reshape(len(out), *shape, x.shape[1])


def _as_rows(point: Array, shape: tuple[int, ...], count: int) -> Array:
    """(count, size), or (1, size) for a point that all share."""
    if point.ndim == 1:
        return point[None]
    if point.shape[:-1] != shape:
        point = np.broadcast_to(point, (*shape, point.shape[-1])).copy()
    return point.reshape(count, point.shape[-1])


@kernel
def _load(rows: Array, first: int, columns: Array, count: int) -> None:
    shared = len(rows) == 1
    for r in range(len(columns)):
        for i in range(count):
            columns[r, i] = rows[0 if shared else first + i, r]


@compiled
def _evaluate(
    plant: PlantModel, x: Array, human: Array, machine: Array, other: Array, rates: bool, out: Array
) -> None:
    substeps, total, n = out.shape
    width = min(total, _BLOCK)
    xs, us = np.empty((n, width)), np.empty((human.shape[1], width))
    ms, ds = np.empty((machine.shape[1], width)), np.empty((other.shape[1], width))
    path = np.empty((substeps, n, width))
    for first in range(0, total, _BLOCK):
        count = min(_BLOCK, total - first)
        for rows, columns in ((x, xs), (human, us), (machine, ms), (other, ds)):
            _load(rows, first, columns, count)
        if rates:
            rate(plant, xs, us, ms, ds, path[0], count)
        else:
            advance(plant, xs, us, ms, ds, path, count)
        for substep in range(substeps):
            for i in range(count):
                for r in range(n):
                    out[substep, first + i, r] = path[substep, r, i]
