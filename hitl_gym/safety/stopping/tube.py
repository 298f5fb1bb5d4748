"""How far the real plant strays from a rollout, as measured against hostile pushes and errors."""

from contextlib import suppress

import numpy as np

from hitl_gym.safety.problem import NoGuaranteeError
from hitl_gym.safety.stopping.design import Designer, others_in_words
from hitl_gym.safety.stopping.law import TRACKING, Law
from hitl_gym.safety.stopping.paths import Loop, Paths, Real, follow
from hitl_gym.safety.stopping.rollout import SLOWEST
from hitl_gym.safety.stopping.spread import Trial, Widths, widest_error
from hitl_gym.support.checks import Array

_TRACKED, _CHOOSING = 192, 24  # rollouts
_NUMBERS = 1_500_000  # in those that widths are fitted to
_WIDER, _WIDER_UNPUSHED = 1.25, 2.0  # factors of safety
_ROUNDING = 3e-3  # of a usual step: what another integration of the same plant may differ by
_STIFFER = 2.0  # times the least error in motion, up to which a stiffer tracker's tube is worth it
_PLAINER = 1.3  # the same under errors, where having no tracker comes first
_MOST_TRIES = 5
_STILL, _LOST = 1e-6, 1e30  # a speed, and the error of a plant that has run away
_SLOWER, _SLOWEST_LIMIT = 0.6, 0.1  # of the speed from which one did; the least such limit


class _AgainError(Exception):
    """The tube has to be measured again, on slower recoveries or with another tracker."""


