import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.humans.disturbances import Waves
from hitl_gym.humans.feedback import FeedbackHuman
from hitl_gym.humans.scripted import ConstantHuman

PLANT = hg.LinearPlant([[0.9, 0.1], [0, 0.8]], np.eye(2), dt=0.1, B_disturbance=[0, 0.1])
GAIN = np.array([[0.5, 0.1], [-0.2, 0.3]])


def record(human, steps, copies=1, disturbance=None):
    """Each entry of `info` over an episode, (steps + 1, copies, size)."""
    envs = gym.make_vec(
        "hitl/SharedControl-v0",
        copies,
        plant=PLANT,
        human=human,
        disturbance=disturbance,
        safe_set=(-1e3, 1e3),
        start=[1.0, -2.0],
    )
    infos = [envs.reset(seed=0)[1], *(envs.step(np.zeros((copies, 2)))[4] for _ in range(steps))]
    return {name: np.array([info[name] for info in infos]) for name in infos[0]}


def test_without_noise_the_input_is_the_feedback_law():
    seen = record(FeedbackHuman(GAIN, target=[0.3, 0.4]), 10)
    expected = ([0.3, 0.4] - seen["state"][:-1]) @ GAIN.T
    np.testing.assert_allclose(seen["human_input"][1:], expected, atol=1e-14)


def test_the_remnant_has_its_deviation_and_correlation_from_the_first_step():
    human = FeedbackHuman(0 * GAIN, noise=[0.5, 2.0], correlation_time=0.4)
    inputs = record(human, 6, 20_000)["human_input"][1:]
    np.testing.assert_allclose(inputs.std(axis=1), np.tile([0.5, 2.0], (6, 1)), rtol=0.03)
    assert np.corrcoef(inputs[0, :, 0], inputs[4, :, 0])[0, 1] == pytest.approx(1 / np.e, abs=0.03)
    assert abs(np.corrcoef(inputs[3].T)[0, 1]) < 0.03


def test_preview_is_the_disturbance_that_comes_that_much_later():
    human = FeedbackHuman(0 * GAIN, preview_gain=[[2.0], [0.0]])
    seen = record(human, 40, 3, Waves([1.0, 0.5], [3.0, 1.0], preview=0.5))
    ahead, later = seen["human_input"][1:-5, :, 0], seen["disturbance"][6:, :, 0]
    assert later.std() > 0.5
    np.testing.assert_allclose(ahead, 2 * later, atol=1e-12)


def test_a_disturbance_that_announces_nothing_is_seen_as_it_is():
    human = FeedbackHuman(0 * GAIN, preview_gain=[[2.0], [0.0]])
    np.testing.assert_array_equal(record(human, 2, 1, ConstantHuman(3))["human_input"][2], [[6, 0]])


def test_a_wave_is_a_sine_of_either_sign_with_a_period_within_the_spread():
    waves = record(ConstantHuman(), 30, 400, Waves([2.0], [4.0], spread=0.25))["disturbance"]
    frequencies = np.arcsin(waves[2, :, 0] / 2) / 0.1
    expected = 2 * np.sin(np.outer(0.1 * np.arange(30), frequencies))
    np.testing.assert_allclose(waves[1:, :, 0], expected, atol=1e-9)
    periods = 2 * np.pi / np.abs(frequencies)
    assert 3 <= periods.min() < 3.1 and 4.9 < periods.max() <= 5
    assert 0.4 < (frequencies > 0).mean() < 0.6


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: FeedbackHuman(GAIN, target=[1.0]), "target"),
        (lambda: FeedbackHuman(GAIN, noise=-1), "noise"),
        (lambda: FeedbackHuman(GAIN, noise=[1, 2, 3]), "noise"),
        (lambda: FeedbackHuman(GAIN, preview_gain=[1.0]), "preview_gain"),
        (lambda: record(FeedbackHuman(GAIN, preview_gain=GAIN), 1), "preview_gain"),
        (lambda: record(FeedbackHuman([[1, 2, 3], [4, 5, 6]]), 1), "number of states"),
        (lambda: Waves([1.0], [0.0]), "periods"),
        (lambda: Waves([1.0], [1.0, 2.0]), "periods"),
    ],
)
def test_bad_arguments_are_named(make, named):
    with pytest.raises(ValueError, match=named):
        make()
