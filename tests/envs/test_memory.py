"""Nothing is left behind. `tracemalloc` sees what Python, numpy and numba allocate."""

import gc
import tracemalloc
import weakref

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg

LINEAR = "hitl/Reachability-v0"


def bytes_kept(call, times):
    """By `times` calls, after as many to warm up."""
    tracemalloc.start()
    try:
        held = []
        for _ in range(2):
            for _ in range(times):
                call()
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return held[1] - held[0]


@pytest.mark.parametrize("size", [None, 3])
def test_steps_and_resets_keep_nothing(size):
    made = {"max_episode_steps": 3}
    bare = gym.make_vec(LINEAR, size, **made) if size else gym.make(LINEAR, **made)
    env, action = hg.ReachabilityMonitor(hg.SafetyFilter(bare)), np.ones(bare.action_space.shape)

    def episode():
        env.reset(seed=0)
        for _ in range(5):
            env.step(action)

    assert bytes_kept(episode, 300) < 300 * 8


def test_a_dropped_environment_is_freed_and_its_plant_is_loaded_once():
    env, other = (hg.ReachabilityMonitor(gym.make("hitl/CooperativeGame-v0")) for _ in range(2))
    env.reset(seed=0)
    assert env.unwrapped.plant.model.address == other.unwrapped.plant.model.address
    state = weakref.ref(env.unwrapped.simulation.batch.state)
    del env
    gc.collect()
    assert state() is None
