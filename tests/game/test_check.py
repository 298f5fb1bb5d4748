"""A solution's value is what its policy pays, or the solution says that it is not."""

import pickle
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.game.closed_loop import play
from hitl_gym.game.exact_cases import solved_game
from hitl_gym.game.game import PAPER_BOX

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "check_game_values.py"))
LIMITS = {"human_limits": (-0.4, 0.4), "machine_limits": (-1.1, 1.1)}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def sledge(friction=0.0):
    return hg.LinearPlant.from_continuous([[0, 1], [0, -friction]], [0, 1], dt=0.125, **LIMITS)


@pytest.mark.parametrize(
    ("friction", "Q", "R"), [(0, [3e4, 2], 1), (0, [2e6, 1], 1), (0.1, 1, 1e-4), (0, [0.5, 40], 1)]
)
def test_with_cheap_inputs_the_value_far_out_is_that_of_a_quadratic_programme(friction, Q, R):
    game = hg.Game(sledge(friction), Q=Q, R_human=2 * R, R_machine=R)
    solution, starts = hg.solve_game(game), np.array([[0.7, 0], [12, 0], [2, 3], [0, -4.5]])
    optima = [SCRIPT["optimum"](game, x, 120) for x in starts]
    assert solution.converged and solution.checked(starts).all()
    np.testing.assert_allclose(solution.value(starts), optima, rtol=0.03)
    np.testing.assert_allclose(play(game, solution.inputs, starts, 300).cost, optima, rtol=0.02)


def test_beyond_its_grid_a_solution_warns_and_gives_what_its_policy_pays():
    game, far = hg.Game(sledge(), Q=[1e3, 1]), [[6.0, 0.0], [0.0, 2.0]]
    solution = pickle.loads(pickle.dumps(hg.solve_game(game, scale=0.03, nodes=65)))
    paid = play(game, solution.inputs, far, 1000).cost
    assert (solution.critic.value(np.array(far)) < 0.8 * paid).all()
    assert solution.checked([[0.01, 0.0], *far]).tolist() == [True, False, False]
    with pytest.warns(UserWarning, match="2 of 2 states"):
        np.testing.assert_allclose(solution.value(far), paid, rtol=0.01)
    with pytest.warns(UserWarning, match="solution.checked"):
        solution.gradient(far)


def test_a_grid_too_coarse_for_its_game_is_not_converged():
    solution = hg.solve_game(hg.Game(sledge(), Q=[1e5, 1]), nodes=21)
    assert solution.status == "not_converged" and solution.residual > 0.1


@pytest.mark.long
def test_the_default_grid_is_refined_if_it_does_not_agree():
    game, poor = hg.Game(sledge(), Q=[1e5, 1]), [30, 1]
    assert not hg.solve_game(game, scale=poor, nodes=257).converged
    solution = hg.solve_game(game, scale=poor)
    assert solution.converged and solution.critic.axes.shape == (2, 513)


def test_every_state_of_the_papers_box_that_is_called_checked_pays_its_value(rng):
    solution = hg.solve_game(hg.paper_game())
    starts = rng.uniform(PAPER_BOX.low, PAPER_BOX.high, (1000, 2))
    paths, checked = play(solution.game, solution.inputs, starts, 300), solution.checked(starts)
    assert checked.mean() > 0.9 and paths.safe[checked].all() and not paths.safe.all()
    np.testing.assert_allclose(solution.value(starts[checked]), paths.cost[checked], rtol=0.06)
    with pytest.warns(UserWarning):
        np.testing.assert_allclose(solution.value(starts)[paths.safe], paths.cost[paths.safe], 0.1)
    assert solution.checked([0.6, 0.0]) is False and solution.checked([0, 0]) is True


def test_inputs_held_too_long_for_a_value_of_continuous_time_are_marked():
    exact = solved_game("D", dt=0.4)
    solution = hg.solve_game(exact.game, nodes=33)
    assert not solution.converged
    with pytest.warns(UserWarning):
        assert solution.value([0.2, 0.5]) == pytest.approx(exact.value(np.array([0.2, 0.5])), 1e-4)


@pytest.mark.parametrize("critic", ["riccati", "paper"])
def test_a_quadratic_critic_is_checked_only_where_no_limit_binds(critic):
    solution = hg.solve_game(hg.Game(sledge()), critic)
    assert solution.checked([[0.1, 0.0], [20.0, 0.0]]).tolist() == [True, False]
    with pytest.warns(UserWarning):
        assert solution.value([20, 0]) == pytest.approx(4e4 * solution.value([0.1, 0]))


def test_a_neural_critic_marks_the_states_to_which_it_extrapolates(rng):
    game = hg.Game(sledge(0.3))
    solution = hg.solve_game(game, "neural", rounds=3, width=16)
    starts = np.vstack([rng.uniform(-0.5, 0.5, (20, 2)), [[30, 0], [0, 12]]])
    assert solution.checked(starts).tolist() == [True] * 20 + [False] * 2
    with warnings.catch_warnings(action="ignore"):
        values = solution.value(starts)
    np.testing.assert_allclose(values, play(game, solution.inputs, starts, 600).cost, rtol=0.05)


def test_the_script_reports_each_game(capsys):
    SCRIPT["main"](["--games", "1", "--states", "1", "--starts", "2"])
    assert "1 of 1 converged" in capsys.readouterr().out


def test_no_checked_start_crosses_a_bound_between_coarse_samples():
    limits = {"human_limits": (-1, 1), "machine_limits": (-1, 1)}
    plant = hg.LinearPlant.from_continuous([[0, 1], [0, 0]], [0, 1], dt=0.3, **limits)
    game = hg.Game(plant, hg.Box([-1, -2], [1, 2]), cost="state")
    solution, starts = hg.solve_game(game), np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    starts *= [1, 2]
    checked, safe = solution.checked(starts), play(game, solution.inputs, starts, 60).safe
    assert safe[checked].all() and checked.sum() > 0.95 * safe.sum()
