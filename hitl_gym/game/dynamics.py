"""The plant as critics use it: unchecked, with both players' inputs as one vector of m entries.

Long axes are last in memory, where numpy is quickest, whatever the order of a result's axes.
"""

import numpy as np

from hitl_gym.plants.base import Plant
from hitl_gym.plants.integrator import LARGEST_STATE, in_columns
from hitl_gym.support.checks import Array
from hitl_gym.support.immutable import Immutable


class Dynamics(Immutable):
    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        m = plant.n_human + plant.n_machine
        self._units, self._calm = np.eye(1 + m, m, -1)[:, None], np.zeros(plant.n_disturbances)

    def affine(self, x: Array) -> tuple[Array, Array]:
        """f (k, n) and g (k, n, m) of ẋ (or x⁺) = f + gu, at states (k, n)."""
        if (linear := self.plant.linear) is not None:
            gain = np.concatenate([linear.B_human, linear.B_machine], axis=1)
            return x @ linear.A.T, gain[None].repeat(len(x), axis=0)
        shape = (len(self._units), len(x))
        rates = in_columns(self.plant.model, self._points(x, self._units), shape, None)[0]
        return rates[:, 0].T, (rates[:, 1:] - rates[:, :1]).transpose(2, 0, 1)

    def paths(self, x: Array, inputs: Array, hold: float | None = None) -> Array:
        """The state after each substep, (substeps, n, ..., k), under `inputs` (..., k, m).

        They are held for `hold` seconds, by default a step. Where the dynamics fail, a path ends
        far away.
        """
        model = self.plant.model if hold is None else self.plant.model._replace(dt=hold)
        path = in_columns(model, self._points(x, inputs), inputs.shape[:-1], self.plant.substeps)
        return np.fmin(path, LARGEST_STATE, path)

    def nudged_paths(
        self, x: Array, inputs: Array, free: slice, nudges: Array, hold: float | None = None
    ) -> Array:
        """The `paths` of `inputs` (k, m) as they are, and with each `free` one nudged in turn."""
        tried = inputs[None].repeat(1 + len(nudges), axis=0)
        for column, nudge in enumerate(nudges.tolist()):
            tried[1 + column, :, free.start + column] += nudge
        return self.paths(x, tried, hold)

    def _points(self, x: Array, inputs: Array) -> tuple[Array, ...]:
        split = self.plant.n_human
        return x, inputs[..., :split], inputs[..., split:], self._calm
