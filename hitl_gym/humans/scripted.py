"""Humans given by a rule."""

from __future__ import annotations

import copy
import dis
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.humans.hidden_memory import watched
from hitl_gym.humans.own_copies import OwnCopies
from hitl_gym.support.checks import Array, as_array, by_name
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, in_order, kernel, stage
from hitl_gym.support.labels import unlabel
from hitl_gym.support.noise import next_key, random_bits
from hitl_gym.support.portable import Portable

_PLAIN = frozenset((list, tuple, float, np.float64, np.ndarray))
_OPTIONAL = ("machine_input", "last_input", "context", "memory")
_REMEDY = "give memory=[…] with its first values, and add the argument `memory` to the script"
_REHEARSED = 8  # copies


class _Scripted(Immutable, Human):
    _arguments: tuple[str, ...]

    def __init__(self, script: Callable[..., ArrayLike], memory: ArrayLike | None = None) -> None:
        self._script = Portable(script, "script", live=True)
        self._wanted = wanted_by(script, _OPTIONAL)
        try:
            inspect.signature(script).bind(*self._arguments, **dict.fromkeys(self._wanted))
        except TypeError:
            raise ValueError(
                f"the script must take {len(self._arguments)} arguments, "
                f"script({', '.join(self._arguments)}), and then any of {', '.join(_OPTIONAL)}"
            ) from None
        if (memory is not None) != ("memory" in self._wanted):
            raise ValueError(f"a script with memory needs two things: {_REMEDY}")
        self._first = None if memory is None else as_array(np.atleast_1d(memory), "memory")


class ScriptedHuman(_Scripted):
    """A human whose input is `script(t, x, rng)`, called as Python for each environment.

    Draw all randomness from `rng`, which is seeded for each episode. The script is also given
    those of these arguments that it names:

    - `machine_input`, what the machine did in the last step, and `last_input`, its own last input
      within the limits. Both are zero as an episode begins;
    - `context`, a dictionary of the task's context;
    - `memory`, an array to write in place. Each episode's begins as the `memory` given here.

    A callable object may keep memory on itself instead: each episode starts from a fresh copy.
    """

    _arguments = ("t", "x", "rng")

    def bind(self, seat: InputChannel) -> Stage:
        runner = _ScriptRunner(self._script, _Senses(seat, self._wanted, self._first), seat)
        act = watched(runner, self._script, runner.rehearse, _REMEDY)
        return in_order(runner.gather, act, runner.scatter)

    def for_rollouts(self) -> Self:
        twin = copy.copy(self)
        twin._script = self._script.separated()
        return twin


class BatchScriptedHuman(_Scripted):
    """A human whose inputs (batch, m) are `script(t, x)`, for times (batch,) and states (batch, n).

    It is called once for all environments, so it must treat each row on its own. It may name the
    same further arguments as a `ScriptedHuman`'s script, and gets each with a row for each copy.
    """

    _arguments = ("t", "x")

    def bind(self, seat: InputChannel) -> Stage:
        runner = _BatchRunner(self._script, _Senses(seat, self._wanted, self._first), seat)
        return watched(runner, self._script, runner.rehearse, _REMEDY)


class _Senses:
    """Gathers the `wanted` arguments of a script, each with the copies along its first axis."""

    def __init__(self, channel: InputChannel, wanted: list[str], first: Array | None) -> None:
        self.wanted, self._channel, self._first = wanted, channel, first
        self._memory = None if first is None else channel.batch.memory(first.shape)

    def read(self) -> dict[str, Any]:
        """Copies of them all, so that the script can change nothing until `keep` is called."""
        return {name: getattr(self, f"_{name}_now")() for name in self.wanted}

    def keep(self, seen: dict[str, Any]) -> None:
        if self._memory is not None:
            np.copyto(np.moveaxis(self._memory, -1, 0), seen["memory"])

    def _machine_input_now(self) -> Array:
        return self._channel.batch.machine_input.T.copy()

    def _last_input_now(self) -> Array:
        channel = self._channel
        last = np.minimum(np.maximum(channel.out.T, channel.limits.low), channel.limits.high)
        return np.where(channel.batch.steps[:, None] > 0, last, 0.0)

    def _context_now(self) -> dict[str, Array]:
        return self._channel.batch.context_by_name()

    def _memory_now(self) -> Array:
        assert self._memory is not None
        memory = np.moveaxis(self._memory, -1, 0).copy()
        memory[self._channel.batch.steps == 0] = self._first
        return memory


def wanted_by(function: Callable[..., Any], offered: Sequence[str]) -> list[str]:
    """The `offered` arguments that it names. One with a default is its own, such as a log."""
    arguments = inspect.signature(function).parameters.values()
    return [one.name for one in arguments if one.name in offered and one.default is one.empty]


