import numpy as np
import pytest
from PIL import Image

import hitl_gym as hg
from hitl_gym.cli.main import main


@pytest.fixture
def words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs = hg.paper_logs(12, "ar")
    logs.to_frame().assign(mood=np.cos(logs.t)).to_csv("logs.csv", index=False)
    logs.plant.to_toml("plant.toml")
    return ["fit", "logs.csv", "--plant", "plant.toml", "--components", "4"]


def test_fit_saves_a_human_and_draws_it_beside_the_logs(words, run_json):
    document = run_json(*words, "--context", "mood", "--plot")
    human = hg.load_human("hitl-gym-human.json")
    assert (human.method, len(human.mixture), human.cues.context) == ("censored", 4, ("mood",))
    spread = document["habits"]["spread of u2"]
    assert spread["simulated"] == pytest.approx(spread["logs"], rel=0.2)
    assert np.ptp(Image.open(document["plot"]).convert("L")) > 200


def test_fit_prints_a_table_for_the_papers_method(words, capsys):
    assert main([*words, "--method", "paper", "--out", "models/paper.json"]) == 0
    assert "share of u2 at a limit" in capsys.readouterr().out
    assert hg.load_human("models/paper.json").method == "paper"


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--out", "logs.csv"], "in use"),
        (["--out", "."], "folder"),
        (["--plot", "habits.txt"], "must end in"),
        (["--context", "weather"], "no context column 'weather'"),
        (["--components", "0"], "components"),
    ],
)
def test_bad_arguments_write_nothing(words, run_failing, tmp_path, extra, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in run_failing(*words, *extra)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_fit_takes_several_files_and_overwrites_none(words, run_json, run_failing):
    hg.paper_logs(3, "ar", seed=1).to_frame().to_csv("more.csv", index=False)
    rows = run_json(*words)["rows"]
    words.insert(2, "more.csv")
    assert run_json(*words)["rows"] == rows * 15 // 12
    assert "in use" in run_failing(*words, "--out", "more.csv")
