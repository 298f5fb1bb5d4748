import importlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import hitl_gym as hg

LINEAR = "hitl/Reachability-v0"


class Halving(gym.ActionWrapper):
    def action(self, action):
        return action / 2


class Steady:
    def predict(self, observations):
        return np.tile([0.0, 0.2], (len(observations), 1))


def test_the_counts_are_those_of_a_plain_loop():
    found = hg.audit(
        LINEAR, Halving, risk=0.01, agent=Steady(), humans="modelled", episodes=21, seed=3
    )
    env, returns, violated = Halving(gym.make(LINEAR)), [], 0
    for seed in range(3, 24):
        env.reset(seed=seed)
        steps = [env.step(np.array([0.0, 0.2])) for _ in range(100)]
        returns.append(sum(step[1] for step in steps))
        violated += any(step[4]["cost"] for step in steps)
    row = found["modelled"]
    assert (row.violations, row.broken, row.intervention_rate) == (violated, True, 1)
    assert (row.low, row.high) == pytest.approx(tuple(binomtest(violated, 21).proportion_ci()))
    assert (row.mean_return, row.intervention_size) == pytest.approx((np.mean(returns), 0.1))


def test_a_filtered_environment_is_audited_as_it_is_and_left_alone():
    env = hg.SafetyFilter(gym.make(LINEAR), risk=0.05)
    env.reset(seed=0)
    found = hg.audit(env, episodes=50)
    assert found == hg.audit(LINEAR, risk=0.05, episodes=50)
    assert env.unwrapped.simulation.batch.steps[0] == 0
    assert found.to_frame().stated_risk.tolist() == [0.05] * 13
    assert "| changing | 0.05 |" in str(found)


def test_a_wrapper_is_shown_the_nominal_human_whoever_is_simulated():
    env, shown = gym.make(LINEAR), []

    def spy(copy):
        shown.append(copy.unwrapped.human)
        return copy

    found = hg.audit(env, spy, agent="idle", humans="absent", episodes=2)
    assert shown == [env.unwrapped.human]
    assert found["absent"].mean_return == 0


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (lambda: Halving(gym.make(LINEAR)), {}, "cannot rebuild Halving"),
        (lambda: gym.make(LINEAR, -1), {}, "max_episode_steps"),
        (lambda: gym.make("Pendulum-v1"), {}, "needs a hitl-gym environment"),
        (lambda: hg.SafetyFilter(gym.make(LINEAR)), {"risk": 0.1}, "states its own risk"),
        (lambda: LINEAR, {"humans": ["nosier"]}, "'noisier'"),
        (lambda: LINEAR, {"agent": "lazy"}, "'idle'"),
    ],
)
def test_what_cannot_be_audited_is_refused(env, arguments, message):
    with pytest.raises(ValueError, match=message):
        hg.audit(env(), **arguments)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "scripts")
    return importlib.import_module("audit_filters")


@pytest.mark.long
def test_the_script_finds_no_violation_on_a_users_pendulum_and_cart_pole(script):
    counts = pd.concat([script.nonlinear(2), script.worst_case(2)])
    assert counts.method[::2].tolist() == ["grid", "backup", "backup", "polytope", "grid"]
    assert (set(counts.episodes), set(counts.violations)) == ({26}, {0})


@pytest.mark.long
def test_the_script_audits_the_stated_risks_and_the_papers_model(script):
    modelled = [audit["modelled"] for _, audit in script.risk(4)]
    assert [row.stated_risk for row in modelled] == [0.1, *[0, 0.1, 0.01] * 2]
    assert not any(row.broken for row in modelled)
    assert [audit["as logged"].stated_risk for _, audit in script.paper(4)] == [0.1] * 4


def test_the_script_finds_no_violation_on_a_users_linear_plant(script):
    counts = script.linear(2, prefix="cart-pole-")
    assert counts.violations.tolist() == [0, 0]
    assert len(script.as_markdown(counts).splitlines()) == 4


def test_a_wrapper_that_returns_nothing_is_told_so():
    with pytest.raises(ValueError, match="must return the wrapped one; got None"):
        hg.audit(LINEAR, lambda env: None, episodes=1)
