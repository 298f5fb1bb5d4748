import itertools
import os
import subprocess
import sys
import textwrap
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import load_agent
from hitl_gym.evaluation.sweep import run as sweep
from hitl_gym.evaluation.sweep import workers
from hitl_gym.humans.scripted import ConstantHuman

pytestmark = pytest.mark.filterwarnings("error:.*cells failed")
ID = "hitl/SharedControl-v0"
SMALL = {
    "plant": hg.LinearPlant([[0.9]], [[1.0]], human_limits=(-0.5, 0.5), machine_limits=(-1, 1)),
    "human": hg.Noisy(ConstantHuman(), 0.3),
    "safe_set": (-1.0, 1.0),
    "max_episode_steps": 20,
    "seeds": 2,
    "episodes": 20,
    "probes": 10,
    "workers": 1,
}


def compare(agents, **options):
    return hg.evaluate(ID, agents, **SMALL | options)


def agent(act=lambda observations: None):
    """One that has its own generator. Its class is local, so it reaches workers by value."""

    class Jittery:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def predict(self, observations):
            act(observations)
            return -0.5 * observations[:, :1] + self.rng.normal(0, 0.1, (len(observations), 1))

    return Jittery()


@pytest.fixture
def calls(monkeypatch):
    """How many cells have been run, and agents trained, in this process since the last look."""
    counts = {"run_cell": 0, "train": 0}
    for name in counts:

        def counted(*arguments, name=name, real=getattr(sweep, name)):  # noqa: B008
            counts[name] += 1
            return real(*arguments)

        monkeypatch.setattr(sweep, name, counted)

    def look():
        seen = tuple(counts.values())
        counts.update(dict.fromkeys(counts, 0))
        return seen

    return look


def test_results_are_the_same_here_on_cores_and_on_a_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    agents = {"a": agent(lambda _: (tmp_path / str(os.getpid())).touch()), "lqr": "lqr"}
    options = {"humans": ["nominal", "lagged"], "filters": ["none", "worst-case"]}
    on_cores = compare(agents, **options, workers=2)
    assert {file.name for file in tmp_path.iterdir()} - {str(os.getpid())}
    here = compare(agents, **options)
    assert not here.failures
    assert on_cores == here
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, processes=False, **local, **quiet) as cluster:
        assert compare(agents, **options, cluster=cluster.scheduler_address) == here
        assert cluster.scheduler.n_tasks > len(here.rows)


def test_by_default_only_long_work_starts_workers(monkeypatch):
    monkeypatch.setattr(workers.joblib, "cpu_count", lambda: 2)
    jobs = dict.fromkeys(range(4), (os.getpid,))
    for seconds_each, jobs_here in ((0.1, 4), (6.0, 2), (60.0, 1)):
        clock = SimpleNamespace(process_time=itertools.count(0, seconds_each).__next__)
        monkeypatch.setattr(workers, "time", clock)
        processes = [process for _, process in workers.Workers(None, None).run(jobs)]
        assert (len(processes), processes.count(os.getpid())) == (4, jobs_here)


def test_a_cell_that_fails_or_kills_its_worker_loses_no_other(tmp_path, calls):
    def crash(observations, parent=os.getpid()):  # noqa: B008
        assert os.getpid() != parent
        os._exit(1)

    agents = {"good": agent(), "bad": [agent(), agent(lambda _: 1 / 0)]}
    with pytest.warns(UserWarning, match="1 of 8 cells failed.*ZeroDivisionError"):
        results = compare(agents, folder=tmp_path)
    assert [(f["agent"], f["seed"]) for f in results.failures] == [("bad", 1)]
    assert results.to_frame()["seeds"].tolist() == [2, 2, 2, 1]
    assert "FAILED bad, none, nominal, seed 1" in str(results)

    with pytest.warns(UserWarning, match="1 of 4 cells failed.*worker died"):
        results = compare({"good": agent(), "fatal": agent(crash)}, seeds=1, workers=2)
    assert results.to_frame()["episodes"].tolist() == [20, 20, 20, 0]


def test_an_agent_that_cannot_be_pickled_runs_here_and_is_never_reused(tmp_path):
    class Locked:
        def __init__(self):
            self.lock, self.calls = threading.Lock(), 0

        def predict(self, observations):
            self.calls += 1
            return np.zeros((len(observations), 1))

    compare({"a": agent()}, seeds=1, folder=tmp_path)
    for locked in (Locked(), Locked()):
        assert not compare({"a": locked}, seeds=1, folder=tmp_path, workers=2).failures
        assert locked.calls > 0


def test_more_agents_and_seeds_reuse_finished_cells(tmp_path, calls):
    first = compare({"a": agent()}, folder=tmp_path)
    assert calls() == (6, 0)
    assert compare({"a": agent()}, folder=tmp_path) == first
    assert calls() == (0, 0)
    more = compare({"a": agent(), "lqr": "lqr"}, seeds=3, folder=tmp_path)
    assert calls() == (3 + 3, 3)
    assert more.table() == compare({"a": agent(), "lqr": "lqr"}, seeds=3).table()


