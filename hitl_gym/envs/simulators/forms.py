"""A `SimulatorScenario` as a single or a vector environment, on copies of its simulator."""

import struct
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hitl_gym.envs.base import SimulationEnv
from hitl_gym.envs.observation import LARGEST_OBSERVATION
from hitl_gym.envs.simulators.drivers import Singles
from hitl_gym.envs.simulators.peeking import check_sees_only_observations
from hitl_gym.envs.simulators.simulation import SimulatorSimulation
from hitl_gym.envs.simulators.simulator import REWARD, TERMINATED, TRUNCATED
from hitl_gym.envs.single import SharedControlEnv
from hitl_gym.envs.vector import SharedControlVectorEnv
from hitl_gym.support.checks import Array, load_into

_WHOLE = (int, np.int64)


class _OnSimulator(SimulationEnv):
    """What the two forms share. They draw, close and keep attributes as their simulator does."""

    simulation: SimulatorSimulation
    _draws_as_told = True  # or else as its simulator was made to

    def _simulate(self, scenario: Any, size: int, time_limit: int | None) -> SimulatorSimulation:
        check_sees_only_observations(scenario)
        driver = Singles(scenario.simulator.copies(size), scenario.plant.n_states)
        return SimulatorSimulation(scenario, driver, time_limit)

    @property
    def env(self) -> Any:
        """The environment inside, or the first of them."""
        return self.simulation.driver.simulators[0].env

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "simulation" not in vars(self):
            raise AttributeError(name)
        return getattr(self.env.unwrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        settled = self._settings and name[0] != "_" and name not in self._settings
        drawing = name == "render_mode"
        ours = name in vars(self) or hasattr(type(self), name)
        theirs = settled and not ours and name in vars(self.env.unwrapped)
        if drawing or not theirs:
            super().__setattr__(name, value)
        if theirs or (drawing and (settled or self._draws_as_told)):
            for simulator in self.simulation.driver.simulators:
                setattr(simulator.env.unwrapped, name, value)

    def _spaces(self) -> tuple[spaces.Box, Any]:
        scenario, plant, seen = self.simulation.scenario, self.plant, self.simulation.observations
        own, visible = scenario.simulator.spaces[0], list(scenario.visible)
        ends = np.tile([[-np.inf], [np.inf]], seen.shape[1])
        ends[:, : len(visible)] = own.low[visible], own.high[visible]
        person = slice(len(visible), len(visible) + (plant.choices or plant.n_human))
        limits = plant.human_limits
        if plant.choices:
            ends[:, person] = [[0.0], [1.0]]
        elif scenario.human_first:
            ends[:, person] = limits.low, limits.high
        else:  # the last input, which is 0 at a reset
            ends[:, person] = np.minimum(limits.low, 0.0), np.maximum(limits.high, 0.0)
        low, high = ends.clip(-LARGEST_OBSERVATION, LARGEST_OBSERVATION).astype(seen.dtype)
        actions = spaces.Discrete(1 + plant.choices) if plant.choices else super()._spaces()[1]
        return spaces.Box(low, high, dtype=seen.dtype.type), actions

    def _frames(self) -> None:
        """In the mode "human", the simulator draws as it steps."""


class SimulatorEnv(_OnSimulator, SharedControlEnv):
    """Takes `SharedControlEnv`'s arguments, so that an id can be registered for it."""

    @property
    def max_episode_steps(self) -> int | None:
        return self.simulation.scenario.simulator.time_limit

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode. The seed and the options go to the environment inside."""
        self.simulation.options = options
        observation, info = super().reset(seed=seed)
        return observation, self.simulation.driver.infos[0] | info

    def _take_views(self) -> None:
        super()._take_views()
        self._step = _bind_step(self)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._seeded_by is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        return self._step(action)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_step": None}

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def _bind_step(env: SimulatorEnv) -> Callable[[Any], Any]:
    """The step of one copy, with all that it needs at hand, as `__getattr__` slows each look-up."""
    simulation, stages, names = env.simulation, env._stages, env.plant.machine_inputs
    driver, middle = simulation.driver, stages.index(simulation.drive)
    before, after, advance = stages[:middle], stages[middle + 1 :], driver.simulators[0].step
    given, command, seen = simulation.actions[0], simulation.commands[0, ...], driver.seen[0]
    take, shape = command.item if env.plant.choices else command.copy, given.shape
    write, outcomes = struct.Struct("5d").pack_into, driver.outcomes.data
    observation, cost = simulation.observations[0], simulation.batch.cost
    columns, success = env._columns, env._success

    def step(action: Any) -> Any:
        if type(action) is np.ndarray and action.shape == shape:
            given[...] = action
        elif type(action) in _WHOLE and shape == (1,):
            given[0] = action
        else:
            load_into(given, action, "the action", names)
        for run in before:
            run()
        seen[...], outcome, theirs = advance(take())
        write(outcomes, 0, *outcome)
        for run in after:
            run()
        info = {**theirs, "cost": cost.item()}
        for name, column in columns:
            info[name] = column.copy()
        if success is not None:
            info["success"] = success.item() > 0.0
        ends = outcome[TERMINATED] > 0.0, outcome[TRUNCATED] > 0.0
        return observation.copy(), outcome[REWARD], *ends, info

    return step


class SimulatorVectorEnv(_OnSimulator, SharedControlVectorEnv):
    """Takes `SharedControlVectorEnv`'s arguments. Its copies are stepped in turn."""

    @property
    def resting(self) -> Array:
        """Set a copy's entry to spare its steps until it is reset. What it shows is then stale."""
        return self.simulation.driver.resting

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        theirs = dict(options or {})
        chosen = theirs.pop("reset_mask", None)
        self.simulation.options = theirs or None
        return super().reset(seed=seed, options={"reset_mask": chosen})

    def _publish(self, shown: list[Array], chosen: Array | None) -> dict[str, Any]:
        return self.simulation.driver.info() | super()._publish(shown, chosen)

    def render(self) -> Any:
        return self.simulation.driver.render()

    def close_extras(self, **kwargs: Any) -> None:
        for simulator in self.simulation.driver.simulators:
            simulator.env.close()
