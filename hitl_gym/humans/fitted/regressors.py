"""What a fitted human's input depends on, and where that lies in the columns of its mixture."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.logs.trials import Logs
from hitl_gym.support.checks import Array, as_array, as_count, by_name
from hitl_gym.support.kernels import compiled
from hitl_gym.support.limits import MAX_CUE_DELAY, MAX_HORIZON, MAX_LAGS

WORTHWHILE = 0.01  # the least gain in a row's log-likelihood for which a model may grow
_FOLDS = 3

Context = Mapping[str, float] | ArrayLike | None


class Blocks(NamedTuple):
    """The columns of each kind, in their order. Some may be empty."""

    time: Array
    state: Array
    context: Array
    delayed: Array  # the state and the context again, for each delay
    machine: Array
    past: Array  # inputs, from the newest back
    wanted: Array  # the input


@dataclass(frozen=True)
class Cues:
    """What a fitted human's input depends on.

    That may be the `time`, the `state`, some `context` columns and `lags` past inputs. The state
    and the context are also seen as they were each of `delays` steps ago. `machine=True` adds the
    machine's input in the last step. Pairs (steps ago, time constant in steps) add that input late
    and smoothed. The plant's pose counts as part of the state only with `position`.
    """

    time: bool = True
    state: bool = False
    context: tuple[str, ...] = ()
    lags: int = 0
    delays: Any = ()
    machine: Any = ()
    position: bool = False

    def __post_init__(self) -> None:
        flags = {name: getattr(self, name) for name in ("time", "state", "position")}
        if any(flag not in (False, True) for flag in flags.values()):
            raise ValueError(f"time, state and position must be True or False; got {self!r}")
        names = (self.context,) if isinstance(self.context, str) else self.context or ()
        if not np.iterable(names) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"context must be a list of columns' names; got {self.context!r:.60}")
        felt = [(1, 0)] if self.machine is True else self.machine or ()
        try:
            delays = {_as_delay(back) for back in self.delays}
            felt = {(_as_delay(k), as_count(lag, "a lag", 0, MAX_HORIZON)) for k, lag in felt}
        except TypeError:
            raise ValueError(
                "delays must be a list of steps, and machine True or a list of pairs (steps ago, "
                f"time constant in steps); got {self.delays!r:.40} and {self.machine!r:.40}"
            ) from None
        # In one form, so that equal cues compare equal and are saved alike.
        vars(self).update(
            {name: bool(flag) for name, flag in flags.items()},
            context=tuple(dict.fromkeys(names)),
            lags=as_count(self.lags, "lags", 0, MAX_LAGS),
            delays=tuple(sorted(delays)),
            machine=tuple(sorted(felt)),
        )

    @property
    def open_loop(self) -> bool:
        return not (self.state or self.context or self.lags or self.machine)

    @property
    def are_present(self) -> bool:
        """Whether all of them but the past inputs are of the present moment."""
        return not (self.delays or self.machine)

    @property
    def history(self) -> int:
        """The most steps that a cue lies back."""
        return max([self.lags, *self.delays, *(back for back, _ in self.machine)])

    def blocks(self, n_states: int, n_inputs: int, n_machine: int) -> Blocks:
        seen = [self.state * n_states, len(self.context)]
        earlier = [len(self.delays) * sum(seen), len(self.machine) * n_machine]
        sizes = [self.time, *seen, *earlier, self.lags * n_inputs, n_inputs]
        edges = itertools.accumulate(sizes, initial=0)
        return Blocks(*(np.arange(start, stop) for start, stop in itertools.pairwise(edges)))

    def blocks_in(self, logs: Logs) -> Blocks:
        return self.blocks(*(a.shape[1] for a in (logs.states, logs.inputs, logs.machine_inputs)))

    def dimension(self, logs: Logs) -> int:
        return int(self.blocks_in(logs).wanted[-1]) + 1

    def table(self, logs: Logs, rows: Array) -> Array:
        """Those columns, for `rows` of the logs that have `history` rows before them."""
        seen = [*list(logs.states.T) * self.state, *logs.context_columns(self.context).T]
        felt = {
            lag: through_lag(logs.machine_inputs, logs.bounds, lag)
            for lag in {lag for _, lag in self.machine}
        }
        columns = [(logs.t, 0)] * self.time
        columns += [(column, back) for back in (0, *self.delays) for column in seen]
        columns += [(column, back) for back, lag in self.machine for column in felt[lag].T]
        columns += [(u, back) for back in [*range(1, self.lags + 1), 0] for u in logs.inputs.T]
        table = np.empty((len(rows), len(columns)), order="F")
        for j, (column, back) in enumerate(columns):
            table[:, j] = column[rows - back]
        return table

    def given_context(self, context: Context) -> Array:
        """The context that a query gives, with NaN for the columns that it leaves out."""
        names, values = self.context, np.full(len(self.context), np.nan)
        if context is None:
            return values
        if isinstance(context, Mapping):
            if unknown := [name for name in context if name not in names]:
                raise ValueError(
                    f"this human has no context {unknown[0]!r}; it was fitted with {list(names)}"
                )
            given = [k for k, name in enumerate(names) if name in context]
            context = [context[names[k]] for k in given]
        else:
            given, context = list(range(len(names))), by_name(context, names, "context")
        values[given] = as_array(context, f"the context {list(names)}", (len(given),))
        return values

    def __str__(self) -> str:
        state = "state with position" if self.position else "state"
        names = ["time"] * self.time + [state] * self.state + list(self.context)
        if self.delays:
            names[-1:] = [
                f"{''.join(names[-1:])} (also {', '.join(map(str, self.delays))} steps ago)"
            ]
        names += ["the machine's input"] * bool(self.machine)
        names += [f"{self.lags} past input{'s' * (self.lags > 1)}"] * (self.lags > 0)
        return ", ".join(names) or "nothing"


def _as_delay(steps: Any) -> int:
    return as_count(steps, "a cue's delay in steps", 1, MAX_CUE_DELAY)


def kept_by(lag: int) -> float:
    """The share of its value that a first-order lag of so many steps keeps over one."""
    return math.exp(-1 / lag) if lag else 0.0


def through_lag(rows: Array, bounds: Array, lag: int) -> Array:
    """`rows` (k, m) through a first-order lag of so many steps, from zero at each of `bounds`."""
    if not lag:
        return rows
    return _lagged(np.array(rows, np.float64, order="C"), np.array(bounds, np.int64), kept_by(lag))


@compiled
def _lagged(rows: Array, bounds: Array, kept: float) -> Array:
    for run in range(len(bounds) - 1):
        for k in range(bounds[run], bounds[run + 1]):
            for r in range(rows.shape[1]):
                before = rows[k - 1, r] if k > bounds[run] else 0.0
                rows[k, r] = kept * before + (1.0 - kept) * rows[k, r]
    return rows


def some_of(rows: Array, most: int, rng: np.random.Generator) -> Array:
    """`rows`, or `most` of them at random, in their order."""
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


def folds_of(logs: Logs, rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The number of each row's group, and of the fold in which that group is held out."""
    groups = np.unique(logs.groups, return_inverse=True)[1][logs.run_of_row[rows]]
    if len(np.unique(groups)) < 2 * _FOLDS:  # too few to hold out: use stretches of time
        groups = np.arange(len(rows)) * 4 * _FOLDS // len(rows)
    return groups, rng.permutation(groups.max() + 1)[groups] % _FOLDS
