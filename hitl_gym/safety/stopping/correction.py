"""The filter's step: pass the input, or find the nearest that passes, or fall back on the backup.

The nearest is found by projecting onto the tangents of all parts of the margin at once, so a plant
between two obstacles slides along both. No input leaves unless its own rollout has passed.

The filter remembers the last rollout that passed. While the plant is within that rollout's tube,
following it is safe, whatever a new one from the plant's present state would say.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.safety.problem import CORRECTED, INVALID, OUTSIDE, FilterBuffers
from hitl_gym.safety.projection import Constraints, project, workspace
from hitl_gym.safety.stopping.flow import ERROR, STATE, WIDTH, Columns, embedded, internal, move
from hitl_gym.safety.stopping.law import BRAKING, TRACKING, feedback
from hitl_gym.safety.stopping.paths import speed_of, write_error
from hitl_gym.safety.stopping.rollout import (
    AFTER,
    CARRIED,
    DOWN,
    FASTEST_GROWTH,
    GROWTH,
    HIGH,
    INDEX,
    KEPT,
    LEAST,
    LOW,
    LOWEST,
    NOW,
    ORIGIN,
    STATE_SLIP,
    TURNED,
    UP,
    WIDEST,
    Request,
    Spread,
    Test,
    allow_for_errors,
    measure,
    roll_out,
    search_obstacles,
    widen,
)
from hitl_gym.safety.stopping.steering import SAMPLES, Steering, steer
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import kernel

# Rows of `Work.inputs`, and of `Work.values`, which has the rollouts' margins for the first three.
_GOOD, _BAD, _POINT, _WANTED, _BEST, _TRIAL, _SCALED, _LOW, _HIGH, _SCALE = range(10)
_TARGET, _AHEAD = 3, 4
AGE, DISTANCE, NOMINAL = range(3)  # rows of the memory, then the rollout's state and widths
_ATTEMPTS, _PROJECTIONS, _HALVINGS = 2, 3, 3
_NUDGE, _RESOLUTION = 0.02, 4e-3  # of an input, as shares of its larger limit
_INSIDE = 0.1  # how far past a target a projection aims
_EXACT = 0.25  # the `share` of a rollout whose values are used


class Work(NamedTuple):
    request: Request
    one: Columns
    several: Columns
    inputs: Array
    values: Array
    slopes: Array  # (parts, m), for inputs as shares of their scale
    faces: Constraints
    room: Array
    listed: Array
    factors: Array
    limits: Array  # (2, m), of the machine's own input
    cancels: bool

    @classmethod
    def of(
        cls, test: Test, request: Request, inputs: Array, limits: Array, cancels: bool
    ) -> "Work":
        flow, parts, m = test.loop.flow, len(test.slopes), limits.shape[1]
        columns = (Columns.of(flow, inputs, parts, width) for width in (1, m + 1))
        vectors, faces = np.zeros((_SCALE + 1, m)), parts + 2 * m
        vectors[_SCALE] = np.maximum(np.abs(limits).max(axis=0), 1e-300)
        normals = np.vstack([np.eye(m), -np.eye(m), np.zeros((parts, m))])
        values = np.zeros((_AHEAD + SAMPLES + 1, parts + 1)), np.zeros((parts, m))
        program = Constraints(normals, (np.arange(faces) >= 2 * m) * 1.0), np.zeros(faces)
        scratch = np.arange(faces), workspace(m)
        return cls._make([request, *columns, vectors, *values, *program, *scratch, limits, cancels])


@internal
def _copy(source: Array, target: Array) -> None:
    for r in range(len(target)):
        target[r] = source[r]


@internal
def _least(values: Array) -> float:
    least = math.inf
    for value in values:
        least = min(least, value)
    return least


@embedded
def _try(test: Test, work: Work, row: int, share: float, floor: float) -> tuple[float, float]:
    """Roll out an input. Returns by how much its worst part passes, and its first step's speed."""
    one, slack = work.one, math.inf
    for r in range(work.inputs.shape[1]):
        one.inputs[test.loop.flow.humans + r, 0] = work.inputs[row, r]
    speed = roll_out(test, work.request, one, np.int64(1), share, floor)
    for j in range(work.values.shape[1]):
        slack = min(slack, one.margins[LOWEST, j, 0] - work.values[_TARGET, j])
    return slack, speed


