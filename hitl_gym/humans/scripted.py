"""Humans given by a rule."""

from __future__ import annotations

import copy
import inspect
import pickle
from collections.abc import Callable
from functools import partial
from itertools import compress
from types import FunctionType

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.humans.base import Human, Seat
from hitl_gym.support.checks import Array, as_array
from hitl_gym.support.kernels import Stage, kernel, stage
from hitl_gym.support.noise import KEY_STRIDE, random_bits
from hitl_gym.support.portable import Portable

Script = Callable[[float, Array, np.random.Generator], ArrayLike]


class ScriptedHuman(Human):
    """A human whose input is `script(t, x, rng)`, called as Python for each environment.

    Draw all randomness from `rng`, which is seeded for each episode. A script with memory should
    be a callable object: every episode of every environment starts from a fresh copy of it.
    """

    def __init__(self, script: Script) -> None:
        self._script = _as_script(script, "t", "x", "rng")

    def bind(self, seat: Seat) -> Stage:
        return _ScriptRunner(self._script, seat)

    def for_rollouts(self) -> ScriptedHuman:
        # Unlike a deep copy, a round trip also separates the variables of a closure.
        return pickle.loads(pickle.dumps(self))


class BatchScriptedHuman(Human):
    """A human whose inputs (batch, m) are `script(t, x)`, for times (batch,) and states (batch, n).

    It is called once for all environments, so it must be a pure function that treats each row on
    its own. `Noisy`, `Lagged` and the other modifiers add noise and memory.
    """

    def __init__(self, script: Callable[[Array, Array], ArrayLike]) -> None:
        self._script = _as_script(script, "t", "x")

    def bind(self, seat: Seat) -> Stage:
        return partial(_run_batch, self._script, seat)


def _as_script(script: Callable[..., ArrayLike], *arguments: str) -> Portable:
    held = Portable(script, "script")
    try:
        inspect.signature(script).bind(*arguments)
    except TypeError:
        raise ValueError(
            f"the script must take {len(arguments)} arguments: script({', '.join(arguments)})"
        ) from None
    return held


def _run_batch(script: Portable, seat: Seat) -> None:
    batch, shape = seat.batch, seat.out.shape[::-1]
    chosen = script.function(batch.time[0].copy(), batch.state.copy().T)
    if (found := np.shape(chosen)) != shape and (*found, 1) != shape:
        raise ValueError(f"the script must return a row for each state, {shape}; got {found}")
    seat.out[:] = np.reshape(chosen, shape).T


class _ScriptRunner:
    def __init__(self, script: Portable, seat: Seat) -> None:
        self._script, self._seat = script, seat
        self._slot = seat.batch.noise_slots(1)
        self._copies = [script] * seat.batch.size
        # Each is given its state when an episode begins, so one seed serves to make them.
        seed = np.random.SeedSequence(0)
        self._generators = [np.random.Generator(np.random.PCG64(seed)) for _ in self._copies]
        # A key other than this one means a new episode, or a new rollout.
        self._expected_keys = np.zeros(seat.batch.size, np.uint64)

    def __call__(self) -> None:
        batch, out = self._seat.batch, self._seat.out
        active = ~batch.idle
        if len(fresh := (active & (batch.keys != self._expected_keys)).nonzero()[0]):
            self._begin(fresh)
        np.add(batch.keys, KEY_STRIDE, out=self._expected_keys, where=active)
        columns = zip(
            self._copies,
            batch.time[0].tolist(),
            batch.state.T.copy(),
            self._generators,
            strict=True,
        )
        everyone = not np.count_nonzero(batch.idle)
        playing = columns if everyone else compress(columns, active.tolist())
        chosen = [script.function(t, x, rng) for script, t, x, rng in playing]
        try:
            inputs = np.array(chosen, dtype=np.float64).reshape(len(chosen), len(out))
            out[:, slice(None) if everyone else active] = inputs.T
        except (TypeError, ValueError):
            raise ValueError(
                f"the script must return {len(out)} number(s), one for each input; "
                f"got {chosen[0]!r:.60}"
            ) from None

    def _begin(self, fresh: Array) -> None:
        streams = self._seat.batch.keys[fresh]
        _mix(streams, self._slot)
        remembers = not isinstance(self._script.function, FunctionType)
        for i, bits in zip(fresh.tolist(), streams.tolist(), strict=True):
            if remembers:
                self._copies[i] = copy.deepcopy(self._script)
            # Setting the state is 10x quicker than seeding a new generator.
            self._generators[i].bit_generator.state = {
                "bit_generator": "PCG64",
                "state": {"state": bits << 64 | bits, "inc": bits << 1 | 1},
                "has_uint32": 0,
                "uinteger": 0,
            }


@kernel
def _mix(keys: Array, slot: int) -> None:
    for i in range(len(keys)):
        keys[i] = random_bits(keys[i], slot)


class ConstantHuman(Human):
    """A human who holds one input. By default that is zero: nobody is there."""

    open_loop = True

    def __init__(self, value: ArrayLike | None = None) -> None:
        self.value = None if value is None else as_array(value, "value").ravel()
        self.n_inputs = None if self.value is None else len(self.value)

    def bind(self, seat: Seat) -> Stage:
        return stage(_hold, np.zeros(len(seat.out)) if self.value is None else self.value, seat.out)


@kernel
def _hold(value: Array, out: Array) -> None:
    for r in range(len(out)):
        for i in range(out.shape[1]):
            out[r, i] = value[r]
