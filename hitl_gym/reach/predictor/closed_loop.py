"""Paths under a machine's feedback policy, which a regression of the outputs cannot foresee."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.logs.trials import Logs
from hitl_gym.plants.base import Plant
from hitl_gym.reach.predictor.baseline import (
    CONTEXT,
    MACHINE,
    TIME,
    Queries,
    queries_at,
    spread_out,
)
from hitl_gym.reach.predictor.features import Features, whitened
from hitl_gym.reach.predictor.forecaster import Forecaster
from hitl_gym.reach.predictor.frame import to_world
from hitl_gym.reach.predictor.novelty import step_residuals
from hitl_gym.support.checks import Array, as_array, by_name

Policy = Callable[..., Any]
_EXCERPTS, _MOST_STEPS = 1000, 30_000


class LogWindows(NamedTuple):
    """Windows of the logs: what was known at the start, and what followed."""

    columns: Array  # (windows, 1 + columns), whitened
    # (windows, horizon, inputs + states): the human's acting inputs, and the step's residual
    pushes: Array
    starts: Array  # (windows, n)

    @classmethod
    def of(
        cls, logs: Logs, rows: Array, horizon: int, features: Features, context: Array
    ) -> "LogWindows":
        memory, known = features.edges[-1], logs.rows_before[rows]
        rows = rows[known >= min(memory, known.max())]
        rows = spread_out(rows, min(_EXCERPTS, max(200, _MOST_STEPS // horizon)))
        steps = rows[:, None] + np.arange(horizon)
        others = np.nan_to_num(step_residuals(logs)[steps])
        pushes = np.concatenate([logs.acting[1][steps], others], axis=2)
        columns = whitened(features, queries_at(logs, rows, memory, 1, context))[0]
        return cls(columns, pushes, logs.states[rows])

    def queries(self, forecaster: Forecaster) -> Queries:
        """Their starts, with a past that gives the same columns, and with no machine."""
        features, plant, count = forecaster.features, forecaster.plant, len(self.starts)
        whitening, edges = features.matrix[:, : len(features.center)], features.edges
        raw = np.linalg.solve(whitening.T, self.columns[:, 1:].T) + features.center[:, None]
        blocks = raw[plant.n_states :][: (len(edges) - 1) * plant.n_human]
        return Queries(
            self.starts.T,
            blocks.reshape(-1, plant.n_human, count).repeat(np.diff(edges), axis=0),
            np.full(count, edges[-1], np.int64),
            raw[features.bits == TIME],
            raw[features.bits == CONTEXT],
            np.zeros((1, plant.n_machine, count)),
            np.zeros((0, plant.n_machine, count)),
            np.full(count, MACHINE, np.int64),
        )

    def replayed(self, plant: Plant, steps: int) -> Array:
        """Their paths with no machine, (1 + steps, n, windows)."""
        path = [self.starts]
        for pushes in self.pushes.swapaxes(0, 1)[:steps]:
            human, residual = np.hsplit(pushes, [plant.n_human])
            path.append(replay_step(plant, path[-1], human, residual=residual))
        return np.array(path).mT

    def pushes_after(self, columns: Array, shown: Array) -> Array:
        """Each excerpt's pushes, moved by ridge regression to a moment with these `columns`."""
        known, pushes = self.columns[:, shown], self.pushes.reshape(len(self.pushes), -1)
        ridge = np.diag([0.0] + [1.0] * (known.shape[1] - 1))
        solver = np.linalg.solve(known.T @ known + ridge, known.T)
        coefficients, leverage = solver @ pushes, np.einsum("wc,cw->w", known, solver)
        left_out = (pushes - known @ coefficients) / np.maximum(1 - leverage, 0.1)[:, None]
        return (columns[shown] @ coefficients + left_out).reshape(self.pushes.shape)


def replay_step(
    plant: Plant, x: Array, *inputs: Array | None, residual: Array | None = None
) -> Array:
    """`plant.step` plus a logged residual. A state whose step gives NaN stays where it is."""
    moved = plant.step(x, *inputs)
    added = 0.0 if residual is None else to_world(plant, x, residual)
    return plant.state_limits.clip(np.where(np.isnan(moved), x, moved) + added)


def policy_paths(
    forecaster: Forecaster, excerpts: LogWindows, query: Queries, policy: Policy
) -> tuple[Array, Array]:
    """The outputs under `policy`, a function of (t, x) or of x alone, and its inputs as they act.

    Both are (windows, horizon, …). The human replays the excerpts, and answers the machine only as
    the baseline does.
    """
    plant, features, reply = forecaster.plant, forecaster.features, forecaster.held_model.reply
    mixtures, baseline = forecaster.predict(query)
    columns = whitened(features, query)[0][0]
    shown = np.append(1, features.shown[mixtures.patterns[0], : len(columns) - 1]) > 0
    pushes = excerpts.pushes_after(columns, shown)
    pushes += (pushes - pushes.mean(axis=0)) * (mixtures.widening[0, :, None] - 1)
    try:
        inspect.signature(policy).bind(None)
        timed = False
    except TypeError:
        timed = True
    m, states = plant.n_human, [np.tile(query.state.T, (len(pushes), 1))]
    queue = [np.tile(u.T, (len(pushes), 1)) for u in query.machine[: plant.delay]]
    for k in range(pushes.shape[1]):
        if 0 < plant.delay - k <= query.known[0]:
            pushes[:, k, :m] = query.past[plant.delay - k - 1].T
        time = (float(query.time[0, 0]) + k * plant.dt,) if timed else ()
        what, answers = "the policy's input", (policy(*time, x) for x in states[-1].copy())
        chosen = as_array([by_name(u, plant.machine_inputs, what) for u in answers], what)
        if chosen.size != len(pushes) * plant.n_machine:
            raise ValueError(
                f"the policy must return the machine's {plant.n_machine} inputs; got shape "
                f"{chosen.shape[1:]}"
            )
        queue.append(plant.machine_limits.clip(chosen.reshape(len(pushes), -1)))
        changes = zip(queue[plant.delay : k][::-1], reply, strict=False)
        answer = sum((u - baseline.last_felt.T) @ gain.T for u, gain in changes)
        human = plant.human_limits.clip(pushes[:, k, :m] + answer)
        if plant.sharing == "residual":
            human = plant.human_limits.clip(human + queue[k]) - queue[k]
        states.append(replay_step(plant, states[-1], human, queue[k], residual=pushes[:, k, m:]))
    outputs = np.stack(states[1:], axis=1)[:, :, forecaster.held_model.outputs]
    return outputs, np.stack(queue[: pushes.shape[1]], axis=1)
