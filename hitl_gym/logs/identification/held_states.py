"""Gains from logs that repeat a state's last value: a slow sensor, or a logger with a deadband.

Such a value lags the state, so its error goes with the past and no instrument removes it. Only the
fresh values count as measurements, and the gains minimise the error of predicting them:

    x̂⁺ = gains · [1, x̂ + L e, inputs],   e = y − x̂ where y is fresh, and 0 elsewhere.

The observer's gain L is fitted too, so that sensor noise and feedback leave little bias.
"""

import numpy as np
from scipy.optimize import least_squares as minimise

from hitl_gym.logs.identification.estimation import USUAL_DELAY, Findings, longest_delay
from hitl_gym.logs.identification.instruments import CLEAR
from hitl_gym.logs.steps import Estimate, Steps, stretches
from hitl_gym.support.checks import Array

_OFTEN = 0.1  # of the steps
_MOST_ROWS, _WINDOW = 8192, 128
_FEWEST = 20  # values that were held
_BETTER = 0.7  # of the error that is left where each value is taken as it stands
_NUDGE = 1e-7


def fit_to_fresh_values(steps: Steps, guess: Estimate, search: bool) -> Findings | None:
    """The plant, or None if no state was held. With `search`, its delay may not be the guess's."""
    held = np.array([_is_held(column) for column in steps.columns[: steps.n]]) & (guess.spreads > 0)
    if not held.any():
        return None
    longest = min(longest_delay(steps, guess.delay), guess.delay + 2 * USUAL_DELAY)
    observer = _Observer(steps, guess, held, longest if search else guess.delay)
    if (observer.counted.sum(axis=(0, 1)) < 4 * len(observer.start)).any():
        return None
    fits = {guess.delay: observer.fit(guess.delay, observer.start)}
    while search:
        best = min(fits, key=lambda delay: fits[delay][0])
        untried = [k for k in range(max(best - 2, 0), min(best + 2, longest) + 1) if k not in fits]
        fits |= {delay: observer.fit(delay, fits[best][1]) for delay in untried}
        search = bool(untried)
    best, *others = sorted(fits, key=lambda delay: fits[delay][0])
    score, parameters = fits[best]
    rows = observer.rows[observer.counted[..., held].any(axis=-1)] - 1
    plain = steps.following(rows) - steps.known(rows, guess.delay) @ guess.gains.T
    left = observer.spreads(best, parameters) * observer.units
    if not (left < _BETTER * np.sqrt(np.square(plain).mean(axis=0)))[held].any():
        return None  # the state really rests, and leaps
    rivals = [delay for delay in others if fits[delay][0] < score + CLEAR]
    gains, covariances = observer.gains(best, parameters)
    # Which values are fresh depends on them, so trust the fit no more than one to all the values.
    covariances += 4 * guess.covariances / len(steps.rows(best))
    estimate = Estimate(gains, covariances, guess.spreads, best)
    return Findings(estimate, rivals, np.zeros((steps.n, len(steps.names[steps.commands]))))


def _is_held(column: Array) -> bool:
    """Whether it often repeats, at many values, and then moves by more than its resolution."""
    column = column[: 4 * _MOST_ROWS]
    changes = np.abs(np.diff(column))
    if np.mean(changes == 0) < _OFTEN:
        return False
    ends = np.flatnonzero((changes[:-1] == 0) & (changes[1:] > 0)) + 1
    if len(np.unique(column[ends])) < _FEWEST:
        return False
    return bool(np.median(changes[ends]) > 2.5 * np.median(np.diff(np.unique(column))))


