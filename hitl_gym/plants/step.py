"""One step of a batch: limit the inputs, advance the plant, check the safe set, move the clock."""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from hitl_gym.geometry.membership import reach_of
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.exits import linear as linear_exits
from hitl_gym.plants.exits import nonlinear as nonlinear_exits
from hitl_gym.plants.exits.screening import Faces, Step, mark_near, screen_of
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import OPTIONS, Stage, in_order, inlined, kernel, stage
from hitl_gym.support.noise import next_key

_NOT_FINITE = "the human or the disturbance gave NaN or infinity as its input; it must give numbers"


def bind_motion(batch: Batch, safe_set: SafeSet, terminate_on_violation: bool) -> Stage:
    """The stage that executes the batch's choices and `machine_input`, and writes `cost`.

    A continuous plant violates the set if it is outside at any time in the step. A step on which
    the dynamics give NaN leaves the state where it was, is a violation and terminates the episode.
    """
    plant = batch.plant
    human, other = plant.human_limits, plant.disturbance_limits
    asked = (batch.human_choice, np.array([human.low, human.high]), batch.human_input)
    machine_input, before = batch.machine_input, []
    if plant.delay:
        human_input, machine_input = np.zeros_like(asked[2]), np.zeros_like(machine_input)
        human_queue = (batch.pending_human, human_input)
        machine_queue = (batch.machine_input, batch.pending_machine, machine_input)
        before = [stage(_delay, asked, human_queue, machine_queue)]
        asked = (human_input, np.outer([-np.inf, np.inf], np.ones(plant.n_human)), human_input)
    normals, offsets = safe_set.halfspaces()
    # A face that the stops keep the state within cannot be crossed.
    free = reach_of(normals, plant.state_limits.low, plant.state_limits.high) > offsets
    faces = (normals[free], offsets[free])
    path = plant.within_steps() if free.any() else None
    box = np.zeros((3, plant.n_states, batch.size if path else 0))
    move = stage(
        _move,
        plant.model,
        asked,
        (batch.disturbance_choice, np.array([other.low, other.high]), batch.disturbance),
        machine_input,
        (batch.previous_state, batch.state, batch.path, np.zeros(batch.size)),
        faces,
        path and (path, screen_of(faces), box),
        (batch.steps, batch.epoch, batch.time, batch.keys),
        (batch.cost, batch.terminated, terminate_on_violation),
    )
    return in_order(*before, move)


@inlined
def _execute(choice: Array, limits: Array, executed: Array) -> bool:
    """Hold a choice to its limits. Returns whether it was finite."""
    finite = True
    for r in range(len(choice)):
        low, high = limits[0, r], limits[1, r]
        for i in range(choice.shape[1]):
            finite &= math.isfinite(choice[r, i])
            executed[r, i] = clamp(choice[r, i], low, high)
    return finite


@inlined
def pass_on(command: Array, pending: Array, acting: Array) -> None:
    """Queue `command` (inputs, batch) behind `pending`, whose oldest one goes to `acting`."""
    size, length = len(command), len(pending)
    for r in range(length + size):
        for i in range(command.shape[1]):
            value = pending[r, i] if r < length else command[r - length, i]
            if r < size:
                acting[r, i] = value
            else:
                pending[r - size, i] = value


@kernel
def _delay(
    asked: tuple[Array, Array, Array],
    human: tuple[Array, Array],
    machine: tuple[Array, Array, Array],
) -> None:
    if not _execute(*asked):
        raise ValueError(_NOT_FINITE)
    pass_on(asked[2], *human)
    pass_on(*machine)


@kernel
def mark_violations(
    normals: Array, offsets: Array, path: Array, height: Array, cost: Array, count: int
) -> None:
    """cost = 1 where any state of `path` (substeps, n, batch) breaks Hx ≤ h, and 0 elsewhere.

    `height` is (batch,) of scratch.
    """
    for i in range(count):
        cost[i] = 0.0
    for face in range(len(offsets)):
        # A box's face has one entry, and needs no sum.
        first, last = 0, path.shape[1] - 1
        while last > 0 and normals[face, last] == 0.0:
            last -= 1
        while first < last and normals[face, first] == 0.0:
            first += 1
        offset, final = offsets[face], normals[face, last]
        for substep in range(len(path)):
            for r in range(first, last):
                weight = normals[face, r]
                for i in range(count):
                    height[i] = (height[i] if r > first else 0.0) + weight * path[substep, r, i]
            for i in range(count):
                total = (height[i] if last > first else 0.0) + final * path[substep, last, i]
                cost[i] = cost[i] if total <= offset else 1.0


