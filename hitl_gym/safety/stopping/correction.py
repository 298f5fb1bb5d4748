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
from hitl_gym.safety.stopping.flow import ERROR, FLARE, STATE, WIDTH, Columns, embedded, move
from hitl_gym.safety.stopping.law import BRAKING, TRIM, feedback
from hitl_gym.safety.stopping.paths import speed_of, write_error
from hitl_gym.safety.stopping.rollout import (
    AFTER,
    DOWN,
    GROWTH,
    HIGH,
    INDEX,
    KEPT,
    LEAST,
    LOW,
    LOWEST,
    MOST_FLARE,
    NOW,
    ORIGIN,
    STATE_SLIP,
    UP,
    WIDEST,
    Gauge,
    Request,
    Test,
    allow_for_errors,
    carry,
    measure,
    roll_out,
    search_obstacles,
    widen,
)
from hitl_gym.safety.stopping.steering import SAMPLES, Steering, steer
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

# Rows of `Work.inputs`, and of `Work.values`, which has the rollouts' margins for the first three.
_GOOD, _BAD, _POINT, _WANTED, _BEST, _TRIAL, _SCALED, _LOW, _HIGH, _SCALE = range(10)
_TARGET, _AHEAD = 3, 4
AGE, DISTANCE, NOMINAL = range(3)  # rows of the memory, then the rollout's state and widths
_ATTEMPTS, _PROJECTIONS, _HALVINGS = 2, 3, 3
_NUDGE, _RESOLUTION = 0.02, 4e-3  # of an input, as shares of its larger limit
_INSIDE = 0.1  # how far past a target a projection aims
_EXACT = 0.25  # the `share` of a rollout whose values are used


class Program(NamedTuple):
    """The arguments of `project`."""

    faces: Constraints
    room: Array
    listed: Array
    factors: Array


class Work(NamedTuple):
    request: Request
    one: Columns
    several: Columns
    inputs: Array
    values: Array
    slopes: Array  # (parts, m), for inputs as shares of their scale
    program: Program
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
        sides = Constraints(normals, (np.arange(faces) >= 2 * m) * 1.0)
        program = Program(sides, np.zeros(faces), np.arange(faces), workspace(m))
        return cls._make([request, *columns, vectors, *values, program, limits, cancels])


@kernel
def _copy(source: Array, target: Array) -> None:
    for r in range(len(target)):
        target[r] = source[r]


@kernel
def _least(values: Array) -> float:
    least = math.inf
    for value in values:
        least = min(least, value)
    return least


@kernel
def _record(inputs: Array, values: Array, margins: Array, source: int, row: int) -> None:
    """Put the input that was last tried, and its margins, in a row."""
    _copy(inputs[source], inputs[row])
    for j in range(values.shape[1]):
        values[row, j] = margins[LOWEST, j, 0]


@kernel
def _apart(a: Array, b: Array, scale: Array) -> float:
    square = 0.0
    for r in range(len(a)):
        square += ((a[r] - b[r]) / scale[r]) ** 2
    return math.sqrt(square)


@kernel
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


@kernel
def _slack(margins: Array, targets: Array) -> float:
    """By how much the worst part of the last rollout passes."""
    slack = math.inf
    for j in range(len(targets)):
        slack = min(slack, margins[LOWEST, j, 0] - targets[j])
    return slack


@kernel
def _load(command: Array, tried: Array) -> None:
    for r in range(len(command)):
        tried[r, 0] = command[r]


@kernel
def _nudge(inputs: Array, tried: Array) -> None:
    """From `_POINT`, each input is nudged towards the wanted one, since safety ends that way."""
    for r in range(inputs.shape[1]):
        point, nudge = inputs[_POINT, r], _NUDGE * inputs[_SCALE, r]
        nudge = math.copysign(nudge, inputs[_WANTED, r] - point)
        nudge = nudge if inputs[_LOW, r] <= point + nudge <= inputs[_HIGH, r] else -nudge
        inputs[_TRIAL, r] = nudge
        for c in range(inputs.shape[1] + 1):
            tried[r, c] = point + (nudge if c == r + 1 else 0.0)


@kernel
def _linearise(inputs: Array, values: Array, slopes: Array, margins: Array) -> None:
    """Take in the rollouts of the nudged inputs."""
    for j in range(len(slopes)):
        values[_POINT, j] = value = margins[LOWEST, j, 0]
        for r in range(inputs.shape[1]):
            rise = margins[LOWEST, j, r + 1] - value
            slopes[j, r] = rise / inputs[_TRIAL, r] * inputs[_SCALE, r]


