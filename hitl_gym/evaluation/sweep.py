"""Train what has to be trained, run every cell, and keep both in a folder as they finish."""

import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hitl_gym.evaluation.cell import Cell, Sizes, run_cell
from hitl_gym.evaluation.entrants import Named, Saved, train
from hitl_gym.evaluation.fingerprint import fingerprint, library_source
from hitl_gym.evaluation.setting import Setting, Wrap
from hitl_gym.evaluation.workers import Failure, Job, Workers
from hitl_gym.humans.base import Human
from hitl_gym.support.checks import Array
from hitl_gym.support.files import holding, open_archive, replacing, save_archive
from hitl_gym.support.progress import progress_bar

FORMAT, VERSION = "sweep cell", 2
Outcome = dict[str, Array] | Failure


@dataclass
class Sweep:
    """Everything that cells name. Files are named for their content, so none is ever stale."""

    setting: Setting
    entrants: Mapping[str, Mapping[int, Any]]
    filters: Mapping[str, Wrap | None]
    humans: Mapping[str, Human | None]
    sizes: Sizes
    folder: Path | None
    progress: bool
    _prints: dict[int, str] = field(default_factory=dict)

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
            entrant = trained.get(cell, self.entrants[cell.agent][cell.seed])
            if isinstance(entrant, Failure):
                outcomes[cell] = entrant
            else:
                under = (self.filters[cell.filter], self.humans[cell.human], cell.seed, self.sizes)
                jobs[cell] = (run_cell, self.setting, entrant, *under)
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
        return self.folder / "agents" / f"{name}-{seed}-{self._digest(named, shield)}.npz"

    def _course(self, cell: Cell) -> tuple[Named, Wrap | None, int] | None:
        """What a cell's agent is trained as, if it is. All humans share one training."""
        entrant = self.entrants[cell.agent][cell.seed]
        if not isinstance(entrant, Named) or not entrant.learns:
            return None
        return entrant, self.filters[cell.filter] if entrant.interacts else None, cell.seed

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
                jobs[key] = (train, self.setting, *course, checkpoints)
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
        description, finished = f"{self.setting.name} {unit}s", workers.run(jobs, slow)
        yield from progress_bar(finished, description, total=len(jobs), shown=self.progress)

    def _cell_file(self, cell: Cell) -> Path | None:
        if self.folder is None:
            return None
        entrant = self.entrants[cell.agent][cell.seed]
        parts = (entrant, self.filters[cell.filter], self.humans[cell.human], self.sizes)
        return self.folder / "cells" / f"{cell.seed}-{self._digest(*parts)}.npz"

    def _digest(self, *parts: Any) -> str:
        """Of these parts of the sweep, its setting and this library. Each part is read once."""
        if not self._prints:
            world = replace(self.setting, spec=None, filter=None)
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
