"""Large vectors on two threads against one, and a million copies against 4,096."""

import time

import gymnasium as gym
from benchmarks.driving import random_actions
from benchmarks.timing import compare, worst_of

import hitl_gym as hg

STEPS = 8
BARE = (("Reachability", 131_072), ("Multirotor", 16_384), ("Wheelchair", 16_384))
WRAPPED = (
    ("Reachability", 65_536, hg.SafetyFilter),
    ("Wheelchair", 2_048, hg.SafetyFilter),
    ("Reachability", 65_536, hg.ReachabilityMonitor),
    ("Multirotor", 512, hg.ReachabilityMonitor),
    ("Multirotor", 32_768, hg.BarrierObservation),
)


def stepping(name, size, threads, wrap=None):
    envs = gym.make_vec(f"hitl/{name}-v0", size, threads=threads)
    envs = wrap(envs) if wrap else envs
    actions = random_actions(envs.action_space.shape, STEPS if size < 10**6 else 1)
    envs.reset(seed=0)

    def run():
        for action in actions:
            envs.step(action)

    for _ in range(3):
        run()
    return run, size * len(actions)


def on_two_threads(name, size, wrap=None):
    (two, units), (one, _) = (stepping(name, size, threads, wrap) for threads in (2, 1))
    work = f"{name}{f' in `{wrap.__name__}`' if wrap else ''}, {size:,} copies"
    return compare(work, two, "one thread", one, 1.7, 7, time.perf_counter, (units, units))


def a_million(name):
    (large, many), (small, few) = (stepping(name, size, 1) for size in (10**6, 4096))
    return compare(name, large, "4,096 copies", small, 0.8, units=(many, few))


def rows():
    yield worst_of("a large vector on two threads", (on_two_threads(*case) for case in BARE))
    yield worst_of("the same in a wrapper", (on_two_threads(*case) for case in WRAPPED))
    names = ("Reachability", "LaneKeeping", "Multirotor", "Wheelchair")
    yield worst_of("a million copies on one thread", map(a_million, names))
