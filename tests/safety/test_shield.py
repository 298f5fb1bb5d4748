import numpy as np
import pytest
from scipy.optimize import minimize

import hitl_gym as hg
from hitl_gym.plants.examples import game_plant, reachability_plant

Status, BOX = hg.FilterStatus, ([-1, -5], [1, 5])


@pytest.fixture
def shield():
    return hg.Shield(reachability_plant(), BOX)


def test_a_correction_is_the_nearest_input_that_no_human_can_undo(shield, rng):
    plant, (H, h) = reachability_plant(), shield.certificate.certified_set.halfspaces()
    scale, humans, statuses = plant.machine_limits.high, plant.human_limits.vertices(), set()
    for x, wanted in zip(rng.uniform(-0.9, 0.9, (40, 2)), rng.uniform(-1, 1, (40, 2)), strict=True):
        room = {
            "type": "ineq",
            "fun": lambda a, x=x: (h - plant.step(x, humans, a * scale) @ H.T).ravel(),
        }
        best = minimize(
            lambda a, wanted=wanted: ((a - wanted) ** 2).sum(),
            wanted,
            bounds=[(-1, 1)] * 2,
            constraints=room,
            tol=1e-10,
        )
        safe, status = shield(x, wanted * scale)
        assert safe / scale == pytest.approx(best.x, abs=1e-4)
        assert (status == Status.PASSED) == np.array_equal(safe, wanted * scale)
        statuses.add(status)
    assert statuses == {Status.PASSED, Status.CORRECTED}


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_reading_that_is_not_finite_gives_the_safest_input_for_the_last_state(bad, shield):
    safest, status = shield([0.9, 0.0], [bad, 0.0])
    assert status == Status.INVALID
    assert reachability_plant().step([0.9, 0.0], machine=safest)[0] < 0.5
    again, status = shield([bad, 0.0], [-0.5, 1.7])
    assert (again, status) == (pytest.approx(safest), Status.INVALID)


@pytest.mark.parametrize("far", [3.0, 1e6, 1e300])
def test_far_outside_the_set_the_input_heads_back(far, shield):
    safe, status = shield([far, 0.0], [-0.5, 1.7])
    assert status == Status.OUTSIDE
    assert safe == pytest.approx([0.5, -1.7], abs=1e-3)


def test_a_nonlinear_shield_survives_any_number():
    shield = hg.Shield(game_plant(), ([-1.3, -3.1], [0.5, 0.5]), human_first=True)
    assert shield([0.0, 0.0], 1.0, np.nan)[1] == Status.INVALID
    assert shield([0.0, -1.0], 99.0, 0.0) == ([20.0], Status.OUT_OF_RANGE)
    assert shield([0.0, 3.0], 20.0, 0.0) == ([-20.0], Status.OUTSIDE)
    assert shield([1e300, -1e300], 7.0, 0.0)[1] == Status.OUTSIDE
    with pytest.raises(ValueError, match="human's coming input"):
        shield([0.0, 0.0], 1.0)


def test_results_are_fresh_arrays(shield):
    first, _ = shield([0, 0], [0.1, 0.1])
    shield([0, 0], [0.0, 0.0])
    assert first.tolist() == [0.1, 0.1]


@pytest.mark.parametrize("name", ["human_limits", "machine_limits"])
def test_missing_limits_are_asked_for(name):
    with pytest.raises(ValueError, match=f"finite {name}"):
        hg.Shield(reachability_plant().replace(**{name: None}), BOX)


def test_a_reading_of_the_wrong_size_is_refused(shield):
    with pytest.raises(ValueError, match=r"state must have shape \(2,\)"):
        shield([0.0], [0.0, 0.0])


def test_a_matrix_is_not_flattened_into_a_state(carts):
    with pytest.raises(ValueError, match=r"state must have shape \(4,\)"):
        hg.Shield(carts(2), (-1, 1))(np.zeros((2, 2)), [0.0, 0.0])


def test_a_human_beyond_the_limits_voids_the_promise(carts):
    shield = hg.Shield(carts(human_limits=(-0.1, 0.1)), (-1, 1), human_first=True)
    assert shield([0, 0], [1.0], [np.float32(0.1)]) == ([1.0], Status.PASSED)
    assert shield([0, 0], [1.0], [0.2])[1] == Status.OUTSIDE
    assert shield([0, 0], [1.0], [-50.0])[1] == Status.OUTSIDE
    assert shield([0, 0], [1.0], [0.0])[1] == Status.PASSED


def cart(**stated):
    options = {"dt": 0.05, "states": ["x", "v"], "human_limits": (-1, 1)} | stated
    return hg.LinearPlant.from_continuous([[0, 1], [0, 0]], [0, 1], **options)


def test_a_plant_beyond_its_stated_errors_is_reported_by_name():
    plant, x = cart(gain_error=0.1, state_error=0.001), np.zeros(2)
    shield = hg.Shield(plant, BOX, sharing="residual")
    shield.reset()
    for gain, expected in ((1.1, (Status.PASSED, None)), (2.0, (Status.MISMATCH, "v"))):
        for _ in range(3):
            command, status = shield(x, [1.0])
            x = plant.A @ x + gain * plant.B_human @ command
        assert (status, shield.mismatch) == expected


def test_a_start_may_name_only_the_states_that_are_not_measured():
    shield = hg.Shield(cart(measured=["x"], state_error=0.001), BOX, sharing="residual")
    shield.reset({"v": 0.25})
    assert shield([0.1], [0.0])[1] == Status.PASSED
    assert shield.estimate[0] == pytest.approx([0.1, 0.25])
    with pytest.raises(ValueError, match="must hold 'v'"):
        shield.reset({"speed": 0.25})


def test_with_one_actuator_a_refusal_asks_for_limits_that_do_help():
    wind = {"B_disturbance": [0, 1], "disturbance_limits": (-2, 2)}
    with pytest.raises(hg.NoGuaranteeError, match="human_limits have to grow by a factor above 2,"):
        hg.Shield(cart(**wind), BOX, sharing="residual")
    assert hg.Shield(cart(**wind, human_limits=(-3, 3)), BOX, sharing="residual").certificate
