"""The tables with which a tube proves a linear recovery safe for ever.

Unsaturated, the loop is z⁺ = Az + Bw with |w| ≤ 1. In k steps the worst human adds Σ|cAⁱB| over
i < k to a height cz, which is the support function of all that they can reach.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import stacked
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.between_samples import between_samples
from hitl_gym.safety.linear_model import LinearModel, on_points
from hitl_gym.safety.problem import Request
from hitl_gym.safety.recovery import Recovery
from hitl_gym.safety.search import Search, Trials
from hitl_gym.safety.tube import Tube, Work, filter_by_tubes
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, stage

_MARGINS = 1e-3, 1e-9  # of that room, in the strict and the lenient test
_HORIZONS = 2, 3  # in which the machine may saturate, likewise
_DOUBLINGS = 15  # of the steps in which the loop has to settle
_MOST_NUMBERS = 20_000_000


class TubeProof:
    """A proof, for a linear plant whose backup is a gain that the others alone cannot saturate.

    `margins` has normals H and the most that the others can add to each Hx, once at rest.
    """

    assumptions = (
        "The backup controller is proved to keep every accepted state safe, for any person and "
        "disturbance within their limits.",
    )

    def __init__(self, tube: Tube, margins: tuple[Array, Array]) -> None:
        self._tube, self.margins = tube, margins

    def bind(self, request: Request, search: Search) -> Stage:
        tube, steps = self._tube, self._tube.steps // _HORIZONS[0] * _HORIZONS[1]
        columns, rows = tube.rows.shape
        most = columns + steps * (tube.others + len(tube.law))
        shapes = (2, columns), (2, columns, most), columns, rows
        tests = tube, tube._replace(margin=_MARGINS[1], steps=steps)
        work, asked = Work(*map(np.zeros, shapes)), np.zeros_like(request.status)
        return stage(filter_by_tubes, *tests, work, request, Trials.of(request), search, asked)


def prove_by_tube(recovery: Recovery) -> TubeProof | None:
    """None unless the loop is linear, settles, and then stays unsaturated and safe for anyone."""
    plant = recovery.problem.plant
    if not isinstance(plant, LinearPlant) or (law := recovery.affine_law()) is None:
        return None
    (gain, offset), n, limits = law, plant.n_states, recovery.machine
    middle, swing = recovery.others.mean(axis=0), np.ptp(recovery.others, axis=0) / 2
    by_others = np.hstack([plant.B_human, plant.B_disturbance])
    A, B = plant.A + plant.B_machine @ gain, (by_others * swing)[:, swing > 0]
    if np.abs(np.linalg.eigvals(A)).max() > 1 - 20 / 2**_DOUBLINGS:
        return None
    rest = np.linalg.solve(np.eye(n) - A, plant.B_machine @ offset + by_others @ middle)
    resting, inputs = offset + gain @ rest, np.hstack([B, plant.B_machine * limits.half_widths])
    scale = np.sqrt(np.diag(_series(A.T, inputs @ inputs.T)))
    model = _model(recovery, plant, rest, scale)
    spare = np.minimum(resting - limits.low, limits.high - resting)
    if model is None or (spare <= 0).any():
        return None

    # Rows on the point (x − rest, machine, human, b, 1), in units of their room at rest.
    def on_point(rows: Array) -> Array:
        x, human, machine, other, constant = model.split(rows)
        return np.column_stack([x, machine, human, other, constant + x @ rest])

    H, h = model.safe
    ends = H @ model.step
    ends[:, -1] -= h
    rows, step = on_point(np.vstack([ends, model.during])), on_point(model.step)
    step[:, -1] -= rest
    m, humans = plant.n_machine, plant.n_human
    at_rest = np.r_[np.zeros(n), resting, middle[:humans], np.zeros(plant.n_disturbances), 1.0]
    if ((room := -rows @ at_rest) <= 0).any():
        return None
    rows /= room[:, None]
    heights = np.vstack([rows[:, :n] + rows[:, n : n + m] @ gain, gain])
    units = np.append(np.ones(len(rows)), spare)
    at_once = np.abs(rows[:, n + m : -1]) @ np.append(swing[:humans], np.ones(plant.n_disturbances))

    weights = heights / units[:, None]
    sizes = np.minimum(np.where(scale > 0, scale, np.inf), recovery.problem.region.half_widths)
    weights = weights.T @ weights + np.diag(
        1e-6 * max(np.abs(weights * sizes).max(), 1) ** 2 / sizes**2
    )
    whiten = np.linalg.cholesky(_series(A, weights)).T
    back = np.linalg.inv(whiten * sizes) * sizes[:, None]
    found = _support(whiten @ A @ back, whiten @ B, heights @ back, units, recovery.steps)
    if found is None:
        return None
    added, pushes = found
    added[:, : len(rows)] += at_once
    left = 1 - added[-1] / units
    if left.min() <= 4 * _MARGINS[0]:
        return None
    with np.errstate(divide="ignore"):
        ball = ((left - 2 * _MARGINS[0]) * units / np.linalg.norm(heights @ back, axis=1)).min()
    rows[:, :n], step[:, :n] = rows[:, :n] @ back, step[:, :n] @ back
    start = np.column_stack([H @ back, H @ rest - h]) / (h - H @ rest)[:, None]
    tube = Tube(
        *(np.array(a, order="C") for a in (whiten, rest, start[: len(h) * recovery.continuous])),
        *(np.array(a, order="C") for a in (whiten @ step, rows.T)),
        np.column_stack([gain @ back, resting, limits.low, limits.high]),
        middle[:humans].copy(),
        added,
        pushes,
        B.shape[1],
        float(ball),
        _MARGINS[0],
        _HORIZONS[0] * recovery.steps,
        recovery.cancels,
    )
    return TubeProof(tube, (H, (added[-1, : len(rows)] * room)[: len(h)]))


def _series(A: Array, Q: Array) -> Array:
    """Σ (Aᵏ)ᵀQAᵏ by doubling, which unlike a Lyapunov solver does not mind the states' units."""
    for _ in range(_DOUBLINGS + 1):
        Q, A = Q + A.T @ Q @ A, A @ A
    return Q


