"""Finding the recordings that began where an episode does."""

from typing import NamedTuple

import numpy as np

from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import kernel


class Recordings(NamedTuple):
    """Stretches of rows, in the order of their first states, for a binary search."""

    origins: Array  # (recordings, n)
    spans: Array  # (recordings, 2): the first row, and the number of rows

    @classmethod
    def of(cls, bounds: Array, origins: Array) -> "Recordings":
        """Recording j has the rows `bounds[j]` to `bounds[j + 1]`, and began in `origins[j]`."""
        order = np.lexsort([bounds[:-1], *origins.T[::-1]])
        spans = np.column_stack([bounds[:-1], np.diff(bounds)]).astype(np.int64)
        return cls(np.ascontiguousarray(origins[order], np.float64), spans[order])


@kernel
def begun_in(recordings: Recordings, state: Array, i: int) -> tuple[int, int]:
    """The first of the recordings that began exactly in copy i's state, and how many did."""
    first = _count_before(recordings.origins, state, i, False)
    return first, _count_before(recordings.origins, state, i, True) - first


@kernel
def _count_before(origins: Array, state: Array, i: int, or_equal: bool) -> int:
    """How many of the sorted `origins` come before copy i's state."""
    low, high = 0, len(origins)
    while low < high:
        middle, before = (low + high) // 2, or_equal
        for r in range(origins.shape[1]):
            if origins[middle, r] != state[r, i]:
                before = origins[middle, r] < state[r, i]
                break
        low, high = (middle + 1, high) if before else (low, middle)
    return low
