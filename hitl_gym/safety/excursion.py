"""The size of a plant's own motion, which gives a scale where the safe set gives none."""

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array

_RUNS = 64


def excursion(plant: Plant, safe_set: SafeSet, start: Array, steps: int) -> Array:
    """How far each state gets from `start` under full inputs, while the plant stays safe, (n,)."""
    rng = np.random.default_rng(0)
    inputs = [
        np.where(rng.random((_RUNS, limits.dimension)) < 0.5, limits.low, limits.high)
        for limits in (plant.human_limits, plant.action_limits, plant.disturbance_limits)
    ]
    x, furthest = np.tile(start, (_RUNS, 1)), np.zeros(plant.n_states)
    for _ in range(steps):
        moved = plant.step(x, *inputs)
        moved = np.where(np.isnan(moved), x, moved)
        furthest = np.maximum(furthest, np.abs(moved - start).max(axis=0))
        x = np.where(safe_set.contains(moved)[:, None], moved, x)
    return furthest
