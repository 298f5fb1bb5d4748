import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import hitl_gym as hg


@pytest.mark.parametrize("column", ["gap", "v_own", "a"])
@pytest.mark.parametrize("rows", [[250], [250, 251, 252], [200], [399]])
def test_a_sensor_that_drops_out_is_named(column, rows, drive, plant):
    frame = drive(steps=200)
    frame.loc[rows, column] = -999
    message = f"'{column}' is -999 at t = {frame.t[rows[0]]:g} s of trial 1"
    with pytest.raises(ValueError, match=message):
        hg.read_logs(frame, plant)
    with pytest.raises(ValueError, match=message):
        hg.identify_plant(frame, plant.states, plant.inputs, 0.1)
    mended = frame.replace(-999, np.nan)
    found = hg.identify_plant(mended, plant.states, plant.inputs, 0.1, drop_missing=True)
    assert pytest.approx(plant.A, abs=1e-6) == found.A


def test_a_rare_hard_push_that_the_plant_follows_is_no_glitch(rng):
    u = 0.01 * rng.normal(size=2000)
    u[[1, 700, 1500]] = 50
    frame = pd.DataFrame({"t": np.arange(2000), "x": lfilter([0, 1], [1, -0.1], u), "u": u})
    assert hg.identify_plant(frame, ["x"], ["u"], 1).A[0, 0] == pytest.approx(0.1)


@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize("steps", [15, 200])
def test_a_reset_under_a_running_clock_is_named(noise, steps, drive, plant, rng):
    frame = drive(trials=1200 // steps, steps=steps)
    frame[["gap", "v_own"]] += noise * rng.normal(size=(1200, 2))
    joined = frame.drop(columns="trial").assign(t=np.arange(1200) / 10)
    for read in (
        lambda logs: hg.read_logs(logs, plant).plant,
        lambda logs: hg.identify_plant(logs, plant.states, plant.inputs, 0.1),
    ):
        with pytest.raises(ValueError, match="a reset, after which") as refusal:
            read(joined)
        assert round(10 * float(re.search(r"t = (\S+) s", str(refusal.value))[1])) % steps == 0
        marked = read(joined.assign(trial=frame.trial))
        assert marked.B_human[1, 0] == pytest.approx(0.1, rel=0.05)
