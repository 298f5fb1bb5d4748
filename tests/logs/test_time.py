import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hitl_gym as hg


def spelt(layout):
    return lambda moments: moments.dt.strftime(layout)


CLOCKS = {
    "timestamps": lambda moments: moments,
    "zoned": lambda moments: moments.dt.tz_localize("Asia/Tokyo"),
    "ISO, no zero fraction": lambda moments: moments.map(pd.Timestamp.isoformat),
    "offset": spelt("%Y-%m-%dT%H:%M:%S.%f+02:00"),
    "day first": spelt("%d/%m/%Y %H:%M:%S.%f"),
    "month first": spelt("%m/%d/%Y %I:%M:%S.%f %p"),
    "dots and a comma": spelt("%d.%m.%y %H:%M:%S,%f"),
    "month's name": spelt("%d %b %Y %H:%M:%S.%f"),
    "time of day": spelt("%H:%M:%S.%f"),
    "twelve hours": spelt("%I:%M:%S.%f %p"),
    "time objects": lambda moments: moments.dt.time,
    "minutes and seconds": spelt("%M:%S.%f"),
    "Unix time": lambda moments: (moments - pd.Timestamp(0)).dt.total_seconds(),
    "uptime": lambda moments: (moments - moments[0]).dt.total_seconds() + 12.34,
}


def over_midnight(frame):
    elapsed = pd.to_timedelta((1000 * frame.t).round() + 60_000 * frame.trial, "ms")
    return pd.Timestamp("2024-02-01 23:59:57") + elapsed


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_clock_times_become_seconds_into_the_trial(clock, frame, reads_as, tmp_path):
    stamped = frame.assign(t=clock(over_midnight(frame)))
    reads_as(stamped)
    stamped.to_csv(tmp_path / "logs.csv", index=False)
    reads_as(tmp_path / "logs.csv")


def test_other_clocks_and_units_can_be_stated(frame, plant, reads_as):
    reads_as(frame.assign(t=1000 * frame.t), time_unit="ms")
    odd = frame.assign(t=over_midnight(frame).dt.strftime("%Hh%M:%S+%f"))
    with pytest.raises(ValueError, match=r"row 0: 't' is '23h59.*time_format"):
        hg.read_logs(odd, plant)
    reads_as(odd, time_format="%Hh%M:%S+%f")


def test_jitter_in_the_stamps_alone_leaves_the_rows_as_they_are(frame, reads_as, rng):
    reads_as(frame.assign(t=frame.t + rng.uniform(-0.03, 0.03, len(frame))))


def test_sixty_hertz_stamped_in_milliseconds_is_kept_row_for_row(cart, drive):
    frame = drive(1 / 60, steps=600)
    logs = hg.read_logs(frame.assign(t=frame.t.round(3)), cart(1 / 60))
    assert np.array_equal(logs.states, frame[["gap", "v_own"]])


def test_a_clock_that_drifts_invents_no_rows(drive, plant, rng):
    frame = drive(trials=1, steps=3000)
    logs = hg.read_logs(frame.assign(t=frame.t * 0.999 + rng.normal(0, 0.002, 3000)), plant)
    assert np.array_equal(logs.inputs[:, 0], frame.a)


@given(st.integers(0, 1000), st.sampled_from([(0.07, 0.13), (0.02, 0.2), (0.005, 0.03)]))
def test_uneven_samples_give_the_true_motion_on_the_step(cart, seed, spacing):
    t = np.cumsum(np.r_[0, np.random.default_rng(seed).uniform(*spacing, 400)])
    frame = pd.DataFrame({"t": t, "gap": np.sin(t), "v_own": np.cos(t), "a": -np.sin(t)})
    logs = hg.read_logs(frame, cart())
    assert logs.t == pytest.approx(0.1 * np.arange(int(t[-1] / 0.1 + 1e-3) + 1))
    # Linear interpolation of a unit sine errs by at most h²/8.
    assert logs.states[:, 0] == pytest.approx(np.sin(logs.t), abs=spacing[1] ** 2 / 8 + 1e-4)


def test_faster_logs_give_each_step_its_mean_input(drive, plant):
    frame = drive(0.02, trials=2, steps=301)
    logs = hg.read_logs(frame, plant)
    assert np.array_equal(logs.states[:61], frame[["gap", "v_own"]][:301:5])
    assert logs.inputs[61:121, 0] == pytest.approx(
        frame.a[301:601].to_numpy().reshape(-1, 5).mean(1)
    )


def test_an_input_on_its_limit_stays_exactly_there(drive, plant):
    frame = drive(0.02, trials=1, steps=1001)
    frame["a"] = frame.a.clip(-0.3, 0.7)
    resting = (frame.a[:1000].to_numpy().reshape(-1, 5) == 0.7).all(axis=1)
    assert resting.any()
    assert (hg.read_logs(frame, plant, check=False).inputs[:200][resting] == 0.7).all()


def test_a_short_gap_is_filled_and_a_long_one_parts_the_trial(frame, plant):
    holed = frame.drop([10, *range(30, 40)])
    logs = hg.read_logs(holed, plant)
    assert logs.trials.tolist() == [0, 0, 1, 2, 3]
    assert logs.t[29:31].tolist() == [2.9, 4.0]
    assert np.flatnonzero(logs.interpolated).tolist() == [10]
    assert logs.states[10, 0] == pytest.approx(frame.gap[[9, 11]].mean())
    assert hg.read_logs(logs.to_frame(), plant).to_frame().equals(logs.to_frame())
    assert len(hg.read_logs(holed, plant, max_gap=1.1)) == len(frame)


@pytest.mark.parametrize(
    ("factor", "message"),
    [(1000, "milliseconds"), (1e6, "microseconds"), (10, "dt=1,"), (1 / 3600, "hours")],
)
def test_time_in_another_unit_is_refused(factor, message, frame, plant):
    with pytest.raises(ValueError, match=message):
        hg.read_logs(frame.assign(t=frame.t * factor), plant)


@pytest.mark.parametrize(
    ("name", "unit", "factor"),
    [("Time [ms]", "ms", 1e3), ("time_ms", "ms", 1e3), ("Timestamp (\u00b5s)", "us", 1e6)],
)
def test_a_clock_that_names_its_unit_is_read_only_in_that_unit(name, unit, factor, frame, plant):
    logged = frame.assign(t=frame.t * factor).rename(columns={"t": name})
    assert hg.read_logs(logged, plant, time_unit=unit).t == pytest.approx(frame.t.to_numpy())
    with pytest.raises(ValueError, match=f"give time_unit='{unit}'"):
        hg.read_logs(logged, plant)
