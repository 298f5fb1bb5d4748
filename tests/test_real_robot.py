"""The manual's way from a robot's file to a filter among obstacles, on people's real driving."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "identification.md").read_text("utf-8")


@pytest.mark.long
def test_the_robots_file_gives_a_good_plant_a_filter_and_a_report(robot_csv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(robot_csv, "robot.csv")
    (code,) = re.findall(r"^```py\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    assert code.count("\n") <= 30
    exec(code, names := {})
    assert np.hypot(*names["plant"].fit.error[19, :2]) <= 0.2
    results = names["results"]
    alone = {row["filter"]: row for row in results.rows if row["agent"] == "human-alone"}
    assert not results.failures
    assert alone["none"]["violations"] > 0 == alone["worst-case"]["violations"]
    assert alone["worst-case"]["clearance"] < 0.7 * names["room"].margin([24.7, -50.0])  # it drives
    page = Path("report.html").read_text("utf-8")
    assert "10 of 40 trials" in page and "while the plant is at rest" in page
