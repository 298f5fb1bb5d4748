"""The least margin of a path in a safe set, convex or not."""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.geometry.margin import lower_to_depth, terms_of
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.integrator import PlantModel, rate
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined

_COMPILED: WeakKeyDictionary[SafeSet, Any] = WeakKeyDictionary()


class Margin(NamedTuple):
    """A safe set as kernels take it: the least of h − Hx and of weight·margin(x) − inset.

    Its type is the same for every set, so kernels are cached.
    """

    terms: Array  # of the faces
    address: Any = 0  # of a compiled margin(x), or 0
    weight: float = 1.0
    inset: float = 0.0

    @classmethod
    def of(cls, safe_set: SafeSet) -> "Margin":
        """For a set from `as_safe_set`. One that is not convex is compiled on the first call."""
        if safe_set.convex:
            return cls.of_faces(safe_set.halfspaces())
        if safe_set not in _COMPILED:
            from hitl_gym.plants.jit.margins import compile_margin

            _COMPILED[safe_set] = compile_margin(safe_set)
        return cls(np.zeros((0, 3)), _COMPILED[safe_set])

    @classmethod
    def of_faces(cls, faces: Faces, inset: float = 0.0) -> "Margin":
        """h − Hx − inset."""
        return cls(terms_of(faces, inset))

    def within(self, faces: Faces, inset: float = 0.0) -> "Margin":
        """The intersection with more faces."""
        return self._replace(terms=np.vstack([self.terms, terms_of(faces, inset)]))

    def along(self, paths: Array) -> Array:
        """The least margin of each of the paths (states along it, n, paths)."""
        paths, least = np.array(paths, float, order="C"), np.full(paths.shape[2], np.inf)
        lower_to_margin(self, paths, np.empty(paths.shape[1:]), least, len(least))
        return least

    def at(self, states: Array) -> Array:
        """The margin of each of the states (k, n)."""
        return self.along(states.T[None])


@inlined
def lower_to_margin(margin: Margin, path: Array, work: Array, least: Array, count: int) -> None:
    """Lower `least` (batch,) to the least margin over `path` (states along it, n, batch).

    NaN counts as −∞. `work` is scratch of the shape of `path[0]`, and both are contiguous.
    """
    row = work[0]
    lower_to_depth(margin.terms, path, row, least, count)
    if margin.address != 0:
        function = PlantModel(margin.terms, margin.address, row, 0.0, row, row)
        for k in range(len(path)):
            x = path[k]
            rate(function, x, x, x, x, work, count)
            for i in range(count):
                value = margin.weight * row[i] - margin.inset
                least[i] = -math.inf if math.isnan(value) else min(value, least[i])
