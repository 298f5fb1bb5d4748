"""The test of an input: one step with it, then the backup until the plant is as good as at rest.

Each part of the margin is counted in a unit of its own, an eighth of a fast step, and is lowered by
its worst case over the tube and over where obstacles may have gone. An input passes if no part
falls below 1. The backup itself may go down to `LEAST`, and the rest covers what is not followed:
the motion after the last step, and the error of the curve between samples.

A plant's delay, sensor error and gain error widen the tube further; see `Gauge`.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.margin import Margin, lower_each_part
from hitl_gym.safety.stopping.flow import (
    CHANGE,
    ERROR,
    FIRST,
    FLARE,
    LAST,
    PROBE,
    STATE,
    WIDTH,
    WORK,
    Columns,
    Flow,
    embedded,
    interpolate,
    move,
)
from hitl_gym.safety.stopping.law import BRAKING, Spare, feedback
from hitl_gym.safety.stopping.paths import PIECES, Loop, speed_of
from hitl_gym.support.angles import wrap_one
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
SCALE, SLIP, CREEP, NORM, FLOOR, CREDIT, WAIT = range(7)  # rows of `Gauge.parts`
FADE, COURSE, SLOW, WIDEST, MOST_FLARE, AWAY, MATRICES = range(7)  # rows of `Gauge.spread`
CARRIED, TURNED, SLIPPED, CREPT = range(4)  # its matrices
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


class Gauge(NamedTuple):
    """Bounds the margin's parts wherever obstacles and errors may have taken the plant.

    The `spread` has no rows for an ideal plant. For a start that is known to within e (n,), up to
    the `WIDEST` that was measured, it widens the tube by

        w₀ = CARRIED·e,
        w⁺ = FADE·w + SLIPPED·|Δx| + CREPT·min(|Δx|, SLOW) + TURNED·e·max(COURSE·|Δx|).

    So a wrong gain costs with the motion, and a wrong heading with the way covered. What a
    `gain_error` does in the first step, whose input is not the backup's, is added to e.

    A part with a `FLOOR` excuses a plant that stands still. It is then read twice more, with NaN
    for the plant's own states: at a contact, where only the errors of the regulated states count,
    and with the obstacles `AWAY`. They come `WAIT` closer while those errors fade by a factor of e.
    """

    margin: Margin
    obstacles: Obstacles
    parts: Array
    spread: Array  # (rows, n). After the matrices come each part's slopes and its contact.
    gain_error: float


class Test(NamedTuple):
    """The real plant is within tube[age] + slip·distance of a rollout, the distance being the sum
    of its speeds so far. That costs each part insets[age], and any slip past `FREE_SLIP`."""

    loop: Loop
    gauge: Gauge
    states: Array
    slopes: Array  # (parts, n): Lipschitz constants
    tube: Array  # (ages, n)
    insets: Array  # (ages, parts)
    drops: Array  # (BINS, parts): the most that each part can still fall, by the backup's speed
    steps: int  # the most that a recovery may take
    fastest: float  # the greatest speed at which all this was measured


class Request(NamedTuple):
    """What all rollouts from one state share."""

    spare: Spare
    # (4, 2n): that state and its error; the states and widths after the last and the best trial's
    # step; and the first widths and their flare.
    vectors: Array
    opening: Array  # (2, parts): its margins, and how much of them its error has taken

    @classmethod
    def of(cls, spare: Spare) -> "Request":
        states, margins = spare.columns.states, spare.columns.margins
        return cls(spare, np.zeros((4, 2 * states.shape[1])), np.zeros((2, margins.shape[1] - 1)))


ORIGIN, AFTER, KEPT, GROWTH = range(4)


@inlined
def _read(margin: Margin, scales: Array, states: Array, out: Array, count: int) -> None:
    """Write the margins of the states in `PROBE`, in their units."""
    for i in range(count):
        for j in range(len(scales)):
            out[j, i] = math.inf
    lower_each_part(margin, states[PROBE : PROBE + 1], states[WORK], out, count)
    for i in range(count):
        for j in range(len(scales)):
            out[j, i] = clamp(out[j, i] * scales[j], -1e30, 1e30)


@inlined
def _reach(table: Array, k: int, origin: Array, steps: int) -> tuple[float, float]:
    start, error = origin[int(table[k, INDEX])], origin[len(origin) // 2 + int(table[k, INDEX])]
    low, high = start - error + steps * table[k, DOWN], start + error + steps * table[k, UP]
    return max(low, min(table[k, LOW], start)), min(high, max(table[k, HIGH], start))


@embedded
def _search(gauge: Gauge, origin: Array, spare: Columns, j: int, steps: int) -> float:
    """A lower bound on part `j` wherever the obstacles are, from the state in the spare `PROBE`.

    A convex part lies above each of its tangents. Polyak's steps lead to where the tangent is
    tight, and to the branch of a max() that is active in the worst case.
    """
    (margin, (table, searches, _), parts, _, _), (states, _, margins) = gauge, spare
    x, out, bound = states[PROBE], margins[NOW], -1e30
    for _ in range(searches):
        for k in range(len(table)):
            for r in range(len(x)):
                x[r, k + 1] = x[r, 0]
            x[int(table[k, INDEX]), k + 1] += 1e-3 * min(table[k, UP] - table[k, DOWN], 1.0)
        _read(margin, parts[SCALE], states, out, len(table) + 1)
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
def measure(gauge: Gauge, origin: Array, columns: Columns, count: int, steps: int) -> None:
    """Write the margins `NOW` of the columns' states, with obstacles as near as in `steps`."""
    (margin, (table, _, _), parts, _, _), (states, _, margins) = gauge, columns
    x, probe = states[STATE], states[PROBE]
    for i in range(count):
        for r in range(len(x)):
            probe[r, i] = x[r, i]
    for k in range(len(table)):
        low, high = _reach(table, k, origin, steps)
        for i in range(count):
            probe[int(table[k, INDEX]), i] = clamp(x[int(table[k, PAIR]), i], low, high)
    _read(margin, parts[SCALE], states, margins[NOW], count)


