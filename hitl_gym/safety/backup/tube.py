"""Judge an input by a tube that holds every path of a linear plant under a saturated gain.

The tube is a zonotope, a centre plus generators that each range over ±1, so its support function is
a sum of absolute values. Each step adds the others' inputs as generators. Where the tube straddles
a limit of the machine, the saturation becomes its chord plus one more generator for the error.

While nothing saturates, what the others add depends only on for how many steps they have done so,
its `age`, and is read from a table. The tube ends once the rest of it, the old part, is so small
that nothing can saturate or leave the safe set ever again, even at that table's limit.
"""

import math
from typing import NamedTuple

from hitl_gym.safety.problem import FilterBuffers
from hitl_gym.safety.search import Candidates, Search, appeal, next_trials, uphold
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

_DEEP, _LOST = 0.25, -1.0  # margins past which it matters little how far
_LATE = -0.01  # the margin of a tube that still saturates when its time is up


class Tube(NamedTuple):
    """A step's point is p = (z, machine, human, b, 1), where b are disturbances within ±1.

    z = whiten·(x − rest) is the state, in coordinates whose length the unsaturated loop shrinks.
    """

    whiten: Array
    rest: Array
    start: Array  # (faces, n + 1): the step itself must begin with start·(z, 1) ≤ 0
    step: Array  # (n, columns): z⁺ = step·p
    rows: Array  # (columns, rows): a step is safe if p·rows ≤ 0
    law: Array  # (inputs, n + 3): the gain on z, the input at rest, and the two limits
    human: Array  # the middle of what the human does after the first step
    added: Array  # (ages, rows + inputs): to each row and input; the last holds for ever
    pushes: Array  # (n, ages × others): the generators that the others have added, newest first
    ever: Array  # (rows + inputs, n): the old part does no harm from now on if ever·|z| ≤ 1
    others: int
    inset: float
    widening: float  # of each chord's error, at least 1
    steps: int  # in which the machine may saturate
    cancels: bool


class Work(NamedTuple):
    point: Array  # (2, columns): the centre, and scratch
    generators: Array  # (2, columns, most): likewise
    sizes: Array  # (columns,): of the box around the generators
    heights: Array  # (rows,)


