"""Gaussian mixtures as values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box
from hitl_gym.mixtures.density import log_density, squared_distances
from hitl_gym.support.checks import Array, as_array, as_count, as_points, frozen
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import kernel
from hitl_gym.support.limits import MAX_LOG_NUMBERS

Seed = np.random.Generator | int | None


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Mixture:
    """The density Σⱼ wⱼ N(μⱼ, Σⱼ), with `weights` (K,), `means` (K, d), `covariances` (K, d, d).

    A covariance may be singular, as it is after an `affine` map to more dimensions. Such a mixture
    can be sampled, but has no density.
    """

    weights: Array
    means: Array
    covariances: Array

    def __init__(self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> None:
        shares = frozen(as_array(weights, "weights", (None,)))
        centers = frozen(as_array(means, "means", (len(shares), None)))
        spreads = frozen(as_array(covariances, "covariances", (*centers.shape, centers.shape[1])))
        if abs(shares.sum() - 1) > 1e-6 or shares.min() < 0:
            raise ValueError(f"weights must be 0 or more and sum to 1; got {shares}")
        vars(self).update(weights=shares, means=centers, covariances=spreads)

    @classmethod
    def unchecked(cls, weights: Array, means: Array, covariances: Array) -> "Mixture":
        """A mixture that takes over arrays known to be sound, at a tenth of the cost."""
        mixture = object.__new__(cls)
        vars(mixture).update(weights=weights, means=means, covariances=covariances)
        return mixture

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def dimension(self) -> int:
        return self.means.shape[1]

    @property
    def mean(self) -> Array:
        return self.weights @ self.means

    @property
    def covariance(self) -> Array:
        offsets = self.means - self.mean
        within = np.tensordot(self.weights, self.covariances, 1)
        return within + (self.weights * offsets.T) @ offsets

    def cholesky(self) -> Array:
        """The lower-triangular Lⱼ with Lⱼ Lⱼᵀ = Σⱼ, (K, d, d)."""
        try:
            return np.linalg.cholesky(self.covariances)
        except np.linalg.LinAlgError:
            raise ValueError("the mixture's covariances must be positive definite") from None

    def log_density(self, x: ArrayLike) -> Any:
        """The log of the density (2) at each point (..., d)."""
        points, used = as_points(x, "x", self.dimension), self.weights > 0
        roots, rows = self.cholesky()[used], points.reshape(-1, self.dimension)
        sizes = np.log(np.sqrt(2 * np.pi) * roots.diagonal(0, 1, 2)).sum(axis=1)
        distances = squared_distances(rows, self.means[used], np.linalg.inv(roots).mT)
        found = log_density(np.log(self.weights[used]) - sizes, distances)
        return found.reshape(points.shape[:-1])[()]

    def sample(self, n: int, rng: Seed = None, limits: Box | None = None) -> Array:
        """`n` draws, (n, d), each then held to `limits` if there are any."""
        size = self.dimension
        count, generator = as_count(n, "n", 0, MAX_LOG_NUMBERS // size), np.random.default_rng(rng)
        picks, draws = generator.random(count), generator.standard_normal((count, size))
        held = ([-np.inf] * size, [np.inf] * size) if limits is None else (limits.low, limits.high)
        components = (self.weights.cumsum(), self.means.copy(), self.covariances.copy())
        _place(picks, *components, np.array(held), draws)
        return draws

    def marginal(self, columns: Sequence[int] | Array) -> "Mixture":
        """The mixture of these coordinates, in this order."""
        kept = np.asarray(columns, dtype=np.intp)
        return Mixture(self.weights, self.means[:, kept], self.covariances[:, kept[:, None], kept])

    def affine(self, matrix: ArrayLike, offset: ArrayLike = 0.0) -> "Mixture":
        """The mixture of `matrix` x + `offset`."""
        gain = as_array(matrix, "matrix", (None, self.dimension))
        spread = gain @ self.covariances @ gain.T
        symmetric = (spread + spread.transpose(0, 2, 1)) / 2
        return Mixture(self.weights, self.means @ gain.T + np.asarray(offset), symmetric)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name).tolist() for name in ("weights", "means", "covariances")}

    @staticmethod
    def from_json(content: Mapping[str, Any]) -> "Mixture":
        return Mixture(content["weights"], content["means"], content["covariances"])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} components, {self.dimension} dimensions)"


@kernel
def _place(
    picks: Array, ends: Array, means: Array, roots: Array, limits: Array, draws: Array
) -> None:
    """Turn each standard draw into one of the component whose stretch of `ends` holds its pick.

    `roots` comes as the covariances, and is overwritten.
    """
    for k in range(len(ends)):
        _factor(roots[k])
    for i in range(len(picks)):
        k, pick = 0, picks[i] * ends[len(ends) - 1]
        for j in range(len(ends) - 1):
            k += pick >= ends[j]
        for r in range(draws.shape[1] - 1, -1, -1):
            total = means[k, r]
            for c in range(r + 1):
                total += roots[k, r, c] * draws[i, c]
            draws[i, r] = clamp(total, limits[0, r], limits[1, r])


@kernel
def _factor(matrix: Array) -> None:
    """Cholesky's factor in the lower half. Unlike LAPACK's, it allows a singular matrix."""
    for c in range(len(matrix)):
        least, scale = 1e-14 * matrix[c, c], 0.0
        for r in range(c, len(matrix)):
            left = matrix[r, c]
            for j in range(c):
                left -= matrix[r, j] * matrix[c, j]
            if r == c and left > least:
                scale = 1.0 / np.sqrt(left)
            matrix[r, c] = scale * left


def standardisation(data: Array, typical: float | Array = 0.0) -> tuple[Array, Array]:
    """Each column's mean and standard deviation.

    A constant column gets a millionth of its value or of its `typical` size, whichever is larger.
    """
    center, scale = np.empty((2, data.shape[1]))
    for index, column in enumerate(data.T):
        center[index] = column.sum() / len(column)
        offsets = column - center[index]
        scale[index] = np.sqrt(offsets @ offsets / len(column))
    size = np.maximum(np.abs(center), typical)
    fallback = np.where(size == 0, 1.0, 1e-6 * size)
    return center, np.where(scale > 1e-14 * np.abs(center), scale, fallback)
