"""The safety filter without Gymnasium, for a real control loop."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Limits
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.base import Human
from hitl_gym.plants.base import SHARINGS, Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.circle import centres, on_circle, wrap_states
from hitl_gym.plants.command import pass_on
from hitl_gym.plants.estimator import CENTRE
from hitl_gym.plants.integrator import LARGEST_STATE
from hitl_gym.safety.chance.account import bind_hindsight, settle
from hitl_gym.safety.filter import BatchFilter
from hitl_gym.safety.problem import (
    INVALID,
    OUT_OF_RANGE,
    OUTSIDE,
    PASSED,
    Certificate,
    FilterStatus,
)
from hitl_gym.safety.storage import SavedCertificate
from hitl_gym.support.chain import chained
from hitl_gym.support.checks import Array, as_choice, as_count, load_into
from hitl_gym.support.elementary import clamp
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import kernel, stage
from hitl_gym.support.limits import MAX_EPISODE_STEPS
from hitl_gym.support.noise import next_key

_STATUSES = tuple(FilterStatus)
_ROUNDING = 1e-6  # of a limit, which a float32 reading can be past


class Shield(Immutable):
    """The safety filter for a control loop: `u, status = shield(x, proposed)`.

    `u` is the input nearest to `proposed` that keeps `plant` in `safe_set`, in plant units. See
    `SafetyFilter` for what is promised. `x` is a reading of the plant's `measured` states.

    - `sharing="residual"` means that there is one actuator. `proposed` is then the command that is
      wanted, `u` is the one to execute, and `risk` changes nothing. By default the machine's input
      is added to the human's.
    - With `human_first`, each call takes the human's coming input as its third argument.
    - With `risk`, `model` and `steps`, each call but an episode's first takes the human's input
      during the last step there. Without that input, or after `steps` steps, the shield allows for
      the worst case. It is not told of violations. So it charges its account for an episode in
      which the person went further than the worst-case filter allows, or in which the status was
      `OUTSIDE` or `MISMATCH`.
    - `certificate` comes from another filter or from `load_filter`, and is used in place of
      building one.

    If the plant has a delay or errors, the shield remembers its readings and its answers. Call it
    once a step, apply what it returns, and `reset` it for each episode. From the first `reset` on,
    it also checks that the plant moves as stated; see `mismatch`.
    """

    def __init__(
        self,
        plant: Plant,
        safe_set: SafeSet | Limits,
        *,
        sharing: str = "add",
        human_first: bool = False,
        risk: float | None = None,
        model: Human | None = None,
        steps: int | None = None,
        method: str | None = None,
        certificate: Certificate | SavedCertificate | None = None,
    ) -> None:
        if not isinstance(plant, Plant):
            raise ValueError(f"plant must be a Plant, such as a LinearPlant; got {plant!r:.60}")
        self.sharing = as_choice(sharing, "sharing", SHARINGS)
        self.plant = plant
        if sharing == "residual":
            # The wanted command holds all that the person does.
            plant, human_first, self._names = plant.commanded, False, plant.inputs
        else:
            plant, self._names = plant.under("add"), plant.machine_inputs
        if not plant.machine_limits.bounded:
            raise ValueError(
                "a Shield needs finite machine_limits; give the plant a (low, high), or pass "
                "sharing='residual' if the shield is to correct the person's own command"
            )
        if risk is None and (model is not None or steps is not None):
            raise ValueError("model= and steps= only serve risk=; give that too, or leave them out")
        self._batch = batch = Batch(plant, 1)
        region, self.human_first = on_circle(safe_set, plant), bool(human_first)
        steps = None if steps is None else as_count(steps, "steps", 1, MAX_EPISODE_STEPS)
        batch.reading, past = batch.memory(plant.n_states), np.full((plant.n_human, 1), np.nan)
        self._batch_filter = batch_filter = BatchFilter(
            batch, region, self.human_first, method, risk, model, steps, True, past, certificate
        )
        self.certificate = batch_filter.certificate
        self.safe_set, self.method = region, self.certificate.method
        self.risk, self.model, self.steps = batch_filter.risk, model, steps
        self._measured = plant.measured if plant.unmeasured.any() else plant.states
        self._rows = np.array([plant.states.index(name) for name in self._measured])
        self._state, self._proposed = np.zeros(len(self._rows)), np.zeros(plant.n_machine)
        self._sizes = self._state.shape, self._proposed.shape
        self._start = np.full(plant.n_states, np.nan)
        self._estimates = self._senses = self.certificate.error is not None
        self._chain()
        batch_filter.watched[0] = False  # until a reset, calls may be about unrelated states
        exact = np.zeros(0) if self._estimates else self._state  # an estimate bears lost readings
        self._human, self._unseen = np.zeros(plant.n_human), np.full(plant.n_human, np.nan)
        machine, human = plant.machine_limits, plant.human_limits
        slack = _ROUNDING * np.maximum(np.abs(human.low), np.abs(human.high))
        widest = np.array([human.low - slack, human.high + slack])
        self._admit = stage(
            _admit,
            ((exact, batch.state), (self._human, batch.human_choice))[: 1 + self.human_first],
            (self._proposed, np.array([machine.low, machine.high]), batch_filter.buffers.machine),
            batch_filter.buffers.status,
            widest[:, : plant.n_human * self.human_first].copy(),
            centres(region, plant) if plant.angles else None,
        )
        self._tick = stage(
            _tick,
            (self._human, np.array([human.low, human.high]), batch.human_input, past),
            (batch.steps, batch.time, batch.keys, plant.dt),
            (self._state, self._rows, self._start, batch.reading),
            batch_filter.observe and batch_filter.fallback,
        )
        answer, span = batch_filter.buffers.machine, batch_filter.buffers.human
        self._queue = stage(
            _queue,
            (answer, batch.pending_machine, np.zeros_like(answer), batch.machine_input),
            (
                span,
                batch.pending_human,
                np.zeros_like(past),
                past if self.human_first else past[:0].copy(),
            ),
        )
        if (account := batch_filter.account) is not None:
            answers = (self.certificate, account, batch_filter.buffers)
            self._judge, self._settle = (
                bind_hindsight(*answers, self._human),
                stage(settle, account),
            )
        self._remembers = bool(self._senses or plant.delay or batch_filter.observe)
        self._begin()

    def _chain(self) -> None:
        """What a copy must make anew: views, and the filter's stages by whether it senses."""
        batch_filter, buffers = self._batch_filter, self._batch_filter.buffers
        self._answer, self._status = buffers.machine[:, 0], buffers.status.data
        self._decide = chained([batch_filter.decide_unwatched]), chained([batch_filter.decide])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_decide": (), "_status": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._chain()

    def reset(
        self,
        start: ArrayLike | Mapping[str, float] | None = None,
        *,
        human: ArrayLike | None = None,
    ) -> None:
        """Start an episode: no command on its way, a full budget of risk, and a trusted model.

        `start` gives the states that are not measured, such as the speeds of a machine at rest. It
        is the whole state (n,), or a dictionary of those alone. Without it the first answers are
        the safest ones, which can be full inputs, until the readings have shown those states.

        With `risk`, the account carries on. If the last episode ended before its `steps`, give the
        `human`'s input during its last step, or else the account is charged for the worst one.
        """
        plant, batch_filter = self.plant, self._batch_filter
        self._start[:] = np.nan
        if isinstance(start, Mapping):
            start = dict.fromkeys(self._measured, np.nan) | dict(start)
        if start is not None:
            load_into(self._start, start, "start", plant.states)
        if batch_filter.account is not None:
            self._look_back(human)
        self._senses = self._remembers = batch_filter.watched[0] = True
        self._begin()

    def _begin(self) -> None:
        batch, account = self._batch, self._batch_filter.account
        for memory in batch.memories:
            if account is None or memory is not account.counts:
                memory[:] = 0
        batch.steps[:], batch.state[:, 0] = -1, self.certificate.problem.region.center
        idle = batch.plant.machine_limits.clip(np.zeros(batch.plant.n_machine))
        batch.pending_machine[:, 0] = np.tile(idle, batch.plant.delay)
        if account is not None:
            self._settle()

    def _look_back(self, human: ArrayLike | None) -> None:
        """Take in the human's input during the last step, and find whether that step costs."""
        load_into(self._human, self._unseen if human is None else human, "human", self.plant.inputs)
        if self._batch.steps.item() >= 0:
            self._judge()

    @property
    def fallback(self) -> bool:
        """Whether the worst case applies: the person does not fit, or the account is spent."""
        return self._batch_filter.fallback.item()

    @property
    def mismatch(self) -> str | None:
        """The first state that has moved in a way that the plant and its bounds do not allow."""
        first = self._batch_filter.mismatch.item() if self._batch.steps.item() >= 0 else -1
        return self.plant.states[first] if self._senses and first >= 0 else None

    @property
    def estimate(self) -> tuple[Array, Array]:
        """The state (n,) at the last call, and the most that each entry is off."""
        if not self._senses:
            return self._batch.state.flatten(), np.zeros(self.plant.n_states)
        centre, radius = self._batch_filter.estimate.box[..., 0].copy()
        return centre, radius

    def __call__(
        self, state: ArrayLike, proposed: ArrayLike, human: ArrayLike | None = None
    ) -> tuple[Array, FilterStatus]:
        """The input to apply, and what was done. It never raises on NaN or infinity.

        A reading that is not finite is lost. On a plant with errors that widens the estimate. On
        another it keeps its last value, as does a human's coming input, and the status is at least
        `INVALID`. A coming input beyond the human's limits is taken to be at them, and the status
        is `OUTSIDE`, since nothing is promised.
        """
        x, u, h, first = self._state, self._proposed, self._human, self.human_first
        if (
            type(state) is type(proposed) is ndarray
            and (state.shape, proposed.shape) == self._sizes
        ):
            x[...], u[...] = state, proposed  # two calls less than `load_into`
        else:
            load_into(x, state, "state", self._measured)
            load_into(u, proposed, "the proposed input", self._names)
        if first and type(human) is ndarray and human.shape == h.shape:
            h[...] = human
        elif first and human is None:
            raise ValueError("with human_first, pass the human's coming input as a third argument")
        elif first:
            load_into(h, human, "human", self.plant.inputs)
        if self._batch_filter.account is not None:
            self._look_back(human)
        is_beyond = self._admit()
        if self._remembers:
            self._take_in()
        for run in self._decide[self._senses]:
            run()
        if self._remembers:
            self._queue()
        status = self._status[0]
        return self._answer.copy(), _STATUSES[max(status, OUTSIDE) if is_beyond else status]

    def _take_in(self) -> None:
        batch_filter = self._batch_filter
        self._tick()
        if self._senses and batch_filter.sense:
            batch_filter.sense()
        if batch_filter.observe:
            if self._estimates:
                self._batch.state[:] = batch_filter.estimate.box[CENTRE]
            batch_filter.observe()


