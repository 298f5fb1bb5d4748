"""A plant at users' own points, which come as rows and may broadcast."""

import math

import numpy as np

from hitl_gym.plants.integrator import PlantModel, advance, rate
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import compiled, kernel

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
