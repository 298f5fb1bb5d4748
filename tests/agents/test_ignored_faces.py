"""LQR and MPC keep clear of faces that the reward ignores, and chase nothing."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hitl_agents import Agent, LQRAgent, MPCAgent, NoInputAgent
from hitl_agents.local_model import best_steady_state
from hitl_agents.regulator import Regulator
from hitl_agents.soft_faces import SoftFaces
from scipy.optimize import nnls

import hitl_gym as hg
from hitl_gym.evaluation.episodes import run_episodes

OWN, INF = "hitl/SharedControl-v0", np.inf
GAP = hg.Box([2.5, -INF, -INF], [INF] * 3)
A = np.array([[1, -0.1, 0.1], [0, 1, 0], [0, 0, 1]])


def following(safe_set=GAP, noise=0.0, seed=0, **arguments):
    """`noise` is in every coefficient, as it is in an identified plant."""
    errors = noise * np.random.default_rng(seed).normal(size=(3, 4)) * [0.1, 1, 1, 1]
    limits = {"human_limits": (-2, 3), "machine_limits": (-4, 3)}
    limits["state_range"] = ([5, 10, 10], [80, 30, 30])
    plant = hg.LinearPlant(A + errors[:, :3], [-0.005, 0.1, 0] + errors[:, 3], **limits)
    given = {"human": hg.ConstantHuman(), "start": [35.0, 20, 20]} | arguments
    return gym.make(OWN, plant=plant, safe_set=safe_set, **given)


@pytest.mark.parametrize("kind", [LQRAgent, MPCAgent])
@pytest.mark.parametrize("safe_set", [GAP, hg.Box([2.5, 0, -INF], [200, 45, INF])])
@pytest.mark.parametrize(("noise", "seed"), [(0, 0), *[(1e-6, k) for k in range(3)], (3e-5, 3)])
def test_no_gap_or_speed_is_chased_but_closing_in_is_resisted(kind, safe_set, noise, seed):
    agent = kind(following(safe_set, noise, seed))
    steady = [[20, 20, 20, 0], [100, 20, 20, 0], [35, 25, 25, 0], [50, 15, 15, 0], [30, 20, 21, 0]]
    np.testing.assert_allclose(agent.predict(steady)[0], 0, atol=5e-3)
    assert agent.predict([25, 26, 20, 0])[0] < -0.2


@pytest.mark.parametrize("kind", [LQRAgent, MPCAgent])
@pytest.mark.parametrize("noise", [0, 1e-5])
def test_a_speed_that_the_reward_asks_for_is_pursued_at_any_safe_gap(kind, noise):
    reward = hg.QuadraticReward(target=[0, 20, 0], state=[0, 1, 0], machine=1.0)
    actions = kind(following(noise=noise, reward=reward)).predict(
        [[40, 19, 20, 0], [150, 19, 20, 0]]
    )[0]
    assert actions[0] == pytest.approx(actions[1], abs=2e-3) and actions[0] > 0.1


def test_braking_is_near_the_least_effort_that_stops_at_the_band():
    """Stopping within d from v at the least ∫u² starts with u = 2v²/3d."""
    distance = 60 - (2.5 + 0.3 * 32.5)
    action = LQRAgent(following()).predict([60, 32, 20, 0])[0]
    assert -4 * action == pytest.approx(2 * 12**2 / (3 * distance), rel=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_the_push_solves_its_programme_as_scipy_does(seed):
    rng = np.random.default_rng(seed)
    plant = hg.LinearPlant.from_continuous(
        rng.normal(size=(3, 3)) - np.eye(3), np.eye(3, 2), dt=0.1
    )
    env = gym.make(OWN, plant=plant, human=hg.ConstantHuman(), safe_set=(-1, 1))
    model = best_steady_state(scenario := env.unwrapped.scenario, 0.3)
    faces = SoftFaces.of(scenario, model, Regulator.of(scenario, model), 0.3)
    errors, found = rng.uniform(-1, 1, (30, 5)), np.zeros((30, 2))
    faces.push_back(errors, found)
    root = np.linalg.cholesky(faces.coupling)
    excesses = np.linalg.solve(root, (errors @ faces.heights.T - faces.room).T).T
    expected = [-nnls(root.T, excess)[0] @ faces.push for excess in excesses]
    np.testing.assert_allclose(found, expected, atol=0.02, rtol=0.02)
    assert np.abs(expected).max() > 0.2


@pytest.mark.parametrize("kind", [LQRAgent, MPCAgent])
def test_a_human_who_crosses_the_margin_in_one_step_is_held(kind):
    plant = hg.LinearPlant([[1.0]], [0.35], human_limits=(-1, 1), machine_limits=(-2, 2))
    human = hg.Noisy(hg.ConstantHuman([0.4]), 0.5)
    envs = gym.make_vec(OWN, 20, plant=plant, human=human, safe_set=(-1, 1))
    outcomes = run_episodes(envs, kind(envs), 20)
    assert not outcomes["violations"].any()


@pytest.mark.parametrize("seed", range(12))
def test_a_random_plant_is_held_against_a_wandering_human(seed):
    """The slowest mode is an integrator, an undamped swing or a slow divergence."""
    rng = np.random.default_rng(seed)
    rates = rng.normal(size=(n := rng.integers(2, 6), n))
    rates -= np.eye(n) * (np.linalg.eigvals(rates).real.max() - 0.05 * (seed % 2))
    limits = {"human_limits": (-1, 1), "machine_limits": (-3, 3)}
    plant = hg.LinearPlant.from_continuous(rates, rng.normal(size=n), dt=0.1, **limits)
    human = hg.FeedbackHuman(np.zeros(n), np.zeros(n), noise=0.7, correlation_time=2.0)
    envs = gym.make_vec(OWN, 10, plant=plant, human=human, safe_set=(-2, 2))
    assert not run_episodes(envs, LQRAgent(envs), 10)["violations"].any()


def test_the_faces_are_saved_with_the_agent(tmp_path, rng):
    agent, observations = LQRAgent(following()), rng.uniform(5, 30, (20, 4))
    agent.save(tmp_path / "a.npz")
    actions = Agent.load(tmp_path / "a.npz").predict(observations)[0]
    assert actions.any() and np.array_equal(actions, agent.predict(observations)[0])


def test_beside_real_drivers_and_leaders_both_do_better_than_the_driver_alone(car_csv):
    frame = pd.read_csv(car_csv)
    plant = hg.identify_plant(frame, ["gap", "v", "v_lead"], ["a"], dt=0.1, disturbances=["a_lead"])
    others = ((0, 0), (0, plant.n_disturbances - 1))
    leader = hg.ReplayHuman(
        [np.pad(rows[["a_lead"]], others) for _, rows in frame.groupby("trial")]
    )
    human = hg.fit_human(hg.read_logs(frame, plant), plant, components=2)
    envs = gym.make_vec(OWN, 200, plant=plant, human=human, safe_set=GAP, disturbance=leader)
    alone, *helped = (run_episodes(envs, k(envs), 200) for k in (NoInputAgent, LQRAgent, MPCAgent))
    for outcome in helped:
        assert outcome["return"].mean() > alone["return"].mean()
        assert (outcome["violations"] > 0).sum() < (alone["violations"] > 0).sum() / 2
