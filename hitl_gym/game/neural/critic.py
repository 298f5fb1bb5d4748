"""A neural critic, for games with too many states for a grid."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from hitl_gym.game.check import AGREEMENT, payments
from hitl_gym.game.critic import Critic, Report, SolveStatus, in_blocks, nowhere
from hitl_gym.game.game import Game
from hitl_gym.game.neural.held_inputs import fill_best_inputs
from hitl_gym.game.neural.network import Encoding, initial_weights, layers, value_and_gradient
from hitl_gym.game.neural.targets import MOST_STEPS, Course, evaluate_policy, largest_miss
from hitl_gym.game.neural.training import Trainer
from hitl_gym.game.problem import ControlProblem
from hitl_gym.game.riccati import solve_riccati
from hitl_gym.geometry.box import Box, Limits, as_box
from hitl_gym.support.checks import Array, as_array, as_count
from hitl_gym.support.limits import MAX_CRITIC_ROUNDS, MAX_CRITIC_WIDTH, MAX_GAME_NUMBERS
from hitl_gym.support.progress import progress_bar

_PATHS, _UPDATES = 320, 400  # of each round
_TOLERANCE = 0.02
_EDGE = 0.98  # of the way to a face


@dataclass(frozen=True)
class _LevelSet:
    """The region of a box in which V is below a level, clear of the safe set's faces."""

    critic: Critic
    box: Box
    level: float

    @classmethod
    def checked(cls, critic: Critic, box: Box, starts: Array) -> "_LevelSet":
        """The largest in which every start is well within agreement with what its path pays."""
        paths = payments(critic, starts)
        missed = paths.foreseen[paths.gaps > AGREEMENT / 2]
        return cls(critic, box, missed.min(initial=paths.foreseen.max()))

    def __call__(self, x: Array) -> Array:
        clear = (x @ self.critic.problem.game.faces.T <= _EDGE).all(axis=1)
        return clear & self.box.contains(x) & (in_blocks(self.critic.value, x) < self.level)


