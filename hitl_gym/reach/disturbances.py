"""What pushes a plant besides the human and the machine, as windows of one long series."""

from typing import NamedTuple

import numpy as np

from hitl_gym.logs.trials import Logs
from hitl_gym.plants.base import Plant
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.reach.residuals import admissible_residuals, logged_disturbances, widened_by
from hitl_gym.support.checks import Array


class Disturbances(NamedTuple):
    """Path p meets column `starts[p] + k` of `series` (disturbances, steps) at its step k."""

    plant: Plant
    series: Array
    starts: Array

    def at(self, k: int) -> Array:
        """(disturbances, paths)."""
        return self.series.take(self.starts + k, axis=1)


def as_logged(
    plant: Plant, logs: Logs, horizon: int, paths: int, rng: np.random.Generator
) -> Disturbances:
    """Windows of the logged disturbances and, on a linear plant, of what it leaves unexplained."""
    theirs, ours = ((each.states, each.inputs, each.delay) for each in (logs.plant, plant))
    if theirs != ours or not np.isclose(logs.plant.dt, plant.dt, rtol=1e-6, atol=0):
        raise ValueError(f"the logs are of {logs.plant}, not {plant}; read them with this plant")
    rows = np.flatnonzero(logs.rows_after >= horizon)
    if not len(rows):
        raise ValueError(f"no logged trial is longer than {horizon} steps; shorten the horizon")
    if isinstance(plant, LinearPlant):
        plant = widened_by(plant, logs)
    series = logged_disturbances(plant, logs)
    if isinstance(plant, LinearPlant):
        series[logs.rows_after > 0] += admissible_residuals(plant, logs) @ (
            plant.B_disturbance * plant.residual_columns
        )
    return Disturbances(plant, series.T.copy(), rng.choice(rows, paths))


def within_limits(plant: Plant, horizon: int, paths: int, rng: np.random.Generator) -> Disturbances:
    """Independent draws from all over the limits, with a mean of zero if zero lies inside them."""
    if plant.n_disturbances and not plant.disturbance_limits.bounded:
        raise ValueError(
            f"nothing says how large the disturbances {plant.disturbances} are; give them limits, "
            "or give disturbance= as logs or as a Human (ConstantHuman() for none)"
        )
    low, high = plant.disturbance_limits.low[:, None], plant.disturbance_limits.high[:, None]
    side, share = rng.random((2, plant.n_disturbances, 4 * paths + horizon))
    # The further limit is headed for less often, so that lopsided limits cause no drift.
    centred = share * np.where(side * (high - low) < high, low, high)
    series = np.where((low < 0) & (high > 0), centred, low + share * (high - low))
    return Disturbances(plant, series, 4 * np.arange(paths))
