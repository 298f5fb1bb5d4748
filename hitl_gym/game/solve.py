"""Solve a game, or one player's best response to the other, with a critic chosen by name."""

import inspect
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.critic import Critic, SolveStatus, in_blocks
from hitl_gym.game.game import Game
from hitl_gym.game.problem import Policy, Problem
from hitl_gym.plants.integrator import LARGEST_STATE
from hitl_gym.support.checks import Array, as_choice, as_count, as_points

# Named, not imported: a critic's libraries load only when it is used.
CRITICS = {
    "grid": "hitl_gym.game.grid.critic:GridCritic",
    "riccati": "hitl_gym.game.riccati:RiccatiCritic",
    "paper": "hitl_gym.game.paper.critic:PaperCritic",
    "neural": "hitl_gym.game.neural.critic:NeuralCritic",
}
GRID_STATES = 3


@dataclass(frozen=True)
class Solution:
    """A critic and how its fit went. States are the plant's: one (n,), or a stack (..., n)."""

    critic: Critic
    status: SolveStatus
    iterations: int
    residual: float

    @property
    def game(self) -> Game:
        return self.critic.problem.game

    @property
    def converged(self) -> bool:
        return self.status is SolveStatus.CONVERGED

    def value(self, x: ArrayLike) -> Any:
        """The cost to go: a float for one state, and otherwise (...,)."""
        shape, states = self._as_rows(x)
        values = in_blocks(self.critic.value, states)
        return values.reshape(shape) if shape else float(values[0])

    def gradient(self, x: ArrayLike) -> Array:
        """∂V/∂x, (..., n)."""
        shape, states = self._as_rows(x)
        return in_blocks(self.critic.gradient, states).reshape(*shape, states.shape[1])

    def inputs(self, x: ArrayLike) -> tuple[Array, Array]:
        """(u_human, u_machine), each (..., inputs) and within its limits, to hold for a step."""
        shape, states = self._as_rows(x)
        both, split = in_blocks(self.critic.held_inputs, states), self.game.plant.n_human
        both = both.reshape(*shape, both.shape[1])
        return both[..., :split], both[..., split:]

    def human_input(self, x: ArrayLike) -> Array:
        return self.inputs(x)[0]

    def machine_input(self, x: ArrayLike) -> Array:
        return self.inputs(x)[1]

    def _as_rows(self, x: ArrayLike) -> tuple[tuple[int, ...], Array]:
        points = as_points(x, "x", self.game.plant.n_states).clip(-LARGEST_STATE, LARGEST_STATE)
        return points.shape[:-1], points.reshape(-1, points.shape[-1])


def solve_game(
    game: Game,
    critic: str | None = None,
    *,
    human: Any = None,
    machine: Policy | None = None,
    seed: int = 0,
    **options: Any,
) -> Solution:
    """The cooperative optimum, or the best response to a fixed `human` or `machine`.

    A fixed player is a function from states (k, n) to inputs (k, m). `human` may also be any
    `Human`, whose mean input at each state is then answered. `critic` is one of `CRITICS`, by
    default the best for the game, and `options` go to its `fit`. Look at the result's `status`.
    """
    if not isinstance(game, Game):
        raise ValueError(f"game must be a Game, such as env.unwrapped.game; got {game!r:.60}")
    if hasattr(human, "mean_input"):
        human = partial(human.mean_input, game.plant)
    for name, policy in (("human", human), ("machine", machine)):
        if policy is not None and not callable(policy):
            raise ValueError(f"{name} must be a function from states to inputs; got {policy!r:.60}")
    problem = Problem(game, human, machine)
    fit = critic_class(best_critic(problem) if critic is None else critic).fit
    accepted = list(inspect.signature(fit).parameters)[2:]
    if unknown := [name for name in options if name not in accepted]:
        raise ValueError(f"this critic has no option {unknown[0]!r}; its options are {accepted}")
    fitted, report = fit(problem, as_count(seed, "seed", 0), **options)
    return Solution(fitted, *report)


def critic_class(name: str) -> type[Critic]:
    return resolve_name(CRITICS[as_choice(name, "critic", CRITICS)])


def best_critic(problem: Problem) -> str:
    """Riccati's where it is exact, a grid up to three states, and a network beyond."""
    game, plant = problem.game, problem.game.plant
    limits = (problem.effort.low, problem.effort.high, plant.state_limits.halfspaces()[1])
    bounded = game.constrained or np.isfinite(np.concatenate(limits)).any()
    if game.discrete and not bounded and problem.fixed_policy is None:
        return "riccati"
    return "grid" if plant.n_states <= GRID_STATES else "neural"
