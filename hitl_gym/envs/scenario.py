"""What an environment is made of."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.envs.hardware import Hardware, as_hardware
from hitl_gym.envs.success import as_success
from hitl_gym.geometry.box import Box, as_box
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.base import Human
from hitl_gym.humans.context import Context, as_context
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.circle import centres, on_circle
from hitl_gym.support.checks import Array, as_array, as_points, as_positive, frozen
from hitl_gym.support.immutable import FrozenDict
from hitl_gym.support.kernels import Stage
from hitl_gym.support.labels import Names

Component = Callable[[Batch], Stage]
"""Binds a stage to a batch. It must pickle, so use a class or a partial, not a lambda."""


@dataclass(frozen=True)
class Starts:
    """An episode starts in one of `states` (k, n), moved uniformly by up to ±`spread` (n,)."""

    states: Array
    spread: Array

    def __post_init__(self) -> None:
        for name in ("states", "spread"):
            object.__setattr__(
                self, name, frozen(as_array(getattr(self, name), f"the starts' {name}"))
            )


def as_starts(start: Starts | Box | ArrayLike, states: Names) -> Starts:
    """From one state, several to choose from, or a box to draw from. `states` are their names."""
    n = len(states)
    if isinstance(start, Starts):
        return start
    if isinstance(start, Box):
        if not start.bounded:
            raise ValueError(f"start must be a bounded box; got {start}")
        box = as_box(start, "start", states)
        return Starts(box.center[None], box.half_widths)
    points = as_points(start, "start", n, names=states).reshape(-1, n)
    if len(points) == 0:
        raise ValueError("start holds no state; give at least one")
    return Starts(points, np.zeros(n))


def human_shown(human_first: bool) -> str:
    """The array of the human's that an agent sees: the coming input, or else the last one."""
    return "human_choice" if human_first else "human_input"


def with_pending(observation: Mapping[str, float], plant: Plant) -> dict[str, float]:
    """The observation and, under a delay, the commands on their way, which a plan needs."""
    pending = {"pending_human": 1.0, "pending_machine": 1.0} if plant.delay else {}
    return {**observation, **pending}


def with_context(observation: Mapping[str, float], context: Context) -> dict[str, float]:
    """The observation and then the task's context, if there is any."""
    return {**observation, **({"context": 1.0} if context.columns else {})}


