"""The places where a round robot touches no occupied cell of a map."""

import math
import os
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.base import NamedSet
from hitl_gym.geometry.box import Box
from hitl_gym.geometry.distance_field import DistanceField, roomiest_cell, signed_distance
from hitl_gym.geometry.ros_map import check_size, read_ros_map
from hitl_gym.support.checks import Array, as_array, as_positive, by_name
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import inlined, kernel
from hitl_gym.support.labels import Names


class Placement(NamedTuple):
    """Where a distance field lies: its first node, its turn, and the lengths in a plant's units."""

    x: float
    y: float
    cos: float  # of the yaw, in cells for each unit of length
    sin: float
    resolution: float
    radius: float


class OccupancyMap(NamedSet, Immutable):
    """The states at which a disc of `radius` touches no occupied cell, and is on the map.

    `occupied[row, column]` is true where there is an obstacle, or nothing is known. Columns run
    along x and rows along y, so row 0 is the lowest. Cells are `resolution` wide. `origin` is the
    outer corner of cell [0, 0], as (x, y) or (x, y, yaw). `states` are the names, or the numbers,
    of the plant's two states that place the disc's centre.

    The margin is the distance from the disc to the nearest occupied square. It is continuous, never
    too large, and too small by less than a cell. Inside an obstacle it is minus the depth.
    """

    strict, parts = True, 1

    def __init__(
        self,
        occupied: ArrayLike,
        resolution: float,
        origin: ArrayLike = (0.0, 0.0),
        states: Sequence[str | int] = ("x", "y"),
        radius: float = 0.0,
    ) -> None:
        self.occupied = _as_occupied(occupied)
        self.resolution = as_positive(resolution, "resolution")
        self.radius = as_positive(radius, "radius", or_zero=True)
        corner = as_array(origin, "origin", (None,))
        if len(corner) not in (2, 3):
            raise ValueError(f"origin must be (x, y) or (x, y, yaw); got {corner.tolist()}")
        self.origin = (*corner.tolist(), 0.0)[:3]
        self.states = _as_states(states)
        if self.resolution >= 2 and 0 < self.radius < self.resolution / 4:
            raise ValueError(
                f"a cell is {self.resolution:g} wide and the radius is only {self.radius:g}, so "
                "the resolution seems to be in cm or mm; give both in the plant's units (5 cm is "
                "0.05 m). If cells are that large, split them with numpy.kron, or give radius=0"
            )
        self._measure()

    @classmethod
    def from_ros(
        cls,
        path: str | os.PathLike[str],
        states: Sequence[str | int] = ("x", "y"),
        radius: float = 0.0,
    ) -> "OccupancyMap":
        """The map in a YAML file of ROS's map_server. Every cell that is not free is occupied."""
        return cls(*read_ros_map(path), states, radius)

    def _measure(self) -> None:
        """Make the distance field, of just the part that has free cells."""
        rows, columns = (np.flatnonzero(~self.occupied.all(axis=axis)) for axis in (1, 0))
        part = self.occupied[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        self._field = DistanceField.of(np.pad(part, 1, constant_values=True))
        cos, sin, cell = math.cos(self.origin[2]), math.sin(self.origin[2]), self.resolution
        axes = cell * np.array([[cos, sin], [-sin, cos]])
        first = self.origin[:2] + np.array([columns[0] - 1, rows[0] - 1]) @ axes
        x, y = first.tolist()
        self._placement = Placement(x, y, cos / cell, sin / cell, cell, self.radius)
        corners = first + (1 + np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * part.shape[::-1]) @ axes
        self._extent = Box(corners.min(axis=0), corners.max(axis=0))
        room, *centre = roomiest_cell(self._field)
        self._roomiest = first + np.array(centre) @ axes
        if self.radius > (room + math.sqrt(0.5)) * cell:
            raise ValueError(
                f"a disc of radius {self.radius:g} fits nowhere on the map, whose largest room "
                f"holds one of about {room * cell:.3g}; give the radius and the resolution "
                f"({cell:g}) in the plant's units, and mark obstacles as True"
            )

    @property
    def tables(self) -> tuple[Placement, DistanceField]:
        """The first two arguments of `clearance`."""
        return self._placement, self._field

    @property
    def columns(self) -> tuple[int, ...]:
        """Where the two `states` are in a state."""
        names = self._names or self.states
        return tuple(k if isinstance(k, int) else names.index(k) for k in self.states)

    def over(self, names: Names, what: str) -> "OccupancyMap":
        if tuple(names) == self._names:
            return self
        if not set(self.states) <= {*names, *range(len(names))}:
            raise ValueError(
                f"{what} is a map of the states {list(self.states)}, but the states are "
                f"{list(names)}; give the map states=, with the two that are the position"
            )
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), _names=tuple(names))
        return bound

    def margin(self, x: ArrayLike) -> Any:
        """The clearance at each of the states (..., n): a number for one state."""
        points = self._positions(x)
        out = np.empty(points.shape[:-1])
        _clearances(*self.tables, points.reshape(-1, 2), out.reshape(-1))
        return out if out.ndim else float(out)

    def _positions(self, x: Any) -> Array:
        """The two `states` of each state. Until a plant orders them, they must come by name."""
        named = self._names or tuple(k for k in self.states if isinstance(k, str))
        points = np.atleast_1d(as_array(by_name(x, named, "x") if named else x, "x", finite=None))
        if points.shape[-1] != len(named) if named else points.shape[-1] <= max(self.columns):
            raise ValueError(
                f"x has {points.shape[-1]} coordinates, and this map takes "
                f"{list(named or self.states)}; give those, or ask env.unwrapped.safe_set, which "
                "knows the order of the plant's states"
            )
        return points.take(self.columns, axis=-1)

    def contains(self, x: ArrayLike) -> Any:
        return self.margin(x) >= 0

    def fault_at(self, x: Array) -> str | None:
        if (margin := self.margin(x)) >= 0:
            return None
        position, (low, high) = self._positions(x), (self._extent.low, self._extent.high)
        if not self._extent.contains(position):
            fault = (
                f"is off the map, whose free cells lie from {_text(low)} to {_text(high)}; check "
                "that the origin and the resolution are in the plant's units"
            )
        elif margin + self.radius < 0:
            fault = "is inside an obstacle or an unknown cell; check that row 0 is the lowest y"
        else:
            fault = f"is {margin + self.radius:.3g} from an obstacle, less than the radius"
        return f"{_text(position)} {fault}. Move it, to {_text(self._roomiest)} for the most room"

    def bounding_box(self) -> Box:
        size = len(self._names) if self._names else max(self.columns) + 1
        low, high = np.outer([-np.inf, np.inf], np.ones(size))
        low[list(self.columns)], high[list(self.columns)] = self._extent.low, self._extent.high
        return Box(low, high).over(self._names, "the box") if self._names else Box(low, high)

    def __getstate__(self) -> dict[str, Any]:
        """Without the distance field, which is twelve times the size of the map."""
        return {k: v for k, v in vars(self).items() if k == "_names" or not k.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._measure()

    def __deepcopy__(self, memo: dict[int, Any]) -> "OccupancyMap":
        return self

    def __repr__(self) -> str:
        rows, columns = self.occupied.shape
        cells = f"{columns} × {rows} cells of {self.resolution:g}"
        return f"OccupancyMap({cells}, radius {self.radius:g})"


@inlined
def clearance(at: Placement, field: DistanceField, x: float, y: float) -> float:
    """The margin of a map at one position."""
    x, y = x - at.x, y - at.y
    cells = signed_distance(field, at.cos * x + at.sin * y, at.cos * y - at.sin * x)
    return cells * at.resolution - at.radius


@kernel
def _clearances(at: Placement, field: DistanceField, points: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = clearance(at, field, points[i, 0], points[i, 1])


def _as_occupied(occupied: Any) -> Array:
    try:
        cells = np.asarray(occupied)
    except ValueError:  # rows of unequal length
        cells = np.zeros(0)
    if cells.ndim != 2 or not cells.size or cells.dtype.kind not in "biuf":
        raise ValueError(
            "occupied must be a table of True and False, occupied[y, x]; got "
            f"{f'shape {cells.shape}' if cells.ndim > 2 else f'{occupied!r:.60}'}. For a map in "
            "files, use OccupancyMap.from_ros"
        )
    check_size(cells.shape, "the map")
    marked = np.ascontiguousarray(cells != 0) | np.ma.getmaskarray(occupied)
    if (other := cells[(cells != 0) & (cells != 1)]).size:
        low, high = np.fmin.reduce(other), np.fmax.reduce(other)
        kind, fix = "probabilities", "~(p < 0.2), so that unknown cells are occupied"
        if high > 100:
            kind, fix = "an image", "image[::-1] < 250, since white is free and its top comes first"
        elif high > 1 or low < 0:
            kind, fix = "a ROS grid", "grid != 0, since −1 is unknown"
        raise ValueError(
            f"occupied must hold only True and False, but it has {other[0]:g}, as in {kind}; "
            f"give {fix}"
        )
    if marked.all():
        raise ValueError("the map has no free cell; mark obstacles as True, and the floor as False")
    return marked


def _as_states(states: Any) -> tuple[Any, ...]:
    pair = tuple(states) if np.ndim(states) == 1 else ()
    if len(pair) == 2 and pair[0] != pair[1]:
        if all(isinstance(k, str) for k in pair):
            return tuple(map(str, pair))
        if all(isinstance(k, Integral) and int(k) >= 0 for k in pair):
            return tuple(map(int, pair))
    raise ValueError(f"states must be two names or two numbers, such as ['x', 'y']; got {states!r}")


def _text(point: Array) -> str:
    return f"({point[0]:.6g}, {point[1]:.6g})"
