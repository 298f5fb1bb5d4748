"""The noisy and the laggy pilot of shared autonomy's benchmarks, as modifiers of any human."""

import math
from numbers import Real

from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.humans.modifiers import Intent, Modifier
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import Stage, kernel, stage
from hitl_gym.support.noise import uniform


class _Slipping(Modifier):
    chance: float

    def __init__(self, human: Human, chance: float) -> None:
        super().__init__(human)
        if isinstance(chance, bool) or not isinstance(chance, Real) or not 0 <= float(chance) <= 1:
            raise ValueError(f"chance must lie between 0 and 1 (5% is 0.05); got {chance!r:.60}")
        self.chance: float = float(chance)

    def _noise(self, batch: Batch, slots: int, leap: float) -> tuple[float, Array, int]:
        """The first slot's draw starts a slip, which the monitor may then seek out."""
        slot = batch.noise_slots(slots, leap)
        batch.events[slot] = self.chance
        return self.chance, batch.keys, slot


class Erratic(_Slipping):
    """At each step, with this `chance`, the whole input is drawn uniformly within the limits.

    Among discrete actions each is as likely, the intended one included.
    """

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        if not channel.limits.bounded:
            raise ValueError("Erratic draws within the limits; give finite human_limits")
        batch = channel.batch
        noise = self._noise(batch, 1 + len(channel.out), math.inf)
        return stage(_stray, intent, noise, batch.plant.choices, channel.out)


class Sticky(_Slipping):
    """At each step but an episode's first, with this `chance`, the last input is given again."""

    def _modify(self, intent: Intent, channel: InputChannel) -> Stage:
        batch = channel.batch
        return stage(_stick, intent, self._noise(batch, 1, 0.0), batch.steps, channel.out)


@kernel
def _stray(intent: Intent, noise: tuple[float, Array, int], choices: int, out: Array) -> None:
    (meant, lows, highs), (chance, keys, slot) = intent, noise
    for r in range(len(out)):
        low, high = lows[r], highs[r]
        for i in range(len(keys)):
            share = uniform(keys[i], slot + 1 + r)
            drawn = low + (math.floor(share * choices) if choices else share * (high - low))
            out[r, i] = drawn if uniform(keys[i], slot) < chance else clamp(meant[r, i], low, high)


@kernel
def _stick(intent: Intent, noise: tuple[float, Array, int], steps: Array, out: Array) -> None:
    (meant, lows, highs), (chance, keys, slot) = intent, noise
    for r in range(len(out)):
        for i in range(len(keys)):
            if steps[i] == 0 or uniform(keys[i], slot) >= chance:
                out[r, i] = clamp(meant[r, i], lows[r], highs[r])
