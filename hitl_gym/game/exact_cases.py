"""Four games whose values are known exactly, to check a critic against.

A, B and C have the game paper's gains g_h and g_m, and S = g_h²/R_h + g_m²/R_m. None limits inputs.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from hitl_gym.game.game import PAPER_BOX, Game, quadratic_form
from hitl_gym.plants.control_affine import ControlAffinePlant
from hitl_gym.support.checks import Array, as_choice

CASES = ("A", "B", "C", "D")
Pair = tuple[float, float]


class SolvedGame(NamedTuple):
    """The value is zᵀPz, in the game's own coordinates z."""

    game: Game
    P: Array

    def value(self, x: Array) -> Array:
        return quadratic_form(self.P, self.game.coordinates.transform(x))


def solved_game(case: str, dt: float = 0.02) -> SolvedGame:
    """One of `CASES`. R_h = 2 and R_m = 1, and the state costs zᵀz, except in A.

    A: the paper's plant, with R_h = 1 and the state's cost x₂².
    B: ẋ₁ = x₂ and ẋ₂ = −x₁/2 − x₂ + S(2x₁ + 3x₂)/4.
    C: in the barrier coordinates of the paper's box, ṡ₁ = −s₁ + s₂ and ṡ₂ = −(s₁ + s₂)/2 + S s₂/2.
    D: linear, with A = [[0, 1], [−0.5, 2.25]], B_h = (0, 3) and B_m = (0, 2).
    """
    plant = partial(ControlAffinePlant, dt=dt, states=2)
    if as_choice(case, "case", CASES) == "A":
        game = Game(plant(_drift_a, _human, _machine), Q=[0.0, 1.0])
        return SolvedGame(game, np.diag([0.25, 0.5]))
    if case == "B":
        game = Game(plant(_drift_b, _human, _machine), R_human=2.0)
        return SolvedGame(game, np.array([[1.75, 1.0], [1.0, 1.5]]))
    if case == "C":
        bounds = np.append(PAPER_BOX.low, PAPER_BOX.high)
        inside = plant(_drift_c, _human_c, _machine_c, parameters=bounds)
        return SolvedGame(Game(inside, PAPER_BOX, R_human=2.0), np.diag([0.5, 1.0]))
    game = Game(plant(_drift_d, [0.0, 3.0], [0.0, 2.0]), R_human=2.0)
    return SolvedGame(game, np.array([[1.628311, 0.289181], [0.289181, 0.770432]]))


def _gains(first: float) -> Pair:
    return math.cos(2 * first) + 2, math.sin(4 * first**2) + 2


def _authority(first: float, human_weight: float) -> float:
    """S."""
    human, machine = _gains(first)
    return human**2 / human_weight + machine**2


def _human(x: Array) -> Pair:
    return 0.0, _gains(x[0])[0]


def _machine(x: Array) -> Pair:
    return 0.0, _gains(x[0])[1]


def _drift_a(x: Array) -> Pair:
    return x[1], -x[0] / 2 - x[1] + _authority(x[0], 1.0) * x[1] / 4


def _drift_b(x: Array) -> Pair:
    return x[1], -x[0] / 2 - x[1] + _authority(x[0], 2.0) * (2 * x[0] + 3 * x[1]) / 4


def _drift_d(x: Array) -> Pair:
    return x[1], -0.5 * x[0] + 2.25 * x[1]


def _stretch(x: Array, bounds: Array, k: int) -> Pair:
    """s and dx/ds of state k. Both are finite on the bounds, where the state comes to rest."""
    low, high = bounds[k], bounds[2 + k]
    below, above = max(x[k] - low, 1e-12), max(high - x[k], 1e-12)
    return math.log(-high * below / (low * above)), above * below / (high - low)


def _drift_c(x: Array, bounds: Array) -> Pair:
    (s1, slope1), (s2, slope2) = _stretch(x, bounds, 0), _stretch(x, bounds, 1)
    return slope1 * (s2 - s1), slope2 * (_authority(s1, 2.0) * s2 - s1 - s2) / 2


def _human_c(x: Array, bounds: Array) -> Pair:
    return 0.0, _stretch(x, bounds, 1)[1] * _gains(_stretch(x, bounds, 0)[0])[0]


def _machine_c(x: Array, bounds: Array) -> Pair:
    return 0.0, _stretch(x, bounds, 1)[1] * _gains(_stretch(x, bounds, 0)[0])[1]
