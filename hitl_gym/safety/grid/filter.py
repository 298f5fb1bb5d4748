"""The filter of a plant with up to 3 states: keep the next state where a grid's value is ≥ 0."""

import itertools

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.plants.enclosure import Enclosure
from hitl_gym.plants.slopes import Slopes
from hitl_gym.safety.boundary import Boundary
from hitl_gym.safety.grid.boxes import Boxes
from hitl_gym.safety.grid.edge import INSET, Edge
from hitl_gym.safety.grid.nodes import solve_nodes
from hitl_gym.safety.grid.step import HeldSet, Judge, bind_filter
from hitl_gym.safety.grid.stepper import fine_parts, lattice_for, step_error
from hitl_gym.safety.grid.value import ValueGrid
from hitl_gym.safety.problem import (
    Certificate,
    FilterBuffers,
    NoGuaranteeError,
    SafetyProblem,
    what_helps,
)
from hitl_gym.safety.search import Search
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage
from hitl_gym.support.limits import MAX_GRID_POINTS

_SIDES = {1: 1_001, 2: 161, 3: 51}
_LEVELS = {1: (-1, 1, 0, -0.5, 0.5, -0.25, 0.25, -0.75, 0.75), 2: (-1, 1, 0, -0.5, 0.5)}
_HALVINGS = 4  # of the lattice of inputs, where none of it passes
_PADDING = 0.06
_LEAST_MARGIN = 0.0005  # this and the next two are in half-widths of a grid's box
_SMALL_ERROR = 0.002  # which is cheaper to hold back than to integrate away
_LARGE_ERROR = 0.02  # with which the nodes need finer steps too
_HELD_BACK = (0.02, 0.12)  # of the machine's range from the nodes, to leave some for between them


class GridCertificate(Certificate):
    """Sets from every state of which some input passes the filter's test, and so leads back in.

    There is one grid, or several of different sizes where the safe set is loose. `margin` is what
    the finest holds back of the safe set, in its own half-widths. `problem.walls` becomes the box
    that they keep the plant in where the safe set allows more, and is infinite on the other sides.
    """

    method = "grid"

    def __init__(self, problem: SafetyProblem) -> None:
        self.problem, plant, self.error = problem, problem.plant, problem.error
        levels = _LEVELS.get(plant.n_machine, (-1, 1, 0))
        others = len(lattice_for(problem)) * len(problem.seen_humans())
        room = MAX_GRID_POINTS / (len(levels) ** plant.n_machine * others)
        self._side = min(_SIDES[plant.n_states], int(room ** (1 / plant.n_states)))
        if self._side < 11:
            raise NoGuaranteeError("this plant has too many inputs for a grid; give it a backup=")
        self._inputs = _inputs_to_try(plant.action_limits, levels)
        self._boxes, self._sets, self.margin = Boxes(problem), list[HeldSet](), np.inf
        problem.walls = walls = self._boxes.cover(self._hold)
        self.assumptions = tuple(
            f"The filter keeps {name} {word} {bound:.4g}, though the safe set allows more, and "
            "accepts no start beyond that."
            for word, bounds in (("above", walls.low), ("below", walls.high))
            for name, bound in zip(plant.states, bounds, strict=True)
            if np.isfinite(bound)
        )

    def _hold(self, box: Box) -> ValueGrid:
        """Add the set that can be held within `box`."""
        problem, plant = self.problem, self.problem.plant
        free, constant = self._boxes.free, self._boxes.constant
        sides = _sides(problem, box, self._boxes.walls(box))
        # No step crosses a face of constants alone, so only the start is held to it.
        moving = sides.H[:, ~constant].any(axis=1) | (sides.weights > 0)
        sides, fixed = sides.take(moving), sides.take(~moving).faces
        error, parts = step_error(problem, box, sides), fine_parts(plant)
        # What a fine step leaves of the error, even one of first order.
        left, off = max(min(error.margin, _SMALL_ERROR), error.margin / parts), np.zeros(0)
        if not problem.corners_suffice:
            fine = step_error(problem, box, sides, fine=True)
            left = max(min(error.margin, _SMALL_ERROR), fine.margin)
            off = off if plant.affine else fine.end
        periodic = self._boxes.goes_round(box)
        beyond = 0.0 if self.error is None else self.error  # an estimate may pass a state limit
        padding = np.maximum(_PADDING * box.half_widths, beyond) * ~(constant | periodic)
        limits = Box(plant.state_limits.low - beyond, plant.state_limits.high + beyond)
        margin, middle = _LEAST_MARGIN + left, plant.action_limits.center
        padded = Box(limits.clip(box.low - padding), limits.clip(box.high + padding))
        grid, inner = ValueGrid.over(padded, self._side, periodic), sides.margin(margin + INSET)
        errors = np.array([max(error.margin - left, 0.0), 0.0, *off])
        nearly = HeldSet(grid, sides.margin(margin), errors)
        bounds = Box(*np.where(free | periodic, [[-np.inf], [np.inf]], [box.low, box.high]))
        parts = parts // 4 if error.margin > _LARGE_ERROR else 1
        for share in _HELD_BACK:
            inputs = middle + (1 - share) * (self._inputs - middle)
            if (obstacle := solve_nodes(problem, grid, inner, inputs, bounds, parts)) is not None:
                if share > _HELD_BACK[0]:
                    break
                raise NoGuaranteeError(
                    f"{obstacle}, with the {1 - share:.0%} of the machine's limits that a grid "
                    f"counts on. {what_helps(problem.plant)}"
                )
            if held := Edge(problem, nearly, self._inputs, free, constant).shrink(error.end):
                self._sets.append(held._replace(safe=held.safe.within(fixed)))
                self.margin = min(self.margin, margin)
                return held.grid
        raise NoGuaranteeError(
            "the states that a grid can keep safe go on shrinking as those between its nodes are "
            f"checked: the machine has too little to spare for a grid of {self._side} nodes a "
            f"side. {what_helps(problem.plant)}, or else a backup="
        )

    def value(self, x: Array) -> Array:
        """The largest of the grids' values at the states (k, n). Those with ≥ 0 can be held."""
        return np.max([held.grid.at(x.T) for held in self._sets], axis=0)

    def held_states(self) -> Array:
        grid = min((held.grid for held in self._sets), key=lambda grid: grid.frame[1].prod())
        if not self.problem.safe_set.convex or grid.frame[2].any():
            return super().held_states()
        return grid.nodes()[grid.values.ravel() >= 0]

    def bind(self, buffers: FilterBuffers) -> Stage:
        search = Search.of(buffers, self.problem.plant.action_limits, self._inputs, _HALVINGS)
        judge = Judge.of(self._sets, len(buffers.status))
        return bind_filter(self.problem, judge, buffers, search)


