import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hitl_agents import LQRAgent
from scipy import stats

import hitl_gym as hg

ID = "hitl/SharedControl-v0"
WALK = hg.LinearPlant([[1.0]], [1.0], machine_limits=(-9, 9))
TASK = {"plant": WALK, "human": hg.Noisy(hg.ConstantHuman(), 1.0), "safe_set": (-np.inf, 2)}


class Linear:
    def __init__(self, gain, offset=0.0):
        self.gain, self.offset = np.array(gain), offset

    def predict(self, observations):
        return (observations[:, : len(self.gain)] @ self.gain + self.offset).clip(-1, 1)


class Counting:
    """Pushes by 1 from its fourth step on, which only its memory tells."""

    def predict(self, observations, state=None, episode_start=None):
        seen = np.zeros((1, len(observations))) if state is None else state[0] * ~episode_start
        return (seen[0] >= 3) / 9, (seen + 1, None)


@pytest.mark.parametrize("policy", [Linear([[-1 / 9]]), lambda observation: -observation[0] / 9])
def test_a_policy_that_cancels_the_state_leaves_independent_steps(policy):
    env = hg.ReachabilityMonitor(gym.make(ID, **TASK), 4, samples=4000, policy=policy)
    risk = env.reset(seed=0, options={"state": [1.9]})[1]["risk"]
    assert risk == pytest.approx(1 - stats.norm.cdf(2) ** 4, abs=0.015)
    assert env.paths()[:, 1:].std() == pytest.approx(1, abs=0.03)
    assert (env.paths()[:, 1:] > 2).any(axis=(1, 2)).mean() == risk


def test_behind_the_default_filter_nothing_can_happen():
    env = hg.SafetyFilter(gym.make("hitl/Reachability-v0"))
    env = hg.ReachabilityMonitor(hg.ReachabilityMonitor(env), policy=Linear(np.zeros((1, 2)), 1.0))
    env.reset(seed=0)
    assert [env.step([1, 1])[-1]["risk"] for _ in range(20)] == [0] * 20
    assert env.env.step([1, 1])[-1]["risk"] > 0.3


def late():
    plant = WALK.replace(delay=2)
    return partial(gym.make_vec, ID, **TASK | {"plant": plant}), Linear([[-0.3 / 9]]), {}


def budgeted():
    def make(size):
        envs = gym.make_vec("hitl/Reachability-v0", size, max_episode_steps=14)
        return hg.BarrierObservation(hg.SafetyFilter(envs, risk=0.9))

    return make, Linear([[-0.01, 0.0]], [1.0, 0.0]), {}


def believing():
    make = partial(gym.make_vec, "hitl/HiddenGoal-v0")
    gain = np.zeros((11, 2))
    gain[6:8] = [[0.0, 5.0], [5.0, 0.0]]  # on the belief in two of the goals
    return make, Linear(gain), {"horizon": 20}


def modelled():
    human = hg.Lagged(hg.Noisy(hg.ConstantHuman(), 1.5), 0.3)
    return partial(gym.make_vec, ID, **TASK | {"human": human}), Linear([[-0.02]]), {"model": human}


@pytest.mark.parametrize("case", [late, budgeted, believing, modelled])
def test_the_risk_under_a_policy_is_the_counted_one(case):
    make, policy, options = case()
    envs = hg.ReachabilityMonitor(make(1200), samples=32, policy=policy, **options)
    envs.wanted = False
    observations = envs.reset(seed=0)[0]
    risks, costs = [], []
    for step in range(4 + envs.horizon):
        envs.wanted = step == 3
        observations, *_, info = envs.step(policy.predict(observations))
        risks.append(info["risk"])
        costs.append(info["cost"])
    risk, left = risks[3], np.max(costs[4:], axis=0)
    assert 0.05 < left.mean() < 0.9
    for part in np.array_split(np.argsort(risk, kind="stable"), 3):
        assert left[part].mean() == pytest.approx(risk[part].mean(), abs=0.07)


def test_an_agent_brings_the_wrappers_that_it_was_made_under():
    env = gym.make("hitl/Reachability-v0")
    scaled = gym.wrappers.RescaleAction(env, np.float32(0), np.float32(10))
    futures = []
    for agent in (LQRAgent(env).learn(), LQRAgent(scaled).learn()):
        monitor = hg.ReachabilityMonitor(env, policy=agent)
        monitor.reset(seed=0)
        futures.append(monitor.paths())
    np.testing.assert_array_equal(*futures)
    with pytest.raises(ValueError, match=r"has \['BarrierObservation'\] inside"):
        hg.ReachabilityMonitor(hg.BarrierObservation(env), policy=agent)


