"""Calibrated tubes of where a person will take a plant."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.occupancy_map import OccupancyMap
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.geometry.zonotope import Zonotope
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.reach.commands import as_past_machine, delayed, latest, machine_sequence
from hitl_gym.reach.predictor.avoidance import Avoidance
from hitl_gym.reach.predictor.baseline import Queries, query_at
from hitl_gym.reach.predictor.closed_loop import LogWindows, Policy, policy_paths
from hitl_gym.reach.predictor.compatibility import (
    check_alike,
    check_departure,
    departure,
    driven_like,
)
from hitl_gym.reach.predictor.conformal import Calibration
from hitl_gym.reach.predictor.distribution import PredictedMixtures
from hitl_gym.reach.predictor.forecaster import Forecaster, level_terms
from hitl_gym.reach.predictor.frame import turn_mixtures
from hitl_gym.reach.predictor.misfit import MisfitTest
from hitl_gym.reach.predictor.mixture_network import MixtureNetwork
from hitl_gym.reach.predictor.novelty import Evidence, Usual, evidence_after
from hitl_gym.reach.predictor.obstacles import Fan, add_obstacles
from hitl_gym.reach.predictor.online import OnlineRisk, Watcher, bind_watch
from hitl_gym.reach.predictor.risk import Slabs, TailCalibration, path_risks, risk_scratch
from hitl_gym.reach.predictor.storage import load_fields, save_fields
from hitl_gym.reach.predictor.surrogate import one_hot
from hitl_gym.reach.predictor.widening import Doubts, fit_doubts, widen, widening_scratch
from hitl_gym.reach.regions import Region
from hitl_gym.reach.tube import Tube, angles_among, on_branch, sampled_tube
from hitl_gym.reach.worst_case import WorstCase
from hitl_gym.support.checks import Array, as_count, as_past
from hitl_gym.support.files import PathLike
from hitl_gym.support.intervals import Proportion
from hitl_gym.support.status import Status


@dataclass(frozen=True, repr=False, eq=False)
class Predictor:
    """A fitted predictor, from `fit_predictor` or `load_predictor`.

    `confidence` is the chance, at a random moment of a new trial, that the whole path stays in the
    tube (`covers="path"`) or that one step lies in its set (`"step"`). It is an estimate:
    `coverage` is what cross-validation over the logs' groups counted, with its interval.
    """

    forecaster: Forecaster
    calibration: Calibration
    surprise: MisfitTest
    excerpts: LogWindows
    usual: Usual
    context: tuple[str, ...]
    confidence: float
    covers: str
    coverage: Proportion
    black_box: Plant | None  # the logs' plant, if it has no equations
    violations: MixtureNetwork | None  # the log odds of one within each number of steps

    @property
    def plant(self) -> Plant:
        """The plant that the predictor simulates.

        A linear one has a residual for what it left unexplained in the logs. For a simulator
        without equations, this is the linear plant that stands in for it.
        """
        return self.forecaster.plant

    @property
    def horizon(self) -> int:
        return self.forecaster.horizon

    @property
    def memory(self) -> int:
        """The most past inputs that it reads."""
        return int(self.forecaster.features.edges[-1])

    @functools.cached_property
    def outputs(self) -> list[str]:
        return [self.plant.states[index] for index in self.forecaster.held_model.outputs]

    def predict(
        self,
        x: ArrayLike,
        t: float,
        past_inputs: ArrayLike | None = None,
        context: Mapping[str, float] | ArrayLike | None = None,
        machine: ArrayLike | Policy | None = None,
        *,
        past_states: ArrayLike | None = None,
        past_machine: ArrayLike | None = None,
    ) -> Tube:
        """The tube from state `x` at time `t`, after `past_inputs` (k, m), oldest first.

        At a row of some logs, the past inputs are `logs.inputs[row - logs.rows_before[row] : row]`.
        Fewer of them, or no `context`, give a wider tube that is still calibrated. Far from the
        logs it is widened further, and its status says so.

        `machine` is one command to hold, or one for each step, and is zero by default. With one
        actuator it is a correction. It moves the tube by the plant's response. Where the machine's
        inputs go beyond those in the logs, the tube is also widened for an answer from the person
        that is about as strong as the push, in either direction, and is `EXTRAPOLATING`. For a
        person whose logged inputs depend on neither the state nor their own past, the tube is only
        moved. `machine` may also be a policy, a function of (t, x) or of x. That is rolled out
        against up to 1,000 excerpts of the logs, and the tube is `UNCALIBRATED`.

        `past_machine` and `past_states` end at the step before `x`, as `past_inputs` does. Without
        the former, what the machine did counts as unknown if it acted in the logs, and otherwise as
        nothing. Under a delay, the last of the past commands are still to act.

        If the past states stray from the plant by clearly more than the logs' did, the tube is
        widened for more of the same, and is `EXTRAPOLATING`. One past state is enough for this
        check. With none, the status is `UNCHECKED` if noise of 3% of each state's spread would be
        three times as wide as a set. Sets that noiseless logs leave flat are thickened for noise of
        about 0.1% of each output's logged range.
        """
        plant, (past, earlier) = self.plant, self._history(past_inputs, past_machine, machine)
        commands = machine_sequence(plant, None if callable(machine) else machine, self.horizon)
        inputs = delayed(plant, earlier, commands)
        felt = None if past_machine is None else earlier
        query = query_at(plant, x, t, past, self.memory, self.context, context, inputs, felt)
        states = as_past(past_states, plant.states, "past_states")
        evidence = evidence_after(self.usual, plant, states, query.state[:, 0], past, earlier)
        if not callable(machine):
            return self.tube_at(query, evidence)
        paths = self._steered(query, evidence, machine)
        stated = (self.outputs, self.confidence, self.covers, Status.UNCALIBRATED)
        return sampled_tube(paths, *stated, self._limits, overlapping=True, angles=self._angles)

    def _history(
        self, past_inputs: ArrayLike | None, past_machine: ArrayLike | None, machine: object
    ) -> tuple[Array, Array]:
        """The human's and the machine's past inputs, as `plant` takes them."""
        if self.black_box is None or not self.black_box.choices:
            past = as_past(past_inputs, self.plant.inputs, "past_inputs")
            return past, as_past_machine(past_machine, self.plant)
        if machine is not None:
            raise ValueError(
                "nothing can be added to a discrete action; leave machine= out, for the tube in "
                "which the person's choices are passed on"
            )
        past = as_past(past_inputs, self.black_box.inputs, "past_inputs")
        earlier = as_past(past_machine, self.black_box.machine_inputs, "past_machine")
        past, changes = one_hot(self.black_box, past, latest(earlier, len(past)))
        return past, changes[len(past) - min(len(past), len(earlier)) :]

    def _steered(self, query: Queries, evidence: Evidence, policy: Policy) -> Array:
        """Paths under `policy`, scattered by the doubt that inputs of its size would raise."""
        paths, inputs = policy_paths(self.forecaster, self.excerpts, query, policy)
        usual = self.usual.machine[0]
        typical = usual + np.sqrt(((inputs - usual) ** 2).mean(axis=0))
        mixtures = self.forecaster.predict(query._replace(machine=inputs.mean(0)[..., None]))[0]
        variances, axes = np.linalg.eigh(self.widen(mixtures, evidence, typical[..., None]).T)
        draws = np.random.default_rng(0).standard_normal((len(paths), 1, len(self.outputs), 1))
        roots = axes * np.sqrt(variances.clip(0))[:, None] @ axes.transpose(0, 2, 1)
        scatter = (roots @ draws)[..., 0].mT
        return paths + self.forecaster.frame.errors_from(-query.state, scatter).mT

    def watch(self, batch: Batch, safe_set: SafeSet, horizon: int | None = None) -> OnlineRisk:
        """The risk that each copy of `batch` leaves `safe_set`, a set of the whole state."""
        steps = self.horizon if horizon is None else as_count(horizon, "horizon")
        if steps > self.horizon:
            raise ValueError(
                f"the horizon of {steps} steps is past the predictor's {self.horizon}; shorten it, "
                "or fit a predictor with a longer one"
            )
        plant = batch.plant
        check_alike(self.black_box or self.plant, plant)
        (forecaster, same), usual = driven_like(self.forecaster, plant), self.usual
        if not same:
            usual = usual._replace(machine=np.zeros((2, plant.n_machine)))
        if plant.equations:
            apart = departure(self.forecaster, self.excerpts, plant, steps)
            if apart.any():
                check_departure(self.outputs, apart, self._typical_reach(steps), steps)
        bound = replace(self, forecaster=forecaster, usual=usual)
        vars(bound)["_avoidance"] = self._avoidance
        doubts, thin = bound._doubts
        watcher = Watcher(
            forecaster.shortened(steps),
            bound.tails,
            self.surprise,
            usual,
            doubts.shortened(steps),
            thin,
            self.context,
            same and forecaster.features.feels_machine,
            bool(self.black_box and self.black_box.choices),
            None if plant.equations else self.violations,
            functools.partial(bound.tube_at, waits=False),
            self._avoidance,
        )
        return bind_watch(batch, safe_set, watcher)

    def tube_at(
        self,
        query: Queries,
        evidence: Evidence,
        steps: int | None = None,
        status: Status = Status.OK,
        waits: bool = True,
    ) -> Tube:
        """The tube of a batch of one moment, cut to `steps`. A `status` but `OK` stands.

        Its risk compiles a new obstacle and learns how it was avoided only if it `waits`.
        """
        mixtures, baseline = self.forecaster.predict(query)
        (doubts, thin), frame, angles = self._doubts, self.forecaster.frame, self._angles
        signs = (evidence.weight, evidence.machine, query.machine, self.usual.machine)
        if any(map(np.count_nonzero, (*signs, doubts.slight))):  # else a call for nothing
            self.widen(mixtures, evidence, query.machine)
        if len(frame.plane):
            turn_mixtures(frame, query.state, baseline.outputs, 0, mixtures)
        horizon = steps or self.horizon
        levels: list[float] = []

        def region(step: int) -> Region:
            if not levels:
                levels.extend(self.log_levels(mixtures)[0])
            weights, means, roots = (part[0, ..., step - 1] for part in mixtures[:3])
            within = self.bounds_at(step, query, mixtures.slack[0, :, step - 1])
            covariances = roots @ roots.transpose(0, 2, 1)
            stated: dict[str, Any] = {
                "log_level": levels[step - 1],
                "names": names,
                "angles": angles,
            }
            return Region(weights, means, covariances, None, within, **stated)

        def risk(safe_set: SafeSet) -> float:
            slabs, work, found = Slabs.of(safe_set), risk_scratch(horizon), np.empty((1, 1))
            ahead, held, outputs = mixtures, baseline[:2], self.forecaster.held_model.outputs
            now = query.state[outputs]
            if angles:
                turns = on_branch(now.T, safe_set, names, angles).T - now
                ahead = mixtures._replace(means=mixtures.means + turns)
                now, held = now + turns, (baseline.outputs + turns, baseline.held)
            path_risks(self.tails, slabs, ahead, held, np.zeros((0,) * 4), 0, work, found)
            for obstacles in self._avoidance.obstacles(safe_set, outputs, horizon, waits):
                scratch = (work[0], Fan.of(len(now), len(now), horizon))
                add_obstacles(self.tails, obstacles, ahead, held, now, 0, scratch, found)
            return found.item()

        if status == Status.OK and (mixtures.widening[0, 0] > 1 or mixtures.novel[0]):
            status = Status.EXTRAPOLATING
        elif status == Status.OK and thin and not evidence.weight[0, 0]:
            status = Status.UNCHECKED
        names = self.outputs
        return Tube(horizon, region, risk, names, self.confidence, self.covers, status, angles)

    def widen(self, mixtures: PredictedMixtures, evidence: Evidence, machine: Array) -> Array:
        """Widen `mixtures` in place. Returns the covariance that the last of them called for."""
        scratch = widening_scratch(doubts := self._doubts[0])
        widen(self.usual, doubts, evidence, machine, 0, scratch, mixtures)
        return scratch[0]

    def log_levels(self, mixtures: PredictedMixtures) -> Array:
        """The calibrated level of each set, (slots, horizon)."""
        offset, cap = level_terms(mixtures, self.confidence, self.covers)
        return np.minimum(
            self.calibration.thresholds[mixtures.patterns, mixtures.fresh] + offset, cap
        )

    def bounds_at(self, step: int, query: Queries, slack: Array) -> list[Zonotope | Box]:
        """The state limits, and the worst-case set where the plant is linear, both widened by
        `slack` along each output. `query` is a batch of one."""
        bounds: list[Zonotope | Box] = [Box(b.low - slack, b.high + slack) for b in self._limits]
        if self.worst_case is None:
            return bounds
        delay, past = self.plant.delay, query.past[: query.known[0], :, 0][::-1]
        machine = query.machine[np.minimum(np.arange(delay + step), len(query.machine) - 1), :, 0]
        worst = self.worst_case.at(step, query.state[:, 0], machine[delay:], past, machine[:delay])
        if slack.any():
            limits = np.hstack([[worst.low, worst.high], [-slack, slack]])
            generators = np.hstack([worst.generators, np.eye(len(slack))])
            worst = Zonotope(worst.center, generators, *limits)
        return [*bounds, worst]

    @functools.cached_property
    def _doubts(self) -> tuple[Doubts, bool]:
        return fit_doubts(self.forecaster, self.usual, self.excerpts.starts)

    @functools.cached_property
    def _avoidance(self) -> Avoidance:
        return Avoidance(self.forecaster, self.tails, self.excerpts)

    @functools.cached_property
    def _angles(self) -> tuple[int, ...]:
        return angles_among(self.plant, self.forecaster.held_model.outputs)

    @functools.cached_property
    def _limits(self) -> list[Box]:
        return [Box(*self.tails.state_limits)] if np.isfinite(self.tails.state_limits).any() else []

    @functools.cached_property
    def worst_case(self) -> WorstCase | None:
        known = self.plant.linear is not None and self.black_box is None
        return WorstCase(self.plant, self.outputs) if known else None

    @functools.cached_property
    def tails(self) -> TailCalibration:
        limits, held_model = self.plant.state_limits, self.forecaster.held_model
        outputs, added = held_model.outputs, not held_model.reply.size + held_model.command.size
        shape = (len(outputs), self.horizon)
        reach = (
            np.multiply.outer([-np.inf, np.inf], np.ones(shape)),
            np.zeros((self.plant.n_human, *shape)),
        )
        if self.worst_case is not None and added:  # or else the baseline is not the held input's
            reach = self.worst_case.reach(self.horizon)
        state_limits = np.array([limits.low[outputs], limits.high[outputs]])
        return TailCalibration._make([*self.calibration[1:], *reach, state_limits])

    def _typical_reach(self, steps: int) -> Array:
        """Half the width of a typical set, for each output."""
        plant, usual = self.plant, self.forecaster.held_model.inputs[2]
        starts, t = self.excerpts.starts, self.forecaster.features.times[:2].mean()
        distances = np.abs(starts - starts.mean(axis=0)) / (starts.std(axis=0) + 1e-300)
        x, past = starts[distances.sum(axis=1).argmin()], np.tile(usual, (self.memory, 1))
        idle = machine_sequence(plant, None, 1)
        query = query_at(plant, x, t, past, self.memory, self.context, None, idle, None)
        tube = self.tube_at(query, Evidence.empty(self.usual, 1))
        return tube.at(steps).bounding_box().half_widths

    def warmed_up(self) -> "Predictor":
        """Predict once and return itself, so that no call in a control loop has to compile."""
        plant, x = self.black_box or self.plant, self.excerpts.starts[0]
        past = np.tile(plant.human_limits.clip(np.zeros(plant.n_human)), (2 + plant.delay, 1))
        tube = self.predict(x, 0.0, past, past_states=np.tile(x, (len(past), 1)))
        y = x[self.forecaster.held_model.outputs]
        tube.at(1).contains(y)
        tube.risk(Box(y - 1, y + 1))
        if plant.pose and set(plant.pose[:2]) <= set(self.outputs):  # a vehicle meets obstacles
            floor = OccupancyMap(np.eye(2, dtype=bool), 1.0, states=plant.pose[:2])
            tube.risk(floor)
        return self

    def save(self, path: PathLike) -> None:
        """Write the NPZ file that `load_predictor` reads."""
        save_fields(path, vars(self))

    def __repr__(self) -> str:
        return (
            f"Predictor({self.outputs}, {self.horizon} steps, {100 * self.confidence:g}% by "
            f"{self.covers}: an estimate, cross-validated at {self.coverage})"
        )


def load_predictor(path: PathLike, plant: Plant | None = None) -> Predictor:
    """Read the predictor that `save` wrote.

    The file holds no code, so give a `plant` that you wrote as code again. Only its names, time
    step, delay and pose are checked, and it is up to you to give the same dynamics.
    """
    return Predictor(**load_fields(path, plant)).warmed_up()
