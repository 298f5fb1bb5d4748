"""A linear plant and a quadratic cost that stand for any scenario near its best steady state.

Both come from differences of the scenario's own step and reward, so neither needs derivatives.
A point is z = (x, u_human, u_machine). Each coordinate is measured in a `scale` of its own, so that
no step, tolerance or tie depends on the plant's units.
"""

from dataclasses import dataclass

import daqp
import numpy as np

from hitl_agents.scales import centre_of, parts_of, scale_of, step_from
from hitl_gym.envs.scenario import Scenario
from hitl_gym.envs.simulation import Simulation
from hitl_gym.geometry.box import as_box
from hitl_gym.plants.base import Plant
from hitl_gym.plants.integrator import in_columns
from hitl_gym.plants.step import bind_motion
from hitl_gym.support import differences
from hitl_gym.support.checks import Array

HARD, SOFT = 0, 8  # daqp's kinds of constraint
_INFEASIBLE = -1  # daqp's status; lower ones are failures of its own
FLAT = 1e-7  # of the largest curvature: less is rounding
_SLOPE_STEP, _CURVATURE_STEP = 1e-6, 1e-3
_ITERATIONS = 12
_EPISODES, _ALIKE = 128, 8  # to average the reward over, unless the first few are all alike
_INSIDE = 0.02  # of the way from each face to the centre: rewards may be infinite on the face
_SLOW = 1e-3  # of a state's scale, in a step
_PULL = 1e-6  # towards the centre, which settles what the reward leaves open


@dataclass(frozen=True)
class LocalModel:
    """δx⁺ ≈ drift + jacobian·δ and −reward ≈ constant + gradientᵀδ + ½δᵀ·hessian·δ.

    Here δ = (z − point) / scale, and δx is the state's part of it.
    """

    point: Array
    scale: Array
    drift: Array
    jacobian: Array
    gradient: Array
    hessian: Array


def linearise(plant: Plant, points: Array, disturbance: Array, scale: Array) -> Array:
    """∂δx⁺/∂δ at each point (..., z), by central differences: (..., n, z).

    A linear plant has one matrix for all, which comes with leading axes of length 1.
    """
    n = plant.n_states
    if (linear := plant.linear) is not None:
        slopes = np.array(linear.model.matrix[:, : len(scale)], ndmin=points.ndim + 1)
    else:

        def step(z: Array) -> Array:
            given = [*(z[..., part] for part in parts_of(plant)), disturbance]
            ends = in_columns(plant.model, given, z.shape[:-1], plant.substeps)[-1]
            return ends.transpose(*range(1, z.ndim), 0)

        slopes = differences.jacobian(step, points, _SLOPE_STEP * scale)
    return np.ascontiguousarray(slopes * scale / scale[:n, None])


def quadratise(scenario: Scenario, point: Array, scale: Array) -> tuple[Array, Array]:
    """The gradient and the nearest convex Hessian of −reward at `point`, violations aside."""
    size, shifts = len(point), np.diag(_CURVATURE_STEP * scale) / 2
    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[:, :, None, None, None]
    probes = point + signs[:, 0] * shifts[:, None] + signs[:, 1] * shifts
    up, across, back, down = _costs(scenario, probes.reshape(-1, size)).reshape(4, size, size)
    values, vectors = np.linalg.eigh((up - across - back + down) / _CURVATURE_STEP**2)
    return (up - down).diagonal() / (2 * _CURVATURE_STEP), (vectors * values.clip(0.0)) @ vectors.T


def _costs(scenario: Scenario, points: Array) -> Array:
    """−reward at each point, averaged over what episodes draw and hide, such as a goal."""
    simulation = Simulation(scenario, len(points))
    batch, plant = simulation.batch, scenario.plant
    move = bind_motion(batch, as_box(None, "everywhere", plant.n_states), False)
    reward, total = scenario.reward(batch), np.zeros(len(points))
    arrays = (batch.state, batch.human_choice, batch.machine_input)
    for seed in range(_EPISODES):
        simulation.reset([seed] * len(points))
        for rows, part in zip(arrays, parts_of(plant), strict=True):
            rows[:] = points[:, part].T
        # The same commands are on their way, so that a delay hides no input's effect.
        batch.pending_human[:] = np.tile(batch.human_choice, (plant.delay, 1))
        batch.pending_machine[:] = np.tile(batch.machine_input, (plant.delay, 1))
        batch.disturbance_choice[:] = 0.0
        move()
        reward()
        total -= batch.reward
        if seed + 1 == _ALIKE and np.allclose(total, -_ALIKE * batch.reward, rtol=1e-12, atol=0):
            return -batch.reward
    return total / _EPISODES


