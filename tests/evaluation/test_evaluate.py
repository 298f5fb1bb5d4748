import csv
import json
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import make_agent
from hitl_gym.evaluation.results import load_results
from hitl_gym.evaluation.sweep.run import first_episode
from hitl_gym.humans.scripted import ConstantHuman

pytestmark = pytest.mark.filterwarnings("error:.*cells failed")
ID, STEPS, STD = "hitl/SharedControl-v0", 20, 0.5
# With no memory, each step is one independent draw, x = u_h + u_m, so every metric has a formula.
TASK = {
    "plant": hg.LinearPlant([[0.0]], [[1.0]], human_limits=(-4, 4), machine_limits=(-1, 1)),
    "human": hg.Noisy(ConstantHuman(), STD),
    "safe_set": (-np.inf, 1.2),
    "max_episode_steps": STEPS,
}
QUICK = {"seeds": 2, "episodes": 30, "probes": 0, "workers": 1}


class Steady:
    def __init__(self, action):
        self.action = action

    def predict(self, observations):
        return np.full((len(observations), 1), self.action)


def compare(agents, **options):
    return hg.evaluate(ID, agents, **TASK | QUICK | options)


def row_of(results, agent, filter="none", human="nominal"):
    return results.to_frame().set_index(["agent", "filter", "human"]).loc[agent, filter, human]


def covers(row, metric, exact):
    return row[f"{metric}_low"] <= exact <= row[f"{metric}_high"]


def test_the_simplest_call_adds_the_human_and_the_machine_alone():
    class Idle:
        def predict(self, observation, state=None, episode_start=None, deterministic=True):
            return np.zeros((len(observation), 2)), None

    frame = hg.evaluate("hitl/Reachability-v0", {"mine": Idle()}, workers=1).to_frame()
    assert frame["agent"].tolist() == ["human-alone", "machine-alone", "mine"]
    assert frame["episodes"].tolist() == [1000] * 3
    alone, machine, mine = frame["return"]
    assert mine == alone != machine == 0


def test_every_metric_covers_its_exact_value():
    results = compare({"a": Steady(0.25)}, episodes=2000, probes=2000, horizon=5, confidence=0.999)
    row, risk, alone = row_of(results, "a"), stats.norm.sf(0.95, 0, STD), stats.norm.sf(1.2, 0, STD)
    exact = {
        "return": STEPS * (1 - risk - 0.1 * 0.25**2),
        "gain": STEPS * (alone - risk - 0.1 * 0.25**2),
        "violation_rate": 1 - (1 - risk) ** STEPS,
        "violating_steps": STEPS * risk,
        "intervention_rate": 0.0,
        "human_effort": (STD / 4) ** 2,
        "disagreement": 0.5 - stats.norm.cdf(-0.25, 0, STD),
        "counted_risk": 1 - (1 - risk) ** 5,
        "calibration_error": 0.0,
    }
    assert [name for name, value in exact.items() if not covers(row, name, value)] == []
    interval = stats.binomtest(row["violations"], 4000).proportion_ci(0.999)
    assert (row["violation_rate_low"], row["violation_rate_high"]) == pytest.approx(interval)
    assert row_of(results, "machine-alone", human="absent")["human_effort"] == 0


def test_an_episode_can_be_replayed_from_its_seed():
    env = gym.make(ID, **TASK)
    returns = []
    for episode in range(30):
        env.reset(seed=first_episode(7) + episode)
        returns.append(sum(env.step([0.5])[1] for _ in range(STEPS)))
    row = row_of(compare({"a": Steady(0.5)}, seeds=[7]), "a")
    interval = stats.ttest_1samp(returns, 0).confidence_interval()
    assert row[["return", "return_low", "return_high"]].tolist() == pytest.approx(
        [np.mean(returns), *interval]
    )


