"""A predictor's risk among obstacles, against counts and against its own risk for a half-plane."""

import math

import gymnasium as gym
import numba
import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

import hitl_gym as hg

ID, HORIZON, INF = "hitl/SharedControl-v0", 6, np.inf
POINT = hg.LinearPlant.from_continuous(
    np.zeros((2, 2)), np.eye(2), dt=0.1, states=["x", "y"], human_limits=(-9, 9)
)
TASK = {"plant": POINT, "human": hg.Noisy(hg.ConstantHuman([2.0, 0.0]), 0.7)}
TASK["start"] = hg.Box([0.5, 2], [1.5, 4])


def room():
    """A wall 5 cm thick with a wide gap, where a step is 20 cm."""
    occupied = np.zeros((120, 200), bool)
    occupied[:50, 60] = occupied[70:, 60] = True
    return hg.OccupancyMap(occupied, 0.05)


@pytest.fixture(scope="module")
def logs(record):
    return record(TASK | {"safe_set": hg.Box([-9, -9], [99, 9])}, 80, steps=30)


@pytest.fixture(scope="module")
def predictor(logs):
    return hg.fit_predictor(logs, horizon=HORIZON, regressor=DummyRegressor())


def test_the_monitors_risk_is_near_the_share_that_meets_a_thin_wall(predictor):
    envs = gym.make_vec(ID, 600, safe_set=room() & hg.Box([-INF, 2], [INF, INF]), **TASK)
    envs = hg.ReachabilityMonitor(envs, horizon=HORIZON, predictor=predictor)
    infos = [envs.reset(seed=1000)[1]] + [envs.step(np.zeros((600, 2)))[4] for _ in range(18)]
    costs = np.array([info["cost"] for info in infos[1:]]) > 0
    left = np.lib.stride_tricks.sliding_window_view(costs, HORIZON, axis=0).any(axis=2)
    stated = np.array([info["risk"] for info in infos[: len(left)]])
    for low, high, error in (
        (0, 0.02, 0.005),
        (0.02, 0.3, 0.05),
        (0.3, 0.8, 0.1),
        (0.8, 1.1, 0.04),
    ):
        chosen = (low <= stated) & (stated < high)
        assert chosen.sum() > 200
        assert left[chosen].mean() == pytest.approx(stated[chosen].mean(), abs=error)


def test_a_half_plane_has_about_the_same_risk_as_a_map_and_as_a_box(predictor):
    tube = predictor.predict([1.0, 3.0], 1.0, [[2.0, 0.0]] * 10)
    for edge in (3.1, 3.2, 3.4):
        floor = hg.OccupancyMap(np.zeros((10, 10), bool), 1.0, origin=(-5, edge - 10))
        assert tube.risk(floor) == pytest.approx(tube.risk(hg.Box([-9, -9], [9, edge])), rel=0.2)


def test_a_state_that_an_obstacle_reads_must_be_predicted(logs):
    partial = hg.fit_predictor(logs, horizon=2, outputs=["x"], regressor=DummyRegressor())
    with pytest.raises(ValueError, match=r"bounds \['y'\].*outputs="):
        hg.ReachabilityMonitor(gym.make(ID, safe_set=room(), **TASK), 2, predictor=partial)


def test_a_wall_that_the_logged_person_keeps_off_has_the_lower_risk_that_is_counted(record):
    def steer(t, x):  # follows a winding lane, which a linear forecast would leave
        return np.column_stack([2.0 + 0 * t, 10 * (3 + 0.3 * np.sin(6 * x[:, 0]) - x[:, 1])])

    def lane(x):
        return 0.2 - abs(x[1] - 3 - 0.26 * math.sin(6 * x[0] - 1.2))

    task = TASK | {"human": hg.Noisy(hg.BatchScriptedHuman(steer), [0.7, 0.5])}
    task |= {"start": hg.Box([0.2, 2.99], [0.21, 3.01]), "safe_set": hg.LevelSet(lane)}
    predictor = hg.fit_predictor(record(task, 40, steps=60), horizon=4, regressor=DummyRegressor())
    envs = hg.ReachabilityMonitor(gym.make_vec(ID, 100, **task), 4, predictor)
    infos = [envs.reset(seed=1000)[1]] + [envs.step(np.zeros((100, 2)))[4] for _ in range(40)]
    costs = np.array([info["cost"] for info in infos]) > 0
    left = np.lib.stride_tricks.sliding_window_view(costs[1:], 4, axis=0).any(axis=2)
    stated, inside = np.array([info["risk"] for info in infos[:-4]]), ~costs[:-4]
    inside[:10] = False
    assert 0.8 < stated[inside].mean() / left[inside].mean() < 2


def test_a_monitors_tube_compiles_no_new_level_set(predictor):
    monitor = hg.Monitor(predictor, hg.Box([-9, -9], [9, 9]), HORIZON)
    monitor([1.0, 3.0])
    with numba.core.event.install_recorder("numba:compile") as compiled:
        risk = monitor.tube().risk(hg.LevelSet(lambda y: 3.2 - y[1]))
    assert not compiled.buffer
    assert risk == pytest.approx(monitor.tube().risk(hg.Box([-9, -9], [9, 3.2])), rel=0.25)
