import numpy as np
import pytest

from hitl_gym.humans.base import Forecast
from hitl_gym.humans.misfit import bind_misfit
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.examples import reachability_plant

COPIES, SPREADS = 2_000, np.array([0.5, 1.0])  # a third of the first input is clipped


def alarms(noise, rng):
    """The test after the standard `noise` (steps, copies, 2), against a model of white noise."""
    batch = Batch(reachability_plant(), COPIES)
    covariances = np.diag(SPREADS**2)[None]
    forecast = Forecast(np.ones((1, COPIES)), np.zeros((1, 2, COPIES)), covariances, None)
    misfit = bind_misfit(batch, forecast, 0.05)
    misfit.update()
    for draw in noise:
        batch.steps += 1
        batch.keys[:] = rng.integers(1 << 63, size=COPIES)
        batch.human_input[:] = batch.plant.human_limits.clip(draw * SPREADS).T
        misfit.update()
    return batch, misfit


def test_false_alarms_stay_below_their_stated_chance_despite_clipping(rng):
    _, misfit = alarms(rng.normal(size=(300, COPIES, 2)), rng)
    assert 0.005 < misfit.alarm.mean() <= misfit.false_alarm


@pytest.mark.parametrize(
    "change",
    [
        lambda z: 1.5 * z,
        lambda z: z + 0.6,
        lambda z: z - 0.6,
        lambda z: 0 * z,
        lambda z: (z + np.roll(z, 1, 0) + np.roll(z, 2, 0)) / 3**0.5,
    ],
    ids=["wider", "higher", "lower", "absent", "correlated"],
)
def test_a_change_midway_raises_the_alarm(change, rng):
    noise = rng.normal(size=(250, COPIES, 2))
    noise[50:] = change(noise[50:])
    assert alarms(noise, rng)[1].alarm.mean() > 0.95


def test_a_slight_steady_offset_raises_the_alarm_in_time(rng):
    assert alarms(rng.normal([0, 0.22], 1, (600, COPIES, 2)), rng)[1].alarm.mean() > 0.9


def test_an_alarm_lasts_until_the_next_episode(rng):
    noise = rng.normal(size=(100, COPIES, 2))
    noise[:10] = 5.0
    batch, misfit = alarms(noise, rng)
    assert misfit.alarm.all()
    batch.steps[0] = 0
    misfit.update()
    assert misfit.alarm[0, :2].tolist() == [False, True]
