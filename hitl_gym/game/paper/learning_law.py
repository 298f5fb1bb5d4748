"""The game paper's critic, V = Wᵀφ(s) with φ the products s_i·s_j, and the law that learns W."""

from typing import NamedTuple

import numpy as np

from hitl_gym.game.game import quadratic_form
from hitl_gym.game.problem import ControlProblem, Terms
from hitl_gym.geometry.barrier import Barrier
from hitl_gym.support.checks import Array
from hitl_gym.support.immutable import Immutable


class Records(NamedTuple):
    """What the law needs of k states: the current one, or those of the history stack."""

    terms: Terms
    features: Array  # φ, (k, p)
    slopes: Array  # ∂φ/∂x, (k, p, n)


class LearningLaw(Immutable):
    """Ẇ = −a Σ_k ω_k e_k / (1 + ω_kᵀω_k)², gradient descent on the normalised Bellman errors.

    As in the paper, the learner's inputs have no limits. In discrete time φ is of the state, where
    the best input has a closed form, and ω = φ(x⁺) − φ(x).
    """

    def __init__(self, problem: ControlProblem) -> None:
        game = problem.game
        if game.discrete:
            game.plant.require("linear", "in discrete time the paper's critic", "leave critic out")
        self.problem = problem
        self.coordinates = Barrier.identity(game.plant.n_states) if game.discrete else game.barrier
        self.pairs = np.triu_indices(self.coordinates.dimension)
        self.size = len(self.pairs[0])
        self.stretch = self.coordinates.jacobian(np.zeros(game.plant.n_states))  # ∂s/∂x at rest
        self._inverse = np.linalg.inv(problem.effort.weight)

    def features(self, x: Array) -> Array:
        """φ, (k, p), at states (k, n)."""
        s, (i, j) = self.coordinates.transform(x, saturate=True), self.pairs
        return s[:, i] * s[:, j]

    def slopes(self, x: Array) -> Array:
        """∂φ/∂x, (k, p, n)."""
        s, stretch = self.coordinates.transform(x, saturate=True), self.coordinates.jacobian(x)
        i, j = self.pairs
        return s[:, i, None] * stretch[:, j] + s[:, j, None] * stretch[:, i]

    def matrix(self, weights: Array) -> Array:
        """P of V = sᵀPs."""
        upper = np.zeros((self.coordinates.dimension,) * 2)
        upper[self.pairs] = weights
        return (upper + upper.T) / 2

    def records(self, x: Array) -> Records:
        return Records(self.problem.terms(x), self.features(x), self.slopes(x))

    def inputs(self, weights: Array, records: Records) -> Array:
        """u = −½R⁻¹Gᵀ∇φᵀW, (k, m)."""
        drift, gain, _ = records.terms
        if not self.problem.game.discrete:
            return -0.5 * np.einsum("knm,kn->km", gain, weights @ records.slopes) @ self._inverse
        B = self.problem.linearisation.B
        lever = B.T @ self.matrix(weights)
        return -drift @ (np.linalg.pinv(self.problem.effort.weight + lever @ B) @ lever).T

    def motion(self, weights: Array, records: Records) -> tuple[Array, Array]:
        """ẋ (or x⁺) under the critic's inputs, (k, n), and the running cost, (k,)."""
        (drift, gain, cost), u = records.terms, self.inputs(weights, records)
        effort = quadratic_form(self.problem.effort.weight, u)
        return drift + np.einsum("knm,km->kn", gain, u), cost + effort

    def bellman_error(self, weights: Array, records: Records) -> tuple[Array, Array]:
        """ω (k, p), and e = Wᵀω + r (k,), each divided by 1 + ωᵀω."""
        moved, cost = self.motion(weights, records)
        if self.problem.game.discrete:
            omega = self.features(moved) - records.features
        else:
            omega = np.einsum("kpn,kn->kp", records.slopes, moved)
        norm = 1 + (omega**2).sum(axis=1)
        return omega / norm[:, None], (omega @ weights + cost) / norm

    def weight_rate(self, weights: Array, records: Records) -> Array:
        """Ẇ at a learning rate of 1."""
        omega, error = self.bellman_error(weights, records)
        return -error @ omega

    def step(self, weights: Array, duration: float, stack: Records, current: Records) -> Array:
        """W after `duration`, by a linearly implicit step, which is stable however long.

        The `current` records of several copies of the plant count as one between them.
        """
        stacked, live = (self.bellman_error(weights, records) for records in (stack, current))
        share = max(len(current.features), 1) ** -0.5
        omega, error = (np.concatenate([a, share * b]) for a, b in zip(stacked, live, strict=True))
        stiffness = np.eye(self.size) / duration + omega.T @ omega
        return weights - np.linalg.solve(stiffness, error @ omega)

    def is_positive(self, weights: Array, stack: Records) -> bool:
        """Whether V is positive around the origin, and nowhere negative on the stack.

        P itself need not be definite, since a polytope has more coordinates than states.
        """
        curvature = self.stretch.T @ self.matrix(weights) @ self.stretch
        return bool(np.linalg.eigvalsh(curvature)[0] > 0 and (stack.features @ weights >= 0).all())

    def rank(self, weights: Array, stack: Records) -> int:
        """The rank of the stack's ω. The weights are determined only if it is `size`."""
        omega = self.bellman_error(weights, stack)[0]
        return int(np.linalg.matrix_rank(omega, rtol=1e-9)) if len(omega) else 0

    def distance(self, weights: Array, stack: Records) -> float:
        """How far W is from the least-squares answer to the stack's errors, relative to W."""
        omega, error = self.bellman_error(weights, stack)
        gap = np.linalg.lstsq(omega, error)[0]
        return float(np.linalg.norm(gap) / (np.linalg.norm(weights) + 1e-300))
