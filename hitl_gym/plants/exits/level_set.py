"""Whether a continuous plant left a set between two samples, where only its margin is known.

The step is cut into pieces. The margin is taken to change over a piece by at most twice the most
that it is seen to over any of them. A piece in which it could then reach 0 is cut up in turn.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.base import Plant
from hitl_gym.plants.exits.screening import Step
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.plants.margin import Margin, lower_to_margin
from hitl_gym.plants.sampling import sampled
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import Stage, inlined, kernel, stage

_PIECES, _MOST_PIECES = 16, 256
_LEVELS = 4  # of cutting, so that the shortest piece is at most 1/65,536 of a step


class _Walk(NamedTuple):
    """Scratch for some copies: the states and margins at the ends of each level's pieces."""

    states: Array  # (levels, pieces + 1, n, copies)
    margins: Array  # (levels, pieces + 1, copies)
    work: Array  # (2, n, copies)

    @classmethod
    def of(cls, levels: int, pieces: int, n: int, copies: int) -> "_Walk":
        shapes = ((levels, pieces + 1, n), (levels, pieces + 1), (2, n))
        return cls(*(np.zeros((*shape, copies)) for shape in shapes))


def bind_exits(
    plant: Plant, margin: Margin, step: Step, outcome: tuple[Array, Array, bool]
) -> Stage:
    """The stage that adds such exits to `outcome`: cost, terminated, and whether they terminate."""
    (n, size), linear = step.start.shape, plant.linear
    rates = None if linear is None else linear.rates
    # Two pieces for each radian of the fastest oscillation, or for each of the plant's substeps.
    turns = plant.substeps if rates is None else np.linalg.eigvals(rates[:, :n]).imag * plant.dt
    pieces = int(np.clip(2 * np.max(turns), _PIECES, _MOST_PIECES))
    spans = plant.dt / float(pieces) ** np.arange(1, _LEVELS + 1)
    matrices = np.array([np.zeros((0, 0)) if rates is None else sampled(rates, h) for h in spans])
    cuts = (spans, matrices, np.outer([-np.inf, np.inf], np.ones(n)))
    one = (*(np.zeros((len(rows), 1)) for rows in step[1:4]), np.zeros(_LEVELS, np.int64))
    walks = (_Walk.of(1, pieces, n, size), _Walk.of(_LEVELS, pieces, n, 1))
    return stage(_mark_exits, (plant.model, margin, cuts), step, walks, one, outcome)


Problem = tuple[PlantModel, Margin, tuple[Array, Array, Array]]


@kernel
def _walk(problem: Problem, inputs: tuple[Array, Array, Array], walk: _Walk, level: int) -> None:
    """Fill in a level's states and margins from its first state."""
    plant, margin, (spans, matrices, unlimited) = problem
    states, margins, seen = walk.states[level], walk.margins[level], walk.work[:1]
    pieces, count = len(states) - 1, states.shape[2]
    # A linear plant takes a piece a call, and its limits clip what is seen but not its flow.
    run, low, high = pieces, plant.low, plant.high
    if plant.address == 0:
        run, low, high = 1, unlimited[0], unlimited[1]
    fine = PlantModel(
        matrices[level], plant.address, plant.parameters, run * spans[level], low, high
    )
    for k in range(0, pieces, run):
        advance(
            fine, states[k], inputs[0], inputs[1], inputs[2], states[k + 1 : k + 1 + run], count
        )
    for k in range(pieces + 1):
        for r in range(states.shape[1]):
            for i in range(count):
                seen[0, r, i] = clamp(states[k, r, i], plant.low[r], plant.high[r])
        for i in range(count):
            margins[k, i] = math.inf
        lower_to_margin(margin, seen, walk.work[1], margins[k], count)


@inlined
def _doubtful(margins: Array, first: int) -> int:
    """The next piece from `first` on that may leave: −1 if one does, and `pieces` if none may."""
    pieces, change = len(margins) - 1, 0.0
    for k in range(pieces):
        if margins[k] < 0.0:
            return -1
        change = max(change, abs(margins[k + 1] - margins[k]))
    for k in range(first, pieces):
        if margins[k] + margins[k + 1] < 2.0 * change:
            return k
    return pieces


@kernel
def _mark_exits(
    problem: Problem,
    step: Step,
    walks: tuple[_Walk, _Walk],
    one: tuple[Array, Array, Array, Array],
    outcome: tuple[Array, Array, bool],
) -> None:
    (whole, fine), (cost, terminated, terminates) = walks, outcome
    inputs, own, cursors = (step.human, step.machine, step.disturbance), one[:3], one[3]
    pieces, n = whole.states.shape[1] - 1, len(step.start)
    for r in range(n):
        for i in range(len(cost)):
            whole.states[0, 0, r, i] = step.start[r, i]
    _walk(problem, inputs, whole, np.int64(0))
    for i in range(len(cost)):
        if cost[i] > 0.0 or _doubtful(whole.margins[0, :, i], 0) == pieces:
            continue
        for kind in range(3):
            for r in range(len(own[kind])):
                own[kind][r, 0] = inputs[kind][r, i]
        for k in range(pieces + 1):
            fine.margins[0, k, 0] = whole.margins[0, k, i]
            for r in range(n):
                fine.states[0, k, r, 0] = whole.states[0, k, r, i]
        level = cursors[0] = 0
        while level >= 0:  # depth first; a cursor holds the piece that its level goes on from
            k = _doubtful(fine.margins[level, :, 0], cursors[level])
            if k < 0:
                cost[i], terminated[i] = 1.0, terminated[i] | terminates
                break
            if k == pieces or level == _LEVELS - 1:
                level -= 1
                continue
            for r in range(n):
                fine.states[level + 1, 0, r, 0] = fine.states[level, k, r, 0]
            cursors[level], cursors[level + 1], level = k + 1, 0, level + 1
            _walk(problem, own, fine, level)
