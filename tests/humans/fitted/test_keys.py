from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hitl_gym as hg
from hitl_gym.humans.habits import Habits


def key_logs(limit, trials=30, steps=300):
    """Two carts, steered with two keys each towards goals that move, by someone slow to react."""
    rng, both = np.random.default_rng(0), np.eye(2)
    A, B = np.kron(both, [[1, 0.1], [0, 0.8]]), np.kron(both, [[0], [0.4]])
    plant = hg.LinearPlant(A, B, human_limits=(-limit, limit))
    x, (goal, u), rows = np.zeros((trials, 4)), np.zeros((2, trials, 2)), []
    for k in range(steps):
        goal = np.where(rng.random(goal.shape) < 0.025, rng.normal(0, 2, goal.shape), goal)
        wish = rng.normal(goal - x[:, ::2] - 0.5 * x[:, 1::2], 0.3)
        u = np.where(rng.random(u.shape) < 0.3, np.sign(wish.round()), u)
        rows.append(np.column_stack([range(trials), [k / 10] * trials, x, u]))
        x = plant.step(x, u)
    columns = ["trial", "t", *plant.states, *plant.inputs]
    return hg.read_logs(pd.DataFrame(np.vstack(rows), columns=columns), plant)


@pytest.mark.parametrize("limit", [1.0, np.inf])
def test_a_person_on_keys_is_simulated_on_those_keys_and_as_lively(limit):
    logs = key_logs(limit)
    human, logged = hg.fit_human(logs), Habits.of(logs)
    simulated = hg.simulate_logs(human, logs)
    assert np.abs(simulated.inputs - simulated.inputs.round()).max() < 1e-4
    assert logged.mismatch(Habits.of(simulated, logged.lags)) < 0.03
    far = replace(logs, states=logs.states + np.array([100, 0, -100, 0]))
    assert np.abs(hg.simulate_logs(human, far, 8, 2_000).states[1999::2000]).max() < 10


def test_keys_that_follow_the_clock_are_predicted_by_it():
    logs = hg.paper_logs(200)
    logs = replace(logs, inputs=np.sign(logs.inputs) * [0.5, 1.7])
    human = hg.fit_human(logs)
    stated = [human.predict([0, 0], t).share_at_limits[1] for t in logs.t[:100]]
    counted = (logs.inputs > 0).reshape(200, 100, 2).mean(axis=0)
    assert np.abs(stated - counted).mean() < 0.06
