import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from scipy.linalg import expm

import hitl_gym as hg

A = [[0.0, 1.0], [-2.0, -0.5]]
B = [[0.0, 1.0, 0.3], [1.0, 0.0, 0.0]]


def test_a_step_is_the_matrix_product(rng):
    a, b_h, b_m, b_d = (rng.normal(size=(3, k)) for k in (3, 2, 1, 4))
    x, u_h, u_m, d = (rng.normal(size=(5, 7, k)) for k in (3, 2, 1, 4))
    plant = hg.LinearPlant(a, b_h, b_m, B_disturbance=b_d)
    expected = x @ a.T + u_h @ b_h.T + u_m @ b_m.T + d @ b_d.T
    np.testing.assert_allclose(plant.step(x, u_h, u_m, d), expected, atol=1e-13)


def test_the_state_rests_against_its_limits():
    plant = hg.LinearPlant([[1.0]], [1.0], state_limits=(0, np.inf))
    assert plant.step([0.3], [-1.0]).tolist() == [0.0]


def test_a_residual_becomes_disturbances_and_replaces_the_last_one():
    plant = hg.LinearPlant(A, [0, 1], B_disturbance=[1, 1], disturbance_limits=(-3, 3))
    plant = plant.with_residual([-1, -1], [1, 1]).with_residual([0, -0.1], [0, 0.2])
    assert plant.disturbances == ["d1", "residual_x2"]
    assert plant.disturbance_limits == hg.Box([-3, -0.1], [3, 0.2])


def test_a_continuous_system_is_discretised_exactly():
    system = control.ss(A, B, np.eye(2), 0, inputs=["hand", "motor", "wind"])
    plant = hg.LinearPlant.from_control(
        system, 0.05, machine_inputs=["motor"], disturbances=["wind"]
    )
    exact = expm(0.05 * np.block([[np.array(A), np.array(B)], [np.zeros((3, 5))]]))[:2]
    np.testing.assert_allclose(plant.model.matrix, exact, atol=1e-12)
    gains = np.hsplit(np.array(B), 3)
    direct = hg.LinearPlant.from_continuous(A, *gains[:2], 0.05, B_disturbance=gains[2])
    np.testing.assert_allclose(direct.model.matrix, exact, atol=1e-12)
    assert (plant.inputs, plant.dt) == (["hand"], 0.05)


@pytest.mark.parametrize("dt", [True, None])
def test_a_system_with_no_time_step_is_refused(dt):
    with pytest.raises(ValueError, match=f"dt={dt}"):
        hg.LinearPlant.from_control(control.ss(A, B, np.eye(2), 0, dt=dt), 0.1)


def test_a_plant_round_trips_through_toml_and_json(tmp_path):
    plant = hg.LinearPlant(A, [0, 1], states=['a "b"', "ü"], human_limits=(-np.inf, 2), dt=1 / 60)
    plant.to_toml(tmp_path / "plant.toml")
    assert hg.LinearPlant.from_toml(tmp_path / "plant.toml").to_json() == plant.to_json()
    assert "    [-2.0, -0.5],\n" in (tmp_path / "plant.toml").read_text("utf-8")
    assert hg.LinearPlant.from_json(plant.to_json()).to_json() == plant.to_json()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A = [[1]]\nB = [1]\ndt = 1", "unknown key 'B'.*B_human"),
        ("A = [[1]]\nB_human = [1]", "'dt' is missing"),
        ("A = [[1]]\nB_human = [1]\ndt = 0,1", "not valid.*line 3"),
    ],
)
def test_a_bad_toml_file_names_its_fault(tmp_path, text, message):
    (tmp_path / "plant.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        hg.LinearPlant.from_toml(tmp_path / "plant.toml")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": [[1, 2]]}, "A must be square"),
        ({"A": [[1, np.nan], [0, 1]]}, "A holds NaN"),
        ({"B_human": [[1, 2, 3]]}, "B_human must have one row for each"),
        ({"states": ["a"]}, "states has 1 names"),
        ({"states": ["t", "v"]}, "'t' is taken"),
        ({"human_limits": (1, -1)}, "human_limits: low must be below high"),
        ({"human_limits": ([0, 0], [1, 1])}, "human_limits must have 1 coordinates"),
        ({"machine_limits": (1, 2)}, "must include 0"),
        ({"dt": 0}, "dt must be a positive"),
        ({"dt": True}, "dt must be a positive"),
        ({"A": np.eye(65), "B_human": np.ones(65)}, "past the limit of 64"),
    ],
)
def test_a_bad_plant_names_its_fault(changes, message):
    with pytest.raises(ValueError, match=message):
        hg.LinearPlant(**{"A": A, "B_human": [0, 1]} | changes)


@given(
    sizes=st.tuples(st.integers(1, 12), st.integers(1, 4), st.integers(1, 4), st.integers(0, 2)),
    stacks=mutually_broadcastable_shapes(num_shapes=4, max_dims=2, min_side=0, max_side=20),
)
def test_states_and_inputs_broadcast_as_in_numpy(sizes, stacks):
    rng = np.random.default_rng(sizes)
    gains = [rng.normal(size=(sizes[0], size)) for size in sizes]
    points = [rng.normal(size=(*s, k)) for s, k in zip(stacks.input_shapes, sizes, strict=True)]
    moved = hg.LinearPlant(*gains[:3], B_disturbance=gains[3]).step(*points)
    expected = sum(point @ gain.T for point, gain in zip(points, gains, strict=True))
    np.testing.assert_allclose(moved, expected, atol=1e-12, strict=True)


def test_many_points_step_as_each_does_alone(rng):
    plant, x, u = hg.LinearPlant(A, [0, 1]), rng.normal(size=(300, 2)), rng.normal(size=(300, 1))
    np.testing.assert_array_equal(plant.step(x, u), list(map(plant.step, x, u)))
    with pytest.raises(ValueError, match="do not broadcast"):
        plant.step(x, u[:7])


def test_a_plant_cannot_be_changed_behind_what_was_built_on_it():
    with pytest.raises(AttributeError, match="dt cannot be changed"):
        hg.LinearPlant(A, [0, 1]).dt = 0.5


def test_outputs_become_states_or_their_loss_is_told():
    system = control.ss(control.tf([3, 8], [1, 2, 5, 1]), outputs=["angle"])
    with pytest.warns(UserWarning, match="C and D are not used.*'angle'"):
        hg.LinearPlant.from_control(system, 0.1)
    plant, path = hg.LinearPlant.from_control(system, 0.1, outputs=True), [np.zeros(3)]
    for _ in range(20):
        path.append(plant.step(path[-1], [1.0]))
    response = control.step_response(system, 0.1 * np.arange(21)).outputs
    np.testing.assert_allclose(np.array(path)[:, plant.states.index("angle")], response, atol=1e-10)
    with pytest.raises(ValueError, match="through D"):
        hg.LinearPlant.from_control(control.ss(-1, 1, 1, 2), 0.1, outputs=True)


def test_a_plants_names_cannot_be_reordered():
    with pytest.raises(TypeError, match="cannot be changed"):
        hg.LinearPlant(np.eye(2), [0, 1]).states.reverse()
