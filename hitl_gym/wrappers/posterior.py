"""Where a plant truly is, and what its gains are, as far as its readings show.

An extended Kalman filter follows the state and the gains together, as a mean and a square root of
their covariance (Potter's update). Errors count as uniform within their stated bounds, and the
gains as fixed for an episode. Draws are held to the estimator's box, which a filter relies on. If
the mean parts from that box, the plant is not as stated, and the filter starts again from there.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.envs.hardware import Hardware
from hitl_gym.envs.scenario import Scenario
from hitl_gym.envs.simulation import region_of
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.command import Command
from hitl_gym.plants.estimator import CENTRE, RADIUS, Estimator, bind_acted
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.plants.probing import shares_channels
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import Stage, in_order, kernel, stage
from hitl_gym.support.noise import SLOTS, uniform
from hitl_gym.support.normal import normal_cdf, normal_quantile

_SLOT = SLOTS // 4  # of a future's noise, which no stage is given
_UNIFORM = math.sqrt(3.0)  # its bound, in standard deviations
_FLAT = (
    2.5  # a gain's first spread, in its bounds: nearly flat within them, where draws are cut off
)
_CURVATURE = 0.01  # of a step's change, by which a linearised step may be off
_APART = 5.0  # standard deviations


class _Belief(NamedTuple):
    """Over the n states and then the gains."""

    mean: Array  # (unknowns, batch)
    root: Array  # (unknowns, unknowns, batch)
    box: Array  # the estimator's
    steps: Array
    gain_error: float


class Posterior:
    """The `Doubt` of a batch's futures. Call `update` after each reset and step."""

    def __init__(self, scenario: Scenario, batch: Batch) -> None:
        seen = batch.commanded() if batch.plant.sharing == "residual" else batch
        plant, n = seen.plant, batch.plant.n_states
        shared = seen is not batch or shares_channels(plant)
        gains = (batch.plant.n_human + plant.n_machine * (not shared)) * bool(plant.gain_error)
        estimate, (acted, later) = (
            Estimator(plant, region_of(scenario), True).bind(seen),
            bind_acted(seen),
        )
        size = n + gains
        memory = (batch.memory(size), batch.memory((size, size)), estimate.box, batch.steps)
        self._belief = _Belief(*memory, float(plant.gain_error))
        rows = [
            (n,),
            (plant.n_human,),
            (plant.n_machine,),
            (plant.n_disturbances,),
            (plant.substeps, n),
        ]
        work = tuple(np.zeros((*each, 1 + size)) for each in rows)
        change, known = np.zeros_like(batch.state), np.array([plant.state_error, plant.periodic])
        self.update = in_order(
            estimate.update,
            stage(_predict, plant.model, (*acted, batch.disturbance), self._belief, work, change),
            stage(_correct, known, batch.reading, change, self._belief, np.zeros((2, size))),
            *later,
        )

    def actuators(self, futures: Batch, command: Command) -> Command:
        return Hardware().bind_actuators(futures, command)

    def bind_draw(self, chosen: Array, futures: Batch) -> Stage:
        gains = futures.named.get("gain", np.zeros((0, futures.size)))
        out, work = (futures.state, gains), np.zeros(len(self._belief.mean))
        return stage(_draw, self._belief, chosen, futures.keys, futures.scouts, out, work)


@kernel
def _predict(
    plant: PlantModel,
    acted: tuple[Array, Array, Array],
    belief: _Belief,
    work: tuple[Array, Array, Array, Array, Array],
    change: Array,
) -> None:
    """Move the mean, and the mean plus each column of the root, over the last step."""
    (mean, root), (x, human, machine, pushes, path) = belief[:2], work
    n, size, moved = len(x), len(mean), path[len(path) - 1]
    for i in range(len(belief.steps)):
        if belief.steps[i] == 0:
            continue
        for c in range(size + 1):
            for r in range(n):
                x[r, c] = mean[r, i] + (root[r, c, i] if c < size else 0.0)
            for r in range(len(human) + len(machine)):
                row = n + r % max(size - n, 1)
                gain = mean[row, i] + (root[row, c, i] if c < size else 0.0) if size > n else 1.0
                if r < len(human):
                    human[r, c] = gain * acted[0][r, i]
                else:
                    machine[r - len(human), c] = gain * acted[1][r - len(human), i]
            for r in range(len(pushes)):
                pushes[r, c] = acted[2][r, i]
        advance(plant, x, human, machine, pushes, path, size + 1)
        for r in range(n):
            change[r, i], mean[r, i] = moved[r, size] - mean[r, i], moved[r, size]
            for c in range(size):
                root[r, c, i] = moved[r, c] - moved[r, size]


