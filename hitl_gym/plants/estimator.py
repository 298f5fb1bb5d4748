"""A box that holds the true state, from readings with bounded errors (set membership).

Each step's box is the last one's `enclose`, cut down to what the readings allow. If nothing is
left, the plant is not what was stated. A box keeps all that earlier readings ruled out, so a small
lasting error shows after some steps, though no single step leaves the noise.

A state that is not measured is also cut down by a window of the past. Let δ be the error of a
box's centre, so that δ⁺ = Aδ + jump + stray, where the jump from the predicted centre to the new
one is known. For any weights λⱼ, with g₀ = e − λ₀ and gⱼ = Aᵀλⱼ₋₁ − λⱼ,

    e·δ = Σⱼ λⱼ·(jump + stray)₋ⱼ + gⱼ·δ₋ⱼ.

A linear program picks the weights with the least worst case, which puts g on the measured states.
A vehicle's position counts forwards and sideways, so that one A serves every heading.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.enclosure import (
    HIGH,
    LOW,
    MIDDLE,
    STRAY,
    Enclosure,
    enclose,
    load_commands,
    load_state,
)
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage

CENTRE, RADIUS = range(2)
_JUMP, _STRAYED, _WIDE = range(3)  # of a step in the window
_ERROR, _START, _REACH, _SLACK, _PERIODIC = range(5)  # rows of what is known of each state
_LONGEST, _WINDOW_NUMBERS = 256, 1_024  # steps, and steps × states
_MOST_STEPS = 20_000  # for a bound to settle
_PATHS, _FOLLOWED, _WIDER = 128, 100, 1.15  # along which it is found instead; steps; a factor
# A reading may be off by so much more: of its size, as a float32 is, and of the step's change.
_ROUNDING, _INTEGRATION = 1e-6, 1e-3


class Estimate(NamedTuple):
    """Call `update` after each reset and each step."""

    box: Array  # (2, n, batch): CENTRE and RADIUS
    wrong: Array  # (1, batch): a state whose last reading the plant cannot explain, or −1
    update: Stage


class Estimator:
    """For a plant that starts in `region`. With `sees_human`, their past commands are known.

    While no reading is lost, and after a known start or some steps, each state's radius is at most
    `bound` (n,). That is infinite for a state that the readings do not reveal. For a nonlinear
    plant it is the most over samples of `region`, or over paths from them.
    """

    def __init__(self, plant: Plant, region: Box, sees_human: bool) -> None:
        self._region, n = region, plant.n_states
        self._rows, self._weights = np.flatnonzero(plant.unmeasured), np.zeros((0, 0, 2, n))
        self._slopes, self.bound = np.zeros((n, n)), np.array(plant.state_error)
        self._pose = np.array([plant.states.index(name) for name in plant.pose], np.int64)
        if plant.unmeasured[self._pose].any() or not len(self._rows):
            self._pose = np.zeros(0, np.int64)
        if len(self._rows):
            self._design(plant, sees_human)

    def _design(self, plant: Plant, sees_human: bool) -> None:
        sizes, box = self._region.half_widths, Enclosure.of(plant)
        x, inputs = box.samples(self._region, sees_human)
        x[:, self._pose[2:]] = 0.0
        nudges = np.diag(np.maximum(plant.state_error, 0.01 * sizes))
        rises = [
            box.over(x + by, 0 * x, inputs)[0] - box.over(x - by, 0 * x, inputs)[0] for by in nudges
        ]
        self._slopes = np.nanmedian(rises, axis=1).T / (2 * nudges.diagonal())
        box = Enclosure.of(plant, self._slopes)
        still = np.array(box.over(x, 0 * x, inputs)[1:])
        wider = np.array([np.array(box.over(x, by + 0 * x, inputs)[1:]) - still for by in nudges])
        # The next radius, and the stray, are at most radius·growth + push.
        growth = np.nanmax(wider, axis=2).transpose(1, 0, 2).clip(0.0) / nudges.diagonal()[:, None]
        push = np.nanmax(still, axis=1)
        costs = np.where(plant.unmeasured, sizes, plant.state_error)
        strays = push[1] + plant.state_error @ growth[1]
        self._weights = _window(self._slopes, costs, strays, sizes, self._rows)
        most = self._settled(growth, push, costs) * (1.001 if plant.linear else 1.05)
        if not plant.linear and (len(self._pose) or (most >= sizes)[self._rows].any()):
            most = self._followed(plant, x, inputs)
        self.bound[self._rows] = np.where(most < sizes, most, np.inf)[self._rows]

    def _settled(self, growth: Array, push: Array, unknown: Array) -> Array:
        """The largest radii after a known start, or in the end after the start `unknown`."""
        rows, steps, widest = self._rows, self._weights.shape[1], unknown.copy()
        weights = np.abs(self._weights).reshape(len(rows), -1).T
        radii, widest[rows] = np.array([self.bound, unknown]), 2 * unknown[rows]
        past, most, before = np.zeros((2, steps, 2, len(unknown))), radii[0], radii
        past[:, 0] = radii[:, None]
        for step in range(1, _MOST_STEPS):
            wider, strays = radii @ growth + push[:, None]
            radii = np.where(unknown < widest, np.minimum(wider, widest), widest)
            past = np.concatenate([np.stack([strays, radii], axis=1)[:, None], past[:, :-1]], 1)
            radii[:, rows] = np.minimum(radii[:, rows], past.reshape(2, -1) @ weights)
            past[:, 0, 1], most = radii, np.maximum(most, radii[0])
            if step % steps == 0:
                if np.allclose(radii, before, rtol=1e-6, atol=1e-12 * widest):
                    break
                before = radii
        return np.maximum(most, radii[1])

    def _followed(self, plant: Plant, starts: Array, inputs: Array) -> Array:
        """The largest radii that arise on paths from `starts`, if they level off.

        `_settled` lets the worst growth meet the worst push, which a saturating motor never does.
        """
        rng, batch, region = np.random.default_rng(0), Batch(plant, _PATHS), self._region
        commands, cuts = (batch.human_input, batch.machine_input), np.cumsum(plant.sizes[1:3])
        box, _, update = self._bind(batch, commands, np.full(plant.n_states, np.inf))
        x, held, chances = starts[:_PATHS], inputs[:, :_PATHS], np.geomspace(1e-3, 1.0, _PATHS)
        most = np.zeros((2, plant.n_states))
        for step in range(2 * _FOLLOWED):
            batch.reading[:] = np.where(plant.unmeasured & (batch.steps[:, None] > 0), np.nan, x).T
            update()
            most[step // _FOLLOWED] = np.fmax(most[step // _FOLLOWED], box[RADIUS].max(axis=1))
            drawn = inputs[:, rng.integers(inputs.shape[1], size=_PATHS)]
            drawn = drawn * np.minimum(2 * rng.random(drawn.shape[1:]), 1.0)
            held = np.where((rng.random(_PATHS) < chances)[:, None], drawn, held)
            known = np.where(held[0] == held[1], held[0], np.nan).T
            commands[0][:], commands[1][:], _ = np.split(known, cuts)
            x = plant.step(x, *np.split(held.mean(axis=0), cuts, axis=1))
            left = ~(np.abs(x - region.center) <= region.half_widths)[:, self._rows].all(axis=1)
            x, batch.steps[:] = (
                np.where(left[:, None], starts[:_PATHS], x),
                ~left * (batch.steps + 1),
            )
        return np.where(most[1] <= _WIDER * most[0], _WIDER * most.max(axis=0), np.inf)

    def bind(self, batch: Batch, slack: Array | None = None) -> Estimate:
        """Follow `batch.reading`, given its last commands. A human's may be NaN, if unknown.

        A step that is off by no more than `slack` (n,) is not held against the plant.
        """
        acted, later = bind_acted(batch)
        slack = _ROUNDING * self._region.half_widths if slack is None else slack
        box, wrong, update = self._bind(batch, acted, slack)
        return Estimate(box, wrong, in_order(update, *later))

    def _bind(self, batch: Batch, acted: tuple[Array, Array], slack: Array) -> Estimate:
        plant, region, n = batch.plant, self._region, batch.plant.n_states
        known = [plant.state_error, region.center, region.half_widths, slack, plant.periodic]
        box, wrong = batch.memory((2, n)), batch.memory(1, dtype=np.int64)
        past = batch.memory((self._weights.shape[1], 3, n))
        window = (self._rows, self._weights, past, self._pose, self._slopes[self._pose[:2]])
        given = (batch.steps, batch.reading, *acted)
        enclosure = Enclosure.of(plant, self._slopes)
        update = stage(_update, enclosure, np.array(known), window, given, box, wrong)
        return Estimate(box, wrong, update)


def bind_acted(batch: Batch) -> tuple[tuple[Array, Array], list[Stage]]:
    """The two commands that acted in the last step, and stages to run once they have been read."""
    if not batch.plant.delay:
        return (batch.human_input, batch.machine_input), []
    acted = (batch.memory(batch.plant.n_human), batch.memory(batch.plant.n_machine))
    return acted, [stage(_keep_oldest, (batch.pending_human, batch.pending_machine), acted)]


def _window(A: Array, errors: Array, strays: Array, sizes: Array, rows: Array) -> Array:
    """λ and g, (rows, steps, 2, n), with the least Σ |λ|·strays + |g|·errors for each row."""
    from scipy import sparse
    from scipy.optimize import linprog

    n, A = len(A), A * sizes / sizes[:, None]
    steps = int(np.clip(_WINDOW_NUMBERS // n, n + 1, _LONGEST))
    # g = e − chain·λ, where the last λ is 0.
    chain = sparse.eye(steps * n) - sparse.kron(sparse.eye(steps, k=-1), A.T)
    chain = sparse.csc_array(chain)[:, :-n]
    both = sparse.hstack([chain, sparse.eye(steps * n)])
    costs = np.concatenate([np.tile(strays / sizes, steps - 1), np.tile(errors / sizes, steps)])
    weights = np.zeros((len(rows), steps, 2, n))
    for own, row in zip(weights, rows, strict=True):
        unit = 1.0 * (np.arange(steps * n) == row)
        found = linprog(
            1e3 * np.tile(costs, 2) + 1e-5, A_eq=sparse.hstack([both, -both]), b_eq=unit
        )
        parts = np.subtract(*found.x.reshape(2, -1)) if found.success else np.zeros(len(costs))
        chosen = parts[: chain.shape[1]]
        own[:-1, 0] = chosen.reshape(-1, n)
        own[:, 1] = (unit - chain @ chosen).reshape(-1, n)  # exact, whatever the solver's tolerance
        own *= sizes[row] / sizes
    used = np.flatnonzero(weights.any(axis=(0, 2, 3)))[-1] + 1
    return np.ascontiguousarray(weights[:, :used])


@kernel
def _keep_oldest(pending: tuple[Array, Array], oldest: tuple[Array, Array]) -> None:
    for k in range(2):
        for r in range(len(oldest[k])):
            for i in range(oldest[k].shape[1]):
                oldest[k][r, i] = pending[k][r, i]


@inlined
def _narrow(box: Array, r: int, i: int, low: float, high: float, slack: float) -> bool:
    """Cut a state's range down to [low, high]. Returns whether they are more than `slack` apart."""
    least, most = box[CENTRE, r, i] - box[RADIUS, r, i], box[CENTRE, r, i] + box[RADIUS, r, i]
    if not (apart := low > most + slack or high < least - slack):
        low, high = clamp(least, low, high), clamp(most, low, high)
    box[CENTRE, r, i], box[RADIUS, r, i] = (low + high) / 2, (high - low) / 2
    return apart


