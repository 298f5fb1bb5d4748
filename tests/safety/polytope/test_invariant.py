import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import hitl_gym as hg
from hitl_gym.geometry.halfspaces import deepest_point
from hitl_gym.plants.examples import reachability_plant

BOX, INF, seeds = ([-1, -5], [1, 5]), np.inf, st.integers(0, 10_000)


def certified_set(plant, safe_set, **more):
    return hg.Shield(plant, safe_set, **more).certificate.certified_set


def assert_certified(plant, safe_set, rng, human_first=False):
    """From corners of the set, extreme inputs on every side leave the plant safe and in hand."""
    shield = hg.Shield(plant, safe_set, human_first=human_first)
    H, h = shield.certificate.certified_set.halfspaces()
    scale = shield.certificate.problem.region.half_widths
    boxes = (plant.human_limits, plant.machine_limits, plant.disturbance_limits)
    inside = deepest_point((H * scale, h))
    for direction in rng.normal(size=(4, plant.n_states)):
        corner = linprog(direction, H * scale, h, bounds=(-30, 30)).x
        x = (corner + 1e-7 * (inside - corner)) * scale
        for step in range(40):
            if step % 5 == 0:
                human, proposed, other = (
                    np.where(rng.random(box.dimension) < 0.5, box.low, box.high) for box in boxes
                )
            safe, status = shield(x, proposed, human)
            x = plant.step(x, human, safe, other)
            assert status <= hg.FilterStatus.CORRECTED
            assert safe_set.contains(x)


def cart_pole(dt, human):
    A, B = [[0, 0, 1, 0], [0, 0, 0, 1], [0, -0.98, 0, 0], [0, 21.6, 0, 0]], [0, 0, 1, -2]
    limits = {"human_limits": (-human, human), "machine_limits": (-10, 10)}
    bounds = np.array([2.4, 0.21, 3, 3])
    return hg.LinearPlant.from_continuous(A, B, dt=dt, **limits), hg.Box(-bounds, bounds)


def test_the_papers_plant_has_the_box_cut_by_one_pair_of_faces():
    plant = reachability_plant()
    H, h = certified_set(plant, BOX).halfspaces()
    slanted = (H != 0).all(axis=1)
    lengths = np.linalg.norm(H[slanted], axis=1)
    assert (len(h), slanted.sum()) == (6, 2)
    assert np.abs(H[slanted][0] / lengths[0]) == pytest.approx([0.9998, 0.0182], abs=1e-4)
    assert h[slanted] / lengths == pytest.approx(1.0256, abs=1e-3)


@pytest.mark.parametrize(("share", "height"), [(1.0, 4), (0.5, 5)])
def test_a_weaker_machine_or_a_smaller_box_is_refused_with_what_would_help(share, height):
    limits = share * np.array([0.5, 1.7])
    plant = reachability_plant().replace(machine_limits=(-limits, limits))
    with pytest.raises(hg.NoGuaranteeError, match=r"no filter can.*machine_limits"):
        hg.Shield(plant, ([-1, -height], [1, height]))


def test_a_carts_set_follows_its_braking_parabola(carts):
    region = certified_set(carts(dt=0.02), ([-1, -np.inf], [1, np.inf]))
    for speed in (0.5, 1.0, 2.0):
        stop = 1 - speed**2 / (2 * (3 - 1))
        assert region.contains([stop - 0.01, speed])
        assert not region.contains([stop + 0.01, speed])


def test_seeing_the_human_first_saves_a_set_narrower_than_the_humans_step():
    plant = hg.LinearPlant([[1.0]], [1.0], human_limits=(-1, 1), machine_limits=(-2, 2))
    assert certified_set(plant, (-0.5, 0.5), human_first=True).contains([0.499])
    with pytest.raises(hg.NoGuaranteeError):
        certified_set(plant, (-0.5, 0.5))


def test_a_machine_as_strong_as_the_human_holds_an_integrator(violations):
    plant = hg.LinearPlant([[1.0]], [0.1], human_limits=(-1, 1), machine_limits=(-1, 1))
    assert violations(plant, (-1, 1)) == 0