def of_copy(seen: dict[str, Any], i: int) -> dict[str, Any]:
    """Copy i's part of arrays with a row for each copy, which may be in further dictionaries."""
    return {k: of_copy(rows, i) if type(rows) is dict else rows[i] for k, rows in seen.items()}


def _may_draw(script: Callable[..., Any]) -> bool:
    """False only for a plain function that never mentions its third argument, the `rng`."""
    if not inspect.isfunction(script) or (code := script.__code__).co_argcount < 3:
        return True
    return any(code.co_varnames[2] in step.argrepr for step in dis.get_instructions(code))


class _BatchRunner:
    def __init__(self, script: Portable, senses: _Senses, channel: InputChannel) -> None:
        self._script, self._senses, self._channel = script, senses, channel

    def __call__(self) -> None:
        channel, seen = self._channel, self._senses.wanted and self._senses.read()
        chosen, shape = self._choose(seen or {}), channel.out.shape[::-1]
        if (found := np.shape(chosen)) != shape and (*found, 1) != shape:
            raise ValueError(f"the script must return a row for each state, {shape}; got {found}")
        channel.out[:] = np.reshape(chosen, shape).T
        if seen:
            self._senses.keep(seen)

    def rehearse(self) -> Array:
        return np.array(self._choose(self._senses.read()), np.float64)

    def _choose(self, seen: dict[str, Any]) -> Any:
        batch = self._channel.batch
        chosen = self._script.function(batch.time[0].copy(), batch.state.copy().T, **seen)
        return by_name(chosen, self._channel.names, "the script's result")


class _ScriptRunner:
    """Call it between `gather` and `scatter`, which are apart so that they can join a chain."""

    def __init__(self, script: Portable, senses: _Senses, channel: InputChannel) -> None:
        batch, size = channel.batch, channel.batch.size
        self._senses, self._names = senses, channel.names
        self._copies = OwnCopies(script, channel)
        # Each is given its state when an episode begins, so one seed serves to make them.
        seed = np.random.SeedSequence(0)
        self._generators = [np.random.Generator(np.random.PCG64(seed)) for _ in range(size)]
        # Of the copies that are not idle: which they are, their times, states and inputs.
        self._active, self._times = np.zeros(size, np.int64), np.zeros(size)
        self._states, self._chosen = (np.zeros((size, len(a))) for a in (batch.state, channel.out))
        self._fresh = np.zeros((size, 2), np.uint64)  # a copy, and the bits that seed it
        self._counts = np.zeros(2, np.int64)  # of the active copies, and of the fresh
        slot = batch.noise_slots(1, np.inf if _may_draw(script.function) else 0.0)
        self.gather = stage(
            _gather,
            (batch.idle, batch.time, batch.state),
            (batch.keys, np.zeros(size, np.uint64), slot),
            (self._active, self._times, self._states, self._fresh, self._counts),
        )
        self.scatter = stage(_scatter, self._chosen, batch.idle, channel.out)

    def __call__(self) -> None:
        count, begun = self._counts.tolist()
        for i, bits in self._fresh[:begun].tolist() if begun else ():
            self._begin(i, bits)
        active = self._active.tolist()[:count]
        copies, generators, times = self._copies.held, self._generators, self._times.tolist()
        for i in active if self._copies.at_each_step else ():
            self._copies.renew(i)
        states = self._states.copy()
        if self._senses.wanted:
            seen = self._senses.read()
            chosen = [
                copies[i].function(times[k], states[k], generators[i], **of_copy(seen, i))
                for k, i in enumerate(active)
            ]
            self._senses.keep(seen)
        else:
            chosen = [
                copies[i].function(times[k], states[k], generators[i]) for k, i in enumerate(active)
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

    def rehearse(self) -> Array:
        seen, rng, states = self._senses.read(), np.random.default_rng(0), self._states.copy()
        chosen = [
            copy.deepcopy(self._copies.held[i]).function(
                self._times.item(k), states[k], rng, **of_copy(seen, i)
            )
            for k, i in enumerate(self._active[: min(self._counts[0], _REHEARSED)].tolist())
        ]
        return np.array(by_name(chosen, self._names, "the script's result"), np.float64)

    def _begin(self, i: int, bits: int) -> None:
        self._copies.renew(i)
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
    listed: tuple[Array, Array, Array, Array, Array],
) -> None:
    """List and count the copies that are not idle, and those of them that begin anew."""
    (idle, time, state), (keys, expected, slot) = seen, noise
    active, times, states, fresh, counts = listed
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
    counts[0], counts[1] = count, begun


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
