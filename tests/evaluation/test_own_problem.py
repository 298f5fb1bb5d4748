"""A comparison and its report, on a user's own plant and a safe set with a hole in it."""

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.humans.scripted import ConstantHuman


class Puck(hg.Plant):
    def __init__(self):
        limits = {"human_limits": (-1, 1), "machine_limits": (-2, 2)}
        super().__init__(states=["heat", "x", "y"], inputs=["u"], dt=0.1, **limits)

    def next_state(self, x, human, machine, disturbance):
        return 0.5 * x[0], x[1] + 0.1 * np.tanh(human[0] + machine[0]), x[2]


class AroundAPillar(hg.SafeSet):
    def margin(self, x):
        return np.hypot(x[1], x[2]) - 0.3


class Steady:
    def __init__(self, action):
        self.action = action

    def predict(self, observations):
        return np.full((len(observations), 1), self.action)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    env = gym.make(
        "hitl/SharedControl-v0",
        plant=Puck(),
        human=ConstantHuman([1.0]),
        safe_set=AroundAPillar(),
        start=[0.0, -1.0, 0.1],
        max_episode_steps=30,
    )
    agents = {"yields": Steady(-0.25), "resists": Steady(-1.0)}
    sizes = {"seeds": 1, "episodes": 2, "probes": 20, "horizon": 3, "workers": 1}
    found = hg.evaluate(env, agents, folder=tmp_path_factory.mktemp("sweep"), **sizes)
    assert found.failures == []
    return found


def test_the_table_counts_the_hole_and_the_pushes_against_the_person(results):
    rows = results.to_frame().set_index("agent").loc[["human-alone", "yields", "resists"]]
    assert rows.violation_rate.tolist() == [1, 1, 0]
    assert rows.disagreement.tolist() == [0, 0, 1]
    assert rows.stated_risk.tolist() == rows.counted_risk.tolist()  # since nothing is random
    assert rows.counted_risk.max() > 0


def test_the_report_draws_the_hole_in_the_states_that_it_depends_on(results, tmp_path):
    results.save(tmp_path / "results.json")
    plane = hg.load_results(tmp_path / "results.json").plane
    assert (plane["states"], plane["whole"]) == (["x", "y"], True)
    assert plane["margins"] == pytest.approx(np.hypot(*np.meshgrid(*plane["axes"])) - 0.3)
    assert np.min(plane["margins"]) < 0
    page = hg.write_report(tmp_path / "results.json", tmp_path / "report.html").read_text("utf-8")
    assert page.count('alt="Phase portrait') == 4