@internal
def _record(inputs: Array, values: Array, margins: Array, source: int, row: int) -> None:
    """Put the input that was last tried, and its margins, in a row."""
    _copy(inputs[source], inputs[row])
    for j in range(values.shape[1]):
        values[row, j] = margins[LOWEST, j, 0]


@internal
def _apart(a: Array, b: Array, scale: Array) -> float:
    square = 0.0
    for r in range(len(a)):
        square += ((a[r] - b[r]) / scale[r]) ** 2
    return math.sqrt(square)


@internal
def _between(inputs: Array, values: Array, row: int, halve: bool) -> None:
    """The input on the line from the good one to the bad at which a secant puts the edge."""
    share = 1.0
    for j in range(values.shape[1]):
        good, bad, target = values[_GOOD, j], values[_BAD, j], values[_TARGET, j]
        if bad < target:
            share = min(share, (good - target) / (good - bad) if good > target else 0.0)
    share = 0.5 if halve or values[_BAD, -1] < 0.0 else share
    for r in range(inputs.shape[1]):
        inputs[row, r] = inputs[_GOOD, r] + share * (inputs[_BAD, r] - inputs[_GOOD, r])


@embedded
def _linearise(test: Test, work: Work) -> None:
    """At `_POINT`. Each input is nudged towards the wanted one, since safety ends that way."""
    inputs, columns, m = work.inputs, work.several, work.inputs.shape[1]
    tried = columns.inputs[test.loop.flow.humans :]
    for r in range(m):
        point, nudge = inputs[_POINT, r], _NUDGE * inputs[_SCALE, r]
        nudge = math.copysign(nudge, inputs[_WANTED, r] - point)
        inputs[_TRIAL, r] = (
            nudge if inputs[_LOW, r] <= point + nudge <= inputs[_HIGH, r] else -nudge
        )
        for c in range(m + 1):
            tried[r, c] = point + (inputs[_TRIAL, r] if c == r + 1 else 0.0)
    roll_out(test, work.request, columns, m + 1, _EXACT, _least(work.values[_TARGET]))
    for j in range(len(work.slopes)):
        work.values[_POINT, j] = value = columns.margins[LOWEST, j, 0]
        for r in range(m):
            rise = columns.margins[LOWEST, j, r + 1] - value
            work.slopes[j, r] = rise / inputs[_TRIAL, r] * inputs[_SCALE, r]


@embedded
def _project(work: Work, caution: float) -> None:
    """Write to `_TRIAL` the nearest input to the wanted one that the tangents at `_POINT` allow."""
    inputs, values, room, m = work.inputs, work.values, work.room, work.inputs.shape[1]
    count = 2 * m
    for r in range(m):
        scale = inputs[_SCALE, r]
        room[r], room[m + r] = inputs[_HIGH, r] / scale, -inputs[_LOW, r] / scale
        inputs[_SCALED, r] = inputs[_WANTED, r] / scale
    for j in range(len(work.slopes)):
        square = along = 0.0
        for r in range(m):
            square += work.slopes[j, r] ** 2
            along += work.slopes[j, r] * inputs[_POINT, r] / inputs[_SCALE, r]
        length, slack = math.sqrt(square), values[_POINT, j] - values[_TARGET, j]
        if 1e-9 < length < 1e20 and abs(slack) < 2.0 * m * length:
            inside = caution * (min(_INSIDE, _RESOLUTION * length) + 0.03 * max(-slack, 0.0))
            for r in range(m):
                work.faces.normals[count, r] = -work.slopes[j, r] / length
            room[count], count = (slack - inside - along) / length, count + 1
    trial = inputs[_TRIAL]
    project(work.faces, work.listed[:count], room, 0.0, inputs[_SCALED], trial, work.factors)
    for r in range(m):
        value = trial[r] * inputs[_SCALE, r] if math.isfinite(trial[r]) else inputs[_GOOD, r]
        trial[r] = clamp(value, inputs[_LOW, r], inputs[_HIGH, r])


