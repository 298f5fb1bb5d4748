"""Read a map of ROS's map_server: a YAML file and the image that it names.

In the modes `trinary` and `scale`, a pixel is free if its darkness, from 0 to 1, is below
`free_thresh`. With `negate: 1` its lightness counts instead, and colours are averaged. In the mode
`raw`, it is free if its value as a percentage is below `free_thresh`.

Three kinds of pixel that map_server reads as free stay occupied here:

- one that is partly see-through;
- a grey that is light enough only because `trinary` averages in its alpha;
- the grey 205, in an image with only the shades that map_saver writes. It means "unknown", but the
  `free_thresh: 0.25` that ROS 2 writes beside it would make it free.
"""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from hitl_gym.support.checks import Array, as_array, as_choice, as_positive
from hitl_gym.support.limits import MAX_MAP_CELLS, MAX_MAP_SIDE

_KEYS = ("image", "resolution", "origin")
_USUAL = {"negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.196, "mode": "trinary"}
_SAVED = (0, 205, 254, 255)  # the shades that map_saver writes, and white
_UNKNOWN = 205
_LONGEST = 100_000  # bytes of YAML


def read_ros_map(path: str | os.PathLike[str]) -> tuple[Array, float, Array]:
    """Which cells are not free, with the lowest row first; the resolution; and (x, y, yaw)."""
    path = Path(path).expanduser()
    try:
        given: dict[str, Any] = _USUAL | _read_yaml(path)
        resolution = as_positive(_number(given, "resolution"), "resolution")
        origin = as_array(given["origin"], "origin", (3,))
        free, occupied = _number(given, "free_thresh"), _number(given, "occupied_thresh")
        if not 0 <= free <= 1 or not 0 <= occupied <= 1:
            raise ValueError("free_thresh and occupied_thresh must lie from 0 to 1 (65% is 0.65)")
        mode = as_choice(str(given["mode"]).lower(), "mode", ("trinary", "scale", "raw"))
        negate = as_choice(str(given["negate"]).lower(), "negate", ("0", "1", "false", "true"))
        shade, alpha = _read_image(path.parent / Path(str(given["image"])).expanduser(), path)
        is_free = _free(shade, alpha, mode, negate in ("1", "true"), free, occupied)
        if not is_free.any():
            raise ValueError("no pixel is free; check negate, mode and free_thresh")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return ~is_free[::-1], resolution, origin


def check_size(shape: tuple[int, ...], what: str) -> None:
    if max(shape) > MAX_MAP_SIDE or math.prod(shape) > MAX_MAP_CELLS:
        raise ValueError(
            f"{what} has {shape[1]:,} × {shape[0]:,} cells, past the limit of {MAX_MAP_CELLS:,}, "
            f"or of {MAX_MAP_SIDE:,} a side; crop it, or use larger cells"
        )


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    fix = f"give the map's YAML file, which has the keys {', '.join(_KEYS)}"
    with path.open("rb") as file:
        text = file.read(_LONGEST + 1)
    try:
        # Every value stays text, so that no tag or date is acted on.
        given = yaml.load(text, yaml.BaseLoader) if len(text) <= _LONGEST else None
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"it is not YAML ({' '.join(str(error).split()):.200}); {fix}") from None
    if not isinstance(given, dict):
        raise ValueError(f"it does not describe a map; {fix}")
    for key in _KEYS:
        if not given.get(key):
            raise ValueError(f"it has no {key}; {fix}")
    for key in given.keys() & {*_KEYS, *_USUAL}:
        items = given[key] if key == "origin" and isinstance(given[key], list) else [given[key]]
        if not all(isinstance(item, str) for item in items):
            raise ValueError(f"{key} must be {'[x, y, yaw]' if key == 'origin' else 'one value'}")
    return given


def _number(given: dict[str, Any], key: str) -> float:
    try:
        return float(given[key])
    except ValueError:
        raise ValueError(f"{key} must be a number, with no unit; got {given[key]!r:.60}") from None


def _read_image(path: Path, named_in: Path) -> tuple[Array, Array | None]:
    """The mean of each pixel's colours, and its alpha if it has one, from 0 to 255."""
    from PIL import Image

    if not path.is_file():
        raise FileNotFoundError(
            f"{named_in} names the image {path}, which is missing; put it there, or correct "
            "`image`, which is a path from the YAML file's folder"
        )
    try:
        with Image.open(path) as image:
            check_size(image.size[::-1], f"the image {path}")
            if image.mode.startswith("I"):  # 16 bits
                return np.asarray(image) / 257, None
            if image.mode == "L" and not image.has_transparency_data:
                return np.asarray(image), None
            pixels, clear = np.asarray(image.convert("RGBA")), image.has_transparency_data
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read {path} as a PGM or PNG image: {error}") from None
    return pixels[..., :3].sum(axis=2, dtype=np.uint16) / 3, pixels[..., 3] if clear else None


def _free(
    shade: Array, alpha: Array | None, mode: str, negate: bool, free: float, occupied: float
) -> Array:
    def is_free(shade: Array) -> Array:
        chance = (shade if negate else 255 - shade) / 255
        return (chance < free) & (chance <= occupied)

    if mode == "raw":
        if negate:
            raise ValueError(
                "ROS 1 and ROS 2 read mode: raw with negate: 1 in opposite ways; save the image "
                "with 0 for free and 100 for occupied, and set negate: 0"
            )
        return (shade == 0) | (np.rint(shade) / 100 < free)
    found = is_free(shade)
    if alpha is not None:
        found &= alpha == 255
    if mode == "trinary":
        if alpha is not None:  # map_server averages it in, as a fourth colour
            found &= is_free((3 * shade + alpha) / 4)
        # ROS 2 saves unknown cells with a free_thresh of 0.25, by which they would read as free.
        if np.isin(shade, _SAVED).all():
            found &= shade != _UNKNOWN
    return found
