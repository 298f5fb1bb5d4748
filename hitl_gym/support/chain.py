"""Call a run of stages from compiled code, with their arguments already unpacked.

On a batch of one, most of a stage's time goes on reading its arrays' addresses and shapes out of
Python objects. A stage's arrays are never replaced, so that can be done once, into a table. Such a
run touches no Python object, so it can also let other threads run meanwhile.

A kernel that raises is called again from Python, so errors are as they always are. A plain function
that seldom has work can join a run by its `trigger`, a kernel that raises then.
"""

import ctypes
import functools
import itertools
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.callconv import RETCODE_NONE, RETCODE_OK
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from hitl_gym.support.kernels import Stage, parts_of

_WORD = ir.IntType(64)
_WORDS = _WORD.as_pointer()
_CALLER = ir.FunctionType(cgutils.bool_t, [_WORDS, _WORDS])
_HEADER = (_CALLER.as_pointer(), cgutils.voidptr_t, _WORD)
_FORMATS = {bool: "?", float: "d", np.float64: "d"}
_NUMBERS = itertools.count()
_PLAIN = (np.ndarray, type(None), bool, int, float, np.int64, np.uint64, np.float64)
_NO_ARGUMENTS = 4  # METH_NOARGS
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def chained(stages: Sequence[Stage], release: bool = False) -> tuple[Stage, ...]:
    """The same work in fewer calls, whose kernels run without the GIL if they are to `release` it.

    The result holds addresses, so it must not be copied.
    """
    calls: list[Stage] = []
    parts = [part for stage in stages for part in parts_of(stage)]
    distinct = {id(part): part for part in parts}  # a rollout repeats its stages at every step
    entries = {key: _entry(part) for key, part in distinct.items() if _compiled(part)}
    held = {key for key in entries if not release or not is_compiled(distinct[key])}
    for chainable, run in itertools.groupby(parts, lambda one: id(one) in entries):
        found = tuple(run)
        table = b"".join(entries.get(id(part), b"") for part in found)
        calls += [_chain(found, table, held.isdisjoint(map(id, found)))] if chainable else found
    return tuple(calls)


class Chain:
    """One stage that makes the calls of `chained`, and can be copied and pickled."""

    def __init__(self, parts: tuple[Stage, ...], release: bool) -> None:
        self.parts, self._release = parts, release

    @functools.cached_property
    def calls(self) -> tuple[Stage, ...]:
        return chained(self.parts, self._release)

    def __call__(self) -> Any:
        result = None
        for call in self.calls:
            result = call()
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {"parts": self.parts, "_release": self._release}


def is_compiled(stage: Stage) -> bool:
    """Whether all of it can run without the GIL, any functions of the user's included."""
    return all(
        _compiled(part) and not any(getattr(v, "interpreted", False) for v in _arguments(part))
        for part in parts_of(stage)
    )


def _kernel(stage: Stage) -> Any:
    return parts_of(getattr(stage, "trigger", stage))[0]


def _compiled(stage: Stage) -> Any:
    """numba's record of a bound kernel that takes arrays and numbers and returns None or a bool."""
    bound = _kernel(stage)
    if not hasattr(bound, "source") or not all(isinstance(v, _PLAIN) for v in _arguments(stage)):
        return None
    kernel = getattr(sys.modules.get(bound.source[0]), bound.source[1], None)
    for compiled in getattr(kernel, "overloads", {}).values():
        if compiled.entry_point is bound.func:
            return compiled if compiled.signature.return_type in (types.none, types.bool_) else None
    return None


def _arguments(stage: Stage) -> Iterator[Any]:
    return _leaves(_kernel(stage).args)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for member in value:
            yield from _leaves(member)
    else:
        yield value


