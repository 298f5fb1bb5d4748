"""The test of an input: one step with it, then the backup until the plant is as good as at rest.

Each part of the margin is counted in a unit of its own, an eighth of a fast step, and is lowered by
its worst case over the tube and over where obstacles may have gone. An input passes if no part
falls below 1. The backup itself may go down to `LEAST`, and the rest covers what is not followed:
the motion after the last step, and the error of the curve between samples.

A plant's delay, sensor error and gain error widen the tube further, by its `Spread`.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.margin import Margin, lower_each_part
from hitl_gym.safety.stopping.flow import (
    CHANGE,
    ERROR,
    FIRST,
    LAST,
    PROBE,
    STATE,
    WIDTH,
    WORK,
    Columns,
    embedded,
    internal,
    interpolate,
    move,
)
from hitl_gym.safety.stopping.law import BRAKING, Spare, feedback
from hitl_gym.safety.stopping.paths import PIECES, Loop, speed_of
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

LEAST = 0.5
DIP = 0.4  # how much lower the bound between samples may be
FREE_SLIP = 0.5  # is part of every inset, so that a plant at a wall can still turn on the spot
NEAR = 128.0  # the margin up to which `Test.slopes` hold
BINS, BINS_AN_OCTAVE, SLOWEST = 96, 3, 2.0**-24  # of speeds
# How far a part may still fall when a rollout ends: for a test, and for the slopes of several.
_TAIL, _ROUGH_TAIL = 0.15, 2.0
_CLEAR, _HOPELESS = 8.0, 200.0
FADED = 0.4  # the most that the errors of the regulated states may cost a part for good

# Rows of `Columns.margins`.
NOW, BEFORE, LOWEST, _TRAVEL, _INSET, _FADING, _EXCUSED, _OTHER = range(8)
SCALE, SLIP, CREEP = range(3)  # rows of `Test.parts`
CARRIED, TURNED, SLIPPED = range(3)  # of `Spread.matrices`
FADE, COURSE, WIDEST, FASTEST_GROWTH, AWAY = range(5)  # rows of `Spread.states`
SLOPES, CONTACT = range(2)  # of `Spread.tables`
FLOOR, CREDIT, WAIT = range(3)  # rows of `Spread.parts`
STEEPEST, STATE_SLIP = range(2)  # rows of `Test.states`
INDEX, PAIR, DOWN, UP, LOW, HIGH = range(6)  # columns of `Obstacles.table`


class Obstacles(NamedTuple):
    """In k steps a state moves by k·`DOWN` to k·`UP`, and it stays within `LOW` and `HIGH`.

    Its worst value is first taken to be the nearest to its `PAIR`, which is exact for a disc. With
    `searches` it is then looked for, and `lead` more steps are allowed for.
    """

    table: Array
    searches: int = 0
    lead: int = 0


class Spread(NamedTuple):
    """How far errors take the real plant from a rollout, whose start is known to within e (n,):

        w₀ = CARRIED·e,    w⁺ = FADE·w + SLIPPED·|Δx| + TURNED·e·max(COURSE·|Δx|).

    So a wrong gain costs in proportion to the motion, and a wrong heading to the way covered. It
    was measured up to the `WIDEST` e, and has no rows for an ideal plant.

    A part with a `FLOOR` excuses a plant that stands still, wherever the plant and the obstacles
    are. It is then read twice more, with NaN for the plant's own states: at a `CONTACT`, where only
    the errors of the regulated states count, and with the obstacles `AWAY`. Obstacles come `WAIT`
    closer while the former errors fade by a factor of e.
    """

    matrices: Array = np.zeros((0, 0, 0))
    states: Array = np.zeros((0, 0))
    tables: Array = np.zeros((0, 0, 0))  # (2, parts, n)
    parts: Array = np.zeros((0, 0))


class Test(NamedTuple):
    """The real plant is within tube[age] + slip·distance of a rollout, the distance being the sum
    of its speeds so far. That costs each part insets[age], and any slip past `FREE_SLIP`."""

    loop: Loop
    margin: Margin
    obstacles: Obstacles
    parts: Array
    states: Array
    slopes: Array  # (parts, n): Lipschitz constants
    tube: Array  # (ages, n)
    insets: Array  # (ages, parts)
    drops: Array  # (BINS, parts): the most that each part can still fall, by the backup's speed
    steps: int  # the most that a recovery may take
    fastest: float  # the greatest speed at which all this was measured
    spread: Spread


class Request(NamedTuple):
    """What all rollouts from one state share."""

    spare: Spare
    # (4, 2n): that state and its error; the states and widths after the last and the best trial's
    # step; and the first width and its growth along the way.
    vectors: Array
    opening: Array  # (2, parts): its margins, and how much of them its error has taken

    @classmethod
    def of(cls, spare: Spare) -> "Request":
        states, margins = spare.columns.states, spare.columns.margins
        return cls(spare, np.zeros((4, 2 * states.shape[1])), np.zeros((2, margins.shape[1] - 1)))


ORIGIN, AFTER, KEPT, GROWTH = range(4)


@embedded
def _read(test: Test, columns: Columns, count: int, row: int) -> None:
    """Write the margins of the states in `PROBE` to a row, in their units."""
    out, parts = columns.margins[row], len(test.slopes)
    for i in range(count):
        for j in range(parts):
            out[j, i] = math.inf
    path = columns.states[PROBE : PROBE + 1]
    lower_each_part(test.margin, path, columns.states[WORK], out, count)
    for i in range(count):
        for j in range(parts):
            out[j, i] = clamp(out[j, i] * test.parts[SCALE, j], -1e30, 1e30)


@embedded
def _reach(table: Array, k: int, origin: Array, steps: int) -> tuple[float, float]:
    start, error = origin[int(table[k, INDEX])], origin[len(origin) // 2 + int(table[k, INDEX])]
    low, high = start - error + steps * table[k, DOWN], start + error + steps * table[k, UP]
    return max(low, min(table[k, LOW], start)), min(high, max(table[k, HIGH], start))


@embedded
def _search(test: Test, request: Request, j: int, steps: int) -> float:
    """A lower bound on part `j` wherever the obstacles are, from the state in the spare `PROBE`.

    A convex part lies above each of its tangents. Polyak's steps lead to where the tangent is
    tight, and to the branch of a max() that is active in the worst case.
    """
    table, columns, origin = test.obstacles.table, request.spare.columns, request.vectors[ORIGIN]
    x, out, bound = columns.states[PROBE], columns.margins[NOW], -1e30
    for _ in range(test.obstacles.searches):
        for k in range(len(table)):
            for r in range(len(x)):
                x[r, k + 1] = x[r, 0]
            x[int(table[k, INDEX]), k + 1] += 1e-3 * min(table[k, UP] - table[k, DOWN], 1.0)
        _read(test, columns, len(table) + 1, NOW)
        value = tangent = out[j, 0]
        square = 0.0
        for k in range(len(table)):
            r, (low, high) = int(table[k, INDEX]), _reach(table, k, origin, steps)
            slope = (out[j, k + 1] - value) / max(x[r, k + 1] - x[r, 0], 1e-300)
            room = (low if slope > 0.0 else high) - x[r, 0]
            tangent += slope * room
            out[j, k + 1] = slope if room != 0.0 else 0.0
            square += out[j, k + 1] ** 2
        bound = max(bound, tangent)
        if bound > min(value - 0.05, _CLEAR):
            break
        for k in range(len(table)):
            r, (low, high) = int(table[k, INDEX]), _reach(table, k, origin, steps)
            fall = value - max(bound, min(value, 0.0) - _CLEAR)
            x[r, 0] = clamp(x[r, 0] - fall * out[j, k + 1] / square, low, high)
    return bound


@inlined
def measure(test: Test, origin: Array, columns: Columns, count: int, steps: int) -> None:
    """Write the margins `NOW` of the columns' states, with obstacles as near as in `steps`."""
    x, probe, table = columns.states[STATE], columns.states[PROBE], test.obstacles.table
    for i in range(count):
        for r in range(len(x)):
            probe[r, i] = x[r, i]
    for k in range(len(table)):
        low, high = _reach(table, k, origin, steps)
        for i in range(count):
            probe[int(table[k, INDEX]), i] = clamp(x[int(table[k, PAIR]), i], low, high)
    _read(test, columns, count, NOW)


