"""The people whom a copilot trains with."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hitl_gym.humans.base import Human, InputChannel, bind_human
from hitl_gym.humans.modifiers import Intent, Lagged, Modifier, Noisy
from hitl_gym.humans.slips import Erratic, Sticky
from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import Stage, in_order, kernel, stage
from hitl_gym.support.noise import normal, uniform

_DEPARTURE = 0.7  # of a half-range: the deviation of a wave's height
_SLOWEST, _QUICKEST = 0.01, 0.08  # radians of a wave in a step
_RESOLVE = 120  # steps for which a fickle person keeps to a plan, on average


def steady_in(human: Human) -> Human:
    """The human inside all modifiers."""
    return steady_in(human.human) if isinstance(human, Modifier) else human


def typical_of(person: Human, human: Human, half_ranges: Array) -> Human:
    """Who errs as `person` of `people_like(human)` does, by a middling amount."""
    kind: Any = type(person)
    amount = {Erratic: 0.3, Sticky: 0.85, Noisy: 0.5 * half_ranges}.get(kind)
    return person if person is human or amount is None else kind(steady_in(human), amount)


def people_like(
    human: Human, plant: Plant, half_ranges: Array, rng: np.random.Generator
) -> Iterator[Human]:
    """Without end: the human inside `human`'s modifiers, with none and with errors of random size.

    If `human` has modifiers, it is one in four or five itself.
    """
    steady = steady_in(human)
    # Discrete actions have no order for a wave or for noise to move along.
    other = steady if plant.choices else OtherPlan(steady, _DEPARTURE * half_ranges)

    def noisy(person: Human, most: float, least: float = 0.0) -> Human:
        if plant.choices:
            return erratic(person, most / 2)
        return Noisy(person, rng.uniform(least, most) * half_ranges)

    def erratic(person: Human, most: float) -> Human:
        if not plant.human_limits.bounded:
            return noisy(person, most * 2)
        return Erratic(person, rng.uniform(0.0, most))

    def sticky(person: Human, longest: float) -> Human:
        return Sticky(person, 1 - 1 / rng.uniform(1.0, longest))

    while True:
        lagged = Lagged(steady, rng.uniform(0, 10) * plant.dt)
        fickle = Fickle(steady, rng.uniform(0.5, 1.5) / _RESOLVE)
        for group in (
            (erratic(fickle, 0.6), sticky(steady, 12), noisy(fickle, 2.0, 0.8), other),
            (sticky(fickle, 12), erratic(other, 0.5), noisy(steady, 2.0, 0.8), steady),
            (noisy(lagged, 0.6), sticky(fickle, 12), noisy(fickle, 1.6), erratic(steady, 0.6)),
            (sticky(other, 8), sticky(noisy(steady, 0.4), 8), noisy(steady, 2.0, 0.8)),
        ):
            yield from group if human is steady else (*group, human)


class Fickle(Human):
    """Two draws of `human`, of which the other takes over at each step with this `chance`.

    Where each draws a goal, this person is often far along the way to one that they no longer want.
    A copilot that has not met that tells the goal from where it is, and so confirms its own errors.
    """

    def __init__(self, human: Human, chance: float) -> None:
        self._human, self._chance = human, chance

    def bind(self, seat: InputChannel) -> Stage:
        batch = seat.batch
        inner = [InputChannel(batch, batch.memory(len(seat.out)), seat.limits) for _ in range(2)]
        draws = [bind_human(self._human, channel) for channel in inner]
        clock, inputs = (
            (batch.steps, batch.keys, batch.noise_slots(1)),
            (inner[0].out, inner[1].out),
        )
        turn = stage(_take_turns, inputs, self._chance, clock, batch.memory(1), seat.out)
        return in_order(*draws, turn)


class OtherPlan(Human):
    """Departs from `human` by a slow wave, and means to.

    It is no modifier, since that departure is part of the intended input. Without such people, a
    copilot takes whatever its one human would not do for an error, and fights anybody else.
    """

    def __init__(self, human: Human, heights: Array) -> None:
        self._human, self._heights = human, heights

    def bind(self, seat: InputChannel) -> Stage:
        batch, limits, m = seat.batch, seat.limits, len(seat.out)
        inner = InputChannel(batch, batch.memory(m), limits)
        choose = bind_human(self._human, inner)
        usual = (inner.out, limits.low.copy(), limits.high.copy())
        clock, waves = (batch.steps, batch.keys, batch.noise_slots(3 * m)), batch.memory((3, m))
        return in_order(choose, stage(_depart, usual, self._heights, clock, waves, seat.out))


@kernel
def _take_turns(
    inputs: tuple[Array, Array],
    chance: float,
    clock: tuple[Array, Array, int],
    second: Array,
    out: Array,
) -> None:
    steps, keys, slot = clock
    for i in range(len(steps)):
        second[0, i] = steps[i] > 0 and (second[0, i] > 0) != (uniform(keys[i], slot) < chance)
        for r in range(len(out)):
            out[r, i] = inputs[1][r, i] if second[0, i] else inputs[0][r, i]


@kernel
def _depart(
    usual: Intent, heights: Array, clock: tuple[Array, Array, int], waves: Array, out: Array
) -> None:
    """`waves` holds each one's height, rate and phase."""
    (inputs, lows, highs), (steps, keys, first) = usual, clock
    for r in range(len(out)):
        slot = first + 3 * r
        for i in range(len(steps)):
            if steps[i] == 0:
                waves[0, r, i] = heights[r] * normal(keys[i], slot)
                waves[1, r, i] = _SLOWEST + (_QUICKEST - _SLOWEST) * uniform(keys[i], slot + 1)
                waves[2, r, i] = math.tau * uniform(keys[i], slot + 2)
            wave = waves[0, r, i] * math.sin(waves[1, r, i] * steps[i] + waves[2, r, i])
            out[r, i] = clamp(inputs[r, i], lows[r], highs[r]) + wave
