"""Compile a safe set's margin, as the first entry of the rate of a plant with no inputs."""

import pickle
from typing import Any

import cloudpickle
import numpy as np

from hitl_gym.plants.jit.compile import Address, compile_rate
from hitl_gym.plants.jit.methods import as_function
from hitl_gym.plants.jit.stack_arrays import least
from hitl_gym.support.portable import Portable

_COMPILED: dict[Any, Address] = {}  # LLVM never frees code, so nothing is gained by forgetting


def compile_margin(safe_set: Any) -> Address:
    """For a `LevelSet`. It is compiled again only if its code, or a value that it reads, is new."""
    margin, n = safe_set.function.function, len(safe_set.names)
    try:
        key = n, cloudpickle.dumps((as_function(margin), vars(margin.__self__)))
    except (AttributeError, TypeError, pickle.PicklingError):  # no method, or it holds a device
        key = n, safe_set
    if key not in _COMPILED:
        _COMPILED[key] = _compile(margin, n)
    return _COMPILED[key]


def _compile(margin: Any, n: int) -> Address:
    """The margin of a state that is not finite is NaN."""
    padding, nothing = (0.0,) * (n - 1), np.zeros((n, 0))

    def drift(x: Any, p: Any) -> Any:
        lost = 0.0
        for r in range(n):
            lost += 0.0 * x[r]
        return least(margin(x)) + lost, padding

    terms = (Portable(drift), nothing, nothing, nothing)
    return compile_rate(terms, (n, 0, 0, 0, 0), owner="safe set")
