"""The arrays of many copies of one plant, which every stage of a simulation reads and writes."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage
from hitl_gym.support.limits import MAX_BATCH_NUMBERS


class Siblings(NamedTuple):
    """What a batch that is one shard of a vector knows of the others."""

    copies: int  # in the whole vector, which is what limits of size count
    scratch: dict[Any, Array]  # shared with those that never run at the same time as it


class Batch:
    """`size` copies of `plant`. The last axis of every array runs over the copies.

    That layout lets a kernel's innermost loop be vectorised. Arrays are written in place and never
    replaced. A stage that remembers anything takes its array from `memory`, and clears a column
    when it sees `steps == 0` there: that is the whole protocol for resets.
    """

    def __init__(self, plant: Plant, size: int, siblings: Siblings | None = None) -> None:
        self.plant = plant
        self.size = size
        self.whole_size, self._scratch = siblings or (size, {})
        self.memories: list[Array] = []
        self.named: dict[str, Array] = {}
        # The task's context, if it has one: what writes the array "context", and its rows' names.
        self.context: Any = None
        self.context_columns: tuple[str, ...] = ()
        self._taken = {"slots": 0, "numbers": 0}  # which views of the batch share
        self.state = self.memory(plant.n_states, "state")
        self.previous_state = self.memory(plant.n_states)
        # What the sensors gave, with NaN where they gave nothing; and what the machine takes for
        # the state, now and a step ago. An environment with sensors has arrays of their own here.
        self.reading = self.measurement = self.state
        self.previous_measurement = self.previous_state
        self.time = self.memory(1, "time")  # seconds into the episode
        self.epoch = np.zeros(size)  # the time at step 0
        # What the human last chose, before limits. A human who acts first has chosen the next one.
        self.human_choice = self.memory(plant.n_human, "human_choice")
        self.disturbance_choice = self.memory(plant.n_disturbances, "disturbance_choice")
        # The inputs as asked for, within limits, during the last step; zero at a reset.
        self.human_input = self.memory(plant.n_human, "human_input")
        self.machine_input = self.memory(plant.n_machine, "machine_input")
        self.disturbance = self.memory(plant.n_disturbances, "disturbance")
        if plant.sharing == "residual":
            # What the one actuator was told. `machine_input` is this less `human_input`.
            self.command = self.memory(plant.n_human, "command")
        # Commands on their way to a plant with a delay, (delay · inputs, size), the oldest first.
        # With one actuator they are all in the human's.
        self.pending_human = self.memory(plant.delay * plant.n_human, "pending_human")
        self.pending_machine = self.memory(plant.delay * plant.n_machine, "pending_machine")
        self.path = self.scratch(plant.substeps, plant.n_states)  # of the step under way
        self.steps = np.zeros(size, np.int64)  # taken in this episode
        self.keys = np.zeros(size, np.uint64)  # of this step's noise
        self.reward = np.zeros(size)
        self.cost = np.zeros(size)  # 1.0 where the last step left the safe set
        self.terminated = np.zeros(size, np.bool_)
        self.idle = np.zeros(size, np.bool_)  # where a stage's result will be thrown away
        self.unseen: list[Array] = []  # the memories of sensors and actuators as they truly are
        # In guided futures: the arrays of `normal_draws`, and which futures are to take the mean
        # over a human's other chances.
        self.normals: list[Array] = []
        self.scouts = np.zeros(0, np.bool_)
        # Slots whose uniform draw, if below a chance, starts an event. A sampler may seek those.
        self.events: dict[int, float] = {}
        self.leaps: dict[int, float] = {}  # by first slot, as `noise_slots` was told

    def memory(
        self, rows: int | tuple[int, ...], name: str | None = None, dtype: DTypeLike = np.float64
    ) -> Array:
        """A new array of zeros, (*rows, size). With a name, observations and `info` can show it."""
        array = np.zeros(self._counted(rows if isinstance(rows, tuple) else (rows,)), dtype)
        self.memories.append(array)
        if name is not None:
            self.named[name] = array
        return array

    def scratch(self, *rows: int) -> Array:
        """An array (*rows, size) that each step writes before it reads. Shards may share it."""
        shape = self._counted(rows)
        return self._scratch.setdefault((self._taken["numbers"], shape), np.zeros(shape))

    def _counted(self, rows: tuple[int, ...]) -> tuple[int, ...]:
        numbers = self._taken["numbers"] + math.prod(map(int, rows))
        if numbers * self.whole_size > MAX_BATCH_NUMBERS:
            raise ValueError(
                f"{self.whole_size:,} copies of {numbers:,} numbers or more each pass the limit of "
                f"{MAX_BATCH_NUMBERS:,} numbers; use fewer copies or samples, fewer substeps, or "
                "a human who remembers less"
            )
        self._taken["numbers"] = numbers
        return (*rows, self.size)

    def context_by_name(self) -> dict[str, Array]:
        """A copy of each column of the context, (size,), and of any "preview", (size, rows)."""
        found = dict(
            zip(self.context_columns, np.array(self.named.get("context", ())), strict=True)
        )
        if "preview" in self.named:
            found.setdefault("preview", self.named["preview"].T.copy())
        return found

    def noise_slots(self, count: int, leap: float = math.inf) -> int:
        """The first of `count` slots of noise that nobody else draws from.

        `leap` is the size of any rare, large move that they can start within an episode, in spreads
        of the normal draws. A monitor spares futures only where such a move is harmless.
        """
        self.leaps[self._taken["slots"]] = leap
        self._taken["slots"] += count
        return self._taken["slots"] - count

    def normal_draws(self, rows: int) -> Array:
        """Where a sampler gives each step's draws from N(0, 1), (rows, size). Else it is empty."""
        self.normals.append(np.zeros((rows, len(self.scouts))))
        return self.normals[-1]

    def as_measured(self) -> "Batch":
        """The same arrays, with the measurement in place of the state: what the machine knows."""
        if self.measurement is self.state:
            return self
        view = copy.copy(self)
        view.state, view.previous_state = self.measurement, self.previous_measurement
        return view

    def commanded(self) -> "Batch":
        """The same arrays under residual sharing, as a batch of `plant.commanded`."""
        view = copy.copy(self)
        view.plant, view.pending_machine = self.plant.commanded, self.pending_human
        view.machine_input = self.command
        view.human_input = view.pending_human = np.zeros((0, self.size))
        return view

    def run_on(self, chosen: Array | None, stage: Stage) -> None:
        """Run a stage so that only the chosen copies' memory changes. None chooses all."""
        if chosen is None:
            stage()
            return
        before, idle = [array.copy() for array in self.memories], self.idle.copy()
        self.idle[:] = others = ~chosen
        try:
            stage()
        finally:
            self.idle[:] = idle
            for array, saved in zip(self.memories, before, strict=True):
                np.copyto(array, saved, where=others)
