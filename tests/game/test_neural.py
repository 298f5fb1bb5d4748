import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_lyapunov

import hitl_gym as hg
from hitl_gym.game.closed_loop import play
from hitl_gym.game.exact_cases import CASES, solved_game
from hitl_gym.game.game import quadratic_form
from hitl_gym.game.neural.critic import NeuralCritic
from hitl_gym.game.neural.network import Encoding, initial_weights, value_and_gradient
from hitl_gym.game.neural.targets import Course, evaluate_policy, largest_miss
from hitl_gym.game.problem import ControlProblem

STATES = np.random.default_rng(1).uniform(-1, 1, (50, 2))


def untrained(problem, P):
    encoding = Encoding(np.ones(len(P)), np.zeros((0, len(P))))
    return NeuralCritic(
        problem, encoding, initial_weights(encoding, P, 8, np.random.default_rng(0))
    )


@pytest.mark.parametrize("case", CASES)
def test_the_known_values_solve_the_hamilton_jacobi_bellman_equation(case):
    exact = solved_game(case)
    x, problem = 0.45 * STATES, ControlProblem(exact.game)
    slopes = [(exact.value(x + h) - exact.value(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    gradient, (drift, gain, cost) = np.transpose(slopes), problem.terms(x)
    effort = (
        quadratic_form(
            np.linalg.inv(problem.effort.weight), np.einsum("kn,knm->km", gradient, gain)
        )
        / 4
    )
    np.testing.assert_allclose(cost + (gradient * drift).sum(axis=1), effort, atol=1e-4, rtol=1e-5)


@given(st.integers(0, 1000), st.integers(1, 5), st.integers(0, 4))
def test_the_network_is_zero_at_the_origin_and_its_gradient_is_its_slope(seed, n, faces):
    rng = np.random.default_rng(seed)
    encoding = Encoding(rng.uniform(0.5, 2, n), rng.normal(size=(faces, n)))
    weights = initial_weights(encoding, np.eye(n), 8, rng)
    weights["last"] = rng.normal(size=weights["last"].shape)

    def network(x):
        return value_and_gradient(weights, encoding, *encoding(x))

    x = rng.normal(size=(4, n))
    slopes = [(network(x + h)[0] - network(x - h)[0]) / 2e-7 for h in 1e-7 * np.eye(n)]
    np.testing.assert_allclose(network(x)[1], np.transpose(slopes), rtol=1e-4, atol=1e-5)
    assert network(0 * x)[0].max() < 1e-25 < network(x)[0].min()


def test_a_linear_policy_is_evaluated_as_lyapunovs_equation_says():
    game = solved_game("D").game
    critic = hg.solve_game(game, "riccati").critic
    one_step = play(game, hg.solve_game(game, "riccati").inputs, [[1, 0], [0, 1], [1, 1]], 1)
    first, second, both = one_step.cost
    cross = (both - first - second) / 2
    P = solve_discrete_lyapunov(one_step.states[1, :2], [[first, cross], [cross, second]])
    course = Course(critic.problem, np.ones(2), 0.0, np.full(200, game.plant.dt))
    targets = evaluate_policy(critic, lambda x, _: critic.held_inputs(x), course, STATES)
    np.testing.assert_allclose(targets.values[:50], quadratic_form(P, STATES), rtol=1e-3)
    np.testing.assert_allclose(targets.gradients[:50], 2 * STATES @ P, atol=3e-3)


def test_a_value_that_is_far_too_steep_still_gives_a_stable_policy():
    exact = solved_game("D")
    critic = untrained(ControlProblem(exact.game), 100 * exact.P)
    paths = play(exact.game, lambda x: np.hsplit(critic.held_inputs(x), 2), STATES, 300)
    assert np.abs(paths.states[-1]).max() < 0.3


def test_held_inputs_and_answers_are_the_best_for_one_step_within_limits():
    plant = hg.ControlAffinePlant(
        lambda x: (x[1], -x[0]), [0, 3], [1, 2], states=2, machine_limits=(-0.5, 0.5)
    )
    critic = untrained(ControlProblem(hg.Game(plant, R_human=2.0)), np.diag([1.0, 4.0]))
    human, machine = np.meshgrid(np.linspace(-4, 4, 801), np.linspace(-0.5, 0.5, 101))
    for x in STATES[:4]:
        ends = plant.step(x, human[..., None], machine[..., None])
        costs = 0.02 * (2 * human**2 + machine**2) + quadratic_form(np.diag([1.0, 4.0]), ends)
        best = [grid.flat[costs.argmin()] for grid in (human, machine)]
        np.testing.assert_allclose(critic.held_inputs(x[None])[0], best, atol=0.03)
        answer = critic.answer(x[None], human[:1, 700:701]).item()
        assert answer == pytest.approx(machine[costs[:, 700].argmin(), 0], abs=0.02)


def test_it_learns_an_exact_value_from_a_cold_start():
    exact = solved_game("D")
    solution = hg.solve_game(exact.game, "neural", rounds=6, width=16, warm_start=False)
    assert solution.converged
    np.testing.assert_allclose(solution.critic.value(STATES), exact.value(STATES), rtol=0.02)


def test_it_lands_the_multirotor_from_starts_where_the_riccati_solution_violates():
    game = gym.make("hitl/Multirotor-v0").unwrapped.game
    starts = [[2, 4, 0, 0, 0, 0], [-2, 3, 0.1, 0.5, -0.3, 0]]
    solution = hg.solve_game(game, rounds=4, width=32)
    paths = play(game, solution.inputs, starts, 200)
    assert isinstance(solution.critic, NeuralCritic)
    assert paths.safe.all() and np.abs(paths.states[-1]).max() < 0.05
    assert not play(game, hg.solve_game(game, "riccati").inputs, starts, 200).safe.any()


def test_one_round_is_reported_as_too_few_and_a_seed_repeats_it_leaving_torch_as_it_was():
    game, state = solved_game("B").game, torch.random.get_rng_state()
    first, again = (
        hg.solve_game(game, "neural", seed=3, rounds=1, width=4, warm_start=False) for _ in range(2)
    )
    assert first.status == "not_converged"
    np.testing.assert_array_equal(first.value(STATES), again.value(STATES))
    assert torch.equal(torch.random.get_rng_state(), state)


def test_a_plant_that_no_input_stabilises_is_reported_with_finite_numbers():
    plant = hg.ControlAffinePlant(lambda x: (x[0], -x[1]), [0.0, 1.0], states=2)
    solution = hg.solve_game(hg.Game(plant), "neural")
    assert solution.status == "diverged"
    assert np.isfinite(solution.value(STATES)).all() and np.isfinite(solution.inputs(STATES)).all()


def test_a_stored_critic_works_without_torch(tmp_path):
    exact = solved_game("D")
    critic = untrained(ControlProblem(exact.game), exact.P)
    np.savez(tmp_path / "critic.npz", **critic.arrays())
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "import numpy as np\n"
        "from hitl_gym.game.neural.critic import NeuralCritic, ControlProblem\n"
        "from hitl_gym.game.exact_cases import solved_game\n"
        "problem = ControlProblem(solved_game('D').game)\n"
        "critic = NeuralCritic.from_arrays(problem, np.load(sys.argv[1]))\n"
        "print(critic.inputs(np.ones((1, 2))).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "critic.npz"])
    assert printed.decode().strip() == str(critic.inputs(np.ones((1, 2))).tolist())


@pytest.mark.parametrize(
    ("options", "named"),
    [({"rounds": 0}, "rounds"), ({"width": 10**6}, "width"), ({"region": (0, np.inf)}, "region")],
)
def test_bad_options_are_named(options, named):
    with pytest.raises(ValueError, match=named):
        hg.solve_game(solved_game("D").game, "neural", **options)


def test_past_three_states_a_linear_plant_with_limits_is_not_taken_for_one_without():
    A, B = 0.9 * np.eye(4) + 0.2 * np.eye(4, k=1), [0.0, 0.0, 0.1, 0.3]
    game = hg.Game(hg.LinearPlant(A, B, human_limits=(-0.3, 0.3), machine_limits=(-0.3, 0.3)))
    solution, start = hg.solve_game(game, rounds=4, width=32), [0.8, 0.8, 0.8, 0.8]
    paid = play(game, solution.inputs, start, 200).cost
    assert solution.critic.value(np.array([start])) == pytest.approx(paid, rel=0.05)
    assert hg.solve_game(game, "riccati").value(start) < 0.7 * paid


def test_a_value_that_is_a_few_percent_off_in_a_slow_mode_is_not_called_converged():
    exact = solved_game("A", dt=0.005)
    problem = ControlProblem(exact.game)
    course = Course.of(problem, np.ones(2), exact.P)
    right, wrong = (untrained(problem, exact.P * [[off, 0], [0, 1]]) for off in (1.0, 1.04))
    assert largest_miss(right, right.policy, course, STATES) < 0.01
    assert largest_miss(wrong, wrong.policy, course, STATES) > 0.03
    assert course.holds[0] == 0.005 and course.holds.sum() > 2.5


def test_the_script_compares_with_collocation(monkeypatch, capsys):
    pytest.importorskip("casadi")
    words = ["--cases", "D", "multirotor", "--rounds", "1", "--starts", "1", "--dt", "0.05"]
    monkeypatch.setattr(sys, "argv", ["check", *words])
    script = Path(__file__).parents[2] / "scripts" / "check_neural_critic.py"
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert "case D" in printed and "the neural critic pays" in printed
