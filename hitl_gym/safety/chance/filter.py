"""Trade the worst case for a forecast of the human, within a budget of risk for the episode.

At each step the filter allows for all but a small tail of the human's next input, and takes that
tail's mass from the budget. The plant leaves the certified set only if some tail is hit, so under
the model the chance of that in an episode is at most the budget.
"""

from typing import NamedTuple

import numpy as np

from hitl_gym.humans.base import Human, Seat, take_seat
from hitl_gym.humans.misfit import bind_misfit
from hitl_gym.humans.modifiers import Modifier
from hitl_gym.plants.batch import Batch
from hitl_gym.safety.chance.tail_bound import Mixture, Scratch, relief, tail_scratch
from hitl_gym.safety.polytope.filter import PolytopeCertificate
from hitl_gym.safety.polytope.qp import ROOM, Program, fill_room, human_gain, overshoot, settle
from hitl_gym.safety.problem import INVALID, Certificate, Request
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage
from hitl_gym.support.limits import MAX_RISKY_INPUTS

SPENT_SHARE = 0.5
"""How much of the stated risk is spent. The rest is for a model that is a little wrong."""
FALSE_ALARM = 0.05
"""The chance, in an episode, that the filter stops trusting a model that is right."""


class _Budget(NamedTuple):
    left: Array  # (1, batch)
    fallback: Array  # (1, batch)
    evidence: Array  # row 0 is the evidence against the model
    steps: Array
    limit: int


class Chance:
    """`decide` answers the request. Call `observe` once after each reset and each step."""

    def __init__(
        self,
        certificate: Certificate,
        batch: Batch,
        request: Request,
        model: Human,
        risk: float,
        steps: int,
    ) -> None:
        plant = batch.plant
        inputs = as_count(plant.n_human, "with risk=, the human's inputs", 1, MAX_RISKY_INPUTS)
        trial = Batch(plant, 1)
        take_seat(model, Seat(trial, trial.human_choice, plant.human_limits), "model")
        if (forecast := model.forecast(batch)) is None:
            raise ValueError(
                f"risk= needs a human that can forecast its input, and a {type(model).__name__} "
                f"cannot; pass model=, such as one from fit_human{_hint(model, trial)}, or leave "
                "risk out"
            )
        misfit = bind_misfit(batch, forecast, FALSE_ALARM)
        self.fallback = batch.memory(1, dtype=np.bool_)
        budget = _Budget(batch.memory(1), self.fallback, misfit.memory, batch.steps, steps)
        review = stage(_review, budget, misfit.alarm, SPENT_SHARE * risk)
        self.observe: Stage = in_order(misfit.update, forecast.update, review)
        mixture = (forecast.weights, forecast.means, forecast.covariances)
        scratch = tail_scratch(plant.human_limits, len(forecast.weights))
        # With one input its interval says all. With more, each face has a quantile of its own.
        if (
            isinstance(certificate, PolytopeCertificate)
            and inputs > 1
            and not certificate.approaches
        ):
            program = certificate.program()
            self.decide = stage(_filter_by_faces, program, request, mixture, scratch, budget)
        else:
            narrow = stage(_narrow_limits, request, mixture, scratch, budget)
            self.decide = in_order(narrow, certificate.bind(request))


def _hint(model: Human, batch: Batch) -> str:
    """Where a model lies under modifiers. It is not this person's, so the user has to choose it."""
    path = ""
    while isinstance(model, Modifier):
        model, path = model.human, f"{path}.human"
        if model.forecast(batch) is not None:
            return f" or this human's own {path}, which leaves out the modifiers"
    return ""


@kernel
def _review(budget: _Budget, alarm: Array, amount: float) -> None:
    """An alarm ends the trust in the model, and a new episode restores that and the budget."""
    for i in range(len(budget.steps)):
        budget.fallback[0, i] |= alarm[0, i]
        if budget.steps[i] == 0:
            budget.left[0, i], budget.fallback[0, i] = amount, False


@inlined
def _allowance(budget: _Budget, request: Request, i: int) -> float:
    """An even share of what is left, and less while there is evidence against the model."""
    ahead = budget.limit - budget.steps[i]
    if ahead <= 0 or budget.fallback[0, i] or not 0 <= request.status[i] < INVALID:
        return 0.0
    return budget.left[0, i] / ahead / max(1.0, budget.evidence[0, i])


@kernel
def _narrow_limits(request: Request, mixture: Mixture, scratch: Scratch, budget: _Budget) -> None:
    limits, direction, _ = scratch
    for i in range(len(request.status)):
        chance = _allowance(budget, request, i) / (2 * len(direction))
        for r in range(len(direction)):
            for side in range(2):
                direction[r] = sign = 2.0 * side - 1.0
                spared, tail = relief(mixture, i, scratch, chance, limits[1, r] - limits[0, r])
                request.human[side, r, i], direction[r] = limits[side, r] - sign * spared, 0.0
                budget.left[0, i] -= tail


@kernel
def _filter_by_faces(
    program: Program,
    request: Request,
    mixture: Mixture,
    scratch: Scratch,
    budget: _Budget,
) -> None:
    """Share the step's allowance among the faces that the proposal breaks in the worst case."""
    direction = scratch[1]
    for i in range(len(request.status)):
        if request.status[i] < 0:
            continue
        near = program.near[: fill_room(program, request, i)]
        allowance, broken = _allowance(budget, request, i), 0
        faces = near[2 * len(request.machine) : len(near) if allowance > 0.0 else 0]
        for j in faces:
            broken += int(overshoot(program, request, j, i) > 0.0)
        for j in faces:
            excess = overshoot(program, request, j, i)
            if excess > 0.0:
                for r in range(len(direction)):
                    direction[r] = human_gain(program, request, r, j)
                spared, tail = relief(mixture, i, scratch, allowance / broken, excess)
                program.table[ROOM, j] += spared
                budget.left[0, i] -= tail
                allowance, broken = allowance - tail, broken - 1
        settle(program, request, near, i)
