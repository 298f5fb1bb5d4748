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

# Rows of `Rows.tally`. From `_LATE` on they are the parts of the least margin: for being late, of
# the start and the lines between samples, and in each part of the safe set.
_TRIAL, _MEMBER, _STEP, _LAST, _INSET, _NEAREST, _WORST, _LATE, _AROUND, _FACES = range(10)
CLEAR = 1e3  # the margin of a part that does not count
WHOLE_PANEL, AS_GIVEN, WITH_FIRST = range(3)  # ways to roll out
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
    """Inputs for some copies. Each has its least margin against a member, who ends at a step."""

    machine: Array  # (trials, inputs)
    copies: Array
    margins: Array
    members: Array
    steps: Array
    parts: Array  # (trials, parts): that member's margins

    @classmethod
    def of(cls, size: int, inputs: int, parts: int) -> "Trials":
        numbers = np.arange(size), np.zeros(size), np.zeros(size, int), np.zeros(size, int)
        return cls(np.zeros((size, inputs)), *numbers, np.zeros((size, parts)))


class Scratch(NamedTuple):
    """If the plant is `vectorised`, all lanes cost no more than a few, so all are stepped."""

    cells: Array
    parts: int  # of a rollout's margin
    vectorised: bool
    lines: Lines | None

    @classmethod
    def of(cls, loop: Loop, safe: Margin, vectorised: bool) -> "Scratch":
        n, parts = len(loop.plant.low), safe.parts + _FACES - _LATE
        rows = (3 + loop.substeps) * n + len(loop.law.low) + loop.others.shape[1] + _LATE + parts
        return cls(np.zeros((rows + 2) * WIDTH), parts, vectorised, deepcopy(loop.lines))


