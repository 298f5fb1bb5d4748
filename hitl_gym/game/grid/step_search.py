"""The best input for one step that is affine in it: argmin uᵀRu + V(a + Bu), ending safely."""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.game.game import Game
from hitl_gym.game.greedy import Effort, minimise_in_box
from hitl_gym.game.grid.value import Surface, value_at
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

ROUNDS = 30
_SAFE = 1 - 1e-12  # of the way to a face, which leaves room for rounding
_SETTLED = 1e-7  # a gain of less than this share is not worth another step
_INSIDE = 1e-4  # a step is first brought this share of the way back from a face to the origin


class Landing(NamedTuple):
    """Where a step may end, and what it is worth there."""

    surface: Surface
    faces: Array  # the safe set is faces·x ≤ 1
    low: Array  # the state's limits
    high: Array
    turning: Array

    @classmethod
    def of(cls, game: Game, surface: Surface) -> "Landing":
        limits = game.plant.state_limits
        return cls(surface, game.faces, limits.low.copy(), limits.high.copy(), game.turning.copy())


def best_inputs(
    landing: Landing, effort: Effort, a: Array, B: Array, guess: Array, rounds: int = ROUNDS
) -> tuple[Array, Array]:
    """The inputs (k, m) for steps a (k, n) + B (k, n, m)·u, from `guess`, and which end safely.

    Where no input does, the one given leans towards the safe set.
    """
    (k, n, m), rows = B.shape, (np.ascontiguousarray(a), np.ascontiguousarray(B))
    u, safe = np.ascontiguousarray(effort.clip(guess)), np.empty(k, np.bool_)
    _search(landing, effort, *rows, rounds, np.empty((4, n + 1)), np.empty((3 * m + 4, m)), u, safe)
    return u, safe


@inlined
def _land(landing: Landing, a: Array, B: Array, u: Array, y: Array) -> tuple[float, int]:
    """y = where the step ends. Returns how far that is towards the nearest face, and which."""
    n, farthest, nearest = len(landing.surface.axes), 0.0, 0
    for r in range(n):
        total = a[r]
        for c in range(len(u)):
            total += B[r, c] * u[c]
        total = wrap_one(total, 0.0) if landing.turning[r] else total
        y[r] = clamp(total, landing.low[r], landing.high[r])
    for face in range(len(landing.faces)):
        share = 0.0
        for r in range(n):
            share += landing.faces[face, r] * y[r]
        if share > farthest:
            farthest, nearest = share, face
    return farthest, nearest


@kernel
def _enter(
    landing: Landing, effort: Effort, a: Array, B: Array, y: Array, levers: Array, u: Array
) -> bool:
    """Move u until the step ends in the safe set, by projections. Returns whether it does."""
    for _ in range(25):
        share, face = _land(landing, a, B, u, y)
        if share < _SAFE:
            return True
        length = 0.0
        for c in range(len(u)):
            lever = 0.0
            for r in range(len(landing.surface.axes)):
                lever += landing.faces[face, r] * B[r, c]
            spent = u[c] == (effort.low[c] if lever > 0.0 else effort.high[c])
            levers[c] = 0.0 if spent else lever / effort.weight[c, c]
            length += lever * levers[c]
        if length == 0.0:
            break
        for c in range(len(u)):
            move = (share - 1.0 + _INSIDE) * levers[c] / length
            u[c] = clamp(u[c] - move, effort.low[c], effort.high[c])
    return False


@kernel
def _height(
    landing: Landing, effort: Effort, a: Array, B: Array, u: Array, vectors: Array
) -> float:
    """uᵀRu + V(y), or infinity if y is unsafe. `vectors` gets y, V with ∇V, and log w."""
    if not _land(landing, a, B, u, vectors[0])[0] < _SAFE:
        return np.inf
    value_at(landing.surface, vectors[0], len(landing.surface.axes), vectors[2:], vectors[1])
    total = vectors[1, 0]
    for b in range(len(u)):
        for c in range(len(u)):
            total += u[b] * effort.weight[b, c] * u[c]
    return total


@kernel
def _search(
    landing: Landing,
    effort: Effort,
    offsets: Array,
    gains: Array,
    rounds: int,
    vectors: Array,
    work: Array,
    inputs: Array,
    safe: Array,
) -> None:
    """Levenberg-Marquardt steps within the limits, with V's curvature taken as that of q."""
    n, m, P = len(landing.surface.axes), inputs.shape[1], landing.surface.P
    y, gradient = vectors[0], vectors[1, 1:]
    trial, pull, bowl, H, solver = work[0], work[1], work[2:], work[2 + m :], work[2 + 2 * m :]
    for i in range(len(inputs)):
        a, B, u = offsets[i], gains[i], inputs[i]
        safe[i] = _enter(landing, effort, a, B, y, trial, u)
        least, damping = _height(landing, effort, a, B, u, vectors), 1.0
        for b in range(m):
            for c in range(m):
                bowl[b, c] = 0.0
                for r in range(n):
                    for s in range(n):
                        bowl[b, c] += B[r, b] * P[r, s] * B[s, c]
        for _ in range(rounds if safe[i] else 0):
            stiffness = damping * math.exp(vectors[2, 0])
            for b in range(m):
                pull[b], trial[b] = 0.0, u[b]
                for r in range(n):
                    moves = (landing.low[r] < y[r]) & (y[r] < landing.high[r])
                    pull[b] -= 0.5 * B[r, b] * gradient[r] * moves
                for c in range(m):
                    pull[b] += stiffness * bowl[b, c] * u[c]
                    H[b, c] = stiffness * bowl[b, c] + effort.weight[b, c]
            minimise_in_box(H, pull, effort.low, effort.high, solver, trial)
            promised = 0.0
            for b in range(m):
                for c in range(m):
                    promised += (trial[b] - u[b]) * H[b, c] * (trial[c] - u[c])
            for _ in range(8):
                height = _height(landing, effort, a, B, trial, vectors)
                if height <= least or promised < _SETTLED * least:
                    break
                damping, promised = 2.0 * damping, 0.16 * promised
                for c in range(m):
                    trial[c] = u[c] + 0.4 * (trial[c] - u[c])
            if not height <= least:
                break
            for c in range(m):
                u[c] = trial[c]
            if height >= least * (1.0 - _SETTLED):
                break
            least, damping = height, 0.7 * damping
