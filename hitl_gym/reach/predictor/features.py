"""What a predictor reads from a moment: the state, blocks of past inputs, the time and context.

A *pattern* of missing data is which of those are known. Each has its own regression and its own
calibration, so a set holds whether the caller gives no history, a little or all of it.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.integrator import LARGEST_STATE
from hitl_gym.reach.predictor.baseline import Queries
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp, log
from hitl_gym.support.kernels import kernel

_EDGES = (0, 1, 2, 3, 4, 6, 10, 18, 32, 64, 128)
_SINGLE_LAGS = 4
_COLLINEAR = 1e-3  # a column's news is scaled up at most this much
MARGIN = 0.25  # of a column's logged range: how far past it still counts as near the logs
_FLAGS = 4


class Features(NamedTuple):
    """Columns are the state, each block's mean input, the time and the context, whitened."""

    edges: Array  # block b is the mean of the inputs from edges[b] + 1 to edges[b + 1] steps ago
    center: Array  # (columns,)
    matrix: Array  # (columns, rows): to the whitened columns, then to changes of the input
    shown: Array  # (patterns, rows): 1 where the pattern knows the row
    ranges: Array  # (2, rows): past these, a moment is far from the logs
    times: Array  # the first and last logged time of a window, and the time step

    @property
    def n_signals(self) -> int:
        return self.matrix.shape[1] + 1 + _FLAGS


def history_edges(known: Array, horizon: int, delay: int) -> Array:
    """Blocks that reach about as far back as the horizon, if half of the windows have that much."""
    longest = max(1, min(max(32, 1.5 * horizon, 2 * delay), np.median(known)))
    return np.array([edge for edge in _EDGES if edge <= longest], np.int64)


def fit_features(queries: Queries, edges: Array, times: Array) -> Features:
    """Whiten each kind of column by itself.

    The state often follows from the past inputs, but no longer once a machine acts. Whitening the
    two together would make every such moment look far from the logs.
    """
    n, (_, m, _), blocks = len(queries.state), queries.past.shape, len(edges) - 1
    lags = np.vstack([queries.past[edges[b] : edges[b + 1]].mean(axis=0) for b in range(blocks)])
    full = queries.known >= min(edges[-1], queries.known.max())
    kinds = [queries.state, lags[:, full], queries.time, *queries.context[:, None]]
    center = np.concatenate([kind.mean(axis=1) for kind in kinds])
    matrix, first = np.zeros((len(center), len(center) + len(lags) - m)), 0
    for kind in kinds:
        block = slice(first, first := first + len(kind))
        spread = spread_of(kind)
        scaled = (kind - center[block, None]) / spread[:, None]
        correlation = scaled @ scaled.T / kind.shape[1] + _COLLINEAR**2 * np.eye(len(kind))
        np.fill_diagonal(correlation, 1 + _COLLINEAR**2)
        matrix[block, block] = (np.linalg.inv(np.linalg.cholesky(correlation)) / spread).T
    changes = np.hstack([-np.tile(np.eye(m), (blocks - 1, 1)), np.eye(len(lags) - m)])
    spread = np.maximum(
        spread_of(changes @ kinds[1]), _COLLINEAR * np.tile(spread_of(lags[:m]), blocks - 1)
    )
    matrix[n : n + len(lags), len(center) :] = 2 * changes.T / spread

    needs = np.repeat(np.arange(1, blocks + 1), m)
    needs = np.concatenate([np.zeros(n), needs, np.zeros(1 + len(queries.context)), needs[m:]])
    shown = np.tile(needs <= np.arange(blocks + 1)[:, None], (2 + 2 * bool(len(kinds) - 3), 1, 1))
    shown[1::2, :, n + len(lags)] = False
    shown[2:, :, n + len(lags) + 1 : len(center)] = False
    raw = np.vstack([queries.state, lags, queries.time, queries.context]).T
    rows = (
        (raw - center) @ matrix * (needs < np.searchsorted(edges, queries.known, "right")[:, None])
    )
    low, high = np.minimum(rows.min(axis=0), -2.0), np.maximum(rows.max(axis=0), 2.0)
    ranges = np.array([low - MARGIN * (high - low), high + MARGIN * (high - low)])
    return Features(edges, center, matrix, shown.reshape(-1, len(needs)) * 1.0, ranges, times)


