import control
import gymnasium as gym
import numpy as np
import pytest
from hitl_agents import CriticAgent

import hitl_gym as hg
from hitl_gym.game.closed_loop import play

A, B = np.array([[1.02, 0.1], [0, 0.95]]), np.array([[0.0, 0.05], [0.1, 0.2]])
R = np.diag([2.0, 1.0])


def late_game(delay, **limits):
    return hg.Game(hg.LinearPlant(A, B[:, :1], B[:, 1:], delay=delay, **limits), R_human=2.0)


def augmented_regulator(delay):
    """K and P for the state followed by each step's pair of pending commands, oldest first."""
    size = 2 + 2 * delay
    big = np.eye(size, k=2)
    big[:2, :4] = np.hstack([A, B])
    return control.dlqr(big, np.eye(size)[:, -2:], np.diag([1.0, 1] + [0] * 2 * delay), R)[:2]


@pytest.mark.parametrize("delay", [1, 4])
def test_a_delayed_game_is_the_regulator_of_the_state_and_the_pending_commands(delay, rng):
    solution, (K, P) = hg.solve_game(late_game(delay)), augmented_regulator(delay)
    x, commands = rng.normal(size=(5, 2)), rng.normal(size=(5, delay, 2))
    whole, pending = np.hstack([x, commands.reshape(5, -1)]), np.split(commands, 2, axis=2)
    np.testing.assert_allclose(solution.value(x, pending), np.sum(whole @ P * whole, axis=1))
    np.testing.assert_allclose(solution.gradient(x, pending), 2 * whole @ P[:, :2], rtol=1e-5)
    np.testing.assert_allclose(np.hstack(solution.inputs(x, pending)), -whole @ K.T)
    paid = play(solution.game, solution.inputs, x, 400).cost
    np.testing.assert_allclose([solution.value(x), paid], [np.sum(x @ P[:2, :2] * x, axis=1)] * 2)


def test_a_delayed_pendulum_pays_its_value_which_the_delay_raises():
    def solve(delay):
        plant = hg.ControlAffinePlant(_pendulum, [0.0, 1.0], states=2, delay=delay)
        return hg.solve_game(hg.Game(plant, ([-1, -3], [1, 3])), nodes=65)

    late, prompt, starts = solve(8), solve(0), [[0.2, 0.1], [-0.1, -0.4]]
    paid = play(late.game, late.inputs, starts, 400).cost
    np.testing.assert_allclose(late.value(starts), paid, rtol=0.02)
    assert (paid > 1.5 * prompt.value(starts)).all()


def _pendulum(x):
    return x[1], 9.8 * np.sin(x[0])


def test_a_critic_agent_allows_for_the_commands_on_their_way():
    plant = late_game(3, machine_limits=(-50, 50)).plant
    arguments = {"plant": plant, "safe_set": None, "human": hg.ConstantHuman([0.3])}
    env = gym.make("hitl/CooperativeGame-v0", **arguments)
    agent, K = CriticAgent(env, critic="riccati").learn(), augmented_regulator(3)[0]
    (seen, info), commands = env.reset(seed=0), np.zeros(6)
    for _ in range(6):
        best = -K[1] @ np.append(info["state"], commands)
        seen, *_, info = env.step(agent.predict(seen)[0])
        assert info["machine_input"][0] == pytest.approx(best, rel=1e-4)
        commands = np.append(commands[2:], [0.3, best])
    with pytest.raises(ValueError, match="delay=3"):
        agent.learn(10)


@pytest.mark.parametrize(
    "work",
    [
        lambda game: hg.solve_game(game).inputs([1, 0]),
        lambda game: hg.solve_game(game, human=hg.ConstantHuman()),
        lambda game: hg.solve_ladder(game),
        lambda game: hg.LevelKHuman(game=game),
    ],
)
def test_what_cannot_allow_for_a_delay_refuses_it(work):
    with pytest.raises(ValueError, match="delay=2"):
        work(late_game(2))


@pytest.mark.parametrize(
    "pending", [np.zeros((2, 1)), ([[0.0]], [[0.0]]), (np.zeros((3, 2, 1)),) * 2]
)
def test_pending_commands_of_the_wrong_shape_are_refused(pending):
    with pytest.raises(ValueError, match="pending must"):
        hg.solve_game(late_game(2)).inputs([1, 0], pending)


def test_a_state_is_not_checked_if_its_pending_commands_leave_the_safe_set_and_return():
    plant = hg.LinearPlant(0.9, 1.0, delay=2)
    solution = hg.solve_game(hg.Game(plant, (-1, 1), cost="state"), nodes=65)
    pushes = np.array([[[0.5], [-0.5]], [[1.5], [-1.5]]])
    assert solution.checked([[0.1], [0.1]], (pushes, 0 * pushes)).tolist() == [True, False]
