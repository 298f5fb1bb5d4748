"""Polygons around points and inside halfplanes."""

import numpy as np

from hitl_gym.support.checks import Array

Point = tuple[float, float]
_DIRECTIONS = np.exp(2j * np.pi * np.arange(20) / 20).view(np.float64).reshape(-1, 2)


def sweep(paths: Array) -> Array:
    """For plane paths (k, steps, 2), a polygon around each two steps in turn, (steps − 1, 20, 2).

    Its corners are the points that reach farthest in 20 directions.
    """
    clouds = np.concatenate([paths[:, :-1], paths[:, 1:]]).transpose(1, 0, 2)
    shaped = clouds / (np.ptp(clouds, axis=1, keepdims=True) + 1e-100)
    farthest = (_DIRECTIONS @ shaped.transpose(0, 2, 1)).argmax(axis=2)
    return np.take_along_axis(clouds, farthest[:, :, None], axis=1)


def cut(polygon: list[Point], normals: Array, offsets: Array) -> list[Point]:
    """The part of a convex polygon where normals·p ≤ offsets."""
    for (a, b), offset in zip(normals.tolist(), offsets.tolist(), strict=True):
        heights, kept = [a * x + b * y - offset for x, y in polygon], []
        for k, ((x, y), height) in enumerate(zip(polygon, heights, strict=True)):
            if (heights[k - 1] > 0) != (height > 0):
                share, (x_last, y_last) = height / (height - heights[k - 1]), polygon[k - 1]
                kept.append((x + share * (x_last - x), y + share * (y_last - y)))
            if height <= 0:
                kept.append((x, y))
        polygon = kept
    return polygon
