"""Two cars from the side, moving with the follower."""

import numpy as np

from hitl_gym.drawing import palette
from hitl_gym.drawing.view import Colour, View
from hitl_gym.envs.rendering.charts import bands
from hitl_gym.envs.rendering.dashboard import GAP, STAGE
from hitl_gym.envs.rendering.general import Picture
from hitl_gym.envs.rendering.moment import Moment

# A car that faces right, in pixels from its rear bumper and the road.
_LENGTH = 92.0
_BODY = np.transpose(
    [(1, 0, 2, 14, 25, 34, 52, 66, 86, 92, 91), (7, 15, 22, 24, 34, 36, 35, 25, 21, 15, 7)]
)
_WINDOWS = np.array(
    [[(20, 25), (27, 32), (39, 33), (39, 25)], [(42, 25), (42, 33), (51, 32), (61, 25)]]
)
_HEIGHT, _GROUND, _NOSE = 170, 52, 170.0
_WIDEST_GAP = 470.0  # pixels


class CarPicture(Picture):
    def views(self, moment: Moment) -> list[View]:
        gap = moment.state[0]
        scale = min(14.0, _WIDEST_GAP / max(gap, 1.0))  # pixels for a metre
        y = (-_GROUND, _HEIGHT - _GROUND)
        view = View(STAGE._replace(height=_HEIGHT), palette.SKY, (-_NOSE, STAGE.width - _NOSE), y)
        _add_road(view, float(moment.trail[1:, 1] @ np.diff(moment.times)))
        least = scale * max(moment.safe[0][0], 0.0)
        view.box((0, least), (0, 40), palette.faded(palette.UNSAFE, 0.3))
        view.line([(least, 0), (least, 40)], palette.UNSAFE, 1.5)
        for tube in moment.tubes:
            for (low, high), opacity in bands(tube[:, :, 0]):
                reach = (scale * low.min(), scale * high.max())
                view.box(reach, (0, 40), palette.faded(palette.TUBE, opacity))
        human, machine = moment.named["human_input"][0], moment.named["machine_input"][0]
        own = palette.UNSAFE if moment.violated else palette.INK
        _add_car(view, -_LENGTH, own, human + machine)
        _add_car(view, scale * gap, (150, 160, 176), moment.named["disturbance"][0])
        view.arrow((-_LENGTH / 2, 50), (13 * human, 0), palette.HUMAN, 5)
        view.arrow((-_LENGTH / 2, 66), (13 * machine, 0), palette.MACHINE, 5)
        view.text((scale * gap / 2, 54), f"{gap:.1f} m", palette.INK, 13, align=0.5)
        below = STAGE._replace(top=STAGE.top + _HEIGHT + GAP, height=STAGE.height - _HEIGHT - GAP)
        return [view, *self.charts(moment, {0: "m", 1: "m/s", 2: "m/s"}, below, 3)]


def _add_road(view: View, distance: float) -> None:
    """The scenery slides back by the `distance` driven, slowly enough not to strobe."""
    left, right = -_NOSE, STAGE.width - _NOSE
    x = np.linspace(left, right, 60)
    far = x + 0.5 * distance
    hills = np.column_stack([x, 52 + 16 * np.sin(far / 95) + 7 * np.sin(far / 41)])
    view.polygon(np.vstack([hills, [(right, 0), (left, 0)]]), (211, 229, 226))
    view.box((left, right), (-_GROUND, 22), palette.GRASS)
    view.box((left, right), (-38, 9), palette.ROAD)
    for start in np.arange(left - 5 * distance % 90, right, 90):
        view.line([(start, -15), (start + 40, -15)], palette.WHITE, 2)


def _add_car(view: View, rear: float, colour: Colour, acceleration: float) -> None:
    shift = np.array([rear, 0.0])
    view.polygon(_BODY + shift, colour)
    for window in _WINDOWS:
        view.polygon(window + shift, palette.SKY)
    for axle in (19, 73):
        view.disc((rear + axle, 7), 9, (20, 24, 32))
        view.disc((rear + axle, 7), 4, palette.RULE)
    if acceleration < -1:  # the brake light
        view.disc((rear + 1, 18), 9, palette.faded(palette.UNSAFE, 0.35))
        view.disc((rear + 1, 18), 4, palette.UNSAFE)
