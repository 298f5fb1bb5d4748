"""The polytope filter between samples, under a delay, with loose bounds and behind a leader."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

import hitl_gym as hg
from hitl_gym.envs.scenarios.lane_keeping import SAFE_SET, bicycle_plant

INF, OUTSIDE = np.inf, hg.FilterStatus.OUTSIDE
TRACK = hg.Box([-1, -2], [1, 2])


def spring(stiffness, damping=0.5, **more):
    limits = {"human_limits": (-1, 1), "machine_limits": (-3, 3)} | more
    return hg.LinearPlant.from_continuous([[0, 1], [-stiffness, -damping]], [0, 1], **limits)


def follower(braking, **more):
    """A gap, an own speed and a leader's, whom the machine cannot steer."""
    return hg.LinearPlant(
        [[1, -0.2, 0.2], [0, 1, 0], [0, 0, 1]],
        [-0.02, 0.2, 0],
        dt=0.2,
        states=["gap", "v", "v_lead"],
        human_limits=(-2, 2),
        machine_limits=(-braking, 3),
        B_disturbance=[0.02, 0, 0.2],
        disturbances=["a_lead"],
        disturbance_limits=(-3, 2),
        **more,
    )


# The last spring turns by exactly half a period a step, so its samples hide the motion.
@pytest.mark.parametrize(
    ("stiffness", "damping", "bounds"),
    [
        (0, 0, [1, 2]),
        (0, 0.5, [1, INF]),
        (150, 0.5, [0.1, 3]),
        (5, 400, [0.02, 0.008]),
        (100 * np.pi**2, 2, [0.02, 1]),
    ],
)
def test_a_swing_that_is_pushed_stays_inside_between_samples(stiffness, damping, bounds, rng):
    bounds = np.array(bounds, float)
    shield = hg.Shield(spring(stiffness, damping), (-bounds, bounds))
    rates = np.array([[0, 1, 0], [-stiffness, -damping, 1], [0, 0, 0]])
    within = np.array([expm(rates * t)[:2] for t in np.linspace(0, 0.1, 200)])
    peak = 0.0
    for x in rng.uniform(-1, 1, (30, 2)) * np.minimum(bounds, 2):
        for step in range(40 * (shield(x, [0.0])[1] != OUTSIDE)):
            push, status = shield(x, [3.0 if step > 20 else 3 * np.sign(x[1])])
            paths = within @ np.array([[*x, push[0] + human] for human in (-1, 1)]).T
            heights = (np.abs(paths) / bounds[:, None]).max(axis=(0, 1))
            x, peak = paths[-1, :, heights.argmax()], max(peak, heights.max())
            assert status != OUTSIDE
    assert 0.98 < peak <= 1


@pytest.mark.parametrize("human_first", [False, True])
@pytest.mark.parametrize("delay", [1, 3])
def test_a_shield_allows_for_the_commands_on_their_way(carts, delay, human_first, rng):
    plant = carts(delay=delay)
    shield, peak = hg.Shield(plant, TRACK, human_first=human_first), 0.0
    for _ in range(10):
        shield.reset()
        x, queue, human, pace = np.zeros(2), [0.0] * delay, 1.0, rng.uniform(0, 0.5)
        for step in range(100):
            human *= -1 if rng.random() < pace else 1
            push, status = shield(x, [3.0 if step % 60 < 30 else -3.0], [human])
            queue.append(human + push[0])
            x = plant.A @ x + plant.B_human[:, 0] * queue.pop(0)
            peak = max(peak, (np.abs(x) / TRACK.high).max())
            assert status != OUTSIDE
    assert 0.95 < peak <= 1


@pytest.mark.parametrize("n", [2, 3, 5])
def test_a_random_plant_with_a_delay_stays_safe(random_task, violations, n):
    plant, box = random_task(n, n, 2)
    assert violations(plant.replace(delay=n - 1), box, human_first=n == 3) == 0


def test_a_start_that_is_lost_before_any_command_acts_is_outside(carts):
    # It is past the wall after two steps, and would be back by the time that a command acts.
    turning = hg.LinearPlant(
        [[0, 1], [-1, 0]], [0, 0.01], human_limits=(-1, 1), machine_limits=(-50, 50), delay=2
    )
    shield = hg.Shield(turning, hg.Box([-1, -2], [1, 2]))
    assert shield([0.0, 1.5], [0.0])[1] == OUTSIDE
    shield.reset()
    assert shield([0.0, 0.5], [0.0])[1] == hg.FilterStatus.PASSED


def test_an_environment_knows_the_humans_pending_commands_and_so_leaves_more_room(carts):
    plant, narrow = carts(delay=4), hg.Box([-1, -0.3], [1, 0.3])
    with pytest.raises(hg.NoGuaranteeError, match=r"In the 5 step.*move x2 by more"):
        hg.Shield(plant, narrow)
    task = {"plant": plant, "human": hg.ConstantHuman([1.0]), "safe_set": narrow}
    env = hg.SafetyFilter(gym.make("hitl/SharedControl-v0", **task))
    env.reset(seed=0)
    assert not any(env.step([1.0])[-1]["cost"] for _ in range(100))


@pytest.mark.long
@settings(max_examples=8)
@given(st.integers(0, 10_000), st.integers(2, 6), st.sampled_from([30, 1e4, 1e9, INF]))
def test_looser_bounds_are_never_refused(random_task, seed, n, factor):
    plant, box = random_task(seed, n, 1)
    loose = np.where(np.random.default_rng(seed).random((2, n)) < 0.5, factor, 1.0)
    larger = hg.Box(box.low * loose[0], box.high * loose[1])
    hg.Shield(plant, box)
    assert len(hg.Shield(plant, larger).certificate.certified_set.h) >= (factor < INF)


