import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hitl_gym as hg

DT, NOISE = 0.01, np.array([0.002, 0.005])
LIMITS = {"human_limits": (-3, 3)}


def step(x, push):
    return x + DT * np.stack([x[..., 1] + DT * push / 2, push], axis=-1)


def logs(rng, spread):
    """Trials of a cart at 100 Hz with two steps of delay, each with its own load."""
    x, gains = np.zeros((16, 2)), 1 + spread * np.linspace(-1, 1, 16)
    queue, rows = [np.zeros(16)] * 2, []
    for k, own in enumerate(np.repeat(rng.uniform(-3, 3, (40, 16)), 12, axis=0)):
        reading = x + NOISE * rng.uniform(-1, 1, x.shape)
        queue.append(np.clip(own - reading @ [1.0, 1.0], -3, 3))
        rows.append(np.column_stack([range(16), [k * DT] * 16, reading, queue[-1]]))
        x = step(x, gains * queue.pop(0))
    return pd.DataFrame(np.vstack(rows), columns=["trial", "t", "x", "v", "push"])


@pytest.mark.parametrize("spread", [0.0, 0.15])
def test_noise_and_changing_gains_are_told_from_motion_and_the_filter_holds(spread, rng):
    plant = hg.identify_plant(logs(rng, spread), ["x", "v"], ["push"], DT, linear=True, **LIMITS)
    assert plant.delay == 2 and spread <= plant.gain_error <= 2 * spread
    assert (plant.state_error >= NOISE).all() and (plant.state_error <= 3 * NOISE).all()
    assert (plant.disturbance_limits.high < 1.5 * NOISE).all()  # noise alone would need 2 × NOISE
    shield = hg.Shield(plant, hg.Box([-1, -2], [1, 2]), sharing="residual")
    shield.reset()
    x, queue, furthest = np.zeros(2), [0.0, 0.0], 0.0
    for way in np.repeat([1, -1, 1], 200):
        command, status = shield(x + NOISE * rng.choice([-1, 1], 2), [3 * way])
        queue.append(command[0])
        x = step(x, (1 - spread) * queue.pop(0))
        furthest = max(furthest, abs(x[0]))
        assert status <= hg.FilterStatus.CORRECTED
    assert 0.9 < furthest <= 1


def test_worst_case_sets_allow_for_the_errors():
    plant = hg.LinearPlant([[1.0]], [1.0], None, 0.1, None, None, (-1, 1), (-2, 2))
    box = hg.worst_case_sets(
        plant.with_errors(state_error=0.1, gain_error=0.2), [0.0], 2, machine=[2]
    )
    assert box[1].support([1.0]) == pytest.approx(0.1 + 2 * 1.2 * 3)


@pytest.mark.parametrize("seed", [20, 59])
def test_logs_of_small_quick_inputs_give_bounds_that_hold_under_full_ones(seed):
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "check_identification.py"))
    assert script["outcome"](script["random_study"](seed, False), seed, False)[0] == "held"
