"""The middle of a scenario, and the natural size of each coordinate of z = (x, u_h, u_m)."""

import numpy as np

from hitl_gym.envs.scenario import Scenario
from hitl_gym.evaluation.metrics import reach_of
from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array

_PUSHED_STEPS, _FARTHEST = 100, 30.0


def parts_of(plant: Plant) -> tuple[slice, slice, slice]:
    """Where z holds the state, the human's input and the machine's."""
    n, m = plant.n_states, plant.n_states + plant.n_human
    return slice(0, n), slice(n, m), slice(m, m + plant.n_machine)


def step_from(plant: Plant, points: Array) -> Array:
    """x⁺ of each point (..., z), with the disturbance as near 0 as it can be."""
    x, human, machine = (points[..., part] for part in parts_of(plant))
    calm = plant.disturbance_limits.clip(np.zeros(plant.n_disturbances))
    return plant.step(x, human, machine, calm)


def centre_of(scenario: Scenario) -> Array:
    """The mean start, which stands for the middle of the safe set, bounded or not."""
    return scenario.starts.states.mean(axis=0)


def scale_of(scenario: Scenario) -> tuple[Array, Array]:
    """An input's larger limit, and a state's distance from the centre to the nearest face.

    It comes with a mask of the states that no input steers.

    A face may be absent or absurdly far, so no state's scale is more than 30 times what one full
    input moves it by until some state has gone its distance. A state that no face bounds and no
    input moves is measured by its starts, or else by 1. An identified plant's inputs move every
    state a little, so one that ranges farther than that in logs or starts counts as not steered.
    """
    plant, centre = scenario.plant, centre_of(scenario)
    inputs = np.concatenate([reach_of(plant.human_limits), reach_of(plant.action_limits)])
    normals, offsets = scenario.safe_set.halfspaces()
    with np.errstate(divide="ignore", invalid="ignore"):
        along = np.abs((offsets - normals @ centre)[:, None] / normals)
    distances = along.min(axis=0, initial=np.inf, where=along > 0)
    # Row 0 is pushed by nothing, and each further row by one input.
    pushes = np.vstack([0 * inputs, np.diag(inputs)])
    states, moved = np.tile(centre, (len(pushes), 1)), np.zeros(plant.n_states)
    for step in range(_PUSHED_STEPS):
        states = step_from(plant, np.hstack([states, pushes]))
        if not np.isfinite(states).all():
            break
        moved = np.maximum(moved, np.abs(states - states[0]).max(axis=0))
        ended = (moved >= distances).any() or np.isinf(distances).all()
        if ended and (step >= plant.n_states or moved.all()):
            break
    logged = plant.state_range.high - plant.state_range.low
    spans = np.ptp(scenario.starts.states, axis=0) + 2 * scenario.starts.spread
    spans = np.where(np.isfinite(logged), np.maximum(logged, spans), spans)
    sizes = np.maximum(_FARTHEST * moved, spans)
    sizes = np.minimum(distances, np.where(moved > 0, sizes, np.inf))
    starts = np.abs(scenario.starts.states).max(axis=0) + scenario.starts.spread
    sizes = np.where(np.isfinite(sizes), sizes, np.where(starts > 0, starts, 1.0))
    return np.concatenate([sizes, inputs]), _FARTHEST * moved <= spans
