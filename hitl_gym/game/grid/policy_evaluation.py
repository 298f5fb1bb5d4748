"""The cost of one policy on a grid: a sparse linear system in the factor w, capped at a ceiling."""

from typing import NamedTuple

import numpy as np

from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import kernel


class Equations(NamedTuple):
    """diagonal·w = cost + Σ weights·w[neighbours], at each node.

    With no positive diagonal the policy feeds the state faster than it leaves the node.
    """

    diagonal: Array  # (nodes,)
    cost: Array  # (nodes,)
    neighbours: Array  # (links, nodes), of uint32
    weights: Array  # (links, nodes), none negative


@kernel
def relax(
    equations: Equations,
    unknown: Array,
    orders: Array,
    tolerance: float,
    ceiling: float,
    factor: Array,
) -> None:
    """Gauss-Seidel sweeps over the `unknown` nodes, in each of `orders` (k, nodes) and its reverse.

    Values travel against the flow, so a few sweeps in all directions carry them along a whole path.
    """
    (diagonal, cost, neighbours, weights), count, settled = equations, orders.shape[1], 0
    for sweep in range(16 * len(orders)):
        order, backwards = orders[sweep % len(orders)], sweep // len(orders) % 2
        settled += 1
        for place in range(count):
            i = order[np.uint64(count - 1 - place if backwards else place)]
            if unknown[i]:
                total, scale = cost[i], 1.0 / diagonal[i]
                for link in range(len(weights)):
                    total += weights[link, i] * factor[neighbours[link, i]]
                total *= scale
                total = max(total, 1e-12) if diagonal[i] > 0.0 and total < ceiling else ceiling
                settled *= abs(total - factor[i]) <= tolerance * total
                factor[i] = total
        if settled == 2:
            return


def sweep_orders(n: int, nodes: int) -> Array:
    """The orders that, with their reverses, cross the grid from each of its corners."""
    indices = np.arange(nodes**n, dtype=np.uint32).reshape((nodes,) * n)
    flips = [[k + 1 for k in range(n - 1) if which >> k & 1] for which in range(1 << (n - 1))]
    return np.array([np.flip(indices, tuple(flipped)).ravel() for flipped in flips])
