"""The kernels that advance any plant.

Arrays are (rows, batch), and only the first `count` columns are touched.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import int64, types
from numba.extending import intrinsic

from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

LARGEST_STATE = 1e15
"""A diverging state stops here, so that it and its square stay finite in float32."""


class PlantModel(NamedTuple):
    """A plant as kernels take it. Its type is the same for every plant, so kernels are cached."""

    matrix: Array  # [A, B_human, B_machine, B_disturbance] of a linear plant
    address: Any  # of the compiled rate of a control-affine plant; 0 for a linear one
    parameters: Array
    dt: float
    low: Array  # the state's stops
    high: Array


@intrinsic
def _call(context: Any, address: Any, arrays: Any, numbers: Any) -> Any:
    """Call the C function at `address` with each array's data, then the `numbers`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, builder.extract_value(arguments[1], k)).data
            for k, kind in enumerate(arrays)
        ] + [builder.extract_value(arguments[2], k) for k in range(len(numbers))]
        prototype = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(arguments[0], prototype.as_pointer()), values)

    return types.int64(types.int64, arrays, numbers), generate


@inlined
def _integrate(
    plant: PlantModel, given: tuple[Array, ...], out: Array, count: int, substeps: int
) -> None:
    """Call the plant's copy of `runge_kutta.entry`. `given` is the state and the three inputs."""
    arrays = (given[0], given[1], given[2], given[3], plant.parameters, plant.low, plant.high, out)
    numbers = (given[0].shape[1], int64(count), int64(substeps), plant.dt / max(substeps, 1))
    if _call(plant.address, arrays, numbers):  # type: ignore[call-arg]
        raise ValueError(
            "the plant's drift or a gain raised an error, or changed its shape, at a state that "
            "was reached; check that each is defined for every state"
        )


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
    Runge-Kutta substeps with its inputs held. `other` is the disturbance. `x` must not be part of
    `path`.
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
