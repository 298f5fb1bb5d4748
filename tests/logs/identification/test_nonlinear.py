"""Nonlinear equations from noisy closed-loop logs, judged by the systems that made them."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hitl_gym as hg
from hitl_gym.logs.identification import identify, nonlinear
from hitl_gym.logs.identification.subsets import Regression
from hitl_gym.plants.equations import name_of, turned, values_of

SCRIPT = Path(__file__).parents[3] / "scripts" / "identification" / "systems.py"
SYSTEMS = runpy.run_path(str(SCRIPT))["SYSTEMS"]
PENDULUM, UNICYCLE, BICYCLE = map(SYSTEMS.get, ["pendulum", "unicycle", "bicycle"])
TRUE_BICYCLE = [{"v": 1}, {}, {"v tan(steering)": 1.25}, {"v": -0.5, "throttle": 2}]


class Identified(Exception):
    pass


@pytest.fixture
def found(monkeypatch):
    """The equations that `identify_plant` would compile, their delay, and their terms by name."""

    def stop(steps, candidate):
        equations = nonlinear.completed(steps, candidate)[0]
        rows = [{name_of(k, steps.names): v for k, v in row.items()} for row in equations.rows()]
        raise Identified(equations, candidate.delay, rows)

    def run(system, table, **options):
        names = {"states": system.states, "inputs": system.inputs, "dt": system.dt}
        with pytest.raises(Identified) as stopped:
            hg.identify_plant(table, **names | options)
        return stopped.value.args

    monkeypatch.setattr(identify, "_nonlinear_plant", stop)
    return run


def like(rows, rel):
    return [pytest.approx(row, rel=rel) for row in rows]


@pytest.mark.parametrize(
    "how",
    [{}, {"noise": 0}, {"noise": 5}, {"gust": 0.03}, {"delay": 2}, {"trials": 1, "steps": 3000}],
)
def test_a_pendulum_gives_its_equations_and_delay(found, how):
    _, delay, rows = found(PENDULUM, PENDULUM.logs(0, **how))
    true = [{"rate": 1}, {"sin(angle)": -9.81, "rate": -0.3, "torque": 2}]
    assert (delay, rows) == (how.get("delay", 0), like(true, 0.05))


def test_a_pose_is_found_wherever_the_logs_are_and_however_their_heading_wraps(found):
    table = BICYCLE.logs(0, trials=10)
    moved = table.assign(x=table.x + 5e5, y=table.y - 4e6, heading=table.heading % (2 * np.pi))
    equations, _, rows = found(BICYCLE, moved)
    assert (equations.pose, equations.continuous, rows) == (
        (0, 1, 2),
        True,
        like(TRUE_BICYCLE, 0.01),
    )


def test_logs_of_whole_euler_steps_give_a_discrete_plant(found):
    euler = replace(BICYCLE)
    euler.step = lambda x, u, parts: x + euler.dt * np.array(euler.rate(x, u))
    equations, _, rows = found(euler, euler.logs(0, trials=10), **euler.hints)
    assert (equations.continuous, rows) == (False, like(TRUE_BICYCLE, 0.01))


@pytest.mark.parametrize("kind", ["disturbances", "machine_inputs"])
def test_other_inputs_enter_the_equations(found, kind):
    others = {"inputs": ["steering"], kind: ["throttle"]}
    rows = found(BICYCLE, BICYCLE.logs(0, trials=10), **BICYCLE.hints, **others)[2]
    assert rows == like(TRUE_BICYCLE, 0.01)


@pytest.mark.parametrize("name", ["multirotor", "skid-steer", "boat"])
def test_the_bounds_cover_the_true_system_under_any_inputs(found, name, rng):
    system, table = SYSTEMS[name], SYSTEMS[name].logs(1, trials=12)
    equations = found(system, table, **system.hints)[0]
    x = table[system.states].to_numpy().T
    u = rng.uniform(*system.limits, (len(table), len(system.inputs))).T
    following = equations.step(x, u, system.dt)
    errors, middle = (system.step(x, u) - following) / system.dt, (x + following) / 2
    errors = turned(errors, equations.pose, -middle[2]) if equations.pose else errors
    sizes = np.abs(values_of(equations.terms, np.vstack([middle, u])))
    bounds, motion = equations.bounds @ sizes, (np.abs(equations.gains) @ sizes).mean(axis=1)
    motion[1] = motion[0]  # a vehicle may slip sideways by a share of its speed
    assert (np.abs(errors) <= bounds).mean(axis=1).min() > 0.995
    assert (bounds.mean(axis=1) < 0.25 * motion).all()


def test_sensor_noise_moves_nothing_at_rest_but_a_gust_and_a_current_do(found):
    def at_rest(system, **how):
        equations = found(system, system.logs(0, **how), **system.hints)[0]
        return [row.get((), 0.0) for row in equations.rows(equations.bounds)]

    assert at_rest(BICYCLE, noise=3) == [0, 0, 0, 0]
    *pose, speed = at_rest(BICYCLE, gust=0.03)
    assert pose == [0, 0, 0] and speed > 3 * 2 * 0.06  # three spreads of what the gust does
    adrift = replace(UNICYCLE, rate=lambda x, u: np.add(UNICYCLE.rate(x, u), [[0.15], [0], [0]]))
    assert min(at_rest(adrift)[:2]) > 0.15


def test_a_pendulum_that_hardly_swings_stays_linear_and_so_does_one_that_must():
    names = (PENDULUM.states, PENDULUM.inputs, PENDULUM.dt)
    calm = replace(PENDULUM, operator=lambda x, wish: [0.3 * wish[0] - x[1]], start=[0.05, 0.05])
    assert hg.identify_plant(calm.logs(0), *names).A[1, 0] == pytest.approx(-0.485, abs=0.01)
    with pytest.warns(UserWarning, match="the plant is not linear"):
        insisted = hg.identify_plant(PENDULUM.logs(0), *names, linear=True, angles=["angle"])
    assert insisted.A[1, 0] < -0.1 and insisted.angles == []


def test_a_linear_plant_of_a_vehicle_comes_with_a_warning():
    with pytest.warns(UserWarning, match="next to nothing of 'x' and 'y'.* leave out linear=True"):
        plant = hg.identify_plant(
            UNICYCLE.logs(0), UNICYCLE.states, UNICYCLE.inputs, 0.1, linear=True
        )
    assert plant.A.shape == (3, 3)


@pytest.mark.parametrize(
    ("system", "change", "options", "message"),
    [
        (
            BICYCLE,
            {},
            {"states": ["x", "y", "v"]},
            "'x' and 'y'.* the heading in which they travel",
        ),
        (PENDULUM, {}, {"states": ["angle"]}, "nothing of 'angle'.* a speed or a rate"),
        (BICYCLE, {}, {"pose": ["y", "x", "heading"]}, r"give pose=\['x', 'y', 'heading'\]"),
        (BICYCLE, {"heading": lambda f: np.degrees(f.heading)}, {}, "'heading' .* in degrees"),
        (BICYCLE, {"v": lambda f: f.v.mask(f.index == 777, -999)}, {}, "'v' is -999 at t = 17.7"),
        (BICYCLE, {}, {"pose": ["x", "y", "yaw"]}, "each name in pose must be one of"),
        (SYSTEMS["multirotor"], {}, {"pose": ["x", "z", "tilt"]}, "in the world's frame"),
    ],
)
def test_what_stands_in_the_way_is_named(system, change, options, message):
    names = {"states": system.states, "inputs": system.inputs, "dt": system.dt}
    with pytest.raises(ValueError, match=message):
        hg.identify_plant(system.logs(0, trials=8).assign(**change), **names | options)


def test_the_fit_is_the_error_on_trials_that_were_held_out(rng):
    """For x⁺ = 0.9x + u + w, the error k steps on has the variance (1 − 0.81ᵏ) / 0.19 of w's."""
    system = replace(
        PENDULUM, states=["x"], start=[1], noise=[0], operator=lambda x, wish: wish[:1]
    )
    system.step = lambda x, u, parts: 0.9 * x + u + 0.1 * rng.normal(size=x.shape)
    table = system.logs(0, trials=40)
    fit = hg.identify_plant(table, ["x"], system.inputs, system.dt).fit
    steps = np.arange(1, 21)
    assert fit.error[:, 0] == pytest.approx(0.1 * np.sqrt((1 - 0.81**steps) / 0.19), rel=0.12)
    still = [table.groupby("trial").x.diff(k).std() for k in steps]
    assert fit.standing_still[:, 0] == pytest.approx(still, rel=0.15)
    assert "10 of 40 trials" in str(fit)
    assert "stretches" in str(hg.identify_plant(table[:300], ["x"], system.inputs, system.dt).fit)


