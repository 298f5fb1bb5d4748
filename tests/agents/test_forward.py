import gymnasium as gym
import numpy as np
import pytest
import torch
from hitl_agents.sb3.forward import Forward, forward_of
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3

import hitl_gym as hg

REACHABILITY = "hitl/Reachability-v0"


def model_of(kind, **options):
    small = {"buffer_size": 1} if kind in (SAC, TD3, DDPG) else {}
    model = kind("MlpPolicy", gym.make(REACHABILITY), seed=0, **small | options)
    for tensor in model.policy.parameters():
        torch.nn.init.normal_(tensor, std=tensor.shape[-1] ** -0.5)
    return model


def test_tanh_is_good_to_single_precision():
    layer = torch.nn.Linear(1, 1)
    torch.nn.init.ones_(layer.weight), torch.nn.init.zeros_(layer.bias)
    sizes = np.append(np.geomspace(1e-20, 1e30, 2000), np.linspace(0, 10, 20_000))
    x = np.append(sizes, -sizes).astype(np.float32)[:, None]
    np.testing.assert_allclose(Forward([layer, torch.nn.Tanh()]).predict(x), np.tanh(x), rtol=1e-6)


@pytest.mark.parametrize("kind", [A2C, DDPG, PPO, SAC, TD3])
@pytest.mark.parametrize("layers", [[], [7], [64, 33]])
def test_it_gives_a_models_own_actions(kind, layers, rng):
    model = model_of(kind, policy_kwargs={"net_arch": layers})
    observations = rng.normal(size=(1100, 5)).astype(np.float32)
    expected = model.predict(observations, deterministic=True)[0]
    np.testing.assert_allclose(forward_of(model).predict(observations), expected, atol=2e-6)


def test_an_unusual_model_acts_for_itself():
    hooked, patched = model_of(PPO), model_of(PPO)
    hooked.policy.action_net.register_forward_hook(lambda *_: None)
    patched.predict = lambda observations: np.zeros((len(observations), 2))
    other = model_of(PPO, policy_kwargs={"activation_fn": torch.nn.ELU})
    wider = PPO("MlpPolicy", gym.make("Pendulum-v1"))
    for model in (hooked, patched, other, wider, model_of(SAC, use_sde=True)):
        assert forward_of(model) is None
    agents = {"patched": patched, "usual": model_of(PPO)}
    results = hg.evaluate(REACHABILITY, agents, seeds=1, episodes=5, probes=0, workers=1)
    assert results.rows[-2]["gain"] == 0 != results.rows[-1]["gain"]


def test_a_model_of_another_environment_is_told_both_sizes():
    with pytest.raises(ValueError, match="of 5 numbers, but this environment's have 6"):
        Forward([torch.nn.Linear(5, 2)]).predict(np.zeros((3, 6)))


def test_a_models_own_file_is_not_called_damaged(tmp_path):
    model_of(PPO).save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match="is a Stable-Baselines3 file"):
        hg.evaluate("hitl/Reachability-v0", tmp_path / "model.zip")
