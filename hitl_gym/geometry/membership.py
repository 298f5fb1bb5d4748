"""Whether points lie in a zonotope: by its faces where they are few, or else by a program."""

import itertools
import math

import numpy as np

from hitl_gym.support.checks import Array

_MOST_FACES = 300  # past this, a program for each point is quicker than listing the faces
_ASCENTS = 8
_ROUNDING = 1e-10
_SLACK = 1e-7  # of the set's extent: a point on a face, or in a flat set, counts as inside


class Membership:
    """Membership of {Gξ : low ≤ ξ ≤ high}. The work is put off until the first question."""

    def __init__(self, generators: Array, low: Array, high: Array) -> None:
        self.generators, self.low, self.high = generators, low, high
        widths = np.where(np.isfinite(high - low), high - low, 0.0)
        self.extent = np.abs(generators) @ widths
        scale = np.where(self.extent > 0, self.extent, np.abs(generators).sum(axis=1))
        self.scale = np.where(scale > 0, scale, 1.0)
        self._faces: tuple[Array, Array, Array | None] | None = None

    def contains(self, points: Array, rounding: Array) -> Array:
        if self._faces is None:
            self._faces = self._find_faces()
        normals, offsets, span = self._faces
        offsets = offsets + np.abs(normals) @ (_SLACK * self.extent + rounding)
        blocks = np.array_split(points, 1 + len(points) * len(offsets) // 1_000_000)
        # A flat set's own normals are only as exact as the points are large.
        inside = np.concatenate(
            [(b @ normals.T - 1e-12 * np.abs(b) @ np.abs(normals.T) <= offsets).all(axis=1)
             for b in blocks]
        )  # fmt: skip
        if span is not None:
            inside[inside] = self._solvable(span, points[inside])
        return inside

    def _find_faces(self) -> tuple[Array, Array, Array | None]:
        """(H, h, None) of all faces; or some faces, and the map to the space left to test."""
        scaled = self.generators / self.scale[:, None]
        units = scaled / np.linalg.norm(scaled, axis=0)
        lines = np.isinf(self.low) & np.isinf(self.high)
        across = _split_space(units[:, lines])[1]
        span, flat = (part @ across for part in _split_space(across @ units[:, ~lines]))
        edges = np.unique((span @ units[:, ~lines]).T.round(13), axis=0)
        listed = math.comb(len(edges), max(len(span) - 1, 0)) <= _MOST_FACES
        normals = span
        if listed and len(span) > 1:
            normals = np.linalg.svd(edges[choices(len(edges), len(span) - 1)])[2][:, -1] @ span
        normals = np.vstack([normals, -normals, flat, -flat])
        slopes = normals @ scaled
        slopes[(np.abs(normals @ units) < _ROUNDING) & np.isinf(self.high - self.low)] = 0.0
        offsets = reach_of(slopes, self.low, self.high)
        finite = np.isfinite(offsets)
        return normals[finite] / self.scale, offsets[finite], None if listed else span / self.scale

    def _solvable(self, span: Array, points: Array) -> Array:
        """Whether some ξ within its bounds gives each point."""
        import daqp

        finite = np.isfinite(self.high - self.low)
        low, high = np.where(finite, self.low, 0.0), np.where(finite, self.high, 0.0)
        middle, half = (low + high) / 2, np.where(finite & (high > low), (high - low) / 2, 1.0)
        lower, upper = (self.low - middle) / half - _SLACK, (self.high - middle) / half + _SLACK
        matrix = span @ self.generators * half
        # Weighting by length spreads the least-norm ξ evenly, so that it settles most points.
        weights = np.linalg.norm(np.linalg.qr(matrix.T)[0], axis=1) + 1e-9
        whiten = np.linalg.inv(np.linalg.qr((matrix / np.sqrt(weights)).T)[1]).T
        matrix, targets = whiten @ matrix, (points - self.generators @ middle) @ (whiten @ span).T
        # Within this ball the least-norm ξ is sure to fit, whatever the number of generators.
        room = np.minimum(-lower, upper) * weights / (np.linalg.norm(matrix, axis=0) + 1e-100)
        inside = np.linalg.norm(targets, axis=1) <= room.min()
        pending, duals = np.flatnonzero(~inside), targets[~inside]
        # Ascent on the dual gives most points a witness, or a plane that separates them.
        for _ in range(_ASCENTS):
            slopes, wanted = duals @ matrix, targets[pending]
            guess = (slopes / weights).clip(lower + 0.1 * finite, upper - 0.1 * finite)
            missing = wanted - guess @ matrix.T
            exact = guess + missing @ matrix / weights
            inside[pending] = found = ((lower <= exact) & (exact <= upper)).all(axis=1)
            left = ~found & ((duals * wanted).sum(axis=1) <= reach_of(slopes, lower, upper))
            pending, duals = pending[left], (duals + 3 * missing)[left]
            if not len(pending):
                return inside
        lower, upper = lower.clip(-1e30), upper.clip(max=1e30)
        sense = np.repeat(np.array([0, 5], np.intc), [len(half), len(span)])  # 5 is an equality
        hessian, gradient = np.diag(weights), np.zeros(len(half))
        for i in pending:
            bounds = (np.append(bound, targets[i]) for bound in (upper, lower))
            inside[i] = daqp.solve(hessian, gradient, matrix, *bounds, sense.copy())[2] > 0
        return inside


def reach_of(slopes: Array, low: Array, high: Array) -> Array:
    """max sᵀξ over the box, for each row s."""
    return (slopes * np.where(slopes > 0, high, np.where(slopes < 0, low, 0.0))).sum(axis=-1)


def choices(count: int, size: int) -> Array:
    return np.array(list(itertools.combinations(range(count), size)))


def _split_space(columns: Array) -> tuple[Array, Array]:
    """Orthonormal rows that span the columns, and rows that span the rest."""
    padded = np.hstack([columns, np.zeros((len(columns), len(columns)))])
    vectors, sizes, _ = np.linalg.svd(padded, full_matrices=False)
    return vectors.T[sizes > _ROUNDING], vectors.T[sizes <= _ROUNDING]
