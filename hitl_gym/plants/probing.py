"""What a plant's equations show when they are tried at many points."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from hitl_gym.plants.integrator import at_points
from hitl_gym.support.angles import TURN, wrap
from hitl_gym.support.checks import Array

if TYPE_CHECKING:
    from hitl_gym.plants.base import Plant

_FEW, _MANY = 64, 256
_NUDGE = 1e-6
_ALIKE = 1e-5  # of a state's motion, so that π may be written as 3.1415927


def is_affine(plant: Plant, function: Any, inputs: int) -> bool:
    """Whether its `function` of the state and so many vectors of `inputs` is affine in those.

    It must be written so, and be linear between pairs of inputs, of every size, at many states.
    """
    from hitl_gym.plants.jit.affinity import is_written_affine

    if not is_written_affine(function, [0, *[1] * inputs]):
        return False
    rng = np.random.default_rng(0)
    x, *within = _points(plant, _MANY)
    # Half of the inputs pass their limits, as a sum of two may, or a game's.
    ends = [
        [
            u * np.where(rng.random((_MANY, 1)) < 0.5, 1.0, 10 ** rng.uniform(-3, 3, u.shape))
            for u in us
        ]
        for us in (within, map(rng.permutation, within))
    ]
    share = rng.random((_MANY, 1))
    between = [a + share * (b - a) for a, b in zip(*ends, strict=True)]
    first, last, middle = (_equations(plant, [x, *inputs]) for inputs in (*ends, between))
    defined = np.asarray(np.isfinite([first, last, middle]).all(axis=2))
    if not defined.any() or (defined != defined[0]).any():
        return False
    first, last, middle, share = (a[defined[0]] for a in (first, last, middle, share))
    size = np.abs(first) + np.abs(last)
    allowed = 1e-10 * size + 1e-14 * size.max(axis=1, keepdims=True)
    return bool((np.abs(first + share * (last - first) - middle) <= allowed).all())


def warn_if_swapped(plant: Plant) -> None:
    """Point out a rate that moves as a next state does, or the reverse. A few plants truly do."""
    x, human, *others = _points(plant, _FEW, 1.0)
    nudges, n = _NUDGE * np.eye(plant.n_states + plant.n_human), plant.n_states
    here = _equations(plant, [x, human, *others])
    rises = [_equations(plant, [x + k[:n], human + k[n:], *others]) - here for k in nudges]
    slopes = np.median(np.nan_to_num(rises), axis=1) / _NUDGE
    own = slopes.diagonal()
    if (
        plant.continuous
        and (np.abs(own - 0.9) < 0.2).all()
        and (n > 1 or np.abs(slopes[n:]).max() < 0.5)
    ):
        warnings.warn(
            "each state's rate is about the state itself, so all of them run away; if the function "
            "gives the next state, pass it as step=",
            stacklevel=4,
        )
    if not plant.continuous and (own <= 0).all() and slopes[:n].any():
        warnings.warn(
            "no state carries over from one step to the next; if the function gives the rates of "
            "change, pass it as rate=",
            stacklevel=4,
        )


def check_angles(plant: Plant) -> None:
    """Refuse an angle if a whole turn of it changes the motion."""
    x, *inputs = _points(plant, _FEW, 3.0)
    motion = _motion(plant, x, inputs)
    for name in plant.angles:
        unit = np.eye(plant.n_states)[plant.states.index(name)]
        if changed := _unlike(plant, motion, _motion(plant, x + TURN * unit, inputs)):
            in_degrees = not _unlike(plant, motion, _motion(plant, x + 360 * unit, inputs))
            raise ValueError(
                f"{name} is stated to be an angle, but adding 2π to it changes how {changed} "
                + (
                    "moves. The equations take it in degrees; write them in radians"
                    if in_degrees
                    else "moves. Let it enter the equations only through periodic functions such "
                    "as sin and cos, or leave it out of angles= and pose="
                )
            )


def check_pose(plant: Plant) -> None:
    """Refuse a pose if the undisturbed motion, seen from the body, depends on it."""
    x, *inputs = _points(plant, _FEW, 3.0)
    inputs[2] = np.zeros_like(inputs[2])  # a wind may blow from a fixed quarter
    east, north, heading = map(plant.states.index, plant.pose)

    def from_the_body(x: Array) -> Array:
        motion = _motion(plant, x, inputs)
        ahead = (motion[:, east] + 1j * motion[:, north]) * np.exp(-1j * x[:, heading])
        motion[:, east], motion[:, north] = ahead.real, ahead.imag
        return motion

    motion = from_the_body(x)
    for name, column in zip(plant.pose, (east, north, heading), strict=True):
        moved = x.copy()
        moved[:, column] = x[::-1, column]
        if changed := _unlike(plant, motion, from_the_body(moved)):
            raise ValueError(
                f"pose={plant.pose} says that the motion is the same wherever the plant is and "
                f"whichever way it points, but {name} changes how {changed} moves. The heading "
                "must turn from the first axis toward the second, and speeds and inputs must be "
                "in the body's frame; otherwise give angles= alone"
            )


def shares_channels(plant: Plant) -> bool:
    """Whether the machine's input is added to the human's."""
    if plant.n_human != plant.n_machine:
        return False
    x, human, machine, disturbance = _points(plant, _FEW)
    apart = _equations(plant, [x, human, machine, disturbance])
    summed = _equations(plant, [x, human + machine, 0 * machine, disturbance])
    return np.allclose(apart, summed, rtol=1e-9, atol=1e-12, equal_nan=True)


def _points(plant: Plant, count: int, farthest: float = np.inf) -> list[Array]:
    """States in the plant's range and inputs within their limits, the same on every call.

    Along an open side they go at most about `farthest`.
    """
    rng, points = np.random.default_rng(1), []
    limits = (plant.human_limits, plant.machine_limits, plant.disturbance_limits)
    states = plant.state_range if plant.state_range.bounded else plant.state_limits
    for box in (states, *limits):
        spread, rest = rng.permuted(box.scatter(count), axis=0), box.clip(np.zeros(box.dimension))
        far = ~np.isfinite(box.half_widths) & (np.abs(spread - rest) > farthest)
        points.append(np.where(far, rest + np.fmod(spread - rest, farthest), spread))
    return points


def _equations(plant: Plant, points: list[Array]) -> Array:
    """ẋ, or x⁺ before it is clipped, (k, n). It is NaN where the user's function raises."""
    if plant.linear is not None:
        return np.hstack(points) @ plant.model.matrix.T
    with suppress(ValueError):
        return at_points(plant.model, points, None)[0]
    values = np.full(points[0].shape, np.nan)
    for k, point in enumerate(zip(*points, strict=True)):
        with suppress(ValueError):
            values[k] = at_points(plant.model, point, None)[0]
    return values


def _motion(plant: Plant, x: Array, inputs: list[Array]) -> Array:
    """ẋ, or x⁺ − x. A step may wrap its angles itself."""
    values = _equations(plant, [x, *inputs])
    if plant.continuous and plant.linear is None:
        return values
    return np.where(plant.periodic, wrap(values - x), values - x)


def _unlike(plant: Plant, first: Array, second: Array) -> str | None:
    """The first state that moves differently in two motions (k, n), where both are defined."""
    defined = np.isfinite(first + second).all(axis=1)
    first, second = first[defined], second[defined]
    allowed = _ALIKE * np.abs(first).max(axis=0, initial=0.0) + 1e-9 * np.abs(first).max(
        initial=1.0
    )
    differing = np.flatnonzero((np.abs(first - second) > allowed).any(axis=0))
    return plant.states[differing[0]] if len(differing) else None
