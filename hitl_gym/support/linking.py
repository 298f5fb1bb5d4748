"""Compile a kernel that another kernel calls no further than the caller needs.

numba copies a function's optimised LLVM code into each caller. It would also make a Python wrapper,
machine code and a cache file for the function itself, which nothing uses.
"""

import functools
import gc
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher


class Kernel(CPUDispatcher):
    """numba's compiled function, which other kernels see as a twin that has only LLVM code.

    A user's function is compiled in every process, so it calls the cached kernel and not the twin.
    """

    _depth = 0  # how many kernels are being compiled

    @global_compiler_lock
    def compile(self, sig: Any) -> Any:
        # Compiling makes millions of objects, and searching them for cycles takes a tenth of it.
        collecting = gc.isenabled()
        gc.disable()
        Kernel._depth += 1
        try:
            return super().compile(sig)
        finally:
            Kernel._depth -= 1
            if collecting:
                gc.enable()

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Dispatcher(self._twin if Kernel._depth else self)

    @functools.cached_property
    def _twin(self) -> Any:
        options: Any = self.targetoptions | {"no_cpython_wrapper": True}
        return numba.jit(**options, pipeline_class=_ToLLVM)(self.py_func)


class _ToLLVM(Compiler):
    def compile_extra(self, func: Any) -> Any:
        context = self.state.targetctx
        self.state.library = _WithoutMachineCode(context.codegen(), func.__qualname__)
        # numba files the code under its entry point, for which any new built-in method will do.
        self.state.targetctx = context.subtarget(get_executable=lambda *_: [].copy)
        return super().compile_extra(func)


class _WithoutMachineCode(JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        self._finalized = True
