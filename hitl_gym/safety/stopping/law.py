"""The backup controller, and the feedback that holds the real plant near its rollout."""

import math
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.plants.integrator import PlantModel, rate
from hitl_gym.safety.stopping.flow import (
    ERROR,
    STATE,
    WORK,
    Columns,
    Flow,
    embedded,
    write_rate,
)
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import kernel

BRAKING, TRACKING = range(2)
REST, CAP, WEIGHT = range(3)  # rows of `Law.states`
TRIM, LIMITS = 0, 1  # rows of `Law.inputs`: the trim, then low and high for braking and tracking
_NUDGE = 0.1  # of an input's range


class Schedule(NamedTuple):
    """Gains are interpolated along one state, between nodes from `first` to `last`."""

    state: int = 0
    first: float = 0.0
    last: float = 0.0
    periodic: bool = False


class Law(NamedTuple):
    """u = trim − gain·clip(x − rest, ±cap), within limits that leave some input for tracking.

    If it `inverts` the dynamics, −gain·clip(…) is instead the change that each state of some
    weight should make in a step. The input that holds those states comes first, as an arm's
    against gravity, and as much of that change as the limits then allow. A user's function at
    `address` takes the place of either.
    """

    gains: Array  # (2, nodes, inputs or n, n): for braking and for tracking
    states: Array
    inputs: Array
    schedule: Schedule
    inverts: bool
    address: Any = np.uint64(0)


class Spare(NamedTuple):
    """Scratch for what is tried beside a rollout."""

    columns: Columns
    system: Array  # (m, m + 2): normal equations with two right sides


@embedded
def _invert(flow: Flow, law: Law, columns: Columns, spare: Spare, i: int) -> None:
    """Solve for what to add to the trim: to hold column `i`, and to make the change in `WORK`.

    Column 0's gain serves all, since they are close together.
    """
    m, n, system, states = flow.machines, len(flow.centres), spare.system, spare.columns.states
    x, effect, inputs = states[STATE], states[WORK], spare.columns.inputs
    count, scale = 1 if i else m + 1, flow.plant.dt * flow.pieces if flow.smooth else 1.0
    for c in range(count):
        for r in range(n):
            x[r, c] = columns.states[STATE, r, i]
        for r in range(m):
            low, high, trim = law.inputs[LIMITS, r], law.inputs[LIMITS + 1, r], law.inputs[TRIM, r]
            nudge = math.copysign(_NUDGE * (high - low), low + high - 2.0 * trim)
            inputs[flow.humans + r, c] = trim + (nudge if c == r + 1 else 0.0)
    write_rate(flow, x, inputs, effect, count)
    system[:] = 0.0
    for r in range(n):
        weight = law.states[WEIGHT, r]
        if weight == 0.0:
            continue
        for c in range(1, count):
            nudge = inputs[flow.humans + c - 1, c] - law.inputs[TRIM, c - 1]
            effect[r, c] = scale * (effect[r, c] - effect[r, 0]) / nudge if nudge != 0.0 else 0.0
        drift = scale * effect[r, 0] - (0.0 if flow.smooth else x[r, 0])
        for a in range(m):
            row = weight * effect[r, a + 1]
            for b in range(a, m):
                system[a, b] += row * effect[r, b + 1]
            system[a, m] -= row * drift
            system[a, m + 1] += row * columns.states[WORK, r, i]
    for a in range(m):  # an input that adds nothing to the others gets an infinite pivot
        size = system[a, a]
        for b in range(a):
            share = system[b, a] / system[b, b]
            for c in range(a, m + 2):
                system[a, c] -= share * system[b, c]
        system[a, a] = system[a, a] if system[a, a] > 1e-13 * size else math.inf
    for a in range(m - 1, -1, -1):
        for c in range(m, m + 2):
            for b in range(a + 1, m):
                system[a, c] -= system[a, b] * system[b, c]
            system[a, c] /= system[a, a]


@kernel
def feedback(flow: Flow, law: Law, columns: Columns, spare: Spare, count: int, job: int) -> None:
    """Write the input for `BRAKING`, or add to it that for `TRACKING`, given the row `ERROR`."""
    x, error, work = columns.states[STATE], columns.states[ERROR], columns.states[WORK]
    u, gains, m = columns.inputs[flow.humans :], law.gains[job], flow.machines
    low, high = law.inputs[LIMITS + 2 * job], law.inputs[LIMITS + 2 * job + 1]
    if law.address != 0 and job == BRAKING:
        plant = flow.plant
        own = PlantModel(plant.matrix, law.address, plant.parameters, 0.0, plant.low, plant.high)
        rate(own, x, x, x, x, work, count)
        for i in range(count):
            for r in range(m):
                u[r, i] = clamp(work[r, i], low[r], high[r])
        return
    for i in range(count):
        for r in range(len(x) if job == BRAKING else 0):
            off, cap = x[r, i] - law.states[REST, r], law.states[CAP, r]
            off = off if math.isnan(flow.centres[r]) else wrap_one(off, 0.0)
            error[r, i] = clamp(off, -cap, cap)
        node, share = 0, 0.0
        if len(gains) > 1:
            state, first, last, periodic = law.schedule
            place = (x[state, i] - first) / (last - first)
            place = place - np.floor(place) if periodic else place
            place = min(place, 1.0 - 1e-12) * (len(gains) - 1) if place > 0.0 else 0.0
            node, share = int(place), place - int(place)
        for row in range(gains.shape[1]):
            demand = 0.0
            for r in range(len(x)):
                gain = gains[node, row, r]
                gain += share * (gains[node + 1, row, r] - gain) if share > 0.0 else 0.0
                demand -= gain * error[r, i]
            if law.inverts:
                work[row, i] = demand
            else:
                base = law.inputs[TRIM, row] if job == BRAKING else u[row, i]
                u[row, i] = clamp(base + demand, low[row], high[row])
        if law.inverts:
            _invert(flow, law, columns, spare, i)
            share = 1.0
            for r in range(m if job == BRAKING else 0):
                u[r, i], push = law.inputs[TRIM, r] + spare.system[r, m], spare.system[r, m + 1]
                if push != 0.0 and low[r] < u[r, i] < high[r]:
                    share = min(share, ((high[r] if push > 0.0 else low[r]) - u[r, i]) / push)
            for r in range(m):
                u[r, i] = clamp(u[r, i] + share * spare.system[r, m + 1], low[r], high[r])
