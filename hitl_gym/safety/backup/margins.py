"""The humans that a rollout is tried against, and the margin for those that it is not.

The panel starts with held corners. The worst human is then searched for from the edge of the states
and inputs that pass. One who gets out of the safe set joins the panel, or widens the margin, until
none is found.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.margin import Margin
from hitl_gym.safety.backup.correction import Work, filter_by_rollouts, judge_inputs
from hitl_gym.safety.backup.recovery import follow
from hitl_gym.safety.backup.rollout import Rollout, Scratch, Trials, is_vectorised
from hitl_gym.safety.backup.terminal_set import LONG_SEARCHES, TerminalSet
from hitl_gym.safety.backup.worst_human import Paths
from hitl_gym.safety.problem import FilterBuffers, NoGuaranteeError
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, stage
from hitl_gym.support.limits import MAX_EPISODE_STEPS
from hitl_gym.support.progress import progress_bar

_FEWEST_RAYS, _MOST_RAYS = 48, 192  # towards the edge, in each round
_RAY_SUBSTEPS = 100_000  # of one recovery from each ray, past which there are fewer
_LONGEST = 2_000  # steps of a search
_STEPS_MEASURED, _ELITE, _EDGE_SAMPLES = 768, 24, 2_048
_NARROWING = (0.8, 0.6, 0.5, 0.4, 0.3, 0.2, 0.0)  # of the search for a step's error
_MOST_FOUND = 20  # humans who join the panel
# Margins, in each side's unit. The humans who were found also push harder by that share.
_LEAST_MARGIN, _FIRST_MARGIN, _MOST_MARGIN, _WIDEN = 2.5e-5, 0.01, 2.0, 1.25


class _Caution(NamedTuple):
    """Multiples of what the search was run with."""

    margin: float
    step_error: float
    horizon: float
    offset: float


_JOINING = _Caution(0.4, 1, 2, 5)
_SEARCHED = _Caution(1, 1, 2, 5)
_LENIENT = _Caution(2, 1.4, 2, 5)
_STRICT = _Caution(4, 1.8, 1, 1.25)
# With errors the filter remembers its promise, so it needs no room between its two tests.
_STRICT_WITH_ERRORS = _STRICT._replace(margin=_LENIENT.margin)


class Panel:
    """`found` has each joined human's inputs, (steps, inputs), up to when they got out.

    `step_error` (sides,) is the most that a continuous plant was seen to rise above its simulated
    substeps in one step, or to end off them. `lost_margin` is kept as well while readings are lost.
    """

    def __init__(self, terminal: TerminalSet) -> None:
        self.terminal, self.recovery = terminal, terminal.recovery
        self.found: list[Array] = []
        self._strict = _STRICT if self.recovery.problem.is_ideal else _STRICT_WITH_ERRORS
        self.margin, self.step_error = _LEAST_MARGIN, np.zeros(len(terminal.safe.h))
        self.lost_margin, self._rng = _LEAST_MARGIN, np.random.default_rng(0)
        states = np.column_stack([terminal.center, terminal.states(3, np.random.default_rng(0))])
        self._boxed = [
            self._rise_within(e) for e in (self.recovery.error, self.recovery.lost_error)
        ]
        self._vectorised = is_vectorised(self.recovery.tested_loop, states)
        if len(self.step_error):
            with progress_bar(None, "checking the backup") as bar:
                self._grow(bar.update)

    @property
    def margins(self) -> tuple[Array, Array]:
        """The safe set's normals, and how far in each side is drawn for a start or an action."""
        terminal = self.terminal
        return terminal.safe.normals(terminal.center, terminal.scale), self._margins(self._strict)

    @property
    def assumptions(self) -> tuple[str, ...]:
        creep = (
            "Under the backup the plant creeps, too slowly to leave the safe set in "
            f"{MAX_EPISODE_STEPS:,} steps. That is taken to be an error of its integration."
        )
        return (
            *[creep] * self.terminal.creeps,
            "The backup controller was checked numerically, which is evidence and no proof: a "
            "search for the worst person and disturbance found none who defeats it, from its "
            "terminal set or from the edge of the accepted states.",
        )

    def _rise_within(self, error: Array) -> Array:
        """By how much (sides,) a curved side can be higher in a box than at its centre.

        An obstacle can reach into a box between its corners, so the centre keeps this far from it.
        """
        terminal, safe, problem = self.terminal, self.terminal.safe, self.recovery.problem
        if not (error.any() and safe.weights.any()):
            return np.zeros(len(safe.h))
        x = terminal.around(_EDGE_SAMPLES, np.random.default_rng(0))
        x = np.hstack([x, problem.samples(problem.region, _EDGE_SAMPLES)[0].T])
        x = edge if (edge := safe.crossings(x)).size else x
        slopes = safe.gradient(x, terminal.scale)
        rises = safe.curve(x + np.sign(slopes) * error[:, None]) - safe.curve(x)
        return 1.05 * safe.weights * max(rises.max(), (error @ np.abs(slopes)).max())

    def _margins(self, caution: _Caution) -> Array:
        return caution.margin * self.margin + caution.step_error * self.step_error + self._boxed[0]

    def _rollout(self, caution: _Caution) -> Rollout:
        terminal, recovery, safe = self.terminal, self.recovery, self.terminal.safe
        plant = recovery.problem.plant
        (low, high), held = recovery.others, len(terminal.corners)
        last = [int(caution.horizon * recovery.steps)] * held
        last += [int(1.3 * len(inputs)) + 3 for inputs in self.found]
        panel = np.empty((max(last) + 1, len(last), len(low)))
        panel[:, :held] = low + (high - low) * terminal.corners
        for member, inputs in enumerate(self.found, held):
            harder = inputs + plant.affine * caution.margin * self.margin * (
                inputs - (low + high) / 2
            )
            panel[:, member] = harder[np.minimum(np.arange(len(panel)), len(inputs) - 1)]
            panel[0, member] = inputs[0]
        usual, lost = self._boxed
        start = safe.margin(min(caution.step_error, _LENIENT.step_error) * self.step_error + usual)
        sets = (
            start if plant.continuous or safe.weights.any() else safe.take([]).margin(),
            safe.margin(self._margins(caution)),
            terminal.sides.margin(),
        )
        return Rollout._make(
            [
                *(Margin(s.terms, s.address or np.uint64(0), s.weight, s.inset) for s in sets),
                *(panel, np.array(last), held, caution.offset * terminal.offset),
                float(max(safe.heights(terminal.center[:, None]).min(initial=-1.0), -100.0)),
                float(caution.margin * self.lost_margin + (lost - usual).max(initial=0.0)),
            ]
        )

    def _scratch(self) -> Scratch:
        return Scratch.of(self.recovery.tested_loop, self.terminal.safe.margin(), self._vectorised)

    def bind(self, buffers: FilterBuffers) -> Stage:
        recovery, scratch = self.recovery, self._scratch()
        work = Work.of(recovery.problem.plant.action_limits, scratch.parts, len(buffers.status))
        tests = self._rollout(self._strict), self._rollout(_LENIENT)
        return stage(filter_by_rollouts, recovery.tested_loop, *tests, scratch, buffers, work)

    def _passes(self, starts: Array, first: Array, caution: _Caution = _SEARCHED) -> Array:
        """Which of `starts` (n, k) pass, with the inputs and errors `first` of `follow`."""
        plant, loop = self.recovery.problem.plant, self.recovery.tested_loop
        machine, human, error = np.split(first, np.cumsum([plant.n_machine, plant.n_human]))
        buffers = FilterBuffers.of(plant, np.array(starts, order="C"))._replace(error=error.copy())
        trials = Trials.of(first.shape[1], len(machine), 0)._replace(machine=machine.T.copy())
        np.copyto(buffers.human, human, where=~np.isnan(human))
        stage(judge_inputs, loop, self._rollout(caution), self._scratch(), buffers, trials)()
        return trials.margins >= 0

    def _first_inputs(self, count: int, own: float) -> Array:
        """Any input of the machine, or with the chance `own` the backup's, and a seen human's.

        Some starts have the wider error of lost readings.
        """
        recovery, plant, rng = self.recovery, self.recovery.problem.plant, self._rng
        first, mine = recovery.unset(count), rng.random(count) >= own
        machine, human = (
            box.clip(box.center + 2 * box.half_widths * rng.uniform(-1, 1, (count, box.dimension)))
            for box in (plant.action_limits, plant.human_limits)
        )
        first[: plant.n_machine, mine] = machine[mine].T
        if recovery.problem.human_first:
            first[plant.n_machine :][: plant.n_human] = human.T
        if n := len(recovery.error):
            lost = (mine & (rng.random(count) < 0.4)) * (rng.random((n, count)) < 0.8)
            excess = lost * rng.uniform(0.2, 1.0, count)
            first[-n:] = (recovery.error + excess.T * (recovery.lost_error - recovery.error)).T
        return first

    def _edge(self, inside: Array, ways: Array, first: Array) -> tuple[Array, Array]:
        """The last passing states on rays from `inside`, and their `first`. Some rays have none."""
        limits, count = self.recovery.problem.plant.state_limits, inside.shape[1]

        def at(lengths: Array) -> Array:
            return limits.clip((inside + lengths * ways).T).T

        near, far, open_ended = np.zeros(count), np.ones(count), np.ones(count, np.bool_)
        for _ in range(8):
            rays = np.flatnonzero(open_ended)
            open_ended[rays] = self._passes(at(far)[:, rays], first[:, rays])
            near, far = np.where(open_ended, far, near), np.where(open_ended, 4 * far, far)
            if not open_ended.any():
                break
        for _ in range(int(np.ceil(np.log2(4 / self.margin)))):
            middle = (near + far) / 2
            passed = self._passes(at(middle), first)
            near, far = np.where(passed, middle, near), np.where(passed, far, middle)
        return at(near)[:, near > 0], first[:, near > 0]

    def _next_edge(self, last: Paths | None) -> tuple[Array, Array]:
        """A third of the rays go close by the highest of the `last` paths, which come first."""
        terminal, rng, recovery = self.terminal, self._rng, self.recovery
        affordable = _RAY_SUBSTEPS // (recovery.steps * recovery.loop.substeps)
        rays = min(max(affordable, _FEWEST_RAYS), _MOST_RAYS)
        inside, first = terminal.states(rays, rng), self._first_inputs(rays, own=0.5)
        center = terminal.center[:, None]
        inside += (center - inside) * np.minimum(2 * rng.random(rays), 1.0)
        ways = terminal.scale[:, None] * rng.normal(size=inside.shape)
        if last is not None:
            # Chords of the last edge have its shape, however thin or slanted it is.
            ends = last.starts[:, rng.integers(last.starts.shape[1], size=(2, rays))]
            chords, close = ends[:, 0] - ends[:, 1], slice(rays // 3)
            ways[:, : -rays // 6] = (chords + 0.05 * ways)[:, : -rays // 6]
            highest = last.take(np.arange(rays // 3) % min(last.starts.shape[1], rays // 12))
            inside[:, close], first[:, close] = center, highest.first
            ways[:, close] = highest.starts - center + 0.15 * ways[:, close]
        if terminal.safe.weights.any():  # few rays would meet a small obstacle by chance
            edge = terminal.safe.crossings(terminal.around(16 * rays, rng))
            aimed = np.arange(rays // 2, rays if edge.size else 0)
            ways[:, aimed] = rng.permutation(edge, axis=1)[:, : len(aimed)] - inside[:, aimed]
        starts, first = self._edge(inside, ways, first)
        if not starts.size:
            raise NoGuaranteeError(
                "the backup does not reach its terminal set in time, with a margin to the safe "
                "set, from any state that was tried; lengthen its horizon or enlarge the set"
            )
        return starts, first

    def _measure_step_error(self, starts: Array, first: Array) -> None:
        """Search the steps that pass, first along recoveries and then around the worst so far."""
        terminal, recovery, rng = self.terminal, self.recovery, self._rng
        safe, corners, plant = terminal.safe, terminal.corners, recovery.problem.plant

        def held(starts: Array, first: Array, steps: int) -> Paths:
            picks = rng.integers(len(corners), size=starts.shape[1])
            return terminal.held(starts, corners[picks], steps)._replace(first=first)

        states = follow(recovery.loop, safe, *held(starts, first, recovery.steps))[0]
        steps = (len(states) * rng.random(_STEPS_MEASURED) ** 3).astype(int)
        x = states[steps, :, rng.integers(starts.shape[1], size=len(steps))].T
        paths, most = held(x, self._first_inputs(len(steps), own=0.25), 1), np.zeros(len(safe.h))
        spread = np.std(starts, axis=1, keepdims=True)
        for reach in _NARROWING:
            ends, tested = follow(recovery.tested_loop, safe, *paths)
            tested = np.maximum(tested[0], safe.heights(ends[0]))
            errors = np.zeros_like(tested)
            for loop in recovery.judged_loops:
                states, heights = follow(loop, safe, *paths)
                curved = safe.weights[:, None] * (safe.curve(states[1]) - safe.curve(ends[1]))
                off = np.abs(safe.H @ (states[1] - ends[1]) - curved)
                errors = np.maximum(errors, np.maximum(heights[0] - tested, off))
            errors[:, ~self._passes(paths.starts, paths.first)] = 0.0
            most = np.maximum(most, errors.max(axis=1))
            best = np.argsort(-errors[np.argsort(-most)[:_ELITE]], axis=1)[:, :2].ravel()
            paths = paths.take(np.resize(best, _STEPS_MEASURED // 2))
            x, first = paths.starts[:, len(best) :], paths.first[:, len(best) :]
            x += spread * reach * rng.random(x.shape[1]) * rng.normal(size=x.shape)
            x[:] = plant.state_limits.clip(x.T).T
            np.copyto(
                first, self._first_inputs(x.shape[1], 0.0), where=rng.random(x.shape[1]) < 0.3
            )
        self.step_error = most

    def _attack(self, starts: Array, first: Array) -> Paths:
        """The worst paths that are found from these starts, beginning with members of the panel."""
        panel, count = self._rollout(_Caution(0, 0, 1, 0)).panel, starts.shape[1]
        steps = 3 * self.recovery.steps
        if len(self.terminal.corners) == 1:
            return Paths(starts, first, np.repeat(panel[:1, 0, :, None], count, 2)).prolonged(steps)
        others = panel[:, self._rng.integers(panel.shape[1], size=2 * count)].transpose(0, 2, 1)
        paths = Paths(np.tile(starts, 2), np.tile(first, 2), others)
        worst = self.terminal.worst
        found, heights = worst.search(paths.prolonged(steps))
        higher = found.take(np.arange(count) + count * heights.reshape(2, count).argmax(axis=0))
        both = higher.joined(worst.search_later(higher))
        if self.recovery.problem.corners_suffice:
            return both
        return both.joined(worst.search_anywhere(higher, self._rng))

    def _holds(self, paths: Paths) -> tuple[bool, Paths]:
        """Whether none of the paths gets out, and the paths, highest first. Mends any that does."""
        heights = self.terminal.worst.judged(paths)
        order = np.argsort(-heights.max(axis=0))
        out = order[heights.max(axis=0)[order] > 0]
        if len(out):
            self._exclude(paths.take(out), heights[:, out].argmax(axis=0))
        return not len(out), paths.take(order)

    def _grow(self, tick: Callable[[], object]) -> None:
        terminal, paths, clean = self.terminal, None, 0
        switches, steps = len(terminal.corners) > 1, min(terminal.settling, _LONGEST)
        problem = self.recovery.problem
        if problem.plant.continuous or not problem.corners_suffice:
            self.margin = _FIRST_MARGIN / 4  # for the errors of steps, which add up
        if problem.plant.continuous:
            self._measure_step_error(*self._next_edge(None))
        # The second round looks close by the worst of the first.
        while clean < (1 + switches if problem.corners_suffice else 4):
            held, paths = self._holds(self._attack(*self._next_edge(paths)))
            if held and steps > 4 * self.recovery.steps:
                longer = paths.take(slice(LONG_SEARCHES)).prolonged(steps)
                held = self._holds(terminal.worst.search(longer)[0] if switches else longer)[0]
            clean = clean + 1 if held else 0
            tick()

    def _exclude(self, exits: Paths, peaks: Array) -> None:
        """Take in humans, or widen the margin, until none of these starts passes."""
        members, error = len(self.found), self.recovery.error[:, None]
        lost = (exits.first[len(exits.first) - len(error) :] > error).any(axis=0)
        self.margin = max(self.margin, _FIRST_MARGIN * (not lost.all()))
        self.lost_margin = max(self.lost_margin, _FIRST_MARGIN * lost.any())
        untried = np.full(len(peaks), len(self.terminal.corners) > 1)
        # A human joins unless the panel rejects their start by a good way, so that the margin
        # is left for those whom no search has found.
        while len(self.found) < _MOST_FOUND:
            untried &= self._passes(exits.starts, exits.first, _JOINING)
            if not untried.any():
                break
            new = untried.argmax()
            self.found.append(exits.others[: peaks[new] + 1, :, new].copy())
            untried[new] = False
        widen = _WIDEN if len(self.found) == members else 1.0
        self.margin *= 1.0 if lost.all() else widen
        self.lost_margin *= widen if lost.any() else 1.0
        while self.margin <= _MOST_MARGIN and (passed := self._passes(*exits[:2])).any():
            if (passed & ~lost).any():
                self.margin *= _WIDEN
            else:
                self.lost_margin *= _WIDEN
        if self.margin > _MOST_MARGIN:
            raise NoGuaranteeError(
                f"a human within their limits defeats the backup from "
                f"{[float(f'{x:.4g}') for x in exits.starts[:, 0]]}, and no margin tells such "
                "states from those that it saves. More damping or wider machine_limits would help"
            )
