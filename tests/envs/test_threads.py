"""A vector that is split into shards, on any number of threads, gives what an unsplit one does."""

import copy
import multiprocessing
import os
import pickle
import threading
from functools import partial

import gymnasium as gym
import joblib
import numpy as np
import pytest
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import hitl_gym as hg
from hitl_gym.envs import shards, vector
from hitl_gym.support.threads import Threads, default_threads

LINEAR, SIZE = "hitl/Reachability-v0", 13


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    """Any few copies are worth a shard and a thread."""
    monkeypatch.setattr(vector, "_SMALLEST_SHARD", 4)
    monkeypatch.setattr(shards, "_WORTH_A_THREAD", 1e-9)


def pair(name=LINEAR, wrap=lambda envs: envs, **made):
    made = {"max_episode_steps": 5} | made
    whole, split = (wrap(gym.make_vec(name, SIZE, threads=k, **made)) for k in (1, 3))
    assert len(whole.unwrapped.simulations) == 1
    return whole, split


def same(ours, theirs):
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        ours, theirs = ([info[k] for k in info if k != "t"] for info in (ours, theirs))
    if isinstance(ours, tuple | list) or getattr(ours, "dtype", None) == np.dtype(object):
        for one, other in zip(ours, theirs, strict=True):
            same(one, other)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def run(envs, steps=12):
    rng, seen = np.random.default_rng(0), []
    for step in range(steps):
        seen.append(envs.step(rng.uniform(-1, 1, envs.action_space.shape).astype(np.float32)))
        ended = seen[-1][2] | seen[-1][3]
        if step == 2 or envs.metadata["autoreset_mode"].value == "Disabled":
            chosen = ended | (rng.random(envs.num_envs) < 0.4)
            seen.append(envs.reset(options={"reset_mask": chosen}))
    return seen


def agree(whole, split, count=3):
    assert len(split.unwrapped.simulations) == count
    same(*([envs.reset(seed=7), *run(envs)] for envs in (whole, split)))


def stack(envs):
    inside = hg.SafetyFilter(hg.BarrierObservation(envs), risk=0.1)
    return hg.ReachabilityMonitor(inside, in_observation=True)


@pytest.mark.parametrize("name", ["HiddenGoal", "CarFollowing", "Multirotor", "Wheelchair"])
def test_shipped_tasks_keep_their_bits(name):
    whole, split = pair(f"hitl/{name}-v0")
    agree(whole, split)
    same(whole.intended_input, split.intended_input)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_wrappers_keep_their_bits_in_each_autoreset_mode(mode):
    agree(*pair(wrap=stack, autoreset_mode=mode))


def test_a_users_dynamics_and_hardware_errors_keep_their_bits():
    def drift(x):
        return [x[1], -(x[0] ** 3)]

    plant = hg.ControlAffinePlant(drift, [0, 1], [0, 1], states=2, dt=0.1)
    made = {"plant": plant, "human": hg.FeedbackHuman([1.0, 1.0], noise=0.3), "start": [0.5, 0]}
    hardware, box = hg.Hardware(sensor=0.01, gain=1.1, delay=2), hg.Box([-1, -1], [1, 1])
    agree(*pair("hitl/SharedControl-v0", safe_set=box, hardware=hardware, **made))


def test_seeds_and_states_reach_their_copies():
    whole, split = pair()
    states, chosen = np.linspace(-0.1, 0.1, 2 * SIZE).reshape(SIZE, 2), np.arange(SIZE) % 3 > 0
    for seed, options in [
        ([5 * i if i % 2 else i for i in range(SIZE)], {"state": states}),
        ([None] * 6 + [3] * 7, {"state": states[0], "reset_mask": chosen}),
        (2**64 - 5, None),
    ]:
        same(*([one.reset(seed=seed, options=options), *run(one, 2)] for one in (whole, split)))


def test_a_slow_wrapper_splits_a_fresh_vector_under_the_wrappers_inside_it(monkeypatch):
    monkeypatch.setattr(vector, "_SMALLEST_SHARD", 4096)
    monkeypatch.setattr(hg.ReachabilityMonitor.layer_type, "smallest_shard", lambda _: 4)

    def wrap(envs):
        return hg.ReachabilityMonitor(RecordEpisodeStatistics(hg.SafetyFilter(envs)))

    whole, split = pair("hitl/LaneKeeping-v0", wrap, render_mode="rgb_array")
    whole.wanted = split.wanted = np.arange(SIZE) % 4 > 0
    assert len(split.unwrapped.simulations) == 3
    for envs in (whole, split):
        envs.reset(seed=1)
    for _ in range(4):
        same(*(envs.step(np.ones((SIZE, 1))) for envs in (whole, split)))
    same(whole.paths(9), split.paths(index=9))
    same(*(envs.unwrapped.new_renderer().frame(SIZE - 1) for envs in (whole, split)))
    with pytest.raises(ValueError, match="index"):
        split.tube(SIZE)
    begun = gym.make_vec(LINEAR, SIZE, threads=3)
    begun.reset(seed=0)
    assert len(hg.ReachabilityMonitor(begun).unwrapped.simulations) == 1


