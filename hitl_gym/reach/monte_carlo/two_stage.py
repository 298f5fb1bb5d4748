"""The risk as a share of sampled futures, with the effort spent where the outcome is open.

The futures of a copy fall into equal groups. A group is *settled* if all of it stays or all of it
leaves, by a wide margin for its spread. After a step whose groups were mostly settled, only the
first is run, and the others join it only if it is open. The risk is then the mean over the open
groups alone. Each of those is as likely to have come first, so the estimate stays unbiased.
"""

import math

import numpy as np

from hitl_gym.reach.monte_carlo.bounds import UNDECIDED, bind_bounds
from hitl_gym.reach.monte_carlo.rollouts import RiskQuery, Rollouts
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel, stage

_GROUPS, _LEAST_GROUP = 8, 16
# Margins, in a group's largest deviation from its mean, which is about 2 standard deviations.
# A risk near 0 has to be sharper than one near 1.
_STAYING, _LEAVING = 1.6, 1.1
_RECORD = 0.9  # of the largest deviation in the episode, which remembers rare, sudden moves
_DONE, _FIRST_GROUP, _REOPENED, _ALL_GROUPS = range(4)

# What is left to do for each copy, whether its last step was settled, how far its futures have
# strayed along each face (faces, batch), and its risk.
SamplerState = tuple[Array, Array, Array, Array]


class SampledRisk:
    """A stage that writes `risk` (1, batch) for the `wanted` copies."""

    def __init__(self, query: RiskQuery, samples: int, wanted: Array, risk: Array) -> None:
        batch, groups = query.batch, int(np.clip(samples // _LEAST_GROUP, 1, _GROUPS))
        group, faces = math.ceil(samples / groups), len(query.safe_set.halfspaces()[1])
        tasks, decided = np.zeros(batch.size, np.int64), np.full(batch.size, UNDECIDED)
        sampler = (tasks, batch.memory(1, dtype=np.bool_), batch.memory(faces), risk)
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
                    for run in each.stages:
                        run()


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
        rollouts, faces = Rollouts(query, paths, width), query.safe_set.halfspaces()
        futures, cursor = rollouts.futures, np.zeros(2, np.int64)
        seen = (np.full((len(faces[1]), futures.size), -np.inf), np.zeros(futures.size))
        note = stage(_note, faces, futures.state, futures.cost, np.zeros(futures.size), seen)
        self.choose = stage(_choose, sampler[0], kinds, cursor, rollouts.chosen, seen)
        self.stages = (
            *rollouts.fork,
            *(run for step in rollouts.steps for run in (*step, note)),
            stage(_judge, sampler, cursor, rollouts.chosen, seen, group, np.zeros(len(faces[1]))),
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
            for face in range(len(strayed)):
                strayed[face, i] = 0.0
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
        peaks, left = seen
        for j in range(len(left)):
            left[j] = 0.0
        for face in range(len(peaks)):
            for j in range(len(left)):
                peaks[face, j] = -np.inf
    return count > 0


@kernel
def _note(
    faces: tuple[Array, Array], state: Array, cost: Array, height: Array, seen: tuple[Array, Array]
) -> None:
    """Keep each future's greatest height above each face, and whether it has left."""
    (normals, offsets), (peaks, left) = faces, seen
    for j in range(len(left)):
        left[j] = cost[j] if cost[j] > left[j] else left[j]
    for face in range(len(offsets)):
        offset, terms = offsets[face], 0
        for r in range(len(state)):
            weight = normals[face, r]
            if weight != 0.0:
                for j in range(len(left)):
                    height[j] = weight * state[r, j] + (height[j] if terms else -offset)
                terms += 1
        for j in range(len(left)):
            above = height[j] if terms else -offset
            peaks[face, j] = above if above > peaks[face, j] else peaks[face, j]


@inlined
def _is_settled(
    peaks: Array, first: int, group: int, left: float, known: Array, found: Array
) -> bool:
    """`known` is how far earlier steps' futures strayed. `found` takes in this group's."""
    staying, leaving = left == 0.0, False
    for face in range(len(peaks)):
        heights = peaks[face, first : first + group]
        total, least, most = 0.0, np.inf, -np.inf
        for height in heights:
            total, least, most = total + height, min(least, height), max(most, height)
        mean = total / group
        deviation = max(most - mean, mean - least)
        staying &= mean < -max(_STAYING * deviation, _RECORD * known[face])
        leaving |= mean > _LEAVING * deviation
        found[face] = max(found[face], deviation)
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
    (tasks, settled, strayed, risk), (peaks, left) = sampler, seen
    paths = len(left) // len(chosen)
    for place in range(cursor[1]):
        i, total, counted, decided = chosen[place], 0.0, 0, 0
        for face in range(len(found)):
            found[face] = strayed[face, i]
        for first in range(place * paths, (place + 1) * paths, group):
            gone = 0.0
            for each in left[first : first + group]:
                gone += each
            is_settled = _is_settled(peaks, first, group, gone, strayed[:, i], found)
            decided += group * is_settled
            if not (is_settled and tasks[i] == _REOPENED):
                total, counted = total + gone, counted + group
        if tasks[i] == _FIRST_GROUP and not decided:
            tasks[i] = _REOPENED
        else:
            risk[0, i], settled[0, i] = total / counted, 2 * decided > paths
            for face in range(len(found)):
                strayed[face, i] = found[face]
