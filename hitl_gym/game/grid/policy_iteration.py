"""Policy iteration on one grid, and on a sequence of them from coarse to fine."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hitl_gym.game.grid.axes import points_of
from hitl_gym.game.grid.bellman import Bellman
from hitl_gym.game.grid.interpolation import refine
from hitl_gym.game.grid.policy_evaluation import relax, sweep_orders
from hitl_gym.game.grid.upwind import Upwind
from hitl_gym.game.grid.value import Quadratic, at_origin
from hitl_gym.game.problem import ControlProblem
from hitl_gym.support.checks import Array

_TOLERANCE = 1e-3
_SHARPENINGS = 7


class PolicyIteration:
    """The `factor` w of V = q·w on `axes`, and the `policy` at the nodes, improved in turn.

    `guess` is (1 + m, nodes): log w and the inputs. `discount` is a rate for each unit of time.
    `ceiling` is the largest w, which stands for leaving the safe set or never coming to rest.
    """

    def __init__(
        self,
        problem: ControlProblem,
        quadratic: Quadratic,
        discount: float,
        ceiling: float,
        axes: Array,
        guess: Array,
    ) -> None:
        game, x = problem.game, points_of(axes)
        terms = problem.terms(x)
        # A node where the dynamics are not defined is as bad as one outside the safe set.
        sound = np.isfinite(terms.drift.sum(axis=1) + terms.gain.sum(axis=(1, 2)))
        terms.drift[~sound], terms.gain[~sound] = 0.0, 0.0
        inside, resting = game.barrier.inside(x) & sound, quadratic.at(x) == 0
        self.axes, self.ceiling, self.iterations = axes, ceiling, 0
        self.factor = np.where(resting, 1.0, np.where(inside, np.exp(guess[0]), ceiling))
        self.policy = problem.effort.clip(guess[1:].T)
        self._unknown, self._orders = inside & ~resting, sweep_orders(*axes.shape)
        scheme = Bellman if game.discrete else Upwind
        self._scheme = scheme(problem, terms, quadratic, discount, axes)

    def sharpen(self) -> None:
        """Move on to second order in continuous time. Each correction needs the last one's w."""
        if isinstance(self._scheme, Upwind):
            for _ in range(_SHARPENINGS - 1):
                self._scheme.sharpen(self.factor)
                self.settle(1)
            self._scheme.sharpen(self.factor)

    def settle(self, iterations: int) -> None:
        """Iterate until the change of w is below the tolerance."""
        for _ in range(iterations):
            before = self.factor.copy()
            equations = self._scheme.improve(self.factor, self.policy)
            relax(
                equations, self._unknown, self._orders, _TOLERANCE / 30, self.ceiling, self.factor
            )
            # Changes count less on the slope up to the ceiling.
            slack = (1 + np.minimum(self.factor, before) / (self.ceiling / 100)) ** 2
            self.iterations += 1
            if (np.abs(np.log(self.factor / before)) / slack).max() < _TOLERANCE:
                return


class Table(NamedTuple):
    """V = q·w on the finest grid."""

    quadratic: Quadratic
    axes: Array
    factor: Array
    change: Array  # in log w at each node, from the grid before: an estimate of its error
    ceiling: float
    iterations: int


def coarse_to_fine(
    problem: ControlProblem, grids: Sequence[Array], ceiling: float, iterations: int
) -> Table:
    """Solve on each of the `grids` from the one before, settling in at most `iterations`."""
    (quadratic, K, discount), solver, total = at_origin(problem), None, 0
    for place, axes in enumerate(grids):
        if solver is None:
            x = points_of(axes)
            guess = np.vstack([np.zeros(len(x)), -K @ x.T])
        else:
            guess = refine(solver.axes, np.vstack([np.log(solver.factor), solver.policy.T]), axes)
        solver = PolicyIteration(problem, quadratic, discount, ceiling, axes, guess)
        # The last two grids are of second order, and the last starts from the other's answer.
        if place < len(grids) - 1 or len(grids) == 1:
            solver.settle(iterations)
        if place >= len(grids) - 2:
            solver.sharpen()
            solver.settle(iterations)
        total += solver.iterations
    assert solver is not None
    change = np.abs(np.log(solver.factor) - guess[0])
    return Table(quadratic, solver.axes, solver.factor, change, ceiling, total)
