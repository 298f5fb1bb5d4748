"""The discrete Riccati equation of a local model, with weights for no more than the reward asks."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eig, schur, solve_discrete_are

from hitl_agents.local_model import FLAT, LocalModel
from hitl_agents.scales import parts_of
from hitl_gym.envs.scenario import Scenario
from hitl_gym.support.checks import Array

# Just under 1, so that a drift that the machine cannot steer, such as a lead car, has finite cost.
DISCOUNT = 1 - 1e-6
# A mode that grows more slowly, by the second and by the step, may be an integrator as identified.
_DRIFT_RATE, _DRIFT_STEP = 0.1, 0.01


@dataclass(frozen=True)
class Regulator:
    """δu = −gain·δx, at a cost to go of ½δxᵀ·cost·δx. Adding v to δu costs ½vᵀ·effort·v more.

    `unit` is the weight of a full input, and `ignored` marks the faces of the safe set along which
    no cost rises.
    """

    gain: Array
    cost: Array
    effort: Array
    unit: float
    ignored: Array

    @classmethod
    def of(cls, scenario: Scenario, model: LocalModel, centred: bool = False) -> "Regulator":
        """`centred` gives a weight to every face that the reward has none for."""
        state, _, machine = parts_of(scenario.plant)
        A, B, N = (
            model.jacobian[:, state],
            model.jacobian[:, machine],
            model.hessian[state, machine],
        )
        Q, R = model.hessian[state, state], model.hessian[machine, machine]
        flat = FLAT * np.abs(model.hessian).max()
        unit = max(R.diagonal().mean(), flat) or 1.0
        R = R + np.diag(np.where(R.diagonal() <= FLAT * unit, 1.0, 1e-9) * unit)
        drift = np.exp(min(_DRIFT_RATE * scenario.plant.dt, _DRIFT_STEP))

        # Bryson's rule, by which reaching a face costs as much as a full input, stands in for
        # curvature that the reward lacks: along its slope, and along modes that run away or ring.
        normals, offsets = scenario.safe_set.halfspaces()
        faces, margins = normals * model.scale[state], offsets - normals @ model.point[state]
        lengths, slope = np.linalg.norm(faces, axis=1), model.gradient[state]
        level = ((faces @ Q) * faces).sum(axis=1) <= flat * lengths**2
        sloped = np.abs(faces @ slope) > np.sqrt(FLAT) * lengths * max(unit, *np.abs(slope))
        sloped |= centred
        reach = faces / margins[:, None]
        rows = np.vstack([reach[level & sloped], reach[level & ~sloped] @ _restless_part(A, drift)])
        Q = Q + unit * rows.T @ rows

        Q, R, shrink = (Q + Q.T) / 2, (R + R.T) / 2, _shrinkage(A, B, Q, drift, FLAT * unit)
        A, B = shrink * A, shrink * B
        try:
            idle = not Q.any() and np.abs(np.linalg.eigvals(A)).max() < 1  # scipy may fail at P = 0
            P = Q if idle else solve_discrete_are(A, B, Q, R, s=N)
        except np.linalg.LinAlgError:
            raise ValueError(
                "the machine cannot stabilise the linearised plant, so there is no LQR or MPC for "
                "it; check the machine's gain, or use an agent that learns"
            ) from None
        effort = R + B.T @ P @ B
        return cls(np.linalg.solve(effort, B.T @ P @ A + N.T), P, effort, unit, level & ~sloped)


def _restless_part(A: Array, drift: float) -> Array:
    """The projection on modes that grow by more than `drift` a step, or swing almost undamped."""

    def restless(real: float, imaginary: float) -> bool:
        swings = abs(imaginary) > 2 * (drift - 1)
        return np.hypot(real, imaginary) > (1 / drift if swings else drift)

    (_, right, count), (_, left, _) = (schur(matrix, sort=restless) for matrix in (A, A.T))
    right, left = right[:, :count], left[:, :count]
    return right @ np.linalg.pinv(left.T @ right) @ left.T


def _shrinkage(A: Array, B: Array, Q: Array, drift: float, flat: float) -> float:
    """√discount, which leaves alone each slow drift that costs nothing or cannot be held.

    The Riccati equation would stabilise it at any price, even through a gain that is only noise.
    """
    values, left, right = eig(A, left=True)
    growth = np.abs(values)
    free = np.einsum("ik,ij,jk->k", right.conj(), Q, right).real <= flat
    weak = np.abs(left.conj().T @ B).sum(axis=1) < growth - 1
    return np.sqrt(DISCOUNT) / growth.max(initial=1.0, where=(growth <= drift) & (free | weak)) ** 2
