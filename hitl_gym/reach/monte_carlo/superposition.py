"""Rollouts kept for reuse, where superposition allows it.

On a linear plant, with a human who ignores the state and the past, a future is

    x_j = Aʲx + (Σ_{i<j} Aⁱ) B_machine u + w_j,

plus the response to any delayed commands that are on their way. The sampled responses w depend on
the time alone. They are rolled out once for each time, and the risk of any state and held input is
then a count against the faces of the safe set.
"""

import numpy as np

from hitl_gym.humans.base import bind_inputs
from hitl_gym.plants.batch import Batch
from hitl_gym.reach.monte_carlo.bounds import (
    UNDECIDED,
    Known,
    decide,
    is_superposable,
    known_of,
    slack_gains,
    step_checks,
)
from hitl_gym.reach.monte_carlo.rollouts import RiskQuery, Rollouts
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import kernel, stage

_MOST_TIMES = 1024
_MOST_VALUES = 1 << 24


def can_tabulate(query: RiskQuery, paths: int) -> bool:
    """Whether superposition holds for the bound humans too, and one time's responses fit."""
    return (
        not query.already_chosen
        and all(bound.human.open_loop for bound in query.bound_humans)
        and is_superposable(query)
        and paths * query.horizon * len(step_checks(query)[1]) <= _MOST_VALUES
    )


class RolloutTable:
    """A stage that writes `risk` (1, batch)."""

    def __init__(self, query: RiskQuery, paths: int, risk: Array) -> None:
        batch, gains = query.batch, slack_gains(query)
        *disturbance, human = (bound.human for bound in query.bound_humans)
        self._origin = origin = Batch(batch.plant, 1)
        bound_humans = bind_inputs(origin, human, next(iter(disturbance), None))
        self._rollouts = Rollouts(query._replace(batch=origin, bound_humans=bound_humans), paths)
        self._steps, self._cursor = batch.steps, np.zeros(1, np.int64)
        self._checks, checks = step_checks(query)[0], gains.shape[1]
        times = min(_MOST_VALUES // max(1, checks * paths), _MOST_TIMES)
        # Row `step % times` holds the responses for the step that `_held` names.
        self._held = np.full(times, -1)
        self._responses = np.zeros((times, checks, paths), np.float32)
        self._bounds = np.zeros((times, 2, checks))
        self._count = stage(
            _count,
            (self._held, self._responses, self._bounds),
            gains,
            (batch.steps, self._cursor),
            known_of(batch),
            (np.zeros(checks), np.zeros(paths, np.float32)),
            risk,
        )

    def __call__(self) -> None:
        while self._count():
            self._fill(int(self._steps[self._cursor[0]]))

    def _fill(self, step: int) -> None:
        origin, row = self._origin, step % len(self._held)
        origin.steps[0], origin.time[0], origin.keys[0] = step, step * origin.plant.dt, step
        responses = self._responses[row]
        responses[:] = (self._checks @ self._sample()).reshape(responses.shape)
        self._bounds[row] = responses.min(axis=1), responses.max(axis=1)
        self._held[row] = step

    def _sample(self) -> Array:
        """Each step's first state and acting inputs, (horizon, n + inputs, paths)."""
        futures, found = self._rollouts.futures, []
        for run in self._rollouts.fork:
            run()
        for stages in self._rollouts.steps:
            due = futures.pending_human[: futures.plant.n_human].copy()
            for run in stages:
                run()
            human = due if len(due) else futures.human_input
            inputs = (human, futures.machine_input, futures.disturbance)
            found.append(np.vstack([futures.previous_state, *inputs]))
        return np.array(found)


@kernel
def _count(
    table: tuple[Array, Array, Array],
    gains: Array,
    clock: tuple[Array, Array],
    copies: Known,
    scratch: tuple[Array, Array],
    risk: Array,
) -> bool:
    """Count from the copy at the cursor on. Stops there, and says so, at a time not yet held."""
    (held, responses, bounds), (steps, cursor), (slack, breaches) = table, clock, scratch
    for i in range(cursor[0], len(steps)):
        row = steps[i] % len(held)
        if held[row] != steps[i]:
            cursor[0] = i
            return True
        risk[0, i] = decide(gains, bounds[row], copies, i, slack)
        if risk[0, i] != UNDECIDED:
            continue
        for path in range(len(breaches)):
            breaches[path] = 0.0
        for check in range(len(slack)):
            if not slack[check] >= bounds[row, 1, check]:
                bound = np.float32(slack[check])
                for path in range(len(breaches)):
                    breaches[path] += np.float32(not responses[row, check, path] <= bound)
        left = 0
        for path in range(len(breaches)):
            left += breaches[path] > 0.0
        risk[0, i] = left / len(breaches)
    cursor[0] = 0
    return False
