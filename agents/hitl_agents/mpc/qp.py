"""The quadratic programmes of a batch of plans, with the states eliminated."""

from collections.abc import Iterator

import daqp
import numpy as np

from hitl_agents.local_model import HARD, SOFT
from hitl_gym.support.checks import Array

_FLAT = 1e-14  # of the largest curvature
_SOFTNESS = 1e-5  # of the faces: the inverse of the penalty on passing one, against a unit cost


class CondensedQP:
    """Minimise Σ_t slopes_tᵀz_t + ½z_tᵀ·weights_t·z_t, with z = nominal + effect·change.

    `effect` is (k, T + 1, z, moves): for each of k episodes, or one that all episodes share. The
    moves keep to `low` and `high`, and `faces`·change (k, rows, moves) to its room if it can.
    The last rows may be passed by `relief`·w, at a cost of ½‖w‖²; w are further unknowns.
    """

    def __init__(
        self,
        effect: Array,
        weights: Array,
        slopes: Array,
        faces: Array,
        relief: Array,
        low: Array,
        high: Array,
    ) -> None:
        count, moves = len(effect), len(low)
        flat = effect.reshape(count, -1, moves)
        weighted = (weights @ effect).reshape(flat.shape)
        hessians = flat.mT @ weighted
        diagonals = hessians.diagonal(axis1=1, axis2=2)[:, None]
        sizes = diagonals.max(axis=2, keepdims=True).clip(1e-300)
        # Each move gets its own ridge, since a long one may weigh a billion times a short one.
        ridges = 1e-9 * np.where(diagonals > _FLAT * sizes, diagonals / sizes, 1.0)
        self._hessians = hessians / sizes + ridges * np.eye(moves)
        self._inverses = np.linalg.inv(self._hessians)
        # The programme that daqp sees, in the moves and then w, scaled as the cost is.
        extra = len(relief)
        self._whole = np.zeros((count, moves + extra, moves + extra))
        self._whole[:, :moves, :moves], self._whole[:, moves:, moves:] = (
            self._hessians,
            np.eye(extra),
        )
        self._rows = np.zeros((count, faces.shape[1], moves + extra))
        self._rows[..., :moves] = faces
        self._rows[:, faces.shape[1] - extra :, moves:] = -relief * np.sqrt(sizes)
        self._weighted, self._slopes = weighted / sizes, slopes.reshape(1, -1) @ flat / sizes
        near = faces.shape[1] - extra
        self._stages = [(0, near, moves), (near, near + extra, moves + extra)][: 1 + bool(extra)]
        self._faces, self._low, self._high = faces, low, high
        self._lower = np.concatenate([low, np.full(faces.shape[1], -np.inf)])
        self._sense = np.repeat(np.array([HARD, SOFT], np.intc), [moves, faces.shape[1]])

    def solve(self, nominal: Array, moves: Array, room: Array) -> Array:
        """The best moves (size, moves), from those that gave `nominal` (size, (T + 1)·z).

        An episode for which the solver finds none keeps its moves.
        """
        gradients = _times(nominal, self._weighted) + self._slopes[:, 0]
        gradients -= _times(moves, self._hessians)
        room = room + _times(moves, self._faces.mT)
        best = -_times(gradients, self._inverses)
        # Most plans keep clear of the last rows, so the smaller programme is tried first.
        outside = ((best < self._low) | (self._high < best)).any(axis=1)
        count = moves.shape[1]
        for first, last, unknowns in self._stages:
            faces = self._faces[:, first:last]
            passed = (_times(best, faces.mT) > room[:, first:last]).any(axis=1)
            if len(bound := np.flatnonzero(passed | outside)):
                upper = np.empty((len(bound), count + last))
                upper[:, :count], upper[:, count:] = self._high, room[bound, :last]
                rows = np.zeros((len(bound), unknowns))
                rows[:, :count] = gradients[bound]
                best[bound] = np.array(list(self._solve_each(bound.tolist(), rows, upper)))[
                    :, :count
                ]
            outside = np.zeros(len(best), np.bool_)
        return np.where(np.isfinite(best), best, moves)

    def _solve_each(self, episodes: list[int], gradients: Array, upper: Array) -> Iterator[Array]:
        """By daqp, with NaN where it fails. Matrices that are shared are factorised once."""
        shared, ready = len(self._hessians) == 1, False
        size, moves = gradients.shape[1], len(self._low)
        hessians = np.ascontiguousarray(self._whole[:, :size, :size])
        faces = np.ascontiguousarray(self._rows[:, : upper.shape[1] - moves, :size])
        lower, sense = self._lower[: upper.shape[1]], self._sense[: upper.shape[1]]
        for i, gradient, bounds in zip(episodes, gradients, upper, strict=True):
            if not (shared and ready):
                solver, k = daqp.Model(), 0 if shared else i
                solver.settings = {"rho_soft": _SOFTNESS}
                ready = solver.setup(hessians[k], gradient, faces[k], bounds, lower, sense)[0] >= 0
            else:  # giving the sense again keeps one episode's solution from starting the next
                ready = solver.update(None, gradient, None, bounds, lower, sense) >= 0
            solution, _, status, _ = solver.solve() if ready else (gradient, None, -1, None)
            yield solution if status > 0 else np.nan * gradient


def _times(rows: Array, matrices: Array) -> Array:
    """Each row times its own matrix, or times the only one."""
    return rows @ matrices[0] if len(matrices) == 1 else (rows[:, None] @ matrices)[:, 0]
