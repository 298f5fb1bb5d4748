"""Model predictive control around the predicted human."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from hitl_agents.base import Agent
from hitl_agents.dead_time import check_shows_pending
from hitl_agents.local_model import best_steady_state, linearise
from hitl_agents.mpc.prediction import HumanPrediction
from hitl_agents.mpc.qp import CondensedQP
from hitl_agents.regulator import Regulator
from hitl_agents.scales import centre_of, parts_of
from hitl_agents.soft_faces import SoftFaces
from hitl_agents.task import AnyEnv
from hitl_gym.support.checks import Array, as_count, as_probability
from hitl_gym.support.limits import MAX_AGENT_NUMBERS, MAX_HORIZON

_MOVES = 6  # of the input over the horizon, each held longer than the last
_TARGET_MARGIN = 0.3  # of the steady state that the cost beyond the horizon is measured from
_MOST_GROWTH = 1e3  # of an unstable mode over a plan, past which rounding would choose the moves
_FLOATS_AT_ONCE = 200_000  # which stay in the processor's cache


class MPCAgent(Agent):
    """Plans `horizon` steps with the environment's human model, by one quadratic programme a step.

    The plan has 6 moves, and the plant is linearised along the last plan. The cost is a quadratic
    model of the reward, with LQR's cost beyond the horizon. With `centred`, it also steers for the
    mean start in the states that the reward ignores. The agent expects the mean of the human's
    forecast at each step. A human with no forecast is expected to hold the last input.

    Each face of the safe set is moved inward by `margin` of the way to the mean start, and by the
    quantile `risk` of the human's next input, taken as Gaussian. So `risk` is an estimate for one
    face and one step. It is no bound, and faces give way where no plan keeps to them.

    On an unstable plant the plan ends where a mode could have grown a thousandfold, since rounding
    would decide a longer one. Under a delay it starts from the state that the pending commands lead
    to. Pass the `state` that `predict` returns back to it.
    """

    def __init__(
        self,
        env: AnyEnv,
        seed: int = 0,
        horizon: int = 20,
        risk: float = 1e-3,
        margin: float = 0.03,
        centred: bool = False,
    ) -> None:
        super().__init__(
            env,
            seed,
            horizon=as_count(horizon, "horizon", 1, MAX_HORIZON),
            risk=as_probability(risk, "risk"),
            margin=as_probability(margin, "margin"),
            centred=bool(centred),
        )
        check_shows_pending(self.task)
        self._scenario = scenario = env.unwrapped.scenario
        self._model = model = best_steady_state(scenario, _TARGET_MARGIN)
        self._parts = x, _, machine = parts_of(plant := scenario.plant)
        if (growth := np.abs(np.linalg.eigvals(model.jacobian[:, x])).max()) > 1:
            horizon = int(np.clip(np.log(_MOST_GROWTH) / np.log(growth), 1, horizon))
        # The row after the horizon has only a state, whose cost is LQR's.
        weights = np.stack([*[model.hessian] * horizon, 0 * model.hessian])
        regulator = Regulator.of(scenario, model, centred)
        weights[-1, x, x] = regulator.cost
        self._beyond = beyond = SoftFaces.of(scenario, model, regulator, _TARGET_MARGIN)
        self._relief = np.linalg.cholesky(beyond.coupling)
        slopes = np.stack([*[model.gradient] * horizon, 0 * model.gradient])
        self._weights = weights / np.outer(model.scale, model.scale)  # for z in plant units
        self._slopes = slopes / model.scale - self._weights @ model.point

        normals, offsets = scenario.safe_set.halfspaces()
        offsets = offsets - margin * np.abs(offsets - normals @ centre_of(scenario))
        lengths = np.linalg.norm(normals * model.scale[x], axis=1)
        self._normals, self._offsets = normals / lengths[:, None], offsets / lengths
        self._quantile = -ndtri(risk)

        # The step on which each move ends. The first lasts one step, since it alone is executed.
        self._ends = np.unique(np.geomspace(1, horizon, _MOVES).round().astype(int))
        self._move_at = np.searchsorted(self._ends, np.arange(horizon), side="right")
        # Each move starts from what the last plan had for its first step.
        self._carried = self._move_at[np.minimum(np.append(0, self._ends[:-1]) + 1, horizon - 1)]
        self._units = np.tile(model.scale[machine], len(self._ends))
        self._shared = None
        if plant.linear is not None:  # then it is the same along any path
            self._shared = self._about(np.zeros((*slopes.shape, 1)), np.zeros(0))

    def act(
        self, observations: Array, state: HumanPrediction | None, starts: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        scenario, size = self._scenario, len(observations)
        if state is None:
            numbers = size * self._slopes.size
            as_count(numbers, "observations × horizon × states and inputs", 0, MAX_AGENT_NUMBERS)
            state = HumanPrediction(self.task, scenario.plant, scenario.human, size, self._move_at)
        elif not isinstance(state, HumanPrediction) or state.shape != (size, len(self._move_at)):
            raise ValueError("state must be None, or what predict gave for these same episodes")
        state.observe(observations, starts, self._model.point[self._parts[0]])
        state.moves[:] = state.moves[self._carried] * ~starts
        points, variance = state.play(), state.variance()
        moves = state.moves.reshape(len(self._units), size).T
        unknowns, rows = len(self._units) + len(self._relief), len(self._ends) * len(self._normals)
        each = unknowns * (1 if self._shared else self._slopes.size + len(self._relief))
        chunk = max(1, _FLOATS_AT_ONCE // (each + rows))
        for first in range(0, size, chunk):
            some = slice(first, first + chunk)
            known = (points[..., some], variance[some], state.disturbance[some])
            moves[some] = self._units * self._improve(moves[some] / self._units, *known)
        return self.task.to_action(state.moves[0].T, observations), state

    def _improve(self, moves: Array, points: Array, variance: Array, disturbance: Array) -> Array:
        """The best moves (size, moves·m), from those that led to `points` (T + 1, z, size)."""
        (qp, push), size = self._shared or self._about(points, disturbance), len(moves)
        deviation = np.sqrt(np.abs(np.einsum("...fi,...ij,...fj->...f", push, variance, push)))
        heights = (self._normals @ points[self._ends, self._parts[0]]).transpose(2, 0, 1)
        room = (self._offsets - self._quantile * deviation)[:, None] - heights
        x, human, _ = self._parts
        errors = (
            np.concatenate([points[-1, x], points[-2, human]]).T - self._model.point[: human.stop]
        )
        beyond = self._beyond.room - errors @ self._beyond.heights.T
        room = np.concatenate([room.reshape(size, -1), beyond], axis=1)
        # With one actuator it is the command that is bounded, so that is what is solved for.
        asked: Any = 0.0
        if self.task.sharing == "residual":
            asked = points[np.append(0, self._ends[:-1]), human].reshape(-1, size).T / self._units
        return qp.solve(points.reshape(-1, size).T, moves + asked, room) - asked

    def _about(self, points: Array, disturbance: Array) -> tuple[CondensedQP, Array]:
        """The programme along these paths, and how the human's next input pushes at each face."""
        (x, human, machine), scale = self._parts, self._model.scale
        path = points[:-1].swapaxes(1, 2)
        jacobians = linearise(self._scenario.plant, path, disturbance, scale)
        jacobians *= scale[x, None] / scale
        count, moves = jacobians.shape[1], len(self._units)
        effect = np.zeros((count, *self._slopes.shape, moves))  # ∂z_t/∂moves
        choosing = np.diag(self._units).reshape(len(self._ends), -1, moves)
        effect[:, :-1, machine] = choosing[self._move_at]
        for t in range(len(self._move_at)):
            effect[:, t + 1, x] = jacobians[t % len(jacobians)] @ effect[:, t]
        faces = (self._normals @ effect[:, self._ends, x]).reshape(count, -1, moves)
        faces = np.concatenate([faces, self._beyond.heights[:, x] @ effect[:, -1, x]], axis=1)
        low, high = (np.tile(end, len(self._ends)) / self._units for end in self.task.action_limits)
        qp = CondensedQP(effect, self._weights, self._slopes, faces, self._relief, low, high)
        return qp, self._normals @ jacobians[0, ..., human]
