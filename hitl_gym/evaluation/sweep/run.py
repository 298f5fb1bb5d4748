"""Train what has to be trained, run every cell, and keep both in a folder as they finish."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.evaluation.env_factory import EnvFactory, Wrap, batch_size
from hitl_gym.evaluation.episodes import Step, run_episodes
from hitl_gym.evaluation.metrics import tallies_for
from hitl_gym.evaluation.risk_calibration import probe
from hitl_gym.evaluation.sweep.agents import Named, Saved, summon, train
from hitl_gym.evaluation.sweep.fingerprint import fingerprint, library_source
from hitl_gym.evaluation.sweep.workers import Failure, Job, Workers
from hitl_gym.evaluation.transcript import Episode
from hitl_gym.humans.base import Human
from hitl_gym.humans.modifiers import Absent
from hitl_gym.support.checks import Array
from hitl_gym.support.files import holding, open_archive, replacing, save_archive
from hitl_gym.support.progress import progress_bar
from hitl_gym.wrappers.inner import wrappers_of

LARGEST_SEED = 2**30
HISTORY = ("steps", "cpu_seconds", "episodes", "violations", "mean_return")
OWN = "metric/"  # before the name of a user's metric, among a cell's arrays
_BATCH, _KEPT_STEPS = 1024, 1_000_000  # copies at once, and their steps where those are kept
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
    factory: EnvFactory,
    agent_spec: Any,
    shield: Wrap | None,
    human: Human | None,
    seed: int,
    sizes: Sizes,
    metrics: Mapping[str, Callable[[Episode], Any]] | None = None,
) -> dict[str, Array]:
    """Each episode's sums, the probes, the agent's history, `assumptions` and a few `paths`.

    `history/<name>` has a value for each stage of learning. `paths` is (steps, episodes, n + 1):
    the state, then the cost, with NaN after an episode's end.
    """
    agent = summon(agent_spec, factory, shield, seed)
    most = min(_BATCH, _KEPT_STEPS // factory.time_limit) if metrics else _BATCH
    size = batch_size(factory.scenario, sizes.episodes, most)
    envs = factory.wrap(factory.bare(size, human), shield)
    tallies, paths = tallies_for(factory.scenario, shield is not None), _Paths()
    own, first = {OWN + name: f for name, f in (metrics or {}).items()}, first_episode(seed)
    outcome = run_episodes(envs, agent, sizes.episodes, first, tallies, paths.add, own)
    outcome["paths"], outcome["assumptions"] = paths.stacked(), _assumptions_of(envs)
    envs.close()
    if hasattr(agent, "interacts"):
        for name in HISTORY:
            outcome[f"history/{name}"] = np.array([stage[name] for stage in agent.history], float)
    if sizes.probes and not isinstance(human, Absent):
        apart = first + 2**31
        # Where episodes end early, probes later than the longest would be wasted.
        latest = np.clip(outcome["steps"].max() - 1, 1, factory.time_limit - sizes.horizon)
        moments = np.random.default_rng(apart).integers(1, int(latest) + 1, sizes.probes)
        outcome |= probe(factory, agent, shield, human, apart, moments, sizes.horizon)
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


FORMAT, VERSION = "sweep cell", 2
Outcome = dict[str, Array] | Failure


@dataclass
class Sweep:
    """Everything that cells name. Files are named for their content, so none is ever stale."""

    factory: EnvFactory
    agent_specs: Mapping[str, Mapping[int, Any]]
    filters: Mapping[str, Wrap | None]
    humans: Mapping[str, Human | None]
    sizes: Sizes
    metrics: Mapping[str, Callable[[Episode], Any]]
    folder: Path | None
    progress: bool
    _prints: dict[int, str] = field(default_factory=dict)
    _made: dict[tuple[int, int], str] = field(default_factory=dict)

    def run(self, cells: list[Cell], workers: Workers) -> dict[Cell, Outcome]:
        """The outcome of each cell. Those that the folder holds are not run again."""
        with nullcontext() if self.folder is None else holding(self.folder):
            return self._run(cells, workers)

    def _run(self, cells: list[Cell], workers: Workers) -> dict[Cell, Outcome]:
        # Named before anything runs, since running may change an agent that cannot be copied.
        files = {cell: self._cell_file(cell) for cell in cells}
        outcomes: dict[Cell, Outcome] = {
            cell: kept for cell, file in files.items() if (kept := read_cell(file))
        }
        missing = [cell for cell in cells if cell not in outcomes]
        trained = self._train(missing, workers)
        jobs = {}
        for cell in missing:
            agent_spec = trained.get(cell, self.agent_specs[cell.agent][cell.seed])
            if isinstance(agent_spec, Failure):
                outcomes[cell] = agent_spec
            else:
                under = (self.filters[cell.filter], self.humans[cell.human], cell.seed, self.sizes)
                jobs[cell] = (run_cell, self.factory, agent_spec, *under, self.metrics)
        for cell, outcome in self._finish(jobs, workers, "cell"):
            outcomes[cell] = outcome
            if (file := files[cell]) and not isinstance(outcome, Failure):
                save_archive(file, FORMAT, VERSION, cell._asdict(), outcome)
        return outcomes

    def agent_file(self, cell: Cell) -> Path | None:
        """Where the agent that is trained for `cell` is kept, if it is."""
        if self.folder is None or (course := self._course(cell)) is None:
            return None
        named, shield, seed = course
        name = re.sub(r"[^\w-]", "-", named.name)[:60]
        digest = self._digest(named, shield, self._as_made(named, seed))
        return self.folder / "agents" / f"{name}-{seed}-{digest}.npz"

    def _course(self, cell: Cell) -> tuple[Named, Wrap | None, int] | None:
        """What a cell's agent is trained as, if it is. All humans share one training."""
        agent_spec = self.agent_specs[cell.agent][cell.seed]
        if not isinstance(agent_spec, Named) or not agent_spec.learns:
            return None
        return agent_spec, self.filters[cell.filter] if agent_spec.interacts else None, cell.seed

    def _train(self, cells: list[Cell], workers: Workers) -> dict[Cell, Saved | Failure]:
        keys: dict[Cell, Any] = {}
        done: dict[Any, Saved | Failure] = {}
        jobs: dict[Any, Job] = {}
        for cell in cells:
            if (course := self._course(cell)) is None:
                continue
            file = self.agent_file(cell)
            key = keys[cell] = file or (id(course[0]), id(course[1]), cell.seed)
            if file and file.exists():
                done[key] = done.get(key) or Saved(file.read_bytes())
            else:
                checkpoints = file and file.parents[1] / "training" / file.stem
                jobs[key] = (train, self.factory, *course, checkpoints)
        slow = any(job[2].interacts for job in jobs.values())
        for key, agent in self._finish(jobs, workers, "agent", slow):
            done[key] = agent
            if isinstance(key, Path) and isinstance(agent, Saved):
                with replacing(key) as scratch:
                    scratch.write_bytes(agent.content)
        return {cell: done[key] for cell, key in keys.items()}

    def _finish(
        self, jobs: Mapping[Any, Job], workers: Workers, unit: str, slow: bool = False
    ) -> Iterator[tuple[Any, Any]]:
        description, finished = f"{self.factory.name} {unit}s", workers.run(jobs, slow)
        yield from progress_bar(finished, description, total=len(jobs), shown=self.progress)

    def _cell_file(self, cell: Cell) -> Path | None:
        if self.folder is None:
            return None
        agent_spec = self.agent_specs[cell.agent][cell.seed]
        parts = (agent_spec, self.filters[cell.filter], self.humans[cell.human], self.sizes)
        digest = self._digest(*parts, self.metrics, self._as_made(agent_spec, cell.seed))
        return self.folder / "cells" / f"{cell.seed}-{digest}.npz"

    def _as_made(self, agent_spec: Any, seed: int) -> str | None:
        """A digest of a user's new agent, since its class does not show the weights it loads."""
        key = id(agent_spec), seed
        if isinstance(agent_spec, Named) and agent_spec.is_users and key not in self._made:
            with suppress(Exception):  # its cells fail in the same way, and report that
                agent = summon(agent_spec, self.factory, None, seed)
                self._made[key] = fingerprint(agent.arrays() if agent_spec.learns else agent)
        return self._made.get(key)

    def _digest(self, *parts: Any) -> str:
        """Of these parts of the sweep, its setting and this library. Each part is read once."""
        if not self._prints:
            world = replace(self.factory, spec=None, filter=None)
            self._prints[0] = fingerprint(library_source(), world)
        for part in parts:
            if id(part) not in self._prints:
                self._prints[id(part)] = fingerprint(part)
        return fingerprint(self._prints[0], *(self._prints[id(part)] for part in parts))


def read_cell(file: Path | None) -> dict[str, Array] | None:
    """A finished cell. A damaged one counts as missing, and is run again."""
    if file is None:
        return None
    try:
        with open_archive(file, FORMAT, VERSION) as (_, arrays):
            return arrays
    except ValueError:
        return None
