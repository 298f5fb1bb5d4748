import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.mixture import GaussianMixture

from hitl_gym.geometry.box import Box
from hitl_gym.mixtures.em import fit_mixture, log_densities
from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.mixtures.truncation import upper_tail


def clusters(rng, rows=1_003, size=3):
    mixed = rng.normal(size=(rows, size)) @ rng.normal(size=(size, size))
    return mixed + 3 * rng.normal(size=(3, size))[rng.integers(3, size=rows)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("size", [1, 3, 25])
def test_plain_em_matches_scikit_learn_from_the_same_start(rng, size):
    data = clusters(rng, size=size)
    spreads = np.tile(np.diag(data.var(axis=0)), (3, 1, 1))
    start = Mixture([0.2, 0.3, 0.5], data[:3], spreads)
    ours = fit_mixture(data, start, iterations=15, tolerance=0, floor=0)
    given = {"weights_init": start.weights, "means_init": data[:3]}
    given["precisions_init"] = np.linalg.inv(spreads)
    peer = GaussianMixture(3, max_iter=15, tol=0, reg_covar=0, **given).fit(data)
    np.testing.assert_allclose(ours.mixture.weights, peer.weights_, atol=1e-7)
    np.testing.assert_allclose(ours.mixture.means, peer.means_, atol=1e-6)
    np.testing.assert_allclose(ours.mixture.covariances, peer.covariances_, atol=1e-6)
    assert ours.log_likelihood == pytest.approx(peer.lower_bound_)
    assert ours.bic == pytest.approx(peer.bic(data), rel=1e-3)


def test_restarts_compete_on_some_of_very_many_rows_and_the_best_is_fitted_to_all(rng):
    data = clusters(rng)
    data = np.tile(data, (210_000 // len(data) + 1, 1))
    fit = fit_mixture(data, 3, restarts=3, sides=np.zeros(data.shape))
    np.testing.assert_allclose(fit.mixture.mean, data.mean(axis=0))
    assert fit.log_likelihood == pytest.approx(fit_mixture(data, 3).log_likelihood, abs=0.01)


def test_bic_finds_the_number_of_clusters(rng):
    data = rng.normal(size=(1500, 2)) + 8 * rng.integers(3, size=(1500, 1))
    assert min(range(1, 7), key=lambda k: fit_mixture(data, k, restarts=3).bic) == 3


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data * [1, 0, 1],
        lambda data: data * [1, 0, 1] + 0.1,
        lambda data: np.tile(data[:2], (100, 1)),
        lambda data: np.ones_like(data),
        lambda data: data[:, [0, 0, 1]],
        lambda data: (data + 1e4).astype(np.float32),
        lambda data: data * [1e-9, 1, 1e9] + [0, 1e12, 0],
    ],
)
def test_degenerate_data_gives_positive_definite_covariances(rng, spoil, limited):
    data = spoil(clusters(rng))
    low, high = data.min(axis=0), data.max(axis=0)
    within = Box(low, np.where(high > low, high, low + 1)) if limited else None
    mixture = fit_mixture(data, 4, within=within).mixture
    assert np.isfinite(mixture.log_density(data)).all()


def test_rescaling_the_data_rescales_the_mixture(rng):
    data, units = clusters(rng), np.array([1e-6, 3.0, 1e7])
    plain = fit_mixture(data, 4, restarts=3).mixture
    scaled = fit_mixture(data * units + 5, 4, restarts=3).mixture
    np.testing.assert_allclose((scaled.means - 5) / units, plain.means, atol=1e-6)
    np.testing.assert_allclose(scaled.weights, plain.weights, atol=1e-6)


@pytest.mark.parametrize(
    ("data", "components", "cause"),
    [
        (np.zeros((11, 2)), 4, "at least 12 rows"),
        (np.zeros((1000, 2)), 65, "past the limit"),
        (np.zeros((1000, 2)), 0, "at least 1"),
        (np.full((10, 2), np.nan), 1, "finite"),
        (np.zeros(10), 1, "shape"),
    ],
)
def test_what_cannot_be_fitted_is_refused(data, components, cause):
    with pytest.raises(ValueError, match=cause):
        fit_mixture(data, components)


@pytest.mark.parametrize("a", [-300.0, -9.0, -1.0, 0.0, 0.3, 5.0, 40.0, 300.0])
def test_the_upper_tail_matches_scipy(a):
    log_chance, mean = upper_tail(a)
    assert log_chance == pytest.approx(stats.norm.logsf(a), abs=1e-8)
    assert mean == pytest.approx(np.exp(stats.norm.logpdf(a) - stats.norm.logsf(a)), 1e-8, 1e-9)


def test_censored_em_finds_the_exact_maximum_for_one_censored_column(rng):
    x = rng.normal(size=2000)
    y = np.clip(0.5 + x + 0.7 * rng.normal(size=2000), -1, 1)
    data, sides = np.column_stack([y, x]), np.column_stack([np.trunc(y), 0 * x])

    def each_row(p):
        z = (y - p[0] - p[1] * x) / p[2]
        beyond = stats.norm.logsf(sides[:, 0] * z)
        return np.where(sides[:, 0], beyond, stats.norm.logpdf(z) - np.log(p[2]))

    exact = optimize.minimize(lambda p: -each_row(p).sum(), [0.4, 0.9, 0.8]).x
    fitted = fit_mixture(data, 1, sides=sides, floor=0, tolerance=0, iterations=200).mixture
    (mean,), (spread,) = fitted.means, fitted.covariances
    slope = spread[0, 1] / spread[1, 1]
    found = [mean[0] - slope * mean[1], slope, np.sqrt(spread[0, 0] - slope * spread[0, 1])]
    np.testing.assert_allclose(found, exact, atol=1e-5)
    expected = each_row(found) + stats.norm.logpdf(x, x.mean(), x.std())
    np.testing.assert_allclose(log_densities(fitted, data, sides)[0], expected, atol=1e-7)


def test_a_row_with_one_censored_value_has_its_exact_likelihood_among_any_others(rng):
    root = rng.normal(size=(2, 4, 4))
    mixture = Mixture([0.3, 0.7], rng.normal(size=(2, 4)), root @ root.mT + np.eye(4))
    data, sides = mixture.sample(600, rng), rng.choice([-1, 0, 0, 1], (600, 4)) * [1, 0, 1, 1]
    found = log_densities(mixture, data, sides)[1] - np.log(0.7)
    mean, spread = mixture.means[1], mixture.covariances[1]
    for row in np.flatnonzero(np.abs(sides).sum(axis=1) == 1):
        seen, (j,) = sides[row] == 0, np.flatnonzero(sides[row])
        slope = np.linalg.solve(spread[seen][:, seen], spread[seen, j])
        gap = data[row, j] - mean[j] - slope @ (data[row] - mean)[seen]
        beyond = stats.norm.logsf(
            sides[row, j] * gap / (spread[j, j] - slope @ spread[seen, j]) ** 0.5
        )
        rest = stats.multivariate_normal.logpdf(data[row, seen], mean[seen], spread[seen][:, seen])
        assert found[row] == pytest.approx(rest + beyond, abs=1e-7)


def test_censored_em_recovers_correlated_columns_that_saturate_together(rng):
    spread = np.array([[1.0, 0.7, -0.4], [0.7, 1.0, 0.0], [-0.4, 0.0, 1.0]])
    data = np.clip(rng.multivariate_normal([0.5, 0.8, -0.3], spread, 40_000), -1, 1)
    fitted = fit_mixture(data, 1, sides=np.trunc(data), tolerance=1e-7).mixture
    np.testing.assert_allclose(fitted.means[0], [0.5, 0.8, -0.3], atol=0.03)
    np.testing.assert_allclose(
        fitted.covariances[0], spread, atol=0.06
    )  # truncation is approximate
