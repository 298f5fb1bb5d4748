"""Judge an input by what follows: one step with it, then the backup against a panel of humans.

A rollout is a chain of steps that cannot overlap, so several share each step, one in each lane.
"""

import math
import time
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.backup import backup_input
from hitl_gym.plants.exits.line import Lines, lower_on_lines
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.plants.margin import Margin, lower_each_part, lower_to_margin
from hitl_gym.safety.backup.recovery import Loop, as_read, misapply
from hitl_gym.safety.problem import FilterBuffers
from hitl_gym.support import lanes
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel, stage
from hitl_gym.support.lanes import WIDTH

# Rows of `Rows.tally`. From `PARTS` on they are least margins: for being late, of the start and of
# the lines between samples, and in each part of the safe set.
_TRIAL, _MEMBER, _LEFT, _INSET, _NEAREST, _WORST, PARTS, _AROUND, _FACES = range(9)
_CLEAR = 1e3  # a margin
_ORDER = np.arange(float(WIDTH))


class Rollout(NamedTuple):
    """A test of safety. Its sets are drawn in already."""

    start: Margin  # where the step itself must begin
    safe: Margin
    terminal: Margin
    # (steps, members, inputs): what the others do, and (members,): the last step of each. The first
    # `held` members hold their inputs, and must come within `offset` of the terminal set.
    panel: Array
    last: Array
    held: int
    offset: float
    hopeless: float  # a margin below which a path is followed no further
    lost_margin: float  # kept as well, in full once the start's error is the loop's `lost_error`


class Trials(NamedTuple):
    """Inputs for some copies, and for each the least margin and the member who has it."""

    machine: Array  # (inputs, trials)
    copies: Array
    margins: Array
    members: Array

    @classmethod
    def of(cls, inputs: int, size: int) -> "Trials":
        return cls(np.zeros((inputs, size)), np.arange(size), np.zeros(size), np.zeros(size, int))


class Scratch(NamedTuple):
    """If the plant is `vectorised`, all lanes cost no more than a few, so all are stepped."""

    cells: Array
    parts: int  # of a rollout's margin
    vectorised: bool
    lines: Lines | None

    @classmethod
    def of(cls, loop: Loop, safe: Margin, vectorised: bool) -> "Scratch":
        n, parts = len(loop.plant.low), safe.parts + _FACES - PARTS
        rows = (3 + loop.substeps) * n + len(loop.law.low) + loop.others.shape[1] + PARTS + parts
        return cls(np.zeros((rows + 2) * WIDTH), parts, vectorised, deepcopy(loop.lines))


