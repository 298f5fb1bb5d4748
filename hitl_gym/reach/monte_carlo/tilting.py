"""A small risk of whole paths, by importance sampling after a regression.

This is the mixture of `guided`, for when there is time for many paths. Each margin is regressed on
the draws of some plain ones, so the responses may change from step to step.
"""

from collections.abc import Callable

import numpy as np

from hitl_gym.plants.margin import Margin
from hitl_gym.reach.monte_carlo.guided import FURTHEST, MOST_TARGETS, SLIGHT, UNSHIFTED
from hitl_gym.support.checks import Array

_COLUMNS = 128  # of the regression at most; past that, neighbouring steps share one
_PARTS = 8  # targets in each step
_REST = 0.4  # the most of the likeliest target's variance that the draws may leave unexplained


def tilted_risk(
    margin: Margin,
    z: Array,
    paths: Array,
    leaving: Callable[[Array], Array],
    rng: np.random.Generator,
) -> float | None:
    """None if the draws `z` (steps, draws, k) explain too little of `paths` (k, horizon, outputs).

    `leaving` says which paths leave under other draws.
    """
    steps, draws, count = z.shape
    margins = _nearest(margin, paths)
    if not len(margins):
        return None
    block = np.arange(steps) // -(-steps * draws // _COLUMNS)
    basis = (block == np.unique(block)[:, None]) / np.sqrt(np.bincount(block))[:, None]
    columns = (basis @ z.reshape(steps, -1)).reshape(-1, count)
    means, spreads = margins.mean(axis=1), margins.std(axis=1)
    slopes = np.linalg.solve(columns @ columns.T, columns @ (means - margins.T)).T
    lengths, distances = np.linalg.norm(slopes, axis=1), means / spreads
    if (rest := 1 - min(lengths[0] / spreads[0], 1) ** 2) > _REST:
        return None
    directions = basis.T @ (slopes / lengths[:, None]).reshape(len(slopes), -1, draws)
    directions = directions.reshape(len(slopes), -1)[[0, 0, *range(len(slopes))]]
    shifts = distances.clip(0, FURTHEST) * np.minimum(lengths / spreads, 1)
    shares = np.exp((distances[0] ** 2 - distances**2) / 2)
    # Half a shift serves the paths that the rest carries part of the way.
    shifts, halved = np.append([0.0, shifts[0] / 2], shifts), min(2 * rest, 0.5)
    shares = np.append([UNSHIFTED, halved], (1 - UNSHIFTED - halved) * shares / shares.sum())
    aims = np.searchsorted(shares.cumsum()[:-1], (np.arange(count) + rng.random()) / count)
    z = rng.standard_normal((steps * draws, count)) + (shifts[:, None] * directions)[aims].T
    weights = 1 / (shares @ np.exp(shifts[:, None] * (directions @ z - shifts[:, None] / 2)))
    return min(float(weights @ leaving(z.reshape(steps, draws, count))) / count, 1.0)


def _nearest(margin: Margin, paths: Array) -> Array:
    """The margins (targets, k) that are fewest standard deviations from 0, the nearest first."""

    def first(margins: Array, most: int) -> Array:
        with np.errstate(all="ignore"):
            distances = margins.mean(axis=1) / margins.std(axis=1)
            order = np.argsort(np.where(np.isfinite(distances), distances, np.nan))[:most]
            gaps = distances[order].clip(0) ** 2 - distances[order[:1]].clip(0) ** 2
        return margins[order[(gaps < -2 * np.log(SLIGHT)) & np.isfinite(distances[order])]]

    found = [first(margin.each_at(points), _PARTS) for points in paths.swapaxes(0, 1)]
    return first(np.vstack(found), MOST_TARGETS)
