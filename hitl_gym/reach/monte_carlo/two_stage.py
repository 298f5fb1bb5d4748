"""The risk as a share of sampled futures, with the effort spent where the outcome is open.

The futures of a copy fall into equal groups. A group is *settled* if all of it stays or all of it
leaves, by a wide margin for its spread. After a step whose groups were mostly settled, only the
first is run, and the others join it only if it is open. The risk is then the mean over the open
groups alone. Each of those is as likely to have come first, so the estimate stays unbiased.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.margin import Margin, lower_each_part
from hitl_gym.reach.monte_carlo.bounds import UNDECIDED, bind_bounds
from hitl_gym.reach.monte_carlo.rollouts import RiskQuery, Rollouts
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import in_order, inlined, kernel, stage

_GROUPS, _LEAST_GROUP = 8, 16
# Margins, in a group's largest deviation from its mean, which is about 2 standard deviations.
# A risk near 0 has to be sharper than one near 1.
_STAYING, _LEAVING = 1.6, 1.1
_RECORD = 0.9  # of the largest deviation in the episode, which remembers rare, sudden moves
_DONE, _FIRST_GROUP, _REOPENED, _ALL_GROUPS = range(4)


class SamplerState(NamedTuple):
    """What is kept for each copy."""

    tasks: Array  # what is left to do
    settled: Array  # whether its last step was
    strayed: Array  # (parts, batch): how far its futures have, in each part of the margin
    risk: Array


class SampledRisk:
    """A stage that writes `risk` (1, batch) for the `wanted` copies."""

    def __init__(self, query: RiskQuery, samples: int, wanted: Array, risk: Array) -> None:
        batch, groups = query.batch, int(np.clip(samples // _LEAST_GROUP, 1, _GROUPS))
        group, margin = math.ceil(samples / groups), Margin.of(query.safe_set)
        tasks, decided = np.zeros(batch.size, np.int64), np.full(batch.size, UNDECIDED)
        settled, strayed = batch.memory(1, dtype=np.bool_), batch.memory(margin.parts)
        sampler = SamplerState(tasks, settled, strayed, risk)
        self._screen = bind_bounds(query, decided)
        clock = (batch.steps, batch.keys, batch.keys.copy(), batch.idle)
        self._plan = stage(_plan, clock, wanted, decided, sampler)
        self._rounds = [
            _Round(query, sampler, (_FIRST_GROUP, _FIRST_GROUP), 1, group),
            _Round(query, sampler, (_REOPENED, _ALL_GROUPS), groups, group),
        ]

    def __call__(self) -> None:
        if self._screen is not None:
            self._screen()
        if self._plan():
            for each in self._rounds:
                while each.choose():
                    each.run()


class _Round:
    """Runs so many groups for the copies whose task is among `kinds`, a few copies at a time."""

    def __init__(
        self,
        query: RiskQuery,
        sampler: SamplerState,
        kinds: tuple[int, int],
        groups: int,
        group: int,
    ) -> None:
        size, paths = query.batch.size, groups * group
        # Wide enough to hide the cost of a call, but a half-empty run must not waste much.
        width = int(np.clip(np.clip(8 * size, 256, 1024) // paths, 1, size))
        rollouts, margin = Rollouts(query, paths, width), Margin.of(query.safe_set)
        futures, cursor = rollouts.futures, np.zeros(2, np.int64)
        seen = (np.full((margin.parts, futures.size), np.inf), np.zeros(futures.size))
        note = stage(_note, margin, futures.path, futures.cost, np.zeros_like(futures.state), seen)
        self.choose = stage(_choose, sampler[0], kinds, cursor, rollouts.chosen, seen)
        self.run = in_order(
            *rollouts.fork,
            *(run for step in rollouts.steps for run in (*step, note)),
            stage(_judge, sampler, cursor, rollouts.chosen, seen, group, np.zeros(margin.parts)),
        )


@kernel
def _plan(
    clock: tuple[Array, Array, Array, Array], wanted: Array, decided: Array, sampler: SamplerState
) -> bool:
    """Returns whether any copy needs sampling."""
    (steps, keys, last_keys, idle), (tasks, settled, strayed, risk) = clock, sampler
    busy = False
    for i in range(len(steps)):
        if steps[i] == 0:
            settled[0, i] = False
            for part in range(len(strayed)):
                strayed[part, i] = 0.0
        # A partial reset throws away the results of the copies that it left as they were.
        needed = wanted[i] and not (idle[i] and keys[i] == last_keys[i])
        tasks[i], last_keys[i] = _DONE, keys[i]
        if needed and decided[i] == UNDECIDED:
            tasks[i], busy = _FIRST_GROUP if settled[0, i] else _ALL_GROUPS, True
        elif needed:
            risk[0, i] = decided[i]
    return busy


@kernel
def _choose(
    tasks: Array, kinds: tuple[int, int], cursor: Array, chosen: Array, seen: tuple[Array, Array]
) -> bool:
    """Choose the next copies, if any. `cursor` holds where to go on, and how many were chosen."""
    i, count = cursor[0], 0
    while i < len(tasks) and count < len(chosen):
        if kinds[0] <= tasks[i] <= kinds[1]:
            chosen[count], count = i, count + 1
        i += 1
    cursor[0], cursor[1] = i if count else 0, count
    if count:
        for place in range(count, len(chosen)):
            chosen[place] = chosen[0]
        least, left = seen
        for j in range(len(left)):
            left[j] = 0.0
        for part in range(len(least)):
            for j in range(len(left)):
                least[part, j] = np.inf
    return count > 0


@kernel
def _note(margin: Margin, path: Array, cost: Array, work: Array, seen: tuple[Array, Array]) -> None:
    """Keep each future's least margin in each part, and whether it has left."""
    least, left = seen
    for j in range(len(left)):
        left[j] = cost[j] if cost[j] > left[j] else left[j]
    lower_each_part(margin, path[len(path) - 1 :], work, least, len(left))


