"""What `WithHuman` adds to a step of LunarLander. A ratio of 0.8 is a quarter more."""

import gymnasium as gym
import numpy as np
from benchmarks.timing import compare, worst_of

import hitl_gym as hg

EPISODES = 5


def crashed(observation, reward, terminated, info):
    return terminated and reward < 0


def landed(observation, reward, terminated, info):
    return terminated and reward > 0


def flights(env, act):
    def run():
        for seed in range(EPISODES):
            x, ended = env.reset(seed=seed)[0], False
            while not ended:
                x, _, terminated, truncated, _ = env.step(act(x))
                ended = terminated or truncated

    return run


def against_bare(kind, idle, fire):
    """Both sides fly the same flights, with a pilot who costs next to nothing."""

    def pilot(x):
        return fire if x[3] < -0.3 else idle

    bare, inner = (gym.make("LunarLander-v3", continuous=kind == "continuous") for _ in range(2))
    env = hg.WithHuman(inner, hg.PolicyHuman(pilot), violation=crashed, success=landed)
    ours, theirs = flights(env, lambda x: idle), flights(bare, pilot)
    return compare(f"{kind} actions", ours, "`LunarLander-v3` bare", theirs, 0.8, 15)


def rows():
    continuous = against_bare("continuous", np.zeros(2, np.float32), np.float32([1, 0]))
    yield worst_of("five flights under `WithHuman`", [continuous, against_bare("discrete", 0, 2)])
