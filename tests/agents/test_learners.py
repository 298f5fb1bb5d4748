import copy
import json
import pickle
import signal
import tempfile
import time

import gymnasium as gym
import numpy as np
import pytest
import torch
from hitl_agents import Agent, LagrangianPPOAgent, PPOAgent, TD3Agent
from hitl_agents.sb3.ppo import ascend_multiplier
from hitl_agents.sb3.tuned import DEFAULTS, TUNED, settings_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hitl_gym as hg
from hitl_gym.envs.rewards import QuadraticReward
from hitl_gym.evaluation.agent_names import make_agent
from hitl_gym.evaluation.episodes import run_episodes
from hitl_gym.humans.scripted import ConstantHuman

REACHABILITY, GAME = "hitl/Reachability-v0", "hitl/CooperativeGame-v0"
LEARNERS = list(DEFAULTS)


def small(name, env, seed=0):
    """An agent whose rounds are 40 steps of a 10-step environment."""
    replaying = {"buffer_size": 60, "learning_starts": 20, "steps_per_update": 4}
    own = {"rollout": 20} if "ppo" in name else replaying
    return make_agent(name, env, seed, copies=4, layers=[8], batch_size=10, **own)


def short(name=REACHABILITY, **arguments):
    return gym.make(name, max_episode_steps=10, **arguments)


def assert_same(agent, other):
    np.testing.assert_equal(agent.arrays(), other.arrays())
    for row, twin in zip(agent.history, other.history, strict=True):
        assert row | {"cpu_seconds": 0} == twin | {"cpu_seconds": 0}


def ctrl_c_at_80(agent):
    if agent.steps == 80:
        signal.raise_signal(signal.SIGINT)


def drifting(make=gym.make, A=0.5, **arguments):
    """x⁺ = Ax + 0.3 + u_m: the human pushes, and the machine can push back."""
    return make(
        "hitl/SharedControl-v0",
        plant=hg.LinearPlant([[A]], [1.0]),
        human=ConstantHuman([0.3]),
        safe_set=(-1, 1),
        **{"max_episode_steps": 10, "reward": QuadraticReward(state=1.0)} | arguments,
    )


@pytest.mark.parametrize("name", LEARNERS)
def test_each_learner_cancels_most_of_a_known_drift(name):
    own = {"copies": 32, "rollout": 320} if "ppo" in name else {"actor_rate_share": 0.5}
    agent = make_agent(name, drifting(), gamma=0.5, layers=[16, 16], **own).learn(10_000)
    alone = -sum((0.6 * (1 - 0.5**k)) ** 2 for k in range(1, 11))
    assert run_episodes(drifting(gym.make_vec), agent, 1)["return"].item() > 0.25 * alone


def test_the_lagrangian_gives_up_return_to_stop_violating():
    def env(make=gym.make):
        return drifting(make, reward=QuadraticReward(target=2.0, state=1.0))

    settings = {"steps": 10_000, "copies": 32, "rollout": 320, "gamma": 0.5, "layers": [16]}
    greedy = PPOAgent(env(), **settings).learn()
    careful = LagrangianPPOAgent(env(), **settings).learn()
    counts = [run_episodes(env(gym.make_vec), a, 1)["violations"].item() for a in (greedy, careful)]
    assert counts[0] >= 8 and counts[1] == 0


def test_the_multiplier_follows_the_excess_cost_and_stays_positive():
    assert ascend_multiplier(1.0, 0.375, 0.25, 2.0) == 2.0
    assert ascend_multiplier(1.0, 50.0, 0.25, 2.0) == 3.0
    assert ascend_multiplier(0.1, 0.0, 0.25, 2.0) == 0.0
    assert [ascend_multiplier(1.0, cost, 0.0, 2.0) for cost in (0.0, 0.01)] == [1.0, 3.0]


@pytest.mark.parametrize("name", LEARNERS)
def test_an_interrupted_run_resumes_to_the_same_bits(name, tmp_path, caplog):
    whole = small(name, short()).learn(160)
    with pytest.raises(KeyboardInterrupt):
        small(name, short()).learn(160, folder=tmp_path, until=ctrl_c_at_80)
    assert "run this again to resume" in caplog.text
    assert Agent.load(tmp_path).steps == 80
    assert_same(Agent.load(tmp_path, short()).learn(), whole)
    assert_same(small(name, short()).learn(160, folder=tmp_path), whole)


