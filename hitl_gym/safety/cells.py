"""The cells of a value grid, in which V is multilinear. A cell has the number of its first node."""

import itertools

import numpy as np

from hitl_gym.safety.value_grid import ValueGrid
from hitl_gym.support.checks import Array


class Cells:
    """A point is given by its cell and its `shares` of that cell's sides, or by its `place`.

    A place counts cells from the first node. `values` is the grid's own array, with n axes.
    """

    def __init__(self, grid: ValueGrid) -> None:
        self.n, self.frame = grid.frame.shape[1], grid.frame
        self.values = grid.values.reshape(grid.values.shape[: self.n])
        self._vertices = np.array(list(itertools.product((0, 1), repeat=self.n)))
        self._offsets = self.numbers(self._vertices)

    def numbers(self, places: Array) -> Array:
        """Of the nodes that are nearest to `places` (k, n)."""
        nearest = np.nan_to_num(places).round().clip(0, len(self.values) - 1)
        return np.ravel_multi_index(tuple(nearest.astype(np.int64).T), self.values.shape)

    def places(self, cells: Array, shares: Array | float = 0.0) -> Array:
        return np.array(np.unravel_index(cells, self.values.shape)).T + shares

    def states(self, places: Array) -> Array:
        """(n, k), as kernels take them."""
        return (self.frame[0] + places / self.frame[1]).T

    def nodes(self, cells: Array) -> Array:
        """The numbers of each cell's nodes, (k, 2ⁿ)."""
        return cells[:, None] + self._offsets

    def corner_values(self, cells: Array) -> Array:
        return self.values.reshape(-1)[self.nodes(cells)]

    def slopes(self, cells: Array) -> Array:
        """The size of the mean change of V across each cell, (k, n)."""
        return np.abs(self.corner_values(cells) @ (2 * self._vertices - 1)) / 2 ** (self.n - 1)

    def touching(self, nodes: Array) -> Array:
        """Which cells have one of the marked `nodes`. Both have the shape of `values`."""
        for axis in range(self.n):
            along = np.moveaxis(nodes, axis, 0)
            cells = np.zeros_like(along)
            cells[:-1] = along[:-1] | along[1:]
            nodes = np.moveaxis(cells, 0, axis)
        return nodes

    def crossings(self, cells: Array, low: Array, size: float, parts: int) -> tuple[Array, Array]:
        """Where V = 0 on the lines of a lattice, as rows of `cells` in order and shares (k, n).

        In each cell the lattice divides a cube, from the shares `low` and of side `size`.
        """
        lattice = np.indices((parts + 1,) * self.n).reshape(self.n, -1).T
        a, b = np.nonzero(np.triu(np.abs(lattice[:, None] - lattice).sum(axis=2) == 1))
        in_cell = weights(low[:, None] + size * self._vertices)
        cube = np.einsum("cvw,cw->cv", in_cell, self.corner_values(cells))
        values = cube @ weights(lattice / parts).T
        rows, lines = np.nonzero((values >= 0)[:, a] != (values >= 0)[:, b])
        a, b = a[lines], b[lines]
        along = values[rows, a] / (values[rows, a] - values[rows, b])
        points = lattice[a] + along[:, None] * (lattice[b] - lattice[a])
        return rows, low[rows] + size / parts * points


def weights(shares: Array) -> Array:
    """Of a cell's nodes, (..., 2ⁿ), in V at `shares` (..., n). They fade out beyond the cell."""
    result = np.ones((*shares.shape[:-1], 1))
    for share in np.moveaxis(shares, -1, 0):
        pair = np.maximum(1 - np.abs(share[..., None] - [0.0, 1.0]), 0.0)
        result = result[..., None] * pair[..., None, :]
        result = result.reshape(*share.shape, 2 * result.shape[-2])
    return result
