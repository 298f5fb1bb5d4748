"""Imperfections that compose on any human: noise, bias, reaction delay, lag and distraction.

Each acts on the wrapped human's input as it would have been executed, that is, within the limits.
The wrapped human keeps its own memory and its own noise, so under one seed it differs from the
unmodified human only through the state that it sees.
"""

import copy
import math
from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.humans.base import Human, InputChannel, as_human, bind_human
from hitl_gym.humans.normals import Normals, draw_row, normals_of
from hitl_gym.humans.scripted import ConstantHuman
from hitl_gym.support.checks import Array, as_array, as_choice, as_count, as_positive
from hitl_gym.support.elementary import clamp
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, in_order, kernel, stage
from hitl_gym.support.labels import unlabel
from hitl_gym.support.limits import MAX_HORIZON
from hitl_gym.support.noise import uniform

# The wrapped human's input (inputs, batch), and its lower and upper limits.
Intent = tuple[Array, Array, Array]


class Modifier(Immutable, Human):
    """A human who means to do what `human` does."""

    def __init__(self, human: Human) -> None:
        self.human = as_human(human, f"the first argument of {type(self).__name__}")
        self.n_inputs, self.n_states = human.n_inputs, human.n_states
        self.names, self.context = human.names, human.context
        self.dt, self.starts, self.disturbance = human.dt, human.starts, human.disturbance

    def bind(self, seat: InputChannel) -> Stage:
        inner = seat.behind()
        intend = bind_human(self.human, inner)
        intent = (inner.out, seat.limits.low.copy(), seat.limits.high.copy())
        return in_order(intend, self._modify(intent, seat))

    @abstractmethod
    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        """The stage that turns the intended input into `channel.out`."""

    def for_rollouts(self) -> "Modifier":
        twin = copy.copy(self)
        vars(twin)["human"] = self.human.for_rollouts()
        return twin

    def _for_each_input(self, value: ArrayLike, name: str) -> Array:
        """One number for all inputs, or one for each, which settles how many there are."""
        numbers, self._labels = unlabel(value, name)
        values = as_array(numbers, name)
        if values.ndim > 1 or (values.ndim == 1 and self.n_inputs not in (None, len(values))):
            raise ValueError(
                f"{name} must be a number, or one for each of the human's inputs; got {value!r:.60}"
            )
        if values.ndim == 1:
            vars(self)["n_inputs"] = len(values)
        return values

    def _for(self, channel: InputChannel, values: Array) -> Array:
        """What `_for_each_input` gave, as one number for each of the channel's inputs."""
        return self._labels.arrange(np.full(len(channel.out), values), channel.names)


class Noisy(Modifier):
    """u = u_intended + std·ε, with ε ~ N(0, I) drawn anew at each step. `std` is in plant units."""

    def __init__(self, human: Human, std: ArrayLike) -> None:
        super().__init__(human)
        self.open_loop = human.open_loop
        self.std = self._for_each_input(std, "std")
        if (self.std < 0).any():
            raise ValueError(f"std must be zero or positive; got {std!r:.60}")

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        std = self._for(channel, self.std)
        return stage(_add_noise, intent, std, normals_of(channel.batch, len(std)), channel.out)


class Biased(Modifier):
    """u = u_intended + offset, in plant units."""

    def __init__(self, human: Human, offset: ArrayLike) -> None:
        super().__init__(human)
        self.open_loop = human.open_loop
        self.offset = self._for_each_input(offset, "offset")

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        return stage(_add_offset, intent, self._for(channel, self.offset), channel.out)


class Absent(Modifier):
    """No input at all. The wrapped human still runs, for a task that reads that person's goal."""

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        return ConstantHuman().bind(channel)


class Delayed(Modifier):
    """u(t) = u_intended(t − seconds), and zero until the first input arrives.

    A delay between two whole steps gives the delayed signal's mean over each step. Discrete actions
    have no mean, so theirs is the nearest whole number of steps.
    """

    def __init__(self, human: Human, seconds: float) -> None:
        super().__init__(human)
        self.seconds = as_positive(seconds, "seconds", or_zero=True)

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        batch = channel.batch
        digits = 0 if batch.plant.choices else 9
        whole, fraction = divmod(round(self.seconds / batch.plant.dt, digits), 1.0)
        delay = as_count(int(whole), "the delay in steps", 0, MAX_HORIZON)
        # A power of two, so that a mask finds a step's place in the ring.
        ring = batch.memory((1 << (delay + 1).bit_length(), len(channel.out)))
        return stage(_delay, intent, delay, fraction, ring, batch.steps, channel.out)


class Lagged(Modifier):
    """A first-order lag, from zero: u += (1 − e^(−dt/time_constant))·(u_intended − u).

    Among discrete actions it is each one's weight that lags, and the heaviest is taken.
    """

    def __init__(self, human: Human, time_constant: float) -> None:
        super().__init__(human)
        self.time_constant = as_positive(time_constant, "time_constant", or_zero=True)

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        kept = kept_by_lag(channel, self.time_constant)
        if choices := channel.batch.plant.choices:
            weights = channel.batch.memory(choices)
            return stage(_lag_choice, intent, kept, channel.batch.steps, weights, channel.out)
        return stage(_lag, intent, kept, channel.batch.steps, channel.out)


