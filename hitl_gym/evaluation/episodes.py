"""Seeded episodes of any agent on any vector environment, a batch at a time."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.limits import MAX_EPISODE_STEPS, MAX_EPISODES


class Step(NamedTuple):
    """One step of every copy. Only those that are `running` are still in their episode."""

    action: Array  # as the agent proposed it
    reward: Array
    info: dict[str, Any]  # after the step
    info_before: dict[str, Any]  # of the previous step, or of the reset
    running: Array


Tally = Callable[[Step], Any]
"""A number for each copy at each step, to be summed over the episode."""

TALLIES: dict[str, Tally] = {
    "steps": lambda step: 1.0,
    "return": lambda step: step.reward,
    "violations": lambda step: step.info["cost"],
    "interventions": lambda step: step.info.get("intervened", 0.0),
}


def run_episodes(
    envs: VectorEnv,
    agent: Any,
    episodes: int,
    seed: int = 0,
    tallies: Mapping[str, Tally] | None = None,
    watch: Callable[[Step], None] | None = None,
) -> dict[str, Array]:
    """Each episode's sums, (episodes,), of `TALLIES` and of any further `tallies`.

    Episode j is the one that `reset(seed=seed + j)` starts, whatever `envs.num_envs` is. Nothing
    is kept of single steps, so memory is that of one batch and of the sums. `watch` is shown each
    step of the first batch.
    """
    episodes = as_count(episodes, "episodes", 1, MAX_EPISODES)
    wanted, size = {**TALLIES, **(tallies or {})}, envs.num_envs
    sums = {name: np.zeros((-(-episodes // size), size)) for name in wanted}
    for batch, first in enumerate(range(0, episodes, size)):
        for step in play(envs, agent, seed + first):
            if watch is not None and batch == 0:
                watch(step)
            for name, tally in wanted.items():
                total = sums[name][batch]
                np.add(total, tally(step), out=total, where=step.running)
    return {name: total.ravel()[:episodes] for name, total in sums.items()}


def play(envs: VectorEnv, agent: Any, seed: int) -> Iterator[Step]:
    """The steps of one episode in each copy, where copy i is seeded `seed + i`."""
    if envs.metadata.get("autoreset_mode") not in (None, AutoresetMode.NEXT_STEP):
        raise ValueError("the vector environment must use Gymnasium's default, NEXT_STEP autoreset")
    act = Actor(agent, tuple(envs.action_space.shape or ()))
    observations, before = envs.reset(seed=seed)
    running = np.ones(envs.num_envs, np.bool_)
    for _ in range(MAX_EPISODE_STEPS):
        actions = act(observations)
        observations, rewards, terminated, truncated, info = envs.step(actions)
        yield Step(actions, rewards, info, before, running)
        before, running = info, running & ~(terminated | truncated)
        if not running.any():
            return
    raise ValueError(f"an episode passed {MAX_EPISODE_STEPS:,} steps; set max_episode_steps")


def check_agent(agent: Any, name: str = "the agent") -> None:
    if isinstance(agent, type) or not callable(getattr(agent, "predict", None)):
        raise ValueError(
            f"{name} must be an object with a method predict(observations) that gives one action "
            f"for each row; got {agent!r:.60}"
        )


class Actor:
    """Calls `predict` as Stable-Baselines3 does, less any keyword that it does not take.

    It serves one episode of each row. `shape` is (rows, m), that of the actions.
    """

    def __init__(self, agent: Any, shape: tuple[int, ...]) -> None:
        check_agent(agent)
        self._predict, self._shape = agent.predict, shape
        self._keywords: dict[str, Any] = {
            "state": None,
            "episode_start": np.ones(shape[0], np.bool_),
            "deterministic": True,
        }
        others = list(inspect.signature(agent.predict).parameters.values())
        takes_any = any(other.kind is other.VAR_KEYWORD for other in others)
        self._taken = [
            name for name in self._keywords if takes_any or name in [p.name for p in others[1:]]
        ]

    def __call__(self, observations: Array) -> Array:
        keywords = self._keywords
        actions = self._predict(observations, **{name: keywords[name] for name in self._taken})
        if isinstance(actions, tuple):
            actions, keywords["state"] = actions
        keywords["episode_start"] = np.zeros(len(observations), np.bool_)
        actions = np.asarray(actions)
        if actions.shape != self._shape and (*actions.shape, 1) != self._shape:
            raise ValueError(
                f"predict was given {len(observations)} observations, one a row, and must return "
                f"actions of shape {self._shape}; got {actions.shape}"
            )
        return actions.reshape(self._shape)
