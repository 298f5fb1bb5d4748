"""Stepping an environment with random actions, resets included, beside a Pendulum."""

import gymnasium as gym
import numpy as np
from benchmarks.timing import compare

STEPS = 400


def random_actions(shape, steps=STEPS):
    return list(np.random.default_rng(0).uniform(-1, 1, (steps, *shape)).astype(np.float32))


def single(env, steps=STEPS):
    actions = random_actions(env.action_space.shape, steps)
    env.reset(seed=0)

    def run():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return run


def vector(envs, shape, steps, **reset):
    actions = random_actions(shape, steps)
    envs.reset(**reset)

    def run():
        for action in actions:
            envs.step(action)

    return run


def against_pendulum(work, env, target):
    peer = single(gym.make("Pendulum-v1"))
    return compare(work, single(env), "`Pendulum-v1`", peer, target, units=(STEPS, STEPS))