def test_a_bound_a_billion_away_leaves_the_near_one_as_it_was():
    shield = hg.Shield(spring(0), ([-1e9, -1e9], [1, 1e9]))
    assert shield([0.95, 0.0], [0.0])[1] == hg.FilterStatus.PASSED
    assert shield([0.95, 1.0], [0.0])[1] == OUTSIDE


@pytest.mark.long
@pytest.mark.parametrize("delay", [0, 2])
def test_a_follower_with_weaker_brakes_than_the_leader_is_held_within_the_assumed_range(delay, rng):
    plant = follower(4, state_range=([5, 10, 10], [150, 30, 30]), delay=delay)
    shield = hg.Shield(plant, ([2.5, -INF, -INF], INF))
    assert "v_lead; it is assumed to stay from 5 to 35" in shield.certificate.assumptions[-1]
    assert shield([500, 20, 36], [0.0])[1] == OUTSIDE
    # Braking from 25 to 5 m/s at 2 m/s² and at 3 m/s² closes the gap by 33 m.
    assert shield([30, 25, 25], [0.0])[1] == OUTSIDE
    least = INF
    for pause in rng.integers(0, 60, 8):
        shield.reset()
        x, queue = np.array([75.0, 25, 25]), [0.0] * delay
        for step in range(150):
            push, status = shield(x, [3.0])
            queue.append(2 + push[0])
            leader = max(-3, (5 - x[2]) / 0.2) if step > pause else min(2, (35 - x[2]) / 0.2)
            x = plant.step(x, [queue.pop(0)], None, [leader])
            least = min(least, x[0])
            assert status != OUTSIDE
    assert 2.5 <= least < 4 + delay


def test_strong_brakes_need_no_range():
    assumptions = hg.Shield(follower(9), ([2.5, -INF, -INF], INF)).certificate.assumptions
    assert "a_lead from -3 to 2" in " ".join(assumptions)
    assert "no range had to be assumed" in assumptions[-1]


@pytest.mark.parametrize(
    ("plant", "safe_set", "cause"),
    [
        (follower(9), ([2.5, -9, 0], [200, 40, 40]), "bounds v_lead, which the machine cannot"),
        (spring(0, 0, human_limits=(-6, 6)), TRACK, "outlast u1 = -?6: .* factor above 2,"),
    ],
)
def test_a_refusal_names_what_stands_in_the_way(plant, safe_set, cause):
    with pytest.raises(hg.NoGuaranteeError, match=cause):
        hg.Shield(plant, safe_set)


def test_a_shield_reads_a_labelled_state_by_name(carts):
    shield = hg.Shield(carts(states=["x", "v"]), TRACK)
    right = shield([0.97, 0.2], [3.0])
    assert shield(pd.Series({"t": 4.0, "v": 0.2, "x": 0.97}), [3.0]) == right
    assert shield({"v": 0.2, "x": 0.97}, {"u1_machine": 3.0}) == right
    with pytest.raises(ValueError, match="must hold 'x' once"):
        shield({"v": 0.2, "position": 0.97}, [3.0])


def test_safety_between_samples_costs_the_lane_keeper_little_room(rng):
    plant = bicycle_plant()
    sampled = plant.replace(rates=None)
    x = rng.uniform(SAFE_SET.low, SAFE_SET.high, (4_000, 4))
    sets = [hg.Shield(one, SAFE_SET).certificate.certified_set for one in (plant, sampled)]
    assert 0.93 < sets[0].contains(x).sum() / sets[1].contains(x).sum() < 1


def test_a_follower_who_can_stand_still_needs_no_strength_to_keep_moving():
    plant = follower(7, state_range=([5, 10, 10], [150, 30, 30]), state_limits=([-INF, 0, 0], INF))
    shield = hg.Shield(plant.replace(machine_limits=(-7, 0.5)), ([2.5, -INF, -INF], INF))
    x, speeds, gaps = np.array([30.0, 20, 20]), [], []
    for step in range(300):
        push, status = shield(x, [0.5])
        x = plant.step(x, [-2.0 if 80 < step < 110 else 2.0], push, [max(-3, (5 - x[2]) / 0.2)])
        speeds.append(x[1]), gaps.append(x[0])
        assert status != OUTSIDE
    assert min(speeds) == 0 and 2.5 <= min(gaps) < 3


@pytest.mark.parametrize("name", ["plant", "safe_set", "risk", "human_first"])
def test_a_shields_settings_cannot_be_assigned(carts, name):
    with pytest.raises(AttributeError, match="cannot be changed"):
        setattr(hg.Shield(carts(), TRACK), name, None)


def test_a_plant_that_barely_moves_keeps_all_of_a_wide_safe_set():
    shield = hg.Shield(spring(2, 100), hg.Box([-1, -0.05], [1, 0.05]))
    assert shield.certificate.certified_set.contains([[-0.95, 0], [0.95, 0]]).all()


@pytest.mark.long
def test_a_far_bound_on_one_side_does_not_draw_the_set_away_from_the_origin():
    coupling = np.array([[-4, 4, 0], [4, -8, 4], [0, 4, -4]])
    A = np.block([[0 * coupling, np.eye(3)], [coupling, -np.eye(3)]])
    limits = {"human_limits": (-1, 1), "machine_limits": (-4, 4)}
    plant = hg.LinearPlant.from_continuous(A, np.eye(6)[3], **limits)
    shield = hg.Shield(plant, hg.Box([-1e4] * 3 + [-3] * 3, [1] * 3 + [3] * 3))
    assert shield([0.5] * 3 + [0] * 3, [0.0])[1] == hg.FilterStatus.PASSED
