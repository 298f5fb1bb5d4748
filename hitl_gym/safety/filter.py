"""One filter bound to a batch: what `Shield` and `SafetyFilter` share."""

import copy
from typing import Any

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.base import Human
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.estimator import RADIUS
from hitl_gym.safety.certify import certify, reuse
from hitl_gym.safety.chance.account import Account
from hitl_gym.safety.chance.filter import Chance
from hitl_gym.safety.estimate import bind_ahead
from hitl_gym.safety.problem import (
    INVALID,
    MISMATCH,
    OUTSIDE,
    Certificate,
    FilterBuffers,
    SafetyProblem,
)
from hitl_gym.safety.promise import bind_promise
from hitl_gym.support.checks import Array, as_probability
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import Stage, in_order, kernel, stage

_ROUNDING = 1e-6  # of a state's size
_OTHER_INTEGRATOR, _OWN_INTEGRATOR = 0.04, 0.002  # their errors, as shares of a long step


class BatchFilter:
    """Fill `buffers`, then call `decide`. After each reset and step call `sense`, then `observe`.

    Either may be None. `sense` follows the batch's readings. An exact plant needs it only to be
    watched: while `watched` is set, `mismatch` keeps the first state that the plant did not
    explain, or −1.

    A human who acts first leaves nothing to forecast, so `risk` then changes nothing. The batch
    holds the human's past commands, unless `past_human` is given: that is their last one, or NaN.

    Under residual sharing the buffers' `machine` is the command itself, and the human has no input.
    """

    def __init__(
        self,
        batch: Batch,
        safe_set: SafeSet,
        human_first: bool,
        method: str | None,
        risk: float | None,
        model: Human | None,
        steps: int | None,
        watch: bool = False,
        past_human: Array | None = None,
        certificate: Any = None,
    ) -> None:
        if batch.plant.sharing == "residual":
            batch, human_first = batch.commanded(), False
        plant, batch = batch.plant, batch.as_measured()
        self.risk = None if risk is None else as_probability(risk, "risk")
        sees_pending = past_human is None or (risk is not None and not plant.delay)
        problem = SafetyProblem(plant, safe_set, human_first, sees_pending)
        if certificate is not None and method is not None:
            raise ValueError("a certificate has its own method; leave method= out")
        certificate = (
            certify(problem, method) if certificate is None else reuse(certificate, problem)
        )
        self.certificate: Certificate = certificate
        self.buffers = FilterBuffers.of(plant, batch.state)
        known = copy.copy(batch)
        if past_human is not None:
            known.human_input = past_human
            if not human_first:
                known.pending_human = np.full_like(batch.pending_human, np.nan)
        before, after = self._bind_knowledge(known, watch)
        buffers = self.buffers
        self.observe: Stage | None = None
        self.account: Account | None = None
        if self.risk is None or human_first or not plant.n_human:
            self.fallback = batch.memory(1, dtype=np.bool_)
            decide = certificate.bind_in(batch, buffers)
        elif model is None or steps is None:
            raise ValueError(
                "risk= is a budget for an episode, so it needs the human's model and the episode's "
                "length: give a Shield model= and steps=, and an environment max_episode_steps="
            )
        else:
            chance = Chance(certificate, batch, buffers, model, self.risk, steps)
            self.account, decide, self.observe = chance.account, chance.decide, chance.observe
            self.fallback = chance.account.fallback
        if human_first:
            limits = np.array([plant.human_limits.low, plant.human_limits.high])
            before.append(stage(_see_human, batch.human_choice, limits, buffers.human))
        self.decide_unwatched = in_order(*before, decide, *after)
        if certificate.falls_back:
            wrong = None if self.sense is None else self.estimate.wrong
            decide = bind_promise(certificate, known, buffers, wrong, decide)
        self.decide = in_order(*before, decide, *after)
        if self.sense is not None:
            status, usual = buffers.status, certificate.error
            lost = (self.estimate.box, usual is None)
            distrust = stage(_distrust, self.mismatch, *lost, status)
            usual = np.zeros(0) if usual is None else np.array(usual)
            read = (batch.steps, self.estimate.box, 1.001 * problem.estimator.bound)
            explain = stage(_explain, self.mismatch, read, usual, buffers.error, status)
            self.decide = in_order(distrust, self.decide, explain)

    def _bind_knowledge(self, batch: Batch, watch: bool) -> tuple[list[Stage], list[Stage]]:
        """Set `sense` and the buffers' state. Returns the stages for before and after an answer."""
        certificate, problem, status = (
            self.certificate,
            self.certificate.problem,
            self.buffers.status,
        )
        self.sense: Stage | None = None
        estimate, sensing = None, []
        if watch or certificate.error is not None:
            self.estimate = estimate = problem.estimator.bind(batch, _slack(problem))
            self.watched, self.mismatch = np.ones(1, np.bool_), batch.memory(1, dtype=np.int64)
            notice = stage(_notice, self.watched, batch.steps, estimate.wrong, self.mismatch)
            self.sense, sensing = in_order(estimate.update, notice), [estimate.update, notice]
        if problem.is_ideal:
            return [], []
        found = certificate.prediction(batch, estimate, status)
        found = found or bind_ahead(certificate, batch, self.estimate, status)
        self.buffers = self.buffers._replace(state=found.state, error=found.error)
        if found.observe is not None:
            self.sense = in_order(*sensing, found.observe)
        return [found.update] if found.update else [], [found.flag] if found.flag else []


