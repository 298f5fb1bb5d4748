"""Compile a safe set's margin, as the first entry of the rate of a plant with no inputs."""

from typing import Any

import numpy as np

from hitl_gym.plants.jit.compile import Address, compile_rate
from hitl_gym.plants.jit.stack_arrays import least
from hitl_gym.support.portable import Portable


def compile_margin(safe_set: Any) -> Address:
    """For a `LevelSet`. The margin of a state that is not finite is NaN."""
    margin, n = safe_set.function.function, len(safe_set.names)
    padding, nothing = (0.0,) * (n - 1), np.zeros((n, 0))

    def drift(x: Any, p: Any) -> Any:
        lost = 0.0
        for r in range(n):
            lost += 0.0 * x[r]
        return least(margin(x)) + lost, padding

    terms = (Portable(drift), nothing, nothing, nothing)
    return compile_rate(terms, (n, 0, 0, 0, 0), owner="safe set")
