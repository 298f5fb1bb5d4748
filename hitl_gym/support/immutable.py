"""Objects whose settings are fixed when they are made."""

import inspect
from abc import ABCMeta
from functools import partial
from typing import Any

import numpy as np


class Finishing(ABCMeta):
    """Calls an object's `_after_init` when the constructor of its own class, the last, returns."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        made = super().__call__(*arguments, **keywords)
        made._after_init()
        return made

    @property
    def __signature__(cls) -> inspect.Signature:
        return inspect.signature(partial(cls.__init__, None))  # type: ignore[misc]


class Immutable:
    """Each public attribute is set once, and an array among them is read-only.

    Environments, filters and kernels copy what they need when they are built, so a later
    assignment would read back as set and change nothing. A kernel takes a copy of such an array.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            if name in self.__dict__:
                kind = type(self).__name__
                raise AttributeError(f"a {kind}'s {name} cannot be changed; make another {kind}")
            if isinstance(value, np.ndarray) and value.flags.writeable:
                value = value.view()  # the caller's own array stays writable
                value.flags.writeable = False
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"a {type(self).__name__}'s {name} cannot be deleted")
        super().__delattr__(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():  # a copied or unpickled array is writable again
            setattr(self, name, value)


def _refuse(self: Any, *arguments: Any, **keywords: Any) -> Any:
    raise TypeError("this cannot be changed; make its owner again with another")


class FrozenList(list[Any]):
    """A list that refuses changes. A tuple would not do, since pandas takes one for a label."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = append = extend = insert = _refuse
    clear = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


class FrozenDict(dict[Any, Any]):
    """A dictionary that refuses changes and, unlike `MappingProxyType`, pickles."""

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)
