"""Assisted episodes, with the correction that was due at each step."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hitl_agents.task import AnyEnv
from hitl_gym.evaluation.env_factory import vector_of
from hitl_gym.humans.base import Human
from hitl_gym.support.checks import Array
from hitl_gym.wrappers.inner import wrappers_of

TRAINING_SEEDS = 1 << 62  # far from any that an evaluation uses
_SPELL, _MOST_UNASSISTED = 8, 0.3  # steps, and the share of such spells in an episode


class Episode(NamedTuple):
    observations: Array  # (steps, size)
    corrections: Array  # (steps, m): what the person intended less what they asked, in plant units
    rewards: Array
    costs: Array


def copies_of(env: AnyEnv, human: Human, copies: int, time_limit: int) -> Any:
    """A vector that `human` drives, behind the filter of `env`, which is told nothing of them."""
    scenario = env.unwrapped.scenario
    envs = vector_of(replace(scenario, human=human), copies, time_limit)
    envs.present_as(scenario)
    for wrapper in reversed(list(wrappers_of(env))):
        envs = wrapper.rewrap(envs) if "rewrap" in vars(wrapper) else envs
    return envs


def assisted_episodes(
    envs: Any, act: Callable[..., tuple[Array, Any]], rng: np.random.Generator
) -> list[Episode]:
    """One in each copy. `act` is an agent's, whose state has a row for each observation.

    For short spells the person is left alone, so that the agent also sees how to recover.
    """
    bare, running = envs.unwrapped, np.arange(envs.num_envs)
    actions, lengths = np.zeros(bare.simulation.actions.shape), np.zeros(len(running), np.int64)
    shares, seed = rng.uniform(0, _MOST_UNASSISTED, len(running)), int(rng.integers(1 << 60))
    observations, state = envs.reset(seed=TRAINING_SEEDS + seed)[0], None
    steps: list[tuple[Array, ...]] = []
    while len(running):
        seen, intended = observations.astype(float), bare.intended_input
        chosen, state = act(seen[running], state, lengths[running] == 0, True)
        actions[running] = chosen.reshape(len(running), -1)
        if len(steps) % _SPELL == 0:
            alone = rng.random(len(shares)) < shares
        actions[alone] = 0.0
        observations, rewards, terminated, truncated, info = envs.step(actions)
        intended = intended if bare.scenario.human_first else bare.intended_input
        steps.append((seen, intended - info["human_input"], rewards, info["cost"]))
        lengths[running] += 1
        if (ended := (terminated | truncated)[running]).any():
            if hasattr(bare, "resting"):
                bare.resting[running[ended]] = True
            running, state = running[~ended], state[~ended]
    parts = [np.stack(part, axis=1) for part in zip(*steps, strict=True)]
    return [Episode(*(part[i, :n] for part in parts)) for i, n in enumerate(lengths)]


def counts_of(episodes: list[Episode]) -> dict[str, Any]:
    """What they add to an agent's `history`."""
    costs = [int(episode.costs.sum()) for episode in episodes]
    return {
        "steps": sum(len(episode.costs) for episode in episodes),
        "episodes": len(episodes),
        "violations": sum(map(bool, costs)),
        "violating_steps": sum(costs),
        "mean_return": float(np.mean([episode.rewards.sum() for episode in episodes])),
    }
