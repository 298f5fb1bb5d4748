import control
import numpy as np
import pytest
from scipy.special import softmax

import hitl_gym as hg
from hitl_gym.game.exact_cases import CASES, solved_game
from hitl_gym.game.game import PAPER_START, paper_game
from hitl_gym.game.paper.algorithm import algorithm_1, follow


def weights_of(P):
    return np.array([P[0, 0], 2 * P[0, 1], P[1, 1]])


@pytest.mark.parametrize("start", [None, (-0.5, -1.0)])
@pytest.mark.parametrize("case", CASES)
def test_the_law_learns_the_exact_weights(case, start):
    exact = solved_game(case)
    solved, best = hg.solve_game(exact.game, "paper", start=start), weights_of(exact.P)
    assert solved.converged and solved.critic.rank == 3
    assert np.linalg.norm(solved.critic.weights - best) <= 1e-4 * np.linalg.norm(best)


def test_in_discrete_time_the_law_learns_the_riccati_solution():
    plant = hg.LinearPlant([[1, 0.1], [0, 1]], [0.0, 0.5])
    P = control.dlqr(plant.A, np.hstack([plant.B_human] * 2), np.eye(2), np.eye(2))[1]
    solved = hg.solve_game(hg.Game(plant), "paper")
    np.testing.assert_allclose(solved.critic.weights, weights_of(P), rtol=1e-4)


@pytest.mark.parametrize(
    ("A", "B"), [([[1, 0.1], [0, 1]], [0.005, 0.1]), ([[1.1]], [[0.1]]), ([[1.0]], [[0.01]])]
)
def test_the_law_finds_the_stabilising_root_where_the_papers_weights_do_not_lead_to_it(A, B):
    plant, n = hg.LinearPlant(A, B), len(A)
    P = control.dlqr(plant.A, np.hstack([plant.B_human] * 2), np.eye(n), np.eye(2))[1]
    solved = hg.solve_game(hg.Game(plant), "paper")
    assert solved.converged
    np.testing.assert_allclose(solved.critic.law.matrix(solved.critic.weights), P, rtol=1e-4)


@pytest.mark.parametrize(
    "safe_set", [None, hg.Polytope.between([[1, 0], [0, 1], [1, 1]], [-1, -3, -3], [1, 3, 3])]
)
def test_the_law_learns_to_hold_up_a_pendulum(safe_set):
    plant = hg.ControlAffinePlant(lambda x: (x[1], 9.8 * np.sin(x[0])), [0.0, 1.0], states=2)
    solved = hg.solve_game(hg.Game(plant, safe_set), "paper")
    assert solved.converged
    assert np.abs(follow(solved, [0.1, 0.0]).states[-1]).max() < 1e-3


def test_weights_that_run_away_are_not_blamed_on_the_stack():
    cart = hg.LinearPlant([[1, 0.1], [0, 1]], [0.005, 0.1])
    assert hg.solve_game(hg.Game(cart), "paper", weights=2.0).status == "diverged"


def test_the_weights_start_out_as_the_law_worked_by_hand_says():
    stack = np.array([[1.0, 0.2], [-0.3, 0.5], [0.4, -0.9]])
    critic = hg.solve_game(solved_game("D").game, "paper", stack=stack, duration=1e-3).critic
    expected = np.zeros(3)
    for x1, x2 in stack:
        slope = 2 * x1 + 4 * x2
        human, machine = -3 * slope / 4, -2 * slope / 2
        acceleration = -0.5 * x1 + 2.25 * x2 + 3 * human + 2 * machine
        omega = np.array([2 * x1 * x2, x2**2 + x1 * acceleration, 2 * x2 * acceleration])
        error = 2 * omega.sum() + x1**2 + x2**2 + 2 * human**2 + machine**2
        expected -= omega * error / (1 + omega @ omega) ** 2
    np.testing.assert_allclose((critic.weights - 2.0) / 1e-3, expected, rtol=0.02)


@pytest.mark.parametrize(("stack", "rank"), [(0, 0), ([[0.1, 0.1]] * 9, 1), (2, 2)])
def test_a_rank_deficient_stack_is_reported(stack, rank):
    solved = hg.solve_game(paper_game(), "paper", stack=stack)
    assert (solved.status, solved.critic.rank) == ("rank_deficient", rank)
    assert np.isfinite(solved.value([0.1, 0.1]))


def test_weights_that_do_not_stabilise_are_reported_as_diverged():
    solved = hg.solve_game(solved_game("D").game, "paper", weights=[-2, 0, -2], start=(1, 1))
    assert solved.status == "diverged" and np.isfinite(solved.critic.weights).all()


def test_the_initial_weights_pay_the_known_cost_in_continuous_time():
    path = follow(hg.solve_game(paper_game(limits=False), "paper", stack=0), PAPER_START)
    assert path.cost == pytest.approx(63.0, abs=0.1)


def test_algorithm_1_weighs_the_levels_along_an_interaction_with_each_machine_level():
    game, start = solved_game("D").game, np.array([1.0, -0.5])
    outcome = algorithm_1(game, start, 2, human=lambda x: -0.5 * x[:, 1:], stack=30)
    gains = [
        [-rung.critic.inputs(np.eye(2)).T for rung in rungs]
        for rungs in (outcome.ladder.human[1:], outcome.ladder.machine)
    ]
    times, expected = np.linspace(0, 10, 1001), []
    for machine in gains[1]:
        loop = np.array([[0, 1], [-0.5, 2.25 - 1.5]]) - np.outer([0, 2], machine)
        x = control.initial_response(control.ss(loop, [0, 0], [0, 0], 0), times, start).states
        expected.append([np.trapezoid(abs((K - [0, 0.5]) @ x)[0], times) for K in gains[0]])
    np.testing.assert_allclose(outcome.errors, expected, rtol=0.01)
    np.testing.assert_allclose(outcome.probabilities, softmax(-outcome.errors, axis=1).mean(axis=0))
    assert not outcome.unconverged
