"""A digest of any object's content, the same in every process, to tell when a result is stale.

Pickles cannot serve: they name a user's function without its code, and they vary from process to
process. Here a user's functions and classes count with their code and the globals that they read,
and installed ones by name and version. A path, or text that names a file, counts with that file.
"""

import functools
import hashlib
import os
import pickle
import uuid
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from hitl_gym.envs.simulators.simulator import Simulator
from hitl_gym.support.portable import Portable
from hitl_gym.support.snapshot import OURS, installed_as, names_in

_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(...))


def fingerprint(*values: Any) -> str:
    """Equal only for equal content. What cannot be read, such as a socket, never matches again."""
    try:
        return _Reader().digest(values).hex()[:24]
    except (TypeError, ValueError, RuntimeError, AttributeError, OSError, pickle.PicklingError):
        return uuid.uuid4().hex[:24]


@functools.cache
def library_source() -> list[bytes]:
    """Our own code, which a checkout or a git URL changes without changing the version."""
    specs = filter(None, map(find_spec, OURS))
    files = [file for spec in specs for file in sorted(Path(str(spec.origin)).parent.rglob("*.py"))]
    return [file.read_bytes() for file in files]


class _Reader:
    def __init__(self) -> None:
        # Holding each object keeps its id from being used again.
        self._seen: dict[int, tuple[Any, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        if isinstance(value, str | os.PathLike) and os.path.isfile(value):
            with open(value, "rb") as file:
                named = hashlib.sha256(os.fsencode(value))
                return hashlib.file_digest(file, lambda: named).digest()
        if type(value) in _PLAIN:
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"a cycle"
            total = hashlib.sha256(type(value).__name__.encode())
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                total.update(f"{value.dtype}{value.shape}".encode())
                total.update(value.tobytes())
            else:
                digests = [self.digest(part) for part in _parts(value)]
                total.update(b"".join(sorted(digests) if type(value) in _SETS else digests))
            self._seen[id(value)] = value, total.digest()
        return self._seen[id(value)][1]


_SETS = (set, frozenset)


def _parts(value: Any) -> Any:
    """What `value` is made of."""
    if type(value) in (list, tuple, *_SETS):
        return value
    if type(value) in (dict, MappingProxyType):
        return value.items()
    if isinstance(value, ModuleType):
        return installed_as(value.__name__) or [value.__name__]
    if isinstance(value, type | FunctionType):
        if "<" not in value.__qualname__ and (installed := installed_as(value.__module__)):
            return *installed, value.__qualname__
        return _class_parts(value) if isinstance(value, type) else _function_parts(value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    for kind, held in (
        (Portable, "function"),
        (Simulator, "parts"),
        (staticmethod | classmethod, "__func__"),
        (property, "fget"),
        (functools.cached_property, "func"),
    ):
        if isinstance(value, kind):
            return [getattr(value, held)]
    if hasattr(type(value), "cache_info") or hasattr(type(value), "get_call_template"):
        return [value.__wrapped__]  # a function behind functools.cache or numba
    if type(value).__module__.startswith("torch") and hasattr(value, "detach"):
        return [value.detach().cpu().numpy()]
    return _object_parts(value)


def _object_parts(value: Any) -> list[Any]:
    reduced = [value.__name__] if isinstance(value, np.ufunc) else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    if len(parts) > 2 and type(parts[2]) is dict:  # what an object has cached is no change to it
        parts[2] = {
            name: item
            for name, item in parts[2].items()
            if not isinstance(getattr(type(value), str(name), None), functools.cached_property)
        }
    return parts


def _class_parts(kind: type) -> list[Any]:
    members = {
        name: member
        for name, member in vars(kind).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }
    return [kind.__qualname__, kind.__bases__, members]


def _function_parts(function: FunctionType) -> list[Any]:
    names = list(dict.fromkeys(names_in(function.__code__)))

    def read_from(scope: dict[str, Any], within: tuple[ModuleType, ...] = ()) -> dict[str, Any]:
        read = {name: scope[name] for name in names if name in scope}
        for name, value in read.items():
            users = isinstance(value, ModuleType) and not installed_as(value.__name__)
            if users and value not in within:
                read[name] = read_from(vars(value), (*within, value))
        return read

    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    closure = read_from(dict(zip(function.__code__.co_freevars, cells, strict=True)))
    scope = {} if installed_as(function.__globals__.get("__name__")) else function.__globals__
    defaults = (function.__defaults__, function.__kwdefaults__)
    return [function.__code__, defaults, closure, read_from(scope)]