@pytest.mark.parametrize(("count", "dt"), [(1, 0.1), (1, 0.001), (2, 0.1), (6, 0.1)])
def test_sets_of_many_states_and_short_steps_are_invariant(count, dt, carts, rng):
    assert_certified(carts(count, dt), hg.Box([-1, -2] * count, [1, 2] * count), rng)


def test_a_safe_set_with_one_wall_gets_a_top_speed(carts, rng):
    plant, wall = carts(), hg.Box([-np.inf, -np.inf], [1, np.inf])
    assert_certified(plant, wall, rng)
    assert certified_set(plant, wall).contains([[-500, -300], [-26, 10]]).all()


def test_independent_axes_each_keep_their_largest_set(carts, rng):
    one, six = (certified_set(carts(k), ([-1, -2] * k, [1, 2] * k)) for k in (1, 6))
    x = rng.uniform([-1, -2], [1, 2], (500, 6, 2))
    assert np.array_equal(six.contains(x.reshape(-1, 12)), one.contains(x).all(axis=1))


def test_a_state_that_no_face_feels_may_drift_into_its_stop(carts, rng):
    cart = carts()
    plant = cart.replace(
        A=np.pad(cart.A, (0, 2)) + np.diag([0, 0, 1, 1.1]),
        B_human=[0.005, 0.1, 1, 1],
        B_machine=[0.005, 0.1, 0, 0],
        B_disturbance=None,
        states=None,
        state_limits=([-INF, -INF, 0, -INF], INF),
    )
    wide = certified_set(plant, ([-1, -2, -INF, -INF], [1, 2, INF, INF]))
    x = rng.uniform(-1, 1, (500, 4)) * [1, 2, 1e6, 1e6]
    assert np.array_equal(
        wide.contains(x), certified_set(cart, ([-1, -2], [1, 2])).contains(x[:, :2])
    )


def test_a_gap_between_two_cars_is_kept_wherever_they_are(rng):
    A = np.kron(np.eye(2), [[0, 1, 0], [0, 0, 1], [0, 0, -3]])
    plant = hg.LinearPlant.from_continuous(
        A,
        3 * np.eye(6)[2],
        human_limits=(-1, 1),
        machine_limits=(-4, 4),
        B_disturbance=3 * np.eye(6)[5],
        disturbance_limits=(-1, 1),
    )
    gap = hg.Polytope.between([[1, 0, 0, -1, 0, 0]], [-10], [10])
    assert certified_set(plant, gap).contains([1e4, 30, 0, 1e4 + 5, 30, 0])
    assert_certified(plant, gap, rng)


@pytest.mark.parametrize(("dt", "human"), [(0.02, 7.0), (0.001, 3.0)])
def test_a_strong_human_or_a_short_step_leaves_a_cart_pole_half_of_its_track(dt, human, rng):
    plant, box = cart_pole(dt, human)
    assert certified_set(plant, box).contains([[1.2, 0, 0, 0], [0, 0.06, 0, 0]]).all()
    assert_certified(plant, box, rng)


def test_risk_takes_nothing_from_a_set_that_has_room_for_the_humans_step(white_noise, rng):
    plant, box = cart_pole(0.02, 7.0)
    worst = hg.Shield(plant, box)
    risky = hg.Shield(plant, box, risk=0.5, model=white_noise(1, 4), steps=10)
    answers = []
    for x in 0.3 * rng.uniform(box.low, box.high, (50, 4)):
        risky.reset()
        answers.append(worst(x, [10.0]))
        assert risky(x, [10.0]) == answers[-1]
    assert hg.FilterStatus.CORRECTED in [status for _, status in answers]


def test_a_machine_with_more_inputs_than_states_cancels_the_human_that_it_sees(rng):
    A, B = np.eye(5) + 0.01 * rng.normal(size=(5, 5)), 0.01 * rng.normal(size=(5, 8))
    plant = hg.LinearPlant(A, B, human_limits=(-0.9, 0.9), machine_limits=(-1, 1))
    assert_certified(plant, hg.Box(-np.ones(5), np.ones(5)), rng, human_first=True)


