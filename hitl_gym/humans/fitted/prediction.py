"""What a fitted human is expected to do next."""

import math
from statistics import NormalDist

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.mixtures.mixture import Mixture, Seed
from hitl_gym.support.checks import Array, as_probability
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import kernel
from hitl_gym.support.normal import normal_cdf, normal_density
from hitl_gym.support.status import Status

_Z = NormalDist()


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
        ends = np.empty((2, self.limits.dimension))
        mixture = self.mixture
        _equal_tails(
            mixture.weights, mixture.means, mixture.covariances, tail, _Z.inv_cdf(tail), ends
        )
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


@kernel
def _equal_tails(
    weights: Array, means: Array, covariances: Array, tail: float, z: float, ends: Array
) -> None:
    """`ends` (2, m), beyond each of which lies `tail` of an input. z is Φ⁻¹(tail)."""
    for r in range(ends.shape[1]):
        for side in range(2):
            sign = 1.0 - 2.0 * side
            ends[side, r] = sign * _quantile(weights, means, covariances, r, sign, tail, z)


@kernel
def _quantile(
    weights: Array, means: Array, covariances: Array, r: int, sign: float, tail: float, z: float
) -> float:
    """Of `sign` times input r, by Newton's method on log F, kept inside a shrinking bracket."""
    low, high, finest = math.inf, -math.inf, math.inf
    for k in range(len(weights)):  # a mixture's quantile lies among those of its components
        deviation = math.sqrt(covariances[k, r, r])
        own = sign * means[k, r] + z * deviation
        low, high, finest = min(low, own), max(high, own), min(finest, deviation)
    value = (low + high) / 2
    for attempt in range(80):
        below = density = 0.0
        for k in range(len(weights)):
            deviation = math.sqrt(covariances[k, r, r])
            score = (value - sign * means[k, r]) / deviation
            below += weights[k] * normal_cdf(score)
            density += weights[k] * normal_density(score) / deviation
        low, high = (value, high) if below < tail else (low, value)
        step = math.log(tail / below) * below / density
        if min(high - low, abs(step)) <= 1e-12 * finest or value + step == value:
            break
        value = value + step if low < value + step < high and attempt < 20 else (low + high) / 2
    return value