@kernel
def search_obstacles(
    test: Test, request: Request, columns: Columns, count: int, steps: int
) -> None:
    """After `measure`, lower the margins to their bounds for wherever the obstacles may be."""
    probe, table, doubt = columns.states[PROBE], test.obstacles.table, 0.0
    for k in range(len(table)):  # their errors, in steps
        error = request.vectors[ORIGIN, len(probe) + int(table[k, INDEX])]
        doubt = max(doubt, 2.0 * error / max(table[k, UP] - table[k, DOWN], 1e-100))
    for j in range(len(test.slopes) if test.obstacles.searches else 0):
        for i in range(count if test.parts[CREEP, j] > 0.0 else 0):
            bound = columns.margins[NOW, j, i] - (steps + doubt) * test.parts[CREEP, j]
            if bound < NEAR:
                for r in range(len(probe)):
                    request.spare.columns.states[PROBE, r, 0] = probe[r, i]
                bound = max(bound, _search(test, request, j, steps))
            columns.margins[NOW, j, i] = bound


@internal
def widen(spread: Spread, growth: Array, states: Array, count: int, fades: bool) -> None:
    """Move the columns' widths on by their last piece. They fade once in a step."""
    for i in range(count):
        way = speed_of(spread.states[COURSE], states, i)
        for r in range(len(growth)):
            width = states[WIDTH, r, i] * (spread.states[FADE, r] if fades else 1.0)
            for c in range(len(growth)):
                width += spread.matrices[SLIPPED, r, c] * abs(states[CHANGE, c, i])
            states[WIDTH, r, i] = width + growth[r] * way