@dataclass(frozen=True)
class Scenario:
    """A task: its plant, human, safe set, starts, reward and observations.

    `SharedControlEnv` and `SharedControlVectorEnv` run it. `safe_set` may be given as a pair (low,
    high), and `starts` as one state, several or a `Box`. A start must lie within the plant's
    `state_limits` and, if a violation terminates, in the safe set. `observation` maps the names of
    arrays, such as "state", "human_input" and "time", to the factors that scale them.
    """

    name: str
    plant: Plant
    human: Human
    safe_set: SafeSet
    starts: Starts
    # Writes `batch.reward` after the plant has moved. It may also set `batch.terminated`.
    reward: Component
    # Named arrays of the batch, each with the factor that scales it. The first is the state.
    # By default the human's last input follows, then any pending commands and any context.
    observation: Mapping[str, float] = None  # type: ignore[assignment]
    # Drives the plant's disturbances, which are otherwise as near zero as their limits allow.
    disturbance: Human | None = None
    # Run after each reset and step, before a human who acts first, to fill named arrays.
    observers: tuple[Component, ...] = ()
    # Further named arrays to put in `info`.
    info: tuple[str, ...] = ()
    # Whether the human chooses before the machine, which may then see `human_choice`.
    human_first: bool = False
    terminate_on_violation: bool = False
    # Taken from the reward of a step that violates the safe set.
    violation_penalty: float = 0.0
    # The machine's input is its limit times a·|a| if this is set, and times a otherwise.
    squared_action: bool = False
    # The `Game` that the reward comes from, if there is one.
    game: Any = None
    # Under "residual" the action corrects the human's command, which comes first, and `plant`
    # becomes the one with a single actuator; see `Plant.under`.
    sharing: str = "add"
    # A safe step that succeeds terminates the episode. This is a set, a function of the state, or
    # an object whose `bind(batch)` gives a stage that writes 1 or 0 to the array "success".
    success: Any = None
    # Added to the reward of that step.
    success_reward: float = 0.0
    # What the person sees beside the state: a source for each name, or logs to replay. By default
    # it is replayed from the human's own logs. It is the batch's array "context", and in `info`.
    context: Context = None  # type: ignore[assignment]

    first_parts: ClassVar[tuple[str, ...]] = ("state",)  # with which an observation may begin
    # How the machine would drive alone to each of the task's goals, for agents that blend. Each has
    # `predict`, from states (k, n) to commands (k, m).
    policies: tuple[Any, ...] = ()
    # The true sensors, gains and delay, where they are not drawn within the plant's bounds.
    hardware: Hardware | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.plant, Plant):
            raise ValueError(
                f"plant must be a LinearPlant or another hitl_gym.Plant; got {self.plant!r:.60}"
            )
        object.__setattr__(self, "context", as_context(self.context, self.human))
        object.__setattr__(self, "plant", self.plant.under(self.sharing))
        residual = self.sharing == "residual"
        if self.observation is None:
            seen = with_pending({"state": 1.0, human_shown(residual): 1.0}, self.plant)
            object.__setattr__(self, "observation", with_context(seen, self.context))
        parts = self.observation if isinstance(self.observation, Mapping) else ()
        if next(iter(parts), None) not in self.first_parts:
            raise ValueError(
                "observation must map names to scales and begin with the state, such as "
                f"{{'state': 1.0, 'time': 0.1}}; got {self.observation!r:.60}"
            )
        as_array(list(self.observation.values()), "observation's scales", (None,))
        as_positive(self.violation_penalty, "violation_penalty", or_zero=True)
        as_positive(self.success_reward, "success_reward", or_zero=True)
        safe_set, starts = (
            on_circle(self.safe_set, self.plant),
            as_starts(self.starts, self.plant.states),
        )
        wrapped = self.plant.wrap(starts.states, centres(safe_set, self.plant))
        settled = {
            "human_first": self.human_first or residual,
            "safe_set": safe_set,
            "success": as_success(self.success, self.plant),
            "starts": Starts(wrapped, starts.spread),
            "reward": reward_for(self.reward, self.plant),
            "observation": FrozenDict(self.observation),
            "hardware": as_hardware(self.hardware, self.plant),
            "observers": tuple(self.observers),
            "info": tuple(self.info),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)


def reward_for(reward: Any, plant: Plant) -> Component:
    """The reward with its labelled values in the plant's order, if it can have any."""
    return reward.for_plant(plant) if hasattr(reward, "for_plant") else reward


def build_scenario(scenario: Scenario | str, arguments: dict[str, Any]) -> Scenario:
    """The scenario itself, or what the function named `module:function` makes of `arguments`."""
    accepted = arguments_of(scenario)
    if "threads" in arguments and "threads" not in accepted:
        raise ValueError("threads= is for gym.make_vec without vectorization_mode=; leave it out")
    if unknown := [name for name in arguments if name not in accepted]:
        raise ValueError(
            f"this environment has no argument {unknown[0]!r}; it takes "
            f"{', '.join([*accepted, 'max_episode_steps', 'render_mode'])}"
        )
    own = {name: value for name, value in arguments.items() if name != "hardware"}
    built = scenario if isinstance(scenario, Scenario) else resolve_name(scenario)(**own)
    return replace(built, hardware=arguments["hardware"]) if "hardware" in arguments else built


def arguments_of(scenario: Scenario | str) -> list[str]:
    if isinstance(scenario, Scenario):
        return ["hardware"]
    return [*inspect.signature(resolve_name(scenario)).parameters, "hardware"]
