import copy
import json
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import hitl_gym as hg
from hitl_gym.humans.base import InputChannel
from hitl_gym.humans.fitted.regressors import Cues
from hitl_gym.plants.batch import Batch
from hitl_gym.support.status import Status

LOGS = hg.paper_logs(40, "ar", gain=1.5)
CUES = {
    "time": Cues(),
    "nothing": Cues(time=False),
    "state": Cues(state=True),
    "all": Cues(True, True, ("mood",), 3),
}


@pytest.fixture(scope="module")
def humans():
    logs = replace(LOGS, context={"mood": LOGS.inputs[:, 0] + np.sin(np.arange(len(LOGS)))})
    return {k: hg.fit_human(logs, components=5, cues=c, restarts=1) for k, c in CUES.items()}


@pytest.fixture(params=CUES)
def human(request, humans):
    return humans[request.param]


def seated(human, size):
    batch = Batch(LOGS.plant, size)
    batch.keys[:] = np.arange(size, dtype=np.uint64) * np.uint64(7919)
    act = human.bind(InputChannel(batch, batch.human_choice, LOGS.plant.human_limits))
    return batch, act, human.forecast(batch)


@pytest.mark.parametrize("history", [0, 1, 5])
def test_draws_forecast_and_belief_are_one_distribution(human, history, rng):
    batch, act, forecast = seated(human, 20_000)
    past, x, t = LOGS.inputs[30 - history : 30], LOGS.states[30], 3.0
    batch.state[:], batch.time[:] = x[:, None], t
    for step, last in enumerate([np.zeros(2), *past]):
        batch.steps[:], batch.human_choice[:], batch.human_input[:] = step, *[last[:, None]] * 2
        forecast.update()
        act()
    belief, used = human.predict(x, t, past), forecast.weights[:, -1] > 0
    assert belief.status == Status.OK
    np.testing.assert_allclose(forecast.weights[used, -1], belief.weights, atol=1e-12)
    np.testing.assert_allclose(forecast.means[used, :, -1], belief.means, atol=1e-10)
    np.testing.assert_allclose(forecast.covariances[used], belief.covariances, atol=1e-12)
    expected = belief.sample(20_000, rng)
    for direction in ([1, 0], [0, 1], [5, 1]):
        assert stats.ks_2samp(direction @ batch.human_choice, expected @ direction).pvalue > 1e-4


def test_a_copy_acts_the_same_in_any_batch(human, rng):
    batch, act, _ = seated(human, 300)
    batch.state[:], batch.steps[:] = rng.normal(size=(2, 300)), np.repeat([9, 0, 1, 9, 2, 9], 50)
    batch.time[:] = np.where(np.arange(300) < 150, 2.0, rng.uniform(0, 30, 300))
    act()
    for i in range(0, 300, 13):
        single, act_alone, _ = seated(human, 1)
        for name in ("state", "steps", "time", "keys"):
            getattr(single, name)[..., 0] = getattr(batch, name)[..., i]
        act_alone()
        np.testing.assert_array_equal(single.human_choice[:, 0], batch.human_choice[:, i])


