"""Gaussian log-densities and moments as linear in the products of (1, x).

The products of z = (1, x) run z₀z₀, z₀z₁, …, z₁z₁, z₁z₂, …, so the first ones are z itself.
"""

import math

import numpy as np

from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import compiled, kernel


@kernel
def multiply_out(products: Array, seen: int) -> None:
    """Fill `products` (terms, width) from its first rows, which hold 1 and `seen` coordinates."""
    row = seen + 1
    for r in range(1, seen + 1):
        for c in range(r, seen + 1):
            first, second, product = products[r], products[c], products[row]
            for i in range(len(product)):
                product[i] = first[i] * second[i]
            row += 1


@compiled
def natural_form(
    weights: Array, means: Array, covariances: Array, order: Array, seen: int
) -> tuple[Array, Array, Array]:
    """A mixture whose coordinates are taken in `order`: x is the first `seen`, y the c others.

    Returns log wN(x) on the products, (K, terms); E[y | x] on (1, x), (K·c, seen + 1); and
    Cov[y | x], (K, c, c). All three fall out of Gaussian elimination.
    """
    count, size, rest = len(weights), len(order), len(order) - seen
    quadratic = np.zeros((count, (seen + 1) * (seen + 2) // 2))
    slopes, spread = np.empty((count * rest, seen + 1)), np.empty((count, rest, rest))
    # Row r is what is still unexplained of coordinate r: its covariances, and itself on (1, x, y).
    left, errors = np.empty((size, size)), np.empty((size, size + 1))
    for k in range(count):
        for r in range(size):
            errors[r, 0] = -means[k, order[r]]
            for c in range(size):
                left[r, c], errors[r, c + 1] = covariances[k, order[r], order[c]], r == c
        quadratic[k, 0] = math.log(weights[k])
        for j in range(seen):
            _eliminate(left, errors, j)
            _add_log_density(errors[j], j + 2, left[j, j], seen, quadratic[k])
        for r in range(rest):
            for c in range(seen + 1):
                slopes[k * rest + r, c] = -errors[seen + r, c]
            for c in range(r + 1):
                spread[k, r, c] = spread[k, c, r] = left[seen + c, seen + r]
    return quadratic, slopes, spread


@kernel
def _eliminate(left: Array, errors: Array, j: int) -> None:
    """Take what coordinate j explains out of the later ones. Only `left`'s upper half is kept."""
    if not left[j, j] > 0.0:
        raise ValueError("the mixture's covariances must be positive definite")
    for r in range(j + 1, len(left)):
        factor = left[j, r] / left[j, j]
        for c in range(r, len(left)):
            left[r, c] -= factor * left[j, c]
        for c in range(j + 2):
            errors[r, c] -= factor * errors[j, c]


@kernel
def _add_log_density(error: Array, used: int, variance: float, seen: int, total: Array) -> None:
    """Add log N(e; 0, variance) on the products, where e is `error[:used]` on (1, x)."""
    total[0] -= 0.5 * math.log(math.tau * variance)
    square = 0  # where the products of entry r begin
    for r in range(used):
        weight = error[r] / variance
        total[square] -= 0.5 * weight * error[r]
        for c in range(r + 1, used):
            total[square + c - r] -= weight * error[c]
        square += seen + 1 - r


@kernel
def add_moments(sums: tuple[Array, Array, Array], order: Array, moments: Array) -> None:
    """Add sums over rows to `moments` (K, d + 1, d + 1), those of 1 and the original coordinates.

    `sums` are of the products (K, terms), of y(1, x)ᵀ (K·c, seen + 1), and of yyᵀ (K, c, c, width),
    whose last axis is still to be summed.
    """
    totals, cross, squares = sums
    rest, known = squares.shape[1], cross.shape[1]
    for k in range(len(moments)):
        term = 0
        for r in range(known + rest):
            for c in range(r, known + rest):
                if c < known:
                    total, term = totals[k, term], term + 1
                elif r < known:
                    total = cross[k * rest + c - known, r]
                else:
                    total = 0.0
                    for value in squares[k, r - known, c - known]:
                        total += value
                row, column = order[r - 1] + 1 if r else 0, order[c - 1] + 1 if c else 0
                moments[k, row, column] += total
                moments[k, column, row] = moments[k, row, column]
