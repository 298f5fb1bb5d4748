"""The backup filter against exact worst cases. `spring` is x'' = −100x + u, with |human| ≤ 1."""

import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import hitl_gym as hg
from hitl_gym.safety.backup.recovery import Recovery
from hitl_gym.safety.backup.worst_human import Paths, WorstHuman
from hitl_gym.safety.boundary import Boundary
from hitl_gym.safety.problem import SafetyProblem

Status, INF = hg.FilterStatus, np.inf
SPRING, PUSH = np.array([[0.0, 1.0], [-100.0, 0.0]]), np.array([0.0, 1.0])
CALM = hg.Box([-0.03, -0.3], [0.03, 0.3])
KINDS = ["linear", "nonlinear"]


def spring_drift(x, p):
    return p[0] * x[1], -100.0 / p[0] * x[0]


def spring(kind, damping=2.0, dt=0.02, machine=4.0, unit=1.0, calm=CALM, horizon=2.0):
    """The same motion, as a linear plant or as one that the filter cannot tell is linear.

    The position is counted in `unit` times as many units.
    """
    calm = hg.Box(calm.low * [unit, 1], calm.high * [unit, 1])
    backup = hg.Backup(gain=[[0.0, damping]], terminal_set=calm, horizon=horizon)
    shared = {"human_limits": (-1, 1), "machine_limits": (-machine, machine), "backup": backup}
    if kind == "linear":
        A = SPRING * [[1, unit], [1 / unit, 1]]
        return hg.LinearPlant.from_continuous(A, PUSH, dt=dt, **shared)
    return hg.ControlAffinePlant(spring_drift, PUSH, dt=dt, states=2, parameters=[unit], **shared)


def sampled(dt):
    both = expm(dt * np.block([[SPRING, PUSH[:, None]], [np.zeros(3)]]))
    return both[:2, :2], both[:2, 2]


def resonance(damping, dt=0.02, steps=5_000):
    """The most that any human can add to the position in so many steps: Σ|cAᵏB|."""
    A, push = sampled(dt)
    A, total = A - np.outer(push, [0.0, damping]), 0.0
    for _ in range(steps):
        push, total = A @ push, total + abs(push[0])
    return total


def accepts(shield, x):
    return (
        shield(x, np.full(shield.certificate.problem.plant.n_machine, np.nan))[1] < Status.OUTSIDE
    )


def edge(shield, way):
    inside, outside = np.zeros(len(way)), np.array(way, float)
    for _ in range(20):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if accepts(shield, middle) else (inside, middle)
    return inside


def swing(shield, x, dt, steps, lead):
    """Both push in time with the spring. The greatest |x| on a 32x finer step, and the statuses."""
    A, push = sampled(dt / 32)
    peak, statuses = np.zeros(2), set()
    for _ in range(steps):
        human = math.copysign(1.0, x[1] - lead * x[0])
        (machine,), status = shield(x, [4.0 * human])
        statuses.add(status)
        for _ in range(32):
            x = A @ x + push * (human + machine)
            peak = np.maximum(peak, np.abs(x))
    return peak, statuses


@pytest.mark.parametrize("kind", KINDS)
def test_a_backup_is_refused_just_where_resonance_defeats_it(kind):
    plant, most = spring(kind, damping=0.5), resonance(0.5)
    assert most == pytest.approx(4 / math.pi / (0.5 * 10), rel=0.01)
    with pytest.raises(hg.NoGuaranteeError, match=r"switching .* more damping"):
        hg.Shield(plant, hg.Box([-0.98 * most, -5], [0.98 * most, 5]))
    shield = hg.Shield(plant, hg.Box([-1.05 * most, -5], [1.05 * most, 5]))
    assert accepts(shield, [0.0, 0.0])
    assert shield.certificate.proved == (kind == "linear")
    assert swing(shield, np.zeros(2), 0.02, 600, 0.0)[0][0] <= 1.05 * most


@pytest.mark.parametrize("dt", [0.02, 0.1])
@pytest.mark.parametrize("kind", KINDS)
def test_no_start_on_the_edge_is_lost_or_dropped_between_samples(kind, dt):
    bounds = np.array([0.3, 3.5])
    shield = hg.Shield(spring(kind, dt=dt, horizon=4.0), hg.Box(-bounds, bounds))
    nearest = 0.0
    for k, angle in enumerate(np.linspace(0, 2 * np.pi, 12, endpoint=False)):
        start = edge(shield, 2 * bounds * [math.cos(angle), math.sin(angle)])
        peak, statuses = swing(shield, start, dt, 60, lead=3.0 * (k % 3 - 1))
        assert (peak <= bounds).all()
        assert Status.OUTSIDE not in statuses
        nearest = max(nearest, (peak / bounds).max())
    assert nearest > 0.95