@embedded
def _update(work: Work, comparable: bool) -> None:
    """Broyden's update by the last trial, for the parts near their targets.

    It is weighted by the slopes, so that an input which does no harm is not blamed. The
    values that came with the slopes are rougher than a trial's, so they are not `comparable`.
    """
    inputs, values, slopes, step = work.inputs, work.values, work.slopes, work.inputs[_SCALED]
    for r in range(len(step)):
        step[r] = (inputs[_TRIAL, r] - inputs[_POINT, r]) / inputs[_SCALE, r]
    for j in range(len(slopes)):
        value, square = work.one.margins[LOWEST, j, 0], 0.0
        missed = value - values[_POINT, j]
        for r in range(
            len(step) if min(value, values[_POINT, j]) < values[_TARGET, j] + 2.0 else 0
        ):
            missed, square = missed - slopes[j, r] * step[r], square + (slopes[j, r] * step[r]) ** 2
        for r in range(len(step) if comparable and square > 1e-6 else 0):
            slopes[j, r] *= clamp(1.0 + missed * slopes[j, r] * step[r] / square, 0.1, 10.0)
    _record(inputs, work.values, work.one.margins, np.int64(_TRIAL), np.int64(_POINT))


@embedded
def _correct(test: Test, work: Work, bracketed: bool) -> float:
    """Look for an input nearer than `_BEST`. Returns its first step's speed, or NaN for none.

    If `bracketed`, the good input passes, so the line from it to the bad one crosses the edge.
    """
    inputs, found, floor = work.inputs, math.nan, _least(work.values[_TARGET])
    nearest = _apart(inputs[_BEST], inputs[_WANTED], inputs[_SCALE]) if bracketed else math.inf
    for attempt in range(_ATTEMPTS):
        if attempt or work.values[_BAD, -1] > 0.0:
            _between(inputs, work.values, np.int64(_POINT), np.bool_(False))
            _linearise(test, work)
        passed, trials = False, 0 if attempt or work.values[_BAD, -1] > 0.0 else _PROJECTIONS
        for trial in range(trials, _PROJECTIONS + _HALVINGS * (bracketed and attempt == 0)):
            projects = trial < _PROJECTIONS
            if projects:
                _project(work, 1.0 if passed else 1.0 + 2.0 * trial)
                if (
                    passed
                    and _apart(inputs[_TRIAL], inputs[_WANTED], inputs[_SCALE])
                    > nearest - 2 * _RESOLUTION
                ):
                    return found
                if (
                    _apart(inputs[_TRIAL], inputs[_WANTED], inputs[_SCALE]) < 1e-9
                ):  # the tangents see nothing wrong
                    continue
            elif passed:
                return found
            else:
                _between(inputs, work.values, np.int64(_TRIAL), trial != _PROJECTIONS + 1)
            slack, speed = _try(test, work, np.int64(_TRIAL), _EXACT, floor)
            if projects:
                _update(work, trial > 0)
            if slack < 0.0 or not projects:
                _record(
                    inputs,
                    work.values,
                    work.one.margins,
                    np.int64(_TRIAL),
                    np.int64(_BAD if slack < 0.0 else _GOOD),
                )
            if slack >= 0.0 and _apart(inputs[_TRIAL], inputs[_WANTED], inputs[_SCALE]) < nearest:
                found, nearest, passed = (
                    speed,
                    _apart(inputs[_TRIAL], inputs[_WANTED], inputs[_SCALE]),
                    projects,
                )
                _copy(inputs[_TRIAL], inputs[_BEST])
                _copy(work.request.vectors[AFTER], work.request.vectors[KEPT])
    return found


@internal
def _take_error(spread: Spread, vectors: Array, states: Array, error: Array, i: int) -> bool:
    """Start the widths from column `i` of `error`. Returns whether they hold for one so large."""
    n, known = len(error), True
    for r in range(n):
        first = growth = 0.0
        for c in range(n):
            first += spread.matrices[CARRIED, r, c] * error[c, i]
            growth += spread.matrices[TURNED, r, c] * error[c, i]
        vectors[ORIGIN, n + r], vectors[GROWTH, n + r] = error[r, i], growth
        vectors[GROWTH, r] = states[WIDTH, r, 0] = first
        known &= error[r, i] <= spread.states[WIDEST, r]
    return known


