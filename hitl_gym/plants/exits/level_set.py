"""Whether a step left the maps and level sets of a safe set, of which only margins are known.

A continuous plant's step is cut into pieces, unless each part of the margin is too large to reach 0
on it. A part is taken to change over a piece by at most twice the most that it is seen to over any
of them, and a map's by the piece's length. A piece in which one could reach 0 is cut up in turn.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet, split
from hitl_gym.plants.base import Plant
from hitl_gym.plants.exits.line import Lines, least_on_line
from hitl_gym.plants.exits.screening import Step
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.plants.margin import Margin, each_part
from hitl_gym.plants.slopes import Slopes
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage

_PIECES, _MOST_PIECES = 16, 256
_LEVELS = 4  # of cutting, so that the shortest piece is at most 1/65,536 of a step
_BLOCK = 32  # copies whose first level is walked at once

Outcome = tuple[Array, Array, bool]  # cost, terminated, and whether a violation terminates
Problem = tuple[PlantModel, Margin, Slopes, tuple[Array, Array, Array]]


class _Walk(NamedTuple):
    """Scratch for some copies: the states and margins at the ends of each level's pieces."""

    states: Array  # (levels, pieces + 1, n, copies)
    margins: Array  # (pieces + 1, parts, copies), of the last level walked
    doubtful: Array  # (levels, pieces, copies)
    inputs: Array  # (3, most inputs, copies)
    work: Array  # (n, copies)

    @classmethod
    def of(cls, levels: int, pieces: int, step: Step, parts: int, copies: int) -> "_Walk":
        n, inputs = len(step.start), max(map(len, step[1:4]))
        shapes = ((levels, pieces + 1, n), (pieces + 1, parts), (levels, pieces), (3, inputs))
        return cls(*(np.zeros((*shape, copies)) for shape in (*shapes, (n,))))


def bind_exits(
    plant: Plant, safe_set: SafeSet, step: Step, box: Array, outcome: Outcome, strict: bool
) -> Stage:
    """The stage that adds such exits to `outcome`. A continuous path lies in box[0] to box[1].

    If `strict`, it reports a margin of NaN, which is otherwise just a violation.
    """
    (n, size), margin, members = step.start.shape, Margin.of(safe_set).curved, split(safe_set)[1]
    ends, undefined = np.zeros((margin.parts, size)), np.zeros(n + 1)
    at_ends = (margin, step.path, np.zeros((n, size)), ends, outcome, undefined)
    stages = [stage(_mark_ends, *at_ends)]
    if plant.continuous:
        pieces, cuts = _cuts(plant)
        problem = (plant.model, margin, Slopes.of(safe_set), cuts)
        sizes = ((1, min(size, _BLOCK)), (_LEVELS, 1))
        walks = tuple(_Walk.of(levels, pieces, step, margin.parts, k) for levels, k in sizes)
        places = (np.zeros(sizes[0][1], np.int64), np.zeros(_LEVELS, np.int64), np.zeros(n))
        stages += [stage(_mark_exits, problem, step, box, ends, walks, places, outcome, undefined)]
    else:
        stages += [stage(_mark_jumps, Lines.of(safe_set, plant.periodic), step, outcome)]
    if strict:
        report: Any = partial(_report_nan, members, undefined)
        report.trigger = stage(_trip, undefined)  # see support/chain.py
        stages += [report]
    return in_order(*stages)


def _cuts(plant: Plant) -> tuple[int, tuple[Array, Array, Array]]:
    """The number of pieces; and each level's seconds, its model's matrix and parameters."""
    n, rates = plant.n_states, None if plant.linear is None else plant.linear.rates
    # Two pieces for each radian of the fastest oscillation, or for each of the plant's substeps.
    turns = plant.substeps if rates is None else np.linalg.eigvals(rates[:, :n]).imag * plant.dt
    pieces = int(np.clip(2 * np.max(turns), _PIECES, _MOST_PIECES))
    spans = plant.dt / float(pieces) ** np.arange(1, _LEVELS + 1)
    matrices, _, parameters, *_ = zip(*map(plant.model_over, spans), strict=True)
    return pieces, (spans, np.array(matrices), np.array(parameters))


def _report_nan(members: tuple[Any, ...], undefined: Array) -> None:
    """`undefined` is a state, and then 1 if a margin was NaN there."""
    if undefined.item(-1):
        undefined[-1] = 0.0
        for member in members:
            member.check_defined(undefined[:-1])


@kernel
def _trip(undefined: Array) -> None:
    if undefined[-1]:
        raise ValueError


@inlined
def _leave(outcome: Outcome, i: int) -> None:
    cost, terminated, terminates = outcome
    cost[i], terminated[i] = 1.0, terminated[i] | terminates


@kernel
def _mark_ends(
    margin: Margin, path: Array, work: Array, ends: Array, outcome: Outcome, undefined: Array
) -> None:
    """Write the margins at the step's end."""
    x = path[len(path) - 1]
    each_part(margin, x, work, ends, x.shape[1])
    for part in range(len(ends)):
        for i in range(x.shape[1]):
            if ends[part, i] < 0.0:
                _leave(outcome, i)
                if ends[part, i] == -math.inf:
                    undefined[len(x)] = 1.0
                    for r in range(len(x)):
                        undefined[r] = x[r, i]


