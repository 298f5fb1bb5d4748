import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hitl_gym.cli.main import main
from hitl_gym.evaluation.agent_names import load_agent

SCRIPTS = Path(__file__).parents[2] / "scripts"
SMALL = ("--env-args", "max_episode_steps=10", "--settings", "copies=4", "rollout=40")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_train_saves_an_agent_and_goes_on_from_it(run_json):
    words = ("train", "hitl/CooperativeGame-v0", "--filter", "worst-case", *SMALL)
    first = run_json(*words, "--steps", 80)
    assert Path(first["file"]) == Path(
        "hitl-gym-training/CooperativeGame-ppo-worst-case-0/agent.npz"
    )
    assert (first["steps"], first["episodes"], first["violations"]) == (80, 8, 0)
    longer = run_json(*words, "--steps", 120)
    assert longer["history"][:2] == first["history"] and longer["steps"] == 120
    assert load_agent(first["file"]).history == longer["history"]


def test_train_says_when_an_earlier_run_left_it_nothing_to_do(capsys):
    for steps, said in [("40", "Wrote"), (None, "Trained nothing"), ("80", "Wrote")]:
        assert main(["train", *SMALL, *(["--steps", steps] if steps else [])]) == 0
        assert said in capsys.readouterr().out


def test_sigterm_saves_and_says_so():
    program = "import sys; from hitl_gym.cli.main import main; sys.exit(main())"
    words = [sys.executable, "-c", program, "train", "--steps", "99999999", "--out", "run", *SMALL]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not Path("run/tensorboard").exists():
            time.sleep(0.05)
        process.terminate()
        assert "Stopped and saved" in process.communicate()[1]
    assert process.returncode == -signal.SIGTERM
    assert load_agent("run").goal == 99_999_999


def test_train_saves_a_controller_that_needs_no_steps(run_json):
    done = run_json("train", "--agent", "lqr", "--settings", "margin=0.5", "--out", "mine")
    assert load_agent(done["file"]).target[0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "words, message",
    [
        (["--agent", "pop"], "choose one of human-alone, lqr"),
        (["hitl/Nothing-v0"], "hitl/Reachability-v0"),
        (["--filter", "best"], "worst-case"),
        (["--steps", "0"], "steps must be"),
        (["--settings", "rate=1"], "learning_rate"),
        (["--settings", "seed=1"], "argument of its own"),
        (["--agent", "json:JSONDecoder"], "subclass hitl_agents.Agent"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(run_failing, words, message):
    assert message in run_failing("train", *words)
    assert not list(Path().iterdir())


def run_script(monkeypatch, name, *words):
    monkeypatch.setattr(sys, "argv", [name, *words])
    runpy.run_path(str(SCRIPTS / name), run_name="__main__")


def test_the_training_script_trains_without_a_violation(monkeypatch, capsys):
    run_script(monkeypatch, "train.py", "--steps", "1")
    assert "Violations in training: 0 of" in capsys.readouterr().out


def test_the_table_script_prints_a_row_for_each_agent_and_filter(monkeypatch, capsys):
    small = ("--steps", "1", "--episodes", "2", "--seeds", "1", "--workers", "1")
    run_script(monkeypatch, "result_table.py", "HiddenGoal", *small)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if "|" in line]
    assert {len(row) for row in rows} == {8}
    assert [row[1] for row in rows if row[0] == "| ppo"] == ["none", "worst-case"]


def test_the_race_script_counts_an_untrained_learner_as_never_arriving(monkeypatch, capsys):
    run_script(monkeypatch, "time_to_cost.py", "--seeds", "1", "--agents", "ppo", "--steps", "1")
    printed = capsys.readouterr().out
    assert "ppo: median inf" in printed and "critic: median inf" not in printed
