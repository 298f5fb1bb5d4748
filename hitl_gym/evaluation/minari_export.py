"""Episodes as a local Minari dataset, for offline reinforcement learning."""

import inspect
import re
import shutil
import warnings
from typing import Any

import gymnasium
import numpy as np

from hitl_gym.evaluation.episodes import Actor, check_agent
from hitl_gym.support.checks import as_choice, as_count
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
    """
    minari = require("minari", "minari")
    if not isinstance(env, gymnasium.Env):
        raise ValueError(f"env must be a single environment, from gym.make; got {env!r:.60}")
    if time_limit_of(env) is None:
        raise ValueError("the environment has no time limit; give it max_episode_steps")
    as_count(time_limit_of(env), "the time limit", 1, MAX_EPISODE_STEPS)
    if agent is not None:
        check_agent(agent)
    count = as_count(episodes, "episodes", 1, MAX_EPISODES)
    seed = as_count(seed, "seed", 0, _LARGEST_SEED)
    known = inspect.signature(minari.create_dataset_from_buffers).parameters
    for name in metadata:
        as_choice(name, "a keyword for Minari", [k for k in known if k not in _GIVEN_HERE])
    if not re.fullmatch(r"(\w[-\w]+/)*[-\w]+-v\d+", str(dataset_id)):
        raise ValueError(f"dataset_id must be like 'hitl/my-driver-v0'; got {dataset_id!r}")
    folder = minari.storage.get_dataset_path(dataset_id)
    if folder.exists():
        raise ValueError(f"the dataset {dataset_id} exists, at {folder}; give a higher version")

    seeds = progress_bar(range(seed, seed + count), "episodes")
    buffers = (minari.data_collector.EpisodeBuffer(**_episode(env, agent, one)) for one in seeds)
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


def _episode(env: gymnasium.Env[Any, Any], agent: Any, seed: int) -> dict[str, Any]:
    observation, info = env.reset(seed=seed)
    observations, infos = [observation], [info]
    steps: list[tuple[Any, ...]] = []
    space: Any = env.action_space
    action = np.zeros(space.shape, space.dtype)
    act = None if agent is None else Actor(agent, (1, *space.shape))
    while not steps or not any(steps[-1][2:]):
        if act is not None:
            action = act(observation[None])[0].clip(space.low, space.high).astype(space.dtype)
        observation, *outcome, info = env.step(action)
        observations.append(observation)
        infos.append(info)
        steps.append((action, *outcome))
    names = ("actions", "rewards", "terminations", "truncations")
    shared = [name for name in infos[0] if name in infos[-1]]
    return {
        "seed": seed,
        "observations": np.array(observations),
        "infos": {name: np.array([info[name] for info in infos]) for name in shared},
        **dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True)),
    }


def _can_be_recovered(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether Minari can store the call that made `env`. A plant or a human is not JSON."""
    try:
        return env.spec is not None and bool(env.spec.to_json())
    except (TypeError, ValueError):
        return False
