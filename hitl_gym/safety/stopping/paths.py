"""Whole recoveries, from which a backup is chosen and its bounds are measured."""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.safety.stopping.flow import (
    CHANGE,
    ERROR,
    STATE,
    Columns,
    Flow,
    embedded,
    internal,
    move,
)
from hitl_gym.safety.stopping.law import BRAKING, TRACKING, Law, Spare, feedback
from hitl_gym.safety.stopping.structure import Structure
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import kernel

PIECES = 16  # into which a step is cut at most, to look between its samples
_LOST = 1e3  # a speed


class Loop(NamedTuple):
    """The plant under a backup. Its speed is the largest weights·|change| of a state in a step."""

    flow: Flow
    law: Law
    weights: Array


def spare_for(structure: Structure, flow: Flow) -> Spare:
    m = flow.machines
    width = max(PIECES, m + 1, int(structure.obstacles.sum()) + 1)
    columns = Columns.of(flow, structure.inputs(structure.trim), structure.margin.parts, width)
    return Spare(columns, np.zeros((m, m + 2)))


class Paths(NamedTuple):
    """The steps of all paths, one after another. Each path's are `ends[k - 1]` to `ends[k]`."""

    states: Array  # (steps, n), at the end of each
    changes: Array  # (steps, n), or the real plant's errors
    speeds: Array  # (steps,)
    ends: Array

    @property
    def begins(self) -> Array:
        return np.append(0, self.ends[:-1])

    @property
    def owners(self) -> Array:
        """The path of each step."""
        return np.repeat(np.arange(len(self.ends)), self.ends - self.begins)

    @property
    def ages(self) -> Array:
        """How many steps of its path come before each."""
        return np.arange(len(self.speeds)) - self.begins[self.owners]

    def totals(self, values: Array) -> Array:
        return np.add.reduceat(values, self.begins)

    def remaining(self, values: Array) -> Array:
        """The sum of `values` (steps, ...) over the later steps of each step's path."""
        sums = np.zeros_like(values, float)
        for begin, end in zip(self.begins, self.ends, strict=True):
            sums[begin : end - 1] = np.cumsum(values[end - 1 : begin : -1], axis=0)[::-1]
        return sums


class Real(NamedTuple):
    """The real plant, which takes the inputs `first` (k, m) and is then held to the rollout.

    With `offsets` (k, n) it starts that far off. The feedback then acts on a prediction from a
    reading that is `delay` steps old, which knows the share `seen` of the human's inputs since.
    """

    flow: Flow
    first: Array
    # (k, steps, all inputs + n). In the machine's place is the share of its input's size that is
    # added to it, and last come the readings' errors.
    others: Array
    offsets: Array = np.zeros((0, 0))
    delay: int = 0
    seen: float = 0.0


def follow(
    structure: Structure,
    loop: Loop,
    starts: Array,
    steps: int,
    slowest: float,
    real: Real | None = None,
) -> Paths:
    """Recoveries from `starts` (k, n), until they are slower than `slowest` for two steps."""
    inputs, size = structure.inputs(structure.trim), len(starts) * steps
    real = real or Real(loop.flow, np.zeros((0, 0)), np.zeros((0, 0, 0)))
    widths = (loop.flow, 1), (real.flow, 1), (loop.flow, real.delay + 1)
    columns = tuple(Columns.of(flow, inputs, 0, width) for flow, width in widths)
    states, changes = np.empty((2, size, starts.shape[1]))
    paths = Paths(states, changes, np.empty(size), np.zeros(len(starts), np.int64))
    starts, spare = np.array(starts, order="C"), spare_for(structure, loop.flow)
    _follow(loop, real, columns, spare, starts, steps, slowest, paths)
    return Paths._make([*(rows[: paths.ends[-1]] for rows in paths[:3]), paths.ends])


@embedded
def speed_of(weights: Array, states: Array, i: int) -> float:
    """In column `i`'s last piece. It is infinite where the dynamics have given NaN."""
    speed = 0.0
    for r in range(len(weights)):
        share = weights[r] * abs(states[CHANGE, r, i])
        speed = math.inf if math.isnan(share) else max(speed, share)
    return speed


