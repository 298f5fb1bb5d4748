"""Fitting a human to logs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from hitl_gym.humans.disturbances import LoggedDisturbance
from hitl_gym.humans.fitted.censored import CensoredTable, Solver
from hitl_gym.humans.fitted.discrete import fit_keys
from hitl_gym.humans.fitted.model import METHODS, MixtureHuman
from hitl_gym.humans.fitted.regressors import WORTHWHILE, Cues, choose_cues, some_of
from hitl_gym.humans.habits import Habits, first_rows, simulate_logs
from hitl_gym.humans.paper import fit_over_time
from hitl_gym.logs.read import as_logs
from hitl_gym.logs.trials import Logs
from hitl_gym.mixtures.em import Fit, check_capacity, fit_mixture
from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array, as_choice, as_count, as_probability
from hitl_gym.support.limits import (
    MAX_COMPONENTS,
    MAX_CUES,
    MAX_EM_ITERATIONS,
    MAX_LOG_NUMBERS,
    MAX_RESTARTS,
)
from hitl_gym.support.progress import progress_bar

_SIZES = (1, 2, 4, 8, 12, 16)  # the numbers of components that are tried
_PATIENCE = 3  # sizes in a row that predict no better, after which no larger one is tried
_FOLDS = 3
_SETTLED = 1e-5  # a gain in a row's log-likelihood, for each parameter of a component
_ROWS_TO_COMPARE, _ROWS_TO_FIT = 10_000, 50_000
_ROLLOUTS, _MOST_STARTS = 192, 1_000
_ROWS_OF_DISTURBANCES = 50_000


def fit_human(
    logs: Any,
    plant: Plant | None = None,
    seed: int = 0,
    *,
    method: str = "censored",
    components: int | None = None,
    context: Sequence[str] = (),
    cues: Cues | None = None,
    confidence: float = 0.997,
    restarts: int = 5,
    iterations: int | None = None,
    progress: bool = False,
) -> MixtureHuman:
    """Fit a `MixtureHuman` to `Logs`, or to whatever `read_logs` reads. `plant` gives the limits.

    `method` is "censored", "paper" or "unconstrained". The last two condition on time alone, and
    "paper" keeps `confidence` of the input inside the limits. The first conditions on the `context`
    columns and on what the logs call for of time, state and past inputs, unless `cues` fixes that.

    The number of `components` is chosen from the logs unless it is given. The best of `restarts`
    fits is kept: the likeliest or, with feedback, the one whose rollouts are most like the logs.
    EM goes on until it settles, or for `iterations` in each fit.
    """
    method, seed = as_choice(method, "method", METHODS), as_count(seed, "seed", 0)
    confidence = as_probability(confidence, "confidence")
    restarts = as_count(restarts, "restarts", 1, MAX_RESTARTS)
    if components is not None:
        components = as_count(components, "components", 1, MAX_COMPONENTS)
    names = Cues(context=cast(Any, context)).context
    as_count(len(names), "the number of context columns", 0, MAX_CUES)
    if cues is not None and not isinstance(cues, Cues):
        raise ValueError(f"cues must be such as Cues(time=False, state=True, lags=2); got {cues!r}")
    if iterations is not None:
        iterations = as_count(iterations, "iterations", 1, MAX_EM_ITERATIONS)
    logs = as_logs(logs, plant)
    solve = partial(_run_em, seed=seed, exactly=iterations, progress=progress)
    if method == "censored":
        search = _Search(logs, solve, np.random.default_rng(seed), restarts, progress)
        return search.run(cues, names, components)
    if names or cues is not None:
        raise ValueError(
            f"method={method!r} conditions on time alone; leave out context and cues, or use the "
            "default method"
        )
    sizes = progress_bar([components] if components else _SIZES, "sizes", shown=progress)
    share = confidence if method == "paper" else None
    mixture = fit_over_time(logs, sizes, partial(solve, restarts=restarts), share)
    return _human_of(logs, method)(mixture, Cues())


@dataclass(frozen=True)
class _Search:
    """The choices that the default method makes."""

    logs: Logs
    solve: Solver
    rng: np.random.Generator
    restarts: int
    progress: bool

    @cached_property
    def _human(self) -> Callable[..., MixtureHuman]:
        return _human_of(self.logs, "censored")

    def run(self, fixed: Cues | None, context: tuple[str, ...], size: int | None) -> MixtureHuman:
        logs = self.logs
        if fixed is None:
            cues = choose_cues(logs, context, self.rng)
        else:
            cues = replace(fixed, context=(*fixed.context, *context))
        rows = np.flatnonzero(logs.rows_before >= cues.lags)
        columns = cues.dimension(logs.plant)
        as_count(columns - logs.plant.n_human, "the number of cues", 0, MAX_CUES)
        as_count(len(rows) * columns, "the logs' rows × (cues + inputs)", 0, MAX_LOG_NUMBERS)
        check_capacity(len(rows), columns, size or 1)
        if fixed is None and size is None and (keyed := fit_keys(logs, cues, rows)):
            return self._human(*keyed)
        size = size or self._components(cues, rows)
        if cues.open_loop:
            solve = partial(self.solve, restarts=self.restarts)
            mixture = CensoredTable(logs, cues, rows).fit(size, solve)
            return self._human(mixture, cues)
        # Time that does not help one step ahead may still shape a whole trial.
        options = [cues, replace(cues, time=True)] if fixed is None and not cues.time else [cues]
        human = self._most_lifelike(options, some_of(rows, _ROWS_TO_FIT, self.rng), size)
        if len(rows) <= _ROWS_TO_FIT:
            return human
        mixture = CensoredTable(logs, human.cues, rows).refit(human.mixture, self.solve)
        return self._human(mixture, human.cues, human.sharpness)

    def _components(self, cues: Cues, rows: Array) -> int:
        """The fewest that predict held-out groups nearly as well as any number does."""
        rows = some_of(rows, _ROWS_TO_COMPARE, self.rng)
        groups = np.unique(self.logs.groups, return_inverse=True)[1][self.logs.run_of_row[rows]]
        if len(np.unique(groups)) < 2 * _FOLDS:  # too few to hold out: use stretches of time
            groups = np.arange(len(rows)) * 4 * _FOLDS // len(rows)
        folds = self.rng.permutation(groups.max() + 1)[groups] % _FOLDS
        splits = [(rows[folds != fold], rows[folds == fold]) for fold in np.unique(folds)]
        room = min(len(kept) for kept, _ in splits) // (4 * (cues.dimension(self.logs.plant) + 1))
        if room < 2:
            return 1
        tables = [[CensoredTable(self.logs, cues, part) for part in split] for split in splits]
        scores: dict[int, float] = {}
        # Components cost little without feedback, where all copies share their weights.
        worthwhile = WORTHWHILE / 10 if cues.open_loop else WORTHWHILE
        for size in progress_bar([s for s in _SIZES if s <= room], "sizes", shown=self.progress):
            totals = [held.scores(kept.fit(size, self.solve)).sum() for kept, held in tables]
            scores[size] = sum(totals) / len(rows)
            if max(scores, key=scores.__getitem__) in list(scores)[:-_PATIENCE]:
                break
        return min(size for size in scores if scores[size] >= max(scores.values()) - worthwhile)

    def _most_lifelike(self, options: list[Cues], rows: Array, size: int) -> MixtureHuman:
        """Fits that predict one step equally well can differ widely once they are rolled out."""
        logs, fits = self.logs, []
        attempts = min(self.restarts, len(options)) if size == 1 else self.restarts  # one optimum
        for attempt in progress_bar(range(attempts), "fits", shown=self.progress):
            cues = options[attempt % len(options)]
            if len(rows) < size * (cues.dimension(logs.plant) + 1) or np.ptp(logs.t) == 0:
                cues = options[0]
            solve = partial(self.solve, seed=int(self.rng.integers(1 << 63)))
            table = CensoredTable(logs, cues, rows)
            mixture = table.fit(size, solve)
            fits += [(mixture, cues, sharpness) for sharpness in table.sharpnesses(mixture)]
        humans = [self._human(*fit) for fit in fits]
        if len(humans) == 1:
            return humans[0]
        habits, seed = Habits.of(logs), int(self.rng.integers(1 << 63))
        rollouts = (simulate_logs(human, logs, _ROLLOUTS, seed=seed) for human in humans)
        mismatches = [habits.mismatch(Habits.of(each, habits.lags)) for each in rollouts]
        return humans[np.argmin(np.round(mismatches, 6))]


def _run_em(
    table: Array, start: int | Mixture, exactly: int | None, share: float = 1.0, **options: Any
) -> Fit:
    if exactly is not None:
        count = math.ceil(share * exactly)
        return fit_mixture(table, start, iterations=count, tolerance=0.0, **options)
    tolerance = _SETTLED * (table.shape[1] + 1) * (table.shape[1] + 2) / 2
    return fit_mixture(table, start, tolerance=tolerance, **options)


def _human_of(logs: Logs, method: str) -> Callable[..., MixtureHuman]:
    """Makes a human of a mixture, its cues and its sharpness, with what it keeps of the logs."""
    plant, limits = logs.plant, logs.plant.human_limits
    columns = [logs.t, *logs.states.T, *logs.inputs.T]
    ranges = np.array([(column.min(), column.max()) for column in columns]).T
    ranges[:, -limits.dimension :] = limits.clip(ranges[:, -limits.dimension :])
    starts = logs.states[first_rows(logs)]
    alike = (starts == starts[0]).all()
    starts = starts[:1] if alike else starts[:: len(starts) // _MOST_STARTS + 1]
    names, recorded = (
        (plant.states, plant.inputs),
        LoggedDisturbance.of(logs, _ROWS_OF_DISTURBANCES),
    )
    return lambda mixture, cues, sharpness=1.0: MixtureHuman(
        mixture, cues, method, plant.dt, limits, ranges, starts, sharpness, names, recorded
    )
