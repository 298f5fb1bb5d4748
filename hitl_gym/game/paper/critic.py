"""The game paper's critic, learned online while it drives the model, with a history stack."""

from collections.abc import Mapping
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.critic import Critic, Report, SolveStatus
from hitl_gym.game.game import Game
from hitl_gym.game.paper.integration import integrate
from hitl_gym.game.paper.learning_law import LearningLaw, Records
from hitl_gym.game.problem import ControlProblem, Terms
from hitl_gym.game.riccati import solve_riccati
from hitl_gym.support.checks import Array, as_array, as_count, as_positive, by_name
from hitl_gym.support.limits import MAX_GAME_NUMBERS, MAX_STACK

_PAPER_WEIGHT = 2.0
_SETTLED = 1e-6
_ONLINE = 10.0  # seconds for which the state is followed; by then it adds nothing to the stack


class PaperCritic(Critic):
    """V = Wᵀφ(s), with `weights` W; see `LearningLaw`. Its inputs are clipped to their limits.

    `stack` holds the history stack's states and `rank` the rank of their ω, which has to equal the
    number of weights. After a fit, `times` and `weight_history` show how W moved, and `path`
    holds the model's states at the first of those times, while the critic drove it.
    """

    def __init__(self, problem: ControlProblem, weights: Array, stack: Array) -> None:
        super().__init__(problem)
        self.law, self.weights, self.stack = LearningLaw(problem), weights, stack
        self._stacked = self.law.records(stack)
        self._times, self._weight_history, self._path = np.zeros(1), self.weights[None], stack[:0]

    @property
    def weights(self) -> Array:
        return self._weights

    @weights.setter
    def weights(self, value: ArrayLike) -> None:
        self._weights = as_array(value, "weights", (self.law.size,))

    @property
    def times(self) -> Array:
        return self._times

    @property
    def weight_history(self) -> Array:
        return self._weight_history

    @property
    def path(self) -> Array:
        return self._path

    @classmethod
    def fit(
        cls,
        problem: ControlProblem,
        seed: int,
        stack: int | ArrayLike | None = None,
        weights: ArrayLike | None = None,
        rate: float = 1.0,
        duration: float = 1e7,
        start: ArrayLike | None = None,
    ) -> tuple[Self, Report]:
        """Integrate the law from `weights` at the learning rate `rate`, until W settles or for
        `duration` seconds. `stack` is its states, or how many to spread over the safe set. From a
        `start`, the critic also drives the model and learns from the current state.

        The law can settle on a root of the Bellman equation that does not stabilise. By default it
        starts from the paper's weights, and if it diverges, again from `_safe_weights`.
        """
        game, size = problem.game, LearningLaw(problem).size
        first = as_array(_PAPER_WEIGHT if weights is None else weights, "weights")
        if first.shape not in ((), (size,)):
            raise ValueError(f"weights must be one number or {size}; got shape {first.shape}")
        rate, duration = as_positive(rate, "rate"), as_positive(duration, "duration")
        stack = min(max(50, 10 * size), MAX_STACK) if stack is None else stack
        given = None if isinstance(stack, Integral) else _inside(game, stack, "stack")
        count = as_count(stack if given is None else len(given), "stack", 0, MAX_STACK)
        numbers = count * size * game.plant.n_states
        as_count(numbers, f"the number of entries for {size} weights' stack", 0, MAX_GAME_NUMBERS)
        stack = spread_over(game, count, seed) if given is None else given
        critic = cls(problem, np.full(size, first), stack)
        sound = True
        if start is not None:
            if game.discrete:
                raise ValueError("start= needs a game in continuous time; leave it out")
            game.plant.refuse_delay("learning from start=", "leave start out")
            state = as_start(game, start)
            sound = critic._integrate(rate, min(duration, _ONLINE), state)
        if sound and critic.rank == size:
            sound = critic._integrate(rate, duration, np.zeros(0))
        report = critic._report(sound)
        again = weights is None and report.status is SolveStatus.DIVERGED
        if again and (safe := _safe_weights(critic.law)) is not None:
            return cls.fit(problem, seed, stack, safe, rate, duration, start)
        return critic, report

    @property
    def rank(self) -> int:
        return self.law.rank(self.weights, self._stacked)

    def observe(self, x: Array, measured: Terms, duration: float) -> None:
        """Follow the law for `duration` (times the learning rate), from what was measured at x."""
        current = Records(measured, self.law.features(x), self.law.slopes(x))
        weights = self.law.step(self.weights, duration, self._stacked, current)
        if self.law.is_positive(weights, self._stacked):  # else it would stop stabilising
            self.weights = weights

    def _integrate(self, rate: float, until: float, state: Array) -> bool:
        """Move W, and the state if there is one, on to `until`. False if either ran away."""
        law, size, barrier = self.law, self.law.size, self.problem.game.barrier

        def derivative(both: Array) -> Array:
            weights, x = both[:size], both[None, size:]
            learning = law.weight_rate(weights, self._stacked)
            if not state.size:
                return rate * learning
            current = law.records(x)
            learning += law.weight_rate(weights, current)
            return np.append(rate * learning, law.motion(weights, current)[0])

        def done(both: Array) -> bool:
            if state.size:
                return not barrier.inside(both[size:])
            return law.distance(both, self._stacked) < _SETTLED

        first, span = np.append(self.weights, state), (self.times[-1], until)
        times, values, sound = integrate(derivative, first, span, done)
        self.weights = values[-1, :size]
        self._times = np.append(self.times, times[1:])
        self._weight_history = np.vstack([self.weight_history, values[1:, :size]])
        if state.size:
            self._path = values[:, size:]
        return sound

    def _report(self, sound: bool) -> Report:
        distance = self.law.distance(self.weights, self._stacked)
        # Weights that have run away also cost a sound stack its rank, so they are judged first.
        if not sound or not self.law.is_positive(self.weights, self._stacked):
            status = SolveStatus.DIVERGED
        elif self.rank < self.law.size:
            status = SolveStatus.RANK_DEFICIENT
        else:
            status = SolveStatus.CONVERGED if distance < _SETTLED else SolveStatus.NOT_CONVERGED
        return Report(status, len(self.times) - 1, distance)

    def value(self, x: Array) -> Array:
        return self.law.features(x) @ self.weights

    def gradient(self, x: Array) -> Array:
        return self.weights @ self.law.slopes(x)

    def inputs(self, x: Array) -> Array:
        if not self.problem.game.discrete:
            return super().inputs(x)
        return self.problem.effort.clip(self.law.inputs(self.weights, self.law.records(x)))

    def arrays(self) -> dict[str, Array]:
        return {"weights": self.weights, "stack": self.stack}

    @classmethod
    def from_arrays(cls, problem: ControlProblem, arrays: Mapping[str, Array]) -> Self:
        return cls(problem, arrays["weights"], _inside(problem.game, arrays["stack"], "stack"))


