"""A tube of ellipsoids around sampled paths."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.polytope import SafeSet
from hitl_gym.geometry.zonotope import Zonotope
from hitl_gym.plants.motion import mark_violations
from hitl_gym.reach.regions import FLAT, Region, axis_scales
from hitl_gym.reach.tube import Tube
from hitl_gym.support.checks import Array
from hitl_gym.support.status import Status


def sampled_tube(
    paths: Array,
    outputs: Sequence[str],
    confidence: float,
    covers: str = "step",
    status: Status = Status.OK,
    within: Sequence[Zonotope | Box] = (),
    overlapping: bool = False,
) -> Tube:
    """Ellipsoids that hold `confidence` of new paths like `paths` (samples, horizon, outputs).

    Paths that are `overlapping` excerpts of one log have too few extremes, so their ellipsoids are
    never smaller than a Gaussian's.
    """
    count, horizon, _ = paths.shape
    place = min(int(np.ceil(confidence * (count + 1))), count) - 1

    @cache
    def fitted(k: int) -> tuple[Array, Array, int, Array]:
        return _fit_ellipsoid(paths[:, k].T)

    @cache
    def furthest() -> Array:
        return np.max([fitted(k)[3] for k in range(horizon)], axis=0)

    def region(step: int) -> Region:
        from scipy.special import chdtri

        mean, covariance, rank, distances = fitted(step - 1)
        reach = np.partition(furthest() if covers == "path" else distances, place)[place]
        stretch = max(reach / chdtri(max(rank, 1), 1 - confidence), float(overlapping))
        return Region([1.0], [mean], [stretch * covariance], confidence, within, names=outputs)

    return Tube(
        horizon,
        region,
        lambda safe_set: share_leaving(paths, safe_set),
        outputs=outputs,
        confidence=confidence,
        covers=covers,
        status=status,
    )


def share_leaving(paths: Array, safe_set: SafeSet) -> float:
    """The share of `paths` (samples, horizon, outputs) that are outside at some step."""
    by_step, (height, left) = (
        np.ascontiguousarray(paths.transpose(1, 2, 0)),
        np.empty((2, len(paths))),
    )
    mark_violations(*safe_set.halfspaces(), by_step, height, left, len(paths))
    return float(left.mean())


def _fit_ellipsoid(points: Array) -> tuple[Array, Array, int, Array]:
    """The mean, covariance and rank of (d, samples), and each one's distance from the others."""
    count, mean = points.shape[1], points.mean(axis=1)
    offsets = points - mean[:, None]
    covariance = offsets @ offsets.T / count
    scale = axis_scales(covariance, mean)
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    wide = variances > FLAT**2
    white = (axes[:, wide] / np.sqrt(variances[wide])).T / scale @ offsets
    own = np.einsum("dp,dp->p", white, white)
    # A point pulls the ellipsoid toward itself, and a new one will not have (Sherman-Morrison).
    return mean, covariance, int(wide.sum()), count * own / np.maximum(count - 1 - own, 1.0)
