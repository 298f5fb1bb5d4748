"""Whether a plant's compiled functions give the numbers that they give in Python."""

import ctypes
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from hitl_gym.plants.jit.runge_kutta import DONE
from hitl_gym.support.checks import Array

Rate = Callable[[Array, list[Array], Array], Array]
_POINTS = 256
_MOST_LINES = 5_000  # of Python at one point: an iteration may never end far outside its domain


def disagreement(entry: Any, rate: Rate, sizes: tuple[int, ...], parameters: Array) -> str | None:
    """A sentence on where the C function `entry` differs from `rate`, or None if it never does.

    A point counts only where Python gives a finite answer. Where `entry` fails, the integrator asks
    Python instead, so that is a fault only if it is the rule.
    """
    rng, n, p = np.random.default_rng(0), sizes[0], parameters.copy()
    trials, failures = [], 0
    for k, x in enumerate(_states(n, rng)):
        # With no input the drift shows alone, and with a large one the gains do.
        inputs = [rng.normal(size=size) * (0.0, 1.0, 1e6)[k % 3] for size in sizes[1:4]]
        if np.isfinite(right := _attempt(rate, x, inputs, p)).all():
            arrays = (x.copy(), *inputs, p, x, x, got := np.zeros(n))
            pointers = (a.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for a in arrays)
            if entry(*pointers, 1, 1, 0, 0.0) == DONE:
                trials.append((x, inputs, right, got))
            else:
                failures += 1
    if failures > len(trials):
        return "Compiled, they fail at most states, as an integer past 64 bits does; use floats"
    if not trials:
        return None
    typical = np.quantile([np.abs(right) for _, _, right, _ in trials], 0.25, axis=0)
    for x, inputs, right, got in trials:
        allowed = 1e-7 * np.abs(right) + 1e-12 * typical + 1e-15 * np.abs(right).max()
        if not (np.abs(got - right) <= allowed).all():
            # Rounding differs, so allow for as much as it can change an ill-conditioned result.
            nudged = ([_nudged(v, rng) for v in (x, *inputs)] for _ in range(16))
            moved = np.ptp([right, *(_attempt(rate, y, u, p) for y, *u in nudged)], axis=0)
            if (np.isnan(got) | (np.abs(got - right) > allowed + 4 * moved)).any():
                return (
                    f"At the state {x.tolist()} the result is {right.tolist()} in Python, but "
                    f"{got.tolist()} compiled; write integers and truth values as floats"
                )
    return None


def check_repeatable(rate: Rate, sizes: tuple[int, ...], parameters: Array) -> None:
    """Refuse a function that gives two answers at one point, as one that draws noise does."""
    inputs = [np.ones(size) for size in sizes[1:4]]
    for x in _states(sizes[0], np.random.default_rng(0))[:: _POINTS // 8]:
        first, second = (_attempt(rate, x.copy(), inputs, parameters) for _ in range(2))
        if not np.array_equal(first, second, equal_nan=True):
            raise ValueError(
                f"at the state {x.tolist()} the same function gave {first.tolist()} and then "
                f"{second.tolist()}, which no seed repeats and no filter allows for; make what is "
                "random a disturbance with limits"
            )


def _nudged(vector: Array, rng: np.random.Generator) -> Array:
    return vector + 1e-10 * (np.abs(vector) + 1e-3) * rng.uniform(-1, 1, len(vector))


def _states(n: int, rng: np.random.Generator) -> Array:
    """The origin, whole numbers, and states from 1e-3 to 1e7 whose entries share a scale or not."""
    quarter = _POINTS // 4
    exponents = [
        rng.uniform(-1, 1, (quarter, n)),
        rng.uniform(-3, 7, (quarter, n)),
        np.linspace(np.full(n, -3.0), np.full(n, 7.0), quarter),
    ]
    magnitudes = np.vstack(
        [np.zeros(n), rng.integers(0, 4, (quarter - 1, n)), 10 ** np.vstack(exponents)]
    )
    signs = rng.choice([-1.0, 1.0], magnitudes.shape)
    signs[::4] = 1.0  # many models are defined only for positive states
    return magnitudes * signs + 0.0


def _attempt(rate: Rate, x: Array, inputs: list[Array], p: Array) -> Array:
    """The rate, or NaN if Python raises or does not finish."""
    lines = 0

    def count(frame: Any, event: str, argument: Any) -> Any:
        nonlocal lines
        if (lines := lines + 1) > _MOST_LINES * len(x):
            raise TimeoutError
        return count

    tracer = sys.gettrace()
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            sys.settrace(count)
            return rate(x, inputs, p)
    except Exception:
        return np.full(len(x), np.nan)
    finally:
        sys.settrace(tracer)
