"""The least margin of a path in a safe set, convex or not."""

import math
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.integrator import PlantModel, rate
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined, kernel

# Columns of a table of terms. A face's last term holds its offset, and the others hold NaN.
_STATE, _WEIGHT, _OFFSET = range(3)


class Margin(NamedTuple):
    """A safe set as kernels take it: the least of h − Hx and of weight·margin(x) − inset."""

    terms: Array  # the entries of H that are not 0, face by face; a box's faces have one each
    address: Any = 0  # of a compiled margin(x), or 0
    weight: float = 1.0
    inset: float = 0.0

    @classmethod
    def of(cls, safe_set: SafeSet) -> "Margin":
        """For a set from `as_safe_set`."""
        if safe_set.convex:
            return cls.of_faces(safe_set.halfspaces(), as_compared=True)
        from hitl_gym.plants.jit.margins import compile_margin

        return cls(np.zeros((0, 3)), compile_margin(safe_set))

    @classmethod
    def of_faces(cls, faces: Faces, inset: float = 0.0, as_compared: bool = False) -> "Margin":
        """h − Hx − inset. `as_compared` rounds Hx first, so that its sign is that of Hx ≤ h."""
        H, h = faces
        # A last term of weight 0 has the sum rounded before it is taken from h, and gives a face
        # with no entry somewhere to refuse every state.
        exact = (np.count_nonzero(H, axis=1) == 1) & (np.abs(H).sum(axis=1) == 1)
        closing = np.where(H.any(axis=1), as_compared & ~exact, h < 0)
        face, column = np.nonzero(np.column_stack([H != 0, closing]))
        last, weights = np.diff(face, append=-1) != 0, np.pad(H, ((0, 0), (0, 1)))[face, column]
        offsets = np.where(last, h[face] - inset, np.nan)
        return cls(np.column_stack([column % H.shape[1], weights, offsets]))

    @property
    def parts(self) -> int:
        """How many margins `lower_each_part` keeps apart: each face's, and then margin(x)."""
        return int(np.count_nonzero(~np.isnan(self.terms[:, _OFFSET]))) + bool(self.address)

    def within(self, faces: Faces, inset: float = 0.0) -> "Margin":
        """The intersection with more faces."""
        return self._replace(terms=np.vstack([self.terms, self.of_faces(faces, inset).terms]))

    def along(self, paths: Array) -> Array:
        """The least margin of each of the paths (states along it, n, paths)."""
        paths, least = np.array(paths, float, order="C"), np.full(paths.shape[2], np.inf)
        lower_to_margin(self, paths, np.empty(paths.shape[1:]), least, len(least))
        return least

    def at(self, states: Array) -> Array:
        """The margin of each of the states (k, n)."""
        return self.along(states.T[None])

    def each_at(self, states: Array) -> Array:
        """The margin in each part, (parts, k), of the states (k, n)."""
        path, least = states.T[None].copy(), np.full((self.parts, len(states)), np.inf)
        lower_each_part(self, path, np.empty(path.shape[1:]), least, len(states))
        return least


@inlined
def _lower(least: float, margin: float) -> float:
    return -math.inf if math.isnan(margin) else min(margin, least)


@kernel
def _lower_to_faces(terms: Array, path: Array, scratch: Array, least: Array, count: int) -> None:
    """Lower `least` to the least h − Hx over `path` (substeps, n, batch)."""
    begun = False
    for substep in range(len(path)):
        for term in range(len(terms)):
            x, weight = path[substep, int(terms[term, _STATE])], terms[term, _WEIGHT]
            offset = terms[term, _OFFSET]
            if math.isnan(offset):
                for i in range(count):
                    scratch[i] = weight * x[i] + (scratch[i] if begun else 0.0)
            elif begun:
                for i in range(count):
                    least[i] = _lower(least[i], offset - scratch[i] - weight * x[i])
            else:
                for i in range(count):
                    least[i] = _lower(least[i], offset - weight * x[i])
            begun = math.isnan(offset)


@inlined
def lower_to_margin(margin: Margin, path: Array, work: Array, least: Array, count: int) -> None:
    """Lower `least` (batch,) to the least margin over `path` (states along it, n, batch).

    NaN counts as −∞. `work` is scratch of the shape of `path[0]`, and both are contiguous.
    """
    row = work[0]
    _lower_to_faces(margin.terms, path, row, least, count)
    if margin.address != 0:
        function = PlantModel(margin.terms, margin.address, row, 0.0, row, row)
        for k in range(len(path)):
            x = path[k]
            rate(function, x, x, x, x, work, count)
            for i in range(count):
                least[i] = _lower(least[i], margin.weight * row[i] - margin.inset)


@kernel
def lower_each_part(margin: Margin, path: Array, work: Array, least: Array, count: int) -> None:
    """`lower_to_margin`, with a row of `least` for each of the margin's `parts`."""
    terms, first, part = margin.terms, 0, 0
    for term in range(len(terms)):
        if not math.isnan(terms[term, _OFFSET]):
            _lower_to_faces(terms[first : term + 1], path, work[0], least[part], count)
            first, part = term + 1, part + 1
    if margin.address != 0:
        alone = Margin(terms[:0], margin.address, margin.weight, margin.inset)
        lower_to_margin(alone, path, work, least[part], count)


@inlined
def mark_outside(margin: Margin, path: Array, work: Array, outside: Array) -> None:
    """Write 1 where a state of `path` is outside the set, and 0 elsewhere."""
    for i in range(len(outside)):
        outside[i] = 0.0
    lower_to_margin(margin, path, work, outside, len(outside))
    for i in range(len(outside)):
        outside[i] = 1.0 if outside[i] < 0.0 else 0.0
