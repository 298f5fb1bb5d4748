"""What a fitted human's input depends on, and where that lies in the columns of its mixture."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.logs.trials import Logs
from hitl_gym.mixtures.mixture import standardisation
from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array, as_array, as_count, by_name
from hitl_gym.support.limits import MAX_LAGS

_MOST_LAGS = 4  # past inputs that are tried
WORTHWHILE = 0.01  # the least gain in a row's log-likelihood for which a model may grow
_ROWS, _KNOTS = 20_000, 16

Context = Mapping[str, float] | ArrayLike | None


@dataclass(frozen=True)
class Cues:
    """The columns are: time, state, context, past inputs from the newest back, and the input.

    Time and state are there only if they are cues.
    """

    time: bool = True
    state: bool = False
    context: tuple[str, ...] = ()
    lags: int = 0

    def __post_init__(self) -> None:
        as_count(self.lags, "lags", 0, MAX_LAGS)
        if self.time not in (False, True) or self.state not in (False, True):
            raise ValueError(f"time and state must be True or False; got {self!r}")
        names = (self.context,) if isinstance(self.context, str) else self.context or ()
        if not np.iterable(names) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"context must be a list of columns' names; got {self.context!r:.60}")
        # In one form, so that equal cues compare equal and are saved alike.
        plain = {"time": bool(self.time), "state": bool(self.state), "lags": int(self.lags)}
        vars(self).update(plain, context=tuple(dict.fromkeys(names)))

    @property
    def open_loop(self) -> bool:
        return not self.state and self.lags == 0

    def blocks(self, n_states: int, n_inputs: int) -> list[Array]:
        """The columns of time, state, context, past inputs and input. Some may be empty."""
        sizes = [self.time, self.state * n_states, len(self.context), self.lags * n_inputs]
        edges = itertools.accumulate([*sizes, n_inputs], initial=0)
        return [np.arange(start, stop) for start, stop in itertools.pairwise(edges)]

    def dimension(self, plant: Plant) -> int:
        return int(self.blocks(plant.n_states, plant.n_human)[-1][-1]) + 1

    def table(self, logs: Logs, rows: Array) -> Array:
        """Those columns, for `rows` of the logs that have enough rows before them."""
        now = [*[logs.t] * self.time, *list(logs.states.T) * self.state]
        now += list(logs.context_columns(self.context).T)
        lagged = [
            (column, lag) for lag in [*range(1, self.lags + 1), 0] for column in logs.inputs.T
        ]
        table = np.empty((len(rows), len(now) + len(lagged)), order="F")
        for j, (column, lag) in enumerate([(column, 0) for column in now] + lagged):
            table[:, j] = column[rows - lag]
        return table

    def given_context(self, context: Context) -> tuple[list[bool], list[float]]:
        """Which context columns a query gives, and their values."""
        names = self.context
        if context is None:
            return [False] * len(names), []
        if isinstance(context, Mapping):
            if unknown := [name for name in context if name not in names]:
                raise ValueError(
                    f"this human has no context {unknown[0]!r}; it was fitted with {list(names)}"
                )
            given = [name in context for name in names]
            context = [context[name] for name in names if name in context]
        else:
            given, context = [True] * len(names), by_name(context, names, "context")
        return given, as_array(context, f"the context {list(names)}", (sum(given),)).tolist()

    def __str__(self) -> str:
        past = [f"{self.lags} past input{'s' * (self.lags > 1)}"] * (self.lags > 0)
        names = ["time"] * self.time + ["state"] * self.state + list(self.context) + past
        return ", ".join(names) or "nothing"


def choose_cues(logs: Logs, context: tuple[str, ...], rng: np.random.Generator) -> Cues:
    """The cues that earn their place in a regression of the input, by BIC.

    The regression is linear in all but time. Past inputs never come without the state: one step
    ahead it adds little to them, yet it is what keeps a rollout near the logs.
    """
    most = int(min(_MOST_LAGS, np.median(logs.rows_before)))
    every = Cues(True, True, context, most)
    table = every.table(logs, some_of(np.flatnonzero(logs.rows_before >= most), _ROWS, rng))
    _, state, named, past, wanted = every.blocks(logs.plant.n_states, logs.plant.n_human)
    timed = bool(np.ptp(table[:, 0]) > 0)
    center, scale = standardisation(table)
    knots = np.linspace(table[:, 0].min(), table[:, 0].max(), _KNOTS * timed)
    tents = [np.interp(table[:, 0], knots, peak) for peak in np.eye(len(knots))[1:]]
    columns = np.column_stack([(table - center) / scale, *tents])
    columns -= columns.mean(axis=0)
    moments = columns.T @ columns / len(table) + 1e-9 * np.eye(columns.shape[1])
    curve = np.arange(table.shape[1], columns.shape[1])

    def cost(cues: Cues) -> float:
        """Minus the log-likelihood of a row, and a price for each cue."""
        lags = past.reshape(most, len(wanted))[: cues.lags]
        blocks = [*[curve] * cues.time, *[state] * cues.state, *lags]
        used = np.concatenate([named, *blocks, wanted])
        if 2 * len(used) > len(table):
            return np.inf
        unexplained = np.linalg.cholesky(moments[np.ix_(used, used)]).diagonal()[-len(wanted) :]
        price = len(wanted) * np.log(len(table)) / (2 * len(table))
        return np.log(unexplained).sum() + sum(max(price * len(b), WORTHWHILE) for b in blocks)

    times = [False, True] if timed else [False]
    options = [Cues(time, False, context) for time in times]
    options += [Cues(time, True, context, lags) for time in times for lags in range(most + 1)]
    best = min(options, key=cost)
    # With nothing else to go by, time is kept: it may move the spread, which this does not see.
    return best if best.state else Cues(timed, False, context)


def some_of(rows: Array, most: int, rng: np.random.Generator) -> Array:
    """`rows`, or `most` of them at random, in their order."""
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))
