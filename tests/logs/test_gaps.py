import numpy as np
import pandas as pd
import pytest

import hitl_gym as hg

NAMES = (["gap", "v_own"], ["a"], 0.1)


def held(plant, chance, keys, steps=1500):
    """Every step of someone who changes their input with a `chance` a step, and when they did."""
    rng, x, commands, rows = np.random.default_rng(1), np.zeros(2), [0.0] * (plant.delay + 1), []
    for k in range(steps):
        wish = np.clip(rng.normal() - 0.1 * x[0] - 0.5 * x[1], -1.4, 1.4)
        commands.append((wish.round() if keys else wish) if rng.random() < chance else commands[-1])
        rows.append((k / 10, *x, commands[-1]))
        x = plant.step(x, [commands[-1 - plant.delay]])
    frame = pd.DataFrame(rows, columns=["t", "gap", "v_own", "a"])
    changes = frame[frame.a.diff() != 0]
    return frame[: changes.index[-1] + 1], changes


@pytest.mark.parametrize(
    ("keys", "chance", "max_gap"), [(True, 0.5, None), (True, 0.15, None), (False, 0.2, 9.0)]
)
@pytest.mark.parametrize("delay", [0, 2])
def test_logs_that_are_written_on_change_give_every_step_and_the_plant(
    keys, chance, max_gap, delay, cart
):
    plant = cart(delay=delay)
    every, changes = held(plant, chance, keys)
    found = hg.read_logs(changes, plant, max_gap=max_gap).to_frame()
    assert found[every.columns].to_numpy() == pytest.approx(every.to_numpy(), abs=1e-9)
    fitted = hg.identify_plant(changes, *NAMES, max_gap=max_gap)
    assert fitted.delay == delay
    assert fitted.B_human == pytest.approx(plant.B_human, abs=1e-6)
    assert pytest.approx(plant.A, abs=1e-6) == fitted.A


def test_noisy_logs_that_are_written_on_change_give_the_gain(plant, rng):
    changes = held(plant, 0.3, True, 4000)[1]
    changes = changes + rng.normal(size=changes.shape) * [0, 0.005, 0.005, 0]
    fitted = hg.identify_plant(changes, *NAMES)
    assert (fitted.delay, fitted.B_human[1, 0]) == (0, pytest.approx(0.1, rel=0.02))


def test_keys_that_are_logged_between_steps_keep_their_values(cart):
    changes = held(cart(0.013), 0.05, True, 6000)[1]
    logs = hg.read_logs(changes.assign(t=0.13 * changes.t), cart())
    assert set(logs.inputs.ravel()) == {-1, 0, 1}
    assert len(logs.trials) == 1


def test_a_smooth_input_is_still_interpolated_across_lost_rows(plant, rng):
    t = np.arange(600) / 10
    v = 0.1 * (np.cumsum(np.sin(t)) - np.sin(t))
    moves = 0.1 * v + 0.005 * np.sin(t)
    frame = pd.DataFrame({"t": t, "gap": np.cumsum(moves) - moves, "v_own": v, "a": np.sin(t)})
    logs = hg.read_logs(frame[rng.random(600) > 0.3], plant)
    assert logs.inputs[:, 0] == pytest.approx(np.sin(logs.t), abs=0.012)
