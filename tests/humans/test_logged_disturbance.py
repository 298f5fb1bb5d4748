import json
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import hitl_gym as hg

PLANT = hg.LinearPlant(
    [[1, -0.1, 0.1], [0, 1, 0], [0, 0, 1]],
    [0, 0.1, 0],
    states=["gap", "v", "v_lead"],
    inputs=["a"],
    B_disturbance=[0, 0, 0.1],
    disturbances=["a_lead"],
)


def following(plant=PLANT, trials=12, steps=120, alike=False):
    """Exact logs behind leaders whose speed swings about 20, from phases that differ."""
    rng = np.random.default_rng(0)
    phase, rate = rng.uniform(0, 7, trials) * (not alike), rng.uniform(0.04, 0.08, trials)
    speeds = 20 + 3 * np.sin(phase + rate * np.arange(steps + 1)[:, None])
    x, rows = np.column_stack([np.full(trials, 30.0), speeds[0], speeds[0]]), []
    commands = [np.zeros((trials, 1))] * plant.delay
    for k, lead in enumerate(10 * np.diff(speeds, axis=0)[..., None]):
        commands.append((x - [30, 0, 0]) @ [[0.1], [-0.7], [0.7]] + rng.normal(0, 0.2, (trials, 1)))
        rows.append(np.column_stack([range(trials), [k / 10] * trials, x, commands[-1], lead]))
        x = plant.step(x, commands[-1 - plant.delay], None, lead)
    columns = ["trial", "t", *plant.states, "a", "a_lead"]
    return hg.read_logs(pd.DataFrame(np.vstack(rows), columns=columns), plant)


@pytest.fixture(scope="module")
def logs():
    return following()


@pytest.fixture(scope="module")
def human(logs):
    return hg.fit_human(logs, components=1, restarts=1)


def states_of(human, steps, plant=PLANT, copies=40, **arguments):
    safe_set = hg.Box([2, -np.inf, -np.inf], [np.inf] * 3)
    arguments |= {"plant": plant, "human": human, "safe_set": safe_set}
    envs = gym.make_vec("hitl/SharedControl-v0", copies, max_episode_steps=steps, **arguments)
    first = envs.reset(seed=0)[1]["state"]
    return np.array([first, *(envs.step(np.zeros((copies, 1)))[-1]["state"] for _ in range(steps))])


def test_the_leader_of_a_fitted_human_drives_the_trial_that_the_episode_starts_in(human, logs):
    logged = logs.states[:, 2].reshape(12, -1)
    for speeds in states_of(human, 119)[..., 2].T:
        assert speeds == pytest.approx(logged[np.abs(logged[:, 0] - speeds[0]).argmin()])


@pytest.mark.parametrize("start", [None, hg.Box([25, 18, 18], [35, 22, 22])])
def test_over_long_episodes_the_leader_keeps_its_range_and_its_manner(human, logs, start):
    speeds = states_of(human, 3000, start=start)[..., 2]
    assert logs.states[:, 2].min() - 1e-6 <= speeds.min() < speeds.max() <= 23 + 1e-6
    late = 10 * np.diff(speeds[1500:], axis=0)
    assert late.std() == pytest.approx(logs.disturbances.std(), rel=0.15)
    assert speeds[1500:].std() == pytest.approx(logs.states[:, 2].std(), rel=0.15)
    assert np.corrcoef(late[1:].ravel(), late[:-1].ravel())[0, 1] > 0.98


def test_a_leader_that_starts_below_the_logged_speeds_climbs_into_them(human):
    speeds = states_of(human, 1500, start=[30, 1, 1])[..., 2]
    assert speeds.min() == 1
    assert speeds[-1].min() > 16.9


