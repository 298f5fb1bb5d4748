"""A plant that a user writes from public names."""

import math
import pickle
from dataclasses import dataclass, replace

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from hitl_agents import LQRAgent, MPCAgent

import hitl_gym as hg

CURRENT = 0.3


class Boat(hg.Plant):
    def __init__(self, drag=0.5, **options):
        super().__init__(
            states=["position", "speed"],
            inputs=["throttle"],
            disturbances=["wind"],
            dt=0.1,
            human_limits=(-1, 1),
            machine_limits=(-3, 3),
            disturbance_limits=(-1, 1),
            **options,
        )
        self.drag = drag

    def thrust(self, command):
        return math.tanh(min(command, self.machine_limits.high[0]))

    def next_state(self, x, human, machine, disturbance):
        push = self.thrust(human[0] + machine[0]) + CURRENT * disturbance[0] ** 2
        return np.array([x[0] + self.dt * x[1], x[1] + self.dt * (push - self.drag * x[1])])


def exact(x, human, machine, wind, drag=0.5):
    push = np.tanh(np.minimum(human + machine, 3)) + 0.3 * wind**2
    return x + 0.1 * np.hstack([x[:, 1:], push - drag * x[:, 1:]])


POINTS = [np.random.default_rng(k).normal(0, 2, (70, size)) for k, size in enumerate((2, 1, 1, 1))]
pytestmark = pytest.mark.filterwarnings("error:.*as Python")


@pytest.fixture(scope="module")
def boat():
    return Boat()


def test_it_compiles_and_steps_by_its_equations(boat):
    assert (boat.linear, boat.affine, boat.continuous) == (None, False, False)
    assert np.allclose(boat.step(*POINTS), exact(*POINTS), rtol=1e-13, atol=1e-15)


def test_it_keeps_its_own_constants_and_limits_through_a_pickle(monkeypatch):
    plant = Boat(drag=2.0, state_limits=([-9, 0], [9, 1]))
    monkeypatch.setitem(globals(), "CURRENT", 7.0)
    right = exact(*POINTS, drag=2.0).clip([-9, 0], [9, 1])
    assert np.allclose(pickle.loads(cloudpickle.dumps(plant)).step(*POINTS), right)


def test_an_environment_follows_it_and_a_monitor_gives_its_risk(boat):
    human = hg.ConstantHuman([1.0])
    env = gym.make(
        "hitl/SharedControl-v0", plant=boat, human=human, safe_set=hg.Box([-1, -2], [1, 2])
    )
    env = hg.ReachabilityMonitor(env, horizon=5)
    env.reset(seed=0, options={"state": [0, 0]})
    path, risks, one = [np.zeros((1, 2))], [], np.ones((1, 1))
    for _ in range(30):
        path.append(exact(path[-1], one, 0 * one, 0 * one))
    first_outside = next(k for k, x in enumerate(path) if x[0, 0] > 1)
    for k in range(1, first_outside + 1):
        info = env.step(np.zeros(1, np.float32))[-1]
        assert np.allclose(info["state"], path[k][0])
        assert info["cost"] == (k == first_outside)
        risks.append(info["risk"])
    assert np.flatnonzero(np.round(risks))[0] + 1 == first_outside - 5


class Table(hg.Plant):
    def next_state(self, x, human, machine, disturbance):
        return [GEARS[round(human[0])] * math.sqrt(x[0])]


GEARS = {0: 0.5, 1: 2.0}


def test_what_does_not_compile_runs_as_python_and_raises_as_python_does():
    with pytest.warns(UserWarning, match="do not compile") as caught:
        plant = Table(states=1, inputs=["gear"], dt=1)
    assert caught[0].filename == __file__
    assert plant.step([[4], [9]], [[0], [1]]).tolist() == [[1], [6]]
    with pytest.raises(ValueError, match="KeyError"):
        plant.step([4], [5])