def test_the_mouse_stays_linear_with_its_speeds_and_without(mouse_csv):
    for states in (["px", "py", "vx", "vy"], ["px", "py"]):
        plant = hg.identify_plant(mouse_csv, states, ["ux", "uy"], 0.1)
        assert plant.linear and (plant.fit.error < 0.15 * plant.fit.standing_still).all()


@given(st.integers(0, 1000))
def test_no_one_change_improves_the_chosen_columns(seed):
    rng = np.random.default_rng(seed)
    columns = (np.eye(7) + rng.normal(size=(7, 7))) @ rng.normal(size=(7, 30))
    target, costs = columns[0] - columns[3] + rng.normal(size=30), rng.uniform(0, 5, 7)

    def total(chosen):
        known = columns[sorted(chosen)].T
        left = target - known @ np.linalg.lstsq(known, target)[0]
        return left @ left + costs[sorted(chosen)].sum()

    best = Regression(columns).select(target, [5], costs, lambda squares: squares, 7)
    chosen = set(best.columns)
    near = [chosen - {a} | {b} - {7} for a in range(8) for b in range(8)]
    assert best.total == pytest.approx(min(map(total, near))) == pytest.approx(total(chosen))


def tracking_errors(law, pole, rng):
    """The error and the input of people who follow a sum of sines, which is not logged."""
    t, rates = np.arange(600) / 10, 2 * np.pi * np.array([0.07, 0.17, 0.31, 0.53, 0.89])
    target = np.sin(t[:, None, None] * rates + rng.uniform(0, 7, (8, 5))) @ (1 / (1 + rates))
    (e, u), cursor, wobble = np.zeros((2, 600, 8)), target[0], 0.0
    for k in range(600):
        e[k], wobble = target[k] - cursor, 0.8 * wobble + rng.normal(0, 0.03, 8)
        u[k] = law(1.5 * e[max(k - 2, 0)] + wobble)
        cursor = cursor + 0.1 * (2 * u[k] - pole * cursor)
    columns = {"trial": np.tile(range(8), 600), "t": t.repeat(8), "e": e.ravel(), "u": u.ravel()}
    return pd.DataFrame(columns)