def test_a_refusal_says_when_stops_were_taken_for_walls(carts):
    plant = carts(2, machine_limits=(-3, 0), state_limits=([-INF, 0] * 2, INF))
    with pytest.raises(hg.NoGuaranteeError, match="takes for walls"):
        hg.Shield(plant.replace(human_limits=(-1, -0.5)), (-INF, 1))


def test_a_safe_set_of_too_many_faces_is_refused(carts, rng):
    with pytest.raises(ValueError, match="faces of safe_set is 1,001, past the limit"):
        hg.Shield(carts(), hg.Polytope(rng.normal(size=(1_001, 2)), np.ones(1_001)))


@given(seeds, st.integers(1, 12), st.integers(1, 4), st.booleans())
def test_every_corner_of_a_random_plants_set_stays_safe(random_task, seed, n, m, human_first):
    plant, box = random_task(seed, n, m, units=True)
    assert_certified(plant, box, np.random.default_rng(seed), human_first)


def springs(*more):
    """Three masses, pushed at both ends. Further states move by `more`, and push the middle one."""
    stiffness, k = np.eye(3, k=1) + np.eye(3, k=-1) - 2 * np.eye(3), len(more)
    A = np.pad(np.block([[0 * stiffness, np.eye(3)], [stiffness, -0.3 * np.eye(3)]]), (0, k))
    A[4, 6:], A[6:, 6:] = 1, more
    limits = {"human_limits": (-0.3, 0.3), "machine_limits": (-2, 2)}
    bounds = np.array([1.0] * 6 + [0.2] * k)
    plant = hg.LinearPlant.from_continuous(A, np.eye(6 + k)[:, [3, 5]], **limits)
    return plant, hg.Box(-bounds, bounds)


@pytest.mark.parametrize("count", [1, 2])
def test_constant_biases_are_held_against_right_up_to_their_bounds(count, rng):
    plant, box = springs(*np.zeros((count, count)))
    assert_certified(plant, box, rng)
    assert hg.Shield(plant, box)([0] * 6 + [0.2] * count, [0, 0])[1] == hg.FilterStatus.PASSED


def test_a_bias_with_no_bound_is_certified_as_far_as_it_can_be_held(rng):
    plant, _ = springs([0])
    box = hg.Box([-1] * 6 + [-INF], [1] * 6 + [INF])
    assert_certified(plant, box, rng)
    # At rest the middle mass lies bias / 2 beyond the mean of the others, so 4 is the most.
    held = certified_set(plant, box).contains(np.outer([0.5, 4.1], np.eye(7)[6]))
    assert held.tolist() == [True, False]


@pytest.mark.long
@given(seeds, st.integers(3, 8), st.integers(1, 3), st.booleans())
def test_a_constant_that_is_mixed_into_every_state_stays_safe(random_task, seed, n, m, human_first):
    (plant, box), rng = random_task(seed, n, m), np.random.default_rng(seed)
    A = np.block([[plant.A, 0.01 * rng.normal(size=(n, 1))], [np.zeros(n), 1]])
    turn = np.linalg.qr(rng.normal(size=(n + 1, n + 1)))[0]
    gains = ("B_human", "B_machine", "B_disturbance")
    turned = {name: turn[:, :n] @ getattr(plant, name) for name in gains}
    plant = plant.replace(A=turn @ A @ turn.T, states=None, state_limits=None, **turned)
    safe_set = hg.Polytope.between(turn.T, [*box.low, -1], [*box.high, 1])
    assert_certified(plant, safe_set, rng, human_first)


@pytest.mark.parametrize("motion", [([0, 1], [-1, 0]), ([0, 1], [0, 0])])
def test_a_motion_that_nobody_steers_is_named_in_the_refusal(motion):
    with pytest.raises(hg.NoGuaranteeError, match="cannot steer and that never settles"):
        hg.Shield(*springs(*motion))


def test_the_script_finds_a_cart_as_free_as_any_filter_could_leave_it(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["filter_reach.py", "cart", "--rays", "3"])
    runpy.run_path(str(Path(__file__).parents[3] / "scripts/filter_reach.py"), run_name="__main__")
    *_, reach, best, _ = capsys.readouterr().out.replace("%", "").split("|")
    assert int(best) - 2 <= int(reach) <= int(best)
