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
    for labelled in (row, pd.Series(row), pd.DataFrame([row, row])):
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
