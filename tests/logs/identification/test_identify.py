import argparse

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import hitl_gym as hg
from hitl_gym.cli.log_arguments import add_log_arguments, load_logs

NAMES = (["gap", "v_own"], ["a"], 0.1)


def simulate(plant, rng, push=0.0, steps=200):
    inputs = rng.normal(size=(steps, 3))
    states = [np.zeros(plant.n_states)]
    for u in inputs[:-1]:
        states.append(plant.step(states[-1], *u[:, None]) + push)
    columns = [*plant.states, "u", "m", "d"]
    return pd.DataFrame(np.hstack([states, inputs]), columns=columns).assign(
        t=np.arange(steps) / 10
    )


@given(st.integers(0, 1000), st.integers(1, 4), st.sampled_from([1e-4, 1.0, 1e5]))
def test_exact_logs_give_back_their_plant_in_any_units(seed, n, unit):
    rng = np.random.default_rng(seed)
    human, machine, other = unit * rng.normal(size=(3, n))
    A = 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0]
    true = hg.LinearPlant(A, human, machine, B_disturbance=other)
    frame = simulate(true, rng)
    found = hg.identify_plant(
        frame, true.states, ["u"], 0.1, machine_inputs=["m"], disturbances=["d"]
    )
    for name in ("A", "B_human", "B_machine", "B_disturbance"):
        assert getattr(found, name) == pytest.approx(getattr(true, name), rel=1e-7, abs=1e-9)
    assert found.disturbance_limits == hg.Box(frame.d.min(), frame.d.max())


def test_a_constant_pull_becomes_a_fixed_disturbance(rng):
    true = hg.LinearPlant(0.9, 1.0, 0.0, B_disturbance=0.0)
    found = hg.identify_plant(simulate(true, rng, push=-0.98), ["x1"], ["u"], 0.1)
    assert found.A[0, 0] == pytest.approx(0.9)
    assert found.B_disturbance[0] == pytest.approx([-0.98])
    assert found.disturbance_limits.center == pytest.approx([1])


def tank(rng, noise=0.5, steps=4000):
    """Logs around temp = 80 and valve = 50, of temp⁺ = 0.9 temp + 0.1 valve + 3."""
    valve = 5 * rng.normal(size=steps)
    temp = lfilter([0, 1], [1, -0.9], 0.1 * valve + noise * rng.normal(size=steps))
    return pd.DataFrame({"t": np.arange(steps), "temp": 80 + temp, "valve": 50 + valve})


def test_an_operating_point_neither_bends_the_gains_nor_is_lost(rng, tmp_path):
    frame = tank(rng)
    limits = {"human_limits": (30, 70), "machine_limits": (-60, 60)}
    hg.identify_plant(frame, ["temp"], ["valve"], 1, **limits).to_toml(tmp_path / "plant.toml")
    found = hg.LinearPlant.from_toml(tmp_path / "plant.toml")
    assert found.A[0, 0] == pytest.approx(0.9, abs=0.015)
    logs = hg.read_logs(frame, found)
    assert logs.residuals().mean() == pytest.approx(0, abs=1e-9)
    steady = hg.ReplayHuman(np.full(200, 50.0))
    env = gym.make("hitl/SharedControl-v0", plant=found, human=steady, safe_set=hg.Box(60, 100))
    env.reset(seed=0, options={"state": [70.0]})
    states = [env.step([0.0])[-1]["state"][0] for _ in range(100)]
    assert states[-1] == pytest.approx(80, abs=0.3)


def test_logs_around_zero_get_no_constant(rng):
    frame = tank(rng).eval("temp = temp - 80").eval("valve = valve - 50")
    assert hg.identify_plant(frame, ["temp"], ["valve"], 1).disturbances == ["residual_temp"]


@pytest.mark.parametrize(
    ("noise", "cause"), [(0.02, "must move up by 1"), (0.5, ".* logged after")]
)
def test_an_input_that_was_logged_late_is_named_though_the_fit_gives_it_no_effect(
    noise, cause, rng
):
    frame = tank(rng, noise)
    with pytest.raises(ValueError, match=f"'valve' {cause}"):
        hg.identify_plant(frame.assign(valve=frame.valve.shift()).dropna(), ["temp"], ["valve"], 1)


@pytest.mark.parametrize("noise", [0.0, 0.02, 0.5])
@pytest.mark.parametrize("delay", [1, 5, 30, 60, 200])
def test_an_input_that_acts_late_gives_the_plant_a_delay(delay, noise, rng):
    frame = tank(rng, noise)
    early = frame.assign(valve=frame.valve.shift(-delay)).dropna()
    found = hg.identify_plant(early, ["temp"], ["valve"], 1)
    assert found.delay == delay
    assert [found.A.item(), found.B_human.item()] == pytest.approx(
        [0.9, 0.1], abs=1e-9 + noise / 25
    )
    assert hg.read_logs(early, found).residuals().std() == pytest.approx(noise, rel=0.05, abs=1e-9)


def test_a_person_who_reacts_to_the_state_is_not_taken_for_a_shift(rng):
    own, gust = rng.normal(size=(2, 30_000)) * [[0.4], [1.0]]
    x = lfilter([0, 1], [1, -0.4], 0.5 * own + gust)
    frame = pd.DataFrame({"t": np.arange(30_000), "x": x, "u": own - x})
    found = hg.identify_plant(frame, ["x"], ["u"], 1)
    assert found.A[0, 0] - found.B_human[0, 0] == pytest.approx(0.4, abs=0.05)


