"""The filter's promise on a user's own safe set and plant, judged by the test's own equations."""

import math
import pickle

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg

OUTSIDE, DT = hg.FilterStatus.OUTSIDE, 0.1
LIMITS = {"human_limits": (-1, 1), "machine_limits": (-3, 3), "dt": DT}


class Room(hg.SafeSet):
    """A square with a pillar, which the human can step past on either side."""

    def __init__(self, radius=0.08):
        self.radius = radius

    def margin(self, x):
        return 1 - abs(x[0]), 1 - abs(x[1]), math.hypot(x[0] - 0.5, x[1]) - self.radius

    def exact(self, x):
        pillar = np.hypot(x[..., 0] - 0.5, x[..., 1]) - self.radius
        return np.minimum(1 - np.abs(x).max(axis=-1), pillar)


def push(human):
    """Strongest at about half of the stick's travel, and all but gone at its ends."""
    return 1.5 * np.sin(3 * human)


class Puck(hg.Plant):
    """The machine moves it both ways, and the human sideways."""

    def __init__(self, backup=None):
        names = {"states": ["x", "y"], "inputs": ["stick"], "machine_inputs": ["vx", "vy"]}
        super().__init__(**names, **LIMITS, backup=backup)

    def next_state(self, x, human, machine, disturbance):
        return x[0] + DT * machine[0], x[1] + DT * (machine[1] + push(human[0]))


def slider(backup=None):
    """As `Puck`, but linear and continuous."""
    return hg.LinearPlant.from_continuous(
        np.zeros((2, 2)), [0, 1], np.eye(2), **LIMITS, backup=backup
    )


def path(plant, x, human, machine):
    """The states that count in one step, (times, ..., 2)."""
    times = np.linspace(0, DT, 101)[1:]
    speed = machine + (human if plant.continuous else push(human))[..., None] * [0, 1]
    return x + np.multiply.outer(times, speed)


def edge_starts(shield, rng):
    """The last accepted states, on lines from accepted states to others and to the pillar."""

    def accepts(states):
        return np.array([shield(x, [np.nan] * 2, 0.0)[1] != OUTSIDE for x in states])

    states = rng.uniform(-1.05, 1.05, (300, 2))
    accepted = accepts(states)
    good = states[accepted][:60]
    bad = np.resize(states[~accepted], good.shape)
    if not shield.safe_set.convex:
        bad[::2] = 0.5, 0.0
    for _ in range(14):
        passed = accepts(middle := (good + bad) / 2)[:, None]
        good, bad = np.where(passed, middle, good), np.where(passed, bad, middle)
    return good, accepted.mean()


def least_margin(shield, exact, x, rng):
    """The agent heads for trouble. The human tries 81 inputs, each held, and takes the worst."""
    plant, least, humans = shield.plant, np.inf, np.linspace(-1, 1, 81)[:, None]
    aims = np.where(rng.random((len(x), 1)) < 0.6, [0.5, 0.0], rng.normal(size=x.shape) * 3)
    for step in range(25):
        wanted = (30 * (aims - x) + 2 * rng.normal(size=x.shape)).clip(-3, 3)
        first = rng.uniform(-1, 1, len(x))
        machine, statuses = zip(*map(shield, x, wanted, first), strict=True)
        assert OUTSIDE not in statuses
        paths = path(plant, x, first[None] if shield.human_first else humans, np.array(machine))
        margins = exact(paths).min(axis=0)
        ahead = exact(paths[-1] + (paths[-1] - x) * (step % 3))
        x = paths[-1, np.minimum(margins, ahead).argmin(axis=0), np.arange(len(x))]
        least = min(least, margins.min())
    return least


def homing():
    home = hg.Box([-0.6, -0.4], [-0.4, 0.4])
    return hg.Backup(gain=5 * np.eye(2), target=[-0.5, 0], terminal_set=home, horizon=1.5)


@pytest.mark.parametrize("method", ["grid", "backup"])
@pytest.mark.parametrize(
    ("make", "radius"),
    [(slider, 0.08), (Puck, None), pytest.param(Puck, 0.08, marks=pytest.mark.long)],
    ids=["set", "plant", "both"],
)
def test_no_accepted_start_is_lost(make, radius, method, rng):
    room = Room(radius or -9.0)
    plant = make(homing() if method == "backup" else None)
    shield = hg.Shield(plant, room if radius else (-1, 1))
    starts, share = edge_starts(shield, rng)
    assert shield.method == method and share > 0.6
    assert 0 <= least_margin(shield, room.exact, starts, rng) < 0.05


def test_a_pillar_that_is_thinner_than_a_cell_is_not_stepped_over(rng):
    shield = hg.Shield(slider(), Room(0.002))
    assert least_margin(shield, Room(0.002).exact, edge_starts(shield, rng)[0], rng) >= 0


@pytest.mark.parametrize("method", ["grid", "backup"])
def test_a_discrete_plant_is_not_let_over_a_fence(method):
    hopper = hg.NonlinearPlant(
        None, 2, 2, DT, (-3, 3), step=lambda x, u: (x[0] + DT * u[0], x[1] + DT * u[1])
    )
    yard = hg.LevelSet(lambda x: abs(x[0] - 0.5) - 0.004) & hg.Box([-1, -1], [1, 1])
    shield, x = hg.Shield(hopper, yard, sharing="residual", method=method), np.array([-0.55, 0])
    for _ in range(10):
        x = hopper.step(x, shield(x, [3.0, 0.0])[0])
    assert 0.4 < x[0] < 0.496


def test_an_environment_is_filtered_and_pickles():
    plant, human = Puck(), hg.ConstantHuman(0.52)
    env = gym.make("hitl/SharedControl-v0", plant=plant, human=human, safe_set=Room())
    env = pickle.loads(pickle.dumps(hg.SafetyFilter(env)))
    assert env.reset(seed=0)[1]["filter_status"] != OUTSIDE
    infos = [env.step([0.3, -0.5])[-1] for _ in range(40)]
    assert Room().exact(np.array([info["state"] for info in infos])).min() >= 0
    assert max(info["filter_status"] for info in infos) == hg.FilterStatus.CORRECTED


def test_a_terminal_set_need_not_be_convex():
    class Clear(Room):
        def margin(self, x):
            return 0.99 - abs(x[0]), 0.99 - abs(x[1]), math.hypot(x[0] - 0.5, x[1]) - 0.1

    backup = hg.Backup(terminal_set=Clear(), horizon=DT)
    plant = hg.LinearPlant.from_continuous(np.zeros((2, 2)), np.eye(2), **LIMITS, backup=backup)
    shield = hg.Shield(plant, Room(), human_first=True)
    assert shield([0.7, 0.0], [0.0, 0.0], [0.5, 0.0])[1] == hg.FilterStatus.PASSED
    machine, status = shield([0.7, 0.0], [-3.0, 0.0], [-1.0, 0.0])
    assert status == hg.FilterStatus.CORRECTED
    moves = np.outer(np.linspace(0, DT, 101), machine - np.array([1, 0]))
    assert 0 <= Room().exact(moves + np.array([0.7, 0.0])).min() < 0.05


def test_the_polytope_asks_for_what_it_needs():
    with pytest.raises(ValueError, match=r"needs a convex safe set.*other methods"):
        hg.Shield(slider(), Room(), method="polytope")
    with pytest.raises(ValueError, match="needs a LinearPlant"):
        hg.Shield(Puck(), (-1, 1), method="polytope")
