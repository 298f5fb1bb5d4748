"""What a human is to the simulation: something that writes an input at every step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.humans.closures import copyable
from hitl_gym.humans.fitted.prediction import InputBelief
from hitl_gym.humans.hidden_memory import watched
from hitl_gym.humans.normals import Normals, draw_row, normals_of
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array, as_choice, as_count, as_points
from hitl_gym.support.kernels import Stage, compiled, stage
from hitl_gym.support.snapshot import installed_as


@dataclass(frozen=True)
class InputChannel:
    """What `Human.bind` is given: the array `out` (inputs, batch) to write, and its `limits`.

    What is executed is clipped to the limits. `batch` holds the `state`, the `time`, the `steps` of
    each episode, and the last step's `human_input`, `machine_input` and `disturbance`.

    When the human is called, `out` holds its previous input. A human with memory reads its past
    from there, so overwriting `out` makes it follow another person's history.
    """

    batch: Batch
    out: Array
    limits: Box
    a_step_ahead: bool = False  # whether futures start from its memory as it was before its stage
    _behind: list["InputChannel"] = field(default_factory=list, repr=False)

    @property
    def intended(self) -> Array:
        """What the human inside all modifiers writes, (inputs, batch), before the limits."""
        return self._behind[0].intended if self._behind else self.out

    @property
    def names(self) -> Sequence[str]:
        """Those of the rows of `out`."""
        return self.limits.names or self.batch.plant.inputs

    def noise(self, rows: int = 1) -> Stage:
        """A function that returns this step's draws from N(0, 1), (rows, batch).

        They follow the episode's seed, and are drawn afresh in each of a monitor's futures.
        """
        return stage(_draw, normals_of(self.batch, as_count(rows, "rows"), np.inf))

    def context(self, name: str) -> Array:
        """An array (rows, batch) of the task: a column of its context, or such as "preview"."""
        named, columns = self.batch.named, self.batch.context_columns
        if as_choice(name, "the context that a human reads", [*columns, *named]) in columns:
            return named["context"][columns.index(name)][None]
        return named[name]

    def behind(self) -> "InputChannel":
        """A channel with its own output, for the human that a modifier wraps."""
        self._behind.append(replace(self, out=self.batch.memory(len(self.out)), _behind=[]))
        return self._behind[-1]


@compiled
def _draw(normals: Normals) -> Array:
    draws = np.empty((len(normals[2]), len(normals[0])))
    for r in range(len(draws)):
        draw_row(normals, r, draws[r])
    return draws


@dataclass(frozen=True)
class Forecast:
    """The next input of each copy, as a Gaussian mixture that is then clipped to the limits.

    `update` is called exactly once after each reset and each step. It reads the batch's state,
    time and executed `human_input`, never the simulated human's own memory.
    """

    weights: Array  # (components, batch)
    means: Array  # (components, inputs, batch)
    covariances: Array  # (components, inputs, inputs)
    update: Stage

    def __post_init__(self) -> None:
        vars(self)["update"] = copyable(self.update)


class Human(ABC):
    """A model of a person. Subclass it and write `bind`.

    A human is immutable, and all that changes during an episode lives in the batch. Seeds, copies,
    pickles and a monitor's futures carry the batch's arrays and nothing else, so keep no memory on
    `self` and use no random generator of your own. For speed, `bind` may return `stage(kernel,
    *arrays)` with a numba function. A filter's `risk=` and the monitor's misfit signal also need
    `forecast`.

    The same interface drives disturbances, such as a lead car or wind.
    """

    # What the model was made for. None fits any plant.
    n_inputs: int | None = None
    n_states: int | None = None
    dt: float | None = None
    names: Sequence[Sequence[str]] = ((), ())  # of the states, and of the inputs
    starts: Array | None = None  # (k, n), the states that this person's logged trials began in
    disturbance: "Human | None" = None  # what moved the plant's disturbances in those logs
    context: Any = None  # the `LoggedDisturbance` that replays the context which it went by there
    # Whether the input ignores the state and the past, so that a monitor can tabulate its effect.
    open_loop = False
    longest_memory = 64  # steps of a given past that `propagate` has it live through

    @abstractmethod
    def bind(self, seat: InputChannel) -> Stage:
        """A function of no arguments that writes the next input to `seat.out`, once a step.

        It may read the state, the time and the last step's inputs from `seat.batch`. It keeps all
        that it remembers in arrays from `seat.batch.memory`, and clears the columns whose `steps`
        are 0. Randomness comes from `seat.noise`, or in a kernel from `seat.batch.noise_slots`.
        """

    def forecast(self, batch: Batch) -> Forecast | None:
        """This model's distribution of the next input in `batch`, if it can state one."""
        return None

    def input_belief(self, x: Array, t: float, past_inputs: Array | None) -> InputBelief | None:
        """The distribution of the next input at one moment, if the model can state one."""
        return None

    def for_rollouts(self) -> "Human":
        """The human that a monitor may run ahead many times without disturbing this one."""
        return self

    def mean_input(self, plant: Plant, states: Array, draws: int = 16) -> Array:
        """The mean executed input (k, m) on a first step from each of `states` (k, n)."""
        states = as_points(states, "states", plant.n_states, names=plant.states)
        batch, limits = Batch(plant, len(states)), plant.human_limits
        choose = bind_human(self.for_rollouts(), InputChannel(batch, batch.human_choice, limits))
        total = np.zeros((len(states), plant.n_human))
        for draw in range(draws):
            # Every state gets the same noise, so that the mean is smooth in the state.
            batch.state[:], batch.keys[:], batch.human_choice[:] = states.T, draw, 0.0
            choose()
            total += limits.clip(batch.human_choice.T)
        return total / draws


