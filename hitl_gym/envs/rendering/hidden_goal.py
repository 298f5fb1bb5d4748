"""The point, the goals, and the machine's belief in each."""

from typing import cast

import numpy as np

from hitl_gym.drawing import palette
from hitl_gym.drawing.view import Rectangle, View
from hitl_gym.envs.rendering.charts import add_motion, plane
from hitl_gym.envs.rendering.dashboard import GAP, STAGE, side_by_side
from hitl_gym.envs.rendering.general import Picture
from hitl_gym.envs.rendering.moment import Moment
from hitl_gym.envs.rewards import GoalReward

_BELIEF_HEIGHT = 130


class GoalPicture(Picture):
    def views(self, moment: Moment) -> list[View]:
        left, right = side_by_side(STAGE.height)
        view = plane(moment, left, *moment.shown[:2])
        goals = np.asarray(cast(GoalReward, self.scenario.reward).goals)
        wanted = moment.named["goal"].argmax()
        for k, belief in enumerate(moment.named["belief"].tolist()):
            goal = goals[k].tolist()
            view.disc(goal, 10 + 16 * belief**0.5, palette.faded(palette.MACHINE, 0.3))
            view.disc(goal, 10, palette.HUMAN if k == wanted else palette.WHITE)
            view.disc(goal, 10, palette.FAINT_INK, ring=1)
            view.text(goal, str(k + 1), palette.INK, align=0.5)
        add_motion(view, moment)
        point = moment.state[:2]
        view.arrow(point, 26 * moment.named["machine_input"], palette.MACHINE)
        view.arrow(point, 26 * moment.named["human_input"], palette.HUMAN)
        view.disc(point, 6, palette.UNSAFE if moment.violated else palette.INK)
        drop = _BELIEF_HEIGHT + GAP
        below = right._replace(top=right.top + drop, height=right.height - drop)
        return [
            view,
            _beliefs(moment, right._replace(height=_BELIEF_HEIGHT)),
            *self.charts(moment, dict.fromkeys(range(4), ""), below, 2),
        ]


def _beliefs(moment: Moment, place: Rectangle) -> View:
    beliefs, wanted = moment.named["belief"].tolist(), moment.named["goal"].argmax()
    view = View(place, palette.WHITE, (-0.7, len(beliefs) - 0.3), (-0.3, 1.35))
    view.caption(7, 11, "the machine's belief in each goal", palette.INK)
    for k, belief in enumerate(beliefs):
        view.box((k - 0.3, k + 0.3), (0, 1), palette.PAGE)
        view.box((k - 0.3, k + 0.3), (0, belief), palette.MACHINE)
        if k == wanted:
            view.disc((k, -0.15), 9, palette.HUMAN)
        view.text((k, -0.15), str(k + 1), palette.INK, align=0.5)
    return view
