"""What every critic is: a value function for a problem, with a report of how its fit went."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np

from hitl_gym.game.greedy import greedy_inputs
from hitl_gym.game.problem import ControlProblem
from hitl_gym.support.checks import Array
from hitl_gym.support.immutable import Immutable

_BLOCK = 2048

Region = Callable[[Array], Array]
"""Which of the states (k, n) lie in it, (k,)."""


def nowhere(x: Array) -> Array:
    return np.zeros(len(x), bool)


def everywhere(x: Array) -> Array:
    return np.ones(len(x), bool)


class SolveStatus(StrEnum):
    """How a fit ended. A critic's numbers are finite whatever its status.

    - `CONVERGED`: the grid's or the network's value agrees with the cost of its own policy. The
      Riccati critic and the paper's have solved their own equations.
    - `NOT_CONVERGED`: the fit ended short of its tolerance; see `solution.residual`.
    - `DIVERGED`: it found no policy that brings the plant to rest.
    - `RANK_DEFICIENT`: the paper's history stack does not determine the weights; see
      `solution.critic.rank`.
    """

    CONVERGED = "converged"
    NOT_CONVERGED = "not_converged"  # short of its tolerance
    DIVERGED = "diverged"  # no policy of finite cost was found
    RANK_DEFICIENT = "rank_deficient"  # the history stack does not determine the weights


class Report(NamedTuple):
    status: SolveStatus
    iterations: int
    residual: float  # what was left of the critic's own measure of error
    region: Region = nowhere  # where the fit found its value to be what its policy pays
    # Where the value stands whatever is paid, as a formula that was asked for by name does.
    standing: Region = everywhere


class Critic(Immutable, ABC):
    """V(x) for a `ControlProblem`. Methods take checked states (k, n), in the plant's coordinates.

    A critic knows no delay: its states are those at which its inputs act.
    """

    def __init__(self, problem: ControlProblem) -> None:
        self.problem = problem

    @property
    def discount(self) -> float:
        """The rate, for each unit of the game's time, at which V discounts later costs."""
        return 0.0

    @classmethod
    @abstractmethod
    def fit(cls, problem: ControlProblem, seed: int) -> tuple[Self, Report]:
        """Solve `problem`; failure is a status. A critic's options are further named arguments."""

    @abstractmethod
    def value(self, x: Array) -> Array:
        """V, (k,)."""

    @abstractmethod
    def gradient(self, x: Array) -> Array:
        """∂V/∂x, (k, n)."""

    def inputs(self, x: Array) -> Array:
        """The best free inputs, (k, m). A critic for discrete time overrides this."""
        problem = self.problem
        gain = problem.game.motion.affine(x)[1][..., problem.free]
        return greedy_inputs(problem.effort, gain, self.gradient(x))

    def held_inputs(self, x: Array) -> Array:
        """Both players' inputs, to hold for a step. A critic may guard against overshooting."""
        return self.problem.all_inputs(x, self.inputs(x))

    def answer(self, x: Array, human: Array) -> Array:
        """The machine's input (k, m) for one step, once the human's (k, m) for it is known."""
        return self.held_inputs(x)[:, human.shape[1] :]

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """All that `from_arrays` needs to rebuild this critic."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, problem: ControlProblem, arrays: Mapping[str, Array]) -> Self:
        """The critic that gave `arrays`."""


def in_blocks(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function` of the rows of `arrays`, a block at a time, so that its scratch stays small."""
    if len(arrays[0]) <= _BLOCK:
        return function(*arrays)
    firsts = range(0, len(arrays[0]), _BLOCK)
    return np.concatenate([function(*(a[i : i + _BLOCK] for a in arrays)) for i in firsts])
