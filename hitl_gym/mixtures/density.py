"""The log density of a Gaussian mixture at many points."""

import numpy as np

from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp, exp, log
from hitl_gym.support.kernels import kernel


def squared_distances(points: Array, means: Array, whiteners: Array) -> Array:
    """‖(y − μⱼ)Wⱼ‖², (components, points), for points (points, d) and W (components, d, d)."""
    out = np.zeros((len(means), len(points)))
    given = map(np.ascontiguousarray, (points.T, means, whiteners))
    _add_squares(*given, np.empty(len(points)), out)
    return out


def log_density(log_peaks: Array, distances: Array) -> Array:
    """log Σⱼ exp(peakⱼ − distanceⱼ / 2) at each point."""
    out = np.full(distances.shape[1], -np.inf)
    _log_sum(log_peaks, distances, np.zeros(len(out)), out)
    return out


@kernel
def _add_squares(points: Array, means: Array, whiteners: Array, work: Array, out: Array) -> None:
    for j in range(len(means)):
        for axis in range(len(points)):
            for p in range(len(work)):
                work[p] = 0.0
            for r in range(len(points)):
                mean, gain = means[j, r], whiteners[j, r, axis]
                for p in range(len(work)):
                    work[p] += (points[r, p] - mean) * gain
            for p in range(len(work)):
                out[j, p] += work[p] * work[p]


@kernel
def _log_sum(log_peaks: Array, distances: Array, sums: Array, out: Array) -> None:
    for j, peak in enumerate(log_peaks):
        for p in range(len(out)):
            out[p] = max(out[p], peak - 0.5 * distances[j, p])
    for j, peak in enumerate(log_peaks):
        for p in range(len(out)):
            sums[p] += exp(clamp(peak - 0.5 * distances[j, p] - out[p], -40.0, 0.0))
    for p in range(len(out)):
        out[p] += log(sums[p])
