"""Agents under Gymnasium's and Stable-Baselines3's wrappers act as they do without them."""

import copy

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import wrappers
from hitl_agents import Agent, LQRAgent, MPCAgent, NativeVecEnv, NoInputAgent, PPOAgent, SACAgent
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import hitl_gym as hg
from hitl_gym.evaluation.handover import Handover

ID, F = "hitl/Reachability-v0", np.float32
SMALL = {"copies": 1, "layers": [8], "batch_size": 10}
SIZES = {"seeds": 1, "episodes": 4, "probes": 0, "workers": 1, "progress": False}


def bare():
    return gym.make(ID, max_episode_steps=10)


def rescaled(env):
    return wrappers.RescaleAction(env, F([0, -3]), F([1, 5]))


def cubed(env):
    return wrappers.TransformAction(env, lambda a: a**3, None)


def clipped_scores(env):
    return wrappers.TransformObservation(wrappers.NormalizeObservation(env), np.tanh, None)


SCALINGS = [
    rescaled,
    lambda env: wrappers.ClipAction(rescaled(env)),
    wrappers.NormalizeObservation,
    lambda env: wrappers.NormalizeObservation(wrappers.RescaleAction(rescaled(env), F(-2), F(0))),
]


def inputs_of(agent, env):
    (observation, _), state, inputs = env.reset(seed=0), None, []
    for _ in range(10):
        action, state = agent.predict(observation, state)
        assert env.action_space.contains(action)
        observation, *_, info = env.step(action)
        inputs.append(info["machine_input"])
    return np.array(inputs)


def assert_alike(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4)


def return_of(agent, **options):
    results = hg.evaluate(bare(), {"it": agent}, **SIZES | options)
    assert not results.failures
    return results.rows[-1]["return"]


@pytest.mark.parametrize("wrap", SCALINGS)
@pytest.mark.parametrize("kind", [NoInputAgent, LQRAgent, MPCAgent])
def test_a_controller_gives_the_same_inputs_under_any_scaling(kind, wrap):
    env = wrap(bare())
    assert_alike(inputs_of(kind(env), env), inputs_of(kind(bare()), bare()))


@pytest.mark.parametrize("wrap", SCALINGS)
def test_a_learner_learns_the_same_under_any_scaling_and_loads_under_any_other(wrap, tmp_path):
    env = wrap(bare())
    agent, plain = (PPOAgent(one, rollout=20, **SMALL).learn(60) for one in (env, bare()))
    expected = inputs_of(plain, bare())
    assert np.abs(expected).max() > 0.01
    agent.save(tmp_path / "a.npz")
    for other in (wrap(bare()), bare(), SCALINGS[-1](bare())):
        assert_alike(inputs_of(Agent.load(tmp_path / "a.npz", other), other), expected)
    assert_alike(inputs_of(agent, env), expected)
    assert_alike([return_of(agent), return_of(tmp_path / "a.npz")], return_of(plain))


def test_an_agent_without_its_environment_keeps_its_range_or_asks_for_one(tmp_path):
    agent = SACAgent(env := rescaled(bare()), **SMALL).learn(20)
    agent.save(tmp_path / "a.npz")
    loaded = copy.deepcopy(Agent.load(tmp_path / "a.npz"))
    assert_alike(inputs_of(loaded, env), inputs_of(agent, env))
    LQRAgent(wrappers.NormalizeObservation(bare())).save(tmp_path / "a.npz")
    with pytest.raises(ValueError, match="NormalizeObservation; pass env="):
        Agent.load(tmp_path / "a.npz")


@pytest.mark.parametrize("wrap", [wrappers.NormalizeObservation, clipped_scores])
def test_statistics_come_back_with_an_agent_and_with_a_resumed_run(wrap, tmp_path):
    def make():
        return PPOAgent(wrap(bare()), rollout=20, **SMALL)

    whole = make().learn(60)
    make().learn(60, folder=tmp_path, until=lambda _: True)
    np.testing.assert_equal(make().learn(60, folder=tmp_path).arrays(), whole.arrays())
    loaded = Agent.load(tmp_path, fresh := wrap(bare()))
    np.testing.assert_equal(*(vars(e.get_wrapper_attr("obs_rms")) for e in (fresh, whole.env)))
    np.testing.assert_array_equal(inputs_of(loaded, fresh), inputs_of(whole, whole.env))