@kernel
def _correct(known: Array, reading: Array, change: Array, belief: _Belief, work: Array) -> None:
    """`known` holds each state's error, and whether it is an angle."""
    mean, root, box, steps, gain_error = belief
    n, size, row, pull = len(reading), len(mean), work[0], work[1]
    for i in range(len(steps)):
        afresh = steps[i] == 0
        for r in range(0 if afresh else n):
            if known[1, r]:
                mean[r, i] = wrap_one(mean[r, i], box[CENTRE, r, i])
            variance = blur = (_CURVATURE * change[r, i]) ** 2 + (1e-9 * mean[r, i]) ** 2
            for c in range(size):
                row[c] = root[r, c, i]
                variance += row[c] * row[c]
            gap = abs(mean[r, i] - box[CENTRE, r, i]) - box[RADIUS, r, i]
            afresh |= not gap <= _APART * math.sqrt(variance)
            error, noise = reading[r, i] - mean[r, i], known[0, r] ** 2 / 3
            if math.isfinite(error) and variance > 0.0:
                error = wrap_one(error, 0.0) if known[1, r] else error
                noise, variance = noise + blur, variance + noise
                for a in range(size):
                    pull[a] = 0.0
                    for c in range(size):
                        pull[a] += root[a, c, i] * row[c] / variance
                    mean[a, i] += pull[a] * error
                    for c in range(size):
                        root[a, c, i] -= pull[a] * row[c] / (1 + math.sqrt(noise / variance))
        for r in range(size if afresh else 0):
            mean[r, i] = box[CENTRE, r, i] if r < n else 1.0
            for c in range(size):
                root[r, c, i] = 0.0
            root[r, r, i] = box[RADIUS, r, i] / _UNIFORM if r < n else _FLAT * gain_error


@kernel
def _truncate(row: Array, low: float, high: float, z: Array) -> None:
    """Move normal draws along `row`, so that their product has its law cut off at these bounds."""
    value, variance = 0.0, 1e-300
    for c in range(len(z)):
        value, variance = value + row[c] * z[c], variance + row[c] * row[c]
    spread = math.sqrt(variance)
    first, last = normal_cdf(low / spread), normal_cdf(high / spread)
    share = clamp(first + (last - first) * normal_cdf(value / spread), 1e-12, 1 - 1e-12)
    for c in range(len(z)):
        z[c] += row[c] * (spread * normal_quantile(share) - value) / variance


@kernel
def _draw(
    belief: _Belief, chosen: Array, keys: Array, scouts: Array, out: tuple[Array, Array], z: Array
) -> None:
    """A scout takes the median. At an episode's start the errors are still uniform."""
    (mean, root, box, steps, gain_error), (state, gains) = belief, out
    n, size, paths = len(state), len(mean), len(keys) // len(chosen)
    for j in range(len(keys)):
        i = chosen[j // paths]
        for c in range(size):
            share = 0.5 if len(scouts) and scouts[j] else uniform(keys[j], _SLOT + c)
            z[c] = normal_quantile(share) if steps[i] or c >= n else _UNIFORM * (2 * share - 1)
        for r in range(n, size):
            _truncate(root[r, :, i], 1 - gain_error - mean[r, i], 1 + gain_error - mean[r, i], z)
        for r in range(n + len(gains)):
            row = r if r < n else n + (r - n) % (size - n)
            value = mean[row, i]
            for c in range(size):
                value += root[row, c, i] * z[c]
            if r < n:
                centre, radius = box[CENTRE, r, i], box[RADIUS, r, i]
                state[r, j] = clamp(value, centre - radius, centre + radius)
            else:
                gains[r - n, j] = clamp(value, 1 - gain_error, 1 + gain_error)
