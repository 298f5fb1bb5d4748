"""What a Gaussian becomes when its coordinates are known, or known to lie beyond a threshold."""

import math

from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp, exp, log, polynomial
from hitl_gym.support.kernels import inlined, kernel

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _scaled_mills_ratio(x: Array) -> Array:
    """(4 + a)(1 − Φ(a))/φ(a), which is smooth in x = (4 − a)/(4 + a) for all a ≥ 0."""
    a = 8 / (1 + x) - 4
    return (4 + a) * math.sqrt(math.pi / 2) * erfcx(a / math.sqrt(2))


_MILLS = tuple(Chebyshev.interpolate(_scaled_mills_ratio, 16).convert(kind=Polynomial).coef[::-1])


@inlined
def upper_tail(a: float) -> tuple[float, float]:
    """log P(z ≥ a) and E[z | z ≥ a] for z ~ N(0, 1), to about 1e-10, without branches."""
    inverse = 1.0 / (4.0 + abs(a))
    mills = inverse * polynomial(_MILLS, 8.0 * inverse - 1.0)
    log_density = -0.5 * a * a - _LOG_ROOT_TWO_PI
    density = exp(max(log_density, -100.0))
    tail = mills if a >= 0.0 else 1.0 - density * mills
    return log(tail) + (log_density if a >= 0.0 else 0.0), (1.0 if a >= 0.0 else density) / tail


@kernel
def observe(
    edges: Array, means: Array, spread: Array, covariances: Array, log_chances: Array, work: Array
) -> None:
    """Condition each component's y ~ N(`means` (K·c, width), `spread` (K, c, c)) on `edges`.

    That holds values and then their sides, each (c, width): 0 where y is the value, and ±1 where it
    is beyond. The means are updated, the upper half of `covariances` (K, c, c, width) is written,
    and the log-likelihood is added to `log_chances` (K, width). That is exact where one coordinate
    is beyond. For several, each is taken in turn and what results is treated as Gaussian again.
    """
    count, size, _, width = covariances.shape
    for k in range(count):
        for r in range(size):
            for c in range(r, size):
                entry, value = covariances[k, r, c], spread[k, r, c]
                for i in range(width):
                    entry[i] = value
    for turn in range(2 * size):  # the exact values, and then the others
        j, exact = turn % size, turn < size
        values, sides, needed = edges[0, j], edges[1, j], False
        for i in range(width):
            needed |= (sides[i] == 0.0) == exact
        for k in range(count if needed else 0):
            own, variances = means[k * size : (k + 1) * size], covariances[k, j, j]
            if exact:
                _at(values, sides, own[j], variances, work)
            else:
                _beyond(values, sides, own[j], variances, work)
            _update(own, covariances[k], log_chances[k], j, work)


# Both leave three rows in `work`: the move of the mean and the loss of variance, for a unit of
# covariance with this coordinate, and the log-likelihood. All are zero where they do not apply.


@kernel
def _at(values: Array, sides: Array, means: Array, variances: Array, work: Array) -> None:
    shift, shrink, log_chance = work[0], work[1], work[2]
    for i in range(len(values)):
        shrink[i] = (sides[i] == 0.0) / variances[i]
    for i in range(len(values)):
        shift[i] = (values[i] - means[i]) * shrink[i]
    for i in range(len(values)):
        cost = (values[i] - means[i]) * shift[i] + log(math.tau * variances[i])
        log_chance[i] = -0.5 * cost if sides[i] == 0.0 else 0.0


@kernel
def _beyond(values: Array, sides: Array, means: Array, variances: Array, work: Array) -> None:
    shift, shrink, log_chance = work[0], work[1], work[2]
    for i in range(len(values)):
        shrink[i] = sides[i] / math.sqrt(max(variances[i], 1e-300))
        shift[i] = (values[i] - means[i]) * shrink[i]
    for i in range(len(values)):
        a, signed_precision = shift[i], shrink[i]
        log_tail, mean = upper_tail(a)
        log_chance[i] = log_tail if signed_precision != 0.0 else 0.0
        shift[i] = mean * signed_precision
        shrink[i] = clamp(mean * (mean - a), 0.0, 1.0 - 1e-9) * signed_precision**2


@kernel
def _update(means: Array, covariances: Array, log_chances: Array, j: int, work: Array) -> None:
    """Carry what was learnt of coordinate j over to all of them."""
    (size, width), shift, shrink, log_chance = means.shape, work[0], work[1], work[2]
    for i in range(width):
        log_chances[i] += log_chance[i]
    # Row and column j go last, since every other entry is updated from them.
    for first in range(size):
        r = (j + 1 + first) % size
        mean, left = means[r], covariances[min(r, j), max(r, j)]
        for i in range(width):
            mean[i] += left[i] * shift[i]
        for second in range(first, size):
            c = (j + 1 + second) % size
            entry, right = covariances[min(r, c), max(r, c)], covariances[min(c, j), max(c, j)]
            if c == j:  # `entry` is `left`, and a loop over both would not be vectorised
                for i in range(width):
                    entry[i] -= entry[i] * covariances[j, j, i] * shrink[i]
            else:
                for i in range(width):
                    entry[i] -= left[i] * right[i] * shrink[i]
