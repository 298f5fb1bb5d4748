import math
import runpy
from pathlib import Path

import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.interpolate import interpn
from scipy.optimize import lsq_linear

import hitl_gym as hg
from hitl_gym.game.closed_loop import play
from hitl_gym.game.exact_cases import solved_game
from hitl_gym.game.game import PAPER_BOX, paper_game
from hitl_gym.game.grid.axes import points_of
from hitl_gym.game.grid.interpolation import refine
from hitl_gym.game.grid.value import Quadratic, evaluate, surface_of
from hitl_gym.humans.scripted import ConstantHuman
from hitl_gym.plants.examples import reachability_plant

# Starts and their least costs by direct collocation, with no limits on the inputs.
OPTIMA = {(-1, -3): 39.03, (-0.5, -2): 7.196, (-1, 0): 9.828, (0.3, 0.3): 1.120, (0, -1): 1.052}
CART = {"A": [[1, 0.1], [0, 1]], "B_human": [0.005, 0.1]}
UNIT = {"human_limits": (-1, 1), "machine_limits": (-1, 1)}


@pytest.fixture(scope="module")
def solution():
    return hg.solve_game(paper_game())


def test_the_papers_game_is_played_within_three_percent_of_the_optimum(solution):
    starts, optima = list(OPTIMA), np.array(list(OPTIMA.values()))
    paths = play(solution.game, solution.inputs, starts, 400)
    assert solution.converged and paths.safe.all()
    assert ((paths.cost > 0.995 * optima) & (paths.cost < 1.03 * optima)).all()
    np.testing.assert_allclose(solution.value(starts), optima, rtol=0.01)


def test_starts_at_the_edge_of_what_braking_can_save_are_within_three_percent_too(solution):
    starts = [(-1.2172, -2.4706), (-1.2004, -2.6623), (-1.2637, -1.5721)]
    paths = play(solution.game, solution.inputs, starts, 400)
    assert paths.safe.all()
    assert (paths.cost < 1.03 * np.array([42.917, 44.721, 34.110])).all()  # by collocation


@pytest.mark.parametrize("cost", ["barrier", "state"])
def test_held_inputs_keep_every_start_safe_that_braking_can(cost, solution, rng):
    def brake(x):
        share = np.clip(-x[:, 1:] / 1.5, -1, 1)
        return 5 * share, 20 * share

    solved = solution if cost == "barrier" else hg.solve_game(paper_game(cost=cost))
    starts = rng.uniform(PAPER_BOX.low, PAPER_BOX.high, (400, 2))
    paths = play(solved.game, solved.inputs, starts[play(solved.game, brake, starts, 50).safe], 200)
    assert paths.safe.all() and len(paths.safe) > 380
    assert np.abs(paths.states[-1]).max() < 0.2


def test_inputs_are_finite_and_within_limits_anywhere(solution, rng):
    x = np.vstack([PAPER_BOX.vertices(), rng.normal(size=(200, 2)) * 3, [1e9, -1e300]])
    human, machine = solution.inputs(x)
    assert np.abs(human).max() <= 5 and np.abs(machine).max() <= 20
    assert np.isfinite(solution.value(x)).all()
    assert isinstance(solution.value([0, 0]), float) and solution.inputs([0, 0])[0].shape == (1,)


@pytest.mark.parametrize(("case", "error"), [("A", 1e-6), ("B", 1e-6), ("C", 5e-3), ("D", 1e-5)])
def test_the_exact_cases_are_matched_in_value_and_inputs(case, error, rng):
    exact, x = solved_game(case), rng.uniform([-1.2, -3], [0.4, 0.4], (100, 2))
    game, solved = exact.game, hg.solve_game(exact.game)
    z = game.coordinates
    gradient = np.einsum("kl,kln->kn", 2 * z.transform(x) @ exact.P, z.jacobian(x))
    np.testing.assert_allclose(solved.value(x), exact.value(x), rtol=error)
    weights = (game.R_human, game.R_machine)
    for u, gain, R in zip(solved.inputs(x), game.dynamics(x)[1:], weights, strict=True):
        best = -0.5 * np.einsum("knm,kn->km", gain, gradient) / R
        np.testing.assert_allclose(u, best, rtol=3 * error, atol=3 * error)


