"""A mixture human in a batch. Its draws and its forecast come from the same conditioning."""

import functools
import math

import numpy as np
from numba import int64  # a bare 0 would compile each callee once more, for that literal

from hitl_gym.humans.base import Forecast, InputChannel
from hitl_gym.humans.fitted.senses import Senses
from hitl_gym.humans.normals import Normals
from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.mixtures.regression import Regression, condition_batch, largest_leap
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp, cos, log, sin
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage
from hitl_gym.support.lanes import Lanes, Span, if_less, read, spans, width_of, write
from hitl_gym.support.noise import random_bits

_WIDTH = 128  # copies worked on at once, so that their scratch stays in the first cache
_RARE, _MOMENTS = 1e-4, 256  # the chance in a step of a leap that counts, and over how many cues

Model = tuple[Array, Array, Array, Array, Array, int, int]
Sources = tuple[Array, Array, Array, Array, Array]
Scratch = tuple[Array, Array, Array, Array]


class MixtureStages:
    """Binds `joint`'s regression of the input on (time, what is sensed, past inputs, newest first).

    `times` is 1 if time is among them, and `states` is how many rows are sensed. Each is held to
    its column of `ranges` (2, f), but time runs back and forth over its own. With feedback, the
    conditional means are held to `reach` (2, m), so the input is bounded whatever the gains are.
    """

    def __init__(
        self,
        joint: Mixture,
        regression: Regression,
        ranges: Array,
        reach: Array,
        times: int,
        states: int,
    ) -> None:
        self._joint, self._regression = joint, regression
        center, whitening, slopes, log_scales, covariances = regression
        bounds = np.vstack([ranges, center])
        reach = reach.copy() if len(center) > times else np.full_like(reach, np.inf) * [[-1], [1]]
        self._model = (whitening, slopes, log_scales, bounds, reach, times, states)
        # By the number of past inputs there are: an episode starts with none.
        self._covariances = covariances[times + states :: slopes.shape[2]].copy()

    @functools.cached_property
    def _leap(self) -> float:
        cues = self._joint.sample(_MOMENTS, 0)[:, : len(self._regression.center)]
        return largest_leap(self._regression, cues, _RARE)

    def act(self, channel: InputChannel, senses: Senses, limits: Array) -> Stage:
        """The stage that draws each copy's input and holds it to `limits` (2, m)."""
        batch, size = channel.batch, len(channel.out)
        pairs, width = (size + 1) // 2, min(batch.size, _WIDTH)
        noise = np.zeros((2 * pairs + 1, width))
        leap = self._leap if len(batch.scouts) else math.inf
        slot, given = batch.noise_slots(1 + pairs, leap), batch.normal_draws(size)
        drawing = ((batch.keys, slot, given), batch.scouts, noise)
        roots = np.linalg.cholesky(self._covariances).transpose(0, 2, 3, 1).copy()
        arguments = self._arguments(batch, senses, channel.out)
        return in_order(*senses.stages, stage(_act, *arguments, drawing, roots, limits))

    def forecast(self, batch: Batch, senses: Senses) -> Forecast:
        """It has a set of components for each number of past inputs. All but one set weigh 0."""
        size = self._covariances.shape[-1]
        covariances = self._covariances.reshape(-1, size, size).copy()
        weights, means = batch.memory(len(covariances)), batch.memory((len(covariances), size))
        update = stage(
            _forecast, *self._arguments(batch, senses, batch.human_input), weights, means
        )
        return Forecast(weights, means, covariances, in_order(*senses.stages, update))

    def _arguments(
        self, batch: Batch, senses: Senses, last: Array
    ) -> tuple[Model, Sources, Scratch]:
        levels, count, size, _ = self._covariances.shape
        past, width = batch.memory((levels - 1) * size), min(batch.size, _WIDTH)
        shapes = ((self._model[3].shape[1],), (count,), (count, size), (3,))
        given, weights, means, work = (np.zeros((*shape, width)) for shape in shapes)
        sources = (batch.time, senses.cues, batch.steps, last, past)
        return self._model, sources, (given, weights, means, work)


@inlined
def _remember(last: Array, past: Array) -> None:
    for r in range(len(past) - 1, -1, -1):
        newer, older = last[r] if r < len(last) else past[r - len(last)], past[r]
        for i in range(len(older)):
            older[i] = newer[i]


@inlined
def _condition_run(model: Model, sources: Sources, scratch: Scratch, start: int) -> tuple[int, ...]:
    """Condition a run of copies from `start` that have equally many past inputs.

    Returns its length, that number, and how many columns of the scratch were filled: one, if the
    human goes by time alone and the run's copies are at the same time.
    """
    whitening, slopes, log_scales, bounds, _, times, states = model
    time, state, steps, last, past = sources
    given, weights, means, work = scratch
    count, lags = min(len(steps) - start, work.shape[1]), len(past) // len(last)
    now, ages = time[0, start:], steps[start:]
    level, shared = min(ages[0], lags), states + lags == 0
    if lags:
        for i in range(count):
            if min(ages[i], lags) != level:
                count = i
                break
    elif shared:
        for i in range(count):
            shared &= now[i] == now[0]
    filled, known = 1 if shared else count, times + states + level * len(last)
    if times:
        first, span, center = bounds[0, 0], bounds[1, 0] - bounds[0, 0], bounds[2, 0]
        for i in range(filled):
            elapsed = now[i] - first
            given[0, i] = first + abs(elapsed - 2 * span * np.rint(elapsed / (2 * span))) - center
    for r in range(times, known):
        row = state[r - times, start:] if r < times + states else past[r - times - states, start:]
        low, high, center = bounds[0, r], bounds[1, r], bounds[2, r]
        for i in range(filled):
            given[r, i] = clamp(row[i], low, high) - center
    condition_batch(whitening, slopes, log_scales, given, known, filled, weights, means, work)
    return count, level, filled


