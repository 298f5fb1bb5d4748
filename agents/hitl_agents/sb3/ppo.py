"""Proximal policy optimisation, plain and with a Lagrangian on violations."""

import math
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from hitl_agents.sb3.forward import actor_of
from hitl_agents.sb3.learner import Learner
from hitl_agents.sb3.rounds import Rounds
from hitl_agents.sb3.weights import layers_named
from hitl_agents.task import AnyEnv
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.limits import MAX_AGENT_NUMBERS

_PASSING_ODDS = 3.0  # with discrete actions, that a new agent passes the person's choice on


class PPOAgent(Learner):
    """Stable-Baselines3's PPO. It updates about every `rollout` steps, summed over the copies.

    Settings are keyword arguments. These are the defaults, and `hitl_agents.sb3.tuned` has what
    each shipped environment changes: `steps=300_000`, `copies=32`, `layers=[64, 64]`, `gamma=0.98`,
    `learning_rate=0.002`, `rollout=6400`, `batch_size=512`, `n_epochs=4`, `gae_lambda=0.9`,
    `clip_range=0.2`, `ent_coef=0` and `log_std_init=-1.5`. `episode_steps` cuts training episodes
    short. `hitl_agents.sb3` says how training runs.
    """

    name = "ppo"

    def __init__(self, env: AnyEnv, seed: int = 0, **settings: Any) -> None:
        super().__init__(env, seed, **settings)
        if choices := self.task.choices:
            self.model.policy.action_net.bias.detach()[0] = math.log(_PASSING_ODDS * choices)

    def _make_model(self) -> PPO:
        names = ("n_epochs", "gae_lambda", "clip_range", "ent_coef")
        arguments = self._arguments(*names, log_std_init=self.settings["log_std_init"])
        return PPO(n_steps=2, **arguments)  # the true n_steps depends on the episode's length

    def _weights(self) -> tuple[dict[str, torch.Tensor], list[Any]]:
        policy = self.model.policy
        value = [*policy.mlp_extractor.value_net, policy.value_net]
        layers = layers_named({"actor": actor_of(policy), "value": value})
        return layers | ({} if self.task.choices else {"log_std": policy.log_std}), [
            policy.optimizer
        ]

    def _plan_round(self, episode_steps: int) -> int:
        """A rollout is whole episodes, or an episode is whole rollouts."""
        model = self.model
        episodes = self.settings["rollout"] / (model.n_envs * episode_steps)
        most = min(math.ceil(1 / episodes), episode_steps)
        rollouts = max(k for k in range(1, most + 1) if episode_steps % k == 0)
        model.n_steps = episode_steps * max(1, round(episodes)) // rollouts
        size = model.n_steps * model.n_envs
        numbers = size * (self.task.observation_size + self.task.action_size)
        as_count(numbers, "a rollout's steps × observations and actions", 1, MAX_AGENT_NUMBERS)
        model.rollout_buffer = RolloutBuffer(
            model.n_steps,
            model.observation_space,
            model.action_space,
            model.device,
            model.gae_lambda,
            model.gamma,
            model.n_envs,
        )
        # Equal minibatches: a short last one would get a full gradient step of its own.
        model.batch_size = math.ceil(size / max(1, round(size / self.settings["batch_size"])))
        return model.n_steps * rollouts


class LagrangianPPOAgent(PPOAgent):
    """PPO that seeks the most return with at most `cost_limit` violating steps in a mean episode.

    It learns from the scaled reward less λ·`info["cost"]`, and λ follows `ascend_multiplier`. The
    limit is an aim for the exploring policy, not a guarantee. A filter gives one.

    `cost_limit` is 0.05 by default, and λ changes by at most `multiplier_rate` (0.5) in a round.
    """

    name = "ppo-lagrangian"
    multiplier = 0.0

    def _training_env(self, rounds: Rounds) -> VecEnv:
        return _Penalised(super()._training_env(rounds), rounds, self)

    def _after_round(self, mean_cost: float) -> None:
        limit, rate = self.settings["cost_limit"], self.settings["multiplier_rate"]
        self.multiplier = ascend_multiplier(self.multiplier, mean_cost, limit, rate)
        self.model.logger.record("train/multiplier", self.multiplier)

    def arrays(self) -> dict[str, Array]:
        return super().arrays() | {"multiplier": np.array(self.multiplier)}

    def restore(self, arrays: dict[str, Array]) -> None:
        super().restore(arrays)
        self.multiplier = float(arrays["multiplier"])


def ascend_multiplier(multiplier: float, cost: float, limit: float, rate: float) -> float:
    """λ ← max(0, λ + rate·min((cost − limit)/limit, 1)).

    The excess is relative, so λ keeps rising while a small limit is missed many times over. The cap
    keeps early chaos from winding λ up.
    """
    excess = cost - limit
    return max(0.0, multiplier + rate * excess / (max(limit, excess) or 1.0))


class _Penalised(VecEnvWrapper):
    def __init__(self, envs: VecEnv, rounds: Rounds, agent: LagrangianPPOAgent) -> None:
        super().__init__(envs)
        self._rounds, self._agent = rounds, agent

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, ended, infos = self.venv.step_wait()
        return observations, rewards - self._agent.multiplier * self._rounds.cost, ended, infos
