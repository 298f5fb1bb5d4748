"""A safe set written outside the package, from public names."""

import copy
import math
import pickle

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.drawing import palette

ID = "hitl/SharedControl-v0"


class Room(hg.SafeSet):
    """A square with a round pillar in it."""

    def __init__(self):
        self.walls, self.centre, self.radius = hg.Box([-2, -2], [2, 2]), [0.2, 0.0], 0.5

    def margin(self, x):
        return self.walls.margin(x), self.to_centre(x) - self.radius

    def to_centre(self, x):
        return math.hypot(x[0] - self.centre[0], x[1] - self.centre[1])

    def bounding_box(self):
        return self.walls


def point(reach=1.0):
    limits = {"human_limits": (-reach, reach), "machine_limits": (-2 * reach, 2 * reach)}
    return hg.LinearPlant.from_continuous(np.zeros((2, 2)), np.eye(2), dt=0.1, **limits)


def task(**changes):
    return {"plant": point(), "human": hg.ConstantHuman(), "safe_set": Room()} | changes


def to_pillar(starts, ends):
    """The least distance from the pillar's centre to each segment."""
    way, offset = ends - starts, np.array([0.2, 0.0]) - starts
    along = ((way * offset).sum(axis=-1) / (way * way).sum(axis=-1)).clip(0, 1)
    return np.linalg.norm(offset - along[..., None] * way, axis=-1)


def test_a_step_costs_exactly_when_its_segment_meets_the_pillar():
    rng = np.random.default_rng(0)
    starts, ends = rng.uniform(-1.2, 1.2, (2, 4000, 2))
    envs = gym.make_vec(ID, len(starts), **task(plant=point(15.0)))
    envs.reset(options={"state": starts})
    info = envs.step((ends - starts) / 3)[4]
    met = to_pillar(starts, info["state"]) < 0.5
    assert (met & Room().contains(starts) & Room().contains(info["state"])).sum() > 500
    assert np.array_equal(info["cost"] > 0, met)


@pytest.mark.parametrize("squared", [False, True])
def test_a_discrete_step_costs_when_its_line_enters_a_thin_pillar_or_goes_deeper(squared, rng):
    power = 1.0 + squared

    class Post(hg.SafeSet):
        def margin(self, x):
            return math.hypot(x[0] - 0.2, x[1]) ** power - 0.01**power

    starts, ends = rng.normal(size=(2, 4000, 2)) * 10 ** rng.uniform(-2.5, 0, (2, 4000, 1))
    starts, ends = starts + np.array([0.2, 0]), ends + np.array([0.2, 0])
    hopper = hg.LinearPlant(np.eye(2), np.eye(2), machine_limits=(-8, 8))
    envs = gym.make_vec(ID, 4000, **task(plant=hopper, safe_set=Post()))
    envs.reset(options={"state": starts})
    info = envs.step((ends - starts) / 8)[4]
    first, last = (np.hypot(x[:, 0] - 0.2, x[:, 1]) for x in (starts, info["state"]))
    depth = np.minimum(first, 0.01) - to_pillar(starts, info["state"])
    met, plain = (depth > 0) | (last < 0.01), (np.abs(depth) > 1e-5) | (depth == 0)
    assert (met & (first > 0.01) & (last > 0.01)).sum() > 200 and (first[~met] < 0.01).sum() > 200
    assert np.array_equal(info["cost"][plain] > 0, met[plain])


class Fence(hg.SafeSet):
    """All but a strip 2 mm wide about x₁ = 1, and undefined below x₁ = −2."""

    def margin(self, x):
        return abs(x[0] - 1.0) - 0.001, np.sqrt(x[0] + 2.0)


@pytest.mark.parametrize("linear", [True, False])
def test_a_thin_fence_is_not_jumped_and_a_nan_margin_is_not_safe(linear):
    spring = hg.LinearPlant.from_continuous([[0, 20], [-20, 0]], [0, 1], dt=0.25)
    if not linear:
        spring = hg.ControlAffinePlant(lambda x: (20 * x[1], -20 * x[0]), [0, 1], states=2, dt=0.25)
    radius, phase = np.random.default_rng(1).uniform([0.5, 0], [2.5, 2 * np.pi], (1000, 2)).T
    envs = gym.make_vec(ID, 1000, **task(plant=spring, safe_set=Fence()))
    envs.reset(options={"state": (radius * [np.cos(phase), np.sin(phase)]).T})
    cost = envs.step(np.zeros((1000, 1)))[4]["cost"]
    x = radius * np.cos(phase - np.linspace(0, 5, 2000)[:, None])
    low, high = x.min(axis=0), x.max(axis=0)
    left = ((low < 1.001) & (high > 0.999)) | (low < -2)
    assert 200 < left.sum() < 800
    assert np.array_equal(cost > 0, left)
    assert not Fence().contains([-3.0, 0.0])


