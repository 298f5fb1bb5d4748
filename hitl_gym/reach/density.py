"""The distribution of the outputs at each step ahead, as a Gaussian mixture.

With b the baseline and z the whitened columns, a view's regression gives y ≈ b + Kz, whose errors
have covariance LLᵀ. A small network then shapes a mixture for e = L⁻¹(y − b − Kz), at a few knots
along the horizon. Its first component is centred on b itself, since people often hold still.
"""

from typing import NamedTuple

import numpy as np

from hitl_gym.support.checks import Array

COMPONENTS = 5
LOG_SPREADS = (-5.0, 4.0)  # of a component, relative to the regression's errors
HOLDING = 0.1  # scales how far the network moves the first component


class Density(NamedTuple):
    """The network's outputs are (parameters, components, knots). A component's parameters are its
    log weight, mean, log spreads σ, and the slopes c of eᵢ = Σⱼ₍ⱼ<ᵢ₎ cᵢⱼeⱼ + σᵢ·noise."""

    # (views, 1 + columns, outputs·horizon + inputs): K, and the same for the next input
    coefficients: Array
    roots: Array  # (views, outputs, outputs, horizon): L
    first: Array  # (1 + signals, width) of float32, the bias first
    second: Array  # (1 + width, width)
    last: Array  # (1 + width, network outputs)
    basis: Array  # (knots, horizon), which interpolates

    def shortened(self, steps: int) -> "Density":
        """The same mixtures for the first `steps` alone, which take less work."""
        (_, d, _, horizon), used = self.roots.shape, self.basis[:, :steps].any(axis=1)
        kept = np.ones(self.coefficients.shape[2], bool)
        kept[: d * horizon] = np.tile(np.arange(horizon) < steps, d)
        return self._replace(
            coefficients=self.coefficients[:, :, kept].copy(),
            roots=self.roots[..., :steps].copy(),
            last=self.last[:, np.resize(used, self.last.shape[1])].copy(),
            basis=self.basis[used, :steps].copy(),
        )


class Mixtures(NamedTuple):
    """Predicted mixtures, one for each slot and step."""

    weights: Array  # (slots, components, horizon)
    means: Array  # (slots, components, outputs, horizon)
    roots: Array  # (slots, components, outputs, outputs, horizon), lower Cholesky factors
    widening: Array  # (slots, horizon): by how much it is scaled up; above 1 only off the logs
    views: Array  # (slots,) of int64
    fresh: Array  # (slots,) of int64: 1 at the start of a trial
    next_input: Array  # (slots, inputs), as the regression expects it
    # What `widen` did: the log of the growth in volume, (slots, horizon); how far noise may take
    # an output past the worst case, (slots, outputs, horizon); and whether the cause is novel.
    growth: Array
    slack: Array
    novel: Array

    @classmethod
    def empty(cls, slots: int, outputs: int, horizon: int, inputs: int) -> "Mixtures":
        return cls(
            np.empty((slots, COMPONENTS, horizon)),
            np.empty((slots, COMPONENTS, outputs, horizon)),
            np.zeros((slots, COMPONENTS, outputs, outputs, horizon)),
            np.empty((slots, horizon)),
            np.empty(slots, np.int64),
            np.empty(slots, np.int64),
            np.empty((slots, inputs)),
            np.zeros((slots, horizon)),
            np.zeros((slots, outputs, horizon)),
            np.zeros(slots, np.bool_),
        )


def count_parameters(outputs: int) -> int:
    """Of one component at one step."""
    return 1 + outputs + outputs * (outputs + 1) // 2
