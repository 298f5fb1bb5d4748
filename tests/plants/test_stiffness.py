import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import hitl_gym as hg


def hard_cases(x, p):
    """A fast pole, a hardening spring, friction that is nearly dry, and a cubic damper."""
    spring = -x[1] - x[1] ** 5 - x[2]
    return -p[0] * x[0], x[2], spring, -2 * math.tanh(x[3] / 1e-3), -(x[4] ** 3)


@pytest.mark.parametrize(("pole", "substeps"), [(900.0, None), (2e5, None), (700.0, 4)])
def test_a_stiff_plant_agrees_with_an_implicit_solver(pole, substeps, rng):
    gain = np.array([pole, 0, 1, 1, 1])
    plant = hg.ControlAffinePlant(hard_cases, gain, states=5, parameters=[pole], substeps=substeps)
    starts = rng.normal(size=(4, 5)) * np.outer([0.01, 1, 10, 30], [1, 1, 1, 0.01, 10])
    ends = plant.step(starts, [0.5])
    for start, end in zip(starts, ends, strict=True):
        exact = solve_ivp(
            lambda _, x: hard_cases(x, [pole]) + 0.5 * gain, (0, 0.02), start, "LSODA", rtol=1e-10
        ).y
        assert (np.abs(end - exact[:, -1]) <= 2e-3 * np.abs(exact).max(axis=1) + 2e-4).all()
        assert (plant.step(start, [0.5]) == end).all()  # a copy does not depend on its batch
    assert substeps or plant.substeps >= min(pole * 0.02 / 0.4, 256)


def test_dry_friction_sticks_a_tank_empties_and_a_blow_up_stops():
    plant = hg.ControlAffinePlant(
        lambda x: (-3 * np.sign(x[0]), -math.sqrt(x[1]), x[2] ** 2),
        [1, 0, 0],
        dt=0.1,
        states=3,
        state_limits=([-np.inf, 0, -np.inf], np.inf),
    )
    np.testing.assert_allclose(plant.step([0.05, 1e-3, 5.0], [1.0]), [0, 0, 10], atol=1e-3)
    assert plant.step([1.0, 1.0, 20.0])[2] == 1e15


@pytest.mark.filterwarnings("ignore:the plant's functions do not compile")
def test_an_error_at_a_state_that_only_a_long_substep_tries_is_no_error():
    scale = {"k": 1.0}
    plant = hg.ControlAffinePlant(lambda x: [-scale["k"] * math.sinh(x[0])], [1], states=1)
    exact = 2 * math.atanh(math.tanh(6) * math.exp(-plant.dt))
    assert plant.step([12.0]).item() == pytest.approx(exact, rel=1e-4)


def test_a_mode_that_no_explicit_method_can_follow_is_refused():
    with pytest.raises(ValueError, match=r"mode of 1e.09/s.*from_continuous"):
        hg.ControlAffinePlant(lambda x: (-1e9 * x[0],), [1], states=1)


def test_two_masses_stick_until_the_force_passes_their_friction_and_a_braked_car_stays():
    def drift(x):
        return x[1], -2 * np.sign(x[1]), x[3], x[4] - 3 * np.sign(x[3]), 1.0, x[6], -5.0

    stops = ([-9] * 6 + [0], 9)
    plant = hg.ControlAffinePlant(drift, np.eye(7)[1], states=7, dt=0.1, state_limits=stops)
    x = np.array([0, 0.33, 0, 0, 2.03, 0, 0.4])
    for _ in range(20):
        x = plant.step(x, [0.5])
    slid = 2 - 0.97  # seconds since the force passed 3
    exact = [0.33**2 / 3, 0, slid**3 / 6, slid**2 / 2, 4.03, 0.4**2 / 10, 0]
    np.testing.assert_allclose(x, exact, atol=5e-5)
