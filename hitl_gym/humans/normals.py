"""A human's draws from N(0, 1), which a monitor may choose so as to need fewer futures."""

import numpy as np

from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined
from hitl_gym.support.noise import normal

Normals = tuple[Array, int, Array]  # the keys, the first slot, and the draws if they are given


def normals_of(batch: Batch, rows: int, leap: float = 0.0) -> Normals:
    """So many draws for each copy and step. `leap` is as in `Batch.noise_slots`."""
    return batch.keys, batch.noise_slots(rows, leap), batch.normal_draws(rows)


@inlined
def draw_row(normals: Normals, r: int, out: Array) -> None:
    """Write row r of this step's draws to `out` (batch,)."""
    keys, slot, given = normals
    if given.size:
        for i in range(len(out)):
            out[i] = given[r, i]
    else:
        for i in range(len(out)):
            out[i] = normal(keys[i], slot + np.int64(r))
