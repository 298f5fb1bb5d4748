"""How many Runge-Kutta substeps a plant's dynamics need."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.support.checks import Array
from hitl_gym.support.differences import jacobian
from hitl_gym.support.limits import MAX_ADAPTIVE_STEPS

# Tolerances of `runge_kutta.integrate`, past which a copy is integrated again in shorter steps.
ACCURATE = 0.02  # a mode of rate λ has |λh| ≤ 0.4, and is off by 1e-4 in a substep
STABLE = 4.0  # |λh| ≤ 2, where the method's own limit is 2.8

_LEAST, _MOST = 4, 256  # past these many, steps that adapt are cheaper than a longer path
_REACH = 0.35  # |λh|
_PROBES = 9


def default_substeps(rate: Callable[[Array], Array], limits: Box, dt: float) -> int:
    """An even number of substeps that resolves the fastest mode at a typical state near rest.

    That is the median over states of order 1, so a singular point has no say. Dynamics that are
    stiffer elsewhere get shorter steps there as they run.
    """
    n, rng = limits.dimension, np.random.default_rng(0)
    rest = limits.clip(np.zeros(n))
    near = Box(
        np.maximum(limits.low, rest - 1 - abs(rest)), np.minimum(limits.high, rest + 1 + abs(rest))
    )
    speeds = []
    for x in rng.uniform(near.low, near.high, (_PROBES, n)):
        # A state may be outside the functions' domain, or its rate not finite.
        with suppress(ValueError), np.errstate(all="ignore"):
            slopes = jacobian(rate, x, 1e-6 * near.half_widths)
            speeds.append(np.abs(np.linalg.eigvals(slopes)).max())
    speed = float(np.median(speeds)) if speeds else 0.0
    if min(speeds, default=0.0) * dt > MAX_ADAPTIVE_STEPS / 2:
        raise ValueError(
            f"the plant has a mode of {speed:.3g}/s, which would take over {MAX_ADAPTIVE_STEPS:,} "
            f"Runge-Kutta steps in dt={dt:g}; put that state at its equilibrium in the equations, "
            "or use LinearPlant.from_continuous, which is exact"
        )
    return min(max(_LEAST, 2 * math.ceil(speed * dt / _REACH / 2)), _MOST)
