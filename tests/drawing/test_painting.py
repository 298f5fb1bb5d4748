import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hitl_gym.drawing.outlines import cut, sweep
from hitl_gym.drawing.painting import paint
from hitl_gym.drawing.view import Rectangle, View

BLACK, WHITE, RED = (0, 0, 0), (255, 255, 255), (255, 0, 0)


def test_a_shape_lands_at_its_coordinates_and_stays_in_its_view():
    view = View(Rectangle(10, 20, 40, 40), WHITE, x=(-1, 1), y=(-1, 1))
    view.box((0, 1e300), (0.5, 1e300), RED)
    rows, columns = np.nonzero((paint([view], (80, 70), BLACK) == RED).all(axis=2))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (20, 29, 30, 49)


def test_a_translucent_shape_blends():
    view = View(Rectangle(0, 0, 8, 8), WHITE)
    view.box((0, 8), (0, 8), (0, 0, 0, 51))
    assert paint([view], (8, 8), BLACK)[4, 4].tolist() == [204, 204, 204]


def test_an_arrow_points_right_and_up():
    view = View(Rectangle(0, 0, 100, 100), WHITE)
    view.arrow((50, 50), (30, 40), RED)
    rows, columns = np.nonzero(paint([view], (100, 100), WHITE)[..., 1] < 255)
    assert (rows.min(), columns.max()) == (10, 79)


@given(st.lists(st.tuples(*[st.floats(-30, 60)] * 2), min_size=3, max_size=3))
def test_each_pixel_is_covered_by_its_share_of_a_triangle(corners):
    view = View(Rectangle(3, 2, 12, 9), BLACK)
    view.polygon(corners, WHITE)
    frame = paint([view], (20, 15), BLACK)[..., 0] / 255
    exact, sides = np.zeros_like(frame), np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    for y, x in np.ndindex(9, 12):
        part = cut(corners, sides, np.array([x + 1, -x, y + 1, -y]))
        a, b = np.reshape(part, (-1, 2)).T
        exact[2 + y, 3 + x] = abs(a @ np.roll(b, 1) - b @ np.roll(a, 1)) / 2
    np.testing.assert_allclose(frame, exact, atol=0.012)


def test_a_line_covers_its_length_times_its_width():
    view = View(Rectangle(0, 0, 60, 60), BLACK)
    view.line([(10, 5), (40, 45), (40, 45)], WHITE, 2)
    assert paint([view], (60, 60), BLACK)[..., 0].sum() / 255 == pytest.approx(100, abs=0.3)


def test_nothing_is_painted_outside_a_view_or_a_frame():
    view = View(Rectangle(10, 10, 5, 5), BLACK)
    view.line([(np.nan, 0), (np.inf, -np.inf), (2, 2), (1e300, 3)], WHITE, 9)
    view.caption(-4, 2, "Wide text", WHITE, 30)
    frame = paint([view], (30, 30), BLACK)
    assert frame.sum() == frame[10:15, 10:15].sum() > 0
    with pytest.raises(ValueError, match="outside the frame"):
        paint([view], (30, 14), BLACK)


def test_a_halfplane_cuts_a_square_to_a_triangle():
    square = [(0, 0), (2, 0), (2, 2), (0, 2)]
    corners = cut(square, np.array([[1.0, 1.0]]), np.array([1.0]))
    assert sorted(corners) == [(0, 0), (0, 1), (1, 0)]
    assert len(cut(square, np.array([[1.0, 0.0]]), np.array([-1.0]))) == 0


def test_a_sweep_reaches_as_far_as_its_paths(rng):
    paths = rng.normal(size=(50, 4, 2)) * [1, 1000]
    for step, polygon in enumerate(sweep(paths)):
        assert np.array_equal(polygon.max(axis=0), paths[:, step : step + 2].max(axis=(0, 1)))
