import numba
import numpy as np
import pytest
from scipy import special, stats

from hitl_gym.support import elementary, noise
from hitl_gym.support.differences import jacobian
from hitl_gym.support.normal import normal_cdf, normal_density, normal_quantile


def each(function, values):
    return np.array([function(value) for value in values])


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_trigonometry_matches_the_c_library(name, rng):
    x = np.concatenate([rng.uniform(-10, 10, 2000), rng.uniform(-1e5, 1e5, 2000), [0, np.pi]])
    np.testing.assert_allclose(each(getattr(elementary, name), x), getattr(np, name)(x), atol=1e-15)


def test_exp_and_log_match_the_c_library(rng):
    x = rng.uniform(-700, 700, 3000)
    np.testing.assert_allclose(each(elementary.exp, x), np.exp(x), rtol=1e-15)
    y = np.concatenate([np.exp(x), 1 + rng.uniform(-1e-3, 1e-3, 500)])
    np.testing.assert_allclose(each(elementary.log, y), np.log(y), rtol=1e-15)


def test_the_normal_distribution_matches_scipy(rng):
    p = np.concatenate([rng.random(2000), 10.0 ** -np.arange(1, 300)])
    z = special.ndtri(p)
    np.testing.assert_allclose(each(normal_quantile, p), z, rtol=1.2e-9)
    np.testing.assert_allclose(each(normal_cdf, z), p, rtol=1e-12)
    np.testing.assert_allclose(each(normal_density, z), stats.norm.pdf(z), rtol=1e-12)


def test_the_bits_are_the_published_outputs_of_splitmix64():
    # From the seed 1234567, as in Rosetta Code's task "Pseudo-random numbers/Splitmix64".
    assert [noise.random_bits(np.uint64(1234567), slot) for slot in range(5)] == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
        4593380528125082431,
        16408922859458223821,
    ]


def test_central_differences_are_exact_for_a_quadratic_at_a_stack_of_points(rng):
    def function(z):
        return np.stack([z[..., 0] * z[..., 1], z[..., 2] ** 2], axis=-1)

    points = rng.normal(size=(4, 5, 3))
    (x, y, z), zero = points.T, np.zeros((5, 4))
    exact = np.array([[y, x, zero], [zero, zero, 2 * z]]).transpose(3, 2, 0, 1)
    for steps in (np.array([0.1, 0.5, 2.0]), rng.uniform(0.1, 1, points.shape)):
        np.testing.assert_allclose(jacobian(function, points, steps), exact, atol=1e-12)


def test_noise_is_normal_and_independent_across_seeds_steps_and_slots():
    @numba.njit
    def draw(out):
        for seed in range(out.shape[0]):
            key = noise.random_bits(np.uint64(seed), 0)
            for step in range(out.shape[1]):
                for slot in range(out.shape[2]):
                    out[seed, step, slot] = noise.normal(key, slot)
                key = noise.next_key(key)

    z = np.empty((200, 100, 10))
    draw(z)
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.01
    for axis in range(3):
        assert abs(np.mean(z * np.roll(z, 1, axis))) < 4 / np.sqrt(z.size)