def test_a_scalar_nonlinear_game_matches_its_quadrature():
    solved = hg.solve_game(hg.Game(hg.ControlAffinePlant(lambda x: (x[0] ** 3,), [1.0], states=1)))
    exact = [quad(lambda x: x**3 + math.sqrt(x**6 + 2 * x**2), 0, end)[0] for end in (0.5, 2, 3)]
    np.testing.assert_allclose(solved.value([[0.5], [2], [-3]]), exact, rtol=1e-3)


def test_inputs_are_finite_where_the_dynamics_are_not_defined():
    tank = hg.ControlAffinePlant(lambda x: (1 - np.sqrt(1 + x[0]),), [1.0], states=1)
    solved = hg.solve_game(hg.Game(tank), nodes=129)
    assert solved.converged and np.isfinite(solved.inputs([[-2.0], [-0.5]])).all()


@given(st.integers(0, 10_000), st.integers(1, 3), st.integers(2, 40))
def test_tables_are_read_and_refined_as_scipy_interpolates_them(seed, n, nodes):
    rng = np.random.default_rng(seed)
    axes, finer = np.sort(rng.normal(size=(n, nodes))), np.sort(2 * rng.normal(size=(n, 7)))
    height, x = rng.normal(size=nodes**n), points_of(finer)
    expected = interpn(axes, height.reshape((nodes,) * n), x.clip(axes[:, 0], axes[:, -1]))
    surface = surface_of(Quadratic(np.zeros((n, n)), 1.0), axes, np.exp(height))
    np.testing.assert_allclose(np.log(evaluate(surface, x)), expected, atol=1e-9)
    np.testing.assert_allclose(refine(axes, height[None], finer)[0], expected, atol=1e-9)


def least_cost(plant, start, steps):
    """Of a linear plant with limits, as one bounded least-squares problem."""
    B = np.hstack([plant.B_human, plant.B_machine])
    m = B.shape[1]
    free, forced = [np.array(start, float)], [np.zeros((len(start), steps * m))]
    for step in range(steps):
        free.append(plant.A @ free[-1])
        forced.append(plant.A @ forced[-1])
        forced[-1][:, step * m : (step + 1) * m] = B
    high = np.tile(np.append(plant.human_limits.high, plant.machine_limits.high), steps)
    matrix, target = np.vstack([*forced, np.eye(steps * m)]), -np.append(free, np.zeros(steps * m))
    return 2 * lsq_linear(matrix, target, (-high, high), "bvls").cost


@pytest.mark.parametrize(
    ("plant", "start", "steps"),
    [
        (reachability_plant(), [5, -8], 30),
        (hg.LinearPlant(**CART, **UNIT), [-0.9, 4], 120),
        (
            hg.LinearPlant(np.diag([1, 1, 0.9]) + 0.1 * np.eye(3, k=1), [0, 0, 0.1], **UNIT),
            [0.5, 0.2, 0.3],
            120,
        ),
    ],
)
def test_linear_games_with_limits_match_a_quadratic_programme(plant, start, steps):
    solved, least = hg.solve_game(hg.Game(plant)), least_cost(plant, start, steps)
    assert solved.converged and solved.checked(start)
    assert solved.value(start) == pytest.approx(least, rel=5e-3)
    assert play(solved.game, solved.inputs, start, 200).cost == pytest.approx(least, rel=1e-3)


def test_a_linear_game_without_limits_is_the_discrete_riccati_solution(rng):
    A, B, x = rng.normal(size=(6, 6)) / 2, rng.normal(size=(6, 3)), rng.normal(size=6)
    solved = hg.solve_game(hg.Game(hg.LinearPlant(A, B[:, :2], B[:, 2:]), R_human=2.0))
    K, P, _ = control.dlqr(A, B, np.eye(6), np.diag([2.0, 2.0, 1.0]))
    assert solved.value(x) == pytest.approx(x @ P @ x)
    np.testing.assert_allclose(np.concatenate(solved.inputs(x)), -K @ x)


