"""A game on a plant whose commands act late.

Nothing that is commanded now changes the next `delay` steps. So the best command is the undelayed
one at the state that the pending commands lead to, and the value is the undelayed one there plus
the state's cost on the way. That is exact, since a game has no disturbances.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.game import Game
from hitl_gym.game.reward import GameReward
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array, as_points
from hitl_gym.support.differences import jacobian

Pending = tuple[ArrayLike, ArrayLike] | None
"""The human's and the machine's commands on their way, each (..., delay, inputs), oldest first."""

_PROBE = 1e-6


def pending_in(batch: Batch) -> tuple[Array, Array]:
    """A batch's `Pending`, as copies."""
    shape = (batch.size, batch.plant.delay, -1)
    human, machine = batch.pending_human.T.copy(), batch.pending_machine.T.copy()
    return human.reshape(shape), machine.reshape(shape)


def with_pending(game: Game, x: Array, pending: Pending) -> tuple[Array, Array]:
    """States (..., n) as rows (k, n), and both players' checked commands (k, delay, m) for each."""
    plant, queues = game.plant, []
    if pending is None:
        pending = np.zeros((plant.delay, plant.n_human)), np.zeros((plant.delay, plant.n_machine))
    if not isinstance(pending, tuple | list) or len(pending) != 2:
        raise ValueError(f"pending must be a pair (human, machine); got {pending!r:.60}")
    rows = x.reshape(-1, x.shape[-1])
    players = (plant.inputs, plant.human_limits), (plant.machine_inputs, plant.machine_limits)
    for commands, (names, limits) in zip(pending, players, strict=True):
        queue = as_points(commands, "pending", len(names), names=names)
        shape = (plant.delay, len(names))
        if queue.shape not in (shape, (*x.shape[:-1], *shape)):
            raise ValueError(
                f"pending must hold {plant.delay} commands of {names}, for all the states or for "
                f"each, as in shape {shape}; got shape {queue.shape}"
            )
        queue = np.broadcast_to(queue.clip(limits.low, limits.high), (*x.shape[:-1], *shape))
        queues.append(queue.reshape(len(rows), *shape))
    return rows, np.concatenate(queues, axis=2)


class Arrival(NamedTuple):
    """When a command that is given now begins to act."""

    states: Array  # (k, n)
    spent: Array | float  # the state's cost until then; commands were paid for when given
    safe: Array | bool  # whether the way there was


def after_delay(game: Game, x: Array, commands: Array) -> Arrival:
    """Where `commands` (k, delay, m) take x (k, n)."""
    safe: Any = (x @ game.faces.T <= 1).all(axis=1)
    spent, reward = np.zeros(len(x)), GameReward(game)
    leaves = game.exits(len(x))
    for inputs in commands.swapaxes(0, 1):
        path = game.motion.paths(x, inputs)
        spent += reward.cost(x, path, 0 * inputs)
        x, safe = game.wrap(path[-1].T), safe & ~leaves(x, inputs)
    return Arrival(x, spent, safe)


def pull_back(game: Game, x: Array, commands: Array, slopes: Array) -> Array:
    """∂V/∂x (k, n) now, from its `slopes` after the delay, by central differences of the motion."""

    def value(probes: Array) -> Array:
        """V to first order, (2, n, k, 1), less a constant."""
        arrivals = (after_delay(game, y, commands) for y in (*probes[0], *probes[1]))
        values = [
            at.spent + (game.plant.wrap(at.states - ends) * slopes).sum(axis=1) for at in arrivals
        ]
        return np.reshape(values, (*probes.shape[:-1], 1))

    ends = after_delay(game, x, commands).states
    return jacobian(value, x, _PROBE * np.maximum(np.abs(x), 2 * game.region().half_widths))[:, 0]
