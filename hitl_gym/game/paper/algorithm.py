"""The game paper's Algorithm 1, from the ladders to the machine's answer to the modelled human."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.game import Game, quadratic_form
from hitl_gym.game.ladder import Ladder, level_errors, level_probabilities, solve_ladder
from hitl_gym.game.paper.integration import integrate
from hitl_gym.game.problem import Policy
from hitl_gym.game.solve import Solution, solve_game
from hitl_gym.support.checks import Array, as_array, as_count, as_positive


class Path(NamedTuple):
    times: Array  # (k,), closer together where the state moves fast
    states: Array  # (k, n)
    inputs: Array  # (k, m): the human's, then the machine's
    cost: float


class Outcome(NamedTuple):
    ladder: Ladder
    errors: Array  # r^k of the human's levels from 1 up
    probabilities: Array  # σ^k of the same
    solution: Solution  # the machine's answer to the mean of that human


def algorithm_1(
    game: Game,
    start: ArrayLike,
    levels: int = 5,
    temperature: float = 1.0,
    *,
    seed: int = 0,
    **options: Any,
) -> Outcome:
    """Learn both ladders, weigh the human's levels, and learn the machine's answer to them.

    Every critic is the paper's, and drives the model from `start` as it learns. `options` are
    those of `PaperCritic.fit`.
    """
    options |= {"start": start, "seed": seed}
    ladder = solve_ladder(game, as_count(levels, "levels"), "paper", **options)
    policies = [rung.critic.inputs for rung in ladder.human[1:]]
    optimum: Any = ladder.optimum.critic
    x, times = optimum.path, optimum.times[: len(optimum.path)]
    measured = optimum.inputs(x)[:, None, : game.plant.n_human]
    predicted = [policy(x)[:, None] for policy in policies]
    errors = level_errors(measured, predicted, np.diff(times, append=times[-1]))
    probabilities = level_probabilities(errors, temperature)
    human = partial(_mean_input, policies, probabilities)
    return Outcome(ladder, errors, probabilities, solve_game(game, "paper", human=human, **options))


def follow(solution: Solution, start: ArrayLike, duration: float = 10.0) -> Path:
    """The closed loop in continuous time, with no input held, as the paper runs it.

    It ends early if the state leaves the game's safe set or runs away.
    """
    game, critic, problem = solution.game, solution.critic, solution.critic.problem
    if game.discrete:
        raise ValueError(
            "this game is in discrete time; run it with hitl_gym.game.closed_loop.play"
        )

    def inputs(x: Array) -> Array:
        return problem.all_inputs(x, critic.inputs(x))

    def derivative(both: Array) -> Array:
        x = both[None, :-1]
        u, (drift, gain) = inputs(x)[0], game.motion.affine(x)
        cost = game.cost_at(x) + quadratic_form(problem.all_effort.weight, u)
        return np.append(drift + gain @ u, cost)

    first = as_array(start, "start", (game.plant.n_states,))
    game.barrier.transform(first)
    times, values, _ = integrate(
        derivative,
        np.append(first, 0.0),
        (0.0, as_positive(duration, "duration")),
        lambda both: not game.barrier.inside(both[:-1]),
    )
    return Path(times, values[:, :-1], inputs(values[:, :-1]), float(values[-1, -1]))


def _mean_input(policies: Sequence[Policy], probabilities: Array, x: Array) -> Array:
    return np.tensordot(probabilities, [policy(x) for policy in policies], 1)
