"""What never changes in a linear plant, such as a goal or a bias, and how it moves the rest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hitl_gym.safety.linear_system import LinearSystem
from hitl_gym.support.checks import Array

_ROUNDING = 1e-12


class Constants(NamedTuple):
    """The k combinations c = read·z that neither time nor any input changes; k is mostly 0.

    No feedback brings them back to one equilibrium, so each c has its own, which lies `state`·c
    and `machine`·c from that of c = 0. The rest of z is along the orthonormal columns of `moving`.
    """

    read: Array  # (k, n)
    state: Array  # (n, k)
    machine: Array  # (m, k)
    moving: Array  # (n, n − k)

    @classmethod
    def of(cls, system: LinearSystem) -> Constants | None:
        """None if some c has no equilibrium, as when it is the speed of something unsteered."""
        from scipy.linalg import block_diag, null_space

        (n, m), change = system.machine.shape, system.A - np.eye(len(system.A))
        causes = [change, system.machine, system.seen, system.unseen, system.offset]
        axes, sizes, _ = np.linalg.svd(np.column_stack(causes))
        read, moving = axes[:, sizes <= _ROUNDING].T, axes[:, sizes > _ROUNDING]
        if not (k := len(read)):
            return cls(read, np.zeros((n, 0)), np.zeros((m, 0)), np.eye(n))
        still = np.block([[change, system.machine], [read, np.zeros((k, m))]])
        wanted = np.eye(n + k)[:, n:]
        shift = np.linalg.lstsq(still, wanted, _ROUNDING)[0]
        if np.abs(still @ shift - wanted).max() > _ROUNDING * max(np.abs(shift).max(), 1.0):
            return None
        # Of all such equilibria, take those that come least towards the faces and the limits.
        free, used = null_space(still, _ROUNDING), block_diag(system.safe[0], np.eye(m))
        shift -= free @ np.linalg.lstsq(used @ free, used @ shift)[0]
        return cls(read, shift[:n], shift[n:], moving)

    def gain(self, moving_gain: Array) -> Array:
        """The K of v = −Kz that applies `moving_gain`, (m, n − k), about each c's equilibrium."""
        gain = moving_gain @ self.moving.T
        return gain - (gain @ self.state + self.machine) @ self.read

    def settled(self, rows: Array) -> Array:
        """The limit of rows·Φᵏ, in any closed loop Φ that settles under such a gain."""
        return rows @ self.state @ self.read


def wanders(system: LinearSystem) -> bool:
    """Whether something that the machine cannot steer neither dies away nor stays constant."""
    if (constants := Constants.of(system)) is None:
        return True
    A, B = constants.moving.T @ system.A @ constants.moving, constants.moving.T @ system.machine
    return any(
        np.linalg.matrix_rank(np.hstack([A - mode * np.eye(len(A)), B]), 1e-10) < len(A)
        for mode in np.linalg.eigvals(A)
        if abs(mode) > 1 - _ROUNDING
    )
