"""The guide to logs, on people who follow a car, from Python and from the command line."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hitl_gym as hg

STATES, GAP = ["gap", "v", "v_lead"], hg.Box([2.5, -np.inf, -np.inf], [np.inf] * 3)
GUIDE = (Path(__file__).parents[1] / "docs" / "guides" / "logs.md").read_text("utf-8")


@pytest.mark.long
def test_the_guide_runs_with_other_names_limits_and_safe_set(car_csv, tmp_path, monkeypatch):
    code = "".join(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL))
    for pattern, own in {
        r"hg\.paper_logs.*": "",
        r'"example\.csv"': repr(str(car_csv)),
        r'\["x1", "x2"\], \["u1", "u2"\]': f"{STATES}, ['a'], disturbances=['a_lead']",
        r"limits = .*": "limits = {'human_limits': (-3, 3), 'machine_limits': (-6, 3)}",
        r"safe_set = .*": "safe_set = GAP",
        r'"episodes": 50': '"episodes": 20',
    }.items():
        code, count = re.subn(pattern, own, code)
        assert count
    monkeypatch.chdir(tmp_path)
    exec(code, names := {"GAP": GAP})
    table = names["results"].to_frame().set_index("filter")
    assert not table.violation_rate["worst-case"].any()
    assert "The machine cannot steer v_lead" in Path("report.html").read_text("utf-8")


def test_the_guides_commands_run(car_csv, tmp_path, monkeypatch, run_json):
    monkeypatch.chdir(tmp_path)
    commands = re.search(r"```sh\n(.*?)```", GUIDE, re.DOTALL)[1].replace("\\\n", "")
    fit, evaluate = (line.split()[1:] for line in commands.splitlines())
    run_json("fit", car_csv, *fit[2:], "--components", 2)
    run_json(*evaluate, "--seeds", 1, "--episodes", 20, "--workers", 1)
    assert "a_lead from" in Path("comparison/report.html").read_text("utf-8")


@pytest.mark.long
@pytest.mark.parametrize("braking", [5, 8])
def test_the_filter_holds_behind_leaders_whom_it_never_saw(car_csv, car_plant, braking):
    logs = pd.read_csv(car_csv)
    unseen, limits = logs.group % 4 == 1, {"human_limits": (-3, 3), "machine_limits": (-braking, 3)}
    plant = hg.identify_plant(logs[~unseen], STATES, ["a"], 0.1, disturbances=["a_lead"], **limits)
    shield, least = hg.Shield(plant, GAP), []
    for _, trial in logs[unseen].groupby("trial"):
        logged, leader = trial[STATES].to_numpy(), trial.a_lead.to_numpy()
        # The true car is the exact kinematics, with the errors that this trial's sensors made.
        errors = logged[1:] - car_plant.step(logged[:-1], trial[["a", "a_lead"]].to_numpy()[:-1])
        for driver in (trial.a.to_numpy(), np.full(len(trial), 3.0)):
            x, gaps = logged[0], []
            if shield(x, [0.0])[1] == hg.FilterStatus.OUTSIDE:
                continue
            for k, error in enumerate(errors):
                x = car_plant.step(x, [driver[k] + shield(x, [3.0])[0][0], leader[k]]) + error
                gaps.append(x[0])
            least.append(min(gaps))
    assert len(least) >= 0.75 * 2 * logs[unseen].trial.nunique()
    assert min(least) >= 2.5