def test_the_panel_stays_within_the_exact_worst_case_of_two_springs_that_beat(rng):
    """A distant stop keeps the tube out. Nothing saturates, so support functions are exact."""
    rates = np.array([[0, 1, 0, 0], [-30, 0, 10, 0], [0, 0, 0, 1], [10, 0, -30, 0.0]])
    both = expm(0.05 * np.pad(np.column_stack([rates, np.eye(4)[1]]), ((0, 1), (0, 0))))
    A, push, gain = both[:4, :4], both[:4, 4], np.array([0.0, 3.0, 0.0, 0.0])
    backup = hg.Backup(gain=[gain], terminal_set=(-0.05, 0.05), horizon=6.0)
    limits = {"human_limits": (-1, 1), "machine_limits": (-99, 99), "state_limits": (-30, 30)}
    plant = hg.LinearPlant(A, push, dt=0.05, backup=backup, **limits)
    shield = hg.Shield(plant, hg.Box([-1, -INF, -0.3, -INF], [1, INF, 0.3, INF]))
    assert not shield.certificate.proved
    x = np.array([edge(shield, way * [2, 9, 1, 5]) for way in rng.normal(size=(200, 4))])
    closed, effect, added, steady = A - np.outer(push, gain), push, 0.0, 0.0
    worst, held = np.zeros((2, len(x)))
    for _ in range(400):
        added, steady = added + abs(effect[2]), steady + effect[2]
        x, effect = x @ closed.T, closed @ effect
        worst = np.maximum(worst, np.abs(x[:, 2]) + added)
        held = np.maximum(held, np.abs(x[:, 2]) + abs(steady))
    assert (worst - held)[worst > 0.27].max() > 0.03
    assert 0.28 < worst.max() <= 0.3


def test_a_wind_up_that_no_slope_points_to_is_found():
    """From some states, pushing one way for a few steps and then the other way does the most."""
    backup = hg.Backup(gain=[[2.1, 6.18]], terminal_set=([-0.25, -0.35], [0.25, 0.35]), horizon=1.7)
    limits = {"human_limits": (-3.24, 2.37), "machine_limits": (-7.04, 5.48), "backup": backup}
    plant = hg.LinearPlant.from_continuous([[0, 1], [-3.28, 1.86]], PUSH, dt=0.1, **limits)
    safe_set = hg.Box([-1.24, -1.725], [1.21, 1.825])
    shield = hg.Shield(plant, safe_set)
    assert not shield.certificate.proved
    grid = np.mgrid[0.3:0.9:0.01, -0.2:0.8:0.04].reshape(2, -1).T
    starts = grid[[accepts(shield, x) for x in grid]]
    assert 0.3 < len(starts) / len(grid) < 0.9
    for wait in range(8):
        x = starts
        for step in range(25):
            machine = plant.machine_limits.clip(backup.inputs(plant, x))
            x = plant.step(x, [2.37 if step < wait else -3.24], machine)
            assert safe_set.contains(x).all()


def test_the_tube_is_the_support_function_while_nothing_saturates():
    A, push = sampled(0.02)
    backup = hg.Backup(gain=[[0.0, 2.0]], terminal_set=CALM, horizon=2.0)
    limits = {"human_limits": (-1, 1), "machine_limits": (-50, 50)}
    plant = hg.LinearPlant(A, push, dt=0.02, backup=backup, **limits)
    shield = hg.Shield(plant, hg.Box([-0.2, -INF], [0.2, INF]))
    for way in ([1.0, 0.0], [0.0, 9.0], [-0.5, 5.0]):
        x, closed, effect, added, peak = edge(shield, way), A - np.outer(push, [0, 2]), push, 0, 0
        for _ in range(500):
            x, effect, added = closed @ x, closed @ effect, added + abs(effect[0])
            peak = max(peak, abs(x[0]) + added)
        assert 0.2 * 0.998 < peak <= 0.2


@pytest.mark.parametrize("seed", range(6))
def test_a_tube_holds_every_path_through_saturation(seed):
    """Every sequence of corners is tried, on an unstable plant whose backup saturates."""
    rng = np.random.default_rng(seed)
    A, machine = np.array([[1.05, 0.3], [0.1, 1.0]]), np.array([0.05, 0.3])
    human, gain = 0.05 * rng.normal(size=2), np.array([1.6, 2.2]) * rng.uniform(0.8, 1.2, 2)
    backup = hg.Backup(gain=[gain], terminal_set=(-0.1, 0.1), horizon=3.0)
    limits = {"human_limits": (-0.6, 1), "machine_limits": (-1, 0.8)}
    shield = hg.Shield(hg.LinearPlant(A, human, machine, backup=backup, **limits), (-1.5, 1.5))
    assert shield.certificate.proved
    x = np.array([edge(shield, 9 * way) for way in rng.normal(size=(8, 2))])
    assert (np.abs(x @ gain) > 1).any()
    for step in range(60):
        x = x @ A.T + np.outer(np.clip(-x @ gain, -1, 0.8), machine)
        pushes = [-0.6, 1.0] if step < 10 else [rng.choice([-0.6, 1.0], (len(x), 1))]
        x = np.vstack([x + push * human for push in pushes])
        assert np.abs(x).max() <= 1.5


