"""A tube: one set of outputs for each step of a horizon, and the chance of leaving a safe set."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box, Limits
from hitl_gym.geometry.safe_set import SafeSet, as_safe_set
from hitl_gym.geometry.zonotope import Zonotope
from hitl_gym.plants.base import Plant
from hitl_gym.plants.black_box import BlackBoxPlant
from hitl_gym.plants.circle import centres, on_circle
from hitl_gym.plants.exits.line import Lines
from hitl_gym.plants.margin import Margin
from hitl_gym.reach.regions import FLAT, Region, axis_scales
from hitl_gym.support.checks import Array, as_array, as_count, by_name
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.status import Status


class Tube(Immutable):
    """Where the `outputs` will be 1 to `horizon` steps ahead.

    With `covers="path"`, `confidence` is the chance that the whole path stays in the tube. With
    `"step"`, it is the chance for each step by itself. `region(k)` builds the set of step k when
    it is first asked for, and `risk` is given a checked safe set of the outputs. The outputs at
    `angles` are periodic.
    """

    def __init__(
        self,
        horizon: int,
        region: Callable[[int], Region],
        risk: Callable[[SafeSet], float],
        outputs: Sequence[str],
        confidence: float,
        covers: str = "step",
        status: Status = Status.OK,
        angles: Sequence[int] = (),
    ) -> None:
        self.horizon, self.outputs, self._angles = horizon, list(outputs), tuple(angles)
        self.confidence, self.covers, self.status = confidence, covers, status
        self._region, self._risk = region, risk
        self._built: dict[int, Region] = {}

    def at(self, step: int) -> Region:
        """The set of the outputs `step` steps ahead, from 1 to the horizon."""
        if as_count(step, "step") > self.horizon:
            raise ValueError(f"step must be from 1 to the horizon, {self.horizon}; got {step}")
        if step not in self._built:
            self._built[step] = self._region(int(step))
        return self._built[step]

    def contains(self, path: ArrayLike) -> Any:
        """Whether each path (..., horizon, outputs) stays in the tube: a bool for one path."""
        paths = as_array(by_name(path, self.outputs, "path"), "path")
        shape = (self.horizon, len(self.outputs))
        if paths.shape[-2:] != shape:
            raise ValueError(
                f"path must have shape {shape}: the outputs {self.outputs}, from step 1 on; got "
                f"{paths.shape}"
            )
        steps = [self.at(k + 1).contains(paths[..., k, :]) for k in range(self.horizon)]
        inside = np.all(steps, axis=0)
        return inside if inside.ndim else bool(inside)

    def risk(self, safe_set: SafeSet | Limits) -> float:
        """The chance that the outputs are outside a safe set at some step of the horizon."""
        name = f"the safe set of the outputs {self.outputs}"
        if safe_set is None:  # as limits it would mean anywhere, and so a risk of 0
            raise ValueError(f"{name} must be a Box, a Polytope or a SafeSet; got None")
        if self._angles:
            safe_set = on_circle(safe_set, _space(tuple(self.outputs), self._angles), name)
        return float(self._risk(as_safe_set(safe_set, self.outputs, name)))

    def __repr__(self) -> str:
        return (
            f"Tube({self.outputs}, {self.horizon} steps, {100 * self.confidence:g}% by "
            f"{self.covers}, {self.status.name})"
        )


@lru_cache(64)
def _space(outputs: tuple[str, ...], angles: tuple[int, ...]) -> Plant:
    """The outputs as the states of a plant, which is how `circle` takes them."""
    unused = ["".join(outputs) + "_input"]
    return BlackBoxPlant(states=outputs, inputs=unused, dt=1, angles=[outputs[k] for k in angles])


def angles_among(plant: Plant, outputs: Array) -> tuple[int, ...]:
    """Where the plant's angles are among the states at `outputs`."""
    return tuple(np.flatnonzero(plant.periodic[outputs]).tolist())


def unwrapped(paths: Array, angles: Sequence[int]) -> Array:
    """`paths` (..., steps, outputs), whose angles are made to run on from the first step's."""
    for k in angles:
        paths[..., k] = np.unwrap(paths[..., k])
    return paths


def on_branch(y: Array, safe_set: SafeSet, outputs: Sequence[str], angles: Sequence[int]) -> Array:
    """Points (..., outputs) with their angles on the turn where `safe_set` is read."""
    if not angles:
        return y
    space = _space(tuple(outputs), tuple(angles))
    return space.wrap(y, centres(safe_set, space))


def sampled_tube(
    paths: Array,
    outputs: Sequence[str],
    confidence: float,
    covers: str = "step",
    status: Status = Status.OK,
    within: Sequence[Zonotope | Box] = (),
    overlapping: bool = False,
    angles: Sequence[int] = (),
) -> Tube:
    """Ellipsoids that hold `confidence` of new paths like `paths` (samples, horizon, outputs).

    Paths that are `overlapping` excerpts of one log have too few extremes, so their ellipsoids are
    never smaller than a Gaussian's. The outputs at `angles` must be `unwrapped`.
    """
    count, horizon, _ = paths.shape
    place = min(int(np.ceil(confidence * (count + 1))), count) - 1

    @cache
    def fitted(k: int) -> tuple[Array, Array, int, Array]:
        return _fit_ellipsoid(paths[:, k].T)

    @cache
    def furthest() -> Array:
        return np.max([fitted(k)[3] for k in range(horizon)], axis=0)

    def region(step: int) -> Region:
        from scipy.special import chdtri

        mean, covariance, rank, distances = fitted(step - 1)
        reach = np.partition(furthest() if covers == "path" else distances, place)[place]
        stretch = max(reach / chdtri(max(rank, 1), 1 - confidence), float(overlapping))
        gaussian = ([1.0], [mean], [stretch * covariance])
        return Region(*gaussian, confidence, within, names=outputs, angles=angles)

    return Tube(
        horizon,
        region,
        lambda safe_set: leaving(
            on_branch(paths, safe_set, outputs, angles), safe_set, angles
        ).mean(),
        outputs=outputs,
        confidence=confidence,
        covers=covers,
        status=status,
        angles=angles,
    )


def leaving(paths: Array, safe_set: SafeSet, angles: Sequence[int]) -> Array:
    """Which of the `paths` (samples, horizon, outputs) are outside at some step.

    So is one that has gone through an obstacle since the step before.
    """
    left = Margin.of(safe_set).along(paths.transpose(1, 2, 0)) < 0
    if not safe_set.convex:
        lines = Lines.of(safe_set, np.isin(range(paths.shape[2]), angles))
        for k in range(1, paths.shape[1]):
            left[~left] = lines.least(paths[~left, k - 1], paths[~left, k]) < 0
    return left


def _fit_ellipsoid(points: Array) -> tuple[Array, Array, int, Array]:
    """The mean, covariance and rank of (d, samples), and each one's distance from the others."""
    count, mean = points.shape[1], points.mean(axis=1)
    offsets = points - mean[:, None]
    covariance = offsets @ offsets.T / count
    scale = axis_scales(covariance, mean)
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    wide = variances > FLAT**2
    white = (axes[:, wide] / np.sqrt(variances[wide])).T / scale @ offsets
    own = np.einsum("dp,dp->p", white, white)
    # A point pulls the ellipsoid toward itself, and a new one will not have (Sherman-Morrison).
    return mean, covariance, int(wide.sum()), count * own / np.maximum(count - 1 - own, 1.0)
