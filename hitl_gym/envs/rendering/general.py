"""The picture of any plant."""

from collections.abc import Mapping

import numpy as np

from hitl_gym.drawing import palette
from hitl_gym.drawing.view import Rectangle, View
from hitl_gym.envs.rendering.charts import add_motion, plane, time_chart
from hitl_gym.envs.rendering.dashboard import STAGE, side_by_side, tiles
from hitl_gym.envs.rendering.moment import Moment
from hitl_gym.envs.scenario import Scenario

_MOST_CHARTS = 12
ACROSS, UPWARDS = 0, 1  # the axes of a stick; a second stick has 2 and 3


class Picture:
    """Each state over time and, for 2 to 6 states, the plane of the first two.

    Past 12 states, those that the safe set bounds are shown first. A scenario's own picture
    overrides `views`, and `controls` to say how a person's stick maps to the screen.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario

    @property
    def controls(self) -> list[tuple[int, float]]:
        """For each human input, the stick's axis, and the sign of a push rightwards or upwards."""
        count = self.scenario.plant.n_human
        return [(UPWARDS, 1.0)] if count == 1 else [(axis, 1.0) for axis in range(count)]

    def views(self, moment: Moment) -> list[View]:
        """What fills `STAGE`."""
        n = self.scenario.plant.n_states
        free = moment.slices.free
        shown = dict.fromkeys(sorted(np.argsort(free, kind="stable")[:_MOST_CHARTS].tolist()), "")
        if not 2 <= n <= 6:
            return self.charts(moment, shown, STAGE, 1 if n == 1 else 2 if n <= 8 else 3)
        left, right = side_by_side(STAGE.height)
        return [self._plane(moment, left), *self.charts(moment, shown, right, 1 if n <= 4 else 2)]

    def charts(
        self, moment: Moment, units: Mapping[int, str], place: Rectangle, columns: int = 1
    ) -> list[View]:
        """A time chart of each state in `units`."""
        places = tiles(place, len(units), columns)
        return [
            view
            for (index, unit), tile in zip(units.items(), places, strict=True)
            for view in time_chart(self.scenario.plant, moment, index, tile, unit)
        ]

    def _plane(self, moment: Moment, place: Rectangle) -> View:
        x, y = moment.shown[:2]
        view = plane(moment, place, x, y)
        view.line([(x[0], 0), (x[1], 0)], palette.RULE)
        view.line([(0, y[0]), (0, y[1])], palette.RULE)
        add_motion(view, moment)
        view.disc(moment.state[:2], 5, palette.UNSAFE if moment.violated else palette.INK)
        across, upwards = self.scenario.plant.states[:2]
        view.caption(place.width - 7, place.height - 11, f"{across} →", palette.INK, align=1)
        view.caption(7, 11, f"↑ {upwards}", palette.INK)
        return view
