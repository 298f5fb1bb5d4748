import copy
import pickle
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hitl_gym as hg
from hitl_gym.evaluation.coverage.count import (
    count_alarms,
    count_predictor,
    count_tubes,
    watch_logs,
)
from hitl_gym.humans.generator import paper_inputs
from hitl_gym.plants.batch import Batch
from hitl_gym.reach.predictor.baseline import outcomes_of
from hitl_gym.reach.predictor.compatibility import departure
from hitl_gym.reach.predictor.forecaster import slots_at_once
from hitl_gym.support.status import Status

HORIZON = 8
SAFE = hg.Box([-2.0, -2.0], [2.0, 2.0])
BOTH = np.arange(2)


@pytest.fixture(scope="module")
def predictor():
    return hg.fit_predictor(hg.paper_logs(120), horizon=HORIZON, covers="step")


@pytest.fixture(scope="module")
def fresh():
    return hg.paper_logs(150, seed=1)


def tube_at(predictor, logs, row, history=100, **arguments):
    past = logs.inputs[row - min(history, logs.rows_before[row]) : row]
    return predictor.predict(logs.states[row], logs.t[row], past, **arguments)


def true_paths(plant, x, t, rng, policy, count=4000):
    states = [np.tile(x, (count, 1))]
    for k in range(HORIZON):
        human = paper_inputs(t + k * plant.dt, 0.5 * rng.normal(size=(count, 2)))
        machine = plant.machine_limits.clip(policy(t + k * plant.dt, states[-1]))
        states.append(plant.step(states[-1], plant.human_limits.clip(human), machine))
    return np.stack(states[1:], axis=1)


def test_sets_hold_on_new_trials_and_are_small(predictor, fresh):
    counted = count_predictor(predictor, fresh)
    assert 0.94 < counted.step.share < 0.97
    assert predictor.coverage.low < 0.95 < predictor.coverage.high
    assert counted.volume < 0.2 * predictor.worst_case.at(HORIZON, [0, 0]).volume()


@pytest.mark.parametrize("history", [0, 3, 100])
def test_tubes_hold_with_any_history(predictor, fresh, history):
    rows = np.flatnonzero(fresh.rows_after >= HORIZON)[::91]
    tubes = (tube_at(predictor, fresh, row, history) for row in rows)
    assert 0.925 < count_tubes(tubes, fresh, rows, HORIZON, BOTH).step.share < 0.98


def test_counting_in_bulk_agrees_with_the_tubes(predictor, fresh):
    one = fresh.select(fresh.trials == 0)
    rows = np.flatnonzero(one.rows_after >= HORIZON)
    tubes = (tube_at(predictor, one, row) for row in rows)
    assert count_tubes(tubes, one, rows, HORIZON, BOTH) == count_predictor(predictor, one)


def test_tubes_lie_inside_the_worst_case(predictor, fresh):
    plant, x = fresh.plant, fresh.states[31]
    points = tube_at(predictor, fresh, 31).at(1).scatter()
    inputs = np.linalg.solve(plant.B_human, (points - plant.A @ x).T).T
    assert (np.abs(inputs) <= plant.human_limits.high + 1e-3).all()
    assert np.abs(inputs[:, 1]).max() > 1.65  # the cut was needed


def test_risk_matches_counted_exits(predictor, fresh):
    rows = np.flatnonzero(fresh.rows_after >= HORIZON)
    risk = watch_logs(predictor, fresh, SAFE)[0][rows]
    left = ~SAFE.contains(outcomes_of(fresh, rows, HORIZON, BOTH).transpose(0, 2, 1)).all(axis=1)
    for part in np.array_split(np.argsort(risk), 4):
        assert risk[part].mean() == pytest.approx(left[part].mean(), rel=0.3, abs=0.02)


def test_risk_is_certain_where_the_worst_case_decides(predictor):
    tube = predictor.predict([0.0, 0.0], 1.0)
    assert tube.risk(hg.Box([-4, -3.1], [4, 3.1])) == 0
    assert tube.risk(hg.Box([5, -9], [6, 9])) == pytest.approx(1)
    assert tube.risk(hg.Polytope(*SAFE.halfspaces())) == pytest.approx(tube.risk(SAFE))
    with pytest.raises(ValueError, match="must have 2 coordinates"):
        tube.risk(hg.Box([0], [1]))


