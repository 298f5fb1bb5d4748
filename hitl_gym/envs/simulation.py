"""The one batched simulation behind every environment. A single one is a batch of one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.envs.actions import ActionScale, input_of
from hitl_gym.envs.hardware import Hardware
from hitl_gym.envs.observation import bind_observation, precision_of
from hitl_gym.envs.scenario import Scenario
from hitl_gym.envs.success import bind_success
from hitl_gym.geometry.box import Box
from hitl_gym.geometry.safe_set import SafeSet, split
from hitl_gym.humans.base import bind_inputs
from hitl_gym.plants.batch import Batch, Siblings
from hitl_gym.plants.circle import centres, wrap_states
from hitl_gym.plants.command import Command, bind_command
from hitl_gym.plants.step import bind_motion
from hitl_gym.support.checks import Array, as_choice, as_points
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import Stage, in_order, kernel, parts_of, stage
from hitl_gym.support.noise import SLOTS, random_bits, uniform

NOT_FINITE = "the action holds NaN or infinity; it must be finite, in [-1, 1]"
_KEYS = 1 << 64
_NEXT_EPISODE, _START, _SPREAD = SLOTS - 1, SLOTS - 2, SLOTS - 1024  # slots that nobody is given


class Simulation:
    """Runs `size` copies of a scenario. Write `actions`, call `step`, read `observations`.

    With a `time_limit` in steps, copies truncate by themselves, and one that has ended spends its
    next step on a reset. Without one, ending and resetting are the caller's business.
    """

    def __init__(
        self,
        scenario: Scenario,
        size: int,
        time_limit: int | None = None,
        siblings: Siblings | None = None,
    ) -> None:
        self._centres = centres(scenario.safe_set, scenario.plant)
        if scenario.plant.equations:  # or else a simulator chooses its own
            _check_start(scenario, scenario.starts.states, scenario.starts.spread)
        self.scenario = scenario
        self.batch = batch = Batch(scenario.plant, size, siblings)
        self.action_scale = ActionScale.of(scenario)
        self.actions = np.zeros((size, scenario.plant.n_machine))
        self.truncated = np.zeros(size, np.bool_)
        self.episode_keys = np.zeros(size, np.uint64)
        self._restarting = np.zeros(size, np.bool_)
        self.resting = np.zeros(size, np.bool_)  # copies that nobody reads, which may be spared

        context = scenario.context.bind_to(batch)
        self.bound_humans = bind_inputs(batch, scenario.human, scenario.disturbance)
        *disturbance, human = (bound.stage for bound in self.bound_humans)
        self.may_differ = scenario.hardware is not None  # from the plant that was stated
        hardware = scenario.hardware or Hardware()
        observers = hardware.bind_sensors(batch, lambda: region_of(scenario), self._centres)
        observers += [observer(batch.as_measured()) for observer in scenario.observers]
        success = [] if scenario.success is None else [bind_success(batch, scenario.success)]
        reward = scenario.reward(batch)
        prepare = [*observers, *([human] if scenario.human_first else [])]
        self._prepare = in_order(*context, *prepare) if context or prepare else None

        self._observe = self._bind_observation(precision_of(scenario))
        pending = (batch.pending_human, batch.pending_machine) if scenario.plant.delay else ()
        own = [batch.named[name] for name in ("command", "success") if name in batch.named]
        episode = (
            (scenario.starts.states.copy(), scenario.starts.spread.copy()),
            (self.episode_keys, batch.keys, batch.steps, batch.state, batch.previous_state),
            (batch.time, batch.human_input, batch.machine_input, batch.disturbance, *pending, *own),
            (batch.reward, batch.cost, batch.terminated, self.truncated, batch.idle),
        )
        settle = self._bind_settling()
        self._restart = in_order(stage(_restart, self._restarting, *episode), *settle)
        penalty, prize = float(scenario.violation_penalty), float(scenario.success_reward)
        if (succeeded := batch.named.get("success")) is None and prize:
            raise ValueError("success_reward needs a task that can succeed; give success= too")
        # Until the command runs, `machine_input` is the last one, which the human may feel.
        machine_choice = batch.scratch(scenario.plant.n_machine)
        command = hardware.bind_actuators(batch, bind_command(batch, machine_choice))
        stages = (
            self._bind_actions(machine_choice),
            *disturbance,
            *([] if scenario.human_first else [human]),
            self._bind_motion(command),
            *success,
        )
        scoring = [reward]
        if penalty or prize:
            scoring.append(stage(_adjust, penalty, batch.cost, prize, succeeded, batch.reward))
        if time_limit is not None:
            ends = (batch.terminated, self.truncated, batch.idle)
            restart = in_order(stage(_restart, batch.idle, *episode), *settle)
            if context:  # it moves once a step, after a restart and yet before the reward
                unscore = stage(_unscore, batch.steps, batch.reward, batch.terminated, succeeded)
                stages += (restart, *context, *scoring, unscore)
            else:
                stages += (*scoring, restart)
            stages += (*prepare, stage(_mark_ends, time_limit, batch.steps, *ends))
        else:
            stages += (*context, *scoring, *prepare)
        self.step = in_order(*stages, self._observe)
        self.stages = parts_of(self.step)  # for a caller to loop over

    def _bind_actions(self, machine_choice: Array) -> Stage:
        asked = self.batch.human_choice if self.action_scale.residual else None
        return stage(_read_actions, self.actions, self.action_scale, asked, machine_choice)

    def _bind_motion(self, command: Command) -> Stage:
        ending = self.scenario.terminate_on_violation
        return bind_motion(self.batch, self.scenario.safe_set, ending, command, True)

    def _bind_observation(self, dtype: type) -> Stage:
        scenario, batch = self.scenario, self.batch
        for name in (*scenario.observation, *scenario.info):
            as_choice(name, "each name in observation and info", batch.named)
        seen = batch.named | {"state": batch.measurement}
        sources = tuple(seen[name] for name in scenario.observation)
        self.observations: Array = np.zeros((batch.size, sum(map(len, sources))), dtype)
        return bind_observation(scenario, sources, self.observations)

    def _bind_settling(self) -> list[Stage]:
        """Stages for after a restart, which change nothing in an episode that is under way."""
        batch, plant, stages = self.batch, self.scenario.plant, []
        if plant.angles:
            states = (batch.state, batch.previous_state)
            stages.append(stage(_wrap_starts, self._centres, batch.steps, *states))
        if plant.delay and self.action_scale.residual:  # limits may exclude the usual 0
            rest = np.tile(plant.human_limits.clip(np.zeros(plant.n_human)), plant.delay)
            stages += (
                [stage(_fill_starts, rest, batch.steps, batch.pending_human)] if rest.any() else []
            )
        return stages

    def reset(
        self,
        seeds: int | Sequence[int | None] | None = None,
        chosen: Array | None = None,
        state: Array | None = None,
    ) -> None:
        """Start an episode in the chosen copies, or in all. An unseeded copy's stream goes on.

        One seed s stands for s, s + 1, and so on. `state` comes from `as_starts`.
        """
        batch = self.batch
        self._restarting[...] = True if chosen is None else chosen
        if isinstance(seeds, int):
            keys = np.arange(batch.size, dtype=np.uint64) + np.uint64(seeds % _KEYS)
            np.copyto(self.episode_keys, keys, where=self._restarting)
        elif seeds is not None:
            for i, seed in enumerate(seeds):
                if seed is not None and self._restarting[i]:
                    self.episode_keys[i] = seed % _KEYS
        self._restart()
        if state is not None:
            for array in (batch.state, batch.previous_state):
                np.copyto(array, state.T, where=self._restarting)
        if self._prepare is not None:
            batch.run_on(chosen, self._prepare)
        self._observe()

    def choose_again(self) -> None:
        """Renew the choice of a human who acts first and has no memory, as a real person's."""
        self.bound_humans[-1].stage()
        self._observe()

    def as_starts(self, state: ArrayLike, size: int) -> Array:
        """One state, or `size`, as (size, n) that episodes can start in."""
        scenario = self.scenario
        names = scenario.plant.states
        states = np.atleast_2d(as_points(state, "options['state']", len(names), names=names))
        if states.ndim != 2 or len(states) not in (1, size):
            raise ValueError(f"options['state'] must be one state or {size}; got {states.shape}")
        states = scenario.plant.wrap(states, self._centres)
        _check_start(scenario, states, np.zeros(states.shape[1]))
        return np.broadcast_to(states, (size, len(names)))


