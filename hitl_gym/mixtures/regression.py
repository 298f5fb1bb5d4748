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

_FARTHEST = 1e100  # beyond this, squares would overflow
_FEW = 4  # columns, below which a loop over them is not worth vectorising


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
    arrays = (whitening, slopes[known], log_scales[known], given)
    if count == 1:  # inlined apart, which drops the loops over columns
        _condition(*arrays, known, int64(1), weights, means, work)
    else:
        _condition(*arrays, known, count, weights, means, work)


@inlined
def _condition(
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
    value, top, nearest = work[0], work[1], work[2]
    for i in range(count):
        top[i], nearest[i] = -math.inf, math.inf
    for k in range(len(log_scales)):
        square, log_scale = weights[k], log_scales[k]
        for i in range(count):
            square[i] = 0.0
        for r in range(known):
            _affine(whitening[k, r], given, r + 1, count, value, square)
        for i in range(count):
            nearest[i] = min(nearest[i], square[i])
            square[i] = log_scale - 0.5 * min(square[i], 1e300)
            top[i] = max(top[i], square[i])
        for r in range(slopes.shape[1]):
            _affine(slopes[k, r], given, known, count, means[k, r], value[:0])
    for i in range(count):
        value[i] = 0.0
    for k in range(len(log_scales)):
        for i in range(count):
            weights[k, i] = exp(max(weights[k, i] - top[i], -300.0))
            value[i] += weights[k, i]
    for i in range(count):
        value[i] = 1.0 / value[i]
    for k in range(len(log_scales)):
        for i in range(count):
            weights[k, i] *= value[i]


@inlined
def _affine(row: Array, given: Array, terms: int, count: int, out: Array, sums: Array) -> None:
    """out = row · (1, the first `terms` of given), summed in one order however it is looped.

    Unless `sums` is empty, it gains the square instead, and `out` is scratch.
    """
    if count < _FEW or terms == 0:
        for i in range(count):
            total = row[0]
            for c in range(terms):
                total += row[c + 1] * given[c, i]
            if len(sums):
                sums[i] += total * total
            else:
                out[i] = total
        return
    constant, last = row[0], terms - 1
    for c in range(0, terms, 4):  # four terms a pass, since passes are what costs
        w0, w1 = row[c + 1], row[c + 2] if c + 1 < terms else 0.0
        w2, w3 = row[c + 3] if c + 2 < terms else 0.0, row[c + 4] if c + 3 < terms else 0.0
        g0, g1 = given[c], given[min(c + 1, last)]
        g2, g3 = given[min(c + 2, last)], given[min(c + 3, last)]
        if c + 4 >= terms and len(sums):
            for i in range(count):
                total = (
                    (out[i] if c else constant) + w0 * g0[i] + w1 * g1[i] + w2 * g2[i] + w3 * g3[i]
                )
                sums[i] += total * total
        else:
            for i in range(count):
                out[i] = (
                    (out[i] if c else constant) + w0 * g0[i] + w1 * g1[i] + w2 * g2[i] + w3 * g3[i]
                )
