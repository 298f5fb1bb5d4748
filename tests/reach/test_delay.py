"""Reachable sets and risks on a plant whose commands act late."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import hitl_gym as hg
from hitl_gym.evaluation.coverage.count import count_predictor

ID = "hitl/SharedControl-v0"
WALK = hg.LinearPlant([[1.0]], [1.0], machine_limits=(-1, 1), delay=2)
CART = hg.LinearPlant(
    [[1, 0.1], [0, 0.9]], [0, 0.1], human_limits=(-3, 3), machine_limits=(-1, 1), delay=5
)
WHITE = hg.Noisy(hg.ConstantHuman(), 1.0)


def path_under(plant, x, human, machine):
    """From the inputs as they act."""
    states = [np.array(x, float)]
    for u, v in zip(human, machine, strict=True):
        states.append(plant.A @ states[-1] + plant.B_human @ [u] + plant.B_machine @ [v])
    return np.array(states[1:])


@pytest.mark.parametrize("past", [[], [2.0], [9.0, -1.0, 2.0]])
@pytest.mark.parametrize("stops", [None, (-50, 50)])
def test_the_worst_case_is_the_hull_of_all_extreme_commands(past, stops):
    plant = CART.replace(delay=2, state_limits=stops)
    sets = hg.worst_case_sets(plant, [1, 1], 4, machine=0.5, past_inputs=past, past_machine=[-1.0])
    choices = [(-3, 3)] * (2 - len(past)) + [(u,) for u in past[-2:]] + [(-3, 3)] * 2
    paths = [path_under(plant, [1, 1], u, [0, -1, 0.5, 0.5]) for u in itertools.product(*choices)]
    directions = np.random.default_rng(0).normal(size=(9, 2))
    for k, found in enumerate(sets):
        exact = (np.array(paths)[:, k] @ directions.T).max(axis=0)
        assert found.support(directions) == pytest.approx(exact)


def test_propagation_carries_the_commands_on_their_way():
    tube = hg.propagate(WALK, WHITE, [0], 5.0, 4, past_inputs=[3], machine=1, past_machine=[-1, 0])
    centers, variances = (
        [getattr(tube.at(k), name).item() for k in range(1, 5)]
        for name in ("center", "covariances")
    )
    assert centers == pytest.approx([-1, 2, 3, 4], abs=0.08)
    assert variances == pytest.approx([1, 1, 2, 3], rel=0.1)


@pytest.mark.parametrize("human", [WHITE, hg.FeedbackHuman([[0.0]], noise=1.0)])
def test_the_monitors_risk_is_exact_for_a_late_random_walk(human):
    envs = gym.make_vec(ID, 20, plant=WALK, human=human, safe_set=(-np.inf, 2))
    envs = hg.ReachabilityMonitor(envs, 3, samples=4000)
    envs.reset(seed=0)
    first, second = (envs.step(np.full((20, 1), action))[-1] for action in (1.0, -0.5))
    next_two = np.cumsum([i["human_input"] + i["machine_input"] for i in (first, second)], axis=0)
    exact = np.where(next_two.max(axis=0) > 2, 1.0, stats.norm.sf(2.5 - next_two[1]))[:, 0]
    assert second["risk"] == pytest.approx(exact, abs=0.03) and 0 < (exact == 1).sum() < 20


def test_limits_decide_the_risk_only_once_the_commands_act():
    task = {"plant": WALK.replace(human_limits=(0.9, 1)), "safe_set": (-9, 1.5)}
    env = gym.make(ID, **task, human=hg.FeedbackHuman([[0.0]], noise=1.0))
    assert [hg.ReachabilityMonitor(env, k).reset(seed=0)[1]["risk"] for k in (3, 4)] == [0, 1]


@pytest.mark.long
def test_a_predictor_knows_the_steps_that_are_already_commanded(record, tmp_path):
    task = {"plant": CART, "human": hg.FeedbackHuman([[0.5, 0.5]], noise=1.0), "safe_set": (-1, 1)}
    hg.fit_predictor(record(task, 40), horizon=7).save(tmp_path / "late.npz")
    predictor, fresh = hg.load_predictor(tmp_path / "late.npz"), record(task, 60, seed=1000)
    assert 0.93 < count_predictor(predictor, fresh).path.share < 0.985

    env = hg.ReachabilityMonitor(gym.make(ID, **task), predictor=predictor)
    env.reset(seed=0)
    for _ in range(12):
        info = env.step([0.0])[-1]
    tube, status = env.tube(), info["risk_status"]
    pushed = [env.step([1.0])[-1]["state"] for _ in range(5)]
    assert status == hg.Status.OK and tube.at(5).volume() < 1e-4 * tube.at(7).volume()
    assert tube.at(5).center == pytest.approx(pushed[-1], abs=1e-3)
    tube = env.tube()
    assert tube.at(5).contains([env.step([0.0])[-1]["state"] for _ in range(5)][-1])
    with pytest.raises(ValueError, match="fitted with delay=5"):
        other = gym.make(ID, **task | {"plant": CART.replace(delay=0)})
        hg.ReachabilityMonitor(other, predictor=predictor)
