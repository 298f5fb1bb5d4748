"""What stands in the way where no polytope keeps a linear plant safe."""

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.linear_model import LinearModel
from hitl_gym.safety.polytope.system import LinearSystem, has_unstabilisable_mode, linear_plant
from hitl_gym.safety.polytope.unsteered import unsteered_states
from hitl_gym.safety.problem import SafetyProblem, what_helps
from hitl_gym.support.checks import Array

_MOST_PUSHES = 64


def cause(problem: SafetyProblem, model: LinearModel, frame: Box) -> str:
    """Why `model` has no invariant set, and what would help."""
    plant = linear_plant(problem)
    system = LinearSystem.of(model, frame, problem.human_first)
    found = _unsteered_bound(problem, plant) or _too_narrow(problem, system)
    found = found or _overpowered(plant, model, frame)
    if found:
        return found
    if any(map(has_unstabilisable_mode, system.parts())):
        return (
            "The safe set depends on a motion that the machine cannot steer and that never "
            "settles, such as a drifting or circling target. Give the plant that state's "
            "state_range=, make the motion a disturbance with limits, or let it decay"
        )
    late = f"Commands act {plant.delay} steps late. " if plant.delay else ""
    return late + what_helps(plant)


def _unsteered_bound(problem: SafetyProblem, plant: LinearPlant) -> str | None:
    bounds, known = problem.safe_set.bounding_box(), plant.state_range
    crossed = np.maximum(known.low, plant.state_limits.low) < bounds.low
    crossed |= np.minimum(known.high, plant.state_limits.high) > bounds.high
    drifting = unsteered_states(plant, problem.safe_set.halfspaces()[0]) & (np.diag(plant.A) >= 1)
    for k in np.flatnonzero(crossed & drifting):
        return (
            f"The safe set bounds {plant.states[k]}, which the machine cannot steer and that never "
            "settles. Leave it unbounded, or give the plant a state_range= within those bounds"
        )
    return None


def _too_narrow(problem: SafetyProblem, system: LinearSystem) -> str | None:
    """Two opposite faces between which there is no room for what the machine cannot see."""
    (H, h), plant = system.safe, problem.plant
    room = h - np.abs(H @ system.unseen).sum(axis=1)
    for face, _ in zip(*np.nonzero((H @ H.T < 1e-9 - 1) & (room[:, None] + room < 0)), strict=True):
        names = " and ".join(np.array(plant.states)[H[face] != 0])
        if not plant.n_human:
            return (
                f"Before a command can act, disturbances and errors can move {names} by more than "
                "the safe set's width. Wider bounds there, narrower disturbance_limits, or a "
                "shorter dt or delay would help"
            )
        return (
            f"In the {plant.delay + 1} step(s) before the machine can answer, the human and the "
            f"disturbances can move {names} by more than the safe set's width. Wider bounds there, "
            "narrower human_limits or disturbance_limits, a shorter dt or delay, or seeing the "
            "human's input first (human_first) would help"
        )
    return None


def _overpowered(plant: LinearPlant, model: LinearModel, frame: Box) -> str | None:
    """Inputs that, simply held, leave the machine no safe steady motion."""
    count = model.step.shape[1] - plant.n_states - plant.n_machine - 1
    if 2**count <= _MOST_PUSHES:
        pushes = Box(-np.ones(count), np.ones(count)).vertices()
    else:
        pushes = np.random.default_rng(0).choice([-1.0, 1.0], (_MOST_PUSHES, count))
    needs = [_strength_needed(model, frame, push) for push in pushes]
    if not 1 <= (need := max(needs)) < np.inf:
        return None
    push, held = pushes[np.argmax(needs)], []
    limits = (plant.human_limits, plant.disturbance_limits)
    ends = np.hstack([[box.low, box.high] for box in limits])
    for k, name in enumerate([*plant.inputs, *plant.disturbances]):
        if _strength_needed(model, frame, push * (np.arange(count) != k)) < 0.98 * need:
            held.append(f"{name} = {ends[int(push[k] > 0), k]:.4g}")
    own, others = ("machine_limits", "human_limits or ") if plant.n_human else ("human_limits", "")
    return (
        f"The machine cannot outlast {' with '.join(held) or 'the worst inputs'}: {own} "
        f"have to grow by a factor above {need:.3g}, or {others}disturbance_limits shrink"
    )


def _strength_needed(model: LinearModel, frame: Box, push: Array) -> float:
    """The least multiple of its limits at which a held input of the machine outlasts `push`.

    From some safe state, no difference of a face's height, of any order, may then be positive.
    `push` is the human's inputs and the disturbances, from −1 to 1.
    """
    from scipy.optimize import linprog

    system = LinearSystem.of(model, frame, False)
    (H, h), (n, m) = system.safe, system.machine.shape
    walls, heights = Box(system.low, system.high).halfspaces()
    # The columns are the state, the machine's input, the multiple, and 1.
    change = system.A - np.eye(n)
    step = np.column_stack(
        [change, system.machine, np.zeros(n), system.offset + system.unseen @ push]
    )
    rows = [
        np.column_stack([H, np.zeros((len(h), m + 1)), -h]),
        np.column_stack([np.zeros((2 * m, n)), walls, -heights, np.zeros(2 * m)]),
        *(H @ np.linalg.matrix_power(change, k) @ step for k in range(min(n, 4))),
    ]
    table = np.vstack(rows)
    table /= np.abs(table).max(axis=1, keepdims=True) + 1e-300
    result = linprog(np.eye(n + m + 1)[-1], table[:, :-1], -table[:, -1], bounds=(None, None))
    return result.fun + 1e-9 if result.success else np.inf
