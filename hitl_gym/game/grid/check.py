"""Where on its grid a critic's value is what its policy pays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hitl_gym.game.check import AGREEMENT, payments
from hitl_gym.game.critic import Critic, Region, nowhere
from hitl_gym.game.grid.axes import points_of
from hitl_gym.game.grid.policy_iteration import Table
from hitl_gym.game.grid.value import Surface, evaluate
from hitl_gym.support.checks import Array

_PATHS = 256
_INNER = 1 / 3  # of the grid's reach, so that paths stay clear of its open ends
_EDGE = 0.98  # of the way to a face


@dataclass(frozen=True)
class Cells:
    """The region of the cells that have no doubtful corner."""

    doubt: Surface  # exactly 1 in those cells, and more elsewhere

    @classmethod
    def of(cls, axes: Array, sound: Array) -> "Cells":
        """From which nodes are `sound`, (nodes,) * n. Nothing past the last nodes is."""
        n, doubtful = len(axes), np.ones(sound.shape)
        doubtful[(slice(1, -1),) * n] = ~sound[(slice(1, -1),) * n]
        return cls(Surface(np.zeros((n, n)), 1.0, tuple(axes), doubtful.reshape(-1, 1)))

    def __call__(self, x: Array) -> Array:
        return evaluate(self.doubt, x) == 1.0


class Finding(NamedTuple):
    region: Region
    standing: Region  # where the grid resolves a value of continuous time, which held inputs exceed
    miss: float  # the gap within which nine in ten paths agree, but for those foreseen to be lost
    dearest: float  # the largest w that a path to rest was seen to pay


def check_grid(critic: Critic, table: Table, reach: Array, seed: int) -> Finding:
    """Play the policy from starts that are spread as the nodes are.

    They lie in the largest level set of V within a third of the `reach`, which no path leaves. A
    cell passes if log w there made little change from the coarser grid, and no path that
    started nearby missed.
    """
    quadratic, axes, factor, change, ceiling, _ = table
    game, x, (n, nodes) = critic.problem.game, points_of(axes), axes.shape
    box, limits, values = game.safe_set.bounding_box(), game.plant.state_limits, critic.value(x)
    real = ((limits.low <= x) & (x <= limits.high)).all(axis=1)
    far = (np.isinf(box.low) & (x < -_INNER * reach)) | (np.isinf(box.high) & (x > _INNER * reach))
    level = values[real & far[:, ~game.turning].any(axis=1)].min(initial=np.inf)
    eligible = real & (values <= level) & (game.faces @ x.T <= _EDGE).all(axis=0)

    rng = np.random.default_rng(seed)
    drawn = rng.choice(np.flatnonzero(eligible), _PATHS)
    places = np.unravel_index(drawn, (nodes,) * n) + rng.uniform(-0.5, 0.5, (n, _PATHS))
    between = [
        np.interp(row, np.arange(nodes), axis) for row, axis in zip(places, axes, strict=True)
    ]
    starts = limits.clip(np.transpose(between))
    paths = payments(critic, starts)

    sound = (eligible & (change <= AGREEMENT) & (factor < ceiling / 10)).reshape((nodes,) * n)
    resolved = Cells.of(axes, sound)
    spacing = (np.count_nonzero(eligible) / _PATHS) ** (1 / n)
    for place in places.T[resolved(starts) & (paths.gaps > AGREEMENT)]:
        low, high = np.floor(place - 2 * spacing).clip(0), np.ceil(place + 2 * spacing) + 1
        sound[tuple(map(slice, low.astype(int), high.astype(int)))] = False

    factors = paths.totals / quadratic.at(starts).clip(1e-300)
    # Some must miss: any grid smears a jump of V, as where a pendulum needs one more swing.
    judged = ~(paths.lost & (factor[drawn] >= ceiling / 10))
    return Finding(
        Cells.of(axes, sound),
        nowhere if game.discrete else resolved,
        float(np.quantile(paths.gaps[judged], 0.9)) if judged.any() else 1.0,
        float(factors[paths.finished].max(initial=0.0)),
    )
