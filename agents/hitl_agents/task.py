"""What an agent must know of its environment in order to act, in a form that a file can hold."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from hitl_gym.envs.actions import ActionScale
from hitl_gym.envs.base import SimulationEnv
from hitl_gym.envs.registry import IDS
from hitl_gym.envs.scenario import Scenario
from hitl_gym.envs.simulators.scenario import ONE_HOT, VISIBLE
from hitl_gym.evaluation.wrapping import Wrapping
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.base import Plant
from hitl_gym.plants.circle import bound_centres
from hitl_gym.support.angles import wrap
from hitl_gym.support.checks import Array, by_name
from hitl_gym.wrappers.base import single_observation_space

FLATTEN = "FlattenObservation"

AnyEnv = Any
"""A single or vector `hitl_gym` environment, wrapped or not."""


@dataclass(frozen=True)
class Task:
    """An environment's identity: its plant, observations and actions. Files hold these fields.

    The human, the reward and the filter are no part of it, since an agent is tried with others.
    """

    name: str
    states: list[str]
    dt: float
    response: list[float]  # the plant's step from one fixed point, which tells plants apart
    layout: list[list[Any]]  # [name, size, scale] of each part of the unwrapped observation
    observation_size: int
    observation_wrappers: list[str]  # the opaque ones, as are the action wrappers
    action_limits: list[list[float]]
    squared_action: bool
    # The id and arguments that make the environment again, if they are plain values.
    recipe: dict[str, Any] | None
    delay: int = 0
    action_wrappers: list[str] = field(default_factory=list)
    observation_names: list[str] | None = None
    observation_dtype: str = "float32"
    sharing: str = "add"  # under "residual", `action_limits` bound the command
    # The angles that the safe set leaves free, so that either way round leads to a target.
    free_angles: list[str] = field(default_factory=list)
    choices: int = 0  # the environment's discrete actions. The agent has one more, 0

    def __post_init__(self) -> None:
        # Older files list this wrapper even where it changes nothing.
        while self.observation_wrappers[-1:] == [FLATTEN]:
            self.observation_wrappers.pop()

    @classmethod
    def of(cls, env: AnyEnv) -> "Task":
        bare = getattr(env, "unwrapped", None)
        if not isinstance(bare, SimulationEnv):
            raise ValueError(
                "env must be a hitl_gym environment, such as "
                f"gymnasium.make('hitl/Reachability-v0'), or another in WithHuman; got {env!r:.60}"
            )
        plant, scale = bare.plant, bare.action_scale
        shape = single_observation_space(env).shape
        if shape is None or len(shape) != 1:
            raise ValueError("observations must be flat; wrap env in FlattenObservation")
        wrapping = Wrapping.of(env)
        plain = wrapping.normalisers[0].env if wrapping.normalisers else env
        sizes = (plant.n_states, plant.n_human, plant.n_machine)
        point = (np.linspace(0.2, 0.3, size) for size in sizes)
        probe = plant.step(*point) if plant.equations else np.zeros(0)
        return cls(
            bare.scenario.name,
            list(plant.states),
            plant.dt,
            np.nan_to_num(probe).tolist(),
            list(map(list, bare.observation_layout)),
            shape[0],
            wrapping.observation_wrappers,
            [scale.low.tolist(), scale.high.tolist()],
            bool(scale.squared),
            _recipe(env),
            plant.delay,
            wrapping.action_wrappers,
            _names_of(bare.scenario),
            str(single_observation_space(plain).dtype),
            plant.sharing,
            _free_angles(plant, bare.safe_set),
            plant.choices,
        )

    @property
    def action_size(self) -> int:
        return len(self.action_limits[0])

    @cached_property
    def action_scale(self) -> ActionScale:
        low, high = map(np.array, self.action_limits)
        return ActionScale(low, high, self.squared_action, self.sharing == "residual")

    def to_action(self, inputs: Array, observations: Array) -> Array:
        """The actions that give the machine's `inputs` (k, m), in plant units."""
        scale = self.action_scale
        asked = self.read(observations, "human_choice") if scale.residual else None
        if self.choices:
            chosen = np.rint(asked + inputs).clip(scale.low, scale.high)
            return np.where(chosen == asked, 0, chosen - scale.low + 1)
        return scale.to_action(inputs, asked)

    def near(self, states: Array, target: Array) -> Array:
        """`states` (k, n), with each free angle within π of the target's."""
        if not self.free_angles:
            return states
        return np.where(np.isin(self.states, self.free_angles), wrap(states, target), states)

    def shows(self, part: str) -> bool:
        return any(name == part for name, _, _ in self.layout)

    def ordered(self, observation: Any, normalised: bool) -> Any:
        """A labelled observation in the environment's order. Any other is returned as it is."""
        first = observation[0] if isinstance(observation, list) and observation else observation
        labels = first.keys() if hasattr(first, "keys") else getattr(first, "_fields", ())
        if not any(isinstance(label, str) for label in labels):
            return observation
        scaled = normalised or any(scale != 1 for _, _, scale in self.layout)
        if scaled or self.observation_wrappers or self.observation_names is None:
            raise ValueError(
                f"an observation of {self.name} is not simply its logs' columns, so labels do not "
                "say what it holds; give the plain numbers, as the environment gives them"
            )
        return by_name(observation, self.observation_names, "observation")

    def read(self, observations: Array, part: str = "state") -> Array:
        """One named part of observations (k, size), in plant units."""
        if self.observation_wrappers:
            raise ValueError(
                f"this agent reads the plant's state, which {self.observation_wrappers[0]} hides; "
                "use it without that wrapper"
            )
        if part == "human_choice" and self.choices:
            marked = self.read(observations, ONE_HOT).argmax(axis=1, keepdims=True)
            return marked + self.action_scale.low
        first = 0
        for name, size, scale in self.layout:
            if name == part:
                return observations[:, first : first + size] / scale
            first += size
        raise ValueError(f"this agent needs {part!r}, which {self.name} does not observe")

    def difference(self, other: "Task") -> str | None:
        """Why an agent for this task does not fit `other`, or None if it does."""
        if self.name != other.name:
            return f"{self.name}, not {other.name}"
        if self.choices != other.choices:
            kinds = (f"{k} discrete" if k else "continuous" for k in (self.choices, other.choices))
            return "{} with {} actions, not {} ones".format(self.name, *kinds)
        for what in _COMPARED:
            ours, theirs = getattr(self, what), getattr(other, what)
            if ours != theirs:
                return f"{self.name} with {what.replace('_', ' ')} {ours}, not {theirs}"
        if not self.response and self.observation_names != other.observation_names:
            return f"{self.name} observing {self.observation_names}, not {other.observation_names}"
        same = len(self.response) == len(other.response)
        if not same or not np.allclose(self.response, other.response, rtol=1e-7, atol=1e-10):
            return f"{self.name} with other dynamics"
        return None

    def make_env(self) -> AnyEnv:
        """The environment, unwrapped, from its recipe."""
        if self.recipe is None or self.recipe["id"] not in IDS:
            raise ValueError(
                f"this agent needs the {self.name} environment that it was made for, which its "
                "file cannot describe; make that environment and pass it as env="
            )
        # A file must not name code to import, as `scenario` would.
        arguments = {k: v for k, v in self.recipe["arguments"].items() if k not in _NOT_OF_TASK}
        return gymnasium.make(self.recipe["id"], **arguments)


