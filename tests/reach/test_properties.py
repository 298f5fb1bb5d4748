"""Facts about predictors and monitors that hold on any linear plant, limits and logs."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import hitl_gym as hg
from hitl_gym.humans.base import bind_inputs
from hitl_gym.plants.batch import Batch
from hitl_gym.reach.monte_carlo.bounds import UNDECIDED, bind_bounds
from hitl_gym.reach.monte_carlo.rollouts import RiskQuery

HORIZON, TRIALS, STEPS = 4, 8, 30
seeds = st.integers(0, 2**32)
# A fit takes a second or so, so the examples share three, of 1, 3 and 5 states.
fits = st.integers(0, 2)


def random_plant(rng, n, m, units=1.0, input_unit=1.0, **more):
    units, turn = np.broadcast_to(units, n)[:, None], np.linalg.qr(rng.normal(size=(n, n)))[0]
    return hg.LinearPlant(
        units * (turn * rng.uniform(0.5, 0.95, n)) / units.T,
        units * rng.normal(size=(n, m)) / input_unit,
        human_limits=(-input_unit * rng.uniform(0.3, 1, m), input_unit * rng.uniform(0.3, 1, m)),
        machine_limits=(-0.2 * input_unit, 0.3 * input_unit),
        **more,
    )


@functools.cache
def fitted(case, rescaled=False):
    """A predictor of a person who often saturates, its logs, and the units of the states."""
    rng, n, m = np.random.default_rng(case), 1 + 2 * case, 1 + case
    units, unit = 10 ** (rescaled * rng.uniform(-5, 5, n)), 3e3 if rescaled else 1.0
    plant = random_plant(rng, n, m, units, unit)
    x, u, rows = units * rng.normal(size=(TRIALS, n)), np.zeros((TRIALS, m)), []
    for _ in range(STEPS):
        u = plant.human_limits.clip(0.6 * u + 0.5 * unit * rng.normal(size=u.shape))
        rows.append(np.hstack([x, u]))
        x = plant.step(x, u)
    states, inputs = np.hsplit(np.stack(rows, axis=1).reshape(-1, n + m), [n])
    t, labels = np.tile(plant.dt * np.arange(STEPS), TRIALS), np.arange(TRIALS)
    columns = (states, inputs, 0 * inputs, inputs[:, :0])
    logs = hg.Logs(plant, t, *columns, STEPS * np.arange(TRIALS + 1), labels, labels, {})
    return hg.fit_predictor(logs, horizon=HORIZON), logs, units


def random_tube(predictor, logs, seed, checked=False):
    """If `checked`, it is shown the last state too, and so that the sensor is exact."""
    rng = np.random.default_rng(seed)
    row = rng.integers(TRIALS) * STEPS + rng.integers(checked, STEPS - HORIZON)
    past = logs.inputs[row - rng.integers(checked, logs.rows_before[row] + 1) : row]
    machine = logs.plant.machine_limits.high * rng.uniform(-0.5, 1, (HORIZON, logs.plant.n_machine))
    x, seen = logs.states[row], logs.states[row - checked : row]
    return predictor.predict(x, logs.t[row], past, machine=machine, past_states=seen), x, machine


def random_box(logs, seed):
    reach = np.random.default_rng(seed).uniform(1.5, 3, (2, logs.plant.n_states))
    return hg.Box(*(logs.states.std(axis=0) * reach * [[-1], [1]]))


@given(fits, seeds, st.integers(1, HORIZON))
def test_every_point_of_a_tube_is_reached_by_inputs_within_the_limits(case, seed, step):
    predictor, logs, _ = fitted(case)
    (tube, x, machine), plant = random_tube(predictor, logs, seed, True), logs.plant
    gains = np.hstack([np.linalg.matrix_power(plant.A, k) @ plant.B_human for k in range(step)])
    for push in machine[:step]:
        x = plant.step(x, machine=push)
    limits = np.tile([plant.human_limits.low, plant.human_limits.high], step).T
    points = tube.at(step).scatter(256) - x
    # A set that is all but flat may catch none of the points that are tried.
    assert len(points) or gains.shape[1] < len(x)
    for point in points[np.argsort(np.linalg.norm(points, axis=1))[-2:]]:
        within = (np.vstack([gains, -gains]), np.append(point, -point) + 1e-4)
        assert linprog(np.zeros(len(limits)), *within, bounds=limits).success


@settings(max_examples=10)
@given(fits, seeds)
def test_save_then_load_changes_nothing(tmp_path_factory, case, seed):
    (predictor, logs, _), path = fitted(case), tmp_path_factory.mktemp("saved") / "p.npz"
    predictor.save(path)
    before, after = (random_tube(p, logs, seed)[0] for p in (predictor, hg.load_predictor(path)))
    assert after.risk(random_box(logs, seed)) == before.risk(random_box(logs, seed))
    np.testing.assert_array_equal(after.at(HORIZON).scatter(32), before.at(HORIZON).scatter(32))


@given(fits, seeds)
def test_other_units_rescale_the_sets_and_leave_the_risk(case, seed):
    (plain, logs, _), (other, other_logs, units) = fitted(case), fitted(case, True)
    usual, scaled = random_tube(plain, logs, seed)[0], random_tube(other, other_logs, seed)[0]
    assert scaled.status == usual.status
    risk = usual.risk(random_box(logs, seed))
    assert scaled.risk(random_box(other_logs, seed)) == pytest.approx(risk, rel=0.02, abs=1e-4)
    assert scaled.at(HORIZON).center / units == pytest.approx(usual.at(HORIZON).center, abs=0.01)
    volume = usual.at(HORIZON).volume(512) * units.prod()
    assert scaled.at(HORIZON).volume(512) == pytest.approx(volume, rel=0.05)


def risks_of(env, seed, actions):
    found = [env.reset(seed=seed)[1], *(env.step(action)[-1] for action in actions)]
    return np.array([[info["risk"], info["risk_status"]] for info in found])


@given(fits, seeds, st.integers(1, 70), st.sampled_from(["predictor", "model", "own", "table"]))
def test_a_copy_in_a_monitored_vector_is_its_single_environment(case, seed, count, source):
    (predictor, logs, _), rng = fitted(case), np.random.default_rng(seed)
    plant, index = logs.plant, int(rng.integers(count))
    gain = rng.normal(size=plant.B_human.T.shape) / 9
    human = hg.Distracted(hg.FeedbackHuman(gain, noise=0.1, correlation_time=0.3), 1.0, 0.2)
    human = hg.Noisy(hg.ConstantHuman(), 0.3) if source == "table" else human
    task = {
        "plant": plant,
        "human": human,
        "safe_set": random_box(logs, seed),
        "start": logs.states,
    }
    given = {"predictor": {"predictor": predictor}, "model": {"model": human}}.get(source, {})
    envs, env = (
        hg.ReachabilityMonitor(each, HORIZON, **given)
        for each in (
            gym.make_vec("hitl/SharedControl-v0", count, **task),
            gym.make("hitl/SharedControl-v0", **task),
        )
    )
    actions = rng.uniform(-1, 1, (8, count, plant.n_machine))
    np.testing.assert_array_equal(
        risks_of(envs, seed, actions)[..., index], risks_of(env, seed + index, actions[:, index])
    )


@given(seeds, st.integers(1, 6), st.integers(1, 3), st.booleans(), st.booleans())
def test_a_screened_risk_holds_for_any_inputs_within_the_limits(seed, n, m, stops, slanted):
    rng = np.random.default_rng(seed)
    pushed = {"B_disturbance": rng.normal(size=n), "disturbance_limits": (-0.1, 0.4)}
    plant = random_plant(rng, n, m, state_limits=(-60, np.inf) if stops else None, **pushed)
    safe_set = (
        hg.Polytope(rng.normal(size=(3, n)), [40] * 3) if slanted else hg.Box([-40] * n, [50] * n)
    )
    batch, decisions = Batch(plant, 300), np.zeros(300)
    batch.state[:] = (rng.normal(size=(n, 300)) * np.geomspace(1, 1e3, 300)).clip(-60)
    batch.machine_input[:] = rng.uniform(-0.2, 0.3, (m, 300))
    bound_humans = bind_inputs(batch, hg.ConstantHuman(), hg.ConstantHuman())
    bind_bounds(RiskQuery(batch, bound_humans, safe_set, 3), decisions)()
    x, left = np.tile(batch.state.T, (60, 1, 1)), False
    for _ in range(3):
        human, other = (
            np.where(rng.random((60, 1, limits.dimension)) < 0.5, limits.low, limits.high)
            for limits in (plant.human_limits, plant.disturbance_limits)
        )
        x = plant.step(x, human, batch.machine_input.T, other)
        left = left | ~safe_set.contains(x)
    decided = decisions != UNDECIDED
    assert decided.mean() > 0.3
    assert (left[:, decided] == decisions[decided]).all()
