"""The found backup under delay, sensor error and a wrong gain, judged by the test's own motion."""

import math

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import linprog

import hitl_gym as hg
from hitl_gym.safety.stopping.spread import envelope

Status, CHAIR = hg.FilterStatus, "hitl/Wheelchair-v0"
NOISE = np.array([0.01, 0.01, math.radians(1), 0.0075, 0.008, 0.01, 0.01])
ERRORS = {"delay": 3, "state_error": NOISE, "gain_error": 0.2}
PLACES = ["x", "y", "heading", "walker_x", "walker_y"]
TO_THE_WALL = [7.0, 1.6, 0.0, 0.0, 0.0, 1.0, 5.0]  # whose margin is 0 at x = 9.08


def shield_of(certificate=None, **changes):
    task = gym.make(CHAIR, errors=ERRORS).unwrapped
    plant = task.plant.with_errors(**changes)
    return hg.Shield(plant, task.safe_set, sharing="residual", certificate=certificate)


def chair_rate(x, u, d):
    push, twist = 5 * (u[0] - x[3]), 5 * (u[1] - x[4])
    eased = push / math.hypot(1, push / 1.25), twist / math.hypot(1, twist / 1.8)
    return np.array([x[3] * math.cos(x[2]), x[3] * math.sin(x[2]), x[4], *eased, *d])


def drive(shield, start, rng, wanted=(1.0, 0.0), chases=False, off=0.2, lose=(), steps=50):
    """Statuses, and states along the way. Going on is strong, braking weak, and readings lag."""
    x, queue, statuses, path = np.array(start), [np.zeros(2)] * shield.plant.delay, [], []
    shield.reset(start)
    for step in range(steps):
        reading = x + NOISE * (rng.choice([-1, 1], 7) if step % 7 == 6 else -1)
        reading = reading[~shield.plant.unmeasured] * (np.nan if step in lose else 1)
        command, status = shield(reading, wanted)
        if status < Status.MISMATCH:
            centre, radius = shield.estimate
            assert off > 0.2 or (np.abs(shield.plant.wrap(x - centre)) <= radius + 1e-3).all()
        queue.append(command), statuses.append(status)
        u = queue.pop(0)
        inputs = u * (1 + off * np.sign(u)), np.sign(x[:2] - x[5:]) * chases
        for _ in range(8):
            path.append(x := x + chair_rate(x + chair_rate(x, *inputs) / 160, *inputs) / 80)
    return np.array(statuses), np.array(path)


@pytest.mark.parametrize(("changes", "gap"), [({}, 0.08), ({"measured": PLACES}, 0.25)])
def test_a_chair_stops_close_to_a_wall_and_for_a_walker_who_gives_chase(changes, gap, rng):
    shield = shield_of(**changes)
    statuses, path = drive(shield, TO_THE_WALL, rng)
    assert statuses.max() == Status.CORRECTED and 0 < 9.08 - path[:, 0].max() < gap
    for turn in (0.0, 0.5):
        statuses, path = drive(shield, [4.6, 1, 1.5, 0, 0, 5, 4.5], rng, (1.0, turn), True)
        assert statuses.max() == Status.CORRECTED and shield.safe_set.contains(path).all()
        assert path[:, 3].max() > 0.4 and np.hypot(*(path[-1, :2] - path[-1, 5:])) < 0.3


def test_a_chair_drives_on_through_a_few_lost_readings_and_stops_for_many(rng):
    statuses, _ = drive(shield_of(), TO_THE_WALL, rng, lose=range(4, 7), steps=10)
    assert statuses.max() == Status.PASSED
    statuses, path = drive(shield_of(), TO_THE_WALL, rng, lose=range(8, 50))
    assert statuses[-1] == statuses.max() == Status.INVALID
    assert path[:, 0].max() < 9.08 and abs(path[-1, 3]) < 1e-3


def test_a_chair_that_is_twice_as_far_off_as_stated_is_reported_in_time(rng):
    statuses, path = drive(shield := shield_of(), TO_THE_WALL, rng, off=0.4)
    assert statuses[-1] == Status.MISMATCH and shield.mismatch in ("x", "speed")
    assert path[:, 0].max() < 9.08


def test_a_start_too_fast_to_predict_is_outside():
    env = hg.SafetyFilter(gym.make(CHAIR, errors=ERRORS))
    info = env.reset(seed=0, options={"state": [7.0, 1.6, 0, 30, 0, 1, 5]})[1]
    assert info["filter_status"] == Status.OUTSIDE


def test_a_loaded_filter_drives_the_same_way(tmp_path):
    shield_of().certificate.save(tmp_path / "filter.npz")
    paths = [
        drive(shield_of(given), TO_THE_WALL, np.random.default_rng(0))[1]
        for given in (None, hg.load_filter(tmp_path / "filter.npz"))
    ]
    assert (paths[0] == paths[1]).all()


def test_a_driver_with_a_tremor_still_gets_through_the_door():
    envs = hg.SafetyFilter(gym.make_vec(CHAIR, 8, errors=ERRORS))
    envs.reset(seed=0)
    infos = [envs.step(np.zeros((8, 2)))[-1] for _ in range(400)]
    assert not any(info["cost"].any() for info in infos)
    assert (np.max([info["state"][:, 0] for info in infos], axis=0) > 4.1).sum() >= 7


@pytest.mark.parametrize("human_first", [False, True])
def test_a_cart_that_has_to_be_held_by_feedback_is_held_against_an_added_push(human_first, rng):
    errors = {"delay": 2, "state_error": [0.01, 0.02], "gain_error": 0.2}
    limits = {"human_limits": (-1, 1), "machine_limits": (-4, 4)}
    plant = hg.LinearPlant.from_continuous(np.eye(2, k=1), [0, 1], dt=0.05, **limits, **errors)
    track = hg.Box([-2, -np.inf], [2, np.inf])
    shield = hg.Shield(plant, track, human_first=human_first, method="backup")
    x, queue, way, lie, furthest = np.zeros(2), [(0.0, 0.0)] * 2, 1.0, -1.0, 0.0
    shield.reset()
    for _ in range(1_500):
        way, lie = (v * (-1 if rng.random() < p else 1) for v, p in ((way, 0.01), (lie, 0.1)))
        u, status = shield(x + lie * plant.state_error, [4 * way], *[[way]] * human_first)
        queue.append((way, u[0]))
        push = sum(v * (1.2 if v * x[0] > 0 else 0.8) for v in queue.pop(0))
        for _ in range(5):
            x = x + 0.01 * np.array([x[1] + 0.005 * push, push])
            furthest = max(furthest, abs(x[0]))
        assert status <= Status.CORRECTED
    assert 1.7 < furthest < 2


def test_an_envelope_is_about_the_least_that_covers_every_row(rng):
    features = rng.exponential(size=(2_000, 4))
    errors = features @ [1.0, 0.0, 0.3, 2.0] * rng.random(2_000)
    bound, mean = envelope(features, errors)
    assert (features @ bound[:-1] + bound[-1] >= errors - 1e-12).all()
    assert mean == pytest.approx(linprog(features.mean(axis=0), -features, -errors).fun, rel=0.03)