@embedded
def _open(test: Test, work: Work, buffers: FilterBuffers, i: int) -> bool:
    """Take in column `i`. Returns whether its obstacles may be within their bounds."""
    request, one, inputs, table = work.request, work.one, work.inputs, test.obstacles.table
    n, origin = len(buffers.state), request.vectors[ORIGIN]
    for r in range(n):
        request.vectors[ORIGIN, r] = one.states[STATE, r, 0] = buffers.state[r, i]
    for r in range(inputs.shape[1]):
        human = buffers.human[0, r, i] if work.cancels else 0.0
        inputs[_WANTED, r] = buffers.machine[r, i] + human
        inputs[_LOW, r], inputs[_HIGH, r] = work.limits[0, r] + human, work.limits[1, r] + human
    measure(test, request.vectors[ORIGIN], one, np.int64(1), 1 + test.obstacles.lead)
    if test.obstacles.searches:
        search_obstacles(test, request, one, np.int64(1), 1 + test.obstacles.lead)
    for j in range(len(test.slopes)):
        request.opening[1, j] = one.margins[NOW, j, 0]
    if len(test.spread.states):
        allow_for_errors(test, request.vectors[GROWTH], one, np.int64(1))
    for j in range(len(test.slopes)):
        request.opening[0, j] = one.margins[NOW, j, 0] - test.insets[0, j]
        request.opening[1, j] -= one.margins[NOW, j, 0]
    work.values[_TARGET] = 1.0
    within = True
    for k in range(len(table)):
        r = int(table[k, INDEX])
        within &= table[k, LOW] - origin[n + r] <= origin[r] <= table[k, HIGH] + origin[n + r]
    return within


@embedded
def _is_covered(test: Test, work: Work, buffers: FilterBuffers, memory: Array, i: int) -> bool:
    """Whether the plant may be in the remembered tube, with no obstacle further than it can go."""
    states, table, covered = work.one.states, test.obstacles.table, memory[AGE, i] > 0.0
    n = len(buffers.state)
    for r in range(n):
        states[WIDTH, r, 0] = memory[NOMINAL + n + r, i] + work.request.vectors[ORIGIN, n + r]
        states[STATE, r, 0] = memory[NOMINAL + r, i]
    write_error(test.loop.flow, buffers.state, i, states)
    for k in range(len(table)):
        r = int(table[k, INDEX])
        doubt = 1e-3 * (table[k, UP] - table[k, DOWN]) + states[WIDTH, r, 0]
        covered &= table[k, DOWN] - doubt <= states[ERROR, r, 0] <= table[k, UP] + doubt
    tube = test.tube[max(min(int(memory[AGE, i]), len(test.tube)) - 1, 0)]
    for r in range(len(tube)):
        width = tube[r] + memory[DISTANCE, i] * test.states[STATE_SLIP, r] + states[WIDTH, r, 0]
        covered &= test.loop.weights[r] == 0.0 or abs(states[ERROR, r, 0]) <= width + 1e-12
    return covered


@embedded
def _follow(test: Test, work: Work, buffers: FilterBuffers, memory: Array, i: int) -> float:
    """Take the remembered rollout's next step. Returns the distance that it has then gone."""
    (flow, law, weights), one, spare = test.loop, work.one, work.request.spare
    u, count = one.inputs[flow.humans : flow.humans + flow.machines, 0], np.int64(1)
    speed, n = memory[DISTANCE, i], len(weights)
    for r in range(n):
        one.states[STATE, r, 0] = memory[NOMINAL + r, i]
        one.states[WIDTH, r, 0] = memory[NOMINAL + n + r, i]
    feedback(flow, law, one, spare, count, np.int64(BRAKING))
    write_error(flow, buffers.state, i, one.states)
    for r in range(len(u)):
        work.inputs[_TRIAL, r] = u[r]
    feedback(flow, law, one, spare, count, np.int64(TRACKING))
    for r in range(len(u)):
        work.inputs[_BEST, r], u[r] = u[r], work.inputs[_TRIAL, r]
    for piece in range(flow.pieces):
        move(flow, one, count, 0.0)
        speed += speed_of(weights, one.states, np.int64(0))
        if len(test.spread.states):
            widen(test.spread, test.spread.states[FASTEST_GROWTH], one.states, count, piece == 0)
    for r in range(n):
        work.request.vectors[KEPT, r] = one.states[STATE, r, 0]
        work.request.vectors[KEPT, n + r] = one.states[WIDTH, r, 0]
    return speed


