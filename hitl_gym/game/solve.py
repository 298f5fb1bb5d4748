"""Solve a game, or one player's best response to the other, with a critic chosen by name."""

import inspect
import warnings
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.check import AGREEMENT, payments
from hitl_gym.game.critic import Critic, Region, SolveStatus, everywhere, in_blocks, nowhere
from hitl_gym.game.delay import Arrival, Pending, after_delay, pull_back, with_pending
from hitl_gym.game.game import Game
from hitl_gym.game.problem import ControlProblem, Policy
from hitl_gym.plants.integrator import LARGEST_STATE
from hitl_gym.support.checks import Array, as_choice, as_count

# Named, not imported: a critic's libraries load only when it is used.
CRITICS = {
    "grid": "hitl_gym.game.grid.critic:GridCritic",
    "riccati": "hitl_gym.game.riccati:RiccatiCritic",
    "paper": "hitl_gym.game.paper.critic:PaperCritic",
    "neural": "hitl_gym.game.neural.critic:NeuralCritic",
}
GRID_STATES = 3
_SPENT = 1e-4  # outside its region V may be a hundredth of the truth, so paths go on for long


@dataclass(frozen=True)
class Solution:
    """A critic and how its fit went. States are the plant's: one (n,), or a stack (..., n).

    On a plant with a delay, `pending` is the human's and the machine's commands on their way, each
    (..., delay, inputs) with the oldest first.
    """

    critic: Critic
    status: SolveStatus
    iterations: int
    residual: float
    region: Region = field(default=nowhere, repr=False)
    standing: Region = field(default=everywhere, repr=False)

    @property
    def game(self) -> Game:
        return self.critic.problem.game

    @property
    def converged(self) -> bool:
        return self.status is SolveStatus.CONVERGED

    def value(self, x: ArrayLike, pending: Pending = None) -> Any:
        """The cost to go: a float for one state, and otherwise (...,).

        At a state that is not `checked` it warns, and gives the cost of running the policy from
        there, which may be more than the optimum. It keeps the critic's own value in three cases:
        the policy leaves the safe set or runs away; the critic is "riccati" or "paper"; or the
        extra cost comes from holding the inputs for `dt`, which you can shorten. `critic.value(x)`,
        for states (k, n), is the critic's value with no check. By default nothing is `pending`.
        """
        shape, arrival = self._ahead(x, pending)
        values, agreed = self._checked_values(arrival)
        self._warn_of(agreed)
        return values.reshape(shape) if shape else float(values[0])

    def checked(self, x: ArrayLike, pending: Pending = None) -> Any:
        """Whether the policy stays safe and costs what the critic says: a bool for each state.

        The policy is simulated, which takes some milliseconds. Outside the `region` that the fit
        checked, its cost has to be within 5% of the value.
        """
        shape, arrival = self._ahead(x, pending)
        agreed = self._checked_values(arrival)[1]
        if self.game.constrained and agreed.any():  # the fit's paths can miss one that grazes
            agreed[agreed] = in_blocks(self._stays_safe, arrival.states[agreed])
        return agreed.reshape(shape) if shape else bool(agreed[0])

    def gradient(self, x: ArrayLike, pending: Pending = None) -> Array:
        """The critic's ∂V/∂x, (..., n). It warns where a state is not `checked`."""
        shape, arrival = self._ahead(x, pending)
        self._warn_of(self._checked_values(arrival)[1])
        slopes = in_blocks(self.critic.gradient, arrival.states)
        if self.game.plant.delay:
            slopes = pull_back(
                self.game, *with_pending(self.game, self._as_states(x), pending), slopes
            )
        return slopes.reshape(*shape, slopes.shape[1])

    def inputs(self, x: ArrayLike, pending: Pending = None) -> tuple[Array, Array]:
        """(u_human, u_machine), each (..., inputs) and within its limits, to hold for a step."""
        if pending is None:
            self.game.plant.refuse_delay(
                "a policy of the state alone", "pass pending=(human, machine), their last commands"
            )
        shape, (states, *_) = self._ahead(x, pending)
        both, split = in_blocks(self.critic.held_inputs, states), self.game.plant.n_human
        both = both.reshape(*shape, both.shape[1])
        return both[..., :split], both[..., split:]

    def human_input(self, x: ArrayLike, pending: Pending = None) -> Array:
        return self.inputs(x, pending)[0]

    def machine_input(self, x: ArrayLike, pending: Pending = None) -> Array:
        return self.inputs(x, pending)[1]

    def _as_states(self, x: ArrayLike) -> Array:
        return self.game.as_states(x).clip(-LARGEST_STATE, LARGEST_STATE)

    def _ahead(self, x: ArrayLike, pending: Pending) -> tuple[tuple[int, ...], Arrival]:
        """The stack's shape, and its states when a new command acts."""
        points = self._as_states(x)
        if pending is None and not self.game.plant.delay:
            return points.shape[:-1], Arrival(points.reshape(-1, points.shape[-1]), 0.0, True)
        return points.shape[:-1], after_delay(self.game, *with_pending(self.game, points, pending))

    def _checked_values(self, arrival: Arrival) -> tuple[Array, Array]:
        x = arrival.states
        values, agreed = in_blocks(self.critic.value, x), self.region(x)
        if not agreed.all():
            judged = in_blocks(self._played, x[~agreed])
            values[~agreed] = judged[:, 0]
            agreed[~agreed] = judged[:, 1] > 0
        return values + arrival.spent, agreed & arrival.safe

    def _played(self, x: Array) -> Array:
        """(k, 2): each state's value, and whether the critic's agrees with what is paid."""
        paths = payments(self.critic, x, _SPENT, self.region)
        agreed = paths.gaps <= AGREEMENT
        values = np.where(agreed | self.standing(x), paths.foreseen, paths.totals)
        return np.column_stack([values, agreed])

    def _stays_safe(self, x: Array) -> Array:
        return ~payments(self.critic, x).lost

    def _warn_of(self, agreed: Array) -> None:
        if not agreed.all():
            warnings.warn(
                f"from {np.count_nonzero(~agreed)} of {len(agreed)} states the policy is unsafe, "
                f"or pays over {AGREEMENT:.0%} more or less than its critic foresees. The result "
                "there may be far from the optimum's; solution.checked(x) tells which",
                stacklevel=3,
            )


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

    Look at the result's `status`. `critic` is one of these, and `options` go to its fit:

    - "grid" is the default for up to 3 states. `nodes` is the number on each axis, `scale` the
      typical size of a state without bounds, and `iterations` the most that are run.
    - "riccati" is xᵀPx of the linearisation, which ignores limits and bounds, with clipped inputs.
      It is the default where it is exact: on a `LinearPlant` with no limits, bounds or fixed
      player.
    - "neural" is the default for any other game past 3 states, and needs torch to fit. `region` is
      the box of starts to learn from: by default the safe set, and ±1 where that has no bound. It
      runs `rounds` (20) of policy iteration on two hidden layers of `width` (64). With `warm_start`
      (true) it starts from the Riccati solution, and `progress` shows a bar.
    - "paper" is the game paper's Wᵀφ(s), with the options `stack`, `weights`, `rate`, `duration`
      and `start`.

    A fixed player is a function from states (k, n) to inputs (k, m). `human` may also be any
    `Human`. The machine then answers their mean first input at each state, and so ignores their
    memory and the time. If that human does not rest at the origin, the total cost is infinite, and
    the grid critic discounts it over 20 time constants of the closed loop.

    Best responses, ladders and learning online refuse a plant with a delay, since their value
    depends on every pending command and not on one predicted state.
    """
    if not isinstance(game, Game):
        raise ValueError(f"game must be a Game, such as env.unwrapped.game; got {game!r:.60}")
    if hasattr(human, "mean_input"):
        human = partial(human.mean_input, game.plant)
    for name, policy in (("human", human), ("machine", machine)):
        if policy is not None and not callable(policy):
            raise ValueError(f"{name} must be a function from states to inputs; got {policy!r:.60}")
    problem = ControlProblem(game, human, machine)
    fit = critic_class(best_critic(problem) if critic is None else critic).fit
    accepted = list(inspect.signature(fit).parameters)[2:]
    if unknown := [name for name in options if name not in accepted]:
        raise ValueError(f"this critic has no option {unknown[0]!r}; its options are {accepted}")
    fitted, report = fit(problem, as_count(seed, "seed", 0), **options)
    return Solution(fitted, *report)


def critic_class(name: str) -> type[Critic]:
    return resolve_name(CRITICS[as_choice(name, "critic", CRITICS)])


def best_critic(problem: ControlProblem) -> str:
    """Riccati's where it is exact, a grid up to three states, and a network beyond."""
    if problem.linear_quadratic:
        return "riccati"
    return "grid" if problem.game.plant.n_states <= GRID_STATES else "neural"
