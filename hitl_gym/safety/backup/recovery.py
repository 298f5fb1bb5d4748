"""A plant under its backup: a closed loop whose only inputs are those that nobody chooses for it.

They are "the others" here: the human's inputs and the disturbances, and then, if the plant has
them, the error of each machine input's gain and that of each state as the backup reads it. A delay
and a state that is not measured are part of the last. States and inputs are (rows, paths).
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.plants.backup import Backup, backup_input
from hitl_gym.plants.exits.line import Lines, lower_on_lines
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.safety.boundary import Boundary, Margins, lower_to_one
from hitl_gym.safety.problem import SafetyProblem
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.kernels import compiled, inlined, kernel
from hitl_gym.support.limits import MAX_HORIZON

_FINER = 4  # steps this much shorter stand for continuous time
_MOST_PARTS = 16
_SIGNS = np.array([[-1.0], [1.0]])
FAR = 1.0  # in the unit of a side
_PROBES = 512
_LOST = 4  # readings in a row, after which an input may still pass


class Loop(NamedTuple):
    """A step is `parts` steps of `plant`, of `substeps` each, with the inputs held.

    The backup reads each state to within `error`, and the others give that as shares from −1 to 1.
    An input is tested from a start that is off by up to `lost_error`. An ideal plant has neither.
    """

    plant: PlantModel
    law: PlantModel
    humans: int  # how many of the others' inputs are the human's
    disturbances: int
    substeps: int
    parts: int
    lines: Lines | None
    cancels: bool
    others: Array
    gain_error: float
    error: Array
    lost_error: Array


class Recovery:
    """The closed loop of `backup`, which has `steps` to reach its terminal set.

    `others` (2, inputs) has the low and high limits of the others. If the loop `cancels`, the
    machine takes the human's input off its own, and all that is left of it is the gains' error.
    """

    def __init__(self, problem: SafetyProblem, backup: Backup) -> None:
        self.problem, self.backup, plant = problem, backup, problem.plant
        steps, off = math.ceil(backup.horizon / plant.dt - 1e-9), plant.gain_error
        steps = as_count(steps, "the backup's horizon, in steps,", 1, MAX_HORIZON)
        # A weak machine takes longer against a strong human.
        self.steps = min(math.ceil(steps * (1 + off) / (1 - off)), MAX_HORIZON)
        human, machine, disturbance = problem.input_limits
        self.cancels, ends = self._can_cancel(), np.array([human.low, human.high])
        if self.cancels:
            machine = Box(machine.low + human.high, machine.high + human.low)
            ends = 2 * off * _SIGNS * np.abs(ends).max(axis=0)
        else:
            ends = ends + off * _SIGNS * np.abs(ends)
        self.machine = machine  # the limits of the controller's own input
        self.error = self.lost_error = np.zeros(0)
        if problem.error is not None:
            self.error, self.lost_error = problem.error, problem.error_after(plant.delay + _LOST)
        gains = np.full(plant.n_machine if off else 0, off)
        errors = _SIGNS * np.append(gains, self.lost_error > 0)
        self.others = np.hstack([ends, [disturbance.low, disturbance.high], errors])

    def probes(self) -> Array:
        """States (k, n) of the problem's region, at every scale."""
        region, rng = self.problem.region, np.random.default_rng(0)
        near, far = region.clip(np.zeros(region.dimension)), rng.random((_PROBES, region.dimension))
        shares = np.minimum(np.geomspace(1e-12, 1e12, _PROBES), 1.0)[:, None]
        return near + shares * (region.low + 2 * region.half_widths * far - near)

    def _can_cancel(self) -> bool:
        """Whether the machine sees the human's input, has the same channels, and is stronger."""
        plant = self.problem.plant
        human, machine = plant.human_limits, plant.action_limits
        if not self.problem.human_first or plant.n_human != plant.n_machine:
            return False
        x, (_, u, own, d) = self.probes(), self.problem.samples(self.problem.region, _PROBES)
        own = own * (not plant.affine)  # where the inputs add at 0, they then add everywhere
        with np.errstate(invalid="ignore"):
            alone, by_human = plant.step(x, None, own, d), plant.step(x, u, own, d)
            gaps = np.abs(plant.step(x, None, own + u, d) - by_human)
            differ = gaps - 1e-9 * np.abs(by_human - alone) > 1e-13 * np.abs(by_human)
        return bool(not differ.any() and (machine.half_widths > human.half_widths).all())

    def affine_law(self) -> tuple[Array, Array] | None:
        """K and k, if the controller is Kx + k. They replace a function that passes for that."""
        plant, backup, region = self.problem.plant, self.backup, self.problem.region
        if not backup.is_function:
            return backup.affine(plant)
        x = self.probes()
        towards = np.diag(np.where(x[0] < region.center, 1.0, -1.0) * region.half_widths)
        inputs = backup.inputs(plant, np.vstack([x, x[0] + towards]))
        gain = (inputs[len(x) :] - inputs[0]).T / np.diag(towards)
        errors = np.abs(inputs[: len(x)] - inputs[0] - (x - x[0]) @ gain.T)
        if not (errors <= 1e-9 * (np.abs(x) @ np.abs(gain.T) + self.machine.half_widths)).all():
            return None
        return gain, inputs[0] - gain @ x[0]

    def worst_corner(self, normals: Array) -> Array | None:
        """A corner of the others' limits that raises each of `normals`·x the most at all times.

        A linear loop has one if every chain of gains from an input to a face has the same sign, as
        when a car brakes. State limits and saturation keep order, so they change nothing.
        """
        plant = self.problem.plant.linear
        if plant is None or (law := self.affine_law()) is None:
            return None
        n, humans, machines = plant.n_states, plant.n_human, plant.n_machine
        machine = slice(n + humans, n + humans + machines)
        size, inputs = n + machines + self.others.shape[1], plant.model.matrix.shape[1]
        gains = np.zeros((size, size))  # on each state or input, from each
        gains[:n, :inputs] = plant.model.matrix if plant.rates is None else plant.rates
        gains[machine, :n] = law[0]
        if plant.gain_error:
            gains[machine, inputs : inputs + machines] = np.eye(machines)
        if len(self.error):  # a reading that is too high also means a lower start
            gains[machine, -n:], gains[:n, -n:] = law[0], -np.eye(n)
        if plant.rates is not None:
            np.fill_diagonal(gains, 0.0)  # a state's own rate cannot change its sign
        up, down = (np.pad((s * normals > 0).any(axis=0), (0, len(gains) - n)) for s in (1, -1))
        same, opposite = gains > 0, gains < 0
        for _ in range(2 * len(gains)):
            up, down = up | up @ same | down @ opposite, down | down @ same | up @ opposite
        up, down = (np.delete(ways, machine)[n:] for ways in (up, down))
        return None if (up & down & (np.ptp(self.others, axis=0) > 0)).any() else up.astype(float)

    @cached_property
    def loop(self) -> Loop:
        """The closed loop as an environment simulates it."""
        plant, limits = self.problem.plant, self.machine
        law = self.backup.law(plant)._replace(low=limits.low, high=limits.high)
        sizes = plant.n_human, plant.n_disturbances, plant.substeps, 1
        lost_error = self.lost_error + 1e-9 * self.problem.region.half_widths[: len(self.error)]
        return Loop._make(
            [
                *(_of_one_type(plant.model), _of_one_type(law), *sizes),
                *(Lines.needed(plant, self.problem.safe_set), self.cancels, self.others),
                *(float(plant.gain_error), np.array(self.error), lost_error),
            ]
        )

    @cached_property
    def tested_loop(self) -> Loop:
        """As the filter tests it. A continuous linear plant has no substeps, so it gets some.

        So does any whose path could pass through an obstacle between two.
        """
        if self.problem.plant.continuous and not self.problem.safe_set.convex:
            return self._in_parts(math.ceil(_MOST_PARTS / self.loop.substeps))
        plant = self.problem.plant.linear
        if plant is None or plant.rates is None:
            return self.loop
        turn = np.abs(np.linalg.eigvals(plant.rates[:, : plant.n_states])).max() * plant.dt
        return self._in_parts(int(np.clip(np.ceil(4 * turn), 2, _MOST_PARTS)))

    @cached_property
    def judged_loops(self) -> list[Loop]:
        """The loops that must stay safe: the simulated one, and one for continuous time."""
        if not self.problem.plant.continuous:
            return [self.loop]
        return [self.loop, self._in_parts(_FINER * self.tested_loop.parts)]

    def _in_parts(self, parts: int) -> Loop:
        return self.loop._replace(plant=_of_one_type(self.problem.in_parts(parts)[0]), parts=parts)

    def unset(self, paths: int) -> Array:
        """The `first` of `follow` that leaves the first step to the backup and to the others."""
        plant = self.problem.plant
        first = np.full((plant.n_machine + plant.n_human, paths), np.nan)
        return np.vstack([first, np.zeros((len(self.error), paths))])


