"""From a linear problem to a model and a polytope in which the machine can keep that model."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import Faces, stacked
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.between_samples import between_samples
from hitl_gym.safety.delay import predicted
from hitl_gym.safety.invariant import invariant_polytope
from hitl_gym.safety.linear_model import LinearModel, on_points
from hitl_gym.safety.linear_system import LinearSystem
from hitl_gym.safety.problem import Problem
from hitl_gym.safety.status import NoGuaranteeError
from hitl_gym.safety.unsteered import assumed_ranges, reverting, unsteered_states, within
from hitl_gym.support.checks import Array

_TOLERANCE = 0.004  # of a half-width, which a face may give up to stay safe between samples
_STRENGTHS = (0.1, 0.5, 2.0, np.inf)  # for `reverting`


class Proof(NamedTuple):
    """The machine can keep the state of `predicted(model, delay)` within `faces`."""

    model: LinearModel
    frame: Box  # gives the states their sizes
    faces: Faces
    aimed: Array  # the faces that leave room for one step of inputs that the machine does not see
    ranges: Box | None  # assumed of the states that nobody steers


def prove(problem: Problem) -> Proof:
    """Assume as little as will do. Raises `NoGuaranteeError` with the first attempt's reason."""
    refusals = []
    for model, frame, ranges in _attempts(problem):
        system = LinearSystem.of(predicted(model, problem.plant.delay), frame, problem.human_first)
        faces, aimed = [(np.zeros((0, len(model.step))), np.zeros(0))], []
        try:
            for part in system.parts():
                found, is_aimed = invariant_polytope(part)
                faces.append(part.in_plant_units(found))
                aimed += [is_aimed] * len(found[1])
        except NoGuaranteeError as refusal:
            refusals.append(refusal)
        else:
            return Proof(model, frame, stacked(*faces), np.array(aimed, np.bool_), ranges)
    raise refusals[0]


def _attempts(problem: Problem) -> Iterator[tuple[LinearModel, Box, Box | None]]:
    plant, frame = cast(LinearPlant, problem.plant), problem.region
    sampled = LinearModel.of(plant, problem.safe_set.halfspaces())

    def continuous(model: LinearModel) -> LinearModel:
        if plant.rates is None:
            return model
        return between_samples(model, on_points(plant.rates, plant), plant.dt, frame, _TOLERANCE)

    def as_known(model: LinearModel) -> LinearModel:
        return model.with_unknown_human() if plant.delay and not problem.sees_pending else model

    yield as_known(continuous(sampled)), frame, None
    unsteered = unsteered_states(plant, sampled.safe[0])
    for ranges in assumed_ranges(plant, problem.known_bounds, unsteered):
        model = continuous(within(sampled, ranges))
        for strength in _STRENGTHS:
            yield as_known(reverting(model, ranges, strength)), frame, ranges
