"""The filter that allows an input if, after it, the plant can still be brought safely to rest."""

from collections.abc import Callable
from copy import copy, deepcopy

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.estimator import Estimate
from hitl_gym.safety.estimate import bind_ahead
from hitl_gym.safety.problem import (
    Certificate,
    FilterBuffers,
    NoGuaranteeError,
    Prediction,
    SafetyProblem,
    in_words,
)
from hitl_gym.safety.stopping.bounds import Bounds, usual_steps
from hitl_gym.safety.stopping.correction import NOMINAL, Work, decide
from hitl_gym.safety.stopping.design import Designer
from hitl_gym.safety.stopping.paths import spare_for
from hitl_gym.safety.stopping.rollout import WIDEST, Request
from hitl_gym.safety.stopping.steering import Steering
from hitl_gym.safety.stopping.structure import Structure
from hitl_gym.safety.stopping.trial import try_out
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, stage
from hitl_gym.support.progress import progress_bar

_STARTS = 768
# The seconds in which a backup is judged, and the fewest steps. The second is for slow plants.
_HORIZONS, _MOST_STEPS = ((6.0, 60), (48.0, 480)), 4_000


class StoppingCertificate(Certificate):
    """A backup that stops the plant wherever it is, and the test of whether it still can.

    `backup` says in a sentence what that controller does. `clearance` (parts,) is how much of each
    part of the safe set's margin is kept at rest, and `stopping_time` the longest stop in seconds.
    """

    method = "backup"
    proved = False

    def __init__(self, problem: SafetyProblem) -> None:
        self.problem = problem
        with progress_bar(None, "finding a backup") as bar, np.errstate(all="ignore"):
            words, bounds = _backup_for(problem, bar.update)
            structure = bounds.structure
            self._test = test = bounds.test()
            self._steering = Steering.of(test, bounds.designer.linear)
            limits = np.array([problem.plant.action_limits.low, problem.plant.action_limits.high])
            request = Request.of(spare_for(structure, test.loop.flow))
            self._scratch = request, structure.inputs(structure.trim), limits, structure.cancels
            bar.update()
            try_out(bounds, self.bind_in)
        if problem.error is not None:
            self.error = np.fmin(1.001 * problem.error, test.gauge.spread[WIDEST])
        self.clearance = bounds.clearance
        self.stopping_time = bounds.longest * problem.plant.dt
        self.backup = _described(structure, words, test.loop.law.inputs[0])
        self.assumptions = (self.backup, *_assumed(bounds, self.stopping_time))

    def bind(self, buffers: FilterBuffers) -> Stage:
        return self.bind_in(Batch(self.problem.plant, len(buffers.status)), buffers)

    def bind_in(self, batch: Batch, buffers: FilterBuffers) -> Stage:
        work = Work.of(self._test, *deepcopy(self._scratch))
        memory = batch.memory(NOMINAL + 2 * len(buffers.state))
        return stage(decide, self._test, self._steering, work, buffers, memory, batch.steps)

    def prediction(self, batch: Batch, estimate: Estimate | None, status: Array) -> Prediction:
        """Each state comes with its own error, however small, and no pending command is steered."""
        assert estimate is not None
        plain = copy(self)
        plain.error = np.zeros(batch.plant.n_states)
        plain._steering = Steering(self._steering.ways[:0].copy())
        return bind_ahead(plain, batch, estimate, status)


def _backup_for(problem: SafetyProblem, tick: Callable[[], object]) -> tuple[str, Bounds]:
    """Stop the whole plant if that can be done, and else as much of it as the safe set feels."""
    plant, refusals = problem.plant, []
    for whole in (True, False):
        structure = Structure(problem, whole)
        if not (whole or structure.unfelt.any()):
            break
        for seconds, fewest in _HORIZONS:
            try:
                structure.find_rest()
                starts = structure.in_motion(_STARTS)
                steps = int(np.clip(seconds / plant.dt, fewest, _MOST_STEPS))
                designer = Designer(structure, starts, usual_steps(structure, starts)[1], steps)
                words, law = designer.given(plant.backup) if plant.backup else designer.best(tick)
                return words, Bounds(designer, law, starts, 3 * steps, tick)
            except NoGuaranteeError as refusal:
                refusals.append(refusal)
    raise refusals[-1]


def _described(structure: Structure, words: str, trim: np.ndarray) -> str:
    free = ", ".join(structure.names(structure.free))
    if "constant" in words:
        words += f" ({', '.join(f'{value:.4g}' for value in trim)})"
    where = f" at any {free}" if free else ""
    held = structure.in_words(structure.rest, structure.regulated)
    return (
        f"The backup {words}, which brings the plant to rest{where}{', with ' * bool(held)}{held}."
    )


def _assumed(bounds: Bounds, seconds: float) -> list[str]:
    structure, table = bounds.structure, bounds.movers.table
    said = [
        f"That backup stops the plant within {seconds:.3g} s. How far it then goes, how steep the "
        "margin is and how far the real plant strays from a rollout were measured over thousands "
        "of states, with factors of safety. This is evidence and no proof."
    ]
    if len(table):
        speeds = Box(*(bounds.movers.rates.T / structure.plant.dt))
        names = structure.names(structure.obstacles)
        said.append(f"In a second, moving obstacles change {in_words(names, speeds)}.")
    return said
