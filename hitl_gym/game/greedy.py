"""The input that a value function's gradient asks for, within limits."""

from typing import NamedTuple

import numpy as np

from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel


class Effort(NamedTuple):
    """The cost uᵀRu of the free inputs, and their limits, as kernels take them."""

    weight: Array
    low: Array
    high: Array

    def part(self, inputs: slice) -> "Effort":
        return Effort(self.weight[inputs, inputs].copy(), self.low[inputs], self.high[inputs])

    def clip(self, u: Array) -> Array:
        return np.minimum(np.maximum(u, self.low), self.high)


def greedy_inputs(effort: Effort, gains: Array, gradients: Array) -> Array:
    """u = argmin uᵀRu + ∇Vᵀgu within the limits: −½R⁻¹gᵀ∇V where none binds.

    `gains` are (k, n, m), `gradients` (k, n), and the result is (k, m).
    """
    R, pull = effort.weight, -0.5 * np.einsum("knm,kn->km", gains, gradients)
    pull[np.isnan(pull)] = 0.0  # no input, where the dynamics are not defined
    if np.count_nonzero(R) == len(R):
        return effort.clip(pull / R.diagonal())
    return minimise_in_limits(effort, R[None], pull)


def minimise_in_limits(effort: Effort, H: Array, pull: Array) -> Array:
    """argmin ½uᵀHu − pullᵀu within the limits, for H (k or 1, m, m) and `pull` (k, m)."""
    m, u = len(effort.low), np.ascontiguousarray(effort.clip(np.zeros(pull.shape)))
    rows = (np.ascontiguousarray(H), np.ascontiguousarray(pull))
    _minimise_rows(*rows, effort.low, effort.high, np.empty((m + 2, m)), u)
    return u


@kernel
def _minimise_rows(H: Array, pull: Array, low: Array, high: Array, work: Array, u: Array) -> None:
    for i in range(len(u)):
        minimise_in_box(H[min(i, len(H) - 1)], pull[i], low, high, work, u[i])


@kernel
def minimise_in_box(H: Array, pull: Array, low: Array, high: Array, work: Array, u: Array) -> None:
    """Move u, which is in the box, to the least of ½uᵀHu − pullᵀu there, by active sets.

    The first m + 2 rows of `work` are scratch.
    """
    m = len(u)
    step, held = work[m], work[m + 1]
    for a in range(m):
        held[a] = u[a] <= low[a] or u[a] >= high[a]
    for _ in range(8 * m):
        for a in range(m):
            step[a] = 0.0 if held[a] else _descent(H, pull, u, a)
            for b in range(m):
                work[a, b] = 1.0 * (a == b) if held[a] or held[b] else H[a, b]
        _solve_definite(work, step)
        share, blocked = 1.0, -1
        for a in range(m):
            room = (high[a] if step[a] > 0.0 else low[a]) - u[a]
            if abs(share * step[a]) > abs(room):
                share, blocked = room / step[a], a
        for a in range(m):
            u[a] = clamp(u[a] + share * step[a], low[a], high[a])
        if blocked >= 0:
            held[blocked], u[blocked] = 1.0, high[blocked] if step[blocked] > 0.0 else low[blocked]
            continue
        urge, freed = 0.0, -1
        for a in range(m):
            inward = held[a] * _descent(H, pull, u, a) * (1.0 if u[a] <= low[a] else -1.0)
            if inward > urge:
                urge, freed = inward, a
        if freed < 0:
            return
        held[freed] = 0.0


@inlined
def _descent(H: Array, pull: Array, u: Array, a: int) -> float:
    total = pull[a]
    for b in range(len(u)):
        total -= H[a, b] * u[b]
    return total


@inlined
def _solve_definite(matrix: Array, vector: Array) -> None:
    """Gauss-Jordan elimination in place, which needs no pivoting on a positive definite matrix."""
    for a in range(len(vector)):
        for b in range(len(vector)):
            if b != a:
                ratio = matrix[b, a] / matrix[a, a]
                vector[b] -= ratio * vector[a]
                for c in range(a, len(vector)):
                    matrix[b, c] -= ratio * matrix[a, c]
    for a in range(len(vector)):
        vector[a] /= matrix[a, a]
