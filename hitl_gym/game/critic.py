"""What every critic is: a value function for a problem, with a report of how its fit went."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple, Self

from hitl_gym.game.greedy import Effort, greedy_inputs
from hitl_gym.game.problem import Problem
from hitl_gym.support.checks import Array


class SolveStatus(StrEnum):
    """How a fit ended. A critic's numbers are finite whatever its status."""

    CONVERGED = "converged"
    NOT_CONVERGED = "not_converged"  # out of iterations, and still moving
    DIVERGED = "diverged"  # no policy of finite cost was found
    RANK_DEFICIENT = "rank_deficient"  # the history stack does not determine the weights


class Report(NamedTuple):
    status: SolveStatus
    iterations: int
    residual: float  # what was left of the critic's own measure of error


class Critic(ABC):
    """V(x) for a `Problem`. Methods take checked states (k, n), in the plant's coordinates."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.effort = Effort.of(problem)

    @classmethod
    @abstractmethod
    def fit(cls, problem: Problem, seed: int) -> tuple[Self, Report]:
        """Solve `problem`; failure is a status. A critic's options are further named arguments."""

    @abstractmethod
    def value(self, x: Array) -> Array:
        """V, (k,)."""

    @abstractmethod
    def gradient(self, x: Array) -> Array:
        """∂V/∂x, (k, n)."""

    def inputs(self, x: Array) -> Array:
        """The best free inputs, (k, m). A critic for discrete time overrides this."""
        _, human, machine = self.problem.game.dynamics(x)
        return greedy_inputs(self.effort, self.problem.free_gain(human, machine), self.gradient(x))

    def held_inputs(self, x: Array) -> Array:
        """`inputs`, changed where holding them for one of the plant's steps would overshoot."""
        return self.inputs(x)

    def answer(self, x: Array, human: Array) -> Array:
        """The machine's input (k, m) for one step, once the human's (k, m) for it is known."""
        both = self.problem.all_inputs(x, self.inputs(x))
        return both[:, human.shape[1] :]

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """All that `from_arrays` needs to rebuild this critic."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, problem: Problem, arrays: Mapping[str, Array]) -> Self:
        """The critic that gave `arrays`."""
