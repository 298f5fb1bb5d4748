import gymnasium as gym
import numpy as np
import pytest
from hitl_agents import NativeVecEnv
from stable_baselines3 import A2C, SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import hitl_gym as hg

GAME = "hitl/CooperativeGame-v0"


@pytest.mark.parametrize("wrap", [lambda env: env, hg.SafetyFilter], ids=["bare", "filtered"])
def test_the_adapter_replays_a_dummy_vec_env_of_single_environments(wrap, rng):
    ours = NativeVecEnv(wrap(gym.make_vec(GAME, 4, max_episode_steps=7)))
    theirs = DummyVecEnv([lambda: wrap(gym.make(GAME, max_episode_steps=7))] * 4)
    ours.seed(3), theirs.seed(3)
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    ends = set()
    for actions in rng.uniform(-0.8, 0.8, (40, 4, 1)).astype(np.float32):
        *arrays, infos = ours.step(actions)
        *expected_arrays, expected_infos = theirs.step(actions)
        for found, expected in zip(arrays, expected_arrays, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-6)
            assert found.dtype == expected.dtype
        np.testing.assert_equal(ours.reset_infos, theirs.reset_infos)
        for info, expected in zip(infos, expected_infos, strict=True):
            if info.pop("episode", None):
                ends.add(info["TimeLimit.truncated"])
            np.testing.assert_equal(info, expected)
    assert ends == ({True} if wrap is hg.SafetyFilter else {True, False})


def test_any_algorithm_trains_on_it_and_is_told_of_episodes():
    envs = NativeVecEnv(gym.make_vec("hitl/Reachability-v0", 3, max_episode_steps=5))
    model = A2C("MlpPolicy", envs, seed=0).learn(30)
    assert [episode["l"] for episode in model.ep_info_buffer] == [5] * 6


def test_each_copy_starts_where_its_options_say():
    envs = NativeVecEnv(gym.make_vec("hitl/Reachability-v0", 2))
    envs.set_options([{"state": [0.5, 0.0]}, {"state": [0.25, 1.0]}])
    assert envs.reset()[:, :2].tolist() == [[0.5, 0.0], [0.25, 1.0]]


@pytest.mark.parametrize("mode", [None, "sync"])
def test_copies_without_options_start_as_usual_and_options_last_one_reset(mode):
    ours, theirs = (
        NativeVecEnv(gym.make_vec(GAME, 3, mode)),
        DummyVecEnv([lambda: gym.make(GAME)] * 3),
    )
    for envs in (ours, theirs):
        envs.seed(5)
        envs.set_options([{}, {"state": [0.1, 0.2]}, {}])
    for _ in range(2):
        np.testing.assert_array_equal(ours.reset(), theirs.reset())
        np.testing.assert_equal(ours.reset_infos, theirs.reset_infos)


def test_sb3s_wrappers_and_callbacks_work_on_it_and_time_limits_are_bootstrapped():
    def make():
        envs = gym.make_vec("hitl/Reachability-v0", 2, max_episode_steps=5)
        return VecNormalize(VecMonitor(NativeVecEnv(envs), info_keywords=("cost",)))

    testing = EvalCallback(make(), n_eval_episodes=2, eval_freq=10, verbose=0)
    model = SAC("MlpPolicy", make(), buffer_size=20, seed=0).learn(20, testing)
    replay = model.replay_buffer
    assert np.isfinite(testing.last_mean_reward)
    assert replay.timeouts[:, 0].tolist() == replay.dones[:, 0].tolist() == [0, 0, 0, 0, 1] * 2
    assert replay.next_observations[4, 0, -1] > replay.observations[4, 0, -1] > 0  # the time
    assert not replay.sample(50).dones.any()