def is_vectorised(loop: Loop, states: Array) -> bool:
    """Whether all lanes are stepped sooner than half of them, from these `states` (n, k).

    That depends on the plant's equations and on the processor. No result depends on it.
    """
    if loop.plant.address == 0:
        return True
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
def _rows_of(loop: Loop, scratch: Scratch) -> Rows:
    """Each row fills one line of the cache."""
    n, size = len(loop.plant.low), len(scratch.cells) - WIDTH
    first = -(np.int64(scratch.cells.ctypes.data) // 8) % WIDTH
    rows = scratch.cells[first : first + size].reshape((size // WIDTH, WIDTH))
    a = n + loop.humans
    b = a + len(loop.law.low)
    c, d = b + loop.disturbances, b + loop.others.shape[1] - loop.humans
    e = d + _LATE + scratch.parts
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
    """Start a lane whose member is set, from that member's corner of the state's error."""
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
    rows.tally[_INSET, lane] = excess * test.lost_margin if excess <= 1.0 else CLEAR


@inlined
def _copy_first(rows: Array, live: int) -> None:
    """Make each idle lane a copy of the first, so that it meets no state of its own."""
    for r in range(len(rows) if live < WIDTH else 0):
        value = lanes.spread(rows[r, 0])
        if live > 1:
            value = lanes.if_less(lanes.load(_ORDER, 0), live, lanes.load(rows, r), value)
        lanes.store(rows, r, value)


@inlined
def _open_tally(test: Rollout, rows: Rows, old: int, count: int) -> None:
    """For all but the `old` lanes. No input changes the start, so it counts only below 0."""
    tally, start = rows.tally, _margin_of(test.start, rows, count)
    for r in range(_NEAREST, len(tally)):
        value = lanes.spread(-math.inf if r == _NEAREST else CLEAR)
        value = lanes.if_less(start, 0.0, start, value) if r == _AROUND else value
        lanes.store(
            tally, r, lanes.if_less(lanes.load(_ORDER, 0), old, lanes.load(tally, r), value)
        )


@inlined
def _report(test: Rollout, tally: Array, lane: int, early: int, trials: Trials) -> None:
    """A held member who has not ended `early` scores how far they are from near enough."""
    k, member, inset = int(tally[_TRIAL, lane]), int(tally[_MEMBER, lane]), tally[_INSET, lane]
    if member < test.held and not early:
        tally[_LATE, lane] = tally[_NEAREST, lane] + test.offset
    margin = min(tally[_WORST, lane], tally[_LATE, lane], tally[_AROUND, lane]) - inset
    margin = margin if inset < CLEAR else -CLEAR
    if (margin, member) < (trials.margins[k], trials.members[k]):
        trials.margins[k], trials.members[k] = margin, member
        trials.steps[k] = tally[_STEP, lane] - 1.0
        for j in range(trials.parts.shape[1]):
            part = tally[_LATE + j, lane]
            trials.parts[k, j] = part - inset if part < CLEAR else CLEAR


@kernel
def roll_out(
    loop: Loop,
    test: Rollout,
    scratch: Scratch,
    buffers: FilterBuffers,
    trials: Trials,
    listed: Array,
    way: int,
) -> None:
    """Judge the `listed` trials by their least margins.

    Against the `WHOLE_PANEL`, each path ends in the terminal set, at its member's last step, or
    just past its first peak outside the safe set. `AS_GIVEN`, a trial meets its own member up to
    its own step. `WITH_FIRST`, a few trials of one copy meet the only member, and end together.
    """
    rows, together = _rows_of(loop, scratch), way == WITH_FIRST
    tally, carried, members = rows.tally, rows.carried, len(test.last) if way != AS_GIVEN else 1
    live = taken = turn = 0
    for k in listed:
        trials.margins[k] = math.inf
    while live or taken < len(listed):
        old = live
        while live < WIDTH and taken < len(listed):
            k = listed[taken]
            member = trials.members[k] if way == AS_GIVEN else turn
            tally[_TRIAL, live], tally[_MEMBER, live], tally[_STEP, live] = k, member, 0.0
            tally[_LAST, live] = trials.steps[k] if way == AS_GIVEN else test.last[member]
            _load(loop, test, buffers, trials.copies[k], rows, live)
            for r in range(len(rows.machine)):
                rows.machine[r, live] = trials.machine[k, r]
            live, turn = live + 1, turn + 1 if turn + 1 < members else 0
            taken = len(listed) if together else taken + (turn == 0)
        misapply(loop, rows.errors, rows.machine, old, live)
        _copy_first(carried[: len(carried) - (0 if old else len(tally) - _NEAREST)], live)
        while together and live < len(listed):
            for r in range(len(rows.machine)):
                rows.machine[r, live] = trials.machine[listed[live], r]
            misapply(loop, rows.errors, rows.machine, live, live + 1)
            tally[_TRIAL, live], live = listed[live], live + 1
        width, ended = WIDTH if scratch.vectorised else live, 0
        if live > old:
            _open_tally(test, rows, old, width)
        while not ended:
            before = lanes.load(tally, _WORST)
            worst = _step(loop, test.safe, scratch.lines, rows, width)
            nearest, now = lanes.load(tally, _NEAREST), _margin_of(test.terminal, rows, width)
            nearest = lanes.if_less(nearest, now, now, nearest)
            step = lanes.add_scaled(lanes.load(tally, _STEP), 1.0, 1.0)
            lanes.store(tally, _WORST, worst)
            lanes.store(tally, _NEAREST, nearest)
            lanes.store(tally, _STEP, step)
            early = lanes.less(worst, 0.0) & ~lanes.less(worst, before)
            early |= lanes.less(worst, test.hopeless) | ~lanes.less(nearest, 0.0)
            early &= 0 if way == AS_GIVEN else 1 if together else -1
            ended = (early | lanes.less(lanes.load(tally, _LAST), step)) & (1 << live) - 1
            for lane in range(live - 1 if ended else -1, -1, -1):
                if together or ended >> lane & 1:
                    _report(test, tally, lane, early >> lane & 1, trials)
                    live -= 1
                    for r in range(len(carried) if lane < live else 0):
                        carried[r, lane] = carried[r, live]
            going = live if ended else width
            # A held member's inputs change only after the first step.
            changing = lanes.less(test.held - 1, lanes.load(tally, _MEMBER))
            changing |= lanes.less(lanes.load(tally, _STEP), 2.0)
            for lane in range(min(going, 1 if together else WIDTH) if changing else 0):
                if changing >> lane & 1:
                    inputs = test.panel[int(tally[_STEP, lane]), int(tally[_MEMBER, lane])]
                    _load_others(loop, inputs, rows, lane)
            if together and changing:
                _copy_first(carried[len(rows.state) : len(carried) - len(tally)], np.int64(1))
            as_read(loop, rows.state, rows.errors, rows.spare[1], going)
            read = rows.spare[1] if len(loop.error) else rows.state
            if loop.law.address == 0:
                _affine(loop.law, read, rows.machine)
            else:
                backup_input(loop.law, read, rows.machine, rows.spare[0], going)
            misapply(loop, rows.errors, rows.machine, np.int64(0), going)
