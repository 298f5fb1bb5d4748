"""Level-k reasoning: each level is the best response to the other player's level below."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.closed_loop import play
from hitl_gym.game.game import Game
from hitl_gym.game.problem import NO_RESPONSE, ControlProblem, Policy
from hitl_gym.game.solve import Solution, best_critic, solve_game
from hitl_gym.support.checks import Array, as_count, as_positive
from hitl_gym.support.limits import MAX_GAME_NUMBERS, MAX_LEVEL

_STEPS = 400  # over which a level is compared with the optimum


@dataclass(frozen=True)
class Ladder:
    """`human[k]` and `machine[k]` are each player's level k. Level 0 acts as if it were alone."""

    human: tuple[Solution, ...]
    machine: tuple[Solution, ...]
    optimum: Solution

    @property
    def converged(self) -> bool:
        return all(rung.converged for rung in (*self.human, *self.machine, self.optimum))

    def errors(self, starts: ArrayLike | None = None) -> Array:
        """Each human level's `level_errors` along the optimal paths from `starts`, (levels,).

        By default the starts are one unit of barrier coordinate out along each axis.
        """
        game = self.optimum.game
        if starts is None:
            units = np.eye(game.barrier.dimension)
            starts = game.barrier.inverse(np.vstack([units, -units]))
        paths = play(game, self.optimum.inputs, starts, _STEPS)
        x, measured = paths.states[:-1], paths.human
        return level_errors(measured, [rung.human_input(x) for rung in self.human], game.plant.dt)


def solve_ladder(
    game: Game, levels: int = 5, critic: str | None = None, *, seed: int = 0, **options: Any
) -> Ladder:
    """Both players' levels 0 to `levels`, each a `Solution`. Other arguments are `solve_game`'s."""
    top = as_count(levels, "levels", 0, MAX_LEVEL)
    if isinstance(game, Game) and isinstance(nodes := options.get("nodes"), Integral):
        n = game.plant.n_states
        numbers = (2 * top + 3) * int(nodes) ** n * (2 + n)
        as_count(numbers, "the number of entries for these levels and nodes", 0, MAX_GAME_NUMBERS)
    if isinstance(game, Game):
        game.plant.refuse_delay(*NO_RESPONSE)
    optimum = solve_game(game, critic, seed=seed, **options)
    solve = partial(
        solve_game, game, critic or best_critic(ControlProblem(game)), seed=seed, **options
    )
    below_human: Policy = partial(_absent, game.plant.n_human)
    below_machine: Policy = partial(_absent, game.plant.n_machine)
    human, machine = [], []
    for _ in range(top + 1):
        human.append(solve(machine=below_machine))
        machine.append(solve(human=below_human))
        below_human, below_machine = human[-1].critic.inputs, machine[-1].critic.inputs
    return Ladder(tuple(human), tuple(machine), optimum)


def level_errors(measured: Array, predicted: ArrayLike, dt: float | Array) -> Array:
    """r^k = ∫‖U_h − u_h^k‖dt for each level, as a mean over paths.

    `measured` is (steps, paths, m), `predicted` is one such array for each level, and `dt` is one
    number or (steps,).
    """
    distances = np.linalg.norm(measured - np.asarray(predicted), axis=-1).mean(axis=2)
    return (distances * dt).sum(axis=1)


def level_probabilities(errors: Array, temperature: float = 1.0) -> Array:
    """σ^k = softmax(−r^k / temperature)."""
    weights = np.exp((errors.min() - errors) / as_positive(temperature, "temperature"))
    return weights / weights.sum()


def _absent(size: int, x: Array) -> Array:
    return np.zeros((len(x), size))
