"""The linear-quadratic regulator."""

from typing import Any

import numpy as np

from hitl_agents.base import Agent
from hitl_agents.dead_time import lead_matrix, read_with_pending
from hitl_agents.local_model import best_steady_state
from hitl_agents.regulator import Regulator
from hitl_agents.scales import parts_of
from hitl_agents.soft_faces import SoftFaces
from hitl_agents.task import AnyEnv
from hitl_gym.support.checks import Array, as_array, as_probability


class LQRAgent(Agent):
    """u = u* − K(x − x*), for the plant and the reward linearised at the best steady state.

    `target` is x* and `gain` is K. The model comes from differences of the environment's own step
    and reward, so any plant works, in any units. The safe set must be convex. The agent ignores the
    input limits, takes the human for a disturbance, and averages over what an episode hides.

    If the best state is on the edge of the safe set, x* is moved `margin` of the way to the mean
    start. Where the reward has a slope but no curvature, and along unstable or undamped modes,
    reaching a face costs as much as a full input (Bryson's rule).

    A face that the reward ignores has no part in K. The agent predicts its own path, with the
    human's last input fading over 3 s, and adds the least effort that keeps the path out of a band
    inside that face. The band is `margin` of the way to the mean start, plus one step of the
    human's full input. So it brakes a car that is closing in, and leaves a steady, safe gap alone.

    Under a delay, x is the state that the pending commands lead to, and the observation must hold
    `pending_human` and `pending_machine`.
    """

    needs_env = False

    def __init__(self, env: AnyEnv, seed: int = 0, margin: float = 0.3) -> None:
        super().__init__(env, seed, margin=as_probability(margin, "margin"))
        if self.env is not None:
            scenario = env.unwrapped.scenario
            model = best_steady_state(scenario, margin)
            (state, human, machine), scale = parts_of(scenario.plant), model.scale
            regulator = Regulator.of(scenario, model)
            self.target, self.trim = model.point[state].copy(), model.point[machine].copy()
            self.gain = scale[machine, None] * regulator.gain / scale[state]
            self._faces = SoftFaces.of(scenario, model, regulator, margin)
            # The steady state, with its pending commands, and Smith's predictor about it.
            pending = (np.tile(model.point[part], self.task.delay) for part in (human, machine))
            self._rest = np.concatenate([model.point[state], *pending])
            self._human = model.point[human].copy()
            self._lead = lead_matrix(model.jacobian * scale[state, None] / scale, self.task)

    def act(
        self, observations: Array, state: Any, starts: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        if self.task.delay:
            known = read_with_pending(self.task, observations, self.target)
            errors = (known - self._rest) @ self._lead.T
        else:
            errors = self.task.near(self.task.read(observations), self.target) - self._rest
        gain = np.asarray(self.gain)
        inputs = self.trim + gain @ (self.target - self._rest[: len(self._lead)]) - errors @ gain.T
        if len(self._faces.room):
            seen = next(filter(self.task.shows, ("human_choice", "human_input")), None)
            human = self.task.read(observations, seen) if seen else self._human
            extended = np.empty((len(errors), self._faces.heights.shape[1]))
            extended[:, : len(self._lead)] = errors
            extended[:, len(self._lead) :] = human - self._human
            self._faces.push_back(extended, inputs)
        return self.task.to_action(inputs, observations), None

    def arrays(self) -> dict[str, Array]:
        law = {"target": self.target, "trim": self.trim, "gain": self.gain}
        faces = {f"faces/{name}": array for name, array in self._faces._asdict().items()}
        return law | {"rest": self._rest, "lead": self._lead, "human": self._human} | faces

    def restore(self, arrays: dict[str, Array]) -> None:
        def read(name: str, *shape: int) -> Array:
            return as_array(arrays[name], f"the saved {name}", shape)

        n, m = len(self.task.states), self.task.action_size
        self.target, self.trim, self.gain = read("target", n), read("trim", m), read("gain", m, n)
        version_1 = {"rest": self.target, "lead": np.eye(n), "human": np.zeros(0)}
        arrays = version_1 | arrays
        size = len(arrays["rest"]) if self.task.delay else n
        self._rest, self._lead = read("rest", size), read("lead", n, size)
        self._human = read("human", h := len(arrays["human"]))
        rows = len(arrays.get("faces/room", ()))
        shapes = {
            "heights": (rows, n + h),
            "room": (rows,),
            "coupling": (rows, rows),
            "push": (rows, m),
        }
        self._faces = SoftFaces(
            *(read(f"faces/{name}", *s) if rows else np.zeros(s) for name, s in shapes.items())
        )
