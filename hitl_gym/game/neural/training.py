"""Fitting the network to a policy's values and gradients. The one module that needs torch."""

from typing import Any

import numpy as np

from hitl_gym.game.neural.network import Encoding, Weights, value_and_gradient
from hitl_gym.game.neural.targets import Targets
from hitl_gym.support.checks import Array
from hitl_gym.support.extras import require

_BATCH = 256
_ORDINARY = 0.05  # relative errors beyond this count linearly, so that runaway paths weigh little


class Trainer:
    """Adam on the relative errors of V and ∇V. That of ∇V is measured against xᵀPx's."""

    def __init__(self, weights: Weights, encoding: Encoding, P: Array) -> None:
        self._torch = require("torch", "agents")
        self._weights = {name: self._tensor(array) for name, array in weights.items()}
        learned = [w.requires_grad_() for name, w in self._weights.items() if name != "size"]
        self._optimiser = self._torch.optim.Adam(learned, betas=(0.9, 0.99), fused=True)
        self._encode, self._encoding = encoding, Encoding(*map(self._tensor, encoding))
        self._whitening = self._tensor(np.linalg.cholesky(np.linalg.inv(4 * P)))
        self._floor = 1e-4 * float(weights["size"]) ** 2

    def fit(self, targets: Targets, rates: Array, rng: np.random.Generator) -> dict[str, Array]:
        """The weights after one update at each learning rate of `rates`."""
        torch = self._torch
        columns = (*self._encode(targets.states), targets.values, targets.gradients)
        table = [self._tensor(column.clip(-1e12, 1e12)) for column in columns]
        for rate in rates.tolist():
            # Paths crowd together near the origin, so their early states are drawn more often.
            rows = torch.from_numpy((len(targets.values) * rng.random(_BATCH) ** 2).astype(int))
            features, slopes, values, gradients = (column[rows] for column in table)
            with torch.enable_grad():
                value, gradient = value_and_gradient(
                    self._weights, self._encoding, features, slopes
                )
                size = values + self._floor
                steepness = size + (gradients @ self._whitening).square().sum(1)
                error = ((value - values) / size).square()
                error += 2 * ((gradient - gradients) @ self._whitening).square().sum(1) / steepness
                loss = (error + _ORDINARY**2).sqrt().mean()
                self._optimiser.zero_grad()
                loss.backward()
            if loss.isfinite():
                self._optimiser.param_groups[0]["lr"] = rate
                self._optimiser.step()
        return {name: w.detach().numpy().astype(float) for name, w in self._weights.items()}

    def _tensor(self, array: Array) -> Any:
        return self._torch.tensor(array, dtype=self._torch.float32, device="cpu")
