"""A plant's functions run as Python, in the template that is otherwise compiled."""

import ctypes
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hitl_gym.plants.jit.runge_kutta import DONE, FAILED
from hitl_gym.plants.jit.stack_arrays import flat
from hitl_gym.support.checks import Array

Function = Callable[..., Any]
_DOUBLES = ctypes.POINTER(ctypes.c_double)


class Interpreted:
    """Called as `runge_kutta.entry` is, and then with `strict`. Returns whether it is `DONE`.

    `template` makes `runge_kutta.integrate` from the terms. Unless `strict`, a term gives NaN
    outside its domain, since a substep that is too long tries states that are never reached.
    """

    def __init__(
        self,
        template: Function,
        terms: list[Function],
        sizes: tuple[int, ...],
        discrete: bool,
        owner: str,
    ) -> None:
        self._terms = terms
        self._fault = (
            f"a function of the {owner} raised an error, or changed its shape, at a state that was "
            "reached; check that each is defined for every state"
        )
        counts = [sizes[0] * columns for columns in (1, *sizes[1:4])]
        lenient = [partial(_or_nan, *pair) for pair in zip(terms, counts, strict=False)]
        self._integrate = (template(terms if discrete else lenient), template(terms))

    def __call__(self, *arguments: Any) -> bool:
        at = tuple(ctypes.cast(address, _DOUBLES) for address in arguments[:8])
        *numbers, strict = arguments[8:]
        try:
            with np.errstate(all="ignore"):
                status = self._integrate[strict](at, *numbers)
        except Exception as error:
            raise ValueError(f"{self._fault}: {error!r}") from error
        if status == FAILED:
            raise ValueError(self._fault)
        return bool(status == DONE)

    def rate(self, x: Array, inputs: list[Array], p: Array) -> Array:
        """What the equations give at one state, straight from the user's functions."""
        if len(self._terms) == 1:
            return flat(self._terms[0](*map(np.copy, (x, *inputs))))
        drift, *gains = (flat(term(x.copy(), p)) for term in self._terms)
        pushes = (g.reshape(len(x), len(u)) @ u for g, u in zip(gains, inputs, strict=True))
        return sum(pushes, drift)


def _or_nan(term: Function, size: int, *vectors: Array) -> Any:
    try:
        return term(*vectors)
    except (ArithmeticError, LookupError, ValueError):
        return np.full(size, math.nan)
