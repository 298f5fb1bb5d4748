"""Filters under delay, sensor error and a wrong gain, judged by the true motion."""

import math
import pickle
import re

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg

Status = hg.FilterStatus
ROOM, DT = hg.Box([-1, -2], [1, 2]), 0.02
NOISE = np.array([0.01, 0.02])


def cart(human=1.0, **errors):
    errors = {"state_error": NOISE, "gain_error": 0.2} | errors
    return hg.LinearPlant.from_continuous(
        [[0, 1], [0, 0]], [0, 1], None, DT, ["x", "v"], ["push"], (-human, human), (-3, 3), **errors
    )


def moved(x, push):
    return x + DT * np.array([x[1] + DT * push / 2, push])


def drive(shield, rng, steps=250, gain=None, lose=(), start=None):
    """Statuses and true states. All push for a wall, and the sensor hides that, then jumps."""
    plant, x, way, lie = shield.plant, np.zeros(2), 1.0, -1.0
    queue, statuses, states = [(0.0, 0.0)] * plant.delay, [], []
    shield.reset(start)
    for step in range(steps):
        way, lie = (v * (-1 if rng.random() < p else 1) for v, p in ((way, 0.01), (lie, 0.1)))
        reading = (x + lie * way * plant.state_error)[~plant.unmeasured]
        human = way * (shield.sharing == "add")
        first = [[human]] * shield.human_first
        u, status = shield(reading * (np.nan if step in lose else 1), [3 * way], *first)
        queue.append((human, u[0]))
        x = moved(x, sum(v * (gain or (1.2 if v * way > 0 else 0.8)) for v in queue.pop(0)))
        statuses.append(status), states.append(x)
    return np.array(statuses), np.array(states)


@pytest.mark.parametrize("measured", [None, ["x"]])
@pytest.mark.parametrize(
    ("delay", "options"), [(0, {}), (3, {"human_first": True}), (4, {"sharing": "residual"})]
)
def test_a_shield_holds_against_all_errors_at_once(measured, delay, options, rng):
    plant = cart(3.0 if "sharing" in options else 1.0, delay=delay, measured=measured)
    shield = hg.Shield(plant, ROOM, **options)
    episodes = [drive(shield, rng, start=[0, 0]) for _ in range(6)]
    statuses, states = map(np.concatenate, zip(*episodes, strict=True))
    assert statuses.max() == Status.CORRECTED and ROOM.contains(states).all()
    assert np.abs(states[:, 0]).max() > 0.93


def test_with_no_start_given_the_first_answers_are_the_safest(rng):
    shield = hg.Shield(cart(measured=["x"], delay=1), ROOM)
    statuses, states = drive(shield, rng)
    assert statuses[0] == Status.INVALID and statuses[4:].max() == Status.CORRECTED
    assert ROOM.contains(states).all()
    centre, error = shield.estimate
    assert (np.abs(centre - states[-2]) <= error + 1e-9).all() and error[1] < 0.35


@pytest.mark.parametrize("delay", [0, 2])
def test_a_few_lost_readings_change_little_and_many_stop_the_plant(delay, rng):
    shield = hg.Shield(cart(delay=delay), ROOM)
    statuses, states = drive(shield, rng, lose=[k for k in range(250) if k % 10 > 6])
    assert (statuses[:11] == Status.PASSED).all() and statuses.max() <= Status.INVALID
    assert ROOM.contains(states).all() and np.abs(states[:, 0]).max() > 0.93
    assert drive(shield, rng, lose=range(5, 250))[0][-1] == Status.INVALID


@pytest.mark.parametrize("gain", [0.6, 1.4])
def test_a_wrong_gain_is_reported_until_the_next_episode(gain, rng):
    shield = hg.Shield(cart(3.0), ROOM, sharing="residual")
    statuses, states = drive(shield, rng, gain=gain)
    assert shield.mismatch in ("x", "v") and (statuses[10:] == Status.MISMATCH).all()
    assert ROOM.contains(states).all()
    assert drive(shield, rng)[0].max() == Status.CORRECTED and shield.mismatch is None


def test_a_shield_watches_only_once_it_has_been_reset():
    shield = hg.Shield(cart(state_error=0, gain_error=0), ROOM)
    assert {shield([x, 0], [0.0])[1] for x in (0.5, -0.5, 0.2)} == {Status.PASSED}
    shield.reset()
    assert [shield([x, 0], [0.0])[1] for x in (0.5, 0.5, 0.51)] == [0, 0, Status.MISMATCH]
    assert shield.mismatch == "x"


