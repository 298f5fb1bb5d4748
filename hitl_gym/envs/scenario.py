"""What an environment is made of."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.polytope import SafeSet, as_safe_set
from hitl_gym.humans.base import Human
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array, as_array, as_points, as_positive
from hitl_gym.support.kernels import Stage

Component = Callable[[Batch], Stage]
"""Binds a stage to a batch. It must pickle, so use a class or a partial, not a lambda."""


@dataclass(frozen=True)
class Starts:
    """An episode starts in one of `states` (k, n), moved uniformly by up to ±`spread` (n,)."""

    states: Array
    spread: Array


def as_starts(start: Starts | Box | ArrayLike, n_states: int) -> Starts:
    """From one state, several to choose from, or a box to draw from."""
    if isinstance(start, Starts):
        return start
    if isinstance(start, Box):
        if not start.bounded:
            raise ValueError(f"start must be a bounded box; got {start}")
        return Starts(as_points(start.center, "start", n_states)[None], start.half_widths)
    states = as_points(start, "start", n_states).reshape(-1, n_states)
    if len(states) == 0:
        raise ValueError("start holds no state; give at least one")
    return Starts(states, np.zeros(n_states))


@dataclass(frozen=True)
class Scenario:
    """A task, with no stepping logic. `Simulation` runs it.

    `safe_set` may be given as a pair (low, high), and `starts` as one state, several or a `Box`.
    """

    name: str
    plant: Plant
    human: Human
    safe_set: SafeSet
    starts: Starts
    # Writes `batch.reward` after the plant has moved. It may also set `batch.terminated`.
    reward: Component
    # Named arrays of the batch, each with the factor that scales it. The first is the state.
    observation: Mapping[str, float] = field(
        default_factory=lambda: {"state": 1.0, "human_input": 1.0}
    )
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

    def __post_init__(self) -> None:
        if not isinstance(self.plant, Plant):
            raise ValueError(
                f"plant must be a LinearPlant or a ControlAffinePlant; got {self.plant!r:.60}"
            )
        if not isinstance(self.observation, Mapping) or list(self.observation)[:1] != ["state"]:
            raise ValueError(
                "observation must map names to scales and begin with the state, such as "
                f"{{'state': 1.0, 'time': 0.1}}; got {self.observation!r:.60}"
            )
        as_array(list(self.observation.values()), "observation's scales", (None,))
        as_positive(self.violation_penalty, "violation_penalty", or_zero=True)
        object.__setattr__(self, "safe_set", as_safe_set(self.safe_set, self.plant.n_states))
        object.__setattr__(self, "starts", as_starts(self.starts, self.plant.n_states))


def build_scenario(scenario: Scenario | str, arguments: dict[str, Any]) -> Scenario:
    """The scenario itself, or what the function named `module:function` makes of `arguments`."""
    make = (lambda: scenario) if isinstance(scenario, Scenario) else resolve_name(scenario)
    accepted = inspect.signature(make).parameters
    if unknown := [name for name in arguments if name not in accepted]:
        raise ValueError(
            f"this environment has no argument {unknown[0]!r}; it takes "
            f"{', '.join([*accepted, 'max_episode_steps', 'render_mode'])}"
        )
    return make(**arguments)
