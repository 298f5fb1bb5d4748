"""The sensors and actuators that an environment really has, which the plant only bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box
from hitl_gym.humans.base import Human, InputChannel, bind_human
from hitl_gym.plants.base import Plant, as_state_error
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.command import Command, pass_on
from hitl_gym.plants.estimator import CENTRE, Estimator
from hitl_gym.plants.probing import shares_channels
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array, as_array, as_count, by_name
from hitl_gym.support.kernels import Stage, in_order, kernel, stage
from hitl_gym.support.limits import MAX_DELAY
from hitl_gym.support.noise import uniform


@dataclass(frozen=True)
class Hardware:
    """The sensors and actuators that an environment really has, for its argument `hardware=`.

    Agents, monitors and filters know only what the plant states. By default each reading's error is
    uniform within the plant's `state_error`, each episode draws its gains uniformly within the
    `gain_error`, and commands take the plant's `delay`.

    - `sensor` is another bound on the readings' noise. It may also be a `Human`, such as a
      `ScriptedHuman`, who sees the true state and gives the error of each measured state. NaN loses
      the reading.
    - `gain` is the factor on each input's effect. It is one number, one for each of the human's
      inputs and then the machine's, or a `Human` who gives those at every step. Under residual
      sharing only the human's count.
    - `delay` is the true number of steps from a command to its effect.

    None of these is held to the plant's bounds, which such a `Human` finds in `seat.limits`.
    """

    sensor: Human | ArrayLike | None = None
    gain: Human | ArrayLike | None = None
    delay: int | None = None

    def __post_init__(self) -> None:
        if self.delay is not None:
            as_count(self.delay, "the hardware's delay, in steps,", 0, MAX_DELAY)

    def bind_actuators(self, batch: Batch, command: Command) -> Command:
        """`command`, with the true delay and gains."""
        earlier, command = len(batch.memories), self._actuated(batch, command)
        batch.unseen += batch.memories[earlier:]
        return command

    def _actuated(self, batch: Batch, command: Command) -> Command:
        plant, (stages, human, machine) = batch.plant, command
        if self.delay not in (None, plant.delay):
            rest = np.zeros(plant.n_human)
            human, machine = batch.human_input, batch.machine_input
            if plant.sharing == "residual":
                human, machine = batch.command, np.zeros_like(machine)
                rest = plant.human_limits.clip(rest)
            queues = [
                (rows, batch.memory(len(rows) * self.delay), np.zeros_like(rows))
                for rows in (human, machine)
            ]
            stages += (stage(_delay, batch.steps, rest, *queues),)
            human, machine = queues[0][2], queues[1][2]
        if self.gain is None and not plant.gain_error:
            return Command(stages, human, machine)
        one_actuator = plant.sharing == "residual"
        names = [*plant.inputs, *([] if one_actuator else plant.machine_inputs)]
        gains, ones = batch.memory(len(names), "gain"), np.ones(len(names))
        if isinstance(self.gain, Human):
            seat = InputChannel(batch, gains, _about(1.0, plant.gain_error * ones, names))
            choose = bind_human(self.gain, seat, "gain")
        else:
            ends = [ones - plant.gain_error, ones + plant.gain_error]
            if self.gain is not None:
                given = self.gain * ones if isinstance(self.gain, Real) else self.gain
                ends = [as_array(by_name(given, names, "gain"), "gain", ones.shape)] * 2
            # The human and the machine meet the same gain where they drive the same actuator.
            own = np.arange(len(names)) % (plant.n_human if shares_channels(plant) else len(names))
            slots = batch.noise_slots(len(names)) + own
            choose = stage(_draw_gains, np.array(ends), slots, batch.keys, batch.steps, gains)
        acting = (np.zeros_like(human), np.zeros_like(machine))
        return Command((*stages, choose, stage(_scale, gains, (human, machine), acting)), *acting)

    def bind_sensors(self, batch: Batch, region: Callable[[], Box], centres: Array) -> list[Stage]:
        """The stages that write the batch's `reading` and `measurement` of its present state.

        States that are not measured are read once, at the start, as those of a machine at rest are
        known. `region` gives where the plant is expected, and `centres` are its angles'.
        """
        plant = batch.plant
        if self.sensor is None and plant.reads_exactly:
            return []
        n, rows = plant.n_states, np.array([plant.states.index(name) for name in plant.measured])
        earlier = len(batch.memories)
        batch.reading, batch.measurement = batch.memory(n), batch.memory(n, "measurement")
        batch.previous_measurement, errors = batch.memory(n), batch.memory(len(rows))
        if isinstance(self.sensor, Human):
            seat = InputChannel(batch, errors, _about(0.0, plant.state_error[rows], plant.measured))
            stages = [bind_human(self.sensor, seat, "sensor")]
        else:
            noise = plant.state_error if self.sensor is None else self.sensor
            bound, slot = as_state_error(noise, plant, "sensor")[rows], batch.noise_slots(n)
            stages = [stage(_draw_errors, bound, slot, batch.keys, errors)]
        stages += [stage(_read, rows, centres, batch.steps, batch.state, errors, batch.reading)]
        batch.unseen += batch.memories[earlier:]
        estimate = None
        if plant.unmeasured.any():
            seen = batch.commanded() if plant.sharing == "residual" else batch
            estimate = Estimator(seen.plant, region(), True).bind(seen)
            stages += [estimate.update]
        shown = (batch.measurement, batch.previous_measurement)
        box = estimate and estimate.box
        return [in_order(*stages, stage(_show, centres, batch.steps, batch.reading, box, shown))]


def _about(centre: float, radii: Array, names: list[str]) -> Box:
    radii = np.maximum(radii, 1e-15)  # a box has some width
    return Box(centre - radii, centre + radii).over(names, "the limits")


def as_hardware(hardware: Any, plant: Plant) -> Hardware | None:
    if hardware is not None and not isinstance(hardware, Hardware):
        raise ValueError(f"hardware must be a hitl_gym.Hardware; got {hardware!r:.60}")
    if hardware is not None and not plant.equations:
        plant.require("affine", "hardware=", "")
    return hardware


@kernel
def _delay(
    steps: Array,
    rest: Array,
    human: tuple[Array, Array, Array],
    machine: tuple[Array, Array, Array],
) -> None:
    for i in range(len(steps)):
        if steps[i] == 0:
            for r in range(len(human[1])):
                human[1][r, i] = rest[r % len(rest)]
            for r in range(len(machine[1])):
                machine[1][r, i] = 0.0
    pass_on(*human)
    pass_on(*machine)


@kernel
def _draw_gains(ends: Array, slots: Array, keys: Array, steps: Array, gains: Array) -> None:
    for i in range(len(steps)):
        for r in range(len(gains) if steps[i] == 0 else 0):
            gains[r, i] = ends[0, r] + (ends[1, r] - ends[0, r]) * uniform(keys[i], slots[r])


@kernel
def _scale(gains: Array, commands: tuple[Array, Array], acting: tuple[Array, Array]) -> None:
    for k in range(2):
        for r in range(len(commands[k])):
            gain = gains[(k * len(commands[0]) + r) % len(gains)]
            for i in range(len(gain)):
                acting[k][r, i] = gain[i] * commands[k][r, i]


@kernel
def _draw_errors(bound: Array, slot: int, keys: Array, errors: Array) -> None:
    for r in range(len(errors)):
        for i in range(len(keys)):
            errors[r, i] = bound[r] * (2.0 * uniform(keys[i], slot + r) - 1.0)


@kernel
def _read(
    rows: Array, centres: Array, steps: Array, state: Array, errors: Array, reading: Array
) -> None:
    for r in range(len(state)):
        for i in range(len(steps)):
            reading[r, i] = state[r, i] if steps[i] == 0 else math.nan
    for k, r in enumerate(rows):
        for i in range(len(steps)):
            value = state[r, i] + errors[k, i]
            reading[r, i] = value if math.isnan(centres[r]) else wrap_one(value, centres[r])


@kernel
def _show(
    centres: Array, steps: Array, reading: Array, box: Array | None, shown: tuple[Array, Array]
) -> None:
    """In place of a missing reading, the estimate if there is one, and otherwise the last."""
    measurement, previous = shown
    for r in range(len(reading)):
        for i in range(len(steps)):
            value, last = reading[r, i], measurement[r, i] if steps[i] else 0.0
            if not math.isfinite(value):
                value = last if box is None else box[CENTRE, r, i]
            if not math.isnan(centres[r]):
                value = wrap_one(value, centres[r])
                last = wrap_one(last, value)
            measurement[r, i], previous[r, i] = value, last if steps[i] else value
