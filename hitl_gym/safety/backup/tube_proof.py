"""The tables with which a tube proves a linear recovery safe for ever.

Unsaturated, the loop is z⁺ = Az + Bw with |w| ≤ 1. In k steps the worst human adds Σ|cAⁱB| over
i < k to a height cz, which is the support function of all that they can reach.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import stacked
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.backup.recovery import Recovery
from hitl_gym.safety.backup.tube import Tube, Work, filter_by_tubes
from hitl_gym.safety.between_samples import between_samples
from hitl_gym.safety.linear_model import LinearModel, on_points
from hitl_gym.safety.problem import FilterBuffers, SafetyProblem
from hitl_gym.safety.search import Candidates, Search
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, stage

_STRICT_MARGIN, _LENIENT_MARGIN = 1e-3, 1e-9  # of a face's room at rest
_STRICT_HORIZONS, _LENIENT_HORIZONS = 2, 3  # in which the machine may saturate
_STRICT_WIDENING = 1.15  # since the chords of a later, narrower tube may err another way
_DOUBLINGS = 15  # of the steps in which the loop has to settle
_FARTHEST = 1e8  # scales from rest
_MOST_NUMBERS = 30_000_000


class TubeProof:
    """A proof, for a linear plant whose backup is a gain that the others alone cannot saturate.

    `margins` has normals H and the most that the others can add to each Hx, once at rest.
    """

    assumptions: tuple[str, ...] = (
        "The backup controller is proved to keep every accepted state safe, for any person and "
        "disturbance within their limits.",
    )

    def __init__(self, tube: Tube, margins: tuple[Array, Array], limits: Box) -> None:
        self._tube, self.margins, self._limits = tube, margins, limits

    def bind(self, buffers: FilterBuffers) -> Stage:
        tube = self._tube
        steps = tube.steps // _STRICT_HORIZONS * _LENIENT_HORIZONS
        columns, rows = tube.rows.shape
        most = columns + steps * (tube.others + len(tube.law))
        shapes = (2, columns), (2, columns, most), (columns,), (rows,)
        tests = tube, tube._replace(inset=_LENIENT_MARGIN, widening=1.0, steps=steps)
        work = Work(*map(np.zeros, shapes))
        search = Search.of(buffers, self._limits, np.full((1, len(tube.law)), np.nan))
        return stage(filter_by_tubes, *tests, work, buffers, Candidates.of(buffers), search)


class _LinearLoop(NamedTuple):
    """x⁺ − rest = A(x − rest) + Bw, while the machine's input is resting + gain·(x − rest)."""

    A: Array
    B: Array
    rest: Array
    gain: Array
    resting: Array
    scale: Array  # how far the inputs move each state


def prove_by_tube(recovery: Recovery) -> TubeProof | None:
    """None unless the set is convex, and the loop linear, ideal, and unsaturated once at rest."""
    plant, limits = recovery.problem.plant.linear, recovery.machine
    if plant is None or not (recovery.problem.safe_set.convex and recovery.problem.is_ideal):
        return None
    if (loop := _linear_loop(recovery, plant)) is None:
        return None
    spare = np.minimum(loop.resting - limits.low, limits.high - loop.resting)
    if (spare <= 0).any() or (model := _constraints(recovery.problem, plant, loop)) is None:
        return None
    n, m, humans, (H, h) = plant.n_states, plant.n_machine, plant.n_human, model.safe
    low, high = recovery.others[:, :humans]
    rows, step = _about_rest(model, loop.rest)
    room = -rows[:, -1] - rows[:, n : n + m + humans] @ np.append(loop.resting, (low + high) / 2)
    if (room <= 0).any():
        return None
    rows /= room[:, None]
    # The safe rows and then the machine's inputs, each of which has to stay within 1.
    heights = np.vstack([rows[:, :n] + rows[:, n : n + m] @ loop.gain, loop.gain / spare[:, None]])
    whiten, back = _whitening(loop, heights)
    ages = _LENIENT_HORIZONS * recovery.steps
    if (tables := _support(whiten @ loop.A @ back, whiten @ loop.B, heights @ back, ages)) is None:
        return None
    added, pushes, ever = tables
    swing = np.append((high - low) / 2, np.ones(plant.n_disturbances))
    added[:, :-m] += np.abs(rows[:, n + m : -1]) @ swing  # by the inputs of the step itself
    left = 1 - 2 * _STRICT_MARGIN - added[-1]
    if left.min() <= _STRICT_MARGIN:
        return None
    added[:, -m:] *= spare
    rows[:, :n], step[:, :n] = rows[:, :n] @ back, step[:, :n] @ back
    start = np.column_stack([H @ back, H @ loop.rest - h]) / room[: len(h), None]
    arrays = (
        *(whiten, loop.rest, start[: len(h) * plant.continuous], whiten @ step, rows.T),
        np.column_stack([loop.gain @ back, loop.resting, limits.low, limits.high]),
        *((low + high) / 2, added, pushes, ever / left[:, None]),
    )
    strict = _STRICT_MARGIN, _STRICT_WIDENING, _STRICT_HORIZONS * recovery.steps
    numbers = (loop.B.shape[1], *strict, recovery.cancels)
    tube = Tube._make([*(np.array(array, order="C") for array in arrays), *numbers])
    return TubeProof(tube, (H, added[-1, : len(h)] * room[: len(h)]), plant.action_limits)