@internal
def allow_for_errors(test: Test, first: Array, columns: Columns, count: int) -> None:
    """Lower the margins `NOW` by their worst case over the widths, which began as `first`."""
    spread, states, margins = test.spread, columns.states, columns.margins
    for j in range(len(test.slopes)):
        slopes, contact, floor = spread.tables[SLOPES, j], spread.tables[CONTACT, j], 0.0
        for i in range(count):
            fading = lasting = opening = 0.0
            for r in range(len(slopes)):
                if math.isnan(contact[r]):
                    fading += slopes[r] * states[WIDTH, r, i]
                elif slopes[r] > 0.0:
                    lasting += slopes[r] * states[WIDTH, r, i]
                    opening += slopes[r] * first[r]
            margins[_INSET, j, i] = inset = fading + max(lasting - FREE_SLIP, opening)
            margins[_FADING, j, i], margins[_EXCUSED, j, i] = fading, math.inf
            margins[NOW, j, i] -= inset
            if margins[NOW, j, i] < spread.parts[FLOOR, j]:
                floor = spread.parts[FLOOR, j]
        for side in range(2 if floor > 0.0 else 0):
            given = spread.states[AWAY] if side else contact
            for r in range(len(given)):
                for i in range(count):
                    states[PROBE, r, i] = states[STATE, r, i] if math.isnan(given[r]) else given[r]
            _read(test, columns, count, _OTHER)
            for i in range(count):
                inset = margins[_FADING, j, i] - spread.parts[CREDIT, j]
                value = margins[_OTHER, j, i] - (margins[_INSET, j, i] if side else inset)
                margins[_EXCUSED, j, i] = value = min(margins[_EXCUSED, j, i], value)
                if side:
                    margins[NOW, j, i] = max(margins[NOW, j, i], value)


