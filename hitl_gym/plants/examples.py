"""The plants of the two papers."""

import math

from hitl_gym.plants.control_affine import ControlAffinePlant
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import Array


def reachability_plant() -> LinearPlant:
    """The reachability paper's plant (28), with a machine of the human's channels and limits."""
    limits = ([-0.5, -1.7], [0.5, 1.7])
    return LinearPlant(
        A=[[0.99, 0.0], [0.0, -0.2]],
        B_human=[[-0.36, 0.16], [4.0, -0.24]],
        dt=0.1,
        human_limits=limits,
        machine_limits=limits,
    )


def _human_gain(x: Array, p: Array) -> tuple[float, float]:
    return 0.0, p[0] * (math.cos(2 * x[0]) + 2)


def _machine_gain(x: Array, p: Array) -> tuple[float, float]:
    return 0.0, p[1] * (math.sin(4 * x[0] ** 2) + 2)


def _printed_human_gain(x: Array, p: Array) -> tuple[float, float]:
    return 0.0, p[0] * (math.sin(4 * x[0] ** 2) + 2)


def _drift_with(x: Array, sine: float) -> tuple[float, float]:
    negative_damping = ((math.cos(2 * x[0]) + 2) ** 2 + (sine + 2) ** 2) / 4
    return x[1], -x[1] - x[0] / 2 + x[1] * negative_damping


def _drift(x: Array) -> tuple[float, float]:
    return _drift_with(x, math.sin(4 * x[0] ** 2))


def _printed_drift(x: Array) -> tuple[float, float]:
    return _drift_with(x, math.sin(2 * x[0]))


def game_plant(
    printed: bool = False,
    shares: tuple[float, float] = (1.0, 1.0),
    dt: float = 0.02,
    limits: bool = True,
) -> ControlAffinePlant:
    """The game paper's plant, with |u_h| ≤ 5 and |u_m| ≤ 20 if it has `limits`.

    ẋ₁ = x₂ and ẋ₂ = −x₂ − x₁/2 + x₂(g_h² + g_m²)/4 + g_h u_h + g_m u_m, where g_h = cos 2x₁ + 2
    and g_m = sin 4x₁² + 2. That is the plant that the paper cites; `printed` gives (34) as it
    stands there. `shares` scale the two inputs: (α, 1 − α) blends them, and (1, 1) adds them.
    """
    return ControlAffinePlant(
        _printed_drift if printed else _drift,
        _printed_human_gain if printed else _human_gain,
        _machine_gain,
        dt=dt,
        states=2,
        inputs=["u"],
        human_limits=(-5.0, 5.0) if limits else None,
        machine_limits=(-20.0, 20.0) if limits else None,
        parameters=shares,
        substeps=4,
    )
