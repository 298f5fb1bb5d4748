"""A user's function, held so that whatever holds it can be pickled and copied."""

import copy
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from hitl_gym.support.checks import Array
from hitl_gym.support.snapshot import snapshot

_PICKLING: ContextVar[tuple[Any, ...]] = ContextVar("pickling", default=())
_BYTES_A_CALL = 1 << 16


class Portable:
    """Holds `function`, which may be a lambda or a closure, across processes.

    It keeps the values that its globals and closure have now, as compiled code would. A `live` one
    runs as Python and goes on sharing them, and a pickle takes them as they then stand.
    """

    # Of a `separated` one: what it is a copy of, as what bytes, and calls until it looks again.
    _source: "Portable | None" = None
    _copied, _wait = b"", 0

    def __init__(
        self, function: Callable[..., Any], name: str = "function", live: bool = False
    ) -> None:
        if not callable(function):
            raise ValueError(f"{name} must be a function; got {function!r:.80}")
        self.function = function if live else snapshot(function)
        self._live = live

    def separated(self) -> "Portable":
        """A copy with its own closure and object. A module's function still reads its module."""
        source = self._source or self
        copied = cloudpickle.dumps(source.function)
        twin = Portable(cloudpickle.loads(copied), live=self._live)
        twin._source, twin._copied = source, copied
        return twin

    def caught_up(self) -> "Portable":
        """Itself, or a new `separated` copy if what it was copied from has changed since.

        One that holds much, such as a long log, is looked at less often.
        """
        self._wait -= 1
        if self._source is None or self._wait >= 0:
            return self
        current = self
        with suppress(TypeError, pickle.PicklingError):  # it has come to hold a device
            if cloudpickle.dumps(self._source.function) != self._copied:
                current = self.separated()
        current._wait = len(current._copied) // _BYTES_A_CALL
        return current

    def __getstate__(self) -> tuple[bytes, bool]:
        # A function may lead back to a copy of itself, through the environment that it drives.
        code, outer = getattr(self.function, "__code__", type(self.function)), _PICKLING.get()
        if self._live and code in outer:
            return cloudpickle.dumps(None), True
        token = _PICKLING.set((*outer, code))
        try:
            return self._pickled()
        finally:
            _PICKLING.reset(token)

    def _pickled(self) -> tuple[bytes, bool]:
        if not self._live:
            return cloudpickle.dumps(self.function), False
        try:  # by name, a worker would import the function's module afresh, with other globals
            return cloudpickle.dumps(snapshot(self.function)), True
        except (TypeError, pickle.PicklingError):  # it reads a device, which an import opens again
            return cloudpickle.dumps(self.function), True

    def __setstate__(self, state: tuple[bytes, bool]) -> None:
        self.function, self._live = cloudpickle.loads(state[0]), state[1]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Portable":
        if not self._live:
            return self
        twin = Portable(copy.deepcopy(self.function, memo), live=True)
        twin._source, twin._copied = self._source, self._copied
        return twin


def rebound(function: Any, names: dict[str, Any], closure: Any = None) -> Any:
    """A copy of `function` in which these globals have other values."""
    return FunctionType(
        function.__code__,
        function.__globals__ | names,
        function.__name__,
        function.__defaults__,
        closure or function.__closure__,
    )


# Stand-ins, which are rebound in copies of the two functions below.
_function: Any = None
_constant: Any = None


def _without_parameters(x: Array, p: Array) -> Any:
    return _function(x)


def _always(x: Array, p: Array) -> Any:
    return _constant


def of_state_and_parameters(value: Any) -> Callable[[Array, Array], Any]:
    """f(x, p), from a function f(x, p), a function f(x) or a constant array."""
    if not callable(value):
        return rebound(_always, {"_constant": tuple(np.ravel(value).tolist())})
    arguments = inspect.signature(value).parameters.values()
    required = sum(argument.default is argument.empty for argument in arguments)
    return value if required >= 2 else rebound(_without_parameters, {"_function": value})