@pytest.mark.parametrize("seed", range(3))
def test_a_tracking_error_alone_gives_no_nonlinear_plant(seed):
    table = tracking_errors(
        lambda wish: 0.5 * np.sign(wish) * (abs(wish) > 0.15), 0, np.random.default_rng(seed)
    )
    with pytest.warns(UserWarning, match="not logged moves 'e'.* the target as context"):
        plant = hg.identify_plant(table, ["e"], ["u"], 0.1)
    assert plant.linear and plant.delay == 0 and plant.B_human.item() < 0


def test_a_targets_period_is_not_taken_for_a_dead_time(rng):
    with pytest.raises(ValueError, match=r"dead time.* not logged moves 'e'"):
        hg.identify_plant(tracking_errors(lambda wish: wish, 1, rng), ["e"], ["u"], 0.1)


def test_an_arm_is_predicted_about_as_well_as_by_its_true_equations(found):
    system = SYSTEMS["arm"]
    equations = found(system, system.logs(1, trials=15), **system.hints)[0]
    rows = system.logs(8, trials=200, steps=21)[system.states + system.inputs].to_numpy()
    states, inputs = np.split(rows.reshape(200, 21, -1).transpose(1, 2, 0), [4], axis=1)
    ours = true = states[0]
    for u in inputs[:-1]:
        ours, true = equations.step(ours, u, system.dt), system.step(true, u)
    assert np.linalg.norm(ours - states[-1]) < 1.2 * np.linalg.norm(true - states[-1])
