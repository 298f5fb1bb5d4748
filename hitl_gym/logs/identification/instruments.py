"""Gains by instrumental variables, which sensor noise, feedback and gusts do not bias.

With white noise v on the logged states, the error of a step is r = w + v⁺ − Av, where w is what
else moves the plant. It goes with the logged state, and through feedback with the command, so least
squares is biased. If w is white, r is a moving average of order 1, and is unrelated to:

- all that was logged in earlier rows;
- this row's inputs, if the person saw the true states. If they saw the logged ones, with their
  noise, then those inputs less what the logged states explain of them.

If w is a gust, w⁺ = φw + white noise, then the same holds of r − φr⁻, of order 2, with the last row
treated like this one. The logs do not say which states the person saw, so both are tried.

Each state's gains minimise Hansen's J = gᵀS⁻¹g, where g is the instruments' product with that error
and S is its covariance. The minimum is that of limited-information maximum likelihood, with
Fuller's correction, which many weak instruments do not pull towards least squares.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, solve_triangular

from hitl_gym.logs.steps import Estimate, Steps, stretches
from hitl_gym.support.checks import Array

_MEANS = ((2, 4), (2, 16), (2, 64), (3, 1))  # lags and lengths; a mean is less noisy than a row
_ROWS_FOR_AN_INSTRUMENT = 4
_MOST_CELLS = 4_000_000  # of instruments; longer logs are sampled
_DEPENDENT = 1e-9  # of an instrument's variance, left over by those before it
CLEAR = 8.0  # a lead in J that chance gives the wrong one of two models at most once in 400 times
_BLOCK = 128  # rows, over which errors are summed to see how far they drift
_LAGS = (1, 2)  # at which the error goes with itself


class Solution(NamedTuple):
    """One state's equation."""

    gains: Array
    covariance: Array
    misfit: float  # J, which is χ² where the equation is right
    freedom: int  # the degrees of freedom of J
    persistence: float | None = None  # of the gusts that it allows for

    @property
    def rejected(self) -> bool:
        return bool(self.misfit > self.freedom + 3 * np.sqrt(2 * self.freedom))

    def allowing_for(self, other: "Solution") -> "Solution":
        """With a covariance that puts the gains of `other` within three standard errors."""
        doubt = (other.gains - self.gains) / 3
        return self._replace(covariance=self.covariance + np.outer(doubt, doubt))


