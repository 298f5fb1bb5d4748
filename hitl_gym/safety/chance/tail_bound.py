"""An upper bound on P(cᵀu > q), where u is a Gaussian mixture clipped to the human's limits.

Each term yᵣ = cᵣuᵣ is clipped to [lowᵣ, highᵣ]. Clipping from below raises the sum, so the bound
adds up one Gaussian tail for each set of terms that may be held at their lower end. Clipping from
above only lowers it, and is used where a term's mean is already past its upper end.
"""

import math

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel
from hitl_gym.support.normal import normal_cdf, normal_density, normal_quantile

Mixture = tuple[Array, Array, Array]  # a `Forecast`'s weights, means and covariances
Scratch = tuple[Array, Array, Array]  # the limits, c, and the Gaussian terms of one bound

_WEIGHT, _MEAN, _SPREAD, _TOP = range(4)
_FAR = 7.0  # standard deviations, past which a tail counts as `_FAR_TAIL`
_FAR_TAIL = 1.3e-12


def tail_scratch(limits: Box, components: int) -> Scratch:
    """What `tail_quantile` works in. Write c to its second array."""
    terms = np.zeros((1 + (components << limits.dimension), 4))
    return np.array([limits.low, limits.high]), np.zeros(limits.dimension), terms


@inlined
def _list_terms(
    mixture: Mixture,
    i: int,
    direction: Array,
    limits: Array,
    floor: float,
    light: float,
    terms: Array,
) -> int:
    """Write the terms of column `i` that matter for q ≥ `floor`. Returns how many, or −1 on NaN."""
    weights, means, covariances = mixture
    inputs, count, unused = len(direction), 1, 0
    # The first term gathers the components that weigh too little to be worth a bound.
    terms[0, _WEIGHT] = 0.0
    for k in range(len(weights)):
        terms[0, _WEIGHT] += weights[k, i] if weights[k, i] <= light else 0.0
    for r in range(inputs):
        unused |= int(direction[r] == 0.0) << r
    for lowered in range(1 << inputs):
        if lowered & unused:
            continue
        top = 0.0
        for r in range(inputs):
            top += direction[r] * limits[int((direction[r] > 0.0) != bool(lowered >> r & 1)), r]
        for k in range(len(weights) if top > floor else 0):
            if weights[k, i] <= light:
                continue
            mean, variance, free = 0.0, 0.0, 0
            for r in range(inputs):
                gain = direction[r]
                high = gain * limits[int(gain > 0.0), r]
                if lowered >> r & 1:
                    mean += gain * limits[int(gain <= 0.0), r]
                elif inputs > 1 and gain * means[k, r, i] > high:
                    mean += high
                else:
                    mean, free = mean + gain * means[k, r, i], free | 1 << r
            for r in range(inputs):
                for c in range(inputs):
                    if free >> r & free >> c & 1:
                        variance += direction[r] * covariances[k, r, c] * direction[c]
            terms[count, _WEIGHT], terms[count, _MEAN] = weights[k, i], mean
            terms[count, _SPREAD], terms[count, _TOP] = math.sqrt(max(variance, 1e-300)), top
            count += 1
            if not math.isfinite(weights[k, i] + mean + variance):
                return -1
    return count


@inlined
def _tail_and_density(terms: Array, count: int, q: float) -> tuple[float, float]:
    tail, density = terms[0, _WEIGHT], 0.0
    for t in range(1, count):
        if terms[t, _TOP] > q:
            z = (q - terms[t, _MEAN]) / terms[t, _SPREAD]
            if z > _FAR:
                tail += terms[t, _WEIGHT] * _FAR_TAIL
                continue
            height = terms[t, _WEIGHT] * normal_density(z)
            density += height / terms[t, _SPREAD]
            # Sampford's bound on Mills' ratio is within 0.4% from z = 2, and needs no erfc.
            if z > 2.0:
                tail += height * 4.0 / (3.0 * z + math.sqrt(z * z + 8.0))
            else:
                tail += terms[t, _WEIGHT] * normal_cdf(-z)
    return tail, density


@kernel
def tail_quantile(
    mixture: Mixture, i: int, scratch: Scratch, chance: float, slack: float
) -> tuple[float, float]:
    """How much, up to `slack`, can be taken off the largest cᵀu of column `i`, at this `chance`.

    Returns that amount, and the bound on the chance that cᵀu exceeds what is left.
    """
    limits, direction, terms = scratch
    top = 0.0
    for r in range(len(direction)):
        top += direction[r] * limits[int(direction[r] > 0.0), r]
    q, aim, light = top - slack, 0.8 * chance, 0.05 * chance / len(mixture[0])
    count = _list_terms(mixture, i, direction, limits, q, light, terms) if chance > 0.0 else -1
    if count < 0:
        return 0.0, 0.0
    enough = -normal_quantile(aim)
    for t in range(1, count):
        if terms[t, _WEIGHT] > aim and q < terms[t, _MEAN] + enough * terms[t, _SPREAD]:
            alone = terms[t, _MEAN] - terms[t, _SPREAD] * normal_quantile(aim / terms[t, _WEIGHT])
            q = max(q, min(alone + 1e-12 * abs(alone), terms[t, _TOP]))
    for _ in range(6):
        if not q < top:
            break
        tail, density = _tail_and_density(terms, count, q)
        if tail <= chance:
            return top - q, tail
        q += math.log(tail / aim) * tail / density
    return 0.0, 0.0