@kernel
def _admit(
    readings: tuple[tuple[Array, Array], ...],
    inputs: tuple[Array, Array, Array],
    status: Array,
    widest: Array,
    angles: Array | None,
) -> bool:
    """Take in the arguments. Returns whether a human who is first is beyond `widest`."""
    (proposed, limits, machine), fault = inputs, PASSED
    for given, kept in readings:
        for r in range(len(given)):
            if math.isfinite(given[r]):
                kept[r, 0] = clamp(given[r], -LARGEST_STATE, LARGEST_STATE)
            else:
                fault = INVALID
    if angles is not None:
        wrap_states(angles, readings[0][1], readings[0][1])
    for r in range(len(proposed)):
        machine[r, 0] = clamp(proposed[r], limits[0, r], limits[1, r])
        if machine[r, 0] != proposed[r]:
            fault = max(fault, OUT_OF_RANGE if math.isfinite(proposed[r]) else INVALID)
    for r in range(len(proposed) if fault == INVALID else 0):
        machine[r, 0] = 0.0
    status[0], human, beyond = fault, readings[-1][1], False
    for r in range(widest.shape[1]):
        beyond |= not widest[0, r] <= human[r, 0] <= widest[1, r]
    return beyond


@kernel
def _queue(machine: tuple[Array, ...], human: tuple[Array, Array, Array, Array]) -> None:
    """The human's entries count only where they act first, and their span is then one value."""
    (answer, pending, acting, last), span = machine, human[0][0]
    pass_on(answer, pending, acting)
    pass_on(span, human[1], human[2])
    for r in range(len(last)):
        last[r, 0] = answer[r, 0]
    for r in range(len(human[3])):
        human[3][r, 0] = span[r, 0]


@kernel
def _tick(
    human: tuple[Array, Array, Array, Array],
    clock: tuple[Array, Array, Array, float],
    sensors: tuple[Array, Array, Array, Array],
    fallback: Array | None,
) -> None:
    """Move the clock on. A step of the human's that nobody saw ends the trust in the model."""
    (given, limits, executed, past), (steps, time, keys, dt) = human, clock
    steps[0] += 1
    time[0, 0], keys[0] = steps[0] * dt, next_key(keys[0])
    values, rows, start, reading = sensors
    for r in range(len(reading)):
        reading[r, 0] = math.nan if steps[0] else start[r]
    for k, r in enumerate(rows):
        value = clamp(values[k], -LARGEST_STATE, LARGEST_STATE)
        reading[r, 0] = value if math.isfinite(values[k]) else math.nan
    if fallback is not None:
        for r in range(len(given)):
            seen = steps[0] > 0 and math.isfinite(given[r])
            executed[r, 0] = clamp(given[r], limits[0, r], limits[1, r]) if seen else 0.0
            past[r, 0] = executed[r, 0] if seen else math.nan
            fallback[0, 0] |= not seen
