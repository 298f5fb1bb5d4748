"""The law of a linear plant's state, pushed on as a Gaussian mixture."""

from collections.abc import Sequence

import numpy as np

from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.mixtures.reduction import reduce_mixture
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.reach.disturbances import Disturbances
from hitl_gym.support.checks import Array


def chapman_kolmogorov(plant: LinearPlant, state: Mixture, inputs: Mixture) -> Mixture:
    """(6): the law of Ax + Bu for independent x and u. It has a component for each pair."""
    drifted, pushed = state.affine(plant.A), inputs.affine(plant.B_human)
    n = plant.n_states
    return Mixture.unchecked(
        np.outer(drifted.weights, pushed.weights).ravel(),
        (drifted.means[:, None] + pushed.means).reshape(-1, n),
        (drifted.covariances[:, None] + pushed.covariances).reshape(-1, n, n),
    )


def state_laws(
    plant: LinearPlant, x: Array, inputs: Sequence[Mixture], components: int = 4
) -> list[Mixture]:
    """The law of the state after each of `inputs`, reduced to `components` at every step."""
    laws = [Mixture([1.0], [x], np.zeros((1, len(x), len(x))))]
    for law in inputs:
        # Reducing the input's law first keeps the pairs few, and merging is cubic in their number.
        pushed = chapman_kolmogorov(plant, laws[-1], reduce_mixture(law, components))
        laws.append(reduce_mixture(pushed, components))
    return laws[1:]


def disturbed_laws(pushes: Disturbances, horizon: int, outputs: Array) -> tuple[Array, Array]:
    """The mean and the covariance of what the disturbances add to the outputs by each step."""
    plant, d = pushes.plant.require("linear", "a mixture's law", "sample paths"), len(outputs)
    means, covariances = np.zeros((horizon, d)), np.zeros((horizon, d, d))
    effects = np.zeros((plant.n_states, len(pushes.starts)))
    for k in range(horizon if plant.n_disturbances else 0):
        effects = plant.A @ effects + plant.B_disturbance @ pushes.at(k)
        means[k], covariances[k] = effects[outputs].mean(axis=1), np.cov(effects[outputs])
    return means, covariances
