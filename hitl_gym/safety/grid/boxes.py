"""Where to lay grids, so that a loose or open safe set costs no resolution.

The first box has the size of the plant's own motion, whatever the units. It grows while the states
that can be held touch a wall, and shrinks while they fill little of it or a bound is near. The
filter uses all of the sets, since a union of sets that can be held can be held.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.plants.base import Plant
from hitl_gym.plants.control_affine import ControlAffinePlant
from hitl_gym.safety.excursion import excursion
from hitl_gym.safety.grid.value import ValueGrid
from hitl_gym.safety.problem import NoGuaranteeError, SafetyProblem
from hitl_gym.support.checks import Array

_STEPS = (24, 12, 6, 3, 1)  # whose excursions may size the first box
_EXPLOSIVE = 10.0  # of an excursion, in twice the time; a chain of three integrators has 8
_GROWTH, _GROWTHS, _SHRINKINGS = 4.0, 2, 2
_NEAR = 6.0  # a side goes out to a bound that is at most this many times as far, to save a grid
_TOUCHING, _ALIKE = 0.05, 0.25  # of a box's width
_LEAST_FILL = 0.05  # of its nodes
_OUTWARDS = np.array([[-1.0], [1.0]])


class _Attempt(NamedTuple):
    sides: Array
    spread: Array | None  # the sides of the box around the nodes that are held
    fill: float = 0.0
    refusal: NoGuaranteeError | None = None

    @property
    def touched(self) -> Array:
        """Which sides those nodes reach. If there are none, any side may be to blame."""
        if self.spread is None:
            return np.ones(self.sides.shape, np.bool_)
        return _OUTWARDS * (self.sides - self.spread) <= _TOUCHING * np.ptp(self.sides, axis=0)


class Boxes:
    """A box is kept as its `sides` (2, n), low and high. `free` marks those that need no wall.

    `constant` (n,) marks the states that never change, such as a goal.
    """

    def __init__(self, problem: SafetyProblem) -> None:
        self._problem, known = problem, problem.known_bounds
        self._anchor, self._known = known.clip(np.zeros(known.dimension)), _sides(known)
        self._attempts: list[_Attempt] = []
        self._region = _sides(problem.region)
        self._first = self._snapped(self._anchor + _OUTWARDS * self._own_size())
        if not self._is_tame(self._first) and self._is_tame(self._region):
            self._first = self._region  # friction holds the plant still, which gives no size
        x, *inputs = _samples(problem.plant, Box(*self._first))
        change = np.nan_to_num(np.abs(problem.plant.step(x, *inputs) - x)).max(axis=0)
        self.constant = change <= 1e-13 * np.ptp(self._first, axis=0)
        # A side needs no wall if nothing depends on that state, as on a position, and the safe set
        # goes on for ever that way. What is safe at that side is then safe anywhere beyond it.
        normals = problem.safe_set.halfspaces()[0]
        self.free = np.isinf(self._known) & (_OUTWARDS[..., None] * normals.T <= 0).all(axis=2)
        for axis in np.flatnonzero(self.free.any(axis=0)).tolist():
            self.free[:, axis] &= _only_shifts(problem.plant, Box(*self._first), axis)

    def walls(self, box: Box) -> Box:
        """The sides of `box` that the plant has to be kept within, though it is safe beyond."""
        return Box(*np.where(self._walled(_sides(box)), _sides(box), _OUTWARDS * np.inf))

    def cover(self, hold: Callable[[Box], ValueGrid]) -> Box:
        """Call `hold` on each box that is worth a grid. Returns the walls that its sets touch.

        If it refuses them all, this raises what it said of the last before any was shrunk.
        """
        whole = first = self._attempt(hold, self._first)
        for growths in range(_GROWTHS + 1):
            sides = self._grown(whole) if growths < _GROWTHS else self._region
            pressed = self._walled(whole.sides) & whole.touched
            wider = (pressed | self.free) & (_OUTWARDS * (sides - whole.sides) > 0)
            if wider.any() and (self._is_tame(sides) or not self._is_tame(self._first)):
                whole = self._attempt(hold, sides)
        last = min(self._held(), key=lambda held: np.ptp(held.sides, axis=0).prod(), default=first)
        for _ in range(_SHRINKINGS):
            if last.fill < _LEAST_FILL or self._is_lopsided(last.sides):
                last = self._attempt(hold, self._shrunk(last))
        if whole.refusal is not None and not self._held():
            raise whole.refusal
        widest = _Attempt(
            _around(np.vstack([held.sides for held in self._held()])),
            _around(np.vstack([held.spread for held in self._held()])),  # type: ignore[misc]
        )
        return self.walls(Box(*np.where(widest.touched, widest.sides, self._known)))

    def _attempt(self, hold: Callable[[Box], ValueGrid], sides: Array) -> _Attempt:
        for old in self._attempts:
            near = np.abs(old.sides - sides) <= _ALIKE * np.ptp(sides, axis=0)
            if (near & (self._walled(old.sides) == self._walled(sides))).all():
                return old
        try:
            grid = hold(Box(*sides))
        except NoGuaranteeError as refusal:
            self._attempts.append(_Attempt(sides, None, refusal=refusal))
        else:
            held = grid.values.ravel() >= 0
            self._attempts.append(_Attempt(sides, _around(grid.nodes()[held]), held.mean()))
        return self._attempts[-1]

    def _held(self) -> list[_Attempt]:
        return [attempt for attempt in self._attempts if attempt.refusal is None]

    def _walled(self, sides: Array) -> Array:
        return (sides != self._known) & ~self.free

    def _own_size(self) -> Array:
        """From an excursion that ends before an unstable plant runs away."""
        problem = self._problem
        sizes = [excursion(problem.plant, problem.safe_set, self._anchor, k) for k in _STEPS]
        calm = (far for far, near in pairwise(sizes) if (far <= _EXPLOSIVE * near).all())
        far = next(calm, sizes[-2])
        return np.where(far > 0, 1.5 * far, 2 * problem.region.half_widths)

    def _is_lopsided(self, sides: Array) -> bool:
        """Whether a bound lies near the anchor, on an axis that is loose the other way."""
        bound, distance = sides == self._known, np.abs(sides - self._anchor)
        near = bound & (sides != _sides(self._problem.plant.state_limits))
        return bool((near & ~bound[::-1] & (_NEAR * distance < distance[::-1])).any())

    def _is_tame(self, sides: Array) -> bool:
        """Whether the rate changes little in an eighth of a substep, in most of a box.

        Far out it may not, as for a pendulum at a million turns a second, and a grid takes hours.
        """
        plant = self._problem.plant
        if not isinstance(plant, ControlAffinePlant):
            return True
        x, push = _samples(plant, Box(*sides))[0], plant.action_limits.high
        before = plant.rate(x, machine=push)
        after = plant.rate(x + np.nan_to_num(before) * plant.dt / plant.substeps / 8, machine=push)
        return bool((np.abs(after - before) > 0.2 * np.abs(before)).mean(axis=0).max() < 0.5)

    def _snapped(self, sides: Array) -> Array:
        near = np.abs(self._known - self._anchor) <= _NEAR * np.abs(sides - self._anchor)
        return np.where(near, self._known, sides)

    def _grown(self, last: _Attempt) -> Array:
        pressed = self._walled(last.sides) & last.touched
        # A free state is most often a position, and a stop from twice the speed is 4x as long.
        growth = np.where(pressed, _GROWTH, _GROWTH**2)
        grown = self._snapped(self._anchor + growth * (last.sides - self._anchor))
        return np.where(pressed | self.free & pressed.any(), grown, last.sides)

    def _shrunk(self, last: _Attempt) -> Array:
        """A box that fits what is held, if that is much smaller, or else a scaled one."""
        widths = np.ptp(last.sides, axis=0)
        if last.spread is None:
            middle = self._anchor
        else:
            room = 0.2 * np.ptp(last.spread, axis=0) + _TOUCHING * widths
            fitted = np.clip(last.spread + _OUTWARDS * room, *last.sides)
            if np.prod(np.ptp(fitted, axis=0) / widths) < 0.5:
                return fitted
            middle = np.clip(self._anchor, *last.spread)
        furthest = np.abs(last.sides - middle).max(axis=0)
        return np.clip(middle + _OUTWARDS * furthest / _GROWTH, *last.sides)


def _only_shifts(plant: Plant, box: Box, axis: int) -> bool:
    """Whether shifting a state along `axis`, near or far, shifts the next one by as much."""
    x, *inputs = _samples(plant, box)
    end, unit = plant.step(x, *inputs), box.half_widths * (np.arange(box.dimension) == axis)
    for size in (1.0, 1e2, 1e4):
        shifted = plant.state_limits.clip(x + size * np.linspace(-1, 1, len(x))[:, None] * unit)
        error = plant.step(shifted, *inputs) - end - (shifted - x)
        if not (np.abs(error) <= 1e-9 * box.half_widths).all():
            return False
    return True


def _samples(plant: Plant, box: Box) -> list[Array]:
    """States in `box`, and the three inputs."""
    rng = np.random.default_rng(0)
    boxes = (box, plant.human_limits, plant.action_limits, plant.disturbance_limits)
    return [rng.uniform(each.low, each.high, (4_096, each.dimension)) for each in boxes]


def _sides(box: Box) -> Array:
    return np.array([box.low, box.high])


def _around(points: Array) -> Array:
    return np.array([points.min(axis=0), points.max(axis=0)])
