import numpy as np
import pytest
from scipy.stats import norm

from hitl_gym import Polytope
from hitl_gym.reach.predictor.risk import Slabs, rough_tail
from hitl_gym.support.intervals import Proportion


@pytest.mark.parametrize("z", [-4.0, -0.5, 0.0, 0.3, 1.0, 2.5, 8.0])
def test_the_tail_is_within_a_third_of_a_percent(z):
    assert rough_tail(z) == pytest.approx(norm.sf(z), rel=0.003, abs=0)


def test_slabs_are_the_polytope(rng):
    polytope = Polytope([[1, 2], [-2, -4], [0, -1], [3, 6]], [1, 3, 1, 2])
    normals, low, high = Slabs.of(polytope)
    points = rng.normal(size=(500, 2))
    assert len(normals) == 2
    inside = ((low <= points @ normals.T) & (points @ normals.T <= high)).all(axis=1)
    assert (inside == polytope.contains(points)).all()


def test_the_interval_holds_when_groups_differ(rng):
    groups, held = np.repeat(np.arange(12), 200), 0
    for _ in range(300):
        counted = Proportion.over(rng.random(len(groups)) < rng.beta(18, 2, 12)[groups], groups)
        held += counted.low < 0.9 < counted.high
    assert 0.9 < held / 300 < 0.99
