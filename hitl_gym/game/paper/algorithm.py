"""The game paper's Algorithm 1, from the ladders to the machine's answer to the modelled human."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.critic import SolveStatus
from hitl_gym.game.game import Game, quadratic_form
from hitl_gym.game.ladder import Ladder, level_errors, level_probabilities, solve_ladder
from hitl_gym.game.paper.critic import as_start
from hitl_gym.game.paper.integration import integrate
from hitl_gym.game.problem import ControlProblem, Policy
from hitl_gym.game.solve import Solution, solve_game
from hitl_gym.support.checks import Array, as_count, as_positive

_DURATION = 10.0  # seconds
# No quadratic is the true value, so W depends on where the stack's states fall. With 50 of them it
# varies threefold from seed to seed, and some levels of a ladder diverge.
_STACK = 1000


class Path(NamedTuple):
    times: Array  # (k,), closer together where the state moves fast
    states: Array  # (k, n)
    inputs: Array  # (k, m): the human's, then the machine's
    cost: float


class Outcome(NamedTuple):
    ladder: Ladder
    interactions: list[Path]  # of the human with each of the machine's levels, from 0 up
    errors: Array  # (interactions, levels): r^k of the human's levels from 1 up
    probabilities: Array  # σ^k of those levels, as a mean over the interactions
    solution: Solution  # the machine's answer to the mean of that human

    @property
    def unconverged(self) -> dict[str, SolveStatus]:
        """How each critic ended that did not converge, by its name."""
        critics = {"the optimum": self.ladder.optimum, "the machine's answer": self.solution}
        for player, rungs in (("human", self.ladder.human), ("machine", self.ladder.machine)):
            critics |= {f"the {player}'s level {k}": rung for k, rung in enumerate(rungs)}
        return {name: one.status for name, one in critics.items() if not one.converged}


def algorithm_1(
    game: Game,
    start: ArrayLike,
    levels: int = 5,
    temperature: float = 1.0,
    *,
    human: Policy | None = None,
    seed: int = 0,
    **options: Any,
) -> Outcome:
    """Learn both ladders, weigh the human's levels, and learn the machine's answer to them.

    Every critic is the paper's, and drives the model from `start` as it learns. `options` are
    those of `PaperCritic.fit`, with a stack of 1,000. The levels are weighed as the `human`, by
    default the optimal one, interacts with each of the machine's levels from `start`.
    """
    options = {"stack": _STACK} | options | {"start": start, "seed": seed}
    ladder = solve_ladder(game, as_count(levels, "levels"), "paper", **options)
    split, policies = game.plant.n_human, [rung.critic.inputs for rung in ladder.human[1:]]
    beside = ControlProblem(game, human or (lambda x: ladder.optimum.critic.inputs(x)[:, :split]))
    interactions = [_run(beside, rung.critic.inputs, start, _DURATION) for rung in ladder.machine]
    errors = np.array([_errors_along(path, policies, split) for path in interactions])
    probabilities = np.mean([level_probabilities(r, temperature) for r in errors], axis=0)
    answer = solve_game(
        game, "paper", human=partial(_mean_input, policies, probabilities), **options
    )
    return Outcome(ladder, interactions, errors, probabilities, answer)


def follow(solution: Solution, start: ArrayLike, duration: float = _DURATION) -> Path:
    """The closed loop in continuous time, with no input held, as the paper runs it.

    It ends early if the state leaves the game's safe set or runs away.
    """
    game, critic = solution.game, solution.critic
    advice = "run it with hitl_gym.game.closed_loop.play"
    if game.discrete:
        raise ValueError(f"this game is in discrete time; {advice}")
    game.plant.refuse_delay("a closed loop with no input held", advice)
    return _run(critic.problem, critic.inputs, start, as_positive(duration, "duration"))


def _run(problem: ControlProblem, policy: Policy, start: ArrayLike, duration: float) -> Path:
    """The path on which `policy` gives the problem's free inputs."""
    game = problem.game

    def inputs(x: Array) -> Array:
        return problem.all_inputs(x, policy(x))

    def derivative(both: Array) -> Array:
        x = both[None, :-1]
        u, (drift, gain) = inputs(x)[0], game.motion.affine(x)
        cost = game.cost_at(x) + quadratic_form(problem.all_effort.weight, u)
        return np.append(drift + gain @ u, cost)

    times, values, _ = integrate(
        derivative,
        np.append(as_start(game, start), 0.0),
        (0.0, duration),
        lambda both: not game.barrier.inside(both[:-1]),
    )
    return Path(times, values[:, :-1], inputs(values[:, :-1]), float(values[-1, -1]))


def _errors_along(path: Path, policies: Sequence[Policy], split: int) -> Array:
    """r^k of (30) over one interaction, whose first `split` inputs are the human's."""
    predicted, gaps = [policy(path.states)[:, None] for policy in policies], np.diff(path.times)
    trapezoid = (np.append(gaps, 0.0) + np.append(0.0, gaps)) / 2
    return level_errors(path.inputs[:, None, :split], predicted, trapezoid)


def _mean_input(policies: Sequence[Policy], probabilities: Array, x: Array) -> Array:
    return np.tensordot(probabilities, [policy(x) for policy in policies], 1)