def test_users_python_runs_on_the_calling_thread():
    callers = set()

    def script(t, x, rng):
        callers.add(threading.get_ident())
        return rng.normal(size=2)

    def policy(observation):
        return script(0, 0, np.random.default_rng(0)) * observation[:2]

    human = hg.ScriptedHuman(script)
    agree(*pair(human=human), count=1)
    for made in ({"model": human}, {"policy": policy}):
        monitor = partial(hg.ReachabilityMonitor, horizon=2, samples=4, **made)
        agree(*map(monitor, pair(wrap=hg.SafetyFilter)))
    assert callers == {threading.get_ident()}


def test_a_bad_action_or_start_moves_no_copy():
    whole, split = pair()
    same(whole.reset(seed=0), split.reset(seed=0))
    bad = np.zeros((SIZE, 2))
    bad[-1, 1] = np.nan
    for actions, fault in [(bad, "NaN"), (bad[1:], "shape"), ([["a", 0]] * SIZE, "numbers")]:
        with pytest.raises(ValueError, match=fault):
            split.step(actions)
    with pytest.raises(ValueError, match="state"):
        split.reset(options={"state": bad})
    same(*(envs.step([[1, 0]] * SIZE) for envs in (whole, split)))


def test_an_error_in_a_shard_is_raised_and_a_reset_recovers():
    def drift(x):
        if x[0] > 5:
            raise ValueError("too far")
        return [-x[0]]

    made = {"human": hg.ConstantHuman(), "safe_set": hg.Box([-9], [9]), "start": [0.0]}
    plant = hg.ControlAffinePlant(drift, [1], [1], states=1, dt=0.1)
    whole, split = pair("hitl/SharedControl-v0", plant=plant, **made)
    split.reset(seed=0, options={"state": np.eye(SIZE)[:, -1:] * 8})
    with pytest.raises(ValueError, match="too far"):
        split.step(np.zeros((SIZE, 1)))
    agree(whole, split)


def _in_child(envs, pipe):
    pipe.send((run(envs), envs.unwrapped.threads, default_threads()))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_copies_and_forks_carry_on_and_closing_ends_the_threads():
    before = set(threading.enumerate())
    whole, split = pair(wrap=stack)
    agree(whole, split)
    assert set(threading.enumerate()) - before
    twins, expected = [copy.deepcopy(split), pickle.loads(pickle.dumps(split))], run(whole)
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_in_child, args=(split, theirs))
    child.start()
    assert ours.poll(60)
    same(ours.recv(), (expected, 3, 1))
    child.join()
    for envs in (*twins, split):
        same(run(envs), expected)
        envs.close()
    assert set(threading.enumerate()) <= before


def test_one_thread_steps_a_large_vector_in_shards(monkeypatch):
    make = partial(gym.make_vec, "hitl/Multirotor-v0", SIZE, max_episode_steps=5)
    whole, before = make(threads=1), set(threading.enumerate())
    monkeypatch.setattr(shards, "_LARGEST", 2)
    monkeypatch.setattr(shards, "_REUSED_BYTES", 0)
    agree(whole, make(threads=1), count=7)
    assert set(threading.enumerate()) <= before
    agree(whole, make(threads=2), count=8)


def test_the_memory_of_a_result_is_not_used_again_while_a_view_of_it_is_left(monkeypatch):
    monkeypatch.setattr(shards, "_REUSED_BYTES", 0)
    _, envs = pair()
    envs.reset(seed=0)
    kept = envs.step(np.ones((SIZE, 2)))[-1]["state"][3:, 1]
    expected = kept.copy()
    for _ in range(6):
        envs.step(np.ones((SIZE, 2)))
    same(kept, expected)


def test_tasks_run_side_by_side_and_the_first_error_is_raised_after_all():
    pool, meeting, done = Threads(2), threading.Barrier(2, timeout=30), []

    def task(number):
        meeting.wait()
        done.append(number)
        if number:
            raise IndexError(number)

    with pytest.raises(IndexError, match="1"):
        pool.run(task, 4, 2)
    pool.close()
    assert sorted(done) == [0, 1, 2, 3]


def test_threads_may_be_closed_from_one_of_their_own():
    pool, both, caller = Threads(2), threading.Barrier(2), threading.current_thread()
    helpers = []

    def task(number):
        both.wait(60)
        if threading.current_thread() is not caller:
            helpers.append(threading.current_thread())
            pool.close()

    pool.run(task, 2, 2)
    helpers[0].join(60)
    assert not helpers[0].is_alive()


def test_the_default_is_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)
    for share, count in [("", 6), ("2", 2), ("64", 6), ("0", 6)]:
        monkeypatch.setitem(os.environ, "OMP_NUM_THREADS", share)
        assert gym.make_vec(LINEAR, 2).threads == count


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True, 10**6])
def test_a_bad_number_of_threads_is_refused(threads):
    with pytest.raises(ValueError, match="threads"):
        gym.make_vec(LINEAR, 2, threads=threads)
