"""Seeded episodes of any agent on any vector environment, a batch at a time."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from hitl_gym.evaluation.handover import Handover
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.limits import MAX_EPISODE_STEPS, MAX_EPISODES


class Step(NamedTuple):
    """One step of every copy. Only those that are `running` are still in their episode."""

    action: Array  # as the agent proposed it
    reward: Array
    info: dict[str, Any]  # after the step
    info_before: dict[str, Any]  # of the previous step, or of the reset
    running: Array
    first: bool  # of the episode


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
    act = Handover(agent, envs, may_filter=True)
    observations, before = envs.reset(seed=seed)
    running = np.ones(envs.num_envs, np.bool_)
    for taken in range(MAX_EPISODE_STEPS):
        actions, taken_as = act(observations)
        # A copy, since a user's filter may change its argument in place.
        observations, rewards, terminated, truncated, info = envs.step(np.array(taken_as))
        yield Step(actions, rewards, info, before, running, taken == 0)
        before, running = info, running & ~(terminated | truncated)
        if not running.any():
            return
    raise ValueError(f"an episode passed {MAX_EPISODE_STEPS:,} steps; set max_episode_steps")
