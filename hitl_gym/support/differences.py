"""Derivatives of functions that are known only by their values."""

from collections.abc import Callable

import numpy as np

from hitl_gym.support.checks import Array


def jacobian(function: Callable[[Array], Array], points: Array, steps: Array) -> Array:
    """∂f/∂z (..., m, n) at `points` (..., n), by central differences with `steps` like them.

    `function` is called once, from (2, n, ..., n) to (2, n, ..., m). Its argument has the points'
    axes last in memory, as kernels take them.
    """
    n, axes = points.shape[-1], range(points.ndim)
    shifts = (np.eye(n)[:, None] * [[1.0], [-1.0]]).reshape(n, 2, n, *[1] * axes[-1])
    centres, sizes = (
        np.array(a, ndmin=len(axes)).transpose(-1, *axes[:-1]) for a in (points, steps)
    )
    probes = np.add(centres[:, None, None], shifts * sizes, order="C")
    ahead, behind = function(probes.transpose(*range(1, probes.ndim), 0))
    return ((ahead - behind) / (2 * sizes[..., None])).transpose(*range(1, ahead.ndim), 0)
