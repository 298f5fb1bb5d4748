"""No command loses a file of the user's, or fails on a console that is not UTF-8."""

import io
import sys
from pathlib import Path

import pytest

from hitl_gym.cli import demo
from hitl_gym.cli.main import main
from hitl_gym.support.files import holding

EVALUATE = "evaluate --seeds 1 --episodes 2 --probes 0 --workers 1 --out ."
TRAIN = "train --agent lqr --out ."
REACH = "reach logs --states x --inputs u --dt 0.1"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *[(EVALUATE, name) for name in ("results.csv", "results.json", "report.html")],
        *[(TRAIN, name) for name in ("run.json", "agent.npz")],
        ("demo --out .", "wheelchair.png"),
        (REACH, "hitl-gym-reach.png"),
        (f"{REACH} --save mine.npz", "mine.npz"),
    ],
)
def test_a_users_file_is_kept_and_no_work_is_done(run_failing, command, name):
    Path(name).write_text("mine")
    assert "not overwritten" in (said := run_failing(*command.split())) or "not trained" in said
    assert {file.name: file.read_text() for file in Path().glob("[!.]*")} == {name: "mine"}


def test_evaluate_replaces_its_own_files_until_one_is_edited(run_failing, capsys):
    assert main(EVALUATE.split()) == 0
    first = Path("results.csv").read_bytes()
    assert main([*EVALUATE.split(), "--seed", "1"]) == 0
    assert Path("results.csv").read_bytes() != first
    capsys.readouterr()
    Path("results.csv").write_bytes(edited := Path("results.csv").read_bytes() + b"my note\r\n")
    assert "results.csv exists" in run_failing(*EVALUATE.split())
    assert Path("results.csv").read_bytes() == edited


@pytest.mark.parametrize("command", [EVALUATE, TRAIN])
def test_a_folder_takes_one_run_at_a_time(run_failing, command):
    with holding("."):
        assert "another run is using" in run_failing(*command.split())
    assert main(command.split()) == 0


@pytest.mark.parametrize(
    ("encoding", "shown"),
    [
        ("utf-8", "λ₁ ≤ −2 ± é 速"),
        ("cp1252", r"lambda1 <= -2 ± é \u901f"),
        ("ascii", r"lambda1 <= -2 +/- \xe9 \u901f"),
    ],
)
def test_what_a_console_cannot_encode_is_spelled_out(monkeypatch, encoding, shown):
    monkeypatch.setattr(demo, "run", lambda _: ({}, "λ₁ ≤ −2 ± é 速"))
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), encoding))
    assert main(["demo"]) == 0
    console.seek(0)
    assert console.read() == shown + "\n"
