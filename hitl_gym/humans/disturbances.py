"""Disturbances: smooth waves that can be seen coming, and those that move as in some logs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.humans.recordings import Recordings, begun_in
from hitl_gym.logs.trials import Logs
from hitl_gym.support.checks import Array, as_array, as_count, as_positive, frozen
from hitl_gym.support.elementary import sin
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, kernel, stage
from hitl_gym.support.noise import SLOTS, uniform


class Waves(Immutable, Human):
    """d(t) = ±a₁ sin(2πt/T₁) ± a₂ sin(2πt/T₂) ± …, which starts at zero.

    Each episode draws every sign, and every period T uniformly within `spread` (a share) of its
    entry of `periods` (s). The batch's array "preview" holds d(t + `preview`).
    """

    n_inputs = 1

    def __init__(
        self, amplitudes: ArrayLike, periods: ArrayLike, spread: float = 0.25, preview: float = 0.0
    ) -> None:
        self.amplitudes = frozen(as_array(amplitudes, "amplitudes", (None,)))
        self.periods = frozen(as_array(periods, "periods", self.amplitudes.shape))
        self.spread = as_positive(spread, "spread", or_zero=True)
        self.preview = as_positive(preview, "preview", or_zero=True)
        if (self.periods <= 0).any() or self.spread >= 1:
            raise ValueError(
                f"periods must be positive and spread below 1; got {periods!r:.60} and {spread}"
            )

    def bind(self, seat: InputChannel) -> Stage:
        batch, count = seat.batch, len(self.periods)
        return stage(
            _add_waves,
            (self.amplitudes.copy(), self.periods.copy(), self.spread, self.preview),
            (batch.steps, batch.time, batch.keys, batch.noise_slots(2 * count, leap=0.0)),
            (batch.memory(count), seat.out, batch.memory(1, "preview")),
        )


@kernel
def _add_waves(
    waves: tuple[Array, Array, float, float],
    clock: tuple[Array, Array, Array, int],
    written: tuple[Array, Array, Array],
) -> None:
    (amplitudes, periods, spread, preview), (steps, time, keys, slot) = waves, clock
    frequencies, now, ahead = written
    for i in range(len(steps)):
        now[0, i] = ahead[0, i] = 0.0
        if steps[i] == 0:
            for k in range(len(periods)):
                period = periods[k] * (1.0 + spread * (2.0 * uniform(keys[i], slot + 2 * k) - 1.0))
                sign = uniform(keys[i], slot + 2 * k + 1) - 0.5
                frequencies[k, i] = math.copysign(math.tau / period, sign)
    for k in range(len(periods)):
        amplitude = amplitudes[k]
        for i in range(len(steps)):
            now[0, i] += amplitude * sin(frequencies[k, i] * time[0, i])
        for i in range(len(steps)):
            ahead[0, i] += amplitude * sin(frequencies[k, i] * (time[0, i] + preview))


# A replayed human draws its trial from the same slot, and so plays beside its own disturbances.
TRIAL_SLOT = SLOTS - 3
_CANDIDATES = 256  # rows among which the nearest is sought
_BOTH_WAYS = 0.05  # the least share of a state's moves that go each way, unless it is an odometer
_OUTWARDS = 1e6  # what a row's distance gains if it would carry a state out of its range


class _Table(NamedTuple):
    """The logged rows, end to end."""

    rows: Array  # (rows, followed + disturbances)
    last: Array  # (rows,), true where a recording ends
    weights: Array  # (followed + disturbances,), of a squared difference
    ranges: Array  # (2, followed)
    followed: Array  # which of the plant's states the first columns are


class LoggedDisturbance(Immutable, Human):
    """Drives the disturbances that were logged, such as a lead car, by playing their recordings.

    An episode that starts where a trial did plays that trial. From any other start, and whenever a
    recording ends, it goes on from a logged moment like the present one: alike in the disturbances
    and in the `followed` states, which are those that no command moves. It also does so rather than
    carry such a state out of its logged range. Make one with `LoggedDisturbance.of(logs)`.

    `rows` holds the followed states and then the `columns` of each logged row, and `lengths` the
    number of rows in each recording, whose first states are `starts`.
    """

    starts: Array

    def __init__(
        self,
        columns: Sequence[str],
        followed: Sequence[int],
        rows: ArrayLike,
        lengths: Sequence[int],
        starts: ArrayLike,
        dt: float,
    ) -> None:
        self.columns, self.dt = tuple(map(str, columns)), as_positive(dt, "dt")
        self.starts = as_array(starts, "starts", (len(lengths), None))
        self.n_states = n = self.starts.shape[1]
        self.followed = tuple(as_count(k, "a followed state", 0, n - 1) for k in followed)
        bounds = np.cumsum([0, *(as_count(length, "a length", 1) for length in lengths)])
        table = as_array(rows, "rows", (int(bounds[-1]), len(followed) + len(columns)))
        if len(table) == len(lengths):
            raise ValueError("no recording has two rows; give longer ones")
        last, spreads = np.isin(np.arange(len(table)), bounds - 1), table.std(axis=0)
        states = table[:, : len(followed)]
        self._recordings = Recordings.of(bounds, self.starts)
        self._table = _Table(
            table,
            last,
            1 / np.where(spreads > 0, spreads, 1.0) ** 2,
            np.array([states.min(axis=0), states.max(axis=0)]),
            np.array(self.followed, np.int64),
        )

    @classmethod
    def of(cls, logs: Logs, most_rows: int | None = None) -> "LoggedDisturbance | None":
        """The disturbances of `logs`, or None if they hold none. `most_rows` thins out the runs."""
        if not isinstance(logs, Logs):
            raise ValueError(f"logs must be a Logs, as read_logs gives; got {logs!r:.60}")
        logged = logs.disturbances.any(axis=0) & ~logs.fixed
        if not logged.any() or np.diff(logs.bounds).max() < 2:
            return None
        columns = {
            logs.plant.disturbances[k]: logs.disturbances[:, k] for k in np.flatnonzero(logged)
        }
        return cls._of_columns(logs, columns, _followed(logs), most_rows)

    @classmethod
    def of_context(
        cls, logs: Logs, names: Sequence[str], most_rows: int | None = None
    ) -> "LoggedDisturbance":
        """The same for the context columns with these `names`, to play as a task's context."""
        columns = dict(zip(names, logs.context_columns(names).T, strict=True))
        return cls._of_columns(logs, columns, [], most_rows)

    @classmethod
    def _of_columns(
        cls, logs: Logs, columns: dict[str, Array], followed: list[int], most_rows: int | None
    ) -> "LoggedDisturbance":
        lengths = np.diff(logs.bounds)
        runs = np.arange(len(lengths))
        if most_rows is not None and len(logs) > most_rows:
            runs = runs[lengths > 1][:: -(-len(logs) // most_rows)]
            lengths = np.minimum(lengths[runs], max(most_rows // len(runs), 2))
        firsts = logs.bounds[runs]
        rows = np.repeat(firsts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        table = np.column_stack(
            [logs.states[rows][:, followed], *(c[rows] for c in columns.values())]
        )
        starts = logs.states[firsts]
        return cls(list(columns), followed, table, lengths.tolist(), starts, logs.plant.dt)

    def bind(self, seat: InputChannel) -> Stage:
        batch, offered = seat.batch, list(seat.limits.names or ())
        if seat.out is batch.human_choice or not set(self.columns) & set(offered):
            raise ValueError(
                f"these recordings drive the disturbances {list(self.columns)}, and the plant has "
                f"{batch.plant.disturbances}; give them as disturbance= to a plant that has one of "
                "those names"
            )
        first = len(self.followed)
        sources = [first + self.columns.index(n) if n in self.columns else -1 for n in offered]
        return stage(
            _play,
            self._table,
            self._recordings,
            (batch.steps, batch.keys, batch.state),
            batch.memory(1, dtype=np.int64),
            (np.array(sources, np.int64), seat.out),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "followed": self.followed,
            "rows": self._table.rows,
            "lengths": np.diff(np.flatnonzero(self._table.last), prepend=-1),
            "starts": self.starts,
            "dt": self.dt,
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "LoggedDisturbance":
        return cls(**content)

    def __repr__(self) -> str:
        return f"LoggedDisturbance({', '.join(self.columns)}; {len(self._table.rows):,} rows)"


def _followed(logs: Logs) -> list[int]:
    """The states that no command moves, but for those that only ever go one way."""
    plant, stepping = logs.plant, np.flatnonzero(logs.rows_after > 0)
    rows = stepping[:: len(stepping) // 256 + 1]
    x, human, machine, other = (kind[rows] for kind in logs.acting)
    pushed, rng = x, np.random.default_rng(0)
    for _ in range(plant.n_states):
        x = plant.step(x, human, machine, other)
        tried = plant.action_limits.clip(rng.normal(size=machine.shape))
        pushed = plant.step(pushed, rng.permutation(human), tried, other)
    unmoved = (np.abs(pushed - x) <= 1e-9 * np.ptp(logs.states, axis=0)).all(axis=0)
    moves = logs.states[stepping + 1] - logs.states[stepping]
    up, down = (moves > 0).sum(axis=0), (moves < 0).sum(axis=0)
    return np.flatnonzero(unmoved & (np.minimum(up, down) >= _BOTH_WAYS * (up + down))).tolist()


@kernel
def _leaves(table: _Table, row: int, state: Array, i: int) -> bool:
    """Whether the step after `row` would carry one of copy i's states further out of its range."""
    for k in range(len(table.followed)):
        move = table.rows[row + 1, k] - table.rows[row, k]
        reached = state[table.followed[k], i] + move
        slack = 1e-9 * (table.ranges[1, k] - table.ranges[0, k])
        if move > 0 and reached > table.ranges[1, k] + slack:
            return True
        if move < 0 and reached < table.ranges[0, k] - slack:
            return True
    return False


@kernel
def _nearest(table: _Table, played: int, state: Array, i: int, draw: float) -> int:
    """A row like copy i's state, which can follow the row `played`, or any if that is negative."""
    rows, count = table.rows, len(table.followed)
    best, least = 0, np.inf
    for candidate in range(_CANDIDATES):
        # The golden ratio spreads the candidates evenly, and the first of them anywhere.
        row = int((draw + 0.6180339887498949 * candidate) % 1.0 * len(rows))
        if table.last[row] or row == played:
            continue
        distance = _OUTWARDS if _leaves(table, row, state, i) else 0.0
        for k in range(count):
            distance += table.weights[k] * (rows[row, k] - state[table.followed[k], i]) ** 2
        for k in range(count, rows.shape[1] if played >= 0 else count):
            distance += table.weights[k] * (rows[row, k] - rows[played, k]) ** 2
        if distance < least:
            best, least = row, distance
    return best


@kernel
def _play(
    table: _Table,
    recordings: Recordings,
    episode: tuple[Array, Array, Array],
    playing: Array,
    channel: tuple[Array, Array],
) -> None:
    (steps, keys, state), (sources, out) = episode, channel
    for i in range(len(steps)):
        played = playing[0, i] if steps[i] > 0 else -1
        row = played + 1
        if steps[i] == 0:
            first, count = begun_in(recordings, state, i)
            row = -1
            if count > 0:
                row = recordings.spans[first + int(uniform(keys[i], TRIAL_SLOT) * count), 0]
        if not 0 <= row < len(table.last) or table.last[row] or _leaves(table, row, state, i):
            row = _nearest(table, played, state, i, uniform(keys[i], TRIAL_SLOT))
        playing[0, i] = row
        for r in range(len(out)):
            out[r, i] = table.rows[row, sources[r]] if sources[r] >= 0 else 0.0
