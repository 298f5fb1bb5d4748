"""Files that release 0.1 wrote, which every later release must open whole.

Never write these again: a new version of a format gets files of its own. `expected.json` holds what
each object gave before it was saved.
"""

import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hitl_agents import Agent, PPOAgent

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import AGENTS
from hitl_gym.evaluation.sweep.run import read_cell
from hitl_gym.evaluation.sweep.summary import exhibits, summarise
from hitl_gym.game.levels import Levels

FILES = Path(__file__).parent / "0.1"
LEARNERS = ["ppo", "ppo-lagrangian", "sac", "td3"]
ON_OWN_PLANT = ["mpc", *LEARNERS]
WITH_RECIPES = ["human-alone", "lqr", "goal", "critic-grid", "critic-paper", "critic-neural"]
RUN = {"copies": 2, "layers": [3], "rollout": 10, "batch_size": 5}


def own_env():
    return gym.make(
        "hitl/SharedControl-v0",
        plant=hg.LinearPlant([[0.9]], [[0.5]], human_limits=(-0.5, 0.5), machine_limits=(-1, 1)),
        human=hg.Noisy(hg.ConstantHuman([0.2]), 0.3),
        safe_set=(-1, 1),
        max_episode_steps=5,
    )


def observations_for(agent):
    return 0.2 * np.cos(np.arange(3.0 * agent.task.observation_size)).reshape(3, -1)


def of_agent(agent):
    sums = {name: array.sum() for name, array in agent.arrays().items() if array.dtype.kind != "U"}
    actions = agent.predict(observations_for(agent))[0]
    return {"actions": actions, "history": agent.history, "sums": sums, **agent.settings}


def of_human(human):
    interval = human.predict([0.1, -0.2], 1.5, [[0.1, 0.3]]).interval(0.9)
    return {"interval": interval, "starts": human.starts}


def of_predictor(predictor):
    tube = predictor.predict([0.1, -0.2], 1.5, [[0.1, 0.3]])
    return {
        "volumes": [tube.at(step).volume() for step in (1, 2)],
        "risk": tube.risk(hg.Box([-9], [0.1])),
    }


def of_ladder(levels):
    return {"errors": levels.errors, "axes": levels.axes, "sums": levels.tables.sum(axis=1)}