def as_human(human: Any, name: str = "human") -> Human:
    if not isinstance(human, Human):
        raise ValueError(
            f"{name} must be a hitl_gym.Human; got {human!r:.60}. Wrap a function in "
            "ScriptedHuman, or open a file with load_human"
        )
    return human


def bind_human(human: Human, channel: InputChannel, name: str = "human") -> Stage:
    """Bind `human`, once its sizes, time step and order of columns are seen to fit the plant."""
    as_human(human, name)
    plant = channel.batch.plant
    for what, made_for, found in (
        ("number of inputs", human.n_inputs, len(channel.out)),
        ("number of states", human.n_states, plant.n_states),
        ("time step", human.dt, plant.dt),
    ):
        if made_for is not None and not np.isclose(made_for, found, rtol=1e-6, atol=0):
            raise ValueError(
                f"the {name}'s {what} is {made_for:g}, but the plant's is {found:g}; "
                "use a model that was made for this plant"
            )
    for learnt, offered in zip(human.names, (plant.states, plant.inputs), strict=False):
        if any(
            own != other and own in offered for own, other in zip(learnt, offered, strict=False)
        ):
            raise ValueError(
                f"the {name} was made for the columns {list(learnt)}, but the plant has "
                f"{offered}; put them in that order, or fit the model again on this plant"
            )
    act = human.bind(channel)
    if not callable(act):
        raise ValueError(f"the {name}'s bind must return the function that acts; got {act!r:.60}")
    of_the_batch = set(map(id, (channel, channel.batch, *channel.batch.memories)))
    if kept := [key for key, value in vars(human).items() if id(value) in of_the_batch]:
        raise ValueError(
            f"the {name}'s bind sets self.{kept[0]}, but one {name} serves many environments and "
            "a monitor's futures; keep it in a local variable of bind"
        )
    closure = copyable(act)
    if closure is not act:
        closure = partial(_act_carefully, closure, channel.batch.state, channel.out)
    if installed_as(type(human).bind.__module__) and closure is act:
        return act
    batch = channel.batch
    carried = [channel.out, *batch.memories, *vars(batch).values()]
    carried = [array for array in carried if isinstance(array, np.ndarray)]
    remedy = "keep it in an array from seat.batch.memory(rows)"
    return watched(closure, closure, partial(_rehearse, closure, channel), remedy, carried)


