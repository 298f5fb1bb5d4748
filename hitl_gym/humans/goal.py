"""A human who wants one of several goals, and the belief about which."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numba import int64
from numpy.typing import ArrayLike

from hitl_gym.game.game import Game
from hitl_gym.game.problem import ControlProblem
from hitl_gym.game.riccati import RiccatiCritic
from hitl_gym.humans.base import Forecast, Human, InputChannel
from hitl_gym.humans.belief import Belief, as_distribution
from hitl_gym.humans.feedback import (
    Turns,
    as_deviations,
    as_gain,
    go_the_short_way,
    turns_of,
    whole_turns,
)
from hitl_gym.humans.normals import Normals, draw_row, normals_of
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.integrator import add_product
from hitl_gym.support.checks import Array, as_array, as_positive, by_name
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, in_order, kernel, stage
from hitl_gym.support.labels import unlabel
from hitl_gym.support.noise import uniform


class GoalHuman(Immutable, Human):
    """u = −gain·(x − g) + noise·ε, with ε ~ N(0, I), for a goal g drawn once an episode.

    `goals` (k, n) are states of rest, drawn with the weights `prior`, by default alike. The
    batch's array "goal", (k, batch), is 1 at the one drawn and 0 elsewhere. On a `LinearPlant` with
    a delay, a human who `anticipates` takes for x the state that the pending commands lead to.
    The plant's angles are steered the short way round.
    """

    def __init__(
        self,
        gain: ArrayLike,
        goals: ArrayLike,
        noise: ArrayLike,
        prior: ArrayLike | None = None,
        *,
        anticipates: bool = False,
    ) -> None:
        gain, self._gain_labels = unlabel(gain, "the human's gain")
        goals, self._goal_labels = unlabel(goals, "the human's goals")
        noise, self._noise_labels = unlabel(noise, "the human's noise")
        self.anticipates = bool(anticipates)
        self.gain = as_gain(gain, "gain")
        self.n_inputs, self.n_states = m, n = self.gain.shape
        self.goals = as_array(goals, "goals", (None, n))
        self.noise = as_deviations(noise, m)
        count = len(self.goals)
        self.prior = as_distribution(np.ones(count) if prior is None else prior, "prior", count)

    @classmethod
    def noisily_rational(
        cls, game: Game, goals: ArrayLike, rationality: float, prior: ArrayLike | None = None
    ) -> Self:
        """The human with p(u) ∝ exp(−rationality·Q(x − g, u)), in a game on a `LinearPlant`.

        Q is the cost to go if the machine plays its part of the optimum. It is quadratic in u, so
        u is Gaussian about the optimum, with covariance (2·rationality·(R_h + B_hᵀPB_h))⁻¹. Where
        that couples the inputs, each keeps its variance and they are drawn apart.
        """
        optimum, plant = team_optimum(game), game.plant
        B = game.dynamics(np.zeros(plant.n_states))[1]
        curvature = game.R_human + B.T @ optimum.P @ B
        covariance = np.linalg.inv(2 * as_positive(rationality, "rationality") * curvature)
        gain, noise = optimum.K[: plant.n_human], np.sqrt(np.diag(covariance))
        return cls(gain, by_name(goals, plant.states, "goals"), noise, prior, anticipates=True)

    def bind(self, seat: InputChannel) -> Stage:
        batch = seat.batch
        goal, draw = bind_goal(self.prior, batch)
        feedback, offsets, seen = self._law(batch, seat.names)
        deviations = self._noise_labels.arrange(self.noise, seat.names)
        noise = (deviations, normals_of(batch, len(seat.out)))
        law = np.hstack([feedback, offsets.T])
        stages = [draw, stage(_pursue, law, (*seen, goal), noise, seat.out)]
        if batch.plant.angles:
            turns = turns_of(batch.plant, *self._arranged(batch, seat.names))
            stages.append(stage(go_the_short_way, turns, batch.state, goal, seat.out))
        return in_order(*stages)

    def _arranged(self, batch: Batch, inputs: Sequence[str]) -> tuple[Array, Array]:
        """The gain and the goals, in the plant's order."""
        states = batch.plant.states
        gain = self._gain_labels.arrange(self.gain, states, inputs)
        return gain, self._goal_labels.arrange(self.goals, states)

    def _law(self, batch: Batch, inputs: Sequence[str]) -> tuple[Array, Array, tuple[Array, ...]]:
        """The feedback on the arrays that the human sees, each goal's input, and those arrays."""
        plant, (gain, goals) = batch.plant, self._arranged(batch, inputs)
        offsets = goals @ gain.T
        if not (self.anticipates and plant.delay):
            return -gain, offsets, (batch.state,)
        plant = plant.require("linear", "anticipating a delay", "give anticipates=False")
        # x after d steps is Aᵈx + Σ Aᵈ⁻¹⁻ʲ(B_h·h_j + B_m·m_j), with the oldest command first.
        whole, *later = (np.linalg.matrix_power(plant.A, k) for k in range(plant.delay, -1, -1))
        pushes = [power @ B for B in (plant.B_human, plant.B_machine) for power in later]
        seen = (batch.state, batch.pending_human, batch.pending_machine)
        return -gain @ np.hstack([whole, *pushes]), offsets, seen

    def belief(self, name: str | None = "belief") -> Belief:
        """The observer that infers this human's goal from the inputs."""
        labels = self._noise_labels.columns
        noise: Any = self.noise if labels is None else dict(zip(labels, self.noise, strict=True))
        return Belief(self._bind_predictions, self.prior, noise, name=name)

    def forecast(self, batch: Batch) -> Forecast | None:
        if not self.noise.all():
            return None
        weights, means, update = self.belief(None).bind(batch)
        noise = self._noise_labels.arrange(self.noise, batch.plant.inputs)
        covariances = np.tile(np.diag(noise**2), (len(self.goals), 1, 1))
        return Forecast(weights, means, covariances, update)

    def _bind_predictions(self, batch: Batch, out: Array) -> Stage:
        plant = batch.plant
        predict = stage(_predict, *self._law(batch, plant.inputs), out)
        if not plant.angles:
            return predict
        turns = turns_of(plant, *self._arranged(batch, plant.inputs))
        return in_order(predict, stage(_predict_the_short_way, turns, batch.state, out))