def test_probes_hold_the_input_of_an_agent_that_would_not():
    class Flipping:
        def predict(self, observations, state=None):
            pushing = not state
            return np.full((len(observations), 1), 1.0 if pushing else -1.0), pushing

    row = row_of(compare({"a": Flipping()}, probes=1000, horizon=6), "a")
    # Half the probes hold −1, and half +1 if that left them safe. Left to flip, 72% would violate.
    safe = stats.norm.cdf(0.2, 0, STD)
    assert covers(row, "counted_risk", row["stated_risk"])
    assert row["counted_risk"] == pytest.approx(safe / (1 + safe) * (1 - safe**6), abs=0.04)


def test_filters_and_the_monitor_learn_nothing_of_a_held_out_human():
    told = []

    def spying(env):
        told.append(env.unwrapped.human)
        return env

    results = compare("human-alone", humans="biased=0.5", filters=spying, probes=500, horizon=5)
    assert set(told) == {TASK["human"]}
    row = row_of(results, "human-alone", human="biased=0.5")
    assert row["stated_risk"] == pytest.approx(1 - stats.norm.cdf(1.2, 0, STD) ** 5, abs=0.015)
    assert row["calibration_error_low"] > 0.2


def test_a_filter_that_reports_nothing_has_its_interventions_counted():
    def capped(envs):
        return gym.wrappers.vector.TransformAction(envs, lambda a: np.minimum(a, 0.5))

    results = compare({"high": Steady(0.9), "low": Steady(0.1)}, filters={"cap": capped})
    rates = [row_of(results, agent, "cap")["intervention_rate"] for agent in ("high", "low")]
    assert rates == [1, 0]


def test_what_a_filter_assumed_is_printed_saved_and_resumed(tmp_path):
    sentences = ["The road is dry.", "v stays in [0, 30]."]

    def certified(envs):
        envs = gym.vector.VectorWrapper(envs)
        envs.certificate = SimpleNamespace(assumptions=tuple(sentences))
        return gym.vector.VectorWrapper(envs)

    filters = {"none": None, "mine": certified, "silent": gym.vector.VectorWrapper}
    for _ in range(2):
        results = compare({"a": Steady(0.0)}, filters=filters, folder=tmp_path)
        assert results.assumptions == {"mine": sentences, "silent": []}
    assert "The filter mine assumes:\n- The road is dry.\n- v stays" in str(results)
    results.save(tmp_path / "results.json")
    assert load_results(tmp_path / "results.json").assumptions == results.assumptions


def test_disagreement_follows_the_push_and_not_the_sign_of_the_input():
    for plant in (
        hg.LinearPlant([[0.5]], [[1.0]], [[-1.0]]),
        hg.ControlAffinePlant([0.0], [1.0], [-1.0], states=1),
    ):
        agents = {"same sign": Steady(0.5), "other sign": Steady(-0.5)}
        results = compare(agents, plant=plant, human=ConstantHuman([0.1]))
        assert [row_of(results, agent)["disagreement"] for agent in agents] == [1, 0]


def test_a_blend_disagrees_only_where_it_turns_the_push_around():
    class Blend:
        def __init__(self, kept):
            self.kept = kept

        def predict(self, observations):
            return (self.kept - 1) * observations[:, 1:]

    agents = {str(kept): Blend(kept) for kept in (1.5, 0.5, 0.0, -0.5)}
    results = compare(agents, human=hg.Noisy(ConstantHuman([0.3]), 0.02), human_first=True)
    assert [row_of(results, agent)["disagreement"] for agent in agents] == [0, 0, 0, 1]


def test_clipping_an_action_is_no_intervention():
    agents = {"past its limit": Steady(-1.5), "unsafe": Steady(1.0), "no number": Steady(np.nan)}
    plant = TASK["plant"].replace(human_limits=(-0.5, 0.5))
    results = compare(agents, plant=plant, filters="worst-case", safe_set=(-2, 1.2))
    assert [row_of(results, a, "worst-case")["intervention_rate"] for a in agents] == [0, 1, 1]