@embedded
def _bound_between(test: Test, columns: Columns, i: int) -> int:
    """Lower `LOWEST` by Lipschitz's bound on the last piece, as if each part were linear along it.

    Returns into how many pieces it has to be cut to confirm that, or 0.
    """
    states, margins, most, pieces = columns.states, columns.margins, 0.0, 0
    for r in range(states.shape[1]):
        first, last = states[FIRST, r, i], states[LAST, r, i]
        pace = max(abs(first), abs(last), abs(3.0 * states[CHANGE, r, i] - first - last))
        states[ERROR, r, i], most = pace, most + pace * test.states[STEEPEST, r]
    for j in range(len(test.slopes)):
        a, b = min(margins[BEFORE, j, i], NEAR), min(margins[NOW, j, i], NEAR)
        margins[_TRAVEL, j, i] = travel = 0.0
        if a + b - most >= 2.0 * (1.0 - DIP):
            continue
        for r in range(states.shape[1]):
            travel += test.slopes[j, r] * states[ERROR, r, i]
        bound = (a + b - travel) / 2
        if bound < 1.0 - DIP and not (test.obstacles.searches and test.parts[CREEP, j] > 0.0):
            bound = min(a, b) + (abs(a - b) - travel) / (2 * PIECES)
            needed = travel / (2.0 * max(min(a, b) - 1.0 + DIP, 1e-9))
            margins[_TRAVEL, j, i], pieces = travel, max(pieces, int(min(needed + 2.0, PIECES)))
        if bound < 1.0 - DIP:
            margins[LOWEST, j, i] = min(margins[LOWEST, j, i], bound + DIP)
    return pieces


@embedded
def _look_between(
    test: Test, request: Request, columns: Columns, pieces: int, age: int, distance: float
) -> None:
    """Lower column 0's `LOWEST` by the margins at the cuts, and by the bound between those."""
    spare, margins = request.spare.columns, columns.margins
    insets = test.insets[min(age, len(test.insets) - 1)]
    while pieces:
        interpolate(test.loop.flow, columns.states, spare.states[STATE], pieces)
        measure(test, request.vectors[ORIGIN], spare, pieces - 1, age + 1)
        if len(test.spread.states):
            for r in range(spare.states.shape[1]):
                for k in range(pieces - 1):
                    spare.states[WIDTH, r, k] = columns.states[WIDTH, r, 0]
            allow_for_errors(test, request.vectors[GROWTH], spare, pieces - 1)
        again = 0
        for j in range(len(insets)):
            if margins[_TRAVEL, j, 0] == 0.0:
                continue
            inset = insets[j] + max(distance * test.parts[SLIP, j] - FREE_SLIP, 0.0)
            a, bound = min(margins[BEFORE, j, 0], NEAR), math.inf
            for k in range(pieces):
                b = spare.margins[NOW, j, k] - inset if k < pieces - 1 else margins[NOW, j, 0]
                margins[LOWEST, j, 0] = min(margins[LOWEST, j, 0], b)
                a, bound = min(b, NEAR), min(bound, a + min(b, NEAR))
            bound = (bound - margins[_TRAVEL, j, 0] / pieces) / 2 + DIP
            if bound < 1.0 and pieces < PIECES:
                again = PIECES
            elif bound < 1.0:
                margins[LOWEST, j, 0] = min(margins[LOWEST, j, 0], bound)
        pieces = again


