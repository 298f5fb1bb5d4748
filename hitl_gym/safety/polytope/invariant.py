"""Robust control invariant polytopes of a linear plant."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hitl_gym.geometry.halfspaces import (
    LARGEST_HULL,
    Faces,
    cut_down,
    deepest_point,
    implies,
    needed_faces,
    reduced,
    stacked,
    swept,
)
from hitl_gym.safety.polytope.admissible import feedback_invariant_set
from hitl_gym.safety.polytope.system import INFLATION, MARGIN, LinearSystem
from hitl_gym.support.checks import Array

_COARSE = 0.01  # in place of `INFLATION`
_MOST_REFINED = 500  # faces; past this, a set is not worth its time


class _TooManyFacesError(Exception):
    pass


class NoInvariantSet(Exception):
    """None was found. It is `proven` if there is none."""

    def __init__(self, proven: bool) -> None:
        self.proven = proven


class InvariantSet(NamedTuple):
    faces: Faces
    # Whether the plant may stray from the set by one step of unseen inputs, as it leaves room for.
    delayed_disturbance: bool = False
    largest: bool = False


def invariant_polytope(system: LinearSystem, may_delay: bool) -> InvariantSet:
    """A safe polytope in which the machine can keep the plant, whatever others do.

    It is the largest such set, to 0.1% of the inputs' reach, if that has few enough faces.
    Otherwise it is the largest within walls, where the safe set is open, or else what the best
    linear feedback holds and the states that are a few steps from there.
    """
    from scipy.spatial import QhullError

    giving_up = (_TooManyFacesError, QhullError)
    with contextlib.suppress(*giving_up):
        if (faces := _largest_within(system, system.safe)) is None:
            raise NoInvariantSet(proven=True)
        return InvariantSet(faces, largest=True)
    for walls in _walls(system):
        with contextlib.suppress(*giving_up):
            if (faces := _largest_within(system, stacked(system.safe, walls))) is not None:
                return InvariantSet(faces)
    if (best := feedback_invariant_set(system, may_delay)) is None:
        raise NoInvariantSet(proven=False)
    held, faces = best
    # The safe predecessors of an invariant set are a larger invariant set.
    *_, faces = faces, *approaches(held, faces, 20)
    return InvariantSet(faces, delayed_disturbance=held is not system)


def approaches(system: LinearSystem, faces: Faces, count: int) -> Iterator[Faces]:
    """The safe states that are 1 to `count` steps from a set, while their faces are few."""
    from scipy.spatial import QhullError

    with contextlib.suppress(_TooManyFacesError, QhullError):
        found = _reduced_if_small(faces, None) if len(faces[1]) <= _MOST_REFINED else None
        for _ in range(count):
            before = found and predecessors(system, *found, 2 * MARGIN)
            found = found and before and _reduced_if_small(stacked(system.safe, before), found[1])
            if not found:
                return
            yield found[0]


def predecessors(system: LinearSystem, faces: Faces, inside: Array, margin: float) -> Faces | None:
    """Pre(C): the states from which some machine input puts the next state in C, for certain.

    It is ∀seen ∃machine ∀unseen. None if there are none.
    """
    (H, h), during, (n, m) = faces, system.during, system.machine.shape
    h = (
        h
        - H @ system.offset
        - np.abs(H @ system.unseen).sum(axis=1)
        - margin * system.input_reach(H)
    )
    room = during.room - margin * np.abs(np.hstack([during.seen, during.machine])).sum(axis=1)
    motion = np.hstack([system.A, system.seen, system.machine])
    # These faces bound (z, a, v), and lose one input of the machine's at a time.
    H, h = stacked((H @ motion, h), (np.hstack(during[:3]), room))
    # Where the next state would be `inside`, if there is such a point near by.
    point = np.pad(inside, (0, motion.shape[1] - n))
    point += np.linalg.lstsq(motion, inside - system.offset - motion @ point, 1e-3)[0]
    for column in reversed(range(m)):
        if (found := _reduced_if_quick((H, h), point, n)) is None:
            return None
        last = np.eye(H.shape[1])[-1]
        H, h = swept(found[0], last, system.low[column], system.high[column], found[1])
        H, point = H[:, :-1], found[1][:-1]
    found = _reduced_if_quick((H[:, :n], h - np.abs(H[:, n:]).sum(axis=1)), inside, n)
    return found and found[0]


def _reduced_if_quick(faces: Faces, guess: Array | None, states: int) -> tuple[Faces, Array] | None:
    """`states` counts the coordinates that are no inputs."""
    quick = states <= 4 and np.linalg.matrix_rank(faces[0]) <= LARGEST_HULL
    if len(faces[1]) > (20_000 if quick else 120):
        raise _TooManyFacesError
    return reduced(faces, guess)


def _reduced_if_small(faces: Faces, guess: Array | None) -> tuple[Faces, Array] | None:
    found = _reduced_if_quick(faces, guess, faces[0].shape[1])
    if found is not None and len(found[0][1]) > _MOST_REFINED:
        raise _TooManyFacesError
    return found


def _is_invariant(system: LinearSystem, faces: Faces, inside: Array, margin: float) -> bool:
    before = predecessors(system, faces, inside, margin)
    if before is None or (before[0] @ inside > before[1]).any():
        return False
    both = stacked(faces, (before[0], before[1] + 1e-10))
    return bool((needed_faces(both, inside) < len(faces[1])).all())


def _largest_within(system: LinearSystem, within: Faces) -> Faces | None:
    """First at the samples, and then between them, where a coarser search needs fewer faces."""
    faces = _largest(system.at_samples(), within)
    if faces is None or not len(system.during.room):
        return faces
    with contextlib.suppress(_TooManyFacesError):
        return _largest(system, faces)
    if (faces := _largest(system, faces, coarse=True)) is None:
        raise _TooManyFacesError  # a coarse search proves nothing by failing
    return faces


def _largest(system: LinearSystem, within: Faces, coarse: bool = False) -> Faces | None:
    """Iterate C ← C ∩ Pre(C). Aiming a little further in than needed makes that end.

    A `coarse` search aims further in, and adds only the faces that it cannot do without.
    """
    found = reduced(within, np.zeros(len(system.A)))
    # A machine exactly as strong as the human holds an integrator, with nothing to spare.
    if found is not None and system.is_stable and _is_invariant(system, *found, 0.0):
        return found[0]
    for sweep in range(3 if len(system.A) > 4 else 33 if coarse else _MOST_REFINED):
        if found is None:
            return None
        faces, inside = found
        if (sweep < 8 or sweep % 8 == 0) and _is_invariant(system, faces, inside, 2 * MARGIN):
            return faces
        before = predecessors(system, faces, inside, _COARSE if coarse else INFLATION)
        cut = before and stacked(faces, before)
        if before and coarse and (deep := deepest_point(stacked(faces, before))) is not None:
            needed = predecessors(system, faces, inside, 4 * MARGIN)
            cut = needed and cut_down(faces, before, needed, deep)
        found = cut and _reduced_if_small(cut, inside)
    raise _TooManyFacesError


def _walls(system: LinearSystem) -> Iterator[Faces]:
    """Bounds that the machine can hold on states that the safe set leaves open, widest first.

    Each higher speed needs one more face to stop from, so with no top speed there is no end.
    """
    n = len(system.A)
    sides = np.vstack([np.eye(n), -np.eye(n)])
    open_sides = sides[[not implies(system.safe, side, 8.0) for side in sides]]
    ahead = system.safe[0] @ np.linalg.matrix_power(system.A, n)
    towards_a_face = open_sides[(ahead @ open_sides.T > 0).any(axis=0)]
    for distance in (0.5, 0.125):
        height = np.array([distance])
        held = [
            normal
            for normal in towards_a_face
            if _is_invariant(system.at_samples(), (normal[None], height), 0 * normal, 2 * MARGIN)
        ]
        if held:
            yield np.array(held), np.full(len(held), distance)