def test_a_machine_sequence_moves_the_tube_by_the_plants_response(predictor, fresh, rng):
    machine, response = rng.uniform(-0.5, 0.5, (HORIZON, 2)), np.zeros(2)
    for push in machine:
        response = fresh.plant.step(response, machine=push)
    plain, moved = (tube_at(predictor, fresh, 50, machine=m).at(HORIZON) for m in (None, machine))
    assert moved.center - plain.center == pytest.approx(response)
    assert moved.volume() == pytest.approx(plain.volume())


def test_a_policy_is_rolled_out(predictor, fresh, rng):
    def policy(t, x):
        return -3 * x[..., :1] * np.array([0.0, 1.0])

    tube = tube_at(predictor, fresh, 50, machine=policy)
    paths = true_paths(fresh.plant, fresh.states[50], fresh.t[50], rng, policy)
    assert tube.status == Status.UNCALIBRATED
    assert tube.at(HORIZON).contains(paths[:, -1]).mean() > 0.9
    assert tube_at(predictor, fresh, 50).at(HORIZON).contains(paths[:, -1]).mean() < 0.5
    timeless = tube_at(predictor, fresh, 50, machine=lambda x: policy(0, x))
    assert timeless.risk(SAFE) == tube.risk(SAFE)


@pytest.mark.parametrize(("x", "t"), [([0, 0], 15.0), ([0, 0], -3.0), ([500, -80], 4.0)])
def test_far_from_the_logs_the_set_widens_and_still_holds(predictor, fresh, x, t, rng):
    tube, usual = predictor.predict(x, t), predictor.predict([0, 0], 4.0)
    assert (tube.status, usual.status) == (Status.EXTRAPOLATING, Status.OK)
    assert tube.at(HORIZON).volume() > 1.5 * usual.at(HORIZON).volume()
    paths = true_paths(fresh.plant, x, t, rng, lambda t, x: np.zeros(2))
    assert tube.at(HORIZON).contains(paths[:, -1]).mean() > 0.95


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=5, max_size=5))
def test_no_finite_moment_raises(predictor, values):
    tube = predictor.predict(values[:2], values[2], [values[3:]] * 3)
    assert 0 <= tube.risk(SAFE) <= 1
    assert 0 <= tube.at(HORIZON).volume(64) < np.inf


def test_a_damaged_file_is_refused(predictor, tmp_path):
    path = tmp_path / "p.npz"
    predictor.save(path)
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | {"density.last": arrays["density.last"][:, :5]})
    with pytest.raises(ValueError, match="damaged"):
        hg.load_predictor(path)


def test_the_watch_reports_the_tubes_risk(predictor):
    envs = gym.make_vec("hitl/Reachability-v0", 3)
    envs = hg.ReachabilityMonitor(envs, predictor=predictor)
    safe_set, inputs = envs.unwrapped.simulation.scenario.safe_set, []
    envs.reset(seed=0)
    for _ in range(12):
        info = envs.step(np.full((3, 2), 0.3, np.float32))[-1]
        inputs.append(info["human_input"][2])
    tube = predictor.predict(info["state"][2], 1.2, inputs, machine=info["machine_input"][2])
    assert info["risk"][2] == pytest.approx(tube.risk(safe_set), rel=1e-5)
    assert envs.tube(2).at(3).center == pytest.approx(tube.at(3).center)
    assert (info["risk_status"] == Status.OK).all()
    for twin in (copy.deepcopy(envs), pickle.loads(pickle.dumps(envs))):
        assert twin.tube(2).risk(safe_set) == info["risk"][2]


def test_misfit_comes_up_for_another_person_only(predictor, fresh):
    assert count_alarms(predictor, fresh) < 0.05
    for other in (hg.paper_logs(40, "ar", seed=2), hg.paper_logs(40, gain=2.0, seed=2)):
        assert count_alarms(predictor, other) > 0.9