def test_the_residual_covers_every_step_of_the_car_logs(car_csv, car_plant):
    found = hg.identify_plant(car_csv, car_plant.states, car_plant.inputs, 0.1)
    assert pytest.approx(car_plant.A, abs=1e-3) == found.A
    assert found.B_human == pytest.approx(car_plant.B_human, abs=1e-3)
    assert found.disturbances == ["residual_gap", "residual_v", "residual_v_lead"]
    assert found.disturbance_limits.contains(hg.read_logs(car_csv, found).residuals()).all()


def test_lost_rows_jitter_and_stops_do_not_bend_the_fit(drive, plant, rng):
    frame = drive(steps=200)
    rough = frame.assign(t=frame.t + rng.uniform(-0.02, 0.02, 800))[rng.random(800) > 0.1]
    found = hg.identify_plant(rough, *NAMES)
    assert found.B_human == pytest.approx(plant.B_human)
    assert found.disturbances == []
    stopped = hg.LinearPlant(0.9, 1.0, 0.0, B_disturbance=0.0, state_limits=(0, np.inf))
    found = hg.identify_plant(simulate(stopped, rng), ["x1"], ["u"], 0.1, state_limits=(0, np.inf))
    assert found.B_human[0, 0] == pytest.approx(1.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(a=0.5), "'a' .* never changes"),
        (lambda f: f.assign(a=-2 * f.v_own), "'a' is a linear function"),
        (lambda f: f[:5], "record more"),
        (lambda f: f.assign(t=1000 * f.t), "milliseconds"),
        (lambda f: f.assign(a=f.groupby("trial").a.shift()).dropna(), "shifted rows"),
    ],
)
def test_logs_that_cannot_identify_a_plant_are_refused(change, message, frame):
    with pytest.raises(ValueError, match=message):
        hg.identify_plant(change(frame), *NAMES)


def test_a_command_takes_a_plant_or_the_names_to_identify_one(frame, plant, tmp_path):
    def load(words):
        parser = argparse.ArgumentParser()
        add_log_arguments(parser)
        return load_logs(
            parser.parse_args([str(tmp_path / "a.csv"), "--columns", "t=Time", *words])
        )

    frame.rename(columns={"t": "Time"}).to_csv(tmp_path / "a.csv")
    plant.to_toml(tmp_path / "plant.toml")
    assert np.array_equal(load(["--plant", str(tmp_path / "plant.toml")]).plant.A, plant.A)
    logs = load(["--states", "gap,v_own", "--inputs", "a", "--dt", "0.1"])
    assert pytest.approx(plant.A, abs=1e-3) == logs.plant.A
    assert logs.plant.disturbance_limits.contains(logs.residuals()).all()
    for words in (["--states", "gap"], ["--plant", "plant.toml", "--dt", "0.1"]):
        with pytest.raises(ValueError, match="--plant"):
            load(words)


@pytest.mark.parametrize("late", [1, 2])
def test_a_smooth_input_that_was_logged_after_its_step_is_named(drive, late):
    frame = drive(steps=300)
    logged = frame.assign(a=frame.groupby("trial").a.shift(late)).dropna()
    with pytest.raises(ValueError, match=f"'a' must move up by {late}"):
        hg.identify_plant(logged, *NAMES)


@pytest.mark.parametrize("own", [0.0, 0.01, 0.1, 1.0])
@pytest.mark.parametrize("smoothing", [0.0, 0.7])
@pytest.mark.parametrize(("delay", "lead"), [(0, 0), (2, 0), (0, 1)])
def test_feedback_in_a_gust_is_not_taken_for_a_shift(own, smoothing, delay, lead, rng):
    x, u = np.zeros((2, 3000))
    for k in range(3, 3000):
        x[k] = 0.8 * x[k - 1] + 0.3 * u[k - 1] + rng.normal()
        seen = x[k - delay] + lead * (x[k] - x[k - 1])
        u[k] = smoothing * u[k - 1] - 0.3 * seen + (own + 1e-3) * rng.normal()
    frame = pd.DataFrame({"t": np.arange(3000), "x": x, "u": u})
    if own < 1 and not (delay and smoothing):  # the gain's standard error is about 1 / (55 own)
        with pytest.raises(ValueError, match="do not reveal"):
            hg.identify_plant(frame, ["x"], ["u"], 1)
    else:
        found = hg.identify_plant(frame, ["x"], ["u"], 1)
        assert (found.delay, found.B_human.item()) == (0, pytest.approx(0.3, abs=0.06))


def test_a_delay_of_most_of_a_trial_is_found(rng):
    u = rng.normal(size=(200, 20))
    x = lfilter([0] * 13 + [0.5], [1, -0.8], u) + rng.normal(size=(200, 1)) * 0.8 ** np.arange(20)
    trial, t = np.divmod(np.arange(4000), 20)
    frame = pd.DataFrame({"trial": trial, "t": t, "x": x.ravel(), "u": u.ravel()})
    found = hg.identify_plant(frame, ["x"], ["u"], 1)
    assert (found.delay, found.B_human.item()) == (12, pytest.approx(0.5))


def test_a_wrong_delay_is_named_beside_the_right_one(rng):
    frame = tank(rng, 0.02)
    early = frame.assign(valve=frame.valve.shift(-7)).dropna()
    with pytest.raises(ValueError, match=r"dead time of 7 row\(s\), not 4") as refusal:
        hg.identify_plant(early, ["temp"], ["valve"], 1, delay=4)
    assert "check=False" not in str(refusal.value)