def test_a_crash_resumes_from_the_last_checkpoint_and_logs_each_round_once(tmp_path, monkeypatch):
    def env():
        return hg.SafetyFilter(short(), risk=0.1)

    def crash_at_120(agent):
        hours.append(3600.0)  # so that a checkpoint is due after every round
        return 1 / (agent.steps - 120) > 1

    hours, clock = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(hours))
    with pytest.raises(ZeroDivisionError):
        small("ppo", env()).learn(160, folder=tmp_path, until=crash_at_120)
    assert Agent.load(tmp_path).steps in (40, 80, 120)
    resumed = small("ppo", env()).learn(160, folder=tmp_path)
    assert_same(resumed, small("ppo", env()).learn(160))
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("rollout/mean_return")
    assert [point.step for point in logged] == [40, 80, 120, 160]
    assert logged[-1].value == pytest.approx(resumed.history[-1]["mean_return"])


def test_a_run_that_is_stopped_early_can_be_finished():
    agent = small("ppo", short()).learn(160, until=lambda agent: agent.steps >= 80)
    assert agent.steps == 80
    assert_same(agent.learn(), small("ppo", short()).learn(160))


def test_a_finished_folder_is_not_trained_again_unless_more_is_asked(tmp_path):
    first = small("ppo", short()).learn(80, folder=tmp_path)
    assert small("ppo", short()).learn(folder=tmp_path).history == first.history
    assert small("ppo", short()).learn(120, folder=tmp_path).history[:-1] == first.history


@pytest.mark.parametrize(
    "other, difference",
    [
        (lambda: small("ppo", short(), seed=1), "seed"),
        (lambda: small("td3", short()), "agent"),
        (lambda: make_agent("lqr", short()), "agent"),
        (lambda: small("ppo", hg.SafetyFilter(short())), "wrappers"),
        (lambda: small("ppo", short(human=ConstantHuman())), "human"),
    ],
)
def test_a_folder_is_not_taken_over_by_another_run(tmp_path, other, difference):
    small("ppo", short()).learn(40, folder=tmp_path)
    before = (tmp_path / "agent.npz").read_bytes()
    with pytest.raises(ValueError, match=f"differs in {difference}"):
        other().learn(80, folder=tmp_path)
    assert (tmp_path / "agent.npz").read_bytes() == before


def test_a_folder_resumes_after_a_new_setting_and_on_other_arithmetic(tmp_path):
    small("ppo", short()).learn(40, folder=tmp_path)
    document = json.loads((tmp_path / "run.json").read_text())
    del document["run"]["settings"]["ent_coef"]
    document["run"]["sums"]["state"] *= 1 + 1e-9
    (tmp_path / "run.json").write_text(json.dumps(document))
    assert small("ppo", short()).learn(80, folder=tmp_path).steps == 80
    with pytest.raises(ValueError, match="differs in copies: 4, not 32"):
        PPOAgent(short()).learn(80, folder=tmp_path)


def test_history_counts_what_a_users_own_wrapper_sees():
    class Counting(gym.Wrapper):
        steps = violations = 0

        def step(self, action):
            result = self.env.step(action)
            self.steps += 1
            self.violations += result[4]["cost"]
            return result

    env = Counting(gym.make(GAME, max_episode_steps=20))
    last = PPOAgent(env, rollout=100, log_std_init=0.0).learn(200).history[-1]
    assert last["steps"] == env.steps == 200
    assert last["violations"] == last["violating_steps"] == env.violations > 0


def test_a_single_environment_trains_as_its_vector_does_filter_included():
    vector = hg.SafetyFilter(gym.make_vec(REACHABILITY, 4, max_episode_steps=10))
    agent = small("ppo", hg.SafetyFilter(short())).learn(200)
    assert_same(agent, small("ppo", vector).learn(200))
    assert agent.history[-1]["violations"] == 0
    assert small("ppo", short()).learn(200).history[-1]["violations"] > 0


