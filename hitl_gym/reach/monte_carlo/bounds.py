"""Risks of exactly 0 or 1, where the limits alone decide them: a linear plant in a convex set.

Without state limits, each face's height in each step is a linear function of the state and the
known commands, plus the effect of the human and the disturbances, which is bounded once and for
all. With state limits, a box of states is carried along.
"""

from typing import cast

import numpy as np

from hitl_gym.plants.batch import Batch
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.plants.margin import Margin, mark_outside
from hitl_gym.reach.between_samples import MOST_PARTS, checks_of, parts_of
from hitl_gym.reach.monte_carlo.rollouts import RiskQuery
from hitl_gym.reach.worst_case import has_state_limits, responses, sum_bounds
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, inlined, kernel, stage

UNDECIDED = -1.0  # in place of a risk that the limits do not decide
_MOST_GAINS = 1 << 20
Known = tuple[Array, Array, Array, Array]


def bind_bounds(query: RiskQuery, decided: Array) -> Stage | None:
    """The stage that writes each copy's risk, or `UNDECIDED`, to `decided`. None if it has none."""
    batch, plant = query.batch, query.batch.plant.linear
    if plant is None or not query.safe_set.convex or query.doubt:
        return None
    pushes = np.array([plant.disturbance_limits.low, plant.disturbance_limits.high])
    if len(query.bound_humans) == 1:  # nobody drives the disturbances, so they rest
        pushes[:] = np.clip(0.0, *pushes)
    limits = np.hstack([[plant.human_limits.low, plant.human_limits.high], pushes])
    if not is_superposable(query):
        simple = not plant.delay and not plant.continuous
        return _bind_boxes(query, plant, limits, decided) if simple else None
    _, human, _, pushed = _responses(query)
    bounds = sum_bounds(np.dstack([_later(human, plant.delay), pushed]), limits)
    gains, copies = slack_gains(query), known_of(batch)
    bounds = np.ascontiguousarray(bounds.reshape(2, -1))
    return stage(_by_superposition, gains, bounds, copies, np.zeros(gains.shape[1]), decided)


def is_superposable(query: RiskQuery) -> bool:
    """Whether `slack_gains` hold, and are small enough in number and in size."""
    plant = query.batch.plant.linear
    return (
        plant is not None
        and query.doubt is None
        and query.safe_set.convex
        and not has_state_limits(plant)
        and parts_of(plant) <= MOST_PARTS
        and query.horizon * len(step_checks(query)[1]) * sum(map(len, known_of(query.batch)))
        <= _MOST_GAINS
        and np.abs(np.linalg.eigvals(plant.A)).max() < 1e3 ** (1 / query.horizon)
    )


def step_checks(query: RiskQuery) -> tuple[Array, Array]:
    """`checks_of` its linear plant and its safe set."""
    return checks_of(cast(LinearPlant, query.batch.plant.linear), query.safe_set.halfspaces())


def known_of(batch: Batch) -> Known:
    """The state, the held command, and the commands that are on their way."""
    return batch.state, batch.machine_input, batch.pending_human, batch.pending_machine


def _later(responses: Array, steps: int) -> Array:
    return np.concatenate([np.zeros((steps, *responses.shape[1:])), responses])[: len(responses)]


def _responses(query: RiskQuery) -> list[Array]:
    """How each step's checks, (horizon, checks, ·), answer to the first state, and to the human's,
    the machine's and the disturbances' inputs that act in the first step."""
    plant, checks = cast(LinearPlant, query.batch.plant.linear), step_checks(query)[0]
    later = responses(plant, checks[:, : plant.n_states], query.horizon)[:-1] @ plant.model.matrix
    sizes = np.cumsum([plant.n_states, plant.n_human, plant.n_machine])
    return np.split(np.concatenate([checks[None], later]), sizes, axis=2)


def slack_gains(query: RiskQuery) -> Array:
    """The room left in each step's checks with no human, as gains on 1 and `known_of`."""
    plant, (state, human, machine, _) = query.batch.plant, _responses(query)
    constant = np.broadcast_to(step_checks(query)[1][:, None], (*state.shape[:2], 1))
    pending = [_later(each, k) for each in (human, machine) for k in range(plant.delay)]
    held = _later(machine.cumsum(axis=0), plant.delay)
    gains = np.dstack([constant, -np.dstack([state, held, *pending])])
    return gains.reshape(-1, gains.shape[2]).T.copy()


@inlined
def decide(gains: Array, bounds: Array, copies: Known, i: int, slack: Array) -> float:
    """Write copy i's `slack`, and give the risk if the rest lies within `bounds` (2, checks)."""
    for check in range(len(slack)):
        slack[check] = gains[0, check]
    row = 1
    for known in copies:
        for r in range(len(known)):
            value = known[r, i]
            for check in range(len(slack)):
                slack[check] += gains[row + r, check] * value
        row += len(known)
    broken, kept = 0, 0
    for check in range(len(slack)):
        broken += slack[check] < bounds[0, check]
        kept += slack[check] >= bounds[1, check]
    return 1.0 if broken else 0.0 if kept == len(slack) else UNDECIDED


@kernel
def _by_superposition(
    gains: Array, bounds: Array, copies: Known, slack: Array, decided: Array
) -> None:
    for i in range(len(decided)):
        decided[i] = decide(gains, bounds, copies, i, slack)


def _bind_boxes(query: RiskQuery, plant: LinearPlant, limits: Array, decided: Array) -> Stage:
    """A box's lower and upper corners move together as a linear plant of twice the states."""
    batch, model, (normals, offsets) = query.batch, plant.model, query.safe_set.halfspaces()
    others = np.hstack([plant.B_human, plant.B_disturbance])
    matrix = np.hstack(
        [_on_corners(plant.A), _on_corners(others), np.tile(plant.B_machine, (2, 1))]
    )
    corners = model._replace(matrix=matrix, low=np.tile(model.low, 2), high=np.tile(model.high, 2))
    inputs = (np.repeat(limits.reshape(-1, 1), batch.size, axis=1), batch.machine_input)
    shapes = ((0,), (2, 1, len(matrix)), (len(matrix),), (2,))
    work = tuple(np.zeros((*rows, batch.size)) for rows in shapes)
    sides = np.split(_on_corners(normals), 2)
    faces = tuple(Margin.of_faces((side, offsets), as_compared=True) for side in sides)
    return stage(_by_boxes, corners, faces, query.horizon, batch.state, inputs, work, decided)


def _on_corners(matrix: Array) -> Array:
    """The map from a box's two corners to those of the box around its image."""
    rising, falling = matrix.clip(min=0), matrix.clip(max=0)
    return np.ascontiguousarray(np.block([[rising, falling], [falling, rising]]))


@kernel
def _by_boxes(
    corners: PlantModel,
    faces: tuple[Margin, Margin],
    horizon: int,
    state: Array,
    inputs: tuple[Array, Array],
    scratch: tuple[Array, Array, Array, Array],
    decided: Array,
) -> None:
    nothing, paths, work, outside = scratch
    count = len(decided)
    for r in range(2 * len(state)):
        for i in range(count):
            paths[1, 0, r, i] = state[r % len(state), i]
    for i in range(count):
        decided[i] = 0.0
    for step in range(horizon):
        path, before = paths[step % 2], paths[1 - step % 2, 0]
        advance(corners, before, inputs[0], inputs[1], nothing, path, count)
        for side in range(2):
            mark_outside(faces[side], path, work, outside[side])
        for i in range(count):
            if outside[1, i] > 0.0 and decided[i] != 1.0:
                decided[i] = 1.0 if outside[0, i] > 0.0 else UNDECIDED