def _model(recovery: Recovery, plant: LinearPlant, rest: Array, scale: Array) -> LinearModel | None:
    """The plant with its constraints between samples, to a tolerance that suits its room."""
    problem = recovery.problem
    safe = stacked(problem.safe_set.halfspaces(), plant.state_limits.halfspaces())
    model = replace(LinearModel.of(plant, safe), safe=safe)  # the gain may feel any stop
    room = np.minimum(rest - problem.known_bounds.low, problem.known_bounds.high - rest)
    if (room <= 0).any() or not len(safe[1]):
        return None
    if plant.rates is None:
        return model
    room = np.minimum(room, np.where(scale > 0, 30 * scale, problem.region.half_widths))
    rates, frame = on_points(plant.rates, plant), Box(rest - room, rest + room)
    return between_samples(model, rates, plant.dt, frame, problem.reach)


def _support(
    A: Array, B: Array, heights: Array, units: Array, steps: int
) -> tuple[Array, Array] | None:
    """A tube's `added` and `pushes`, in coordinates that A shrinks. None if they are too large."""
    pushes, power, ages = B, A, 1
    # By the time that `power` is A to the `ages`, all later pushes are within a geometric series.
    while True:
        shrink, lengths = np.linalg.norm(power, 2), np.linalg.norm(pushes, axis=0).sum()
        later = np.linalg.norm(heights, axis=1) * lengths * shrink / max(1 - shrink, 1e-300)
        if ages >= _HORIZONS[1] * steps and (later <= 1e-4 * units).all():
            break
        if 2 * ages * max(B.shape[1], 1) * len(heights) > _MOST_NUMBERS:
            return None
        pushes, power, ages = np.hstack([pushes, power @ pushes]), power @ power, 2 * ages
    each = np.abs(pushes.T @ heights.T).reshape(ages, B.shape[1], len(heights)).sum(axis=1)
    added = np.cumsum(np.vstack([np.zeros(len(heights)), each, later]), axis=0)
    return added, np.array(pushes[:, : _HORIZONS[1] * steps * B.shape[1]], order="C")