def test_training_episodes_can_be_cut_short():
    last = PPOAgent(short(), copies=1, episode_steps=4, rollout=12).learn(1).history[-1]
    assert (last["steps"], last["episodes"]) == (12, 3)


@pytest.mark.parametrize("limit", [7, 10, 25])
def test_a_round_of_ppo_is_whole_episodes(limit):
    env = gym.make(REACHABILITY, max_episode_steps=limit)
    last = PPOAgent(env, copies=4, rollout=13, layers=[8]).learn(1).history[-1]
    assert (last["steps"], last["episodes"]) == (4 * limit, 4)


@pytest.mark.parametrize("copies", [1, 4, 64])
def test_the_number_of_updates_does_not_depend_on_the_number_of_copies(copies):
    envs = gym.make_vec(REACHABILITY, copies, max_episode_steps=8)
    agent = TD3Agent(envs, layers=[8], learning_starts=0).learn(512)
    assert (agent.steps, agent.arrays()["updates"]) == (512, 16)


def test_training_leaves_the_callers_generators_and_threads_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    small("sac", short()).learn(40)
    assert torch.equal(before[0], torch.get_rng_state()) and before[2] == torch.get_num_threads()
    assert (before[1] == np.random.get_state()[1]).all()


def test_training_leaves_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("SB3_LOGDIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    small("ppo", short()).learn(40)
    assert not list(tmp_path.glob("SB3*"))


def test_a_learner_explores_only_when_asked():
    agent, observations = small("sac", short()), np.zeros((500, 5))
    assert not agent.predict(observations)[0].any()
    spread = agent.predict(observations, deterministic=False)[0].std()
    assert spread == pytest.approx(np.exp(agent.settings["log_std_init"]), rel=0.15)


def test_predict_scales_observations_as_training_did(rng):
    agent, observations = small("ppo", short()).learn(80), 5 * rng.normal(size=(9, 5))
    scaled = agent.model.get_vec_normalize_env().normalize_obs(observations)
    expected, _ = agent.model.predict(scaled, deterministic=True)
    np.testing.assert_allclose(agent.predict(observations)[0], expected, atol=1e-6)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_trained_agent_reaches_a_worker(name, rng):
    agent, observations = small(name, short()).learn(40), rng.normal(size=(3, 5))
    for twin in (copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))):
        assert (twin.predict(observations)[0] == agent.predict(observations)[0]).all()
        assert_same(twin.learn(40), small(name, short()).learn(40).learn(40))


def test_a_plant_that_runs_away_leaves_the_weights_finite():
    agent = small("ppo", drifting(A=5.0, max_episode_steps=100)).learn(400)
    assert all(np.isfinite(array).all() for array in agent.arrays().values())
    assert agent.arrays()["normaliser/observations/variance"].max() < 1


def test_td3s_actor_is_drawn_back_from_where_tanh_is_flat():
    actor = TD3Agent(short()).model.actor
    bias = actor.mu[-2].bias
    bias.data[:] = torch.tensor([30.0, 1.0])
    (0 * actor(torch.zeros(4, 5)).sum()).backward()
    assert bias.grad.tolist() == pytest.approx([0.01 * 28, 0.0])


def test_every_tuned_setting_is_one_that_a_user_could_give():
    for environment, changes in TUNED.items():
        for name in changes:
            assert settings_for(name, environment, {}).items() >= changes[name].items()
            settings_for(name, "SharedControl", changes[name])


@pytest.mark.parametrize(
    "setting", [{"gamma": 1.5}, {"layers": 64}, {"copies": 0}, {"learning_rate": "fast"}]
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        PPOAgent(short(), **setting)


@pytest.mark.parametrize(
    "name, settings",
    [
        ("ppo", {"layers": [8192] * 16}),
        ("ppo", {"batch_size": 10**7}),
        ("ppo", {"n_epochs": 10**6}),
        ("ppo", {"copies": 10**6, "layers": [512]}),
        ("sac", {"buffer_size": 10**8}),
        ("td3", {"episode_steps": 10**7}),
    ],
)
def test_sizes_that_would_fill_the_memory_are_refused(name, settings):
    with pytest.raises(ValueError, match="past the limit"):
        make_agent(name, short(), **settings)
