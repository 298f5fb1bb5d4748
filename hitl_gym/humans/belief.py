"""A belief over who is there: which of several hypotheses explains the human's inputs.

The hypotheses may be levels of reasoning, goals, or anything else that predicts an input.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array, as_array, as_count, as_positive
from hitl_gym.support.elementary import clamp, exp
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage
from hitl_gym.support.labels import unlabel
from hitl_gym.support.limits import MAX_HYPOTHESES
from hitl_gym.support.normal import normal_cdf

Predict = Callable[[Batch, Array], Stage]
"""Binds the stage that fills (hypotheses, inputs, batch) with each one's input at `batch.state`."""

_LEAST = 1e-200  # no hypothesis with a prior is ever ruled out beyond recall


class Belief(Immutable):
    """Bayes' rule over hypotheses, from the inputs that were executed.

    Under a hypothesis the input is what `predict` gives, plus Gaussian noise of deviation `noise`
    (a number, or one for each input), held to the human's limits. With `temperature` in place of
    `noise` the belief is the game paper's softmax of −∫‖u − prediction‖dt / temperature.

    The human draws a hypothesis from `prior` at the start, again every `dwell` steps if that is
    given, and at any step with chance `switching`. As one of a scenario's observers, this keeps
    the batch's array `name`, (hypotheses, batch), at the belief about the coming input.
    """

    def __init__(
        self,
        predict: Predict,
        prior: ArrayLike,
        noise: ArrayLike | None = None,
        *,
        temperature: float | None = None,
        dwell: int | None = None,
        switching: float = 0.0,
        name: str | None = "belief",
    ) -> None:
        self.predict, self.name = predict, name
        self.prior = as_distribution(prior, "prior")
        if (noise is None) == (temperature is None):
            raise ValueError("give one of noise= and temperature=")
        noise, self._labels = unlabel(noise, "noise")
        self.noise = as_array(1.0 if noise is None else noise, "noise")
        if (self.noise <= 0).any():
            raise ValueError(f"noise must be positive; got {noise!r}")
        self.temperature = None if temperature is None else as_positive(temperature, "temperature")
        self.dwell = 0 if dwell is None else as_count(dwell, "dwell")
        self.switching = as_positive(switching, "switching", or_zero=True)
        if self.switching > 1:
            raise ValueError(f"switching is a chance for each step, at most 1; got {switching}")

    def __call__(self, batch: Batch) -> Stage:
        return self.bind(batch)[2]

    def bind(self, batch: Batch) -> tuple[Array, Array, Stage]:
        """The belief, the predictions, and the stage that updates both after a reset or a step."""
        plant, count = batch.plant, len(self.prior)
        if self.noise.shape not in ((), (plant.n_human,)):
            raise ValueError(f"noise must be one number or {plant.n_human}; got {self.noise}")
        belief, predicted = batch.memory(count, self.name), batch.memory((count, plant.n_human))
        limits = plant.human_limits
        noise = self._labels.arrange(np.full(plant.n_human, self.noise), plant.inputs)
        update = stage(
            _update,
            (self.prior.copy(), self.dwell, self.switching),
            (noise, limits.low.copy(), limits.high.copy()),
            0.0 if self.temperature is None else plant.dt / self.temperature,
            (predicted, batch.human_input, batch.steps),
            (np.zeros((count + 2, batch.size)), belief),
        )
        return belief, predicted, in_order(update, self.predict(batch, predicted))


def as_distribution(weights: ArrayLike, name: str, size: int | None = None) -> Array:
    """`weights`, scaled to sum to one."""
    array = as_array(weights, name, (size,))
    as_count(len(array), f"the length of {name}", 0, MAX_HYPOTHESES)
    if (array < 0).any() or array.sum() <= 0:
        raise ValueError(f"{name} must be weights of zero or more, not all zero; got {weights!r}")
    return array / array.sum()


@inlined
def _score(u: Array, mean: Array, noise: tuple[float, float, float], term: Array) -> None:
    """The log-likelihood of a Gaussian held to limits, less what does not depend on its mean."""
    (deviation, low, high), limited = noise, False
    for i in range(len(u)):
        z = clamp((u[i] - mean[i]) / deviation, -1e100, 1e100)
        term[i] = -0.5 * z * z
        limited |= (u[i] <= low) | (u[i] >= high)
    for i in range(len(u) if limited else 0):
        if not low < u[i] < high:
            z = clamp((u[i] - mean[i]) / deviation, -1e100, 1e100) * (1.0 if u[i] <= low else -1.0)
            term[i] = math.log(normal_cdf(z)) if z > -30 else term[i] - math.log(-z * math.tau**0.5)


@kernel
def _update(
    drawing: tuple[Array, int, float],
    noise: tuple[Array, Array, Array],
    sharpness: float,
    seen: tuple[Array, Array, Array],
    out: tuple[Array, Array],
) -> None:
    (prior, dwell, switching), (deviation, low, high) = drawing, noise
    (predicted, executed, steps), (work, belief) = seen, out
    count, best, term = len(steps), work[len(prior)], work[len(prior) + 1]
    for i in range(count):
        best[i] = -math.inf
    for h in range(len(prior)):
        score = work[h]
        for i in range(count):
            score[i] = 0.0
        for r in range(len(executed)):
            u, mean = executed[r], predicted[h, r]
            if sharpness > 0.0:
                for i in range(count):
                    term[i] = (u[i] - clamp(mean[i], low[r], high[r])) ** 2
            else:
                _score(u, mean, (deviation[r], low[r], high[r]), term)
            for i in range(count):
                score[i] += term[i]
        for i in range(count if sharpness > 0.0 else 0):
            score[i] = -sharpness * math.sqrt(score[i])
        for i in range(count if prior[h] > 0.0 else 0):
            best[i] = max(best[i], score[i])
    total = term
    for i in range(count):
        total[i] = 0.0
    for h in range(len(prior)):
        score, held, least = work[h], belief[h], _LEAST * prior[h]
        for i in range(count):
            score[i] = max(held[i], least) * exp(clamp(score[i] - best[i], -600.0, 0.0))
        for i in range(count):
            total[i] += score[i]
    for h in range(len(prior)):
        score, held, drawn = work[h], belief[h], switching * prior[h]
        for i in range(count):
            held[i] = (1.0 - switching) * score[i] / total[i] + drawn
    for i in range(count):
        if steps[i] == 0 or (dwell > 0 and steps[i] % dwell == 0):
            for h in range(len(prior)):
                belief[h, i] = prior[h]
