"""What needs no equations works on somebody else's environment."""

import copy
import shlex
from functools import partial

import gymnasium as gym
import numpy as np
import pygame
import pytest
from sklearn.linear_model import LinearRegression

import hitl_gym as hg
from hitl_gym.drawing.window import Window
from hitl_gym.evaluation.agent_names import load_agent, make_agent

QUICK = {"seeds": 1, "workers": 1, "progress": False}


def balance(x):
    return int(x[2] + 0.5 * x[3] > 0)


def fell(observation, reward, terminated, info):
    return terminated


def cart(human=None, steps=40, **options):
    human = human or hg.Sticky(hg.PolicyHuman(balance), 0.85)
    inner = gym.make("CartPole-v1", max_episode_steps=steps)
    return hg.WithHuman(inner, human, violation=fell, **options)


def pendulum(**options):
    human = hg.Erratic(hg.PolicyHuman(lambda x: -x[2:]), 0.3)
    return hg.WithHuman(gym.make("Pendulum-v1", max_episode_steps=20), human, **options)


class Balancing:
    def predict(self, observations):
        return 1 + (observations[:, 2] + 0.5 * observations[:, 3] > 0)


class Pushing:
    def predict(self, observations):
        return np.full((len(observations), 1), 0.5)


@pytest.mark.parametrize(
    ("make", "agent"),
    [
        (cart, None),
        (cart, Balancing()),
        (lambda: pendulum(sharing="add"), Pushing()),
        (lambda: gym.make("hitl/CarFollowing-v0", max_episode_steps=9), Pushing()),
    ],
)
def test_recorded_logs_are_the_episodes_of_their_seeds(make, agent):
    env, logs = make(), hg.record(make(), 3, agent, seed=7)
    observation, info = env.reset(seed=9)
    for row in range(*logs.bounds[2:]):
        assert (logs.states[row] == info["state"]).all()
        action = 0 if agent is None else agent.predict(observation[None])[0]
        observation, reward, *ends, info = env.step(action)
        executed = info.get("command", info["human_input"] + info["machine_input"])
        assert logs.inputs[row] == info["human_input"]
        assert logs.inputs[row] + logs.machine_inputs[row] == pytest.approx(executed)
        assert (logs.context["reward"][row], logs.context["cost"][row]) == (reward, info["cost"])
    assert any(ends)


class Costing(gym.Wrapper):
    def step(self, action):
        *step, info = self.env.step(action)
        return *step, {"cost": 1.0} if step[2] else info


def test_falls_that_nothing_counts_are_not_passed_off_as_safe():
    inner, note = gym.make("CartPole-v1", max_episode_steps=40), "give WithHuman violation="
    unjudged, costed = (hg.WithHuman(env, cart().human) for env in (inner, Costing(inner)))
    with pytest.raises(ValueError, match=note):
        hg.learn_filter(unjudged, 0.1, steps=1_000, progress=False)
    assert hg.learn_filter(costed, 0.99, steps=1_000, progress=False).counted.episodes == 41
    for env in (unjudged, costed, cart(steps=2)):
        told = note in str(hg.evaluate(env, "human-alone", episodes=4, **QUICK))
        assert told == (env is unjudged)


def test_a_risk_that_knows_the_hidden_states_is_kept_out_of_the_observation():
    predictor = hg.fit_predictor(hg.record(cart(), 8), horizon=1, regressor=LinearRegression())
    shown = hg.ReachabilityMonitor(cart(), predictor=predictor, in_observation=True)
    assert shown.observation_space.shape == (7,)
    with pytest.raises(ValueError, match="give them away"):
        hg.ReachabilityMonitor(cart(hidden=[0]), predictor=predictor, in_observation=True)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_a_vector_is_recorded_in_any_mode_of_autoreset(mode):
    options = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": 40}
    envs = hg.WithHuman(
        gym.make_vec("CartPole-v1", 2, "sync", **options), cart().human, violation=fell
    )
    logs, expected = hg.record(envs, 5), hg.record(cart(), 5)
    assert np.array_equal(logs.states, expected.states)
    assert np.array_equal(logs.context["cost"], expected.context["cost"])


def test_a_report_draws_what_the_agent_sees_and_no_safe_set_where_there_is_none(tmp_path):
    box = hg.Box(-np.ones(4), np.ones(4))
    for safe_set, states in ((None, ["x2", "x3"]), (box, ["x1", "x2"])):
        env = cart(steps=3, hidden=[0], safe_set=safe_set)
        results = hg.evaluate(env, "human-alone", episodes=2, **QUICK)
        page = hg.write_report(results, tmp_path / "report.html").read_text("utf-8")
        assert results.plane["states"] == states and ("is green" in page) == (safe_set is box)


def test_a_plant_is_identified_from_recorded_logs():
    plant = hg.identify_plant(hg.record(cart(states=["x", "v", "angle", "w"]), 40), linear=True)
    assert plant.states == ["x", "v", "angle", "w"] and plant.human_limits.high == 1
    assert plant.A[0, 1] == pytest.approx(0.02, rel=0.01)
    assert plant.B_human[1, 0] == pytest.approx(2 * 0.02 * 9.756, rel=0.01)


