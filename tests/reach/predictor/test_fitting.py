import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm
from sklearn.dummy import DummyRegressor

import hitl_gym as hg
from hitl_gym.evaluation.coverage.count import (
    count_alarms,
    count_arx,
    count_predictor,
    logged_tube,
    watch_logs,
)
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.examples import game_plant
from hitl_gym.reach.predictor.learning.training import likelihood
from hitl_gym.reach.predictor.risk import KNEE, fit_tails

CART = hg.LinearPlant([[1, 0.1], [0, 0.9]], [0, 0.1], B_machine=[0, 0.2])


def record(plant, person, trials=30, steps=60, seed=0, pushes=0.0):
    """Logs of `person(x, last input, goal, rng)`. The goal is context, and the machine is noise."""
    rng = np.random.default_rng(seed)
    x, u = 0.3 * rng.normal(size=(trials, plant.n_states)), np.zeros((trials, 1))
    goals, rows = rng.normal(size=(trials, steps // 4 + 1, 1)).repeat(4, axis=1), []
    for k in range(steps):
        u = plant.human_limits.clip(person(x, u, goals[:, k], rng))
        machine = pushes * rng.normal(size=u.shape)
        rows.append(np.hstack([x, u, machine, goals[:, k]]))
        x = plant.step(x, u, machine)
    table, labels = np.stack(rows, axis=1).reshape(trials * steps, -1), np.arange(trials)
    columns = (table[:, :-3], table[:, -3:-2], table[:, -2:-1], table[:, :0])
    t, bounds = np.tile(plant.dt * np.arange(steps), trials), steps * np.arange(trials + 1)
    return hg.Logs(plant, t, *columns, bounds, labels, labels, {"goal": table[:, -1]})


def wandering(x, u, goal, rng):
    return 0.7 * u + rng.normal(size=u.shape)


def test_the_gradient_is_that_of_the_likelihood(rng):
    shapes, errors = 0.5 * rng.normal(size=(10, 5, 2, 3)), rng.normal(size=(2, 3, 2, 3))
    direction = 1e-6 * rng.normal(size=shapes.shape)
    change = likelihood(shapes + direction, errors)[0] - likelihood(shapes - direction, errors)[0]
    assert -change.sum() / 2 == pytest.approx(
        (likelihood(shapes, errors)[1] * direction).sum(), 1e-4
    )


def test_path_tubes_hold_whole_paths_with_a_logged_machine_and_a_flat_first_step():
    predictor = hg.fit_predictor(record(CART, wandering, pushes=3.0), horizon=6)
    fresh = record(CART, wandering, 100, seed=1)
    counted = count_predictor(predictor, fresh)
    assert 0.93 < counted.path.share < 0.98 < counted.step.share + 0.005
    assert counted.volume < 1.3 * count_arx(fresh, fresh, 6, np.arange(2), 0.95, "path").volume
    first = logged_tube(predictor, fresh, 20, np.zeros((len(fresh), 0))).at(1)
    assert not first.contains(fresh.states[21] + [1e-3, 0])


def test_context_narrows_the_set_and_may_be_left_out():
    logs = record(CART, lambda x, u, goal, rng: goal + 0.1 * rng.normal(size=u.shape), 16)
    predictor = hg.fit_predictor(logs, horizon=1, outputs=["x2"], context=["goal"])
    told, blind = (predictor.predict([0, 0], 2.0, context=c).at(1) for c in ({"goal": 1.0}, None))
    assert told.center == pytest.approx([0.1], abs=0.01)
    assert told.volume() < 0.25 * blind.volume()
    with pytest.raises(ValueError, match=r"safe set bounds \['x1'\].*outputs are \['x2'\]"):
        predictor.watch(Batch(CART, 1), hg.Box([-1, -1], [1, 1]))


def test_a_stick_held_at_its_stop_is_covered_and_no_misfit():
    def person(x, u, goal, rng):
        return np.where(rng.random(u.shape) < 0.08, 3 * rng.normal(size=u.shape), u)

    plant = CART.replace(human_limits=(-1, 1), state_limits=([-np.inf, -0.6], [np.inf, np.inf]))
    predictor = hg.fit_predictor(record(plant, person), horizon=4, outputs=["x2"], covers="step")
    fresh = record(plant, person, 100, seed=1)
    assert 0.93 < count_predictor(predictor, fresh).step.share < 0.985
    assert count_alarms(predictor, fresh) < 0.12
    assert predictor.predict([0, -0.6], 3.0, [[-1]] * 9).at(4).scatter().min() >= -0.6


def test_a_nonlinear_plant_is_predicted_and_must_be_given_to_load(tmp_path):
    def person(x, u, goal, rng):
        return -2 * x[:, 1:] + 0.5 * rng.normal(size=u.shape)

    plant = game_plant()
    predictor = hg.fit_predictor(record(plant, person), horizon=5, covers="step")
    assert 0.92 < count_predictor(predictor, record(plant, person, 60, seed=1)).step.share < 0.985
    predictor.save(tmp_path / "p.npz")
    with pytest.raises(ValueError, match="give it as plant="):
        hg.load_predictor(tmp_path / "p.npz")
    loaded = hg.load_predictor(tmp_path / "p.npz", plant)
    plain, pushed = (loaded.predict([0.1, 0], 0.5, machine=m).at(1).center for m in (None, [2.0]))
    response = plant.step([0.1, 0], machine=[2.0]) - plant.step([0.1, 0])
    assert pushed - plain == pytest.approx(response, abs=1e-3)


def test_a_person_who_does_nothing_gets_a_tiny_set():
    logs = record(CART, lambda x, u, goal, rng: u, 6, 30)
    last = hg.fit_predictor(logs, horizon=3).predict(logs.states[5], 0.5, logs.inputs[:5]).at(3)
    assert last.contains(logs.states[8])
    assert last.volume() < 1e-8


@pytest.mark.parametrize(
    ("trials", "arguments", "message"),
    [
        (10, {"confidence": 0.997}, "hold 40 windows .* takes 333"),
        (1, {"horizon": 2}, "at least 2"),
        (10, {"horizon": 100}, "shorten the horizon"),
        (10, {"covers": "episode"}, "covers must be one of"),
        (10, {"confidence": 95}, "between 0 and 1"),
        (10, {"context": [f"c{k}" for k in range(65)]}, "past the limit"),
        (10, {"context": ["wind"]}, "no context column 'wind'"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(trials, arguments, message):
    with pytest.raises(ValueError, match=message):
        hg.fit_predictor(hg.paper_logs(trials), **arguments)


@pytest.mark.long
def test_real_hands_are_held_by_sets_smaller_than_arx(mouse_csv, mouse_plant):
    fitted, counted = hg.read_logs(mouse_csv, mouse_plant).split()
    predictor = hg.fit_predictor(fitted, horizon=10, outputs=["px", "py"], covers="step")
    ours = count_predictor(predictor, counted)
    assert 0.93 < ours.last_step.share < 0.98
    assert ours.volume < 0.65 * count_arx(fitted, counted, 10, np.arange(2), 0.95, "step").volume
    assert count_alarms(predictor, counted) < 0.1


def test_the_far_tail_of_the_risk_allows_for_rare_wild_people(rng):
    groups = np.repeat(np.arange(400), 50)
    errors = rng.normal(size=(len(groups), 1, 1))
    for scales, heavy in ((np.ones(400), False), (np.where(np.arange(400) < 12, 3.0, 1.0), True)):
        sizes = np.abs(errors * scales[groups, None, None])
        inflation, _, ((gain, power),) = fit_tails(norm.sf(sizes), groups)
        plain, counted = norm.sf(3 / inflation.item()), (sizes > 3).mean() / 2
        assert (counted > 2 * plain) == heavy
        assert counted < gain * plain * (plain / KNEE) ** (power - 1) < 1.8 * counted


def test_trials_that_end_in_a_violation_do_not_hide_the_risk():
    walk, safe = hg.LinearPlant([[1.0]], [0.1]), hg.Box([-0.3], [0.3])
    task = {"plant": walk, "human": hg.Noisy(hg.ConstantHuman(), 1.0), "start": [0.0]}
    env = gym.make("hitl/SharedControl-v0", **task, safe_set=safe, terminate_on_violation=True)
    logs, fresh = hg.record(env, 150), hg.record(env, 600, seed=1000)
    predictor = hg.fit_predictor(logs, horizon=5, regressor=DummyRegressor())
    risk, left = watch_logs(predictor, fresh, safe)[0], fresh.rows_after < 5
    for part in np.array_split(np.argsort(risk), 3):
        assert 0.95 < risk[part].mean() / left[part].mean() < 1.4  # as on trials that go on
