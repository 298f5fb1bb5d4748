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
from hitl_gym.safety.stopping.law import Law
from hitl_gym.safety.stopping.obstacles import Movers
from hitl_gym.safety.stopping.paths import Loop, Paths, follow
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
from hitl_gym.safety.stopping.spread import Widths
from hitl_gym.safety.stopping.structure import Structure
from hitl_gym.safety.stopping.tube import Tube
from hitl_gym.support.checks import Array

_EDGE, _VARIED = 2_048, 192  # samples
_STEEPER, _FURTHER = 1.05, 1.3  # factors of safety
_BEYOND = 4.0  # times the greatest speeds that pushes gave, past the fastest that a test accepts
_FLOWS = ((1, 1.5), (1, 0.3), (1, 0.03), (2, 0.01), (4, 0.002), (16, 0.0))  # pieces, tolerance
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
        self.usual, weights = usual_steps(structure, starts)
        # The plant's own substeps are needed to tell whether dry friction holds it.
        loop = Loop(structure.flow._replace(tolerance=0.3 * self.usual), law, weights)
        starts = self._recovering(loop, starts)
        self.usual, weights = usual_steps(structure, starts)
        weights = self._balanced(loop._replace(weights=weights), starts)
        self._measure_margin(starts)
        tick()
        self._measure_tube(Loop(self._flow(starts), law, weights), starts)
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

    def _measure_tube(self, loop: Loop, starts: Array) -> None:
        structure, excused = self.structure, list(self.movers.contacts)
        fading = structure.regulated & structure.reads[excused].any(axis=0)
        tube = Tube(self.designer, loop, starts, self.steps, self.usual, self._near, fading)
        self.loop, self._tube, self._slip, self.widths = (
            tube.loop,
            tube.radii,
            tube.slip,
            tube.widths,
        )
        self._speed_limit = tube.fastest
        at_rest = self._tube[-1] + (
            tube.widths.carried @ structure.plant.state_error if tube.widths else 0.0
        )
        large = (self._near @ at_rest > NEAR / 2)[:, None]
        self._tube_slopes = slopes = np.where(large, self._far, self._near)
        self._excused = np.isin(np.arange(len(slopes)), excused)[:, None] & structure.regulated
        shares = self._sampled / np.where((slopes > 0) & ~self._excused, slopes, np.inf)
        self._norms = np.linalg.norm(shares, axis=2).max(axis=0).clip(1.0)
        self.clearance = self.units * (1 + FREE_SLIP + self._cost(at_rest))

    def _cost(self, radii: Array) -> Array:
        """What errors (..., n) take from each part, as in `allow_for_errors`."""
        slopes = self._tube_slopes
        if self.widths is None:
            return radii @ slopes.T
        shares = radii[..., None, :] * slopes * ~self._excused
        lasting = np.minimum(shares.sum(axis=-1), self._norms * np.linalg.norm(shares, axis=-1))
        return lasting + radii @ (slopes * self._excused).T

    def _spread(self, widths: Widths, parts: Array) -> Array:
        """The `Gauge.spread`. It also writes its rows of the `parts`."""
        structure, movers, slopes = self.structure, self.movers, self._tube_slopes
        contacts, away = np.zeros_like(slopes), movers.away()
        for j in movers.contacts:
            contacts[j] = movers.excuse(j, away, self.units[j])
            parts[CREDIT, j] = self._cost(self._tube[-1] * ~structure.regulated)[j]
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
        states = [
            widths.fade,
            widths.course,
            widths.slow,
            widest,
            widths.turned @ widths.widest,
            away,
        ]
        parts[NORM] = self._norms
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
        insets = self._cost(self._tube) + FREE_SLIP
        tables = (
            [self._near.max(axis=0, initial=0.0), self._slip],
            self._near,
            self._tube,
            np.where(parts[FLOOR] > 0, insets[-1], insets),  # an excuse has one credit for all ages
            self._drops,
        )
        arrays = [np.array(table, float, order="C") for table in tables]
        gain_error = float(self.structure.plant.gain_error)
        obstacles = Obstacles(np.array(self.movers.table, order="C"))
        gauge = Gauge(
            self.structure.margin, obstacles, parts, np.array(spread, order="C"), gain_error
        )
        gauge = gauge._replace(obstacles=self.movers.checked(gauge, self.loop.flow, self.longest))
        fastest = float(min(3 * max(self.fastest, 1.0), self._speed_limit))
        return Test._make([self.loop, gauge, *arrays, 2 * self.steps, fastest])
