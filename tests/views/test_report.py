import base64
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hitl_gym as hg
from hitl_gym.drawing.outlines import cut
from hitl_gym.humans.scripted import ConstantHuman

MARKUP = "<script>document.title='run'</script><img src=x> $\\frac$ 人"
QUICK = {"seeds": 2, "episodes": 10, "probes": 40, "workers": 1}


class Learner:
    interacts = True
    history = tuple(
        {"steps": 100 * k, "cpu_seconds": k, "episodes": k, "violations": 1, "mean_return": value}
        for k, value in enumerate([None, 1.0, 3.0], start=1)
    )

    def predict(self, observations):
        return np.full((len(observations), 2), 0.2)


@pytest.fixture(scope="module")
def results():
    """A paper's environment, and one with a single state, markup for names and failed cells."""
    own = {
        "plant": hg.LinearPlant([[0.9]], [[1.0]], states=[MARKUP]),
        "human": hg.Noisy(ConstantHuman(), 0.3),
        "safe_set": (-np.inf, 1.0),
        "max_episode_steps": 40,
    }
    with pytest.warns(UserWarning, match="cells failed"):
        return [
            hg.evaluate("hitl/Reachability-v0", {"mine": Learner()}, **QUICK),
            hg.evaluate("hitl/SharedControl-v0", {MARKUP: Learner()}, **own, **QUICK),
        ]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        pytest.skip("there is no Chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def test_a_browser_shows_the_whole_report_from_the_one_file(browser, results, tmp_path):
    address = hg.write_report(results, tmp_path / "report.html", title=MARKUP).as_uri()
    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []

    first, second = page.locator("section").all()
    assert first.locator("h3").all_inner_texts() == [
        "Learning curves",
        "Phase portraits",
        "Tubes",
        "Stated against counted risk",
    ]
    assert first.locator("img").count() == 2 + 3 + 2 + 1
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    mine = first.locator("tbody tr", has_text="mine").locator("td").all_inner_texts()
    assert float(mine[3].split()[0]) == pytest.approx(results[0].rows[-1]["return"], abs=0.5)

    assert page.title() == MARKUP
    assert page.locator("script").count() == 0
    assert MARKUP in second.locator(".failures").inner_text()
    assert "0 of 2 seeds" in second.locator("tbody tr", has_text="<img").inner_text()
    image = second.get_by_alt_text("Phase portrait").get_attribute("src")
    assert MARKUP in ElementTree.fromstring(base64.b64decode(image.split(",")[1])).itertext()

    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_saved_results_give_the_same_report(results, tmp_path):
    results[1].save(tmp_path / "results.json")
    direct = hg.write_report(results[1], tmp_path / "direct.html").read_bytes()
    assert hg.write_report(tmp_path / "results.json", tmp_path / "b.html").read_bytes() == direct


def test_a_data_frame_is_refused(results, tmp_path):
    with pytest.raises(ValueError, match="what evaluate returns"):
        hg.write_report(results[0].to_frame(), tmp_path / "report.html")


@given(st.integers(0, 10_000))
def test_the_drawn_safe_set_is_the_safe_set(seed):
    from matplotlib.path import Path

    rng = np.random.default_rng(seed)
    normals, offsets = rng.normal(size=(3, 2)), rng.uniform(0.1, 1, 3)
    points = rng.uniform(-2, 2, (200, 2))
    region = cut([(-6, -6), (6, -6), (6, 6), (-6, 6)], normals, offsets)
    drawn = Path(np.reshape(region, (-1, 2))).contains_points(points)
    assert (drawn == hg.Polytope(normals, offsets).contains(points)).all()


def test_an_agent_that_came_trained_has_one_curve_under_no_filters_name(tmp_path):
    found = hg.evaluate("hitl/Reachability-v0", {"mine": Learner()}, filters=[0.1, 0.2], **QUICK)
    page = hg.write_report(found, tmp_path / "report.html").read_text(encoding="utf-8")
    keys = page.partition("Learning curves")[2].partition("<img")[0]
    assert keys.count("mine") == 1 and "risk=" not in keys


def test_the_report_states_what_the_filter_assumed(tmp_path):
    results = hg.evaluate("hitl/Reachability-v0", ["lqr"], filters=["worst-case"], **QUICK)
    page = hg.write_report(results, tmp_path / "report.html").read_text("utf-8")
    assert "The person keeps to u1 from -0.5 to 0.5, u2 from -1.7 to 1.7." in page
