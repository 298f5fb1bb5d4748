"""The filter of a linear plant: the nearest input whose next state is in an invariant polytope."""

import numpy as np

from hitl_gym.geometry.halfspaces import Faces, scaled_faces, stacked
from hitl_gym.geometry.polytope import Polytope
from hitl_gym.plants.batch import Batch
from hitl_gym.safety.polytope.delay import bind_prediction, predicted
from hitl_gym.safety.polytope.proof import prove
from hitl_gym.safety.polytope.qp import FilterQP, bind_qp, filter_qp
from hitl_gym.safety.polytope.union import bind_union
from hitl_gym.safety.polytope.unsteered import unsteered_notes
from hitl_gym.safety.problem import Certificate, FilterBuffers, Prediction, SafetyProblem
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage

_ROUNDING = 1e-12


class PolytopeCertificate(Certificate):
    """A proof that from any state of `certified_set` the filter keeps the plant safe for ever.

    Under a delay, that is the state predicted for when the next command will act. Where a range
    is assumed of a state, the same holds for each of `approaches`, which lead to that set.
    """

    method = "polytope"

    def __init__(self, problem: SafetyProblem) -> None:
        self.problem, self._proof = problem, (proof := prove(problem))
        self._model = predicted(proof.model, problem.plant.delay)
        self.certified_set = Polytope(*proof.faces)
        self.approaches = tuple(Polytope(*faces) for faces in proof.approaches)
        self.assumptions = unsteered_notes(problem, proof.ranges)

    def prediction(self, batch: Batch, status: Array) -> Prediction:
        return bind_prediction(self._proof.model, batch, self._proof.frame.half_widths, status)

    def qp(self) -> FilterQP | None:
        return (
            None
            if self.approaches
            else self._qp(self._proof.faces, self._proof.delayed_disturbance)
        )

    def bind(self, buffers: FilterBuffers) -> Stage:
        first = self._qp(self._proof.faces, self._proof.delayed_disturbance)
        others = [
            self._qp(faces, np.zeros(len(faces[1]), bool)) for faces in self._proof.approaches
        ]
        return bind_union([first, *others], buffers) if others else bind_qp(first, buffers)

    def _qp(self, target: Faces, delayed_disturbance: Array) -> FilterQP:
        """The state is safe now and all through the step, and is in `target` after it."""
        model, sizes = self._model, self._proof.frame.half_widths
        H, h = scaled_faces(target, sizes)
        after = H @ model.step
        after[:, -1] -= h
        _, by_human, _, by_other, constant = model.split(after)
        by_other[delayed_disturbance] = 0.0
        if not self.problem.human_first:
            constant[delayed_disturbance] += by_human[delayed_disturbance] @ model.human.center
            by_human[delayed_disturbance] = 0.0
        H, h = scaled_faces(stacked(model.safe, model.assumed), sizes)
        return filter_qp(model, np.vstack([after, model.during, model.as_rows((H, h + _ROUNDING))]))
