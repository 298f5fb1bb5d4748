"""What a filter is asked to do: once when it is built, and then at each step."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box, as_box
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.enclosure import Enclosure
from hitl_gym.plants.estimator import Estimate, Estimator
from hitl_gym.plants.integrator import PlantModel
from hitl_gym.safety.boundary import Boundary
from hitl_gym.safety.storage import save_certificate
from hitl_gym.support.checks import Array
from hitl_gym.support.files import PathLike
from hitl_gym.support.kernels import Stage
from hitl_gym.support.limits import MAX_CORNERS

_RUNS = 64  # of an excursion
_SCATTERED = 16_384  # states among which a safe one is looked for
# For so many inputs: how many values of each are tried, at first and when in doubt.
_LEVELS = {1: (9, 33), 2: (5, 9), 3: (3, 5), 4: (3, 3), 5: (3, 3)}


class SafetyProblem:
    """Keep `plant` in `safe_set`. With `human_first` the machine sees the human's coming input.

    With `sees_pending` it knows the human's past commands, such as those that a delay still holds
    back. Under residual sharing the plant is a `Plant.commanded`, whose human has no input.

    Each input of the human's and the machine's acts with a gain of its own, which may change at
    every step within 1 ± `plant.gain_error`.
    """

    def __init__(
        self, plant: Plant, safe_set: SafeSet, human_first: bool, sees_pending: bool = False
    ) -> None:
        for name in ("human_limits", "disturbance_limits"):
            if not getattr(plant, name).bounded:
                raise ValueError(
                    f"a safety filter needs finite {name}, since without them the worst case is "
                    f"unbounded; give the plant {name}=(low, high)"
                )
        self.plant, self.safe_set, self.human_first = plant, safe_set, human_first
        self.input_limits = plant.human_limits, plant.action_limits, plant.disturbance_limits
        self.boundary = Boundary.of(safe_set)
        # Otherwise the worst input of a step may lie between the limits.
        self.corners_suffice = plant.affine and safe_set.convex
        # The bounds that a grid adds where the safe set is open or loose.
        self.walls = as_box(None, "walls", plant.n_states)
        # Whether the state is exact and a command acts on it, so that the past does not matter.
        self.memoryless = plant.reads_exactly and not plant.delay
        self.sees_pending = not self.memoryless and (sees_pending or human_first)

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self.plant, self.region, self.sees_pending)

    @property
    def is_ideal(self) -> bool:
        """Whether the plant has no delay and no error."""
        return self.memoryless and self.plant.exact

    @cached_property
    def error(self) -> Array | None:
        """Of the state at the moment when a new command acts, (n,). None for an ideal plant."""
        return None if self.is_ideal else np.array(self.error_after(self.plant.delay))

    def error_after(self, steps: int) -> Array:
        """The most (n,) that a prediction is off, from an estimate and known commands.

        That is while no reading is lost. For a nonlinear plant it is the most over `region`.
        """
        plant, bound = self.plant, self.estimator.bound
        for k in np.flatnonzero(np.isinf(bound)):
            raise NoGuaranteeError(
                f"{plant.states[k]} is not measured, and readings of {', '.join(plant.measured)} "
                "do not narrow it down to less than its range; measure it too, or the others better"
            )
        if not steps:
            return bound
        box, most = Enclosure.of(plant), bound
        x, inputs = box.samples(self.region, self.sees_pending)
        radii = np.broadcast_to(bound, x.shape)
        for _ in range(steps):
            x, radii, _ = box.over(x, radii, inputs)
            x = x.clip(self.region.low, self.region.high)
            most = np.fmax(most, np.fmax.reduce(radii))
        return most * (1.0 if plant.linear else 1.02)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What every method takes for granted, in sentences."""
        plant = self.plant
        sensing = "its state is measured exactly"
        if not plant.reads_exactly:
            errors = zip(plant.states, plant.state_error, strict=True)
            sensing = "its readings are off by at most " + ", ".join(
                f"{error:.3g} in {name}" for name, error in errors if name in plant.measured
            )
        said = [
            f"The plant's model is right, {sensing}, and the episode starts where the filter "
            "accepts it.",
        ]
        for k in np.flatnonzero(plant.unmeasured):
            said.append(
                f"{plant.states[k]} is estimated to within {self.estimator.bound[k]:.3g}, once "
                "its start is known or enough readings have come."
            )
        if plant.gain_error:
            said.append(f"Each input's effect is within {plant.gain_error:.1%} of the model's.")
        if plant.n_human:
            machine = in_words(plant.machine_inputs, plant.action_limits)
            said.append(f"The person keeps to {in_words(plant.inputs, plant.human_limits)}.")
            said.append(f"The machine can apply {machine}.")
        else:
            names = [name.removesuffix("_machine") for name in plant.machine_inputs]
            said.append(
                "The filter has the last word on the command, so this holds for any person and no "
                f"risk is taken. It can apply {in_words(names, plant.action_limits)}."
            )
        if plant.n_disturbances:
            ranges = in_words(plant.disturbances, plant.disturbance_limits)
            said.append(f"The disturbances keep to {ranges}.")
        if not (plant.continuous or self.safe_set.convex):
            said.append("The plant is discrete, and goes in a straight line between samples.")
        if plant.delay:
            said.append(f"Each command acts {plant.delay * plant.dt:g} s after it is given.")
        return (*said, *plant.assumptions)

    @cached_property
    def known_bounds(self) -> Box:
        """The box around the safe states that the plant can be in. It may be unbounded."""
        box, limits = self.safe_set.bounding_box(), self.plant.state_limits
        low, high = np.maximum(box.low, limits.low), np.minimum(box.high, limits.high)
        if (low >= high).any():
            raise ValueError(f"the safe set lies outside the plant's state_limits, {limits}")
        return Box(low, high)

    @cached_property
    def region(self) -> Box:
        """`known_bounds`, closed by how far full inputs take the plant while it stays safe."""
        box = self.known_bounds
        if box.bounded:
            return box
        closed = np.isfinite(box.half_widths)
        start = self.anchor.copy()
        start[closed] = (box.low[closed] + box.high[closed]) / 2
        start = self.safe_near(start)
        reach = 1.5 * self._reach_from(start)
        return Box(
            np.where(np.isfinite(box.low), box.low, start - reach),
            np.where(np.isfinite(box.high), box.high, start + reach),
        )

    @cached_property
    def anchor(self) -> Array:
        """A state that no loose bound changes: mid-way in the plant's range, or nearest to 0."""
        usual = self.plant.state_range
        known = np.isfinite(usual.half_widths)
        middle = np.where(known, usual.low, 0.0) / 2 + np.where(known, usual.high, 0.0) / 2
        return self.safe_near(middle)

    def safe_near(self, x: Array) -> Array:
        """`x` within `known_bounds`, or if that is in an obstacle, a roomy state near it."""
        box, curve = self.known_bounds, self.boundary.curve
        x = box.clip(x)
        if self.safe_set.convex or curve(x[:, None]) > 0:
            return x
        states = box.scatter(_SCATTERED)
        states = states[curve(states.T) > 0]
        if not len(states):
            raise NoGuaranteeError(
                f"the margin of {self.safe_set!r} is above 0 at none of {_SCATTERED:,} states in "
                f"{box}; check its sign, or give the set a bounding_box() that fits it closely"
            )
        near = states[np.argsort(np.linalg.norm(states - x, axis=1))[: 1 + len(states) // 10]]
        return near[curve(near.T).argmax()]

    @cached_property
    def reach(self) -> Array:
        return self._reach_from(self.anchor)

    def _reach_from(self, start: Array) -> Array:
        """How far full inputs take each state in 100 steps, while the plant stays safe; or 1.

        It is at least the width of the plant's `state_range`.
        """
        usual = np.nan_to_num(2 * self.plant.state_range.half_widths, posinf=0.0)
        reach = np.maximum(self.excursion(start, 100), usual)
        return np.where(reach > 0, reach, 1.0)

    def samples(self, box: Box, count: int) -> list[Array]:
        """Seeded states in `box`, and the three inputs within their limits."""
        rng = np.random.default_rng(0)
        boxes = (box, *self.input_limits)
        return [rng.uniform(each.low, each.high, (count, each.dimension)) for each in boxes]

    def in_parts(self, parts: int) -> tuple[PlantModel, int]:
        """A model of a part of a step, and how many such make one. A discrete step stays whole."""
        plant = self.plant
        if parts == 1 or not plant.continuous:
            return plant.model, 1
        return plant.model_over(plant.dt / parts), parts

    def excursion(self, start: Array, steps: int) -> Array:
        """How far each state (n,) gets from `start` under full inputs, while the plant is safe."""
        rng = np.random.default_rng(0)
        inputs = [
            np.where(rng.random((_RUNS, limits.dimension)) < 0.5, limits.low, limits.high)
            for limits in self.input_limits
        ]
        x, furthest = np.tile(start, (_RUNS, 1)), np.zeros(len(start))
        for _ in range(steps):
            moved = self.plant.step(x, *inputs)
            moved = np.where(np.isnan(moved), x, moved)
            furthest = np.maximum(furthest, np.abs(moved - start).max(axis=0))
            x = np.where(self.safe_set.contains(moved)[:, None], moved, x)
        return furthest

    def levels(self, inputs: int, fine: bool = False) -> int:
        """How many values of each of so many inputs to try, from one limit to the other."""
        if self.corners_suffice:
            return 3 if fine and inputs <= 3 else 2
        first, doubted = _LEVELS.get(inputs, (2, 2))
        return doubted if fine else min(first, 3) if self.plant.affine else first

    @cached_property
    def unseen(self) -> Array:
        """Which of the human's inputs and the disturbances the machine has to act without."""
        plant = self.plant
        return np.repeat([not self.human_first, True], [plant.n_human, plant.n_disturbances])

    def lattice(self, varied: Array, fine: bool = False, levels: int | None = None) -> Array:
        """Points (k, inputs) as shares of the inputs' limits, which are 0 unless `varied`."""
        if 2 ** (count := int(varied.sum())) > MAX_CORNERS:
            raise ValueError(
                f"this filter tries every corner of {count} human inputs and disturbances, past "
                f"the limit of {MAX_CORNERS} corners; merge those that act alike"
            )
        shares = np.linspace(0.0, 1.0, levels or self.levels(count, fine))
        return np.array(list(itertools.product(*(shares if v else [0.0] for v in varied))))

    def seen_humans(self, fine: bool = False) -> Array:
        """A lattice (k, inputs) of what a human who is first may do."""
        limits = self.plant.human_limits
        shares = self.lattice(np.full(limits.dimension, self.human_first), fine)
        return (1 - shares) * limits.low + shares * limits.high


def at_shares(box: Box, shares: Array) -> Array:
    """The points that lie these `shares` (..., n) of the way from its low side to its high one."""
    return box.low + 2 * box.half_widths * shares


def in_words(names: Sequence[str], ranges: Box) -> str:
    """Such as "gap from 2.5 to 90, v from 0 to 30"."""
    ends = zip(names, ranges.low, ranges.high, strict=True)
    return ", ".join(f"{name} from {low:.4g} to {high:.4g}" for name, low, high in ends)


class FilterBuffers(NamedTuple):
    """The arrays that a filter's stage reads and writes, in plant units.

    When the answer acts, the true state is within `error` of `state`. That is the certificate's
    own `error`, or more while readings are lost. Whatever the sensors do, the next `state` lies in
    `drawn_in(enclose(state ± error, the inputs), certificate.error)`; see plants/enclosure.py. So
    the estimate moves as a plant does, and a method that holds it never meets a jump of noise.
    """

    state: Array  # (n, batch)
    human: Array  # (2, inputs, batch): the least and the most that the human may now do
    machine: Array  # (inputs, batch): comes in as proposed, within its limits, and leaves safe
    # (batch,): comes in as what is wrong with the proposal, and INVALID asks for the safest
    # input. A negative one marks a column to skip.
    status: Array
    error: Array  # (n, batch), or with no rows where the state is exact

    @classmethod
    def of(cls, plant: Plant, state: Array, error: Array | None = None) -> "FilterBuffers":
        """A request about `state` that allows for any human."""
        size, limits = state.shape[1], plant.human_limits
        human = np.repeat(np.array([limits.low, limits.high])[..., None], size, axis=2)
        errors = np.zeros((0, size)) if error is None else np.repeat(error[:, None], size, axis=1)
        machine, status = np.zeros((plant.n_machine, size)), np.zeros(size, np.int64)
        return cls(state, human, machine, status, errors)


SKIP = -1


class Prediction(NamedTuple):
    """Where the plant will be when a new command acts, as `FilterBuffers` takes it.

    `observe` runs after each reset and step, and `update` before each answer. After the answer,
    `flag` marks the copies that may leave the safe set before the command acts.
    """

    state: Array
    error: Array
    observe: Stage | None
    update: Stage | None
    flag: Stage | None


class Certificate(ABC):
    """The evidence that a problem can be solved, and the filter that follows from it."""

    method: ClassVar[str]
    problem: SafetyProblem
    assumptions: tuple[str, ...] = ()  # plain sentences, for a report
    # The error (n,) of the state at which the guarantee is recursive, mostly `problem.error`.
    # None if the method takes the state to be exact.
    error: Array | None = None
    # Whether, once an answer has passed, the safest input keeps the plant safe for ever.
    falls_back: ClassVar[bool] = False

    @abstractmethod
    def bind(self, buffers: FilterBuffers) -> Stage:
        """The stage that answers `buffers`."""

    def bind_in(self, batch: Batch, buffers: FilterBuffers) -> Stage:
        """`bind`, for a method that remembers something in the `batch` from step to step."""
        return self.bind(buffers)

    def save(self, path: PathLike) -> None:
        """Write an NPZ file, which `load_filter` reads."""
        save_certificate(path, self)

    def qp(self) -> Any:
        """The `FilterQP` that each step solves, if the method has just one; else None."""
        return None

    def held_states(self) -> Array:
        """States (k, n) spread over the method's set if that is about convex, or else none."""
        return np.zeros((0, self.problem.plant.n_states))

    def prediction(self, batch: Batch, estimate: Estimate | None, status: Array) -> Any:
        """The method's own `Prediction` for a plant that is not ideal, or None for the usual one.

        There is an `estimate` if the method has an `error`.
        """
        return None


class FilterStatus(IntEnum):
    """What a filter did with an action. Where several statuses apply, the largest is shown.

    - `PASSED`: the action was safe, and was executed.
    - `CORRECTED`: the nearest safe action was executed in its place.
    - `OUT_OF_RANGE`: the action was beyond its limits. It was clipped, and then filtered.
    - `INVALID`: the action held NaN or infinity, or the state is not known well enough. The safest
      action was executed.
    - `OUTSIDE`: no action is sure to be safe from this state, and nothing is promised. A reset
      shows this for such a start.
    - `MISMATCH`: the plant has not moved as stated in this episode, and nothing is promised.
    """

    PASSED = 0  # the action was safe, and is unchanged
    CORRECTED = 1  # it was replaced by the nearest safe one
    OUT_OF_RANGE = 2  # it was clipped to its limits, then filtered
    INVALID = 3  # the action was not finite or the state not known, so the safest was taken
    OUTSIDE = 4  # no action is sure to be safe from this state, so the safest was taken
    MISMATCH = 5  # the plant has not moved as stated, so the safest is taken until the next episode


# Kernels store plain integers.
PASSED, CORRECTED, OUT_OF_RANGE, INVALID, OUTSIDE, MISMATCH = map(int, FilterStatus)


class NoGuaranteeError(ValueError):
    """No filter can be built that keeps this plant in this safe set."""


def what_helps(plant: Plant) -> str:
    """The usual advice. With one actuator, the filter's own limits are the `human_limits`."""
    if not plant.n_human:
        return (
            "Wider human_limits, which bound the one actuator, narrower disturbance_limits, a "
            "larger safe set or a shorter dt would help"
        )
    return (
        "Wider machine_limits, narrower human_limits or disturbance_limits, a larger safe set, a "
        "shorter dt or seeing the human's input first (human_first) would help"
    )
