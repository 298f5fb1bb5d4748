"""Plants, people and logs of the kinds and sizes that users bring."""

import functools

import gymnasium as gym
import numpy as np
import pandas as pd

import hitl_gym as hg
from hitl_gym.envs.registry import SCENARIOS

OWN = "hitl/SharedControl-v0"
LINEAR, GAME, ROTOR, CAR, CHAIR = (
    f"hitl/{name}-v0"
    for name in ("Reachability", "CooperativeGame", "Multirotor", "CarFollowing", "Wheelchair")
)
NATIVE = [name for name in SCENARIOS if name != OWN]
SHAPES = ((2, 1), (6, 2), (12, 4))  # states and inputs
LIMITS = {"human_limits": (-1, 1), "machine_limits": (-1, 1), "dt": 0.1}


def short(name):
    return name.removeprefix("hitl/").removesuffix("-v0")


def linear(n, m, rng):
    return hg.LinearPlant(rng.normal(size=(n, n)) / (2 * n**0.5), rng.normal(size=(n, m)), **LIMITS)


def swing(angle, speed, neighbour):
    return speed, -np.sin(angle) - 0.3 * speed + 0.2 * (neighbour - angle)


PENDULUMS = {
    2: lambda x: swing(x[0], x[1], 0.0),
    6: lambda x: swing(x[0], x[1], x[2]) + swing(x[2], x[3], x[4]) + swing(x[4], x[5], x[0]),
    12: lambda x: (
        swing(x[0], x[1], x[2])
        + swing(x[2], x[3], x[4])
        + swing(x[4], x[5], x[6])
        + swing(x[6], x[7], x[8])
        + swing(x[8], x[9], x[10])
        + swing(x[10], x[11], x[0])
    ),
}


def pendulums(n, m, rng):
    """A ring of n/2 coupled pendulums, with the default four substeps."""
    gain = np.kron(rng.normal(size=(n // 2, m)), [[0], [1]])
    return hg.ControlAffinePlant(PENDULUMS[n], gain, states=n, **LIMITS)


def unicycle(x, u):
    speed, turn = x[3], x[4]
    return speed * np.cos(x[2]), speed * np.sin(x[2]), turn, 3 * (u[0] - speed), 5 * (u[1] - turn)


def task(plant, human):
    return {"plant": plant, "human": human, "safe_set": (-3, 3)}


def operator(plant, rng):
    gain = rng.normal(size=(plant.n_human, plant.n_states)) / plant.n_states
    return hg.Distracted(hg.Lagged(hg.FeedbackHuman(gain, noise=0.5), 0.2), 0.2, 1.0)


def fitted(plant, human):
    """With 8 components, as the shipped driver has, on 40 trials of `human`."""
    envs, rows = gym.make_vec(OWN, 40, **task(plant, human)), []
    state = envs.reset(seed=0)[1]["state"]
    for step in range(100):
        info = envs.step(np.zeros(envs.action_space.shape))[-1]
        rows.append(np.c_[np.arange(40), np.full(40, step * plant.dt), state, info["human_input"]])
        state = info["state"]
    frame = pd.DataFrame(np.vstack(rows), columns=["trial", "t", *plant.states, *plant.inputs])
    return hg.fit_human(frame.sort_values(["trial", "t"]), plant, components=8, restarts=1)


def tasks_on(make):
    """Arguments of `hitl/SharedControl-v0` for each shape, with a rule and a fit for a human."""
    rng = np.random.default_rng(0)
    for n, m in SHAPES:
        plant = make(n, m, rng)
        human = operator(plant, rng)
        yield f"{n} states, a feedback human", task(plant, human)
        yield f"{n} states, a fitted human", task(plant, fitted(plant, human))


def driven_unicycle():
    states = ["x", "y", "heading", "speed", "turn"]
    plant = hg.NonlinearPlant(unicycle, states, 2, pose=states[:3], **LIMITS)
    room = hg.Box([-5, -5, -np.pi, -2, -2], [5, 5, np.pi, 2, 2])
    human = hg.Noisy(hg.ConstantHuman([0.5, 0.3]), 0.3)
    return task(plant, human) | {"safe_set": room, "sharing": "residual"}


def random_table(n, m, rows, steps=200):
    """A random stable plant, and a table of a person with feedback and memory, who saturates."""
    rng = np.random.default_rng(n)
    A, B = 0.97 * np.linalg.qr(rng.normal(size=(n, n)))[0], 0.1 * rng.normal(size=(n, m))
    states, inputs = np.empty((2, steps, rows // steps, n))
    x, wish = rng.normal(size=states.shape[1:]), 0.0
    for k in range(steps):
        wish = 0.8 * wish - 0.5 * x @ A.T @ B + 0.3 * rng.normal(size=(len(x), m))
        states[k], inputs[k, :, :m] = x, wish.clip(-1, 1)
        x = x @ A.T + inputs[k, :, :m] @ B.T + 1e-3 * rng.normal(size=x.shape)
    plant = hg.LinearPlant(A, B, human_limits=(-1, 1))
    trial, step = np.divmod(np.arange(rows), steps)
    columns = zip(plant.states + plant.inputs, [*states.T, *inputs.T[:m]], strict=True)
    table = {"trial": trial, "t": step / 10} | {name: c.ravel().round(5) for name, c in columns}
    return plant, pd.DataFrame(table)


@functools.cache
def random_logs(n, m):
    plant, table = random_table(n, m, 4_000)
    return hg.read_logs(table, plant)