@kernel
def search_obstacles(
    gauge: Gauge, origin: Array, columns: Columns, spare: Columns, count: int, steps: int
) -> None:
    """After `measure`, lower the margins to their bounds for wherever the obstacles may be."""
    probe, now, tried = columns.states[PROBE], columns.margins[NOW], spare.states[PROBE]
    (table, searches, _), creep, doubt = gauge.obstacles, gauge.parts[CREEP], 0.0
    for k in range(len(table)):  # their errors, in steps
        error = origin[len(probe) + int(table[k, INDEX])]
        doubt = max(doubt, 2.0 * error / max(table[k, UP] - table[k, DOWN], 1e-100))
    for j in range(len(creep) if searches else 0):
        for i in range(count if creep[j] > 0.0 else 0):
            bound = now[j, i] - (steps + doubt) * creep[j]
            if bound < NEAR:
                for r in range(len(probe)):
                    tried[r, 0] = probe[r, i]
                bound = max(bound, _search(gauge, origin, spare, j, steps))
            now[j, i] = bound


@inlined
def carry(spread: Array, error: Array, states: Array, i: int) -> None:
    """Add to column `i`'s widths what follows from an error (n,) of its state."""
    n = len(error)
    for r in range(n):
        for c in range(n):
            states[WIDTH, r, i] += spread[MATRICES + CARRIED * n + r, c] * error[c]
            states[FLARE, r, i] += spread[MATRICES + TURNED * n + r, c] * error[c]


