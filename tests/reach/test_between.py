"""Risks of a spring that is sampled twice a period, so that its samples miss every peak."""

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg

RATE = np.pi / 0.1
SPRING = hg.LinearPlant.from_continuous(
    [[0, RATE], [-RATE, -1]], [0, RATE], human_limits=(-0.02, 0.02), machine_limits=(-0.1, 0.1)
)
WHITE = hg.Noisy(hg.ConstantHuman(), 0.01)
TASK = {"plant": SPRING, "human": WHITE, "safe_set": ([-1, -np.inf], [1, np.inf])}


def stated_and_counted(task, size=1500, **options):
    envs = gym.make_vec("hitl/SharedControl-v0", size, **task)
    envs = hg.ReachabilityMonitor(envs, 3, **options)
    speeds = np.linspace(0.8, 1.25, size)
    envs.reset(seed=0, options={"state": np.column_stack([0 * speeds, speeds])})
    steps = [envs.step(np.full((size, 1), 0.1))[-1] for _ in range(4)]
    assert max(np.abs(info["state"][:, 0]).max() for info in steps) < 0.5
    return steps[0]["risk"], np.max([info["cost"] for info in steps[1:]], axis=0)


@pytest.mark.parametrize("human", [WHITE, hg.FeedbackHuman([[0.0, 0.0]], noise=0.01)])
@pytest.mark.parametrize("changes", [{}, {"delay": 1}, {"state_limits": (-9, 9)}])
def test_sampled_risks_count_the_peaks(human, changes):
    task = TASK | {"human": human, "plant": SPRING.replace(**changes)}
    risk, left = stated_and_counted(task, samples=32)
    assert 0.2 < left.mean() < 0.8
    for part in np.array_split(np.argsort(risk), 5):
        assert risk[part].mean() == pytest.approx(left[part].mean(), abs=0.06)


def test_a_predictors_risk_counts_the_peaks(record):
    task = TASK | {"start": hg.Box([-0.3, -1.3], [0.3, 1.3])}
    risk, left = stated_and_counted(TASK, predictor=hg.fit_predictor(record(task, 30), horizon=3))
    assert risk[left > 0].mean() > 0.8 and risk[left == 0].mean() < 0.2
