"""Plants from rate(x, u) or step(x, u), and what angles= and pose= state."""

import math
import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import hitl_gym as hg

POSE = ["x", "y", "heading"]
CAR = {"states": POSE, "inputs": ["speed", "steer"], "dt": 0.05}


def bicycle(x, u):
    speed, steer = u
    return np.array([speed * np.cos(x[2]), speed * np.sin(x[2]), speed * np.tan(steer) / 0.5])


def rotor(x, u, d):
    return (x[0] + 0.1 * x[1]) % (2 * math.pi), x[1] + 0.1 * (u[0] * math.cos(x[0]) + d[0])


@pytest.fixture(scope="module")
def car():
    return hg.NonlinearPlant(bicycle, **CAR, human_limits=([-0.3, -0.6], [1, 0.6]), pose=POSE)


@pytest.mark.filterwarnings("error:.*as Python")
def test_a_rate_is_integrated_under_the_sum_of_the_inputs(car):
    x, human, machine = [1.0, 2.0, 3.1], np.array([0.7, 0.2]), np.array([0.2, 0.3])
    exact = solve_ivp(lambda t, x: bicycle(x, human + machine), (0, 0.05), x, rtol=1e-12).y[:, -1]
    for plant in (car, pickle.loads(pickle.dumps(car))):
        assert np.allclose(plant.step(x, human, machine), exact, rtol=0, atol=1e-8)
    assert (car.continuous, car.affine, car.angles) == (True, False, ["heading"])
    assert car.machine_limits == hg.Box([-1, -0.6], [1, 0.6])


def test_a_constant_steer_drives_round_a_circle(car):
    path, radius = car.simulate([0, 0, 0], np.tile([1.0, 0.5], (200, 1))), 0.5 / math.tan(0.5)
    heading = 0.05 * np.arange(201) / radius
    circle = np.column_stack([radius * np.sin(heading), radius * (1 - np.cos(heading)), heading])
    assert np.allclose(path, circle, atol=1e-8)
    assert np.allclose(car.wrap(path)[:, 2], np.angle(np.exp(1j * heading)))


@pytest.mark.filterwarnings("error:.*as Python")
def test_a_step_may_take_disturbances_and_wrap_its_own_angle():
    plant = hg.NonlinearPlant(
        step=rotor, states=["a", "w"], inputs=1, disturbances=1, dt=0.1, angles=["a"]
    )
    assert np.allclose(plant.step([1, 2], [0.5], [0.25], [3]), rotor([1, 2], [0.75], [3]))
    assert plant.step([0, -1]) == pytest.approx([-0.1, -1])
    assert np.allclose(plant.simulate([6, 2], np.zeros(5))[:, 0], 6 + 0.2 * np.arange(6))
    with pytest.raises(ValueError, match="call step"):
        plant.rate([0, 0])


def test_simulate_delays_commands_but_not_disturbances():
    plant = hg.LinearPlant([[1.0]], [1.0], [10.0], B_disturbance=[100.0], delay=2)
    assert plant.simulate([0], [1, 2, 3, 4], [1], [1, 0, 0, 0])[:, 0].tolist() == [
        *(0, 100, 100, 111, 123)
    ]
    assert plant.simulate([[0], [5]], np.ones((3, 1))).shape == (2, 4, 1)
    with pytest.raises(ValueError, match="do not broadcast"):
        plant.simulate([0], [1, 2, 3], [1, 2])


@pytest.mark.filterwarnings("ignore:.*as Python")
@pytest.mark.parametrize(
    ("effect", "affine"),
    [
        (lambda x, u: np.cos(x) * u + x**3, True),
        (lambda x, u: min(u, 5.0), False),
        (lambda x, u: u * (abs(u) > 0.01), False),
        (lambda x, u: u * abs(u) if x > 20 else u, False),
        (lambda x, u: u * u if 0.5 < x < 0.500001 else u, False),
        (lambda x, u: u + np.exp(-1e12 * (x - 0.3) ** 2) * np.sin(u), False),
        (lambda x, u: 0.0 if abs(u - 0.3) < 1e-9 else u, False),
        (lambda x, u: u / (2 + math.cos(x)) if x > 0.5 else -(2 * u - x), True),
    ],
)
def test_a_plant_tells_whether_the_equations_are_affine(effect, affine):
    held = {"effect": effect}  # which keeps it from compiling, to save time
    plant = hg.NonlinearPlant(
        step=lambda x, u: [held["effect"](x[0], u[0])],
        states=1,
        inputs=1,
        dt=1,
        human_limits=(-1, 1),
    )
    assert plant.affine == affine


@pytest.mark.filterwarnings("ignore:.*as Python")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: [x[0], x[1], math.radians(x[2])], "in degrees"),
        (lambda x: [x[0], x[1], x[2] / 2], "periodic functions"),
        (lambda x: [x[0], x[1], -x[2]], "heading changes how x moves"),
        (lambda x: [x[0], x[1], x[2] + 0.01 * x[1]], "y changes how"),
    ],
)
def test_a_pose_that_the_equations_contradict_is_refused(change, message):
    held = {"change": change}
    with pytest.raises(ValueError, match=message):
        hg.NonlinearPlant(lambda x, u: bicycle(held["change"](x), u), **CAR, pose=POSE)


def test_a_linear_plant_keeps_its_angles(tmp_path):
    wheel = hg.LinearPlant.from_continuous([[0, 1], [0, -1]], [0, 1], angles=["x1"])
    wheel.to_toml(tmp_path / "wheel.toml")
    copies = (hg.LinearPlant.from_toml(tmp_path / "wheel.toml"), wheel.replace(dt=0.2))
    assert [plant.angles for plant in (*copies, wheel.from_json(wheel.to_json()))] == [["x1"]] * 3
    with pytest.raises(ValueError, match="changes how x1 moves"):
        hg.LinearPlant.from_continuous([[0, 1], [-1, 0]], [0, 1], angles=["x1"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": bicycle}, "either rate"),
        ({"angles": ["yaw"]}, "each name in angles"),
        ({"angles": "heading"}, "list of names"),
        ({"pose": ["x", "y"]}, "three states"),
        ({"pose": POSE, "state_limits": (-3, 3)}, "both go round"),
        ({"disturbances": ["wind"]}, r"rate\(x, u, d\) failed"),
        ({"states": 4}, "must give 4 numbers"),
        ({"dt": None}, "dt="),
    ],
)
def test_slips_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        hg.NonlinearPlant(bicycle, **CAR | options)


def test_a_car_that_brakes_at_rest_stays_where_it_is():
    stop = ([-np.inf, 0], np.inf)
    car = hg.NonlinearPlant(lambda x, u: (x[1], u[0]), 2, 1, 0.1, state_limits=stop, substeps=2)
    assert not car.simulate([0, 0], np.full(10, -3.0)).any()


@pytest.mark.filterwarnings("ignore:.*as Python")
def test_a_rate_and_a_step_that_are_swapped_are_pointed_out(car):
    held = {"rate": bicycle, "step": lambda x, u: x + 0.05 * np.array(bicycle(x, u))}
    for kind, other in (("rate", "step"), ("step", "rate")):
        with pytest.warns(UserWarning, match=f"pass it as {kind}="):
            hg.NonlinearPlant(**{other: lambda x, u, kind=kind: held[kind](x, u)}, **CAR)
    with pytest.raises(ValueError, match=r"\(3,\).* for x, y, heading; got \(2,\)"):
        car.step([0.0, 0.0])