@kernel
def _try_gains(flow: Flow, gauge: Gauge, columns: Columns, spare: Columns, count: int) -> None:
    """Carry what wrong gains do in the coming step, which is little where a motor saturates."""
    (states, inputs, _), (tried, scaled, _), centres = columns, spare, flow.centres
    first, m, spread, share = flow.humans, flow.machines, gauge.spread, gauge.gain_error
    for i in range(count):
        for k in range(2 * m + 1):
            for r in range(len(centres)):
                tried[STATE, r, k] = states[STATE, r, i]
            for r in range(m):
                off = share * (1 - 2 * (k % 2)) if r == k // 2 else 0.0
                scaled[first + r, k] = inputs[first + r, i] * (1.0 + off)
        for _ in range(flow.pieces):
            move(flow, spare, 2 * m + 1, 0.0)
        error = tried[ERROR, :, 0]
        for r in range(len(centres)):
            error[r] = 0.0
            for k in range(0, 2 * m, 2):
                most = 0.0
                for end in (tried[STATE, r, k], tried[STATE, r, k + 1]):
                    off = end - tried[STATE, r, 2 * m]
                    most = max(most, abs(off if math.isnan(centres[r]) else wrap_one(off, 0.0)))
                error[r] += most
        carry(spread, error, states, i)


@kernel
def widen(spread: Array, states: Array, count: int, fades: bool) -> None:
    """Move the columns' widths on by their last piece. They fade once in a step."""
    n = states.shape[1]
    for i in range(count):
        way = speed_of(spread[COURSE], states, i)
        for r in range(n):
            width = states[WIDTH, r, i] * (spread[FADE, r] if fades else 1.0)
            for c in range(n):
                moved = abs(states[CHANGE, c, i])
                width += spread[MATRICES + SLIPPED * n + r, c] * moved
                width += spread[MATRICES + CREPT * n + r, c] * min(moved, spread[SLOW, c])
            states[WIDTH, r, i] = width + states[FLARE, r, i] * way


@inlined
def _cost(slopes: Array, contact: Array, norm: float, widths: Array, i: int) -> tuple[float, float]:
    """What column `i`'s widths cost a part: those of the states that an excuse reads, and the rest.

    A margin is seldom steepest along all axes at once, as a distance never is.
    """
    fading = total = square = 0.0
    for r in range(len(slopes)):
        share = slopes[r] * widths[r, i]
        if math.isnan(contact[r]):
            fading += share
        else:
            total, square = total + share, square + share * share
    return fading, min(total, norm * math.sqrt(square))


@kernel
def allow_for_errors(gauge: Gauge, vectors: Array, columns: Columns, count: int) -> None:
    """Lower the margins `NOW` by their worst case over the widths."""
    (margin, _, parts, spread, _), (states, _, margins) = gauge, columns
    tables, first = spread[MATRICES + 4 * spread.shape[1] :], vectors[GROWTH:].T
    for j in range(parts.shape[1]):
        slopes, contact, is_near = tables[2 * j], tables[2 * j + 1], False
        opening = _cost(slopes, contact, parts[NORM, j], first, 0)[1]
        for i in range(count):
            fading, lasting = _cost(slopes, contact, parts[NORM, j], states[WIDTH], i)
            margins[_INSET, j, i] = inset = fading + max(lasting - FREE_SLIP, opening)
            margins[_FADING, j, i], margins[_EXCUSED, j, i] = fading, math.inf
            margins[NOW, j, i] -= inset
            is_near |= margins[NOW, j, i] < parts[FLOOR, j]
        for side in range(2 if is_near and parts[FLOOR, j] > 0.0 else 0):
            given = spread[AWAY] if side else contact
            for r in range(len(given)):
                for i in range(count):
                    states[PROBE, r, i] = states[STATE, r, i] if math.isnan(given[r]) else given[r]
            _read(margin, parts[SCALE], states, margins[_OTHER], count)
            for i in range(count):
                inset = margins[_FADING, j, i] - parts[CREDIT, j]
                value = margins[_OTHER, j, i] - (margins[_INSET, j, i] if side else inset)
                margins[_EXCUSED, j, i] = value = min(margins[_EXCUSED, j, i], value)
                if side:
                    margins[NOW, j, i] = max(margins[NOW, j, i], value)