def is_vectorised(loop: Loop, states: Array) -> bool:
    """Whether all lanes are stepped sooner than half of them, from these `states` (n, k).

    That depends on the plant's equations and on the processor. No result depends on it.
    """
    seconds, sizes = np.zeros(2), (loop.humans, len(loop.law.low), loop.disturbances)
    human, machine, disturbance = (np.zeros((size, WIDTH)) for size in sizes)
    machine += (0.49 * loop.law.low + 0.51 * loop.law.high)[:, None]
    for x in states.T:
        start = np.repeat(x[:, None], WIDTH, axis=1)
        arrays = start, human, machine, disturbance, np.zeros((loop.substeps, *start.shape))
        for k, count in enumerate((WIDTH, WIDTH // 2)):
            step, ticks = stage(advance, loop.plant, *arrays, count), []
            for _ in range(12):
                step()
                ticks.append(time.perf_counter())
            seconds[k] += np.diff(ticks).min()
    return bool(seconds[0] < 1.1 * seconds[1])


class Rows(NamedTuple):
    """Views (rows, WIDTH) of the scratch. The first six are the parts of `carried`."""

    state: Array
    human: Array
    machine: Array
    disturbance: Array
    errors: Array
    tally: Array
    carried: Array
    spare: Array  # (2 + substeps, n, WIDTH): work, the state as it is read, and the path
    margin: Array  # (1, WIDTH)


@inlined
def rows_of(loop: Loop, scratch: Scratch) -> Rows:
    """Each row fills one line of the cache."""
    n, size = len(loop.plant.low), len(scratch.cells) - WIDTH
    first = -(np.int64(scratch.cells.ctypes.data) // 8) % WIDTH
    rows = scratch.cells[first : first + size].reshape((size // WIDTH, WIDTH))
    a = n + loop.humans
    b = a + len(loop.law.low)
    c, d = b + loop.disturbances, b + loop.others.shape[1] - loop.humans
    e = d + PARTS + scratch.parts
    spare = rows[e + 1 :].reshape((2 + loop.substeps, n, WIDTH))
    return Rows(
        rows[:n], rows[n:a], rows[a:b], rows[b:c], rows[c:d], rows[d:e], rows[:e], spare, rows[e:]
    )


@inlined
def _affine(model: PlantModel, point: Array, out: Array) -> None:
    """out = clip(matrix·point + parameters), where there may be no parameters."""
    for r in range(len(out)):
        value = lanes.spread(model.parameters[r] if len(model.parameters) else 0.0)
        for c in range(model.matrix.shape[1]):
            if model.matrix[r, c] != 0.0:
                value = lanes.add_scaled(value, model.matrix[r, c], lanes.load(point, c))
        low, high = model.low[r], model.high[r]
        value = lanes.if_less(value, low, low, value)
        lanes.store(out, r, lanes.if_less(high, value, high, value))


@inlined
def _lower(least: float, margin: float) -> float:
    """`margin.lower`, in lanes."""
    margin = lanes.if_less(-math.inf, margin, margin, -math.inf)
    return lanes.if_less(margin, least, margin, least)


@inlined
def _in_faces(terms: Array, x: Array, least: float, each: Array | None) -> float:
    """Lower `least` to the margin of `x` in a `Margin`'s faces, and `each` of their own rows."""
    height, face = lanes.spread(0.0), 0
    for k in range(len(terms)):
        height = lanes.add_scaled(height, terms[k, 1], lanes.load(x, np.int64(terms[k, 0])))
        if not math.isnan(terms[k, 2]):
            margin = lanes.add_scaled(terms[k, 2], -1.0, height)
            if each is not None:
                margin = _lower(lanes.load(each, face), margin)
                lanes.store(each, face, margin)
            height, least, face = lanes.spread(0.0), _lower(least, margin), face + 1
    return least


@inlined
def _margin_of(margin: Margin, rows: Rows, count: int) -> float:
    """Of the lanes' states, up to 1."""
    least = _in_faces(margin.terms, rows.state, lanes.spread(1.0), None)
    if margin.address == 0:
        return least
    lanes.store(rows.margin, 0, least)
    curved = Margin(margin.terms[:0], margin.address, margin.weight, margin.inset)
    x = rows.state.reshape((1, *rows.state.shape))
    lower_to_margin(curved, x, rows.spare[0], rows.margin[0], count)
    return lanes.load(rows.margin, 0)


@inlined
def _step(loop: Loop, safe: Margin, lines: Lines | None, rows: Rows, count: int) -> float:
    """Move the lanes on by a step. Returns their least margin so far."""
    x, path, tally, plant = rows.state, rows.spare[2:], rows.tally, loop.plant
    worst = lanes.load(tally, _WORST)
    for _ in range(loop.parts):
        if plant.address == 0 and not len(plant.parameters):
            _affine(plant, rows.carried, path[0])
        else:
            advance(plant, x, rows.human, rows.machine, rows.disturbance, path, count)
        if safe.address == 0:
            for substep in range(len(path)):
                worst = _in_faces(safe.terms, path[substep], worst, tally[_FACES:])
        else:
            lower_each_part(safe, path, rows.spare[0], tally[_FACES:], count)
            lower_on_lines(lines, safe.weight, safe.inset, x, path[0], tally[_AROUND], count)
            for part in range(_AROUND, len(tally)):
                worst = _lower(worst, lanes.load(tally, part))
        for r in range(len(x)):
            lanes.store(x, r, lanes.load(path, (len(path) - 1) * len(x) + r))
    return worst


@inlined
def _load_others(loop: Loop, inputs: Array, rows: Rows, lane: int) -> None:
    for r in range(len(inputs)):
        row = len(rows.state) + r + (len(rows.machine) if r >= loop.humans else 0)
        rows.carried[row, lane] = inputs[r]


@inlined
def _load(loop: Loop, test: Rollout, buffers: FilterBuffers, i: int, rows: Rows, lane: int) -> None:
    """Begin a lane whose member is set, from that member's corner of the state's error."""
    member, x, excess = int(rows.tally[_MEMBER, lane]), rows.state, 0.0
    _load_others(loop, test.panel[0, member], rows, lane)
    for r in range(loop.humans):
        low, high = loop.others[0, r], loop.others[1, r]
        share = (rows.human[r, lane] - low) / (high - low) if high > low else 0.0
        low, high = buffers.human[0, r, i], buffers.human[1, r, i]
        low, high = low - loop.gain_error * abs(low), high + loop.gain_error * abs(high)
        rows.human[r, lane] = (1.0 - share) * low + share * high
    for r in range(len(x)):
        x[r, lane] = buffers.state[r, i]
    for r in range(len(loop.error)):
        share, error = rows.errors[len(rows.errors) - len(x) + r, lane], buffers.error[r, i]
        x[r, lane] = clamp(x[r, lane] - share * error, loop.plant.low[r], loop.plant.high[r])
        if error > loop.error[r]:
            excess = max(excess, (error - loop.error[r]) / (loop.lost_error[r] - loop.error[r]))
    rows.tally[_LEFT, lane], rows.tally[_NEAREST, lane] = test.last[member], -math.inf
    rows.tally[_INSET, lane] = excess * test.lost_margin if excess <= 1.0 else 2 * _CLEAR
    for r in range(_WORST, len(rows.tally)):
        rows.tally[r, lane] = _CLEAR


@inlined
def _finish(test: Rollout, tally: Array, lane: int, failed: bool) -> float:
    """Complete a lane's margins, and return the least.

    A held member who does not come near enough scores what it lacks, unless it `failed` before.
    """
    if tally[_MEMBER, lane] < test.held and not failed:
        tally[PARTS, lane] = tally[_NEAREST, lane] + test.offset
    least = math.inf
    for part in range(PARTS, len(tally)):
        tally[part, lane] -= tally[_INSET, lane]
        least = min(least, tally[part, lane])
    return least


@kernel
def roll_out(
    loop: Loop,
    test: Rollout,
    scratch: Scratch,
    buffers: FilterBuffers,
    trials: Trials,
    count: int,
    member: int,
) -> None:
    """Judge the first `count` trials, each by its least margin until the terminal set.

    With a `member` below 0 that is against the whole panel. Otherwise it is against that one, and
    all end with the first, so that their margins in the lanes' tally can be compared.
    """
    rows, together = rows_of(loop, scratch), member >= 0
    members, tally, carried = 1 if together else len(test.last), rows.tally, rows.carried
    switches = member >= test.held if together else members > test.held
    live = width = trial = turn = 0
    for k in range(count):
        trials.margins[k] = math.inf
    while live or trial < count:
        old = live
        while live < WIDTH and trial < count:
            tally[_TRIAL, live], tally[_MEMBER, live] = trial, max(member, turn)
            _load(loop, test, buffers, trials.copies[trial], rows, live)
            for r in range(len(rows.machine)):
                rows.machine[r, live] = trials.machine[r, trial]
            live, turn = live + 1, turn + 1
            trial, turn = (trial + 1, 0) if turn == members else (trial, turn)
        misapply(loop, rows.errors, rows.machine, old, live)
        for r in range(len(carried) if live < WIDTH else 0):  # an idle lane copies the first
            kept = lanes.if_less(lanes.load(_ORDER, 0), live, lanes.load(carried, r), carried[r, 0])
            lanes.store(carried, r, kept)
        width = WIDTH if scratch.vectorised else live
        if live > old:
            # No input changes the start's margin, so above 0 it would only hide the others.
            start = _margin_of(test.start, rows, width)
            start = lanes.if_less(start, 0.0, start, _CLEAR)
            start = lanes.if_less(lanes.load(_ORDER, 0), old, lanes.load(tally, _AROUND), start)
            lanes.store(tally, _AROUND, start)
        ended, changes = 0, live > old
        while not ended:
            before, worst = (
                lanes.load(tally, _WORST),
                _step(loop, test.safe, scratch.lines, rows, width),
            )
            nearest, now = lanes.load(tally, _NEAREST), _margin_of(test.terminal, rows, width)
            nearest, left = lanes.if_less(nearest, now, now, nearest), lanes.load(tally, _LEFT)
            lanes.store(tally, _WORST, worst)
            lanes.store(tally, _NEAREST, nearest)
            lanes.store(tally, _LEFT, lanes.add_scaled(left, -1.0, 1.0))
            # A path that has left the safe set is followed to its first peak outside.
            failed = lanes.less(worst, 0.0) & ~lanes.less(worst, before)
            failed |= lanes.less(worst, test.hopeless)
            arrived = ~lanes.less(nearest, 0.0)
            ended = (failed | arrived | lanes.less(left, 1.0)) & (
                1 if together else (1 << live) - 1
            )
            for lane in range(live - 1 if ended else -1, -1, -1):
                if together or ended >> lane & 1:
                    early = (failed | arrived) >> (0 if together else lane) & 1
                    margin, k = _finish(test, tally, lane, early == 1), int(tally[_TRIAL, lane])
                    own = int(tally[_MEMBER, lane])
                    if (margin, own) < (trials.margins[k], trials.members[k]):
                        trials.margins[k], trials.members[k] = margin, own
                    live -= 1
                    for r in range(len(carried) if lane < live else 0):
                        carried[r, lane] = carried[r, live]
            going = live if ended else width
            for lane in range(going if changes or switches else 0):
                own = int(tally[_MEMBER, lane])
                step = test.last[own] - int(tally[_LEFT, lane])
                _load_others(loop, test.panel[step, own], rows, lane)
            as_read(loop, rows.state, rows.errors, rows.spare[1], going)
            read, changes = rows.spare[1] if len(loop.error) else rows.state, False
            if loop.law.address == 0:
                _affine(loop.law, read, rows.machine)
            else:
                backup_input(loop.law, read, rows.machine, rows.spare[0], going)
            misapply(loop, rows.errors, rows.machine, np.int64(0), going)