def test_futures_start_with_the_policys_memory_and_stop_with_the_episode():
    task = TASK | {"human": hg.ConstantHuman(), "safe_set": (-9, 1.5), "max_episode_steps": 6}
    envs = hg.ReachabilityMonitor(gym.make_vec(ID, 2, **task), 2, samples=1, policy=Counting())
    envs.reset(seed=0)
    envs.step(np.zeros((2, 1)))
    envs = copy.deepcopy(envs)
    envs.reset(options={"reset_mask": np.array([False, True])})
    risks = [envs.step(np.zeros((2, 1)))[-1]["risk"].tolist() for _ in range(5)]
    assert risks == [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("wrap", "options", "message"),
    [
        (gym.Wrapper, {}, "cannot rebuild Wrapper"),
        (hg.BarrierObservation, {"in_observation": True}, "its own risk"),
        (hg.BarrierObservation, {"policy": "lqr"}, "function of the observation"),
        (hg.BarrierObservation, {"policy": lambda x: [0.0]}, r"actions of shape \(2, 2\)"),
    ],
)
def test_a_policy_that_cannot_be_followed_is_refused(wrap, options, message):
    env = wrap(gym.make("hitl/Reachability-v0"))
    with pytest.raises(ValueError, match=message):
        hg.ReachabilityMonitor(env, **{"policy": lambda x: [0.0, 0.0]} | options)


STABLE = hg.LinearPlant([[0.8]], [1.0], machine_limits=(-1, 1), human_limits=(-3, 3))
SLOPPY = {
    "plant": STABLE.replace(delay=2).with_errors(state_error=0.3, gain_error=0.3),
    "human": hg.Noisy(hg.ConstantHuman([0.4]), 0.05),
    "safe_set": (-9, 2),
}


@pytest.mark.parametrize("policy", [None, Linear([[-0.02]])])
@pytest.mark.parametrize("moment", [0, 12])
def test_the_risk_is_the_counted_one_under_delay_sensor_error_and_gain_error(policy, moment):
    envs = gym.make_vec(ID, 1500, **SLOPPY, start=hg.Box([1.0], [3.0]))
    envs = hg.ReachabilityMonitor(envs, 4, samples=32, policy=policy)
    act = (policy or Linear([[0.0]])).predict
    envs.wanted = moment == 0
    observations, info = envs.reset(seed=0)
    for step in range(moment):
        envs.wanted = step == moment - 1
        observations, *_, info = envs.step(act(observations))
    risk, left, envs.wanted = info["risk"], np.zeros(1500), False
    for _ in range(4):
        observations, *_, info = envs.step(act(observations))
        left = np.maximum(left, info["cost"])
    assert 0.15 < left.mean() < 0.85 and (abs(risk - 0.5) < 0.4).mean() > 0.1
    for part in np.array_split(np.argsort(risk, kind="stable"), 6):
        assert left[part].mean() == pytest.approx(risk[part].mean(), abs=0.08)


@pytest.mark.parametrize("policy", [None, Linear([[0.0]])])
def test_futures_know_the_measurement_and_nothing_of_the_true_hardware(policy):
    def futures(error, **more):
        hardware = hg.Hardware(hg.ConstantHuman([error]), **more)
        env = hg.ReachabilityMonitor(gym.make(ID, **SLOPPY, hardware=hardware), policy=policy)
        env.reset(seed=0, options={"state": [1 - error]})
        return env.paths()

    np.testing.assert_array_equal(futures(0.25, gain=1.3), futures(-0.25, gain=0.7, delay=0))
    assert np.ptp(futures(0.0)[:, 0]) == pytest.approx(0.6, abs=0.03)


def test_behind_a_filter_nothing_can_happen_on_such_a_plant_either():
    task = SLOPPY | {"human": hg.Noisy(hg.ConstantHuman([0.4]), 0.5), "sharing": "residual"}
    task["plant"] = STABLE.replace(delay=1).with_errors(state_error=0.1, gain_error=0.1)
    envs = hg.SafetyFilter(gym.make_vec(ID, 8, **task))
    envs = hg.ReachabilityMonitor(envs, samples=32, policy=Linear([[0.0]]))
    envs.reset(seed=0)
    infos = [envs.step(np.zeros((8, 1)))[-1] for _ in range(40)]
    assert not np.any([info["risk"] for info in infos])
    assert np.max([info["state"] for info in infos]) > 1.2
