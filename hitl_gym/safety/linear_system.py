"""A linear plant without its units, for the algorithms that build invariant sets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from hitl_gym.geometry.halfspaces import Faces, stacked
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.problem import Problem
from hitl_gym.support.checks import Array

# How far inside a face the filter aims, so that a float32 action still lands inside, and how far
# inside the search for a set aims. Both are shares of `stir`.
MARGIN = 1e-6
INFLATION = 1e-3
_ROUNDING = 1e-11


@dataclass(frozen=True)
class LinearSystem:
    """z⁺ = Az + offset + machine·v + seen·a + unseen·b, with |a|, |b| ≤ 1 and low ≤ v ≤ high.

    The machine knows a before it chooses v, which is its input over its larger limit. The state is
    z = basis·(x − origin), of about unit size, and `safe` holds the faces that it has to keep to.
    """

    A: Array
    offset: Array
    machine: Array
    seen: Array
    unseen: Array
    low: Array
    high: Array
    safe: Faces
    basis: Array
    origin: Array

    @classmethod
    def of(cls, problem: Problem) -> LinearSystem:
        """z is in half-widths from the centre of the problem's region. Stops count as walls."""
        plant = cast(LinearPlant, problem.plant)
        centre, scale = problem.region.center, problem.region.half_widths
        limits, human, other = plant.action_limits, plant.human_limits, plant.disturbance_limits
        largest = np.maximum(-limits.low, limits.high)
        others = np.hstack(
            [plant.B_human * human.half_widths, plant.B_disturbance * other.half_widths]
        )
        seen, unseen = np.hsplit(others / scale[:, None], [plant.n_human * problem.human_first])
        resting = (
            plant.A @ centre + plant.B_human @ human.center + plant.B_disturbance @ other.center
        )
        safe, stops = problem.safe_set.halfspaces(), plant.state_limits.halfspaces()
        matters = _linked(plant.A != 0, np.count_nonzero(safe[0], axis=0) > 0)
        real = stops[0][:, matters].any(axis=1)
        H, h = problem.scaled(stacked(safe, (stops[0][real], stops[1][real])))
        # Rounding cannot carry a constant over its bound, so it may sit right on it.
        gains = np.hstack([plant.B_human, plant.B_machine, plant.B_disturbance])
        changes = np.hstack([plant.A - np.eye(plant.n_states), gains]).any(axis=1)
        return cls(
            plant.A * scale / scale[:, None],
            (resting - centre) / scale,
            plant.B_machine * largest / scale[:, None],
            seen,
            unseen,
            limits.low / largest,
            limits.high / largest,
            (H * scale, h - H @ centre - 1e-9 * H[:, changes].any(axis=1)),
            np.diag(1 / scale),
            centre,
        )

    @property
    def is_stable(self) -> bool:
        """Whether no mode grows exponentially."""
        return bool(np.abs(np.linalg.eigvals(self.A)).max() <= 1 + 1e-12)

    def stir(self, H: Array) -> Array:
        """How far all the inputs together move the state along each normal in one step."""
        return np.abs(H @ np.hstack([self.machine, self.seen, self.unseen])).sum(axis=1)

    def in_plant_units(self, faces: Faces) -> Faces:
        H = faces[0] @ self.basis
        return H, faces[1] + H @ self.origin

    def aimed(self) -> LinearSystem:
        """The system of the point that the machine aims for, y = z − unseen·b.

        b moves y only one step later, by when it shows in z, so the machine can answer it.
        """
        H, h = self.safe
        return replace(
            self,
            seen=np.hstack([self.seen, self.A @ self.unseen]),
            unseen=self.unseen[:, :0],
            safe=(H, h - np.abs(H @ self.unseen).sum(axis=1)),
        )

    def parts(self) -> Iterator[LinearSystem]:
        """Systems that share no state, face or input of the machine, without what no face feels.

        Their invariant sets intersect to this system's, and each has far fewer dimensions.
        """
        faces, moves, driven = self.safe[0] != 0, self.A != 0, self.machine != 0
        left = matters = _linked(moves, faces.any(axis=0))
        links = (moves | moves.T | faces.T @ faces | driven @ driven.T) & np.outer(matters, matters)
        while left.any():
            states = _linked(links, np.arange(len(left)) == left.argmax())
            left = left & ~states
            part = self._seen_along(np.eye(len(states))[states])
            axes = part._observable_axes()
            yield part if len(axes) == len(part.A) else part._seen_along(axes)

    def _observable_axes(self) -> Array:
        """Orthonormal rows that span the faces' normals, their rates of change, and so on."""
        n = len(self.A)
        axes, waiting = np.zeros((0, n)), list(self.safe[0])
        for row in waiting:
            for _ in range(2):  # once leaves the rounding of nearly parallel rows
                row = row - axes @ row @ axes
            if len(axes) < n and (length := np.linalg.norm(row)) > _ROUNDING:
                axes = np.vstack([axes, row / length])
                waiting.append(axes[-1] @ self.A)
        return axes

    def _seen_along(self, axes: Array) -> LinearSystem:
        """The system of axes·z, for orthonormal rows whose motion depends on nothing else."""
        H, h = self.safe[0] @ axes.T, self.safe[1]
        machine, seen, unseen = (axes @ gain for gain in (self.machine, self.seen, self.unseen))
        used, faces = np.count_nonzero(machine, axis=0) > 0, H.any(axis=1)
        used[0] |= not used.any()  # so that there is always an input, if a useless one
        return LinearSystem(
            axes @ self.A @ axes.T,
            axes @ self.offset,
            machine[:, used],
            seen[:, seen.any(axis=0)],
            unseen[:, unseen.any(axis=0)],
            self.low[used],
            self.high[used],
            (H[faces], h[faces]),
            axes @ self.basis,
            self.origin,
        )


def _linked(links: Array, chosen: Array) -> Array:
    """The chosen states, and all that they lead to, where links[i, j] leads from i to j."""
    for _ in range(len(chosen)):
        chosen = chosen | chosen @ links
    return chosen
