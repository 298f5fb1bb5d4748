"""The human and the disturbances that take a recovery furthest past a face, by Pontryagin's rule.

Along a path x⁺ = F(x, w), the height Hx at step T has the costate λ = H at T and λ ← λ ∂F/∂x before
it. The others raise that height most by taking, at each step, the limit that λ ∂F/∂w points to.
That is exact for a linear loop, where it gives the support function. Otherwise it is repeated along
each new path, and ends at a local optimum.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.plants.backup import backup_input
from hitl_gym.plants.integrator import advance
from hitl_gym.safety.backup.recovery import FAR, Loop, Recovery, follow, override
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import compiled, kernel

# How much a predicted gain counts in each round. Above 1, it draws the search from a peak that it
# has climbed already to one that may prove higher.
_OPTIMISM = (1.0, 1.0, 3.0, 1.0, 1.0)
_WINDOWS = 7  # of time, in each of which the peak and the last step are aimed at
_WAITS = 8  # lengths of a wind-up that are tried
_MOST_FACES = 16  # the nearest ones, for each path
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
    """Searches for paths that leave `faces`. A state's `scale` is a usual change in it."""

    def __init__(self, recovery: Recovery, faces: Faces, scale: Array) -> None:
        self.recovery, self.faces, self.scale = recovery, faces, scale

    def judged(self, paths: Paths) -> Array:
        """The greatest Hx − h in each step, (steps, paths), as simulated or in continuous time."""
        loops = self.recovery.judged_loops
        parts = [
            np.max([follow(loop, self.faces, *part)[1].max(axis=1) for loop in loops], axis=0)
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
        best, highest = np.array(paths.others), np.full(paths.starts.shape[1], -np.inf)
        for wait in np.unique(np.geomspace(1, recovery.steps / 2 + 1, _WAITS).round().astype(int)):
            waited = paths._replace(others=both[np.maximum(steps + 1 - wait, 0)])
            parts = (follow(recovery.loop, self.faces, *part)[1] for part in self._parts(waited))
            score = np.concatenate([heights[wait:].max(axis=(0, 1)) for heights in parts])
            np.copyto(best, waited.others, where=score > highest)
            highest = np.maximum(highest, score)
        return self.search(paths._replace(others=best))[0]

    def _parts(self, paths: Paths) -> list[Paths]:
        numbers = len(paths.others) * (len(paths.starts) + len(self.faces[1]))
        size = int(np.clip(_NUMBERS // numbers, 4, 64))
        return [paths.take(slice(k, k + size)) for k in range(0, paths.starts.shape[1], size)]

    def _search(
        self, paths: Paths, after: int, move: Callable[[Array, Array], Array] | None
    ) -> tuple[Array, ...]:
        normals, loop, ends = (
            np.array(self.faces[0], order="C"),
            self.recovery.loop,
            self.recovery.others,
        )
        now, best = (Paths(*(np.array(a, order="C") for a in paths)) for _ in range(2))
        highest = np.full(paths.starts.shape[1], -np.inf)
        for turn in range(len(_OPTIMISM) + 1):
            states, heights = follow(loop, self.faces, *now)
            score = heights[after:].max(axis=(0, 1))
            for kept, array in zip(best, now, strict=True):
                np.copyto(kept, array, where=score > highest)
            highest = np.maximum(highest, score)
            if turn == len(_OPTIMISM):
                break
            aims, nudges = _aims(heights, after), (-1) ** turn * _NUDGE * self.scale
            costates, before = np.zeros_like(now.starts), (now.starts, now.others.copy())
            model = (loop, normals, ends, nudges)
            _improve(*model, states, now.first, *aims, _OPTIMISM[turn], now.others, costates)
            if move is not None:
                now = now._replace(starts=move(now.starts, costates))
            if turn > 1 and all(map(np.array_equal, before, (now.starts, now.others))):
                break
        return *best, highest


def _aims(heights: Array, after: int) -> tuple[Array, Array, Array]:
    """The faces, steps and present heights to aim at, each (paths, aims), the latest first."""
    steps, count = len(heights), heights.shape[2]
    lost = np.cumsum((heights >= FAR).any(axis=1), axis=0) > 1
    heights = np.where(lost[:, None], -np.inf, heights)
    faces = np.argsort(-heights.max(axis=0), axis=0)[:_MOST_FACES]
    near = np.take_along_axis(heights, faces[None], axis=1)
    edges = after + np.unique(np.ceil((steps - after) * np.linspace(0, 1, _WINDOWS + 1) ** 2.5))
    times = []
    for begin, end in zip(edges[:-1].astype(int), edges[1:].astype(int), strict=True):
        times += [begin + near[begin:end].argmax(axis=0), np.full(faces.shape, end - 1)]
    when, which = np.vstack(times), np.tile(faces, (len(times), 1))
    order = np.argsort(-when, axis=0)
    when, which = (np.take_along_axis(a, order, axis=0) for a in (when, which))
    return which.T.copy(), when.T.copy(), heights[when, which, np.arange(count)].T.copy()


@compiled
def _linearise(
    loop: Loop, ends: Array, nudges: Array, states: Array, first: Array, others: Array, i: int
) -> Array:
    """∂F/∂(x, w) along path `i`, (steps, n + inputs, n), by differences. Steps are the columns."""
    steps, n = len(others), len(nudges)
    point, slopes = np.empty((n + ends.shape[1], steps)), np.zeros((steps, n + ends.shape[1], n))
    machine, work = np.empty((len(loop.law.low), steps)), np.empty((n, steps))
    path, nudge = np.empty((loop.substeps, n, steps)), np.empty(steps)
    x, human, other = point[:n], point[n : n + loop.humans], point[n + loop.humans :]
    for c in range(len(point)):
        if c >= n and ends[0, c - n] == ends[1, c - n]:
            continue
        for step in range(steps):
            for r in range(len(point)):
                point[r, step] = states[step, r, i] if r < n else others[step, r - n, i]
            if c < n:
                free = loop.plant.low[c] <= point[c, step] + nudges[c] <= loop.plant.high[c]
                nudge[step] = nudges[c] if free else -nudges[c]
            else:  # to the further limit, which sees past a stop or friction that holds the plant
                down, up = ends[0, c - n] - point[c, step], ends[1, c - n] - point[c, step]
                nudge[step] = up if up > -down else down
            point[c, step] += nudge[step]
        backup_input(loop.law, x, machine, work, steps)
        override(first, i, machine, human, 0)
        advance(loop.plant, x, human, machine, other, path, steps)
        for step in range(steps):
            for r in range(n):
                slope = (path[len(path) - 1, r, step] - states[step + 1, r, i]) / nudge[step]
                slopes[step, c, r] = slope if math.isfinite(slope) else 0.0
    return slopes


@kernel
def _sweep(
    slopes: Array, ends: Array, others: Array, times: Array, work: Array, gains: Array, push: bool
) -> None:
    """Take the costates `work[0, :n]` (n, aims) back from their `times` to the start.

    Adds to `gains` what the others could add to each height. With `push` they do, for the first.
    """
    n, count = slopes.shape[2], 0
    costates, product = work[0], work[1]
    for step in range(times[0], -1, -1):
        while count < len(times) and times[count] >= step:
            count += 1
        for c in range(slopes.shape[1]):
            for k in range(count):
                product[c, k] = 0.0
            for r in range(n):
                slope = slopes[step, c, r]
                for k in range(count):
                    product[c, k] += slope * costates[r, k]
        for r in range(n):
            for k in range(count):
                costates[r, k] = product[r, k]
        for r in range(ends.shape[1]):
            down, up = ends[0, r] - others[step, r], ends[1, r] - others[step, r]
            for k in range(count):
                gains[k] += max(product[n + r, k] * down, product[n + r, k] * up)
            if push and product[n + r, 0] != 0.0:
                others[step, r] = ends[int(product[n + r, 0] > 0.0), r]


@compiled
def _improve(
    loop: Loop,
    normals: Array,
    ends: Array,
    nudges: Array,
    states: Array,
    first: Array,
    faces: Array,
    times: Array,
    heights: Array,
    optimism: float,
    others: Array,
    costates: Array,
) -> None:
    """Turn each path's `others` on its most promising aim, and give that aim's first costate."""
    n, aims = len(nudges), faces.shape[1]
    work, gains = np.empty((2, n + ends.shape[1], aims)), np.empty(aims)
    for i in range(len(faces)):
        slopes, best, most = _linearise(loop, ends, nudges, states, first, others, i), 0, -math.inf
        for push in (False, True):
            begin, end = (best, best + 1) if push else (0, aims)
            for k in range(begin, end):
                gains[k] = 0.0
                for r in range(n):
                    work[0, r, k - begin] = normals[faces[i, k], r]
            _sweep(slopes, ends, others[:, :, i], times[i, begin:end], work, gains, push)
            for k in range(aims):
                if heights[i, k] + optimism * gains[k] > most:
                    best, most = k, heights[i, k] + optimism * gains[k]
        for r in range(n):
            costates[r, i] = work[0, r, 0] if math.isfinite(work[0, r, 0]) else 0.0