@kernel
def _project(inputs: Array, values: Array, slopes: Array, program: Program, caution: float) -> None:
    """Write to `_TRIAL` the nearest input to the wanted one that the tangents at `_POINT` allow."""
    (faces, room, listed, factors), m = program, inputs.shape[1]
    count, normals = 2 * m, faces.normals
    for r in range(m):
        scale = inputs[_SCALE, r]
        room[r], room[m + r] = inputs[_HIGH, r] / scale, -inputs[_LOW, r] / scale
        inputs[_SCALED, r] = inputs[_WANTED, r] / scale
    for j in range(len(slopes)):
        square = along = 0.0
        for r in range(m):
            square += slopes[j, r] ** 2
            along += slopes[j, r] * inputs[_POINT, r] / inputs[_SCALE, r]
        length, slack = math.sqrt(square), values[_POINT, j] - values[_TARGET, j]
        if 1e-9 < length < 1e20 and abs(slack) < 2.0 * m * length:
            inside = caution * (min(_INSIDE, _RESOLUTION * length) + 0.03 * max(-slack, 0.0))
            for r in range(m):
                normals[count, r] = -slopes[j, r] / length
            room[count], count = (slack - inside - along) / length, count + 1
    trial = inputs[_TRIAL]
    project(faces, listed[:count], room, 0.0, inputs[_SCALED], trial, factors)
    for r in range(m):
        value = trial[r] * inputs[_SCALE, r] if math.isfinite(trial[r]) else inputs[_GOOD, r]
        trial[r] = clamp(value, inputs[_LOW, r], inputs[_HIGH, r])


@kernel
def _update(inputs: Array, values: Array, slopes: Array, margins: Array, comparable: bool) -> None:
    """Broyden's update by the last trial, for the parts near their targets.

    It is weighted by the slopes, so that an input which does no harm is not blamed. The
    values that came with the slopes are rougher than a trial's, so they are not `comparable`.
    """
    step = inputs[_SCALED]
    for r in range(len(step)):
        step[r] = (inputs[_TRIAL, r] - inputs[_POINT, r]) / inputs[_SCALE, r]
    for j in range(len(slopes)):
        value, square = margins[LOWEST, j, 0], 0.0
        missed = value - values[_POINT, j]
        is_near = min(value, values[_POINT, j]) < values[_TARGET, j] + 2.0
        for r in range(len(step) if is_near else 0):
            missed, square = missed - slopes[j, r] * step[r], square + (slopes[j, r] * step[r]) ** 2
        for r in range(len(step) if comparable and square > 1e-6 else 0):
            slopes[j, r] *= clamp(1.0 + missed * slopes[j, r] * step[r] / square, 0.1, 10.0)
    _record(inputs, values, margins, np.int64(_TRIAL), np.int64(_POINT))


@embedded
def _correct(test: Test, work: Work, humans: int, bracketed: bool) -> float:
    """Look for an input nearer than `_BEST`. Returns its first step's speed, or NaN for none.

    If `bracketed`, the good input passes, so the line from it to the bad one crosses the edge.
    """
    request, one, several, inputs, values, slopes, program, _, _ = work
    (_, tried, margins), vectors, scale = one, request.vectors, inputs[_SCALE]
    found, floor, trial_row = math.nan, _least(values[_TARGET]), np.int64(_TRIAL)
    nearest = _apart(inputs[_BEST], inputs[_WANTED], scale) if bracketed else math.inf
    for attempt in range(_ATTEMPTS):
        passed, trials = False, 0 if attempt or values[_BAD, -1] > 0.0 else _PROJECTIONS
        if not trials:
            _between(inputs, values, np.int64(_POINT), np.bool_(False))
            _nudge(inputs, several.inputs[humans:])
            roll_out(test, request, several, len(scale) + 1, _EXACT, floor)
            _linearise(inputs, values, slopes, several.margins)
        for trial in range(trials, _PROJECTIONS + _HALVINGS * (bracketed and attempt == 0)):
            projects = trial < _PROJECTIONS
            if projects:
                _project(inputs, values, slopes, program, 1.0 if passed else 1.0 + 2.0 * trial)
            elif passed:
                return found
            else:
                _between(inputs, values, trial_row, trial != _PROJECTIONS + 1)
            apart = _apart(inputs[_TRIAL], inputs[_WANTED], scale)
            if projects and passed and apart > nearest - 2 * _RESOLUTION:
                return found
            if projects and apart < 1e-9:  # the tangents see nothing wrong
                continue
            _load(inputs[_TRIAL], tried[humans:])
            speed = roll_out(test, request, one, np.int64(1), _EXACT, floor)
            slack = _slack(margins, values[_TARGET])
            if projects:
                _update(inputs, values, slopes, margins, trial > 0)
            if slack < 0.0 or not projects:
                row = np.int64(_BAD if slack < 0.0 else _GOOD)
                _record(inputs, values, margins, trial_row, row)
            if slack >= 0.0 and apart < nearest:
                found, nearest, passed = speed, apart, projects
                _copy(inputs[_TRIAL], inputs[_BEST])
                _copy(vectors[AFTER], vectors[KEPT])
    return found


