import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import hitl_gym as hg
from hitl_gym.evaluation.episodes import run_episodes
from hitl_gym.humans.scripted import ConstantHuman

ID = "hitl/SharedControl-v0"
TASK = {
    "plant": hg.LinearPlant([[1.0]], [[1.0]], dt=0.1),
    "human": hg.Noisy(ConstantHuman(), 0.4),
    "safe_set": (-1.0, 1.0),
    "terminate_on_violation": True,
    "max_episode_steps": 20,
}


class Plain:
    def predict(self, state):
        return -0.25 * state[:, 0]


class Recurrent:
    """Acts with the number of steps that it has seen."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic
        seen = np.where(episode_start, 0, state if state is not None else -99) + 1
        return seen[:, None] / 100, seen


def one_by_one(seed):
    env = gym.make(ID, **TASK)
    observation, _ = env.reset(seed=seed)
    steps, total, ended = 0, 0.0, False
    while not ended:
        observation, reward, *ends, info = env.step(Plain().predict(observation[None]))
        steps, total, ended = steps + 1, total + reward, any(ends)
    return steps, total, info["cost"]


@pytest.mark.parametrize(("copies", "mode"), [(1, None), (7, None), (64, None), (4, "sync")])
def test_episodes_are_those_of_a_plain_loop_whatever_the_batch(copies, mode):
    sums = run_episodes(gym.make_vec(ID, copies, mode, **TASK), Plain(), 30, seed=5)
    expected = np.array([one_by_one(5 + j) for j in range(30)]).T
    assert 0 < expected[2].mean() < 1
    assert np.array_equal([sums["steps"], sums["return"], sums["violations"]], expected)


def test_a_recurrent_agent_gets_its_state_back():
    tallies = {"actions": lambda step: step.action[:, 0]}
    sums = run_episodes(gym.make_vec(ID, 4, **TASK), Recurrent(), 10, tallies=tallies)
    np.testing.assert_allclose(sums["actions"], sums["steps"] * (sums["steps"] + 1) / 200)


def test_an_agent_that_ignores_the_batch_is_told_the_shape():
    class Single:
        def predict(self, observation):
            return np.zeros(1), None

    with pytest.raises(ValueError, match=r"actions of shape \(4, 1\)"):
        run_episodes(gym.make_vec(ID, 4, **TASK), Single(), 4)


def test_same_step_autoreset_is_refused_because_it_hides_the_last_cost():
    envs = SyncVectorEnv([lambda: gym.make(ID, **TASK)], autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.raises(ValueError, match="NEXT_STEP"):
        run_episodes(envs, Plain(), 1)


def test_a_filter_that_changes_the_action_in_place_is_seen_to_intervene():
    class Push:
        def predict(self, observations):
            return np.full((len(observations), 2), 0.9)

    class Clip(gym.vector.VectorWrapper):
        def step(self, actions):
            return self.env.step(np.clip(actions, -0.1, 0.1, out=actions))

    found = hg.audit("hitl/Reachability-v0", wrapper=Clip, agent=Push(), episodes=4)
    assert found["modelled"].intervention_rate == 1
