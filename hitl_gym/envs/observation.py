"""What an agent sees: the batch's named arrays, scaled and side by side."""

import numpy as np

from hitl_gym.envs.scenario import Scenario
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import Stage, kernel, stage

LARGEST_OBSERVATION = 1e30
_SHARE = 1e-4  # of the safe set's width, which an observation must resolve
_UNITS = 1e-3  # what it must resolve of a state that has no two bounds


def precision_of(scenario: Scenario) -> type:
    """float32, or float64 where the states are too far from the origin for that to resolve."""
    box, starts = scenario.safe_set.bounding_box(), scenario.starts
    widths = box.high - box.low
    farthest = np.abs(starts.states).max(axis=0) + starts.spread
    needed = np.where(np.isfinite(widths), _SHARE * widths, _UNITS)
    return np.float64 if (farthest * np.finfo(np.float32).eps > needed).any() else np.float32


def bind_observation(scenario: Scenario, sources: tuple[Array, ...], out: Array) -> Stage:
    """The stage that writes `out` (batch, columns). A choice is shown as it will be executed."""
    plant, columns = scenario.plant, []
    limits = {"human_choice": plant.human_limits, "disturbance_choice": plant.disturbance_limits}
    for (name, scale), rows in zip(scenario.observation.items(), sources, strict=True):
        ends = np.outer([-np.inf, np.inf], np.ones(len(rows)))
        if name in limits and scale:
            ends = np.sort(scale * np.array([limits[name].low, limits[name].high]), axis=0)
        ends = ends.clip(-LARGEST_OBSERVATION, LARGEST_OBSERVATION)
        columns.append(np.vstack([np.full(len(rows), scale), ends]))
    return stage(_observe, sources, np.hstack(columns), out)


@kernel
def _observe(sources: tuple[Array, ...], columns: Array, observations: Array) -> None:
    """`columns` holds each one's scale, and then its least and greatest value."""
    column = 0
    for k in range(len(sources)):
        rows = sources[k]
        for r in range(len(rows)):
            scale, low, high = columns[0, column], columns[1, column], columns[2, column]
            for i in range(len(observations)):
                observations[i, column] = clamp(scale * rows[r, i], low, high)
            column += 1
