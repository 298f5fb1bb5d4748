"""A smooth disturbance that can be seen coming, such as the curvature of a road."""

import math

from numpy.typing import ArrayLike

from hitl_gym.humans.base import Human, Seat
from hitl_gym.support.checks import Array, as_array, as_positive, frozen
from hitl_gym.support.elementary import sin
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, kernel, stage
from hitl_gym.support.noise import uniform


class Waves(Immutable, Human):
    """d(t) = ±a₁ sin(2πt/T₁) ± a₂ sin(2πt/T₂) ± …, which starts at zero.

    Each episode draws every sign, and every period T uniformly within `spread` (a share) of its
    entry of `periods` (s). The batch's array "preview" holds d(t + `preview`).
    """

    n_inputs = 1

    def __init__(
        self, amplitudes: ArrayLike, periods: ArrayLike, spread: float = 0.25, preview: float = 0.0
    ) -> None:
        self.amplitudes = frozen(as_array(amplitudes, "amplitudes", (None,)))
        self.periods = frozen(as_array(periods, "periods", self.amplitudes.shape))
        self.spread = as_positive(spread, "spread", or_zero=True)
        self.preview = as_positive(preview, "preview", or_zero=True)
        if (self.periods <= 0).any() or self.spread >= 1:
            raise ValueError(
                f"periods must be positive and spread below 1; got {periods!r:.60} and {spread}"
            )

    def bind(self, seat: Seat) -> Stage:
        batch, count = seat.batch, len(self.periods)
        return stage(
            _add_waves,
            (self.amplitudes.copy(), self.periods.copy(), self.spread, self.preview),
            (batch.steps, batch.time, batch.keys, batch.noise_slots(2 * count)),
            (batch.memory(count), seat.out, batch.memory(1, "preview")),
        )


@kernel
def _add_waves(
    waves: tuple[Array, Array, float, float],
    clock: tuple[Array, Array, Array, int],
    written: tuple[Array, Array, Array],
) -> None:
    (amplitudes, periods, spread, preview), (steps, time, keys, slot) = waves, clock
    frequencies, now, ahead = written
    for i in range(len(steps)):
        now[0, i] = ahead[0, i] = 0.0
        if steps[i] == 0:
            for k in range(len(periods)):
                period = periods[k] * (1.0 + spread * (2.0 * uniform(keys[i], slot + 2 * k) - 1.0))
                sign = uniform(keys[i], slot + 2 * k + 1) - 0.5
                frequencies[k, i] = math.copysign(math.tau / period, sign)
    for k in range(len(periods)):
        amplitude = amplitudes[k]
        for i in range(len(steps)):
            now[0, i] += amplitude * sin(frequencies[k, i] * time[0, i])
        for i in range(len(steps)):
            ahead[0, i] += amplitude * sin(frequencies[k, i] * (time[0, i] + preview))
