"""The least margin of a path in a safe set, convex or not."""

import math
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.geometry.safe_set import SafeSet, split
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import OPTIONS, inlined, kernel

# Columns of a table of terms. A face's last term holds its offset, and the others hold NaN.
_STATE, _WEIGHT, _OFFSET = range(3)
_PART: Any = OPTIONS | {"forceinline": True}
# Kernels hold code from this file without importing it, so it must count in their cached names.
_CALLS = zlib.crc32(Path(__file__).with_name("jit").joinpath("calls.py").read_bytes())


class Margin(NamedTuple):
    """A safe set as kernels take it: the least of h − Hx and of weight·margin(x) − inset.

    Its `parts` are the faces, and then each number of each member that is not convex.
    """

    terms: Array  # the entries of H that are not 0, face by face; a box's faces have one each
    address: Any = 0  # of the compiled margin(x) of the members that are not convex, or 0
    weight: float = 1.0
    inset: float = 0.0

    @classmethod
    def of(cls, safe_set: SafeSet, waits: bool = True) -> "Margin":
        """For a set from `as_safe_set`. Unless it `waits`, new code runs as Python."""
        faces, curved = split(safe_set)
        margin = cls.of_faces(faces, as_compared=True)
        if not curved:
            return margin
        from hitl_gym.plants.jit.margins import compile_margin

        return cls(margin.terms, compile_margin(curved, waits))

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
        """How many margins `lower_each_part` keeps apart."""
        faces = int(np.count_nonzero(~np.isnan(self.terms[:, _OFFSET])))
        return faces + (self.address.parts if self.address else 0)

    @property
    def curved(self) -> "Margin":
        """Without the faces."""
        return self._replace(terms=np.zeros((0, 3)))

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


def _lower_to_curved(margin: Margin, x: Array, least: Array, step: int, count: int) -> None:
    """In a kernel, `jit.calls.lower_margins`. A convex set's kernels are compiled without it."""


@overload(_lower_to_curved, strict=False, jit_options=_PART)
def _compile_lower_to_curved(margin: Any, x: Any, least: Any, step: Any, count: Any) -> Any:
    if margin.types[1].signed:
        return lambda margin, x, least, step, count: None
    from hitl_gym.plants.jit.calls import lower_margins

    return lower_margins


@inlined
def lower(least: float, margin: float) -> float:
    """The less of the two, where a margin of NaN is −∞."""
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
                    least[i] = lower(least[i], offset - scratch[i] - weight * x[i])
            else:
                for i in range(count):
                    least[i] = lower(least[i], offset - weight * x[i])
            begun = math.isnan(offset)


@inlined
def lower_to_margin(margin: Margin, path: Array, work: Array, least: Array, count: int) -> None:
    """Lower `least` (batch,) to the least margin over `path` (states along it, n, batch).

    NaN counts as −∞. `work` is scratch of the shape of `path[0]`, and both are contiguous.
    """
    if len(margin.terms):
        _lower_to_faces(margin.terms, path, work[0], least, count)
    if margin.address != 0:
        for k in range(len(path)):
            _lower_to_curved(margin, path[k], least, 0, count)


@kernel
def lower_each_part(margin: Margin, path: Array, work: Array, least: Array, count: int) -> None:
    """`lower_to_margin`, with a row of a contiguous `least` for each of the margin's `parts`."""
    terms, first, part = margin.terms, 0, 0
    for term in range(len(terms)):
        if not math.isnan(terms[term, _OFFSET]):
            _lower_to_faces(terms[first : term + 1], path, work[0], least[part], count)
            first, part = term + 1, part + 1
    if margin.address != 0:
        for k in range(len(path)):
            _lower_to_curved(margin, path[k], least[part], least.shape[1], count)


@inlined
def each_part(margin: Margin, x: Array, work: Array, out: Array, count: int) -> None:
    """Write the margins of the states `x` (n, batch) to `out` (parts, batch)."""
    for part in range(len(out)):
        for i in range(count):
            out[part, i] = math.inf
    lower_each_part(margin, x.reshape((1, *x.shape)), work, out, count)


@inlined
def mark_outside(margin: Margin, path: Array, work: Array, outside: Array) -> None:
    """Write 1 where a state of `path` is outside the set, and 0 elsewhere."""
    for i in range(len(outside)):
        outside[i] = 0.0
    lower_to_margin(margin, path, work, outside, len(outside))
    for i in range(len(outside)):
        outside[i] = 1.0 if outside[i] < 0.0 else 0.0
