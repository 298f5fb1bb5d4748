"""Resetting some copies under Gymnasium's vector wrappers, several of which expect all or none."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics

from hitl_gym.support.checks import Array
from hitl_gym.wrappers.inner import wrappers_of

# The sums over each copy's episode, which a wrapper's reset may clear for all copies.
_SUMS = {
    NormalizeReward: ("accumulated_reward",),
    RecordEpisodeStatistics: ("episode_returns", "episode_lengths", "episode_start_times"),
}


def reset_some(envs: VectorEnv, chosen: Array, seeds: Any, options: dict[str, Any] | None) -> Any:
    """`envs.reset`, whose `options` hold the mask `chosen` unless that is all copies."""
    with ExitStack() as afterwards:
        for wrapper in () if chosen.all() else wrappers_of(envs):
            if isinstance(wrapper, NormalizeObservation):  # whose own reset refuses a mask
                vars(wrapper)["reset"] = partial(_reset_normalised, wrapper, chosen)
                afterwards.callback(vars(wrapper).pop, "reset")
            for name in (
                n for kind, names in _SUMS.items() if isinstance(wrapper, kind) for n in names
            ):
                afterwards.callback(_keep, wrapper, name, getattr(wrapper, name).copy(), ~chosen)
        return envs.reset(seed=seeds, options=options)


def _keep(wrapper: Any, name: str, before: Array, others: Array) -> None:
    np.copyto(getattr(wrapper, name), before, where=others)


def _reset_normalised(wrapper: Any, chosen: Array, **arguments: Any) -> Any:
    """Only the chosen copies' observations are new, so only they are counted."""
    observations, info = wrapper.env.reset(**arguments)
    if updating := wrapper.update_running_mean:
        wrapper.obs_rms.update(observations[chosen])
    wrapper.update_running_mean = False
    try:
        return wrapper.observations(observations), info
    finally:
        wrapper.update_running_mean = updating