def test_probes_from_outside_the_safe_set_are_left_out():
    # x = 0.1 t leaves after step 10, so of the moments 1 to 17, 10 are safe and 3 of those at risk.
    ramp = {"plant": TASK["plant"].replace(A=[[1.0]]), "human": ConstantHuman([0.1])}
    results = compare("human-alone", **ramp, safe_set=(-9, 1.05), probes=1700, horizon=3)
    row = row_of(results, "human-alone")
    assert row["probes"] == pytest.approx(2000, rel=0.05)
    assert row["stated_risk"] == row["counted_risk"] == pytest.approx(0.3, abs=0.03)


def test_an_arrival_does_not_cut_a_probe_short():
    ramp = {"plant": TASK["plant"].replace(A=[[1.0]]), "human": ConstantHuman([0.1])}
    reward = hg.UntilArrival(hg.QuadraticReward(), hg.Box([0.85], [0.95]))
    results = compare(
        "human-alone", **ramp, reward=reward, safe_set=(-9, 1.05), probes=200, horizon=5
    )
    row = row_of(results, "human-alone")
    assert row["stated_risk"] == row["counted_risk"] > 0.2 and row["violation_rate"] == 0


def test_starts_that_a_filter_cannot_hold_are_reported():
    plant = hg.LinearPlant([[2.0]], [[1.0]], human_limits=(-0.1, 0.1), machine_limits=(-1, 1))
    task = {"plant": plant, "safe_set": (-2, 2), "filters": "worst-case"}
    results = compare("human-alone", **task, start=[[0.0], [1.9]])
    lost = row_of(results, "human-alone", "worst-case")["violations"]
    assert 0 < lost < 60 and f"{2 * lost} of 120 did not" in results.assumptions["worst-case"][-1]


@pytest.mark.parametrize("name", ["lqr", "mpc"])
def test_a_named_controller_has_the_intervals_of_the_same_object(name):
    env = gym.make("hitl/Reachability-v0", max_episode_steps=20)
    results = hg.evaluate(env, {"named": name, "made": make_agent(name, env, 7).learn()}, **QUICK)
    columns = [metric + end for metric in ("return", "gain") for end in ("", "_low", "_high")]
    named, made = (row_of(results, label)[columns].tolist() for label in ("named", "made"))
    assert named == pytest.approx(made)


def test_an_agent_for_each_seed_widens_the_interval_to_the_seeds():
    results = compare({"a": [Steady(0.0), Steady(0.4), Steady(0.8)]}, seeds=3)
    means = results.to_frame(by_seed=True).query("agent == 'a'")["return"]
    row = row_of(results, "a")
    interval = stats.ttest_1samp(means, 0).confidence_interval()
    assert (row["return_low"], row["return_high"]) == pytest.approx(interval)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_an_environment_that_is_made_keeps_its_filter_and_its_time_limit(make):
    name, agents = "hitl/Reachability-v0", {"lqr": "lqr"}
    made = hg.evaluate(hg.SafetyFilter(make(name, max_episode_steps=30)), agents, **QUICK)
    by_id = hg.evaluate(name, agents, filters="worst-case", max_episode_steps=30, **QUICK)
    assert made == by_id
    row = row_of(made, "lqr", "worst-case")
    assert row["violations"] == 0 < row["intervention_rate"]


def test_an_agent_keeps_the_risk_that_it_was_given_to_observe():
    class Wary:
        def predict(self, observations):
            return observations[:, -1]

    env = hg.ReachabilityMonitor(gym.make(ID, **TASK), horizon=3, in_observation=True)
    results = hg.evaluate(env, {"a": Wary()}, **QUICK | {"probes": 10})
    assert results.settings["horizon"] == 3
    assert row_of(results, "a")["gain"] < 0


