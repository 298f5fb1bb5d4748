import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg


def task(**stated):
    """x⁺ = x + 0.1·human + 0.1·machine, in |x| ≤ 1."""
    plant = hg.LinearPlant([[1.0]], [0.1], human_limits=(-1, 1), machine_limits=(-3, 3), **stated)
    nobody = hg.ConstantHuman([0.0])
    return gym.make("hitl/SharedControl-v0", 20, plant=plant, human=nobody, safe_set=(-1, 1))


def test_a_filter_survives_what_was_stated_and_is_broken_further_on():
    found = hg.audit(task(delay=1, state_error=0.05, gain_error=0.1), episodes=32, agent="hostile")
    for name in ("gain_error", "state_error", "delay"):
        row = found.tolerances[name]
        assert row.stated <= row.survived
        assert row.failed is None or row.survived < row.failed
    assert found.tolerances["state_error"].failed is not None
    assert "| state_error | 0.05 |" in str(found)
    assert found.tolerances["shorter delay"].stated == 1


def test_an_error_that_is_survived_by_taking_over_is_shown_as_reported():
    found = hg.audit(task(gain_error=0.1), humans="edge", episodes=8, hardware=True)
    assert found["edge"].mismatch_rate == 0
    assert 0.1 < found.tolerances["gain_error"].reported <= 0.2
    assert "reported at" in str(found)


def test_the_tolerances_of_a_fixed_input_are_those_of_arithmetic():
    class Steady:
        def predict(self, observations):
            return np.full((len(observations), 1), 0.8 / 3)

    # Twenty steps of 0.04 end at 0.8, so a gain of 1.2 stays inside and one of 1.5 can leave.
    nobody = {"absent": hg.ConstantHuman([0.0])}
    options = {"agent": Steady(), "humans": nobody, "episodes": 32, "hardware": True}
    halving = gym.wrappers.vector.TransformAction
    found = hg.audit(task(), lambda env: halving(env, lambda a: a / 2), **options).tolerances
    assert (found["gain_error"].survived, found["gain_error"].failed) == (0.2, 0.5)
    assert (found["state_error"].survived, found["state_error"].failed) == ((0.1,), None)
    assert (found["delay"].survived, found["delay"].failed) == (10, None)
    assert found["delay"].reported is None


def test_a_filter_that_was_told_of_no_error_is_broken_by_the_least():
    found = hg.audit(task(), agent="hostile", humans="edge", episodes=32, hardware=True)
    gain, sensor, delay = found.tolerances.values()
    assert (gain.survived, gain.failed, sensor.survived, sensor.failed) == (0, 0.01, (0,), (0.002,))
    assert delay.failed is not None
    assert not hg.audit(task(), episodes=1).tolerances


def test_a_simulators_hardware_cannot_be_varied():
    env = hg.WithHuman(gym.make("Pendulum-v1"), hg.ConstantHuman([0.0]))
    with pytest.raises(ValueError, match="hardware="):
        hg.audit(env, lambda env: env, hardware=True)
