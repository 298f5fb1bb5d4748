from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import hitl_gym as hg
from hitl_gym.mixtures.constraint import confidence_radius
from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.mixtures.reduction import reduce_mixture
from hitl_gym.plants.examples import reachability_plant
from hitl_gym.reach import analysis
from hitl_gym.reach.laws import state_laws
from hitl_gym.reach.tube import sampled_tube

PLANT = reachability_plant()


@pytest.fixture(scope="module")
def human():
    return hg.fit_human(hg.paper_logs(clip=False), method="paper", components=4)


def monte_carlo(plant, human, x, t, steps, rng, count=20_000):
    paths = [np.tile(x, (count, 1))]
    for step in range(steps):
        inputs = human.predict([0, 0], t + 0.1 * step).mixture.sample(count, rng)
        paths.append(paths[-1] @ plant.A.T + inputs @ plant.B_human.T)
    return np.stack(paths[1:], axis=1)


def test_propagation_matches_monte_carlo(human, rng):
    x, box = np.array([0.2, 1.0]), hg.Box([-3, -2.5], [3, 2.5])
    paths = monte_carlo(PLANT, human, x, 2.0, 30, rng)
    law = state_laws(PLANT, x, [human.predict(x, 2 + 0.1 * k).mixture for k in range(30)])[-1]
    np.testing.assert_allclose(law.mean, paths[:, -1].mean(axis=0), atol=0.015)
    np.testing.assert_allclose(law.covariance, np.cov(paths[:, -1].T), atol=0.01)
    tube = hg.propagate(PLANT, human, x, 2.0, 30, confidence=0.9)
    for step in (1, 2, 10, 30):
        assert tube.at(step).contains(paths[:, step - 1]).mean() == pytest.approx(0.9, abs=0.01)
    counted = 1 - box.contains(paths).all(axis=1).mean()
    assert 0.05 < counted < 0.95 and tube.risk(box) == pytest.approx(counted, abs=0.03)


def test_fewer_inputs_than_states_give_a_flat_first_set(human, rng):
    plant = hg.LinearPlant(np.eye(3) + np.eye(3, k=1) / 10, [[1, 0], [0, 1], [1, 1]])
    x = np.ones(3)
    first = hg.propagate(plant, hg.Biased(hg.Noisy(hg.ConstantHuman(), 1.0), 1.0), x).at(1)
    points = plant.step(x, 1 + rng.normal(size=(5000, 2)))
    assert first.contains(points).mean() == pytest.approx(0.95, abs=0.015)
    assert first.volume() == 0 and not first.contains(points + 0.01 * np.eye(3)[2]).any()


def test_a_human_with_memory_goes_on_from_the_past_inputs(rng):
    logs = hg.paper_logs(kind="ar")
    human, x, past = (
        hg.fit_human(logs, components=2, restarts=1),
        logs.states[40],
        logs.inputs[38:40],
    )
    region = hg.propagate(PLANT, human, x, 4.0, 1, past_inputs=past).at(1)
    states = PLANT.step(x, human.predict(x, 4.0, past).sample(20_000, rng))
    assert region.contains(states).mean() == pytest.approx(0.95, abs=0.015)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 9))
def test_reduction_keeps_the_mean_and_covariance(seed, size, components):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(8, size, rng.integers(1, size + 1)))
    mixture = Mixture(rng.dirichlet(np.ones(8)), rng.normal(size=(8, size)), roots @ roots.mT)
    reduced = reduce_mixture(mixture, components)
    assert len(reduced) == min(8, components)
    np.testing.assert_allclose(reduced.mean, mixture.mean, atol=1e-12)
    np.testing.assert_allclose(reduced.covariance, mixture.covariance, atol=1e-12)


def test_reduction_merges_the_nearest_pair():
    reduced = reduce_mixture(Mixture([0.25, 0.5, 0.25], [[0], [9], [1]], np.ones((3, 1, 1))), 2)
    assert reduced.means.ravel().tolist() == [0.5, 9]
    assert reduced.covariances.ravel().tolist() == [1.25, 1]


@pytest.mark.parametrize("t", [0.0, 4.3, 9.9])
def test_beta_follows_from_the_joint_model_and_keeps_its_guarantee(human, t):
    joint, limits = human.mixture, PLANT.human_limits
    sigma = np.sqrt(joint.covariances.diagonal(0, 1, 2))
    gap = (limits.high - joint.means[:, 1:]) / sigma[:, 1:]
    elapsed = (t - joint.means[:, :1]) / sigma[:, :1]
    correlation = joint.covariances[:, 0, 1:] / sigma[:, :1] / sigma[:, 1:]
    beta = analysis.limit_distances(human.predict([0, 0], t).mixture, limits)[:, 1]
    np.testing.assert_allclose(analysis.conditional_distance(gap, elapsed, correlation), beta)
    floor = analysis.guaranteed_distance(confidence_radius(0.997, 2) ** 2, elapsed)
    assert (np.abs(beta) >= floor - 1e-6).all() and floor.max() > 5


@given(st.floats(0.1, 5), st.floats(-5, 5))
def test_the_least_beta_is_the_least_over_correlations(gap, elapsed):
    distances = analysis.conditional_distance(gap, elapsed, np.tanh(np.linspace(-7, 7, 100_001)))
    assert np.abs(distances).min() == pytest.approx(analysis.least_distance(gap, elapsed), abs=1e-3)


