"""The machine that does nothing."""

from typing import Any

import numpy as np

from hitl_agents.base import Agent
from hitl_agents.task import AnyEnv
from hitl_gym.support.checks import Array


class NoInputAgent(Agent):
    """Proposes no input, which leaves the human alone, or alone with the filter."""

    needs_env = False

    def __init__(self, env: AnyEnv, seed: int = 0) -> None:
        super().__init__(env, seed)

    def _check_actions(self) -> None:
        self.wrapping.check_idle()

    def act(
        self, observations: Array, state: Any, starts: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        return np.zeros((len(observations), self.task.action_size)), None
