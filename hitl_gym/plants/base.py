"""What every plant has: names, limits, a time step, and a way to advance."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box, Limits, as_box
from hitl_gym.plants.integrator import LARGEST_STATE, PlantModel, at_points
from hitl_gym.support.checks import Array, as_count, as_points, as_positive
from hitl_gym.support.immutable import FrozenList, Immutable
from hitl_gym.support.limits import MAX_DELAY, MAX_INPUTS, MAX_STATES

if TYPE_CHECKING:
    from hitl_gym.plants.linear import LinearPlant

Names = Sequence[str] | None
_LOG_COLUMNS = ("trial", "group", "t")
_OFFERS = {
    "linear": "a LinearPlant",
    "affine": "a plant that is affine in its inputs",
    "continuous": "a plant in continuous time",
}


class Plant(Immutable, ABC):
    """A system with three kinds of input: the human's, the machine's and disturbances.

    `states`, `inputs` (the human's), `machine_inputs` and `disturbances` are the names of its
    columns in logs. Each kind has limits, a `Box` that is infinite where none was given.
    `state_limits` are stops that the state rests against, such as a speed that never turns
    negative: the state is clipped to them after every substep, and filters rely on them.

    `delay` is the number of steps from a command, the human's or the machine's, to its effect.
    `state_range` is where the model is known to hold, such as the range of its logs. It clips
    nothing, but a filter assumes that a state which nobody steers stays in it.

    Every plant can `step`. A method that needs more reads `linear`, `affine` or `continuous`, or
    calls `require`.
    """

    affine = False  # whether ẋ, or x⁺ if that is what the equations give, is affine in the inputs
    continuous = False  # whether it moves between its samples, and is held to the safe set there
    substeps: int
    backup: Any = None  # a `Backup`, which filters use where no invariant set can be computed

    def __init__(
        self,
        sizes: tuple[int, int, int, int],
        dt: float,
        names: tuple[Names, Names, Names, Names],
        limits: tuple[Limits, Limits, Limits, Limits],
        delay: int = 0,
        state_range: Limits = None,
    ) -> None:
        """Each tuple is ordered state, human, machine, disturbance."""
        self.n_states = as_count(sizes[0], "the number of states", 1, MAX_STATES)
        self.n_human = as_count(sizes[1], "the number of human inputs", 1, MAX_INPUTS)
        self.n_machine = as_count(sizes[2], "the number of machine inputs", 1, MAX_INPUTS)
        self.n_disturbances = as_count(
            sizes[3], "the number of disturbances", 0, MAX_INPUTS + MAX_STATES
        )
        self.dt = as_positive(dt, "dt")
        self.states = _as_names(names[0], "states", _numbered("x", self.n_states))
        self.inputs = _as_names(names[1], "inputs", _numbered("u", self.n_human))
        twins = self.inputs if self.n_machine == self.n_human else _numbered("u", self.n_machine)
        self.machine_inputs = _as_names(names[2], "machine_inputs", [f"{u}_machine" for u in twins])
        self.disturbances = _as_names(names[3], "disturbances", _numbered("d", self.n_disturbances))
        _check_distinct([*self.states, *self.inputs, *self.machine_inputs, *self.disturbances])
        self.state_limits = as_box(limits[0], "state_limits", self.states)
        self.human_limits = as_box(limits[1], "human_limits", self.inputs)
        self.machine_limits = as_box(limits[2], "machine_limits", self.machine_inputs)
        self.disturbance_limits = as_box(limits[3], "disturbance_limits", self.disturbances)
        self.delay = as_count(delay, "delay, in steps,", 0, MAX_DELAY)
        self.state_range = as_box(state_range, "state_range", self.states)
        if not self.machine_limits.contains(np.zeros(self.n_machine)):
            raise ValueError(
                f"machine_limits must include 0, which is no input; got {self.machine_limits}. "
                "Give the machine's input as an offset from a neutral value"
            )

    @property
    def linear(self) -> LinearPlant | None:
        """The plant's matrices, if x⁺ = Ax + Bu. It may be continuous too."""
        return None

    @overload
    def require(self, offer: Literal["linear"], method: str, alternative: str) -> LinearPlant: ...
    @overload
    def require(
        self, offer: Literal["affine", "continuous"], method: str, alternative: str
    ) -> Plant: ...
    def require(self, offer: str, method: str, alternative: str) -> Plant:
        """The plant, or its matrices for "linear". Raises if it lacks what `method` needs."""
        if not (offered := getattr(self, offer)):
            raise ValueError(
                f"{method} needs {_OFFERS[offer]}, and this {type(self).__name__} is not one; "
                f"{alternative}"
            )
        return offered if offer == "linear" else self

    def refuse_delay(self, method: str, alternative: str) -> None:
        """Raise if commands take effect late, which `method` cannot allow for."""
        if self.delay:
            raise ValueError(
                f"{method} needs commands to act at once, but this plant has delay={self.delay}; "
                f"{alternative}"
            )

    def _take_backup(self, backup: Any) -> None:
        if backup is not None:
            if not hasattr(backup, "check"):
                raise ValueError(f"backup must be a hitl_gym.Backup; got {backup!r:.60}")
            backup.check(self)
        self.backup = backup

    @property
    def action_limits(self) -> Box:
        """The machine's inputs that actions span: its limits, with ±1 where it has none."""
        low, high = self.machine_limits.low, self.machine_limits.high
        return Box(np.where(np.isfinite(low), low, -1.0), np.where(np.isfinite(high), high, 1.0))

    @abstractmethod
    def _dynamics(self) -> tuple[Array, Any, Array]:
        """The first three fields of `PlantModel`."""

    @abstractmethod
    def within_steps(self) -> Any:
        """What `motion` needs to follow the plant between its samples; None in discrete time."""

    @cached_property
    def model(self) -> PlantModel:
        """The plant as the kernels `advance` and `rate` take it."""
        low = np.maximum(self.state_limits.low, -LARGEST_STATE)
        high = np.minimum(self.state_limits.high, LARGEST_STATE)
        return PlantModel(*self._dynamics(), self.dt, low, high)

    def step(
        self,
        x: ArrayLike,
        human: ArrayLike | None = None,
        machine: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
    ) -> Array:
        """The state one step on, (..., n). Arguments broadcast, and an absent input is zero.

        Inputs are applied as given: it is the environment that limits and delays them.
        """
        return self.path(x, human, machine, disturbance)[-1]

    def path(
        self,
        x: ArrayLike,
        human: ArrayLike | None = None,
        machine: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
    ) -> Array:
        """The state after each substep of one step, (substeps, ..., n)."""
        return at_points(self.model, self._as_points(x, human, machine, disturbance), self.substeps)

    def _as_points(self, *values: ArrayLike | None) -> list[Array]:
        """A state and three inputs, checked. An absent one is zero."""
        columns = (self.states, self.inputs, self.machine_inputs, self.disturbances)
        kinds = ("x", "the human's input", "the machine's input", "the disturbance")
        return [
            np.zeros(len(names))
            if value is None
            else as_points(value, kind, len(names), names=names)
            for value, kind, names in zip(values, kinds, columns, strict=True)
        ]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(states={self.states}, inputs={self.inputs}, dt={self.dt:g})"


def _numbered(letter: str, count: int) -> list[str]:
    return [f"{letter}{k + 1}" for k in range(count)]


def _as_names(names: Names, what: str, default: list[str]) -> list[str]:
    if names is None:
        return FrozenList(default)
    if (
        isinstance(names, str)
        or not np.iterable(names)
        or not all(isinstance(name, str) and name.strip() for name in names)
    ):
        raise ValueError(f"{what} must be a list of names, such as {default}; got {names!r}")
    if len(names) != len(default):
        raise ValueError(
            f"{what} has {len(names)} names, but the dynamics have {len(default)}; give one each"
        )
    return FrozenList(map(str, names))


def _check_distinct(names: list[str]) -> None:
    for index, name in enumerate(names):
        if name in (*_LOG_COLUMNS, *names[:index]):
            raise ValueError(
                f"the name {name!r} is taken; names must differ from each other and from the "
                f"logs' columns {', '.join(_LOG_COLUMNS)}"
            )
