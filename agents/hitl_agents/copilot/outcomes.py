"""How much of a slip is worth mending, where the reward charges for the machine's input."""

import itertools
from collections.abc import Callable
from contextlib import closing
from types import SimpleNamespace

import numpy as np

from hitl_agents.copilot.episodes import TRAINING_SEEDS, copies_of
from hitl_agents.copilot.people import steady_in
from hitl_agents.task import AnyEnv
from hitl_gym.evaluation.episodes import run_episodes
from hitl_gym.humans.base import Human
from hitl_gym.humans.modifiers import Modifier
from hitl_gym.support.checks import Array

_EPISODES, _SHARES = 64, (1.0, 0.5, 0.25, 0.125, 0.0)
_CLEAR, _BY_CHANCE = 3.0, 2  # standard errors of a return, and episodes that fail


def share_to_mend(
    env: AnyEnv, person: Human, limit: int, mend: Callable[[Array, Array, float], Array]
) -> float:
    """1, unless slips lower the return and mending them lowers it further.

    Then it is halved until it raises the return, but never so far that it prevents fewer than half
    of the failures that full mending does. Each share is tried on the same episodes, by
    `mend(observations, intended, share)`, which is told what the person intended.
    """
    if not (env.unwrapped.plant.equations and isinstance(person, Modifier)):
        return 1.0  # a simulator's reward sees only the command that is executed

    def tried(human: Human, share: float) -> tuple[Array, int]:
        with closing(copies_of(env, human, _EPISODES, limit)) as envs:
            bare, success = envs.unwrapped, {"success": lambda step: step.info.get("success", True)}
            oracle = SimpleNamespace(predict=lambda seen: mend(seen, bare.intended_input, share))
            sums = run_episodes(envs, oracle, _EPISODES, TRAINING_SEEDS, success)
        return sums["return"], int(np.sum((sums["violations"] > 0) | (sums["success"] == 0)))

    (alone, most), (mended, fewest) = tried(person, 0.0), tried(person, 1.0)
    if not _clearly_above(alone, mended):
        return 1.0
    if not _clearly_above(tried(steady_in(person), 0.0)[0], alone):
        return 1.0  # this reward does not say what the person wants
    for share, smaller in itertools.pairwise(_SHARES):
        earned, failures = tried(person, smaller)
        if failures > (most + fewest) / 2 + _BY_CHANCE:
            return share
        if _clearly_above(earned, alone):
            break
    return smaller


def _clearly_above(first: Array, second: Array) -> bool:
    gains = first - second
    return bool(gains.mean() > _CLEAR * gains.std() / np.sqrt(len(gains)))