def best_steady_state(scenario: Scenario, margin: float) -> LocalModel:
    """The model where the two players together earn most at rest, by Newton's method.

    Where that is on a face of the safe set, it keeps `margin` of the way to the centre clear.
    A state that nobody steers, that hardly drifts and that earns nothing stays at the centre: noise
    in an identified plant would otherwise decide where it rests, and the others with it.
    """
    scenario.safe_set.halfspaces_for("LQR or MPC", "use an agent that learns, such as PPOAgent")
    plant, (scale, unsteered) = scenario.plant, scale_of(scenario)
    state, calm = parts_of(plant)[0], plant.disturbance_limits.clip(np.zeros(plant.n_disturbances))
    origin = np.concatenate([centre_of(scenario), np.zeros(plant.n_human + plant.n_machine)])
    faces = [region.halfspaces() for region in (scenario.safe_set, plant.state_limits)]
    normals, offsets = (np.concatenate(part) for part in zip(*faces, strict=True))
    lift = np.eye(plant.n_states, len(origin))
    lengths = np.linalg.norm(normals * scale[state], axis=1)
    normals, offsets = normals @ lift / lengths[:, None], offsets / lengths
    margins = np.abs(offsets - normals @ origin)
    inputs = (plant.human_limits, plant.action_limits)
    low = np.concatenate([np.full(plant.n_states, -np.inf), *(box.low for box in inputs)])
    high = np.concatenate([np.full(plant.n_states, np.inf), *(box.high for box in inputs)])
    sense = np.repeat(np.array([HARD, SOFT], np.intc), [len(origin) + len(offsets), plant.n_states])
    gradient, hessian = quadratise(scenario, origin, scale)
    stakes = np.abs(gradient) + hessian.diagonal()
    slow = np.abs(step_from(plant, origin) - origin[state]) <= _SLOW * scale[state]
    parked = unsteered & slow & (stakes[state] <= FLAT * stakes.max())
    low[state][parked] = high[state][parked] = origin[state][parked]
    excused = np.where(parked, np.inf, 0.0)

    def settle(point: Array, inset: Array) -> Array:
        for _ in range(_ITERATIONS):
            gradient, hessian = quadratise(scenario, point, scale)
            drift = (point[state] - step_from(plant, point)) / scale[state]
            unit = max(np.abs(hessian).max(), np.abs(gradient).max()) or 1.0
            curvatures = hessian.diagonal() / unit
            pull = _PULL * np.where(curvatures > FLAT, curvatures, 1.0)
            room = offsets - inset - normals @ point
            move, _, status, _ = daqp.solve(
                hessian / unit + np.diag(pull),
                gradient / unit + pull * (point - origin) / scale,
                np.vstack([normals * scale, linearise(plant, point, calm, scale) - lift]),
                np.concatenate([(high - point) / scale, room, drift + excused]),
                np.concatenate(
                    [(low - point) / scale, np.full(len(room), -np.inf), drift - excused]
                ),
                sense.copy(),
            )
            if status < _INFEASIBLE or not np.isfinite(gradient + drift.sum()).all():
                raise ValueError(
                    "the search for a steady state broke down; check that the plant and the reward "
                    "are finite and smooth in the safe set, or use an agent that learns"
                )
            if status == _INFEASIBLE:
                raise ValueError("the plant has no steady state in the safe set to steer for")
            point = point + move * scale
            if np.abs(move).max() < 1e-7:
                break
        return point

    point = settle(origin, _INSIDE * margins)
    touched = offsets - normals @ point < 1.01 * _INSIDE * margins
    if touched.any():
        point = settle(point, np.where(touched, max(margin, _INSIDE), _INSIDE) * margins)
    jacobian = linearise(plant, point, calm, scale)
    drift = (step_from(plant, point) - point[state]) / scale[state]
    return LocalModel(point, scale, drift, jacobian, *quadratise(scenario, point, scale))
