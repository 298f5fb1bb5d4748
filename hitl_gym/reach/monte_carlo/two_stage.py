"""The risk from sampled futures, with the effort spent where the outcome is open.

A few futures come first: the scouts of `linearised`, and some plain ones. A copy is *settled* if by
its scouts it stays, or leaves, by a wide margin for the spread seen in its earlier steps. Its risk
is then the share of the plain futures that leave. Otherwise it comes from fresh `guided` futures,
as few as are about as accurate as `samples` plain ones. No future that is counted has a say in
whether it is, so the risk is unbiased.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.plants.margin import Margin
from hitl_gym.reach.monte_carlo.bounds import UNDECIDED, bind_bounds
from hitl_gym.reach.monte_carlo.events import Events, key_with, likelihood
from hitl_gym.reach.monte_carlo.guided import Guide, draw_guided
from hitl_gym.reach.monte_carlo.linearised import (
    EXPLAINED,
    LEAST,
    MEAN,
    NUDGE,
    REST,
    Linearisation,
    add_residual,
    distance,
    explain,
    read_margins,
    read_scouts,
    spread_along,
)
from hitl_gym.reach.monte_carlo.rollouts import RiskQuery, Rollouts, check_size
from hitl_gym.support.angles import wrap_one
from hitl_gym.support.chain import Chain
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, parts_of, stage
from hitl_gym.support.noise import KEY_STRIDE, SLOTS, normal, random_bits

# Squared margins that settle a copy, in the variance that is explained and in the rest. The rest
# of a guided human may have heavy tails, but no small risk could be found without a guide.
_STAYING, _STAYING_UNGUIDED, _LEAVING = (4.75**2, 6.0**2), 2.7**2, (3.3**2, 2.5**2)
_SMALL = 2.3  # standard deviations, past which a risk is wanted to a share of itself
_EVEN = 1.5  # the factor on the futures where the odds are even
_MEMORY = 0.25  # the weight of a step in the averages over an episode
_MEASURED = 200  # steps of plain futures on which the rest is measured
_SLOT = SLOTS // 2
_DONE, _STARTING, _UNDER_WAY = -1, 0, 1


class _Copies(NamedTuple):
    """What is kept for each copy."""

    rest: Array  # (horizon·n, batch): the states' variance that no draw explains; at first NaN
    need: Array  # (1, batch): the share of `samples` that its guided futures have needed
    risk: Array


class _Places(NamedTuple):
    """What the first stage leaves for the second."""

    copies: Array
    tasks: Array  # the round that each needs, or `_DONE`
    trusted: Array  # whether its scouts did as the linearisation says
    counts: Array  # (places, 2): the plain futures that left, and their number, if they are kept


class SampledRisk:
    """A stage that writes `risk` (1, batch) for the `wanted` copies."""

    def __init__(self, query: RiskQuery, samples: int, wanted: Array, risk: Array) -> None:
        batch, horizon, n = query.batch, query.horizon, query.batch.plant.n_states
        trial, first = Rollouts(query, 1, scouts=0), int(query.already_chosen)
        draws, events = trial.z.shape[1], Events.of(trial.futures, horizon * (horizon > first))
        check_size(samples, horizon, draws or 1)
        if draws or len(events.slots):
            each = 2 * draws + max(samples // 32, 4)
            lanes = [8 * math.ceil((k * each + max(len(events.slots) - 1, 0)) / 8) for k in (2, 1)]
            sizes = sorted({max(samples // share, min(samples, 16)) for share in (4, 2, 1)})
        else:  # the first stage's futures then count among the samples
            lanes = [max(samples // 8, min(samples, 16), 2)] * 2
            sizes = [max(samples - lanes[0], 1)]
        # Wide enough to hide the cost of a call, but a half-empty run must not waste much.
        numbers = Margin.of(query.safe_set).parts * horizon * (n + 4)
        width = int(np.clip(min(256 // lanes[1], (1 << 20) // max(numbers, 1)), 1, batch.size))
        model = Linearisation.of(query.safe_set, width, draws, horizon, first, events)
        copies = _Copies(batch.memory(horizon * n), batch.memory(1), risk)
        kinds = (np.int64, np.int64, np.bool_)
        places = _Places._make([*(np.zeros(width, kind) for kind in kinds), np.zeros((width, 2))])
        tasks, decided = np.zeros(batch.size, np.int64), np.full(batch.size, UNDECIDED)
        clock = (batch.steps, batch.keys, batch.keys.copy(), batch.idle)
        screen = bind_bounds(query, decided)
        self._plan = _chain(
            *filter(None, [screen]), stage(_plan, clock, wanted, decided, tasks, copies)
        )
        shared, shares = (query, model, copies, places), np.array(sizes) / samples
        self._pilots = [
            _bind_pilot(*shared, tasks, _STARTING, (lanes[0], max(width // 4, 1)), shares),
            _bind_pilot(*shared, tasks, _UNDER_WAY, (lanes[1], width), shares),
        ]
        self._rounds = [
            _bind_round(*shared, task, range(lanes[0], lanes[0] + size), samples)
            for task, size in enumerate(sizes)
        ]

    def __call__(self) -> None:
        for choose, scout in self._pilots if self._plan() else ():
            while choose():
                if scout():
                    for pick, run in self._rounds:
                        more = pick()
                        while more:
                            more = run()


def _chain(*stages: Stage) -> Stage:
    chain = Chain(parts_of(in_order(*stages)), release=True)
    _ = chain.calls  # so that no step waits for them to compile
    return chain


def _bind_pilot(
    query: RiskQuery,
    model: Linearisation,
    copies: _Copies,
    places: _Places,
    tasks: Array,
    task: int,
    shape: tuple[int, int],
    shares: Array,
) -> tuple[Stage, Stage]:
    """The stages that choose copies with this `task`, and that say whether any of them is open.

    A human with memory starts an episode unlike it goes on, so two steps are nudged there.
    """
    (lanes, width), (_, _, draws, horizon, n) = shape, model.responses.shape
    nudged, margin = 2 if task == _STARTING else 1, Margin.of(query.safe_set)
    paired = 2 * nudged * draws or max(lanes // 4, 1)
    streams = [lane // 2 if lane < paired and draws else lane for lane in range(lanes)]
    rollouts = Rollouts(query, lanes, width, paired + len(model.events.slots), streams)
    futures, cursor = rollouts.futures, np.zeros(2, np.int64)
    z = rollouts.z.reshape(horizon, draws, width, lanes)[model.first :]
    for pair in range(nudged * draws):
        step, row = divmod(pair, draws)
        z[step : step + 1, row, :, 2 * pair : 2 * pair + 2] = NUDGE, -NUDGE
    paths, left = np.zeros((horizon, n, futures.size)), np.zeros(futures.size)
    layout = (model.first, paired, lanes)
    stages = [*rollouts.fork, stage(_prepare, model.events, layout, futures.keys, rollouts.z, left)]
    notes = (stage(_note, futures.cost, left), stage(_keep, futures.state, rollouts.clock, paths))
    stages += [run for moves in rollouts.steps for run in (*moves, *notes)]
    if query.batch.plant.angles:
        stages += [stage(_unwrap, query.batch.plant.periodic.copy(), lanes, paths)]
    points = (horizon + 1) * (1 if query.safe_set.convex else 1 + n)
    means, chosen = np.zeros((width, 1 + horizon, n)), (rollouts.chosen, cursor)
    work = tuple(map(np.zeros, [(n, points), (n, points), (margin.parts, points), (n, n)]))
    seen, plan = (means, paths, rollouts.z, futures.keys, left), (*chosen, paired, shares)
    stages += [
        stage(
            _linearise, margin, model, (query.batch.state, paths), (*chosen, paired), means, work
        ),
        stage(_judge, model, seen, plan, copies, places, np.zeros((3, horizon * n))),
    ]
    return _chain(stage(_choose, tasks, task, cursor, rollouts.chosen)), _chain(*stages)


def _bind_round(
    query: RiskQuery,
    model: Linearisation,
    copies: _Copies,
    places: _Places,
    task: int,
    streams: range,
    samples: int,
) -> tuple[Stage, Stage]:
    """The stage that picks places with this `task`, and the one that runs them and picks more."""
    width = int(np.clip(128 // len(streams), 1, len(places.tasks)))
    rollouts = Rollouts(query, len(streams), width, 0, streams)
    futures, cursor, picked = rollouts.futures, np.zeros(2, np.int64), np.zeros(width, np.int64)
    weights, left = np.ones((width, len(streams))), np.zeros(futures.size)
    pick = stage(_choose, places.tasks, task, cursor, picked)
    stages = [stage(_look_up, picked, places.copies, rollouts.chosen, left), *rollouts.fork]
    if (rollouts.z.size or model.events.slots.size) and model.reads.size:
        given = (cursor, picked, places.trusted, futures.keys)
        stages += [stage(_guide, model, given, Guide.of(model, len(streams)), rollouts.z, weights)]
    note = stage(_note, futures.cost, left)
    stages += [run for moves in rollouts.steps for run in (*moves, note)]
    stages += [stage(_tally, cursor, picked, (left, weights), samples, places, copies)]
    return _chain(pick), _chain(*stages, pick)


@kernel
def _plan(
    clock: tuple[Array, Array, Array, Array],
    wanted: Array,
    decided: Array,
    tasks: Array,
    copies: _Copies,
) -> bool:
    """Returns whether any copy needs sampling."""
    (steps, keys, last_keys, idle), busy = clock, False
    for i in range(len(steps)):
        if steps[i] == 0:
            copies.rest[0, i], copies.need[0, i] = math.nan, 0.0
        # A partial reset throws away the results of the copies that it left as they were.
        needed = wanted[i] and not (idle[i] and keys[i] == last_keys[i])
        tasks[i], last_keys[i] = _DONE, keys[i]
        if needed and decided[i] == UNDECIDED:
            tasks[i], busy = _UNDER_WAY if steps[i] else _STARTING, True
        elif needed:
            copies.risk[0, i] = decided[i]
    return busy


@kernel
def _choose(tasks: Array, task: int, cursor: Array, chosen: Array) -> bool:
    """Choose the next with this task, if any. `cursor` holds where to go on, and how many."""
    i, count = cursor[0], 0
    while i < len(tasks) and count < len(chosen):
        if tasks[i] == task:
            chosen[count], count = i, count + 1
        i += 1
    cursor[0], cursor[1] = i if count else 0, count
    for place in range(count, len(chosen)):
        chosen[place] = chosen[0]
    return count > 0


@kernel
def _look_up(picked: Array, copies: Array, chosen: Array, left: Array) -> None:
    for k in range(len(picked)):
        chosen[k] = copies[picked[k]]
    for j in range(len(left)):
        left[j] = 0.0


@kernel
def _prepare(
    events: Events, layout: tuple[int, int, int], keys: Array, z: Array, left: Array
) -> None:
    """The scouts in pairs have no rare event. Next comes one for each, and then plain futures."""
    first, paired, lanes = layout
    for j in range(len(keys)):
        left[j], event = 0.0, j % lanes - paired
        if event >= len(events.slots):
            for k in range(len(z)):
                for s in range(z.shape[1]):
                    z[k, s, j] = normal(keys[j], _SLOT + k * z.shape[1] + s)
        elif event >= 0:
            keys[j] = key_with(events, event, first, keys[j])
        while event < 0 and likelihood(events, first, len(z), keys[j]):
            keys[j] = random_bits(keys[j], _SLOT - 1)


@kernel
def _note(cost: Array, left: Array) -> None:
    for j in range(len(left)):
        left[j] = cost[j] if cost[j] > left[j] else left[j]


@kernel
def _keep(state: Array, clock: tuple[Array, Array], paths: Array) -> None:
    source, target = state.flat, paths[clock[0][0] - clock[1][0] - 1].flat
    for c in range(state.size):
        target[c] = source[c]


@kernel
def _unwrap(periodic: Array, lanes: int, paths: Array) -> None:
    """Put each copy's angles on the turn of its first future's."""
    for r in range(len(periodic)):
        for k in range(len(paths) if periodic[r] else 0):
            for j in range(paths.shape[2]):
                paths[k, r, j] = wrap_one(paths[k, r, j], paths[k, r, j - j % lanes])


@kernel
def _linearise(
    margin: Margin,
    model: Linearisation,
    seen: tuple[Array, Array],
    plan: tuple[Array, Array, int],
    means: Array,
    scratch: tuple[Array, Array, Array, Array],
) -> None:
    """`means` (places, 1 + horizon, n) is left with each chosen copy's state and mean path."""
    (state, paths), (chosen, cursor, paired) = seen, plan
    lanes = paths.shape[2] // len(chosen)
    for place in range(cursor[1]):
        path, margins = means[place], model.margins[place]
        gradients = model.gradients[place % len(model.gradients)]
        for r in range(len(state)):
            path[0, r] = state[r, chosen[place]]
        for part in range(len(margins)):
            for k in range(len(paths)):
                margins[part, k, LEAST] = math.inf
        for event in range(len(model.events.slots)):
            for k in range(len(paths)):
                for r in range(len(state)):
                    path[1 + k, r] = paths[k, r, place * lanes + paired + event]
            read_margins(margin, path, scratch[:3], gradients, margins)
        read_scouts(paths, place * lanes, paired, model.first, path[1:], model.responses[place])
        read_margins(margin, path, scratch[:3], gradients, margins)
        explain(model, place, scratch[3])