@inlined
def _by_window(weights: Array, past: Array, age: int, i: int) -> tuple[float, float]:
    """The centre and the radius of a state's error."""
    shift = radius = 0.0
    for j in range(min(age + 1, len(weights))):
        step = past[(age - j) % len(past)]
        for c in range(weights.shape[2]):
            shift += weights[j, 0, c] * step[_JUMP, c, i]
            radius += abs(weights[j, 0, c]) * step[_STRAYED, c, i]
            radius += abs(weights[j, 1, c]) * step[_WIDE, c, i]
    return shift, radius


@inlined
def _turn_slopes(slopes: Array, pose: Array, own: Array, heading: float) -> None:
    """Write the position's rows, from those (2, n) of a vehicle that heads along x."""
    cos, sin = math.cos(heading), math.sin(heading)
    for c in range(len(slopes)):
        if c != pose[0] and c != pose[1]:
            slopes[pose[0], c] = cos * own[0, c] - sin * own[1, c]
            slopes[pose[1], c] = sin * own[0, c] + cos * own[1, c]


@inlined
def _to_vehicle(now: Array, pose: Array, before: float, after: float, i: int) -> None:
    """Put a step's position in the frames of its two headings. Their difference is a stray."""
    x, y = pose[0], pose[1]
    turned = abs(wrap_one(after - before, 0.0)) * math.hypot(now[_WIDE, x, i], now[_WIDE, y, i])
    for row in range(3):
        heading, a, b = after if row == _WIDE else before, now[row, x, i], now[row, y, i]
        cos, sin = math.cos(heading), math.sin(heading)
        if row == _JUMP:
            now[row, x, i], now[row, y, i] = cos * a + sin * b, cos * b - sin * a
        else:
            cos, sin, more = abs(cos), abs(sin), turned * (row == _STRAYED)
            now[row, x, i], now[row, y, i] = cos * a + sin * b + more, cos * b + sin * a + more


