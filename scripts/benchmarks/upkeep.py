"""What an environment costs besides its steps: making, resetting, drawing, growing and lasting."""

import gc
import os
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from benchmarks.driving import STEPS, single, vector
from benchmarks.stepping import LINEAR, SHIPPED, short
from benchmarks.timing import Row, compare, growth, worst_of
from numba.core.runtime import _nrt_python, rtsys

import hitl_gym as hg

PEER = "Pendulum-v1"
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # the peer starts all of pygame to draw


def against_pendulum(work, call_of, names=SHIPPED):
    cases = (compare(short(n), call_of(n), f"`{PEER}`", call_of(PEER), 2, 3) for n in names)
    return worst_of(work, cases)


def drawing(name):
    """With 40 frames in the trail."""
    env = gym.make(name, render_mode="rgb_array")
    env.reset(seed=0)
    for _ in range(40):
        env.render()
        env.step(np.zeros(env.action_space.shape, np.float32))
    return env.render


def make_and_run(size):
    envs = gym.make_vec("hitl/CarFollowing-v0", size)
    envs.reset(seed=0)
    actions = np.zeros(envs.action_space.shape, np.float32)
    for _ in range(100):
        envs.step(actions)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def live_in_numba():
    counts = rtsys.get_allocation_stats()
    return counts.alloc - counts.free


def leak(work, call, times):
    """Resident memory after `times` calls, against that before them, once warm."""
    _nrt_python.memsys_enable_stats()
    for _ in range(times // 20):
        call()
    before, live = resident_bytes(), live_in_numba()
    for _ in range(times):
        call()
    after = resident_bytes()
    if live_in_numba() > live:
        raise RuntimeError(f"{work}: numba kept {live_in_numba() - live} more allocations")
    _nrt_python.memsys_disable_stats()
    return Row(work, "resident memory before", after, before, 0.999, "B")


def guarded(env):
    return hg.ReachabilityMonitor(hg.SafetyFilter(env))


def make_each():
    for name in SHIPPED:
        gym.make(name).reset(seed=0)


def rows():
    yield against_pendulum("`reset`", lambda name: gym.make(name).reset)
    yield against_pendulum("`reset(seed=0)`", lambda name: partial(gym.make(name).reset, seed=0))
    yield against_pendulum("`gym.make`, once warm", lambda name: partial(gym.make, name))
    yield against_pendulum("a frame of 768×432, the peer's being 500×500", drawing)
    usual, tenfold = partial(make_and_run, 4096), partial(make_and_run, 40_960)
    yield from growth("`make_vec` and 100 steps, 40,960 copies", usual, tenfold)
    envs = guarded(gym.make_vec(LINEAR, 4))
    cases = (
        leak("single", single(guarded(gym.make(LINEAR))), 10**6 // STEPS),
        leak("4 copies", vector(envs, envs.action_space.shape, STEPS), 10**6 // STEPS),
    )
    yield worst_of("a million steps, filtered and monitored", cases)
    yield leak("making and dropping each environment 200 times", make_each, 200)
