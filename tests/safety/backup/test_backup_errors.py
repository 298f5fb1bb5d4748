"""A user's backup under delay, sensor error and a wrong gain, judged by the true motion."""

import copy
from itertools import product

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.envs.scenarios.car_following import car_plant
from hitl_gym.safety.backup.filter import BackupCertificate
from hitl_gym.safety.problem import SafetyProblem

Status, INF, DT = hg.FilterStatus, np.inf, 0.05
ROOM, GAP = hg.Box([-1, -2], [1, 2]), hg.Box([2.5, -INF, -INF], [INF] * 3)
A, B = np.array([[1, DT], [0, 1]]), np.array([DT**2 / 2, DT])


def cart(human=0.5, **errors):
    backup = hg.Backup(gain=[[8.0, 6.0]], terminal_set=(-0.3, 0.3), horizon=2.0)
    errors = {"state_error": [0.01, 0.02], "gain_error": 0.2} | errors
    limits = {"human_limits": (-human, human), "machine_limits": (-3, 3)}
    return hg.LinearPlant(A, B, dt=DT, states=["x", "v"], backup=backup, **limits | errors)


def drive(shield, rng, gain=None, lose=()):
    """Statuses and true states. All push for a wall, and the sensor hides that, then jumps."""
    plant, x, way, lie = shield.plant, np.zeros(2), 1.0, -1.0
    queue, statuses, states = [(0.0, 0.0)] * plant.delay, [], []
    shield.reset(x)
    for step in range(200):
        way, lie = (v * (-1 if rng.random() < p else 1) for v, p in ((way, 0.02), (lie, 0.1)))
        reading = (x + lie * way * plant.state_error)[~plant.unmeasured]
        human = 0.5 * way * (shield.sharing == "add")
        first = [[human]] * shield.human_first
        u, status = shield(reading * (np.nan if step in lose else 1), [3 * way], *first)
        queue.append((human, u[0]))
        x = A @ x + B * sum(v * (gain or (1.2 if v * way > 0 else 0.8)) for v in queue.pop(0))
        statuses.append(status), states.append(x)
    return np.array(statuses), np.array(states)


@pytest.mark.parametrize(
    ("errors", "options"),
    [
        ({}, {}),
        ({"delay": 2, "measured": ["x"]}, {"human_first": True}),
        ({"delay": 2, "human": 3.0}, {"sharing": "residual"}),
    ],
)
def test_a_backup_holds_against_all_errors_at_once(errors, options, rng):
    shield = hg.Shield(cart(**errors), ROOM, method="backup", **options)
    episodes = [drive(shield, rng) for _ in range(5)]
    statuses, states = map(np.concatenate, zip(*episodes, strict=True))
    assert statuses.max() == Status.CORRECTED and ROOM.contains(states).all()
    assert np.abs(states[:, 0]).max() > 0.9


def test_a_few_lost_readings_change_little_and_many_give_the_backups_input(rng):
    shield = hg.Shield(cart(), ROOM)
    statuses, states = drive(shield, rng, lose=[k for k in range(200) if k % 6 > 2])
    assert (statuses[:6] == Status.PASSED).all() and statuses.max() <= Status.INVALID
    assert ROOM.contains(states).all() and np.abs(states[:, 0]).max() > 0.9
    assert (drive(shield, rng, lose=range(2, 200))[0][12:] == Status.INVALID).all()


def test_a_wrong_gain_is_reported_and_a_saved_filter_gives_the_same_answers(rng, tmp_path):
    shield = hg.Shield(cart(), ROOM)
    assert shield.method == "backup" and drive(shield, rng, gain=1.6)[0][-1] == Status.MISMATCH
    shield.certificate.save(tmp_path / "filter.npz")
    loaded = hg.Shield(cart(), ROOM, certificate=hg.load_filter(tmp_path / "filter.npz"))
    assert np.array_equal(drive(loaded, copy.deepcopy(rng))[1], drive(shield, rng)[1])


def test_a_promise_is_not_carried_to_an_unrelated_state():
    shield = hg.Shield(cart(), ROOM)
    statuses = [shield(x, [0.0])[1] for x in ([0, 0], [0.9, 1.9], [0, 0], [-0.9, -1.9])]
    assert statuses == [Status.PASSED, Status.OUTSIDE] * 2