def spread_of(rows: Array) -> Array:
    """The standard deviation of each row; a tiny one for a row that is constant."""
    size = np.abs(rows).max(axis=1)
    return np.maximum(rows.std(axis=1), 1e-9 * np.where(size > 0, size, 1.0))


def in_patterns(queries: Queries, edges: Array, patterns: Array | int) -> Queries:
    """`queries` with all that their patterns do not know left out."""
    sides, blocks = np.divmod(patterns, len(edges))
    return queries._replace(
        known=np.minimum(queries.known, edges[blocks]),
        time=np.where(sides % 2, np.nan, queries.time),
        context=np.where(sides // 2, np.nan, queries.context),
    )


class FeatureBatch(NamedTuple):
    """What `extract_features` reads from each of a batch of moments."""

    rows: Array  # (batch, rows): the whitened columns, held to their ranges
    beyond: Array  # (batch, rows): what that holding took off
    signals: Array  # (batch, signals) of float32: the network's input
    # (3, batch) of int64: the pattern; whether the time is outside the logs; and whether the
    # history is short because the trial has only just begun
    flags: Array

    @classmethod
    def empty(cls, features: Features, size: int) -> "FeatureBatch":
        rows, beyond = (np.empty((size, features.matrix.shape[1])) for _ in range(2))
        signals = np.empty((size, features.n_signals), np.float32)
        return cls(rows, beyond, signals, np.empty((3, size), np.int64))


def whitened(features: Features, queries: Queries) -> tuple[Array, Array]:
    """1 and the whitened columns (batch, 1 + columns), and the network's signals."""
    out = FeatureBatch.empty(features, len(queries.known))
    extract_features(features, queries, out)
    return np.insert(out.rows[:, : len(features.center)], 0, 1.0, axis=1), out.signals


@kernel
def extract_features(features: Features, queries: Queries, out: FeatureBatch) -> None:
    """Read every moment."""
    edges, times, flags = features.edges, features.times, out.flags
    n, m, columns = len(queries.state), queries.past.shape[1], len(features.center)
    for i in range(len(queries.known)):
        rows, beyond, signals = out.rows[i], out.beyond[i], out.signals[i]
        raw = beyond  # as scratch
        for c in range(columns):
            raw[c] = features.center[c]
        for r in range(n):
            raw[r] = queries.state[r, i]
        blocks = 0
        while blocks + 1 < len(edges) and edges[blocks + 1] <= queries.known[i]:
            for r in range(m):
                total = 0.0
                for lag in range(edges[blocks], edges[blocks + 1]):
                    total += queries.past[lag, r, i]
                raw[n + blocks * m + r] = total / (edges[blocks + 1] - edges[blocks])
            blocks += 1
        time, clock = queries.time[0, i], columns - len(queries.context) - 1
        timely = times[0] - times[2] <= time <= times[1] + times[2]
        if timely:
            raw[clock] = time
        blind = len(queries.context) > 0 and math.isnan(queries.context[0, i])
        for r in range(0 if blind else len(queries.context)):
            raw[clock + 1 + r] = queries.context[r, i]
        pattern = blocks + len(edges) * ((not timely) + 2 * blind)

        count = len(rows)
        for j in range(count):
            rows[j] = 0.0
        for c in range(columns):
            value = clamp(raw[c], -LARGEST_STATE, LARGEST_STATE) - features.center[c]
            for j in range(count):
                rows[j] += value * features.matrix[c, j]
        for j in range(count):
            value = rows[j] * features.shown[pattern, j]
            rows[j] = clamp(value, features.ranges[0, j], features.ranges[1, j])
            beyond[j] = value - rows[j]
        for j in range(count):  # asinh, so that a rare large value does not swamp the rest
            size = abs(rows[j])
            signals[j] = math.copysign(log(size + math.sqrt(size * size + 1.0)), rows[j])
        for j in range(n + _SINGLE_LAGS * m, clock):
            signals[j] = 0.0  # the older blocks do better as changes from the last input alone
        steps = max(time - times[0], 0.0) / times[2] if timely else 0.0
        signals[count] = 3.0 / (1.0 + 0.25 * steps) if timely else 0.0  # people start differently
        signals[count + 1] = 1.0 - blocks / (len(edges) - 1)
        signals[count + 2] = blocks == 0
        signals[count + 3] = not timely
        signals[count + 4] = blind
        flags[0, i], flags[1, i] = pattern, not (timely or math.isnan(time))
        flags[2, i] = timely and blocks + 1 < len(edges) and steps < edges[blocks + 1] - 0.5