class Tube:
    """Picks the tracker of `loop`, and bounds its error from `starts`, which recover in `steps`.

    Errors that arise at rest make the `radii` (ages, n). The others are an ideal plant's `slip`
    (n,), or else its `widths`. They hold for rollouts up to the speed `fastest`.

    `slopes` (parts, n) weigh the errors, `usual` (n,) is a fast step, and the widths of the states
    in `fading` have to shrink again.
    """

    widths: Widths | None

    def __init__(
        self,
        designer: Designer,
        loop: Loop,
        starts: Array,
        steps: int,
        usual: Array,
        slopes: Array,
        fading: Array,
    ) -> None:
        self.designer, self.loop = designer, loop
        self._usual, self._rounding = usual, _ROUNDING * usual
        self.structure = structure = designer.structure
        self._ideal, n = structure.problem.is_ideal, len(usual)
        self._steps = steps if self._ideal and not designer.pushed else max(2 * steps, 200)
        self._untracked, self._trackers, self.fastest = loop.law, list(designer.trackers), np.inf
        self._widest, count = np.zeros(n), _TRACKED
        if not self._ideal:
            self._widest = widest_error(structure, starts, loop.weights)
            count = int(np.clip(_NUMBERS // (self._steps * n), _TRACKED, 4 * _TRACKED))
        for tries in reversed(range(_MOST_TRIES)):
            self._tries_left = tries
            with suppress(_AgainError):
                self._launch(starts, steps, count)
                radii = self._measure(slopes, fading)
                break
        grown = np.flatnonzero((radii < 0.99 * radii[-1]).any(axis=1))
        self.radii = np.vstack([radii[: 1 + grown.max(initial=-1)], radii[-1]])

    def _measure(self, slopes: Array, fading: Array) -> Array:
        """Set the tracker, the slip and the widths. Returns the radii."""
        (radii, trials), weights, slip = (
            self._at_rest(slopes),
            self.loop.weights,
            0.1 * self._rounding,
        )
        if self._ideal:
            self.widths, self.slip = None, self._slip(radii, trials) + slip
            return radii
        at_once = self._run(self.loop.law, slice(len(self._starts) // 2), self._offsets)
        self._require_held(at_once.paths)
        widths = Widths(
            self.structure, weights, self._usual, radii, self._widest, fading, trials, self._from
        )
        widths.slipped += np.outer(slip, weights)
        self.widths, self.slip = widths, 0 * slip
        return widths.cover(at_once, radii)

    def _launch(self, starts: Array, steps: int, count: int) -> None:
        """Draw starts, a third of them left at rest, and first inputs after which they recover."""
        structure, rng = self.structure, self.structure.rng
        starts, loop = (
            starts[np.arange(count) % len(starts)],
            self.loop._replace(law=self._untracked),
        )
        starts[::3] -= structure.errors(starts[::3])
        limits = loop.law.inputs[1:3] if self._ideal else structure.limits
        first, offsets = structure.corners(limits, count), 0 * starts
        if not self._ideal:  # a gain's error has to be told apart for each input and kind of motion
            gentle = np.minimum(10 ** rng.uniform(-2.5, 2, first.shape), 1.0)
            first = structure.trim + gentle * (first - structure.trim)
            starts[1::6] -= structure.errors(starts[1::6])
            offsets = structure.corners(np.array([-self._widest, self._widest]), count)
            offsets *= np.minimum(10 ** rng.uniform(-2, 1, (count, 1)), 1.0)
        first[::3], moving = structure.trim, np.arange(count) % 3 > 0
        after = starts + structure.change(starts, first)
        rough = follow(structure, loop, after, steps, SLOWEST)
        kept = (rough.speeds[rough.ends - 1] < SLOWEST) | ~moving
        kept &= rough.totals(~structure.allowed(rough.states)) == 0
        kept &= np.maximum.reduceat(rough.speeds, rough.begins) <= self.fastest
        self._starts, self._first = starts[kept], first[kept]
        self._moving, self._offsets = moving[kept], offsets[kept]

    def _waves(self, count: int, calm: bool) -> Array:
        """`Real.others`: the others, the gains and the sensors hold a limit, or swing."""
        structure, rng, plant = self.structure, self.structure.rng, self.structure.plant
        others, m, ends = structure.others.shape[1], plant.n_machine, structure.others
        if not self._ideal:
            errors = np.append(np.full(m, plant.gain_error), structure.noise)
            ends = np.hstack([ends, [-errors, errors]])
        shape, steps = (count, 1, 1), self._steps
        periods = np.where(rng.random(shape) < 0.3, 1e9, steps ** rng.random(shape) + 1)
        phases = np.arange(steps)[:, None] / periods
        phases = phases + rng.integers(4, size=(count, 1, ends.shape[1])) / 4 + 0.01
        waves = np.zeros((count, steps, others + m + plant.n_states))
        waves[..., : ends.shape[1]] = (
            ends.mean(axis=0) if calm else np.where(phases % 1 < 0.5, *ends)
        )
        pushes, gains = waves[..., :others], waves[..., others : others + m]
        gains[:, 0] = 0.0  # a rollout tries those itself
        waves[..., : others + m] = structure.inputs(gains, pushes)
        return waves

    def _run(
        self, law: Law, some: Array | slice, offsets: Array, finer: int = 1, calm: bool = False
    ) -> Trial:
        """The real plant's errors from `some` of the starts. If `calm`, it has only its offsets."""
        structure, plant = self.structure, self.structure.plant
        starts, offsets = self._starts[some], np.array(offsets[some])
        flow = structure.flow._replace(smooth=False)
        flow = flow._replace(substeps=plant.substeps * (finer if structure.flow.smooth else 1))
        real = Real(flow, np.array(self._first[some]), self._waves(len(starts), calm))
        if not self._ideal:
            seen = structure.sees_human / (1 + plant.gain_error)
            real = real._replace(offsets=offsets, delay=plant.delay, seen=seen)
        restless = self.designer.pushed or (law.gains[TRACKING].any() and structure.noise.any())
        slowest = 0.0 if restless and not calm else SLOWEST if self._ideal else _STILL
        paths = follow(structure, self.loop._replace(law=law), starts, self._steps, slowest, real)
        errors = np.nan_to_num(paths.changes, copy=False, nan=_LOST)
        errors[:] = errors.clip(max=_LOST) * structure.robot
        return Trial(starts, offsets, paths)

    def _from(self, offset: Array) -> Trial:
        """From starts that are so far (n,) off either way, with no other error."""
        rng, count = self.structure.rng, len(self._starts)
        offsets = rng.choice([-1.0, 1.0], (count, 1)) * offset
        trial = self._run(self.loop.law, rng.choice(count, count // 6), offsets, calm=True)
        self._require_held(trial.paths)
        return trial

    def _drifting(self, paths: Paths, counted: Array | bool, foreseen: Array) -> Array:
        """The states whose errors, in the `counted` steps, are lost or still growing at the end.

        By half-way a linear model has `foreseen` errors (n,), which a slow swing may cause late.
        """
        early, late = (
            paths.changes[counted & (paths.ages * 2 // self._steps == k)].max(axis=0, initial=0.0)
            for k in range(2)
        )
        lost = (paths.changes == _LOST).any(axis=0)
        return lost | (late > 1.3 * np.maximum(early, foreseen) + self._rounding)

    def _require_held(self, paths: Paths, counted: Array | bool = True) -> None:
        """A plant that runs away only from fast recoveries is kept slower than those."""
        usual = 1 / self.loop.weights.clip(1e-300) + self._usual
        last, half = (
            paths.changes[k] for k in (paths.ends - 1, (paths.begins + paths.ends - 1) // 2)
        )
        far = (last > 1.3 * half) & (last > 10 * (self._foreseen + self._widest + usual))
        peaks = np.maximum.reduceat(paths.speeds * (paths.ages > 0), paths.begins)
        peak = peaks[(far | (last == _LOST)).any(axis=1)].min(initial=np.inf)
        if (
            self._tries_left
            and _SLOWER * min(peak, self.fastest) > _SLOWEST_LIMIT
            and peak < np.inf
        ):
            self.fastest = _SLOWER * min(peak, self.fastest)
            raise _AgainError
        if (grown := self._drifting(paths, counted, self._foreseen)).any():
            if len(self._trackers) > 1 and self._tries_left and not self._ideal:
                del self._trackers[self._chosen]
                raise _AgainError
            raise NoGuaranteeError(
                f"the plant cannot be held at rest: {', '.join(self.structure.names(grown))} can "
                f"be made to drift by {others_in_words(self.structure)}"
            )

    def _at_rest(self, slopes: Array) -> tuple[Array, list[Trial]]:
        """Choose the tracker. Returns the radii, and the trials with no offset that gave them."""
        structure, designer, ideal = self.structure, self.designer, self._ideal
        pushed, steps, none = designer.pushed, self._steps, 0 * self._offsets
        laws = [designer.tracked(self._untracked, gain) for gain in self._trackers]
        linear = [designer.linear.tube(gain, steps)[0] for gain in self._trackers]
        foreseen = [tube[steps // 2] * (not ideal) for tube in linear]
        # A disturbance that grows with the input can make a tracker run away from a few starts.
        few = slice(None if ideal and structure.plant.n_disturbances and not pushed else _CHOOSING)

        def cost(k: int) -> float:
            paths = self._run(laws[k], few, self._offsets).paths
            drifts = not ideal and self._drifting(paths, True, foreseen[k]).any()
            return float((paths.changes @ slopes.T).max(initial=0.0) + 0.01) * (
                1e6 if drifts else 1
            )

        costs = np.array([cost(k) for k in range(len(laws))] if len(laws) > 1 else [0.0])
        worth = (_STIFFER if pushed else 1.0) if ideal else _PLAINER
        best = int(np.argmax(costs <= worth * costs.min()))
        self.loop, self._foreseen = self.loop._replace(law=laws[best]), foreseen[best]
        self._chosen = best
        self._wider = _WIDER_UNPUSHED if ideal and not pushed else _WIDER
        radii, trials = self._rounding + 1.1 * linear[best], []
        for k in range(2):
            trials.append(self._run(laws[best], half := slice(k, None, 2), none, 1 + 3 * k))
            still = ~self._moving[half][(paths := trials[k].paths).owners]
            np.maximum.at(radii, paths.ages[still], self._wider * paths.changes[still])
            self._require_held(paths, still & (pushed or not ideal))
        return np.maximum.accumulate(radii) * structure.robot, trials

    def _slip(self, radii: Array, trials: list[Trial]) -> Array:
        """The most (n,) that the error passes the radii, for each unit of distance."""
        slip = np.zeros(radii.shape[1])
        for _, _, paths in trials:
            distances = paths.totals(paths.speeds)[paths.owners] - paths.remaining(paths.speeds)
            beyond = self._wider * paths.changes - radii[paths.ages]
            slip = np.fmax(slip, (beyond / np.maximum(distances, 1e-9)[:, None]).max(axis=0))
        return slip
