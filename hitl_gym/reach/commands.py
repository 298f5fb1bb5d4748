"""A caller's states and commands, checked and read by name, and the commands as they act."""

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array, as_array, as_past, by_name


def as_state(x: ArrayLike, plant: Plant) -> Array:
    return as_array(x, "x", (plant.n_states,), names=plant.states)


def latest(rows: Array, count: int) -> Array:
    """The last `count` of `rows`, after zeros if there are fewer."""
    found, kept = np.zeros((count, rows.shape[1])), min(count, len(rows))
    found[count - kept :] = rows[len(rows) - kept :]
    return found


def as_past_machine(past_machine: ArrayLike | None, plant: Plant) -> Array:
    given = as_past(past_machine, plant.machine_inputs, "past_machine")
    return plant.machine_limits.clip(given) if len(given) else given


def machine_sequence(
    plant: Plant, machine: ArrayLike | None, horizon: int, *, longer: bool = False
) -> Array:
    """The machine's inputs as commanded, (horizon, inputs), from a sequence or one held input.

    With `longer`, the sequence may go on past the horizon.
    """
    size = plant.n_machine
    if machine is None:
        return np.zeros((horizon, size))
    inputs = np.atleast_1d(as_array(by_name(machine, plant.machine_inputs, "machine"), "machine"))
    if size == 1 and inputs.ndim == 1:
        inputs = inputs[:, None]
    if longer and inputs.ndim == 2:
        inputs = inputs[:horizon]
    if inputs.shape not in ((size,), (1, size), (horizon, size)):
        raise ValueError(
            f"machine must be one input ({size},) to hold, or one for each step "
            f"({horizon}, {size}); got shape {inputs.shape}"
        )
    return np.ascontiguousarray(plant.machine_limits.clip(np.broadcast_to(inputs, (horizon, size))))


def delayed(plant: Plant, past: Array, commands: Array) -> Array:
    """What acts at each step of `commands`: first those of `past` that are still on their way."""
    if not plant.delay:
        return commands
    return np.vstack([latest(past, plant.delay), commands])[: len(commands)]
