"""The linear-quadratic problem at the origin, and its exact solution."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Self

import numpy as np

from hitl_gym.game.critic import Critic, Report, SolveStatus, everywhere, nowhere
from hitl_gym.game.game import quadratic_form
from hitl_gym.game.problem import ControlProblem
from hitl_gym.support.checks import Array, as_array


def solve_riccati(problem: ControlProblem) -> Array | None:
    """P of the linearisation's value xᵀPx, or None if no feedback stabilises it."""
    from scipy import linalg  # slow to import

    A, B, Q = problem.linearisation
    discrete = problem.game.discrete
    solve = linalg.solve_discrete_are if discrete else linalg.solve_continuous_are
    # A marginal mode that costs nothing has no stabilising solution until it costs a little.
    for nudge in (0.0, 1e-12 * Q.trace()):
        with suppress(np.linalg.LinAlgError, ValueError):
            P = solve(A, B, Q + nudge * np.eye(len(Q)), problem.effort.weight)
            poles = np.linalg.eigvals(A - B @ feedback_gain(problem, A, B, P))
            if (np.abs(poles) < 1 if discrete else poles.real < 0).all():
                return P
    return None


def feedback_gain(problem: ControlProblem, A: Array, B: Array, P: Array) -> Array:
    """K of the input u = −Kx that is best for the value xᵀPx."""
    if problem.game.discrete:
        return np.linalg.solve(problem.effort.weight + B.T @ P @ B, B.T @ P @ A)
    return np.linalg.solve(problem.effort.weight, B.T @ P)


class RiccatiCritic(Critic):
    """V = xᵀPx and u = −Kx, clipped: exact for a linear plant where no limit or bound is near."""

    def __init__(self, problem: ControlProblem, P: Array) -> None:
        super().__init__(problem)
        self.P = P
        self.K = feedback_gain(problem, *problem.linearisation[:2], P)

    @classmethod
    def fit(cls, problem: ControlProblem, seed: int) -> tuple[Self, Report]:
        P = solve_riccati(problem)
        if P is None:
            return cls(problem, problem.linearisation.Q), Report(SolveStatus.DIVERGED, 1, 1.0)
        region = everywhere if problem.linear_quadratic else nowhere
        return cls(problem, P), Report(SolveStatus.CONVERGED, 1, 0.0, region)

    def value(self, x: Array) -> Array:
        return quadratic_form(self.P, x)

    def gradient(self, x: Array) -> Array:
        return 2 * x @ self.P

    def inputs(self, x: Array) -> Array:
        return self.problem.effort.clip(-x @ self.K.T)

    def arrays(self) -> dict[str, Array]:
        return {"P": self.P}

    @classmethod
    def from_arrays(cls, problem: ControlProblem, arrays: Mapping[str, Array]) -> Self:
        n = problem.game.plant.n_states
        return cls(problem, as_array(arrays["P"], "P", (n, n)))
