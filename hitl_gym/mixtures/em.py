"""Fitting a Gaussian mixture by expectation-maximisation: plain, constrained or censored."""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.vq import kmeans2

from hitl_gym.geometry.box import Box
from hitl_gym.mixtures.constraint import confidence_radius, confine
from hitl_gym.mixtures.expectation import Sample
from hitl_gym.mixtures.mixture import Mixture, standardisation
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.limits import MAX_COMPONENTS
from hitl_gym.support.progress import progress_bar

_ROWS_FOR_A_START, _ROWS_FOR_RESTARTS = 4_000, 100_000


@dataclass(frozen=True)
class Fit:
    mixture: Mixture
    log_likelihood: float  # the mean over rows, at the last E-step
    iterations: int
    rows: int

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. Lower is better."""
        count, size = self.mixture.means.shape
        parameters = count * (size + 1) * (size + 2) // 2 - 1
        return parameters * np.log(self.rows) - 2 * self.rows * self.log_likelihood


def fit_mixture(
    data: ArrayLike,
    start: int | Mixture,
    *,
    seed: int = 0,
    restarts: int = 1,
    iterations: int = 100,
    tolerance: float = 1e-4,
    floor: float | Array = 1e-6,
    typical: float | Array = 0.0,
    sides: Array | None = None,
    within: Box | None = None,
    confidence: float = 0.997,
    progress: bool = False,
) -> Fit:
    """Fit rows (n, d), from a mixture or from the best of `restarts` k-means with so many clusters.

    It stops when an iteration changes the mean log-likelihood by less than `tolerance`. `floor`
    is added to every covariance, in units of the data's spread: a number, (d,) or (d, d). Where a
    column is constant, its `typical` size stands in for that spread, as in `standardisation`.
    `sides` (n, d) marks censored values, as in `Sample`. With `within`, the region that holds
    `confidence` of each component's limited coordinates stays inside that box.
    """
    rows = np.asarray(data, dtype=np.float64)
    if rows.ndim != 2 or rows.size == 0 or not np.isfinite(rows).all():
        raise ValueError(f"data must be finite numbers of shape (n, d); got shape {rows.shape}")
    center, scale = standardisation(rows, typical)
    sample = Sample(rows, center, scale, sides)
    ridge = np.asarray(floor) if np.ndim(floor) == 2 else floor * np.eye(len(center))
    limited = 0 if within is None else np.sum(np.isfinite(within.low) | np.isfinite(within.high))
    region = None
    if within is not None and limited:
        radius = confidence_radius(confidence, int(limited))
        region = (within.low - center) / scale, (within.high - center) / scale, radius
    iterate = partial(_iterate, ridge, region, iterations, tolerance, progress)
    if isinstance(start, Mixture):
        best = iterate(sample, start.affine(np.diag(1 / scale), -center / scale))
    else:
        rng, count = np.random.default_rng(seed), as_count(start, "components", 1, MAX_COMPONENTS)
        starts = [_cluster(rows, center, scale, count, ridge, rng) for _ in range(restarts)]
        if restarts > 1 and len(rows) > 2 * _ROWS_FOR_RESTARTS:  # they compete on some rows
            some = rng.choice(len(rows), _ROWS_FOR_RESTARTS, replace=False)
            part = Sample(rows[some], center, scale, None if sides is None else sides[some])
            starts = [_likeliest([iterate(part, mixture) for mixture in starts]).mixture]
        best = _likeliest([iterate(sample, mixture) for mixture in starts])
    log_likelihood = best.log_likelihood - sample.log_jacobian / len(rows)
    return Fit(
        best.mixture.affine(np.diag(scale), center), log_likelihood, best.iterations, len(rows)
    )


def check_capacity(rows: int, dimension: int, components: int) -> None:
    """Refuse more components than the rows can give a covariance each."""
    if rows < (needed := components * (dimension + 1)):
        raise ValueError(
            f"{components} component(s) in {dimension} dimensions need at least {needed} rows, and "
            f"there are {rows}; use fewer components or more data"
        )


def log_densities(mixture: Mixture, data: Array, sides: Array | None = None) -> Array:
    """log wⱼNⱼ of each row of `data` (n, d), (K, n), with `sides` as in `Sample`."""
    center, scale = mixture.mean, np.sqrt(mixture.covariance.diagonal())
    standard = mixture.affine(np.diag(1 / scale), -center / scale)
    densities = Sample(data, center, scale, sides).log_densities(standard)
    densities -= np.log(scale).sum() if sides is None else (sides == 0) @ np.log(scale)
    return densities


def maximise(moments: Array) -> tuple[Array, Array, Array]:
    """The weights, means and covariances (9), from the moments that `Sample.expect` sums."""
    counts = moments[:, 0, 0]
    averages = moments / counts[:, None, None]
    means = averages[:, 0, 1:]
    return counts / counts.sum(), means, averages[:, 1:, 1:] - means[:, None] * means[:, :, None]


def _iterate(
    ridge: Array,
    region: tuple[Array, Array, float] | None,
    iterations: int,
    tolerance: float,
    progress: bool,
    sample: Sample,
    mixture: Mixture,
) -> Fit:
    previous, done = -np.inf, 0
    for _ in progress_bar(range(iterations), "iterations", shown=progress):
        total, moments = sample.expect(mixture)
        weights, means, covariances = maximise(moments)
        covariances += ridge
        if region is not None:
            means, covariances = confine(means, covariances, *region)
        mixture, current = Mixture.unchecked(weights, means, covariances), total / sample.size
        done += 1
        if abs(current - previous) < tolerance:
            break
        previous = current
    return Fit(mixture, current, done, sample.size)


def _likeliest(fits: list[Fit]) -> Fit:
    # Starts that reach one optimum differ by rounding alone, which must not pick among them.
    highest = max(fit.log_likelihood for fit in fits)
    return next(fit for fit in fits if fit.log_likelihood >= highest - 1e-9)


def _cluster(
    data: Array, center: Array, scale: Array, count: int, ridge: Array, rng: np.random.Generator
) -> Mixture:
    """A component for each k-means cluster of some of the rows, in standard units."""
    size = data.shape[1]
    check_capacity(len(data), size, count)
    points = data[rng.choice(len(data), min(len(data), _ROWS_FOR_A_START), replace=False)]
    # Jitter parts repeated rows, and breaks the ties of quantised ones alike in any units.
    points = (points - center) / scale + 1e-3 * rng.standard_normal(points.shape)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of an empty cluster
        labels = kmeans2(points, count, minit="++", rng=rng)[1]
    extended = np.column_stack([np.ones(len(points)), points])
    moments = np.array([extended[labels == k].T @ extended[labels == k] for k in range(count)])
    weights, means, covariances = maximise(moments + np.eye(size + 1))  # and one typical row each
    return Mixture.unchecked(weights, means, covariances + ridge)
