"""The least-squares plant, which is right for exact logs and a first guess for the others."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtpqrt

from hitl_gym.logs.steps import Estimate, Steps
from hitl_gym.logs.trials import CHUNK
from hitl_gym.support.checks import Array

_DEPENDENT = 1e-6  # of a column's variation, left over by the columns before it
_ROUNDING = 1e-13  # of a state's size


def least_squares(steps: Steps, delay: int) -> Estimate:
    """Its covariance allows for an error that goes wholly with the columns, as noise can."""
    rows, count = steps.rows(delay), len(steps.names) + 1
    if len(rows) < 2 * count:
        raise ValueError(
            f"the logs hold {len(rows)} usable steps, but a plant with {count - 1} states and "
            f"inputs takes at least {2 * count} to identify; record more"
        )
    # The triangular factor of [1, columns, next states] stands for all their rows.
    factor = np.zeros((count + steps.n,) * 2)
    for start in range(0, len(rows), CHUNK):
        some = rows[start : start + CHUNK]
        block = np.vstack([steps.known(some, delay).T, steps.following(some).T]).T
        factor = dtpqrt(0, 4, factor, block, overwrite_b=True)[0]
    known = factor[:count, :count]
    _check_independent(known, steps)
    inverse = solve_triangular(known, np.eye(count))
    errors = np.linalg.norm(factor[count:, count:], axis=0)
    rounding = _ROUNDING * np.linalg.norm(factor[:, count:], axis=0)
    return Estimate(
        (inverse @ factor[:count, count:]).T,
        np.maximum(errors, rounding)[:, None, None] ** 2 / 4 * (inverse @ inverse.T),
        np.where(errors > rounding, errors / np.sqrt(len(rows)), 0.0),
        delay,
    )


def _check_independent(factor: Array, steps: Steps) -> None:
    for index, name in enumerate(steps.names, start=1):
        variation = np.linalg.norm(factor[1:, index])
        if variation <= 1e-12 * abs(factor[0, index] + factor[0, 0] * steps.centre[index - 1]):
            raise ValueError(
                f"{name!r} is absent from the logs or never changes, so its effect cannot be "
                "identified; leave it out, or record logs in which it varies"
            )
        if abs(factor[index, index]) < _DEPENDENT * variation:
            raise ValueError(
                f"in the logs {name!r} is a linear function of "
                f"{', '.join(steps.names[: index - 1])}, so its own effect cannot be identified; "
                "leave it out, or record it varying freely"
            )
