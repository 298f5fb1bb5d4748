"""What a continuous plant does between its samples, for risks that do not run the simulation."""

import math

import numpy as np

from hitl_gym.plants.linear import LinearPlant
from hitl_gym.plants.sampling import sampled
from hitl_gym.support.checks import Array

MOST_PARTS = 64
_LEAST_PARTS, _TURN = 4, 0.2  # a mode that turns by this many radians a part peaks 0.5% higher


def parts_of(plant: LinearPlant) -> int:
    """Into how many parts a step has to be cut to show its peaks; 1 in discrete time."""
    if plant.rates is None:
        return 1
    speed = np.abs(np.linalg.eigvals(plant.rates[:, : plant.n_states])).max()
    return max(_LEAST_PARTS, math.ceil(speed * plant.dt / _TURN))


def checks_of(plant: LinearPlant, faces: tuple[Array, Array]) -> tuple[Array, Array]:
    """A step is safe if Cz ≤ c, with z its first state and its acting inputs. Returns C and c."""
    normals, offsets = faces
    if plant.rates is None:
        return normals @ plant.model.matrix, offsets
    times = np.linspace(0, plant.dt, parts_of(plant) + 1)
    heights = np.vstack([normals @ sampled(plant.rates, t) for t in times])
    return heights, np.tile(offsets, len(times))