@inlined
def _bound_between(
    slopes: Array, steepest: Array, searched: Array, states: Array, margins: Array, i: int
) -> int:
    """Lower `LOWEST` by Lipschitz's bound on the last piece, as if each part were linear along it.

    Returns into how many pieces it has to be cut to confirm that, or 0. That is not tried for the
    parts that are `searched`.
    """
    most, pieces = 0.0, 0
    for r in range(states.shape[1]):
        first, last = states[FIRST, r, i], states[LAST, r, i]
        pace = max(abs(first), abs(last), abs(3.0 * states[CHANGE, r, i] - first - last))
        states[ERROR, r, i], most = pace, most + pace * steepest[r]
    for j in range(len(slopes)):
        a, b = min(margins[BEFORE, j, i], NEAR), min(margins[NOW, j, i], NEAR)
        margins[_TRAVEL, j, i] = travel = 0.0
        if a + b - most >= 2.0 * (1.0 - DIP):
            continue
        for r in range(states.shape[1]):
            travel += slopes[j, r] * states[ERROR, r, i]
        bound = (a + b - travel) / 2
        if bound < 1.0 - DIP and not (len(searched) and searched[j] > 0.0):
            bound = min(a, b) + (abs(a - b) - travel) / (2 * PIECES)
            needed = travel / (2.0 * max(min(a, b) - 1.0 + DIP, 1e-9))
            margins[_TRAVEL, j, i], pieces = travel, max(pieces, int(min(needed + 2.0, PIECES)))
        if bound < 1.0 - DIP:
            margins[LOWEST, j, i] = min(margins[LOWEST, j, i], bound + DIP)
    return pieces


@inlined
def _lower_at_cuts(
    insets: Array, slips: Array, margins: Array, cuts: Array, pieces: int, distance: float
) -> int:
    """Lower column 0's `LOWEST` by the margins at the `cuts`, and by the bound between those.

    Returns the pieces for a closer look, or 0.
    """
    again = 0
    for j in range(len(insets)):
        if margins[_TRAVEL, j, 0] == 0.0:
            continue
        inset = insets[j] + max(distance * slips[j] - FREE_SLIP, 0.0)
        a, bound = min(margins[BEFORE, j, 0], NEAR), math.inf
        for k in range(pieces):
            b = cuts[j, k] - inset if k < pieces - 1 else margins[NOW, j, 0]
            margins[LOWEST, j, 0] = min(margins[LOWEST, j, 0], b)
            a, bound = min(b, NEAR), min(bound, a + min(b, NEAR))
        bound = (bound - margins[_TRAVEL, j, 0] / pieces) / 2 + DIP
        if bound < 1.0 and pieces < PIECES:
            again = PIECES
        elif bound < 1.0:
            margins[LOWEST, j, 0] = min(margins[LOWEST, j, 0], bound)
    return again


@inlined
def _is_settled(
    drops: Array, waits: Array, insets: Array, last: Array, margins: Array, count: int, share: float
) -> bool:
    """Whether no part can fall to a new low by more than a `share` of its distance from 1.

    The `insets` will yet grow to the `last`.
    """
    tail = _TAIL if count == 1 else _ROUGH_TAIL
    for i in range(count):
        for j in range(len(drops)):
            end, drop = margins[NOW, j, i] + insets[j] - last[j], drops[j]
            if margins[_FADING, j, i] > FADED:
                drop += waits[j] * math.log(margins[_FADING, j, i] / FADED)
            allowed = tail + max(share * (end - 1.0), 0.25 * (1.0 - end))
            if drop > allowed and end - drop < margins[LOWEST, j, i]:
                return False
    for i in range(count):
        for j in range(len(drops)):
            end = margins[NOW, j, i] + insets[j] - last[j]
            margins[LOWEST, j, i] = min(margins[LOWEST, j, i], end)
    return True