@pytest.mark.parametrize(
    "safe_set",
    [
        hg.Polytope.between([[1, 0], [0, 1], [1, 1]], [-2, -1, -2], [1, 1.5, 1.2]),
        hg.Box([-np.inf, -np.inf], [np.inf, 0.6]),
        hg.Box([-1000, -1000], [1000, 1000]),
    ],
)
def test_the_value_is_what_the_policy_pays_in_any_safe_set(safe_set):
    plant, starts = hg.LinearPlant(**CART, human_limits=(-0.5, 0.5)), [[0.5, 0.5], [-1.5, 0]]
    solved = hg.solve_game(hg.Game(plant, safe_set, cost="state"))
    paths = play(solved.game, solved.inputs, starts, 200)
    assert paths.safe.all() and solved.checked(starts).all()
    np.testing.assert_allclose(solved.value(starts), paths.cost, rtol=0.01)


def test_a_state_that_rests_against_a_stop_is_valued_as_it_moves():
    plant = hg.LinearPlant(**CART, state_limits=([-np.inf, -0.3], [np.inf, np.inf]))
    solved = hg.solve_game(hg.Game(plant))
    paid = play(solved.game, solved.inputs, [1.5, 0], 300).cost
    assert solved.value([1.5, 0]) == pytest.approx(paid, rel=0.01)
    assert solved.checked([1.5, 0]) and paid > 1.2 * solved.value([-1.5, 0])


def test_rescaling_the_states_rescales_the_solution_and_nothing_else():
    def solve(unit):
        plant = hg.LinearPlant(CART["A"], np.multiply(CART["B_human"], unit), human_limits=(-1, 1))
        return hg.solve_game(hg.Game(plant, ([-2 * unit, -unit], [unit, unit])), nodes=65)

    x = np.array([0.5, 0.4])
    assert solve(1000.0).value(1000 * x) == pytest.approx(solve(1.0).value(x), rel=2e-3)


@pytest.mark.parametrize("human", [ConstantHuman(), ConstantHuman([1.0]), hg.LevelKHuman(0)])
def test_the_best_response_beats_the_cooperative_machine_beside_that_human(human, solution):
    game, starts = solution.game, [[-0.5, -2], [-1, 0], [0.3, 0.3]]
    response = hg.solve_game(game, human=human, nodes=129)

    def unaware(x):
        return human.mean_input(game.plant, x, 1), solution.machine_input(x)

    answered, ignored = (play(game, policy, starts, 200) for policy in (response.inputs, unaware))
    assert response.converged and answered.safe.all()
    assert answered.cost.sum() < ignored.cost.sum()


@pytest.mark.parametrize("critic", ["grid", "riccati", "paper"])
def test_a_plant_that_cannot_be_stabilised_is_reported_with_finite_numbers(critic):
    plant = hg.LinearPlant([[1.1, 0], [0, 0.5]], [0, 1])
    solved = hg.solve_game(hg.Game(plant), critic, **({"nodes": 33} if critic == "grid" else {}))
    assert solved.status == "diverged" and not solved.converged
    assert np.isfinite([solved.value([1, 1]), *np.concatenate(solved.inputs([1, 1]))]).all()


def test_too_few_iterations_are_reported():
    game = hg.Game(hg.LinearPlant(**CART, **UNIT))
    assert hg.solve_game(game, nodes=17, iterations=1).status == "not_converged"


def test_starts_all_over_the_box_and_next_to_its_bounds_pay_near_a_collocated_optimum(solution):
    pytest.importorskip("casadi")
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "game_optimum.py"))
    starts = [[0.242, -3.099], [-1.208, -2.433], [-1.29, 0.3], [0.45, 0.4], [-0.8, -3.06]]
    paths = play(solution.game, solution.inputs, starts, 400)
    assert (
        paths.safe.all()
        and (paths.cost < 1.03 * np.fromiter(script["optima"](starts), float)).all()
    )
    paths = play(solution.game, solution.inputs, [0, 0.499], 400)
    held = next(script["optima"]([(0, 0.499)], 0.02))
    assert held < script["finely_integrated"](solution.game, paths) < 1.02 * held
