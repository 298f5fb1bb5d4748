"""What surrounds every picture: a heading above it, and both agents' inputs below."""

import math
import re

from hitl_gym.drawing import palette
from hitl_gym.drawing.view import Rectangle, View
from hitl_gym.envs.rendering.charts import number
from hitl_gym.envs.rendering.moment import Moment
from hitl_gym.envs.scenario import Scenario
from hitl_gym.geometry.box import Box
from hitl_gym.plants.base import Plant

SIZE = (768, 432)  # multiples of 16, as video encoders want
STAGE = Rectangle(10, 36, 748, 332)
GAP = 6
_GAUGES = Rectangle(STAGE.left, 374, STAGE.width, 50)
_MOST_GAUGES = 8


def heading(scenario: Scenario, moment: Moment, notice: str) -> View:
    view = View(Rectangle(0, 0, SIZE[0], STAGE.top), palette.PAGE)
    name = re.sub(r"(?<=[a-z])[A-Z]", lambda letter: " " + letter[0].lower(), scenario.name)
    view.caption(STAGE.left, 19, name, palette.INK, 16)
    status = ("violation", palette.UNSAFE) if moment.violated else ("safe", palette.SAFE)
    view.caption(SIZE[0] - 84, 19, f"● {status[0]}", status[1], 13)
    view.caption(SIZE[0] - 98, 19, f"{moment.time:.1f} s", palette.FAINT_INK, 13, align=1)
    if notice:
        view.caption(SIZE[0] / 2, 19, notice, palette.MACHINE, 13, align=0.5)
        return view
    keys = {"human": palette.HUMAN, "machine": palette.MACHINE, "unsafe": palette.UNSAFE}
    for k, (word, colour) in enumerate(
        (keys | ({"tube": palette.TUBE} if moment.tubes else {})).items()
    ):
        view.caption(240 + 84 * k, 18, "■", colour)
        view.caption(255 + 84 * k, 19, word, palette.FAINT_INK)
    return view


def tiles(place: Rectangle, count: int, columns: int) -> list[Rectangle]:
    """`count` equal rectangles that fill `place`, row by row."""
    rows = -(-count // columns)
    xs = [place.left + c * (place.width + GAP) // columns for c in range(columns + 1)]
    ys = [place.top + r * (place.height + GAP) // rows for r in range(rows + 1)]
    return [
        Rectangle(xs[c], ys[r], xs[c + 1] - xs[c] - GAP, ys[r + 1] - ys[r] - GAP)
        for r, c in (divmod(k, columns) for k in range(count))
    ]


def side_by_side(width: int) -> tuple[Rectangle, Rectangle]:
    """The stage's left `width` pixels, and the rest."""
    rest = STAGE._replace(left=STAGE.left + width + GAP, width=STAGE.width - width - GAP)
    return STAGE._replace(width=width), rest


def gauges(plant: Plant, moment: Moment) -> list[View]:
    """For each input, the human's bar above the machine's, on one scale where they pair up."""
    human, machine = moment.named["human_input"].tolist(), moment.named["machine_input"].tolist()
    agents = (
        (plant.inputs, human, plant.human_limits, palette.HUMAN),
        (plant.machine_inputs, machine, plant.machine_limits, palette.MACHINE),
    )
    count = min(max(plant.n_human, plant.n_machine), _MOST_GAUGES)
    views = []
    for k, place in enumerate(tiles(_GAUGES, count, count)):
        view = View(place, palette.WHITE)
        present = [(row, *agent) for row, agent in enumerate(agents) if k < len(agent[0])]
        spans = [_span(limits, k, values[k]) for _, _, values, limits, _ in present]
        left, right = (136, place.width - 66) if count <= 3 else (8, place.width - 8)
        for (row, names, values, _, colour), span in zip(present, spans, strict=True):
            paired = spans if plant.n_human == plant.n_machine else [span]
            least, most = min(map(min, paired)), max(map(max, paired))
            scale = (right - left) / (most - least or 1.0)
            low, high, zero, value = (
                left + scale * (min(max(v, least), most) - least) for v in (*span, 0.0, values[k])
            )
            y = 14 + 22 * row
            if count <= 3:
                name = names[k].removesuffix("_machine")[:18]
                view.caption(10, y, name, colour)
                view.caption(place.width - 10, y, number(values[k]), colour, align=1)
            else:
                view.caption(8, y - 6, names[k].removesuffix("_machine"), colour, 10)
                y += 6
            half = 5 if count <= 3 else 3
            view.box((low, high), (y - half, y + half), palette.RULE)
            view.box((zero, value), (y - half, y + half), colour)
            view.line([(zero, y - half - 2), (zero, y + half + 2)], palette.INK)
        views.append(view)
    return views


def _span(limits: Box, k: int, value: float) -> tuple[float, float]:
    """An input's limits, with the next power of ten for a side that has none."""
    size = 10.0 ** math.ceil(math.log10(max(abs(value), 1.0)))
    low, high = limits.low.item(k), limits.high.item(k)
    return (
        low if low > -math.inf else min(high, 0) - size,
        high if high < math.inf else max(low, 0) + size,
    )
