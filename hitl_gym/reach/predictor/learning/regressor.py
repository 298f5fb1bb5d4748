"""A user's regressor as an `ErrorModel`: one Gaussian about its prediction."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hitl_gym.reach.predictor.distribution import LOG_SPREADS
from hitl_gym.reach.predictor.learning.regression import Examples, Split
from hitl_gym.support.checks import Array, as_array
from hitl_gym.support.kernels import Stage

_LEAST_SPREAD = np.exp(LOG_SPREADS[0])


@dataclass(frozen=True)
class RegressorErrors:
    """e = mean + spread·r, where the regressor gives the mean and the spread, and `whiteners`
    (steps, outputs, outputs) take r to unit noise."""

    regressor: Any
    whiteners: Array

    def bind(self, signals: Array, first: int, shapes: Array) -> Stage:
        return partial(self._write, signals, first, shapes)

    def _write(self, signals: Array, first: int, shapes: Array) -> None:
        signals, (steps, d, _) = signals[first : first + len(shapes)], self.whiteners.shape
        mean, spread = _predict(self.regressor, signals, d)[:, :, :steps]
        whiteners = self.whiteners / spread[:, :, None]
        sharpness, (o, j) = np.einsum("skoo->sko", whiteners), np.tril_indices(d, -1)
        slopes = -whiteners[..., o, j] / sharpness[..., o]
        shapes[: len(signals), 1:] = np.dstack([mean, -np.log(sharpness), slopes]).mT[:, :, None]
        shapes[:, 0], shapes[:, 0, 1] = -np.inf, 0.0  # component 0 is tied to the baseline

    def shortened(self, steps: int) -> "RegressorErrors":
        return replace(self, whiteners=self.whiteners[:steps])

    def to_arrays(self) -> dict[str, Array]:
        raise ValueError(
            f"a predictor with your own {type(self.regressor).__name__} cannot be saved, since the "
            "file holds no code; fit it again with the same seed, or fit without regressor="
        )


def fit_regressors(
    regressor: Any, splits: Sequence[Split], tick: Callable[[], object]
) -> list[RegressorErrors]:
    """A copy for each split. The covariance of r is that on the examples that each had not seen."""
    fitted, residuals = [copy.deepcopy(regressor) for _ in splits], []
    for each, (seen, unseen) in zip(fitted, splits, strict=True):
        distinct = np.unique(seen.sources, return_index=True)[1]
        targets = _errors(seen)[distinct].reshape(len(distinct), -1)
        each.fit(seen.signals[distinct].astype(float), targets)
        if len(unseen.signals):
            wanted = _errors(unseen)
            mean, spread = _predict(each, unseen.signals, wanted.shape[2], wanted[0].size)
            residuals.append((wanted - mean) / spread)
        tick()
    r = np.concatenate(residuals)
    covariances = np.einsum("wki,wkj->kij", r, r) / len(r)
    covariances += (1e-6 * covariances + 1e-300) * np.eye(r.shape[2])
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances))
    return [RegressorErrors(each, whiteners) for each in fitted]


def _errors(examples: Examples) -> Array:
    """The regression's, (examples, horizon, outputs)."""
    return examples.errors[:, :, 1].swapaxes(0, 1).astype(float)


def _predict(regressor: Any, signals: Array, outputs: int, width: int | None = None) -> Array:
    """The mean and the spread, (2, rows, horizon, outputs). `width` is that of the targets."""
    answer, rows = regressor.predict(signals.astype(float)), len(signals)
    parts = answer if isinstance(answer, tuple) else (answer, np.ones(np.shape(answer)))
    both = as_array(parts, "the regressor's prediction")
    if width is not None and (both.shape[:2], both.size) != ((2, rows), 2 * rows * width):
        raise ValueError(
            f"the regressor's predict must return {(rows, width)}, as wide as the y that "
            f"it was fitted to, or a tuple of such means and spreads; got {both.shape[1:]}"
        )
    if (both[1] < 0).any():
        raise ValueError("the regressor predicted a negative spread; give standard deviations")
    both[1] = np.maximum(both[1], _LEAST_SPREAD)
    return both.reshape(2, rows, -1, outputs)
