"""Policy iteration on one grid."""

import numpy as np

from hitl_gym.game.grid.axes import points_of
from hitl_gym.game.grid.bellman import Bellman
from hitl_gym.game.grid.policy_evaluation import CEILING, relax, sweep_orders
from hitl_gym.game.grid.upwind import Upwind
from hitl_gym.game.grid.value import Quadratic
from hitl_gym.game.problem import Problem
from hitl_gym.support.checks import Array

TOLERANCE = 1e-3
_SHARPENINGS = 7


class PolicyIteration:
    """The `factor` w of V = q·w on `axes`, and the `policy` at the nodes, improved in turn.

    `guess` is (1 + m, nodes): log w and the inputs. `discount` is a rate for each unit of time.
    """

    def __init__(
        self, problem: Problem, quadratic: Quadratic, discount: float, axes: Array, guess: Array
    ) -> None:
        game, x = problem.game, points_of(axes)
        terms = problem.terms(x)
        # A node where the dynamics are not defined is as bad as one outside the safe set.
        sound = np.isfinite(terms.drift.sum(axis=1) + terms.gain.sum(axis=(1, 2)))
        terms.drift[~sound], terms.gain[~sound] = 0.0, 0.0
        inside, resting = game.barrier.inside(x) & sound, quadratic.at(x) == 0
        self.axes, self.iterations, self.change = axes, 0, 1.0
        self.factor = np.where(resting, 1.0, np.where(inside, np.exp(guess[0]), CEILING))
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
        """Iterate until the `change` of w is below the tolerance."""
        for _ in range(iterations):
            before = self.factor.copy()
            equations = self._scheme.improve(self.factor, self.policy)
            relax(equations, self._unknown, self._orders, TOLERANCE / 30, self.factor)
            # Changes count less on the slope up to the ceiling.
            slack = (1 + np.minimum(self.factor, before) / 10) ** 2
            self.change = float((np.abs(np.log(self.factor / before)) / slack).max())
            self.iterations += 1
            if self.change < TOLERANCE:
                return