def _slack(problem: SafetyProblem) -> Array:
    """By how much (n,) a step may differ from the model's, and not be reported.

    A reading with no stated error mostly comes from a simulator, which integrates in its own way.
    """
    plant, sizes = problem.plant, np.minimum(problem.region.half_widths, problem.reach)
    region = problem.region
    near = Box(region.clip(problem.anchor - sizes), region.clip(problem.anchor + sizes))
    x, *inputs = problem.samples(near, 256)
    steps = np.quantile(np.nan_to_num(np.abs(plant.step(x, *inputs) - x)), 0.9, axis=0)
    exact = (plant.state_error == 0) & ~plant.unmeasured
    return _ROUNDING * sizes + np.where(exact, _OTHER_INTEGRATOR, _OWN_INTEGRATOR) * steps


@kernel
def _notice(watched: Array, steps: Array, wrong: Array, mismatch: Array) -> None:
    for i in range(len(steps)):
        if steps[i] == 0 or mismatch[0, i] < 0:
            mismatch[0, i] = wrong[0, i] if watched[0] else -1


@kernel
def _distrust(mismatch: Array, box: Array, needs_readings: bool, status: Array) -> None:
    """Ask for the safest input where the plant is wrong, or the method lacks a reading."""
    for i in range(len(status)):
        lost = False
        for r in range(box.shape[1] if needs_readings else 0):
            lost |= box[RADIUS, r, i] > 0.0
        if status[i] >= 0 and (lost or mismatch[0, i] >= 0):
            status[i] = INVALID


@kernel
def _explain(
    mismatch: Array, read: tuple[Array, Array, Array], usual: Array, error: Array, status: Array
) -> None:
    """A state that is not known well enough yet is not known to be outside.

    A start that was read in full is known as well as it can be, however wide its prediction.
    """
    steps, box, bound = read
    for i in range(len(status)):
        known = steps[i] == 0
        for r in range(len(bound) if known else 0):
            known &= box[RADIUS, r, i] <= bound[r]
        for r in range(len(usual) if status[i] == OUTSIDE and not known else 0):
            status[i] = INVALID if error[r, i] > usual[r] else status[i]
        if status[i] >= 0 and mismatch[0, i] >= 0:
            status[i] = MISMATCH


@kernel
def _see_human(choice: Array, limits: Array, span: Array) -> None:
    for r in range(len(choice)):
        for i in range(choice.shape[1]):
            span[0, r, i] = span[1, r, i] = clamp(choice[r, i], limits[0, r], limits[1, r])