class Instruments:
    """Orthonormal instruments that serve each of `delays`, on rows that they all can use."""

    def __init__(self, steps: Steps, delays: Sequence[int]) -> None:
        self.steps, count, before = steps, len(steps.names), steps.logs.rows_before
        rows = steps.rows(max(delays))
        rows = rows[1:][(np.diff(rows) == 1) & (before[rows[1:]] >= 2)]
        lags = sorted({delay + more for delay in delays for more in (0, 1) if delay + more > 2})
        least = 1 + 3 * count + len(lags) * len(steps.names[steps.commands])
        room = (len(rows) // _ROWS_FOR_AN_INSTRUMENT - least) // count
        self.suffice = room >= 0
        if not self.suffice:
            return
        self.rows = rows = stretches(rows, max(_MOST_CELLS // (least + 4 * count), 8192), 256)
        # Whether each row is followed, at each lag, by the row that came so much later.
        self.pairs = [rows[lag:] - rows[:-lag] == lag for lag in _LAGS]
        breaks = np.diff(rows, prepend=rows[0]) != 1
        self.blocks = np.flatnonzero(breaks | (np.arange(len(rows)) % _BLOCK == 0))
        # Each instrument is a column's mean over `length` rows, the last one `lag` rows back.
        every = slice(None)
        self._layout = [(every, 2, 1), *((steps.commands, lag, 1) for lag in lags)]
        self._layout += [(every, lag, length) for lag, length in _MEANS[:room]]
        self._layout += [(every, 1, 1), (every, 0, 1)]
        parts = [_means(steps, rows, *entry) for entry in self._layout]
        columns = np.vstack([np.ones(len(rows)), *parts]).T
        kept, factor = _independent(columns.T @ columns)
        self._kept, self._mixing = kept, solve_triangular(factor, np.eye(len(kept)))
        self.basis = columns[:, kept] @ self._mixing
        recent = kept - (columns.shape[1] - 2 * count)
        self.past, inputs = (recent < 0).sum(), recent % count >= steps.n
        overlaps = self.lagged(self.basis) * np.array([1, 2, 2])[:, None, None]
        # By whether there are gusts: the instruments in terms of `basis`, and their overlaps, for
        # someone who saw the logged states and for someone who saw the true ones.
        self.views = {}
        for gusts in (False, True):
            valid = inputs | (recent < (0 if gusts else count))
            views = np.eye(len(kept))[:, valid], np.linalg.qr(factor[:, valid])[0]
            self.views[gusts] = [(view, view.T @ overlaps @ view) for view in views]

    def touched_by(self, column: int, lag: int) -> Array:
        """What each of `basis` gains where a column is greater by 1, `lag` rows back."""
        numbers = np.arange(len(self.steps.names))
        shares = [
            (numbers[part] == column) * (last <= lag < last + length) / length
            for part, last, length in self._layout
        ]
        return np.concatenate([[0.0], *shares])[self._kept] @ self._mixing

    def lagged(self, values: Array) -> Array:
        """Σₜ valuesₜᵀ valuesₜ₊ₕ, made symmetric, for h = 0, 1, 2."""
        products = [values.T @ values]
        for lag, pairs in zip(_LAGS, self.pairs, strict=True):
            apart = np.flatnonzero(~pairs)
            product = values[:-lag].T @ values[lag:] - values[apart].T @ values[apart + lag]
            products.append((product + product.T) / 2)
        return np.array(products)


class Equations:
    """The states' equations at one delay, as corrections to a first `guess` of their gains.

    With `neighbours`, each also has gains for the commands at those delays, after its own.
    """

    def __init__(
        self, instruments: Instruments, guess: Estimate, delay: int, neighbours: Sequence[int] = ()
    ) -> None:
        self.instruments, steps, rows = instruments, instruments.steps, instruments.rows
        self.delay, blocks = delay, []
        for some in (rows, rows - 1):
            known = steps.known(some, delay)
            errors = steps.following(some) - known @ guess.gains.T
            more = [steps.take(some - lag, steps.commands) for lag in neighbours]
            blocks.append(np.hstack([errors, known, *more]))
        self.scales = np.linalg.norm(blocks[0], axis=0) + 1e-300
        self.guess = np.pad(guess.gains, ((0, 0), (0, sum(part.shape[1] for part in more))))
        values = np.hstack(blocks) / np.tile(self.scales, 2)
        self.moments, past = instruments.basis.T @ values, instruments.past
        surprises = values - instruments.basis[:, :past] @ self.moments[:past]
        counts = np.maximum([len(rows) - past, *map(np.sum, instruments.pairs)], 1)
        self.autocovariances = instruments.lagged(surprises) / counts[:, None, None]
        sums = np.add.reduceat(values, instruments.blocks)
        self.drifts = sums.T @ sums / len(rows)

    def with_noisy_inputs(self) -> "Equations":
        """These equations where the logged inputs have white noise that never moved the plant.

        It is in the error and in the instruments of its row. Each input gets one more unknown, for
        the size of that product.
        """
        steps, other = self.instruments.steps, copy.copy(self)
        inputs, width = range(steps.n, len(steps.names)), len(self.scales)
        touched = np.array(
            [
                self.instruments.touched_by(k, back + self.delay * (k < steps.commands.stop))
                for back in (0, 1)
                for k in inputs
            ]
        ).T
        sizes = np.linalg.norm(touched[:, : len(inputs)], axis=0)
        places = np.repeat([width, 2 * width], len(inputs))
        other.moments = np.insert(
            self.moments, places, touched / np.tile(sizes + 1e-300, 2), axis=1
        )
        other.autocovariances = np.insert(
            np.insert(self.autocovariances, places, 0, 1), places, 0, 2
        )
        other.drifts = np.insert(np.insert(self.drifts, places, 0, 0), places, 0, 1)
        other.scales = np.append(self.scales, np.ones(len(inputs)))
        other.guess = np.pad(self.guess, ((0, 0), (0, len(inputs))))
        return other

    def solve(self, state: int, persistence: float | None = None) -> Solution:
        """One state's gains. A `persistence` allows for gusts, with that φ."""
        instruments, n = self.instruments, len(self.guess)
        picked = np.eye(len(self.scales))[:, [state, *range(n, len(self.scales))]]
        picked = np.vstack([picked, -(persistence or 0.0) * picked])
        moments, autocovariances = self.moments @ picked, picked.T @ self.autocovariances @ picked
        drifts = picked.T @ self.drifts @ picked * (1 + 2 * np.sqrt(2 / len(instruments.blocks)))
        floor = 2 / np.sqrt(len(instruments.rows))
        best, other = (
            _minimise(view.T @ moments, overlaps, autocovariances, drifts, floor)
            for view, overlaps in instruments.views[persistence is not None]
        )
        if other.misfit < best.misfit - CLEAR / 2:
            best, other = other, best
        if other.misfit < best.misfit + CLEAR:
            best = best.allowing_for(other)
        units = self.scales[state] / self.scales[n:]
        unused = 0 if persistence is None else n  # instruments, which count at their mean
        return Solution(
            gains=self.guess[state] + best.gains * units,
            covariance=best.covariance * np.outer(units, units),
            misfit=min(best.misfit, other.misfit) + unused,
            freedom=best.freedom + unused,
            persistence=persistence,
        )


def _minimise(
    moments: Array, overlaps: Array, autocovariances: Array, drifts: Array, floor: float
) -> Solution:
    """The gains of the first column on the others that have the least J.

    `moments` (instruments, columns) are the columns' products with the instruments. At lags 0 to 2,
    `overlaps` holds the instruments' own products and `autocovariances` those of what the past does
    not explain of the columns. S is the sum over the lags of the error's times the instruments'.

    Sensor noise has next to no power at low frequencies, which the autocovariances can tell only to
    within `floor` of their variance. `drifts`, from sums over many rows, may bound it more tightly.
    """
    error = np.eye(moments.shape[1])[0]  # as a combination of the columns
    for _ in range(3):
        own = autocovariances @ error @ error
        powers, axes = np.linalg.eigh(overlaps.T @ own / max(own[0], 1e-30))
        slowest = (own[0] + 2 * own[1:].sum()) / max(own[0], 1e-30)
        drift = max(drifts @ error @ error, 0) / max(own[0], 1e-30)
        lift = np.clip(drift - slowest, -floor, floor)
        root = (
            axes.T / np.sqrt(np.maximum(powers + lift, min(drift + 1e-4, floor)))[:, None]
        )  # of S⁻¹
        signal = (weighted := root @ moments).T @ weighted
        signal += np.diag(1e-13 * signal.diagonal() + 1e-30)
        # What chance alone adds to the signal; its largest multiple that fits is taken out.
        chance = autocovariances.T @ (overlaps * (root.T @ root)).sum(axis=(1, 2))
        ratio = 1 / max(eigh(chance, signal, eigvals_only=True, check_finite=False)[-1], 1e-30)
        net = signal - max(ratio - 1 / len(moments), 0) * (1 - 1e-6) * chance
        inverse = np.linalg.inv(net[1:, 1:])
        error = np.append(1.0, -inverse @ net[1:, 0])
    variance = max(autocovariances[0] @ error @ error, 1e-30)
    misfit, freedom = error @ signal @ error / variance, max(len(moments) - len(inverse), 1)
    covariance = variance * max(misfit / freedom, 1) * inverse @ signal[1:, 1:] @ inverse
    return Solution(-error[1:], covariance, misfit, freedom)


def _means(steps: Steps, rows: Array, part: slice, lag: int, length: int) -> Array:
    """Means (columns, rows) over `length` rows that end `lag` back, cut short at a run's start."""
    first = rows - steps.logs.rows_before[rows]
    last = np.maximum(rows - lag, first)
    if length == 1:
        return steps.take(last, part).T
    starts = np.maximum(last + 1 - length, first)
    pairs = zip(steps.columns[part], steps.centre[part], strict=True)
    totals = (np.append(0.0, np.cumsum(column - centre)) for column, centre in pairs)
    return np.array([(total[last + 1] - total[starts]) / (last + 1 - starts) for total in totals])


def _independent(products: Array) -> tuple[Array, Array]:
    """The columns that those before them do not explain, and their upper Cholesky factor."""
    factor = np.zeros_like(products)
    for k in range(len(products)):
        left = products[k, k:] - factor[:k, k] @ factor[:k, k:]
        if left[0] > _DEPENDENT * products[k, k]:
            factor[k, k:] = left / np.sqrt(left[0])
    kept = np.flatnonzero(factor.diagonal())
    return kept, factor[kept][:, kept]
