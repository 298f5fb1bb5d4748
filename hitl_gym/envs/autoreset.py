"""Gymnasium's three ways for a vector environment to follow the end of an episode."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from hitl_gym.support.checks import Array, as_choice

VectorStep = tuple[Array, Array, Array, Array, dict[str, Any]]


def as_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    if isinstance(mode, AutoresetMode):
        return mode
    return AutoresetMode(as_choice(mode, "autoreset_mode", [one.value for one in AutoresetMode]))


def restart_ended(envs: VectorEnv[Any, Any, Any], step: VectorStep) -> VectorStep:
    """`SAME_STEP`: reset the copies that `step` ended, and keep what it showed of them in `info`.

    The outermost of our wrappers calls this, so each layer sees the last step and then the reset.
    """
    last, rewards, terminated, truncated, last_info = step
    ended = terminated | truncated
    if not ended.any():
        return step
    observations, info = envs.reset(options={"reset_mask": ended})
    final = np.full(len(ended), None, object)
    for i in np.flatnonzero(ended).tolist():
        final[i] = last[i]
    for name in last_info:
        if name.startswith("_"):
            info[name], last_info[name] = last_info[name], ended
    info.update(final_obs=final, _final_obs=ended, final_info=last_info, _final_info=ended)
    return observations, rewards, terminated, truncated, info