@inlined
def _take_in(
    spread: Array, vectors: Array, states: Array, state: Array, error: Array, i: int
) -> bool:
    """Start from column `i`. Returns whether the widths hold for so large an error."""
    n, known = len(error), True
    for r in range(len(state)):
        vectors[ORIGIN, r] = states[STATE, r, 0] = state[r, i]
    for r in range(n):
        vectors[ORIGIN, n + r], states[WIDTH, r, 0], states[FLARE, r, 0] = error[r, i], 0.0, 0.0
        known &= error[r, i] <= spread[WIDEST, r]
    carry(spread, vectors[ORIGIN, n : 2 * n], states, np.int64(0))
    for r in range(n):
        vectors[GROWTH, r], vectors[GROWTH, n + r] = states[WIDTH, r, 0], states[FLARE, r, 0]
    return known


@inlined
def _open(gauge: Gauge, insets: Array, request: Request, one: Columns) -> bool:
    """Write the opening margins. Returns whether the obstacles may be within their bounds."""
    (spare, vectors, opening), (states, _, margins) = request, one
    (table, searches, lead), origin, n = gauge.obstacles, vectors[ORIGIN], states.shape[1]
    measure(gauge, origin, one, np.int64(1), 1 + lead)
    if searches:
        search_obstacles(gauge, origin, one, spare.columns, np.int64(1), 1 + lead)
    for j in range(len(insets)):
        opening[1, j] = margins[NOW, j, 0]
    if len(gauge.spread):
        allow_for_errors(gauge, vectors, one, np.int64(1))
    for j in range(len(insets)):
        opening[0, j] = margins[NOW, j, 0] - insets[j]
        opening[1, j] -= margins[NOW, j, 0]
    within = True
    for k in range(len(table)):
        r = int(table[k, INDEX])
        within &= table[k, LOW] - origin[n + r] <= origin[r] <= table[k, HIGH] + origin[n + r]
    return within


@kernel
def _is_covered(
    known: tuple[Array, Array, Array, Array], errors: Array, states: Array, memory: Array, i: int
) -> bool:
    """Whether the plant may be in the remembered tube, with no obstacle further than it can go."""
    (table, tubes, slip, weights), covered = known, memory[AGE, i] > 0.0
    off, widths = states[ERROR], states[WIDTH]
    for k in range(len(table)):
        r = int(table[k, INDEX])
        doubt = 1e-3 * (table[k, UP] - table[k, DOWN]) + widths[r, 0] + errors[r]
        covered &= table[k, DOWN] - doubt <= off[r, 0] <= table[k, UP] + doubt
    tube = tubes[max(min(int(memory[AGE, i]), len(tubes)) - 1, 0)]
    for r in range(len(tube)):
        width = tube[r] + memory[DISTANCE, i] * slip[r] + widths[r, 0] + errors[r]
        covered &= weights[r] == 0.0 or abs(off[r, 0]) <= width + 1e-12
    return covered


@kernel
def _recall(centres: Array, state: Array, memory: Array, i: int, states: Array) -> None:
    """Write the remembered rollout's state and widths, and how far column `i` is from it."""
    for r in range(len(state)):
        states[STATE, r, 0] = memory[NOMINAL + r, i]
        states[WIDTH, r, 0] = memory[NOMINAL + len(state) + r, i]
    write_error(centres, state, i, states)


