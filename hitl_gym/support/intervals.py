"""Confidence intervals, also for a share whose windows come in groups that are alike."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit

from hitl_gym.support.checks import Array


def binomial_interval(
    count: ArrayLike, trials: ArrayLike, confidence: float = 0.95
) -> tuple[Array, Array]:
    """The exact, equal-tailed interval (Clopper and Pearson's) for the chance of an event.

    The event happened in `count` of `trials` independent trials.
    """
    hits, misses = np.asarray(count, float), np.subtract(trials, count, dtype=float)
    tail = (1 - confidence) / 2
    low = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1.0)
    return low[()], high[()]


def mean_interval(values: ArrayLike, confidence: float = 0.95) -> tuple[float, float, float]:
    """The mean of independent values, and Student's interval for it, which one value leaves NaN."""
    sample = np.ravel(values).astype(float)
    mean = float(sample.mean())
    if len(sample) < 2:
        return mean, np.nan, np.nan
    error = float(sample.std(ddof=1) / np.sqrt(len(sample)))
    margin = float(stdtrit(len(sample) - 1, (1 + confidence) / 2)) * error
    return mean, mean - margin, mean + margin


class Proportion(NamedTuple):
    """A share of windows, and its 95% interval."""

    share: float
    low: float
    high: float

    @classmethod
    def over(cls, hits: Array, groups: Array) -> "Proportion":
        """Wilson's interval, at the sample size that the spread between groups implies."""
        share, labels = float(hits.mean()), np.unique(groups, return_inverse=True)[1]
        count = labels.max() + 1
        spread = np.bincount(labels, hits - share) / len(hits)
        variance = (spread**2).sum() * count / max(count - 1, 1)
        size = min(share * (1 - share) / variance, len(hits)) if variance > 1e-20 else count
        square = stdtrit(max(count - 1, 1), 0.975) ** 2 / size
        half = np.sqrt(square * share * (1 - share) + square**2 / 4)
        low, high = np.clip((share + square / 2 + np.array([-half, half])) / (1 + square), 0, 1)
        return cls(share, min(float(low), share), max(float(high), share))

    def __str__(self) -> str:
        return f"{self.share:.1%} ({self.low:.1%} to {self.high:.1%})"
