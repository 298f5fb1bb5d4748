"""The simulation as a `gymnasium.Env`."""

from typing import Any

import gymnasium
from numpy import ndarray

from hitl_gym.envs.base import RENDER_MODES, SimulationEnv, checked_options
from hitl_gym.envs.scenario import Scenario, build_scenario
from hitl_gym.support.chain import chained
from hitl_gym.support.checks import Array, load_into


class SharedControlEnv(SimulationEnv, gymnasium.Env[Array, Array]):
    """One plant, driven by a simulated human and by the agent, whose action is the machine's input.

    `scenario` is a `Scenario`, or the name `module:function` of a function that makes one from the
    other arguments. `gymnasium.make` adds the time limit.

    **Actions** are float32 in [-1, 1]. 0 is no input, and each side of it is scaled to its own
    limit. Values beyond are clipped, and NaN is refused. Under residual sharing,
    `action_scale.to_action(command - asked, asked)` is the float64 action that executes `command`
    in place of `asked`. The plant's machine channels and `machine_limits` then play no part.

    **Observations** are flat and begin with the state. They are float32, or float64 where float32
    would not resolve 1e-4 of the safe set's width, or 0.001 of a state without two bounds. Under a
    delay they end with `pending_human` and `pending_machine`, oldest first; with one actuator the
    latter is zero. Their bounds are ±1e30, so scale them with `NormalizeObservation` and not with
    `RescaleObservation`.

    **Angles** are shown from −π to π. If the safe set's bounds on one reach past those, it is shown
    within π of their middle, so that it never jumps while it is safe. Bounds on an angle hold on
    every turn, bounds a whole turn apart are no bounds, and a bound on one side only is refused.
    Starts may lie on any turn. Rewards, LQR and MPC measure an angle the short way round.

    **Seeds** fix the start, the human's noise and the disturbance, in that episode and the
    following ones. An unseeded environment replays from its `np_random_seed`.

    **Attributes** are `plant`, `human`, `safe_set`, `scenario`, `action_scale`,
    `observation_layout`, and `game` where the reward is one. Only `render_mode` may be assigned.

    **Wrappers** of Gymnasium's go outside ours, and most may go inside. The filter refuses one
    inside it that changes actions, the filter and the monitor refuse one that repeats steps, and
    `BarrierObservation` refuses one that changes observations. All three refuse `DictInfoToList`
    and, with the autoreset mode "SameStep", any wrapper but ours.
    """

    metadata = {"render_modes": RENDER_MODES}  # noqa: RUF012

    def __init__(
        self, scenario: Scenario | str, render_mode: str | None = None, **arguments: Any
    ) -> None:
        super().__init__(self._simulate(build_scenario(scenario, arguments), 1, None), render_mode)
        self.observation_space, self.action_space = self._spaces()
        self._take_views()
        self._settle(scenario)

    def _take_views(self) -> None:
        batch, self._stages = self.simulation.batch, chained(self.simulation.stages)
        self._reward, self._terminated, self._cost = batch.reward, batch.terminated, batch.cost
        self._action, self._inputs = self.simulation.actions[0], self.plant.machine_inputs
        self._shape, self._observation = self._action.shape, self.simulation.observations[0]
        self._columns = [(name, rows[:, 0]) for name, rows in self._shown.items()]
        self._blank: dict[str, Any] = dict.fromkeys(["cost", *self._shown])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_stages": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._take_views()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode, in `options["state"]` if that is given."""
        state = None if options is None else checked_options(options, "state").get("state")
        super().reset(seed=seed)
        seed = self._new_seed()
        starts = None if state is None else self.simulation.as_starts(state, 1)
        self.simulation.reset(None if seed is None else [seed], state=starts)
        self._seeded_by = self.np_random
        return self._observation.copy(), self._publish()

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._seeded_by is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if type(action) is ndarray and action.shape == self._shape:  # a call less than `load_into`
            self._action[...] = action
        else:
            load_into(self._action, action, "the action", self._inputs)
        for run in self._stages:
            run()
        reward, terminated = self._reward.item(), self._terminated.item()
        return self._observation.copy(), reward, terminated, False, self._publish()

    def _publish(self) -> dict[str, Any]:
        if self.render_mode == "human":
            self._frames()
        info = self._blank.copy()  # which has room for all its entries
        info["cost"] = self._cost.item()
        for name, column in self._columns:
            info[name] = column.copy()
        if self._success is not None:
            info["success"] = self._success.item() > 0.0
        return info

    def render(self) -> Any:
        frames = self._frames()
        return frames and frames[0]

    def close(self) -> None:
        self._close_renderer()
