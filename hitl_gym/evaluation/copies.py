"""Many copies of an environment that a user has made."""

from functools import partial
from typing import Any

from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from hitl_gym.envs.face import Face
from hitl_gym.envs.vector import SharedControlVectorEnv
from hitl_gym.wrappers.base import LayerWrapper, time_limit_of
from hitl_gym.wrappers.inner import wrappers_of

BUILT_IN = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
"""The wrappers that `gymnasium.make` adds, which a native vector does without."""


def fixed_copies_of(env: Any) -> int | None:
    """How many copies `env` has to be used with, or None if any number can be made of it."""
    if isinstance(env, VectorEnv):
        return env.num_envs
    ours = all(isinstance(layer, (LayerWrapper, *BUILT_IN)) for layer in wrappers_of(env))
    return None if ours and isinstance(env.unwrapped, Face) else 1


def vectorised(env: Any, copies: int) -> VectorEnv:
    """`env` as a native vector of `copies`, or of its fixed number as it is."""
    if isinstance(env, VectorEnv):
        return env
    if fixed_copies_of(env) is not None:
        return SyncVectorEnv([partial(_itself, env)])
    envs: Any = SharedControlVectorEnv(env.unwrapped.scenario, copies, time_limit_of(env))
    for layer in reversed(list(wrappers_of(env))):
        if not isinstance(layer, BUILT_IN):
            envs = layer.rewrap(envs)
    return envs


def _itself(env: Any) -> Any:
    return env