def region_of(scenario: Scenario) -> Box:
    """The box around the safe states; where that is open, the plant's range or its starts'."""
    plant, safe, starts = scenario.plant, scenario.safe_set.bounding_box(), scenario.starts
    reach = starts.spread + np.where(plant.periodic, np.pi, 1.0)
    low, high = starts.states.min(axis=0) - reach, starts.states.max(axis=0) + reach
    for box in (plant.state_limits, plant.state_range, safe):
        closed = np.isfinite(box.half_widths) & (box.half_widths > 0)
        low, high = np.where(closed, box.low, low), np.where(closed, box.high, high)
    return Box(low, high)


def _check_start(scenario: Scenario, states: Array, spread: Array) -> None:
    """Refuse starts (k, n) ± `spread` that the plant cannot be in, as in an obstacle."""
    regions: list[tuple[str, Any]] = [("the plant's state_limits", scenario.plant.state_limits)]
    for member in split(scenario.safe_set)[1]:
        regions += [("the safe set", member)] if member.strict else []
    regions += [("the safe set", scenario.safe_set)] if scenario.terminate_on_violation else []
    for what, region in regions:
        points = states[:, None] + _riskiest(region, spread, len(states))
        for k, j in np.argwhere(~region.contains(points)):
            around = f" ± {spread.tolist()}" if spread.any() else ""
            where = f" at {points[k, j].tolist()}" if around and not region.convex else ""
            why = "; move it in" if region.convex else f": {region.fault_at(points[k, j])}"
            raise ValueError(
                f"the start {states[k].tolist()}{around} is outside {what}, {region}{where}{why}"
            )


