"""The human and the disturbances that take a recovery furthest past a side, by Pontryagin's rule.

Along a path x⁺ = F(x, w), a side's height at step T has its normal as the costate λ at T, and
λ ← λ ∂F/∂x before it. The others raise that height most by taking, at each step, the w with the
largest λF(x, w). That is exact for a linear loop and a face, where it gives the support function.
Otherwise it is repeated along each new path, and ends at a local optimum.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.integrator import advance
from hitl_gym.safety.backup.recovery import FAR, Loop, Recovery, follow, write_inputs
from hitl_gym.safety.boundary import Boundary
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import compiled, kernel

# How much a predicted gain counts in each round. Above 1, it draws the search from a peak that it
# has climbed already to one that may prove higher.
_OPTIMISM = (1.0, 1.0, 3.0, 1.0, 1.0)
_WINDOWS = 7  # of time, in each of which the peak and the last step are aimed at
_WAITS = 8  # lengths of a wind-up that are tried
_RANDOM = 24  # humans for each start
_MOST_SIDES = 16  # the nearest ones, for each path
_NUDGE = 1e-2  # of a state's scale; wide enough to step over the chatter of dry friction
_NUMBERS = 2_000_000  # held at once


class Paths(NamedTuple):
    """What `follow` takes. The last axis of each array runs over the paths."""

    starts: Array
    first: Array
    others: Array

    def take(self, which: Array | slice) -> "Paths":
        return Paths(*(array[..., which] for array in self))

    def joined(self, other: "Paths") -> "Paths":
        return Paths(*(np.concatenate(pair, axis=-1) for pair in zip(self, other, strict=True)))

    def prolonged(self, steps: int) -> "Paths":
        """These paths over so many steps, with the others' last inputs held."""
        return self._replace(others=self.others[np.minimum(np.arange(steps), len(self.others) - 1)])