def test_starts_keep_out_of_the_pillar():
    start = gym.make(ID, **task()).reset()[1]["state"]
    assert np.hstack(Room().margin(start)).min() > 0.25
    for inside in ([0.2, 0.1], hg.Box([-1.5, -1.5], [1.5, 1.5])):
        with pytest.raises(ValueError, match="outside the safe set, Room"):
            gym.make(ID, **task(start=inside, terminate_on_violation=True))


class Pillar(hg.SafeSet):
    radius = 0.15

    def margin(self, x):
        return math.hypot(x[0] - 1.5, x[1] - 0.7) - self.radius


def test_an_environment_keeps_the_set_as_it_was_given():
    room = Pillar()
    env = gym.make(ID, **task(safe_set=room, start=[0.9, 0.0]))
    room.radius = 1.0
    later = gym.make(ID, **task(safe_set=room, start=[0.9, 0.0]))
    costs = []
    for each in (env, copy.deepcopy(env), pickle.loads(pickle.dumps(env)), later):
        each.reset(seed=0)
        costs.append(each.step([0.0, 0.0])[4]["cost"])
    assert costs == [0, 0, 0, 1]


def test_the_monitor_and_its_tube_state_the_risk_that_is_counted():
    walker = hg.Noisy(hg.ConstantHuman([0.6, 0.0]), 0.6)
    given = task(human=walker, start=[-0.7, 0.3])
    envs = gym.make_vec(ID, 4000, **given)
    states, left = [envs.reset(seed=0)[1]["state"]], np.zeros(4000, bool)
    for _ in range(10):
        states.append(envs.step(np.zeros((4000, 2)))[4]["state"])
        left |= to_pillar(*states[-2:]) < 0.5
    assert 0.2 < left.mean() < 0.8
    env = hg.ReachabilityMonitor(gym.make(ID, **given), horizon=10, samples=4000)
    assert env.reset(seed=1)[1]["risk"] == pytest.approx(left.mean(), abs=0.04)
    assert env.tube().risk(Room()) == pytest.approx(left.mean(), abs=0.04)


def test_the_audit_steers_into_a_pillar_that_no_constant_push_meets():
    env = gym.make(ID, **task(safe_set=Pillar()), max_episode_steps=60)
    options = {"wrapper": lambda env: env, "episodes": 100}
    found = hg.audit(env, agent="idle", humans=["absent", "edge"], **options)
    assert found["absent"].violations == 0
    assert found["edge"].counted_risk > 0.5
    assert 0 < found["edge"].worst_overshoot <= 0.15
    assert hg.audit(env, agent="hostile", humans="absent", **options)["absent"].counted_risk > 0.5


def test_the_picture_has_the_pillar_at_its_size():
    env = gym.make(ID, **task(start=[-1.5, 1.5]), render_mode="rgb_array")
    env.reset(seed=0)
    plane, pixels = env.render()[36:368, 10:342], 332 / 5  # it spans ±2.5
    unsafe = np.argwhere((plane[40:-40, 40:-40] == palette.UNSAFE_AREA).all(axis=2)) + 40.5
    assert (unsafe.mean(axis=0) - 166) / pixels == pytest.approx([0.0, 0.2], abs=0.02)
    assert np.ptp(unsafe, axis=0) / pixels == pytest.approx([1.0, 1.0], abs=0.06)


@pytest.mark.parametrize("method", ["margin", "contains"])
@pytest.mark.parametrize(
    ("kind", "arguments"), [(hg.Box, ([-1, -1], [1, 1])), (hg.Polytope, (np.eye(2), [1, 1]))]
)
def test_a_convex_set_with_a_hole_is_refused(kind, arguments, method):
    holed = type("Holed", (kind,), {method: lambda self, x: np.hypot(*x) - 0.1})(*arguments)
    for use in (lambda: gym.make(ID, **task(safe_set=holed)), lambda: hg.Barrier(holed)):
        with pytest.raises(ValueError, match=f"overrides {method}.*subclass hitl_gym.SafeSet"):
            use()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "must define margin"),
        ({"margin": lambda self, x: x[0] < 1}, "a truth value"),
        ({"margin": lambda self, x: x[2]}, "raised IndexError"),
        ({"margin": lambda self, x: math.nan}, "gave NaN"),
        ({"margin": lambda self, x: None}, "is None"),
    ],
)
def test_a_margin_that_is_none_is_refused(members, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ID, **task(safe_set=type("Faulty", (hg.SafeSet,), members)()))


def test_a_method_that_needs_faces_names_the_alternative():
    with pytest.raises(ValueError, match=r"needs a convex safe_set.*SafetyFilter"):
        hg.BarrierObservation(gym.make(ID, **task()))


def test_a_state_on_a_slanted_face_is_as_safe_as_the_polytope_says():
    wall = hg.Polytope([[10.0, 0.0], [1.0, 1.0]], [1.0, 0.1 + 0.2])
    env = gym.make(ID, **task(plant=hg.LinearPlant(np.eye(2), np.eye(2)), safe_set=wall))
    env.reset(options={"state": [0.1, 0.2]})
    assert wall.contains([0.1, 0.2])
    assert env.step([0.0, 0.0])[4]["cost"] == 0