def kept_by_lag(channel: InputChannel, time_constant: float) -> float:
    """The share of its value that a first-order lag keeps over one step."""
    return math.exp(-channel.batch.plant.dt / time_constant) if time_constant else 0.0


class Distracted(Modifier):
    """A human who drops out for spells, in which the input is `meanwhile`.

    That is "held", "zero" or a value. Spells begin at random, at `rate` for each second of
    attention. Each lasts `duration` seconds, to the nearest step and at least one.
    """

    def __init__(
        self, human: Human, rate: float, duration: float, meanwhile: str | ArrayLike = "held"
    ) -> None:
        super().__init__(human)
        self.rate = as_positive(rate, "rate", or_zero=True)
        self.duration = as_positive(duration, "duration")
        is_word = isinstance(meanwhile, str)
        self.held = is_word and as_choice(meanwhile, "meanwhile", ("held", "zero")) == "held"
        self.value = self._for_each_input(0.0 if is_word else meanwhile, "meanwhile")

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        batch, dt = channel.batch, channel.batch.plant.dt
        # Attention then lasts 1/(rate·dt) steps on average, however coarse the step.
        chance = self.rate * dt / (1 + self.rate * dt)
        length = max(1.0, float(np.rint(self.duration / dt)))
        spells = (chance, length, self.held, self._for(channel, self.value))
        # A large draw that is held acts in every step, where others would have averaged out.
        leap = 3.0 * min(length, 10.0) ** 0.5 if self.held else 0.0
        clock = (batch.steps, batch.keys, batch.noise_slots(1, leap))
        batch.events[clock[2]] = chance
        return stage(_drop_out, intent, spells, clock, batch.memory(1), channel.out)


@kernel
def _add_noise(intent: Intent, std: Array, normals: Normals, out: Array) -> None:
    meant, lows, highs = intent
    for r in range(len(out)):
        low, high, scale = lows[r], highs[r], std[r]
        draw_row(normals, r, out[r])
        for i in range(out.shape[1]):
            out[r, i] = clamp(meant[r, i], low, high) + scale * out[r, i]


@kernel
def _add_offset(intent: Intent, offset: Array, out: Array) -> None:
    meant, lows, highs = intent
    for r in range(len(out)):
        low, high, shift = lows[r], highs[r], offset[r]
        for i in range(out.shape[1]):
            out[r, i] = clamp(meant[r, i], low, high) + shift


@kernel
def _delay(
    intent: Intent, delay: int, fraction: float, ring: Array, steps: Array, out: Array
) -> None:
    meant, lows, highs = intent
    mask = len(ring) - 1
    for r in range(len(out)):
        for i in range(len(steps)):
            ring[steps[i] & mask, r, i] = clamp(meant[r, i], lows[r], highs[r])
            then = steps[i] - delay
            newer = ring[then & mask, r, i] if then >= 0 else 0.0
            older = ring[(then - 1) & mask, r, i] if then >= 1 else 0.0
            out[r, i] = newer + fraction * (older - newer)


@kernel
def _lag(intent: Intent, kept: float, steps: Array, out: Array) -> None:
    meant, lows, highs = intent
    for r in range(len(out)):
        low, high = lows[r], highs[r]
        for i in range(len(steps)):
            last = out[r, i] if steps[i] > 0 else 0.0
            out[r, i] = kept * last + (1.0 - kept) * clamp(meant[r, i], low, high)


@kernel
def _lag_choice(intent: Intent, kept: float, steps: Array, weights: Array, out: Array) -> None:
    meant, lows, highs = intent
    for i in range(len(steps)):
        chosen, heaviest = np.rint(clamp(meant[0, i], lows[0], highs[0])) - lows[0], 0
        for k in range(len(weights)):
            last = weights[k, i] if steps[i] > 0 else 0.0
            weights[k, i] = kept * last + (1.0 - kept) * (k == chosen)
            heaviest = k if weights[k, i] > weights[heaviest, i] else heaviest
        out[0, i] = lows[0] + heaviest


@kernel
def _drop_out(
    intent: Intent,
    spells: tuple[float, float, bool, Array],
    clock: tuple[Array, Array, int],
    left: Array,
    out: Array,
) -> None:
    """`left` counts the steps of the spell that remain, this one included."""
    meant, lows, highs = intent
    chance, length, held, values = spells
    steps, keys, slot = clock
    for i in range(len(steps)):
        remaining = left[0, i] - 1.0 if steps[i] > 0 else 0.0
        fresh = length if uniform(keys[i], slot) < chance else 0.0
        left[0, i] = remaining if remaining > 0.0 else fresh
    for r in range(len(out)):
        low, high, value = lows[r], highs[r], values[r]
        for i in range(len(steps)):
            away = out[r, i] if held & (steps[i] > 0) else value
            out[r, i] = away if left[0, i] > 0.0 else clamp(meant[r, i], low, high)
