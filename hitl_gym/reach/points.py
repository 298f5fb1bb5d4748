"""Evenly spread points, for integrating over a region."""

import functools

import numpy as np

from hitl_gym.support.checks import Array

_LEVEL_POINTS = 2048


def _normal_points(dimension: int, count: int) -> Array:
    from scipy.special import ndtri
    from scipy.stats import qmc

    return ndtri(qmc.Halton(dimension, seed=0).random(count))


@functools.cache
def tail_points(dimension: int) -> tuple[Array, Array]:
    """Points (d, some) of a widened normal, since levels lie in the tails, and their weights."""
    widening = 1 + 1 / dimension
    normal = widening * _normal_points(dimension, _LEVEL_POINTS)
    masses = np.exp((normal**2).sum(axis=1) * (widening**-2 - 1) / 2)
    return normal.T.copy(), masses / masses.sum()


@functools.lru_cache(64)
def ball_points(dimension: int, count: int) -> Array:
    """Evenly spread points of the unit ball."""
    from scipy.special import chdtr

    normal = _normal_points(dimension, count)
    squares = (normal**2).sum(axis=1, keepdims=True)
    return normal / np.sqrt(squares) * chdtr(dimension, squares) ** (1 / dimension)
