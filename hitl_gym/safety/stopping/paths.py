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
    move,
)
from hitl_gym.safety.stopping.law import BRAKING, TRACKING, Law, Spare, feedback
from hitl_gym.safety.stopping.structure import Structure
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

PIECES = 16  # into which a step is cut at most, to look between its samples
_LOST = 1e3  # a speed


class Loop(NamedTuple):
    """The plant under a backup. Its speed is the largest weights·|change| of a state in a step."""

    flow: Flow
    law: Law
    weights: Array


def spare_for(structure: Structure, flow: Flow) -> Spare:
    m = flow.machines
    width = max(PIECES, 2 * m + 1, int(structure.obstacles.sum()) + 1)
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


@inlined
def speed_of(weights: Array, states: Array, i: int) -> float:
    """In column `i`'s last piece. It is infinite where the dynamics have given NaN."""
    speed = 0.0
    for r in range(len(weights)):
        share = weights[r] * abs(states[CHANGE, r, i])
        speed = math.inf if math.isnan(share) else max(speed, share)
    return speed


@kernel
def write_error(centres: Array, real: Array, i: int, states: Array) -> None:
    """Write how far column `i` of the `real` states is from column 0 of a rollout's."""
    for r in range(len(real)):
        error = real[r, i] - states[STATE, r, 0]
        states[ERROR, r, 0] = error if math.isnan(centres[r]) else wrap_one(error, 0.0)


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
    """The columns are the rollout, the real plant, and the predictions from its last readings."""
    (flow, law, weights), (ours, theirs, ahead), row, one = loop, columns, 0, np.int64(1)
    (own, first, others, offsets, delay, seen), (states, changes, speeds, ends) = real, paths
    (x, u, _), (true, acting, _), (guesses, sent, _) = ours, theirs, ahead
    centres, low, high, humans = flow.centres, flow.plant.low, flow.plant.high, flow.humans
    n, machine, pieces = len(weights), range(humans, humans + flow.machines), flow.pieces
    for k in range(len(starts)):
        for r in range(n):
            x[STATE, r, 0] = true[STATE, r, 0] = starts[k, r]
            for i in range(delay + 1):
                guesses[STATE, r, i] = starts[k, r]
            if len(offsets):
                true[STATE, r, 0] = clamp(starts[k, r] + offsets[k, r], low[r], high[r])
        slow = 0
        for step in range(steps):
            feedback(flow, law, ours, spare, one, np.int64(BRAKING))
            if len(first):
                given = others[k, step]
                for r in range(len(acting)):
                    acting[r, 0] = given[r]
                for r in range(n):
                    reading = true[STATE, r, 0] + given[len(acting) + r]
                    guesses[STATE, r, step % (delay + 1)] = clamp(reading, low[r], high[r])
                for r in machine:
                    u[r, 0] = acting[r, 0] = u[r, 0] if step else first[k, r - humans]
                write_error(centres, guesses[STATE], (step + 1) % (delay + 1), x)
                if step:
                    feedback(flow, law, ours, spare, one, np.int64(TRACKING))
                for i in range(delay + 1):
                    for r in range(0 if seen else humans, machine.stop):
                        sent[r, i] = seen * given[r] if r < humans else u[r, 0]
                for r in machine:
                    acting[r, 0], u[r, 0] = u[r, 0] + given[r] * abs(u[r, 0]), acting[r, 0]
                move(own, theirs, one, 0.0)
                for _ in range(pieces if delay else 0):
                    move(flow, ahead, delay + 1, 0.0)
            speed = 0.0
            for r in range(n):
                changes[row, r] = 0.0
            for _ in range(pieces):
                move(flow, ours, one, 0.0)
                speed += speed_of(weights, x, np.int64(0))
                for r in range(n):
                    changes[row, r] += abs(x[CHANGE, r, 0])
            write_error(centres, true[STATE], np.int64(0), x)
            for r in range(n):
                states[row, r] = x[STATE, r, 0]
                if len(first):
                    changes[row, r] = abs(x[ERROR, r, 0])
            still = speed < slowest
            if len(offsets):
                still &= step > delay and speed_of(weights, true, np.int64(0)) < slowest
            speeds[row], row, slow = speed, row + 1, slow + 1 if still else 0
            if slow == 2 or speed > _LOST:
                break
        ends[k] = row
