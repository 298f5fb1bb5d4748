"""The reachability paper's analysis (15-26): how far each component stays from the limits.

Distances are squared Mahalanobis distances that keep their sign: a negative one means that the
mean itself is past the limit. Arrays over faces are (components, 2, inputs), lower limit first.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from hitl_gym.geometry.box import Box
from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.reach.commands import as_state
from hitl_gym.support.checks import Array


def limit_distances(inputs: Mixture, limits: Box) -> Array:
    """β (15-16): (limit − μ̂)²/σ̂² for each component of a predicted input, and each face."""
    gaps = np.stack([inputs.means - limits.low, limits.high - inputs.means], axis=1)
    return gaps * np.abs(gaps) / inputs.covariances.diagonal(0, 1, 2)[:, None]


def conditional_distance(gap: ArrayLike, elapsed: ArrayLike, correlation: ArrayLike) -> Array:
    """(18): β = (gap − ρ·elapsed)²/(1 − ρ²), from a component of the joint model.

    `gap` is (u_max − μᵘ)/σᵘ and `elapsed` is (t − μᵗ)/σᵗ.
    """
    margin = np.subtract(gap, np.multiply(correlation, elapsed))
    return margin * np.abs(margin) / (1 - np.square(correlation))


def least_distance(gap: ArrayLike, elapsed: ArrayLike) -> Array:
    """(19): the least |β| over all correlations, max(0, gap² − elapsed²)."""
    return np.maximum(0.0, np.square(gap) - np.square(elapsed))


def guaranteed_distance(alpha: float, elapsed: ArrayLike) -> Array:
    """(20-22): what the constraint gap² ≥ α promises, |β| ≥ max(0, α − elapsed²)."""
    return least_distance(np.sqrt(alpha), elapsed)


def reach_distances(plant: LinearPlant, x: ArrayLike, state: Mixture) -> Array:
    """ψ (23-26): from each component of the next state to each face of the worst-case set.

    With fewer inputs than states, both lie in one flat, and the distance is taken within it.
    """
    plant.refuse_delay("ψ", "count its reach with worst_case_sets and propagate")
    if np.linalg.matrix_rank(plant.B_human) < plant.n_human:
        raise ValueError(
            "ψ needs the columns of B_human to be independent; merge those that are not"
        )
    normals = np.linalg.pinv(plant.B_human)
    return limit_distances(
        state.affine(normals, -normals @ plant.A @ as_state(x, plant)), plant.human_limits
    )


def confidence_of(distance: ArrayLike, inputs: int) -> Array:
    """The mass of the largest ellipsoid of a component that stays within this distance."""
    return stats.chi2.cdf(distance, inputs)


def mass_outside(law: Mixture, box: Box) -> float:
    """The mass of a mixture outside a box."""
    inside = [
        stats.multivariate_normal(mean, covariance, seed=0).cdf(box.high, lower_limit=box.low)
        for mean, covariance in zip(law.means, law.covariances, strict=True)
    ]
    return float(1 - law.weights @ inside)
