"""A large vector is stepped in shards: separate simulations, each of a run of its copies.

Copies are independent, so the split changes no result. Threads step different shards at once, and
each shard is small enough to stay in the cache through its stages.
"""

import itertools
import math
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hitl_gym.support.chain import Chain
from hitl_gym.support.checks import Array, as_count, load_into
from hitl_gym.support.kernels import Stage, kernel, parts_of, stage
from hitl_gym.support.threads import Threads

_LARGEST = 16_384  # copies in a shard
_LARGEST_GROUP = 16  # shards
_REUSED_BYTES = 1 << 20
_WORTH_A_THREAD = 5e-5  # seconds of work, which is a few times what waking one takes

Task = Callable[[int, slice], None]
"""Something to do for a shard, given its number and its copies."""


class Shards(NamedTuple):
    """How a vector is split. A thread takes a `group` of shards in turn, which share scratch."""

    sizes: tuple[int, ...]
    group: int
    threads: Threads

    @classmethod
    def of(cls, copies: int, smallest: int, threads: Threads) -> "Shards":
        """Equally many for each thread that can be given the `smallest` that is worth it."""
        sharing = 1 if copies < 2 * smallest else min(threads.count, copies // smallest)
        groups = sharing * math.ceil(copies / (sharing * _LARGEST * _LARGEST_GROUP))
        count = groups * math.ceil(copies / (groups * _LARGEST))
        return cls(tuple((copies + k) // count for k in range(count)), count // groups, threads)

    def bind(
        self,
        parts: Sequence["Part"],
        names: Sequence[str],
        check: Callable[[Array], None] | None = None,
    ) -> "Work":
        """`parts` has one for each shard, and `names` are those of an action's columns."""
        return Work(parts[0], names) if len(parts) == 1 else ShardedWork(self, parts, names, check)


def locate(sizes: Sequence[int], index: int) -> tuple[int, int]:
    """The shard that holds a copy, and the copy's place in it."""
    index, shard = as_count(index, "index", 0, sum(sizes) - 1), 0
    while index >= sizes[shard]:
        index, shard = index - sizes[shard], shard + 1
    return shard, index


def within(rows: Array | None, span: slice) -> Array | None:
    return None if rows is None else rows[span]


class Part(NamedTuple):
    """One shard's stage, and the arrays that it reads and writes."""

    stage: Stage | None = None
    actions: Array | None = None  # (size, m)
    by_copy: Sequence[Array] = ()  # each (size, ...)
    by_row: Sequence[Array] = ()  # each (rows, size)


class Work:
    """Runs a stage, and returns fresh copies of what it wrote, each with the copies first."""

    def __init__(self, part: Part, names: Sequence[str]) -> None:
        run, self._actions, self._by_copy, self._by_row = part
        self._chain, self._names = Chain(parts_of(run) if run else (), False), names

    def __call__(self, actions: Any = None) -> list[Array]:
        if self._actions is not None:
            load_into(self._actions, actions, "the action", self._names)
        for call in self._chain.calls:
            call()
        results = [array.copy() for array in self._by_copy]
        for rows in self._by_row:
            results.append(rows.copy().T)
        return results

    def after(self, task: Task) -> list[Array]:
        """The results, once `task` is done for every shard."""
        task(0, slice(0, None))
        return self()


class ShardedWork(Work):
    """`Work` on several shards, with as many threads as its last call was worth.

    `check` may refuse the actions, before any shard has taken them.
    """

    def __init__(
        self,
        shards: Shards,
        parts: Sequence[Part],
        names: Sequence[str],
        check: Callable[[Array], None] | None,
    ) -> None:
        self._shards, self._parts, self._names, self._check = shards, parts, names, check
        ends = list(itertools.accumulate(shards.sizes, initial=0))
        self._spans, self._size = list(itertools.starmap(slice, itertools.pairwise(ends))), ends[-1]
        self._stores = [_Store((self._size, *a.shape[1:]), a.dtype, "C") for a in parts[0].by_copy]
        self._stores += [_Store((self._size, len(a)), a.dtype, "F") for a in parts[0].by_row]
        self._addresses, self._seconds = np.zeros(len(self._stores), np.int64), 0.0
        self._chains = list(map(self._chain_of, parts, self._spans))

    def _chain_of(self, part: Part, span: slice) -> Chain:
        """Its stage and then its copying, so that a shard gives up the GIL just once."""
        stages = list(parts_of(part.stage) if part.stage else ())
        rows = [1] * len(part.by_copy) + [len(array) for array in part.by_row]
        for k, array in enumerate((*part.by_copy, *part.by_row)):
            assert array.flags.c_contiguous
            length = array.nbytes // max(rows[k], 1)
            width = length // (span.stop - span.start)
            place = (k, span.start * width, rows[k], length, self._size * width)
            stages.append(stage(_copy_out, array, self._addresses, place))
        return Chain(tuple(stages), True)

    def __call__(self, actions: Any = None) -> list[Array]:
        if (buffer := self._parts[0].actions) is None:
            return self.after(lambda shard, span: None)
        shape = (self._size, buffer.shape[1])
        if type(actions) is not np.ndarray or actions.shape != shape or actions.dtype.kind != "f":
            load_into(loaded := np.empty(shape), actions, "the action", self._names)
            actions = loaded
        if self._check is not None:
            self._check(actions)
        return self.after(lambda k, span: np.copyto(self._parts[k].actions, actions[span]))  # type: ignore[arg-type]

    def after(self, task: Task) -> list[Array]:
        results = [store.array() for store in self._stores]
        addresses = np.array([array.ctypes.data for array in results], np.int64)
        _, group, threads = self._shards
        seconds = [0.0] * (len(self._spans) // group)

        # The function holds the results, since a thread may outlast a call that is interrupted.
        def run(number: int, held: Any = results) -> None:
            started = time.perf_counter()
            self._addresses[...] = addresses
            for shard in range(number * group, (number + 1) * group):
                task(shard, self._spans[shard])
                self._chains[shard]()
            seconds[number] = time.perf_counter() - started

        threads.run(run, len(seconds), int(self._seconds / _WORTH_A_THREAD))
        self._seconds = sum(seconds)
        return results


class _Store:
    """Gives arrays of one kind, in the memory of an earlier one if nothing refers to that any more.

    The system would clear every page of a large new array, which takes a fifth of a step.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], order: Any) -> None:
        self._kind, self._free = (shape, dtype, order), deque[Array](maxlen=2)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, self._kind

    def array(self) -> Array:
        shape, dtype, order = self._kind
        if math.prod(shape) * dtype.itemsize < _REUSED_BYTES:
            return np.empty(shape, dtype, order)
        memory = self._free.pop() if self._free else np.empty(math.prod(shape), dtype)
        # Past a memoryview, views refer to this array and not to `memory`. So it outlives them all.
        lent = np.frombuffer(memory.data, dtype)
        weakref.finalize(lent, self._free.append, memory)
        return lent.reshape(shape, order=order)


@intrinsic
def _copy_bytes(context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, of = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, of, arguments[2], 1)

    return types.none(types.int64, types.int64, types.int64), generate


@kernel
def _copy_out(source: Array, addresses: Array, place: tuple[int, ...]) -> None:
    """Copy rows of `length` bytes to rows `stride` apart, from `offset` into the k-th result."""
    k, offset, rows, length, stride = place
    for r in range(rows):
        at = np.int64(source.ctypes.data) + r * length
        _copy_bytes(addresses[k] + offset + r * stride, at, length)  # type: ignore[call-arg]
