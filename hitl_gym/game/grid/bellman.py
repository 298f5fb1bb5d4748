"""Policy improvement in discrete time, where Bellman's equation is V(x) = r + e^(−ρ)·V(x⁺)."""

import numpy as np

from hitl_gym.game.game import quadratic_form
from hitl_gym.game.grid.axes import points_of
from hitl_gym.game.grid.interpolation import find_corners
from hitl_gym.game.grid.policy_evaluation import Equations
from hitl_gym.game.grid.step_search import Landing, best_inputs
from hitl_gym.game.grid.value import Quadratic, evaluate, surface_of
from hitl_gym.game.problem import ControlProblem, Terms
from hitl_gym.support.checks import Array

_ROUNDS = 4  # of the search, which goes on at the next iteration


class Bellman:
    """The scheme on one grid."""

    def __init__(
        self,
        problem: ControlProblem,
        terms: Terms,
        quadratic: Quadratic,
        discount: float,
        axes: Array,
    ) -> None:
        self.problem, self.terms, self.quadratic, self.axes = problem, terms, quadratic, axes
        self._carried, self._q = np.exp(-discount), quadratic.at(points_of(axes))

    def improve(self, factor: Array, policy: Array) -> Equations:
        """Improve `policy` (nodes, m) in place, and give the equations of its cost."""
        game, effort, (drift, gain, cost) = self.problem.game, self.problem.effort, self.terms
        surface = surface_of(self.quadratic, self.axes, factor)
        policy[:], safe = best_inputs(
            Landing.of(game, surface), effort, drift, gain, policy, _ROUNDS
        )
        ends = game.plant.state_limits.clip(drift + np.einsum("knm,km->kn", gain, policy))
        ends, shape = np.ascontiguousarray(game.wrap(ends)), (1 << len(self.axes), len(factor))
        corners, weights = np.empty(shape, np.uint32), np.empty(shape)
        find_corners(surface.axes, ends, np.empty(len(self.axes)), corners, weights)
        # log w is interpolated. Its tangent in w lies above it, as a policy's cost does.
        weights *= self._carried * evaluate(surface, ends) / factor.take(corners)
        own = weights * (corners == np.arange(len(factor), dtype=np.uint32))
        diagonal = safe * (self._q - own.sum(axis=0))
        return Equations(
            diagonal, cost + quadratic_form(effort.weight, policy), corners, weights - own
        )
