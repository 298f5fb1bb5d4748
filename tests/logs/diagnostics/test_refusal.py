import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hitl_gym as hg


def scaled(factor, *names):
    return lambda frame: frame.assign(**{name: frame[name] * factor for name in names})


def shifted(rows, *names):
    return lambda frame: frame.assign(**frame.groupby("trial")[[*names]].shift(rows)).dropna()


CAR_MISTAKES = {
    "'v' and 'v_lead' must be divided by 3.6": scaled(3.6, "v", "v_lead"),
    "'gap' must be divided by 3.281": scaled(3.28084, "gap"),
    "'a' and 'a_lead' must be multiplied by 9.807": scaled(1 / 9.81, "a", "a_lead"),
    "the opposite sign in 'a'": scaled(-1, "a"),
    "'a' and 'a_lead' must move up by 1 row": shifted(1, "a", "a_lead"),
    "'a' must move down by 10 row": shifted(-10, "a"),
    "swapped columns: 'a' and 'a_lead'": lambda f: f.rename(columns={"a": "a_lead", "a_lead": "a"}),
    "another time scale": scaled(0.5, "t"),
    "shuffled rows": lambda frame: frame.assign(a=np.random.default_rng(0).permutation(frame.a)),
}


@pytest.mark.parametrize("cause", CAR_MISTAKES)
def test_a_mistake_in_the_car_logs_is_named(cause, car_csv, car_plant):
    frame = CAR_MISTAKES[cause](pd.read_csv(car_csv))
    with pytest.raises(ValueError, match=f"does not explain.*{cause}"):
        hg.read_logs(frame, car_plant)
    assert len(hg.read_logs(frame, car_plant, check=False))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [(scaled(3.6, "v_own"), "other units: 'v_own'"), (shifted(1, "a"), "shifted rows: 'a'")],
)
def test_a_mistake_is_named_in_small_logs_too(mistake, cause, frame, plant):
    with pytest.raises(ValueError, match=cause):
        hg.read_logs(mistake(frame), plant)


def test_other_units_throughout_show_against_the_limits(frame, cart):
    with pytest.raises(ValueError, match="'a' is far outside its limits"):
        hg.read_logs(scaled(100, "gap", "v_own", "a")(frame), cart(human_limits=(-3, 3)))


@given(
    seed=st.integers(0, 1000),
    dt=st.sampled_from([0.1, 1 / 60, 0.002]),
    steps=st.sampled_from([30, 200, 2000]),
    noise=st.sampled_from([0.001, 0.01, 0.05, 0.1]),
    gain=st.floats(0.85, 1.15),
)
def test_noise_and_a_loose_parameter_are_accepted(cart, drive, seed, dt, steps, noise, gain):
    frame, rng = drive(dt, steps=steps, seed=seed), np.random.default_rng(seed)
    for name in ("gap", "v_own", "a"):
        frame[name] += noise * frame[name].std() * rng.normal(size=len(frame))
    assert len(hg.read_logs(scaled(gain, "a")(frame), cart(dt))) == len(frame)


def test_other_units_are_seen_through_noise_at_sixty_hertz(cart, drive, rng):
    frame = drive(1 / 60, steps=2000)
    frame[["gap", "v_own"]] += rng.normal(0, 0.05, (len(frame), 2))
    with pytest.raises(ValueError, match="other units"):
        hg.read_logs(scaled(3.6, "v_own")(frame), cart(1 / 60))


def test_a_disturbance_that_was_not_logged_is_no_mistake(car_csv, car_plant):
    frame, B = pd.read_csv(car_csv).drop(columns="a_lead"), car_plant.B_human
    follower = hg.LinearPlant(car_plant.A, B[:, 0], states=car_plant.states, inputs=["a"])
    declared = follower.replace(
        B_disturbance=B[:, 1], disturbances=None, disturbance_limits=(-3, 3)
    )
    assert len(hg.read_logs(frame, follower)) == len(hg.read_logs(frame, declared)) == len(frame)


def test_logs_of_a_nonlinear_plant_are_judged_too():
    env = gym.make("hitl/Multirotor-v0")
    plant, rows = env.unwrapped.plant, []
    for trial in range(5):
        state = env.reset(seed=trial)[1]["state"]
        for step in range(40):
            info = env.step([0.0, 0.0])[4]
            rows.append([trial, step * plant.dt, *state, *info["human_input"]])
            state = info["state"]
    frame = pd.DataFrame(rows, columns=["trial", "t", *plant.states, *plant.inputs])
    assert np.abs(hg.read_logs(frame, plant).residuals()).max() < 1e-12
    with pytest.raises(ValueError, match=r"'tilt_command' must be divided by 57\.3 \(degrees"):
        hg.read_logs(scaled(180 / np.pi, "tilt_command")(frame), plant)
