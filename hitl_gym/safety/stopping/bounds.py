"""The bounds on which the test of an input rests, as measured on recoveries from all over.

They are the margin's Lipschitz constants, the tube that holds the real plant, and how far the plant
can still go from each speed. Each is the worst that is found, times a factor of safety.
"""

from collections.abc import Callable

import numpy as np

from hitl_gym.plants.integrator import at_points
from hitl_gym.safety.problem import NoGuaranteeError
from hitl_gym.safety.stopping.design import Designer, others_in_words
from hitl_gym.safety.stopping.flow import CHANGE, FIRST, LAST, STATE, Columns, Flow, move
from hitl_gym.safety.stopping.law import TRACKING, Law
from hitl_gym.safety.stopping.obstacles import Movers
from hitl_gym.safety.stopping.paths import Loop, Paths, Real, follow
from hitl_gym.safety.stopping.rollout import (
    BINS,
    BINS_AN_OCTAVE,
    CREDIT,
    DOWN,
    FADED,
    FLOOR,
    FREE_SLIP,
    NEAR,
    NORM,
    SLOWEST,
    UP,
    WAIT,
    Gauge,
    Obstacles,
    Test,
)
from hitl_gym.safety.stopping.spread import Trial, Widths, widest_error
from hitl_gym.safety.stopping.structure import Structure
from hitl_gym.support.checks import Array

_EDGE, _TRACKED, _VARIED = 2_048, 192, 192  # samples
_STEEPER, _FURTHER, _WIDER, _WIDER_UNPUSHED = 1.05, 1.3, 1.25, 2.0  # factors of safety
_BEYOND = 4.0  # times the greatest speeds that pushes gave, past the fastest that a test accepts
_ROUNDING = 3e-3  # of a usual step: what another integration of the same plant may differ by
_FLOWS = ((1, 1.5), (1, 0.3), (1, 0.03), (2, 0.01), (4, 0.002), (16, 0.0))  # pieces, tolerance
_STIFFER = 2.0  # times the least error in motion, up to which a stiffer tracker's tube is worth it
_NUMBERS = 2_000_000  # in the rollouts that a spread is fitted to
_STILL, _FAR = 1e-6, 1e30  # a speed, and the error of a plant that is lost
_CURVE_ERROR = 0.05  # in a margin's unit


def usual_steps(structure: Structure, starts: Array) -> tuple[Array, Array]:
    """A fast step of each state under a full input, and the weights that make that a speed of 1.

    A regulated state counts by its distance from rest, since the others still move meanwhile.
    """
    changes = np.abs(structure.change(starts, structure.corners(structure.limits, len(starts))))
    steps = np.nan_to_num(np.nanquantile(changes, 0.9, axis=0)) * structure.robot
    sizes = np.maximum(steps, np.quantile(np.abs(structure.errors(starts)), 0.9, axis=0))
    if structure.position.any():  # one that few samples move is in the same unit as the others
        sizes = np.where(structure.position & (sizes == 0), sizes[structure.position].max(), sizes)
    return steps, structure.robot / np.where(sizes > 0, sizes, 1e-3 * structure.scale)


