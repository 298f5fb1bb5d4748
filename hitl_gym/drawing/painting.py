"""A scene as pixels, with no need of a screen."""

import math
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hitl_gym.drawing.raster import paint_mask, paint_shapes
from hitl_gym.drawing.view import Colour, Rectangle, View
from hitl_gym.support.checks import Array


def paint(scene: Iterable[View], size: tuple[int, int], background: Colour) -> Array:
    """The frame (height, width, 3) of uint8, for `size` = (width, height)."""
    frame = np.empty((size[1], size[0], 3), np.uint8)
    rows, scratch = frame.reshape(size[1], -1), _scratch(size)
    for view in (View(Rectangle(0, 0, *size), background), *scene):
        left, top, width, height = place = tuple(view.place)
        if min(place) < 0 or left + width > size[0] or top + height > size[1]:
            raise ValueError(f"the view at {view.place} is outside the frame of {size}; move it in")
        paint_shapes(rows, place, view.background[:3], np.frombuffer(view.shapes), *scratch)
        for x, y, text, colour, font_size, align in view.labels:
            mask = _lettering(text, font_size)
            corner = (round(x - align * len(mask)), round(y) - font_size)
            paint_mask(rows, place, mask, *corner, colour[:3])
    return frame


@cache
def _scratch(size: tuple[int, int]) -> tuple[Array, Array]:
    """Threads may share it, since a kernel keeps the interpreter's lock."""
    return np.zeros((size[1], size[0]), np.int32), np.zeros((size[1], 2), np.int64)


@lru_cache(maxsize=1024)
def _lettering(text: str, size: int) -> Array:
    """The mask of a line of text, (width, 2·size)."""
    columns = b"".join([_glyph(letter, size) for letter in text])
    return np.frombuffer(columns, np.uint8).reshape(-1, 2 * size)


@lru_cache(maxsize=4096)
def _glyph(letter: str, size: int) -> bytes:
    """A letter's mask, column by column. Numbers change in each frame, and setting them is slow."""
    font = _font(size)
    left, _, right, _ = font.getbbox(letter, anchor="lm")
    mask = Image.new("L", (math.ceil(right - left), 2 * size))
    ImageDraw.Draw(mask).text((-left, size), letter, 255, font, anchor="lm")
    return mask.transpose(Image.Transpose.TRANSPOSE).tobytes()


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's own typeface, which has Greek and Cyrillic, without the cost of its import."""
    file = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size, layout_engine=ImageFont.Layout.BASIC)
