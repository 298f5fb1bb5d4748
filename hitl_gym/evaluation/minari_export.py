"""Episodes as a local Minari dataset, for offline reinforcement learning."""

import inspect
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import gymnasium
import numpy as np

from hitl_gym.evaluation.agent_names import ready_agent
from hitl_gym.evaluation.env_factory import running
from hitl_gym.evaluation.handover import Handover
from hitl_gym.evaluation.transcript import numbers_in
from hitl_gym.support.actor import check_agent
from hitl_gym.support.checks import Array, as_choice, as_count
from hitl_gym.support.extras import require
from hitl_gym.support.limits import MAX_EPISODE_STEPS, MAX_EPISODES
from hitl_gym.support.progress import progress_bar
from hitl_gym.wrappers.base import time_limit_of

_LARGEST_SEED = 2**62  # HDF5 stores each episode's seed in 64 bits
_GIVEN_HERE = ("dataset_id", "buffer", "env", "action_space", "observation_space")


def export_minari(
    env: gymnasium.Env[Any, Any],
    dataset_id: str,
    agent: Any = None,
    episodes: int = 100,
    seed: int = 0,
    **metadata: Any,
) -> Any:
    """Run `agent` in a single environment, and store its episodes as a `minari.MinariDataset`.

    Episode j starts from `reset(seed=seed + j)`. With no agent the machine gives no input. Actions
    are the agent's own, so they replay in `env`; what a filter made of them is in the infos, which
    begin with that of the reset. `metadata`, such as `author`, goes to Minari. Nothing is uploaded.

    `agent` is an object with `predict`, a saved agent's path, or the name of one that needs no
    training. The dataset goes under `MINARI_DATASETS_PATH`, or else `~/.minari`. Its
    `recover_environment()` works where the environment's arguments are JSON. With a plant or a
    human of your own, only the spaces are stored.
    """
    minari = require("minari", "minari")
    if not isinstance(env, gymnasium.Env):
        raise ValueError(f"env must be a single environment, from gym.make; got {env!r:.60}")
    if (limit := time_limit_of(env)) is None:
        raise ValueError("the environment has no time limit; give it max_episode_steps")
    as_count(limit, "the time limit", 1, MAX_EPISODE_STEPS)
    count = as_count(episodes, "episodes", 1, MAX_EPISODES)
    seed = as_count(seed, "seed", 0, _LARGEST_SEED)
    if isinstance(agent, str | os.PathLike):
        agent = ready_agent(agent, env, seed)
    if agent is not None:
        check_agent(agent)
    known = inspect.signature(minari.create_dataset_from_buffers).parameters
    for name in metadata:
        as_choice(name, "a keyword for Minari", [k for k in known if k not in _GIVEN_HERE])
    if not re.fullmatch(r"(\w[-\w]+/)*[-\w]+-v\d+", str(dataset_id)):
        raise ValueError(f"dataset_id must be like 'hitl/my-driver-v0'; got {dataset_id!r}")
    folder = minari.storage.get_dataset_path(dataset_id)
    if folder.exists():
        raise ValueError(f"the dataset {dataset_id} exists, at {folder}; give a higher version")

    played = progress_bar(_played(env, agent, count, seed), "episodes", total=count)
    buffers = (minari.data_collector.EpisodeBuffer(**episode) for episode in played)
    metadata.setdefault("algorithm_name", "human alone" if agent is None else type(agent).__name__)
    metadata.setdefault("requirements", ["hitl-gym"])
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`\w+` is set to None|env_spec is None")
            return minari.create_dataset_from_buffers(
                dataset_id,
                buffers,
                env if _can_be_recovered(env) else None,
                action_space=env.action_space,
                observation_space=env.observation_space,
                **metadata,
            )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # half a dataset would pass for a whole one
        raise


def _played(env: Any, agent: Any, count: int, seed: int) -> Iterator[dict[str, Any]]:
    with running(env, count) as envs:
        act = Handover(agent, envs)
        batches = (_episodes(envs, act, s) for s in range(seed, seed + count, envs.num_envs))
        yield from islice(chain.from_iterable(batches), count)


def _episodes(envs: Any, act: Handover, seed: int) -> Iterator[dict[str, Any]]:
    """One episode of each copy, as the fields of Minari's buffer."""
    act.restart()
    observation, info = envs.reset(seed=seed)
    observations, infos, steps = [observation], [info], []
    space, ended = envs.action_space, np.zeros(envs.num_envs, np.bool_)
    bounds = (space.low, space.high) if isinstance(space, gymnasium.spaces.Box) else (0, None)
    while not ended.all():
        action = act(observation)[1].clip(*bounds).astype(space.dtype)
        observation, reward, terminated, truncated, info = envs.step(action.copy())
        observations.append(observation)
        infos.append(info)
        steps.append((action, reward, terminated, truncated))
        ended |= terminated | truncated
    names = ("actions", "rewards", "terminations", "truncations")
    taken = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
    always = set.intersection(*(set(numbers_in(one)) for one in infos))
    shown = [name for name in infos[0] if name in always]
    columns, seen = {k: np.array([one[k] for one in infos]) for k in shown}, np.array(observations)
    lengths = 1 + (taken["terminations"] | taken["truncations"]).argmax(axis=0)
    for i, length in enumerate(lengths):
        yield {name: values[:length, i] for name, values in taken.items()} | {
            "seed": seed + i,
            "observations": seen[: length + 1, i],
            "infos": {name: _stored(values[: length + 1, i]) for name, values in columns.items()},
        }


def _stored(values: Array) -> Any:
    """Minari's Arrow storage reads a list of numbers back, but not an array with one axis."""
    return list(values) if values.ndim == 1 else values


def _can_be_recovered(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether Minari can store the call that made `env`. A plant or a human is not JSON."""
    try:
        return env.spec is not None and bool(env.spec.to_json())
    except (TypeError, ValueError):
        return False
