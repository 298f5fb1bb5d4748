"""Training and evaluating agents, beside Stable-Baselines3 on its own vector environment."""

from functools import partial

import gymnasium as gym
import numpy as np
import torch
from benchmarks.tasks import GAME, LINEAR
from benchmarks.timing import compare
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import make_agent
from hitl_gym.evaluation.sweep.run import first_episode

EPISODES = 1000


def filtered():
    return hg.SafetyFilter(gym.make(GAME))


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
    work = f"{steps:,} steps of {name.upper()} behind the filter"
    ours, theirs = partial(agent.learn, steps), partial(peer.learn, steps)
    return compare(work, ours, "the same on a `DummyVecEnv`", theirs, 2, rounds=3)


def evaluating():
    """Ours also plays its two baseline rows, and probes the monitor."""
    policy = PPO("MlpPolicy", gym.make(LINEAR), seed=0, device="cpu")
    sizes = {"episodes": EPISODES, "seeds": 1, "workers": 1, "progress": False}
    ours = partial(hg.evaluate, LINEAR, {"ppo": policy}, **sizes)
    envs = DummyVecEnv([partial(gym.make, LINEAR)] * EPISODES)

    def theirs():
        envs.seed(first_episode(0))
        return evaluate_policy(policy, envs, EPISODES, warn=False)[0]

    np.testing.assert_allclose(ours().rows[-1]["return"], theirs(), rtol=1e-4)
    return compare("`evaluate` on 1,000 episodes", ours, "`evaluate_policy`", theirs, 2, rounds=3)


def rows():
    torch.set_num_threads(1)
    yield training("ppo", 20_480)
    yield training("sac", 6_400)
    yield evaluating()
