"""Steer a plant that cannot move sideways before it has to brake.

Turning does nothing for a chair in one step, so the nearest safe command would only ever stop it.
The wanted command is therefore held for as long as a turn takes. If that leads into something at
an angle, the command is turned by just enough. The guarantee owes nothing to this.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.safety.stopping.design import Linearisation
from hitl_gym.safety.stopping.flow import STATE, Columns, Flow, embedded, move
from hitl_gym.safety.stopping.rollout import NOW, ORIGIN, Gauge, Request, Test, measure
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel

SAMPLES = 3  # along the way ahead
_TURN, _AHEAD = 0.6, 0.85  # radians, and the share of the time for that turn which it looks ahead
_SHORTEST, _LONGEST = 0.5, 3.0  # seconds
_CLEARANCE = 3.0  # in a margin's unit
_KEPT, _MOST_KEPT = 0.45, 12.0  # of the gap to that, at the end of the way; and in that unit
_NUDGE, _SLIGHT = 0.25, 0.01  # of half an input's range
# Of the way closed in on a part, the share that a full turn wins back: below it, the plant meets
# that part head-on, and is left to stop there.
_HEAD_ON = 0.04


class Steering(NamedTuple):
    """`ways` (k, m) are the inputs that steer. Samples are so many `moves` of `stride` apart."""

    ways: Array
    moves: int = 0
    stride: float = 0.0

    @classmethod
    def of(cls, test: Test, linear: Linearisation) -> "Steering":
        """An input steers if it does not move the plant from rest, and none moves it sideways."""
        from scipy.linalg import null_space

        structure, flow = linear.structure, test.loop.flow
        position, dt = structure.position, structure.plant.dt
        A, pushes = linear.A[0], [linear.B[0] * linear.spans]
        for _ in range(len(A)):
            pushes.append(A @ pushes[-1])
        moved = np.array(pushes)[:, position] / structure.scale[position, None]
        least = 1e-6 * np.abs(moved).max(initial=0.0)
        if not least or np.linalg.matrix_rank(np.hstack(list(moved)), least) == position.sum():
            return cls(np.zeros((0, flow.machines)))
        ways = null_space(np.vstack(list(moved)), 1e-6).T * linear.spans
        ahead = np.linalg.svd(np.vstack(list(moved)))[2][0] * linear.spans
        times = [_turning_steps(linear, side * ahead, way) for way in ways for side in (1, -1)]
        steps = max(_AHEAD * min(times, default=0), _SHORTEST / dt)
        if not flow.smooth:
            return cls(ways.copy(), math.ceil(steps / SAMPLES) * flow.pieces)
        fastest = np.abs(np.linalg.eigvals(linear.slopes[0, :, : len(A)])).max()
        moves = max(math.ceil(steps / SAMPLES * fastest / 2.2), 1)
        return cls(ways.copy(), moves, steps * dt / SAMPLES / moves)


def _turning_steps(linear: Linearisation, ahead: Array, way: Array) -> int:
    """The steps in which a full turn changes the course, after a second of driving ahead."""
    structure, plant = linear.structure, linear.structure.plant
    drive = np.clip(structure.trim + 2 * ahead, *structure.limits)
    columns = Columns.of(structure.flow, structure.inputs(drive), 0, 1)
    columns.states[STATE, :, 0] = structure.rest

    def course() -> Array:
        before = columns.states[STATE, structure.position, 0]
        move(structure.flow, columns, 1, 0.0)
        moved = columns.states[STATE, structure.position, 0] - before
        return moved / max(np.linalg.norm(moved), 1e-300)

    straight = [course() for _ in range(max(round(1 / plant.dt), 2))][-1]
    columns.inputs[:, 0] = structure.inputs(np.clip(drive + 2 * way, *structure.limits))
    most = max(round(_LONGEST / plant.dt), SAMPLES)
    return next((k for k in range(most) if 0 < course() @ straight < math.cos(_TURN)), most) + 1


@kernel
def _look(
    view: tuple[Flow, Gauge, int, float, Array, Array], columns: Columns, count: int, sample: int
) -> None:
    """Hold the columns' inputs up to a sample, and write the margins there, less the errors'."""
    (flow, gauge, moves, stride, origin, taken), (states, _, margins) = view, columns
    for i in range(count if sample == 0 else 0):
        for r in range(states.shape[1]):
            states[STATE, r, i] = origin[r]
    for _ in range(moves):
        move(flow, columns, count, stride)
    measure(gauge, origin, columns, count, np.int64(0))
    for j in range(len(taken)):
        for i in range(count):
            margins[NOW, j, i] -= taken[j]


@inlined
def _lacking(opening: float, margin: float, sample: int) -> float:
    """The gap to the clearance may close only in part, so that the turn tapers off and the plant
    does not bounce. From closer than the clearance, it is led out."""
    gap, gone = opening - _CLEARANCE, (sample + 1) / SAMPLES
    kept = min(_KEPT * gap, _MOST_KEPT) if gap > 0.0 else gap * (1.0 - gone)
    return _CLEARANCE + kept - margin


@embedded
def steer(
    flow: Flow,
    gauge: Gauge,
    steering: Steering,
    request: Request,
    one: Columns,
    several: Columns,
    ahead: Array,
    u: Array,
    limits: Array,
) -> bool:
    """Turn the input `u`, and return whether it was. `ahead` (SAMPLES + 1, parts) is scratch."""
    (ways, moves, stride), (_, vectors, openings) = steering, request
    (_, held, reached), (_, nudges, nudged), opening = one, several, openings[0]
    view = flow, gauge, moves, stride, vectors[ORIGIN], openings[1]
    first, lacks, turned = flow.humans, False, False
    for r in range(len(u)):
        held[first + r, 0] = u[r]
    for sample in range(SAMPLES):
        _look(view, one, np.int64(1), sample)
        for j in range(len(opening)):
            ahead[sample, j] = reached[NOW, j, 0]
            lacks |= _lacking(opening[j], ahead[sample, j], sample) > 0.0
    for k in range(len(ways) if lacks else 0):
        way, sides, left, right = ways[k], ahead[SAMPLES], 0.0, 0.0
        for r in range(len(u)):
            for i in range(2):
                moved = u[r] + (1 - 2 * i) * _NUDGE * way[r]
                nudges[first + r, i] = clamp(moved, limits[0, r], limits[1, r])
        sides[:] = 0.0
        for sample in range(SAMPLES):
            _look(view, several, np.int64(2), sample)
            for j in range(len(opening)):
                margin, tried = ahead[sample, j], nudged[NOW, j]
                lacking, side = (
                    _lacking(opening[j], margin, sample),
                    1.0 - 2.0 * (tried[1] > tried[0]),
                )
                gain = (max(tried[0], tried[1]) - margin) / _NUDGE
                # Past the first contact the way may lead through the part, and out of its far side.
                if not (lacking > 0.0 and gain > 0.0) or side == -sides[j]:
                    continue
                won = gain / max(opening[j] - margin, 1e-9) * SAMPLES / (sample + 1)
                askew = clamp(won / _HEAD_ON - 1.0, 0.0, 1.0)
                turn = askew * min(lacking * gain / (gain * gain + 1.0), 2.0)
                sides[j], left, right = side, max(left, side * turn), max(right, -side * turn)
        for r in range(len(u) if abs(left - right) > _SLIGHT else 0):
            moved = clamp(u[r] + (left - right) * way[r], limits[0, r], limits[1, r])
            u[r], turned = moved, turned | (abs(moved - u[r]) > 1e-9 * abs(way[r]))
    return turned