def _enclose(path: Any, plant: PlantModel, step: Step, box: Array) -> None:
    """In a kernel, `enclose` of the module that defines the kind of `path`."""


def _leaves(path: Any, plant: PlantModel, faces: Faces, step: Step, i: int) -> Any:
    """In a kernel, `leaves` of the module that defines the kind of `path`."""


_KINDS: dict[type, Any] = {
    linear_exits.LinearPath: linear_exits,
    nonlinear_exits.NonlinearPath: nonlinear_exits,
}
_PART: Any = OPTIONS | {"_nrt": False, "forceinline": True}


@overload(_enclose, strict=False, jit_options=_PART)
def _compile_enclose(path: Any, plant: Any, step: Any, box: Any) -> Any:
    return _KINDS[path.instance_class].enclose.py_func


@overload(_leaves, strict=False, jit_options=_PART)
def _compile_leaves(path: Any, plant: Any, faces: Any, step: Any, i: Any) -> Any:
    return _KINDS[path.instance_class].leaves.py_func


@numba.njit(inline="always")  # compiled on its own too, it would take a second longer
def _mark_exits(
    between: tuple[Any, Array, Array],
    plant: PlantModel,
    faces: Faces,
    step: Step,
    height: Array,
    cost: Array,
) -> None:
    """`mark_violations` for a continuous plant, whose whole path counts."""
    path, screen, box = between
    _enclose(path, plant, step, box)
    if mark_near(screen, box, height, cost):
        near = box[2, 0]
        for i in range(len(cost)):
            near[i] = cost[i]
        mark_violations(faces[0], faces[1], step.path, height, cost, len(cost))
        for i in range(len(cost)):
            if near[i] > cost[i] and _leaves(path, plant, faces, step, i):
                cost[i] = 1.0


@kernel
def _move(
    plant: PlantModel,
    human: tuple[Array, Array, Array],
    other: tuple[Array, Array, Array],
    machine_input: Array,
    states: tuple[Array, Array, Array, Array],
    faces: Faces,
    between: tuple[Any, Array, Array] | None,
    clock: tuple[Array, Array, Array, Array],
    outcome: tuple[Array, Array, bool],
) -> None:
    previous, state, path, height = states
    steps, epoch, time, keys = clock
    cost, terminated, terminate_on_violation = outcome
    count = len(steps)
    if not (_execute(*human) and _execute(*other)):
        raise ValueError(_NOT_FINITE)
    advance(plant, state, human[2], machine_input, other[2], path, count)
    last, diverged = path[len(path) - 1], False
    for r in range(len(state)):
        for i in range(count):
            previous[r, i] = state[r, i]
            state[r, i] = last[r, i]
            diverged |= math.isnan(last[r, i])
    if between is None:
        mark_violations(faces[0], faces[1], path, height, cost, count)
    else:
        step = Step(previous, human[2], machine_input, other[2], path)
        _mark_exits(between, plant, faces, step, height, cost)
    for i in range(count):
        terminated[i] = terminate_on_violation & (cost[i] > 0.0)
    for i in range(count):
        steps[i] += 1
        time[0, i] = epoch[i] + np.int32(steps[i]) * plant.dt
        keys[i] = next_key(keys[i])
    if diverged:
        _stop_diverged(previous, state, path, cost, terminated)


@kernel
def _stop_diverged(
    previous: Array, state: Array, path: Array, cost: Array, terminated: Array
) -> None:
    for i in range(len(cost)):
        diverged = False
        for r in range(len(state)):
            diverged |= math.isnan(state[r, i])
        if diverged:
            cost[i], terminated[i] = 1.0, True
            for r in range(len(state)):
                state[r, i] = previous[r, i]
                for substep in range(len(path)):
                    path[substep, r, i] = previous[r, i]