def _linear_loop(recovery: Recovery, plant: LinearPlant) -> _LinearLoop | None:
    if (law := recovery.affine_law()) is None:
        return None
    (gain, offset), (low, high) = law, recovery.others
    by_others = np.hstack([plant.B_human, plant.B_disturbance])
    A, B = plant.A + plant.B_machine @ gain, (by_others * (high - low) / 2)[:, high > low]
    if np.abs(np.linalg.eigvals(A)).max() > 1 - 20 / 2**_DOUBLINGS:
        return None
    steady = plant.B_machine @ offset + by_others @ (low + high) / 2
    rest = np.linalg.solve(np.eye(len(A)) - A, steady)
    inputs = np.hstack([B, plant.B_machine * recovery.machine.half_widths])
    scale = np.sqrt(np.diag(_series(A.T, inputs @ inputs.T)))
    scale = np.where(scale > 0, scale, recovery.problem.region.half_widths)
    return _LinearLoop(A, B, rest, gain, offset + gain @ rest, scale)


def _series(A: Array, Q: Array) -> Array:
    """Σ (Aᵏ)ᵀQAᵏ by doubling, which unlike a Lyapunov solver does not mind the states' units."""
    for _ in range(_DOUBLINGS + 1):
        Q, A = Q + A.T @ Q @ A, A @ A
    return Q


def _constraints(
    problem: SafetyProblem, plant: LinearPlant, loop: _LinearLoop
) -> LinearModel | None:
    """Every state limit is a wall, since the gain may feel one that the safe set does not."""
    known, rest = problem.known_bounds, loop.rest
    safe = stacked(problem.safe_set.halfspaces(), plant.state_limits.halfspaces())
    room = np.minimum(np.minimum(rest - known.low, known.high - rest), 30 * loop.scale)
    if (room <= 0).any() or not len(safe[1]):
        return None
    H, h = safe
    # So far out, a face would only upset the linear programs; no recovery comes back from there.
    safe = H, np.minimum(h, H @ rest + _FARTHEST * np.abs(H) @ loop.scale)
    model = replace(LinearModel.of(plant, safe), safe=safe)
    if plant.rates is None:
        return model
    rates, frame = on_points(plant.rates, plant), Box(rest - room, rest + room)
    return between_samples(model, rates, plant.dt, frame, loop.scale)


def _about_rest(model: LinearModel, rest: Array) -> tuple[Array, Array]:
    """The rows of a safe step, and x⁺ − rest, on the point (x − rest, machine, human, b, 1)."""
    H, h = model.safe
    ends = H @ model.step
    ends[:, -1] -= h
    x, human, machine, disturbance, constant = model.split(
        np.vstack([ends, model.during, model.step])
    )
    moved = np.column_stack([x, machine, human, disturbance, constant + x @ rest])
    moved[-len(rest) :, -1] -= rest
    return moved[: -len(rest)], moved[-len(rest) :]


def _whitening(loop: _LinearLoop, heights: Array) -> tuple[Array, Array]:
    """A map to coordinates whose length the loop shrinks, with its modes along axes, and back."""
    from scipy.linalg import schur

    A, heights = loop.A * loop.scale / loop.scale[:, None], heights * loop.scale
    weights = heights.T @ heights
    root = np.linalg.cholesky(_series(A, weights + 1e-6 * weights.max() * np.eye(len(A)))).T
    root = schur(root @ A @ np.linalg.inv(root))[1].T @ root
    return root / loop.scale, np.linalg.inv(root) * loop.scale[:, None]


def _support(A: Array, B: Array, heights: Array, ages: int) -> tuple[Array, Array, Array] | None:
    """A tube's `added`, its `pushes` for so many `ages`, and the greatest |heights·Aᵏ|.

    A shrinks lengths, so after the powers that are listed a geometric series bounds the rest.
    None if that takes too many.
    """
    powers, lengths = np.eye(len(A))[None], np.linalg.norm(heights, axis=1)
    while True:
        power, pushes = A @ powers[-1], powers @ B
        shrink = np.linalg.norm(power, 2)
        later = lengths * np.linalg.norm(pushes, axis=1).sum() * shrink / max(1 - shrink, 1e-300)
        if len(powers) >= ages and shrink < 1e-3 and (later <= 1e-4).all():
            break
        if 2 * len(powers) * max(*B.shape) * max(heights.shape) > _MOST_NUMBERS:
            return None
        powers = np.vstack([powers, power @ powers])
    each = np.abs(heights @ pushes).sum(axis=2)
    added = np.cumsum(np.vstack([np.zeros(len(heights)), each, later]), axis=0)
    ever = np.maximum(np.abs(heights @ powers).max(axis=0), shrink * lengths[:, None])
    return added, np.hstack(list(pushes[:ages])), ever
