"""Fitting the risk's tails, and how it joins the steps, to the errors on held-out groups."""

import numpy as np

from hitl_gym.reach.counting import Counted
from hitl_gym.reach.risk import KNEE
from hitl_gym.support.checks import Array

_CAUTION = 0.8  # the power that the persistence is raised to, which errs toward a higher risk
_TAIL = 0.04  # the chance, on both sides together, at which the spreads are made exact
_FAR = 0.002  # the chance, on one side, that stands for the far tail


def fit_tails(depths: Array, groups: Array) -> tuple[Array, Array, Array]:
    """The first three fields of `Tails` for one view. `depths` (windows, outputs, steps) is the
    smaller tail of the mixture beyond each outcome."""
    from scipy.special import ndtri

    edge, rare = np.quantile(depths, [_TAIL, 0.1], axis=0)
    inflation = np.clip(ndtri(edge) / ndtri(_TAIL / 2), 0.7, 4.0)
    # Under the copula, each step adds 2^(1/r) − 1 times its own hazard to the path's.
    outside = depths < rare
    staying = np.logical_and.accumulate(~outside, axis=2).mean(axis=0)
    added = np.diff(-np.log(np.maximum(staying, 1e-12)), axis=1, prepend=0.0) / -np.log(0.9)
    # Once few paths are left the count says nothing; pairs of steps then give the answer.
    paired = (outside[:, :, 1:] & ~outside[:, :, :-1]).mean(axis=0) / 0.09
    added[:, 1:] = np.where(staying[:, :-1] * len(depths) < 500, paired, added[:, 1:])
    # A path crosses a fixed bound at more distinct times than its own errors' quantiles show.
    persistence = np.log2(1 + np.clip(added, 0.01, 1.0)) ** -_CAUTION
    hazards = [_fit_hazards(depths[:, o], each, groups) for o, each in enumerate(inflation)]
    return inflation.astype(float), persistence, np.array(hazards)


def _fit_hazards(depths: Array, inflation: Array, groups: Array) -> tuple[float, float]:
    """The gain and the power that take two stated chances to the counted ones, or a little above.

    A few people make most of the far misses, so with few groups the count is in doubt.
    """
    from scipy.special import ndtr, ndtri

    ratios = []
    for stated, doubt in ((KNEE, 0.5), (_FAR, 1.0)):  # of the way to the interval's top
        counted = Counted.over((depths < ndtr(ndtri(stated) * inflation)).mean(axis=1), groups)
        ratios.append((counted.share + doubt * (counted.high - counted.share)) / (2 * stated))
    gain = max(ratios[0], 1.0)
    return gain, float(np.clip(1 - np.log(ratios[1] / gain) / np.log(KNEE / _FAR), 0.5, 1.0))
