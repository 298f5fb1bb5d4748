"""One step of a batch: advance the plant under a command, check the safe set, move the clock."""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.geometry.membership import reach_of
from hitl_gym.geometry.safe_set import SafeSet, split
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.circle import centres, on_circle, wrap_step
from hitl_gym.plants.command import Command, bind_command
from hitl_gym.plants.exits import linear as linear_exits
from hitl_gym.plants.exits import nonlinear as nonlinear_exits
from hitl_gym.plants.exits.level_set import bind_exits
from hitl_gym.plants.exits.screening import Step, mark_near, screen_of
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.plants.margin import Margin, mark_outside
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import OPTIONS, Stage, in_order, kernel, stage
from hitl_gym.support.noise import next_key


def bind_motion(
    batch: Batch,
    safe_set: SafeSet,
    terminate_on_violation: bool,
    command: Command | None = None,
    strict: bool = False,
) -> Stage:
    """The stage that runs `command`, or `bind_command`'s, moves the plant and writes `cost`.

    A continuous plant violates the set if it is outside at any time in the step. A step on which
    the dynamics give NaN leaves the state where it was, is a violation and terminates the episode.
    A margin of NaN is a violation, or if `strict` an error.
    """
    plant, (before, human, machine) = batch.plant, command or bind_command(batch)
    step = Step(batch.previous_state, human, machine, batch.disturbance, batch.path)
    outcome = (batch.cost, batch.terminated, terminate_on_violation)
    circle = None
    if plant.angles:
        safe_set = on_circle(safe_set, plant)
        circle = centres(safe_set, plant)
    (normals, offsets), curved = split(safe_set)
    # A face that the state's limits keep it within cannot be crossed.
    free = reach_of(normals, plant.state_limits.low, plant.state_limits.high) > offsets
    faces, between = (normals[free], offsets[free]), None
    margin, box = Margin.of_faces(faces, as_compared=True), np.zeros((3, plant.n_states, 0))
    if plant.continuous and (free.any() or curved):
        box = batch.scratch(3, plant.n_states)
        between = (plant.within_steps(), faces, screen_of(faces), box)
    after = [bind_exits(plant, safe_set, step, box, outcome, strict)] if curved else []
    states = (batch.state, batch.scratch(plant.n_states))
    clock = (batch.steps, batch.epoch, batch.time, batch.keys)
    move = stage(_move, plant.model, step, states, margin, between, circle, clock, outcome)
    return in_order(*before, move, *after)


def _enclose(path: Any, plant: PlantModel, step: Step, box: Array) -> None:
    """In a kernel, `enclose` of the module that defines the kind of `path`."""


def _leaves(path: Any, plant: PlantModel, faces: Faces, step: Step, i: int) -> Any:
    """In a kernel, `leaves` of the module that defines the kind of `path`."""


_KINDS: dict[type, Any] = {
    linear_exits.LinearPath: linear_exits,
    nonlinear_exits.NonlinearPath: nonlinear_exits,
}
_PART: Any = OPTIONS | {"forceinline": True}


@overload(_enclose, strict=False, jit_options=_PART)
def _compile_enclose(path: Any, plant: Any, step: Any, box: Any) -> Any:
    return _KINDS[path.instance_class].enclose.py_func


@overload(_leaves, strict=False, jit_options=_PART)
def _compile_leaves(path: Any, plant: Any, faces: Any, step: Any, i: Any) -> Any:
    return _KINDS[path.instance_class].leaves.py_func


@numba.njit(inline="always")  # compiled on its own too, it would take a second longer
def _mark_exits(
    between: tuple[Any, Faces, Array, Array],
    plant: PlantModel,
    margin: Margin,
    step: Step,
    work: Array,
    cost: Array,
) -> None:
    """`mark_outside` for a continuous plant, whose whole path counts."""
    path, faces, screen, box = between
    _enclose(path, plant, step, box)
    if mark_near(screen, box, work[0], cost):
        near = box[2, 0]
        for i in range(len(cost)):
            near[i] = cost[i]
        mark_outside(margin, step.path, work, cost)
        for i in range(len(cost)):
            if near[i] > cost[i] and _leaves(path, plant, faces, step, i):
                cost[i] = 1.0


@kernel
def _move(
    plant: PlantModel,
    step: Step,
    states: tuple[Array, Array],
    margin: Margin,
    between: tuple[Any, Faces, Array, Array] | None,
    circle: Array | None,
    clock: tuple[Array, Array, Array, Array],
    outcome: tuple[Array, Array, bool],
) -> None:
    (state, work), previous, path = states, step.start, step.path
    steps, epoch, time, keys = clock
    cost, terminated, terminate_on_violation = outcome
    count = len(steps)
    advance(plant, state, step.human, step.machine, step.disturbance, path, count)
    if circle is not None:
        wrap_step(circle, state, path)
    last, diverged = path[len(path) - 1], False
    for r in range(len(state)):
        for i in range(count):
            previous[r, i] = state[r, i]
            state[r, i] = last[r, i]
            diverged |= math.isnan(last[r, i])
    if between is None:
        mark_outside(margin, path, work, cost)
    else:
        _mark_exits(between, plant, margin, step, work, cost)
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
