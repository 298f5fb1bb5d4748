"""The simulation as a PettingZoo environment, in which the human is an agent too."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hitl_gym.envs.base import as_time_limit
from hitl_gym.envs.observation import LARGEST_OBSERVATION
from hitl_gym.envs.registry import SCENARIOS
from hitl_gym.envs.scenario import Scenario, build_scenario
from hitl_gym.envs.single import SharedControlEnv
from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.support.checks import Array, as_choice, load_into
from hitl_gym.support.elementary import clamp
from hitl_gym.support.extras import require
from hitl_gym.support.kernels import Stage, kernel, stage

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv
else:
    ParallelEnv = require("pettingzoo", "pettingzoo").ParallelEnv

AGENTS = ("human", "machine")
_PRIVATE = "goal"  # what the human knows of the task and the machine has to infer


def parallel_env(
    name: str = "hitl/CooperativeGame-v0",
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **arguments: Any,
) -> "SharedControlParallelEnv":
    """Any of the environments as a PettingZoo game, with the agents "human" and "machine".

    `arguments` are those of `gym.make`, except `human`. Both agents act at once, in [-1, 1], and
    share the reward and `info`. They observe the human's last input in place of a coming one, and
    the human also observes a hidden goal. A delay holds up both. `state()` is the plant's state.
    With one actuator, the machine corrects the command that the human gives in the same step.
    """
    spec = gymnasium.spec(as_choice(name, "name", SCENARIOS))
    if "human" in arguments:
        raise ValueError("here the human is one of the agents; leave human= out")
    scenario = build_scenario(spec.kwargs["scenario"], arguments | {"human": _AgentHuman()})
    limit = spec.max_episode_steps if max_episode_steps is None else max_episode_steps
    return SharedControlParallelEnv(scenario, limit, render_mode)


class SharedControlParallelEnv(ParallelEnv[str, Array, Array]):
    """The agents "human" and "machine" act at once, and share the reward and `info`.

    Each action is in [-1, 1]; the human's is scaled linearly to its limits on each side of zero.
    Both see the scenario's observation, with the human's last input in place of a coming one. The
    human also sees the goal, where there is one. The scenario's own human takes no part. Under
    residual sharing the machine's action corrects the command that the human gives with it.
    """

    _settings: frozenset[str] = frozenset()  # whose assignment would change nothing

    def __init__(
        self,
        scenario: Scenario,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        seen = {
            "human_input" if part == "human_choice" else part: scale
            for part, scale in scenario.observation.items()
        }
        # The environment observes for the human, and the machine gets the first part of that.
        is_private = _PRIVATE in scenario.info and _PRIVATE not in seen
        seen |= {_PRIVATE: 1.0} if is_private else {}
        at_once = replace(scenario, human=_AgentHuman(), human_first=False, observation=seen)
        self.env = env = SharedControlEnv(at_once, render_mode)
        self.metadata = {**env.metadata, "name": f"hitl_{scenario.name}_v0"}
        self.render_mode, self.max_episode_steps = render_mode, max_episode_steps
        self.possible_agents = list(AGENTS)
        self.agents: list[str] = []
        batch, bound = env.simulation.batch, LARGEST_OBSERVATION
        size = env.simulation.observations.shape[1]
        size -= len(batch.named[_PRIVATE]) if is_private else 0
        self.observation_spaces = {
            "human": env.observation_space,
            "machine": spaces.Box(-bound, bound, (size,), env.simulation.observations.dtype.type),
        }
        self.action_spaces = {
            "human": spaces.Box(-1.0, 1.0, (env.plant.n_human,), np.float32),
            "machine": env.action_space,
        }
        self.state_space = spaces.Box(-bound, bound, (env.plant.n_states,), np.float64)
        self._batch, self._size, self._inputs = batch, size, env.plant.inputs
        self._take_views()
        own = ("env", "possible_agents", "observation_spaces", "action_spaces", "state_space")
        self._settings = env._settings.union(own)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "render_mode":
            self.env.render_mode = value
        elif name == "max_episode_steps":
            value = as_time_limit(value)
        elif name in self._settings:
            raise AttributeError(f"an environment's {name} cannot be assigned; make another")
        super().__setattr__(name, value)

    def _take_views(self) -> None:
        self._human_action = self._batch.named["human_action"][:, 0]
        # Residual sharing has the human choose before the step, and here the choice comes with it.
        simulation = self.env.simulation
        self._choose = simulation.scenario.human_first and simulation.bound_humans[-1].stage
        self._machine_observation = self.env.simulation.observations[0, : self._size]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._take_views()

    def observation_space(self, agent: str) -> spaces.Space[Array]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Array]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Start an episode, in `options["state"]` if given. PettingZoo lets other keys pass."""
        own = {"state": options["state"]} if options and "state" in options else None
        observation, info = self.env.reset(seed=seed, options=own)
        self.agents = list(AGENTS)
        observations = {"human": observation, "machine": self._machine_observation.copy()}
        return observations, {"human": info.copy(), "machine": info}

    def step(self, actions: dict[str, Array]) -> Any:
        if not self.agents:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset before step")
        try:
            human, machine = actions["human"], actions["machine"]
        except (LookupError, TypeError):
            raise ValueError(
                f"actions must be a dict with the keys {AGENTS}; got {actions!r:.60}"
            ) from None
        load_into(self._human_action, human, "the human's action", self._inputs)
        if self._choose:
            self._choose()
        observation, reward, terminated, _, info = self.env.step(machine)
        truncated = self._batch.steps.item() >= (self.max_episode_steps or math.inf)
        if terminated or truncated:
            self.agents = []
        return (
            {"human": observation, "machine": self._machine_observation.copy()},
            {"human": reward, "machine": reward},
            {"human": terminated, "machine": terminated},
            {"human": truncated, "machine": truncated},
            {"human": info.copy(), "machine": info},
        )

    def state(self) -> Array:
        return self._batch.state[:, 0].copy()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class _AgentHuman(Human):
    """Plays the action in the batch's array "human_action"."""

    def bind(self, seat: InputChannel) -> Stage:
        limits = seat.limits
        rest = limits.clip(np.zeros(limits.dimension))
        ends = np.array([limits.low, limits.high])
        reach = np.where(np.isfinite(ends), np.abs(ends - rest), 1.0)
        return stage(
            _scale, seat.batch.memory(len(seat.out), "human_action"), rest, reach, seat.out
        )


@kernel
def _scale(actions: Array, rest: Array, reach: Array, out: Array) -> None:
    for r in range(len(out)):
        for i in range(out.shape[1]):
            action = actions[r, i]
            if not math.isfinite(action):
                raise ValueError("the human's action holds NaN or infinity; it must be in [-1, 1]")
            out[r, i] = rest[r] + clamp(action, -1.0, 1.0) * reach[int(action > 0.0), r]
