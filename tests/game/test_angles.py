"""Games on a plant whose angle goes round."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import minimize

import hitl_gym as hg
from hitl_gym.game.closed_loop import play

DT, TURN = 0.1, np.array([2 * np.pi, 0.0])
NAMES = {"states": ["angle", "rate"], "angles": ["angle"], "dt": DT}
WHEEL = hg.LinearPlant([[1, DT], [0, 1]], [DT**2 / 2, DT], **NAMES)


def least_cost(start, steps=80):
    """Of the wheel, by a search over all inputs from each turn at which it may come to rest."""
    ages = np.arange(steps)[:, None] - np.arange(steps)
    to_angle, to_rate = DT**2 * (ages - 0.5).clip(0), DT * (ages > 0)

    def cost(u, turns):
        angle, rate = (
            start[0] + DT * np.arange(steps) * start[1] + to_angle @ u,
            start[1] + to_rate @ u,
        )
        angle -= 2 * np.pi * (np.rint(angle / (2 * np.pi)) if turns is None else turns)
        total = angle @ angle + rate @ rate + u @ u / 2  # the two players share u
        return total, 2 * (angle @ to_angle + rate @ to_rate) + u

    guesses = (minimize(cost, np.zeros(steps), (k,), jac=True).x for k in (-1, 0, 1))
    return min(minimize(cost, u, (None,), jac=True).fun for u in guesses)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_spinning_wheel_comes_to_rest_on_the_cheapest_turn(continuous):
    plant, starts = WHEEL, np.array([[3.0, 2.0], [-2.5, -4.0], [3.0, -1.0], [1.0, 0.0], [0.0, 3.0]])
    if continuous:
        plant = hg.NonlinearPlant(lambda x, u: (x[1], u[0]), inputs=1, **NAMES)
    game = hg.Game(plant, hg.Box([-np.pi, -np.inf], [np.pi, np.inf]))
    solution = hg.solve_game(game, nodes=129)
    best = np.array([least_cost(x) for x in starts])
    if continuous:  # an integral counts half of the first sample
        best = DT * (best - (starts**2).sum(axis=1) / 2)
    assert solution.converged
    assert solution.value(starts - 3 * TURN) == pytest.approx(best, rel=0.03)
    assert play(game, solution.inputs, starts + TURN, 100).cost == pytest.approx(best, rel=0.015)


def test_the_reward_and_a_bounded_angle_hold_on_every_turn():
    given = {"plant": WHEEL, "safe_set": None, "human": hg.ConstantHuman()}
    env = gym.make("hitl/CooperativeGame-v0", **given)
    env.reset(options={"state": [3.0, 4.0]})
    assert env.step([0.0])[1] == pytest.approx(-25.0)
    upright = hg.solve_game(hg.Game(WHEEL, hg.Box([-0.5, -2], [4.0, 2])), nodes=65)
    x = np.array([3.5, -0.5])
    assert upright.inputs(x - TURN)[1] == pytest.approx(upright.inputs(x)[1])
    assert upright.game.state_cost(x - TURN) == pytest.approx(upright.game.cost_at(x[None])[0])