class NeuralCritic(Critic):
    """Policy iteration on a small network.

    Each round simulates the policy that looks one step ahead, and fits the network to its cost to
    go and that cost's gradient. Fitting needs torch; a fitted critic does not.
    """

    def __init__(
        self, problem: ControlProblem, encoding: Encoding, weights: dict[str, Array]
    ) -> None:
        super().__init__(problem)
        self.encoding, self.weights = encoding, weights

    @classmethod
    def fit(
        cls,
        problem: ControlProblem,
        seed: int,
        region: Limits = None,
        rounds: int = 20,
        width: int = 64,
        warm_start: bool = True,
        progress: bool = False,
    ) -> tuple[Self, Report]:
        """Learn from starts in `region`: by default the safe set, and ±1 where that is unbounded.

        With `warm_start` the first policy is the Riccati solution at the origin. The residual is
        the `largest_miss` from fresh starts.
        """
        game, rng = problem.game, np.random.default_rng(seed)
        rounds = as_count(rounds, "rounds", 1, MAX_CRITIC_ROUNDS)
        width = as_count(width, "width", 1, MAX_CRITIC_WIDTH)
        box, n = _as_region(region, game), game.plant.n_states
        each_probe = MOST_STEPS * n + (1 + problem.size) * (width + len(game.faces))
        numbers = _PATHS * (1 + n) * each_probe
        as_count(numbers, "the number of entries for this width and game", 1, MAX_GAME_NUMBERS)
        encoding = Encoding(np.maximum(-box.low, box.high), game.faces)
        unit, P = np.diag(encoding.scale**-2.0), solve_riccati(problem)
        if P is None:
            critic = cls(problem, encoding, initial_weights(encoding, unit, width, rng))
            return critic, Report(SolveStatus.DIVERGED, 0, 1.0)
        size = np.diag(P) @ encoding.scale**2 / len(P)
        P = P + 1e-6 * size * unit
        first = P if warm_start else size * unit
        critic = cls(problem, encoding, initial_weights(encoding, first, width, rng))
        course = Course.of(problem, encoding.scale, P)
        trainer = Trainer(critic.weights, encoding, P)
        rates = 3e-3 * (0.01 + np.cos(np.linspace(0, np.pi / 2, rounds * _UPDATES)) ** 2)
        for done in progress_bar(range(rounds), "critic", shown=progress):
            # Starts spread outwards, so that a policy that works inside can be carried to the edge.
            starts = min(1.0, 0.4 + 2 * done / rounds) * _draw_starts(box, game.faces, rng)
            targets = evaluate_policy(critic, critic.policy, course, starts)
            weights = trainer.fit(targets, rates.reshape(rounds, -1)[done], rng)
            critic = cls(problem, encoding, weights)
        starts = _draw_starts(box, game.faces, rng)
        residual = largest_miss(critic, critic.policy, course, starts)
        status = SolveStatus.CONVERGED if residual <= _TOLERANCE else SolveStatus.NOT_CONVERGED
        return critic, Report(
            status, rounds, residual, _LevelSet.checked(critic, box, starts), nowhere
        )

    def value(self, x: Array) -> Array:
        return np.square(self._root(x)).sum(axis=1)

    def gradient(self, x: Array) -> Array:
        return value_and_gradient(self.weights, self.encoding, *self.encoding(x))[1]

    def inputs(self, x: Array) -> Array:
        if self.problem.game.discrete:
            return self.held_inputs(x)[:, self.problem.free]
        return super().inputs(x)

    def held_inputs(self, x: Array) -> Array:
        return self.policy(x, self.problem.game.plant.dt)

    def policy(self, x: Array, hold: float) -> Array:
        """Both players' inputs, to hold for `hold` seconds."""
        problem, inputs = self.problem, self.problem.all_inputs(x, 0.0)
        return fill_best_inputs(problem, self._root, x, inputs, problem.free, hold)

    def answer(self, x: Array, human: Array) -> Array:
        plant = self.problem.game.plant
        inputs = np.concatenate([human, np.zeros((len(x), plant.n_machine))], axis=1)
        machine = slice(plant.n_human, self.problem.size)
        return fill_best_inputs(self.problem, self._root, x, inputs, machine, plant.dt)[:, machine]

    def _root(self, x: Array) -> Array:
        return self.weights["size"] * layers(self.weights, self.encoding(x)[0])[2]

    def arrays(self) -> dict[str, Array]:
        return self.encoding._asdict() | self.weights

    @classmethod
    def from_arrays(cls, problem: ControlProblem, arrays: Mapping[str, Array]) -> Self:
        n, width = problem.game.plant.n_states, len(arrays["first_bias"])
        scale, faces = as_array(arrays["scale"], "scale", (n,)), arrays["faces"]
        encoding = Encoding(scale, as_array(faces, "faces", (None, n)))
        like = initial_weights(encoding, np.eye(n), width, np.random.default_rng(0))
        weights = {name: as_array(arrays[name], name, w.shape) for name, w in like.items()}
        return cls(problem, encoding, weights)


def _as_region(region: Limits, game: Game) -> Box:
    if region is None:
        return game.region()
    box = as_box(region, "region", game.plant.states)
    if not box.bounded:
        raise ValueError(f"region must be a bounded box; got {box}")
    return box


def _draw_starts(box: Box, faces: Array, rng: np.random.Generator) -> Array:
    """States of the box. Some have coordinates drawn in, as where a plant is nearly at rest."""
    shape, inwards = (_PATHS, box.dimension), rng.uniform(-0.75, 1.5, (_PATHS, 1)).clip(0.0)
    x = rng.uniform(box.low, box.high, shape) * rng.random(shape) ** inwards
    return x / ((x @ faces.T).max(axis=1, initial=_EDGE) / _EDGE)[:, None]
