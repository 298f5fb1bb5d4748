"""Whether a critic's value is what its own policy pays."""

from typing import NamedTuple

import numpy as np

from hitl_gym.game.critic import Critic, Region, nowhere
from hitl_gym.game.reward import GameReward
from hitl_gym.support.checks import Array

AGREEMENT = 0.05
"""The relative gap within which a value counts as what is paid."""

_SECONDS, _STEPS = 40.0, (2000, 10_000)  # that a path lasts at most
_RUNAWAY = 1e4  # times the first value


class Payments(NamedTuple):
    """Of k paths under a critic's policy, (k,) each."""

    foreseen: Array  # V at the start
    paid: Array
    left: Array  # V at the end
    finished: Array  # whether what is left is known, or too little to matter
    lost: Array  # whether the path left the safe set or ran away

    @property
    def totals(self) -> Array:
        """The cost to go. A path that was lost has none, and keeps at least its critic's."""
        return np.maximum(self.paid + self.left, self.lost * self.foreseen)

    @property
    def gaps(self) -> Array:
        """The relative errors of V, and 1 on a lost path. An unfinished one judges V's fall."""
        size = (self.paid + self.finished * self.left).clip(1e-300)
        return np.where(self.lost, 1.0, np.abs(self.foreseen - self.paid - self.left) / size)


def payments(
    critic: Critic, starts: Array, spent: float = 0.02, known: Region = nowhere
) -> Payments:
    """Hold the critic's inputs from `starts` (k, n) and pay what the environment charges.

    A path is finished once V is below the share `spent` of its cost, or is `known` to be right.
    """
    game, foreseen = critic.problem.game, critic.value(starts)
    reward, steps = GameReward(game), int(np.clip(_SECONDS / game.plant.dt, *_STEPS))
    if rate := critic.discount * (1.0 if game.discrete else game.plant.dt):
        steps = min(steps, 1 + int(0.25 / rate))  # V is never spent, and the state is long at rest
    paid, left = np.zeros(len(starts)), foreseen.copy()
    finished, lost = np.zeros((2, len(starts)), bool)
    lost |= (starts @ game.faces.T > 1).any(axis=1)
    x, rows, leaves = starts[~lost], np.flatnonzero(~lost), game.exits(len(starts))
    for step in range(steps):
        if not len(rows):
            break
        inputs = critic.held_inputs(x)
        path = game.motion.paths(x, inputs)
        paid[rows] += np.exp(-rate * step) * reward.cost(x, path, inputs)
        gone, x = leaves(x, inputs), game.wrap(path[-1].T)
        left[rows] = value = np.exp(-rate * (step + 1)) * critic.value(x)
        gone |= ~(value <= _RUNAWAY * foreseen[rows])
        done = ~gone & ((value <= spent * paid[rows]) | known(x))
        lost[rows], finished[rows], going = gone, done, ~(gone | done)
        x, rows = x[going], rows[going]
    return Payments(foreseen, paid, left, finished, lost)
