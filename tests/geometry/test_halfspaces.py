import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import HalfspaceIntersection

import hitl_gym as hg
from hitl_gym.geometry.halfspaces import implies, reduced, redundant, support, swept


def random_faces(rng, n, count):
    box = hg.Box(-2 * np.ones(n), 2 * np.ones(n)).halfspaces()
    H, h = rng.normal(size=(count, n)), rng.uniform(1, 3, count)
    return np.vstack([H, box[0]]), np.concatenate([h, box[1]])


@pytest.mark.parametrize("n", [1, 2, 4, 7])
def test_reducing_keeps_the_set_and_only_faces_that_shape_it(n, rng):
    faces = random_faces(rng, n, 14)
    (H, h), inside = reduced(faces)
    assert (H @ inside < h).all()
    assert all(support((H, h), row) <= top + 1e-7 for row, top in zip(*faces, strict=True))
    for j in range(len(h)):
        assert support((np.delete(H, j, 0), np.delete(h, j)), H[j]) > h[j]


def test_an_unbounded_strip_reduces_to_its_two_sides():
    H = np.array([[1.0, 1, 0], [2, 2, 0], [-1, -1, 0]])
    (_, h), _ = reduced((H, np.array([1.0, 4, 1])))
    assert h == pytest.approx([0.5**0.5] * 2)
    assert support((H, np.ones(3)), np.array([0, 0, 1.0])) == np.inf


def test_an_empty_set_reduces_to_nothing():
    faces = np.array([[1.0], [-1.0]]), np.array([-1.0, 0.0])
    assert reduced(faces) is None
    assert support(faces, np.ones(1)) == -np.inf


@given(st.integers(0, 1000), st.integers(2, 4), st.booleans())
def test_sweeping_adds_the_supports_of_the_set_and_the_segment(seed, n, guessed):
    rng = np.random.default_rng(seed)
    faces, direction, probe = random_faces(rng, n, 30), rng.normal(size=n), rng.normal(size=n)
    wider = swept(faces, direction, -0.3, 0.8, np.full(n, 0.0 if guessed else 99.0))
    along = probe @ direction
    expected = support(faces, probe) + max(0.3 * along, -0.8 * along)
    assert support(wider, probe) == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 1000), st.integers(2, 4))
def test_a_polytopes_box_is_that_of_its_vertices_in_any_units(seed, n):
    rng = np.random.default_rng(seed)
    (H, h), units = random_faces(rng, n, 8), 10.0 ** rng.integers(-6, 7, n)
    corners = HalfspaceIntersection(np.column_stack([H, -h]), np.zeros(n)).intersections
    shift, weights = rng.uniform(-9, 9, n), 10.0 ** rng.integers(-10, 11, len(h))
    box = hg.Polytope(H * weights[:, None] / units, (h + H @ shift) * weights).bounding_box()
    assert box.low / units == pytest.approx(corners.min(axis=0) + shift)
    assert box.high / units == pytest.approx(corners.max(axis=0) + shift)


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(1e-9, 1e3))
def test_daqp_and_highs_agree_on_what_faces_imply(seed, n, length):
    rng = np.random.default_rng(seed)
    (H, h), normal = random_faces(rng, n, 20), rng.normal(size=n)
    faces, top = (
        (np.asfortranarray(length * H), np.repeat(length * h, 2)[::2]),
        support((H, h), normal),
    )
    assert implies(faces, normal, 1.0001 * top)
    assert not implies(faces, normal, 0.9999 * top)
    needed = ~redundant(faces)
    assert support((H[needed], h[needed]), normal) == pytest.approx(top)


@pytest.mark.parametrize(("low", "high"), [(1e-17, 2.0), (0.0, 1e12)])
def test_rounding_in_a_face_or_a_far_one_leaves_a_polytopes_box_alone(low, high):
    turn = [[np.cos(np.pi / 2), 1], [1, np.cos(np.pi / 2)], [1, 1]]
    box = hg.Polytope.between(turn, [low, -1, -np.inf], [high, 3, 1]).bounding_box()
    assert (box.low, box.high) == (pytest.approx([-1, 0]), pytest.approx([1, 2]))
