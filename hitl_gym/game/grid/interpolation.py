"""Multilinear interpolation on a grid, whose nodes are numbered with the last axis running fastest.

Kernels take its `axes` as an array (n, nodes) or as a tuple of n arrays.
"""

from typing import Any

import numpy as np

from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel


@inlined
def _locate(axes: Any, x: Array, fractions: Array) -> int:
    """The first node of the cell that holds x. `fractions` (n,) gets how far across it x lies."""
    first, nodes = 0, len(axes[0])
    for k in range(len(axes)):
        axis, cell, span = axes[k], 0, nodes - 1
        # A search by halves compiles to branches that are mispredicted, and takes 3x as long.
        while span > 1:
            span, passed = (span + 3) >> 2, 0
            for quarter in range(1, 4):
                passed += axis[np.uint64(min(cell + quarter * span, nodes - 1))] <= x[k]
            cell = min(cell + passed * span, nodes - 2)
        below, above = axis[np.uint64(cell)], axis[np.uint64(cell + 1)]
        fractions[k] = clamp((x[k] - below) / (above - below), 0.0, 1.0)
        first = first * nodes + cell
    return first


@inlined
def _corner(axes: Any, fractions: Array, which: int) -> tuple[int, float]:
    """One of a cell's 2ⁿ corners: its offset from the first node, and its weight."""
    offset, weight = 0, 1.0
    for k in range(len(axes)):
        upper = (which >> k) & 1
        offset = offset * len(axes[0]) + upper
        weight *= fractions[k] if upper else 1.0 - fractions[k]
    return offset, weight


@inlined
def look_up(axes: Any, table: Array, x: Array, columns: int, fractions: Array, out: Array) -> None:
    """out = the `table` (nodesⁿ, columns) at x, held constant beyond the grid."""
    first = _locate(axes, x, fractions)
    for column in range(columns):
        total = 0.0
        for which in range(1 << len(axes)):
            offset, weight = _corner(axes, fractions, which)
            total += weight * table[np.uint64(first + offset), column]
        out[column] = total


@kernel
def find_corners(axes: Any, x: Array, fractions: Array, nodes: Array, weights: Array) -> None:
    """The `nodes` (2ⁿ, k) around each point (k, n), and their `weights` in `look_up`."""
    for i in range(len(x)):
        first = _locate(axes, x[i], fractions)
        for which in range(1 << len(axes)):
            offset, weights[which, i] = _corner(axes, fractions, which)
            nodes[which, i] = first + offset


def refine(axes: Array, values: Array, finer: Array) -> Array:
    """`values` (rows, nodesⁿ) on `axes`, at the nodes of `finer`."""
    nodes = axes.shape[1]
    values = values.reshape(-1, *(nodes,) * len(axes))
    for k in range(len(axes)):
        place = np.interp(finer[k], axes[k], np.arange(nodes))
        cell = np.minimum(place.astype(int), nodes - 2)
        share = (place - cell).reshape(-1, *(1,) * (len(axes) - 1 - k))
        values = (1 - share) * values.take(cell, 1 + k) + share * values.take(cell + 1, 1 + k)
    return values.reshape(len(values), -1)
