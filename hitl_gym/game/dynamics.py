"""The plant as critics use it: unchecked, with both players' inputs as one vector of m entries.

Long axes are last in memory, where numpy is quickest, whatever the order of a result's axes.
"""

import numpy as np

from hitl_gym.plants.base import Plant
from hitl_gym.plants.integrator import LARGEST_STATE, advance, rate
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import Array
from hitl_gym.support.immutable import Immutable


class Dynamics(Immutable):
    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        m = plant.n_human + plant.n_machine
        self._units = np.eye(m, 1 + m, 1)[..., None]

    def affine(self, x: Array) -> tuple[Array, Array]:
        """f (k, n) and g (k, n, m) of ẋ (or x⁺) = f + gu, at states (k, n)."""
        if isinstance(plant := self.plant, LinearPlant):
            gain = np.concatenate([plant.B_human, plant.B_machine], axis=1)
            return x @ plant.A.T, gain[None].repeat(len(x), axis=0)
        inputs = self._units.repeat(len(x), axis=2)
        rates = np.empty((plant.n_states, *inputs.shape[1:]))
        out = rates.reshape(len(rates), -1)
        rate(plant.model, *self._columns(x, inputs), out, out.shape[1])
        return rates[:, 0].T, (rates[:, 1:] - rates[:, :1]).transpose(2, 0, 1)

    def paths(self, x: Array, inputs: Array, hold: float | None = None) -> Array:
        """The state after each substep, (substeps, n, c, k), for c `inputs` (m, c, k) from each x.

        They are held for `hold` seconds, by default a step. Where the dynamics fail, a path ends
        far away.
        """
        model = self.plant.model if hold is None else self.plant.model._replace(dt=hold)
        columns = self._columns(x, inputs)
        n, count = columns[0].shape
        path = np.empty((self.plant.substeps, n, count))
        advance(model, *columns, path, count)
        return np.fmin(path, LARGEST_STATE, path).reshape(len(path), n, *inputs.shape[1:])

    def nudged_paths(
        self, x: Array, inputs: Array, free: slice, nudges: Array, hold: float | None = None
    ) -> Array:
        """The `paths` of `inputs` (k, m) as they are, and with each `free` one nudged in turn."""
        tried = inputs.T[:, None].repeat(1 + len(nudges), axis=1)
        for column, nudge in enumerate(nudges.tolist()):
            tried[free.start + column, 1 + column] += nudge
        return self.paths(x, tried, hold)

    def _columns(self, x: Array, inputs: Array) -> tuple[Array, Array, Array, Array]:
        plant, u = self.plant, np.ascontiguousarray(inputs).reshape(len(inputs), -1)
        states = x.T[:, None].repeat(inputs.shape[1], axis=1).reshape(plant.n_states, -1)
        calm = np.zeros((plant.n_disturbances, u.shape[1]))
        return states, u[: plant.n_human], u[plant.n_human :], calm
