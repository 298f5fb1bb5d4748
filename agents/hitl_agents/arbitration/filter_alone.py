"""The safety filter as an agent, to stand in a table beside the others."""

import copy
from typing import Any

import numpy as np

from hitl_agents.base import Agent
from hitl_agents.task import AnyEnv
from hitl_gym.safety.shield import Shield
from hitl_gym.support.checks import Array


class FilterAgent(Agent):
    """Changes the person's command only as much as a `Shield` needs to keep them safe.

    It needs the plant's equations. Without them, put a learned filter around the environment.
    """

    learns = False

    def __init__(self, env: AnyEnv, seed: int = 0) -> None:
        super().__init__(env, seed)
        scenario, plant = env.unwrapped.scenario, env.unwrapped.plant
        if not plant.equations:
            raise ValueError(
                f"{scenario.name} has no equations to build a filter from; give evaluate one from "
                "hg.learn_filter as filters=, and use the agent 'human-alone'"
            )
        self._first, self._residual = scenario.human_first, scenario.sharing == "residual"
        self._shield = Shield(
            plant, scenario.safe_set, sharing=scenario.sharing, human_first=self._first
        )

    def act(
        self, observations: Array, state: Any, starts: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        task, count = self.task, len(observations)
        shields = [self._shield] * count
        plant = self._shield.plant
        if plant.delay or not plant.exact:  # a shield then remembers, so each episode has its own
            state = shields = [
                copy.deepcopy(self._shield) if starts[i] else state[i] for i in range(count)
            ]
        nothing = np.zeros((count, task.action_size))
        asked: Any = task.read(observations, "human_choice") if self._first else [None] * count
        wanted = asked if self._residual else nothing
        names = plant.measured if plant.unmeasured.any() else plant.states
        readings = task.read(observations)[:, [plant.states.index(name) for name in names]]
        rows = zip(shields, readings, wanted, asked, strict=True)
        safe = np.array([shield(x, command, human)[0] for shield, x, command, human in rows])
        return task.to_action(safe - wanted, observations), state
