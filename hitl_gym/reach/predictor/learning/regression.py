"""The logs' windows, as the regressions and the error models take them."""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.logs.trials import Logs
from hitl_gym.reach.predictor.baseline import (
    Baseline,
    HeldInputModel,
    Queries,
    outcomes_of,
    queries_at,
    roll_out_held,
)
from hitl_gym.reach.predictor.distribution import Regression
from hitl_gym.reach.predictor.features import (
    fit_features,
    history_edges,
    in_patterns,
    spread_of,
    whitened,
)
from hitl_gym.support.checks import Array

_MOST_EXAMPLES, _MOST_NUMBERS = 100_000, 4_000_000
_TESTS = 2000
_RIDGE = 1e-5
_THINNEST = 1e-3  # a flat set keeps this share of its outputs' errors as thickness


class Examples(NamedTuple):
    signals: Array  # (examples, signals) of float32
    # (horizon, examples, 2, outputs) of float32: whitened errors of the baseline and the regression
    errors: Array
    sources: Array  # (examples,): equal where a window was drawn again in the same pattern


Split = tuple[Examples, Examples]  # to learn from, and to test on


class Windows:
    """`rows` start the windows. `regress` and `split` take any part of them."""

    def __init__(
        self,
        logs: Logs,
        rows: Array,
        horizon: int,
        outputs: Array,
        context: Array,
        rng: np.random.Generator,
    ) -> None:
        self.plant, self.rng = logs.plant, rng
        edges = history_edges(logs.rows_before[rows], horizon, self.plant.delay)
        queries = queries_at(logs, rows, edges[-1], horizon, context)
        starts = logs.t[logs.rows_after >= horizon]
        self.features = fit_features(
            queries, edges, np.array([starts.min(), starts.max(), self.plant.dt])
        )
        self.columns = whitened(self.features, queries)[0]
        self.blocks = np.searchsorted(edges, queries.known, "right") - 1
        limits = self.plant.human_limits
        inputs = np.array([limits.low, limits.high, logs.inputs.mean(axis=0)])
        self.held_model = HeldInputModel(
            self.plant.model, outputs, inputs, True, self.plant.delay, edges
        )
        outcomes = outcomes_of(logs, rows, horizon, outputs)
        self.shape = outcomes.shape[1:]
        wanted = np.hstack([outcomes.reshape(len(rows), -1), logs.inputs[rows]])
        if self.plant.linear is None:
            moved = (outcomes - queries.state[outputs].T[:, :, None]).reshape(len(rows), -1)
            missed = (wanted - self._baseline(queries))[:, : moved.shape[1]]
            followed = bool((missed.std(axis=0) <= 2 * moved.std(axis=0)).all())
            self.held_model = self.held_model._replace(followed=followed)
        # What is left to predict, in each pattern up to the first that knows all of the baseline.
        last = min(int(np.searchsorted(edges, max(self.plant.delay, 1))), len(edges) - 1)
        patterns = (in_patterns(queries, edges, blocks) for blocks in range(last + 1))
        self.targets = np.array([wanted - self._baseline(each) for each in patterns])
        self.least_spread = 1e-5 * spread_of(logs.states[:, outputs].T)[:, None]
        self.least_spread += 1e-14 * np.abs(outcomes).max(axis=(0, 2))[:, None]
        self._draw_examples(queries)

    def _baseline(self, queries: Queries) -> Array:
        d, horizon = self.shape
        baseline = Baseline.empty(self.plant, horizon, d, len(queries.known))
        roll_out_held(self.held_model, queries, baseline)
        return np.hstack([baseline.outputs.T.reshape(-1, d * horizon), baseline.held.T])

    def _targets_of(self, blocks: int, windows: Array) -> Array:
        return self.targets[min(blocks, len(self.targets) - 1), windows]

    def _draw_examples(self, queries: Queries) -> None:
        """Windows in random patterns. The starts of trials are few, so are drawn more often."""
        edges, rng = self.features.edges, self.rng
        count = min(
            6 * len(self.blocks), _MOST_EXAMPLES, max(_MOST_NUMBERS // math.prod(self.shape), 5000)
        )
        chances = 1 + 4 / (1 + queries.known)
        self.drawn = rng.choice(len(chances), count, p=chances / chances.sum())
        blocks = self.blocks[self.drawn]
        blocks = np.where(rng.random(count) < 0.35, rng.integers(blocks + 1), blocks)
        sides = (rng.random(count) < 0.12) + 2 * (
            rng.random(count) < 0.3 * bool(len(queries.context))
        )
        self.patterns = blocks + len(edges) * sides
        chosen = Queries._make(
            field.take(self.drawn, axis=-1)
            for field in queries._replace(machine=queries.machine[:1])
        )
        self.signals = whitened(self.features, in_patterns(chosen, edges, self.patterns))[1]

    def regress(self, part: Array) -> Regression:
        (d, horizon), edges, width = self.shape, len(self.features.edges), self.columns.shape[1]
        shown = np.insert(self.features.shown[:, : width - 1], 0, 1.0, axis=1) > 0
        coefficients = np.zeros((len(shown), width, self.targets.shape[2]))
        roots = np.zeros((len(shown), d, d, horizon))
        for blocks in range(edges):
            used = np.flatnonzero(part & (self.blocks >= min(blocks, self.blocks[part].max())))
            used = used[:: 1 + len(used) // 15_000]
            columns, targets = self.columns[used], self._targets_of(blocks, used)
            gram, moments = columns.T @ columns / len(used), columns.T @ targets / len(used)
            for pattern in range(blocks, len(shown), edges):
                kept = self._telling_directions(gram, shown[pattern], blocks)
                # A direction that only a few windows move in must not be trusted far.
                ridge = (_RIDGE + 1 / len(used)) * np.eye(kept.shape[1])
                ridge[0, 0] = 0.0
                coefficients[pattern] = kept @ np.linalg.solve(
                    kept.T @ gram @ kept + ridge, kept.T @ moments
                )
                errors = (targets - columns @ coefficients[pattern])[:, : d * horizon].reshape(
                    -1, d, horizon
                )
                covariances = np.einsum("wik,wjk->kij", errors, errors) / len(used)
                thickness = (
                    _THINNEST**2 * np.einsum("kii->ki", covariances) + self.least_spread.T**2
                )
                covariances += thickness[:, :, None] * np.eye(d)
                roots[pattern] = np.linalg.cholesky(covariances).transpose(1, 2, 0)
        return Regression(coefficients, roots)

    def _telling_directions(self, gram: Array, shown: Array, blocks: int) -> Array:
        """The columns to regress on, less the directions of the state that the past inputs fix.

        A machine moves those by itself, and its push must not be read as the person's.
        """
        n, axes = self.plant.n_states, np.eye(len(gram))
        state, lags = slice(1, 1 + n), slice(1 + n, 1 + n + blocks * self.plant.n_human)
        directions = axes[:, state]
        if blocks and self.plant.linear is not None:
            explained = gram[state, lags] @ np.linalg.pinv(gram[lags, lags], 1e-8, hermitian=True)
            left, vectors = np.linalg.eigh(gram[state, state] - explained @ gram[lags, state])
            directions = directions @ vectors[:, left > 0.003]
        return np.hstack([axes[:, :1], directions, axes[:, 1 + n :][:, shown[1 + n :]]])

    def split(self, part: Array, regression: Regression) -> Split:
        seen, unseen = np.flatnonzero(part[self.drawn]), np.flatnonzero(~part[self.drawn])
        return self._examples(seen, *regression), self._examples(unseen[:_TESTS], *regression)

    def _examples(self, chosen: Array, coefficients: Array, roots: Array) -> Examples:
        d, horizon = self.shape
        errors = np.empty((horizon, len(chosen), 2, d), np.float32)
        for pattern in np.unique(self.patterns[chosen]):
            places = np.flatnonzero(self.patterns[chosen] == pattern)
            windows = self.drawn[chosen[places]]
            held = self._targets_of(pattern % len(self.features.edges), windows)
            both = np.stack([held, held - self.columns[windows] @ coefficients[pattern]], axis=1)
            both = both[:, :, : d * horizon].reshape(-1, 2, d, horizon)
            # Noise as thick as a flat set keeps the network from spending itself on the flat.
            thickness = np.hypot(
                _THINNEST * np.linalg.norm(roots[pattern], axis=1), self.least_spread
            )
            both += thickness * self.rng.standard_normal((len(places), 1, d, 1))
            whiten = np.linalg.inv(roots[pattern].transpose(2, 1, 0))
            white = both.reshape(-1, d, horizon).transpose(2, 0, 1).copy() @ whiten
            errors[:, places] = white.reshape(horizon, -1, 2, d).clip(-1e3, 1e3)
        sources = self.drawn * len(roots) + self.patterns
        return Examples(self.signals[chosen], errors, sources[chosen])
