"""A predictor's risk without Gymnasium, for a real control loop."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Limits
from hitl_gym.geometry.level_set import LevelSet
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.base import SHARINGS, Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.circle import centres, on_circle, wrap_states
from hitl_gym.plants.command import bind_command
from hitl_gym.plants.integrator import LARGEST_STATE
from hitl_gym.reach.predictor.predictor import Predictor
from hitl_gym.reach.tube import Tube
from hitl_gym.support.checks import Array, as_choice, load_into
from hitl_gym.support.elementary import clamp
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import in_order, kernel, stage
from hitl_gym.support.status import Status

_STATUSES = {int(status): status for status in Status}


class Monitor(Immutable):
    """`risk, status = monitor(x, human, executed)`, once a step: `ReachabilityMonitor`'s risk.

    That is the chance that the path leaves `safe_set` within `horizon` steps (10 by default), if
    the machine holds its last input. `plant` and `sharing` are the predictor's unless given.
    """

    def __init__(
        self,
        predictor: Predictor,
        safe_set: SafeSet | Limits,
        horizon: int | None = None,
        *,
        plant: Plant | None = None,
        sharing: str | None = None,
    ) -> None:
        if not isinstance(predictor, Predictor):
            raise ValueError(
                f"predictor must come from fit_predictor or load_predictor; got {predictor!r:.60}"
            )
        if not isinstance(plant := plant or predictor.black_box or predictor.plant, Plant):
            raise ValueError(f"plant must be a Plant, such as a LinearPlant; got {plant!r:.60}")
        if sharing is not None:
            plant = plant.under(as_choice(sharing, "sharing", SHARINGS))
        self.predictor, self.plant, self.safe_set = predictor, plant, on_circle(safe_set, plant)
        self.horizon = min(10, predictor.horizon) if horizon is None else horizon
        self._batch = batch = Batch(plant, 1)
        batch.context_columns = predictor.context
        self._context = batch.memory(len(predictor.context), "context")
        self._watch = predictor.watch(batch, self.safe_set, self.horizon)
        executed, machine = batch.memory(plant.n_machine), batch.memory(plant.n_machine)
        kept = (batch.state, batch.human_choice, executed)
        self._given = tuple(np.zeros(len(rows)) for rows in kept)
        self._residual, limits = plant.sharing == "residual", plant.human_limits
        self._admit = stage(
            _admit,
            tuple(zip(self._given, kept, strict=True)),
            machine,
            np.array([limits.low, limits.high]) if self._residual else None,
            centres(self.safe_set, plant),
            (batch.steps, batch.time, plant.dt),
        )
        self._command = in_order(*bind_command(batch, machine).stages)
        self.reset()
        self(np.zeros(plant.n_states))  # so that the first real call finds the code in memory
        self.tube().risk(LevelSet(np.sum))
        self.reset()

    def reset(self) -> None:
        """Start an episode, at time 0 and with no past."""
        batch, plant = self._batch, self.plant
        for memory in batch.memories:
            memory[:] = 0
        batch.steps[:] = -1
        if self._residual:
            rest = plant.human_limits.clip(np.zeros(plant.n_human))
            batch.pending_human[:, 0] = np.tile(rest, plant.delay)

    def __call__(
        self,
        state: ArrayLike,
        human: ArrayLike | None = None,
        executed: ArrayLike | None = None,
        context: Mapping[str, float] | ArrayLike | None = None,
    ) -> tuple[float, Status]:
        """The risk from `state`, which followed the inputs `human` and `executed`.

        `executed` is what a `Shield` returned: the machine's input, or under residual sharing the
        command. Without it the machine did nothing. An episode's first call needs neither.

        It never raises on NaN or infinity. Such a number keeps its last value, and the status is
        `UNCALIBRATED`. Until a whole state has been read, the risk is 1.
        """
        plant, watch, (x, asked, applied) = self.plant, self._watch, self._given
        load_into(x, state, "state", plant.states)
        if under_way := self._batch.steps.item() >= 0:
            if human is None:
                raise ValueError(
                    "pass the human's input during the last step as a second argument, or call "
                    "reset() if this state starts an episode"
                )
            load_into(asked, human, "human", plant.inputs)
            if executed is None:
                applied[:] = asked if self._residual else 0.0
            else:
                names = plant.inputs if self._residual else plant.machine_inputs
                load_into(applied, executed, "executed", names)
        if context is None:
            self._context[:] = np.nan
        else:
            load_into(self._context[:, 0], context, "context", self.predictor.context)
        is_lost = self._admit()
        if under_way:
            self._command()
        elif is_lost:
            return 1.0, Status.UNCALIBRATED
        watch.update()
        return watch.risk.item(), Status.UNCALIBRATED if is_lost else _STATUSES[watch.status.item()]

    def tube(self) -> Tube:
        """The predictor's tube from the state of the last call."""
        if self._batch.steps.item() < 0:
            raise ValueError(
                "the monitor has seen no state in this episode; call it with one first"
            )
        return self._watch.tube(0)


@kernel
def _admit(
    readings: tuple[tuple[Array, Array], ...],
    machine: Array,
    limits: Array | None,
    angles: Array,
    clock: tuple[Array, Array, float],
) -> bool:
    """Take in the state and the last inputs, and move the clock on. Returns whether any is lost.

    With the `limits` of one actuator, the machine's input is what it changed of the command.
    """
    (steps, time, dt), lost = clock, False
    for k in range(len(readings) if steps[0] >= 0 else 1):
        given, kept = readings[k]
        for r in range(len(given)):
            if math.isfinite(given[r]):
                kept[r, 0] = clamp(given[r], -LARGEST_STATE, LARGEST_STATE)
            else:
                lost = True
    state, human, executed = readings[0][1], readings[1][1], readings[2][1]
    wrap_states(angles, state, state)
    for r in range(len(machine)):
        asked = 0.0 if limits is None else clamp(human[r, 0], limits[0, r], limits[1, r])
        machine[r, 0] = executed[r, 0] - asked
    steps[0] += steps[0] >= 0 or not lost
    time[0, 0] = steps[0] * dt
    return lost
