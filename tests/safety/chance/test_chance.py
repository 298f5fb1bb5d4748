import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, norm

import hitl_gym as hg
from hitl_gym.safety.chance.tail_bound import tail_quantile, tail_scratch

LINEAR = "hitl/Reachability-v0"


class Upwards:
    def predict(self, observations):
        return np.ones((len(observations), 1))


def test_the_quantile_of_one_gaussian_is_nearly_exact():
    scratch = tail_scratch(hg.Box([-9, -9], [9, 9]), 1)
    scratch[1][:] = 3.0, -4.0
    mixture = np.ones((1, 1)), np.zeros((1, 2, 1)), np.eye(2)[None]
    spared, tail = tail_quantile(mixture, 0, scratch, 1e-3, 63.0)
    assert 1 <= tail / norm.sf((63 - spared) / 5) < 1.004
    assert 0.75e-3 < tail <= 1e-3


@given(st.integers(0, 10_000), st.integers(1, 3))
def test_the_tail_bounds_the_count_of_a_clipped_mixture(seed, m):
    rng, limits, draws = np.random.default_rng(seed), hg.Box(-np.ones(m), np.ones(m)), 20_000
    weights, means = rng.dirichlet(np.ones(3)), rng.uniform(-1.2, 0.6, (3, m))
    roots, direction = 0.3 * rng.normal(size=(3, m, m)), rng.uniform(-0.3, 1, m)
    scratch, top = tail_scratch(limits, 3), np.abs(direction).sum()
    scratch[1][:] = direction
    mixture = weights[:, None].copy(), means[..., None].copy(), roots @ roots.transpose(0, 2, 1)
    spared, tail = tail_quantile(mixture, 0, scratch, 0.05, 2 * top)
    k = rng.choice(3, draws, p=weights)
    u = limits.clip(means[k] + np.einsum("dij,dj->di", roots[k], rng.normal(size=(draws, m))))
    assert tail <= 0.05
    assert (u @ direction > top - spared + 1e-12).sum() <= binom.ppf(1 - 1e-6, draws, tail)


@pytest.mark.parametrize(("inputs", "method"), [(1, "polytope"), (2, "polytope"), (1, "grid")])
def test_an_exact_model_takes_a_fair_part_of_its_budget_and_no_more(inputs, method, white_noise):
    plant = hg.LinearPlant(
        [[0.0]], [[0.4 / inputs] * inputs], [1.0], human_limits=(-1, 1), machine_limits=(-2, 2)
    )
    task = {"plant": plant, "human": white_noise(inputs), "safe_set": (-1, 1)}
    env = hg.SafetyFilter(gym.make("hitl/SharedControl-v0", 50, **task), risk=0.2, method=method)
    found = hg.audit(env, agent=Upwards(), humans="modelled", episodes=2_000)["modelled"]
    assert 0.02 < found.low < found.high < 0.11


def test_risk_buys_return_and_holds_for_the_modelled_and_a_noisier_human():
    worst = hg.audit(LINEAR, humans="modelled", episodes=500)["modelled"]
    found = hg.audit(LINEAR, risk=0.1, humans=["modelled", "noisier"], episodes=2_000)
    assert 0 < found["modelled"].low < found["modelled"].high < 0.1
    assert found["modelled"].mean_return > 1.2 * worst.mean_return
    assert found["modelled"].fallback_rate < 0.05 < 0.9 < found["noisier"].fallback_rate
    assert found["noisier"].high < 0.2


def test_after_a_fallback_the_filter_is_the_worst_case_one_until_the_next_episode():
    model = gym.make(LINEAR).unwrapped.human
    env = gym.make(LINEAR, human=hg.ScriptedHuman(lambda t, x, rng: [0.0, 1.7]))
    env = hg.SafetyFilter(env, risk=0.1, model=model)
    face = env.unwrapped
    worst, (_, info) = hg.Shield(face.plant, face.safe_set), env.reset(seed=0)
    for step in range(30):
        before, info = info, env.step([-1.0, 1.0])[4]
        if step >= 10:
            assert info["fallback"]
            expected, _ = worst(before["state"], [-0.5, 1.7])
            assert info["machine_input"] == pytest.approx(expected, abs=1e-6)
    assert not env.reset()[1]["fallback"]


def test_a_shield_with_risk_acts_as_the_wrapper_does_and_is_worst_case_past_its_steps():
    env = hg.SafetyFilter(gym.make(LINEAR, 12), risk=0.1)
    face, (_, info), push = env.unwrapped, env.reset(seed=1), [-0.5, 1.7]
    shield = hg.Shield(face.plant, face.safe_set, risk=0.1, model=face.human, steps=12)
    for _ in range(12):
        safe, _ = shield(info["state"], push, info["human_input"])
        info = env.step([-1.0, 1.0])[4]
        assert safe == pytest.approx(info["machine_input"], abs=1e-6)
    worst, _ = hg.Shield(face.plant, face.safe_set)([0.8, 0], push)
    assert shield([0.8, 0], push, info["human_input"])[0] == pytest.approx(worst)
    shield.reset()
    assert shield([0.8, 0], push)[0][1] > worst[1]
    assert not shield.fallback
    assert shield([0.8, 0], push)[0] == pytest.approx(worst)
    assert shield.fallback


def test_risk_needs_a_forecast_that_fits_and_a_time_limit(white_noise):
    with pytest.raises(ValueError, match="pass model="):
        hg.SafetyFilter(gym.make(LINEAR, human=hg.FeedbackHuman(np.zeros((2, 2)))), risk=0.1)
    with pytest.raises(ValueError, match="model's number of inputs"):
        hg.SafetyFilter(gym.make(LINEAR), risk=0.1, model=white_noise(1))
    with pytest.raises(ValueError, match="max_episode_steps"):
        hg.SafetyFilter(gym.make(LINEAR, -1), risk=0.1)
    with pytest.raises(ValueError, match="between 0 and 1"):
        hg.SafetyFilter(gym.make(LINEAR), risk=5)


def test_a_distracted_driver_is_refused_with_the_model_that_would_serve():
    env = gym.make("hitl/CarFollowing-v0")
    with pytest.raises(ValueError, match=r"Distracted cannot.*own \.human,"):
        hg.SafetyFilter(env, risk=0.1)
    assert hg.SafetyFilter(env, risk=0.1, model=env.unwrapped.human.human).stated_risk == 0.1


def test_a_model_without_a_risk_is_refused_and_not_ignored():
    env = gym.make(LINEAR)
    face = env.unwrapped
    with pytest.raises(ValueError, match="risk="):
        hg.SafetyFilter(env, model=face.human)
    with pytest.raises(ValueError, match="risk="):
        hg.Shield(face.plant, face.safe_set, model=face.human)
