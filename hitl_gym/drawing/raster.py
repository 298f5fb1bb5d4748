"""Polygons, lines and masks to pixels, each pixel coloured by the share of it that is covered.

An edge adds to `cells` how much it changes the cover from each pixel to the next one on its right.
A running sum along a row then gives the cover, and stretches where nothing changes are plain fills.
`rows` is (height, 3·width) of red, green and blue, and a `place` is (left, top, width, height).
"""

import math

import numpy as np

from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

HEADER = 10  # numbers before a shape's points: count, line width, colour (4), shift (2), scale (2)
_FAR = 1e4  # pixels; points beyond are pulled in, so that a runaway state stays drawable
_WHOLE = 2**18  # the cover of a whole pixel
_LEAP = 16  # empty cells that are passed at once
Place = tuple[int, int, int, int]
Paint = tuple[int, int, int]


@inlined
def _blend(row: Array, first: int, stop: int, colour: Paint, opacity: int) -> None:
    """Mix `colour` into the pixels from `first` up to `stop`. Full `opacity` is 256."""
    pixels = row[3 * first : 3 * stop]
    if opacity >= 256:
        for k in range(stop - first):
            pixels[3 * k], pixels[3 * k + 1], pixels[3 * k + 2] = colour
    elif opacity > 0:
        for k in range(stop - first):
            for c in range(3):
                mixed = pixels[3 * k + c] * (256 - opacity) + colour[c] * opacity + 128
                pixels[3 * k + c] = np.uint16(mixed) >> 8


@inlined
def _ramp_integral(t: float) -> float:
    """∫ clamp(s, 0, 1) ds up to t."""
    return 0.0 if t < 0.0 else 0.5 * t * t if t < 1.0 else t - 0.5


@kernel
def _add_edge(
    cells: Array, spans: Array, place: Place, x0: float, y0: float, x1: float, y1: float
) -> None:
    """`spans` keeps the first and the last cell that was touched in each row."""
    if y0 == y1:
        return
    sign, slope, last = _WHOLE if y1 > y0 else -_WHOLE, (x1 - x0) / (y1 - y0), place[2] - 1
    low, high = min(y0, y1), max(y0, y1)
    for y in range(max(math.floor(low), 0), min(math.ceil(high), place[3])):
        top, bottom = max(low, y), min(high, y + 1)
        a, b = x0 + slope * (top - y0), x0 + slope * (bottom - y0)
        left, run, before = min(a, b), max(abs(b - a), 1e-6), 0
        first = min(max(math.floor(left), 0), last)
        final = min(max(math.floor(left + run) + 1, 0), last)
        for x in range(first, final + 1):
            share = (_ramp_integral(x + 1 - left) - _ramp_integral(x + 1 - left - run)) / run
            cover = int(sign * (bottom - top) * share)
            cells[y, x] += cover - before
            before = cover
        spans[y, 0], spans[y, 1] = min(spans[y, 0], first), max(spans[y, 1], final)


@inlined
def _are_empty(cells: Array, first: int) -> bool:
    found = np.int32(0)
    for k in range(_LEAP):
        found = np.int32(found | cells[np.uint64(first + k)])
    return found == 0


@inlined
def _fill(row: Array, cells: Array, first: int, last: int, colour: Paint, opacity: float) -> None:
    """Paint one row's cover, and clear its cells."""
    cover, x = 0, first
    while x <= last:
        cover += cells[x]
        cells[x], stop = 0, x + 1
        while stop + _LEAP <= last and _are_empty(cells, stop):
            stop += _LEAP
        while stop <= last and cells[np.uint64(stop)] == 0:
            stop += 1
        _blend(row, x, stop, colour, int(min(abs(cover), _WHOLE) / _WHOLE * opacity + 0.5))
        x = stop


@inlined
def _pixel(shape: Array, k: int, axis: int) -> float:
    value = shape[6 + axis] + shape[8 + axis] * shape[HEADER + 2 * k + axis]
    return min(value, _FAR) if value > -_FAR else -_FAR  # NaN too


@kernel
def paint_shapes(
    rows: Array, place: Place, background: Paint, shapes: Array, cells: Array, spans: Array
) -> None:
    """Fill `place`, then paint each of `shapes` on it. `cells` is zeros, and is left so."""
    left, top, width, height = place
    for y in range(height):
        _blend(rows[top + y], left, left + width, background, 256)
        spans[y, 0], spans[y, 1] = width, -1
    while len(shapes):
        count, half = int(shapes[0]), shapes[1] / 2
        x0, y0, low, high = _pixel(shapes, count - 1, 0), _pixel(shapes, count - 1, 1), _FAR, -_FAR
        for k in range(count):
            x1, y1 = _pixel(shapes, k, 0), _pixel(shapes, k, 1)
            length = math.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2)
            if half == 0.0:
                _add_edge(cells, spans, place, x0, y0, x1, y1)
            elif k > 0 and length > 0.0:
                dx, dy = half * (y1 - y0) / length, half * (x0 - x1) / length
                xs, ys = (x0 + dx, x1 + dx, x1 - dx, x0 - dx), (y0 + dy, y1 + dy, y1 - dy, y0 - dy)
                for c in range(4):
                    _add_edge(cells, spans, place, xs[c], ys[c], xs[(c + 1) % 4], ys[(c + 1) % 4])
            x0, y0, low, high = x1, y1, min(low, y1 - half), max(high, y1 + half)
        colour, opacity = (int(shapes[2]), int(shapes[3]), int(shapes[4])), shapes[5] * 256 / 255
        for y in range(max(int(low) - 1, 0), min(int(high) + 2, height)):
            _fill(rows[top + y, 3 * left :], cells[y], spans[y, 0], spans[y, 1], colour, opacity)
            spans[y, 0], spans[y, 1] = width, -1
        shapes = shapes[HEADER + 2 * count :]


@kernel
def paint_mask(rows: Array, place: Place, mask: Array, x: int, y: int, colour: Paint) -> None:
    """Paint through a mask (width, height) of 0 to 255 whose corner is at (x, y) of `place`."""
    left, top, width, height = place
    for i in range(max(x, 0), min(x + mask.shape[0], width)):
        for j in range(max(y, 0), min(y + mask.shape[1], height)):
            shade = np.int64(mask[i - x, j - y])
            if shade > 0:
                _blend(rows[top + j], left + i, left + i + 1, colour, shade + (shade >> 7))