@kernel
def roll_out(
    test: Test, request: Request, columns: Columns, count: int, share: float, floor: float
) -> float:
    """From the origin, under the columns' inputs at first, write each part's `LOWEST` margin.

    A last part is 1 or more if the plant came to rest. A `share` of 1 tells only which parts pass,
    and a smaller one their values too. A rollout ends far below `floor`. One column is a whole
    test; several give slopes. Returns the speed of the first step.
    """
    (flow, law, weights), gauge, by_state, slopes, _, by_age, drops, steps, fastest = test
    (margin, (_, searches, lead), by_part, spread, gain_error), (states, _, margins) = (
        gauge,
        columns,
    )
    (spare, vectors, opening), continuous, cuts = request, flow.continuous, request.spare.columns
    parts, distance, first, worst, settled = len(slopes), 0.0, 0.0, math.inf, False
    between = continuous or margin.address != 0  # a discrete plant's line meets obstacles
    n, origin, cut = len(weights), vectors[ORIGIN], cuts.states
    searched = by_part[CREEP, : parts if searches else 0]
    for i in range(count):
        for r in range(n):
            states[STATE, r, i], states[WIDTH, r, i] = origin[r], vectors[GROWTH, r]
            states[FLARE, r, i] = vectors[GROWTH, n + r]
        for j in range(parts):
            margins[NOW, j, i] = value = opening[0, j]
            margins[LOWEST, j, i] = value if value < 0.0 and not continuous else 1e30
    if gain_error:
        _try_gains(flow, gauge, columns, cuts, count)
    for step in range(steps):
        if step:
            feedback(flow, law, columns, spare, count, np.int64(BRAKING))
        speed, insets = 0.0, by_age[min(step + 1, len(by_age) - 1)]
        for piece in range(flow.pieces):
            move(flow, columns, count, 0.0)
            pace, pieces = 0.0, np.int64(0)
            for i in range(count):
                pace = max(pace, speed_of(weights, states, i))
                for j in range(parts):
                    margins[BEFORE, j, i] = margins[NOW, j, i]
            speed, distance = speed + pace, distance + min(pace, 1e6)
            measure(gauge, origin, columns, count, step + 2 + lead)
            if searches:
                search_obstacles(gauge, origin, columns, cuts, count, step + 2 + lead)
            if len(spread):
                widen(spread, states, count, piece == 0)
                allow_for_errors(gauge, vectors, columns, count)
            for i in range(count):
                for j in range(parts):
                    slip = max(distance * by_part[SLIP, j] - FREE_SLIP, 0.0)
                    margins[NOW, j, i] -= insets[j] + slip
                    margins[LOWEST, j, i] = min(margins[LOWEST, j, i], margins[NOW, j, i])
                    worst = min(worst, margins[LOWEST, j, i])
                if between:
                    pieces = _bound_between(
                        slopes, by_state[STEEPEST], searched, states, margins, i
                    )
            while pieces and count == 1 and worst >= LEAST:
                interpolate(flow, states, cut, pieces)
                measure(gauge, origin, cuts, pieces - 1, step + 2)
                if len(spread):
                    allow_for_errors(gauge, vectors, cuts, pieces - 1)
                found = cuts.margins[NOW]
                pieces = _lower_at_cuts(insets, by_part[SLIP], margins, found, pieces, distance)
        if step == 0:
            first = speed
            for r in range(n):
                vectors[AFTER, r], vectors[AFTER, n + r] = states[STATE, r, 0], states[WIDTH, r, 0]
            continue
        if speed > fastest:
            break
        place = BINS_AN_OCTAVE * math.log2(max(speed, SLOWEST) / SLOWEST)
        falls, last = drops[min(int(place), BINS - 1)], by_age[len(by_age) - 1]
        if worst < floor - _HOPELESS or _is_settled(
            falls, by_part[WAIT], insets, last, margins, count, share
        ):
            settled = True
            break
    for i in range(count):
        margins[LOWEST, parts, i] = 1e30 if settled else -1.0
    return first