def _act_carefully(act: Stage, state: Array, out: Array) -> None:
    """Run a user's plain function, and refuse the slips that would otherwise pass unseen."""
    before = state.tobytes()
    if (result := act()) is not None and result is not out:
        raise ValueError("a human's function returned its input; write it to seat.out[:] instead")
    if state.tobytes() != before:
        raise ValueError("a human's function changed batch.state; work on a copy of it")


def _rehearse(act: Stage, channel: InputChannel) -> Array:
    """All that `act` would leave in the batch's memory, which is then put back."""
    saved = [(array, array.copy()) for array in (channel.out, *channel.batch.memories)]
    try:
        act()
        return np.concatenate([array.ravel() for array, _ in saved])
    finally:
        for array, content in saved:
            np.copyto(array, content)


class BoundHuman:
    """A human bound to a channel, with the memory that a rollout must copy to carry on."""

    def __init__(self, human: Human, channel: InputChannel, name: str = "human") -> None:
        earlier = len(channel.batch.memories)
        self.human, self.channel = human, channel
        self.stage = bind_human(human, channel, name)
        self.memories = [channel.out, *channel.batch.memories[earlier:]]


def bind_inputs(batch: Batch, human: Human, disturbance: Human | None) -> list[BoundHuman]:
    """The disturbance, if there is one, and then the human.

    The disturbance takes its noise slots first, so that it is the same whoever the human is.
    """
    plant, bound_humans = batch.plant, []
    if disturbance is not None:
        channel = InputChannel(batch, batch.disturbance_choice, plant.disturbance_limits)
        bound_humans.append(BoundHuman(disturbance, channel, "disturbance"))
    return [
        *bound_humans,
        BoundHuman(human, InputChannel(batch, batch.human_choice, plant.human_limits)),
    ]


class TrackingModel(BoundHuman):
    """A model that is fed the inputs that the real person executed.

    Call `follow` after each reset and step. `memories` then suit a rollout from this moment.
    With `already_chosen`, the real person's coming input is known, and the rollout starts from it.
    """

    def __init__(self, human: Human, batch: Batch, already_chosen: bool) -> None:
        plant = batch.plant
        out = batch.memory(plant.n_human)
        super().__init__(human, InputChannel(batch, out, plant.human_limits, not already_chosen))
        self._already_chosen = already_chosen
        self._live = self.memories
        if not already_chosen:  # the stage runs a step ahead of a rollout, so that gets a copy
            self.memories = [batch.memory(a.shape[:-1], dtype=a.dtype) for a in self._live]

    def follow(self) -> None:
        batch, out = self.channel.batch, self.channel.out
        np.copyto(out, batch.human_input)
        if self._already_chosen:
            self.stage()
            np.copyto(out, batch.human_choice)
        else:
            for copy, live in zip(self.memories, self._live, strict=True):
                np.copyto(copy, live)
            self.stage()


def can_carry_on(human: Human, bound_humans: Sequence[BoundHuman]) -> bool:
    """Whether `human` keeps the same memory as the last of these, and so can go on from a copy."""
    *others, bound = bound_humans
    disturbance = next((other.human.for_rollouts() for other in others), None)
    batch, trial = bound.channel.batch, Batch(bound.channel.batch.plant, 1)
    if batch.context:
        batch.context.human.for_rollouts().bind_to(trial)
    twin = bind_inputs(trial, human, disturbance)[-1]
    return [(a.shape[:-1], a.dtype) for a in twin.memories] == [
        (a.shape[:-1], a.dtype) for a in bound.memories
    ]