@inlined
def _remember(table: Array, vectors: Array, memory: Array, i: int, row: int) -> None:
    """The state in `row`, but with the obstacles where they now are."""
    for r in range(vectors.shape[1]):
        memory[NOMINAL + r, i] = vectors[row, r]
    for k in range(len(table)):
        for r in range(int(table[k, INDEX]), vectors.shape[1], vectors.shape[1] // 2):
            memory[NOMINAL + r, i] = vectors[ORIGIN, r]


@kernel
def decide(
    test: Test, steering: Steering, work: Work, buffers: FilterBuffers, memory: Array, steps: Array
) -> None:
    (flow, law, weights), gauge, by_state, _, tubes, insets, _, _, _ = test
    request, one, several, inputs, values, _, _, limits, cancels = work
    (state, humans, machine, status, error), (spare, vectors, _) = buffers, request
    (states, tried, margins), table, spread = one, gauge.obstacles.table, gauge.spread
    n, first, count, centres = len(state), flow.humans, np.int64(1), flow.centres
    u, targets, trim, steers = tried[first:], values[_TARGET], law.inputs[TRIM], len(steering.ways)
    for i in range(len(status)):
        if status[i] < 0:
            continue
        known = _take_in(spread, vectors, states, state, error, i)
        status[i] = status[i] if known else INVALID
        within, asked, changed = _open(gauge, insets[0], request, one), status[i] != INVALID, False
        for r in range(len(machine)):
            human = humans[0, r, i] if cancels else 0.0
            inputs[_WANTED, r] = machine[r, i] + human
            inputs[_LOW, r], inputs[_HIGH, r] = limits[0, r] + human, limits[1, r] + human
        for j in range(len(targets)):
            targets[j] = 1.0
        slack, speed, wanted = -1.0, 0.0, inputs[_WANTED]
        if asked and steers:
            ahead, ends = values[_AHEAD:], inputs[_LOW : _HIGH + 1]
            changed = steer(flow, gauge, steering, request, one, several, ahead, wanted, ends)
        if asked:
            _load(wanted, u)
            speed = roll_out(test, request, one, count, 1.0, 1.0)
            slack = _slack(margins, targets)
        age, answer, kept = 1.0, np.int64(_WANTED), np.int64(AFTER)
        if slack < 0.0:
            _record(inputs, values, margins, answer, np.int64(_BAD))
            for r in range(n):
                states[STATE, r, 0] = vectors[ORIGIN, r]
            feedback(flow, law, one, spare, count, np.int64(BRAKING))
            for r in range(len(machine)):
                inputs[_BEST, r] = u[r, 0] = u[r, 0] if math.isfinite(u[r, 0]) else trim[r]
            speed = roll_out(test, request, one, count, _EXACT, -math.inf)
            fresh = known and _slack(margins, targets) >= LEAST - 1.0
            answer, kept = np.int64(_BEST), np.int64(KEPT)
            _record(inputs, values, margins, answer, np.int64(_GOOD))
            _copy(vectors[AFTER], vectors[KEPT])
            _recall(centres, state, memory, i, states)
            tube, errors = (table, tubes, by_state[STATE_SLIP], weights), vectors[ORIGIN, n:]
            covered = not fresh and steps[i] != 0 and _is_covered(tube, errors, states, memory, i)
            # With no promise left to keep, an input may still pass that makes nothing worse.
            for j in range(len(targets) - 1):
                targets[j] = clamp(values[_GOOD, j], LEAST if covered else -1e31, 1.0)
            found, eased = math.nan, asked
            for j in range(len(targets)):
                eased &= values[_BAD, j] >= targets[j]
            if eased:
                _load(wanted, u)
                pace = roll_out(test, request, one, count, _EXACT, _least(targets))
                if _slack(margins, targets) >= 0.0:
                    found, answer, kept = pace, np.int64(_WANTED), np.int64(AFTER)
            if asked and math.isnan(found):
                found = _correct(test, work, first, values[_GOOD, -1] > 0.0 and not covered)
            if not math.isnan(found):
                speed = found
            elif covered:  # take the remembered rollout's next step
                age, speed = memory[AGE, i] + 1.0, memory[DISTANCE, i]
                for job in range(2):
                    _recall(centres, state, memory, i, states)
                    feedback(flow, law, one, spare, count, job)
                    for r in range(len(machine)):
                        inputs[_TRIAL if job == BRAKING else _BEST, r] = u[r, 0]
                _load(inputs[_TRIAL], u)
                if len(spread):
                    _load(spread[MOST_FLARE], states[FLARE])
                for piece in range(flow.pieces):
                    move(flow, one, count, 0.0)
                    speed += speed_of(weights, states, np.int64(0))
                    if len(spread):
                        widen(spread, states, count, piece == 0)
                for r in range(n):
                    vectors[KEPT, r], vectors[KEPT, n + r] = (
                        states[STATE, r, 0],
                        states[WIDTH, r, 0],
                    )
            age, changed = age if fresh or covered else 0.0, changed | (answer != _WANTED)
        memory[AGE, i], memory[DISTANCE, i] = age if within else 0.0, speed
        _remember(table, vectors, memory, i, kept)
        status[i] = max(status[i], CORRECTED * changed if within and age else OUTSIDE)
        for r in range(len(machine) if changed else 0):
            own = inputs[answer, r] - (humans[0, r, i] if cancels else 0.0)
            machine[r, i] = clamp(own, limits[0, r], limits[1, r])
