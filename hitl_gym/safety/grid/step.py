"""The one test of a grid's filter: a step stays safe, and ends where some grid's value is ≥ 0.

The plant's own step is tried on a lattice of the others' inputs and along the lines between
its ends. One that passes by less than its error is tried again, more finely.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.plants.margin import Margin
from hitl_gym.safety.boundary import Margins
from hitl_gym.safety.grid.stepper import Stepper, fine_parts, walk
from hitl_gym.safety.grid.value import ValueGrid, least_between, value_at
from hitl_gym.safety.problem import FilterBuffers, SafetyProblem
from hitl_gym.safety.search import Candidates, Search, appeal, next_trials, uphold
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage

# Friction can hold a plant on the very edge of the set, whatever the machine does, and the error of
# integration then carries it over. So far past the edge it is still safe, and is not `OUTSIDE`.
_CREEP = 2e-4


class HeldSet(NamedTuple):
    """The states where `grid` is ≥ 0, from which steps can keep within `safe`."""

    grid: ValueGrid
    safe: Margin
    # Of the plant's own step: in its margin, and in the value at its end. Then, if the plant is
    # not affine, of a fine step: in each state of its end.
    errors: Array


class Judge(NamedTuple):
    """Several `HeldSet` side by side, of which a step has to pass one, and what it found."""

    values: Array
    frames: Array
    safe: Margins
    errors: Array
    doubtful: Array  # the trials to try again, listed as in `Candidates.columns`
    reached: Array  # (rows, batch): the first states of each trial's end with the least value

    @classmethod
    def of(cls, sets: Sequence[HeldSet], size: int, rows: int = 0) -> "Judge":
        return cls(
            np.stack([held.grid.values for held in sets]),
            np.stack([held.grid.frame for held in sets]),
            Margins.of([held.safe for held in sets]),
            np.stack([held.errors for held in sets]),
            np.zeros(size + 1, np.int64),
            np.zeros((rows, size)),
        )


def bind_test(
    problem: SafetyProblem, judge: Judge, buffers: FilterBuffers, candidates: Candidates
) -> Stage:
    """The stage that writes the margin of `candidates`, which pass from 0 up."""
    own, again = _parts(problem, judge, buffers, candidates)
    return in_order(stage(_judge, judge, own, buffers, candidates, False), again)


def bind_filter(
    problem: SafetyProblem, judge: Judge, buffers: FilterBuffers, search: Search
) -> Stage:
    """The stage that answers `buffers` with the nearest input that passes."""
    candidates = Candidates.of(buffers)
    own, again = _parts(problem, judge, buffers, candidates)
    begin, resume = (
        stage(_filter, judge, own, buffers, candidates, search, b) for b in (True, False)
    )
    # Doubts are rare, so fine steps have their own stage, and most calls are spared its arguments.
    settle: Any = functools.partial(_settle, judge.doubtful, again, resume)
    settle.trigger = stage(_raise_doubts, judge.doubtful)
    return in_order(begin, settle)


def _parts(
    problem: SafetyProblem, judge: Judge, buffers: FilterBuffers, candidates: Candidates
) -> tuple[Stepper, Stage]:
    size, sets = len(buffers.status), len(judge.values)
    fine = Stepper.of(problem, size, sets, fine_parts(problem.plant), fine=True)
    doubts = candidates._replace(columns=judge.doubtful)
    return Stepper.of(problem, size, sets), stage(_judge, judge, fine, buffers, doubts, True)


def _settle(doubtful: Array, again: Stage, resume: Stage) -> None:
    while doubtful[-1]:
        again()
        resume()


@kernel
def _raise_doubts(doubtful: Array) -> None:
    if doubtful[-1]:
        raise RuntimeError


@kernel
def _fall(grid: ValueGrid, ends: Array, column: int, errors: Array) -> float:
    """How much less the value may be at an end that is off by `errors` (n,)."""
    value, fall = value_at(grid, ends, column), 0.0
    for r in range(len(ends)):
        end, least = ends[r, column], value
        for sign in (-1.0, 1.0):
            ends[r, column] = end + sign * errors[r]
            least = min(least, value_at(grid, ends, column))
        ends[r, column], fall = end, fall + value - least
    return fall


@inlined
def _margin(judge: Judge, stepper: Stepper, first: int, fine: bool) -> tuple[float, int, bool]:
    """Of the trial in the columns from `first`: its margin, its worst column, and if it is sure."""
    ends, edges, best, worst = stepper.batch.state, stepper.edges, -math.inf, first
    for k in range(len(judge.values)):
        grid, start = ValueGrid(judge.values[k], judge.frames[k]), stepper.margins[0, k, first]
        # No input changes the start, so its margin would only flatten the search's slope.
        on_way, value, lowest = start if start < 0.0 else math.inf, math.inf, first
        for column in range(first, first + len(stepper.batch.corners)):
            on_way, here = min(on_way, stepper.margins[1, k, column]), value_at(grid, ends, column)
            if fine and judge.errors.shape[1] > 2:
                here -= _fall(grid, ends, column, judge.errors[k, 2:])
            if here < value:
                value, lowest = here, column
        for e in range(len(edges) if min(on_way, value) >= 0.0 else 0):
            value = min(value, least_between(grid, ends, first + edges[e, 0], first + edges[e, 1]))
        # Where all is lost the value is flat, and the margin on the way breaks the tie.
        margin = min(on_way, value + 1e-3 * min(value, 0.0) * (1.0 - on_way))
        if min(start, on_way) >= judge.errors[k, 0] and value >= judge.errors[k, 1]:
            return margin, lowest, True
        if margin > best:
            best, worst = margin, lowest
    return best, worst, best < 0.0


@inlined
def _judge_all(
    judge: Judge, stepper: Stepper, buffers: FilterBuffers, candidates: Candidates, again: bool
) -> int:
    """Write the margins and list the doubtful ones, or only lower them if this is `again`."""
    size, points, first, doubts = len(buffers.status), len(stepper.batch.corners), 0, 0
    while first < candidates.columns[size]:
        count = walk(stepper, judge.safe, buffers, candidates, first)
        for k in range(count // points):
            i = candidates.columns[first + k]
            margin, column, sure = _margin(judge, stepper, k * points, again)
            if not again or margin < candidates.margin[i]:
                candidates.margin[i] = margin
                for r in range(len(judge.reached)):
                    judge.reached[r, i] = stepper.batch.state[r, column]
            if not (again or sure):
                judge.doubtful[doubts], doubts = i, doubts + 1
        first += count // points
    if not again:
        judge.doubtful[size] = doubts
    return doubts


@kernel
def _judge(
    judge: Judge, stepper: Stepper, buffers: FilterBuffers, candidates: Candidates, again: bool
) -> None:
    _judge_all(judge, stepper, buffers, candidates, again)


@kernel
def _filter(
    judge: Judge,
    stepper: Stepper,
    buffers: FilterBuffers,
    candidates: Candidates,
    search: Search,
    begin: bool,
) -> None:
    """Search until `buffers` is answered, or the judge lists a trial as doubtful."""
    while next_trials(search, buffers, candidates, begin):
        if _judge_all(judge, stepper, buffers, candidates, False):
            return
        begin = False
    judge.doubtful[-1] = 0
    for k in range(appeal(search, buffers, candidates)):
        i, value = candidates.columns[k], -math.inf
        for held in range(len(judge.values)):
            grid = ValueGrid(judge.values[held], judge.frames[held])
            value = max(value, value_at(grid, buffers.state, i))
        candidates.margin[i] = min(candidates.margin[i], value) + _CREEP
    uphold(search, buffers, candidates)