class _Observer:
    """Predicts windows of the logs side by side. Its parameters are [gains, L], in spreads."""

    def __init__(self, steps: Steps, guess: Estimate, held: Array, longest: int) -> None:
        self.steps, logs, n = steps, steps.logs, steps.n
        rows = stretches(steps.rows(longest), _MOST_ROWS, _WINDOW)
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        windows = [part for run in runs for part in np.array_split(run, len(run) // _WINDOW + 1)]
        lengths = np.array([len(part) for part in windows])
        ahead = np.arange(lengths.max() + 1)[:, None]
        self.rows = [part[0] for part in windows] + np.minimum(ahead, lengths)  # (time, windows)
        self.scales = np.array([1.0, *(column.std() for column in steps.columns)])
        self.units, states = self.scales[1 : n + 1], logs.states[self.rows]
        self.values = (states - steps.centre[:n]) / self.units
        self.fresh = (~held | (states != logs.states[self.rows - 1])) & (ahead <= lengths)[
            ..., None
        ]
        # A window's errors count once it has seen each state afresh.
        seen = np.cumsum(self.fresh, axis=0) - self.fresh
        ready = (seen > 0).all(axis=-1, keepdims=True)
        self.counted = self.fresh & ready
        self.early = self.fresh & ~ready
        gains = guess.gains - np.outer(steps.centre[:n], np.eye(len(self.scales))[0])
        self.start = np.hstack([gains * self.scales / self.units[:, None], np.eye(n)]).ravel()

    def errors(self, delay: int, parameters: Array) -> Array:
        """Of the counted values, (sets, time, windows, n), for `parameters` (sets, count)."""
        n = self.steps.n
        gains, L = np.split(parameters.reshape(len(parameters), n, -1).mT, [-n], axis=1)
        known = self.steps.known(self.rows.ravel(), delay).reshape(*self.rows.shape, -1)
        known[..., 1 : n + 1] = 0
        pushes = (known / self.scales) @ gains[:, None]
        x, errors = self.values[0] + 0 * pushes[:, 0], np.zeros_like(pushes)
        for k, values in enumerate(self.values):
            errors[:, k] = error = (values - x) * self.counted[k]
            x = np.where(self.early[k], values, x + error @ L)
            x = (x @ gains[:, 1 : n + 1] + pushes[:, k]).clip(-1e3, 1e3)
        return errors

    def spreads(self, delay: int, parameters: Array) -> Array:
        squares = np.square(self.errors(delay, parameters[None])[0]).sum(axis=(0, 1))
        return np.sqrt(squares / self.counted.sum(axis=(0, 1))) + 1e-9

    def slopes(self, delay: int, parameters: Array) -> Array:
        nudged = parameters + _NUDGE * np.eye(len(parameters) + 1, len(parameters), -1)
        errors = self.errors(delay, nudged)
        return (errors[1:] - errors[0]) / _NUDGE

    def fit(self, delay: int, parameters: Array) -> tuple[float, Array]:
        """−2 log likelihood, and the parameters. Each state's errors weigh by their own spread."""
        for _ in range(2):
            parameters = minimise(
                lambda p, spreads: (self.errors(delay, p[None])[0] / spreads)[self.counted],
                parameters,
                lambda p, spreads: (self.slopes(delay, p) / spreads)[:, self.counted].T,
                ftol=1e-4,
                max_nfev=15,
                args=(self.spreads(delay, parameters),),
            ).x
        counts = self.counted.sum(axis=(0, 1))
        return 2 * counts @ np.log(self.spreads(delay, parameters)), parameters

    def gains(self, delay: int, parameters: Array) -> tuple[Array, Array]:
        """The gains in the logs' units, and the covariance of each state's."""
        n, spreads = self.steps.n, self.spreads(delay, parameters)
        slopes = self.slopes(delay, parameters) / spreads
        flat = slopes[:, self.counted]
        inverse = np.linalg.pinv(flat @ flat.T, rtol=1e-14, hermitian=True)
        # Gusts make the errors of a window go together, which its sum shows.
        sums = np.einsum("ptwn,twn->pw", slopes, self.errors(delay, parameters[None])[0] / spreads)
        covariance = inverse + inverse @ sums @ sums.T @ inverse
        own, units = np.arange(n), self.units[:, None] / self.scales
        blocks = covariance.reshape(n, -1, n, len(parameters) // n)[own, :-n, own, :-n]
        gains = parameters.reshape(n, -1)[:, :-n] * units
        gains[:, 0] += self.steps.centre[:n]
        return gains, blocks * units[:, :, None] * units[:, None, :]
