"""Identification under sensor noise, feedback, gusts and dead time."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import hitl_gym as hg
from hitl_gym.logs.identification.bounds import beyond_the_groups

A, B = np.array([[1, 0.1], [-0.08, 0.93]]), np.array([0.006, 0.12])
LIMITS = {"human_limits": (-1, 1), "machine_limits": (-3, 3)}
NAMES = (["x", "v"], ["u"], 0.1)


def steered(
    seed=0,
    *,
    delay=0,
    noise=0.01,
    own=0.05,
    memory=0.9,
    gust=0.0,
    sees_log=True,
    trials=40,
    late=0.0,
    lasting=0.9,
):
    """Logs of someone who steers to the origin. A share `late` of a command acts one row later."""
    rng, steps = np.random.default_rng(seed), 250
    x, (wish, wind) = 0.3 * rng.normal(size=(trials, 2)), rng.normal(size=(2, trials))
    commands, rows = [np.zeros(trials)] * (delay + 1), []
    for k in range(steps):
        logged = x + noise * rng.normal(size=x.shape)
        wish = memory * wish + np.sqrt(1 - memory**2) * rng.normal(size=trials)
        wind = lasting * wind + np.sqrt(1 - lasting**2) * rng.normal(size=trials)
        commands.append(own * wish - (logged if sees_log else x) @ [0.8, 0.9])
        rows.append(np.column_stack([range(trials), np.full(trials, k / 10), logged, commands[-1]]))
        acting = (1 - late) * commands[-1 - delay] + late * commands[-2 - delay]
        x = x @ A.T + np.outer(acting + gust * wind, B)
    return pd.DataFrame(np.vstack(rows), columns=["trial", "t", "x", "v", "u"])


def assert_covered(found):
    """At the corners of a box of states and of the inputs, the true step is within the bounds."""
    corners = hg.Box([-1, -2, -4], [1, 2, 4]).vertices()
    error = corners @ np.column_stack([A - found.A, B - found.B_human[:, 0]]).T
    assert found.disturbances == ["residual_x", "residual_v"]
    assert found.disturbance_limits.contains(error).all()


@pytest.mark.parametrize("delay", [0, 1, 3])
@pytest.mark.parametrize(
    "kind", [{}, {"sees_log": False}, {"memory": 0.0}, {"gust": 0.08, "noise": 0.001}], ids=str
)
def test_noise_and_feedback_bias_neither_the_gains_nor_the_delay(kind, delay):
    found = hg.identify_plant(steered(delay=delay, **kind), *NAMES, **LIMITS)
    assert found.delay == delay
    assert found.B_human[1, 0] == pytest.approx(B[1], rel=0.15)
    assert pytest.approx(A, abs=0.02) == found.A
    assert_covered(found)


@pytest.mark.parametrize("kind", [{"own": 0.03}, {"gust": 0.08, "noise": 0.001}], ids=str)
def test_more_logs_remove_an_error_that_least_squares_keeps(kind):
    frame = steered(trials=300, **kind).sort_values(["trial", "t"])
    values = frame[["x", "v", "u"]].to_numpy().reshape(300, -1, 3)
    plain = np.linalg.lstsq(values[:, :-1].reshape(-1, 3), values[:, 1:, 1].ravel())[0]
    assert abs(plain[2] - B[1]) > 0.012
    assert hg.identify_plant(frame, *NAMES).B_human[1, 0] == pytest.approx(B[1], abs=0.006)


@pytest.mark.parametrize("seed", range(6))
def test_the_bounds_from_weak_logs_cover_the_true_plant(seed):
    frame = steered(seed, own=0.015 * 1.3**seed, trials=6)
    assert_covered(hg.identify_plant(frame, *NAMES, **LIMITS, delay=0))


def test_a_gain_that_the_logs_do_not_reveal_is_refused():
    with pytest.raises(ValueError, match="do not reveal what 'u' does"):
        hg.identify_plant(steered(own=0.0005, memory=0.0, trials=4), *NAMES, delay=0)


def test_a_delay_that_the_logs_leave_open_is_refused_until_it_is_given():
    frame = steered(delay=1, memory=0.999, own=0.2, noise=0.03, sees_log=False, trials=6)
    with pytest.raises(ValueError, match=r"rows late.*delay="):
        hg.identify_plant(frame, *NAMES)
    assert hg.identify_plant(frame, *NAMES, delay=1).delay == 1


def test_a_dead_time_between_two_rows_widens_the_bounds_by_the_part_that_comes_late():
    found = hg.identify_plant(steered(delay=1, late=0.25, noise=0.001), *NAMES, **LIMITS)
    assert (found.delay, found.B_human[1, 0]) == (1, pytest.approx(B[1], rel=0.05))
    assert 1 < found.disturbance_limits.high[1] / (0.25 * B[1] * 8) < 1.5


def test_the_bounds_grow_with_the_limits_and_the_range_is_the_logged_one():
    frame = steered(trials=10)
    weak, strong = (
        hg.identify_plant(frame, *NAMES, human_limits=(-1, 1), machine_limits=(-most, most))
        for most in (1, 30)
    )
    assert (strong.disturbance_limits.high > 1.5 * weak.disturbance_limits.high).all()
    assert weak.state_range == hg.Box(frame[["x", "v"]].min(), frame[["x", "v"]].max())


def test_logs_are_checked_against_the_delay_of_their_plant():
    frame = steered(delay=2, noise=0.0, own=0.5, memory=0.3, trials=4)
    plant = hg.LinearPlant(A, B, states=["x", "v"], inputs=["u"], delay=2)
    logs = hg.read_logs(frame, plant)
    assert len(logs) == len(frame)
    assert np.abs(logs.residuals()).max() < 1e-12
    assert not np.any(logs.residual_limits())
    for wrong in (0, 3):
        with pytest.raises(ValueError, match="needs delay=2"):
            hg.read_logs(frame, plant.replace(delay=wrong))


def test_rough_matrices_take_their_residuals_in_the_logs_as_disturbances():
    logs = hg.paper_logs(5)
    rough = logs.plant.replace(B_human=1.1 * logs.plant.B_human)
    widened = rough.with_residual(*hg.read_logs(logs, rough).residual_limits())
    missed = -0.1 * logs.inputs[logs.rows_after > 0] @ logs.plant.B_human.T
    assert widened.disturbances == ["residual_x1", "residual_x2"]
    np.testing.assert_allclose(widened.disturbance_limits.low, missed.min(axis=0))
    np.testing.assert_allclose(widened.disturbance_limits.high, missed.max(axis=0))


@pytest.mark.parametrize("law", ["normal", "exponential"])
def test_few_new_groups_pass_the_bound_that_the_logged_ones_give(law, rng):
    peaks = getattr(rng, law)(size=(25, 20_000, 20)).max(axis=-1)
    assert np.mean(peaks[0] > peaks[1:].max(axis=0)) == pytest.approx(1 / 25, rel=0.15)
    assert np.mean(peaks[0] > beyond_the_groups(peaks[1:])) < 0.007


@pytest.mark.parametrize("seed", range(3))
def test_the_car_logs_give_their_kinematics_and_bounds_for_other_drivers(seed, car_csv, car_plant):
    known, unseen = hg.read_logs(car_csv, car_plant).split(seed=seed)
    found = hg.identify_plant(known, car_plant.states, ["a"], 0.1, disturbances=["a_lead"])
    gains = np.column_stack([found.B_human, found.B_disturbance[:, 0]])
    assert found.delay == 0
    assert pytest.approx(car_plant.A, abs=1e-4) == found.A
    assert gains == pytest.approx(car_plant.B_human, abs=6e-4)
    assert [*found.A[2], gains[2, 0], found.A[0, 0]] == [0, 0, 1, 0, 1]
    logs = hg.read_logs(unseen, found)
    stepped = logs.disturbances[logs.rows_after > 0, :1]
    assert found.disturbance_limits.contains(np.hstack([stepped, logs.residuals()])).all()


@pytest.mark.parametrize("delay", [0, 2])
def test_the_bounds_allow_for_noise_on_a_smooth_logged_input(delay, rng):
    frame = steered(delay=delay, own=0.2, memory=0.5, noise=0.002)
    frame["u"] += 0.08 * rng.normal(size=len(frame))
    found = hg.identify_plant(frame, *NAMES, **LIMITS)
    assert found.delay == delay
    assert_covered(found)


def test_noise_on_the_logged_input_does_not_shrink_its_gain(rng):
    u = lfilter([1, 0, 0, 0, 1], 1, rng.normal(size=20_000))
    x = lfilter([0, 0.5], [1, -0.8], u) + 0.05 * rng.normal(size=len(u))
    frame = pd.DataFrame({"t": np.arange(len(u)), "x": x, "u": u + 0.6 * rng.normal(size=len(u))})
    found = hg.identify_plant(frame, ["x"], ["u"], 1)
    assert found.B_human.item() == pytest.approx(0.5, abs=0.015)  # least squares gives 0.42


@pytest.mark.parametrize("lasting", [0.6, 0.85, 0.93, 0.97])
def test_a_gust_of_any_persistence_leaves_the_gains_right(lasting):
    frame = steered(gust=0.2, lasting=lasting, noise=0.0, trials=200)
    found = hg.identify_plant(frame, *NAMES, **LIMITS, delay=0)
    assert pytest.approx(A, abs=0.015) == found.A
    assert_covered(found)


def with_deadband(values, band):
    held = values.to_numpy().copy()
    for k in range(1, len(held)):
        held[k] = held[k - 1] if abs(held[k] - held[k - 1]) < band else held[k]
    return held


HOLDS = {
    "deadband": lambda values: with_deadband(values, 0.06),
    "slow": lambda values: values.where(np.arange(len(values)) % 3 == 0).ffill(),
}


@pytest.mark.parametrize("hold", HOLDS)
@pytest.mark.parametrize(
    ("columns", "delay", "noise", "gust"),
    [(["x", "v"], 2, 0.0, 0.0), (["v"], 0, 0.003, 0.0), (["x", "v"], 1, 0.003, 0.03)],
)
def test_a_value_that_was_only_held_is_no_measurement(hold, columns, delay, noise, gust):
    frame = steered(delay=delay, noise=noise, gust=gust, own=0.3, memory=0.8, trials=16)
    frame[columns] = frame.groupby("trial")[columns].transform(HOLDS[hold])
    found = hg.identify_plant(frame, *NAMES, **LIMITS)
    assert found.delay == delay
    assert found.B_human[1, 0] == pytest.approx(B[1], rel=0.03)
    assert pytest.approx(A, abs=0.01) == found.A
    assert_covered(found)
    assert len(hg.read_logs(frame, found)) == len(frame)
