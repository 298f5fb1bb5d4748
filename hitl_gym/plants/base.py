"""What every plant has: names, limits, a time step, and a way to advance."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box, Limits, as_box
from hitl_gym.plants.fit import Fit
from hitl_gym.plants.integrator import LARGEST_STATE, PlantModel, at_points
from hitl_gym.plants.probing import check_angles, check_pose, shares_channels
from hitl_gym.support.angles import wrap
from hitl_gym.support.checks import (
    Array,
    as_array,
    as_choice,
    as_count,
    as_points,
    as_positive,
    by_name,
)
from hitl_gym.support.files import PathLike, save_document
from hitl_gym.support.immutable import Finishing, FrozenList, Immutable
from hitl_gym.support.limits import MAX_DELAY, MAX_INPUTS, MAX_STATES
from hitl_gym.support.portable import Portable

if TYPE_CHECKING:
    from hitl_gym.plants.backup import Backup
    from hitl_gym.plants.linear import LinearPlant

Names = Sequence[str] | None
SHARINGS = ("add", "residual")
RESIDUAL = "residual_"  # before a state's name
FILE_KIND, FILE_VERSION = "plant", 1
ERRORS = ("delay", "state_error", "gain_error", "measured")
_LOG_COLUMNS = ("trial", "group", "t")
_MAX_DISTURBANCES = MAX_INPUTS + MAX_STATES  # each state may have a residual
_OFFERS = {
    "linear": "a LinearPlant",
    "affine": "a plant that is affine in its inputs",
    "continuous": "a plant in continuous time",
}


class Plant(Immutable, metaclass=Finishing):
    """A system with three kinds of input: the human's, the machine's and disturbances.

    To write your own in discrete time, subclass it and define `next_state`. Set `affine = True` on
    the class if it is affine in its inputs, which a game needs. A plant cannot be changed once it
    is made. Every kind of plant takes these arguments:

    - `dt` is the seconds for which inputs are held.
    - `states`, `inputs` (the human's), `machine_inputs` and `disturbances` are the names of its
      columns in logs, or their number. By default the machine has as many inputs as the human.
    - `human_limits`, `machine_limits` and `disturbance_limits` are each a `Box` or a pair (low,
      high), and are infinite by default. A filter needs the first and the last. The machine's must
      include 0, and without them an action of ±1 is an input of ±1.
    - `state_limits` are bounds that the state rests against, such as a speed that never turns
      negative. The state is clipped to them after every substep, and filters rely on them.
    - `state_range` is where the model is known to hold, such as the range of its logs. It clips
      nothing, but a filter assumes that a state which nobody steers stays in it.
    - `angles` names the states that are periodic, in radians. `pose` names x, y and the heading of
      a plant whose motion is the same wherever it is and whichever way it points. The heading is
      then an angle, and turns from x toward y. Both are checked against the equations. An angle
      cannot have `state_limits`, and a pose needs speeds and inputs in the vehicle's frame.
    - `delay` is the number of steps from a command, the human's or the machine's, to its effect.
      Disturbances act at once.
    - `measured` names the states that have a sensor, by default all. The others are estimated.
    - `state_error` is the most that each reading is off: one number, or one for each measured
      state.
    - `gain_error` bounds the error of each input's effect. With 0.2, that is 0.8 to 1.2 times the
      model's.
    - `backup` is a `Backup`, a controller that a filter can fall back on.

    `fit` says how well an identified plant predicts held-out logs, and is otherwise None.
    `periodic` (n,) marks the angles. `linear`, `affine` and `continuous` say what the plant offers
    beyond `step`, and a method that needs one of them calls `require`.
    """

    affine = False  # whether ẋ, or x⁺ if that is what the equations give, is affine in the inputs
    continuous = False  # whether it moves between its samples, and is held to the safe set there
    substeps = 1
    sharing = "add"  # see `under`
    equations = True  # False for a `BlackBoxPlant`, which cannot `step`
    choices = 0  # the number of discrete actions, if its one input is a whole number
    dtype: np.dtype[Any] = np.dtype(np.float64)  # in which a policy is shown its states
    _most_states, _most_inputs = MAX_STATES, MAX_INPUTS
    _address: Any  # of the compiled dynamics
    _original: Any  # under "add"

    def __init__(
        self,
        *,
        states: Names | int,
        inputs: Names | int,
        dt: float,
        machine_inputs: Names | int = None,
        disturbances: Names | int = None,
        human_limits: Limits = None,
        machine_limits: Limits = None,
        disturbance_limits: Limits = None,
        state_limits: Limits = None,
        state_range: Limits = None,
        angles: Names = None,
        pose: Names = None,
        delay: int = 0,
        state_error: ArrayLike | None = None,
        gain_error: float = 0.0,
        measured: Names = None,
        backup: Backup | None = None,
        fit: Fit | None = None,
    ) -> None:
        self.states = _as_names(states, "states", "x", 1, self._most_states)
        self.inputs = _as_names(inputs, "inputs", "u", 1, most := self._most_inputs)
        if machine_inputs is None or isinstance(machine_inputs, Integral):
            twins = self.inputs
            if machine_inputs not in (None, len(twins)):
                twins = _as_names(machine_inputs, "machine_inputs", "u", 1, most)
            machine_inputs = [f"{name}_machine" for name in twins]
        self.machine_inputs = _as_names(machine_inputs, "machine_inputs", "u", 1, most)
        self.disturbances = _as_names(
            0 if disturbances is None else disturbances, "disturbances", "d", 0, _MAX_DISTURBANCES
        )
        _check_distinct([*self.states, *self.inputs, *self.machine_inputs, *self.disturbances])
        self.n_states, self.n_human = len(self.states), len(self.inputs)
        self.n_machine, self.n_disturbances = len(self.machine_inputs), len(self.disturbances)
        self.dt = as_positive(dt, "dt")
        self.state_limits = as_box(state_limits, "state_limits", self.states)
        self.human_limits = as_box(human_limits, "human_limits", self.inputs)
        self.machine_limits = as_box(machine_limits, "machine_limits", self.machine_inputs)
        self.disturbance_limits = as_box(
            disturbance_limits, "disturbance_limits", self.disturbances
        )
        self._set_errors(delay, state_error, gain_error, measured)
        self.state_range = as_box(state_range, "state_range", self.states)
        self.pose = self._some_states(pose, "pose")
        if len(self.pose) not in (0, 3):
            raise ValueError(f"pose must name three states: x, y and the heading; got {self.pose}")
        periodic = [*self._some_states(angles, "angles"), *self.pose[2:]]
        self.angles = FrozenList(name for name in self.states if name in periodic)
        self.periodic = np.array([name in periodic for name in self.states])
        limited = np.isfinite([self.state_limits.low, self.state_limits.high]).any(axis=0)
        for k in np.flatnonzero(limited & self.periodic):
            raise ValueError(
                f"{self.states[k]} cannot both go round and rest against state_limits; give it "
                "infinite limits, or leave it out of angles= and pose="
            )
        if backup is not None and not hasattr(backup, "check"):
            raise ValueError(f"backup must be a hitl_gym.Backup; got {backup!r:.60}")
        self.backup: Any = backup
        if fit is not None and list(getattr(fit, "states", ())) != self.states:
            raise ValueError(f"fit must be that of a plant of the states {self.states}, or None")
        self.fit = fit
        if not self.machine_limits.contains(np.zeros(self.n_machine)):
            raise ValueError(
                f"machine_limits must include 0, which is no input; got {self.machine_limits}. "
                "Give the machine's input as an offset from a neutral value"
            )

    def _set_errors(self, delay: int, state_error: Any, gain_error: float, measured: Names) -> None:
        self.delay = as_count(delay, "delay, in steps,", 0, MAX_DELAY)
        self.measured = self.states if measured is None else self._some_states(measured, "measured")
        if not self.measured:
            raise ValueError("measured must name at least one state; leave it out for all")
        self.unmeasured = np.array([name not in self.measured for name in self.states])
        self.state_error = as_state_error(state_error, self, "state_error")
        self.gain_error = as_positive(gain_error, "gain_error", or_zero=True)
        if self.gain_error >= 1:
            raise ValueError(
                f"gain_error is a share of an effect, below 1 (20% is 0.2); got {gain_error}"
            )

    def with_errors(self, **changes: Any) -> Self:
        """A copy with another `delay`, `state_error`, `gain_error` or `measured`."""
        for name in changes:
            as_choice(name, "each argument of with_errors", ERRORS)
        twin = copy.copy(self)
        arguments = {name: vars(twin).pop(name) for name in ERRORS} | changes
        if "state_error" not in changes and arguments["measured"] is not None:
            arguments["state_error"] = self.state_error * np.isin(
                self.states, arguments["measured"]
            )
        del vars(twin)["unmeasured"]
        twin._set_errors(**arguments)
        if self.sharing == "residual":
            twin._original = self._original.with_errors(**changes)
        return twin

    @property
    def reads_exactly(self) -> bool:
        """Whether every state is measured, with no error."""
        return not (self.unmeasured.any() or self.state_error.any())

    @property
    def exact(self) -> bool:
        """Whether it has no error of sensors or of gains. It may have a delay."""
        return self.reads_exactly and not self.gain_error

    def _some_states(self, names: Names, what: str) -> list[str]:
        chosen = [] if names is None else _as_list(names, what)
        for name in chosen:
            as_choice(name, f"each name in {what}", self.states)
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"{what} names a state twice; got {chosen}")
        return FrozenList(chosen)

    def _after_init(self) -> None:
        """Compile a subclass's equations, now that it has set the attributes that they read."""
        kind = type(self)
        if not hasattr(self, "backup"):
            raise ValueError(f"{kind.__name__}.__init__ must call super().__init__(states=…, …)")
        written = kind.next_state is not Plant.next_state
        if written != (kind._dynamics is Plant._dynamics):
            raise ValueError(
                f"{kind.__name__} must have one set of equations; subclass Plant, and define "
                "next_state(self, x, human, machine, disturbance)"
            )
        if written:
            from hitl_gym.plants.jit.compile import compile_rate

            if self.continuous or self.substeps != 1:
                raise ValueError("next_state moves in whole steps; use a NonlinearPlant")
            law = Portable(self.next_state)
            check_result(law.function, "next_state", self.sizes)
            periodic = tuple(self.periodic.tolist())
            self._address = compile_rate((law,), (*self.sizes, 0), discrete=True, periodic=periodic)
        if self.angles:
            check_angles(self)
        if self.pose:
            check_pose(self)
        if self.backup is not None:
            self.backup.check(self)

    def next_state(self, x: Array, human: Array, machine: Array, disturbance: Array) -> Any:
        """x⁺ (n,) from one state and the vector of each kind of input.

        A subclass's is compiled when the plant is made, with the values that its attributes and
        globals then have. Its result is clipped to `state_limits`.
        """
        return self.step(x, human, machine, disturbance)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The numbers of states, and of the human's inputs, the machine's and the disturbances."""
        return self.n_states, self.n_human, self.n_machine, self.n_disturbances

    @property
    def residual_columns(self) -> Array:
        """Which disturbances stand for what the equations leave unexplained, (disturbances,)."""
        names = [RESIDUAL + state for state in self.states]
        return np.array([name in names for name in self.disturbances], dtype=bool)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The sentences that say what its bounds assume. A filter adds them to its own."""
        return ()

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

    def under(self, sharing: str) -> Self:
        """The plant as an environment with this kind of `sharing` runs it.

        Under "residual" it has one actuator, the human's. The machine's input is then a correction
        to the human's, and an environment holds their sum to `human_limits`.
        """
        if as_choice(sharing, "sharing", SHARINGS) == self.sharing:
            return self
        if sharing == "add":
            return self._original
        if not self.human_limits.bounded:
            raise ValueError(
                "under sharing='residual' the one actuator is bounded by human_limits, which must "
                "be finite; give the plant human_limits=(low, high)"
            )
        width = self.human_limits.high - self.human_limits.low
        return self._with_one_channel(
            Box(-width, width), self.inputs, sharing=sharing, _original=self
        )

    @property
    def commanded(self) -> Self:
        """The plant as a filter sees it under residual sharing.

        The human has no input, and the machine's is the command, within the human's limits. Those
        may exclude 0.
        """
        plant, nothing = self.under("residual").under("add"), Box(np.zeros(0), np.zeros(0))
        limits = Box(plant.human_limits.low, plant.human_limits.high)
        return plant._with_one_channel(limits, FrozenList(), human_limits=nothing)

    def _with_one_channel(self, limits: Box, inputs: list[str], **changes: Any) -> Self:
        """A copy whose machine acts, within `limits`, as this plant's human does."""
        twin, names = copy.copy(self), self.machine_inputs
        shared = not self.equations or shares_channels(self)
        if not shared:  # then the backup was made for other actuators
            names, changes["backup"] = FrozenList(f"{name}_machine" for name in self.inputs), None
        if not (shared and inputs):
            changes |= self._rechannelled(len(inputs))
        vars(twin).pop("model", None)
        vars(twin).update(changes, inputs=inputs, n_human=len(inputs), n_machine=len(names))
        vars(twin).update(machine_inputs=names, machine_limits=limits.over(names, "the limits"))
        return twin

    def _rechannelled(self, n_human: int) -> dict[str, Any]:
        """The attributes that hold such a copy's equations. Its human has all inputs, or none."""
        from hitl_gym.plants.jit.compile import with_one_channel

        return {"_address": with_one_channel(self._address, n_human)}

    @property
    def action_limits(self) -> Box:
        """The machine's inputs that actions span: its limits, with ±1 where it has none."""
        low, high = self.machine_limits.low, self.machine_limits.high
        return Box(np.where(np.isfinite(low), low, -1.0), np.where(np.isfinite(high), high, 1.0))

    def _dynamics(self) -> tuple[Array, Any, Array]:
        """The first three fields of `PlantModel`."""
        return np.zeros((0, 0)), self._address, np.zeros(0)

    def within_steps(self) -> Any:
        """What a step needs to follow a continuous plant between its samples."""
        return None

    @cached_property
    def model(self) -> PlantModel:
        """The plant as the kernels `advance` and `rate` take it."""
        low = np.maximum(self.state_limits.low, -LARGEST_STATE)
        high = np.minimum(self.state_limits.high, LARGEST_STATE)
        return PlantModel(*self._dynamics(), self.dt, low, high)

    def model_over(self, seconds: float) -> PlantModel:
        """The `model` of a continuous plant for a step of another length."""
        return self.model._replace(dt=seconds)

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

    def simulate(
        self,
        x: ArrayLike,
        inputs: ArrayLike,
        machine: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
    ) -> Array:
        """The path (..., steps + 1, n) from `x` (..., n) under `inputs` (..., steps, m).

        It begins with `x`, and its angles do not jump. The machine's inputs and the disturbances
        are like `inputs`, or one vector for all steps. Commands act after the plant's `delay`,
        with none before them, and are not held to their limits.
        """
        names = (self.inputs, self.machine_inputs, self.disturbances)
        given = map(_as_sequence, (inputs, machine, disturbance), names)
        start, *sequences = self._as_points(x, *given)
        if sequences[0].ndim < 2:
            raise ValueError(
                f"inputs must have a row for each step, (steps, {self.n_human}); "
                f"got shape {sequences[0].shape}"
            )
        shapes = [(*start.shape[:-1], 1), *(rows.shape[:-1] for rows in sequences)]
        try:
            *stack, steps = np.broadcast_shapes(*shapes)
        except ValueError:
            raise ValueError(
                f"x and the inputs have the leading shapes {shapes}, which do not broadcast; "
                "give equally many steps of each, for one start or for each"
            ) from None
        asked, added, pushes = (
            np.moveaxis(np.broadcast_to(rows, (*stack, steps, rows.shape[-1])), -2, 0)
            for rows in sequences
        )
        path = np.empty((steps + 1, *stack, self.n_states))
        path[0], idle = start, (np.zeros(self.n_human), np.zeros(self.n_machine))
        for k in range(steps):
            acting = idle if k < self.delay else (asked[k - self.delay], added[k - self.delay])
            path[k + 1] = at_points(self.model, (path[k], *acting, pushes[k]), self.substeps)[-1]
        return np.moveaxis(path, 0, -2)

    def wrap(self, x: Array, centre: ArrayLike = 0.0) -> Array:
        """States (..., n) with each angle moved by whole turns to within π of `centre`'s.

        So wrap(a − b) is the short way from the state b to a.
        """
        return np.where(self.periodic, wrap(np.asarray(x), centre), x) if self.angles else x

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

    def to_json(self) -> dict[str, Any] | None:
        """The plant as plain data, or None if its equations are code."""
        return None

    def save(self, path: PathLike) -> None:
        """Write the JSON file that `load_plant` reads. A backup is not saved."""
        if (content := self.to_json()) is None:
            raise ValueError(
                f"a {type(self).__name__} is code, which files do not hold; keep it in a module of "
                "your own. Linear and identified plants can be saved"
            )
        save_document(path, FILE_KIND, FILE_VERSION, {"plant": content})

    def _written(self) -> list[str]:
        """Its equations, a line each, if they are data."""
        return []

    def __str__(self) -> str:
        """An identified plant's equations, delay and limits."""
        if self.fit is None:
            return repr(self)
        lines = self._written()
        for names, box, meaning in (
            (self.inputs, self.human_limits, "within"),
            (self.machine_inputs, self.machine_limits, "within"),
            (self.disturbances, self.disturbance_limits, "within"),
            (self.states, self.state_limits, "stops at"),
            (self.states, self.state_range, "logged in"),
        ):
            for name, low, high in zip(names, box.low, box.high, strict=True):
                if np.isfinite([low, high]).any():
                    lines.append(f"{name} {meaning} [{low:.4g}, {high:.4g}]")
        for name, error in zip(self.states, self.state_error, strict=True):
            if name not in self.measured:
                lines.append(f"{name} is not measured")
            elif error:
                lines.append(f"{name} is measured to within {error:.2g}")
        if self.gain_error:
            lines.append(f"each input's effect is within {self.gain_error:.0%} of this")
        heading = f"The plant, with a step of {self.dt:g} s and a delay of {self.delay} step(s):"
        return "\n  ".join([heading, *lines])

    def __format__(self, specification: str) -> str:
        return format(repr(self), specification)  # within a sentence, the short form

    def __repr__(self) -> str:
        return f"{type(self).__name__}(states={self.states}, inputs={self.inputs}, dt={self.dt:g})"


def result_shape(function: Any, name: str, sizes: Sequence[int], *rest: Array) -> tuple[int, ...]:
    """The shape of what a user's function gives for vectors of these sizes, and then `rest`.

    It is called as Python, where errors are readable.
    """
    vectors = [np.linspace(0.1, 0.2, size) for size in sizes]
    call = f"{name} failed on the state {vectors[0].tolist()}"
    try:
        with np.errstate(all="ignore"):
            value = function(*vectors, *rest)
        if hasattr(value, "keys"):
            raise TypeError("its result is labelled; return plain numbers, in the states' order")
        if value is None:
            raise TypeError("it returned nothing")
        return np.asarray(value, dtype=float).shape or (1,)
    except Exception as error:
        others = f"{len(rest[0])} parameters" if rest else f"inputs of sizes {sizes[1:]}"
        advice = "; a third argument needs disturbances=" if name.endswith("(x, u)") else ""
        raise ValueError(
            f"{call} with {others} ({error!r}); it must take one state, of {sizes[0]} numbers, "
            f"and return numbers{advice if isinstance(error, TypeError) else ''}"
        ) from error


def check_result(function: Any, name: str, sizes: Sequence[int]) -> None:
    """Refuse equations that do not give a number for each of `sizes[0]` states."""
    if (shape := result_shape(function, name, sizes)) != (sizes[0],):
        raise ValueError(f"{name} must give {sizes[0]} numbers; got shape {shape}")


def as_state_error(value: Any, plant: Plant, what: str) -> Array:
    """A bound (n,) from one number, or one for each state or each measured state."""
    errors, rows = np.zeros(plant.n_states), [plant.states.index(name) for name in plant.measured]
    if value is None or isinstance(value, Real):
        value = [value or 0.0] * len(rows)
    labelled = hasattr(value, "keys")
    given = as_array(value, what, (None,), names=plant.measured)
    if len(given) not in (len(rows), len(errors)):
        raise ValueError(
            f"{what} must have a number for each measured state, {plant.measured}; got {len(given)}"
        )
    errors[rows] = given if labelled or len(given) < len(errors) else given[rows]
    if (errors < 0).any():
        raise ValueError(f"{what} is the most that a reading is off, so not below 0; got {given}")
    return errors


def named(names: Any, count: int, what: str) -> Names | int:
    """The names that a user gave for `count` columns of the equations, or else `count`."""
    if names is not None and len(names := _as_list(names, what)) != count:
        raise ValueError(
            f"{what} has {len(names)} names, but the dynamics have {count}; give one each"
        )
    return count if names is None else names


def _as_sequence(value: Any, names: Sequence[str]) -> Array | None:
    """For a single input, a vector holds its value at each step."""
    if value is None:
        return None
    rows = as_array(by_name(value, names, "inputs"), "a sequence of inputs")
    return rows[:, None] if rows.ndim == len(names) == 1 else rows


def _as_list(names: Any, what: str) -> list[str]:
    if (
        isinstance(names, str)
        or not np.iterable(names)
        or not all(isinstance(name, str) and name.strip() for name in names)
    ):
        raise ValueError(f"{what} must be a list of names, such as ['a', 'b']; got {names!r}")
    return list(map(str, names))


def _as_names(names: Any, what: str, letter: str, least: int, most: int) -> list[str]:
    given = None if isinstance(names, Integral) else _as_list(names, what)
    count = as_count(names if given is None else len(given), f"the number of {what}", least, most)
    return FrozenList(given or (f"{letter}{k + 1}" for k in range(count)))


def _check_distinct(names: list[str]) -> None:
    for index, name in enumerate(names):
        if name in (*_LOG_COLUMNS, *names[:index]):
            raise ValueError(
                f"the name {name!r} is taken; names must differ from each other and from the "
                f"logs' columns {', '.join(_LOG_COLUMNS)}"
            )
