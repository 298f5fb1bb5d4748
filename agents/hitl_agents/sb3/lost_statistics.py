"""Whether a Stable-Baselines3 model was trained under a `VecNormalize` that it no longer has.

Its file holds `_last_obs` and `_last_original_obs`. Under `VecNormalize` they are one observation,
scaled and unscaled. Otherwise an on-policy model has no second one, and an off-policy model has
the observation of the step before. `load(path, env)` erases the first, but keeps the optimisers,
which show the size of what the networks were given.
"""

import warnings
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.torch_layers import FlattenExtractor

from hitl_agents.task import Task
from hitl_gym.envs.base import SimulationEnv
from hitl_gym.envs.scenario import Scenario
from hitl_gym.evaluation.wrapping import Wrapping, normalisers_of
from hitl_gym.support.checks import Array
from hitl_gym.wrappers.base import single_observation_space

_REMEDY = "give them back by model.set_env(VecNormalize.load(path, envs))"
_FAR = 1e9  # for an input with no limit
_ALIKE = 5.0  # the most that the mean squares of normalised observations were seen to differ, ×1.5
_CONSTANT = 1e-5  # a mean square below which a normalised observation never varied


def check_unnormalised(model: Any, own: Wrapping, env: Any) -> None:
    """Refuse a model with no `VecNormalize` that shows signs of one.

    `own` is of the model's environments, and `env`, which may be None, is where it is to act.
    """
    before, last = model._last_original_obs, model._last_obs
    if before is None or np.array_equal(before, last):
        return
    if isinstance(model, OnPolicyAlgorithm):
        raise ValueError(
            "this model was trained on VecNormalize, whose statistics are not in its file; "
            + _REMEDY
        )
    space, placed = model.observation_space, model.get_env() is not None
    if not isinstance(space, Box) or (placed and last is not None and model.replay_buffer.size()):
        return  # the latter has just been trained where it is
    follows = None if last is None else _is_a_step(before, last, space, env)
    if follows is False and not placed:
        raise ValueError(
            "this model's last two observations are not a step of this environment, so it seems "
            f"to have been trained on VecNormalize, whose statistics are not in its file; {_REMEDY}"
            ". If it was trained on another plant with none, call model.set_env(env)"
        )
    scaled = own.normalisers or (env is not None and normalisers_of(env))
    if not (follows or scaled) and _saw_unit_sizes(model):
        # Raw observations can be of unit size too, so a refusal would stop sound programs.
        warnings.warn(
            "this model's observations were all of about unit size, so it may have been "
            f"trained on VecNormalize, whose statistics are not in its file; {_REMEDY}. If it had "
            "none, say so by model.set_env(VecNormalize(envs, norm_obs=False))",
            stacklevel=2,
        )


def _saw_unit_sizes(model: Any) -> bool:
    """Whether some network's inputs had like mean squares, near 1.

    A first layer's weight has its input times the gradient of its bias. So Adam's mean squares of
    the two gradients are about in the ratio of the input's mean square.
    """
    policy, shape = model.policy, model.observation_space.shape
    if policy.features_extractor_class is not FlattenExtractor or len(shape) != 1:
        return False
    for network in (policy, *policy.children()):
        moments = getattr(getattr(network, "optimizer", None), "state", {})
        first = [moments.get(p, {}).get("exp_avg_sq") for p in network.parameters()]
        first = [m.cpu().numpy() for m in first if m is not None]
        for weight, bias in pairwise(first):
            if weight.ndim == 2 and weight.shape[1] >= shape[0] and bias.ndim == 1:
                squares = weight.sum(axis=0)[: shape[0]] / max(bias.sum(), 1e-30)
                largest, least = squares.max(), squares.min(where=squares > _CONSTANT, initial=1e9)
                if 0.05 < largest < _ALIKE * min(least, 4.0):
                    return True
                break
    return False


def _is_a_step(before: Array, last: Array, space: Box, env: Any) -> bool | None:
    """Whether each of `last` may follow its row of `before`, or begin an episode, if that shows."""
    inside = [((space.low <= rows) & (rows <= space.high)).all() for rows in (before, last)]
    if inside == [True, False]:
        return False
    bare = getattr(env, "unwrapped", None)
    if not (isinstance(bare, SimulationEnv) and bare.plant.equations):
        return None
    wrapping, scenario = Wrapping.of(env), bare.scenario
    if wrapping.observing or wrapping.normalisers or single_observation_space(env) != space:
        return None
    plant, starts = scenario.plant, scenario.starts
    task = Task.of(bare)
    x, y = task.read(before), task.read(last)
    rounding = 1e-5 * (1 + np.abs(y))
    begins = np.abs(plant.wrap(y[:, None] - starts.states)) <= starts.spread + rounding[:, None]
    middle, reach = _next_states(scenario, x)
    follows = np.abs(plant.wrap(y - middle)) <= 2 * reach + rounding
    if task.shows("time"):
        then, now = task.read(before, "time"), task.read(last, "time")
        follows &= np.abs(now - then - plant.dt) <= plant.dt / 2
        begins &= now[:, None] == 0
    return bool((follows.all(axis=1) | begins.all(axis=2).any(axis=1)).all())


def _next_states(scenario: Scenario, x: Array) -> tuple[Array, Array]:
    """The step from each state under no input, and how far the inputs together can move it."""
    plant = scenario.plant
    boxes = (plant.human_limits, plant.action_limits, plant.disturbance_limits)
    ends = np.hstack([[box.low, box.high] for box in boxes]).clip(-_FAR, _FAR)
    probes = np.vstack([np.diag(ends[0]), np.diag(ends[1])])[:, None]
    pushed = plant.step(x, *np.split(probes, np.cumsum(plant.sizes[1:3]), axis=2))
    middle = plant.step(x)
    return middle, np.abs(plant.wrap(pushed - middle)).sum(axis=0)
