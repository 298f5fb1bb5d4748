import runpy
import sys
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest

import hitl_gym as hg
from hitl_gym.cli.main import main
from hitl_gym.evaluation.results import load_results

pytestmark = pytest.mark.filterwarnings("error:.*cells failed")
SMALL = ["--seeds", "2", "--episodes", "10", "--probes", "5", "--workers", "1"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_command_gives_the_librarys_table_and_writes_its_files(run_json):
    document = run_json("evaluate", "--humans", "nominal", "noisy+lagged", "--seed", 3, *SMALL)
    sizes = {"seeds": [3, 4], "episodes": 10, "probes": 5, "workers": 1}
    same = hg.evaluate("hitl/Reachability-v0", "lqr", humans=["nominal", "noisy+lagged"], **sizes)
    assert document["rows"] == same.table()
    folder = Path("hitl-gym-evaluation/Reachability")
    assert load_results(folder / "results.json").table() == same.table()
    assert len(pd.read_csv(folder / "results.csv")) == 5
    assert "noisy+lagged" in (folder / "report.html").read_text(encoding="utf-8")


def test_a_users_own_plant_human_and_agent_class(tmp_path, monkeypatch, capsys):
    reachability = gym.make("hitl/Reachability-v0").unwrapped
    reachability.plant.to_toml("plant.toml")
    reachability.human.save("human.json")
    Path("my_agents.py").write_text(
        "class Idle:\n"
        "    def __init__(self, env, seed): pass\n"
        "    def predict(self, observations): return 0 * observations[:, :2]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    own = ["--plant", "plant.toml", "--human", "human.json", "--safe-set", "x1=-0.5:", "x2=-5:5"]
    words = [*own, "--env-args", "max_episode_steps=15", "--agents", "my_agents:Idle", "--out", "o"]
    assert main(["evaluate", *words, "--steps", "10", *SMALL]) == 0
    assert "my_agents:Idle" in capsys.readouterr().out
    results = load_results("o/results.json")
    assert results.plane["offsets"] == [5, 0.5, 5]
    assert results.rows[-1]["return"] == results.rows[0]["return"] <= 15


def test_failed_cells_are_listed_beside_the_table_and_set_the_exit_status(capsys):
    words = ["--filters", "none", "worst-case", "--safe-set", "x1=-1:1", "x2=-4:4", *SMALL]
    assert main(["evaluate", *words]) == 3
    printed = capsys.readouterr().out
    assert printed.count("FAILED") == 1
    assert "worst-case, nominal, seed 0" in printed and "and 3 more" in printed
    table = pd.read_csv("hitl-gym-evaluation/Reachability/results.csv")
    assert table.groupby("filter")["episodes"].sum().to_dict() == {"none": 60, "worst-case": 0}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["hitl/Nowhere-v0"], "hitl/Reachability-v0"),
        (["hitl/SharedControl-v0"], "needs --plant and --human and --safe-set"),
        (["--agents", "pop"], "choose one of"),
        (["--safe-set", "gap=2:"], "the states are x1, x2"),
        (["--env-args", "speed=2"], "no argument 'speed'"),
        (["Pendulum-v1"], "is not a hitl-gym environment, so give it a human"),
        (["hitl/LaneKeeping-v0", "--filters", "risk=0.1"], "give the environment a fitted human"),
        (["--map", "map.yaml"], "both --map and --radius"),
        (["--map", "map.yaml", "--radius", "0"], "give --map-states"),
        (["--seeds", "0"], "seeds must be"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(run_failing, words, message):
    assert message in run_failing("evaluate", *words)
    assert list(Path().iterdir()) == []


def test_a_map_is_joined_to_the_bounds(run_json, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("map.pgm").write_bytes(b"P5 6 2 255 " + 2 * bytes([254, 254, 254, 254, 0, 254]))
    Path("map.yaml").write_text("{image: map.pgm, resolution: 1.0, origin: [-2, -1, 0]}")
    hg.LinearPlant([[1, 0], [0, 1]], [0.5, 0], states=["x", "y"]).save("plant.json")
    Path("walker.py").write_text("def walk(x):\n    return [1.0]\n")
    words = [
        "--plant",
        "plant.json",
        "--human",
        "walker:walk",
        "--map",
        "map.yaml",
        "--radius",
        0.4,
    ]
    words += ["--env-args", "start=[0,0]", "max_episode_steps=4", "--agents", "human-alone"]
    for more, outside in (([], 1), (["--safe-set", "x=:1.2"], 2)):
        row = run_json("evaluate", *words, *more, *SMALL, "--probes", 0)["rows"][0]
        assert row["violating_steps"] == outside


def test_the_script_writes_a_table_and_a_report(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["evaluate.py", "--small"])
    runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "evaluate.py"), run_name="__main__")
    table = pd.read_csv("hitl-gym-comparison/results.csv")
    assert table.query("filter == 'worst-case'")["violations"].tolist() == [0] * 7
    assert Path("hitl-gym-comparison/report.html").exists()
