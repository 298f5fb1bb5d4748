"""A predictor's risk and misfit signal for every copy of a batch, at every step."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.misfit import memory_rows
from hitl_gym.logs.formats.header import columns_named
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.circle import on_circle
from hitl_gym.plants.command import pass_on
from hitl_gym.plants.integrator import PlantModel, advance
from hitl_gym.plants.slopes import Slopes
from hitl_gym.reach.predictor.avoidance import Avoidance
from hitl_gym.reach.predictor.baseline import MACHINE, Baseline, Queries, roll_out_held
from hitl_gym.reach.predictor.bulges import bind_bulges
from hitl_gym.reach.predictor.compatibility import input_sources
from hitl_gym.reach.predictor.distribution import PredictedMixtures, Scratch, predict_mixtures
from hitl_gym.reach.predictor.features import FeatureBatch, extract_features
from hitl_gym.reach.predictor.forecaster import Forecaster, slots_at_once
from hitl_gym.reach.predictor.frame import Frame, column_to_body, turn_mixtures
from hitl_gym.reach.predictor.misfit import WARM_UP, MisfitTest, surprised
from hitl_gym.reach.predictor.mixture_network import MixtureNetwork
from hitl_gym.reach.predictor.novelty import Evidence, Usual, absorb, carry
from hitl_gym.reach.predictor.obstacles import Fan, add_obstacles
from hitl_gym.reach.predictor.risk import Slabs, TailCalibration, path_risks, risk_scratch
from hitl_gym.reach.predictor.surrogate import bind_one_hot
from hitl_gym.reach.predictor.widening import Doubts, widen, widening_scratch
from hitl_gym.reach.tube import Tube
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.kernels import Stage, in_order, kernel, stage
from hitl_gym.support.limits import MAX_PATH_NUMBERS
from hitl_gym.support.status import Status

_OK, _EXTRAPOLATING, _MISFIT = map(int, (Status.OK, Status.EXTRAPOLATING, Status.MISFIT))
_UNCHECKED = int(Status.UNCHECKED)


class OnlineRisk(NamedTuple):
    """`update` is called once after each reset and each step. Arrays are (1, batch)."""

    # The chance that the path leaves the safe set within the horizon, if the machine holds its
    # last executed input; or that of a violation, if it was learnt and is greater.
    risk: Array
    status: Array  # of int64, each a `Status`
    misfit: Array
    update: Stage
    tube: Callable[[int], Tube]  # builds the tube of one copy, as of the last update


class Watcher(NamedTuple):
    """A predictor's parts, made ready for one batch's plant and one horizon."""

    forecaster: Forecaster
    tails: TailCalibration
    test: MisfitTest
    usual: Usual
    doubts: Doubts
    thin: bool  # whether its sets need the sensor to be checked
    context: tuple[str, ...]
    feels: bool  # whether it reads this machine's past inputs
    discrete: bool
    violations: MixtureNetwork | None
    tube_at: Callable[[Queries, Evidence, int, Status], Tube]
    avoidance: Avoidance


class _Reading(NamedTuple):
    """The batch's arrays, and where each of the predictor's inputs is among them."""

    steps: Array
    human_input: Array
    disturbance: Array
    machine_input: Array
    sources: Array  # rows of the human's input, then of the disturbance
    held: Array  # the machine's input from now on
    context: Array
    columns: Array  # the rows of that context that are read; none unless all are there


class _Trail(NamedTuple):
    """What it takes to find the last step's residual."""

    before: Array  # the state
    pending: tuple[Array, Array]  # the human's commands, and the machine's
    acting: tuple[Array, Array]
    path: Array  # (substeps, n, batch)
    no_disturbance: Array


class _Findings(NamedTuple):
    status: Array
    misfit: Array
    guesses: Array  # of the next input
    scores: Array
    evidence: Array


