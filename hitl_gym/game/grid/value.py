"""A value function on a grid, as a known quadratic times a tabulated factor: V = q(x)·w(x).

q = xᵀPx + floor holds the Riccati solution at the origin. It carries the curvature there, which a
grid resolves worst, and w is exactly 1 wherever the true value is that quadratic.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.game.game import quadratic_form
from hitl_gym.game.grid.interpolation import look_up
from hitl_gym.game.problem import ControlProblem
from hitl_gym.game.riccati import feedback_gain, solve_riccati
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

_PATIENCE = 20.0  # in time constants of the closed loop, where the cost has to be discounted


class Quadratic(NamedTuple):
    P: Array
    floor: float

    def at(self, x: Array) -> Array:
        """q at points (k, n)."""
        return quadratic_form(self.P, x) + self.floor


class Surface(NamedTuple):
    """V as kernels take it."""

    P: Array
    floor: float
    axes: tuple[Array, ...]  # a tuple's length is compiled in, which unrolls the loops over states
    table: Array  # (nodes, 1 + n): log w and its gradient


def at_origin(problem: ControlProblem) -> tuple[Quadratic, Array, float]:
    """A positive definite q, the feedback K that goes with it, and a discount rate.

    The rate and q's floor are zero unless staying at the origin costs something, as it does beside
    a biased human. The total cost is then infinite, and only a discounted one has a minimum.
    """
    game = problem.game
    (A, B, Q), P = problem.linearisation, solve_riccati(problem)
    P = Q if P is None else P
    P = P + 1e-9 * np.diag(np.where(P.diagonal() > 0, P.diagonal(), 1e6 * P.trace()))
    K = feedback_gain(problem, A, B, P)
    poles = np.linalg.eigvals(A - B @ K)
    rate = max((1 - np.abs(poles) if game.discrete else -poles.real).min(), 1e-2)
    drift, _, cost = (term[0] for term in problem.terms(np.zeros((1, len(A)))))
    holding = np.linalg.lstsq(B, drift)[0]
    missed = (drift - B @ holding) / rate
    standing = cost + quadratic_form(problem.effort.weight, holding) + quadratic_form(Q, missed)
    if standing < 1e-20:
        return Quadratic(P, 0.0), K, 0.0
    return Quadratic(P, float(standing * _PATIENCE / rate)), K, float(rate / _PATIENCE)


def surface_of(quadratic: Quadratic, axes: Array, factor: Array) -> Surface:
    """The surface whose w is `factor` (nodes,) at the nodes."""
    logarithm = np.log(factor).reshape((axes.shape[1],) * len(axes))
    slopes = [np.gradient(logarithm, axis, axis=k) for k, axis in enumerate(axes)]
    table = np.stack([logarithm, *slopes], -1).reshape(len(factor), -1)
    return Surface(*quadratic, tuple(axes), table)


@inlined
def value_at(surface: Surface, x: Array, slopes: int, scratch: Array, out: Array) -> None:
    """out = V(x), and then `slopes` entries of ∂V/∂x: none or n.

    `scratch` is (2, 1 + n), and its first entry is left holding log w.
    """
    P, quadratic, axes, table = surface
    row = scratch[0]
    look_up(axes, table, x, 1 + slopes, scratch[1], row)
    for r in range(len(axes)):
        half_slope = 0.0
        for c in range(len(axes)):
            half_slope += P[r, c] * x[c]
        quadratic += half_slope * x[r]
        if slopes:
            out[1 + r] = 2.0 * half_slope
    factor = math.exp(row[0])
    out[0] = factor * quadratic
    for r in range(slopes):
        gridded = (axes[r][0] <= x[r]) & (x[r] <= axes[r][-1])
        out[1 + r] = factor * (out[1 + r] + gridded * quadratic * row[1 + r])


@kernel
def _evaluate(surface: Surface, x: Array, scratch: Array, out: Array) -> None:
    for i in range(len(x)):
        if out.shape[1] == 1:
            value_at(surface, x[i], np.int64(0), scratch, out[i])
        else:
            value_at(surface, x[i], len(surface.axes), scratch, out[i])


def evaluate(surface: Surface, x: Array, gradient: bool = False) -> Array:
    """V (k,) at points (k, n), or its `gradient` (k, n)."""
    k, n = x.shape
    out = np.empty((k, 1 + n * gradient))
    _evaluate(surface, np.ascontiguousarray(x), np.empty((2, 1 + n)), out)
    return np.asfortranarray(out[:, 1:]) if gradient else out[:, 0]
