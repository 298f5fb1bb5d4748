"""`evaluate` against SB3's `evaluate_policy`, the export to Minari, and the report."""

import itertools
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import gymnasium as gym
import minari
import numpy as np
import torch
from benchmarks.timing import compare, growth, worst_of
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import make_agent
from hitl_gym.evaluation.env_factory import EnvFactory
from hitl_gym.evaluation.sweep.run import Sizes, first_episode, run_cell

ENV, EPISODES = "hitl/Reachability-v0", 1000
QUIET = {"seeds": 1, "workers": 1, "progress": False}


def evaluating():
    policy = PPO("MlpPolicy", gym.make(ENV), seed=0, device="cpu")
    ours = partial(hg.evaluate, ENV, {"ppo": policy}, episodes=EPISODES, **QUIET)

    def theirs(envs, episodes):
        envs.seed(first_episode(0))
        return evaluate_policy(policy, envs, episodes, warn=False)[0]

    one, many = (DummyVecEnv([partial(gym.make, ENV)] * copies) for copies in (1, EPISODES))
    np.testing.assert_allclose(ours().rows[-1]["return"], theirs(many, EPISODES), rtol=1e-4)
    # With one copy its time is in proportion to the episodes, so a fiftieth of them is timed.
    yield compare(
        "evaluate, 1,000 episodes, with its two baseline rows and the monitor's probes",
        ours,
        "evaluate_policy, DummyVecEnv of 1",
        partial(theirs, one, EPISODES // 50),
        20,
        rounds=3,
        units=(EPISODES, EPISODES // 50),
    )
    at_its_best = ("evaluate_policy, DummyVecEnv of 1,000", partial(theirs, many, EPISODES))
    cell = (EnvFactory.of(gym.make(ENV)), policy, None, None, 0, Sizes(EPISODES, 0, 1))
    yield compare(
        "one row of evaluate, 1,000 episodes", partial(run_cell, *cell), *at_its_best, 20, rounds=3
    )
    yield compare(
        "evaluate, 1,000 episodes, with its two baseline rows (3,000 in all) and no probes",
        partial(ours, probes=0),
        *at_its_best,
        None,
        rounds=3,
    )
    yield from growth("evaluate, 10,000 episodes", ours, partial(ours, episodes=10 * EPISODES))


def exporting(env, episodes, ids):
    agent = make_agent("lqr", env)

    def ours():
        hg.export_minari(env, next(ids), agent, episodes)

    def theirs():
        collector = minari.DataCollector(env, record_infos=True)
        for seed in range(episodes):
            observation, ends = collector.reset(seed=seed)[0], ()
            while not any(ends):
                observation, _, *ends, _ = collector.step(agent.predict(observation)[0])
        with warnings.catch_warnings(action="ignore"):
            collector.create_dataset(next(ids))

    return compare(f"{env.spec.id}, {episodes}", ours, "Minari's `DataCollector`", theirs, 2, 3)


def reporting(folder):
    humans = {str(k): f"biased={k / 1000}" for k in range(30)}
    usual, tenfold = (
        hg.evaluate(ENV, "lqr", humans=dict(list(humans.items())[:count]), episodes=20, **QUIET)
        for count in (3, 30)
    )
    calls = [partial(hg.write_report, one, Path(folder, "r.html")) for one in (usual, tenfold)]
    return growth("`write_report`, 30 humans", *calls, rounds=1)


def rows():
    torch.set_num_threads(1)
    yield from evaluating()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, MINARI_DATASETS_PATH=folder),
    ):
        ids = map("timed-v{}".format, itertools.count())
        jobs = [(gym.make(ENV), 50), (hg.SafetyFilter(gym.make("hitl/CarFollowing-v0")), 5)]
        yield worst_of("`export_minari`", [exporting(*job, ids) for job in jobs])
        yield from reporting(folder)
