"""SAC and TD3, which learn from a replay buffer."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.noise import NormalActionNoise, VectorizedActionNoise
from stable_baselines3.common.utils import update_learning_rate

from hitl_agents.sb3.forward import actor_of
from hitl_agents.sb3.learner import Learner
from hitl_agents.sb3.weights import layers_named
from hitl_agents.task import AnyEnv
from hitl_gym.support.checks import Array, as_count

_SHARED = ("buffer_size", "learning_starts", "tau", "n_steps")
# The replay buffer's columns, in files and in SB3.
_COLUMNS = {name: name for name in ("observations", "next_observations", "actions", "rewards")}
_COLUMNS |= {"ended": "dones", "timed_out": "timeouts"}
_SATURATED, _RESTORING = 2.0, 0.01


class _Replaying(Learner):
    """Updates once in `steps_per_update`, summed over the copies. Its file holds the buffer."""

    def __init__(self, env: AnyEnv, seed: int = 0, **settings: Any) -> None:
        super().__init__(env, seed, **settings)
        self.model.actor.optimizer.register_step_pre_hook(self._slow_actor)

    def _arguments(self, *names: str, **policy: Any) -> dict[str, Any]:
        if self.task.choices:
            raise ValueError(f"{self.name} needs continuous actions; for discrete ones use ppo")
        updates = self.settings["copies"] / self.settings["steps_per_update"]
        pace = {"train_freq": max(1, round(1 / updates)), "gradient_steps": max(1, round(updates))}
        return super()._arguments(*_SHARED, *names, **policy) | pace

    def _weights(self) -> tuple[dict[str, torch.Tensor], list[Any]]:
        model = self.model
        networks = {"actor": actor_of(model.policy)}
        networks["q1"], networks["q2"] = model.critic.q_networks
        networks["target_q1"], networks["target_q2"] = model.critic_target.q_networks
        return layers_named(networks), [model.actor.optimizer, model.critic.optimizer]

    def _plan_round(self, episode_steps: int) -> int:
        return episode_steps + -episode_steps % self.model.train_freq.frequency

    def _slow_actor(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """An actor as quick as its critic runs off after the critic's first errors."""
        rate = self.settings["actor_rate_share"] * self.model.lr_schedule(1.0)
        update_learning_rate(optimizer, rate)

    def arrays(self) -> dict[str, Array]:
        replay = self.model.replay_buffer
        filled = {f"replay/{k}": getattr(replay, v)[: replay.size()] for k, v in _COLUMNS.items()}
        return super().arrays() | filled | {"replay/position": np.array(replay.pos)}

    def restore(self, arrays: dict[str, Array]) -> None:
        super().restore(arrays)
        replay, size = self.model.replay_buffer, len(arrays["replay/ended"])
        for name, column in _COLUMNS.items():
            getattr(replay, column)[:size] = arrays[f"replay/{name}"]
        replay.pos = as_count(arrays["replay/position"].item(), "replay/position", 0, size)
        replay.full = size == replay.buffer_size


class SACAgent(_Replaying):
    """Stable-Baselines3's soft actor-critic.

    Unlike the stock algorithm, the actor starts at no input and learns at `actor_rate_share` (0.1)
    of the learning rate.

    Settings are keyword arguments. These are the defaults, and `hitl_agents.sb3.tuned` has what
    each shipped environment changes: `steps=100_000`, `copies=32`, `layers=[64, 64]`, `gamma=0.98`,
    `learning_rate=0.003`, `steps_per_update=32`, `batch_size=256`, `buffer_size=200_000`,
    `learning_starts=0`, `tau=0.03`, `n_steps=1`, `first_ent_coef=0.001`, `entropy_per_action=-1`
    and `log_std_init=-1.5`. `episode_steps` cuts training episodes short.
    """

    name = "sac"

    def __init__(self, env: AnyEnv, seed: int = 0, **settings: Any) -> None:
        super().__init__(env, seed, **settings)
        _start_at(self.model.actor.mu, 0.0)
        _start_at(self.model.actor.log_std, self.settings["log_std_init"])

    def _weights(self) -> tuple[dict[str, torch.Tensor], list[Any]]:
        (tensors, optimisers), model = super()._weights(), self.model
        tensors |= layers_named({"log_std": [model.actor.log_std]})
        tensors["log_ent_coef"] = model.log_ent_coef
        return tensors, [*optimisers, model.ent_coef_optimizer]

    def _make_model(self) -> SAC:
        return SAC(
            ent_coef=f"auto_{self.settings['first_ent_coef']}",
            target_entropy=self.settings["entropy_per_action"] * self.task.action_size,
            **self._arguments(),
        )


class TD3Agent(_Replaying):
    """Stable-Baselines3's twin delayed DDPG, which explores with Gaussian `noise`.

    `noise` is 0.15 by default. The other settings are `SACAgent`'s, without its last three. The
    actor also pays a small penalty where its tanh is flat.
    """

    name = "td3"

    def __init__(self, env: AnyEnv, seed: int = 0, **settings: Any) -> None:
        super().__init__(env, seed, **settings)
        for actor in (self.model.actor, self.model.actor_target):
            _start_at(actor.mu[-2], 0.0)
        self.model.actor.mu[-1].register_forward_pre_hook(_resist_saturation)

    def _weights(self) -> tuple[dict[str, torch.Tensor], list[Any]]:
        tensors, optimisers = super()._weights()
        return tensors | layers_named({"target_actor": self.model.actor_target.mu}), optimisers

    def _make_model(self) -> TD3:
        noise = self.settings["noise"]
        return TD3(
            action_noise=_BatchNoise(noise, (self.settings["copies"], self.task.action_size)),
            target_policy_noise=noise / 2,
            target_noise_clip=noise,
            **self._arguments(),
        )


def _start_at(layer: torch.nn.Linear, value: float) -> None:
    """Make a last layer give `value` everywhere, so that learning starts from the human alone."""
    torch.nn.init.zeros_(layer.weight)
    torch.nn.init.constant_(layer.bias, value)


def _resist_saturation(squashing: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
    """Add to the actor's loss 0.01·mean(½ max(|z| − 2, 0)²), where its action is tanh z.

    Early on, a full push is often best everywhere. Without this the actor follows that so far that
    tanh passes no gradient, and it never comes back.
    """
    (z,) = inputs
    if z.requires_grad:
        excess = (z - z.clamp(-_SATURATED, _SATURATED)).detach()
        z.register_hook(lambda gradient: gradient + _RESTORING * excess / len(excess))


class _BatchNoise(VectorizedActionNoise):
    """Noise for all copies in one draw, where the base class makes a call for each."""

    def __init__(self, std: float, shape: tuple[int, int]) -> None:
        super().__init__(NormalActionNoise(np.zeros(shape), np.full(shape, std)), shape[0])

    def __call__(self) -> Any:
        return self.base_noise()
