"""The margins along a future, to first order in the humans' normal draws z.

Scouts are futures whose draws are 0, but for one of ±`NUDGE` in an early step. They give the mean
path x̄, and the state's response R to a draw, which is taken to be the same for every later draw:

    x_k ≈ x̄_k + Σ_{j≤k} R_{k−j} z_j.

With its gradient, each part of the margin at each step is then a Gaussian. What this leaves out is
measured on plain futures. It only guides the sampling, so its errors cost time and add no bias.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet, split
from hitl_gym.plants.margin import Margin, each_part
from hitl_gym.reach.monte_carlo.events import Events
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

NUDGE = 1.5
# Of a margin: its mean; the variance that z explains; the rest; and a bound on its least value
# since the step before, along x̄ and after each rare event.
MEAN, EXPLAINED, REST, LEAST = range(4)
_STEP = 1e-6  # of a finite difference, relative to the state


class Linearisation(NamedTuple):
    """Of a few copies, each in its place."""

    # (places, 2, draws, horizon, n): to the first draw at each step, and to a later one at each lag
    responses: Array
    gradients: Array  # (places, parts, horizon, n); with faces alone, (1, parts, 1, n)
    margins: Array  # (places, parts, horizon, 4)
    reads: Array  # (parts, 1 + n): how many states each part may read, and which
    first: int  # the first step in which the human draws
    events: Events

    @classmethod
    def of(
        cls, safe_set: SafeSet, places: int, draws: int, horizon: int, first: int, events: Events
    ) -> "Linearisation":
        normals, parts = split(safe_set)[0][0], Margin.of(safe_set).parts
        normals = normals[normals.any(axis=1) | (split(safe_set)[0][1] < 0)]
        n, slopes = normals.shape[1], np.ones((parts, normals.shape[1]))
        slopes[: len(normals)] = -normals
        reads = np.column_stack([np.count_nonzero(slopes, 1), np.argsort(slopes == 0, 1, "stable")])
        many = (1, 1) if safe_set.convex else (places, horizon)
        gradients = np.tile(slopes[:, None], (many[0], 1, many[1], 1))
        responses = np.zeros((places, 2, draws, horizon, n))
        return cls(
            responses, gradients, np.zeros((places, parts, horizon, 4)), reads, first, events
        )


@kernel
def read_scouts(paths: Array, lane: int, scouts: int, first: int, mean: Array, out: Array) -> None:
    """Write x̄ (horizon, n) and the responses, from the scouts in `paths` from `lane` on.

    They come in pairs, for each draw of one step or of two. With no draws they are plain futures.
    """
    horizon, n = mean.shape
    draws = out.shape[1]
    nudged = scouts // max(2 * draws, 1)
    for k in range(horizon):
        for r in range(n):
            row, total = paths[k, r, lane:], 0.0
            for j in range(scouts):
                total += row[j]
            mean[k, r] = total * (1 / scouts)
            for s in range(draws):
                out[0, s, k, r] = (row[2 * s] - row[2 * s + 1]) * (0.5 / NUDGE)
                j, lag = 2 * ((nudged - 1) * draws + s), k - first - nudged + 1
                if lag >= 0:
                    out[1, s, lag, r] = (row[j] - row[j + 1]) * (0.5 / NUDGE)


@kernel
def add_residual(
    future: tuple[Array, Array], lane: int, model: tuple[Array, Array, int], work: Array, out: Array
) -> None:
    """Add the squares of what the linearisation leaves of one future to `out` (horizon·n,)."""
    (paths, z), (mean, responses, first) = future, model
    horizon, n = mean.shape
    for k in range(horizon):
        for r in range(n):
            work[k * n + r] = paths[k, r, lane] - mean[k, r]
    for s in range(z.shape[1]):
        for j in range(first, horizon):
            response, draw = responses[int(j > first), s].flat, z[j, s, lane]
            later = work[j * n :] if j > first else work
            for c in range(len(later)):
                later[c] -= draw * response[c]
    for c in range(len(out)):
        out[c] += work[c] * work[c]


@kernel
def read_margins(
    margin: Margin, path: Array, scratch: tuple[Array, Array, Array], gradients: Array, out: Array
) -> None:
    """Write each part's `MEAN`, and its gradient unless that is constant. Lower its `LEAST`.

    `path` (1 + horizon, n) starts with the present state.
    """
    (points, work, values), (steps, n) = scratch, path.shape
    nudges = points.shape[1] // steps - 1
    for r in range(n):
        for c in range(1 + nudges):
            for k in range(steps):
                nudge = _STEP * (1.0 + abs(path[k, r])) if c == 1 + r else 0.0
                points[r, c * steps + k] = path[k, r] + nudge
    each_part(margin, points, work, values, points.shape[1])
    for part in range(len(values)):
        for k in range(1, steps):
            now, travel = values[part, k], 0.0
            for r in range(nudges):
                slope = values[part, (1 + r) * steps + k] - now
                slope /= _STEP * (1.0 + abs(path[k, r]))
                gradients[part, k - 1, r] = slope = slope if math.isfinite(slope) else 0.0
                travel += abs(slope * (path[k, r] - path[k - 1, r]))
            out[part, k - 1, MEAN] = now
            between = (now + values[part, k - 1] - travel) / 2 if nudges else now
            out[part, k - 1, LEAST] = min(out[part, k - 1, LEAST], now, between)


@kernel
def explain(model: Linearisation, place: int, later: Array) -> None:
    """Write each margin's `EXPLAINED` variance. `later` (n, n) is scratch."""
    responses, gradients = model.responses[place], model.gradients[place % len(model.gradients)]
    margins, reads, (_, draws, horizon, n) = model.margins[place], model.reads, responses.shape
    for r in range(n):
        for c in range(n):
            later[r, c] = 0.0
    for k in range(horizon):
        lag, at = k - model.first - 1, min(k, gradients.shape[1] - 1)
        for s in range(draws if lag >= 0 else 0):
            for r in range(n):
                for c in range(n):
                    later[r, c] += responses[1, s, lag, r] * responses[1, s, lag, c]
        for part in range(len(reads)):
            total = 0.0
            for a in range(1, 1 + reads[part, 0]):
                r = reads[part, a]
                for b in range(1, 1 + reads[part, 0]):
                    c = reads[part, b]
                    shared = later[r, c]
                    for s in range(draws):
                        shared += responses[0, s, k, r] * responses[0, s, k, c]
                    total += gradients[part, at, r] * gradients[part, at, c] * shared
            margins[part, k, EXPLAINED] = max(total, 0.0)


