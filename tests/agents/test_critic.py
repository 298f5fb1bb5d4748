import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from hitl_agents import CriticAgent

import hitl_gym as hg
from hitl_gym.humans.scripted import ConstantHuman

GAME = "hitl/CooperativeGame-v0"


def run(agent, **arguments):
    """The starts, costs and violations of 64 first episodes."""
    env = gym.make_vec(GAME, 64, **arguments)
    observations, info = env.reset(seed=5)
    starts, (costs, violated) = info["state"], np.zeros((2, 64))
    for _ in range(200):
        observations, rewards, *_, info = env.step(agent.predict(observations)[0])
        costs, violated = costs - rewards * (violated == 0), violated + info["cost"]
    return starts, costs, violated > 0


@pytest.fixture(scope="module")
def agent():
    return CriticAgent(gym.make(GAME)).learn()


def test_beside_the_default_human_the_agent_pays_the_optimum(agent):
    starts, costs, violated = run(agent)
    assert agent.status == "converged" and not violated.any()
    assert costs.sum() == pytest.approx(agent.critic.value(starts.copy()).sum(), rel=0.01)


@pytest.mark.parametrize("push", [-5.0, 5.0])
def test_the_agent_keeps_the_box_against_a_human_at_full_force(agent, push):
    assert not run(agent, human=ConstantHuman([push]))[2].any()


@pytest.mark.parametrize(("critic", "options"), [("grid", {"nodes": 129}), ("paper", {})])
def test_learning_beside_an_absent_human_lowers_the_cost_and_is_saved(critic, options, tmp_path):
    absent = {"human": ConstantHuman()}
    agent = CriticAgent(gym.make_vec(GAME, 8, **absent), critic=critic, **options).learn()
    before = run(agent, **absent)[1].mean()
    _, after, violated = run(agent.learn(4000), **absent)
    assert after.mean() < 0.97 * before and not violated.any()
    assert agent.history[-1]["steps"] >= 4000 and agent.history[-1]["episodes"] >= 8
    agent.save(tmp_path / "agent.npz")
    loaded, seen = CriticAgent.load(tmp_path / "agent.npz", agent.env), agent.env.reset(seed=1)[0]
    np.testing.assert_array_equal(loaded.predict(seen)[0], agent.predict(seen)[0])


def test_a_saved_agent_loads_without_its_environment_and_learns_on(agent, tmp_path):
    agent.save(tmp_path / "agent.npz")
    loaded = CriticAgent.load(tmp_path / "agent.npz")
    np.testing.assert_array_equal(loaded.critic.factor, agent.critic.factor)
    assert loaded.learn(210).history[-1]["episodes"] == 1


def test_a_neural_agent_with_a_region_is_saved_with_the_name_of_its_critic(tmp_path):
    env, region = gym.make("hitl/Multirotor-v0"), hg.Box([-0.2] * 6, [0.2] * 6)
    with pytest.warns(UserWarning, match="not_converged"):
        agent = CriticAgent(env, region=region, rounds=1, width=1, warm_start=False).learn()
    agent.save(tmp_path / "agent.npz")
    loaded, seen = CriticAgent.load(tmp_path / "agent.npz"), env.reset(seed=0)[0]
    assert loaded.settings["critic"] == "neural"
    np.testing.assert_array_equal(loaded.predict(seen)[0], agent.predict(seen)[0])


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
def test_learning_online_counts_each_episode_behind_a_filter(mode):
    envs = hg.SafetyFilter(gym.make_vec(GAME, 4, max_episode_steps=10, autoreset_mode=mode))
    last = CriticAgent(envs, nodes=33).learn(120).history[-1]
    assert (last["steps"], last["episodes"], last["violations"]) == (120, 12, 0)


def test_an_environment_without_a_game_is_refused():
    with pytest.raises(ValueError, match="has no game"):
        CriticAgent(gym.make("hitl/Reachability-v0"))


def test_a_diverging_critic_is_an_error():
    plant = hg.LinearPlant([[1.1, 0], [0, 0.5]], [0, 1])
    env = gym.make(GAME, plant=plant, safe_set=None, human=ConstantHuman())
    with pytest.raises(ValueError, match="diverged"):
        CriticAgent(env).learn()
