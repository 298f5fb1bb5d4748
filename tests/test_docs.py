"""The manual is true: its code runs, its links lead somewhere, and the functions it names exist."""

import re
import runpy
from pathlib import Path
from pkgutil import resolve_name

import pytest

import hitl_gym as hg
from hitl_gym.support import limits

ROOT = Path(__file__).parents[1]
README, GUIDES = ROOT / "README.md", sorted((ROOT / "docs" / "guides").glob("*.md"))
REFERENCE = sorted((ROOT / "docs").glob("*.md"))


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def script_of(guide):
    return ROOT / "scripts" / "guides" / f"{guide.replace('-', '_')}.py"


def run_guide(name):
    names = runpy.run_path(script_of(name))
    assert Path(f"{name}.png").stat().st_size
    return names


def column(results, metric, agent, filter="none"):
    assert not results.failures
    return results.to_frame().query("agent == @agent and filter == @filter")[metric].to_numpy()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_first_example_prints_what_the_readme_says(capsys):
    exec(code_blocks(README)[0], {})
    said = re.findall(r"`(risk [^`]*)`", README.read_text("utf-8"))
    assert capsys.readouterr().out.splitlines() == said


@each(GUIDES)
def test_a_guide_shows_its_script_up_to_the_picture(page):
    code, _ = script_of(page.stem).read_text("utf-8").split("# The picture.")
    shown = "".join(code_blocks(page))
    assert [*filter(None, shown.splitlines())] == [*filter(None, code.splitlines()[1:])]


def test_the_guide_to_logs_makes_a_reckless_agent_safe():
    results = run_guide("logs")["results"]
    assert column(results, "violation_rate", "Reckless") == 1
    assert column(results, "violation_rate", "Reckless", "worst-case") == 0


def test_the_guide_to_robots_gets_the_driver_through_the_door():
    results = run_guide("robot")["results"]
    assert 0.15 < column(results, "violation_rate", "human-alone") < 0.35
    assert column(results, "success_rate", "human-alone", "worst-case") == 1


def test_the_guide_to_simulators_keeps_the_pole_up():
    results = run_guide("simulator")["results"]
    assert column(results, "violation_rate", "human-alone").min() > 0.8
    assert column(results, "violation_rate", "Helper").max() == 0


def test_the_guide_to_control_loops_corrects_only_some_commands():
    names = run_guide("control-loop")
    assert 0 < (names["asked"] != names["executed"]).mean() < 0.5
    assert names["risks"][0] < 0.05 and names["risks"].max() > 0.5


@each([page for page in REFERENCE if code_blocks(page)])
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    names = {"__name__": "__manual__"}
    for number, block in enumerate(code_blocks(page), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), names)


@each([README, *GUIDES, *REFERENCE])
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.is_file(), target  # the site cannot link to a folder
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((docs/[^)#]+\.md)\) \|", README.read_text("utf-8"))
    assert {ROOT / page for page in listed} == {*GUIDES, *REFERENCE}


def test_every_limit_of_size_is_stated_with_its_value():
    text = (ROOT / "docs" / "limits.md").read_text("utf-8")
    stated = {name: value for value, name in re.findall(r"\| ([\d,]+) \| `(\w+)` \|", text)}
    assert stated == {name: f"{value:,}" for name, value in vars(limits).items() if name.isupper()}


def test_every_function_on_the_page_of_equations_exists():
    text = (ROOT / "docs" / "equations.md").read_text("utf-8")
    names = re.findall(r"`((?:mixtures|humans|reach|game|geometry|plants)\.[\w.]+)`", text)
    assert len(names) > 20
    assert all(resolve_name(f"hitl_gym.{name}") for name in names)


@pytest.mark.parametrize("page", ["guides/logs.md", "guides/robot.md"])
def test_the_way_to_a_report_takes_at_most_thirty_lines(page):
    assert sum(block.count("\n") for block in code_blocks(ROOT / "docs" / page)) <= 30


@pytest.mark.parametrize("name", hg.__all__)
def test_a_public_name_loads_and_has_a_docstring(name):
    assert getattr(hg, name).__doc__