class Bounds:
    """Measures a `Test` of `law`, from `starts` (k, n) whose recoveries may take so many `steps`.

    `stopped` is the share of them that came to rest, `longest` the steps that they took to all but
    stop, and `units` (parts,) the unit of each part of the margin.
    """

    def __init__(
        self, designer: Designer, law: Law, starts: Array, steps: int, tick: Callable[[], object]
    ) -> None:
        self.designer, self.structure, self.steps = designer, designer.structure, steps
        structure = self.structure
        self._ideal = structure.problem.is_ideal
        self.widths: Widths | None = None
        self.usual, weights = usual_steps(structure, starts)
        # The plant's own substeps are needed to tell whether dry friction holds it.
        loop = Loop(structure.flow._replace(tolerance=0.3 * self.usual), law, weights)
        starts = self._recovering(loop, starts)
        self.usual, weights = usual_steps(structure, starts)
        weights = self._balanced(loop._replace(weights=weights), starts)
        self._measure_margin(starts)
        tick()
        self.loop = Loop(self._flow(starts), law, weights)
        self._measure_tube(starts)
        tick()
        self._measure_drops(starts)
        tick()

    def _recovering(self, loop: Loop, starts: Array) -> Array:
        """The starts from which the backup stops the plant, within such limits as on speed."""
        structure = self.structure
        paths = follow(structure, loop, starts, self.steps, SLOWEST)
        stopped = paths.speeds[paths.ends - 1] < SLOWEST
        good = stopped & (paths.totals(~structure.allowed(paths.states)) == 0)
        self.stopped = float(good.mean())
        if self.stopped < 0.1:
            name = structure.plant.states[
                np.bincount((paths.changes[paths.ends - 1] * loop.weights).argmax(axis=1)).argmax()
            ]
            raise NoGuaranteeError(
                f"no controller was found that brings the plant to rest: under the best, {name} "
                f"goes on changing, or the plant breaks a limit, from {1 - self.stopped:.0%} of "
                "the states that were tried"
            )
        self._failing = starts[~stopped]
        return starts[good]

    def _balanced(self, loop: Loop, starts: Array) -> Array:
        """Weights under which a regulated state counts as much as the motion that it foretells."""
        structure = self.structure
        paths = follow(structure, loop, starts[:_VARIED], self.steps, 1e-4)
        moving = (paths.changes * loop.weights * structure.free).max(axis=1)
        settling = (paths.speeds < 0.1) & (moving > 1e-5)
        if not settling.any():
            return loop.weights
        changes = np.quantile(paths.changes[settling] / moving[settling, None], 0.9, axis=0)
        raised = np.clip(1 / changes, loop.weights, 50 * loop.weights)
        return np.where(structure.regulated, raised, loop.weights)

    def _gradients(self, x: Array) -> tuple[Array, Array]:
        """Margins (k, parts) and slopes (k, parts, n). The gentler side's leaves out a jump."""
        structure, margin = self.structure, self.structure.margin
        values = margin.each_at(x).T
        slopes = np.zeros((*values.shape, x.shape[1]))
        for r in np.flatnonzero(structure.reads.any(axis=0)):
            nudge = np.eye(x.shape[1])[r] * (size := 1e-6 * structure.scale[r])
            with np.errstate(invalid="ignore"):
                ahead, behind = ((margin.each_at(x + s * nudge).T - values) / s for s in (1, -1))
            slopes[..., r] = np.where(np.abs(ahead) < np.abs(behind), ahead, behind) / size
        return values, np.where(np.isfinite(slopes), slopes, 0.0)

    def _measure_margin(self, starts: Array) -> None:
        """Newton's steps take half of the samples to the edge of a part, however small it is."""
        structure, rng, parts = self.structure, self.structure.rng, self.structure.margin.parts
        errors = structure.errors(starts)[rng.integers(len(starts), size=_EDGE)]
        errors *= np.minimum(10 ** rng.uniform(-3, 3, (_EDGE, 1)), 1.0)
        x = rng.permutation(structure.crowded(structure.placed(errors)))
        aimed, rows = np.arange(_EDGE // 2) % max(parts, 1), np.arange(_EDGE // 2)
        metric = np.where(structure.obstacles, 1.0, structure.robot) * structure.scale**2
        furthest = _BEYOND * np.abs(structure.errors(starts)).max(axis=0)
        for _ in range(4 if parts else 0):
            values, slopes = (each[rows, aimed] for each in self._gradients(x[rows]))
            length = np.nan_to_num(values, posinf=0.0, neginf=0.0)
            length /= np.maximum(slopes**2 @ metric, 1e-300)
            widest = structure.outer.half_widths
            step = np.clip(length[:, None] * slopes * metric, -widest, widest)
            moved = x[rows] - step * rng.uniform(0.97, 1.03, (len(rows), 1))
            off = structure.errors(moved)
            x[rows] = structure.confined(moved - (off - off.clip(-furthest, furthest)))
        values, slopes = self._gradients(x)
        self.edge = x
        self.movers = movers = Movers(structure, x, slopes)
        strides = np.linalg.norm(slopes * self.usual, axis=2)
        self.units = np.ones(parts)
        for j in np.flatnonzero(strides.any(axis=0)):
            moves = np.flatnonzero(strides[:, j])
            nearest = moves[np.argsort(np.abs(values[moves, j]) / strides[moves, j])]
            self.units[j] = np.median(strides[nearest[: 1 + len(aimed) // parts // 2], j]) / 8
        floors = np.where(movers.floors > 0, movers.floors, np.inf)
        self.units = np.minimum(self.units, np.minimum(structure.room / 50, floors / 4))
        values, slopes = values / self.units, _STEEPER * np.abs(slopes) / self.units[:, None]
        self._sampled = slopes * (values > -4)[..., None]
        self._far = self._sampled.max(axis=0)
        near = (slopes * ((values > -4) & (values < NEAR))[..., None]).max(axis=0)
        self._near = np.where(near.any(axis=1, keepdims=True), near, self._far)
        reach = movers.table[:, UP] - movers.table[:, DOWN]
        self._creep = self._far[:, movers.index] @ reach
        self._near, self._far = self._near * structure.robot, self._far * structure.robot

    def _flow(self, starts: Array) -> Flow:
        """The fewest pieces of a step whose ends and middles the plant's own substeps confirm."""
        structure, plant = self.structure, self.structure.plant
        x = structure.placed(
            structure.errors(starts) * structure.rng.random((len(starts), 1)) ** 0.5
        )
        inputs = structure.inputs(structure.corners(structure.limits, len(x)))
        given = np.split(inputs, np.cumsum(plant.sizes[1:3]), axis=1)
        for pieces, share in _FLOWS:
            flow = Flow.of(structure.problem, structure.centres, pieces, share * self.usual)
            flow.tolerance[~structure.robot] = np.inf
            if not plant.continuous:
                break
            columns = Columns.of(flow, inputs[0], 0, len(x))
            columns.states[STATE], columns.inputs[:] = x.T, inputs.T
            move(flow, columns, len(x), 0.0)
            change, first, last = (columns.states[row].T for row in (CHANGE, FIRST, LAST))
            half = structure.problem.in_parts(2 * pieces)[0]
            middle = at_points(half, [x, *given], plant.substeps)[-1]
            end = at_points(half, [middle, *given], plant.substeps)[-1]
            errors = [middle - x - change / 2 - (first - last) / 8, end - x - change]
            worst = np.nanmax(np.abs(errors) @ self._near.T, initial=0.0)
            if worst <= _CURVE_ERROR:
                break
        # What even the finest pieces leave is paid for by a larger unit.
        coarser = max(worst / _CURVE_ERROR, 1.0) if plant.continuous else 1.0
        self.units = self.units * coarser
        self._near, self._far, self._creep, self._sampled = (
            a / coarser for a in (self._near, self._far, self._creep, self._sampled)
        )
        return flow

    def _errors(
        self,
        law: Law,
        starts: Array,
        first: Array,
        steps: int,
        finer: int,
        offsets: Array,
        alone: bool = False,
    ) -> Trial:
        """The real plant's errors, as the others, the gains and the sensors hold a limit or swing
        between the two. It starts `offsets` away, which may be the one error, `alone`."""
        structure, rng, plant = self.structure, self.structure.rng, self.structure.plant
        others, m, ends = structure.others.shape[1], plant.n_machine, structure.others
        if not self._ideal:
            errors = np.append(np.full(m, plant.gain_error), structure.noise)
            ends = np.hstack([ends, [-errors, errors]])
        shape = (len(starts), 1, ends.shape[1])
        periods = np.where(
            rng.random((shape[0], 1, 1)) < 0.3, 1e9, steps ** rng.random((shape[0], 1, 1)) + 1
        )
        phases = np.arange(steps)[:, None] / periods + rng.integers(4, size=shape) / 4 + 0.01
        waves = np.zeros((len(starts), steps, others + m + plant.n_states))
        waves[..., : shape[2]] = ends.mean(axis=0) if alone else np.where(phases % 1 < 0.5, *ends)
        waves[..., : others + m] = structure.inputs(
            waves[..., others:][..., :m], waves[..., :others]
        )
        flow = structure.flow._replace(smooth=False)
        flow = flow._replace(substeps=plant.substeps * (finer if structure.flow.smooth else 1))
        real, slowest = Real(flow, np.array(first), waves), SLOWEST
        if not self._ideal:
            seen = structure.sees_human / (1 + plant.gain_error)
            real, slowest = Real(*real[:3], np.array(offsets), plant.delay, seen), _STILL
        misled = law.gains[TRACKING].any() and structure.noise.any()
        restless = (self.designer.pushed or misled) and not alone
        paths = follow(
            structure, self.loop._replace(law=law), starts, steps, slowest * (not restless), real
        )
        paths.changes[:] = np.nan_to_num(paths.changes * structure.robot, nan=_FAR).clip(max=_FAR)
        return Trial(starts, offsets, paths)

    def _launches(self, starts: Array, count: int) -> tuple[Array, Array, Array]:
        """Starts, first inputs after which the backup recovers, and which are not left at rest."""
        structure, rng = self.structure, self.structure.rng
        starts = starts[np.arange(count) % len(starts)]
        starts[::3] -= structure.errors(starts[::3])
        first = structure.corners(
            self.loop.law.inputs[1:3] if self._ideal else structure.limits, count
        )
        if not self._ideal:  # a gain's error has to be told apart for each input and kind of motion
            gentle = np.minimum(10 ** rng.uniform(-2.5, 2, first.shape), 1.0)
            first = structure.trim + gentle * (first - structure.trim)
            starts[1::6] -= structure.errors(starts[1::6])
        first[::3], moving = structure.trim, np.arange(count) % 3 > 0
        after = starts + structure.change(starts, first)
        rough = follow(structure, self.loop, after, self.steps, SLOWEST)
        kept = (rough.speeds[rough.ends - 1] < SLOWEST) | ~moving
        kept &= rough.totals(~structure.allowed(rough.states)) == 0
        return starts[kept], first[kept], moving[kept]

    def _drifting(self, paths: Paths, steps: int, counted: Array) -> Array:
        """The states whose errors, in the `counted` steps, are still growing at the end."""
        early, late = (
            paths.changes[counted & (paths.ages * 2 // steps == k)].max(axis=0, initial=0.0)
            for k in range(2)
        )
        return (late > 1.3 * early + _ROUNDING * self.usual) | (np.maximum(early, late) == _FAR)

    def _held(self, paths: Paths, steps: int, counted: Array) -> None:
        if (grown := self._drifting(paths, steps, counted)).any():
            structure = self.structure
            raise NoGuaranteeError(
                f"the plant cannot be held at rest: {', '.join(structure.names(grown))} can be "
                f"made to drift by {others_in_words(structure)}"
            )

    def _measure_tube(self, recovering: Array) -> None:
        """Errors that arise at rest widen the tube, and the others are its slip or its spread."""
        structure, designer, ideal = self.structure, self.designer, self._ideal
        pushed, n = designer.pushed, len(self.usual)
        steps = self.steps if ideal and not pushed else max(2 * self.steps, 200)
        count = _TRACKED if ideal else int(np.clip(_NUMBERS // (steps * n), _TRACKED, 4 * _TRACKED))
        starts, first, moving = self._launches(recovering, count)
        widest = offsets = 0 * starts
        if not ideal:
            widest = widest_error(structure, recovering, self.loop.weights)
            offsets = structure.corners(np.array([-widest, widest]), len(starts))
            offsets *= np.minimum(10 ** structure.rng.uniform(-2, 1, (len(starts), 1)), 1.0)
        laws = [designer.tracked(self.loop.law, gain) for gain in designer.trackers]
        # A disturbance that grows with the input can make a tracker run away from a few starts.
        some = slice(None if ideal and structure.plant.n_disturbances and not pushed else 24)

        def cost(law: Law) -> float:
            paths = self._errors(law, starts[some], first[some], steps, 1, offsets[some]).paths
            if not ideal and self._drifting(paths, steps, paths.ages >= 0).any():
                return np.inf
            return float((paths.changes @ self._near.T).max(initial=0.0)) + 0.01

        costs = np.array([cost(law) for law in laws] if len(laws) > 1 else [0.0])
        best = int(np.argmax(costs <= (1.0 if ideal and not pushed else _STIFFER) * costs.min()))
        self.loop = self.loop._replace(law=(law := laws[best]))
        tube = np.zeros((steps, n)) + _ROUNDING * self.usual
        tube += 1.1 * designer.linear.tube(designer.trackers[best], steps)[0]
        slip, wider = np.zeros(n), _WIDER if pushed or not ideal else _WIDER_UNPUSHED
        halves = [np.arange(len(starts)) % 2 == k for k in range(2)]
        runs = [
            self._errors(law, starts[h], first[h], steps, 1 + 3 * k, 0 * starts[h])
            for k, h in enumerate(halves)
        ]
        for (_, _, paths), half in zip(runs, halves, strict=True):
            still = ~moving[half][paths.owners]
            np.maximum.at(tube, paths.ages[still], wider * paths.changes[still])
            self._held(
                paths, steps, (still & (pushed or not ideal)) | (paths.changes == _FAR).any(axis=1)
            )
        tube = np.maximum.accumulate(tube) * structure.robot
        for _, _, paths in runs if ideal else ():
            distances = paths.totals(paths.speeds)[paths.owners] - paths.remaining(paths.speeds)
            beyond = wider * paths.changes - tube[np.minimum(paths.ages, steps - 1)]
            slip = np.fmax(slip, (beyond / np.maximum(distances, 1e-9)[:, None]).max(axis=0))
        self._slip = slip + 0.1 * _ROUNDING * self.usual

        def displaced(offset: Array) -> Trial:
            some = structure.rng.choice(len(starts), count // 6)
            signed = structure.rng.choice([-1.0, 1.0], (len(some), 1)) * offset
            trial = self._errors(law, starts[some], first[some], steps, 1, signed, alone=True)
            self._held(trial.paths, steps, trial.paths.ages >= 0)
            return trial

        if not ideal:
            fading = structure.regulated & structure.reads[list(self.movers.contacts)].any(axis=0)
            widths = Widths(structure, self.loop.weights, tube, widest, fading, runs, displaced)
            widths.slipped += np.outer(self._slip, self.loop.weights)
            order = structure.rng.permutation(len(starts))[: count // 2]
            at_once = self._errors(law, starts[order], first[order], steps, 1, offsets[order])
            self._held(at_once.paths, steps, at_once.paths.ages >= 0)
            self.widths, self._slip, tube = widths, slip, widths.cover(at_once, tube)
        grown = np.flatnonzero((tube < 0.99 * tube[-1]).any(axis=1))
        self._tube = np.vstack([tube[: 1 + grown.max(initial=-1)], tube[-1]])
        width = self._tube[-1] + (
            0.0 if self.widths is None else self.widths.carried @ structure.noise
        )
        large = (self._near @ width > NEAR / 2)[:, None]
        self._tube_slopes = np.where(large, self._far, self._near)
        self.clearance = self.units * (1 + FREE_SLIP + self._tube_slopes @ width)

    def _spread(self, widths: Widths, parts: Array) -> Array:
        """The `Gauge.spread`. It also writes its rows of the `parts`."""
        structure, movers, slopes = self.structure, self.movers, self._tube_slopes
        contacts, away = np.zeros_like(slopes), movers.away()
        for j in movers.contacts:
            contacts[j] = movers.excuse(j, away, self.units[j])
            parts[CREDIT, j] = (slopes[j] * ~structure.regulated) @ self._tube[-1]
            parts[FLOOR, j] = movers.floors[j] / self.units[j] + parts[CREDIT, j]
            fade = widths.fade[structure.regulated & (slopes[j] > 0)].max(initial=1e-9)
            parts[WAIT, j] = _FURTHER * self._creep[j] / 2 / -np.log(fade)
            if self._standing(np.zeros(len(away)))[j] > 0.95 * movers.floors[j]:
                names = ", ".join(structure.names(structure.regulated & (slopes[j] > 0)))
                raise NoGuaranteeError(
                    f"the margin excuses a plant that stands still, but {names} cannot be held so "
                    f"near to rest against {others_in_words(structure)}; let it excuse more"
                )
        widest = np.where(structure.robot, widths.widest, np.inf)
        states = [widths.fade, widths.course, widest, widths.turned @ widths.widest, away]
        shares = self._sampled / np.where(slopes > 0, slopes, np.inf) * ~np.isnan(contacts)
        parts[NORM] = np.linalg.norm(shares, axis=2).max(axis=0).clip(1.0)
        return np.vstack([states, *widths.matrices, *np.stack([slopes, contacts], axis=1)])

    def _standing(self, widths: Array) -> Array:
        """The least (..., parts) that a margin's excuse has to give, under widths (..., n)."""
        errors = (widths + self._tube[-1]) * self.structure.regulated @ self._tube_slopes.T
        return self.units * (1 + FREE_SLIP + FADED + errors)

    def _waits(self, paths: Paths) -> Array:
        """A rollout knows the widths so far, so only those that are still to come make it wait."""
        if self.widths is None or not self.movers.contacts:
            return self.movers.waits(paths, np.zeros((1, len(self.units))))
        added = np.nan_to_num(paths.changes).clip(max=1e6) @ self.widths.most_slipped.T
        longest, any_ = (
            self.movers.waits(paths, self._standing(widths))
            for widths in (self.widths.running(added, paths), paths.remaining(added))
        )
        return longest * (any_ > 0)

    def _measure_drops(self, starts: Array) -> None:
        """The fall still to come, for each unit of speed, is the most at that or a lower speed.

        The starts that fall furthest for their speed are varied, twice over.
        """
        structure, rng = self.structure, self.structure.rng
        errors = structure.errors(starts)
        faint = errors[:_VARIED] * 10 ** rng.uniform(-6, 0, errors[:_VARIED].shape)
        tried, span = (
            np.vstack([starts, self._failing[:_VARIED], structure.placed(faint)]),
            np.abs(errors).max(axis=0),
        )
        widths, steepest = self.widths, self._far
        if widths is not None:
            steepest = steepest + self._tube_slopes @ widths.most_slipped
        ratios, waits = np.zeros((2, BINS, len(self.units)))
        self.fastest, self.longest, slip = 0.0, 1, self._tube_slopes @ self._slip
        for _ in range(3):
            paths = follow(structure, self.loop, tried, self.steps, SLOWEST)
            stopped = (paths.speeds[paths.ends - 1] < SLOWEST)[paths.owners]
            speeds = np.clip(paths.speeds, SLOWEST, 1e9)
            bins = np.minimum(BINS_AN_OCTAVE * np.log2(speeds / SLOWEST), BINS - 1).astype(int)
            left = paths.remaining(
                np.column_stack([paths.changes, speeds]) * (speeds > SLOWEST)[:, None]
            )
            falls = np.nan_to_num(left) @ np.vstack([steepest.T, slip]) / speeds[:, None]
            falls[~stopped] = 0.0
            falls[~stopped & (paths.ages < self.steps // 4) & (bins > BINS // 6)] = np.inf
            for table, values in (
                (ratios, falls),
                (waits, self._waits(paths) * stopped[:, None]),
            ):
                for b in np.unique(bins):
                    table[b] = np.maximum(table[b], values[bins == b].max(axis=0, initial=0.0))
            self.fastest = max(self.fastest, speeds[stopped].max(initial=0.0))
            self.longest = max(
                self.longest, int(paths.ages[stopped & (speeds > 1e-3)].max(initial=0)) + 1
            )
            worst = np.where(stopped, falls.max(axis=1, initial=0.0), 0.0)[paths.begins]
            elite = tried[np.argsort(-worst)[np.arange(_VARIED) % 16]]
            shift = structure.errors(elite) * rng.normal(size=elite.shape) * 0.5
            shift = (structure.errors(elite) + shift).clip(-span, span) - structure.errors(elite)
            places = structure.places(len(elite))
            tried = (
                elite + shift + 0.1 * (places - elite + structure.errors(elite)) * structure.free
            )
            tried = structure.confined(tried)
        ratios, waits = (
            np.maximum.accumulate(table)[[*range(1, BINS), -1]] for table in (ratios, waits)
        )
        tops = SLOWEST * 2 ** ((np.arange(BINS) + 1) / BINS_AN_OCTAVE)
        creep = np.where(self.movers.floors > 0, self._creep, 0.0) / 2
        self._drops = _FURTHER * (ratios * tops[:, None] + waits * creep)
        self._drops[tops > self.fastest * 1.3] = np.inf
        # Where braking depends on the place, a patch that no sample met could lengthen it.
        if structure.feels[structure.regulated][:, structure.position].any():
            self._drops[tops > 0.03] = np.inf

    def test(self) -> Test:
        slopes, parts = self._tube_slopes, np.zeros((WAIT + 1, len(self.units)))
        parts[:NORM] = 1 / self.units, slopes @ self._slip, self._creep
        spread = slopes[:0] if self.widths is None else self._spread(self.widths, parts)
        insets = self._tube @ slopes.T + FREE_SLIP
        tables = (
            [self._near.max(axis=0, initial=0.0), self._slip],
            self._near,
            self._tube,
            np.where(parts[FLOOR] > 0, insets[-1], insets),  # an excuse has one credit for all ages
            self._drops,
        )
        arrays = [np.array(table, float, order="C") for table in tables]
        obstacles = Obstacles(np.array(self.movers.table, order="C"))
        gauge = Gauge(self.structure.margin, obstacles, parts, np.array(spread, order="C"))
        gauge = gauge._replace(obstacles=self.movers.checked(gauge, self.loop.flow, self.longest))
        return Test._make([self.loop, gauge, *arrays, 2 * self.steps, 3 * max(self.fastest, 1.0)])
