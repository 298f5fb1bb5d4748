"""The filter of a plant with a `Backup`: allow an input if the backup can still take over."""

import math
from collections.abc import Iterator

import numpy as np

from hitl_gym.geometry.halfspaces import deepest_point, stacked
from hitl_gym.geometry.polytope import as_safe_set
from hitl_gym.plants.backup import Backup, backup_input
from hitl_gym.plants.integrator import advance
from hitl_gym.safety.depth import depth_in, terms_of
from hitl_gym.safety.lanes import Lanes
from hitl_gym.safety.problem import Certificate, Problem, Request
from hitl_gym.safety.rollout import TALLY_ROWS, Rollout, filter_by_rollouts, judge_rollouts
from hitl_gym.safety.search import Search, Trials
from hitl_gym.safety.status import NoGuaranteeError
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.kernels import Stage, stage
from hitl_gym.support.limits import MAX_HORIZON

_SAMPLES = 512
_HUMANS = 12  # for each sampled state
_LEAST_MARGIN, _MOST_MARGIN = 1e-4, 0.5  # in half-widths of the problem's region


class BackupCertificate(Certificate):
    """The backup, checked by trials from the edges of the terminal set and of what it can save.

    At each step the filter only tries humans who hold a corner of their limits. `margin` is at
    least twice the most that humans who switch between corners gained on those in the trials.
    """

    method = "backup"

    def __init__(self, problem: Problem, backup: Backup) -> None:
        self.problem, plant = problem, problem.plant
        steps = math.ceil(backup.horizon / plant.dt - 1e-9)
        law, human, cancels = backup.law(plant), plant.human_limits, _can_cancel(problem)
        if cancels:
            law = law._replace(low=law.low + human.high, high=law.high + human.low)
        self._corners = problem.corners(not cancels)
        later = human.low + 2 * human.half_widths * self._corners[:, : plant.n_human]
        self._safe = problem.scaled(problem.safe_set.halfspaces())
        self._terminal = problem.scaled(
            as_safe_set(backup.terminal_set, plant.n_states).halfspaces()
        )
        self._rollout = Rollout(
            plant.model,
            law,
            terms_of(self._safe),
            terms_of(self._terminal),
            later * (not cancels),
            as_count(steps, "the backup's horizon, in steps,", 1, MAX_HORIZON),
            cancels,
        )
        rng = np.random.default_rng(0)
        terminal = self._terminal_states(rng)
        self._check_terminal_set(terminal, rng)
        self.margin = _LEAST_MARGIN
        while len(self._corners) > 1 and (loss := self._loss(terminal, rng)) > self.margin / 2:
            self.margin = min(2.5 * loss, 4 * self.margin + 0.02)
            if self.margin > _MOST_MARGIN:
                raise NoGuaranteeError(
                    "a human who switches between extremes defeats the backup from states that it "
                    "saves from a steady one. More damping, a shorter horizon or wider "
                    "machine_limits would help"
                )

    def _terminal_states(self, rng: np.random.Generator) -> Array:
        """States (k, n) of the terminal set, most of them on its edge."""
        region = self.problem.region
        H, h = stacked(self._terminal, self.problem.scaled(region.halfspaces()))
        inside = deepest_point((H * region.half_widths, h - H @ region.center))
        if inside is None:
            raise NoGuaranteeError("the backup's terminal_set must lie inside the safe set")
        x = np.tile(region.center + inside * region.half_widths, (_SAMPLES, 1))
        # A walk along the axes from wall to wall ends in corners, however thin the set is.
        for axis in np.tile(np.arange(region.dimension), 3):
            signs = rng.choice([-1.0, 1.0], _SAMPLES)
            nearing = signs[:, None] * H[:, axis]
            room = np.maximum(h - x @ H.T, 0.0) / np.maximum(nearing, 1e-300)
            share = np.minimum(3 * rng.random(_SAMPLES), 1 - 1e-9)
            x[:, axis] += signs * share * np.where(nearing > 0, room, np.inf).min(axis=1)
        return x

    def _paths(self, starts: Array, steps: int, rng: np.random.Generator) -> Iterator[Array]:
        """Each step's path under the backup, for `_HUMANS` humans from each of `starts` (k, n).

        The first of those holds a corner. The others switch, each at a pace of its own.
        """
        plant, rollout, corners = self.problem.plant, self._rollout, self._corners
        x = np.ascontiguousarray(np.repeat(starts, _HUMANS, axis=0).T)
        count, inputs = x.shape[1], plant.n_human
        values = np.hstack([rollout.later, Lanes.of(plant, corners, 1).corners[:, inputs:]]).T
        pace = np.tile([0, *np.geomspace(1 / rollout.steps, 0.5, _HUMANS - 1)], len(starts))
        held = rng.integers(len(corners), size=(int(count),))
        machine, work = np.zeros((plant.n_machine, count)), np.zeros(x.shape)
        for _ in range(steps):
            switching = np.flatnonzero(rng.random(count) < pace)
            held[switching] = rng.integers(len(corners), size=len(switching))
            others, path = values.take(held, axis=1), np.empty((plant.substeps, *x.shape))
            backup_input(rollout.law, x, machine, work, count)
            advance(rollout.plant, x, others[:inputs], machine, others[inputs:], path, count)
            x = path[-1]
            yield path

    def _check_terminal_set(self, starts: Array, rng: np.random.Generator) -> None:
        rollout = self._rollout
        nearest = np.full((3, len(starts) * _HUMANS), -np.inf)
        for step, path in enumerate(self._paths(starts, 3 * rollout.steps, rng)):
            for lane in np.flatnonzero(depth_in(rollout.safe, path) < -1e-12):
                raise _refusal(starts[lane // _HUMANS], f"leave the safe set in {step + 1} step(s)")
            row = nearest[step // rollout.steps]
            np.maximum(row, depth_in(rollout.terminal, path[-1:]), out=row)
        # A plant that has come to rest just outside is as good as back.
        _, before, last = nearest[:, ::_HUMANS]
        for start in starts[(last < 0) & (last < before - 1e-9)]:
            raise _refusal(start, "drift away from the terminal set")

    def _loss(self, terminal: Array, rng: np.random.Generator) -> float:
        """The most margin that is lost from the edge of the states that the filter allows."""
        plant, region, rollout = self.problem.plant, self.problem.region, self._rollout
        request = Request.of(plant, np.zeros((plant.n_states, _SAMPLES)))
        trials = Trials.of(request)
        judge = stage(judge_rollouts, *self._rollouts(request), request, trials)
        good, bad = terminal, rng.uniform(region.low, region.high, terminal.shape)
        bad, allowed = plant.state_limits.clip(2 * bad - good), np.zeros(_SAMPLES, np.bool_)
        for _ in range(10):
            middle = (good + bad) / 2
            request.state[:], trials.machine[:] = middle.T, np.nan
            judge()
            passed = trials.clearance[:, None] >= 0
            good, bad = np.where(passed, middle, good), np.where(passed, bad, middle)
            allowed |= passed[:, 0]
        if not allowed.any():
            raise NoGuaranteeError(
                "the backup does not reach its terminal set in time, with a margin to the safe "
                "set, from any state that was tried; lengthen its horizon or enlarge the set"
            )
        least, away = self.margin, np.ones(allowed.sum() * _HUMANS, np.bool_)
        for path in self._paths(good[allowed], 2 * rollout.steps, rng):
            least = depth_in(rollout.safe, path).min(where=away, initial=least)
            away &= depth_in(rollout.terminal, path[-1:]) < 0
            if not away.any():
                break
        return self.margin - least

    def _rollouts(self, request: Request) -> tuple[Rollout, Lanes, Array]:
        lanes = Lanes.of(self.problem.plant, self._corners, len(request.status))
        tally = np.zeros((TALLY_ROWS, lanes.state.shape[1]))
        return self._rollout._replace(safe=terms_of(self._safe, self.margin)), lanes, tally

    def bind(self, request: Request) -> Stage:
        plant, trials = self.problem.plant, Trials.of(request)
        own_way_out = np.full((1, plant.n_machine), np.nan)
        search = Search.of(request, plant.action_limits, own_way_out, self.margin)
        return stage(filter_by_rollouts, *self._rollouts(request), request, trials, search)


def _can_cancel(problem: Problem) -> bool:
    """Whether the machine sees the human's input, has the same channels, and is the stronger."""
    plant, region = problem.plant, problem.region
    human, machine = plant.human_limits, plant.action_limits
    if not problem.human_first or plant.n_human != plant.n_machine:
        return False
    rng = np.random.default_rng(0)
    x = rng.uniform(region.low, region.high, (_SAMPLES, plant.n_states))
    u = rng.uniform(human.low, human.high, (_SAMPLES, plant.n_human))
    same = np.abs(plant.step(x, u, -u) - plant.step(x)) <= 1e-9 * region.half_widths
    return bool(same.all() and (machine.half_widths > human.half_widths).all())


def _refusal(start: Array, outcome: str) -> NoGuaranteeError:
    return NoGuaranteeError(
        f"the backup fails its check: from {np.round(start, 4).tolist()} in its terminal set, a "
        f"human and disturbance within their limits make the plant {outcome}. A smaller terminal "
        "set, a stronger controller or wider machine_limits would help"
    )
