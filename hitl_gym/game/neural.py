"""A neural critic, for games with too many states for a grid."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from tqdm import tqdm

from hitl_gym.game.critic import Critic, Report, SolveStatus
from hitl_gym.game.game import Game
from hitl_gym.game.neural_lookahead import best_held_inputs
from hitl_gym.game.neural_network import Encoding, initial_weights, layers, value_and_gradient
from hitl_gym.game.neural_targets import Course, evaluate_policy, misses
from hitl_gym.game.neural_training import Trainer
from hitl_gym.game.problem import Problem
from hitl_gym.game.riccati import linearise, solve_riccati
from hitl_gym.geometry.box import Box, Limits, as_box
from hitl_gym.support.checks import Array, as_array, as_count

_PATHS, _MOST_STEPS, _UPDATES = 320, 200, 400  # of each round
_TOLERANCE = 0.1


class NeuralCritic(Critic):
    """Policy iteration on a small network, for a `ControlAffinePlant`.

    Each round simulates the policy that looks one step ahead, and fits the network to its cost to
    go and that cost's gradient. Fitting needs torch; a fitted critic needs only numpy.
    """

    def __init__(self, problem: Problem, encoding: Encoding, weights: dict[str, Array]) -> None:
        super().__init__(problem)
        self.encoding, self.weights = encoding, weights

    @classmethod
    def fit(
        cls,
        problem: Problem,
        seed: int,
        region: Limits = None,
        rounds: int = 20,
        width: int = 64,
        warm_start: bool = True,
        progress: bool = False,
    ) -> tuple[Self, Report]:
        """Learn from starts in `region`: by default the safe set, and ±1 where that is unbounded.

        With `warm_start` the first policy is the Riccati solution at the origin. The residual is
        the relative gap between the value and the policy's simulated cost that 90% of fresh starts
        stay within.
        """
        game, rng = problem.game, np.random.default_rng(seed)
        if game.discrete:
            raise ValueError(
                "the neural critic needs a ControlAffinePlant; on a LinearPlant use "
                "critic='riccati' or critic='grid'"
            )
        rounds, width = as_count(rounds, "rounds", 1, 10_000), as_count(width, "width", 1, 1024)
        box, (normals, offsets) = _as_region(region, game), game.safe_set.halfspaces()
        encoding = Encoding(np.maximum(-box.low, box.high), normals / offsets[:, None])
        unit, P = np.diag(encoding.scale**-2.0), solve_riccati(problem)
        if P is None:
            critic = cls(problem, encoding, initial_weights(encoding, unit, width, rng))
            return critic, Report(SolveStatus.DIVERGED, 0, 1.0)
        size = np.diag(P) @ encoding.scale**2 / len(P)
        P = P + 1e-6 * size * unit
        first = P if warm_start else size * unit
        critic = cls(problem, encoding, initial_weights(encoding, first, width, rng))
        course, trainer = _course(problem, encoding, P), Trainer(critic.weights, encoding, P)
        rates = 3e-3 * (0.01 + np.cos(np.linspace(0, np.pi / 2, rounds * _UPDATES)) ** 2)
        for done, share in enumerate(tqdm(np.split(rates, rounds), "critic", disable=not progress)):
            # Starts spread outwards, so that a policy that works inside can be carried to the edge.
            starts = min(1.0, 0.4 + 2 * done / rounds) * _draw_starts(box, course, rng)
            targets = evaluate_policy(critic, course, starts)
            critic.weights = trainer.fit(targets, share, rng)
        residual = float(np.quantile(misses(critic, course, _draw_starts(box, course, rng)), 0.9))
        status = SolveStatus.CONVERGED if residual <= _TOLERANCE else SolveStatus.NOT_CONVERGED
        return critic, Report(status, rounds, residual)

    def value(self, x: Array) -> Array:
        return value_and_gradient(self.weights, self.encoding, *self.encoding(x), np.tanh)[0]

    def gradient(self, x: Array) -> Array:
        return value_and_gradient(self.weights, self.encoding, *self.encoding(x), np.tanh)[1]

    def held_inputs(self, x: Array) -> Array:
        return best_held_inputs(self.problem, self._root, x)

    def answer(self, x: Array, human: Array) -> Array:
        if self.problem.machine is not None:
            return super().answer(x, human)
        return best_held_inputs(Problem(self.problem.game, human=lambda _: human), self._root, x)

    def _root(self, x: Array) -> Array:
        return self.weights["size"] * layers(self.weights, self.encoding(x)[0], np.tanh)[2]

    def arrays(self) -> dict[str, Array]:
        return self.encoding._asdict() | self.weights

    @classmethod
    def from_arrays(cls, problem: Problem, arrays: Mapping[str, Array]) -> Self:
        weights = {name: as_array(array, f"the critic's {name}") for name, array in arrays.items()}
        critic = cls(problem, Encoding(weights.pop("scale"), weights.pop("faces")), weights)
        critic.value(np.zeros((1, problem.game.plant.n_states)))  # fails now if a shape is wrong
        return critic


def _as_region(region: Limits, game: Game) -> Box:
    if region is None:
        box = game.safe_set.bounding_box()
        return Box(np.nan_to_num(box.low, neginf=-1.0), np.nan_to_num(box.high, posinf=1.0))
    box = as_box(region, "region", game.plant.n_states)
    if not box.bounded:
        raise ValueError(f"region must be a bounded box; got {box}")
    return box


def _course(problem: Problem, encoding: Encoding, P: Array) -> Course:
    """Paths last two time constants of the linearised optimum's slowest mode."""
    A, B, Q = linearise(problem)
    slowest = -np.linalg.eigvals(A - B @ np.linalg.solve(problem.R, B.T @ P)).real.max()
    steps = int(np.clip(2 / (slowest * problem.game.plant.dt), 10, _MOST_STEPS))
    return Course(*encoding, 100 * float(np.diag(Q) @ encoding.scale**2), steps)


def _draw_starts(box: Box, course: Course, rng: np.random.Generator) -> Array:
    """States of the box, some with coordinates drawn in, as where a plant is nearly at rest."""
    shape = (_PATHS, box.dimension)
    x = rng.uniform(box.low, box.high, shape) * rng.random(shape) ** (1.5 * rng.random((_PATHS, 1)))
    return x / ((x @ course.faces.T).max(axis=1, initial=0.98) / 0.98)[:, None]
