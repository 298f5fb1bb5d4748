"""`plant.step`, and the game's plant as a user would write it against the one that ships."""

from functools import partial

import control
import gymnasium as gym
import numpy as np
from benchmarks.driving import STEPS, single
from benchmarks.stepping import against_vector
from benchmarks.timing import compare, worst_of
from scipy.integrate import solve_ivp

import hitl_gym as hg

GAME = "hitl/CooperativeGame-v0"


def human_gain(x):
    return np.array([[0.0], [np.cos(2 * x[0]) + 2]])


def machine_gain(x):
    return np.array([0, np.sin(4 * x[0] ** 2) + 2])


def drift(x):
    x1, x2 = x
    gains = (np.cos(2 * x1) + 2) ** 2 + (np.sin(4 * x1**2) + 2) ** 2
    return np.array([x2, -x2 - x1 / 2 + x2 * gains / 4])


def linear_steps(points):
    rng = np.random.default_rng(0)
    for n, m in ((2, 1), (6, 2), (12, 4)):
        A, B = rng.normal(size=(n, n)), rng.normal(size=(n, m))
        x, u = rng.normal(size=(*points, n)), rng.normal(size=(*points, m))
        ours, work = partial(hg.LinearPlant(A, B).step, x, u), f"{n} states"
        if points:
            yield compare(work, ours, "numpy", lambda x=x, u=u, A=A, B=B: x @ A.T + u @ B.T, None)
        else:
            peer = partial(control.ss(A, B, np.eye(n), 0, dt=0.1).dynamics, 0, x, u)
            yield compare(work, ours, "python-control", peer, 2)


def nonlinear_step(plant):
    def rate(_, x):
        return drift(x) + human_gain(x)[:, 0] + machine_gain(x)

    x = np.array([0.3, -0.5])
    peer = partial(solve_ivp, rate, (0, plant.dt), x, first_step=plant.dt)
    ours = partial(plant.step, x, [1], [1])
    return compare("`plant.step`, nonlinear, one point", ours, "scipy's `solve_ivp`", peer, 2)


def rows():
    yield worst_of("`plant.step`, linear, one point", linear_steps(()))
    yield worst_of("`plant.step`, linear, 16,384 points", linear_steps((16_384,)))
    shipped = gym.make(GAME)
    plant = hg.ControlAffinePlant(
        drift, human_gain, machine_gain, states=2, human_limits=(-5, 5), machine_limits=(-20, 20)
    )
    yield nonlinear_step(plant)
    own = {"plant": plant, "human": shipped.unwrapped.human}
    work, peer = "the game on your own plant", "the shipped plant"
    ours = single(gym.make(GAME, **own))
    yield compare(f"{work}, `gym.make`", ours, peer, single(shipped), 0.8, units=(STEPS, STEPS))
    envs = gym.make_vec(GAME, 4096, **own)
    yield against_vector(f"{work}, 4,096 copies", envs, peer, gym.make_vec(GAME, 4096), 0.8)
