"""States that move by themselves and that no input of the machine reaches, such as a lead car's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import support
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.linear_model import LinearModel, linked
from hitl_gym.safety.problem import Problem
from hitl_gym.support.checks import Array

_WIDENING = 0.25  # of a logged range's width on each side, for what the logs did not show


def unsteered_states(plant: LinearPlant, normals: Array) -> Array:
    """Which states (n,) are such, and bear on faces with these normals."""
    links = plant.A != 0
    steered = linked(links.T, plant.B_machine.any(axis=1))
    moving = (plant.model.matrix != np.eye(*plant.model.matrix.shape)).any(axis=1)
    return moving & ~steered & linked(links, normals.any(axis=0))


def unsteered_notes(problem: Problem, ranges: Box | None) -> tuple[str, ...]:
    """A sentence on each such state, with the range that a filter assumed of it."""
    plant, notes = cast(LinearPlant, problem.plant), []
    for k in np.flatnonzero(unsteered_states(plant, problem.safe_set.halfspaces()[0])):
        if ranges is None or np.isinf(ranges.half_widths[k]):
            outcome = "no range had to be assumed for it"
        else:
            outcome = f"it is assumed to stay from {ranges.low[k]:.4g} to {ranges.high[k]:.4g}"
        notes.append(f"The machine cannot steer {plant.states[k]}; {outcome}.")
    return tuple(notes)


def assumed_ranges(plant: LinearPlant, bounds: Box, states: Array) -> Iterator[Box]:
    """Ranges to assume for those of `states` that have one, widest first; infinite for the others.

    One comes from the plant's `state_range` or its stops. Only a widening is cut to `bounds`, the
    box about the safe set, since a bound that the state is known to cross cannot be assumed.
    """
    logged, stops = plant.state_range, plant.state_limits
    widenings = (_WIDENING, 0.0) if np.isfinite(logged.half_widths[states]).any() else (0.0,)
    for widening in widenings:
        extra = 2 * widening * np.nan_to_num(logged.half_widths, posinf=0.0)
        low = np.maximum(np.clip(bounds.low, logged.low - extra, logged.low), stops.low)
        high = np.minimum(np.clip(bounds.high, logged.high, logged.high + extra), stops.high)
        if (known := states & np.isfinite(high - low) & (low < high)).any():
            yield Box(np.where(known, low, -np.inf), np.where(known, high, np.inf))


def within(model: LinearModel, ranges: Box) -> LinearModel:
    """`model`, assuming `ranges`, and without the faces that they already satisfy."""
    assumed, (H, h) = ranges.halfspaces(), model.safe
    free = ~np.isfinite(ranges.half_widths)
    kept = np.array(
        [
            normal[free].any() or support(assumed, normal) > offset + 1e-9 * abs(offset)
            for normal, offset in zip(H, h, strict=True)
        ],
        dtype=bool,
    )
    return replace(model, safe=(H[kept], h[kept]), assumed=assumed)


def reverting(model: LinearModel, ranges: Box, strength: float) -> LinearModel:
    """A model in which each state with a range is stable, and can do all that it truly can there.

    With c ± r its range and δ its true change, s⁺ = s + δ is s − ε(s − c) plus a disturbance
    δ + ε(s − c). A stable model has an invariant set where a drifting one has none. `strength` is
    εr over δ's half-width: more makes the model's state wilder, and keeps it nearer to its range.
    """
    n, known = len(model.step), np.isfinite(ranges.half_widths)
    centre = np.where(known, ranges.low, 0.0) / 2 + np.where(known, ranges.high, 0.0) / 2
    radius = np.where(known, ranges.half_widths, 0.0)
    step, gains = model.step.copy(), []
    for state in np.flatnonzero(known):
        by_state, by_human, _, by_other, change = model.split(model.step[state].copy())
        by_state[state] -= 1.0
        if by_state[~known].any():
            continue
        change = change + by_state @ centre + by_human @ model.human.center
        spread = np.abs(by_state) @ radius + np.abs(by_human) @ model.human.half_widths
        spread += np.abs(by_other).sum()
        low, high = min(change - spread, 0.0), max(change + spread, 0.0)  # a stop may cut it to 0
        rate = min(strength * (high - low) / 2 / radius[state], 1.0)
        step[state] = 0.0
        step[state, [state, -1]] = 1.0 - rate, rate * centre[state] + (low + high) / 2
        gains.append(np.eye(n)[state] * ((high - low) / 2 + rate * radius[state]))
    return replace(model, step=step).with_disturbances(np.reshape(gains, (-1, n)).T)