class WorstHuman:
    """Searches for paths that get past `sides`. A state's `scale` is a usual change in it."""

    def __init__(self, recovery: Recovery, sides: Boundary, scale: Array) -> None:
        self.recovery, self.sides, self.scale = recovery, sides, scale
        self._loop = recovery.tested_loop if sides.weights.any() else recovery.loop
        problem, (low, high) = recovery.problem, recovery.others
        levels = 2 if problem.plant.affine else max(problem.levels((high > low).sum(), True), 9)
        self._choices = np.linspace(low, high, levels).T.copy()  # (inputs, levels)

    def judged(self, paths: Paths) -> Array:
        """The greatest height in each step, (steps, paths), as simulated or in continuous time."""
        loops = self.recovery.judged_loops
        parts = [
            np.max([follow(loop, self.sides, *part)[1].max(axis=1) for loop in loops], axis=0)
            for part in self._parts(paths)
        ]
        return np.hstack(parts)

    def search(
        self, paths: Paths, after: int = 0, move: Callable[[Array, Array], Array] | None = None
    ) -> tuple[Paths, Array]:
        """The highest paths that are found from these, and their heights from step `after` on.

        With `move(starts, costates)`, which gives better starts, those are searched for too.
        """
        found = [self._search(part, after, move) for part in self._parts(paths)]
        *arrays, heights = (np.concatenate(same, axis=-1) for same in zip(*found, strict=True))
        return Paths(*arrays), heights

    def search_later(self, paths: Paths) -> Paths:
        """Search again from these paths' inputs, begun after a push the other way.

        Such a wind-up moves the peak to another time, which the slopes along a path cannot foresee.
        """
        recovery, steps = self.recovery, np.arange(len(paths.others))
        opposite = recovery.others.sum(axis=0)[:, None] - paths.others[:1]
        both = np.vstack([opposite, paths.others])
        waits = np.unique(np.geomspace(1, recovery.steps / 2 + 1, _WAITS).round().astype(int))
        waited = ((both[np.maximum(steps + 1 - wait, 0)], wait) for wait in waits)
        return self._search_best(paths, waited)

    def search_anywhere(self, paths: Paths, rng: np.random.Generator) -> Paths:
        """Search again from the best of many random humans, whom no slope may lead to."""
        (low, high), (steps, inputs, count) = self.recovery.others[..., None], paths.others.shape

        def human() -> Array:
            shares = np.clip(1.5 * rng.random((steps, inputs, count)) - 0.25, 0.0, 1.0)
            changes = rng.random((steps, 1, count)) < rng.random(count) ** 3
            latest = np.maximum.accumulate(changes * np.arange(steps)[:, None, None])
            return low + (high - low) * np.take_along_axis(shares, latest, axis=0)

        return self._search_best(paths, ((human(), 0) for _ in range(_RANDOM)))

    def _search_best(self, paths: Paths, tries: Iterable[tuple[Array, int]]) -> Paths:
        """Each try has the others' inputs, and the step from which its heights count."""
        best, highest = np.array(paths.others), np.full(paths.starts.shape[1], -np.inf)
        for others, after in tries:
            parts = self._parts(paths._replace(others=others))
            heights = (follow(self._loop, self.sides, *part)[1][after:] for part in parts)
            score = np.concatenate([each.max(axis=(0, 1)) for each in heights])
            np.copyto(best, others, where=score > highest)
            highest = np.maximum(highest, score)
        return self.search(paths._replace(others=best))[0]

    def _parts(self, paths: Paths) -> list[Paths]:
        numbers = len(paths.others) * (len(paths.starts) + len(self.sides.h))
        size = int(np.clip(_NUMBERS // numbers, 4, 64))
        return [paths.take(slice(k, k + size)) for k in range(0, paths.starts.shape[1], size)]

    def _search(
        self, paths: Paths, after: int, move: Callable[[Array, Array], Array] | None
    ) -> tuple[Array, ...]:
        loop, sides, rng = self.recovery.loop, self.sides, np.random.default_rng(0)
        now, best = (Paths(*(np.array(a, order="C") for a in paths)) for _ in range(2))
        highest = np.full(paths.starts.shape[1], -np.inf)
        for turn in range(len(_OPTIMISM) + 1):
            states, heights = follow(self._loop, sides, *now)
            score = heights[after:].max(axis=(0, 1))
            for kept, array in zip(best, now, strict=True):
                np.copyto(kept, array, where=score > highest)
            highest = np.maximum(highest, score)
            if turn == len(_OPTIMISM):
                break
            which, times, aimed = _aims(heights, after)
            at = states[times + 1, :, np.arange(len(times))[:, None]]
            curved = sides.gradient(at.reshape(-1, at.shape[2]).T, self.scale).T.reshape(at.shape)
            normals = np.ascontiguousarray(sides.H[which] - sides.weights[which, None] * curved)
            costates, before = np.zeros_like(now.starts), (now.starts, now.others.copy())
            model = loop, self._choices, (-1) ** turn * _NUDGE * self.scale
            aims = normals, times, aimed, _OPTIMISM[turn]
            _improve(*model, states, now.first, *aims, now.others, costates)
            if sides.weights.any():  # a whole change can carry the path right past an obstacle
                kept = rng.random((len(now.others), 1, len(times))) > 1 / (1 + turn)
                np.copyto(now.others, before[1], where=kept)
            if move is not None:
                now = now._replace(starts=move(now.starts, costates))
            if turn > 1 and all(map(np.array_equal, before, (now.starts, now.others))):
                break
        return *best, highest


def _aims(heights: Array, after: int) -> tuple[Array, Array, Array]:
    """The sides, steps and present heights to aim at, each (paths, aims), the latest first."""
    steps, count = len(heights), heights.shape[2]
    lost = np.cumsum((heights >= FAR).any(axis=1), axis=0) > 1
    heights = np.where(lost[:, None], -np.inf, heights)
    sides = np.argsort(-heights.max(axis=0), axis=0)[:_MOST_SIDES]
    near = np.take_along_axis(heights, sides[None], axis=1)
    edges = after + np.unique(np.ceil((steps - after) * np.linspace(0, 1, _WINDOWS + 1) ** 2.5))
    times = []
    for begin, end in zip(edges[:-1].astype(int), edges[1:].astype(int), strict=True):
        times += [begin + near[begin:end].argmax(axis=0), np.full(sides.shape, end - 1)]
    when, which = np.vstack(times), np.tile(sides, (len(times), 1))
    order = np.argsort(-when, axis=0)
    when, which = (np.take_along_axis(a, order, axis=0) for a in (when, which))
    return which.T.copy(), when.T.copy(), heights[when, which, np.arange(count)].T.copy()


@compiled
def _linearise(
    loop: Loop, choices: Array, nudges: Array, states: Array, first: Array, others: Array, i: int
) -> Array:
    """Along path `i`, (steps, rows, n): ∂F/∂x, and then what each of the `choices` adds to F.

    A whole change of an input sees past a state limit or friction that holds the plant.
    """
    steps, n, levels = len(others), len(nudges), choices.shape[1]
    point, slopes = np.empty((n + len(choices), steps)), np.zeros((steps, n + choices.size, n))
    machine, work = np.empty((len(loop.law.low), steps)), np.empty((2, n, steps))
    path, nudge = np.empty((loop.substeps, n, steps)), np.empty(steps)
    x, human, rest = point[:n], point[n : n + loop.humans], point[n + loop.humans :]
    given, errors = first[:, i : i + 1].copy(), len(loop.error)
    along = np.empty_like(point)
    for step in range(steps):
        for r in range(len(point)):
            along[r, step] = states[step, r, i] if r < n else others[step, r - n, i]
    for c in range(n + choices.size):
        for r in range(len(point)):
            for step in range(steps):
                point[r, step] = along[r, step]
        for step in range(steps):
            if c < n:
                free = loop.plant.low[c] <= point[c, step] + nudges[c] <= loop.plant.high[c]
                nudge[step] = nudges[c] if free else -nudges[c]
                point[c, step] += nudge[step]
            else:
                r, level = divmod(c - n, levels)
                nudge[step] = point[n + r, step] != choices[r, level]
                point[n + r, step] = choices[r, level]
        if not nudge.any():
            continue
        for r in range(errors):  # the first shares also move the true start
            moved = (others[0, r - errors, i] - point[r - errors, 0]) * given[r - errors, 0]
            x[r, 0] = clamp(x[r, 0] + moved, loop.plant.low[r], loop.plant.high[r])
        write_inputs(loop, x, point[n:], given, machine, work)
        advance(loop.plant, x, human, machine, rest[: loop.disturbances], path, steps)
        for step in range(steps):
            for r in range(n):
                slope = (path[len(path) - 1, r, step] - states[step + 1, r, i]) / nudge[step]
                slopes[step, c, r] = slope if math.isfinite(slope) else 0.0
    return slopes


@kernel
def _sweep(
    slopes: Array,
    choices: Array,
    others: Array,
    times: Array,
    work: Array,
    gains: Array,
    push: bool,
) -> None:
    """Take the costates `work[0, :n]` (n, aims) back from their `times` to the start.

    Adds to `gains` what the others could add to each height. With `push` they do, for the first.
    """
    n, levels, count = slopes.shape[2], choices.shape[1], 0
    costates, product = work[0], work[1]
    for step in range(times[0], -1, -1):
        while count < len(times) and times[count] >= step:
            count += 1
        for c in range(slopes.shape[1]):
            for k in range(count):
                product[c, k] = 0.0
            for r in range(n):
                slope = slopes[step, c, r]
                for k in range(count if slope != 0.0 else 0):
                    product[c, k] += slope * costates[r, k]
        for r in range(n):
            for k in range(count):
                costates[r, k] = product[r, k]
        for r in range(len(choices)):
            most, chosen = product[n + r * levels], 0
            for level in range(1, levels):
                other = product[n + r * levels + level]
                chosen = level if other[0] > most[0] else chosen
                for k in range(count):
                    most[k] = max(most[k], other[k])
            if push and most[0] > 0.0:
                others[step, r] = choices[r, chosen]
            for k in range(count):
                gains[k] += most[k] if most[k] > 0.0 else 0.0


@compiled
def _improve(
    loop: Loop,
    choices: Array,
    nudges: Array,
    states: Array,
    first: Array,
    normals: Array,
    times: Array,
    heights: Array,
    optimism: float,
    others: Array,
    costates: Array,
) -> None:
    """Turn each path's `others` on its most promising aim, and give that aim's first costate."""
    n, aims = len(nudges), times.shape[1]
    work, gains = np.empty((2, n + choices.size, aims)), np.empty(aims)
    for i in range(len(times)):
        slopes = _linearise(loop, choices, nudges, states, first, others, i)
        best, most = 0, -math.inf
        for push in (False, True):
            begin, end = (best, best + 1) if push else (0, aims)
            for k in range(begin, end):
                gains[k] = 0.0
                for r in range(n):
                    work[0, r, k - begin] = normals[i, k, r]
            _sweep(slopes, choices, others[:, :, i], times[i, begin:end], work, gains, push)
            for k in range(aims):
                if heights[i, k] + optimism * gains[k] > most:
                    best, most = k, heights[i, k] + optimism * gains[k]
        for r in range(n):
            costates[r, i] = work[0, r, 0] if math.isfinite(work[0, r, 0]) else 0.0
