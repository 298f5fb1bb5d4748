"""Whether a simulated human behaves like the people in some logs."""

from dataclasses import dataclass

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.humans.base import Human, as_human
from hitl_gym.humans.context import Context, as_context, complete_columns
from hitl_gym.humans.rollout import Rollout
from hitl_gym.logs.trials import Logs, rows_of
from hitl_gym.mixtures.mixture import standardisation
from hitl_gym.plants.batch import Batch
from hitl_gym.support.angles import TURN, wrap
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.limits import MAX_ENVIRONMENTS, MAX_LOG_NUMBERS, MAX_ROWS

_LONGEST = 5_000
_LAGS = 10  # autocorrelation is taken at so many, up to the first of these spans where it has faded
_SPANS, _FADED = (20, 40, 80, 160, 320, 640), 0.8


def sides_of(inputs: Array, limits: Box) -> Array:
    """1 where an input (rows, m) is at or past its upper limit, −1 at its lower, and 0 between."""
    sides = np.empty(inputs.shape, np.int8)
    for j, (column, low, high) in enumerate(zip(inputs.T, limits.low, limits.high, strict=True)):
        # A stop that was logged in single precision or with few digits is still the stop.
        slack = 1e-4 * max(min(column.max(), high) - max(column.min(), low), 0.0)
        sides[:, j] = (column >= high - slack).astype(np.int8) - (column <= low + slack)
    return sides


def first_rows(logs: Logs) -> Array:
    """The rows with which the trials begin."""
    return logs.bounds[:-1][np.append(True, logs.trials[1:] != logs.trials[:-1])]


def simulate_logs(
    human: Human,
    logs: Logs,
    trials: int = 256,
    steps: int | None = None,
    seed: int = 0,
    *,
    answering: bool = False,
) -> Logs:
    """Simulate trials in which `human` takes the place of the people in `logs`.

    Each starts as a logged trial does, and replays its machine inputs, disturbances and context,
    repeating them if need be. It lasts for `steps`, or else as long as that trial, up to 5,000
    steps. With `answering`, the machine also reacts to the simulated state and input, by a linear
    law that is fitted to the logs.
    """
    if not isinstance(logs, Logs):
        raise ValueError(f"logs must be a Logs, as read_logs gives; got {logs!r:.60}")
    plant, rng = logs.plant, np.random.default_rng(as_count(seed, "seed", 0))
    count = as_count(trials, "trials", 1, MAX_ENVIRONMENTS)
    edges = np.append(first_rows(logs), len(logs))
    chosen = np.resize(rng.permutation(len(edges) - 1), count)
    first, logged = edges[chosen], np.diff(edges)[chosen]
    lengths = np.minimum(logged, _LONGEST)
    if steps is not None:
        lengths[:] = as_count(steps, "steps", 1, MAX_ROWS)
    longest = int(lengths.max())
    as_count(count * longest, "trials × steps", 1, MAX_ROWS)
    sizes = (plant.n_states, plant.n_human, plant.n_machine, plant.n_disturbances)
    # A human from logs says which columns it goes by. Any other may read them all.
    from_logs = as_human(human).starts is not None
    names = as_context(None, human).columns if from_logs else complete_columns(logs)
    numbers = count * longest * (sum(sizes) + len(names))
    as_count(numbers, "trials × steps × columns", 1, MAX_LOG_NUMBERS)
    rows = first + np.arange(longest)[:, None] % logged
    machine, disturbances = (rows_of(a, rows) for a in (logs.machine_inputs, logs.disturbances))
    context = rows_of(logs.context_columns(names), rows)

    rollout = Rollout(plant, count, human, context=Context({names: None}))
    batch = rollout.batch
    batch.keys[:], batch.state[:] = rng.integers(1 << 63, size=count), logs.states[first].T
    on_their_way = first + np.minimum(np.arange(plant.delay)[:, None], logged - 1)
    for pending, acting in zip(
        (batch.pending_human, batch.pending_machine), logs.acting[1:3], strict=True
    ):
        pending[:] = acting[on_their_way].swapaxes(1, 2).reshape(pending.shape)
    states, inputs = (np.empty((size, longest, count)).transpose(1, 2, 0) for size in sizes[:2])
    answer = _Answer(logs) if answering and logs.machine_inputs.any() else None
    for k in range(longest):
        states[k] = batch.state.T
        if names:
            batch.named["context"].T[:] = context[k]
        batch.disturbance_choice.T[:] = disturbances[k]
        rollout.choose()
        if answer:
            machine[k] = answer(batch, rows[k])
        batch.machine_input.T[:] = machine[k]
        rollout.move()
        inputs[k] = batch.human_input.T

    trial, step = np.nonzero(np.arange(longest) < lengths[:, None])
    recorded, order = (states, inputs, machine, disturbances, context), step * count + trial
    x, u, u_machine, d, seen = (rows_of(a.reshape(rows.size, a.shape[2]), order) for a in recorded)
    t, bounds, labels = plant.dt * step, np.append(0, np.cumsum(lengths)), np.arange(count)
    columns = dict(zip(names, seen.T, strict=True))
    return Logs(plant, t, x, u, u_machine, d, bounds, labels, labels, columns)


