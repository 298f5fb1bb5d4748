"""Faces of the safe set that the reward ignores, as costs on one side only.

A quadratic cost would pull the state towards a face from afar as hard as it pushes it away from
near by. So the regulator's path is predicted at a few steps ahead, and each face costs
½·stiffness·unit·e², where e is how far that path enters the band inside the face, in bands.
The human's last input is taken to fade. With e = heights·(x − x*, u_h − u_h*) − room, the least
cost of that and of the effort to avoid it is

    max over λ ≥ 0 of λᵀe − ½λᵀ·coupling·λ,    and the input changes by −λᵀ·push.
"""

from typing import NamedTuple

import numpy as np

from hitl_agents.local_model import LocalModel
from hitl_agents.regulator import Regulator
from hitl_agents.scales import centre_of, parts_of
from hitl_gym.envs.scenario import Scenario
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import kernel

_STIFFNESS = 10.0
_PERSISTENCE = 3.0  # seconds in which the human's last input is expected to fade by a factor e
_FARTHEST_STEP, _CROSSINGS = 2000, 5
_STEPS, _ROWS = 10, 128  # that a face is predicted at, unless that makes more rows in all
_ITERATIONS, _TOLERANCE = 200, 1e-4


class SoftFaces(NamedTuple):
    """A row for each face and step ahead, in plant units. There may be none."""

    heights: Array  # (rows, n + h), of the state and the human's input
    room: Array  # (rows,)
    coupling: Array  # (rows, rows)
    push: Array  # (rows, m)

    @classmethod
    def of(
        cls, scenario: Scenario, model: LocalModel, regulator: Regulator, margin: float
    ) -> "SoftFaces":
        """A band is `margin` of the way from its face to the mean start.

        It moves in by what one step of the human's full input does, as far as that start.
        """
        (state, human, machine), scale = parts_of(scenario.plant), model.scale
        normals, offsets = (part[regulator.ignored] for part in scenario.safe_set.halfspaces())
        faces = normals * scale[state]
        distances = np.abs(offsets - normals @ centre_of(scenario))
        # A start may be on a face.
        distances = np.maximum(distances, 0.1 * np.linalg.norm(faces, axis=1))
        B = model.jacobian[:, machine]
        closed = model.jacobian[:, state] - B @ regulator.gain
        ahead = _predict(faces / distances[:, None], closed, B) / margin

        # Row r is face[r] after step[r] steps; effects[r, j] is what the input at step j adds.
        face, step = _rows(margin * np.abs(ahead[:-1] @ B).sum(axis=2))
        lag = step[:, None] - 1 - np.arange(step.max(initial=1))
        effects = (ahead @ B)[lag.clip(0), face[:, None]] * (lag >= 0)[..., None]
        cheapest = effects @ np.linalg.inv(regulator.effort)
        coupling = np.tensordot(cheapest, effects, ((1, 2), (1, 2)))
        pushed = np.abs(ahead[step - 1, face] @ model.jacobian[:, human]).sum(axis=1)
        clear = (offsets - normals @ model.point[state]) / (margin * distances)
        drifted = np.cumsum(ahead @ model.drift, axis=0)[step - 1, face]
        fading = np.exp(-np.arange(lag.shape[1]) * scenario.plant.dt / _PERSISTENCE) * (lag >= 0)
        pushes = (ahead @ model.jacobian[:, human])[lag.clip(0), face[:, None]]
        persisting = (pushes * fading[..., None]).sum(axis=1)
        return cls(
            np.hstack([ahead[step, face] / scale[state], persisting / scale[human]]),
            clear[face] - drifted - np.minimum(1 + pushed, 1 / margin),
            coupling + np.eye(len(face)) / (_STIFFNESS * regulator.unit),
            cheapest[:, 0] * scale[machine],
        )

    def push_back(self, errors: Array, inputs: Array) -> None:
        """Change `inputs` (k, m) in place, for `errors` (k, n + h) from the steady state."""
        _push_back(self, errors, np.empty((2, len(self.room))), inputs)


def _predict(faces: Array, closed: Array, B: Array) -> Array:
    """faces·closedᵏ from k = 0, for a few times as long as full input takes to reach a face."""
    ahead, moved, last = [faces], np.zeros(len(faces)), _FARTHEST_STEP
    while len(ahead) <= last:
        moved += np.abs(ahead[-1] @ B).sum(axis=1)
        if (moved >= 1).all():
            last = min(last, _CROSSINGS * len(ahead))
        ahead.append(ahead[-1] @ closed)
    return np.array(ahead)


def _rows(moves: Array) -> tuple[Array, Array]:
    """The face and the step of each row, from what a full input moves each face by, (steps, faces).

    A face that the machine cannot move by a hundredth of its distance gets none.
    """
    moved, rows = moves.cumsum(axis=0), []
    count = np.clip(_ROWS // max(moved.shape[1], 1), 2, _STEPS)
    for face in np.flatnonzero(moved[-1] > 0.01):
        crossed = 1 + int(np.searchsorted(moved[:, face], 1.0))
        steps = np.geomspace(1, min(_CROSSINGS * crossed, len(moved)), count)
        rows += [(face, step) for step in np.unique(steps.round())]
    pairs = np.array(rows, np.int64).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


@kernel
def _push_back(faces: SoftFaces, errors: Array, scratch: Array, inputs: Array) -> None:
    """Hildreth's ascent on λ, the most profitable row first. Most states need no iteration."""
    excess, prices, coupling = scratch[0], scratch[1], faces.coupling
    for i in range(len(errors)):
        for r in range(len(excess)):
            excess[r], prices[r] = -faces.room[r], 0.0
            for c in range(errors.shape[1]):
                excess[r] += faces.heights[r, c] * errors[i, c]
        for _ in range(_ITERATIONS):
            best, change, profit = -1, 0.0, 0.0
            for r in range(len(excess)):
                if excess[r] > _TOLERANCE or (prices[r] > 0.0 and excess[r] < -_TOLERANCE):
                    move = max(excess[r] / coupling[r, r], -prices[r])
                    if move * excess[r] > profit:
                        best, change, profit = r, move, move * excess[r]
            if best < 0:
                break
            prices[best] += change
            for r in range(len(excess)):
                excess[r] -= change * coupling[best, r]
            for c in range(inputs.shape[1]):
                inputs[i, c] -= change * faces.push[best, c]
