"""Humans given by a rule."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.support.checks import Array, as_array, by_name
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, kernel, stage
from hitl_gym.support.labels import unlabel
from hitl_gym.support.noise import next_key, random_bits
from hitl_gym.support.portable import Portable

Script = Callable[[float, Array, np.random.Generator], ArrayLike]
_PLAIN = frozenset((list, tuple, float, np.float64, np.ndarray))


class ScriptedHuman(Immutable, Human):
    """A human whose input is `script(t, x, rng)`, called as Python for each environment.

    Draw all randomness from `rng`, which is seeded for each episode. A script with memory should
    be a callable object: every episode of every environment starts from a fresh copy of it.
    """

    def __init__(self, script: Script) -> None:
        self._script = _as_script(script, "t", "x", "rng")

    def bind(self, seat: InputChannel) -> Stage:
        return _ScriptRunner(self._script, seat)

    def for_rollouts(self) -> ScriptedHuman:
        twin = copy.copy(self)
        twin._script = self._script.separated()
        return twin


class BatchScriptedHuman(Immutable, Human):
    """A human whose inputs (batch, m) are `script(t, x)`, for times (batch,) and states (batch, n).

    It is called once for all environments, so it must be a pure function that treats each row on
    its own. `Noisy`, `Lagged` and the other modifiers add noise and memory.
    """

    def __init__(self, script: Callable[[Array, Array], ArrayLike]) -> None:
        self._script = _as_script(script, "t", "x")

    def bind(self, seat: InputChannel) -> Stage:
        return partial(_run_batch, self._script, seat)


def _as_script(script: Callable[..., ArrayLike], *arguments: str) -> Portable:
    held = Portable(script, "script", live=True)
    try:
        inspect.signature(script).bind(*arguments)
    except TypeError:
        raise ValueError(
            f"the script must take {len(arguments)} arguments: script({', '.join(arguments)})"
        ) from None
    return held


def _run_batch(script: Portable, channel: InputChannel) -> None:
    batch, shape = channel.batch, channel.out.shape[::-1]
    chosen = script.function(batch.time[0].copy(), batch.state.copy().T)
    chosen = by_name(chosen, channel.names, "the script's result")
    if (found := np.shape(chosen)) != shape and (*found, 1) != shape:
        raise ValueError(f"the script must return a row for each state, {shape}; got {found}")
    channel.out[:] = np.reshape(chosen, shape).T


class _ScriptRunner:
    def __init__(self, script: Portable, channel: InputChannel) -> None:
        batch, size = channel.batch, channel.batch.size
        self._script, self._names = script, channel.names
        self._copies = [script] * size
        # Each is given its state when an episode begins, so one seed serves to make them.
        seed = np.random.SeedSequence(0)
        self._generators = [np.random.Generator(np.random.PCG64(seed)) for _ in range(size)]
        # Of the copies that are not idle: which they are, their times, states and inputs.
        self._active, self._times = np.zeros(size, np.int64), np.zeros(size)
        self._states, self._chosen = (np.zeros((size, len(a))) for a in (batch.state, channel.out))
        self._fresh = np.zeros((size, 2), np.uint64)  # a copy, and the bits that seed it
        self._gather = stage(
            _gather,
            (batch.idle, batch.time, batch.state),
            (batch.keys, np.zeros(size, np.uint64), batch.noise_slots(1)),
            (self._active, self._times, self._states, self._fresh),
        )
        self._scatter = stage(_scatter, self._chosen, batch.idle, channel.out)

    def __call__(self) -> None:
        count, begun = self._gather()
        for i, bits in self._fresh[:begun].tolist() if begun else ():
            self._begin(i, bits)
        copies, generators, times = self._copies, self._generators, self._times.tolist()
        states = self._states.copy()
        chosen = [
            copies[i].function(times[k], states[k], generators[i])
            for k, i in enumerate(self._active.tolist()[:count])
        ]
        size = self._chosen.shape[1]
        if count and type(chosen[0]) not in _PLAIN:
            chosen = by_name(chosen, self._names, "the script's result")
        try:
            self._chosen[:count] = np.array(chosen, np.float64).reshape(count, size)
        except (TypeError, ValueError):
            raise ValueError(
                f"the script must return {size} number(s), one for each input; "
                f"got {chosen[0]!r:.60}"
            ) from None
        self._scatter()

    def _begin(self, i: int, bits: int) -> None:
        if not isinstance(self._script.function, FunctionType):  # which is its own copy
            self._copies[i] = copy.deepcopy(self._script)
        # Setting the state is 10x quicker than seeding a new generator.
        self._generators[i].bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": bits << 64 | bits, "inc": bits << 1 | 1},
            "has_uint32": 0,
            "uinteger": 0,
        }


@kernel
def _gather(
    seen: tuple[Array, Array, Array],
    noise: tuple[Array, Array, int],
    listed: tuple[Array, Array, Array, Array],
) -> tuple[int, int]:
    """List the copies that are not idle, and those of them that begin anew. Returns both counts."""
    (idle, time, state), (keys, expected, slot) = seen, noise
    active, times, states, fresh = listed
    count = begun = 0
    for i in range(len(idle)):
        if idle[i]:
            continue
        if keys[i] != expected[i]:  # a new episode, or a new rollout
            fresh[begun, 0], fresh[begun, 1] = i, random_bits(keys[i], slot)
            begun += 1
        active[count], times[count], expected[i] = i, time[0, i], next_key(keys[i])
        for r in range(len(state)):
            states[count, r] = state[r, i]
        count += 1
    return count, begun


@kernel
def _scatter(chosen: Array, idle: Array, out: Array) -> None:
    count = 0
    for i in range(len(idle)):
        if not idle[i]:
            for r in range(len(out)):
                out[r, i] = chosen[count, r]
            count += 1


class ConstantHuman(Immutable, Human):
    """A human who holds one input. By default that is zero: nobody is there."""

    open_loop = True

    def __init__(self, value: ArrayLike | None = None) -> None:
        value, self._labels = unlabel(value, "the constant input")
        self.value = None if value is None else as_array(value, "value").ravel()
        self.n_inputs = None if self.value is None else len(self.value)

    def bind(self, seat: InputChannel) -> Stage:
        value = np.zeros(len(seat.out)) if self.value is None else self.value
        return stage(_hold, self._labels.arrange(value, seat.names), seat.out)


@kernel
def _hold(value: Array, out: Array) -> None:
    for r in range(len(out)):
        for i in range(out.shape[1]):
            out[r, i] = value[r]
