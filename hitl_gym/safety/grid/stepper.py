"""Trial steps for a grid: against a lattice of the others' inputs, and as finely as asked."""

from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.plants.base import Plant
from hitl_gym.plants.enclosure import HIGH, LOW, Enclosure, drawn_in, enclose, load_state
from hitl_gym.plants.exits.line import Lines, lower_on_lines
from hitl_gym.plants.integrator import PlantModel, advance, at_points
from hitl_gym.safety.boundary import Boundary, Margins, lower_to_one
from hitl_gym.safety.problem import FilterBuffers, SafetyProblem, at_shares
from hitl_gym.safety.search import Candidates
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

_FINER = 8
_LEAST_PARTS = 32  # of a fine step
_STEPS = 8_192  # that are compared
_SAFETY = 2.0


def fine_parts(plant: Plant) -> int:
    return max(_FINER, _LEAST_PARTS // plant.substeps)


class CornerBatch(NamedTuple):
    """Scratch for `advance`, small enough to stay in the cache."""

    state: Array
    human: Array
    machine: Array
    disturbance: Array
    path: Array
    work: Array
    before: Array  # the state from which `step_columns` went
    corners: Array  # (corners, inputs): 0 to 1 for each human input, then the disturbances' values
    lines: Lines | None

    @classmethod
    def of(cls, problem: SafetyProblem, corners: Array, candidates: int) -> "CornerBatch":
        plant, lines = problem.plant, Lines.needed(problem.plant, problem.safe_set)
        width = len(corners) * min(candidates, max(1, 128 // len(corners)))
        n, limits, values = plant.n_states, plant.disturbance_limits, corners.copy()
        values[:, plant.n_human :] = at_shares(limits, corners[:, plant.n_human :])
        inputs = (plant.n_human, plant.n_machine, plant.n_disturbances)
        shapes = ((n,), *((size,) for size in inputs), (plant.substeps, n), (n,), (n,))
        return cls._make([*(np.zeros((*shape, width)) for shape in shapes), values, lines])


@inlined
def fill_columns(
    batch: CornerBatch, buffers: FilterBuffers, candidates: Candidates, first: int
) -> int:
    """Load as many trials as fit, from the one at `first`. Returns how many columns they take."""
    corners, inputs = batch.corners, len(batch.human)
    taken = min(
        candidates.columns[len(buffers.status)] - first, batch.state.shape[1] // len(corners)
    )
    for k in range(taken):
        i = candidates.columns[first + k]
        for c in range(len(corners)):
            column = k * len(corners) + c
            for r in range(len(batch.state)):
                batch.state[r, column] = buffers.state[r, i]
            for r in range(inputs):
                low, high, share = buffers.human[0, r, i], buffers.human[1, r, i], corners[c, r]
                batch.human[r, column] = (1.0 - share) * low + share * high
            for r in range(len(batch.machine)):
                batch.machine[r, column] = candidates.machine[r, i]
            for r in range(len(batch.disturbance)):
                batch.disturbance[r, column] = corners[c, inputs + r]
    return taken * len(corners)


@inlined
def step_columns(model: PlantModel, batch: CornerBatch, count: int) -> None:
    """Write the columns' paths, and move their states to the end of them."""
    x, path = batch.state, batch.path
    advance(model, x, batch.human, batch.machine, batch.disturbance, path, count)
    for r in range(len(x)):
        for column in range(count):
            batch.before[r, column], x[r, column] = x[r, column], path[len(path) - 1, r, column]


class _Errors(NamedTuple):
    step: Enclosure
    usual: Array  # (n,), of the state
    parts: int  # of the stepper's model in a step
    blind: bool  # whether the estimate moves on without the human's command, which may be none


def lattice_for(problem: SafetyProblem, fine: bool = False) -> Array:
    """That of the unseen inputs, repeated if the corners of a box of states need more columns."""
    points = problem.lattice(problem.unseen, fine)
    count = len(points) if problem.is_ideal else max(len(points), 2**problem.plant.n_states)
    return points[np.arange(count) % len(points)]


class Stepper(NamedTuple):
    """`repeats` steps of `model`, in one column for each trial and each point of the lattice.

    With `errors`, a trial's columns end at the corners of the box that holds the next estimate.
    """

    model: PlantModel
    repeats: int
    batch: CornerBatch
    edges: Array  # (k, 2): the points of the lattice that are neighbours
    margins: Array  # (2, sets, columns): of the start, and of the way from it
    errors: _Errors | None

    @classmethod
    def of(
        cls, problem: SafetyProblem, trials: int, sets: int = 1, parts: int = 1, fine: bool = False
    ) -> "Stepper":
        plant, (model, repeats), errors = problem.plant, problem.in_parts(parts), None
        points = ends = lattice_for(problem, fine)
        if problem.error is not None:
            blind = bool(plant.delay) and not problem.sees_pending
            errors = _Errors(Enclosure.of(plant), problem.error, repeats, blind)
            ends = np.arange(2**plant.n_states)[:, None] >> np.arange(plant.n_states) & 1
        apart = np.abs(1.0 * ends[:, None] - ends).sum(axis=2)
        edges = np.argwhere(np.triu(apart == apart.min(where=apart > 0, initial=1.0)))
        batch = CornerBatch.of(problem, points, trials)
        margins = np.zeros((2, sets, batch.state.shape[1]))
        return cls(model, repeats, batch, np.ascontiguousarray(edges), margins, errors)


@inlined
def walk(
    stepper: Stepper, sets: Margins, buffers: FilterBuffers, candidates: Candidates, first: int
) -> int:
    """Step the trials from `first` that fit, and write their margins in each set, up to 1.

    Returns how many columns they take.
    """
    batch, margins, corner, more = stepper.batch, stepper.margins, 0, True
    start, count = batch.state.reshape((1, *batch.state.shape)), 0
    while more:
        count = fill_columns(batch, buffers, candidates, first)
        more = _shift(
            stepper.errors, batch, buffers.error, candidates.columns[first:], count, corner
        )
        for k in range(len(sets.rows)):
            for column in range(0 if corner else count):
                margins[0, k, column] = margins[1, k, column] = 1.0
            lower_to_one(sets, k, start, batch.work, margins[0, k], count)
        for _ in range(stepper.repeats):
            step_columns(stepper.model, batch, count)
            for k in range(len(sets.rows)):
                weight, inset = sets.rows[k, 2], sets.rows[k, 3]
                lower_on_lines(
                    batch.lines, weight, inset, batch.before, batch.state, margins[1, k], count
                )
                lower_to_one(sets, k, batch.path, batch.work, margins[1, k], count)
        corner += 1
    _end_at_corners(stepper.errors, stepper.repeats, batch, buffers, candidates, first, count)
    return count


@inlined
def _shift(
    errors: _Errors | None, batch: CornerBatch, error: Array, copies: Array, count: int, corner: int
) -> bool:
    """Move each start to a corner of its error beyond the usual. Returns whether more are due."""
    moved = False
    if errors is not None:
        for column in range(count):
            for r in range(len(error)):
                excess = error[r, copies[column // len(batch.corners)]] - errors.usual[r]
                batch.state[r, column] += excess if corner >> r & 1 else -excess
                moved |= excess > 0.0
    return moved and corner + 1 < 1 << len(error)


@inlined
def _end_at_corners(
    errors: _Errors | None,
    repeats: int,
    batch: CornerBatch,
    buffers: FilterBuffers,
    candidates: Candidates,
    first: int,
    count: int,
) -> None:
    if errors is not None:
        _enclose_trials(errors, repeats // errors.parts, batch, buffers, candidates, first, count)


@kernel
def _enclose_trials(
    errors: _Errors,
    steps: int,
    batch: CornerBatch,
    buffers: FilterBuffers,
    candidates: Candidates,
    first: int,
    count: int,
) -> None:
    step, points, (n, humans, machines) = errors.step, len(batch.corners), errors.step.sizes
    for k in range(count // points):
        i = candidates.columns[first + k]
        for r in range(n):
            load_state(step, r, buffers.state[r, i], buffers.error[r, i])
        for side in (LOW, HIGH):
            for r in range(0 if errors.blind else humans):
                step.given[side, n + r] = buffers.human[side, r, i]
            for r in range(machines):
                step.given[side, n + humans + r] = candidates.machine[r, i]
        for _ in range(steps):
            enclose(step)
            for r in range(n):
                low, high = drawn_in(step, r, errors.usual[r])
                load_state(step, r, (low + high) / 2, (high - low) / 2 + errors.usual[r])
                for c in range(points):
                    batch.state[r, k * points + c] = high if c >> r & 1 else low


class StepError(NamedTuple):
    """Twice the largest differences to a finer integration, over steps that seem safe.

    They cover the integration, the motion between substeps and the inputs between a lattice's.
    """

    margin: float  # how much further a step goes towards a side
    end: Array  # (n,): how far it ends from the blend of the nearest points' ends


def step_error(problem: SafetyProblem, box: Box, sides: Boundary, fine: bool = False) -> StepError:
    """Of the plant's own step from states in `box`, or of the `fine` one."""
    plant, boxes, varied = problem.plant, (box, *problem.input_limits), problem.unseen
    cuts = np.cumsum([each.dimension for each in boxes])
    steps = np.arange(_STEPS if problem.corners_suffice else 4 * _STEPS)
    # Multiples of these roots of 2 spread evenly. Half of each input's values are at its limits.
    shares = np.outer(steps, 2 ** np.linspace(0, 1, cuts[-1] + 2)[1:-1]) % 1
    shares[:, box.dimension :] = np.clip(2 * shares[:, box.dimension :] - 0.5, 0, 1)
    x, human, machine, disturbance = np.split(shares, cuts[:-1], axis=1)
    x, machine = at_shares(box, x), at_shares(plant.action_limits, machine)
    own, at_start = np.hstack([human, disturbance]), sides.heights(x.T)
    lines = Lines.needed(plant, problem.safe_set)

    def step(others: Array, parts: int) -> tuple[Array, Array]:
        """The end (steps, n), and the greatest height of each side (sides, steps)."""
        human, disturbance = map(at_shares, boxes[1::2], np.hsplit(others, [plant.n_human]))
        (model, repeats), end, peaks = problem.in_parts(parts), x, at_start
        for _ in range(repeats):
            for end in at_points(model, [end, human, machine, disturbance], plant.substeps):  # noqa: B020
                peaks = np.maximum(peaks, sides.heights(end.T))
        if lines is not None:
            for k in np.flatnonzero(sides.weights):
                peaks[k] = np.maximum(
                    peaks[k], -sides.h[k] - sides.weights[k] * lines.least(x, end)
                )
        return end, np.maximum(peaks, -1.0 if sides.weights.any() else -np.inf)

    parts, gaps = fine_parts(plant), problem.levels(varied.sum(), fine) - 1
    end, reached = step(own, 4 * parts if fine else parts)
    cell, blend, seen = np.minimum(np.floor(own * gaps), gaps - 1), np.zeros_like(x), at_start
    for corner in problem.lattice(varied, levels=2):
        near, peaks = step(np.where(varied, (cell + corner) / gaps, own), parts if fine else 1)
        weights = np.where(corner, own * gaps - cell, 1 - (own * gaps - cell))
        blend += weights[:, varied].prod(axis=1)[:, None] * plant.wrap(near - end)
        seen = np.maximum(seen, peaks)
    safe = (seen <= 0).all(axis=0) & np.isfinite(end).all(axis=1)
    further, apart = (np.minimum(reached, 1.0) - seen)[:, safe], np.abs(blend)[safe]
    return StepError(_SAFETY * further.max(initial=0.0), _SAFETY * apart.max(axis=0, initial=0.0))