@inlined
def _fraction(bits: np.uint64) -> float:
    """A uniform draw from the low 32 bits. Unlike a conversion of all 64, this one vectorises."""
    return (np.int32(bits) + (2.0**31 + 0.5)) * 2.0**-32


@inlined
def draw_noise(keys: Array, slot: int, count: int, noise: Array) -> None:
    """Normal draws in all rows but the last, by Box and Muller's map."""
    for pair in range(len(noise) // 2):
        first, second = noise[2 * pair], noise[2 * pair + 1]
        for i in range(count):
            bits = random_bits(keys[i], slot + 1 + pair)
            first[i], second[i] = _fraction(bits), _fraction(bits >> np.uint64(32))
        for i in range(count):
            first[i] = math.sqrt(-2.0 * log(first[i]))
        for i in range(count):
            radius, angle = first[i], 2 * math.pi * second[i]
            first[i], second[i] = radius * cos(angle), radius * sin(angle)


@inlined
def _column(row: Array, i: int, filled: int, zero: Lanes) -> Lanes:
    return zero + row[0] if filled == 1 else read(row, i, zero)


@inlined
def _held(value: Lanes, bounds: Array, r: int) -> Lanes:
    value = if_less(value, bounds[0, r], bounds[0, r], value)
    return if_less(bounds[1, r], value, bounds[1, r], value)


@inlined
def _draw(given: tuple[Array, ...], r: int, filled: int, span: Span, out: Array) -> None:
    """Write input r. The noise is the normal draws, and then a uniform one that picks the
    component. That is negative for a scout, who takes the mean over the components."""
    (weights, means, reach, limits, roots, noise), (first, end, zero) = given, span
    for i in range(first, end, width_of(zero)):
        pick, picked, mean, below = read(noise[len(noise) - 1], i, zero), zero, zero, zero
        for k in range(len(weights)):
            value = _held(_column(means[k, r], i, filled, zero), reach, r)
            for c in range(r + 1):
                value = value + roots[c, k] * read(noise[c], i, zero)
            weight = _column(weights[k], i, filled, zero)
            picked = if_less(below, pick, value, picked)
            mean, below = mean + weight * value, below + weight
        write(out, i, _held(if_less(pick, 0.0, mean, picked), limits, r))


@kernel
def _act(
    model: Model,
    sources: Sources,
    scratch: Scratch,
    drawing: tuple[Normals, Array, Array],
    roots: Array,
    limits: Array,
) -> None:
    out, past = sources[3], sources[4]
    (keys, slot, given), scouts, noise = drawing
    _remember(out, past)
    start, picks = int64(0), noise[len(noise) - 1]
    while start < len(keys):
        count, level, filled = _condition_run(model, sources, scratch, start)
        for i in range(count):
            picks[i] = _fraction(random_bits(keys[start + i], slot))
        if given.size:
            for r in range(len(given)):
                _spread(given[r, start:], int64(0), count, noise[r])
            for i in range(count):
                picks[i] = -1.0 if scouts[start + i] else picks[i]
        else:
            draw_noise(keys[start:], slot, count, noise)
        wide, narrow, single = spans(count)
        for r in range(len(out)):
            parts = (scratch[1], scratch[2], model[4], limits, roots[level, r], noise)
            _draw(parts, r, filled, wide, out[r, start:])
            _draw(parts, r, filled, narrow, out[r, start:])
            _draw(parts, r, filled, single, out[r, start:])
        start += count


@kernel
def _forecast(
    model: Model, sources: Sources, scratch: Scratch, weights: Array, means: Array
) -> None:
    _remember(sources[3], sources[4])
    start, components = int64(0), len(scratch[1])
    while start < weights.shape[1]:
        count, level, filled = _condition_run(model, sources, scratch, start)
        for j in range(len(weights)):
            k, row = j - level * components, weights[j, start:]
            if 0 <= k < components:
                _spread(scratch[1][k], filled, count, row)
                for r in range(means.shape[1]):
                    mean, low, high = means[j, r, start:], model[4][0, r], model[4][1, r]
                    _spread(scratch[2][k, r], filled, count, mean)
                    for i in range(count):
                        mean[i] = clamp(mean[i], low, high)
            else:
                for i in range(count):
                    row[i] = 0.0
        start += count


@inlined
def _spread(source: Array, filled: int, count: int, target: Array) -> None:
    first = source[0]
    for i in range(count):
        target[i] = first if filled == 1 else source[i]