@pytest.mark.parametrize("gain", [PLANT.B_human, [[1, 0], [2, 1], [0, -1]]])
def test_psi_equals_beta_and_is_the_distance_to_a_face(human, gain):
    x = np.full(len(gain), 0.3)
    plant = hg.LinearPlant(np.eye(len(x)) / 2, gain, human_limits=PLANT.human_limits)
    inputs = human.predict([0, 0], 4.3).mixture
    state = inputs.affine(plant.B_human, plant.A @ x)
    psi = analysis.reach_distances(plant, x, state)
    np.testing.assert_allclose(psi, analysis.limit_distances(inputs, plant.human_limits))
    j = inputs.weights.argmax()

    def distance(free):
        offset = plant.step(x, [0.5, free[0]]) - state.means[j]
        return offset @ np.linalg.pinv(state.covariances[j], rcond=1e-10) @ offset

    assert minimize(distance, [0.0]).fun == pytest.approx(psi[j, 1, 0])


def test_mass_outside_a_box_matches_a_count(rng):
    law = Mixture([0.3, 0.7], [[0, 1], [0.4, -1]], [[[0.1, 0.1], [0.1, 0.5]], np.eye(2) / 9])
    counted = 1 - PLANT.human_limits.contains(law.sample(100_000, rng)).mean()
    assert analysis.mass_outside(law, PLANT.human_limits) == pytest.approx(counted, abs=0.005)


def test_the_past_of_a_single_input_may_be_a_flat_list():
    plant, person = hg.LinearPlant([[1.0]], [[0.1]]), hg.FeedbackHuman([1.0], noise=1.0)
    flat, column = (
        hg.propagate(plant, person, [1], past_inputs=past).at(3).center
        for past in ([0.1, 0.2], [[0.1], [0.2]])
    )
    assert flat == column


@pytest.mark.parametrize("method", ["paper", "censored"])
def test_sets_take_in_the_logged_residual_and_the_machine(human, method, rng):
    logs = hg.paper_logs(40, clip=False)
    person = human if method == "paper" else hg.Noisy(hg.ConstantHuman(), 0.1)
    states, wind = logs.states.reshape(40, -1, 2).copy(), rng.normal(size=(40, 2))
    for k, inputs in enumerate(logs.inputs.reshape(40, -1, 2).transpose(1, 0, 2)[:-1]):
        states[:, k + 1] = PLANT.step(states[:, k], inputs) + wind
    logs = replace(logs, plant=PLANT.replace(human_limits=None), states=states.reshape(-1, 2))
    x, winds, machine = np.zeros((4000, 2)), wind[rng.integers(40, size=4000)], [0.5, -1.7]
    for k in range(6):
        belief = human.predict([0, 0], 0.1 * k).mixture
        inputs = belief.sample(4000, rng) if method == "paper" else rng.normal(0, 0.1, x.shape)
        x = PLANT.step(x, inputs, machine) + winds
    told, untold = (
        hg.propagate(logs.plant, person, [0, 0], 0.0, 6, machine=machine, disturbance=given).at(6)
        for given in (logs, None)
    )
    assert told.contains(x).mean() == pytest.approx(0.95, abs=0.03)
    assert told.center == pytest.approx(x.mean(axis=0), abs=0.3)
    assert untold.contains(x).mean() < 0.5


def test_a_lopsided_residual_widens_the_set_without_moving_it():
    plant = hg.LinearPlant([[1.0]], [1.0]).with_residual([-1.0], [3.0])
    last = hg.propagate(plant, hg.ConstantHuman(), [0], horizon=25).at(25)
    assert last.center == pytest.approx([0], abs=0.5)
    # Each draw has a variance of 1·3/3.
    assert last.volume() == pytest.approx(2 * 1.96 * 5, rel=0.05)


def test_a_disturbance_without_limits_must_be_described():
    plant = hg.LinearPlant([[1.0]], [1.0], B_disturbance=[1.0])
    with pytest.raises(ValueError, match="nothing says how large"):
        hg.propagate(plant, hg.ConstantHuman(), [0])
    tube = hg.propagate(plant, hg.ConstantHuman(), [0], disturbance=hg.ConstantHuman([2.0]))
    assert tube.at(3).center == pytest.approx([6])


def test_a_hidden_goal_stays_unknown_after_past_inputs():
    plant, person = hg.LinearPlant([[1.0]], [1.0]), hg.GoalHuman([1.0], [[-1], [1]], 0.01)
    tube = hg.propagate(plant, person, [0], past_inputs=[0.0, 0.0])
    assert tube.risk(hg.Box([-9], [0.5])) == pytest.approx(0.5, abs=0.03)


def test_ellipsoids_around_few_paths_hold_new_ones_as_often_as_stated(rng):
    names, new = list("abcdefghijkl"), rng.normal(size=(1000, 12))
    tubes = (sampled_tube(rng.normal(size=(128, 1, 12)), names, 0.95) for _ in range(30))
    assert np.mean([tube.at(1).contains(new) for tube in tubes]) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("arguments", [{"horizon": 1000}, {"horizon": 1001}, {"components": 17}])
def test_too_large_a_propagation_is_refused(arguments):
    plant = hg.LinearPlant(np.eye(64), np.ones(64))
    with pytest.raises(ValueError, match="past the limit"):
        hg.propagate(plant, hg.ConstantHuman(), np.zeros(64), **arguments)