@inlined
def _is_settled(
    least: Array, first: int, group: int, left: float, known: Array, found: Array
) -> bool:
    """`known` is how far earlier steps' futures strayed. `found` takes in this group's."""
    staying, leaving = left == 0.0, False
    for part in range(len(least)):
        total, low, high = 0.0, np.inf, -np.inf
        for margin in least[part, first : first + group]:
            total, low, high = total + margin, min(low, margin), max(high, margin)
        mean = total / group
        deviation = max(high - mean, mean - low)
        staying &= mean > max(_STAYING * deviation, _RECORD * known[part])
        leaving |= mean < -_LEAVING * deviation
        found[part] = max(found[part], deviation)
    return staying or leaving


@kernel
def _judge(
    sampler: SamplerState,
    cursor: Array,
    chosen: Array,
    seen: tuple[Array, Array],
    group: int,
    found: Array,
) -> None:
    (tasks, settled, strayed, risk), (least, left) = sampler, seen
    paths = len(left) // len(chosen)
    for place in range(cursor[1]):
        i, total, counted, decided = chosen[place], 0.0, 0, 0
        for part in range(len(found)):
            found[part] = strayed[part, i]
        for first in range(place * paths, (place + 1) * paths, group):
            gone = 0.0
            for each in left[first : first + group]:
                gone += each
            is_settled = _is_settled(least, first, group, gone, strayed[:, i], found)
            decided += group * is_settled
            if not (is_settled and tasks[i] == _REOPENED):
                total, counted = total + gone, counted + group
        if tasks[i] == _FIRST_GROUP and not decided:
            tasks[i] = _REOPENED
        else:
            risk[0, i], settled[0, i] = total / counted, 2 * decided > paths
            for part in range(len(found)):
                strayed[part, i] = found[part]
