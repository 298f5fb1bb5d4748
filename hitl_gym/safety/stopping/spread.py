"""Fit the `Gauge.spread` to how far the real plant strays from rollouts under its stated errors.

A delay, noise and lost readings all come down to an error of the state at which a rollout starts.
That error is far smaller at rest than at speed, so each rollout is charged for its own. Each source
of error is tried alone, so that their bounds add, and the sum is then tried against all at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.enclosure import Enclosure
from hitl_gym.safety.stopping.paths import Paths
from hitl_gym.safety.stopping.structure import Structure
from hitl_gym.support.checks import Array

_LOST = 4  # readings in a row, after which a rollout still counts
_WIDER, _WIDER_CARRIED = 1.2, 1.1  # factors of safety
_CONSTANT_PRICE = 20.0  # a width that is always there closes doors, and one in motion only slows
_ROUNDING = 1e-3  # a speed
_SLOW = 0.15  # of a fast step. Beyond it errors may grow less, as where a motor saturates.
_HALF_LIVES = 2.0 ** np.arange(7)  # in steps


class Trial(NamedTuple):
    """Rollouts from `starts` (k, n), with the errors of a real plant that began `offsets` away."""

    starts: Array
    offsets: Array
    paths: Paths


def widest_error(structure: Structure, starts: Array, weights: Array) -> Array:
    """How far (n,) a prediction can be off under full inputs, after a few lost readings."""
    problem, box = structure.problem, Enclosure.of(structure.plant)
    x, inputs = box.samples(problem.region, problem.sees_pending)
    x, radii = np.resize(starts, x.shape), np.broadcast_to(problem.estimator.bound, x.shape)
    most = radii[0]
    for _ in range(structure.plant.delay + _LOST):
        radii = box.over(x, radii, inputs)[1]
        most = np.fmax(most, np.nanquantile(radii, 0.98, axis=0))
    return np.where(structure.robot, np.maximum(_WIDER * most, 0.01 / weights), 0.0)


def envelope(features: Array, errors: Array) -> tuple[Array, float]:
    """The least bound c·features + constant on `errors` (k,), as one vector, and its price.

    The linear program is given the rows that its last answer fell furthest short of.
    """
    from scipy.optimize import linprog

    prices = np.append(features.mean(axis=0) + 1e-12, _CONSTANT_PRICE)
    if (size := errors.max(initial=0.0)) <= 0:
        return 0 * prices, 0.0
    rows = errors > 1e-6 * size
    covers = np.pad(features[rows], ((0, 0), (0, 1)), constant_values=1.0) / prices
    covers *= size / errors[rows, None]
    shares, listed = np.ones(len(prices)), np.zeros(0, int)
    for _ in range(12):
        worst = np.argsort(covers @ shares)[:512]
        listed = np.union1d(listed, worst[:: 1 + len(worst) // 64])
        found = linprog(np.ones(len(prices)), -covers[listed], -np.ones(len(listed)))
        shares = found.x if found.success else shares
        if (covers @ shares).min() > 0.98:
            break
    shares[-1] += 1e-9
    shares *= size / (covers @ shares).min()
    return shares / prices, shares.sum()


def faded(values: Array, paths: Paths, fade: float) -> Array:
    """The running sums of `values` (steps, k) along each path, which shrink by `fade` a step."""
    from scipy.signal import lfilter

    sums = lfilter([1.0], [1.0, -fade], values, axis=0)
    before = np.vstack([0 * sums[0], sums])[paths.begins][paths.owners]
    return (sums - before * fade ** (paths.ages[:, None] + 1.0)).clip(0.0)


class Widths:
    """The matrices of a spread, and the `constant` (n,) that they leave to the `tube` (ages, n).

    `slipping` began with no offset. `displaced(offsets)` runs a trial with no other error. Only the
    widths of the states in `fading` shrink again.
    """

    def __init__(
        self,
        structure: Structure,
        weights: Array,
        usual: Array,
        tube: Array,
        widest: Array,
        fading: Array,
        slipping: list[Trial],
        displaced: Callable[[Array], Trial],
    ) -> None:
        self.structure, self.widest, n = structure, widest, len(widest)
        self.course = weights * (structure.position if structure.position.any() else structure.free)
        self.matrices: Array = np.zeros((4, n, n))
        self.carried, self.turned, self.slipped, self.crept = (self.matrices[k] for k in range(4))
        self.slow = _SLOW * usual
        self.fade, self.constant, robot = np.ones(n), np.zeros(n), np.flatnonzero(structure.robot)
        alone = [displaced(widest * (np.arange(n) == c)) for c in robot]
        rounding = _ROUNDING / np.where(structure.robot, weights, np.inf)
        moved = [np.hstack([m := self._travel(t), np.minimum(m, self.slow)]) for t in slipping]
        beyond = np.vstack([_WIDER * _errors(t) - _at_ages(tube, t.paths) for t in slipping])
        ways = [(self._travel(trial) * self.course).max(axis=1, keepdims=True) for trial in alone]
        carried = [_WIDER_CARRIED * _errors(trial) - rounding for trial in alone]

        def fitted(r: int, fade: float) -> tuple[float, float, list[Array]]:
            sums = [faded(m, trial.paths, fade) for m, trial in zip(moved, slipping, strict=True)]
            found = [envelope(np.vstack(sums), beyond[:, r])]
            for trial, way, errors in zip(alone, ways, carried, strict=True):
                left = fade ** (trial.paths.ages[:, None] + 1.0)
                features = np.hstack([left, faded(way, trial.paths, fade)])
                found.append(envelope(features, errors[:, r]))
            return sum(mean for _, mean in found), fade, [bound for bound, _ in found]

        for r in robot.tolist():
            fades = 0.5 ** (1 / _HALF_LIVES) if fading[r] else [1.0]
            _, self.fade[r], (slip, *others) = min(fitted(r, fade) for fade in fades)
            first, growth, constant = np.array(others).T
            self.slipped[r], self.crept[r] = slip[:-1].reshape(2, n)
            self.constant[r] = slip[-1] + constant.sum()
            self.carried[r, robot] = first / widest[robot]
            self.turned[r, robot] = growth / widest[robot]
            self.carried[r, r] = max(self.carried[r, r], 1.0)

    def _travel(self, trial: Trial) -> Array:
        before = np.roll(trial.paths.states, 1, axis=0)
        before[trial.paths.begins] = trial.starts
        return np.abs(self.structure.plant.wrap(trial.paths.states - before)) * self.structure.robot

    def running(self, added: Array, paths: Paths) -> Array:
        """The widths (steps, n) along paths, from what each step has `added`."""
        return np.hstack([faded(added[:, [r]], paths, fade) for r, fade in enumerate(self.fade)])

    def cover(self, trial: Trial, tube: Array) -> Array:
        """Widen to hold a trial with all errors at once. Returns the tube, with the constant."""
        paths, offsets, travel = trial.paths, np.abs(trial.offsets), self._travel(trial)
        way = (travel * self.course).max(axis=1, keepdims=True)
        added = travel @ self.slipped.T + way * (offsets @ self.turned.T)[paths.owners]
        added += np.minimum(travel, self.slow) @ self.crept.T
        added[paths.begins] += offsets @ self.carried.T * self.fade
        widths = self.running(added, paths) + _at_ages(tube := tube + self.constant, paths)
        shares = _errors(trial) / np.maximum(widths, 1e-300) * self.structure.robot
        factors = np.maximum(1.05 * shares.max(axis=0), 1.0)
        self.matrices *= factors[:, None]
        return tube * factors

    @property
    def most_slipped(self) -> Array:
        """(n, n): at most this times |Δx| is added to the widths, whatever the first error."""
        return self.slipped + self.crept + np.outer(self.turned @ self.widest, self.course)


def _errors(trial: Trial) -> Array:
    """The larger of the errors at the two ends of each step."""
    errors = trial.paths.changes
    before = np.roll(errors, 1, axis=0)
    before[trial.paths.begins] = np.abs(trial.offsets)
    return np.maximum(errors, before)


def _at_ages(tube: Array, paths: Paths) -> Array:
    return tube[np.minimum(paths.ages, len(tube) - 1)]
