"""The linear-quadratic regulator."""

from typing import Any

import numpy as np
from scipy.linalg import solve_discrete_are

from hitl_agents.base import Agent
from hitl_agents.local_model import FLAT, LocalModel, best_steady_state
from hitl_agents.scales import parts_of
from hitl_agents.task import AnyEnv
from hitl_gym.envs.scenario import Scenario
from hitl_gym.support.checks import Array, as_array, as_probability

# Just under 1, so that a drift that the machine cannot steer, such as a lead car, has finite cost.
DISCOUNT = 1 - 1e-6


class LQRAgent(Agent):
    """u = u* − K(x − x*), for the plant and the reward as they are near the best steady state.

    It takes the human for a disturbance. Where the best state is on the edge of the safe set, x*
    keeps `margin` of the way to the mean start clear. `target` is x* and `gain` is K.
    """

    needs_env = False

    def __init__(self, env: AnyEnv, seed: int = 0, margin: float = 0.3) -> None:
        super().__init__(env, seed, margin=as_probability(margin, "margin"))
        if self.env is not None:
            scenario = env.unwrapped.scenario
            model = best_steady_state(scenario, margin)
            state, _, machine = parts_of(scenario.plant)
            self.target, self.trim = model.point[state], model.point[machine]
            self.gain = (
                model.scale[machine, None] * regulate(scenario, model)[0] / model.scale[state]
            )

    def act(
        self, observations: Array, state: Any, starts: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        inputs = self.trim - (self.task.read(observations) - self.target) @ self.gain.T
        return self.task.action_scale.to_action(inputs), None

    def arrays(self) -> dict[str, Array]:
        return {"target": self.target, "trim": self.trim, "gain": self.gain}

    def restore(self, arrays: dict[str, Array]) -> None:
        n, m = len(self.task.states), self.task.action_size
        self.target = as_array(arrays["target"], "the saved target", (n,))
        self.trim = as_array(arrays["trim"], "the saved trim", (m,))
        self.gain = as_array(arrays["gain"], "the saved gain", (m, n))


def regulate(scenario: Scenario, model: LocalModel) -> tuple[Array, Array]:
    """K, and the Hessian P of the cost to go, from the discrete Riccati equation, for δ."""
    state, _, machine = parts_of(scenario.plant)
    A, B = (np.sqrt(DISCOUNT) * model.jacobian[:, part] for part in (state, machine))
    Q, R = filled_weights(scenario, model)
    N = model.hessian[state, machine]
    try:
        P = solve_discrete_are(A, B, Q, R, s=N)
    except np.linalg.LinAlgError:
        raise ValueError(
            "the machine cannot stabilise the linearised plant, so there is no LQR or MPC for it; "
            "check the machine's gain, or use an agent that learns"
        ) from None
    return np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A + N.T), P


def filled_weights(scenario: Scenario, model: LocalModel) -> tuple[Array, Array]:
    """The reward's Q and R, with Bryson's rule where the reward is flat.

    A face of the safe set that the reward ignores costs as much to reach as a full input does.
    """
    state, _, machine = parts_of(scenario.plant)
    Q, R = model.hessian[state, state], model.hessian[machine, machine]
    flat = FLAT * np.abs(model.hessian).max()
    unit = max(R.diagonal().mean(), flat) or 1.0
    R = R + np.diag(np.where(R.diagonal() <= FLAT * unit, 1.0, 1e-9) * unit)
    normals, offsets = scenario.safe_set.halfspaces()
    faces, depths = normals * model.scale[state], offsets - normals @ model.point[state]
    ignored = ((faces @ Q) * faces).sum(axis=1) <= flat * (faces**2).sum(axis=1)
    scaled = faces[ignored] / depths[ignored, None]
    Q = Q + unit * scaled.T @ scaled
    return (Q + Q.T) / 2, (R + R.T) / 2