@embedded
def _remember(test: Test, work: Work, memory: Array, i: int, row: int) -> None:
    """The state in `row`, but with the obstacles where they now are."""
    vectors, table = work.request.vectors, test.obstacles.table
    for r in range(vectors.shape[1]):
        memory[NOMINAL + r, i] = vectors[row, r]
    for k in range(len(table)):
        for r in (int(table[k, INDEX]), int(table[k, INDEX]) + vectors.shape[1] // 2):
            memory[NOMINAL + r, i] = vectors[ORIGIN, r]


@kernel
def decide(
    test: Test, steering: Steering, work: Work, buffers: FilterBuffers, memory: Array, steps: Array
) -> None:
    (flow, law, _), request, one = test.loop, work.request, work.one
    inputs, values, status = work.inputs, work.values, buffers.status
    for i in range(len(status)):
        if status[i] < 0:
            continue
        known = _take_error(test.spread, request.vectors, one.states, buffers.error, i)
        status[i] = status[i] if known else INVALID
        within, asked, changed = _open(test, work, buffers, i), status[i] != INVALID, False
        if asked and len(steering.ways):
            wanted, limits = inputs[_WANTED], inputs[_LOW : _HIGH + 1]
            changed = steer(
                test, steering, request, one, work.several, values[_AHEAD:], wanted, limits
            )
        slack, speed = _try(test, work, np.int64(_WANTED), 1.0, 1.0) if asked else (-1.0, 0.0)
        age, answer, kept = 1.0, np.int64(_WANTED), np.int64(AFTER)
        if slack < 0.0:
            _record(inputs, work.values, work.one.margins, np.int64(_WANTED), np.int64(_BAD))
            for r in range(len(buffers.state)):
                one.states[STATE, r, 0] = request.vectors[ORIGIN, r]
            feedback(flow, law, one, request.spare, np.int64(1), np.int64(BRAKING))
            for r in range(inputs.shape[1]):
                own = one.inputs[flow.humans + r, 0]
                inputs[_BEST, r] = own if math.isfinite(own) else law.inputs[0, r]
            slack, speed = _try(test, work, np.int64(_BEST), _EXACT, -math.inf)
            _record(inputs, work.values, work.one.margins, np.int64(_BEST), np.int64(_GOOD))
            _copy(request.vectors[AFTER], request.vectors[KEPT])
            fresh, answer, kept = known and slack >= LEAST - 1.0, np.int64(_BEST), np.int64(KEPT)
            covered = not fresh and steps[i] != 0 and _is_covered(test, work, buffers, memory, i)
            # With no promise left to keep, an input may still pass that makes nothing worse.
            for j in range(values.shape[1]):
                values[_TARGET, j] = clamp(values[_GOOD, j], LEAST if covered else -1e31, 1.0)
            found, stops = math.nan, values[_GOOD, -1] > 0.0
            values[_TARGET, -1] = 1.0
            eased = asked
            for j in range(values.shape[1]):
                eased &= values[_BAD, j] >= values[_TARGET, j]
            if eased:
                slack, first = _try(test, work, np.int64(_WANTED), _EXACT, _least(values[_TARGET]))
                if slack >= 0.0:
                    found, answer, kept = first, np.int64(_WANTED), np.int64(AFTER)
            if asked and math.isnan(found):
                found = _correct(test, work, stops and not covered)
            if not math.isnan(found):
                speed = found
            elif covered:
                age, speed = memory[AGE, i] + 1.0, _follow(test, work, buffers, memory, i)
            age, changed = age if fresh or covered else 0.0, changed | (answer != _WANTED)
        memory[AGE, i], memory[DISTANCE, i] = age if within else 0.0, speed
        _remember(test, work, memory, i, kept)
        status[i] = max(status[i], CORRECTED * changed if within and age else OUTSIDE)
        for r in range(inputs.shape[1] if changed else 0):
            own = inputs[answer, r] - (buffers.human[0, r, i] if work.cancels else 0.0)
            buffers.machine[r, i] = clamp(own, work.limits[0, r], work.limits[1, r])
