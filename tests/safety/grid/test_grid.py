"""The grid filter's promise, judged by exact solutions and by scipy."""

import math
import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import hitl_gym as hg
from hitl_gym.plants.margin import Margin
from hitl_gym.safety.grid.step import HeldSet, Judge, bind_test
from hitl_gym.safety.grid.value import Cells, ValueGrid, least_between
from hitl_gym.safety.problem import FilterBuffers, SafetyProblem
from hitl_gym.safety.search import Candidates

INF, OUTSIDE = np.inf, hg.FilterStatus.OUTSIDE
LIMITS = {"human_limits": (-1, 1), "machine_limits": (-3, 3)}


def linear(A, B=(0, 1), **more):
    return hg.LinearPlant.from_continuous(A, B, **LIMITS | more)


def accepts(shield, states):
    return np.array([shield(x, np.nan)[1] != OUTSIDE for x in states])


def edge_states(shield, box, count):
    """The last accepted states along rays from the origin of a plane."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    good, bad = np.zeros((count, 2)), 2 * np.column_stack([np.cos(angles), np.sin(angles)]) * box
    for _ in range(24):
        middle = (good + bad) / 2
        passed = accepts(shield, middle)[:, None]
        good, bad = np.where(passed, middle, good), np.where(passed, bad, middle)
    return good


@pytest.fixture(scope="module")
def pendulum():
    limits = {"human_limits": (-3, 3), "machine_limits": (-12, 12)}
    return hg.ControlAffinePlant(
        lambda x: (x[1], 9.81 * math.sin(x[0])), [0, 1], states=2, **limits
    )


@pytest.mark.parametrize("n", [1, 2, 3])
def test_the_least_value_along_a_line_is_exact(n, rng):
    grid = ValueGrid.over(hg.Box(-np.ones(n), np.ones(n)), 6)
    grid.values[:] = rng.normal(size=grid.values.shape)
    for ends in rng.uniform(-1.3, 1.3, (40, n, 2)):
        sampled = grid.at(np.linspace(*ends.T, 20_001).T).min()
        assert sampled - 2e-3 <= least_between(grid, ends, 0, 1) <= sampled + 1e-9


def test_crossings_lie_on_the_edge_of_the_set(rng):
    grid = ValueGrid.over(hg.Box([-1, 0, 2], [1, 3, 4]), 5)
    grid.values[:] = rng.normal(size=grid.values.shape)
    cells = Cells(grid)
    every = np.flatnonzero(cells.touching(np.ones((5, 5, 5), bool)))
    rows, shares = cells.crossings(every, rng.uniform(0, 0.5, (len(every), 3)), 0.5, 2)
    assert len(every) == 4**3 < len(rows)
    assert grid.at(cells.states(cells.places(every[rows], shares))) == pytest.approx(0, abs=1e-12)


def test_a_step_fails_if_a_human_between_the_limits_could_reach_a_gap_in_the_set():
    plant = hg.LinearPlant([[1.0]], [0.5], **LIMITS)
    grid = ValueGrid.over(hg.Box([-1], [1]), 21)
    grid.values[:, 0, 0] = np.abs(grid.nodes()[:, 0] - 0.2) - 0.1
    buffers = FilterBuffers.of(plant, np.zeros((1, 1)))
    judge, candidates = (
        Judge.of([HeldSet(grid, Margin(np.zeros((0, 3))), np.zeros(2))], 1),
        Candidates.of(buffers),
    )
    bind_test(SafetyProblem(plant, hg.Box([-1], [1]), False), judge, buffers, candidates)()
    assert candidates.margin == pytest.approx([-0.1], abs=1e-3)


@pytest.mark.parametrize(
    ("A", "box"),
    [
        ([[0, 1], [-150, -0.5]], [0.1, 3]),
        ([[0, 1], [6, 0]], [1, 2]),
        ([[-1, 60], [0, -90]], [1, 2]),
    ],
    ids=["resonant", "unstable", "stiff"],
)
def test_a_linear_plant_stays_safe_between_samples_from_the_edge_of_what_is_accepted(A, box, rng):
    shield = hg.Shield(linear(A), (-np.array(box), box), method="grid")
    rates = np.pad(np.column_stack([A, [0, 1]]), ((0, 1), (0, 0)))
    moves = np.array([expm(rates * t)[:2] for t in np.linspace(0, 0.1, 65)])
    x, peak = edge_states(shield, box, 100), 0.0
    for _ in range(30):
        outwards = np.sign(x[:, 1]) * rng.choice([1, 1, 1, -1], len(x))
        machine, statuses = zip(*map(shield, x, 3 * outwards), strict=True)
        path = moves @ np.vstack([x.T, np.ravel(machine) + outwards])
        x, peak = path[-1].T, max(peak, (np.abs(path).max(axis=(0, 2)) / box).max())
        assert OUTSIDE not in statuses
    assert 0.98 < peak <= 1


@pytest.mark.parametrize("human", [-3.0, 3.0])
def test_a_pendulum_is_held_from_the_edge_of_what_is_accepted(human, pendulum):
    box = np.array([0.6, 3.0])
    shield = hg.Shield(pendulum, (-box, box))
    x, peak = edge_states(shield, box, 150), 0.0

    def rate(t, y, push):
        return np.concatenate([y[150:], 9.81 * np.sin(y[:150]) + push])

    for _ in range(40):
        machine, statuses = zip(*(shield(state, 4 * human) for state in x), strict=True)
        times, push = np.linspace(0, 0.02, 33), np.ravel(machine) + human
        path = solve_ivp(rate, (0, 0.02), x.T.ravel(), t_eval=times, args=(push,), rtol=1e-9).y
        path = path.reshape(2, 150, -1).T
        x, peak = path[-1], max(peak, (np.abs(path) / box).max())
        assert OUTSIDE not in statuses
    assert 0.99 < peak <= 1


@pytest.mark.parametrize("loose", [[0.6, 100], [0.6, 1e30], [0.6, INF], [INF, 3]])
def test_a_looser_safe_set_keeps_the_starts_of_a_tight_one(loose, pendulum, rng):
    states = rng.uniform([-0.6, -3], [0.6, 3], (500, 2))
    tight, wide = (hg.Shield(pendulum, (-np.array(box), box)) for box in ([0.6, 3], loose))
    assert accepts(wide, states[accepts(tight, states)]).mean() > 0.98


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_an_unstable_plant_in_a_huge_set_is_held_where_its_mode_can_be(unit, rng):
    plant = linear([[0, unit], [9 / unit, 0]])
    shield = hg.Shield(plant, ([-1e8 * unit, -1e8], [1e8 * unit, 1e8]), method="grid")
    states = rng.uniform(-1, 1, (1_000, 2))
    held = np.abs(states @ [9, 3]) <= 2  # z = 9x + 3v has ż = 3(z + u), and 2 to spare
    accepted = accepts(shield, states * [unit, 1])
    assert not (accepted & ~held).any()
    assert accepted.sum() > 0.9 * held.sum()
    assert any("keeps x2 below" in sentence for sentence in shield.certificate.assumptions)


def test_a_set_that_is_loose_on_one_side_is_no_more_timid_on_the_other():
    cart = linear([[0, 1], [0, 0]])
    shield = hg.Shield(cart, ([-1e4, -INF], [1, INF]), method="grid")
    # It stops from a speed v in v²/4.
    states = [[0.9, 0.0], [-0.1, 2.0], [0.1, 2.0], [-5e3, 20.0]]
    assert accepts(pickle.loads(pickle.dumps(shield)), states).tolist() == [True, True, False, True]


def test_a_constant_state_is_held_at_the_values_that_the_machine_can_cancel():
    biased = linear([[0, 1], [0, 0]], B=(1, 0))
    shield = hg.Shield(biased, ([-1, -4], [1, 4]), method="grid")
    assert accepts(shield, [[0, 1.8], [0, -1.8], [0, 2.05]]).tolist() == [True, True, False]


def test_a_safe_set_may_reach_past_where_the_dynamics_are_defined():
    tank = hg.ControlAffinePlant(lambda x: (-np.sqrt(x[0]),), [1.0], states=1, **LIMITS)
    shield = hg.Shield(tank, (-5, 2))
    assert accepts(shield, [0.1, 1.9, -1.0]).tolist() == [True, True, False]


def test_a_face_that_a_stop_keeps_costs_no_room():
    cart = hg.LinearPlant([[1, 0.1], [0, 1]], [0, 0.1], **LIMITS, state_limits=([-INF, 0], INF))
    assert accepts(hg.Shield(cart, ([-INF, 0], [1, 2]), method="grid"), [[0.9, 0.0]]).all()


def test_a_refusal_says_if_one_step_of_the_human_is_wider_than_the_set():
    with pytest.raises(hg.NoGuaranteeError, match=r"leave the safe set within 0\.1 s"):
        hg.Shield(linear([[0]], [1]), (-0.05, 0.05), method="grid")


def following(lead_speeds):
    A, limits = [[1, -0.1, 0.1], [0, 1, 0], [0, 0, 1]], {"disturbance_limits": (-3, 5)}
    limits |= {"human_limits": (-3, 3), "machine_limits": (-9, 3), "states": ["gap", "v", "lead"]}
    limits["state_limits"] = [-INF, 0, lead_speeds[0]], [INF, 30, lead_speeds[1]]
    return hg.LinearPlant(A, [-0.005, 0.1, 0], B_disturbance=[0.005, 0, 0.1], **limits)


@pytest.mark.long
def test_a_leader_with_no_top_speed_needs_no_wall():
    plant = following((0, INF))
    shield = hg.Shield(plant, ([2.5, -INF, -INF], INF))
    # The follower stops in v²/12, and the leader in v²/6.
    states = [[40, 20, 20], [40, 20, 1e4], [60, 20, 0], [35, 20, 0]]
    assert accepts(shield, states).tolist() == [True, True, True, False]
    x = np.array(states[0], float)
    for step in range(700):
        machine, status = shield(x, 3.0)
        x = plant.step(x, [3], machine, [5 if step < 300 else -3])
        assert status != OUTSIDE and x[0] >= 2.5


def test_a_refusal_names_the_state_that_nobody_steers_and_its_missing_limit():
    with pytest.raises(hg.NoGuaranteeError, match=r"cannot steer lead.* below.*state_limits"):
        hg.Shield(following((-INF, INF)), ([2.5, -INF, -INF], INF), method="grid")


def test_a_plant_that_friction_holds_on_the_edge_of_the_set_is_not_outside():
    def drift(x):
        return x[1], 3 * math.sin(x[0]) - (1 + 2 * math.exp(-400 * x[1] ** 2)) * np.sign(x[1])

    limits = {"human_limits": (-1, 1), "machine_limits": (-4, 4)}
    plant = hg.ControlAffinePlant(drift, [0, 1], states=2, dt=0.05, **limits)
    shield, x = hg.Shield(plant, ([-1, -INF], [1, INF])), np.zeros(2)
    for _ in range(2_000):
        machine, status = shield(x, 4.0)
        x = plant.step(x, [1], machine)
        assert status != OUTSIDE
    assert x == pytest.approx([0.99, 0], abs=0.01)


def test_a_line_across_the_seam_of_an_angle_goes_the_short_way(rng):
    grid = ValueGrid.over(hg.Box([-1, -np.pi], [1, np.pi]), 9, np.array([False, True]))
    grid.values[:] = rng.normal(size=grid.values.shape)
    grid.values[:, -1] = grid.values[:, 0]
    for ends in rng.uniform([[-1], [2]], [[1], [4.5]], (40, 2, 2)):
        sampled = grid.at(np.linspace(*ends.T, 20_001).T).min()
        ends[1] += 2 * np.pi * rng.integers(-3, 4, 2)
        assert sampled - 2e-3 <= least_between(grid, ends, 0, 1) <= sampled + 1e-9


def test_a_pendulum_may_go_over_the_top_for_ever_while_its_speed_is_held():
    """The machine cannot hold gravity, so whether a speed is safe depends on the angle."""
    plant = hg.NonlinearPlant(
        lambda x, u: (x[1], u[0] - 3 * math.sin(x[0])),
        states=["angle", "speed"],
        inputs=["torque"],
        dt=0.05,
        human_limits=(-0.3, 0.3),
        machine_limits=(-2, 2),
        angles=["angle"],
    )
    shield = hg.Shield(plant, hg.Box([-INF, 1], [INF, 3]), method="grid")
    assert not np.isfinite(shield.certificate.problem.walls.half_widths[0])
    starts = np.mgrid[-3:3:13j, 1.02:2.98:25j].reshape(2, -1).T
    held = shield.certificate.value(starts) >= 0
    assert 0.5 < held.mean() < 0.95
    assert (held == (shield.certificate.value(starts + np.array([4 * np.pi, 0])) >= 0)).all()
    x = starts[held]
    push, speeds = np.where(x[:, 1] > 2, 1.0, -1.0), []
    for _ in range(120):
        machine, statuses = zip(*map(shield, plant.wrap(x), 2 * push), strict=True)
        assert OUTSIDE not in statuses
        torque = np.ravel(machine) + 0.3 * push
        for _ in range(100):  # Verlet
            x[:, 0] += 2.5e-4 * x[:, 1]
            x[:, 1] += 5e-4 * (torque - 3 * np.sin(x[:, 0]))
            x[:, 0] += 2.5e-4 * x[:, 1]
            speeds.append((x[:, 1].min(), x[:, 1].max()))
    assert 1 <= np.min(speeds) < 1.05 and 2.95 < np.max(speeds) <= 3
    assert x[:, 0].max() > 4 * np.pi
