"""A safety value on a grid: V(x) ≥ 0 where the machine can keep the plant safe for ever.

V is the fixed point of V(x) = min(ℓ(x), max_u min_w min(ℓ(path), g(V(x⁺)))), where ℓ is the depth
in the safe set less a margin. g keeps signs and expands small values, which leaves the set V ≥ 0 as
it is but gives the levels just below 0 a pull back up, against errors of interpolation.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel
from hitl_gym.support.limits import MAX_GRID_STATES


class ValueGrid(NamedTuple):
    """`values` has three axes whatever the plant; those that it lacks have length 1."""

    values: Array
    frame: Array  # (2, n): the first node, and the nodes per unit of each state

    @classmethod
    def over(cls, box: Box, side: int) -> "ValueGrid":
        shape = (side,) * box.dimension + (1,) * (MAX_GRID_STATES - box.dimension)
        return cls(np.zeros(shape), np.array([box.low, (side - 1) / (box.high - box.low)]))

    def nodes(self) -> Array:
        """(nodes, n), in the order of `values.ravel()`."""
        n = self.frame.shape[1]
        return self.frame[0] + np.indices(self.values.shape[:n]).reshape(n, -1).T / self.frame[1]

    def at(self, x: Array) -> Array:
        """V at the points (n, k)."""
        out = np.empty(x.shape[1])
        _interpolate_all(self, np.ascontiguousarray(x), out)
        return out


@inlined
def _cell(grid: ValueGrid, x: Array, axis: int, column: int) -> tuple[int, float]:
    last = len(grid.values) - 1
    place = (x[axis, column] - grid.frame[0, axis]) * grid.frame[1, axis]
    place = min(place, last) if place > 0.0 else 0.0
    index = min(int(place), last - 1)
    return index, place - index


@inlined
def _between(low: float, high: float, share: float) -> float:
    return low + share * (high - low)


@inlined
def _in_plane(v: Array, a: int, p: float, b: int, q: float, c: int) -> float:
    return _between(
        _between(v[a, b, c], v[a, b + 1, c], q), _between(v[a + 1, b, c], v[a + 1, b + 1, c], q), p
    )


@inlined
def value_at(grid: ValueGrid, x: Array, column: int) -> float:
    """Multilinear interpolation at a column of `x` (n, k), which is first clipped to the grid."""
    v = grid.values
    a, p = _cell(grid, x, 0, column)
    if len(x) == 1:
        return _between(v[a, 0, 0], v[a + 1, 0, 0], p)
    b, q = _cell(grid, x, 1, column)
    if len(x) == 2:
        return _in_plane(v, a, p, b, q, 0)
    c, s = _cell(grid, x, 2, column)
    return _between(_in_plane(v, a, p, b, q, c), _in_plane(v, a, p, b, q, c + 1), s)


@kernel
def _interpolate_all(grid: ValueGrid, x: Array, out: Array) -> None:
    for column in range(len(out)):
        out[column] = value_at(grid, x, column)


@kernel
def sweep(
    grid: ValueGrid,
    ends: Array,
    depths: Array,
    choices: Array,
    margin: float,
    pull: float,
    backwards: bool,
) -> float:
    """Lower each node's value once, in place. Returns the largest fall near or above 0.

    `depths` is (nodes, seen, machine, unseen): the depth of the path of one step, for each corner
    that the machine sees, each of its inputs and each corner that it does not see. `ends` (n, all
    those) holds the next states, and `choices` (nodes, seen) the best inputs so far.
    """
    values, (nodes, seen, inputs, unseen) = grid.values.reshape(-1), depths.shape
    fall = 0.0
    for k in range(nodes):
        node = nodes - 1 - k if backwards else k
        value = values[node]
        for s in range(seen):
            best, u = -math.inf, choices[node, s]
            for _ in range(inputs):
                worst = value
                for w in range(unseen):
                    later = value_at(grid, ends, ((node * seen + s) * inputs + u) * unseen + w)
                    later = max(later * (1.0 + pull), min(later, -2.0 * margin))
                    worst = min(worst, later, depths[node, s, u, w] - margin)
                    if worst <= best:
                        break
                if worst > best:
                    best, choices[node, s] = worst, u
                if best >= value - 1e-7:
                    break
                u = u + 1 if u + 1 < inputs else 0
            value = max(best, -10.0)
        if value > -margin:
            fall = max(fall, (values[node] - value) / max(1.0, value / margin))
        elif values[node] > -margin:
            fall = max(fall, values[node] - value)
        values[node] = value
    return fall