def assert_holds(found, expected):
    """Everything that was recorded is there. A later release may have added more."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(found[name], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-6)
    else:
        assert found == expected


@pytest.fixture(scope="module")
def expected():
    return json.loads((FILES / "expected.json").read_text())


@pytest.mark.parametrize(
    ("name", "load", "describe"),
    [
        ("human.json", hg.load_human, of_human),
        ("predictor.npz", hg.load_predictor, of_predictor),
        ("ladder.npz", Levels.load, of_ladder),
        *[(f"{name}.npz", Agent.load, of_agent) for name in WITH_RECIPES],
        *[(f"{name}.npz", lambda f: Agent.load(f, own_env()), of_agent) for name in ON_OWN_PLANT],
    ],
)
def test_a_stored_model_gives_what_it_gave(name, load, describe, expected):
    assert_holds(describe(load(FILES / name)), expected[name])


@pytest.mark.parametrize("name", LEARNERS)
def test_a_stored_learner_acts_as_the_manual_says_and_learns_on(name, expected):
    agent = Agent.load(FILES / f"{name}.npz", own_env())
    with np.load(FILES / f"{name}.npz") as file:
        mean, variance = (file[f"normaliser/observations/{k}"] for k in ("mean", "variance"))
        x = ((observations_for(agent) - mean) / np.sqrt(variance + 1e-8)).clip(-10, 10)
        x = x @ file["actor/0/weight"].T + file["actor/0/bias"]
        x = (np.tanh(x) if "ppo" in name else x.clip(0)) @ file["actor/1/weight"].T
        x += file["actor/1/bias"]
        updates = file["actor/0/bias/adam_steps"]
    assert_holds(x.clip(-1, 1) if "ppo" in name else np.tanh(x), expected[f"{name}.npz"]["actions"])
    assert agent.learn(20).arrays()["actor/0/bias/adam_steps"] == 2 * updates


def test_a_stored_run_resumes(tmp_path, expected):
    folder = shutil.copytree(FILES / "run", tmp_path / "run")
    agent = PPOAgent(hg.SafetyFilter(own_env()), **RUN).learn(30, folder=folder)
    assert_holds(agent.history[:-1], expected["run"])


def test_stored_results_give_their_table_and_a_report(tmp_path, expected):
    results = hg.load_results(FILES / "results.json")
    assert_holds(results.table(), expected["results.json"])
    page = hg.write_report(results, tmp_path / "report.html").read_text("utf-8")
    assert all(part in page for part in ("Learning curves", "Phase portraits", "Tubes"))


def test_results_keep_what_their_filters_assumed_from_version_2_on():
    assert hg.load_results(FILES / "results.json").assumptions == {}
    later, sentences = FILES.with_name("0.2"), ["The road is dry."]
    assert hg.load_results(later / "results.json").assumptions == {"mine": sentences}
    assert read_cell(later / "cell.npz")["assumptions"].tolist() == sentences


def test_a_stored_predictor_of_either_version_widens_under_a_machine_and_a_noisy_sensor():
    for folder in (FILES, FILES.with_name("0.2")):
        predictor, x, past = hg.load_predictor(folder / "predictor.npz"), [0.1, -0.2], [[0.1, 0.3]]
        before = np.linalg.solve(predictor.plant.A, x - predictor.plant.B_human @ past[0])
        given = ({"past_states": [before]}, {"past_states": [before + 0.1]}, {"machine": [0.5, 1]})
        tubes = [predictor.predict(x, 1.5, past, **more) for more in given]
        assert [tube.status for tube in tubes] == [hg.Status.OK] + 2 * [hg.Status.EXTRAPOLATING]


def test_a_stored_cell_gives_its_row():
    cell = {0: read_cell(FILES / "cell.npz")}
    found = summarise(cell, {}, True, True, 0.95) | exhibits(cell, [0], True)
    row = hg.load_results(FILES / "results.json").rows[-1]
    names = ("return", "human_effort", "training_violations", "calibration", "tube", "curves")
    assert_holds(found, {name: row[name] for name in (*names, "paths")})


def test_every_format_and_every_agent_has_a_stored_file():
    headers = [json.loads(file.read_text()) for file in FILES.parent.rglob("*.json")]
    headers += [json.loads(str(np.load(file)["header"])) for file in FILES.parent.rglob("*.npz")]
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text("utf-8")
    listed = set(re.findall(r"^\| `(hitl-gym [a-z ]+)` \| (\d+)", page, re.MULTILINE))
    assert listed and listed <= {(h.get("format"), str(h.get("version"))) for h in headers}
    assert set(AGENTS) <= {header.get("agent") for header in headers}


def test_an_agent_keeps_its_wrappers_statistics_from_version_2_on():
    env = gym.wrappers.NormalizeObservation(own_env())
    agent = Agent.load(FILES.with_name("0.2") / "lqr.npz", env)
    assert_holds(env.obs_rms.mean, [0.07538541, 0.06525904])
    assert_holds(agent.plainly().predict([[0.9, 0.1], [-0.8, 0]])[0], [[-0.791506], [0.521236]])


def test_a_stored_plant_with_no_equations_keeps_its_names_and_choices():
    plant = hg.load_plant(FILES.with_name("0.2") / "black-box.json")
    assert (plant.equations, plant.choices, plant.dtype) == (False, 3, np.float32)
    assert plant.states == ["x", "v"] and plant.dt == 1 / 30


def test_a_stored_copilot_acts_as_it_did():
    agent = Agent.load(FILES.with_name("0.2") / "copilot.npz", own_env())
    seen = observations_for(agent)
    assert_holds(
        agent.predict(seen, agent.predict(seen[::-1])[1])[0], [[-0.053706], [0.094622], [-0.019919]]
    )
