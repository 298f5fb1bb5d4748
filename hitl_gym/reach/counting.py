"""A counted share, with an interval that allows for a group's windows being alike."""

from typing import NamedTuple

import numpy as np

from hitl_gym.support.checks import Array


class Counted(NamedTuple):
    """A share of windows, and its 95% interval."""

    share: float
    low: float
    high: float

    @classmethod
    def over(cls, hits: Array, groups: Array) -> "Counted":
        """Wilson's interval, at the sample size that the spread between groups implies."""
        from scipy.special import stdtrit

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
