"""Between an agent's action in [-1, 1] and the machine's input in plant units.

Each side of zero is scaled to its own limit, so 0 is no input even where limits are asymmetric.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.envs.scenario import Scenario
from hitl_gym.support.checks import Array, as_points
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import inlined, kernel


class ActionScale(NamedTuple):
    low: Array
    high: Array
    squared: bool

    @classmethod
    def of(cls, scenario: Scenario) -> "ActionScale":
        limits = scenario.plant.action_limits
        return cls(limits.low.copy(), limits.high.copy(), scenario.squared_action)

    def to_input(self, action: ArrayLike) -> Array:
        """The machine's input for each action (..., m)."""
        return self._convert(as_points(action, "action", len(self.low)), False)

    def to_action(self, machine_input: ArrayLike) -> Array:
        """The float32 action nearest to each input (..., m)."""
        inputs = as_points(machine_input, "the machine's input", len(self.low))
        return self._convert(inputs, True).astype(np.float32)

    def _convert(self, points: Array, backwards: bool) -> Array:
        _convert_rows(self, points.reshape(-1, len(self.low)), backwards)
        return points


@inlined
def input_of(action: float, low: float, high: float, squared: bool) -> float:
    """The input for one coordinate of an action, which is first clipped to [-1, 1]."""
    action = clamp(action, -1.0, 1.0)
    share = action * action if squared else abs(action)
    return share * (high if action >= 0.0 else low)


@inlined
def action_of(value: float, low: float, high: float, squared: bool) -> float:
    """The inverse of `input_of`, for a value that is first clipped to its limits."""
    value = clamp(value, low, high)
    share = 0.0 if value == 0.0 else value / (high if value > 0.0 else low)
    return math.copysign(math.sqrt(share) if squared else share, value)


@kernel
def _convert_rows(scale: ActionScale, rows: Array, backwards: bool) -> None:
    for i in range(len(rows)):
        for r in range(rows.shape[1]):
            arguments = (rows[i, r], scale.low[r], scale.high[r], scale.squared)
            rows[i, r] = action_of(*arguments) if backwards else input_of(*arguments)
