"""Carry a backup's promise from one step to the next.

An input passes if the backup can take over after it, for ever. The next test starts afresh, with
new margins and a new box about a new reading, so it can fail where nothing has gone wrong. The
backup's input is then still safe, and the status is not `OUTSIDE`.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.batch import Batch
from hitl_gym.plants.margin import Margin, mark_outside
from hitl_gym.safety.problem import CORRECTED, INVALID, OUTSIDE, Certificate, FilterBuffers
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, in_order, kernel, stage

_BROKEN, _IN_DOUBT, _KEPT = range(3)  # it is in doubt once the backup has acted on lost readings
_ASKED, _PROMISE = range(2)


class _Past(NamedTuple):
    memory: Array  # (2, batch): the status that a copy came with, and the state of its promise
    span: Array  # (2, inputs, batch): what the last answer allowed the human
    steps: Array
    human: Array  # what they then did, or NaN; it has no rows if the span was sure to hold it
    limits: Array


def bind_promise(
    certificate: Certificate,
    batch: Batch,
    buffers: FilterBuffers,
    wrong: Array | None,
    decide: Stage,
) -> Stage:
    """`decide`, for a certificate that `falls_back`. `wrong` is the estimator's, if one runs."""
    problem, plant = certificate.problem, batch.plant
    past = _Past(
        batch.memory(2, dtype=np.int64),
        batch.memory((2, plant.n_human)),
        batch.steps,
        np.zeros((0, batch.size)) if problem.human_first else batch.human_input,
        np.array([plant.human_limits.low, plant.human_limits.high]),
    )
    usual = np.zeros(0) if certificate.error is None else np.array(certificate.error)
    work = np.zeros((plant.n_states + 1, batch.size))
    keep = stage(_keep, past, buffers, usual, Margin.of(problem.safe_set), work)
    return in_order(stage(_review, past, wrong, buffers.status), decide, keep)


@kernel
def _review(past: _Past, wrong: Array | None, status: Array) -> None:
    """A promise ends with its episode, or with a step that the answer did not allow for."""
    for i in range(len(status)):
        past.memory[_ASKED, i], holds = status[i], past.steps[i] > 0
        if wrong is not None:
            holds &= wrong[0, i] < 0
        for r in range(len(past.human)):
            done = past.human[r, i]
            holds &= past.span[0, r, i] <= (past.limits[0, r] if math.isnan(done) else done)
            holds &= past.span[1, r, i] >= (past.limits[1, r] if math.isnan(done) else done)
        if status[i] >= 0 and not holds:
            past.memory[_PROMISE, i] = _BROKEN


@kernel
def _keep(past: _Past, buffers: FilterBuffers, usual: Array, safe: Margin, work: Array) -> None:
    """An exact state that is seen outside the safe set is `OUTSIDE`, whatever was promised."""
    memory, status, x, looked = past.memory, buffers.status, buffers.state, False
    for i in range(len(status)):
        if status[i] < 0:
            continue
        promise = memory[_PROMISE, i] if status[i] == OUTSIDE else _KEPT
        if status[i] == OUTSIDE and promise != _BROKEN:
            if not (looked or len(usual)):
                mark_outside(safe, x.reshape((1, *x.shape)), work[1:], work[0])
            for r in range(len(usual)):
                promise = _IN_DOUBT if buffers.error[r, i] > usual[r] else promise
            promise, looked = _BROKEN if work[0, i] else promise, True
            if promise != _BROKEN:
                status[i] = max(memory[_ASKED, i], CORRECTED if promise == _KEPT else INVALID)
        memory[_PROMISE, i] = promise
        for side in range(2):
            for r in range(len(past.human)):
                past.span[side, r, i] = buffers.human[side, r, i]
