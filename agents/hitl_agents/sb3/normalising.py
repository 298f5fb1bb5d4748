"""Running statistics that scale observations and rewards, and are saved with the agent."""

from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from hitl_agents.sb3.rounds import Rounds
from hitl_agents.sb3.vec_env import NativeVecEnv
from hitl_gym.support.checks import Array, as_array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import kernel

_CLIP, _EPSILON = 10.0, 1e-8
_FAR = 100.0
_MOMENTS = {"mean": "mean", "variance": "var", "count": "count"}  # in files, and in SB3


class _OfSafeSteps(RunningMeanStd):
    """Leaves out violating steps, where a penalty or a runaway plant would set the scale."""

    rounds: Rounds

    def update(self, arr: Array) -> None:
        safe = arr[self.rounds.cost == 0].astype(np.float64)
        if count := len(safe):  # by hand, since numpy's mean and var cost as much as a step
            mean = np.add.reduce(safe) / count
            if self.count < 1:  # the prior is at 0, which would swamp the variance of a far state
                self.mean = np.where(np.abs(mean) > _FAR, mean, self.mean)
            self.update_from_moments(mean, np.add.reduce((safe - mean) ** 2) / count, count)


class Normaliser:
    """The mean and variance of observations, and the variance of discounted returns."""

    def __init__(self, observation_size: int) -> None:
        self._observations = _OfSafeSteps(shape=(observation_size,))
        self._returns = _OfSafeSteps()
        self._parts = {"observations": self._observations, "returns": self._returns}

    def wrap(self, rounds: Rounds, gamma: float) -> VecNormalize:
        """The environment to train on, which keeps these statistics up to date."""
        envs = NativeVecEnv(rounds, info_keys=())
        wrapped: Any = VecNormalize(envs, clip_obs=_CLIP, gamma=gamma, epsilon=_EPSILON)
        self._observations.rounds = self._returns.rounds = rounds
        wrapped.obs_rms, wrapped.ret_rms = self._observations, self._returns
        return wrapped

    def scaled(self, observations: Array) -> Array:
        scores = np.empty(observations.shape, np.float32)
        _standardise(observations, self._observations.mean, self._observations.var, scores)
        return scores

    def arrays(self) -> dict[str, Array]:
        return {
            f"normaliser/{name}/{stored}": np.asarray(getattr(part, moment))
            for name, part in self._parts.items()
            for stored, moment in _MOMENTS.items()
        }

    def restore(self, arrays: dict[str, Array]) -> None:
        for name, part in self._parts.items():
            for stored, moment in _MOMENTS.items():
                key, shape = f"normaliser/{name}/{stored}", np.shape(getattr(part, moment))
                setattr(part, moment, as_array(arrays[key], key, shape)[()])


@kernel
def _standardise(rows: Array, mean: Array, variance: Array, scores: Array) -> None:
    for c in range(len(mean)):
        factor = 1.0 / np.sqrt(variance[c] + _EPSILON)
        for i in range(len(rows)):
            scores[i, c] = clamp((rows[i, c] - mean[c]) * factor, -_CLIP, _CLIP)