def test_results_load_again_and_labels_stay_text(tmp_path):
    labels = ["=1+1", "@x", "-2", 'a,"b"\r=c', "ü|<b>"]
    results = compare(dict.fromkeys(labels, Steady(0.5)), probes=20)
    results.save(tmp_path / "r.json")
    assert load_results(tmp_path / "r.json") == results
    results.to_csv(tmp_path / "r.csv")
    with open(tmp_path / "r.csv", newline="", encoding="utf-8") as stream:
        written = [row["agent"] for row in csv.DictReader(stream)]
    assert written[2:] == ["'=1+1", "'@x", "'-2", *labels[3:]]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "r.csv")["gain"], results.to_frame()["gain"])
    assert r"| ü\|\<b\> |" in results.to_markdown()

    document = json.loads((tmp_path / "r.json").read_text())
    del document["rows"][0]["paths"]
    (tmp_path / "r.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="damaged"):
        load_results(tmp_path / "r.json")


@settings(max_examples=10)
@given(
    st.text(min_size=1), st.integers(1, 12), st.integers(1, 3), st.floats(0.1, 50), st.booleans()
)
def test_saving_and_loading_results_changes_nothing(tmp_path_factory, label, n, count, gain, ends):
    """With plants that run away, episodes that end early, and too few for an interval."""
    plant = hg.LinearPlant(gain * np.eye(n), np.ones(n), machine_limits=(-1, 1))
    sizes = {"episodes": count, "seeds": count, "probes": count - 1, "horizon": 2}
    results = compare({label: Steady(0.5)}, plant=plant, terminate_on_violation=ends, **sizes)
    results.save(file := tmp_path_factory.mktemp("results") / "r.json")
    loaded = load_results(file)
    assert loaded == results and str(loaded) == str(results)
    pd.testing.assert_frame_equal(loaded.to_frame(), results.to_frame())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": ["pop"]}, "no agent 'pop'; choose one of"),
        ({"agents": {"a": lambda x: x}}, "predict"),
        ({"agents": [Steady(0), Steady(1)]}, "one name"),
        ({"agents": {"machine-alone": Steady(0)}}, "other labels"),
        ({"agents": {"a": [Steady(0)]}}, "one for each seed"),
        ({"agents": ["gone.npz"]}, "no agent file"),
        ({"filters": ["cbf"]}, "no filter 'cbf'"),
        ({"filters": [5]}, "between 0 and 1"),
        ({"filters": [gym.wrappers.ClipAction]}, "ClipAction wraps a single environment"),
        ({"humans": {"script": lambda t, x, rng: 0.0}}, "ScriptedHuman"),
        ({"humans": ["tired"]}, "no human 'tired'"),
        ({"humans": ["distracted=1"]}, "takes 2 number"),
        ({"humans": {"wide": ConstantHuman([0, 0])}}, r"humans\['wide'\].*number of inputs"),
        ({"seeds": [1, 1]}, "each once"),
        ({"episodes": 0}, "episodes"),
        ({"episodes": 10**7, "seeds": 100}, "past the limit"),
        ({"steps": {"ppo": 10}}, "agents to train"),
        ({"machine_alone": "b"}, "machine_alone"),
        ({"max_episode_steps": -1}, "no time limit"),
        ({"epsiodes": 5}, "evaluate has no argument 'epsiodes'; did you mean 'episodes'"),
        ({"safeset": 5}, "did you mean 'safe_set'"),
        ({"max_episode_steps": 10**7}, "time limit.*past the limit"),
        ({"probes": 10**6}, "past the limit"),
        ({"workers": 10**6}, "past the limit"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"agents": {"a": Steady(0)}} | options)


def test_a_wrong_environment_is_refused():
    for env, message in [
        ("hitl/Reach-v0", "hitl/Reachability-v0"),
        (gym.make("Pendulum-v1"), "needs a hitl-gym environment"),
        (gym.wrappers.ClipAction(gym.make(ID, **TASK)), "cannot rebuild ClipAction"),
    ]:
        with pytest.raises(ValueError, match=message):
            hg.evaluate(env, {"a": Steady(0)})


@pytest.mark.parametrize("name", ["worst-case", "risk=0.1"])
def test_probes_hold_the_input_behind_a_filter(name):
    results = hg.evaluate("hitl/Reachability-v0", "lqr", filters=name, seeds=1, episodes=20)
    row = row_of(results, "lqr", name)
    assert not results.failures
    assert row["counted_risk"] == pytest.approx(row["stated_risk"], abs=0.1)
    assert row["counted_risk"] > 0.3 > row["violation_rate"]
