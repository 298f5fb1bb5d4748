"""Obstacles that move: how fast they can, and whether a plant at rest is safe from them."""

import numpy as np

from hitl_gym.safety.problem import NoGuaranteeError
from hitl_gym.safety.stopping.flow import STATE, Columns, Flow
from hitl_gym.safety.stopping.paths import Paths, spare_for
from hitl_gym.safety.stopping.rollout import (
    DOWN,
    FADED,
    HIGH,
    INDEX,
    LOW,
    NOW,
    SCALE,
    UP,
    Gauge,
    Obstacles,
    measure,
    search_obstacles,
)
from hitl_gym.safety.stopping.structure import Structure
from hitl_gym.support.checks import Array

_PROBES, _RUNS, _CHECKS, _POINTS = 2_048, 64, 256, 64
_ANYWHERE = 1e6  # steps
_METHODS = ((0, 0), (6, 0), (6, 1), (6, 2), (6, 4), (6, 8), (6, 16))  # searches and leads


class Movers:
    """`floors` (parts,) is the least that obstacles can make of each part while the plant rests.

    Where that is above 0 the plant is not at fault once it stands, and has only to stop in time.
    From any other obstacle it has to keep clear of every place that the obstacle can ever reach.
    """

    def __init__(self, structure: Structure, edge: Array, slopes: Array) -> None:
        """`edge` (k, n) are states about the safe set's edge, with `slopes` (k, parts, n)."""
        self.structure, self.index = structure, np.flatnonzero(structure.obstacles)
        self.moved = np.asarray(structure.reads[:, self.index].any(axis=1))
        self.floors = np.full(len(self.moved), np.inf)
        self.contacts: dict[int, Array] = {}
        self.table, self.lasting = np.zeros((0, 6)), self.index
        if not len(self.index):
            return
        pairs = [self._pair(r, slopes) for r in self.index.tolist()]
        self.table = np.column_stack([self.index, pairs, *self._speeds()])
        self.rates = self.table[:, DOWN : UP + 1].copy()
        deep = edge.copy()
        deep[:, self.index] = edge[:, pairs]
        self._find_floors(structure.plant.state_limits.clip(np.vstack([edge, deep])))
        lasting = np.asarray(structure.reads[self.floors <= 0].any(axis=0))[self.index]
        self.table[lasting, DOWN : UP + 1] *= _ANYWHERE
        self.lasting, self._edge = self.index[lasting], edge

    def _pair(self, r: int, slopes: Array) -> int:
        """The robot's state that counts only by its difference from this one, or else this one."""
        felt = slopes[slopes[..., r] != 0]
        opposite = np.abs(felt + felt[:, [r]]) < 1e-2 * np.abs(felt[:, [r]])
        shares = opposite.sum(axis=0) * self.structure.robot / max(len(felt), 1)
        return int(shares.argmax()) if shares.max() > 0.5 else r

    def _speeds(self) -> tuple[Array, Array, Array, Array]:
        """The least and the most that each state changes in a step, and the bounds that it keeps.

        A state that sets another's speed needs bounds: its limits, its range, or those of its own
        dynamics.
        """
        structure, plant, index = self.structure, self.structure.plant, self.index
        low, high = (np.array(ends) for ends in (plant.state_limits.low, plant.state_limits.high))
        low = np.where(np.isfinite(low), low, plant.state_range.low)
        high = np.where(np.isfinite(high), high, plant.state_range.high)
        drives = (structure.feels & ~np.eye(len(low), dtype=bool))[index].any(axis=0)
        drives &= ~plant.periodic
        low, high = (
            np.where(drives, low, plant.state_limits.low),
            np.where(drives, high, plant.state_limits.high),
        )
        x, ends = np.tile(structure.rest, (_RUNS, 1)), []
        others = structure.corners(structure.others, _RUNS)
        for step in range(1_000 if (drives & np.isinf(high - low)).any() else 0):
            x[:, index] += structure.change(x, structure.trim, others)[:, index]
            if step % 500 == 499:
                ends.append(np.array([x.min(axis=0), x.max(axis=0)]))
        if ends:
            width = np.ptp(ends[1], axis=0)
            own = drives & (np.ptp(ends[0], axis=0) > 0.99 * width)
            low = np.where(own & np.isinf(low), ends[1][0] - 0.02 * width, low)
            high = np.where(own & np.isinf(high), ends[1][1] + 0.02 * width, high)
        box = np.where(
            np.isfinite([low, high]), [low, high], [structure.box.low, structure.box.high]
        )
        x = structure.corners(box, _PROBES)
        others = structure.corners(structure.others, _PROBES)
        changes = structure.change(x, structure.trim, others)[:, index]
        for r in np.flatnonzero(drives & ~(np.isfinite(high - low) & (high > low))):
            far = np.where(np.arange(len(low)) == r, 100 * x + 100 * structure.scale, x)
            fastest = np.abs(structure.change(far, structure.trim, others)[:, index]).max(axis=0)
            if (fastest > 1.1 * np.abs(changes).max(axis=0)).any() or low[r] == high[r]:
                raise NoGuaranteeError(
                    f"{plant.states[r]} sets how fast an obstacle moves, and nothing bounds it; "
                    "give it state_limits"
                )
        # Where it is not met at a corner, the greatest speed may lie between the probes.
        extremes = np.array([changes.min(0), changes.max(0)])
        sure = np.isclose(changes[:, None], extremes, rtol=1e-9, atol=0.0).mean(axis=0) > 0.01
        down, up = extremes * np.where(sure, 1.0, 1.05)
        return np.minimum(down, 0.0), np.maximum(up, 0.0), low[index], high[index]

    def _find_floors(self, x: Array) -> None:
        """Put at rest the states in which an obstacle, and nothing else, makes a part negative."""
        structure, margin = self.structure, self.structure.margin
        resting, elsewhere = x - structure.errors(x), x.copy()
        elsewhere[:, self.index] = structure.places(len(x))[:, self.index]
        met = (margin.each_at(x) < 0) & (margin.each_at(elsewhere) > 0)
        at_rest, alone = margin.each_at(resting), margin.each_at(elsewhere - structure.errors(x))
        for j in np.flatnonzero(self.moved):
            lowered = met[j] & (at_rest[j] < alone[j])
            self.floors[j] = at_rest[j, lowered].min() if lowered.any() else 0.0
            if self.floors[j] > 0:
                at_speed = np.where(lowered, margin.each_at(x)[j], np.inf)
                self.contacts[int(j)] = resting[at_speed.argmin()]

    def away(self) -> Array:
        """Far places (n,) at which the obstacles do least harm, with NaN for the other states."""
        structure = self.structure
        if not self.contacts:
            return np.full(len(structure.rest), np.nan)
        x = np.tile(structure.home, (_POINTS, 1))
        sides = structure.rng.choice([-1e3, 1e3], x.shape) * structure.outer.half_widths
        x[:, self.index] += sides[:, self.index]
        far = x[structure.margin.each_at(x)[list(self.contacts)].min(axis=0).argmax()]
        return np.where(structure.obstacles, far, np.nan)

    def excuse(self, part: int, away: Array, unit: float) -> Array:
        """Its contact (n,), with NaN for the regulated states.

        The part must be at least the less of its values there and with the obstacles `away`.
        """
        structure, x = self.structure, self._edge
        contact = np.where(structure.regulated, np.nan, self.contacts[part])
        own, *others = (
            structure.margin.each_at(np.where(np.isnan(given), x, given))[part]
            for given in (x, contact, away)
        )
        if (np.minimum(*others) > np.maximum(own, 0.0) + FADED * unit).any():
            raise NoGuaranteeError(
                "the margin excuses a plant that stands still by more in some places than in "
                "others, which cannot be told apart under errors; let the excuse depend on its "
                "speeds alone, as max(distance, 0.02 - abs(speed)) does"
            )
        return contact

    def waits(self, paths: Paths, needs: Array) -> Array:
        """For each step and part, how many later steps pass until no obstacle can do harm.

        The excuse must give what each step `needs` (steps, parts), and half of its floor.
        """
        structure, waits = self.structure, np.zeros((len(paths.speeds), len(self.moved)))
        for j, contact in self.contacts.items():
            touching = structure.margin.each_at(contact + structure.errors(paths.states))[j]
            exposed = touching < np.maximum(needs[:, j], self.floors[j] / 2)
            exposed |= paths.remaining(exposed) > 0
            waits[:, j] = paths.remaining(exposed) + exposed
        return waits

    def checked(self, gauge: Gauge, flow: Flow, longest: int) -> Obstacles:
        """The cheapest way to bound the parts that a random search of the boxes cannot beat."""
        if not len(self.index):
            return gauge.obstacles
        structure, rng, table, index = self.structure, self.structure.rng, self.table, self.index
        scale, parts = gauge.parts[SCALE], len(self.moved)
        off = np.abs(structure.margin.each_at(self._edge).T * scale)[:, self.moved].min(axis=1)
        near = np.argsort(off)[: len(off) // 2]
        x, steps = self._edge[rng.choice(near, _CHECKS)], rng.integers(1, longest + 2, (_CHECKS, 1))
        usual = self.rates.T
        x[:, index] -= 1.3 * steps * structure.corners(usual, _CHECKS)
        x[:, index] = x[:, index].clip(table[:, LOW], table[:, HIGH])
        low, high = (
            (x[:, index] + steps * way).clip(table[:, LOW], table[:, HIGH]) for way in usual
        )
        moved = np.flatnonzero(self.moved).tolist()
        worst = np.array([self._lowest(x, low, high, j) for j in moved]).T
        worst *= scale[self.moved]
        columns = Columns.of(flow, structure.inputs(structure.trim), parts, 1)
        spare, origin = spare_for(structure, flow).columns, np.zeros(2 * x.shape[1])
        for method in _METHODS:
            tried, bounds = (
                gauge._replace(obstacles=Obstacles(table, *method)),
                np.empty_like(worst),
            )
            for k, state in enumerate(x):
                origin[: len(state)] = columns.states[STATE, :, 0] = state
                ahead = int(steps[k, 0]) + method[1]
                measure(tried, origin, columns, 1, ahead)
                search_obstacles(tried, origin, columns, spare, 1, ahead)
                bounds[k] = columns.margins[NOW, :parts, 0][self.moved]
            if not ((bounds > np.maximum(worst, 0.0) + 0.1) & (worst < 32)).any():
                return tried.obstacles._replace(lead=2 * method[1])
        raise NoGuaranteeError(
            f"the margin is not convex in {', '.join(structure.names(structure.obstacles))}, so "
            "the worst place of a moving obstacle cannot be told; let the margin return each "
            "distance to it as a number of its own, and not their min()"
        )

    def _lowest(self, x: Array, low: Array, high: Array, part: int) -> Array:
        """The least of a part that is found at each state (k, n), with obstacles in its box."""
        rng, rows = self.structure.rng, np.arange(len(x))
        points, best = np.repeat(x[:, None], _POINTS, axis=1), (low + high) / 2
        for spread in (0.7, 0.7, 0.2, 0.06, 0.02):
            tried = best + spread * (high - low) * rng.uniform(-1, 1, (_POINTS, *best.shape))
            tried[0] = best
            points[..., self.table[:, INDEX].astype(int)] = tried.clip(low, high).swapaxes(0, 1)
            values = self.structure.margin.each_at(points.reshape(-1, x.shape[1]))[part]
            values = values.reshape(len(x), _POINTS)
            best = points[rows, values.argmin(axis=1)][:, self.index]
        return values.min(axis=1)
