"""A game's cost and its barrier coordinates, as stages of a simulation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hitl_gym.game.game import Game
from hitl_gym.geometry.barrier import Barrier, BarrierModel, transform_columns
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.circle import wrap_states
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, inlined, kernel, stage


@dataclass(frozen=True)
class GameReward:
    """Minus the game's cost over the step.

    In continuous time the state's cost is integrated by Simpson's rule, or by the trapezoidal rule
    if no substep ends halfway. In discrete time it is that of the state before the step.
    """

    game: Game

    def __call__(self, batch: Batch) -> Stage:
        inputs = (batch.human_input, batch.machine_input)
        return self._bind(batch.previous_state, batch.path, *inputs, batch.reward)

    def cost(self, x: Array, path: Array, inputs: Array) -> Array:
        """The cost (k,) of steps from x (k, n) along `path` (substeps, n, k), for inputs (k, m)."""
        split, reward, columns = self.game.plant.n_human, np.empty(len(x)), inputs.T.copy()
        self._bind(x.T.copy(), path, columns[:split], columns[split:], reward)()
        return -reward

    def _bind(
        self, start: Array, path: Array, human: Array, machine: Array, reward: Array
    ) -> Stage:
        game, substeps = self.game, len(path)
        duration = 1.0 if game.discrete else game.plant.dt
        shares = (1 / 2, 0, 1 / 2) if substeps % 2 else (1 / 6, 4 / 6, 1 / 6)
        return stage(
            _subtract_cost,
            game.coordinates.model,
            (game.Q.copy(), duration * np.array((1.0, 0.0, 0.0) if game.discrete else shares)),
            (start, path, np.zeros((len(game.Q), len(reward)))),
            (game.centres, np.zeros_like(start)) if game.plant.angles else None,
            (duration * game.R_human, human),
            (duration * game.R_machine, machine),
            reward,
        )


@dataclass(frozen=True)
class BarrierObserver:
    """Keeps the batch's array "barrier" at s = b(state)."""

    barrier: Barrier

    def __call__(self, batch: Batch) -> Stage:
        out = batch.memory(self.barrier.dimension, "barrier")
        return stage(transform_columns, self.barrier.model, batch.state, out)


@inlined
def _subtract_form(factor: float, matrix: Array, rows: Array, reward: Array) -> None:
    if len(reward) == 1:  # compiled with no loop over the copies, which is twice as quick
        _subtract_terms(factor, matrix, rows, reward, np.int64(1))
    else:
        _subtract_terms(factor, matrix, rows, reward, len(reward))


@inlined
def _subtract_terms(factor: float, matrix: Array, rows: Array, reward: Array, count: Any) -> None:
    for a in range(len(rows)):
        for b in range(len(rows)):
            weight = factor * matrix[a, b]
            if weight != 0.0:
                for i in range(count):
                    reward[i] -= weight * rows[a, i] * rows[b, i]


@kernel
def _subtract_cost(
    coordinates: BarrierModel,
    weights: tuple[Array, Array],
    states: tuple[Array, Array, Array],
    circle: tuple[Array, Array] | None,
    human: tuple[Array, Array],
    machine: tuple[Array, Array],
    reward: Array,
) -> None:
    (Q, shares), (previous, path, z) = weights, states
    for i in range(len(reward)):
        reward[i] = 0.0
    for k in range(3):
        if shares[k] != 0.0:
            x = previous if k == 0 else path[k * len(path) // 2 - 1]
            if circle is not None:
                wrap_states(circle[0], x, circle[1])
                x = circle[1]
            transform_columns(coordinates, x, z)
            _subtract_form(shares[k], Q, z, reward)
    for R, inputs in (human, machine):
        _subtract_form(1.0, R, inputs, reward)
