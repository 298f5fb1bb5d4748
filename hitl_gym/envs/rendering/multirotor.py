"""The multirotor above its pad."""

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.drawing import palette
from hitl_gym.drawing.view import View
from hitl_gym.envs.rendering.charts import add_motion, plane
from hitl_gym.envs.rendering.dashboard import STAGE, side_by_side
from hitl_gym.envs.rendering.general import ACROSS, UPWARDS, Picture
from hitl_gym.envs.rendering.moment import Moment
from hitl_gym.envs.scenarios.multirotor import LANDED
from hitl_gym.support.checks import Array

_X, _Z = (-3.7, 3.7), (-0.9, 6.5)  # m
_LEGS = 0.3  # m below the body
_UNITS = {0: "m", 3: "m/s", 1: "m", 4: "m/s", 2: "rad", 5: "rad/s"}


class MultirotorPicture(Picture):
    @property
    def controls(self) -> list[tuple[int, float]]:
        return [(UPWARDS, 1.0), (ACROSS, 1.0)]

    def views(self, moment: Moment) -> list[View]:
        left, right = side_by_side(STAGE.height)
        view = plane(moment, left, _X, _Z)
        view.box(_X, (_Z[0], -_LEGS), palette.GRASS)
        view.box((LANDED.low[0], LANDED.high[0]), (-_LEGS - 0.12, -_LEGS), palette.ROAD)
        add_motion(view, moment)
        _add_craft(view, moment)
        limits = self.scenario.plant.machine_limits.high
        for name, colour in (("machine", palette.MACHINE), ("human", palette.HUMAN)):
            thrust, tilt = 90 * moment.named[f"{name}_input"] / limits
            view.arrow(moment.state[:2], (tilt, thrust), colour)
        return [view, *self.charts(moment, _UNITS, right, 2)]


def _add_craft(view: View, moment: Moment) -> None:
    cos, sin = np.cos(moment.state[2]), np.sin(moment.state[2])
    colour = palette.UNSAFE if moment.violated else palette.INK

    def placed(points: ArrayLike) -> Array:
        return moment.state[:2] + np.asarray(points) @ [[cos, -sin], [sin, cos]]

    for side in (-1, 1):
        view.line(placed([(0, 0), (0.45 * side, 0.03), (0.45 * side, 0.16)]), colour, 2.5)
        view.line(placed([(0.1 * side, 0), (0.24 * side, -_LEGS)]), colour, 1.5)
        view.line(placed([(0.2 * side, 0.17), (0.7 * side, 0.17)]), palette.FAINT_INK, 2.5)
    view.polygon(
        placed([(-0.2, 0), (-0.1, 0.12), (0.1, 0.12), (0.2, 0), (0.1, -0.1), (-0.1, -0.1)]), colour
    )
