"""Plants that are data: their compiled equations, their text and their file."""

import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import hitl_gym as hg
from hitl_gym.cli.main import main
from hitl_gym.evaluation.sweep.fingerprint import fingerprint
from hitl_gym.plants.equations import FUNCTIONS, Equations, Factor
from hitl_gym.plants.identified import IdentifiedPlant

STORED = Path(__file__).parents[1] / "stored" / "0.2" / "plant.json"


@pytest.fixture(scope="module")
def robot():
    return hg.load_plant(STORED)


def test_the_stored_plant_moves_as_its_file_says(robot, rng):
    x, u, r = rng.normal(size=(4, 50)), rng.uniform(-0.6, 0.6, (2, 50)), rng.uniform(-1, 1, (4, 50))
    (heading, v), (throttle, steering) = x[2:], u
    forward, left = v + 0.1 * abs(v) * r[0], 0.05 * abs(v) * r[1]
    slowing = 4 * abs(v) * (r[3] * v < 0)
    rates = [
        forward * np.cos(heading) - left * np.sin(heading),
        forward * np.sin(heading) + left * np.cos(heading),
        1.25 * v * np.tan(steering) + 0.1 * abs(v) * r[2],
        2 * throttle - 2 * v + (0.2 * abs(throttle) + slowing) * r[3],
    ]
    assert robot.rate(x.T, 0.3 * u.T, 0.7 * u.T, r.T) == pytest.approx(np.transpose(rates))
    assert pytest.approx(robot.step(x.T, u.T), abs=1e-5) == robot.dynamics.step(x, u, 0.1).T
    assert "dv/dt = - 2 v + 2 throttle" in str(robot)
    assert "moves x, y, heading, v while the plant is at rest" in robot.assumptions[-1]


def test_every_function_compiles_to_what_it_is_in_a_fit(rng):
    row = {(Factor(k % 3, name, 0.7), Factor(3)): k + 1.0 for k, name in enumerate(FUNCTIONS)}
    equations = Equations.of([row | {(): 0.5}], continuous=False)
    names = {"states": 1, "inputs": 1, "disturbances": ["wind", "residual_x1"], "dt": 0.1}
    plant = IdentifiedPlant(equations, own_channels=True, **names)
    x, human, machine, wind = columns = 3 * rng.normal(size=(4, 200, 1))
    expected = equations.step(x.T, columns[1:, :, 0], 0.1).T
    assert plant.step(x, human, machine, np.hstack([wind, wind])) == pytest.approx(expected)


def test_a_saved_plant_is_the_same_in_a_file_a_pickle_and_a_sweep(robot, tmp_path):
    robot.under("residual").save(tmp_path / "plant.json")
    again, first = (json.loads(file.read_text()) for file in (tmp_path / "plant.json", STORED))
    assert again["plant"] | first["plant"] == again["plant"]
    twin, x = pickle.loads(pickle.dumps(robot)), [0, 0, 1, 1]
    assert np.array_equal(twin.step(x, [1, 0.2]), robot.step(x, [1, 0.2]))
    assert fingerprint(twin) == fingerprint(robot)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tan"', "\"__import__('os').getcwd\"", "a term's function must be one of"),
        ('[5, "tan"', '[6, "tan"', "not those of these states"),
        ('"pose": [0, 1, 2]', '"pose": [1, 0, 2]', "not those of these states"),
        ("1.25", '"v"', "damaged"),
        ("1.25", "NaN", "damaged"),
        ('"version": 1', '"version": 2', "upgrade"),
        ("hitl-gym plant", "hitl-gym human", "is a hitl-gym human file"),
        ("}}", "", "damaged"),
    ],
)
def test_a_file_that_was_altered_is_refused(old, new, message, tmp_path):
    assert old in STORED.read_text()
    (tmp_path / "plant.json").write_text(STORED.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        hg.load_plant(tmp_path / "plant.json")


def test_a_linear_plant_keeps_its_fit_in_either_file_but_not_under_other_matrices(tmp_path):
    plant = hg.identify_plant(hg.paper_logs(4, "ar"))
    plant.save(tmp_path / "plant.json")
    plant.to_toml(tmp_path / "plant.toml")
    for name in ("plant.json", "plant.toml"):
        assert hg.load_plant(tmp_path / name).to_json() == plant.to_json()
    assert plant.replace(machine_limits=(-9, 9)).fit is plant.fit
    assert plant.replace(A=0.5 * plant.A).fit is None


def test_a_plant_that_is_code_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="is code"):
        gym.make("hitl/Multirotor-v0").unwrapped.plant.save(tmp_path / "plant.json")


@pytest.mark.long
def test_the_commands_and_a_saved_predictor_take_a_nonlinear_plant(
    robot, rng, tmp_path, monkeypatch, capsys, run_failing
):
    monkeypatch.chdir(tmp_path)
    inputs = rng.uniform(robot.human_limits.low, robot.human_limits.high, (16, 20, 2)).repeat(5, 1)
    states = robot.simulate(rng.normal(size=(16, 4)), inputs)[:, :-1]
    rows = np.dstack([states + 0.002 * rng.normal(size=states.shape), inputs]).reshape(-1, 6)
    trial, step = np.divmod(np.arange(len(rows)), 100)
    table = pd.DataFrame(rows, columns=robot.states + robot.inputs).assign(trial=trial, t=step / 10)
    table.to_csv("logs.csv", index=False)
    words = "fit logs.csv --states x y heading v --inputs throttle steering --dt 0.1 --components 1"
    assert main(f"{words} --pose x y heading".split()) == 0
    printed = capsys.readouterr().out
    assert "v tan(steering)" in printed and "4 of 16 trials" in printed
    assert "give it alone" in run_failing("fit", "logs.csv", "--plant", str(STORED), "--linear")

    hg.fit_predictor(hg.read_logs(table, robot), horizon=2).save("predictor.npz")
    assert hg.load_predictor("predictor.npz", plant=robot).plant.to_json() == robot.to_json()