def _sides(problem: SafetyProblem, box: Box, walls: Box) -> Boundary:
    """Those of the safe set and the walls that no state limit keeps, in half-widths of `box`."""
    sides, limits = problem.boundary.within(walls.halfspaces()), problem.plant.state_limits
    furthest = np.where(sides.H > 0, limits.high, np.where(sides.H < 0, limits.low, 0.0))
    crossed = ((sides.H * furthest).sum(axis=1) > sides.h) | (sides.weights > 0)
    if not problem.is_ideal:
        insets = _insets(problem, box)
        sides = sides._replace(h=sides.h - np.pad(insets, (0, len(sides.h) - len(insets))))
    sides = sides.take(crossed)
    return sides.in_units(sides.steepness(box.half_widths, problem.samples(box, 1_024)[0].T))


def _insets(problem: SafetyProblem, box: Box) -> Array:
    """How much higher each side can be at the true state than on the estimate's path in `box`."""
    step, sides, error = Enclosure.of(problem.plant), problem.boundary, np.asarray(problem.error)
    x, ranges = step.samples(box, sees_human=True)
    for inputs in ranges:  # a step tries all inputs itself, but not their gains
        radii = step.over(x, problem.error + 0 * x, np.array([inputs, inputs]))[1]
        error = np.fmax(error, np.fmax.reduce(radii))
    curved = 0.0
    if sides.weights.any():
        slopes, edge = (
            Slopes.of(problem.safe_set),
            sides.crossings(problem.samples(box, 4_096)[0].T),
        )
        curved = (slopes.most[slopes.even | (not edge.size)] @ error).max(initial=0.0)
        for shift in itertools.product((-1, 0, 1), repeat=len(error)) if edge.size else ():
            curved = max(curved, 1.1 * sides.curve(edge + np.multiply(shift, error)[:, None]).max())
    return np.abs(sides.H) @ error + sides.weights * curved


def _inputs_to_try(limits: Box, levels: tuple[float, ...]) -> Array:
    """A lattice of the machine's inputs (k, m), corners first since one is usually safe."""
    shares = np.array(list(itertools.product(levels, repeat=limits.dimension)))
    shares = shares[np.argsort((np.abs(shares) < 1).any(axis=1), kind="stable")]
    return limits.center + shares * limits.half_widths
