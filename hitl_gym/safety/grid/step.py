"""The one test of a grid's filter: a step stays safe, and ends where some grid's value is ≥ 0.

The plant's own step is tried at the corners of the others' limits and along the lines between
their ends. One that passes by less than its error is tried again, more finely.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hitl_gym.safety.grid.stepper import Stepper, fine_parts, walk
from hitl_gym.safety.grid.value import ValueGrid, least_between, value_at
from hitl_gym.safety.problem import FilterBuffers, SafetyProblem
from hitl_gym.safety.search import Candidates, Search, fill_lanes, next_trials
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage


class HeldSet(NamedTuple):
    """The states where `grid` is ≥ 0, from which steps can keep within the faces of `terms`."""

    grid: ValueGrid
    terms: Array
    errors: Array  # of the plant's own step: in its depth, and in the value at its end


class Judge(NamedTuple):
    """Several `HeldSet` side by side, of which a step has to pass one, and what it found."""

    values: Array
    frames: Array
    terms: Array
    firsts: Array
    errors: Array
    doubtful: Array  # the trials to try again, listed as in `Candidates.columns`
    reached: Array  # (rows, batch): the first states of each trial's end with the least value

    @classmethod
    def of(cls, sets: Sequence[HeldSet], size: int, rows: int = 0) -> "Judge":
        return cls(
            np.stack([held.grid.values for held in sets]),
            np.stack([held.grid.frame for held in sets]),
            np.vstack([held.terms for held in sets]),
            np.cumsum([0, *(len(held.terms) for held in sets)]),
            np.stack([held.errors for held in sets]),
            np.zeros(size + 1, np.int64),
            np.zeros((rows, size)),
        )


def bind_test(
    problem: SafetyProblem, judge: Judge, buffers: FilterBuffers, candidates: Candidates
) -> Stage:
    """The stage that writes the clearance of `candidates`, which pass from 0 up."""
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
    return functools.partial(_decide, begin, again, resume)


def _parts(
    problem: SafetyProblem, judge: Judge, buffers: FilterBuffers, candidates: Candidates
) -> tuple[Stepper, Stage]:
    size, sets = len(buffers.status), len(judge.values)
    fine = Stepper.of(problem, size, sets, fine_parts(problem.plant), halved=True)
    doubts = candidates._replace(columns=judge.doubtful)
    return Stepper.of(problem, size, sets), stage(_judge, judge, fine, buffers, doubts, True)


def _decide(begin: Stage, again: Stage, resume: Stage) -> None:
    in_doubt = begin()
    while in_doubt:
        again()
        in_doubt = resume()


@inlined
def _clearance(judge: Judge, stepper: Stepper, ends: Array, first: int) -> tuple[float, int, bool]:
    """Of the candidate at column `first`: its clearance, its worst column, and if it is sure."""
    edges, best, worst = stepper.edges, -math.inf, first
    for k in range(len(judge.values)):
        grid, start = ValueGrid(judge.values[k], judge.frames[k]), stepper.depths[0, k, first]
        # No input changes the start, so its depth would only flatten the search's slope.
        depth, value, lowest = start if start < 0.0 else math.inf, math.inf, first
        for column in range(first, first + len(stepper.corner_batch.corners)):
            depth, here = min(depth, stepper.depths[1, k, column]), value_at(grid, ends, column)
            if here < value:
                value, lowest = here, column
        for e in range(len(edges) if min(depth, value) >= 0.0 else 0):
            value = min(value, least_between(grid, ends, first + edges[e, 0], first + edges[e, 1]))
        # Where all is lost the value is flat, and the depth breaks the tie.
        clearance = min(depth, value + 1e-3 * min(value, 0.0) * (1.0 - depth))
        if min(start, depth) >= judge.errors[k, 0] and value >= judge.errors[k, 1]:
            return clearance, lowest, True
        if clearance > best:
            best, worst = clearance, lowest
    return best, worst, best < 0.0


@inlined
def _judge_all(
    judge: Judge, stepper: Stepper, buffers: FilterBuffers, candidates: Candidates, again: bool
) -> int:
    """Write the clearances and list the doubtful ones, or only lower them if this is `again`."""
    size, points, first, doubts = len(buffers.status), len(stepper.corner_batch.corners), 0, 0
    ends = stepper.corner_batch.path[len(stepper.corner_batch.path) - 1]
    while first < candidates.columns[size]:
        count = fill_lanes(stepper.corner_batch, buffers, candidates, first)
        walk(stepper, judge.terms, judge.firsts, count)
        for k in range(count // points):
            i = candidates.columns[first + k]
            clearance, column, sure = _clearance(judge, stepper, ends, k * points)
            if not again or clearance < candidates.clearance[i]:
                candidates.clearance[i] = clearance
                for r in range(len(judge.reached)):
                    judge.reached[r, i] = ends[r, column]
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
) -> bool:
    """Search until `buffers` is answered, or a trial is in doubt. Returns whether one is."""
    while next_trials(search, buffers, candidates, begin):
        if _judge_all(judge, stepper, buffers, candidates, False):
            return True
        begin = False
    return False
