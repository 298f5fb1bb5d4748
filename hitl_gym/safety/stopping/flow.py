"""The plant's motion as a rollout follows it: in few Runge-Kutta steps, with a curve between them.

A plant's own substeps are made for any input and state, and cost several times as much. They are
taken only where a single step would be wrong, as at a stop or under dry friction.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from hitl_gym.plants.integrator import PlantModel, advance, rate
from hitl_gym.safety.problem import SafetyProblem
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import OPTIONS, kernel

# Rows of `Columns.states`. The last piece went from START by CHANGE, at first with the slope FIRST
# and at last with LAST, both for the whole piece. WIDTH is what the plant's stated errors add to
# the tube, and FLARE its growth along the way. After PATH come the plant's own substeps.
STATE, START, CHANGE, PROBE, WORK, ERROR, FIRST, _SECOND, _THIRD, LAST = range(10)
WIDTH, FLARE, PATH = range(10, 13)
_MARGIN_ROWS = 8


def embedded(function: Callable[..., Any]) -> Any:
    """Part of its caller's text. A call would copy its tables' addresses, and compiling it apart
    would optimise all that it calls once more.

    Each mention of a large tuple compiles to a copy of it, so kernels name its fields only once.
    """
    return numba.njit(inline="always", **OPTIONS)(function)


class Flow(NamedTuple):
    """A step is `pieces` steps of `plant`, each of which is `substeps` of the plant's own."""

    plant: PlantModel
    pieces: int
    substeps: int
    smooth: bool  # whether a Runge-Kutta step of its rate is tried first
    continuous: bool
    humans: int
    machines: int
    tolerance: Array  # (n,): the most that the slopes of such a step may bend
    centres: Array  # (n,): of the angles, and NaN for other states

    @classmethod
    def of(cls, problem: SafetyProblem, centres: Array, pieces: int, tolerance: Array) -> "Flow":
        plant, (model, pieces) = problem.plant, problem.in_parts(pieces)
        # With one type for all plants, the kernels are compiled once.
        model = model._replace(
            matrix=np.array(model.matrix, order="C"),
            address=model.address or np.uint64(0),
            parameters=np.array(model.parameters),
        )
        kind = (plant.continuous and plant.linear is None, plant.continuous)
        sizes = (pieces, math.ceil(plant.substeps / pieces), *kind, plant.n_human, plant.n_machine)
        return cls._make([model, *sizes, tolerance, centres])


class Columns(NamedTuple):
    """Scratch for paths that are followed side by side."""

    states: Array  # (rows, n, columns)
    inputs: Array  # (inputs, columns): the human's, the machine's and the disturbances
    margins: Array  # (rows, parts + 1, columns)

    @classmethod
    def of(cls, flow: Flow, inputs: Array, parts: int, width: int) -> "Columns":
        return cls(
            np.zeros((PATH + flow.substeps, len(flow.centres), width)),
            np.repeat(inputs[:, None], width, axis=1),
            np.zeros((_MARGIN_ROWS, parts + 1, width)),
        )


@embedded
def write_rate(flow: Flow, x: Array, inputs: Array, out: Array, count: int) -> None:
    a, b = flow.humans, flow.humans + flow.machines
    rate(flow.plant, x, inputs[:a], inputs[a:b], inputs[b:], out, count)


@embedded
def _runge_kutta(flow: Flow, columns: Columns, count: int, h: float) -> bool:
    """Write the change over `h` seconds and its slopes. Returns whether they bend little enough."""
    states, low, high, resolved = columns.states, flow.plant.low, flow.plant.high, True
    x, probe = states[START], states[PROBE]
    for stage in range(4):
        slope, lead = states[FIRST + stage], h if stage == 2 else 0.5 * h
        write_rate(flow, probe if stage else x, columns.inputs, slope, count)
        for i in range(count if stage < 3 else 0):
            for r in range(len(x)):
                probe[r, i] = clamp(x[r, i] + lead * slope[r, i], low[r], high[r])
    for i in range(count):
        for r in range(len(x)):
            a, b = h * states[FIRST, r, i], h * states[_SECOND, r, i]
            c, d = h * states[_THIRD, r, i], h * states[LAST, r, i]
            resolved &= not abs(a - 2.0 * c + d) > flow.tolerance[r]
            end = clamp(x[r, i] + (a + 2.0 * (b + c) + d) * (1 / 6), low[r], high[r])
            if end == low[r] or end == high[r]:
                a = d = end - x[r, i]
            states[STATE, r, i], states[FIRST, r, i], states[LAST, r, i] = end, a, d
    return resolved


@kernel
def move(flow: Flow, columns: Columns, count: int, stride: float) -> None:
    """Move the columns on by one piece, or by a rough `stride` of seconds if that is not 0."""
    (states, inputs, _), centres, n = columns, flow.centres, len(flow.centres)
    for i in range(count):
        for r in range(n):
            states[START, r, i] = states[STATE, r, i]
    h = stride if stride > 0.0 else flow.plant.dt
    done = flow.smooth and (_runge_kutta(flow, columns, count, h) or stride > 0.0)
    if not done:
        a, b, last = flow.humans, flow.humans + flow.machines, PATH + flow.substeps - 1
        path = states[PATH : last + 1]
        advance(flow.plant, states[START], inputs[:a], inputs[a:b], inputs[b:], path, count)
        for i in range(count):
            for r in range(n):
                states[STATE, r, i] = states[last, r, i]
    for i in range(count):
        for r in range(n):
            change = states[STATE, r, i] - states[START, r, i]
            if not math.isnan(centres[r]):
                change = change if flow.continuous else wrap_one(change, 0.0)
                states[STATE, r, i] = wrap_one(states[STATE, r, i], centres[r])
            states[CHANGE, r, i] = change
            if not done:
                first = states[FIRST, r, i] if flow.smooth else change
                states[FIRST, r, i], states[LAST, r, i] = first, 2.0 * change - first


@kernel
def interpolate(flow: Flow, states: Array, cuts: Array, pieces: int) -> None:
    """Write the states that cut column 0's last piece into so many, on Hermite's cubic."""
    centres, low, high = flow.centres, flow.plant.low, flow.plant.high
    for r in range(len(centres)):
        first, last, change = states[FIRST, r, 0], states[LAST, r, 0], states[CHANGE, r, 0]
        square, cube = 3.0 * change - 2.0 * first - last, first + last - 2.0 * change
        for k in range(pieces - 1):
            t = (k + 1) / pieces
            x = states[START, r, 0] + t * (first + t * (square + t * cube))
            x, cuts[WIDTH, r, k] = clamp(x, low[r], high[r]), states[WIDTH, r, 0]
            cuts[STATE, r, k] = x if math.isnan(centres[r]) else wrap_one(x, centres[r])