@internal
def write_error(flow: Flow, real: Array, i: int, states: Array) -> None:
    """Write how far column `i` of the `real` states is from column 0 of a rollout's."""
    for r in range(len(real)):
        error = real[r, i] - states[STATE, r, 0]
        states[ERROR, r, 0] = error if math.isnan(flow.centres[r]) else wrap_one(error, 0.0)


@embedded
def _predict(flow: Flow, real: Real, given: Array, ahead: Columns, inputs: Array) -> None:
    """Move on the predictions from the last readings, by the machine's `inputs`."""
    for i in range(real.delay + 1):
        for r in range(flow.humans if real.seen else 0):
            ahead.inputs[r, i] = real.seen * given[r]
        for r in range(flow.humans, flow.humans + flow.machines):
            ahead.inputs[r, i] = inputs[r, 0]
    for _ in range(flow.pieces if real.delay else 0):
        move(flow, ahead, real.delay + 1, 0.0)


@kernel
def _follow(
    loop: Loop,
    real: Real,
    columns: tuple[Columns, Columns, Columns],
    spare: Spare,
    starts: Array,
    steps: int,
    slowest: float,
    paths: Paths,
) -> None:
    (flow, law, weights), (ours, theirs, ahead), row, one = loop, columns, 0, np.int64(1)
    n, machine = len(weights), range(flow.humans, flow.humans + flow.machines)
    for k in range(len(starts)):
        for r in range(n):
            ours.states[STATE, r, 0] = theirs.states[STATE, r, 0] = starts[k, r]
            for i in range(real.delay + 1):
                ahead.states[STATE, r, i] = starts[k, r]
            if len(real.offsets):
                start = starts[k, r] + real.offsets[k, r]
                theirs.states[STATE, r, 0] = clamp(start, flow.plant.low[r], flow.plant.high[r])
        slow = 0
        for step in range(steps):
            feedback(flow, law, ours, spare, one, np.int64(BRAKING))
            if len(real.first):
                given, newest = real.others[k, step], step % (real.delay + 1)
                for r in range(len(theirs.inputs)):
                    theirs.inputs[r, 0] = given[r]
                for r in range(n):
                    reading = theirs.states[STATE, r, 0] + given[len(theirs.inputs) + r]
                    reading = clamp(reading, flow.plant.low[r], flow.plant.high[r])
                    ahead.states[STATE, r, newest] = reading
                for r in machine:
                    ours.inputs[r, 0] = (
                        ours.inputs[r, 0] if step else real.first[k, r - flow.humans]
                    )
                    theirs.inputs[r, 0] = ours.inputs[r, 0]
                write_error(flow, ahead.states[STATE], (step + 1) % (real.delay + 1), ours.states)
                if step:
                    feedback(flow, law, ours, spare, one, np.int64(TRACKING))
                _predict(flow, real, given, ahead, ours.inputs)
                for r in machine:
                    acting = ours.inputs[r, 0] + given[r] * abs(ours.inputs[r, 0])
                    theirs.inputs[r, 0], ours.inputs[r, 0] = acting, theirs.inputs[r, 0]
                move(real.flow, theirs, one, 0.0)
            speed = 0.0
            for r in range(n):
                paths.changes[row, r] = 0.0
            for _ in range(flow.pieces):
                move(flow, ours, one, 0.0)
                speed += speed_of(weights, ours.states, np.int64(0))
                for r in range(n):
                    paths.changes[row, r] += abs(ours.states[CHANGE, r, 0])
            write_error(flow, theirs.states[STATE], np.int64(0), ours.states)
            for r in range(n):
                paths.states[row, r] = ours.states[STATE, r, 0]
                if len(real.first):
                    paths.changes[row, r] = abs(ours.states[ERROR, r, 0])
            still = speed < slowest
            if len(real.offsets):
                still &= step > real.delay and speed_of(weights, theirs.states, 0) < slowest
            paths.speeds[row], row, slow = speed, row + 1, slow + 1 if still else 0
            if slow == 2 or speed > _LOST:
                break
        paths.ends[k] = row
