"""Keep compiled kernels on disk, and never serve one that is out of date.

numba checks only the file that defines a kernel. After an upgrade that changed a function or a
constant in another file, it would go on running the old one.
"""

import hashlib
import logging
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from enum import EnumMeta
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import is_jitted

from hitl_gym.support.linking import Kernel

_CONSTANTS = (int, float, np.generic, tuple)
# numba does not document these options. They only save time, so a release may drop them.
_KNOWN = getattr(getattr(numba.njit(lambda: None), "targetdescr", None), "options", None)
_DROPPED = [name for name in ("_nrt", "no_cfunc_wrapper") if not hasattr(_KNOWN, name)]


def jit_cached(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit`, cached under a name that changes with anything compiled into `function`."""
    chosen = zlib.crc32(repr(options).encode())
    function.__qualname__ += f"_{chosen:x}{source_digest(function.__module__)}"
    options["no_cfunc_wrapper"] = True  # nothing calls a kernel by pointer
    options = {name: value for name, value in options.items() if name not in _DROPPED}
    compiled = Kernel(function, targetoptions={"nopython": True, "boundscheck": None} | options)
    with suppress(RuntimeError):  # no folder can be written, which the notice below reports
        compiled.enable_caching()
    return compiled


@cache
def source_digest(name: str) -> str:
    """A digest of a module's text, and of the kernels and constants that it has imported."""
    module = sys.modules[name]
    digest = hashlib.sha256(Path(str(module.__file__)).read_bytes())
    for key, value in vars(module).items():
        if is_jitted(value) or isinstance(value, ModuleType):
            source = value.__name__ if isinstance(value, ModuleType) else value.py_func.__module__
            if source != name and _is_ours(source):
                digest.update(source_digest(source).encode())
        elif isinstance(value, EnumMeta):
            digest.update(repr(list(value)).encode())
        elif isinstance(value, type) and issubclass(value, tuple):
            digest.update(repr((value, getattr(value, "_fields", ()))).encode())
        elif isinstance(value, np.ndarray):
            digest.update(value.tobytes())
        elif isinstance(value, _CONSTANTS) and key.isupper() and " at 0x" not in repr(value):
            digest.update(repr(value).encode())
    return digest.hexdigest()[:12]


def _is_ours(module: str | None) -> bool:
    return (module or "").startswith("hitl_gym.")


class _CompileNotice(event.Listener):
    """Explains the first pause for compiling, once in a process. Cached kernels cause none."""

    given = False

    def on_start(self, compiling: event.Event) -> None:
        dispatcher = compiling.data["dispatcher"]
        if not self.given and isinstance(dispatcher, Kernel):
            self.given = True
            logging.getLogger("hitl_gym").warning(
                "hitl-gym is compiling code that runs here for the first time; later runs reuse it"
                if dispatcher.stats.cache_path
                else "hitl-gym is compiling, and can write to no folder to keep the result; to "
                "compile only once, set NUMBA_CACHE_DIR to a folder of yours"
            )

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
