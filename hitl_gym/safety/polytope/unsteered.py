"""States that move by themselves and that no input of the machine reaches, such as a lead car's."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import support
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.linear_model import LinearModel, linked
from hitl_gym.safety.polytope.system import linear_plant
from hitl_gym.safety.problem import SafetyProblem
from hitl_gym.support.checks import Array

_WIDENING = 0.25  # of a logged range's width on each side, for what the logs did not show


def unsteered_states(plant: LinearPlant, normals: Array) -> Array:
    """Which states (n,) are such, and bear on faces with these normals."""
    links = plant.A != 0
    steered = linked(links.T, plant.B_machine.any(axis=1))
    moving = (plant.model.matrix != np.eye(*plant.model.matrix.shape)).any(axis=1)
    return moving & ~steered & linked(links, normals.any(axis=0))


def unsteered_notes(problem: SafetyProblem, ranges: Box | None) -> tuple[str, ...]:
    """A sentence on each such state, with the range that a filter assumed of it."""
    plant, notes = linear_plant(problem), []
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
        known = states & np.isfinite(high - low) & (low < high)
        known &= ~linked((plant.A != 0).T, ~known)  # what moves such a state needs a range too
        if known.any():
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


def wandering(model: LinearModel, ranges: Box) -> LinearModel:
    """A model in which each state with a range changes by a disturbance of its own.

    That covers whatever the state truly does within the ranges, resting against a stop too.
    """
    n, known = len(model.step), np.isfinite(ranges.half_widths)
    box = Box(np.where(known, ranges.low, -1.0), np.where(known, ranges.high, 1.0))
    rows = model.step[known] - np.eye(*model.step.shape)[known]
    by_state, by_human, _, by_other, change = model.split(rows)
    change = change + by_state @ box.center + by_human @ model.human.center
    spread = np.abs(by_state) @ box.half_widths + np.abs(by_human) @ model.human.half_widths
    spread += np.abs(by_other).sum(axis=1)
    low, high = np.minimum(change - spread, 0.0), np.maximum(change + spread, 0.0)
    step = model.step.copy()
    step[known] = np.eye(*step.shape)[known]
    step[known, -1] = (low + high) / 2
    return replace(model, step=step).with_disturbances(np.eye(n)[:, known] * (high - low) / 2)


def strides(model: LinearModel, ranges: Box) -> Array:
    """How far each state with a range can fall and rise in one step of a `wandering` model."""
    *_, by_other, change = model.split(model.step[np.isfinite(ranges.half_widths)])
    return np.abs(by_other).sum(axis=1) + np.array([-change, change])


def jumping(model: LinearModel, ranges: Box, steps: int) -> LinearModel:
    """From a `wandering` model, one in which those states jump anywhere within their ranges.

    The ranges are wider by `steps` strides. This model has an invariant set where the other, whose
    states can drift for ever, has none.
    """
    known, (fall, rise) = np.isfinite(ranges.half_widths), steps * strides(model, ranges)
    box, step = Box(ranges.low[known] - fall, ranges.high[known] + rise), model.step.copy()
    step[known] = 0.0
    step[known, -1] = box.center
    return replace(model, step=step).with_disturbances(
        np.eye(len(step))[:, known] * box.half_widths
    )