def test_a_shield_that_was_reset_keeps_the_promise_that_a_fresh_test_would_take_back():
    backup = hg.Backup(gain=[[2.1, 6.18]], terminal_set=([-0.25, -0.35], [0.25, 0.35]), horizon=1.7)
    limits = {"human_limits": (-3.24, 2.37), "machine_limits": (-7.04, 5.48), "backup": backup}
    plant = hg.LinearPlant.from_continuous([[0, 1], [-3.28, 1.86]], [0, 1], dt=0.1, **limits)
    room = hg.Box([-1.24, -1.725], [1.21, 1.825])
    fresh, shield, statuses = hg.Shield(plant, room), hg.Shield(plant, room), []
    # Few states fail the fresh test, and which ones depends on the processor's rounding.
    for push, start in product(np.linspace(-7, -3, 5), np.linspace(-0.1, 0.1, 5)):
        shield.reset()
        x = np.array([start, 0.0])
        for _ in range(30):
            u, status = shield(x, [push])
            statuses.append((status, fresh(x, [push])[1]))
            x = plant.step(x, [-3.24], u)
            assert room.contains(x)
    assert tuple(np.max(statuses, axis=0)) == (Status.CORRECTED, Status.OUTSIDE)


def test_a_backup_is_refused_just_where_a_sensor_in_step_with_the_motion_defeats_it():
    """The sensor's error acts through the gain as the human does, so the worst is Σ|cAᵏB|."""
    spring, gain = np.array([[0.88, DT], [-100 * DT * 0.48, 1.0]]), np.array([0.0, 3.0])
    closed = spring - np.outer(B, gain)
    most = (1 + 3.0 * 0.1) * sum(abs(np.linalg.matrix_power(closed, k) @ B)[0] for k in range(300))
    backup = hg.Backup(gain=[gain], terminal_set=(-1e-3, 1e-3), horizon=2.0)
    limits = {"human_limits": (-1, 1), "machine_limits": (-9, 9), "state_error": [0, 0.1]}
    plant = hg.LinearPlant(spring, B, dt=DT, backup=backup, **limits)
    narrow, wide = (
        SafetyProblem(plant, hg.Box([-x, -9], [x, 9]), False) for x in most * np.array([0.97, 1.3])
    )
    with pytest.raises(hg.NoGuaranteeError, match="a human and errors"):
        BackupCertificate(narrow, backup)
    assert BackupCertificate(wide, backup).error[1] == 0.1


@pytest.mark.parametrize("v", [10.0, 30.0])
def test_a_car_keeps_just_the_gap_in_which_it_stops_at_worst(v):
    plant = car_plant().with_errors(state_error=[0.5, 0.2, 0.3], gain_error=0.2)
    own, lead = (np.arange(*speeds).sum() / 10 for speeds in ((v + 0.2, 0, -0.36), (7.7, 0, -0.45)))
    shield, needed = hg.Shield(plant, GAP), 2.6 + 0.5 + own - lead
    for gap, expected in ((needed + 0.01, Status.INVALID), (needed - 0.11, Status.OUTSIDE)):
        shield.reset()
        assert shield([gap, v, 8.0], [np.nan])[1] == expected


def test_an_obstacle_is_not_let_in_between_the_corners_of_a_readings_box():
    post = hg.LevelSet(lambda x: (x[0] ** 2 + x[1] ** 2) ** 0.5 - 0.02) & hg.Box([-1, -1], [1, 1])
    home = hg.Box([-0.8, -0.2], [-0.4, 0.2])
    backup = hg.Backup(gain=5 * np.eye(2), target=[-0.6, 0], terminal_set=home, horizon=1.0)
    limits = {"human_limits": (-0.1, 0.1), "machine_limits": (-3, 3), "state_error": 0.08}
    plant = hg.LinearPlant.from_continuous(
        np.zeros((2, 2)), [0, 1], np.eye(2), dt=DT, backup=backup, **limits
    )
    shield, statuses = hg.Shield(plant, post, method="backup"), []
    for x in (-0.25, -0.09, -0.05):
        shield.reset()
        statuses.append(shield([x, 0.0], [np.nan] * 2)[1])
    assert statuses == [Status.INVALID, Status.OUTSIDE, Status.OUTSIDE]


def test_a_vector_with_errors_equals_its_copies():
    options = {"plant": cart(delay=1), "human": hg.ConstantHuman(), "safe_set": ROOM}
    env = hg.SafetyFilter(gym.make("hitl/SharedControl-v0", **options))
    envs = hg.SafetyFilter(gym.make_vec("hitl/SharedControl-v0", 5, **options))
    env.reset(seed=3), envs.reset(seed=0)
    for _ in range(40):
        info, infos = env.step([1.0])[4], envs.step(np.ones((5, 1)))[4]
        assert all(np.array_equal(infos[key][3], value) for key, value in info.items())
    assert info["filter_status"] == Status.CORRECTED
