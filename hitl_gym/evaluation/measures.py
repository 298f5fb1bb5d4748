"""What is measured of the human and the machine at each step."""

import functools
from typing import Any

import numpy as np

from hitl_gym.envs.actions import ActionScale
from hitl_gym.envs.scenario import Scenario
from hitl_gym.evaluation.episodes import Step, Tally
from hitl_gym.geometry.box import Box
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import Array


def tallies_for(scenario: Scenario, filtered: bool) -> dict[str, Tally]:
    """Those that an evaluation adds to the runner's own."""
    plant, box = scenario.plant, scenario.safe_set.bounding_box()
    widths = np.where(np.isfinite(box.half_widths), box.half_widths, 1.0)
    tallies: dict[str, Tally] = {
        "human_effort": functools.partial(human_effort, reach_of(plant.human_limits) ** -2.0),
        "disagreement": functools.partial(disagreement, plant, widths**-2.0),
    }
    if filtered:
        tallies["interventions"] = functools.partial(intervention, ActionScale.of(scenario))
    return tallies


def human_effort(weights: Array, step: Step) -> Array:
    """The mean over the human's inputs of (u / u_max)², where u_max is 1 without limits."""
    return np.square(step.info["human_input"]) @ (weights / len(weights))


def disagreement(plant: Any, weights: Array, step: Step) -> Array:
    """Whether the two push the state in opposing directions: (g_h u_h)ᵀ W (g_m u_m) < 0.

    W measures each state in half-widths of the safe set, where that bounds it.
    """
    human, machine = step.info["human_input"], step.info["machine_input"]
    if isinstance(plant, LinearPlant):
        pushes = (plant.B_human @ human.T) * (plant.B_machine @ machine.T)
    else:
        x = step.info_before["state"]
        drift = plant.rate(x)
        pushes = ((plant.rate(x, human) - drift) * (plant.rate(x, None, machine) - drift)).T
    return weights @ pushes < 0


def intervention(scale: ActionScale, step: Step) -> Array:
    """Whether the filter changed the action: by its own word, or else by what was executed."""
    if "intervened" in step.info:
        return step.info["intervened"]
    change = scale.to_input(step.action) - step.info["machine_input"]
    return (np.abs(change) > 1e-6 * (scale.high - scale.low)).any(axis=1)


def reach_of(limits: Box) -> Array:
    """The largest finite limit of each input in size, or 1."""
    sizes = np.abs([limits.low, limits.high])
    largest = np.where(np.isfinite(sizes), sizes, 0.0).max(axis=0)
    return np.where(largest > 0, largest, 1.0)