@embedded
def _is_settled(
    test: Test, margins: Array, count: int, age: int, speed: float, share: float
) -> bool:
    """Whether no part can fall to a new low by more than a `share` of its distance from 1."""
    place = BINS_AN_OCTAVE * math.log2(max(speed, SLOWEST) / SLOWEST)
    drops, last = test.drops[min(int(place), BINS - 1)], len(test.insets) - 1
    tail = _TAIL if count == 1 else _ROUGH_TAIL
    for i in range(count):
        for j in range(len(drops)):
            end = margins[NOW, j, i] + test.insets[min(age, last), j] - test.insets[last, j]
            allowed = tail + max(share * (end - 1.0), 0.25 * (1.0 - end))
            drop = drops[j]
            if margins[_FADING, j, i] > FADED:
                drop += test.spread.parts[WAIT, j] * math.log(margins[_FADING, j, i] / FADED)
                if end - drop < 1.0 <= end:  # however little is left to wait
                    return False
            if drop > allowed and end - drop < margins[LOWEST, j, i]:
                return False
    for i in range(count):
        for j in range(len(drops)):
            end = margins[NOW, j, i] + test.insets[min(age, last), j] - test.insets[last, j]
            margins[LOWEST, j, i] = min(margins[LOWEST, j, i], end)
    return True


@internal
def roll_out(
    test: Test, request: Request, columns: Columns, count: int, share: float, floor: float
) -> float:
    """From the origin, under the columns' inputs at first, write each part's `LOWEST` margin.

    A last part is 1 or more if the plant came to rest. A `share` of 1 tells only which parts pass,
    and a smaller one their values too. A rollout ends far below `floor`. One column is a whole
    test; several give slopes. Returns the speed of the first step.
    """
    (flow, law, weights), states, margins = test.loop, columns.states, columns.margins
    parts, distance, first, worst, settled = len(test.slopes), 0.0, 0.0, math.inf, False
    between = flow.continuous or test.margin.address != 0  # a discrete plant's line meets obstacles
    n, growth = len(weights), request.vectors[GROWTH]
    for i in range(count):
        for r in range(n):
            states[STATE, r, i], states[WIDTH, r, i] = request.vectors[ORIGIN, r], growth[r]
        for j in range(parts):
            margins[NOW, j, i] = opening = request.opening[0, j]
            margins[LOWEST, j, i] = opening if opening < 0.0 and not flow.continuous else 1e30
    for step in range(test.steps):
        if step:
            feedback(flow, law, columns, request.spare, count, np.int64(BRAKING))
        speed, insets = 0.0, test.insets[min(step + 1, len(test.insets) - 1)]
        for piece in range(flow.pieces):
            move(flow, columns, count, 0.0)
            pace, pieces = 0.0, 0
            for i in range(count):
                pace = max(pace, speed_of(weights, states, i))
                for j in range(parts):
                    margins[BEFORE, j, i] = margins[NOW, j, i]
            speed, distance = speed + pace, distance + min(pace, 1e6)
            ahead = step + 2 + test.obstacles.lead
            measure(test, request.vectors[ORIGIN], columns, count, ahead)
            if test.obstacles.searches:
                search_obstacles(test, request, columns, count, ahead)
            if len(test.spread.states):
                widen(test.spread, growth[n:], states, count, piece == 0)
                allow_for_errors(test, growth, columns, count)
            for i in range(count):
                for j in range(parts):
                    slip = max(distance * test.parts[SLIP, j] - FREE_SLIP, 0.0)
                    margins[NOW, j, i] -= insets[j] + slip
                    margins[LOWEST, j, i] = min(margins[LOWEST, j, i], margins[NOW, j, i])
                    worst = min(worst, margins[LOWEST, j, i])
                pieces = _bound_between(test, columns, i) if between else 0
            if pieces and count == 1 and worst >= LEAST:
                _look_between(test, request, columns, pieces, step + 1, distance)
        if step == 0:
            first = speed
            for r in range(n):
                request.vectors[AFTER, r] = states[STATE, r, 0]
                request.vectors[AFTER, n + r] = states[WIDTH, r, 0]
        elif speed > test.fastest:
            break
        elif worst < floor - _HOPELESS or _is_settled(test, margins, count, step + 1, speed, share):
            settled = True
            break
    for i in range(count):
        margins[LOWEST, parts, i] = 1e30 if settled else -1.0
    return first