def test_a_watch_refuses_what_it_cannot_answer(predictor, fresh):
    with pytest.raises(ValueError, match="past the predictor's 8"):
        predictor.watch(Batch(fresh.plant, 1), SAFE, 9)
    with pytest.raises(ValueError, match="past the limit"):
        predictor.watch(SimpleNamespace(plant=fresh.plant, size=1, whole_size=10**7), SAFE)
    with pytest.raises(ValueError, match="was fitted for"):
        predictor.watch(Batch(fresh.plant.replace(dt=0.2), 1), SAFE)


def test_a_watch_finds_a_person_who_became_a_disturbance(predictor, fresh):
    plant = fresh.plant
    assisted = hg.LinearPlant(
        plant.A,
        plant.B_human[:, 1],
        inputs=["u2"],
        B_disturbance=plant.B_human[:, 0],
        disturbances=["u1"],
    )
    few = fresh.select(fresh.trials < 3)
    split = replace(
        few,
        plant=assisted,
        inputs=few.inputs[:, 1:],
        disturbances=few.inputs[:, :1],
        machine_inputs=few.machine_inputs[:, :1],
    )
    assert watch_logs(predictor, split, SAFE)[0] == pytest.approx(
        watch_logs(predictor, few, SAFE)[0]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [0.0]}, "x must have shape"),
        ({"t": np.nan}, "t holds NaN"),
        ({"past_inputs": np.zeros((4, 3))}, "past_inputs must have shape"),
        ({"machine": np.zeros((3, 2))}, "machine must be one input"),
        ({"machine": lambda x: [0.0]}, "policy must return"),
        ({"context": {"wind": 1.0}}, "context must give"),
        ({"context": [1.0]}, "has no context"),
    ],
)
def test_bad_arguments_are_named(predictor, arguments, message):
    with pytest.raises(ValueError, match=message):
        predictor.predict(**{"x": [0.0, 0.0], "t": 0.0} | arguments)


def test_a_watch_refuses_other_dynamics_and_accepts_close_ones(predictor, fresh):
    plant = fresh.plant
    for other in (plant.replace(A=-plant.A), plant.replace(B_human=-3 * plant.B_human)):
        with pytest.raises(ValueError, match="moves unlike the predictor's"):
            predictor.watch(Batch(other, 1), SAFE)
    close = plant.replace(B_human=1.05 * plant.B_human)
    assert predictor.watch(Batch(close, 1), SAFE).risk.shape == (1, 1)


def test_a_departure_is_the_gap_between_the_plants_paths(predictor, fresh):
    plant, parts = fresh.plant, (predictor.forecaster, predictor.excerpts)
    assert not departure(*parts, plant, HORIZON).any()
    shifted = plant.replace(A=plant.A + 0.1 * np.eye(2))
    typical = 0.1 * np.median(np.abs(fresh.states), axis=0)
    assert departure(*parts, shifted, 1) == pytest.approx(typical, rel=0.3)


def test_loading_never_ignores_the_given_plant(predictor, fresh, tmp_path):
    plant, path = fresh.plant, tmp_path / "p.npz"
    predictor.save(path)
    assert repr(hg.load_predictor(path, plant)) == repr(predictor)
    for other in (plant.replace(dt=0.2), plant.replace(A=-plant.A)):
        with pytest.raises(ValueError, match="holds its own plant"):
            hg.load_predictor(path, other)
    with pytest.raises(ValueError, match="plant must be"):
        hg.load_predictor(path, "plant.toml")


def test_a_missing_safe_set_is_not_a_risk_of_zero(predictor):
    with pytest.raises(ValueError, match="got None"):
        predictor.predict([0.0, 0.0], 1.0).risk(None)


def test_a_watch_gives_the_same_risks_in_blocks_and_over_a_shorter_horizon(predictor, fresh):
    batch = Batch(fresh.plant, 4000)  # more than one block
    batch.state.T[:] = fresh.states[:4000]
    watch = predictor.watch(batch, SAFE, 3)
    watch.update()
    for index in np.flatnonzero((watch.risk[0] > 0.01) & (watch.risk[0] < 0.99))[[0, -1]]:
        assert watch.risk[0, index] == pytest.approx(watch.tube(index).risk(SAFE), rel=1e-5)
    assert index > slots_at_once(2, 3)
