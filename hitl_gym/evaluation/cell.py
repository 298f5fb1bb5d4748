"""One cell of a sweep: an agent, a filter, a human and a seed."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.evaluation.calibration import probe
from hitl_gym.evaluation.entrants import summon
from hitl_gym.evaluation.episodes import Step, run_episodes
from hitl_gym.evaluation.measures import tallies_for
from hitl_gym.evaluation.setting import Setting, Wrap
from hitl_gym.humans.base import Human
from hitl_gym.humans.modifiers import Absent
from hitl_gym.support.checks import Array
from hitl_gym.wrappers.inner import wrappers_of

LARGEST_SEED = 2**30
HISTORY = ("steps", "cpu_seconds", "episodes", "violations", "mean_return")
_BATCH = 1024
_SHOWN_EPISODES, _SHOWN_STEPS = 8, 1000


class Cell(NamedTuple):
    agent: str
    filter: str
    human: str
    seed: int


@dataclass(frozen=True)
class Sizes:
    """How much each cell runs."""

    episodes: int
    probes: int
    horizon: int


def first_episode(seed: int) -> int:
    """Episode j of `seed` is reset with this plus j, far from any seed that training uses."""
    return (seed + 1) << 32


def run_cell(
    setting: Setting,
    entrant: Any,
    shield: Wrap | None,
    human: Human | None,
    seed: int,
    sizes: Sizes,
) -> dict[str, Array]:
    """Each episode's sums, the probes, the agent's history, `assumptions` and a few `paths`.

    `history/<name>` has a value for each stage of learning. `paths` is (steps, episodes, n + 1):
    the state, then the cost, with NaN after an episode's end.
    """
    agent = summon(entrant, setting, shield, seed)
    size = math.ceil(sizes.episodes / math.ceil(sizes.episodes / _BATCH))
    envs = setting.wrap(setting.bare(size, human), shield)
    tallies, paths = tallies_for(setting.scenario, shield is not None), _Paths()
    outcome = run_episodes(envs, agent, sizes.episodes, first_episode(seed), tallies, paths.add)
    outcome["paths"], outcome["assumptions"] = paths.stacked(), _assumptions_of(envs)
    if hasattr(agent, "interacts"):
        for name in HISTORY:
            outcome[f"history/{name}"] = np.array([stage[name] for stage in agent.history], float)
    if sizes.probes and not isinstance(human, Absent):
        apart = first_episode(seed) + 2**31
        # Where episodes end early, probes later than the longest would be wasted.
        latest = np.clip(outcome["steps"].max() - 1, 1, setting.time_limit - sizes.horizon)
        moments = np.random.default_rng(apart).integers(1, int(latest) + 1, sizes.probes)
        outcome |= probe(setting, agent, shield, human, apart, moments, sizes.horizon)
    return outcome


def _assumptions_of(envs: Any) -> Array:
    """The sentences of every certificate around `envs`. A user's own filter may have none."""
    certificates = [getattr(wrapper, "certificate", None) for wrapper in wrappers_of(envs)]
    return np.array([s for each in certificates for s in getattr(each, "assumptions", ())], str)


class _Paths:
    def __init__(self) -> None:
        self._rows: list[tuple[Array, ...]] = []

    def add(self, step: Step) -> None:
        if not self._rows:
            self._keep(step.info_before, step.running)
        if len(self._rows) <= _SHOWN_STEPS:
            self._keep(step.info, step.running)

    def _keep(self, info: dict[str, Any], running: Array) -> None:
        parts = (info["state"], info["cost"], running)
        self._rows.append(tuple(part[:_SHOWN_EPISODES].copy() for part in parts))

    def stacked(self) -> Array:
        states, costs, running = map(np.array, zip(*self._rows, strict=True))
        return np.where(running[..., None], np.dstack([states, costs]), np.nan)
