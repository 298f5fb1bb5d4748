"""What a fitted human is expected to do next."""

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.mixtures.mixture import Mixture, Seed
from hitl_gym.support.checks import Array, as_probability
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.status import Status


class InputBelief(Immutable):
    """The next input: a Gaussian mixture that is then held to `limits` if it is `clipped`.

    `weights` (K,), `means` (K, m) and `covariances` (K, m, m) are those before clipping. Every
    chance is over one step.
    """

    def __init__(self, mixture: Mixture, limits: Box, clipped: bool, status: Status) -> None:
        self.mixture, self.limits, self.clipped, self.status = mixture, limits, clipped, status
        self.weights, self.means = mixture.weights, mixture.means
        self.covariances = mixture.covariances

    def sample(self, n: int, rng: Seed = None) -> Array:
        """`n` draws, (n, m)."""
        return self.mixture.sample(n, rng, self.limits if self.clipped else None)

    def interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """(low, high), each (m,), with at most (1 − confidence)/2 of an input on either side."""
        tail = (1 - as_probability(confidence, "confidence")) / 2
        deviations = np.sqrt(self.covariances.diagonal(axis1=1, axis2=2))
        ends = np.array(
            [
                [sign * _quantile(self.weights, sign * mean, spread, tail) for sign in (1, -1)]
                for mean, spread in zip(self.means.T, deviations.T, strict=True)
            ]
        ).T
        low, high = self.limits.clip(ends) if self.clipped else ends
        return low, high

    @property
    def share_at_limits(self) -> tuple[Array, Array]:
        """The chance of each input being at or past its lower limit, and its upper: (m,) each."""
        from scipy.special import ndtr

        gaps = np.array([self.limits.low - self.means, self.means - self.limits.high])
        deviations = np.sqrt(self.covariances.diagonal(axis1=1, axis2=2))
        lower, upper = self.weights @ ndtr(gaps / deviations)
        return lower, upper

    def __repr__(self) -> str:
        return f"InputBelief({len(self.weights)} components, status={self.status.name})"


def _quantile(weights: Array, means: Array, deviations: Array, share: float) -> float:
    """Of a mixture in one dimension. It lies among the quantiles of the components."""
    from scipy.optimize import brentq
    from scipy.special import ndtr, ndtri

    own = means + ndtri(share) * deviations
    return brentq(
        lambda value: weights @ ndtr((value - means) / deviations) - share,
        (own - deviations).min(),
        (own + deviations).max(),
        xtol=1e-12 * deviations.min(),
    )
