"""A sequential test of whether a person still fits a model.

Under the model, each input's normal score z = Φ⁻¹(F(u)) is N(0, 1) whatever came before. The
evidence is the likelihood ratio against that of a few other laws, averaged over the laws, the
inputs and the step at which the change began. It is a supermartingale that starts below 1, so by
Ville's inequality it ever reaches 1/α with a chance of at most α, however long the episode.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import int64  # a bare 0 would compile each callee once more, for that literal

from hitl_gym.humans.base import Forecast
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array, as_probability
from hitl_gym.support.elementary import clamp, exp
from hitl_gym.support.kernels import Stage, inlined, kernel, stage
from hitl_gym.support.noise import uniform
from hitl_gym.support.normal import normal_cdf, normal_quantile

# Each law is z ~ N(shift + echo·z_before, spread²), as (prior, shift, echo, spread).
_LAWS = (
    (0.4, 0.0, 0.0, 1.5),
    (0.1, 0.0, 0.0, 3.0),
    (0.075, 0.8, 0.0, 1.0),
    (0.075, -0.8, 0.0, 1.0),
    # A model with memory takes most of a steady offset for part of the past, and shows the rest.
    (0.075, 0.25, 0.0, 1.0),
    (0.075, -0.25, 0.0, 1.0),
    (0.2, 0.0, 0.7, 0.7),
)
# Rows of memory. Then come, for each score, its last value and each law's ratio.
_EVIDENCE, _BEGINS, _TOTAL, _FIRST = range(4)
_ROWS_A_SCORE = 1 + len(_LAWS)
# Half of the prior says that the model was wrong from the start, and half of the rest that it
# goes wrong within this many scores.
_MEDIAN_CHANGE = 50.0
_SMALLEST_TAIL = 1e-12
_LIGHT = 1e-7  # a component that weighs less is not worth its time


def memory_rows(n_scores: int) -> int:
    """The rows of memory that `misfits` needs. Row 0 holds the evidence."""
    return _FIRST + n_scores * _ROWS_A_SCORE


@inlined
def misfits(scores: Array, memory: Array, i: int, seen: int, threshold: float) -> bool:
    """Add column `i` of `scores` (k, batch) to the test, and say whether the alarm is raised.

    `seen` counts the scores that this column has had before; 0 starts afresh. `memory` is
    (memory_rows(k), batch). The k scores may depend on each other. An alarm stays raised, and a
    false one has a chance of at most 1/threshold.
    """
    _prepare(memory, i, seen)
    _weigh(scores, memory, i, int64(1), threshold)
    return memory[_EVIDENCE, i] >= threshold


@inlined
def _prepare(memory: Array, i: int, seen: int) -> None:
    """Note the prior chance that the change begins with the coming score."""
    if seen <= 0:
        for row in range(len(memory)):
            memory[row, i] = 0.0
    later = seen + _MEDIAN_CHANGE
    memory[_BEGINS, i] = 0.5 if seen == 0 else 0.5 * _MEDIAN_CHANGE / (later * (later - 1.0))
    memory[_TOTAL, i] = 0.0


@inlined
def _weigh(scores: Array, memory: Array, start: int, count: int, threshold: float) -> None:
    """Add the scores of `count` columns from `start` to their evidence, unless it is decisive."""
    begins, total = memory[_BEGINS, start:], memory[_TOTAL, start:]
    for r in range(len(scores)):
        row = _FIRST + r * _ROWS_A_SCORE
        score, before = scores[r, start:], memory[row, start:]
        for k in range(len(_LAWS)):
            (prior, shift, echo, spread), ratio = _LAWS[k], memory[row + 1 + k, start:]
            inverse = 1.0 / spread
            for i in range(count):
                z = clamp(score[i], -8.0, 8.0)
                other = (z - shift - echo * before[i]) * inverse
                grown = (ratio[i] + begins[i]) * exp(0.5 * (z * z - other * other)) * inverse
                ratio[i] = min(grown, 1e300)
            for i in range(count):
                total[i] += prior * ratio[i]
        for i in range(count):
            before[i] = clamp(score[i], -8.0, 8.0)
    evidence = memory[_EVIDENCE, start:]
    for i in range(count):
        evidence[i] = evidence[i] if evidence[i] >= threshold else total[i] / len(scores)


@dataclass(frozen=True)
class Misfit:
    """Call `update` once after each reset and each step, before the forecast's own `update`."""

    alarm: Array  # (1, batch) of bool; it stays raised until the episode ends
    memory: Array  # row 0 is the evidence against the model
    false_alarm: float  # bounds the chance of an alarm in an episode of the modelled person
    update: Stage


def bind_misfit(batch: Batch, forecast: Forecast, false_alarm: float = 0.01) -> Misfit:
    """Test each executed `human_input` of `batch` against the forecast that was made for it."""
    threshold = 1.0 / as_probability(false_alarm, "false_alarm")
    limits, inputs = batch.plant.human_limits, batch.plant.n_human
    alarm, memory = batch.memory(1, dtype=np.bool_), batch.memory(memory_rows(inputs))
    update = stage(
        _update,
        (forecast.weights, forecast.means, forecast.covariances),
        (batch.human_input, np.array([limits.low, limits.high]), np.zeros((inputs, batch.size))),
        (batch.steps, batch.keys, batch.noise_slots(inputs)),
        (memory, threshold, alarm),
    )
    return Misfit(alarm, memory, false_alarm, update)


@inlined
def _shares_below(mixture: tuple[Array, Array, Array], r: int, values: Array, out: Array) -> None:
    """F(values) of input `r` in a forecast, before it is clipped."""
    weights, means, covariances = mixture
    for i in range(len(out)):
        out[i] = 0.0
    for k in range(len(weights)):
        precision = 1.0 / max(math.sqrt(covariances[k, r, r]), 1e-150)
        for i in range(len(out)):
            if weights[k, i] > _LIGHT:
                out[i] += weights[k, i] * normal_cdf((values[i] - means[k, r, i]) * precision)


@kernel
def _update(
    mixture: tuple[Array, Array, Array],
    inputs: tuple[Array, Array, Array],
    clock: tuple[Array, Array, int],
    test: tuple[Array, float, Array],
) -> None:
    executed, limits, scores = inputs
    steps, keys, slot = clock
    memory, threshold, alarm = test
    for r in range(len(executed)):
        _shares_below(mixture, r, executed[r], scores[r])
        for i in range(len(steps)):
            share = scores[r, i]
            # A limit holds all the mass beyond it, so a draw from that mass is uniform again.
            if executed[r, i] <= limits[0, r]:
                share *= uniform(keys[i], slot + r)
            elif executed[r, i] >= limits[1, r]:
                share += (1.0 - share) * uniform(keys[i], slot + r)
            scores[r, i] = normal_quantile(clamp(share, _SMALLEST_TAIL, 1 - _SMALLEST_TAIL))
    for i in range(len(steps)):
        _prepare(memory, i, steps[i] - 1)
    _weigh(scores, memory, int64(0), len(steps), threshold)
    for i in range(len(steps)):
        if steps[i] == 0:  # no input has been executed yet
            _prepare(memory, i, steps[i])
        alarm[0, i] = memory[_EVIDENCE, i] >= threshold