@kernel
def _update(
    step: Enclosure,
    known: Array,
    window: tuple[Array, Array, Array, Array, Array],
    given: tuple[Array, Array, Array, Array],
    box: Array,
    wrong: Array,
) -> None:
    (rows, weights, past, pose, own), (steps, reading, human, machine) = window, given
    found, lowest, highest, n = step.found, step.plant.low, step.plant.high, len(reading)
    for i in range(len(steps)):
        age, wrong[0, i], heading = steps[i], -1, box[CENTRE, pose[2], i] if len(pose) else 0.0
        if age > 0:
            if len(pose):
                _turn_slopes(step.slopes, pose, own, heading)
            for r in range(n):
                load_state(step, r, box[CENTRE, r, i], box[RADIUS, r, i])
            load_commands(step, human, machine, 0, i)
            enclose(step)
        for r in range(n):
            value, change, widest = reading[r, i], 0.0, 2.0 * known[_REACH, r]
            centre, radius = known[_START, r], known[_REACH, r]
            if age > 0:
                change = abs(found[MIDDLE, r] - box[CENTRE, r, i])
                centre, radius = (
                    (found[LOW, r] + found[HIGH, r]) / 2,
                    found[HIGH, r] - found[LOW, r],
                )
                radius /= 2
                if known[_PERIODIC, r] and math.isfinite(value):
                    turns = wrap_one(centre, value) - centre
                    centre, found[MIDDLE, r] = centre + turns, found[MIDDLE, r] + turns
            # A box that says nothing stops growing, since equations may fail far out.
            box[CENTRE, r, i], box[RADIUS, r, i] = centre, min(radius, widest)
            if math.isfinite(value):
                low = clamp(value - known[_ERROR, r], lowest[r], highest[r])
                high = clamp(value + known[_ERROR, r], lowest[r], highest[r])
                slack = known[_SLACK, r] + _ROUNDING * abs(value) + _INTEGRATION * change
                if age == 0 or radius >= widest:
                    _narrow(box, r, i, low, high, -math.inf)
                elif _narrow(box, r, i, low, high, slack) and wrong[0, i] < 0:
                    wrong[0, i] = r
        for r in range(n if wrong[0, i] >= 0 else 0):  # then the past says nothing of any of them
            if math.isfinite(reading[r, i]):
                box[CENTRE, r, i], box[RADIUS, r, i] = reading[r, i], known[_ERROR, r]
        if not len(rows):
            continue
        now = past[age % len(past)]
        for r in range(n):
            now[_JUMP, r, i] = found[MIDDLE, r] - box[CENTRE, r, i] if age else 0.0
            now[_STRAYED, r, i] = found[STRAY, r] if age else box[RADIUS, r, i]
            now[_WIDE, r, i] = box[RADIUS, r, i]
        if len(pose):
            latest = box[CENTRE, pose[2], i]
            _to_vehicle(now, pose, heading if age else latest, latest, i)
        for k in range(len(rows) if age else 0):
            r, (shift, radius) = rows[k], _by_window(weights[k], past, age, i)
            centre = box[CENTRE, r, i] + shift
            low = clamp(centre - radius, lowest[r], highest[r])
            high = clamp(centre + radius, lowest[r], highest[r])
            slack = known[_SLACK, r] + _ROUNDING * abs(centre) + _INTEGRATION * radius
            if _narrow(box, r, i, low, high, slack) and wrong[0, i] < 0:
                wrong[0, i] = r
            now[_JUMP, r, i] = found[MIDDLE, r] - box[CENTRE, r, i]
            now[_WIDE, r, i] = box[RADIUS, r, i]
