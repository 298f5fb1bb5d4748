"""The agents' `predict`, and Stable-Baselines3 on the native vector environment."""

from functools import partial

import daqp
import gymnasium as gym
import numpy as np
import torch
from benchmarks.timing import compare, growth, worst_of
from hitl_agents import MPCAgent, NativeVecEnv
from scipy.linalg import block_diag, solve_discrete_are
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import make_agent

GAME, LINEAR = "hitl/CooperativeGame-v0", "hitl/Reachability-v0"
BATCHES = (1, 64, 1024, 16_384)


def filtered():
    return hg.SafetyFilter(gym.make(GAME))


def observed(name, count):
    return gym.make_vec(name, count).reset(seed=0)[0]


def networks():
    for name in ("ppo", "sac", "td3"):
        agent = make_agent(name, gym.make(GAME))
        for count in BATCHES:
            x = observed(GAME, count)
            peer = partial(agent.model.predict, x, deterministic=True)
            ours = partial(agent.predict, x)
            yield compare(f"{name}, {count:,}", ours, "SB3's `predict`", peer, 2, rounds=3)


def controllers():
    for name, task in (("lqr", "hitl/Multirotor-v0"), ("goal", "hitl/HiddenGoal-v0")):
        agent, model = make_agent(name, gym.make(task)), PPO("MlpPolicy", gym.make(task))
        for count in BATCHES:
            x = observed(task, count)
            ours, peer = partial(agent.predict, x), partial(model.predict, x, deterministic=True)
            yield compare(f"{name}, {count:,}", ours, "SB3's `predict`", peer, 2, rounds=3)


def daqp_loop(A, B, horizon):
    """MPCAgent's programme for the cost ‖x⁺‖² + 0.1‖u‖², condensed once, as a user would."""
    n, m = B.shape
    ends = np.unique(np.geomspace(1, horizon, 6).round().astype(int))
    moves = np.eye(len(ends))[np.searchsorted(ends, np.arange(horizon), side="right")]
    spread, size = np.kron(moves, np.eye(m)), len(ends) * m
    rows = [np.eye(n, n + m + size)]  # each state in terms of x, the human's input and the moves
    for t in range(horizon):
        inputs = np.hstack([np.zeros((m, n)), np.eye(m), spread[t * m : (t + 1) * m]])
        rows.append(A @ rows[-1] + B @ inputs)
    final = solve_discrete_are(A, B, np.eye(n), 0.1 * np.eye(m))
    path = np.vstack(rows[1:])
    weights = path.T @ block_diag(np.eye(n * (horizon - 1)), final) @ path
    H, F = weights[-size:, -size:] + 0.1 * spread.T @ spread, weights[-size:, :-size]
    faces = np.vstack([np.zeros((size, n + m + size)), *(rows[t] for t in ends)])
    G, S = faces[size:, -size:].copy(), faces[:, :-size]
    room = np.repeat([1.0, 0.97], [size, len(G)])
    sense = np.repeat(np.array([0, 8], np.intc), [size, len(G)])

    def predict(observations):
        actions = np.empty((len(observations), m))
        for i, x in enumerate(observations.astype(float)):
            free = S @ x
            actions[i] = daqp.solve(H, F @ x, G, room - free, -room - free, sense)[0][:m]
        return actions

    return predict


def planning(counts):
    for n, m, horizon in ((2, 1, 1), (2, 1, 20), (6, 2, 100), (12, 4, 20)):
        rng = np.random.default_rng(n)
        A, B = np.linalg.qr(np.eye(n) + 0.1 * rng.normal(size=(n, n)))[0], rng.normal(size=(n, m))
        A, B = 0.98 * A * np.sign(A.diagonal()), 0.1 * B
        task = {
            "plant": hg.LinearPlant(A, B, machine_limits=(-1, 1)),
            "human": hg.Noisy(hg.ConstantHuman(), 0.3),
            "safe_set": (-1, 1),
            "reward": hg.QuadraticReward(state=1.0, machine=0.1),
            "start": hg.Box([-0.6] * n, [0.6] * n),
        }
        envs = gym.make_vec("hitl/SharedControl-v0", max(counts), **task)
        agent, peer = MPCAgent(envs, horizon=horizon), daqp_loop(A, B, horizon)
        # Each copy is taken at a moment of its own, in the first 5 seconds of an episode.
        x, memory = envs.reset(seed=0)[0], None
        sample, moments = x.copy(), rng.integers(0, 50, len(x))
        for step in range(50):
            sample[moments == step] = x[moments == step]
            actions, memory = agent.predict(x, memory)
            x = envs.step(actions)[0]
        for count in counts:
            actions, memory = agent.predict(x := sample[:count])
            assert np.median(np.abs(actions - peer(x))) < 1e-3
            work = f"{n} states, horizon {horizon}, {count:,}"
            ours = partial(agent.predict, x, memory)
            yield compare(work, ours, "a `daqp` loop", partial(peer, x), 2, rounds=3)


def stepping(copies):
    ours = NativeVecEnv(hg.SafetyFilter(gym.make_vec(GAME, copies)))
    peer, actions = DummyVecEnv([filtered] * copies), np.zeros((copies, 1), np.float32)
    ours.reset(), peer.reset()
    calls = [partial(envs.step, actions) for envs in (ours, peer)]
    return compare(f"{copies:,}", calls[0], "DummyVecEnv", calls[1], 2, rounds=5)


def training(name, steps):
    agent = make_agent(name, filtered()).learn(1)
    model, shared = agent.model, ["batch_size", "gamma", "learning_rate"]
    options = {"net_arch": agent.settings["layers"]}
    if name == "ppo":
        shared += ["n_steps", "n_epochs", "gae_lambda"]
        options["log_std_init"] = agent.settings["log_std_init"]
    else:
        shared += ["train_freq", "gradient_steps", "learning_starts", "tau"]
    envs = VecNormalize(DummyVecEnv([filtered] * model.n_envs))
    settings = {name: getattr(model, name) for name in shared}
    peer = type(model)("MlpPolicy", envs, policy_kwargs=options, **settings)
    peer.set_logger(Logger(None, []))
    work = f"{steps:,} steps of {name.upper()} behind the filter, same settings"
    ours, theirs = partial(agent.learn, steps), partial(peer.learn, steps)
    return compare(work, ours, f"{name.upper()} on a DummyVecEnv", theirs, 2, rounds=3)


def rows():
    torch.set_num_threads(1)
    yield worst_of("`predict` of PPO, SAC and TD3, 1 to 16,384 observations", networks())
    yield worst_of("`predict` of LQR and the goal agent, 1 to 16,384", controllers())
    yield worst_of("`predict` of MPC, 1 observation", planning([1]))
    yield worst_of("`predict` of MPC, 64 to 4,096", planning([64, 4096]))
    nonlinear = MPCAgent(gym.make(GAME))
    calls = [partial(nonlinear.predict, observed(GAME, count)) for count in (1000, 10_000)]
    yield from growth("`predict` of MPC in the game, 10,000 observations", *calls)
    yield worst_of("a `VecEnv` step of 16 to 1,024 filtered games", map(stepping, (16, 256, 1024)))
    yield worst_of("a `VecEnv` step of 1 to 4 filtered games", map(stepping, (1, 4)))
    yield training("ppo", 20_480)
    yield training("sac", 6_400)