def _of_one_type(model: PlantModel) -> PlantModel:
    """So that the kernels are compiled once for all plants and backups."""
    matrix, address, parameters, dt, *limits = model
    matrix, parameters, *limits = (np.array(a, order="C") for a in (matrix, parameters, *limits))
    return PlantModel(matrix, address or np.uint64(0), parameters, dt, *limits)


def follow(
    loop: Loop, sides: Boundary, starts: Array, first: Array, others: Array
) -> tuple[Array, Array]:
    """The states (steps + 1, n, paths), and each step's greatest heights (steps, sides, paths).

    `others` is (steps, inputs, paths). `first` has the machine's and then the human's inputs for
    the first step, or NaN to leave one to the backup or to `others`. With errors it ends with those
    of `starts`, of which the first step's shares give the true start. A step that goes `FAR`
    past a side, or to NaN, has that height and is taken back, since it leads nowhere of interest.
    """
    if n := len(loop.error):
        starts = (starts - others[0, -n:] * first[-n:]).T.clip(loop.plant.low, loop.plant.high).T
    states = np.empty((len(others) + 1, *starts.shape))
    heights, states[0] = np.empty((len(others), len(sides.h), starts.shape[1])), starts
    each = Margins.of([sides.take([k]).margin() for k in range(len(sides.h))])
    each = each._replace(address=each.address or np.uint64(0))
    _follow(loop, each, *(np.array(a, order="C") for a in (first, others)), states, heights)
    return states, heights


