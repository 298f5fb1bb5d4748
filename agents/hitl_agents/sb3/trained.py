"""A user's Stable-Baselines3 model, with the scaling that it was trained under."""

import copy
from typing import Any

from gymnasium.spaces import Box
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from hitl_agents.sb3.forward import forward_of
from hitl_agents.sb3.lost_statistics import check_unnormalised
from hitl_agents.sb3.vec_env import NativeVecEnv
from hitl_gym.evaluation.wrapping import Wrapping
from hitl_gym.support.checks import Array


class TrainedModel:
    """Takes plain observations and gives plain actions, with the statistics as they are now."""

    def __init__(self, model: Any, wrapping: Wrapping, normalise: VecNormalize | None) -> None:
        self.opaque_wrappers, self._wrapping = wrapping.opaque, wrapping.snapshot()
        self._normalise = copy.deepcopy(normalise)  # which leaves its environments behind
        self._forward = forward_of(model)
        self._model = None if self._forward else model

    def plainly(self) -> "TrainedModel":
        return self

    def predict(self, observations: Array, **keywords: Any) -> tuple[Array, Any]:
        seen = self._wrapping.shown(observations)
        if self._normalise is not None:
            seen = self._normalise.normalize_obs(seen)  # type: ignore[assignment]
        if self._forward is not None:
            return self._wrapping.inner(self._forward.predict(seen)), None
        actions, state = self._model.predict(seen, **keywords)  # type: ignore[union-attr]
        return self._wrapping.inner(actions), state


def as_trained(model: Any, env: Any = None) -> Any:
    """A `TrainedModel`, or the model itself if its environments scale nothing or cannot be seen."""
    normalise, envs = model.get_vec_normalize_env(), model.get_env()
    inner, wrapping = envs and envs.unwrapped, Wrapping()
    if isinstance(inner, DummyVecEnv | NativeVecEnv) and isinstance(model.action_space, Box):
        wrapping = Wrapping.of(inner.envs[0] if isinstance(inner, DummyVecEnv) else inner.envs)
    if normalise is None:
        check_unnormalised(model, wrapping, env)
    if normalise is None and not (wrapping.normalisers or wrapping.rescales or wrapping.opaque):
        return model
    return TrainedModel(model, wrapping, normalise)