def test_a_simulator_with_a_rougher_integrator_is_no_wrong_plant(rng):
    shield, x = (
        hg.Shield(cart(3.0, state_error=0, gain_error=0), ROOM, sharing="residual"),
        np.zeros(2),
    )
    shield.reset()
    for wanted in np.repeat(rng.uniform(-3, 3, 10), 5):
        u, status = shield(x, [wanted])
        x = x + DT * np.array([x[1], u[0]])
        assert status <= Status.CORRECTED


def test_an_environment_reports_a_delay_that_was_not_stated_and_a_vector_equals_its_copies():
    options = {"human": hg.ConstantHuman(), "safe_set": ROOM, "hardware": hg.Hardware(delay=5)}
    options |= {"plant": cart(delay=1), "max_episode_steps": 12}
    env = hg.SafetyFilter(gym.make("hitl/SharedControl-v0", **options))
    envs = hg.SafetyFilter(gym.make_vec("hitl/SharedControl-v0", 2, **options))
    env.reset(seed=1), envs.reset(seed=0)
    ended, seen = False, []
    for _ in range(30):
        infos = envs.step(np.ones((2, 1)))
        info = env.reset()[1] if ended else env.step([1.0])[4]
        assert all(np.array_equal(infos[4][key][1], value) for key, value in info.items())
        ended, env = infos[3][1], pickle.loads(pickle.dumps(env))
        seen.append((info["filter_status"], info["mismatch"]))
    assert seen[11] == seen[24] == (Status.MISMATCH, 1) and seen[12] == (Status.PASSED, -1)


@pytest.mark.parametrize(
    ("name", "value"), [("delay", 60), ("state_error", 0.9), ("gain_error", 0.7)]
)
def test_a_refusal_gives_the_most_that_would_do(name, value):
    plant = cart(state_error=0, gain_error=0).replace(dt=0.1)
    with pytest.raises(hg.NoGuaranteeError, match=f"found is {name}=") as refusal:
        hg.Shield(plant.with_errors(**{name: value}), ROOM)
    most = float(re.findall(r"[\d.]+", str(refusal.value).split("=")[-1])[0])
    bearable, too_much = (int(most), int(most) + 1) if name == "delay" else (most, 1.2 * most)
    assert most and hg.Shield(plant.with_errors(**{name: bearable}), ROOM)
    with pytest.raises(hg.NoGuaranteeError):
        hg.Shield(plant.with_errors(**{name: too_much}), ROOM)


def test_inputs_that_each_push_several_states_keep_their_filter():
    mixing = np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1]]) / 3
    plant = hg.LinearPlant(
        1.01 * np.eye(3), 0.02 * mixing, None, DT, None, None, (-1, 1), (-3, 3), state_error=0.01
    )
    shield, x, rng = (
        hg.Shield(plant, hg.Box([-1] * 3, [1] * 3)),
        np.zeros(3),
        np.random.default_rng(0),
    )
    shield.reset()
    for way in np.repeat(rng.choice([-1.0, 1.0], (10, 3)), 60, axis=0):
        u, status = shield(x + rng.choice([-0.01, 0.01], 3), 3 * way)
        x = plant.step(x, way, u)
        assert status <= Status.CORRECTED and np.abs(x).max() <= 1


def fall(x, u):
    return x[1], 3 * math.sin(x[0]) + u[0]


@pytest.mark.long
def test_a_grid_holds_a_pendulum_whose_angle_alone_is_measured(rng):
    errors = {"delay": 2, "state_error": 0.005, "gain_error": 0.2, "measured": ["angle"]}
    plant = hg.NonlinearPlant(fall, ["angle", "rate"], 1, 0.05, (-4, 4), **errors)
    shield, furthest = hg.Shield(plant, hg.Box([-0.6, -2], [0.6, 2]), sharing="residual"), 0.0
    for lost in (0.0, 0.0, 0.1):
        x, queue = np.zeros(2), [0.0, 0.0]
        shield.reset(x)
        for step, way in enumerate(np.repeat(rng.choice([-1, 1], 10), 40)):
            error = np.nan if step and rng.random() < lost else rng.choice([-0.005, 0.005])
            u, status = shield([x[0] + error], [4 * way])
            push, queue = queue[0] * (1.2 if queue[0] * way > 0 else 0.8), [queue[1], u[0]]
            for _ in range(5):
                x = x + 0.01 * np.array(fall(x + 0.005 * np.array(fall(x, [push])), [push]))
                furthest = max(furthest, abs(x[0]))
            assert status <= (Status.INVALID if lost else Status.CORRECTED)
    assert shield.method == "grid" and 0.4 < furthest <= 0.6
