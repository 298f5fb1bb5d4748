"""A callable object for each episode, which a monitor's futures inherit as it then stands.

Futures inherit the batch's arrays and nothing else. So an array holds each object's number, by
which a future finds the object to copy.
"""

import copy
import itertools
from types import FunctionType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from hitl_gym.humans.base import InputChannel
from hitl_gym.support.portable import Portable

_NUMBERS = itertools.count(1)
_LIVING: WeakValueDictionary[int, Portable] = WeakValueDictionary()


class OwnCopies:
    """`held[i]` is copy i's. Call `renew` as an episode or a future begins, or `at_each_step`."""

    def __init__(self, original: Portable, channel: InputChannel) -> None:
        batch, plain = channel.batch, isinstance(original.function, FunctionType)
        self._original, self._steps = original, batch.steps
        self.held, self._before = [original] * batch.size, [original] * batch.size
        self._numbers = None if plain else batch.memory((), dtype=np.int64)
        self.at_each_step = channel.a_step_ahead and not plain

    def renew(self, i: int) -> None:
        if i == 0 and (current := self._original.caught_up()) is not self._original:
            self._original = current
            if self._numbers is None:
                self.held[:] = [current] * len(self.held)
        if self._numbers is not None:
            parent = _LIVING.get(self._numbers.item(i)) if self._steps[i] else None
            self._before[i] = parent or self._original  # which keeps it among the living
            self.held[i] = copy.deepcopy(self._before[i])
            self._enrol(i)

    def _enrol(self, i: int) -> None:
        assert self._numbers is not None
        self._numbers[i] = number = next(_NUMBERS)
        _LIVING[number] = self.held[i]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for i in range(0 if self._numbers is None else len(self.held)):
            self._enrol(i)