def test_a_saved_human_brings_the_same_leader(human, tmp_path):
    human.save(tmp_path / "human.json")
    loaded = hg.load_human(tmp_path / "human.json")
    assert np.array_equal(states_of(loaded, 300), states_of(human, 300))
    content = json.loads((tmp_path / "human.json").read_text())
    content["disturbance"]["lengths"][0] += 1
    (tmp_path / "human.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match="damaged"):
        hg.load_human(tmp_path / "human.json")


def test_humans_of_both_file_versions_open():
    stored = Path(__file__).parents[1] / "stored"
    assert hg.load_human(stored / "0.1" / "human.json").disturbance is None
    speeds = states_of(hg.load_human(stored / "0.2" / "human.json"), 5, copies=1)[:, 0, 2]
    assert speeds == pytest.approx(following(trials=1, steps=40).states[:6, 2])


@pytest.mark.parametrize("delay", [0, 2])
def test_a_replayed_human_retraces_trials_beside_their_own_leaders(delay):
    logs = following(PLANT.replace(delay=delay), alike=True)
    logged, human = logs.states.reshape(12, -1, 3), hg.ReplayHuman(logs)
    for path in states_of(human, 119, logs.plant).swapaxes(0, 1):
        assert np.abs(logged - path).max(axis=(1, 2)).min() < 1e-9


@pytest.mark.parametrize("under_way", [False, True])
def test_simulated_logs_begin_with_the_commands_that_were_on_their_way(under_way):
    plant = hg.LinearPlant(0.9, 0.1, delay=3)
    x = 50 - 50 * 0.9 ** np.maximum(np.arange(20) - 3 * (not under_way), 0)
    logs = hg.read_logs(pd.DataFrame({"t": np.arange(20) / 10, "x1": x, "u1": 50.0}), plant)
    assert hg.simulate_logs(hg.ConstantHuman([50.0]), logs, 1).states[:, 0] == pytest.approx(x)


def test_a_disturbance_that_nothing_drives_is_named_if_the_plant_came_from_logs(logs):
    plant, start = (
        hg.identify_plant(logs, PLANT.states, ["a"], 0.1, disturbances=["a_lead"]),
        [30, 20, 20],
    )
    with pytest.warns(UserWarning, match="nothing moves the plant's a_lead"):
        states_of(hg.ConstantHuman(), 1, plant, start=start)
    with warnings.catch_warnings(action="error"):
        moved, resting = (
            states_of(hg.ConstantHuman(), 50, plant, start=start, disturbance=given)[..., 2].std()
            for given in (hg.LoggedDisturbance.of(logs), hg.ConstantHuman())
        )
    assert (moved > 1, resting) == (True, 0)


def test_long_logs_are_thinned_out_and_an_odometer_is_not_followed(logs):
    assert len(hg.LoggedDisturbance.of(logs, 500).to_json()["rows"]) == 480
    plant = PLANT.replace(
        A=[[1, 0, 0, 0.1], [0, 1, -0.1, 0.1], [0, 0, 1, 0], [0, 0, 0, 1]],
        B_human=[0, 0, 0.1, 0],
        B_machine=None,
        B_disturbance=[0, 0, 0, 0.1],
        states=["travelled", *PLANT.states],
        state_limits=None,
        state_range=None,
    )
    frame = logs.to_frame().eval("travelled = 0.1 * v_lead.cumsum() - 0.1 * v_lead")
    assert hg.LoggedDisturbance.of(hg.read_logs(frame, plant)).followed == (3,)


def test_with_a_delay_the_agent_sees_the_pending_commands():
    plant = hg.LinearPlant(0.9, 0.1, delay=2)
    human = hg.ReplayHuman([0.1, 0.2, 0.3])
    env = gym.make("hitl/SharedControl-v0", plant=plant, human=human, safe_set=(-1, 1))
    env.reset(seed=0)
    observation = [env.step([action])[0] for action in (-0.5, 0.6, 0.7)][-1]
    assert observation == pytest.approx([-0.04, 0.3, 0.2, 0.3, 0.6, 0.7])


def test_a_prediction_reads_labelled_values_by_name(logs):
    frame = logs.to_frame().assign(glare=np.cos(logs.t), rain=np.sin(logs.t))
    human = hg.fit_human(frame, PLANT, components=1, restarts=1, context=["glare", "rain"])
    shuffled = frame[frame.columns[::-1]]
    row = shuffled.iloc[50]
    plain = human.predict(logs.states[50], 5.0, logs.inputs[:50], [row.glare, row.rain])
    assert np.array_equal(human.predict(row, 5.0, shuffled[:50], row).means, plain.means)


def test_a_modified_human_keeps_the_leader(human):
    plain, noisy = (states_of(each, 50)[..., 2] for each in (human, hg.Noisy(human, 0.1)))
    assert plain.std(axis=0).min() > 0
    assert np.array_equal(noisy, plain)


def test_an_assignment_to_a_human_from_logs_is_refused(human, logs):
    settings = {human: "sharpness", human.disturbance: "dt", hg.ReplayHuman(logs): "afterwards"}
    for each, name in settings.items():
        with pytest.raises(AttributeError, match="cannot be changed"):
            setattr(each, name, getattr(each, name))