@kernel
def _mark_jumps(lines: Lines, step: Step, outcome: Outcome) -> None:
    for i in range(step.start.shape[1]):
        if outcome[0][i] == 0.0 and least_on_line(lines, step.start, step.path[0], i, 0.0) < 0.0:
            _leave(outcome, i)


@kernel
def _walk(problem: Problem, step: Step, walk: _Walk, level: int, count: int) -> None:
    """Fill in a level's states and margins from its first state."""
    plant, margin, _, (spans, matrices, parameters) = problem
    states, pieces = walk.states[level], len(walk.margins) - 1
    human, machine = walk.inputs[0, : len(step.human)], walk.inputs[1, : len(step.machine)]
    disturbance = walk.inputs[2, : len(step.disturbance)]
    run = 1 if plant.address == 0 else pieces  # a linear plant takes a piece a call
    fine = PlantModel(
        matrices[level], plant.address, parameters[level], run * spans[level], plant.low, plant.high
    )
    for k in range(0, pieces, run):
        advance(fine, states[k], human, machine, disturbance, states[k + 1 : k + 1 + run], count)
    for k in range(pieces + 1):
        each_part(margin, states[k], walk.work, walk.margins[k], count)


@kernel
def _judge(slopes: Slopes, walk: _Walk, level: int, j: int, at: Array) -> float:
    """Mark column j's doubtful pieces. Returns 0, or a margin below 0 and its state in `at`."""
    states, margins, doubtful = walk.states[level], walk.margins, walk.doubtful[level]
    for k in range(len(doubtful)):
        doubtful[k, j] = 0.0
    for part in range(margins.shape[1]):
        change = 0.0
        for k in range(len(margins)):
            if margins[k, part, j] < 0.0:
                for r in range(len(at)):
                    at[r] = states[k, r, j]
                return margins[k, part, j]
            change = max(change, abs(margins[k, part, j] - margins[max(k - 1, 0), part, j]))
        for k in range(len(doubtful)):
            # Along a wall the margin shows no change, however fast another wall comes up.
            length = -slopes.thinnest[part] / 2
            for r in range(len(at) if math.isfinite(length) else 0):
                length += slopes.most[part, r] * abs(states[k + 1, r, j] - states[k, r, j])
            if margins[k, part, j] + margins[k + 1, part, j] < max(2.0 * change, length):
                doubtful[k, j] = 1.0
    return 0.0


@inlined
def _is_clear(slopes: Slopes, box: Array, ends: Array, i: int) -> bool:
    """Whether no part can be below 0 anywhere in the box, even at twice its known slope."""
    for part in range(len(ends)):
        change = 0.0
        for r in range(box.shape[1]):
            if slopes.most[part, r] > 0.0:
                change += slopes.most[part, r] * (box[1, r, i] - box[0, r, i])
        if not (slopes.even[part] and ends[part, i] >= 2.0 * change):
            return False
    return True


@kernel
def _search(
    problem: Problem, step: Step, walks: tuple[_Walk, _Walk], j: int, cursors: Array, at: Array
) -> float:
    """`_judge` for column j of the first level, and depth first for each doubtful piece."""
    whole, fine = walks
    least, pieces = _judge(problem[2], whole, np.int64(0), j, at), fine.doubtful.shape[1]
    level = cursors[0] = 0  # a cursor holds the piece that its level goes on from
    while level >= 0 and least == 0.0:
        walk, column, k = whole if level == 0 else fine, j if level == 0 else 0, cursors[level]
        while k < pieces and walk.doubtful[level, k, column] == 0.0:
            k += 1
        if k == pieces or level == _LEVELS - 1:
            level -= 1
            continue
        for r in range(len(at)):
            fine.states[level + 1, 0, r, 0] = walk.states[level, k, r, column]
        for kind in range(3):
            for r in range(fine.inputs.shape[1]):
                fine.inputs[kind, r, 0] = whole.inputs[kind, r, j]
        cursors[level], cursors[level + 1], level = k + 1, 0, level + 1
        _walk(problem, step, fine, level, np.int64(1))
        least = _judge(problem[2], fine, level, np.int64(0), at)
    return least


@kernel
def _mark_exits(
    problem: Problem,
    step: Step,
    box: Array,
    ends: Array,
    walks: tuple[_Walk, _Walk],
    places: tuple[Array, Array, Array],
    outcome: Outcome,
    undefined: Array,
) -> None:
    whole, cost, (chosen, cursors, at) = walks[0], outcome[0], places
    count: Any = np.int64(0)
    for i in range(len(cost)):
        if cost[i] == 0.0 and not _is_clear(problem[2], box, ends, i):
            for r in range(len(step.start)):
                whole.states[0, 0, r, count] = step.start[r, i]
            for kind, rows in enumerate((step.human, step.machine, step.disturbance)):
                for r in range(len(rows)):
                    whole.inputs[kind, r, count] = rows[r, i]
            chosen[count], count = i, count + 1
        if count == len(chosen) or (count > 0 and i == len(cost) - 1):
            _walk(problem, step, whole, np.int64(0), count)
            for j in range(count):
                least = _search(problem, step, walks, j, cursors, at)
                if least < 0.0:
                    _leave(outcome, chosen[j])
                for r in range(len(at) if least == -math.inf else 0):
                    undefined[r], undefined[len(at)] = at[r], 1.0
            count = 0
