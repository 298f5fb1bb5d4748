"""A scene as pixels, by Matplotlib's Agg renderer, which needs no screen."""

import math
from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
from matplotlib import get_data_path
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox
from PIL import Image, ImageDraw, ImageFont

from hitl_gym.drawing.view import Colour, Rectangle, View
from hitl_gym.support.checks import Array

_FAR = 1e4  # pixels; points beyond are pulled in, so that a runaway state stays drawable


def paint(scene: Iterable[View], size: tuple[int, int], background: Colour) -> Array:
    """The frame (height, width, 3) of uint8, for `size` = (width, height)."""
    renderer = RendererAgg(*size, dpi=72)  # at which a point of line width is a pixel
    canvas = np.asarray(renderer.buffer_rgba())
    for view in (View(Rectangle(0, 0, *size), background), *scene):
        left, top, width, height = view.place
        if min(view.place) < 0 or left + width > size[0] or top + height > size[1]:
            raise ValueError(f"the view at {view.place} is outside the frame of {size}; move it in")
        area = canvas[top : top + height, left : left + width].view(np.uint32)
        area[:] = np.frombuffer(bytes([*view.background[:3], 255]), np.uint32)
        _paint_view(renderer, view, size[1] - top)
    frame = np.empty((size[1], size[0], 3), np.uint8)
    for channel in range(3):  # several times quicker than one copy of all three
        frame[..., channel] = canvas[..., channel]
    return frame


def _paint_view(renderer: RendererAgg, view: View, top: int) -> None:
    """The renderer counts pixels upwards, and so does `top`."""
    left, _, width, height = view.place
    pen = renderer.new_gc()
    pen.set_snap(False)
    pen.set_clip_rectangle(Bbox.from_bounds(left, top - height, width, height))
    into_frame = Affine2D.from_values(1, 0, 0, -1, left, top)
    path = Path([(0, 0)])  # refilled for each shape, which is quicker than making one
    for points, colour, line_width, to_pixels in view.shapes:
        path.vertices = (points * to_pixels[2:] + to_pixels[:2]).clip(-_FAR, _FAR)
        shade = _as_shares(colour)
        pen.set_linewidth(line_width)
        if line_width:
            pen.set_foreground(shade, isRGBA=True)
        renderer.draw_path(pen, path, into_frame, None if line_width else shade)
    # For images, Agg's clipping takes in one more row and column.
    pen.set_clip_rectangle(Bbox.from_bounds(left, top - height + 1, width - 1, height - 1))
    for x, y, text, colour, size, align in view.labels:
        image = _lettering(text, size, colour)
        if image.size:
            corner = left + round(x - align * image.shape[1]), top - round(y) - size
            renderer.draw_image(pen, *corner, image)


@cache
def _as_shares(colour: Colour) -> tuple[float, float, float, float]:
    red, green, blue, opacity = (*colour, 255)[:4]
    return red / 255, green / 255, blue / 255, opacity / 255


@lru_cache(maxsize=1024)
def _lettering(text: str, size: int, colour: Colour) -> Array:
    """A line of text, (2·size, width, 4), from the bottom up."""
    columns = b"".join([_glyph(letter, size) for letter in text])
    mask = np.frombuffer(columns, np.uint8).reshape(-1, 2 * size).T[::-1]
    image = np.full((*mask.shape, 4), (*colour[:3], 0), np.uint8)
    image[..., 3] = mask
    return image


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
    """Matplotlib's own typeface, which has Greek and Cyrillic."""
    file = f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)