def bind_goal(prior: Array, batch: Batch) -> tuple[Array, Stage]:
    """The goal's array, and the stage that draws it from `prior` when an episode begins."""
    goal = batch.memory(len(prior))
    # A model of the person may be bound later, and its goal is not the true one.
    batch.named.setdefault("goal", goal)
    clock = (batch.steps, batch.keys, batch.noise_slots(1, leap=0.0))
    return goal, stage(_draw_goal, np.cumsum(prior)[:-1].copy(), clock, goal)


def ensure_goal(prior: Array, batch: Batch) -> Stage:
    """As a task's observer: draw the goal, if the human has none."""
    return in_order(*([] if "goal" in batch.named else [bind_goal(prior, batch)[1]]))


def team_optimum(game: Game) -> RiccatiCritic:
    """The value and the gain with which both players bring a linear plant to rest.

    Under a delay, both are for the state that the pending commands lead to.
    """
    if not isinstance(game, Game) or game.plant.linear is None:
        raise ValueError(f"game must be a Game on a LinearPlant; got {game!r:.60}")
    optimum, report = RiccatiCritic.fit(ControlProblem(game), 0)
    if report.status != "converged":
        raise ValueError("no feedback brings this plant to rest; check its matrices and Q")
    return optimum


@kernel
def _draw_goal(thresholds: Array, clock: tuple[Array, Array, int], goal: Array) -> None:
    steps, keys, slot = clock
    for i in range(len(steps)):
        if steps[i] == 0:
            draw, chosen = uniform(keys[i], slot), 0
            for threshold in thresholds:
                chosen += draw > threshold
            for k in range(len(goal)):
                goal[k, i] = k == chosen


@kernel
def _pursue(law: Array, seen: tuple[Array, ...], noise: tuple[Array, Normals], out: Array) -> None:
    deviation, normals = noise
    for r in range(len(out)):
        draw_row(normals, r, out[r])
        for i in range(out.shape[1]):
            out[r, i] *= deviation[r]
    column = int64(0)
    for rows in seen:
        column = add_product(law, column, rows, out, out.shape[1])


@kernel
def _predict(feedback: Array, offsets: Array, seen: tuple[Array, ...], out: Array) -> None:
    count = out.shape[2]
    for k in range(len(out)):
        for r in range(len(feedback)):
            for i in range(count):
                out[k, r, i] = offsets[k, r]
        column = int64(0)
        for rows in seen:
            column = add_product(feedback, column, rows, out[k], count)


@kernel
def _predict_the_short_way(turns: Turns, state: Array, out: Array) -> None:
    for k in range(len(out)):
        for r in range(out.shape[1]):
            for i in range(out.shape[2]):
                out[k, r, i] += whole_turns(turns, state, k, r, i)