def test_evaluate_compares_agents_and_humans_and_resumes(tmp_path):
    options = {"humans": ["nominal", "erratic"], "episodes": 12, "folder": tmp_path} | QUICK
    results = hg.evaluate(cart(), {"helper": Balancing()}, **options)
    alone, helped = results.rows[0], results.rows[-1]
    logs = hg.record(cart(), 12, seed=2**32)
    assert alone["violations"] == logs.context["cost"].sum() > 6 and not results.failures
    assert (alone["return"], alone["change_rate"]) == (len(logs) / 12, 0)
    assert (helped["violations"], helped["return"]) == (0, 40) and helped["change_rate"] > 0.1
    assert helped["clearance"] is helped["command_change"] is helped["stated_risk"] is None
    assert "CartPole-v1" in hg.write_report(results, tmp_path / "report.html").read_text("utf-8")
    cells = sorted(tmp_path.glob("cells/*"))
    hg.evaluate(cart(), {"helper": Balancing()}, **options)
    assert sorted(tmp_path.glob("cells/*")) == cells


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_a_vector_is_evaluated_as_its_single_environment_is(mode):
    envs = gym.make_vec("CartPole-v1", 2, mode, max_episode_steps=40)
    made = (hg.WithHuman(envs, cart().human, violation=fell), cart())
    first, second = (hg.evaluate(env, "human-alone", episodes=5, **QUICK) for env in made)
    assert first.rows == second.rows


def test_a_sync_vector_whose_makers_are_used_up_is_copied_with_its_wrappers():
    doubled = partial(gym.wrappers.TransformReward, func=lambda reward: 2 * reward)
    envs = gym.make_vec("CartPole-v1", 2, "sync", wrappers=[doubled], max_episode_steps=40)
    envs.env_fns = (make for make in ())
    made = (copy.deepcopy(hg.WithHuman(envs, cart().human, violation=fell)), cart())
    first, second = (hg.evaluate(env, "human-alone", episodes=5, **QUICK).rows[0] for env in made)
    assert first["return"] == 2 * second["return"] and first["violations"] == second["violations"]


class Overruling(gym.vector.VectorWrapper):
    def step(self, actions):
        return self.env.step(Balancing().predict(self.unwrapped.simulation.observations))


def test_an_audit_counts_what_a_filter_lets_through():
    options = {"episodes": 6, "risk": 0.01}
    bare, kept = (hg.audit(cart(), wrap, **options) for wrap in (lambda env: env, Overruling))
    assert {"erratic", "sticky"} < set(bare) and not {"edge", "biased"} & set(bare)
    assert all(row.broken and row.intervention_rate == 0 for row in bare.values())
    assert all(not row.violations and row.intervention_size == 1 for row in kept.values())


@pytest.mark.parametrize("agent", ["hostile", "random"])
def test_under_residual_sharing_an_audit_sees_no_change_where_there_is_no_filter(agent):
    for env in (
        pendulum(),
        gym.make("hitl/LaneKeeping-v0", sharing="residual", max_episode_steps=9),
    ):
        found = hg.audit(env, lambda env: env, episodes=4, agent=agent, humans="bang-bang")
        assert found["bang-bang"].intervention_rate == 0


def test_ppo_learns_discrete_actions_and_saves_them(tmp_path):
    env = cart(hidden=[0])
    agent = make_agent("ppo", env, copies=8, rollout=640, batch_size=160)
    assert agent.predict(env.reset(seed=0)[0])[0] == 0
    agent.learn(10_000, folder=tmp_path)
    rows = hg.evaluate(env, {"ppo": tmp_path}, episodes=20, **QUICK).rows
    assert rows[-1]["violations"] <= 2 < 15 <= rows[0]["violations"]
    with pytest.raises(ValueError, match="observing"):
        load_agent(tmp_path, cart(hidden=[1]))
    with pytest.raises(ValueError, match="use ppo"):
        make_agent("sac", env)


@pytest.mark.parametrize("name", ["lqr", "mpc"])
def test_an_agent_that_needs_equations_says_how_to_get_them(name):
    with pytest.raises(ValueError, match="identify_plant"):
        make_agent(name, pendulum())


def test_minari_stores_discrete_actions(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = hg.export_minari(cart(), "hitl/cart-v0", Balancing(), episodes=2)[1]
    assert (episode.infos["command"][1:, 0] == episode.actions - 1).all() and len(episode) == 40


def test_the_commands_play_fit_and_evaluate_a_stock_environment(run_json, monkeypatch, tmp_path):
    keys = {59: pygame.K_RIGHT, 89: pygame.K_LEFT}  # the countdown takes 60 frames
    frames = iter(range(10_000))

    def show(window, frame):
        assert frame.shape == (400, 600, 3)
        if (k := next(frames)) in keys:
            pygame.event.post(pygame.event.Event(pygame.KEYUP, key=pygame.K_RIGHT))
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=keys[k]))

    monkeypatch.setattr(Window, "show", show)
    monkeypatch.chdir(tmp_path)
    task = ("MountainCar-v0", "--env-args", "max_episode_steps=60")
    played = run_json("play", *task, "--episodes", 1)
    logs = hg.read_logs(played["logs"], hg.load_plant(played["plant"]))
    assert logs.inputs[:, 0].tolist() == [2] * 30 + [1] + [0] * 29  # both keys count for a frame
    assert (logs.context["reward"] == -1).all() and not logs.context["cost"].any()
    run_json(*shlex.split(played["fit"])[1:], "--out", "me.json")
    words = ("--human", "me.json", "--agents", "human-alone", "--seeds", 1, "--episodes", 2)
    assert run_json("evaluate", *task, *words)["rows"][0]["return"] == -60