_COMPARED = (
    "states",
    "dt",
    "delay",
    "sharing",
    "layout",
    "observation_wrappers",
    "action_wrappers",
    "observation_size",
    "action_limits",
    "squared_action",
)
_NOT_OF_TASK = (
    "scenario",
    "render_mode",
    "num_envs",
    "vectorization_mode",
    "autoreset_mode",
    "max_episode_steps",
)


def _free_angles(plant: Plant, safe_set: SafeSet) -> list[str]:
    free = plant.periodic & np.isnan(bound_centres(safe_set, plant))
    return [plant.states[k] for k in np.flatnonzero(free)]


def _names_of(scenario: Scenario) -> list[str] | None:
    """The log's column for each number of an observation, if all have one."""
    plant, parts = scenario.plant, scenario.observation
    columns = {"state": plant.states, "time": ["t"], "machine_input": plant.machine_inputs}
    columns |= dict.fromkeys(("human_input", "human_choice"), plant.inputs)
    columns |= dict.fromkeys(("disturbance", "disturbance_choice"), plant.disturbances)
    columns[VISIBLE] = [plant.states[k] for k in getattr(scenario, "visible", ())]
    columns[ONE_HOT] = [f"{plant.inputs[0]} {k}" for k in range(plant.choices)]
    names = [name for part in parts for name in columns.get(part, [""])]
    return names if all(names) and len(set(names)) == len(names) else None


def _recipe(env: AnyEnv) -> dict[str, Any] | None:
    spec = env.unwrapped.spec
    if spec is None or spec.id not in IDS:
        return None
    if spec.kwargs.get("scenario") != gymnasium.spec(spec.id).kwargs["scenario"]:
        return None
    arguments = {name: value for name, value in spec.kwargs.items() if name not in _NOT_OF_TASK}
    plain = all(isinstance(value, str | int | float | None) for value in arguments.values())
    return {"id": spec.id, "arguments": arguments} if plain else None