def test_the_search_finds_the_support_function_of_a_linear_loop():
    plant = spring("linear", machine=50.0)
    recovery = Recovery(SafetyProblem(plant, hg.Box([-1, -9], [1, 9]), False), plant.backup)
    worst = WorstHuman(recovery, Boundary.of(hg.Polytope([[1, 0]], [1])), np.ones(2))
    _, heights = worst.search(Paths(np.zeros((2, 1)), recovery.unset(1), np.ones((80, 1, 1))))
    assert heights + 1 == pytest.approx(resonance(2.0, steps=80), rel=1e-9)


@pytest.mark.parametrize(("kind", "unit"), [("linear", 1e-6), ("linear", 1e6), ("nonlinear", 1e-6)])
def test_neither_units_nor_a_loose_bound_shrink_what_is_accepted(kind, unit):
    plant, reached = spring(kind, dt=0.04, unit=unit, horizon=3.0), []
    for back, speed in ((0.3, 3.5), (0.3, 1e9), (1e12, 1e300), (INF, INF)):
        shield = hg.Shield(plant, hg.Box([-back * unit, -speed], [0.3 * unit, speed]))
        reached.append(edge(shield, [0.0, 10.0])[1])
    assert min(reached) > 0.93 * reached[0] > 2.4


@pytest.mark.parametrize("behind", [-5.0, -1e9, -1e30, -INF])
def test_a_braking_backup_keeps_its_stopping_distance_whatever_lies_behind(behind):
    backup = hg.Backup(-3.0, terminal_set=hg.Box([-INF, -INF], [0.99, 1e-3]), horizon=2.0)
    limits = {"human_limits": (-1, 1), "machine_limits": (-3, 3), "backup": backup}
    stops = ([-INF, 0], [INF, 3])
    plant = hg.LinearPlant([[1, 0.02], [0, 1]], [0, 0.02], dt=0.02, state_limits=stops, **limits)
    shield = hg.Shield(plant, hg.Box([behind, -INF], [1, INF]))
    last = 0.99 - 0.02 * np.arange(2.0, 0.0, -0.04).sum()
    assert accepts(shield, [last - 0.001, 2.0])
    assert not accepts(shield, [last + 0.011, 2.0])


@pytest.mark.parametrize("kind", KINDS)
def test_a_steady_human_may_leave_the_plant_outside_the_terminal_set(kind):
    plant = spring(kind, dt=0.04, calm=hg.Box([-1e-3] * 2, [1e-3] * 2), horizon=4.0)
    assert accepts(hg.Shield(plant, hg.Box([-0.3, -3.5], [0.3, 3.5])), [0.1, 0.0])


@pytest.mark.parametrize("stop", [INF, 0.5])
def test_more_inputs_than_have_corners_that_could_be_listed(stop):
    gains = np.linspace(-0.01, 0.02, 12)[None]
    backup = hg.Backup(gain=[[5.0]], terminal_set=(-0.3, 0.3), horizon=1.0)
    limits = {"human_limits": (-1, 1), "machine_limits": (-3, 3), "state_limits": (-stop, INF)}
    shield = hg.Shield(hg.LinearPlant([[1.0]], gains, [0.1], backup=backup, **limits), (-1, 1))
    assert shield.certificate.proved == (stop == INF)
    most = (1 - 0.9 - np.abs(gains).sum()) / 0.1
    assert most - 0.03 < shield([0.9], [3.0])[0][0] <= most


def test_a_backup_reads_labelled_values_by_name_and_cannot_be_changed(carts):
    ends = {"terminal_set": (-0.5, 0.5), "horizon": 3.0}
    labelled = hg.Backup(
        gain=pd.Series({"x2": 5.0, "x1": 6.0}), target={"x2": 0, "x1": 0.1}, **ends
    )
    assert labelled.inputs(carts(), np.array([[1.1, 2.0]])) == pytest.approx(-16.0)
    with pytest.raises(ValueError, match="labelled"):
        carts(backup=hg.Backup(gain=pd.Series({"v": 5.0, "x1": 6.0}), **ends))
    with pytest.raises(AttributeError, match="cannot be changed"):
        labelled.horizon = 1.0


def test_a_certificate_says_whether_it_is_a_proof():
    car = hg.SafetyFilter(gym.make("hitl/CarFollowing-v0")).certificate
    proof = hg.Shield(spring("linear"), hg.Box([-0.3, -3.5], [0.3, 3.5])).certificate
    assert "no proof" in car.assumptions[-1]
    assert "is proved" in proof.assumptions[-1]