def bind_watch(batch: Batch, safe_set: SafeSet, watcher: Watcher) -> OnlineRisk:
    """Where the batch lacks the predictor's context, the risk is that of the pattern without it."""
    forecaster, tails, test, usual, doubts = watcher[:5]
    plant, features, regression = forecaster.plant, forecaster.features, forecaster.regression
    horizon, frame = forecaster.horizon, forecaster.frame
    outputs, m, size = forecaster.held_model.outputs, plant.n_human, batch.size
    numbers = batch.whole_size * (horizon * len(outputs) + int(features.edges[-1]) * m)
    as_count(numbers, "copies × (horizon × outputs + past inputs)", 1, MAX_PATH_NUMBERS)
    safe_set = on_circle(safe_set, batch.plant)
    whole = _bounding(safe_set, plant, outputs)
    slabs = whole._replace(normals=whole.normals[:, outputs].copy())
    if not (batch.plant.equations or watcher.violations or len(whole.low) or not safe_set.convex):
        raise ValueError(
            "this predictor has not learnt what a violation is, and the environment has no safe "
            "set; fit it on hg.record(env), whose logs have a cost column, or give WithHuman a "
            "safe_set="
        )
    queries = Queries(
        batch.state,
        batch.memory((max(features.edges[-1], 2), m)),
        batch.memory((), dtype=np.int64),
        batch.time,
        batch.memory(len(watcher.context)),
        batch.memory((plant.delay + 1, plant.n_machine)),
        batch.memory((features.edges[-1] * watcher.feels, plant.n_machine)),
        np.full(size, 0 if watcher.feels else MACHINE, np.int64),
    )
    evidence = Evidence._make(batch.memory(sums.shape[:-1]) for sums in Evidence.empty(usual, 0))
    trail = _Trail(
        batch.memory(plant.n_states),
        (batch.memory(plant.delay * m), batch.memory(plant.delay * plant.n_machine)),
        (np.zeros((m, size)), np.zeros((plant.n_machine, size))),
        np.zeros((plant.substeps, plant.n_states, size)),
        np.zeros((plant.n_disturbances, size)),
    )
    findings = _Findings(
        batch.memory(1, dtype=np.int64),
        batch.memory(1, dtype=np.bool_),
        batch.memory(m),
        np.zeros((m, size)),
        batch.memory(memory_rows(m)),
    )
    reading, stages = _bind_reading(batch, watcher)
    baseline, risk = Baseline.empty(plant, horizon, len(outputs), size), batch.memory(1)
    feature_batch, slots = FeatureBatch.empty(features, size), slots_at_once(len(outputs), horizon)
    mixtures = PredictedMixtures.empty(min(slots, size), len(outputs), horizon, m)
    scratch = Scratch.empty(regression, min(slots, size))
    hazards, held_path = risk_scratch(horizon), baseline[:2]
    added, checked = widening_scratch(doubts), (watcher.thin, evidence.weight)
    expected = (mixtures.next_input, mixtures.widening, mixtures.novel)
    stages += [
        stage(_remember, reading, queries),
        stage(_weigh, plant.model, frame, usual, reading, queries, trail, evidence),
        stage(roll_out_held, forecaster.held_model, queries, baseline),
        stage(extract_features, features, queries, feature_batch),
    ]
    continuous = batch.plant.continuous
    bulges = np.zeros((2, len(slabs.low), horizon, size * continuous))
    stages += [bind_bulges(batch, whole, bulges)] if continuous else []
    obstacles = watcher.avoidance.obstacles(safe_set, np.arange(plant.n_states), horizon)
    work = (hazards[0], Fan.of(plant.n_states, len(outputs), horizon))
    for first in range(0, size, slots):
        stages += [
            forecaster.errors.bind(feature_batch.signals, first, scratch.shapes),
            stage(predict_mixtures, regression, feature_batch, held_path, first, scratch, mixtures),
            stage(widen, usual, doubts, evidence, queries.machine, first, added, mixtures),
            stage(_judge, test, batch.steps, queries.past, expected, checked, first, findings),
        ]
        if len(frame.plane):
            stages += [stage(turn_mixtures, frame, batch.state, baseline.outputs, first, mixtures)]
        stages += [
            stage(path_risks, tails, slabs, mixtures, held_path, bulges, first, hazards, risk)
        ]
        given = (mixtures, held_path, batch.state, first, work, risk)
        stages += [stage(add_obstacles, tails, each, *given) for each in obstacles]
    if (network := watcher.violations) is not None:
        odds, last = np.empty((size, 1, 1, 1)), network.basis[:, horizon - 1 : horizon].copy()
        stages += [network._replace(basis=last).bind(feature_batch.signals, 0, odds)]
        stages += [stage(_add_violations, odds, risk)]
    tube = partial(_tube_of, watcher.tube_at, queries, evidence, horizon, findings.status)
    return OnlineRisk(risk, findings.status, findings.misfit, in_order(*stages), tube)


def _bind_reading(batch: Batch, watcher: Watcher) -> tuple[_Reading, list[Stage]]:
    """A discrete action cannot be held as a correction, so there the machine passes choices on."""
    if watcher.discrete:
        mark, human, machine = bind_one_hot(batch)
        stages, sources, held = [mark], np.arange(len(human)), np.zeros_like(machine)
    else:
        stages, sources = [], input_sources(watcher.forecaster.plant, batch.plant)
        human, machine, held = batch.human_input, batch.machine_input, batch.machine_input
    found = [columns_named(name, batch.context_columns) for name in watcher.context]
    found = found if all(len(each) == 1 for each in found) else []
    columns = np.array([batch.context_columns.index(each[0]) for each in found], np.int64)
    context = batch.named.get("context", np.zeros((0, batch.size)))
    inputs = (human, batch.disturbance, machine, sources, held)
    return _Reading(batch.steps, *inputs, context, columns), stages