def _safe_weights(law: LearningLaw) -> Array | None:
    """Twice the value of the linearisation, which stabilises it; None if nothing does."""
    if (P := solve_riccati(law.problem)) is None:
        return None
    back = np.linalg.pinv(law.stretch)
    matrix = 2 * back.T @ P @ back
    return (2 * matrix - np.diag(matrix.diagonal()))[law.pairs]


def spread_over(game: Game, count: int, seed: int) -> Array:
    """`count` states spread evenly over the safe set, out to ±1 where it has no bound."""
    from scipy.stats import qmc  # slow to import

    box = game.region()
    x = box.low + (box.high - box.low) * qmc.Halton(box.dimension, seed=seed).random(count)
    while (outside := ~game.barrier.inside(x)).any():
        x[outside] *= 0.7
    return x


def as_start(game: Game, start: ArrayLike) -> Array:
    """One checked state (n,) inside the safe set."""
    named = by_name(start, game.plant.states, "start")
    return _inside(game, as_array(named, "start", (game.plant.n_states,)), "start")[0]


def _inside(game: Game, states: ArrayLike, name: str) -> Array:
    x = game.as_states(states, name).reshape(-1, game.plant.n_states)
    for state in x[~game.barrier.inside(x)]:
        raise ValueError(f"{name}: {state.tolist()} is not inside {game.safe_set}; move it in")
    return x
