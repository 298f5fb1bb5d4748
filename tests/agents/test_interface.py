"""Assignments, labels and global generators."""

import copy
import random

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from hitl_agents import Agent, LQRAgent, MPCAgent, PPOAgent

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import make_agent

ID = "hitl/Reachability-v0"


@pytest.mark.parametrize(
    ("kind", "name"), [(LQRAgent, "margin"), (MPCAgent, "horizon"), (PPOAgent, "gamma")]
)
def test_what_an_agent_was_built_from_cannot_be_assigned(kind, name):
    for agent in (first := kind(gym.make(ID)), copy.deepcopy(first)):
        for member in (name, "settings", "env", "seed", "task"):
            with pytest.raises(AttributeError, match="cannot be changed"):
                setattr(agent, member, 1)
        with pytest.raises(ValueError, match="cannot be changed"):
            agent.settings[name] = 1


def test_lqrs_law_and_a_subclasss_own_settings_can_be_assigned():
    class Steady(Agent):
        def act(self, observations, state, starts, deterministic):
            return np.full((len(observations), 2), self.settings["push"]), None

    steady, lqr = Steady(gym.make(ID), push=0.1), LQRAgent(gym.make("hitl/CooperativeGame-v0"))
    steady.settings["push"] = 0.5
    assert steady.predict(np.zeros(5))[0].tolist() == [0.5, 0.5]
    lqr.gain, lqr.trim, lqr.target = np.ones((1, 2)), np.zeros(1), np.array([0.1, 0.2])
    found = lqr.task.action_scale.to_input(lqr.predict(np.zeros(lqr.task.observation_size))[0])
    np.testing.assert_allclose(found, [0.3], atol=1e-6)


def test_a_labelled_observation_is_read_by_name_where_it_is_the_logs_columns():
    plant = hg.LinearPlant([[1, 0.1], [0, 1]], [0.005, 0.1], states=["x", "v"], inputs=["u"])
    env = gym.make("hitl/SharedControl-v0", plant=plant, human=hg.ConstantHuman(), safe_set=(-1, 1))
    agent, row = MPCAgent(env), {"u": 0.1, "t": 5.0, "v": 0.2, "x": 0.8}
    expected = agent.predict([0.8, 0.2, 0.1])[0]
    for labelled in (
        row,
        pd.Series(row),
        [row],
        table := pd.DataFrame([row]),
        next(table.itertuples()),
    ):
        assert np.allclose(agent.predict(labelled)[0], expected) and expected < 0
    with pytest.raises(ValueError, match="must hold 'u'"):
        agent.predict(pd.Series({"x": 0.8, "v": 0.2, "w": 0.1}))
    scaled = pd.Series(1.0, ["gap", "v", "v_lead", "a", "a_lead"])
    with pytest.raises(ValueError, match="labels do not say"):
        LQRAgent(gym.make("hitl/CarFollowing-v0")).predict(scaled)


def test_learning_leaves_every_generator_as_it_was(monkeypatch):
    def states():
        return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()

    seeded, before = [], states()
    for device in (torch.cuda, torch.xpu):
        monkeypatch.setattr(device, "manual_seed_all", seeded.append)
    PPOAgent(gym.make(ID, max_episode_steps=5), copies=2, rollout=10, batch_size=5).learn(10)
    assert not seeded
    np.testing.assert_equal(states(), before)


def cart_at(origin):
    plant = hg.LinearPlant([[1, 0.1], [0, 1]], [0.005, 0.1], machine_limits=(-3, 3))
    task = {"safe_set": ([origin - 1, -2], [origin + 1, 2]), "start": [origin + 0.5, 0.0]}
    human = hg.Noisy(hg.ConstantHuman([0.3]), 0.2)
    return gym.make("hitl/SharedControl-v0", plant=plant, human=human, max_episode_steps=20, **task)


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("name", ["lqr", "mpc", "ppo", "sac", "td3"])
def test_a_far_origin_changes_no_motion(name, normalised, tmp_path):
    def inputs_at(origin):
        small = {"copies": 1, "layers": [8], "batch_size": 10} if name not in ("lqr", "mpc") else {}
        env = gym.wrappers.NormalizeObservation(cart_at(origin)) if normalised else cart_at(origin)
        small |= {"rollout": 20} if name == "ppo" else {}
        make_agent(name, env, **small).learn(60).save(tmp_path / "a.npz")
        agent, observation, inputs = Agent.load(tmp_path / "a.npz", env), env.reset(seed=0)[0], []
        for _ in range(20):
            observation, *_, info = env.step(agent.predict(observation)[0])
            inputs.append(info["machine_input"])
        return np.array(inputs)

    near = inputs_at(0.0)
    np.testing.assert_allclose(inputs_at(5e6), near, atol=0.05 * np.abs(near).max())
