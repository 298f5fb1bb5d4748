"""Sampled futures, run by the same stages as the simulation, so for any human on any plant."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.base import BoundHuman
from hitl_gym.humans.rollout import Rollout
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.command import Command
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.kernels import Stage, kernel, stage
from hitl_gym.support.limits import MAX_PATH_NUMBERS
from hitl_gym.support.noise import SLOTS, random_bits

_FORK = SLOTS - 3


class Doubt(Protocol):
    """What is known of a plant's true state and gains."""

    def actuators(self, futures: Batch, command: Command) -> Command:
        """`command`, with gains that each future has for its own."""

    def bind_draw(self, chosen: Array, futures: Batch) -> Stage:
        """The stage that gives the `chosen` copies' futures a state and gains."""


class RiskQuery(NamedTuple):
    """What to look ahead at: `horizon` steps of each copy in `batch`, the machine's input held.

    `bound_humans` are the disturbance, if any, and the human, bound to `batch`. `already_chosen`
    says that the human's next input is known. Without a `doubt`, the batch's state is exact.
    """

    batch: Batch
    bound_humans: Sequence[BoundHuman]
    safe_set: SafeSet
    horizon: int
    already_chosen: bool = False
    doubt: Doubt | None = None


def check_size(paths: int, horizon: int, states: int) -> None:
    """Refuse futures that would not fit in memory."""
    as_count(paths * horizon * states, "samples × horizon × states", 1, MAX_PATH_NUMBERS)


class Rollouts:
    """`paths` futures from each of the `width` copies that `chosen` names.

    The stages in `fork` start them from the bound humans' memory, with fresh noise. Each entry of
    `steps` then holds the stages of one step. A copy's k-th future is the same whatever `paths` is.

    Given a number of `scouts`, which are each copy's first futures, the humans take their normal
    draws from `z` (horizon, draws, futures). Futures with equal `streams` share all other noise.
    """

    def __init__(
        self,
        query: RiskQuery,
        paths: int,
        width: int = 1,
        scouts: int | None = None,
        streams: Sequence[int] | None = None,
    ) -> None:
        batch, bound_humans, safe_set, horizon, already_chosen, doubt = query
        self.chosen = np.zeros(width, np.int64)
        *disturbance, human = (bound.human.for_rollouts() for bound in bound_humans)
        context = batch.context and batch.context.human.for_rollouts()
        marks = None if scouts is None else np.tile(np.arange(paths) < scouts, width)
        drivers = (human, next(iter(disturbance), None))
        rollout = Rollout(
            batch.plant,
            width * paths,
            *drivers,
            safe_set,
            context,
            marks,
            doubt.actuators if doubt else None,
        )
        self.futures = futures = rollout.batch
        *others, choose = (bound.stage for bound in rollout.bound_humans)
        self.steps: list[tuple[Stage, ...]] = [(*others, choose, rollout.move)] * horizon
        if already_chosen:
            self.steps[0] = (*others, rollout.move)
        edges = np.cumsum([0, *(len(rows) for rows in futures.normals)]).tolist()
        self.z = np.zeros((horizon, edges[-1], len(futures.scouts)))
        self.clock = (futures.steps, np.zeros(width, np.int64))  # now, and at the fork
        rows = zip(edges, futures.normals if self.z.size else (), strict=False)
        give = [stage(_give, self.z, self.clock, *each) for each in rows]
        self.steps = [(*give, *stages) for stages in self.steps]
        inherited = (
            "state",
            "previous_state",
            "time",
            "human_input",
            "machine_input",
            "disturbance",
            "pending_human",
            "pending_machine",
        )
        copied = [(getattr(batch, name), getattr(futures, name)) for name in inherited]
        for source, target in zip(bound_humans, rollout.bound_humans, strict=True):
            copied += zip(source.memories, target.memories, strict=True)
        if context:
            copied += zip(batch.context.memories, futures.context.memories, strict=True)
        copied += [(batch.steps, self.clock[1])] if scouts is not None else []
        self.fork = bind_fork(self.chosen, batch, futures, copied, streams)
        self.fork += [doubt.bind_draw(self.chosen, futures)] if doubt else []

    def sample(self, index: int) -> Array:
        """The futures of one copy, (paths, horizon + 1, n), from its present state."""
        self.chosen[:] = index
        states = np.empty((1 + len(self.steps), *self.futures.state.shape))
        for state, stages in zip(states, [self.fork, *self.steps], strict=True):
            for run in stages:
                run()
            state[:] = self.futures.state
        return states.transpose(2, 0, 1)


def bind_fork(
    chosen: Array,
    batch: Batch,
    futures: Batch,
    copied: Iterable[tuple[Array, Array]],
    streams: Sequence[int] | None = None,
) -> list[Stage]:
    """The stages that pass the `chosen` copies' clocks and `copied` arrays to their futures."""
    clocks = ((each.epoch, each.steps, each.keys) for each in (batch, futures))
    inherit = (stage(_inherit, chosen, *pair) for pair in copied if pair[0].size)
    numbers = np.array(streams or range(futures.size // len(chosen)), np.int64)
    return [stage(_fork_clock, chosen, numbers, *clocks), *inherit]


@kernel
def _fork_clock(
    chosen: Array,
    streams: Array,
    source: tuple[Array, Array, Array],
    target: tuple[Array, Array, Array],
) -> None:
    """The streams' keys are independent of each other and of the copy's own future."""
    epoch, steps, keys = target
    paths = len(keys) // len(chosen)
    for place, i in enumerate(chosen):
        family = random_bits(source[2][i], _FORK)
        for path in range(paths):
            j = place * paths + path
            epoch[j], steps[j] = source[0][i], source[1][i]
            keys[j] = random_bits(family, streams[path])


@kernel
def _give(z: Array, clock: tuple[Array, Array], first: int, normals: Array) -> None:
    source, target = z[clock[0][0] - clock[1][0], first:].flat, normals.flat
    for c in range(normals.size):
        target[c] = source[c]


@kernel
def _inherit(chosen: Array, source: Array, target: Array) -> None:
    rows, paths = source.size // source.shape[-1], target.shape[-1] // len(chosen)
    parents, families, size = source.flat, target.flat, source.shape[-1]
    for r in range(rows):
        for place in range(len(chosen)):
            value, first = parents[r * size + chosen[place]], (r * len(chosen) + place) * paths
            for path in range(paths):
                families[np.uint64(first + path)] = value