def test_a_wrapper_that_cannot_be_undone_is_learned_through_and_then_needed(tmp_path):
    with pytest.raises(ValueError, match="TransformAction"):
        LQRAgent(cubed(bare()))
    with pytest.raises(ValueError, match="no action is known"):
        NoInputAgent(wrappers.TransformAction(bare(), lambda a: a**2 - 1, None))
    assert not inputs_of(NoInputAgent(env := cubed(bare())), env).any()
    agent = PPOAgent(env := rescaled(cubed(bare())), rollout=20, **SMALL).learn(20)
    agent.save(tmp_path / "a.npz")
    loaded = Agent.load(tmp_path / "a.npz", other := cubed(bare()))
    assert_alike(inputs_of(loaded, other), inputs_of(agent, env))
    for other in (bare(), wrappers.TransformAction(bare(), np.negative, None)):
        with pytest.raises(ValueError, match="action wrappers"):
            Agent.load(tmp_path / "a.npz", other)
    with pytest.raises(ValueError, match="cannot be undone"):
        hg.audit(bare(), agent=agent, episodes=1, humans="modelled")


def test_a_sweep_trains_behind_a_users_own_action_filter():
    def halved(env):
        faces = wrappers.vector if isinstance(env, gym.vector.VectorEnv) else wrappers
        return faces.TransformAction(env, lambda a: a / 2, None)

    training = {"steps": 20, "settings": {"it": SMALL | {"rollout": 20}}}
    assert return_of("ppo", filters={"halved": halved}, **training) != return_of("ppo", **training)


