"""The filter of a plant with a `Backup`: allow an input if the backup can still take over."""

import numpy as np

from hitl_gym.plants.backup import Backup
from hitl_gym.safety.backup.margins import Panel
from hitl_gym.safety.backup.recovery import Recovery
from hitl_gym.safety.backup.terminal_set import TerminalSet
from hitl_gym.safety.backup.tube_proof import TubeProof, prove_by_tube
from hitl_gym.safety.problem import Certificate, FilterBuffers, NoGuaranteeError, SafetyProblem
from hitl_gym.support.kernels import Stage


class BackupCertificate(Certificate):
    """A test of whether the backup keeps the plant safe for ever after one step with an input.

    If `proved`, the test bounds every human by a tube. If not, it tries a panel of humans that an
    optimiser found. `margin` is the most that it keeps from a face for those it does not simulate,
    in half-widths of the problem's region.
    """

    method = "backup"
    falls_back = True

    def __init__(self, problem: SafetyProblem, backup: Backup) -> None:
        self.problem, self.error = problem, problem.error
        self._test = test = _test_of(Recovery(problem, backup))
        self.proved, self.assumptions = isinstance(test, TubeProof), test.assumptions
        H, margins = test.margins
        widths = np.abs(H) @ problem.region.half_widths
        self.margin = float((margins[widths > 0] / widths[widths > 0]).max(initial=0.0))

    def bind(self, buffers: FilterBuffers) -> Stage:
        return self._test.bind(buffers)


def _test_of(recovery: Recovery) -> TubeProof | Panel:
    """A tube keeps clear of state limits, so it comes second where a safe state can rest at one."""
    known, limits = recovery.problem.known_bounds, recovery.problem.plant.state_limits
    ends = np.array([limits.low, limits.high])
    meets_limits = (np.isfinite(ends) & (ends == [known.low, known.high])).any()
    if not meets_limits and (proof := prove_by_tube(recovery)):
        return proof
    try:
        return Panel(TerminalSet(recovery))
    except NoGuaranteeError:
        if meets_limits and (proof := prove_by_tube(recovery)):
            return proof
        raise
