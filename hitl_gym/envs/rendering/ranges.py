"""Which values of each state are safe, and which a chart shows."""

import math

import numpy as np

from hitl_gym.drawing.view import Range
from hitl_gym.support.checks import Array


def safe_ranges(normals: Array, offsets: Array, state: Array) -> list[Range]:
    """How far each state can go under Hx ≤ h, while the others stay as they are."""
    others = (normals * state) @ (1 - np.eye(len(state)))
    ends = (offsets[:, None] - others) / np.where(normals == 0, 1.0, normals)
    lows = ends.max(axis=0, initial=-np.inf, where=normals < 0)
    highs = ends.min(axis=0, initial=np.inf, where=normals > 0)
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


def shown_ranges(safe: list[Range], trail: Array, tubes: list[Array]) -> list[Range]:
    """A range around each safe one and the episode so far, which changes only by round steps."""
    ahead = np.concatenate([trail[-1:], *(tube[:, -1] for tube in tubes)])
    extremes = (trail.min(axis=0), trail.max(axis=0), ahead.min(axis=0), ahead.max(axis=0))
    ranges = []
    for bounds, found in zip(safe, np.transpose(extremes).tolist(), strict=True):
        values = [end for end in bounds if math.isfinite(end)]
        is_open = len(values) < 2
        values += found if is_open else found[:2]
        low, high = min(values), max(values)
        span = max(high - low, (0.2 if is_open else 1e-9) * abs(high))
        span = span if span > 1e-100 else 1.0
        step, middle = 2.0 ** math.floor(math.log2(span / 6)), (low + high) / 2
        low, high = (middle - 0.6 * span) / step, (middle + 0.6 * span) / step
        ranges.append((math.floor(low) * step, math.ceil(high) * step))
    return ranges