def test_evaluate_and_audit_see_through_scalings_that_come_with_a_filter():
    def scaled(envs):
        envs = wrappers.vector.RescaleAction(hg.SafetyFilter(envs), F(0), F(1))
        return wrappers.vector.NormalizeObservation(envs)

    def scaled_singly(env):
        env = wrappers.RescaleAction(hg.SafetyFilter(env), F(0), F(1))
        return wrappers.NormalizeObservation(env)

    filters = {"plain": "worst-case", "scaled": scaled}
    frame = hg.evaluate(bare(), "lqr", filters=filters, **SIZES).to_frame()
    assert_alike(*(frame[frame["filter"] == name]["return"] for name in filters))
    for agent in ("idle", LQRAgent(rescaled(bare()))):
        found, expected = (
            hg.audit(bare(), wrap, agent=agent, episodes=2, humans="modelled")[
                "modelled"
            ].mean_return
            for wrap in (scaled_singly, hg.SafetyFilter)
        )
        assert_alike(found, expected)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_exported_episodes_hold_the_agents_own_inputs(data_format, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for k, agent in enumerate([None, LQRAgent(bare())]):
        env = hg.SafetyFilter(bare())
        expected = inputs_of(agent or NoInputAgent(env), env)
        hg.export_minari(SCALINGS[-1](env), f"a-v{k}", agent, episodes=1, data_format=data_format)
        infos = minari.load_dataset(f"a-v{k}")[0].infos
        assert_alike(infos["machine_input"][1:], expected)
        assert infos["cost"].shape == (11,) and infos["intervened"].dtype == bool


@pytest.mark.parametrize("quick", [True, False])
def test_a_stable_baselines_model_is_shown_what_it_was_trained_on(quick, tmp_path):
    envs = VecNormalize(DummyVecEnv([lambda: wrappers.NormalizeObservation(rescaled(bare()))]))
    if quick:
        envs = VecNormalize(NativeVecEnv(gym.make_vec(ID, 1)))
    model = PPO("MlpPolicy", envs, n_steps=20, batch_size=20, learning_rate=0.02, seed=0).learn(40)

    class ByHand:
        def predict(self, x):
            if not quick:
                running = envs.get_attr("obs_rms")[0]
                x = (x - running.mean) / np.sqrt(running.var + 1e-8)
            actions = model.predict(envs.normalize_obs(x), deterministic=True)[0]
            return actions if quick else (actions - [0.5, 1]) / [0.5, 4]

    assert_alike(return_of(model), return_of(ByHand()))
    audits = [hg.audit(bare(), agent=a, episodes=2, humans="modelled") for a in (model, ByHand())]
    assert_alike(*(audit["modelled"].mean_return for audit in audits))
    model.save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        return_of(PPO.load(tmp_path / "model.zip"))


@pytest.mark.parametrize("name", [ID, "hitl/LaneKeeping-v0", "hitl/Wheelchair-v0"])
@pytest.mark.parametrize("steps", [17, 20], ids=["within an episode", "at a reset"])
def test_an_off_policy_model_is_refused_only_if_it_lost_its_statistics(name, steps, tmp_path):
    def loaded(wrap):
        envs = wrap(DummyVecEnv([lambda: gym.make(name, max_episode_steps=10)]))
        model = SAC("MlpPolicy", envs, buffer_size=50, policy_kwargs={"net_arch": [4]}, seed=0)
        model.learn(steps).save(tmp_path / "model.zip")
        return SAC.load(tmp_path / "model.zip")

    env, lost = gym.make(name), loaded(VecNormalize)
    Handover(loaded(lambda envs: envs), env)
    for use in (
        lambda: hg.evaluate(env, {"lost": lost}),
        lambda: hg.ReachabilityMonitor(env, policy=lost),
        lambda: Handover(lost, env),
    ):
        with pytest.raises(ValueError, match=r"VecNormalize\.load"):
            use()


@pytest.mark.filterwarnings("error:.*unit size")
@pytest.mark.parametrize(("kind", "name"), [(SAC, ID), (TD3, "hitl/Wheelchair-v0"), (DQN, None)])
def test_a_model_that_is_loaded_with_an_environment_still_shows_lost_statistics(
    kind, name, tmp_path
):
    def make():
        return gym.make(name or "CartPole-v1")

    def loaded(wrap):
        small = {"buffer_size": 500, "batch_size": 64, "policy_kwargs": {"net_arch": [16]}}
        model = kind("MlpPolicy", wrap(DummyVecEnv([make] * 4)), train_freq=2, seed=0, **small)
        model.learn(400).save(tmp_path / "model.zip")
        return kind.load(tmp_path / "model.zip", make())

    Handover(loaded(lambda envs: envs), make())
    with pytest.warns(UserWarning, match=r"unit size.*VecNormalize\.load"):
        Handover(lost := loaded(VecNormalize), make())
    lost.set_env(VecNormalize(DummyVecEnv([make]), norm_obs=False))
    Handover(lost, make())


def test_flattening_what_is_flat_changes_nothing_for_a_new_or_a_stored_agent(tmp_path):
    plain, flat = LQRAgent(bare()), wrappers.FlattenObservation(bare())
    observation = flat.reset(seed=0)[0] + F(0.1)
    vector = wrappers.vector.FlattenObservation(gym.make_vec(ID, 2))
    older = LQRAgent(flat)
    older.task.observation_wrappers.append("FlattenObservation")  # as 0.1.0 wrote it
    older.save(tmp_path / "older.npz")
    loaded = [Agent.load(tmp_path / "older.npz", env) for env in (flat, bare(), None)]
    for agent in (LQRAgent(flat), LQRAgent(vector), *loaded):
        np.testing.assert_array_equal(agent.predict(observation)[0], plain.predict(observation)[0])
    with pytest.raises(ValueError, match="FlattenObservation hides"):
        stacked = wrappers.FlattenObservation(wrappers.FrameStackObservation(bare(), 1))
        LQRAgent(stacked).predict(observation)