def _bounding(safe_set: SafeSet, plant: Plant, outputs: Array) -> Slabs:
    normals, low, high = Slabs.of(safe_set)
    bounding = np.isfinite(low) | np.isfinite(high)
    slopes = normals[:0] if safe_set.convex else Slopes.of(safe_set).most
    bounded = np.flatnonzero(np.vstack([normals[bounding], slopes]).any(axis=0))
    if missing := np.setdiff1d(bounded, outputs).tolist():
        raise ValueError(
            f"the safe set bounds {[plant.states[index] for index in missing]}, but the "
            f"predictor's outputs are {[plant.states[index] for index in outputs]}; fit it with "
            "every bounded state in outputs="
        )
    return Slabs(normals[bounding], low[bounding], high[bounding])


def _tube_of(
    tube_at: Callable[[Queries, Evidence, int, Status], Tube],
    queries: Queries,
    evidence: Evidence,
    horizon: int,
    status: Array,
    index: int,
) -> Tube:
    i = as_count(index, "the copy's index", 0, status.shape[1] - 1)
    query = Queries._make(field[..., i : i + 1].copy() for field in queries)
    return tube_at(query, evidence.of([i]), horizon, Status(status[0, i]))


@kernel
def _add_violations(odds: Array, risk: Array) -> None:
    """The logged violations may well include the exits from the safe set, so take the greater."""
    for i in range(len(odds)):
        risk[0, i] = max(risk[0, i], 1.0 / (1.0 + math.exp(-odds[i, 0, 0, 0])))


@kernel
def _remember(reading: _Reading, queries: Queries) -> None:
    count, humans = len(reading.steps), len(reading.human_input)
    past, known, felt = queries.past, queries.known, queries.felt
    for series in (past, felt):
        for lag in range(len(series) - 1, 0, -1):
            for r in range(series.shape[1]):
                for i in range(count):
                    series[lag, r, i] = series[lag - 1, r, i]
    for c in range(felt.shape[1] if len(felt) else 0):
        for i in range(count):
            felt[0, c, i] = reading.machine_input[c, i]
    for r in range(len(queries.context)):
        for i in range(count):
            given = len(reading.columns) > 0
            queries.context[r, i] = reading.context[reading.columns[r], i] if given else np.nan
    for r, source in enumerate(reading.sources):
        row = (
            reading.human_input[source] if source < humans else reading.disturbance[source - humans]
        )
        for i in range(count):
            past[0, r, i] = row[i]
    for i in range(count):
        known[i] = min(known[i] + 1, reading.steps[i], len(past))


@kernel
def _weigh(
    plant: PlantModel,
    frame: Frame,
    usual: Usual,
    reading: _Reading,
    queries: Queries,
    trail: _Trail,
    evidence: Evidence,
) -> None:
    """Add the last step to the evidence, and line up the machine's inputs that are to come."""
    (human, machine), count, state = trail.acting, len(reading.steps), queries.state
    pass_on(queries.past[0], trail.pending[0], human)
    pass_on(reading.machine_input, trail.pending[1], machine)
    advance(plant, trail.before, human, machine, trail.no_disturbance, trail.path, count)
    residuals, delay = trail.path[len(trail.path) - 1], len(queries.machine) - 1
    for i in range(count):
        unknown = reading.steps[i] <= delay
        for r in range(len(state)):
            residuals[r, i] = state[r, i] - residuals[r, i]
        column_to_body(frame, trail.before, residuals, i)
        for r in range(len(state)):
            trail.before[r, i] = state[r, i]
            unknown |= math.isnan(residuals[r, i])
        residuals[0, i] = np.nan if unknown else residuals[0, i]
        if reading.steps[i] > 0:
            absorb(usual, residuals, machine, evidence, i)
        else:
            carry(evidence, i, evidence, i, False)
            for row in range(len(trail.pending[1])):
                trail.pending[1][row, i] = 0.0
        for c in range(len(machine)):
            for k in range(delay):
                queries.machine[k, c, i] = trail.pending[1][k * len(machine) + c, i]
            queries.machine[delay, c, i] = reading.held[c, i]


@kernel
def _judge(
    test: MisfitTest,
    steps: Array,
    past: Array,
    expected: tuple[Array, Array, Array],
    checked: tuple[bool, Array],
    first: int,
    findings: _Findings,
) -> None:
    """Test the last guesses of the copies from `first` on, and take new ones from their slots."""
    (status, misfit, guesses, scores, evidence), (next_input, widening, novel) = findings, expected
    thin, weight = checked
    for slot in range(min(len(widening), len(steps) - first)):
        i = first + slot
        seen = steps[i] - WARM_UP
        misfit[0, i] = seen >= 0 and (
            misfit[0, i] or surprised(test, past, guesses, scores, evidence, i, seen)
        )
        widened = widening[slot, 0] > 1 or novel[slot]
        otherwise = _UNCHECKED if thin and weight[0, i] == 0.0 else _OK
        status[0, i] = _MISFIT if misfit[0, i] else _EXTRAPOLATING if widened else otherwise
        for r in range(len(guesses)):
            guesses[r, i] = next_input[slot, r]
