"""Functions that step an environment with random actions, for timing. They need no peer."""

import numpy as np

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
