"""The best input to hold for one step, where the value is a sum of squares."""

from collections.abc import Callable

import numpy as np

from hitl_gym.game.greedy import minimise_in_limits
from hitl_gym.game.problem import ControlProblem
from hitl_gym.support.checks import Array

_NUDGE = 1e-2  # of an input that costs 1


def fill_best_inputs(
    problem: ControlProblem,
    root: Callable[[Array], Array],
    x: Array,
    inputs: Array,
    free: slice,
    hold: float,
) -> Array:
    """`inputs` (k, m), with the `free` columns moved from zero to argmin hold·uᵀRu + ‖root(x⁺)‖².

    It takes one Gauss-Newton step, within the limits. Unlike the law of continuous time, that
    cannot overshoot, however steep the value is. In discrete time the weight is R alone.
    """
    game, effort = problem.game, problem.all_effort.part(free)
    nudges = _NUDGE / np.sqrt(effort.weight.diagonal())
    ends = game.motion.nudged_paths(x, inputs, free, nudges, hold)[-1]
    roots = root(ends.reshape(len(ends), -1).T)
    roots = roots.reshape(*ends.shape[1:], roots.shape[1]).swapaxes(0, 1)
    slopes = (roots[:, 1:] - roots[:, :1]) / nudges[:, None]
    curvature = np.einsum("kai,kbi->kab", slopes, slopes)
    curvature += effort.weight * (1.0 if game.discrete else hold)
    pull = -np.einsum("kai,ki->ka", slopes, roots[:, 0])
    inputs[:, free] = minimise_in_limits(effort, curvature, pull)
    return inputs
