"""A backup's terminal set: its states, and the search for a human who defeats the backup there."""

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import deepest_point, nearest_point, stacked
from hitl_gym.geometry.safe_set import as_safe_set
from hitl_gym.safety.backup.recovery import Recovery, follow
from hitl_gym.safety.backup.worst_human import Paths, WorstHuman
from hitl_gym.safety.boundary import Boundary, last_inside
from hitl_gym.safety.problem import NoGuaranteeError
from hitl_gym.support.checks import Array
from hitl_gym.support.limits import MAX_EPISODE_STEPS

_SAMPLES, _SEARCHES, _SCATTERED = 256, 32, 4_096
LONG_SEARCHES = 4  # of paths that last until the worst human has settled
_ALL_CORNERS = 3  # up to this many inputs, every corner of the others' limits is held
_LONGEST = 40_000  # steps of a recovery that is followed until it settles
_WIDEST = 1e5  # scales
_ROUNDING = 1e-9  # in units of a side


class TerminalSet:
    """The safe states of the terminal set, refused unless the backup keeps them safe for ever.

    Nothing is measured against the size of the safe set, which may be huge. A state's `scale` is
    how far the inputs move it in one recovery. A side of `safe` has that as its unit, or its own
    distance from `center` if that is less. `sides` are the terminal set's.

    `corners` (k, inputs) are the others' inputs that matter, as shares of their limits. Those who
    hold one end within `offset` of the terminal set. The worst human has done all the harm that
    they can after `settling` steps.
    """

    def __init__(self, recovery: Recovery) -> None:
        self.recovery, problem = recovery, recovery.problem
        given = as_safe_set(recovery.backup.terminal_set, problem.plant.states)
        self._given = safe, sides = problem.boundary, Boundary.of(given)
        box = self._closed(given.bounding_box())
        # Far beyond the plant's own motion, a bound is as good as none, and would drown the others.
        near = box.clip(np.zeros(box.dimension))
        size = np.maximum(np.abs(near), 1.0)
        if not self._is_within_curves(near[:, None]):
            near = self._roomiest(box, near)
        self.corners = self._corners(near, np.vstack([b.normals(near, size) for b in self._given]))
        if safe.weights.any() and (n := len(recovery.error)):  # see `Panel._rise_within`
            central = np.where(np.arange(self.corners.shape[1])[::-1] < n, 0.5, self.corners)
            self.corners = np.unique(np.vstack([self.corners, central]), axis=0)
        window = _WIDEST * self._spread(near, size)
        box = Box(np.maximum(box.low, near - window), np.minimum(box.high, near + window))
        self._box = box
        H, h = stacked(sides.faces, safe.faces, box.halfspaces())
        self._unit_faces = H * box.half_widths, h - H @ box.center
        self.center = self._center(near)
        self.scale = self._spread(self.center, box.half_widths)
        self.sides = self._in_units(sides, np.inf)
        self.safe = self._in_units(safe, -safe.heights(self.center[:, None])[:, 0])
        self.worst = WorstHuman(recovery, self.safe, self.scale)
        self.creeps = False
        self.settling = self._settling()
        self.offset = self._check()

    def _closed(self, box: Box) -> Box:
        """The safe part of `box`, cut off by the problem's region where both are open."""
        known, region = self.recovery.problem.known_bounds, self.recovery.problem.region
        low, high = np.maximum(box.low, known.low), np.minimum(box.high, known.high)
        if (low >= high).any():
            raise _not_inside()
        return Box(
            np.where(np.isfinite(low), low, np.minimum(region.low, high - region.half_widths)),
            np.where(np.isfinite(high), high, np.maximum(region.high, low + region.half_widths)),
        )

    def _center(self, near: Array) -> Array:
        H, h = self._unit_faces
        lengths = np.linalg.norm(H, axis=1)
        meets = h < 2 * np.sqrt(H.shape[1]) * lengths  # the others miss the box
        self._unit_faces = H, h = H[meets] / lengths[meets, None], h[meets] / lengths[meets]
        inside = np.zeros(H.shape[1]) if (h > 0.5).all() else deepest_point((H, h))
        if inside is None:
            raise _not_inside()
        center = self._box.center + inside * self._box.half_widths
        if any(each.weights.any() for each in self._given):
            center = self._roomiest(self._box, near, center)
            inside = (center - self._box.center) / self._box.half_widths
        self._inside = inside
        return center

    def _is_within_curves(self, x: Array) -> Array:
        return (self._given[0].curve(x) >= 0) & (self._given[1].curve(x) >= 0)

    def _roomiest(self, box: Box, near: Array, *others: Array) -> Array:
        """The state of `box` furthest inside both sets, of `others` and some at every scale."""
        rng, shape = np.random.default_rng(0), (_SCATTERED, len(near))
        shrinking = np.minimum(10 ** rng.uniform(-6, 6, shape), 1.0)
        x = np.vstack(
            [*others, near + shrinking * (rng.uniform(box.low, box.high, shape) - near)]
        ).T
        scaled = (each.in_units(each.steepness(box.half_widths, x)) for each in self._given)
        heights = np.vstack([each.heights(x) for each in scaled]).max(axis=0)
        if heights.min() >= 0:
            raise _not_inside()
        return x[:, heights.argmin()]

    def held(self, starts: Array, corners: Array, steps: int) -> Paths:
        """Paths from `starts` (n, k) on which the others hold `corners` (k, inputs)."""
        low, high = self.recovery.others
        values = (low + (high - low) * corners).T
        others = np.broadcast_to(values, (steps, *values.shape))
        return Paths(starts, self.recovery.unset(len(corners)), others)

    def _held_from(self, start: Array, corners: Array, steps: int) -> Paths:
        return self.held(np.tile(start[:, None], len(corners)), corners, steps)

    def _states(self, paths: Paths) -> Array:
        """Paths from one start, before sides have units. None strays far from the safe set."""
        safe = self.recovery.problem.boundary
        room = np.abs(safe.heights(paths.starts[:, :1])[:, 0])
        sides = safe.in_units(np.where(room > 0, 4 * room, np.inf))
        return np.nan_to_num(follow(self.recovery.loop, sides, *paths)[0])

    def _corners(self, start: Array, normals: Array) -> Array:
        """With many inputs, only those that push on a side the most, at once or in the long run."""
        recovery, varied = self.recovery, np.ptp(self.recovery.others, axis=0) > 0
        convex = not any(each.weights.any() for each in self._given)
        if convex and (worst := recovery.worst_corner(normals)) is not None:
            return worst[None]
        if varied.sum() <= _ALL_CORNERS:
            return recovery.problem.lattice(varied)
        singly = np.vstack([np.zeros(len(varied)), np.eye(len(varied))]) / 2 + 0.5
        paths, error = self._held_from(start, singly, recovery.steps), recovery.error
        paths.first[len(paths.first) - len(error) :] = (error + 1e-3 * recovery.lost_error)[:, None]
        heights = normals @ self._states(paths)[1:]
        pushes = heights[..., 1:] - heights[..., :1]
        corners, counts = np.unique(
            np.vstack([pushes[0], pushes.sum(axis=0)]) > 0, axis=0, return_counts=True
        )
        return corners[np.argsort(-counts)[:32]].astype(float)

    def _spread(self, start: Array, otherwise: Array) -> Array:
        """The spread of the paths that begin with a full input of the machine, or with none."""
        recovery, plant = self.recovery, self.recovery.problem.plant
        limits, size = plant.action_limits, len(self.corners)
        kicks = np.vstack([np.zeros(plant.n_machine), np.diag(limits.low), np.diag(limits.high)])
        paths = self._held_from(start, np.tile(self.corners, (len(kicks), 1)), recovery.steps + 1)
        paths.first[: plant.n_machine] = np.repeat(kicks, size, axis=0).T
        spread = np.ptp(self._states(paths), axis=2).max(axis=0) / 2
        return np.where(spread > 0, spread, otherwise)

    def _in_units(self, sides: Boundary, room: Array | float) -> Boundary:
        x = self.around(_SAMPLES, np.random.default_rng(0))
        units = np.minimum(sides.steepness(self.scale, x), room)
        return sides.in_units(np.where(units > 0, units, 1.0))

    def around(self, count: int, rng: np.random.Generator) -> Array:
        """States (n, count) of the problem's region, from close by the centre to far from it."""
        ways = rng.normal(size=(count, len(self.scale))) * self.scale
        x = self.center + ways * np.geomspace(0.3, 100, count)[:, None]
        return self.recovery.problem.region.clip(x).T

    def _moved(self, start: Array, end: Array) -> Array:
        """Points (k, n) of the unit box: `end`, or where a curved side stops the way to it."""
        center, widths = self._box.center[:, None], self._box.half_widths[:, None]
        return last_inside(lambda y: self._is_within_curves(center + y * widths), start.T, end.T).T

    def states(self, count: int, rng: np.random.Generator) -> Array:
        """States (n, count), most of them on the edge."""
        (H, h), x = self._unit_faces, np.tile(self._inside, (count, 1))
        # A walk along the axes from wall to wall ends in corners, however thin the set is.
        for axis in np.tile(np.arange(x.shape[1]), 3):
            signs = rng.choice([-1.0, 1.0], count)
            nearing = signs[:, None] * H[:, axis]
            room = np.maximum(h - x @ H.T, 0.0) / np.maximum(nearing, 1e-300)
            share = np.minimum(3 * rng.random(count), 1 - 1e-9)
            stride = signs * share * np.where(nearing > 0, room, np.inf).min(axis=1)
            x = self._moved(x, x + np.outer(stride, np.arange(x.shape[1]) == axis))
        return (self._box.center + x * self._box.half_widths).T

    def _furthest(self, starts: Array, costates: Array) -> Array:
        """The states of the set that lie furthest along `costates`, both (n, k)."""
        (H, h), box = self._unit_faces, self._box
        points, ways = (starts.T - box.center) / box.half_widths, costates.T * box.half_widths
        ends = points.copy()
        for point, way in zip(ends, ways, strict=True):
            far = point + 1e3 * way / (np.abs(way).max() or 1.0)
            if (back := nearest_point((H, h - H @ far))) is not None:
                point[:] = (far + back).round(9) * (1 - 1e-8) + 1e-8 * self._inside
        return (box.center + self._moved(points, ends) * box.half_widths).T

    def _settling(self) -> int:
        """Double the time from the centre until the worst heights have all but stopped rising.

        A side is done once its rises shrink, and four times their geometric series fits below it.
        Runge-Kutta steps let a plant creep where friction holds it. So a side is also done, and the
        plant `creeps`, if a steady rise would not reach it in the longest episode.
        """
        sides, steps, plant = self.safe, self.recovery.steps, self.recovery.problem.plant
        highest, rise = self._highest(sides, steps), np.zeros(len(sides.h))
        while len(rise):
            steps *= 2
            last, rise = rise, np.maximum(self._highest(sides, steps) - highest, 0.0)
            highest = highest + rise
            if steps == 2 * self.recovery.steps:
                continue
            ratio = np.minimum(rise / np.maximum(last, 1e-300), 0.9)
            to_come = rise * np.maximum(ratio / (1 - ratio), 1.0)
            rising = (rise > 1e-6 - 1e-14 * highest) & ((ratio == 0.9) | (4 * to_come > -highest))
            if plant.continuous and plant.linear is None and steps > 4 * self.recovery.steps:
                slow = rise * MAX_EPISODE_STEPS < -highest * steps / 2
                creeping = rising & slow & (rise < 2.5 * last)
                rising, self.creeps = rising & ~creeping, self.creeps or bool(creeping.any())
            sides, highest, rise = sides.take(rising), highest[rising], rise[rising]
            if len(rise) and 2 * steps > _LONGEST:
                raise self._refusal(
                    self.center,
                    f"drift away from the terminal set: after {steps:,} steps it still nears a "
                    "side of the safe set",
                )
        return steps

    def _highest(self, sides: Boundary, steps: int) -> Array:
        """For each side, the greatest height that is found in the second half of `steps`."""
        paths, highest = self._held_from(self.center, self.corners, steps), np.empty(len(sides.h))
        heights = follow(self.recovery.loop, sides, *paths)[1][steps // 2 :].max(axis=0)
        for side, held in enumerate(heights):
            found, highest[side] = paths.take(held.argmax(keepdims=True)), held.max()
            if len(self.corners) > 1:
                worst = WorstHuman(self.recovery, sides.take([side]), self.scale)
                found, (highest[side],) = worst.search(found, steps // 2)
            if highest[side] > _ROUNDING:
                self._refuse_exits(found)
        return highest

    def _check(self) -> float:
        """Search from the states that held corners take nearest to a side. Returns `offset`."""
        recovery = self.recovery
        starts = self.states(_SAMPLES, np.random.default_rng(0))
        corners = np.resize(self.corners, (_SAMPLES, self.corners.shape[1]))
        paths = self.held(starts, corners, 3 * recovery.steps)
        states, heights = follow(recovery.loop, self.safe, *paths)
        if len(self.safe.h):
            # The sides take turns to choose, since the nearest may not be the one that fails.
            peaks = heights.max(axis=0)
            ranks = np.argsort(-peaks, axis=1)[np.argsort(-peaks.max(axis=1))]
            picks = list(dict.fromkeys(ranks.T.ravel()[: 8 * _SEARCHES].tolist()))[:_SEARCHES]
            self._search_from(starts[:, picks], corners[picks])
        out = [self.sides.heights(x).max(axis=0, initial=0.0) for x in states[-recovery.steps :]]
        return float(np.nan_to_num(np.min(out, axis=0)).max())

    def _search_from(self, starts: Array, corners: Array) -> None:
        """The start matters most early on, so only the highest paths are searched to the end."""
        switches, steps = len(self.corners) > 1, self.recovery.steps
        paths = self.held(starts, corners, 3 * steps if switches else steps)
        found, heights = self.worst.search(paths, move=self._furthest)
        if switches:
            self._refuse_exits(found.joined(self.worst.search_later(found)))
            highest = found.take(np.argsort(-heights)[:LONG_SEARCHES])
            found = self.worst.search(highest.prolonged(self.settling), move=self._furthest)[0]
        else:
            found = self.held(np.hstack([starts, found.starts]), np.tile(corners, (2, 1)), 1)
        self._refuse_exits(found.prolonged(self.settling))

    def _refuse_exits(self, paths: Paths) -> None:
        for step, path in np.argwhere(self.worst.judged(paths) > _ROUNDING)[:1]:
            outcome = f"leave the safe set in {step + 1} step(s)"
            if step >= self.recovery.steps:
                outcome = f"drift away from the terminal set and {outcome}"
            switches = np.diff(paths.others[: step + 1, :, path], axis=0).any(axis=1).sum()
            raise self._refusal(paths.starts[:, path], outcome, int(switches))

    def _refusal(self, start: Array, outcome: str, switches: int = 0) -> NoGuaranteeError:
        how = f", by switching {switches} times in step with the motion" if switches > 1 else ""
        central = np.array_equal(start, self.center)
        first = "Narrower human_limits" if central else "A smaller terminal set"
        who = "a human and disturbance" if self.recovery.problem.is_ideal else "a human and errors"
        return NoGuaranteeError(
            f"the backup fails its check: from {[float(f'{x:.4g}') for x in start]} in its "
            f"terminal set, {who} within their limits make the plant {outcome}"
            f"{how}. {first}, {'more damping' if how else 'a stronger controller'} or wider "
            "machine_limits would help"
        )


def _not_inside() -> NoGuaranteeError:
    return NoGuaranteeError("the backup's terminal_set must lie inside the safe set")