def test_a_seed_replays_its_episode_after_any_history(human):
    env = gym.make("hitl/Reachability-v0", human=human)

    def episode(env, seed):
        env.reset(seed=seed)
        return [env.step(np.zeros(2, np.float32))[4]["human_input"] for _ in range(6)]

    first = episode(env, 1)
    assert not np.array_equal(first, episode(env, 2))
    for twin in (env, copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        np.testing.assert_array_equal(episode(twin, 1), first)


def test_only_a_human_without_state_or_memory_is_open_loop(humans):
    assert [name for name, human in humans.items() if human.open_loop] == ["time", "nothing"]


def test_an_interval_has_equal_tails_and_a_limit_holds_its_share(humans, rng):
    belief = humans["time"].predict([0, 0], 3.1)
    draws, (low, high) = belief.sample(200_000, rng), belief.interval(0.9)
    np.testing.assert_allclose((draws < low).mean(axis=0), 0.05, atol=0.003)
    assert (draws[:, 0] > high[0]).mean() == pytest.approx(0.05, abs=0.003)
    assert high[1] == 1.7
    np.testing.assert_allclose(belief.share_at_limits[1], (draws == [0.5, 1.7]).mean(0), atol=0.005)


def assert_wider_and_says_so(human, x, t):
    near, far = human.predict([0, 0], 1, [[0.1, -0.5]]), human.predict(x, t, [[0.1, -0.5]])
    assert (near.status, far.status) == (Status.OK, Status.EXTRAPOLATING)
    assert (np.ptp(far.interval(0.5), axis=0) > np.ptp(near.interval(0.5), axis=0)).all()


@pytest.mark.parametrize("x", [[40, 0], [1e308] * 2])
def test_far_from_the_logged_states_the_belief_is_wider_and_says_so(human, x):
    assert_wider_and_says_so(human, x, 1)


@pytest.mark.parametrize("t", [1e9, -5])
@pytest.mark.parametrize("name", ["time", "state", "all"])
def test_outside_the_logged_times_the_belief_is_wider_and_says_so(humans, name, t):
    assert_wider_and_says_so(humans[name], [0, 0], t)


@pytest.mark.parametrize("t", [None, 1e9, -5])
def test_the_time_makes_no_difference_to_a_human_who_does_not_go_by_it(humans, t):
    usual, other = (humans["nothing"].predict([0, 0], time) for time in (1.0, t))
    assert other.status == Status.OK
    np.testing.assert_array_equal(other.covariances, usual.covariances)


def test_a_time_that_is_not_given_is_integrated_out(humans):
    belief, marginal = humans["time"].predict([0, 0]), humans["time"].mixture.marginal([1, 2])
    assert belief.status == Status.OK
    for part in ("weights", "means", "covariances"):
        np.testing.assert_allclose(getattr(belief, part), getattr(marginal, part), atol=1e-12)


def test_a_simulated_human_stays_within_its_limits_anywhere(human):
    batch, act, forecast = seated(human, 4)
    batch.state[:], batch.time[:], batch.steps[:] = [1e300, -1e300, 50, 0], [0, 1e9, 11, 1e5], 9
    act()
    forecast.update()
    assert human.limits.contains(batch.human_choice.T).all()
    np.testing.assert_allclose(forecast.weights.sum(axis=0), 1)


def test_context_is_taken_by_name_or_in_order_and_may_be_absent(humans):
    def mean(context):
        return humans["all"].predict([0, 0], 3.0, context=context).mixture.mean[0]

    assert mean({"mood": 1.0}) == mean([1.0]) > mean(None) == mean({}) > mean([-1.0])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x": [0.0]}, r"x must have shape \(2,\)"),
        ({"x": [0.0, np.nan]}, "x holds NaN"),
        ({"t": np.inf}, "t holds NaN or infinity"),
        ({"past_inputs": [0.0, 0.0]}, "past_inputs must have shape"),
        ({"past_inputs": [[0.0, np.nan]]}, "past_inputs holds NaN"),
        ({"context": {"mod": 1.0}}, "no context 'mod'"),
        ({"context": [1.0, 2.0]}, r"context \['mood'\] must have shape"),
    ],
)
def test_a_bad_query_is_refused(humans, changes, cause):
    with pytest.raises(ValueError, match=cause):
        humans["all"].predict(**{"x": [0, 0], "t": 1.0} | changes)


def test_save_then_load_changes_nothing(human, tmp_path):
    human.save(tmp_path / "a.json")
    loaded = hg.load_human(tmp_path / "a.json")
    loaded.save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    beliefs = [each.predict([0.3, 0], 2.0, LOGS.inputs[:2]) for each in (human, loaded)]
    np.testing.assert_array_equal(*(belief.sample(5, 0) for belief in beliefs))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda c: c.update(version=3), "newer"),
        (lambda c: c.update(format="hitl-gym predictor"), "not a hitl-gym human"),
        (lambda c: c.pop("mixture"), "damaged.*lacks 'mixture'"),
        (lambda c: c.pop("sharpness"), "damaged.*lacks 'sharpness'"),
        (lambda c: c.update(starts=[]), "damaged.*starts"),
        (lambda c: c["cues"].update(lags=2), "damaged.*dimensions"),
        (lambda c: c["ranges"].reverse(), "damaged.*ranges"),
        (lambda c: c["mixture"]["weights"].pop(), "damaged"),
        (lambda c: c["mixture"]["covariances"][0].reverse(), "damaged.*positive definite"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(humans, tmp_path, damage, cause):
    path = tmp_path / "human.json"
    humans["time"].save(path)
    content = json.loads(path.read_text())
    damage(content)
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=cause):
        hg.load_human(path)
