"""Agents on plants whose commands act late."""

from dataclasses import replace

import control
import gymnasium as gym
import numpy as np
import pytest
from hitl_agents import Agent, GoalAgent, LQRAgent, MPCAgent

import hitl_gym as hg
from hitl_gym.envs.single import SharedControlEnv
from hitl_gym.envs.vector import SharedControlVectorEnv
from hitl_gym.evaluation.episodes import run_episodes

SHOWN = {"pending_human": 1.0, "pending_machine": 1.0}
CART = hg.LinearPlant(
    [[1, 0.1], [0, 1]], [0.005, 0.1], human_limits=(-1, 1), machine_limits=(-3, 3)
)


def scenario_of(plant, safe_set=(-100, 100), human=None, **arguments):
    given = {"plant": plant, "human": human or hg.ConstantHuman(), "safe_set": safe_set}
    scenario = gym.make("hitl/SharedControl-v0", **given, **arguments).unwrapped.scenario
    return replace(scenario, observation=scenario.observation | (SHOWN if plant.delay else {}))


@pytest.mark.parametrize("delay", [1, 3])
def test_lqr_is_the_riccati_law_of_the_plant_with_its_queues(delay, rng, tmp_path):
    A, Bh, Bm = rng.normal(size=(3, 3)) / 2, rng.normal(size=(3, 1)), rng.normal(size=(3, 2))
    plant = hg.LinearPlant(A, Bh, Bm, machine_limits=(-1000, 1000), delay=delay)
    scenario = scenario_of(plant, reward=hg.QuadraticReward(state=1.0, machine=0.1))
    LQRAgent(SharedControlEnv(scenario)).save(tmp_path / "a.npz")
    size, queue = 3 + 3 * delay, 3 + delay
    whole, entry = np.zeros((size, size)), np.eye(size)[:, -2:]
    whole[:3, :3], whole[:3, 3:4], whole[:3, queue : queue + 2] = A, Bh, Bm
    whole[3:queue, 3:queue], whole[queue:, queue:] = np.eye(delay, k=1), np.eye(2 * delay, k=2)
    gain = control.dlqr(whole, entry, np.diag(np.arange(size) < 3) * 1.0, 0.1 * np.eye(2))[0]
    states = rng.normal(size=(5, size))
    found = Agent.load(tmp_path / "a.npz").predict(np.insert(states, 3, 0.0, axis=1))[0]
    np.testing.assert_allclose(1000 * found, -states @ gain.T, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("linear", [True, False])
def test_mpc_plans_as_it_would_from_where_the_pending_commands_lead(linear, rng):
    def plant(delay):
        if linear:
            return CART.replace(delay=delay)
        limits = {"machine_limits": (-3, 3), "delay": delay}
        return hg.ControlAffinePlant(
            lambda x: (x[1], -(x[0] ** 3)), [0, 1], states=2, dt=0.1, **limits
        )

    arguments = {"safe_set": (-1, 1), "reward": hg.QuadraticReward(state=1.0, machine=0.1)}
    late, prompt = (SharedControlEnv(scenario_of(plant(d), **arguments)) for d in (2, 0))
    seen = rng.uniform(-0.8, 0.8, (20, 7))
    x = seen[:, :2]
    for k in range(2):
        x = prompt.plant.step(x, seen[:, [3 + k]], seen[:, [5 + k]])
    expected = MPCAgent(prompt).predict(np.column_stack([x, seen[:, 2]]))[0]
    np.testing.assert_allclose(MPCAgent(late).predict(seen)[0], expected, atol=1e-5)


@pytest.mark.parametrize("kind", [LQRAgent, MPCAgent])
def test_a_cart_with_a_long_delay_is_held_against_a_steady_push(kind):
    scenario = scenario_of(CART.replace(delay=6), ([-1, -2], [1, 2]), hg.ConstantHuman([0.8]))
    envs = SharedControlVectorEnv(scenario, 1, 200)
    assert not run_episodes(envs, kind(envs), 1)["violations"].any()


def test_the_goal_agent_acts_on_the_state_to_come(rng):
    scenario = gym.make("hitl/HiddenGoal-v0").unwrapped.scenario
    plant, prompt = scenario.plant, GoalAgent(SharedControlEnv(scenario))
    late = replace(scenario, plant=plant.replace(delay=1), observation=scenario.observation | SHOWN)
    late = replace(late, human=hg.ConstantHuman())
    seen = 0.1 * rng.normal(size=(4, prompt.task.observation_size))
    human, machine = 0.1 * rng.normal(size=(2, 4, plant.n_human))
    found = GoalAgent(SharedControlEnv(late)).predict(np.hstack([seen, human, machine]))[0]
    scale = scenario.observation["state"]
    seen[:, : plant.n_states] = scale * plant.step(prompt.task.read(seen), human, machine)
    np.testing.assert_allclose(found, prompt.predict(seen)[0], atol=1e-6)


@pytest.mark.parametrize("kind", [LQRAgent, MPCAgent])
def test_an_observation_without_the_pending_commands_is_refused(kind):
    scenario = replace(scenario_of(CART.replace(delay=1)), observation={"state": 1.0})
    with pytest.raises(ValueError, match="add 'pending_human' and 'pending_machine'"):
        kind(SharedControlEnv(scenario))