def _fields(value: Any) -> list[Any]:
    """A value as numba passes it between compiled functions."""
    if isinstance(value, np.ndarray):  # it begins with its owners, which the stage keeps alive
        return [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
    return [0 if value is None else value]


def _packed(fields: list[Any]) -> bytes:
    """As a C structure."""
    kinds = (_FORMATS.get(type(field), "q" if field < 0 else "Q") for field in fields)
    return struct.pack("".join(kinds) + "0q", *fields)


@global_compiler_lock
def _entry(stage: Stage) -> bytes:
    """A stage's part of the table that `_runner` reads."""
    compiled = _compiled(stage)
    kind = cpu_target.target_context.call_conv.get_function_type(
        compiled.signature.return_type, compiled.signature.args
    )
    fields = [field for value in _arguments(stage) for field in _fields(value)]
    assert len(kind.args) == 2 + len(fields), "numba passes its arguments in another way"
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    call = _packed([address, *fields])
    return _packed([_caller(kind.args[2:]), id(stage), len(call) // 8]) + call


@global_compiler_lock
def _chain(stages: tuple[Stage, ...], table: bytes, release: bool) -> Stage:
    """A built-in function that runs the stages, and returns what the last one does."""
    method = _runner(release, _compiled(stages[-1]).signature.return_type == types.bool_)
    return _new_builtin(
        ctypes.addressof(method), (table + _packed([0]), stages, method, _engine()), None
    )


@functools.cache
def _runner(release: bool, answers: bool) -> _MethodDef:
    """The method of a tuple that begins with a table, which ends with 0.

    A stage's entry is its `_caller`, its Python object, and the size and words of what that reads.
    """
    python = cgutils.voidptr_t
    builder = _new_function(ir.FunctionType(python, [python, python]))
    api, result = cpu_target.target_context.get_python_api(builder), builder.alloca(_WORD)
    table = api.bytes_as_string(api.tuple_getitem(builder.function.args[0], 0))
    cursor = cgutils.alloca_once_value(builder, builder.bitcast(table, _WORDS))
    thread = api.save_thread() if release else None
    builder.branch(loop := builder.append_basic_block())
    builder.position_at_end(loop)
    entry = builder.load(cursor)
    with builder.if_then(builder.icmp_unsigned("!=", builder.load(entry), _WORD(0))):
        caller, stage, size = map(functools.partial(_read, builder, entry), range(3), _HEADER)
        words = builder.gep(entry, [_WORD(len(_HEADER))])
        with builder.if_then(builder.call(caller, [words, result]), likely=False):
            if release:
                api.restore_thread(thread)
            # A user's function that ran as Python has set its error already.
            with builder.if_then(cgutils.is_not_null(builder, api.err_occurred())):
                builder.ret(python(None))
            returned = api.call_function_objargs(stage, [])
            with builder.if_then(cgutils.is_null(builder, returned)):
                builder.ret(returned)
            api.decref(returned)
            if release:
                api.save_thread()
        builder.store(builder.gep(words, [size]), cursor)
        builder.branch(loop)
    if release:
        api.restore_thread(thread)
    answer = builder.trunc(_read(builder, result, 0, cgutils.int8_t), cgutils.bool_t)
    builder.ret(api.bool_from_bool(answer) if answers else api.make_none())
    return _MethodDef(b"chain", _address_of(builder), _NO_ARGUMENTS)


@functools.cache
def _caller(kinds: tuple[Any, ...]) -> int:
    """A function of a kernel's address and arguments, and of room for its result: did it raise?"""
    builder = _new_function(_CALLER)
    words, result = builder.function.args
    # LLVM passes a structure as it would its fields, and compiles that much sooner.
    fields = ir.LiteralStructType(kinds)
    kind = ir.FunctionType(cgutils.int32_t, [_WORDS, _WORDS, fields])
    kernel, arguments = (
        _read(builder, words, 0, kind.as_pointer()),
        _read(builder, words, 1, fields),
    )
    status = builder.call(kernel, [result, builder.alloca(_WORD), arguments])  # the error's room
    unlike = (builder.icmp_signed("!=", status, code) for code in (RETCODE_OK, RETCODE_NONE))
    builder.ret(builder.and_(*unlike))
    return _address_of(builder)


def _read(builder: Any, words: Any, place: int, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(words, [_WORD(place)]), kind.as_pointer()))


def _new_function(kind: Any) -> Any:
    module = ir.Module()
    module.triple = llvm.get_process_triple()
    function = ir.Function(module, kind, f"hitl_gym_chain_{next(_NUMBERS)}")
    return ir.IRBuilder(function.append_basic_block())


def _address_of(builder: Any) -> int:
    """Compile a function, which is too simple to gain from numba's passes."""
    engine = _engine()
    engine.add_module(llvm.parse_assembly(str(builder.module)))
    return engine.get_function_address(builder.function.name)


@functools.cache
def _engine() -> Any:
    """With numba's own, which tunes for the processor, a chain compiles and runs more slowly."""
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(opt=1, jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
