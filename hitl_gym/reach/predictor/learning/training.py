"""Training a `MixtureNetwork`, by Adam on the mixture's likelihood."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hitl_gym.reach.predictor.distribution import (
    COMPONENTS,
    HOLDING,
    LOG_SPREADS,
    count_parameters,
)
from hitl_gym.reach.predictor.learning.regression import Examples, Split
from hitl_gym.reach.predictor.mixture_network import MixtureNetwork
from hitl_gym.support.checks import Array
from hitl_gym.support.network import Adam

_CHECKPOINTS = (0, 30, 60, 125, 250, 500, 1000, 1600)
_WIDTH, _BATCH, _STEPS_A_BATCH = 64, 256, 4
_RATE, _DECAY, _DROPOUT = 1e-2, 0.2, 0.2
_LARGEST_PULL = 8.0  # of one example on the gradient, so that outliers do not throw the network


class Loss(NamedTuple):
    """What a network's outputs mean."""

    start: Array  # (parameters, components, knots): what it gives before any training
    likelihood: Callable[[Array, Array], tuple[Array, Array]]


def mixture_loss(horizon: int, outputs: int) -> Loss:
    """It begins with concentric components, whose sets are the regression's own ellipsoids."""
    start = np.zeros((count_parameters(outputs), COMPONENTS, len(interpolation(horizon))))
    start[0, 0] = -3.0
    start[1 + outputs : 1 + 2 * outputs] = np.linspace(-0.8, 0.3, COMPONENTS)[:, None]
    return Loss(start, likelihood)


def train_networks(
    seed: int, splits: Sequence[Split], tick: Callable[[], object], loss: Loss
) -> list[MixtureNetwork]:
    """One for each split. All take as many steps as did best on the examples that they had not
    seen, of which the last split has none."""
    *folds, (everything, _) = splits
    networks, steps = train_folds(seed, folds, tick, loss, _CHECKPOINTS[-1])
    final = Trainer(everything, seed, loss)
    final.train_to(steps)
    return [*networks, final.network()]


def train_folds(
    seed: int, folds: Sequence[Split], tick: Callable[[], object], loss: Loss, most: int
) -> tuple[list[MixtureNetwork], int]:
    """A network for each fold, after the number of steps, up to `most`, that did best."""
    trainers = [(Trainer(seen, seed, loss), unseen) for seen, unseen in folds]
    best, best_steps, networks = -np.inf, 0, []
    for index, steps in enumerate(steps for steps in _CHECKPOINTS if steps <= most):
        for trainer, _ in trainers:
            trainer.train_to(steps)
        score = float(np.mean([trainer.score(unseen) for trainer, unseen in trainers]))
        tick()
        if score > best:
            best, best_steps, networks = score, steps, [each.network() for each, _ in trainers]
        elif index >= 4 and _CHECKPOINTS[index - 1] > best_steps:
            break
    return networks, best_steps


def interpolation(horizon: int) -> Array:
    """Hat functions (knots, horizon), on knots that are closer together at the start."""
    count = min(horizon, 6 if horizon <= 20 else 8)
    knots = np.linspace(1, horizon**0.6, count) ** (1 / 0.6)
    return np.array([np.interp(np.arange(1, horizon + 1), knots, hat) for hat in np.eye(count)])


def likelihood(shapes: Array, errors: Array) -> tuple[Array, Array]:
    """The log likelihood (steps, batch), and the gradient of its negative in `shapes`.

    `shapes` is (parameters, components, steps, batch) and `errors` (2, outputs, steps, batch).
    """
    d = errors.shape[1]
    pairs = list(enumerate(zip(*np.tril_indices(d, -1), strict=True), 1 + 2 * d))
    offsets = errors[1, :, None] - shapes[1 : 1 + d]
    offsets[:, 0] = errors[0] - HOLDING * shapes[1 : 1 + d, 0]
    log_spreads = shapes[1 + d : 1 + 2 * d].clip(*LOG_SPREADS)
    noise, sharpness = offsets.copy(), np.exp(-log_spreads)
    for slope, (o, j) in pairs:
        noise[o] -= shapes[slope] * offsets[j]
    noise *= sharpness
    squares = noise * noise
    weights, normaliser = _softmax(shapes[0])
    shares, joint = _softmax(shapes[0] - (log_spreads + 0.5 * squares).sum(axis=0))

    gradient, pulls = np.empty_like(shapes), -shares * noise * sharpness
    gradient[0] = weights - shares
    gradient[1 : 1 + d] = pulls
    for slope, (o, j) in pairs:
        gradient[slope] = pulls[o] * offsets[j]
        gradient[1 + j] -= pulls[o] * shapes[slope]
    gradient[1 : 1 + d, 0] *= HOLDING
    narrowing = shares * (1 - squares)
    past_limit = (shapes[1 + d : 1 + 2 * d] - log_spreads) * narrowing < 0
    gradient[1 + d : 1 + 2 * d] = narrowing * ~past_limit
    return joint - normaliser, gradient