def _riskiest(region: SafeSet, spread: Array, starts: int) -> Array:
    """Shifts (k, n) within ±`spread` to try: toward each face, or else all over the box."""
    if not spread.any():
        return spread[None]
    spread = spread * (1 - 1e-9)  # a box may touch a face, up to rounding
    if region.convex:
        return np.unique(np.sign(region.halfspaces()[0]), axis=0) * spread
    shares = Box(-np.ones_like(spread), np.ones_like(spread)).scatter(max(4096 // starts, 16))
    return np.vstack([shares, np.unique(np.sign(shares), axis=0)]) * spread


@kernel
def _read_actions(
    actions: Array, scale: ActionScale, human: Array | None, machine_input: Array
) -> None:
    finite = True
    for action in actions.flat:
        finite &= math.isfinite(action)
    if not finite:
        raise ValueError(NOT_FINITE)
    for r in range(len(machine_input)):
        low, high = scale.low[r], scale.high[r]
        for i in range(len(actions)):
            asked = 0.0 if human is None else clamp(human[r, i], low, high)
            machine_input[r, i] = input_of(actions[i, r], low - asked, high - asked, scale.squared)


@kernel
def _wrap_starts(centres: Array, steps: Array, state: Array, previous: Array) -> None:
    for i in range(len(steps)):
        if steps[i] == 0:
            wrap_states(centres, state[:, i : i + 1], previous[:, i : i + 1])
            for r in range(len(state)):
                state[r, i] = previous[r, i]


@kernel
def _fill_starts(values: Array, steps: Array, rows: Array) -> None:
    for r in range(len(rows)):
        for i in range(len(steps)):
            rows[r, i] = values[r] if steps[i] == 0 else rows[r, i]


@kernel
def _adjust(
    penalty: float, cost: Array, prize: float, success: Array | None, reward: Array
) -> None:
    for i in range(len(reward)):
        reward[i] -= penalty * cost[i]
        if success is not None:
            reward[i] += prize * success[0, i]


@kernel
def _unscore(steps: Array, reward: Array, terminated: Array, success: Array | None) -> None:
    for i in range(len(steps)):
        if steps[i] == 0:
            reward[i], terminated[i] = 0.0, False
            if success is not None:
                success[0, i] = 0.0


@kernel
def _mark_ends(limit: int, steps: Array, terminated: Array, truncated: Array, idle: Array) -> None:
    for i in range(len(steps)):
        truncated[i] = steps[i] >= limit
        idle[i] = terminated[i] | truncated[i]


@kernel
def _restart(
    chosen: Array,
    starts: tuple[Array, Array],
    episode: tuple[Array, Array, Array, Array, Array],
    cleared: tuple[Array, ...],
    outcome: tuple[Array, Array, Array, Array, Array],
) -> None:
    """Begin the next episode of the chosen copies."""
    pool, spread = starts
    episode_keys, keys, steps, state, previous = episode
    reward, cost, terminated, truncated, idle = outcome
    for i in range(len(chosen)):
        if not chosen[i]:
            continue
        keys[i] = episode_keys[i] = random_bits(episode_keys[i], _NEXT_EPISODE)
        pick = int(uniform(keys[i], _START) * len(pool))
        for r in range(len(state)):
            shift = spread[r] * (2.0 * uniform(keys[i], _SPREAD + r) - 1.0)
            state[r, i] = previous[r, i] = pool[pick, r] + shift
        for rows in cleared:
            for r in range(len(rows)):
                rows[r, i] = 0.0
        steps[i], reward[i], cost[i] = 0, 0.0, 0.0
        terminated[i] = truncated[i] = idle[i] = False
