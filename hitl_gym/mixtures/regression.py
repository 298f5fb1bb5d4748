"""Gaussian mixture regression: the mixture of some coordinates, given the others."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import int64  # a bare 1 would compile each callee once more, for that literal
from numpy.typing import ArrayLike

from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.support.checks import Array, as_array
from hitl_gym.support.elementary import clamp, exp
from hitl_gym.support.kernels import compiled, inlined, kernel
from hitl_gym.support.lanes import Lanes, Span, if_less, read, spans, width_of, write

_FARTHEST = 1e100  # beyond this, squares would overflow


class Regression(NamedTuple):
    """A mixture with its first f coordinates given and its last m wanted, as kernels take it.

    It comes from the Cholesky factors, whose leading blocks are those of the marginals. So the same
    arrays condition on any first few of the given coordinates, and integrate out the rest.
    """

    center: Array  # (f,), the mixture's mean, which a kernel's caller takes from what is given
    # (K, f, f + 1): row r, on (1, given − center), is coordinate r's standardised innovation.
    whitening: Array
    # (f + 1, K, m, f + 1): with so many known, the conditional means on (1, given − center).
    slopes: Array
    log_scales: Array  # (f + 1, K): log w − log det L, with so many known
    covariances: Array  # (f + 1, K, m, m): (5c), with so many known


def regression_of(mixture: Mixture, given: int, sharpness: float = 1.0) -> Regression:
    """Prepare to condition `mixture` on its first `given` coordinates.

    In the weights (5a), each density is raised to the power `sharpness`.
    """
    center, roots = mixture.mean[:given], mixture.cholesky()
    deviations = roots.diagonal(axis1=1, axis2=2)[:, :given]
    # With a unit diagonal, the inverse is as accurate in any units.
    inverses = np.tril(np.linalg.inv(roots[:, :given, :given] / deviations[:, :, None]))
    inverses /= deviations[:, None]
    offsets = inverses @ (center - mixture.means[:, :given])[:, :, None]
    whitening = np.concatenate([offsets, inverses], axis=2)
    counts, wanted = range(given + 1), roots[:, given:]
    slopes = np.array([wanted[:, :, :known] @ whitening[:, :known] for known in counts])
    slopes[..., 0] += mixture.means[:, given:]
    log_weights = np.log(np.maximum(mixture.weights, 1e-300))
    log_scales = [
        log_weights - sharpness * np.log(deviations[:, :known]).sum(1) for known in counts
    ]
    spreads = [wanted[:, :, known:] @ wanted[:, :, known:].transpose(0, 2, 1) for known in counts]
    parts = (center, math.sqrt(sharpness) * whitening, slopes, log_scales, spreads)
    return Regression(*(np.array(part, order="C") for part in parts))


def condition_on(mixture: Mixture, columns: Sequence[int], values: ArrayLike) -> Mixture:
    """The mixture (4) of the other coordinates, in their order, where `columns` have `values`."""
    regression = _prepared(mixture, tuple(columns))
    weights, means, covariances, _ = condition_one(
        *regression, as_array(values, "values", (len(columns),))
    )
    return Mixture.unchecked(weights, means, covariances)


def largest_leap(regression: Regression, given: Array, chance: float) -> float:
    """How far from its mean a wanted coordinate goes with this `chance`, in its usual spreads.

    The chance is averaged over the rows of `given`. A usual spread is the components' mean one.
    """
    from scipy.special import ndtr  # slow to load, and only a monitor comes here

    found = zip(*(condition_one(*regression, row)[:3] for row in given), strict=True)
    weights, means, covariances = map(np.array, found)
    weights, spreads = weights[..., None], np.sqrt(covariances.diagonal(axis1=2, axis2=3))
    offsets = means - (weights * means).sum(axis=1, keepdims=True)
    usual = (weights * spreads).sum(axis=1, keepdims=True)
    for leap in np.geomspace(3.0, 1e3, 100):
        tails = ndtr((offsets - leap * usual) / spreads) + ndtr((-offsets - leap * usual) / spreads)
        if (weights * tails).sum(axis=1).mean(axis=0).max() < chance:
            return float(leap)
    return math.inf


@functools.lru_cache(maxsize=16)
def _prepared(mixture: Mixture, columns: tuple[int, ...]) -> Regression:
    others = [column for column in range(mixture.dimension) if column not in columns]
    if len(others) + len(columns) != mixture.dimension:
        raise ValueError(
            f"columns must be distinct and from 0 to {mixture.dimension - 1}; got {list(columns)}"
        )
    return regression_of(mixture.marginal([*columns, *others]), len(columns))


@compiled
def condition_one(
    center: Array,
    whitening: Array,
    slopes: Array,
    log_scales: Array,
    covariances: Array,
    values: Array,
) -> tuple[Array, Array, Array, float]:
    """Weights, means and covariances given the first `values`, for the fields of a `Regression`.

    Last comes the squared Mahalanobis distance from the values to the nearest component.
    """
    known, (_, count, size, _) = len(values), slopes.shape
    given, work = np.empty((known, 1)), np.empty((3, 1))
    for r in range(known):
        given[r, 0] = clamp(values[r] - center[r], -_FARTHEST, _FARTHEST)
    weights, means = np.empty((count, 1)), np.empty((count, size, 1))
    condition_batch(whitening, slopes, log_scales, given, known, int64(1), weights, means, work)
    spread = covariances[known].copy()
    return weights.reshape(count), means.reshape(count, size), spread, work[2, 0]


@kernel
def condition_batch(
    whitening: Array,
    slopes: Array,
    log_scales: Array,
    given: Array,
    known: int,
    count: int,
    weights: Array,
    means: Array,
    work: Array,
) -> None:
    """`weights` (5a), (K, batch), and `means` (5b), (K, m, batch), for the first `count` columns.

    `given` (f, batch) has had the regression's center taken from it, and only its first `known`
    rows are read. `work` is (3, batch), and its last row is left holding the squared Mahalanobis
    distance to the nearest component.
    """
    model, out = (whitening, slopes[known], log_scales[known]), (weights, means, work[2])
    wide, narrow, single = spans(count)
    _score(model, given, known, wide, out)
    _score(model, given, known, narrow, out)
    _score(model, given, known, single, out)
    flat, width = weights.flat, weights.shape[1]
    for k in range(1 if count == width else len(weights)):  # one long loop, if it can be
        for i in range(weights.size if count == width else count):
            at = np.uint64(k * width + i)
            flat[at] = exp(flat[at])
    _normalise(weights, wide)
    _normalise(weights, narrow)
    _normalise(weights, single)


@inlined
def _normalise(weights: Array, span: Span) -> None:
    first, end, zero = span
    for i in range(first, end, width_of(zero)):
        total = zero
        for k in range(len(weights)):
            total = total + read(weights[k], i, zero)
        scale = 1.0 / total
        for k in range(len(weights)):
            write(weights[k], i, read(weights[k], i, zero) * scale)


@inlined
def _score(
    model: tuple[Array, Array, Array],
    given: Array,
    known: int,
    span: Span,
    out: tuple[Array, Array, Array],
) -> None:
    """Write the log weights less the greatest, the means and the least squared distance."""
    (whitening, slopes, log_scales), (weights, means, distances) = model, out
    first, end, zero = span
    for i in range(first, end, width_of(zero)):
        top, nearest = zero - math.inf, zero + math.inf
        for k in range(len(log_scales)):
            square = zero
            for r in range(known):
                value = _affine(whitening[k, r], given, r + 1, i, zero)
                square = square + value * value
            nearest = if_less(square, nearest, square, nearest)
            score = log_scales[k] - 0.5 * if_less(1e300, square, 1e300, square)
            top = if_less(top, score, score, top)
            write(weights[k], i, score)
            for r in range(slopes.shape[1]):
                write(means[k, r], i, _affine(slopes[k, r], given, known, i, zero))
        for k in range(len(log_scales)):
            score = read(weights[k], i, zero) - top
            write(weights[k], i, if_less(score, -300.0, -300.0, score))
        write(distances, i, nearest)


@inlined
def _affine(row: Array, given: Array, terms: int, i: int, zero: Lanes) -> Lanes:
    """row · (1, the first `terms` of given), for the columns from i on."""
    total = zero + row[0]
    for c in range(terms):
        total = total + row[c + 1] * read(given[c], i, zero)
    return total
