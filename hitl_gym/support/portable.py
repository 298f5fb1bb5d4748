"""A user's function, held so that whatever holds it can be pickled and copied."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle

from hitl_gym.support.snapshot import snapshot


class Portable:
    """Holds `function`, which may be a lambda or a closure, across processes.

    It keeps the values that its globals and closure have now, as compiled code would. A `live` one
    runs as Python and goes on sharing them, and a pickle takes them as they then stand.
    """

    def __init__(
        self, function: Callable[..., Any], name: str = "function", live: bool = False
    ) -> None:
        if not callable(function):
            raise ValueError(f"{name} must be a function; got {function!r:.80}")
        self.function = function if live else snapshot(function)
        self._live = live

    def separated(self) -> "Portable":
        """A copy with its own closure and object. A module's function still reads its module."""
        return Portable(cloudpickle.loads(cloudpickle.dumps(self.function)), live=self._live)

    def __getstate__(self) -> tuple[bytes, bool]:
        if not self._live:
            return cloudpickle.dumps(self.function), False
        try:  # by name, a worker would import the function's module afresh, with other globals
            return cloudpickle.dumps(snapshot(self.function)), True
        except (TypeError, pickle.PicklingError):  # it reads a device, which an import opens again
            return cloudpickle.dumps(self.function), True

    def __setstate__(self, state: tuple[bytes, bool]) -> None:
        self.function, self._live = cloudpickle.loads(state[0]), state[1]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Portable":
        return Portable(copy.deepcopy(self.function, memo), live=True) if self._live else self
