"""The reachability paper's model of a human: a mixture of time and input."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.humans.fitted.censored import Solver, input_sizes
from hitl_gym.humans.fitted.prediction import InputBelief
from hitl_gym.logs.trials import Logs
from hitl_gym.mixtures.em import Fit
from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.mixtures.regression import condition_on
from hitl_gym.support.checks import Array
from hitl_gym.support.status import Status

_TIMES_CHECKED = 64
_LEAST_TAIL = 1e-15
_ADJUSTMENTS = 5  # iterations of EM after each shrinking


def fit_over_time(
    logs: Logs, sizes: Iterable[int], solve: Solver, confidence: float | None
) -> Mixture:
    """The joint mixture (2) of (t, u), with whichever of `sizes` components has the best BIC.

    With a `confidence`, its components obey (13). That bounds the mass beyond the limits over all
    times together, but not at each: (19) can fall to 0. So their regions are shrunk further until
    (11) holds from the logs' first moment to the end of their last step.
    """
    if np.ptp(logs.t) == 0:
        raise ValueError(
            "all rows of the logs are at one time; a fit over time needs longer trials"
        )
    table, limits = np.vstack([logs.t, logs.inputs.T]).T, logs.plant.human_limits
    within = Box([-np.inf, *limits.low], [np.inf, *limits.high])
    solve = partial(solve, typical=np.append(0.0, input_sizes(logs)))
    options = {} if confidence is None else {"within": within, "confidence": confidence}
    fits: list[Fit] = []
    for size in sizes:
        if not fits or 4 * size * (table.shape[1] + 1) <= len(table):
            fits.append(solve(table, size, **options))
    mixture = min(fits, key=lambda fit: fit.bic).mixture
    if confidence is None:
        return mixture
    times = np.linspace(logs.t.min(), logs.t.max() + logs.plant.dt, _TIMES_CHECKED)
    allowed = tail = 1 - confidence
    while tail > _LEAST_TAIL and (worst := mass_beyond(mixture, limits, times).max()) > allowed:
        tail = max(tail * min(0.8 * allowed / worst, 0.5), _LEAST_TAIL)
        mixture = solve(
            table, mixture, within=within, confidence=1 - tail, exactly=_ADJUSTMENTS
        ).mixture
    return mixture


def mass_beyond(mixture: Mixture, limits: Box, times: Array) -> Array:
    """At each time, the chances that (4) gives an input beyond a limit, summed over the limits."""
    beliefs = (
        InputBelief(condition_on(mixture, [0], [t]), limits, False, Status.OK) for t in times
    )
    return np.array([np.sum(belief.share_at_limits) for belief in beliefs])
