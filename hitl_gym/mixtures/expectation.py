"""The E-step, for data in which some values are only known to be at or beyond what is written.

A component's log-density is linear in the products of a row's entries, and so are the moments
that the M-step needs. So a block of rows costs two matrix products, whatever the number of
components, and a fit stores nothing as large as rows × components.
"""

import numpy as np

from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.mixtures.quadratic import add_moments, multiply_out, natural_form
from hitl_gym.mixtures.truncation import observe
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import exp, log
from hitl_gym.support.kernels import compiled, kernel

# No responsibility falls below e⁻⁶⁰, so that no component empties and no product is subnormal.
_LEAST_EXPONENT = -60.0
_CACHED_NUMBERS = 32_768
_NOTHING = np.empty((0, 0))


class Sample:
    """Rows (n, d), held as (row − `center`) / `scale`. Mixtures are given in those units.

    `sides` (n, d) is 1 where the true value is at or above the one given, −1 where it is at or
    below, and 0 where it is exact.
    """

    def __init__(self, data: Array, center: Array, scale: Array, sides: Array | None) -> None:
        self.size, self.dimension = data.shape
        sides = np.zeros((0, self.dimension), np.int8) if sides is None else sides
        counts = np.array([np.count_nonzero(column) for column in sides.T])
        self._order = np.argsort(counts > 0, kind="stable")  # censored columns last
        # What standardising adds to the total log-likelihood. A censored value has a chance.
        self.log_jacobian = float((self.size - counts) @ np.log(scale))
        groups: list[tuple[Array | slice, Array]] = [(slice(None), np.zeros((0, 0), np.int8))]
        if counts.any():
            marks = sides.T[counts > 0]
            partly = np.flatnonzero(marks.any(axis=0))
            # Rows that are censored alike come together, so that a block can skip some columns.
            partly = partly[np.lexsort(marks[:, partly] != 0)]
            exact = np.flatnonzero(~marks.any(axis=0))
            groups = [(exact, groups[0][1]), (partly, marks[:, partly].astype(np.int8, order="C"))]
        self._groups = []
        for rows, beyond in groups:
            values = np.empty((self.dimension, len(data[:, 0][rows])))
            for out, column in zip(values, self._order, strict=True):
                np.subtract(data[:, column][rows], center[column], out=out)
                out /= scale[column]
            if values.size:
                self._groups.append((rows, values, beyond))

    def expect(self, mixture: Mixture) -> tuple[float, Array]:
        """The total log-likelihood, and the moments Σₖ γⱼₖ E[(1, ζₖ)(1, ζₖ)ᵀ], γ of (8)."""
        total, moments = 0.0, np.zeros((len(mixture), self.dimension + 1, self.dimension + 1))
        for _, values, sides in self._groups:
            part, sums = _accumulate(values, sides, *self._form(mixture, sides), _NOTHING)
            add_moments(sums, self._order, moments)
            total += part
        return total, moments

    def log_densities(self, mixture: Mixture) -> Array:
        """log wⱼNⱼ of each row, (K, n), in which a censored value has its chance."""
        densities = np.empty((len(mixture), self.size))
        for rows, values, sides in self._groups:
            part = np.empty((len(mixture), values.shape[1]))
            _accumulate(values, sides, *self._form(mixture, sides), part)
            densities[:, rows] = part
        return densities

    def _form(self, mixture: Mixture, sides: Array) -> tuple[Array, Array, Array]:
        # Copies are writeable and in C order, so that one compiled version serves.
        arrays = (mixture.weights.copy(), mixture.means.copy(), mixture.covariances.copy())
        return natural_form(*arrays, self._order, self.dimension - len(sides))


@compiled
def _accumulate(
    values: Array, sides: Array, quadratic: Array, slopes: Array, spread: Array, densities: Array
) -> tuple[float, tuple[Array, Array, Array]]:
    """The log-likelihood and the sums for `add_moments`; or only `densities`, if it has room.

    `sides` (c, n) belongs to the last c rows of `values` (d, n).
    """
    (size, n), (count, terms), censored = values.shape, quadratic.shape, len(sides)
    seen, blocks = size - censored, 1 + n // max(64, min(256, _CACHED_NUMBERS // terms))
    width = (n // blocks + 16) // 16 * 16
    # BLAS takes rows in fours, and is quicker with 8 than with 7.
    height = count if count < 3 else (count + 3) // 4 * 4
    gains, padded = np.zeros((height, terms)), np.empty((height, width))
    _add(quadratic, gains)
    products, shares = np.ones((terms, width)), padded[:count]
    edges, work = np.ones((2, censored, width)), np.empty((3, width))
    means = np.empty((count * censored, width))
    covariances = np.empty((count, censored, censored, width))
    totals, cross = np.zeros((height, terms)), np.zeros((count * censored, seen + 1))
    squares, log_likelihood = np.zeros((count, censored, censored, width)), 0.0
    for start in range(0, n, width):
        used = min(width, n - start)
        for r in range(size):
            _copy(values[r, start:], products[1 + r] if r < seen else edges[0, r - seen], used)
        multiply_out(products, seen)
        np.dot(gains, products, padded)
        if censored:
            np.dot(slopes, products[: seen + 1], means)
            for r in range(censored):
                _copy(sides[r, start:], edges[1, r], used)
            observe(edges, means, spread, covariances, shares, work)
        if len(densities):
            for k in range(count):
                _copy(shares[k], densities[k, start:], used)
            continue
        log_likelihood += _normalise(shares, work, used)
        _add(np.dot(padded, products.T), totals)
        if censored:
            _weigh(shares, means, covariances, squares)
            _add(np.dot(means, products[: seen + 1].T), cross)
    return log_likelihood, (totals, cross, squares)


@kernel
def _copy(source: Array, target: Array, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@kernel
def _add(source: Array, target: Array) -> None:
    for r in range(len(source)):
        for i in range(source.shape[1]):
            target[r, i] += source[r, i]


@kernel
def _normalise(shares: Array, work: Array, used: int) -> float:
    """Turn log wN into the responsibilities (8), and return the `used` rows' log-likelihood."""
    top, total = work[0], work[1]
    for i in range(len(top)):
        top[i], total[i] = -np.inf, 0.0
    for k in range(len(shares)):
        for i in range(len(top)):
            top[i] = max(top[i], shares[k, i])
    for k in range(len(shares)):
        for i in range(len(top)):
            shares[k, i] = exp(max(shares[k, i] - top[i], _LEAST_EXPONENT))
            total[i] += shares[k, i]
    for i in range(len(top)):
        top[i] += log(total[i])
        total[i] = (i < used) / total[i]
    for k in range(len(shares)):
        for i in range(len(top)):
            shares[k, i] *= total[i]
    log_likelihood = 0.0
    for i in range(used):
        log_likelihood += top[i]
    return log_likelihood


@kernel
def _weigh(shares: Array, means: Array, covariances: Array, squares: Array) -> None:
    """Add γE[yyᵀ] of the last columns y to `squares`' upper half, and turn `means` into γE[y]."""
    count, censored, _, width = squares.shape
    for k in range(count):
        for r in range(censored):
            for c in range(r, censored):
                first, second = means[k * censored + r], means[k * censored + c]
                covariance, square = covariances[k, r, c], squares[k, r, c]
                for i in range(width):
                    square[i] += shares[k, i] * (covariance[i] + first[i] * second[i])
        for r in range(censored):
            for i in range(width):
                means[k * censored + r, i] *= shares[k, i]