@kernel
def _judge(
    model: Linearisation,
    seen: tuple[Array, Array, Array, Array, Array],
    plan: tuple[Array, Array, int, Array],
    copies: _Copies,
    places: _Places,
    scratch: Array,
) -> bool:
    """Settle each chosen copy, or give it a round. Returns whether any has one."""
    (means, paths, z, keys, left), (chosen, cursor, paired, shares) = seen, plan
    work, before, now, horizon = scratch[0], scratch[1], scratch[2], len(paths)
    lanes, scouts, any_open = len(left) // len(chosen), paired + len(model.events.slots), False
    guided = z.shape[1] + len(model.events.slots) > 0
    most = max(_MEASURED // horizon, 2) if z.shape[1] else lanes  # each costs the horizon squared
    for place in range(len(places.tasks)):
        places.tasks[place] = _DONE
    for place in range(cursor[1]):
        i, lane, margins = chosen[place], place * lanes, model.margins[place]
        gradients, measured = model.gradients[place % len(model.gradients)], 0
        for c in range(len(now)):
            before[c], now[c] = copies.rest[c, i], 0.0
        for j in range(lane + scouts, lane + min(lanes, scouts + most)):
            key = keys[j] - np.uint64(horizon) * KEY_STRIDE
            if not likelihood(model.events, model.first, horizon, key):
                linear = (means[place, 1:], model.responses[place], model.first)
                measured += 1
                add_residual((paths, z), j, linear, work, now)
        known = before[0] >= 0.0
        for c in range(len(now)):
            now[c] = min(now[c] * (1 / max(measured, 1)), 1e100)
            now[c] += (1 - _MEMORY) * (before[c] - now[c]) if known else 0.0
            copies.rest[c, i] = now[c]
        strayed, gone = _total(left, lane, lane + scouts), _total(left, lane + scouts, lane + lanes)
        if known and _is_settled(model, place, before, strayed / scouts, guided):
            copies.risk[0, i] = gone / (lanes - scouts)
            continue
        nearest, rest = _weigh(margins, gradients, model.reads, now)
        trusted = nearest < NUDGE + 1.0 or _total(left, lane, lane + paired) == 0.0
        # The share of a count's variance that stratifying one Gaussian leaves of another.
        need = max(math.acos(1.0 - rest) * (2 / math.pi), copies.need[0, i]) if trusted else 1.0
        if trusted and nearest < _SMALL:  # futures gain most where the count varies most
            need *= _EVEN * math.exp(-nearest * nearest / 4)
        task, need = 0, max(need, model.events.unsought)
        while task + 1 < len(shares) and shares[task] < need:
            task += 1
        places.copies[place], places.tasks[place], places.trusted[place] = i, task, trusted
        places.counts[place, 0] = 0.0 if guided else gone
        places.counts[place, 1], any_open = 0.0 if guided else lanes - scouts, True
    return any_open


@inlined
def _total(values: Array, first: int, end: int) -> float:
    total = 0.0
    for j in range(first, end):
        total += values[j]
    return total


@kernel
def _is_settled(
    model: Linearisation, place: int, rest: Array, strayed: float, guided: bool
) -> bool:
    """`strayed` is the share of the scouts that left, and `rest` the states' other variance."""
    margins, gradients = model.margins[place], model.gradients[place % len(model.gradients)]
    staying, leaving = (
        max(_STAYING[0], model.events.leap**2),
        max(_LEAVING[0], model.events.leap**2),
    )
    for part in range(len(margins) if strayed in (0.0, 1.0) else 0):
        for k in range(margins.shape[1]):
            other, explained = (
                spread_along(gradients, model.reads, part, k, rest),
                margins[part, k, EXPLAINED],
            )
            if strayed:
                mean = margins[part, k, MEAN]
                if -mean * abs(mean) > leaving * explained + _LEAVING[1] * other:
                    return True
            else:
                least, wide = margins[part, k, LEAST], _STAYING[1] if guided else _STAYING_UNGUIDED
                if not least * abs(least) >= staying * explained + wide * other:
                    return False
    return strayed == 0.0


@kernel
def _weigh(margins: Array, gradients: Array, reads: Array, rest: Array) -> tuple[float, float]:
    """Write the margins' `REST`. Returns the least distance, and the rest's share of it there."""
    nearest, share = math.inf, 1.0
    for part in range(len(margins)):
        for k in range(margins.shape[1]):
            other = spread_along(gradients, reads, part, k, rest)
            margins[part, k, REST] = other
            far = distance(margins, part, k)
            if far < nearest:
                nearest, share = far, other / (other + margins[part, k, EXPLAINED] + 1e-300)
    return nearest, share


@kernel
def _guide(
    model: Linearisation,
    given: tuple[Array, Array, Array, Array],
    guide: Guide,
    z: Array,
    weights: Array,
) -> None:
    (cursor, picked, trusted, keys), lanes = given, weights.shape[1]
    rows = z.reshape((len(z) * z.shape[1], len(keys)))
    for k in range(cursor[1]):
        draw_guided(model, picked[k], trusted[picked[k]], keys[k * lanes :], guide, weights[k])
        for c in range(len(rows)):
            row = rows[c, k * lanes :]
            for i in range(lanes):
                row[i] = guide.z[c, i]


@kernel
def _tally(
    cursor: Array,
    picked: Array,
    seen: tuple[Array, Array],
    samples: int,
    places: _Places,
    copies: _Copies,
) -> None:
    """Count each copy's futures. Neighbours' differences show how many it will need."""
    (left, weights), lanes = seen, seen[1].shape[1]
    for k in range(cursor[1]):
        place, total, change, last = picked[k], 0.0, 0.0, 0.0
        for j in range(lanes):
            value = left[k * lanes + j] * weights[k, j]
            total, change, last = total + value, change + (value - last) ** 2 * (j > 0), value
        i, (gone, plain) = places.copies[place], places.counts[place]
        copies.risk[0, i] = risk = min((total + gone) / (lanes + plain), 1.0)
        if 0.0 < risk < 1.0:
            need = change / (2 * lanes) / min(risk * (1 - risk), 32 * risk * risk)
            copies.need[0, i] += _MEMORY * (need - copies.need[0, i])
