"""The road from behind and above the car."""

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.drawing import palette
from hitl_gym.drawing.view import View
from hitl_gym.envs.rendering.charts import bands
from hitl_gym.envs.rendering.dashboard import side_by_side
from hitl_gym.envs.rendering.general import ACROSS, Picture
from hitl_gym.envs.rendering.moment import Moment
from hitl_gym.envs.scenarios.lane_keeping import SPEED
from hitl_gym.support.checks import Array

_HALF_CAR = 0.9  # m
_BEHIND, _ABOVE, _FOCUS = 20.0, 4.3, 900.0  # the camera: m, m and pixels
_AHEAD = np.geomspace(14.0, 260.0, 36) - _BEHIND  # m along the road


def _mirrored(half: ArrayLike) -> Array:
    return np.vstack([half, np.multiply(half, [-1, 1])[::-1]])


# The car from behind, in metres from its middle and the road. The body has no colour of its own.
_TYRE = np.array([(0.55, 0), (0.85, 0), (0.85, 0.3), (0.55, 0.3)])
_CAR = (
    (_TYRE, (20, 24, 32)),
    (_TYRE * [-1, 1], (20, 24, 32)),
    (_mirrored([(0.9, 0.2), (0.9, 0.8), (0.78, 0.92), (0.6, 1.38), (0.45, 1.44)]), None),
    (_mirrored([(0.64, 0.94), (0.52, 1.3)]), palette.SKY),
    (_mirrored([(0.84, 0.62), (0.84, 0.74)]), (240, 96, 96)),
    (_mirrored([(0.2, 0.34), (0.2, 0.48)]), palette.RULE),
)


class LanePicture(Picture):
    @property
    def controls(self) -> list[tuple[int, float]]:
        return [(ACROSS, -1.0)]  # offset and steering count leftwards

    def views(self, moment: Moment) -> list[View]:
        left, right = side_by_side(470)
        x, y = (-left.width / 2, left.width / 2), (70.0 - left.height, 70.0)
        view, curvature = View(left, palette.SKY, x, y), moment.named["disturbance"][0]

        def ground(ahead: Array, offset: ArrayLike) -> Array:
            """Where points so far ahead, and so far left of the lane's centre, are in the view."""
            bent, pixels = offset + curvature * ahead**2 / 2, _FOCUS / (ahead + _BEHIND)
            return np.stack([-bent * pixels, -_ABOVE * pixels], axis=-1)

        def strip(ahead: Array, low: ArrayLike, high: ArrayLike) -> Array:
            return np.concatenate([ground(ahead, low), ground(ahead, high)[..., ::-1, :]], axis=-2)

        view.box(x, (y[0], ground(_AHEAD, 0.0)[-1, 1]), palette.GRASS)
        low, high = np.add(moment.safe[0], (-_HALF_CAR, _HALF_CAR))
        view.polygon(strip(_AHEAD, low - 1.0, high + 1.0), (176, 112, 120))
        view.polygon(strip(_AHEAD, low, high), palette.ROAD)
        starts = np.arange(-6 - SPEED * moment.time % 12, 150, 12)
        dashes = np.add.outer(starts, [0, 6]).clip(_AHEAD[0])
        for edge in (low, high):
            for dash in strip(dashes, edge - 0.06, edge + 0.06):
                view.polygon(dash, palette.WHITE)
        for tube in moment.tubes:
            ahead = SPEED * self.scenario.plant.dt * np.arange(tube.shape[1])
            for (near, far), opacity in bands(tube[:, :, 0]):
                swept = strip(ahead, near - _HALF_CAR, far + _HALF_CAR)
                view.polygon(swept, palette.faded((190, 160, 255), 1.3 * opacity))
        self._add_car(view, ground(np.zeros(1), moment.state[0])[0], moment)
        return [view, *self.charts(moment, {0: "m", 1: "m/s", 2: "rad", 3: "rad/s"}, right)]

    def _add_car(self, view: View, base: Array, moment: Moment) -> None:
        body = palette.UNSAFE if moment.violated else palette.INK
        for outline, colour in _CAR:
            view.polygon(base + _FOCUS / _BEHIND * outline, colour or body)
        pixels = 110 / self.scenario.plant.machine_limits.high[0]
        for name, colour, drop in (("human", palette.HUMAN, 18), ("machine", palette.MACHINE, 38)):
            reach = -pixels * moment.named[f"{name}_input"][0]
            view.arrow(base - [0, drop], (reach, 0), colour, 6)