@inlined
def spread_along(gradients: Array, reads: Array, part: int, k: int, variances: Array) -> float:
    """A margin's variance, if the states (horizon·n,) have these variances and are independent."""
    total, n, at = 0.0, gradients.shape[2], min(k, gradients.shape[1] - 1)
    for a in range(1, 1 + reads[part, 0]):
        r = reads[part, a]
        total += gradients[part, at, r] ** 2 * variances[k * n + r]
    return total


@inlined
def distance(margins: Array, part: int, k: int) -> float:
    """β: how many standard deviations a margin is from 0."""
    variance = margins[part, k, EXPLAINED] + margins[part, k, REST]
    return margins[part, k, MEAN] / math.sqrt(variance + 1e-300)


@kernel
def write_direction(model: Linearisation, place: int, part: int, k: int, out: Array) -> bool:
    """The unit vector of draws (horizon·draws,) that most lowers a margin at step k, if any."""
    responses, gradients = model.responses[place], model.gradients[place % len(model.gradients)]
    gradient, reads = gradients[part, min(k, gradients.shape[1] - 1)], model.reads[part]
    draws, first = responses.shape[1], model.first
    for c in range(len(out)):
        out[c] = 0.0
    for j in range(first, k + 1):
        for s in range(draws):
            for a in range(1, 1 + reads[0]):
                r = reads[a]
                response = responses[1, s, k - j, r] if j > first else responses[0, s, k, r]
                out[j * draws + s] -= gradient[r] * response
    return normalise(out)


@inlined
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for c in range(len(a)):
        total += a[c] * b[c]
    return total


@kernel
def normalise(vector: Array) -> bool:
    """To length 1. Returns whether it has a direction, and leaves zeros if not."""
    square = dot(vector, vector)
    directed, scale = 1e-280 < square < math.inf, 1 / math.sqrt(square)
    for c in range(len(vector)):
        vector[c] = vector[c] * scale if directed else 0.0
    return bool(directed)
