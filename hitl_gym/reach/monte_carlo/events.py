"""Futures in which a rare event, such as a distraction, begins in a given step.

Each comes from a uniform draw below a small chance. A draw is a one-to-one function of the key, so
the key that gives a chosen draw can be found, and the humans need not know.
"""

from typing import NamedTuple

import numpy as np

from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined
from hitl_gym.support.noise import KEY_STRIDE, SLOTS, random_bits, uniform

_RARE = 0.25  # events that a future may expect; commoner ones show in plain futures
_LEAPS = (4.0, 9.0)  # a normal draw's own rare size, and one that no shift comes near
_SLOT = SLOTS // 2 - 2  # of a future's noise, which no stage is given
# `random_bits`' step from slot to slot, and the inverses of its two factors.
_SLOT_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(pow(0xBF58476D1CE4E5B9, -1, 1 << 64))
_SECOND = np.uint64(pow(0x94D049BB133111EB, -1, 1 << 64))


class Events(NamedTuple):
    slots: Array
    chances: Array  # in each step
    leap: float  # the largest of the batch's `leaps`
    unsought: float  # from 0 to 1, as the largest that no event starts goes from usual to huge

    @classmethod
    def of(cls, futures: Batch, horizon: int) -> "Events":
        rare = {slot: each for slot, each in futures.events.items() if 0 < each * horizon < _RARE}
        others = [size for slot, size in futures.leaps.items() if slot not in rare]
        unsought = float(np.interp(max(others, default=0.0), _LEAPS, (0.0, 1.0)))
        leaps = max(futures.leaps.values(), default=0.0), unsought
        return cls(np.array([*rare], np.int64), np.array([*rare.values()], float), *leaps)


@inlined
def _unshift(bits: np.uint64, by: int) -> np.uint64:
    return bits ^ (bits >> np.uint64(by)) ^ (bits >> np.uint64(2 * by))


@inlined
def key_with(events: Events, event: int, step: int, key: np.uint64) -> np.uint64:
    """A future's first key, drawn by `key` from those with which the event begins in that step."""
    bits = np.uint64(uniform(key, _SLOT) * events.chances[event] * 2.0**52) << np.uint64(12)
    bits |= random_bits(key, _SLOT) & np.uint64(0xFFF)
    bits = _unshift(_unshift(_unshift(bits, 31) * _SECOND, 27) * _FIRST, 30)
    return bits - np.uint64(events.slots[event] + 1) * _SLOT_STRIDE - np.uint64(step) * KEY_STRIDE


@inlined
def likelihood(events: Events, first: int, horizon: int, key: np.uint64) -> float:
    """How many times likelier a key is if a random event is put in a random step from `first` on.

    It is 0 for a future in which none begins.
    """
    total = 0.0
    for event in range(len(events.slots)):
        for step in range(first, horizon):
            if (
                uniform(key + np.uint64(step) * KEY_STRIDE, events.slots[event])
                < events.chances[event]
            ):
                total += 1 / (events.chances[event] * len(events.slots) * (horizon - first))
    return total