@pytest.mark.parametrize(
    ("members", "fault"),
    [
        ({}, "define next_state"),
        ({"next_state": lambda self, x, u, v, d: x[:1]}, "must give 2 numbers"),
        ({"next_state": lambda self, x, u, v, d: None}, "returned nothing"),
        ({"next_state": lambda self, x, u: x}, "next_state failed.*TypeError"),
        ({"next_state": lambda self, x, u, v, d: x, "continuous": True}, "whole steps"),
        ({"__init__": lambda self, **options: None}, r"call super\(\)"),
    ],
)
def test_a_faulty_subclass_is_refused_when_it_is_made(members, fault):
    with pytest.raises(ValueError, match=fault):
        type("Mine", (hg.Plant,), members)(states=2, inputs=1, dt=0.1)


def test_equations_added_to_a_linear_plant_are_not_ignored():
    kind = type("Mine", (hg.LinearPlant,), {"next_state": lambda self, x, u, v, d: x**2})
    with pytest.raises(ValueError, match="one set of equations"):
        kind([[1.0]], [1.0])


def test_a_plant_says_what_it_offers_and_refuses_with_the_alternative(boat):
    sampled = hg.LinearPlant.from_continuous([[-1.0]], [1.0])
    assert sampled.require("linear", "this", "do that") is sampled.linear is sampled
    assert sampled.continuous and not sampled.replace(rates=None).continuous
    for offer in ("linear", "affine", "continuous"):
        with pytest.raises(ValueError, match=r"this needs .* Boat is not one; do that"):
            boat.require(offer, "this", "do that")


@dataclass(eq=False)
class Leaky(hg.Plant):
    kept: float
    affine = True

    def __post_init__(self):
        super().__init__(states=1, inputs=1, dt=0.1)

    def next_state(self, x, human, machine, disturbance):
        push = (human[0] + machine[0]) * math.cos(x[0])
        return [self.kept * x[0] / math.sqrt(1 + x[0] ** 2) + push]


def test_a_game_on_an_affine_plant_is_discrete_without_being_linear(boat):
    game = hg.Game(plant := Leaky(0.9))
    solution, x = hg.solve_game(game), np.array([[-1.0], [0.3], [1.2]])
    assert game.discrete and solution.converged
    # Bellman's equation by brute force. The two players share the input equally.
    grid, u = np.linspace(-2, 2, 801), np.linspace(-0.6, 0.6, 601)[:, None]
    ends, value = plant.step(grid[:, None], u[..., None], u[..., None])[..., 0], 0 * grid
    for _ in range(30):
        value = (grid**2 + 2 * u**2 + np.interp(ends, grid, value)).min(axis=0)
    np.testing.assert_allclose(solution.value(x), np.interp(x[:, 0], grid, value), rtol=2e-3)
    with pytest.raises(ValueError, match="paper's critic needs a LinearPlant"):
        hg.solve_game(game, "paper")
    with pytest.raises(ValueError, match="a game needs a plant that is affine"):
        hg.Game(boat)


class Disc(hg.SafeSet):
    def margin(self, x):
        return 1 - x[0] ** 2 - x[1] ** 2


@pytest.mark.parametrize("kind", [LQRAgent, MPCAgent])
def test_lqr_and_mpc_steer_it_in_a_box_and_refuse_a_set_that_is_not_convex(boat, kind):
    human, box = hg.ConstantHuman([0.3]), hg.Box([-1, -2], [1, 2])
    env = gym.make("hitl/SharedControl-v0", plant=boat, human=human, safe_set=box)
    agent, state, (observation, _) = kind(env), None, env.reset(seed=0)
    for _ in range(60):  # alone, the human leaves within 50 steps
        action, state = agent.predict(observation, state)
        observation, *_, info = env.step(action)
        assert not info["cost"]
    env.unwrapped.present_as(replace(env.unwrapped.scenario, safe_set=Disc()))
    with pytest.raises(ValueError, match=r"LQR or MPC needs a convex safe set.*agent that learns"):
        kind(env)
