import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hitl_gym.evaluation.table import Column, figures
from hitl_gym.support.intervals import binomial_interval, mean_interval


@given(st.integers(0, 50), st.integers(0, 100_000), st.floats(0.5, 0.999))
def test_the_binomial_interval_is_scipys_exact_one(hits, misses, confidence):
    trials = max(hits + misses, 1)
    expected = stats.binomtest(hits, trials).proportion_ci(confidence)
    assert binomial_interval(hits, trials, confidence) == pytest.approx(expected, abs=1e-9)


def test_the_interval_of_a_mean_covers_it_as_often_as_it_says(rng):
    intervals = np.array([mean_interval(values, 0.9) for values in rng.normal(3, 2, (4000, 5))])
    assert ((intervals[:, 1] < 3) & (intervals[:, 2] > 3)).mean() == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize(
    ("values", "percent", "shown"),
    [
        ((50.6123, 50.21, 51.02), False, ("50.61", "[50.21, 51.02]")),
        ((0.0, 0.0, 0.003682), True, ("0%", "[0, 0.37]")),
        ((-0.00001, -0.5, 0.5), False, ("0.0", "[-0.5, 0.5]")),
        ((2.0, 2.0, 2.0), False, ("2", "")),
        ((3e20, 1e20, 5e20), False, ("3e+20", "[1e+20, 5e+20]")),
        ((None, None, None), False, ("–", "")),
    ],
)
def test_figures_are_shown_to_the_precision_of_their_interval(values, percent, shown):
    row = dict(zip(("x", "x_low", "x_high"), values, strict=True))
    assert figures(row, Column("x", "", "", percent)) == shown
