"""A scene is a list of views: rectangles of the frame, each with shapes in its own coordinates."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.support.checks import Array

Colour = tuple[int, ...]  # red, green, blue and optionally opacity, each 0 to 255
Range = tuple[float, float]
_CIRCLE = np.exp(2j * np.pi * np.arange(33) / 32).view(np.float64).reshape(-1, 2)
_LONGEST_ARROW = 1e4  # pixels


class Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Shape(NamedTuple):
    """A filled polygon or, with a width, a line. Its pixels are shift + scale · points."""

    points: Array
    colour: Colour
    width: float
    to_pixels: tuple[float, ...]  # the shift, then the scale


class View:
    """Shows `x` from left to right and `y` from bottom to top; by default, in pixels downwards.

    Later shapes cover earlier ones, labels cover all, and nothing spills out of `place`.
    """

    def __init__(
        self, place: Rectangle, background: Colour, x: Range | None = None, y: Range | None = None
    ) -> None:
        self.place, self.background = place, background
        self.shapes: list[Shape] = []
        self.labels: list[tuple[float, float, str, Colour, int, float]] = []
        left, right = x or (0, place.width)
        bottom, top = y or (place.height, 0)
        across, down = place.width / (right - left), place.height / (bottom - top)
        self._to_pixels = (-left * across, -top * down, across, down)

    def pixel(self, point: Any) -> tuple[float, float]:
        """Where a point is, from the view's top left."""
        left, top, across, down = self._to_pixels
        return left + across * float(point[0]), top + down * float(point[1])

    def polygon(self, points: ArrayLike, colour: Colour) -> None:
        self._add(points, colour, 0.0, self._to_pixels)

    def box(self, x: Range, y: Range, colour: Colour) -> None:
        (left, right), (bottom, top) = x, y
        self.polygon([left, bottom, right, bottom, right, top, left, top], colour)

    def line(self, points: ArrayLike, colour: Colour, width: float = 1.0) -> None:
        self._add(points, colour, width, self._to_pixels)

    def disc(self, centre: Any, radius: float, colour: Colour, ring: float = 0.0) -> None:
        """A disc of `radius` pixels, or only its edge, `ring` pixels wide."""
        self._add(_CIRCLE, colour, ring, (*self.pixel(centre), radius, radius))

    def arrow(self, start: Any, reach: Any, colour: Colour, width: float = 4.0) -> None:
        """An arrow of `reach` pixels, rightwards and upwards."""
        length = math.hypot(*reach)
        if length < 2:
            return
        cos, sin, length = reach[0] / length, reach[1] / length, min(length, _LONGEST_ARROW)
        neck, shaft, head = max(length - 2.5 * width, 0.0), width / 2, min(1.5 * width, length)
        side = [(0.0, shaft), (neck, shaft), (neck, head)]
        outline = [*side, (length, 0.0), *((a, -b) for a, b in reversed(side))]
        turned = np.dot(outline, [[cos, sin], [-sin, cos]])
        self._add(turned, colour, 0.0, (*self.pixel(start), 1.0, -1.0))

    def text(self, point: Any, text: str, colour: Colour, size: int = 12, align: float = 0) -> None:
        self.caption(*self.pixel(point), text, colour, size, align)

    def caption(
        self, x: float, y: float, text: str, colour: Colour, size: int = 12, align: float = 0.0
    ) -> None:
        """Text at a pixel of the view. `align` is the share of its width that lies left of x."""
        if max(abs(x), abs(y)) < 1e6:
            self.labels.append((x, y, text, colour, size, align))

    def _add(
        self, points: ArrayLike, colour: Colour, width: float, to_pixels: tuple[float, ...]
    ) -> None:
        pairs = np.asarray(points, np.float64).reshape(-1, 2)
        if len(pairs) > 1:
            self.shapes.append(Shape(pairs, colour, width, to_pixels))
