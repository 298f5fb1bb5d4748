"""Inputs that are held over a step, for a value function on a grid.

In continuous time that was solved with none held. Next to a bound its law changes faster than any
step, and holding it overshoots. There the input comes from looking one step ahead with the plant's
own integrator.
"""

import numpy as np

from hitl_gym.game.game import quadratic_form
from hitl_gym.game.greedy import Effort
from hitl_gym.game.grid.axes import points_of
from hitl_gym.game.grid.step_search import ROUNDS, Landing, best_inputs
from hitl_gym.game.grid.value import Quadratic, evaluate, surface_of
from hitl_gym.game.problem import ControlProblem
from hitl_gym.support.checks import Array

# A step overshoots if it costs more than V foresaw by these shares of its own cost and of V.
_OF_STEP, _OF_VALUE = 0.1, 0.001
_EDGE = 0.98  # past this share of the way to a bound, the grid's cells are too steep to judge by
_NUDGE = 1e-4  # of an input that costs 1


class Holder:
    """Values the end of a step at V, and in continuous time adds its half of the step's state cost,
    by the trapezoidal rule. States are (k, n), and inputs (k, m) are both players'."""

    def __init__(
        self, problem: ControlProblem, quadratic: Quadratic, axes: Array, factor: Array
    ) -> None:
        game, (weight, low, high) = problem.game, problem.all_effort
        if not game.discrete:
            x, weight = points_of(axes), game.plant.dt * weight
            factor = factor + game.plant.dt / 2 * game.cost_at(x) / quadratic.at(x).clip(1e-300)
        self.problem, self._effort = problem, Effort(weight, low, high)
        self._landing = Landing.of(game, surface_of(quadratic, axes, factor))
        self._nudges = _NUDGE / np.sqrt(weight.diagonal())

    def discrete_inputs(self, x: Array) -> Array:
        """The best free inputs, where a step is exactly affine in them."""
        drift, gain, _ = self.problem.terms(x)
        guess = np.zeros(gain.shape[::2])
        return best_inputs(self._landing, self.problem.effort, drift, gain, guess)[0]

    def steadied(self, x: Array, inputs: Array) -> Array:
        """`inputs`, changed in place where holding them nears a bound or is wasteful."""
        game = self.problem.game
        path = game.motion.paths(x, inputs)
        values = evaluate(self._landing.surface, np.concatenate([x, game.wrap(path[-1].T)]))
        spent = game.plant.dt * game.cost_at(x) + quadratic_form(self._effort.weight, inputs)
        rough = (1 - _OF_STEP) * spent + values[len(x) :] > (1 + _OF_VALUE) * values[: len(x)]
        rough |= (game.faces @ np.concatenate([x.T[None], path]) >= _EDGE).any(axis=(0, 1))
        if rough.any():
            inputs[rough] = self._look_ahead(x[rough], inputs[rough], self.problem.free)
        return inputs

    def answer(self, x: Array, human: Array) -> Array:
        """The machine's best input beside the `human`'s."""
        split, size = human.shape[1], self.problem.size
        inputs = np.zeros((len(x), size))
        inputs[:, :split] = human
        if not self.problem.game.discrete:
            return self._look_ahead(x, inputs, slice(split, size))[:, split:]
        drift, gain = self.problem.game.motion.affine(x)
        drift += np.einsum("knm,km->kn", gain, inputs)
        effort = self._effort.part(slice(split, size))
        return best_inputs(self._landing, effort, drift, gain[..., split:], inputs[:, split:])[0]

    def _look_ahead(self, x: Array, inputs: Array, free: slice) -> Array:
        """`inputs`, with the `free` columns changed in place to the best for one step."""
        game, effort, nudges = self.problem.game, self._effort.part(free), self._nudges[free]

        def improve(rows: Array | slice, substep: int, rounds: int) -> Array:
            """Search on the state after `substep`, taken as affine in the inputs."""
            both = inputs[rows]
            paths = game.motion.nudged_paths(x[rows], both, free, nudges)
            ends, u = paths[substep].transpose(2, 0, 1), both[:, free]
            gain = (ends[..., 1:] - ends[..., :1]) / nudges
            drift = ends[..., 0] - np.einsum("knm,km->kn", gain, u)
            inputs[rows, free] = best_inputs(self._landing, effort, drift, gain, u, rounds)[0]
            return paths[:-1, :, 0]

        improve(slice(None), -1, ROUNDS)
        # Next to a bound the path may leave the safe set and come back. No search: only move it in.
        leaving = (game.faces @ improve(slice(None), -1, ROUNDS)).max(axis=1, initial=0.0) >= 1
        for substep in leaving.any(axis=1).nonzero()[0].tolist():
            improve(leaving[substep], substep, 0)
        return inputs
