"""A linear plant without its units, for the algorithms that build invariant sets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import Faces, scaled_faces
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.linear_model import LinearModel, linked, observable_axes
from hitl_gym.safety.problem import SafetyProblem
from hitl_gym.support.checks import Array

# How far inside a face the filter aims, so that a float32 action still lands inside, and how far
# inside the search for a set aims. Both are shares of `input_reach`.
MARGIN = 1e-6
INFLATION = 1e-3


def linear_plant(problem: SafetyProblem) -> LinearPlant:
    return problem.plant.require("linear", "method='polytope'", "leave method out")


class StepFaces(NamedTuple):
    """state·z + seen·a + machine·v ≤ room, which has to hold at each step."""

    state: Array
    seen: Array
    machine: Array
    room: Array


@dataclass(frozen=True)
class LinearSystem:
    """z⁺ = Az + offset + machine·v + seen·a + unseen·b, with |a|, |b| ≤ 1 and low ≤ v ≤ high.

    The machine knows a before it chooses v, which is its input over its larger limit. The state is
    z = basis·(x − origin), of about unit size, and `safe` holds the faces that it has to keep to.
    `during` keeps a continuous plant safe between its samples.
    """

    A: Array
    offset: Array
    machine: Array
    seen: Array
    unseen: Array
    low: Array
    high: Array
    safe: Faces
    during: StepFaces
    basis: Array
    origin: Array

    @classmethod
    def of(cls, model: LinearModel, frame: Box, human_first: bool) -> LinearSystem:
        """z is in half-widths from the centre of `frame`."""
        centre, scale, limits = frame.center, frame.half_widths, model.machine
        largest = np.maximum(-limits.low, limits.high)

        def unitless(rows: Array) -> tuple[Array, Array, Array, Array, Array]:
            """The gains of z, a, v and b, and the rest."""
            by_state, by_human, by_machine, by_other, rest = model.split(rows)
            others = np.hstack([by_human * model.human.half_widths, by_other])
            seen, unseen = np.hsplit(others, [by_human.shape[1] * human_first])
            rest = rest + by_state @ centre + by_human @ model.human.center
            return by_state * scale, seen, by_machine * largest, unseen, rest

        A, seen, machine, unseen, resting = unitless(model.step / scale[:, None])
        *gains, hidden, rest = unitless(model.during)
        spare = 4 * MARGIN * np.abs(np.hstack([*gains[1:], hidden])).sum(axis=1) + 1e-9
        H, h = scaled_faces(model.safe, scale)
        # Rounding cannot carry a constant over its bound, so it may sit right on it.
        changes = (model.step != np.eye(*model.step.shape)).any(axis=1)
        return cls(
            A,
            resting - centre / scale,
            machine,
            seen,
            unseen,
            limits.low / largest,
            limits.high / largest,
            (H * scale, h - H @ centre - 1e-9 * H[:, changes].any(axis=1)),
            StepFaces(gains[0], gains[1], gains[2], -rest - np.abs(hidden).sum(axis=1) - spare),
            np.diag(1 / scale),
            centre,
        )

    @property
    def is_stable(self) -> bool:
        """Whether no mode grows exponentially."""
        return bool(np.abs(np.linalg.eigvals(self.A)).max() <= 1 + 1e-12)

    def input_reach(self, H: Array) -> Array:
        """How far all the inputs together move the state along each normal in one step."""
        return np.abs(H @ np.hstack([self.machine, self.seen, self.unseen])).sum(axis=1)

    def in_plant_units(self, faces: Faces) -> Faces:
        H = faces[0] @ self.basis
        return H, faces[1] + H @ self.origin

    def at_samples(self) -> LinearSystem:
        """The system without `during`."""
        return replace(self, during=StepFaces(*(rows[:0] for rows in self.during)))

    def with_delayed_disturbance(self) -> LinearSystem:
        """The system of the point that the machine aims for, y = z − unseen·b.

        b moves y only one step later, by when it shows in z, so the machine can answer it.
        """
        (H, h), during = self.safe, self.during
        return replace(
            self,
            seen=np.hstack([self.seen, self.A @ self.unseen]),
            unseen=self.unseen[:, :0],
            safe=(H, h - np.abs(H @ self.unseen).sum(axis=1)),
            during=during._replace(seen=np.hstack([during.seen, during.state @ self.unseen])),
        )

    def parts(self) -> Iterator[LinearSystem]:
        """Systems that share no state, face or input of the machine, without what no face feels.

        Their invariant sets intersect to this system's, and each has far fewer dimensions.
        """
        faces, moves = np.vstack([self.safe[0], self.during.state]) != 0, self.A != 0
        driven = (self.machine != 0) | (self.during.state != 0).T @ (self.during.machine != 0)
        left = matters = linked(moves, faces.any(axis=0))
        links = (moves | moves.T | faces.T @ faces | driven @ driven.T) & np.outer(matters, matters)
        while left.any():
            states = linked(links, np.arange(len(left)) == left.argmax())
            left = left & ~states
            part = self._seen_along(np.eye(len(states))[states])
            axes = observable_axes(np.vstack([part.safe[0], part.during.state]), part.A)
            yield part if len(axes) == len(part.A) else part._seen_along(axes)

    def _seen_along(self, axes: Array) -> LinearSystem:
        """The system of axes·z, for orthonormal rows whose motion depends on nothing else."""
        H, h = self.safe[0] @ axes.T, self.safe[1]
        machine, seen, unseen = (axes @ gain for gain in (self.machine, self.seen, self.unseen))
        felt = (self.during.state @ axes.T).any(axis=1)
        during = StepFaces(*(rows[felt] for rows in self.during))
        used, shown = (
            np.vstack(gains).any(axis=0)
            for gains in ((machine, during.machine), (seen, during.seen))
        )
        if not used.any():  # so that there is always an input, if a useless one
            used = np.arange(len(self.low)) == 0
        return LinearSystem(
            axes @ self.A @ axes.T,
            axes @ self.offset,
            machine[:, used],
            seen[:, shown],
            unseen[:, unseen.any(axis=0)],
            self.low[used],
            self.high[used],
            (H[H.any(axis=1)], h[H.any(axis=1)]),
            StepFaces(
                during.state @ axes.T, during.seen[:, shown], during.machine[:, used], during.room
            ),
            axes @ self.basis,
            self.origin,
        )


_ROUNDING = 1e-12


class ConservedModes(NamedTuple):
    """The k combinations c = read·z that neither time nor any input changes; k is mostly 0.

    No feedback brings them back to one equilibrium, so each c has its own, which lies `state`·c
    and `machine`·c from that of c = 0. The rest of z is along the orthonormal columns of `moving`.
    """

    read: Array  # (k, n)
    state: Array  # (n, k)
    machine: Array  # (m, k)
    moving: Array  # (n, n − k)

    @classmethod
    def of(cls, system: LinearSystem) -> ConservedModes | None:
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


def has_unstabilisable_mode(system: LinearSystem) -> bool:
    """Whether something that the machine cannot steer neither dies away nor stays constant."""
    if (constants := ConservedModes.of(system)) is None:
        return True
    A, B = constants.moving.T @ system.A @ constants.moving, constants.moving.T @ system.machine
    return any(
        np.linalg.matrix_rank(np.hstack([A - mode * np.eye(len(A)), B]), 1e-10) < len(A)
        for mode in np.linalg.eigvals(A)
        if abs(mode) > 1 - _ROUNDING
    )