@inlined
def _total(row: Array, count: int) -> float:
    """The sum of absolute values, in four parts that need not wait for each other."""
    a = b = c = d = 0.0
    for k in range(count // 4):
        a, b = a + abs(row[4 * k]), b + abs(row[4 * k + 1])
        c, d = c + abs(row[4 * k + 2]), d + abs(row[4 * k + 3])
    for k in range(count - count % 4, count):
        a += abs(row[k])
    return (a + b) + (c + d)


@inlined
def _combine(weights: Array, generators: Array, columns: int, count: int, out: Array) -> None:
    """out = weights·generators, over the first `columns` rows and `count` generators."""
    for k in range(count):
        out[k] = 0.0
    for c in range(columns):
        weight, row = weights[c], generators[c]
        for k in range(count):
            out[k] += weight * row[k]


@kernel
def _feed_back(tube: Tube, work: Work, count: int, age: int) -> bool:
    """Set the machine's part of the tube to the gain's input. Returns whether that is in range."""
    n, point, generators, within = len(tube.rest), work.point[0], work.generators[0], True
    added = tube.added[min(age, len(tube.added) - 1), tube.rows.shape[1] :]
    for r in range(len(tube.law)):
        _combine(tube.law[r], generators, n, count, generators[n + r])
        wanted = tube.law[r, n]
        for c in range(n):
            wanted += tube.law[r, c] * point[c]
        point[n + r], work.sizes[n + r] = wanted, _total(generators[n + r], count)
        swing = work.sizes[n + r] + added[r]
        within &= tube.law[r, n + 1] <= wanted - swing and wanted + swing <= tube.law[r, n + 2]
    return within


@kernel
def _saturate(tube: Tube, work: Work, count: int, age: int) -> int:
    """Write out the generators of `age`, and clip the machine's input. Returns the new count."""
    n, point, generators = len(tube.rest), work.point[0], work.generators[0]
    for r in range(n):
        for k in range(age * tube.others):
            generators[r, count + k] = tube.pushes[r, k]
        work.sizes[r] += _total(tube.pushes[r], age * tube.others)
    count += age * tube.others
    _feed_back(tube, work, count, 0)
    for r in range(n, n + len(tube.law)):
        low, high, swing = tube.law[r - n, n + 1], tube.law[r - n, n + 2], work.sizes[r]
        least, most = point[r] - swing, point[r] + swing
        if low <= least and most <= high:
            continue
        rise = clamp(most, low, high) - clamp(least, low, high)
        slope, below, above = rise / (most - least) if rise > 0.0 else 0.0, math.inf, -math.inf
        for wanted in (least, most, clamp(low, least, most), clamp(high, least, most)):
            off = clamp(wanted, low, high) - slope * wanted
            below, above = min(below, off), max(above, off)
        point[r], error = (
            slope * point[r] + (below + above) / 2,
            tube.widening * (above - below) / 2,
        )
        work.sizes[r] = slope * swing + error
        for k in range(count):
            generators[r, k] *= slope
        if error > 0.0:
            for c in range(n + len(tube.law)):
                generators[c, count] = error if c == r else 0.0
            count += 1
    return count


@kernel
def _take_step(tube: Tube, work: Work, columns: int, count: int, age: int, least: float) -> float:
    """Lower `least` to the step's margin, and move on. An `age` below 0 adds nothing."""
    point, generators, heights, n = work.point[0], work.generators[0], work.heights, len(tube.rest)
    added, spare = tube.added[min(max(age, 0), len(tube.added) - 1)], work.generators[1]
    for j in range(len(heights)):
        heights[j] = added[j] if age >= 0 else 0.0
    for c in range(len(point)):
        at, size, row = point[c], work.sizes[c] if c < columns else 0.0, tube.rows[c]
        for j in range(len(heights)):
            heights[j] += row[j] * at + abs(row[j]) * size
    for j in range(len(heights)):
        if -heights[j] < least:  # by the box around the generators, so take them one by one
            height = heights[j]
            for c in range(columns):
                height -= abs(tube.rows[c, j]) * work.sizes[c]
                work.point[1, c] = tube.rows[c, j]
            _combine(work.point[1], generators, columns, count, spare[0])
            least = min(least, -height - _total(spare[0], count))
    for r in range(n):
        _combine(tube.step[r], generators, columns, count, spare[r])
        moved = 0.0
        for c in range(len(point)):
            moved += tube.step[r, c] * point[c]
        work.point[1, r] = moved
    for r in range(n):
        point[r], work.sizes[r] = work.point[1, r], _total(spare[r], count)
        for k in range(count):
            generators[r, k] = spare[r, k]
    return least


@kernel
def _begin(tube: Tube, work: Work, buffers: FilterBuffers, candidates: Candidates, i: int) -> int:
    """Load the first step of column `i`. Returns how many generators it has."""
    n, m, humans = len(tube.rest), len(tube.law), len(tube.human)
    point, generators, count = work.point[0], work.generators[0], 0
    for r in range(n):
        point[r] = work.sizes[r] = 0.0
        for c in range(n):
            point[r] += tube.whiten[r, c] * (buffers.state[c, i] - tube.rest[c])
    _feed_back(tube, work, 0, 0)
    for r in range(m):
        if math.isnan(candidates.machine[r, i]):
            own = clamp(point[n + r], tube.law[r, n + 1], tube.law[r, n + 2])
            own -= buffers.human[0, r, i] if tube.cancels else 0.0
            candidates.machine[r, i] = 0.0 if math.isnan(own) else own
        point[n + r] = candidates.machine[r, i]
    for c in range(n + m, len(point) - 1):
        low, high, r = -1.0, 1.0, c - n - m
        if r < humans:
            low, high = buffers.human[0, r, i], buffers.human[1, r, i]
        point[c], work.sizes[c] = (low + high) / 2, (high - low) / 2
        if high > low:
            for r in range(len(point)):
                generators[r, count] = work.sizes[c] if r == c else 0.0
            count += 1
    point[len(point) - 1] = 1.0
    return count


@inlined
def _harm(tube: Tube, work: Work) -> float:
    """At most 1 if the old part can no longer matter."""
    for j in range(len(tube.ever) - 1, -1, -1):
        harm = 0.0
        for c in range(len(tube.rest)):
            harm += tube.ever[j, c] * (abs(work.point[0, c]) + work.sizes[c])
        if not harm <= 1.0:
            return harm
    return 0.0


@kernel
def judge_tubes(tube: Tube, work: Work, buffers: FilterBuffers, candidates: Candidates) -> None:
    """The margin is the tube's least, as a share of that at rest, less the inset."""
    n, point = len(tube.rest), work.point[0]
    columns = n + len(tube.law)
    for k in range(candidates.columns[len(buffers.status)]):
        i = candidates.columns[k]
        count, least, age, step = _begin(tube, work, buffers, candidates, i), _DEEP, 0, 0
        for face in tube.start:
            margin = -face[n]
            for c in range(n):
                margin -= face[c] * point[c]
            least = least if margin >= 0.0 else min(least, margin)
        least = _take_step(tube, work, len(point) - 1, count, -1, least)
        for r in range(len(tube.human)):
            point[columns + r] = tube.human[r]
        for c in range(columns + len(tube.human), len(point) - 1):
            point[c] = 0.0
        while least > _LOST:
            harm, before, step = _harm(tube, work), least, step + 1
            if not 1.0 < harm < math.inf:
                least = least if harm <= 1.0 else _LOST
                break
            if not _feed_back(tube, work, count, age):
                if step > tube.steps:
                    least = min(least, _LATE)
                    break
                count, age = _saturate(tube, work, count, age), 0
            least, age = _take_step(tube, work, columns, count, age, least), age + 1
            if before == least < 0.0:  # the first peak outside is past
                break
        candidates.margin[i] = least - tube.inset


@kernel
def filter_by_tubes(
    strict: Tube,
    lenient: Tube,
    work: Work,
    buffers: FilterBuffers,
    candidates: Candidates,
    search: Search,
) -> None:
    begin = True
    while next_trials(search, buffers, candidates, begin):
        judge_tubes(strict, work, buffers, candidates)
        begin = False
    if appeal(search, buffers, candidates):
        judge_tubes(lenient, work, buffers, candidates)
        uphold(search, buffers, candidates)
