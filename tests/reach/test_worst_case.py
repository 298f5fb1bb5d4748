import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hitl_gym import LinearPlant
from hitl_gym.plants.examples import reachability_plant
from hitl_gym.reach.worst_case import WorstCase, worst_case_sets


def test_one_step_is_the_image_of_the_limits():
    plant = reachability_plant()
    (first,) = worst_case_sets(plant, [1, 1], 1)
    assert first.volume() == pytest.approx(abs(np.linalg.det(plant.B_human)) * 1.0 * 3.4)
    assert first.contains(plant.step([1, 1], plant.human_limits.vertices())).all()


@given(st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_every_admissible_path_stays_inside(n, stops, seed):
    rng = np.random.default_rng(seed)
    plant = LinearPlant(
        rng.normal(size=(n, n)) / 2,
        rng.normal(size=(n, 1)),
        human_limits=(-1, 2),
        B_disturbance=rng.normal(size=(n, 1)),
        disturbance_limits=(0, 0.5),
        state_limits=(-0.5, np.inf) if stops else None,
    )
    start, machine = rng.random(n), rng.normal(size=(6, 1))
    x = np.tile(start, (50, 1))
    for k, reachable in enumerate(worst_case_sets(plant, start, 6, machine=machine)):
        x = plant.step(x, rng.choice([-1, 2], (50, 1)), machine[k], rng.choice([0, 0.5], (50, 1)))
        assert reachable.contains(x).all()


def test_no_limits_leave_the_set_unbounded_where_the_human_reaches():
    plant = LinearPlant([[1, 0.1], [0, 1]], [0, 0.1])
    first, second = worst_case_sets(plant, [0, 1], 2)
    assert first.contains([[0.1, 1e6], [0.2, 1]]).tolist() == [True, False]
    assert second.volume() == np.inf


def test_unknown_outputs_are_named():
    with pytest.raises(ValueError, match="outputs must be distinct states"):
        worst_case_sets(reachability_plant(), [0, 0], 3, outputs=["speed"])


@pytest.mark.parametrize("machine", [[0.2, 9.0], [[0.2, 9.0]], [[0.2, 9.0]] * 5, [[0.2, 9.0]] * 8])
def test_a_machine_input_is_held_and_limited_however_it_is_given(machine):
    plant, x = reachability_plant(), np.ones(2)
    for _ in range(5):
        x = plant.step(x, machine=plant.machine_limits.clip([0.2, 9.0]))
    assert WorstCase(plant).at(5, [1, 1], machine).center == pytest.approx(x)


def test_too_short_a_machine_sequence_is_refused():
    with pytest.raises(ValueError, match="one for each step"):
        WorstCase(reachability_plant()).at(5, [1, 1], np.zeros((3, 2)))


@pytest.mark.parametrize("stops", [None, (-1.0, np.inf)])
def test_one_set_is_the_same_as_the_last_of_many(stops, rng):
    plant, directions = reachability_plant().replace(state_limits=stops), rng.normal(size=(9, 2))
    one, many = (
        WorstCase(plant).at(7, [1, 1], [0.1, 1]),
        worst_case_sets(plant, [1, 1], 7, None, [0.1, 1]),
    )
    assert one.support(directions) == pytest.approx(many[-1].support(directions))


def test_sets_that_would_fill_the_memory_are_refused():
    with pytest.raises(ValueError, match="past the limit"):
        worst_case_sets(LinearPlant(np.eye(64), np.ones((64, 16))), np.zeros(64), 1000)