def _softmax(logits: Array) -> tuple[Array, Array]:
    """The shares along the first axis, and the log of the sum."""
    largest = logits.max(axis=0)
    terms = np.exp(np.maximum(logits - largest, -20))  # tinier ones end as slow subnormal numbers
    total = terms.sum(axis=0)
    return terms / total, largest + np.log(total)


class Trainer:
    """Two rectified layers with dropout. What it hands out is a running mean of its weights."""

    def __init__(self, examples: Examples, seed: int, loss: Loss) -> None:
        self._examples, self._rng = examples, np.random.default_rng(seed)
        self._basis = interpolation(len(examples.errors)).T.astype(np.float32)
        self._layout, self._likelihood = loss.start.shape, loss.likelihood
        sizes = [examples.signals.shape[1], _WIDTH, _WIDTH, loss.start.size]
        self._adam = adam = Adam(sizes, _DECAY, self._rng)
        adam.weights[-1] *= 0.02
        adam.weights[-1][0] = loss.start.ravel()
        for mean, layer in zip(adam.mean, adam.weights, strict=True):
            mean[:] = layer
        kept = self._rng.random((16 * _WIDTH, _BATCH)) > _DROPOUT
        self._masks = (kept / (1 - _DROPOUT)).astype(np.float32)

    def network(self) -> MixtureNetwork:
        basis = interpolation(len(self._basis))
        return MixtureNetwork._make([*(layer.copy() for layer in self._adam.mean), basis])

    def score(self, examples: Examples) -> float:
        """The mean log likelihood of other examples, at a few steps along the horizon."""
        steps = self._pick_steps(np.full(_STEPS_A_BATCH, 0.5))
        shapes = self._forward(self._adam.mean, examples.signals.T, steps, (1.0, 1.0))[-1]
        errors = examples.errors[steps].transpose(2, 3, 0, 1)
        # One wild window must not decide when to stop.
        return float(np.maximum(self._likelihood(shapes, errors)[0], -30 * errors.shape[1]).mean())

    def train_to(self, steps: int) -> None:
        while self._adam.steps < steps:
            self._find_gradient()
            self._adam.step(_RATE)

    def _find_gradient(self) -> None:
        signals, errors, _ = self._examples
        chosen = self._rng.integers(len(signals), size=_BATCH)
        steps = self._pick_steps(self._rng.random(_STEPS_A_BATCH))
        firsts = self._rng.integers(len(self._masks) - _WIDTH, size=2)
        masks = [self._masks[first : first + _WIDTH] for first in firsts]
        *inputs, shapes = self._forward(self._adam.weights, signals[chosen].T, steps, masks)
        wanted = errors.reshape(-1, *errors.shape[2:]).take(
            steps[:, None] * len(signals) + chosen, 0
        )
        pull = self._likelihood(shapes, wanted.transpose(2, 3, 0, 1).copy())[1]
        size = np.sqrt(np.einsum("pckb,pckb->kb", pull, pull))
        pull *= _LARGEST_PULL / np.maximum(size, _LARGEST_PULL) / size.size
        pull = (self._basis[steps].T @ pull).reshape(-1, _BATCH)
        for depth in (2, 1, 0):
            self._adam.gradient[depth][0] = pull.sum(axis=1)
            np.matmul(inputs[depth], pull.T, out=self._adam.gradient[depth][1:])
            if depth:
                pull = self._adam.weights[depth][1:] @ pull
                pull *= (inputs[depth] > 0) * np.float32(1 / (1 - _DROPOUT))

    def _forward(
        self,
        layers: list[Array],
        signals: Array,
        steps: Array,
        masks: list[Array] | tuple[float, ...],
    ) -> list[Array]:
        """The input of each layer, then the mixtures' parameters at `steps`."""
        values = [signals]
        for depth, layer in enumerate(layers):
            value = layer[1:].T @ values[-1]
            value += layer[0][:, None]
            if depth < len(masks):
                np.maximum(value, 0, out=value)
                value *= masks[depth]
            values.append(value)
        return [*values[:-1], self._basis[steps] @ values[-1].reshape(*self._layout, -1)]

    def _pick_steps(self, offsets: Array) -> Array:
        """One step from each stretch of the horizon. Late ones, whose sets are large, get more."""
        shares = (np.arange(len(offsets)) + offsets) / len(offsets)
        return (len(self._basis) * shares**0.75).astype(int).clip(max=len(self._basis) - 1)
