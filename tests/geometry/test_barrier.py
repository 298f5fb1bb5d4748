from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hitl_gym import Barrier, Box, Polytope

BOX = Box([-1.3, -3.1], [0.5, 0.5])
DIAMOND = Polytope.between([[1, 0], [1, 1], [1, -1]], [-1, -2, -1], [2, 1, 3], [0.2, 0.0, 0.5])
sizes = st.floats(1e-3, 1e3)


def exact(x, d, D):
    x, d, D = map(Decimal, (x, d, D))
    return float((D / d * (d - x) / (D - x)).ln())


@pytest.mark.parametrize("x", [-1.3 + 1e-15, -1.3 + 1e-9, -1.0, -1e-12, 1e-12, 0.3, 0.5 - 1e-16])
def test_barrier_keeps_every_digit_at_the_bounds_and_the_origin(x):
    s = Barrier(BOX).transform([x, 0.0])
    assert s[0] == pytest.approx(exact(x, -1.3, 0.5), rel=1e-14, abs=0)
    assert s[1] == 0


@given(sizes, sizes, st.floats(1e-12, 1 - 1e-12))
def test_barrier_round_trips_inside_the_box(below, above, share):
    barrier, x = Barrier(Box([-below], [above])), share * (below + above) - below
    assert barrier.inverse(barrier.transform([x])) == pytest.approx([x], rel=1e-12, abs=1e-300)


@given(st.floats(-1e300, 1e300))
def test_every_finite_coordinate_maps_strictly_inside(s):
    barrier = Barrier(BOX)
    assert barrier.inside(barrier.inverse([s, -s]))


def test_lone_bounds_give_the_limit_and_free_states_pass_through():
    barrier = Barrier(Box([-np.inf, -2, -np.inf], [3, np.inf, np.inf]))
    x = np.array([[2.9, -1.99, 7.0], [-50.0, 1e4, -1e6]])
    s = np.column_stack([-np.log1p(-x[:, 0] / 3), np.log1p(x[:, 1] / 2), x[:, 2]])
    np.testing.assert_allclose(barrier.transform(x), s, rtol=1e-13)
    np.testing.assert_allclose(barrier.inverse(s), x, rtol=1e-13)


def test_a_polytope_has_one_coordinate_for_each_pair_of_faces(rng):
    barrier, x = Barrier(DIAMOND), rng.uniform(-0.4, 0.4, (20, 2))
    assert barrier.dimension == 3
    np.testing.assert_allclose(barrier.transform(x)[:, 0], [exact(v, -1.2, 1.8) for v in x[:, 0]])
    np.testing.assert_allclose(barrier.inverse(barrier.transform(x)), x, atol=1e-14)


def test_a_slab_keeps_the_direction_that_it_leaves_free():
    barrier = Barrier(Polytope.between([[1, 1]], [-1], [2]))
    np.testing.assert_allclose(barrier.inverse(barrier.transform([5.0, -4.5])), [5.0, -4.5])


@pytest.mark.parametrize("safe_set", [BOX, DIAMOND, Box([-np.inf] * 2, [1, np.inf])])
def test_the_jacobian_is_the_transforms_derivative(safe_set):
    barrier, x, h = Barrier(safe_set), np.array([0.3, -0.4]), 1e-6 * np.eye(2)
    differences = (barrier.transform(x + h) - barrier.transform(x - h)).T / 2e-6
    np.testing.assert_allclose(barrier.jacobian(x), differences, atol=1e-7)


def test_a_state_outside_is_refused_or_saturates():
    with pytest.raises(ValueError, match="not strictly inside"):
        Barrier(BOX).transform([0.5, 0.0])
    s = Barrier(BOX).transform([[0.5, -3.1], [9.0, -9.0]], saturate=True)
    assert ((s * [1, -1] > 36) & (s * [1, -1] < 45)).all()


def test_a_set_without_the_origin_needs_a_center():
    with pytest.raises(ValueError, match="hold the origin strictly inside"):
        Barrier(Box([0.0], [2.0]))
    assert Barrier(Box([0.0], [2.0]), [0.5]).transform([1.5]) == pytest.approx(exact(1, -0.5, 1.5))


@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 15))
def test_barrier_round_trips_inside_any_polytope(seed, n, rows):
    rng = np.random.default_rng(seed)
    C, ends = rng.normal(size=(rows, n)), rng.uniform(0.5, 2, (2, rows))
    ends[0, rng.random(rows) < 0.3] = np.inf
    H, h = Polytope.between(C, -ends[0], ends[1]).halfspaces()
    barrier = Barrier(Polytope(np.vstack([H, 3 * H]), np.concatenate([h, 4 * h])))
    x = rng.normal(size=(20, n))
    x *= rng.random((20, 1)) / np.maximum((x @ H.T / h).max(axis=1, keepdims=True), 1)
    assert barrier.dimension == (max(rows, n) if n > 1 else 1)
    np.testing.assert_allclose(barrier.inverse(barrier.transform(x)), x, atol=1e-9)
