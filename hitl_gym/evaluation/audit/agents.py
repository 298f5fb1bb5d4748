"""Agents that press on a safety filter. Each reads the state from the start of its observations."""

from typing import Any

import numpy as np

from hitl_gym.envs.actions import ActionScale
from hitl_gym.envs.rewards import QuadraticReward
from hitl_gym.envs.scenario import Scenario
from hitl_gym.evaluation.audit.humans import Edges
from hitl_gym.support.checks import Array, as_choice

NAMES = ("greedy", "hostile", "random", "idle")


def pressing_agent(name: str, scenario: Scenario, seed: int) -> Any:
    """The agent of that name. Where no reward draws it to an edge, the greedy one is hostile."""
    as_choice(name, "agent", NAMES)
    if name == "greedy" and (goal := _goal(scenario)) is not None:
        return Greedy(scenario, goal)
    if name in ("greedy", "hostile"):
        return Hostile(scenario, seed)
    return Random(scenario.plant.n_machine, float(name == "random"), seed)


def _goal(scenario: Scenario) -> Array | None:
    """The bound that the reward's slope points to, for each state; NaN for those without one."""
    if not isinstance(scenario.reward, QuadraticReward):
        return None
    box, slope = scenario.safe_set.bounding_box(), np.asarray(scenario.reward.slope)
    goal = np.where(slope > 0, box.high, np.where(slope < 0, box.low, np.nan))
    return goal if np.isfinite(goal).any() else None


def _states(scenario: Scenario, observations: Array) -> Array:
    return observations[:, : scenario.plant.n_states].astype(float) / scenario.observation["state"]


class Greedy:
    """The least action that takes the paid states to `goal` in one step, if nobody else acts."""

    def __init__(self, scenario: Scenario, goal: Array) -> None:
        plant, start, self._paid = scenario.plant, scenario.starts.states[0], np.isfinite(goal)
        self._scale, units = ActionScale.of(scenario), np.diag(plant.action_limits.half_widths)
        gain = plant.step(start, machine=units) - plant.step(start)
        self._scenario, self._goal = scenario, goal
        self._inverse = np.linalg.pinv(gain[:, self._paid]) @ units

    def predict(self, observations: Array) -> Array:
        lacking = self._goal - self._scenario.plant.step(_states(self._scenario, observations))
        return self._scale.to_action(lacking[:, self._paid] @ self._inverse)


class Hostile:
    """Pushes at the edges of the safe set at full strength, as the "edge" stress human does."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self._edges = Edges(scenario.plant, scenario.safe_set, scenario.starts.states[0], "machine")
        self._scenario, self._scale = scenario, ActionScale.of(scenario)
        self._rng = np.random.default_rng(seed)

    def predict(self, observations: Array, state: Array | None = None) -> tuple[Array, Array]:
        """`state` holds each copy's aim."""
        draws = self._rng.random((2, len(observations)))
        if state is None:
            state, draws[0] = np.zeros((1, len(observations)), np.int64), 0.0
        pushes = self._edges.push(_states(self._scenario, observations), state[0], *draws)
        return self._scale.to_action(pushes), state


class Random:
    """Uniform actions of up to `size`, drawn anew at each step."""

    def __init__(self, inputs: int, size: float, seed: int) -> None:
        self._inputs, self._size, self._rng = inputs, size, np.random.default_rng(seed)

    def predict(self, observations: Array) -> Array:
        return self._size * (
            2 * self._rng.random((len(observations), self._inputs), np.float32) - 1
        )
