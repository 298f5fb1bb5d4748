import numpy as np
import pytest

import hitl_gym as hg


def test_a_box_is_closed_and_agrees_with_its_halfspaces(rng):
    box = hg.Box([-1, -np.inf, 0], [2, 1, np.inf])
    points = rng.normal(size=(500, 3)) * 2
    normals, offsets = box.halfspaces()
    assert len(offsets) == 4
    assert np.array_equal(box.contains(points), (points @ normals.T <= offsets).all(axis=1))
    assert box.contains([2, 1, 0]) is True
    assert hg.Box.from_json(box.to_json()) == box


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [
        ([0, 1], [1, 1], "coordinate 1 has low = 1 and high = 1"),
        ([0, 0], [1], "one length"),
        ([np.nan], [1], "NaN"),
        (["a"], [1], "must be numbers"),
    ],
)
def test_a_bad_box_names_its_fault(low, high, message):
    with pytest.raises(ValueError, match=message):
        hg.Box(low, high)


def test_a_box_refuses_to_list_too_many_corners():
    with pytest.raises(ValueError, match="past the limit"):
        hg.Box(np.zeros(64), np.ones(64)).vertices()
