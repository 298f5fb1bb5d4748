"""What is measured of the human and the machine at each step."""

import functools
from typing import Any

import numpy as np

from hitl_gym.envs.actions import ActionScale
from hitl_gym.envs.scenario import Scenario
from hitl_gym.evaluation.episodes import Step, Tally
from hitl_gym.geometry.box import Box
from hitl_gym.safety.problem import OUTSIDE
from hitl_gym.support.checks import Array

_ROUNDING = 1e-6  # of an input, which passes through an action in float32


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
        tallies["unprotected"] = unprotected_start
    return tallies


def human_effort(weights: Array, step: Step) -> Array:
    """The mean over the human's inputs of (u / u_max)², where u_max is 1 without limits."""
    return np.square(step.info["human_input"]) @ (weights / len(weights))


def disagreement(plant: Any, weights: Array, step: Step) -> Array:
    """Whether the joint push goes against the person's own: (g_h u_h)ᵀ W (g_h u_h + g_m u_m) < 0.

    The machine's push alone does not tell, since a blend takes part of the person's input back. W
    measures each state in half-widths of the safe set, where that bounds it.
    """
    human, machine = step.info["human_input"], step.info["machine_input"]
    if (linear := plant.linear) is not None:
        own = human @ linear.B_human.T
        joint = own + machine @ linear.B_machine.T
    else:
        x, move = step.info_before["state"], plant.rate if plant.continuous else plant.step
        drift = move(x)
        own, joint = move(x, human) - drift, move(x, human, machine) - drift
    return (own * (_ROUNDING * own + joint)) @ weights < 0


def intervention(scale: ActionScale, step: Step) -> Array:
    """Whether the filter changed the action: another input was executed than without it.

    So clipping an action to its limits, which the environment does anyway, is no intervention.
    """
    asked = np.where(np.isfinite(step.action), step.action, 0.0)
    change = scale.to_input(asked) - step.info["machine_input"]
    changed = (np.abs(change) > _ROUNDING * (scale.high - scale.low)) | (asked != step.action)
    return changed.any(axis=1) & step.info.get("intervened", True)


def unprotected_start(step: Step) -> Any:
    """Whether the episode has just begun where the filter promises nothing."""
    return step.first and step.info_before.get("filter_status") == OUTSIDE


def reach_of(limits: Box) -> Array:
    """The largest finite limit of each input in size, or 1."""
    sizes = np.abs([limits.low, limits.high])
    largest = np.where(np.isfinite(sizes), sizes, 0.0).max(axis=0)
    return np.where(largest > 0, largest, 1.0)
