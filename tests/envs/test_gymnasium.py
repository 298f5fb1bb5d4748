"""Gymnasium's seeding, vector modes and own wrappers, with ours."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers as stock
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.wrappers import vector as stock_vector

import hitl_gym as hg

LINEAR, LANE = "hitl/Reachability-v0", "hitl/LaneKeeping-v0"
ONE = np.float32(1)
both_faces = pytest.mark.parametrize("make", [gym.make, lambda name: gym.make_vec(name, 3)])


def ours(env):
    return hg.ReachabilityMonitor(hg.SafetyFilter(env), in_observation=True)


def push(env, steps=5):
    """Reset, and then hold a full input."""
    env.reset(seed=0)
    return [env.step(np.resize(np.float32([1, -1]), env.action_space.shape)) for _ in range(steps)]


@both_faces
def test_an_unseeded_episode_replays_from_np_random_seed(make):
    env = make(LANE)
    first = env.reset()[0]
    assert np.array_equal(make(LANE).reset(seed=env.np_random_seed)[0], first)
    assert not np.array_equal(env.reset()[0], first)


@both_faces
def test_a_generator_that_is_put_in_decides_the_next_episode(make):
    starts = []
    for seed, generator in ((0, 5), (1, 5), (1, 6)):
        env = make(LANE)
        env.reset(seed=seed)
        env.np_random = np.random.default_rng(generator)
        starts.append(env.reset()[0].tolist())
    assert starts[0] == starts[1] != starts[2]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_mode_of_make_vec_gives_the_same_episodes_and_goes_to_json(mode):
    native = gym.make_vec(LANE, 2, max_episode_steps=3)
    other = gym.make_vec(f"hitl_gym:{LANE}", 2, mode, max_episode_steps=3)
    rebuilt = gym.make_vec(EnvSpec.from_json(native.spec.to_json()))
    np.testing.assert_equal(push(other), push(native))
    np.testing.assert_equal(push(rebuilt), push(native))
    other.close()
    assert other.closed


def test_with_same_step_autoreset_the_filter_reports_on_the_last_step_too():
    following = push(ours(gym.make_vec(LINEAR, 1, max_episode_steps=3)), 4)
    info = push(ours(gym.make_vec(LINEAR, 1, max_episode_steps=3, autoreset_mode="SameStep")), 3)
    observation, *_, info = info[-1]
    assert info["final_info"]["intervened"] and not info["intervened"]
    np.testing.assert_equal(info["final_info"], following[2][-1])
    np.testing.assert_equal(
        (info["final_obs"][0], observation), (following[2][0][0], following[3][0])
    )


def test_calls_out_of_order_are_refused():
    env = gym.make(LINEAR, render_mode="rgb_array")
    envs = gym.make_vec(LINEAR, 2, max_episode_steps=3, autoreset_mode="Disabled")
    for attempt in (lambda: env.step([0, 0]), env.render, lambda: push(envs, 4)):
        with pytest.raises(ResetNeeded):
            attempt()


# Each with whether it may also lie under the filter and the monitor.
SINGLE = [
    (stock.Autoreset, True),
    (stock.OrderEnforcing, True),
    (stock.PassiveEnvChecker, True),
    (stock.RecordEpisodeStatistics, True),
    (stock.NormalizeObservation, True),
    (stock.NormalizeReward, True),
    (stock.FlattenObservation, True),
    (stock.TimeAwareObservation, True),
    (stock.RenderCollection, True),
    (lambda env: stock.TimeLimit(env, 2), True),
    (lambda env: stock.ClipReward(env, -1, 1), True),
    (lambda env: stock.TransformReward(env, abs), True),
    (lambda env: stock.DelayObservation(env, 2), True),
    (lambda env: stock.DtypeObservation(env, np.float64), True),
    (lambda env: stock.RescaleObservation(env, -ONE, ONE), True),
    (lambda env: stock.FlattenObservation(stock.FrameStackObservation(env, 3)), True),
    (stock.HumanRendering, True),
    (stock.ClipAction, False),
    (stock.MaxAndSkipObservation, False),
    (lambda env: stock.StickyAction(env, 0.5), False),
    (lambda env: stock.RescaleAction(env, -ONE / 2, ONE / 2), False),
    (lambda env: stock.TransformAction(env, np.negative, None), False),
]
VECTOR = [
    (stock_vector.RecordEpisodeStatistics, True),
    (stock_vector.NormalizeObservation, True),
    (stock_vector.NormalizeReward, True),
    (stock_vector.FlattenObservation, True),
    (lambda envs: stock_vector.ClipReward(envs, -1, 1), True),
    (lambda envs: stock_vector.DtypeObservation(envs, np.float64), True),
    (lambda envs: stock_vector.RescaleObservation(envs, -ONE, ONE), True),
    (stock_vector.ClipAction, False),
    (stock_vector.DictInfoToList, False),
    (lambda envs: stock_vector.RescaleAction(envs, -ONE / 2, ONE / 2), False),
]


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # in DtypeObservation
@pytest.mark.parametrize(("wrap", "inside"), SINGLE + VECTOR)
def test_gymnasiums_wrappers_work_on_ours_and_either_work_under_them_or_are_refused(wrap, inside):
    def make():
        options = {"max_episode_steps": 5, "render_mode": "rgb_array"}
        is_single = (wrap, inside) in SINGLE
        env = gym.make(LINEAR, **options) if is_single else gym.make_vec(LINEAR, 2, **options)
        env.metadata["render_fps"] = 10_000  # a window then does not wait
        return env

    for env in (wrap(ours(make())), *([ours(wrap(make()))] if inside else [])):
        results = push(env, 7 if wrap is stock.Autoreset else 5)
        assert {observation.shape for observation, *_ in results} == {env.observation_space.shape}
        infos = [info[0] if isinstance(info, list) else info for *_, info in results]
        assert any(np.any(info["intervened"]) for info in infos)
        assert not any(np.any(info["cost"]) for info in infos)
        env.close()
    if not inside:
        with pytest.raises(ValueError, match="outside SafetyFilter"):
            push(ours(wrap(make())))


def test_a_wrapper_that_hides_steps_from_the_monitor_is_refused():
    same_step = gym.make_vec(LINEAR, 2, autoreset_mode="SameStep")
    for env in (stock.MaxAndSkipObservation(gym.make(LINEAR)), stock_vector.ClipAction(same_step)):
        with pytest.raises(ValueError, match="outside ReachabilityMonitor"):
            push(hg.ReachabilityMonitor(env))
    assert push(hg.ReachabilityMonitor(stock.ClipAction(gym.make(LINEAR))))[-1][-1]["risk"] > 0.5


def test_attributes_and_lists_of_frames_are_reached_through_our_wrappers():
    env = ours(gym.make(LINEAR, render_mode="rgb_array_list"))
    push(env, 2)
    assert [frame.shape for frame in env.render()] == [(432, 768, 3)] * 3
    assert env.get_wrapper_attr("stated_risk") == 0
    assert env.get_wrapper_attr("plant") is env.unwrapped.plant
    assert repr(ours(gym.make_vec(LINEAR, 2))).startswith("<ReachabilityMonitor, <SafetyFilter, ")