def test_it_describes_one_copy_as_a_dummy_vec_env_does():
    shown = {"render_mode": "rgb_array"}
    ours = NativeVecEnv(hg.SafetyFilter(gym.make_vec("hitl/Reachability-v0", 2, **shown)))
    theirs = DummyVecEnv([lambda: hg.SafetyFilter(gym.make("hitl/Reachability-v0", **shown))] * 2)
    for name in ("observation_space", "action_space", "render_mode"):
        assert ours.get_attr(name) == theirs.get_attr(name)
    for kind in (hg.SafetyFilter, hg.ReachabilityMonitor):
        assert ours.env_is_wrapped(kind, [1]) == theirs.env_is_wrapped(kind, [1])
    assert ours.metadata["render_fps"] == theirs.metadata["render_fps"]
    ours.reset(), theirs.reset()
    assert ours.render().shape == theirs.render().shape


def test_attributes_are_shared_and_cannot_change_for_one_copy():
    envs = NativeVecEnv(hg.SafetyFilter(gym.make_vec("hitl/Reachability-v0", 2)))
    assert envs.get_attr("max_episode_steps") == [100, 100] and not envs.has_attr("nothing")
    with pytest.raises(ValueError, match="change together"):
        envs.set_attr("render_mode", None, indices=0)
    with pytest.raises(ValueError, match=r"info_keys.*'cost'"):
        NativeVecEnv(envs.envs, ["costs"]).reset()
    with pytest.raises(ValueError, match="make_vec"):
        NativeVecEnv(gym.make("hitl/Reachability-v0"))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gym.wrappers.FrameStackObservation(env, 3),
        lambda env: gym.wrappers.TimeAwareObservation(env, flatten=False),
    ],
    ids=["stacked", "dictionary"],
)
def test_observations_of_any_shape_restart_one_copy_at_a_time(wrap, rng):
    ours = NativeVecEnv(gym.make_vec(GAME, 3, "sync", wrappers=[wrap], max_episode_steps=7))
    theirs = DummyVecEnv([lambda: wrap(gym.make(GAME, max_episode_steps=7))] * 3)
    ours.seed(3), theirs.seed(3), ours.reset(), theirs.reset()
    counts = set()
    for actions in rng.uniform(-0.8, 0.8, (40, 3, 1)).astype(np.float32):
        (found, _, ended, infos), expected = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(
            found, dict(expected[0]) if isinstance(found, dict) else expected[0]
        )
        for i in np.flatnonzero(ended):
            np.testing.assert_equal(*(k[i]["terminal_observation"] for k in (infos, expected[3])))
        counts.add(ended.sum())
    assert 1 in counts


@pytest.mark.skipif(
    tuple(map(int, gym.__version__.split(".")[:2])) < (1, 3),
    reason="before 1.3, Gymnasium's NormalizeReward carries its sum across a reset",
)
def test_vector_wrappers_keep_their_sums_when_another_copy_restarts(rng):
    stock, plain = gym.wrappers.vector, NativeVecEnv(gym.make_vec(GAME, 4, max_episode_steps=7))
    counted = stock.RecordEpisodeStatistics(gym.make_vec(GAME, 4, max_episode_steps=7))
    ours = NativeVecEnv(scaled := stock.NormalizeReward(stock.NormalizeObservation(counted), 1.0))
    ours.seed(3), plain.seed(3), ours.reset()
    seen, returns = list(plain.reset()), np.zeros(4)
    for actions in rng.uniform(-0.8, 0.8, (40, 4, 1)).astype(np.float32):
        ours.step(actions)
        observations, rewards, ended, infos = plain.step(actions)
        seen += [*observations, *(infos[i]["terminal_observation"] for i in np.flatnonzero(ended))]
        returns = (returns + rewards) * ~ended
        np.testing.assert_allclose(counted.episode_returns, returns, rtol=1e-5)
        running = ~ended & (returns != 0)
        np.testing.assert_allclose(scaled.accumulated_reward[running], returns[running], rtol=1e-4)
    assert round(scaled.env.obs_rms.count) == len(seen)
    np.testing.assert_allclose(scaled.env.obs_rms.mean, np.mean(seen, axis=0), atol=1e-5)