@pytest.mark.parametrize(
    "change",
    [
        {"episodes": 21},
        {"horizon": 3},
        {"max_episode_steps": 21},
        {"safe_set": (-1.0, 0.5)},
        {"start": [0.5]},
        {"reward": lambda x, human, machine: x[0]},
        {"plant": SMALL["plant"].replace(A=[[0.8]])},
        {"human": hg.Noisy(ConstantHuman(), 0.4)},
        {"humans": {"nominal": "delayed"}},
        {"filters": {"f": "worst-case"}},
        {"agents": {"a": agent(lambda observations: observations.fill(0))}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_setting_reuses_nothing_stale(tmp_path, change):
    before = {"agents": {"a": agent()}, "filters": {"f": None}, "seeds": 1}
    old = compare(**before, folder=tmp_path)
    new = compare(**before | change, folder=tmp_path)
    assert new == compare(**before | change) != old


@pytest.mark.parametrize(
    ("kept", "gain"),
    [
        ("np.loadtxt('gain' + str(seed) + '.txt')", "self.kept"),
        ("Path.cwd() / f'gain{seed}.txt'", "np.loadtxt(self.kept)"),
        ("None", "np.loadtxt('gain0.txt')"),
    ],
    ids=["read-when-made", "path-kept", "path-in-code"],
)
def test_an_agent_whose_file_has_changed_is_run_again(kept, gain, tmp_path, monkeypatch, calls):
    source = f"""
        from pathlib import Path
        import numpy as np

        class Agent:
            def __init__(self, env, seed=0):
                self.kept = {kept}

            def predict(self, observations):
                return -{gain} * observations[:, :1]
    """
    module = tmp_path.name
    (tmp_path / f"{module}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    options = {"agents": {"a": f"{module}:Agent"}, "seeds": 1}
    (tmp_path / "gain0.txt").write_text("0.1")
    old = compare(**options, folder="sweep")
    calls()
    assert compare(**options, folder="sweep") == old and calls() == (0, 0)
    (tmp_path / "gain0.txt").write_text("0.9")
    assert compare(**options, folder="sweep") == compare(**options) != old


def test_a_learner_that_starts_from_other_weights_is_trained_again(tmp_path, monkeypatch, calls):
    pytest.importorskip("torch")
    source = """
        import numpy as np
        from hitl_agents import CopilotAgent

        class Agent(CopilotAgent):
            def __init__(self, env, seed=0, **settings):
                super().__init__(env, seed, **settings)
                arrays = self.arrays()
                arrays["last/bias"] += np.loadtxt(f"bias{seed}.txt")
                self.restore(arrays)
    """
    (tmp_path / "pretrained.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    for bias, trainings in (("0.1", 1), ("0.1", 0), ("0.9", 1)):
        (tmp_path / "bias0.txt").write_text(bias)
        compare({"a": "pretrained:Agent"}, seeds=1, steps=80, folder="sweep")
        assert calls()[1] == trainings


def test_a_damaged_cell_is_run_again(tmp_path, calls):
    whole = compare({"a": agent()}, folder=tmp_path)
    calls()
    next((tmp_path / "cells").iterdir()).write_bytes(b"PK half a file")
    assert compare({"a": agent()}, folder=tmp_path) == whole
    assert calls() == (1, 0)


def test_a_killed_sweep_resumes_in_a_fresh_process(tmp_path):
    script = """
        import os, sys
        import hitl_gym as hg
        from hitl_gym.evaluation.sweep import run as sweep

        GAINS = {"slow", "quick"}

        class Mine:
            def predict(self, observations):
                return -observations[:, :2] / len(GAINS)

        def run_cell(*arguments, real=sweep.run_cell, begun=[]):
            if len(begun) == int(sys.argv[1]):
                os._exit(9)
            begun.append(print("cell", flush=True))
            return real(*arguments)

        sweep.run_cell = run_cell
        humans = {"own": hg.ScriptedHuman(lambda t, x, rng: rng.normal(size=2))}
        sizes = dict(seeds=2, episodes=3, probes=0, workers=1, folder="sweep")
        results = hg.evaluate("hitl/Reachability-v0", {"mine": Mine()}, humans=humans, **sizes)
        print(*(row["episodes"] for row in results.rows))
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(script))

    def run(cells):
        command = [sys.executable, "mine.py", str(cells)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.split()

    assert run(5) == ["cell"] * 5
    assert run(99) == ["cell", "6", "6", "6"]


def test_a_name_is_trained_once_for_each_filter_and_seed_and_kept(tmp_path, calls):
    pytest.importorskip("stable_baselines3")
    options = {"filters": ["none", "worst-case"], "steps": 1000, "seeds": 1, "folder": tmp_path}
    results = compare(["ppo", "lqr"], humans=["nominal", "noisy"], **options)
    assert calls()[1] == 2 + 1
    rows = {(row["agent"], row["filter"], row["human"]): row for row in results.rows}
    free, safe = rows["ppo", "none", "noisy"], rows["ppo", "worst-case", "noisy"]
    assert safe["training_violations"] == 0 < free["training_violations"]
    assert rows["lqr", "none", "noisy"]["training_violations"] is None
    assert free["curves"][0]["violations"][-1] == free["training_violations"]

    file = tmp_path / free["agent_files"][0]
    assert load_agent(file).history[-1]["episodes"] == free["training_episodes"]
    again = compare({"ppo": "ppo", "saved": file}, humans="delayed", **options)
    assert calls()[1] == 0
    returns = again.to_frame().query("filter == 'none'").set_index("agent")["return"]
    assert returns["saved"] == returns["ppo"]
    assert compare({"ppo": "ppo", "saved": file}, humans="delayed", **options) == again
    assert calls() == (0, 0)
    with pytest.raises(ValueError, match="is an agent for SharedControl"):
        hg.evaluate("hitl/Reachability-v0", [file])
