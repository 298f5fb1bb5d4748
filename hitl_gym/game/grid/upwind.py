"""Policy improvement in continuous time, by upwind differences of the factor w in V = q·w.

At a node the Hamilton-Jacobi-Bellman equation is 0 = r − ρqw + w∇qᵀẋ + q∇wᵀẋ. Each component of
∇w is taken towards the neighbour that ẋ points to, which keeps every weight positive. Arrays here
have the nodes last, and a first axis of length 2 is the side: below, then above.
"""

import itertools

import numpy as np

from hitl_gym.game.greedy import Effort, greedy_inputs
from hitl_gym.game.grid.axes import points_of
from hitl_gym.game.grid.policy_evaluation import Equations
from hitl_gym.game.grid.value import Quadratic
from hitl_gym.game.problem import ControlProblem, Terms
from hitl_gym.support.checks import Array

_BLOCK = 4096  # nodes whose temporary arrays stay in the processor's cache


class Upwind:
    """The scheme on one grid. It is of first order until `sharpen` is called."""

    def __init__(
        self,
        problem: ControlProblem,
        terms: Terms,
        quadratic: Quadratic,
        discount: float,
        axes: Array,
    ) -> None:
        (n, nodes), x, limits = axes.shape, points_of(axes), problem.game.plant.state_limits
        self.effort, self.terms, self.axes, self.discount = problem.effort, terms, axes, discount
        self._q = quadratic.at(x)
        indices = np.arange(nodes**n, dtype=np.uint32).reshape((nodes,) * n)
        beside = [np.clip(np.arange(nodes) + side, 0, nodes - 1) for side in (-1, 1)]
        neighbours = [[indices.take(b, k).ravel() for k in range(n)] for b in beside]
        self._neighbours: Array = np.array(neighbours)
        # A state that rests against a limit does not move towards it.
        passable = np.array([(x > limits.low).T, (x < limits.high).T])
        gaps = points_of(np.diff(axes, prepend=np.inf)).T, points_of(np.diff(axes, append=np.inf)).T
        # On each side, ∇V = w·slope + reach·(the neighbour's w − w).
        self._slope = passable * (2 * quadratic.P @ x.T)
        self._plain = self._reach = passable * self._q / np.array([-gaps[0], gaps[1]])
        # An axis that goes round has one place at both ends. V is continuous there, and q is not.
        for k in np.flatnonzero(problem.game.turning):
            for side, (end, same, beyond) in enumerate([(0, -1, -2), (-1, 0, 1)]):
                at, near = indices.take(end, k).ravel(), indices.take(beyond, k).ravel()
                gap, self._neighbours[side, k, at] = axes[k, beyond] - axes[k, same], near
                self._slope[side, k, at] = (self._q[near] - self._q[at]) / gap
                self._plain[side, k, at] = self._q[near] / gap

    def sharpen(self, factor: Array) -> None:
        """Correct the differences to second order, given the w that they will be taken of.

        The correction is made in log w, with the smaller of the two curvatures that flank a cell,
        which keeps the cliff at the edge of the savable states from bleeding into them. It only
        scales the difference, so the weights stay positive.
        """
        nodes = self.axes.shape[1]
        height, self._reach = np.log(factor), self._plain.copy()
        for k, axis in enumerate(self.axes):
            shape, gap = (nodes**k, nodes, -1), np.diff(axis)[:, None]
            rise = np.diff(height.reshape(shape), axis=1)
            rise[rise == 0] = 1e-300
            slope = rise / gap
            curvature = np.diff(slope, axis=1) / (gap[1:] + gap[:-1])
            before, after = curvature[:, :-1], curvature[:, 1:]
            bend = np.zeros_like(rise)
            bend[:, 1:-1] = np.clip(0.0, np.minimum(before, after), np.maximum(before, after))
            with np.errstate(over="ignore"):
                bend *= gap / slope
            share = rise / np.expm1(rise)
            below, above = (side.reshape(shape) for side in self._reach[:, k])
            below[:, 1:] *= (share + rise) * np.clip(1 + bend, 0.25, 2.0)
            above[:, :-1] *= share * np.clip(1 - bend, 0.25, 2.0)

    def improve(self, factor: Array, policy: Array) -> Equations:
        """Improve `policy` (nodes, m) in place, and give the equations of its cost."""
        n, count = len(self.axes), len(factor)
        diagonal, cost = np.empty((2, count))
        neighbours, weights = np.empty((n, count), np.uint32), np.empty((n, count))
        for first in range(0, count, _BLOCK):
            at = slice(first, first + _BLOCK)
            w, near, reach = factor[at], self._neighbours[..., at], self._reach[..., at]
            drift, gain = self.terms.drift[at].T, self.terms.gain[at].transpose(1, 2, 0)
            slope = self._slope[..., at]
            slopes = w * slope + reach * (factor.take(near) - w)
            rate, spent = _lower(self.effort, drift, gain, slopes, policy[at].T)
            neighbours[:, at] = np.where(rate > 0, near[1], near[0])
            weights[:, at] = _along(rate, reach)
            leaving = (weights[:, at] - _along(rate, slope)).sum(axis=0)
            diagonal[at] = self.discount * self._q[at] + leaving
            cost[at] = self.terms.cost[at] + spent
        return Equations(diagonal, cost, neighbours, weights)


def _along(rate: Array, sides: Array) -> Array:
    """Each component of ẋ, times that of `sides` which it points to."""
    return rate * np.where(rate > 0, sides[1], sides[0])


def hamiltonian(
    effort: Effort, drift: Array, gain: Array, slopes: Array, u: Array
) -> tuple[Array, Array, Array]:
    """uᵀRu + ∇Vᵀẋ with the one-sided ∇V `slopes` (2, n, k), and the ẋ and uᵀRu in it."""
    rate = drift + np.einsum("nmk,mk->nk", gain, u)
    spent = np.einsum("mk,mk->k", effort.weight @ u, u)
    return spent + _along(rate, slopes).sum(axis=0), rate, spent


def _lower(
    effort: Effort, drift: Array, gain: Array, slopes: Array, best: Array
) -> tuple[Array, Array]:
    """Lower the `hamiltonian` from the inputs `best` (m, k), in place. Gives their ẋ and uᵀRu.

    It is piecewise quadratic. The candidates are each piece's minimum, and the creases between
    successive candidates, where a component of ẋ is zero.
    """
    least, last_rate, _ = hamiltonian(effort, drift, gain, slopes, best)
    last, states = best.copy(), np.arange(len(drift))
    for sides in itertools.product(*([0, 1] if row.any() else [0] for row in gain)):
        u = greedy_inputs(effort, gain.transpose(2, 0, 1), slopes[sides, states].T).T
        height, rate, _ = hamiltonian(effort, drift, gain, slopes, u)
        best[:], least = np.where(height < least, u, best), np.fmin(height, least)
        for k, crossing in enumerate(rate * last_rate < 0):
            if len(at := crossing.nonzero()[0]):
                share = rate[k, at] / (rate[k, at] - last_rate[k, at])
                crease = u[:, at] + share * (last[:, at] - u[:, at])
                there = drift[:, at], gain[..., at], slopes[..., at]
                height = hamiltonian(effort, *there, crease)[0]
                lower = height < least[at]
                best[:, at[lower]], least[at[lower]] = crease[:, lower], height[lower]
        last, last_rate = u, rate
    return hamiltonian(effort, drift, gain, slopes, best)[1:]
