"""Safe sets and steps of a plant whose angles go round.

Each angle is kept within π of a centre, chosen so that the seam lies outside its bounds. A set is
then read as it would be on a line.
"""

import math
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.polytope import Polytope
from hitl_gym.geometry.safe_set import SafeSet, as_safe_set
from hitl_gym.plants.base import Plant
from hitl_gym.plants.margin import Margin
from hitl_gym.support.angles import TURN, wrap_one
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined

_WHOLE_TURN = TURN - 0.01  # so that ±3.14 is one
_PROBES = 1024


def on_circle(safe_set: Any, plant: Plant, what: str = "safe_set") -> SafeSet:
    """`as_safe_set`, without the bounds on an angle that span a whole turn."""
    region: Any = as_safe_set(safe_set, plant.states, what)
    if not plant.angles:
        return region
    members = region.members
    opened = [_opened(one, plant, what) if one.convex else one for one in members]
    if all(new is old for new, old in zip(opened, members, strict=True)):
        return region
    return as_safe_set(reduce(and_, opened), plant.states, what)


def _opened(region: SafeSet, plant: Plant, what: str) -> SafeSet:
    box, (normals, offsets) = region.bounding_box(), region.halfspaces()
    whole = plant.periodic & (box.high - box.low >= _WHOLE_TURN)
    dropped = normals[:, whole].any(axis=1)
    if not dropped.any():
        return region
    slanted = normals[np.count_nonzero(normals, axis=1) > 1].any(axis=0)
    for k in np.flatnonzero(whole & (slanted | (np.isinf(box.low) != np.isinf(box.high)))):
        raise ValueError(
            f"{what} limits the angle {plant.states[k]} but lets it range from {box.low[k]:g} to "
            f"{box.high[k]:g}, which means nothing on a circle; give it two bounds less than 2π "
            "apart, in radians, or none"
        )
    if isinstance(region, Box):
        opened = Box(np.where(whole, -np.inf, box.low), np.where(whole, np.inf, box.high))
        return opened.over(plant.states, what)
    return Polytope(normals[~dropped], offsets[~dropped]).over(plant.states, what)


def bound_centres(region: SafeSet, plant: Plant) -> Array:
    """A centre (n,) for each angle that has bounds: 0 if they lie within ±π. The others are NaN."""
    found = np.full(plant.n_states, np.nan)
    if plant.angles:
        box = region.bounding_box()
        for k in np.flatnonzero(plant.periodic & (box.high - box.low < _WHOLE_TURN)):
            low, high = box.low[k], box.high[k]
            found[k] = 0.0 if -math.pi < low and high < math.pi else (low + high) / 2
    return found


def centres(safe_set: SafeSet, plant: Plant) -> Array:
    """The centre (n,) of each angle in an environment with this safe set. Other states' are NaN.

    A margin that is not periodic, such as 0.5 − |θ − π|, gets the turn that holds most of its set.
    """
    found = bound_centres(safe_set, plant)
    free = np.flatnonzero(plant.periodic & np.isnan(found))
    found[free] = 0.0
    if safe_set.convex or not len(free):
        return found
    rng, margin = np.random.default_rng(0), Margin.of(safe_set, waits=False)
    states = safe_set.bounding_box().scatter(_PROBES)
    states[:, free] = rng.uniform(-math.pi, math.pi, (_PROBES, len(free)))
    for k in free:
        most = 0.0
        for centre in (0.0, math.pi, -math.pi):
            tried = np.where(np.arange(plant.n_states) == k, centre, found)
            if (safe := np.count_nonzero(margin.at(plant.wrap(states, tried)) >= 0)) > most:
                most, found[k] = 1.02 * safe, centre
    return found


@inlined
def wrap_step(centres: Array, start: Array, path: Array) -> None:
    """Move a step's `start` and `path` by the whole turns that bring its end to its centre."""
    last = len(path) - 1
    for r in range(len(centres)):
        centre = centres[r]
        if math.isnan(centre):
            continue
        for i in range(start.shape[1]):
            end = path[last, r, i]
            if abs(end - centre) > math.pi:
                turns = end - wrap_one(end, centre)
                start[r, i] -= turns
                for substep in range(len(path)):
                    path[substep, r, i] -= turns


@inlined
def wrap_states(centres: Array, states: Array, out: Array) -> None:
    """Copy `states` (n, batch) to `out`, with each row that has a centre wrapped about it."""
    for r in range(len(centres)):
        centre = centres[r]
        for i in range(states.shape[1]):
            out[r, i] = states[r, i] if math.isnan(centre) else wrap_one(states[r, i], centre)