class _Answer:
    """The logged machine's input, moved along its regression on what the machine may go by."""

    def __init__(self, logs: Logs) -> None:
        plant, machine, self._logs = logs.plant, logs.machine_inputs, logs
        self._kept = [k for k, name in enumerate(plant.states) if name not in plant.pose]
        self._middle, self._range = _mean_state(logs), (machine.min(axis=0), machine.max(axis=0))
        rows = np.arange(len(logs))[:: len(logs) // _LONGEST + 1]
        center, scale = standardisation(given := self._logged(rows))
        slopes = np.linalg.lstsq((given - center) / scale, machine[rows], rcond=1e-6)[0]
        self._slopes = slopes / scale[:, None]

    def __call__(self, batch: Batch, rows: Array) -> Array:
        given = self._columns(batch.state.T, batch.human_choice.T, batch.machine_input.T)
        moved = self._logs.machine_inputs[rows] + (given - self._logged(rows)) @ self._slopes
        return np.clip(moved, *self._range)

    def _logged(self, rows: Array) -> Array:
        logs = self._logs
        before = logs.machine_inputs[rows - 1] * (logs.rows_before[rows, None] > 0)
        return self._columns(logs.states[rows], logs.inputs[rows], before)

    def _columns(self, states: Array, inputs: Array, before: Array) -> Array:
        plant = self._logs.plant
        states = plant.wrap(states, self._middle)[:, self._kept]
        return np.hstack([states, plant.human_limits.clip(inputs), before])


def _mean_state(logs: Logs) -> Array:
    """An angle's is its mean direction."""
    return np.array(
        [
            np.arctan2(np.sin(column).sum(), np.cos(column).sum()) if periodic else column.mean()
            for column, periodic in zip(logs.states.T, logs.plant.periodic, strict=True)
        ]
    )


@dataclass(frozen=True)
class Habits:
    """Summaries of some logs, over all their rows. A spread is a standard deviation."""

    state_mean: Array  # (n,)
    state_spread: Array  # (n,)
    input_spread: Array  # (m,)
    change_spread: Array  # (m,), of the input from one step to the next
    lags: Array  # in steps
    autocorrelation: Array  # (lags, m), of the input
    at_limits: Array  # (m,), the share of steps
    periodic: Array  # (n,), true for the angles, which are taken the short way round

    @classmethod
    def of(cls, logs: Logs, lags: Array | None = None) -> "Habits":
        """The habits in `logs`. By default the `lags` span 20 steps, or more for a slow input."""
        inputs = np.ascontiguousarray(logs.plant.human_limits.clip(logs.inputs).T)
        spread = inputs.std(axis=1)

        def correlation(lag: int) -> Array:
            """From the mean squared change, which also gives a constant input its 1."""
            change = _mean_square_change(inputs, logs.rows_after, lag)
            return 1 - change / np.where(spread > 0, 2 * spread**2, 1.0)

        if lags is None:
            span = next((s for s in _SPANS if correlation(s).min() < _FADED), _SPANS[-1])
            longest = max(1, min(span, np.median(logs.rows_after)))
            lags = np.unique(np.linspace(1, longest, _LAGS).round().astype(int))
        mean = _mean_state(logs)
        return cls(
            mean,
            np.array([column.std() for column in logs.plant.wrap(logs.states, mean).T]),
            spread,
            np.sqrt(_mean_square_change(inputs, logs.rows_after, 1)),
            lags,
            np.array([correlation(lag) for lag in lags]),
            np.mean(sides_of(inputs.T, logs.plant.human_limits) != 0, axis=0),
            logs.plant.periodic,
        )

    def shifts(self, other: "Habits") -> Array:
        """How many spreads each mean state of `other` is off. An angle all round has no mean."""
        shift, spread = other.state_mean - self.state_mean, self.state_spread
        directed = np.maximum(1 - spread * np.sqrt(12) / TURN, 0.0)
        shift = np.where(self.periodic, directed * wrap(shift), shift)
        return shift / np.where(spread > 0, spread, np.inf)

    def mismatch(self, other: "Habits", states: Array | bool = True) -> float:
        """How unlike these `other` is, in no units.

        Whatever is constant here is left out, and so are the states that the mask `states` lacks.
        """
        varied = (self.state_spread > 0) & states
        gaps = [
            self.shifts(other)[varied],
            (other.autocorrelation - self.autocorrelation)[:, self.input_spread > 0],
            other.at_limits - self.at_limits,
        ]
        for name in ("state_spread", "input_spread", "change_spread"):
            ours, theirs = getattr(self, name), getattr(other, name)
            kept = varied if name == "state_spread" else ours > 0
            gaps.append(np.log(np.maximum(theirs[kept] / ours[kept], 1e-9)))
        return float(sum(np.mean(gap**2) for gap in gaps if gap.size))


def _mean_square_change(inputs: Array, rows_after: Array, lag: int) -> Array:
    paired = rows_after[:-lag] >= lag
    changes = inputs[:, lag:] - inputs[:, :-lag]
    changes *= paired
    return np.vecdot(changes, changes) / max(np.count_nonzero(paired), 1)
