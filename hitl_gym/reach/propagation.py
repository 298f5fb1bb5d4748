"""The reachability paper's sets: a human model pushed through the plant, with no calibration."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import as_box
from hitl_gym.geometry.polytope import SafeSet
from hitl_gym.humans.base import Human, seat_occupants
from hitl_gym.humans.mixture import MixtureHuman
from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.mixtures.reduction import reduce_mixture
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.reach.regions import Region
from hitl_gym.reach.rollout import Outlook, Rollouts
from hitl_gym.reach.tube import Tube
from hitl_gym.reach.worst_case import output_indices
from hitl_gym.support.checks import Array, as_array, as_count, as_probability
from hitl_gym.support.limits import MAX_COMPONENTS, MAX_HORIZON
from hitl_gym.support.status import Status

_SAMPLES = 4096
_LONGEST_PAST = 64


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
        laws.append(reduce_mixture(chapman_kolmogorov(plant, laws[-1], law), components))
    return laws[1:]


def propagate(
    plant: Plant,
    human: Human,
    x: ArrayLike,
    t: float = 0.0,
    horizon: int = 10,
    *,
    outputs: Sequence[str] | None = None,
    confidence: float = 0.95,
    past_inputs: ArrayLike | None = None,
    components: int = 4,
    seed: int = 0,
) -> Tube:
    """Where `human` takes `plant` from the state `x` at time `t`, with no other input.

    Each step's set has the mass `confidence` under the model. That holds for real people only as
    far as the model does; `fit_predictor` gives sets that are calibrated on them. The paper's
    models on a linear plant go by `chapman_kolmogorov`, and anything else by sampled paths. The
    tube's risk is always counted over sampled paths.
    """
    state, time = as_array(x, "x", (plant.n_states,)), float(as_array(t, "t", ()))
    horizon = as_count(horizon, "horizon", 1, MAX_HORIZON)
    components = as_count(components, "components", 1, MAX_COMPONENTS)
    confidence, shown = as_probability(confidence, "confidence"), output_indices(plant, outputs)
    names = [plant.states[index] for index in shown]
    past = as_array([] if past_inputs is None else past_inputs, "past_inputs")
    if past.size and past.shape[1:] != (plant.n_human,) and (past.ndim, plant.n_human) != (1, 1):
        raise ValueError(f"past_inputs must have shape (any, {plant.n_human}); got {past.shape}")
    origin = Batch(plant, 1)
    occupants = seat_occupants(origin, human, None)

    @cache
    def paths() -> Array:
        origin.state[:, 0], origin.keys[0] = state, as_count(seed, "seed", 0)
        recent = past[-_LONGEST_PAST:]
        for step, executed in enumerate(recent):  # the human takes these for its own
            origin.steps[0] = step
            occupants[0].stage()
            origin.human_choice[:, 0] = origin.human_input[:, 0] = executed
        origin.steps[0], origin.time[0] = len(recent), time
        origin.epoch[0] = time - len(recent) * plant.dt
        anywhere = as_box(None, "anywhere", plant.n_states)
        return Rollouts(Outlook(origin, occupants, anywhere, horizon), _SAMPLES).sample(0)[
            ..., shown
        ]

    if not isinstance(human, MixtureHuman):
        return sampled_tube(paths(), names, confidence)
    if human.method == "censored" or not isinstance(plant, LinearPlant):
        return sampled_tube(paths(), names, confidence, human.predict(state, time, past).status)
    beliefs = [human.predict(state, time + step * plant.dt) for step in range(horizon)]
    laws = state_laws(plant, state, [belief.mixture for belief in beliefs], components)

    def region(step: int) -> Region:
        law = laws[step - 1].marginal(shown)
        return Region(law.weights, law.means, law.covariances, confidence)

    return Tube(
        horizon,
        region,
        lambda safe_set: _share_leaving(paths(), safe_set),
        outputs=names,
        confidence=confidence,
        status=max(belief.status for belief in beliefs),
    )


def sampled_tube(
    paths: Array, outputs: Sequence[str], confidence: float, status: Status = Status.OK
) -> Tube:
    """Ellipsoids that each hold `confidence` of `paths` (samples, 1 + horizon, outputs)."""

    def region(step: int) -> Region:
        from scipy.special import chdtr

        points = paths[:, step]
        offsets = points - points.mean(axis=0)
        # Left singular vectors are the points in coordinates where their covariance is 1/N.
        whitened, sizes, _ = np.linalg.svd(offsets / (offsets.std(axis=0) + 1e-300), False)
        wide = sizes > 1e-7 * sizes[0]
        radius = np.quantile(len(points) * (whitened[:, wide] ** 2).sum(axis=1), confidence)
        mass = float(np.clip(chdtr(max(1, wide.sum()), radius), 1e-9, 1 - 1e-15))
        return Region([1.0], [points.mean(axis=0)], [offsets.T @ offsets / len(points)], mass)

    return Tube(
        paths.shape[1] - 1,
        region,
        lambda safe_set: _share_leaving(paths, safe_set),
        outputs=outputs,
        confidence=confidence,
        status=status,
    )


def _share_leaving(paths: Array, safe_set: SafeSet) -> float:
    return float(1 - safe_set.contains(paths[:, 1:]).all(axis=1).mean())
