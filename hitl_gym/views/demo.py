"""A person being helped: a wheelchair driver with tremor, alone and behind the safety filter."""

import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from hitl_gym.envs.scenarios import wheelchair as flat
from hitl_gym.evaluation.record import record
from hitl_gym.logs.trials import Logs
from hitl_gym.support.files import PathLike, check_outputs, replacing
from hitl_gym.wrappers.safety_filter import SafetyFilter

_PICTURE, _DRIVES = "demo picture", 100
_LINE = "{name:24}{arrived:>8}{collided:>10}{changed:>18.0%}"


def run_demo(folder: PathLike, seed: int = 0) -> tuple[dict[str, Any], str]:
    """Write `wheelchair.png` to `folder`. Returns the counts, and them as text."""
    picture = Path(folder, "wheelchair.png")
    check_outputs((picture, _PICTURE))
    print("driving alone ...", file=sys.stderr)
    envs = gymnasium.make_vec("hitl/Wheelchair-v0", _DRIVES)
    first = seed * _DRIVES  # so that two seeds share no drive
    drives = {"alone": record(envs, _DRIVES, seed=first)}
    print("building the safety filter, and driving again ...", file=sys.stderr)
    drives["with the safety filter"] = record(SafetyFilter(envs), _DRIVES, seed=first)
    rows = [{"name": name, **_counts(logs)} for name, logs in drives.items()]

    figure = Figure((10, 3.4), layout="constrained")
    for axes, row, logs in zip(figure.subplots(1, 2), rows, drives.values(), strict=True):
        _draw_flat(axes)
        _draw_drives(axes, logs)
        axes.set_title("{name}: {arrived} arrive, {collided} collide".format_map(row).capitalize())
    with replacing(picture, _PICTURE) as scratch:
        figure.savefig(scratch, dpi=120)
    lines = [
        f"A simulated driver with tremor takes a wheelchair through a flat {_DRIVES} times.",
        "The filter knows the chair and the obstacles, but not where the driver is going.\n",
        f"{'':24} arrived  collided  commands changed",
        *map(_LINE.format_map, rows),
        f"\nPicture: {picture}",
    ]
    return {"episodes": _DRIVES, "results": rows, "picture": picture}, "\n".join(lines)


def _counts(logs: Logs) -> dict[str, Any]:
    """An arrival or a collision ends its episode, so their steps count episodes."""
    return {
        "arrived": int(logs.context["success"].sum()),
        "collided": int(logs.context["cost"].sum()),
        "changed": logs.machine_inputs.any(axis=1).mean(),
    }


def _draw_flat(axes: Axes) -> None:
    for colour, blocks in (("dimgrey", flat.WALLS), ("wheat", flat.FURNITURE.values())):
        for left, bottom, right, top in blocks:
            axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, color=colour))
    for place in flat.DESTINATIONS.values():
        axes.add_patch(Circle(place, flat.ARRIVED, color="tab:green", alpha=0.3))
    axes.set(xlim=(0, flat.SIZE[0]), ylim=(0, flat.SIZE[1]), xticks=[], yticks=[], aspect="equal")


def _draw_drives(axes: Axes, logs: Logs) -> None:
    for path in np.split(logs.states[:, :2], logs.bounds[1:-1]):
        axes.plot(*path.T, "tab:blue", linewidth=0.6, alpha=0.5)
    axes.plot(*logs.states[logs.context["cost"] > 0, :2].T, "x", color="tab:red")