@inlined
def as_read(loop: Loop, x: Array, errors: Array, out: Array, count: int) -> None:
    """Write `x` as the backup reads it, if not exactly. `errors` are the others' last rows."""
    for r in range(len(loop.error)):
        for i in range(count):
            out[r, i] = x[r, i] + loop.error[r] * errors[len(errors) - len(x) + r, i]


@inlined
def misapply(loop: Loop, errors: Array, machine: Array, begin: int, end: int) -> None:
    """Add the gain's error to some columns. A trace of it stays at 0, to show which way it acts."""
    for r in range(len(machine) if loop.gain_error else 0):
        trace = 1e-7 * (loop.law.high[r] - loop.law.low[r])
        for i in range(begin, end):
            machine[r, i] += errors[r, i] * (abs(machine[r, i]) + trace)


@kernel
def write_inputs(
    loop: Loop, x: Array, others: Array, first: Array, machine: Array, work: Array
) -> None:
    """Write the inputs that act at `x`. The first columns have those of `first` in their place."""
    count, m, errors = x.shape[1], len(machine), others[loop.humans + loop.disturbances :]
    as_read(loop, x, errors, work[1], count)
    backup_input(loop.law, work[1] if len(loop.error) else x, machine, work[0], count)
    for i in range(first.shape[1]):
        for r in range(loop.humans):
            seen = first[m + r, i]
            if not math.isnan(seen):
                low, high = loop.others[0, r], loop.others[1, r]
                share = 2.0 * (others[r, i] - low) / (high - low) - 1.0 if high > low else 0.0
                others[r, i] = seen + share * loop.gain_error * abs(seen)
                if loop.cancels:
                    machine[r, i] -= seen
        for r in range(m):
            machine[r, i] = machine[r, i] if math.isnan(first[r, i]) else first[r, i]
    misapply(loop, errors, machine, np.int64(0), count)


@compiled
def _follow(
    loop: Loop, sides: Margins, first: Array, others: Array, states: Array, heights: Array
) -> None:
    n, count = states.shape[1:]
    machine, work = np.empty((len(loop.law.low), count)), np.empty((2, n, count))
    path, unset = np.empty((loop.substeps, n, count)), np.empty((0, 0))
    for step in range(len(others)):
        human, rest = others[step, : loop.humans], others[step, loop.humans :]
        x, least, disturbance = states[step], heights[step], rest[: loop.disturbances]
        least.fill(math.inf)
        write_inputs(loop, x, others[step], unset if step else first, machine, work)
        for _ in range(loop.parts):
            advance(loop.plant, x, human, machine, disturbance, path, count)
            for side in range(len(least)):
                lower_to_one(sides, side, path, work[0], least[side], count)
                weight, inset = sides.rows[side, 2], sides.rows[side, 3]
                lower_on_lines(loop.lines, weight, inset, x, path[0], least[side], count)
            x = states[step + 1]
            for r in range(n):
                for i in range(count):
                    x[r, i] = path[len(path) - 1, r, i]
        for side in range(len(least)):
            for i in range(count):
                heights[step, side, i] = min(-least[side, i], FAR)
                for r in range(n if heights[step, side, i] == FAR else 0):
                    x[r, i] = states[step, r, i]
