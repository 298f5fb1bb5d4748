import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import hitl_gym as hg
from hitl_gym.game.closed_loop import play
from hitl_gym.game.game import paper_game
from hitl_gym.game.greedy import Effort, greedy_inputs
from hitl_gym.plants.examples import game_plant, reachability_plant


def test_the_running_cost_at_the_papers_start_is_the_papers():
    s = np.log([0.5 / -1.3 * -0.3 / 1.5, 0.5 / -3.1 * -0.1 / 3.5])
    assert paper_game().running_cost([-1, -3], [2], [3]) == pytest.approx(s @ s + 8 + 9)
    assert paper_game(cost="state").running_cost([-1, -3], [2], [3]) == pytest.approx(10 + 8 + 9)


def test_the_transformed_dynamics_move_s_as_the_plant_moves_x():
    game, x, h = pickle.loads(pickle.dumps(paper_game())), np.array([-0.9, 0.3]), 1e-7
    F, human, machine = game.transformed_dynamics(game.barrier.transform(x))
    move = h * game.plant.rate(x, [1.5], [-2.0])
    expected = (game.barrier.transform(x + move) - game.barrier.transform(x - move)) / (2 * h)
    np.testing.assert_allclose(F + human @ [1.5] + machine @ [-2.0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"R_human": 0.0}, "R_human must be positive definite"),
        ({"R_machine": [[1, 2], [2, 1]]}, "R_machine must be positive definite"),
        ({"R_machine": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"Q": [1, -1]}, "Q must be positive semidefinite"),
        ({"Q": [1, 1, 1]}, "Q must be a number"),
        ({"Q": np.nan}, "NaN"),
        ({"safe_set": ([0.1, -1], [1, 1])}, "hold the origin"),
        ({"cost": "s"}, "cost must be one of"),
    ],
)
def test_a_game_that_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        hg.Game(reachability_plant(), **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"critic": "best"}, "critic must be one of"),
        ({"stack": 5}, "no option 'stack'"),
        ({"nodes": 100_000}, "past the limit"),
        ({"scale": -1}, "scale must be"),
        ({"human": 3}, "human must be a function"),
        ({"human": lambda x: x}, r"inputs \(k, 1\)"),
        ({"human": np.sin, "machine": np.sin}, "not both"),
        ({"critic": "paper", "start": [0.6, 0.0]}, "start: .* is not inside"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        hg.solve_game(hg.Game(game_plant(), ([-1, -1], [0.5, 0.5])), **arguments)


def game_of(n, m=1):
    return hg.Game(hg.LinearPlant(0.5 * np.eye(n), np.ones((n, m))), (-1, 1))


@pytest.mark.parametrize(
    "work",
    [
        lambda: hg.solve_game(game_of(9), "grid", nodes=5),
        lambda: hg.solve_game(game_of(3, 16), nodes=151),
        lambda: hg.solve_game(game_of(2), iterations=10**9),
        lambda: hg.solve_game(game_of(64), "paper"),
        lambda: hg.solve_game(game_of(2), "paper", stack=10**9),
        lambda: hg.solve_game(game_of(64)),
        lambda: hg.solve_ladder(game_of(2), 50, nodes=1999),
        lambda: play(game_of(2), None, np.zeros((1000, 2)), 100_000),
    ],
)
def test_sizes_that_together_would_exhaust_memory_are_refused(work):
    with pytest.raises(ValueError, match="past the limit"):
        work()


@pytest.mark.parametrize("critic", ["grid", "paper", "riccati"])
def test_a_stack_of_states_of_any_size_gives_what_each_state_gives(critic, rng):
    solution = hg.solve_game(paper_game(), critic, **({"nodes": 33} if critic == "grid" else {}))
    x = rng.uniform(-1, 0.5, (3, 1000, 2))
    for ask in (solution.value, solution.gradient, solution.human_input, solution.machine_input):
        np.testing.assert_allclose(ask(x)[2, -20:], [ask(one) for one in x[2, -20:]], rtol=1e-6)
        assert len(ask(x[0, :0])) == 0


@given(st.integers(0, 10_000), st.integers(1, 6))
def test_the_greedy_input_is_the_least_cost_within_limits(seed, m):
    rng = np.random.default_rng(seed)
    root, gain, gradient = rng.normal(size=(m, m)), rng.normal(size=(3, m)), 5 * rng.normal(size=3)
    low, high = -rng.uniform(0, 2, m), rng.uniform(0.1, 2, m)
    u = greedy_inputs(Effort(root.T @ root, low, high), gain[None], gradient[None])[0]
    target = np.linalg.solve(root.T, -gain.T @ gradient / 2)
    np.testing.assert_allclose(u, lsq_linear(root, target, (low, high), "bvls").x, atol=1e-7)


def test_a_solution_in_place_of_its_inputs_is_refused():
    game = hg.Game(hg.LinearPlant(0.9, 1.0))
    with pytest.raises(ValueError, match=r"solution\.inputs"):
        play(game, hg.solve_game(game), [[1.0]], steps=2)


def named_game(**weights):
    plant = hg.LinearPlant(
        [[1, 0.1], [0, 1]], [[0, 0.1], [0.1, 0]], [0, 0.2], states=["x", "v"], inputs=["a", "b"]
    )
    return hg.Game(plant, **weights)


@pytest.mark.parametrize("label", [pd.Series, dict, lambda row: pd.DataFrame([row])])
def test_labelled_states_and_inputs_are_read_by_name(label):
    game = named_game(R_human=[1, 5])
    solution, ladder = hg.solve_game(game), hg.solve_ladder(game, 1)
    for ask in (
        solution.value,
        solution.gradient,
        solution.human_input,
        game.state_cost,
        ladder.errors,
        lambda x: game.dynamics(x)[0],
        lambda x: hg.Levels.of(ladder, x).errors,
        lambda x: play(game, solution.inputs, x, 3).cost,
    ):
        found = ask(label({"v": 0.2, "t": 9.0, "x": 0.9}))
        np.testing.assert_allclose(np.ravel(found), np.ravel(ask([0.9, 0.2])))
    assert game.running_cost([0, 0], label({"b": 1.0, "a": 0.0}), [0]) == 5
    with pytest.raises(ValueError, match="'x'"):
        solution.value(label({"v": 0.2, "position": 0.9}))


def test_labelled_weights_are_read_by_name():
    table = pd.DataFrame([[3.0, 1.0], [1.0, 2.0]], index=["v", "x"], columns=["v", "x"])
    game = named_game(Q=table, R_human={"b": 5, "a": 1})
    assert (game.Q.tolist(), game.R_human.tolist()) == ([[2, 1], [1, 3]], [[1, 0], [0, 5]])
    boxed = named_game(safe_set=hg.Box({"v": -3, "x": -1}, {"v": 3, "x": 1}))
    assert boxed.safe_set.high.tolist() == [1, 3]


def test_an_assignment_that_would_change_nothing_raises():
    game = named_game()
    ladder, grid = hg.solve_ladder(game, 1, "riccati"), hg.solve_game(game, "grid", nodes=11).critic
    levels, riccati = hg.Levels.of(ladder), ladder.optimum.critic
    paper = hg.solve_game(game, "paper").critic
    for thing, names in (
        (game, "plant safe_set Q R_human cost faces"),
        (ladder, "human optimum"),
        (ladder.optimum, "critic status game"),
        (levels, "gains errors"),
        (riccati, "P K problem"),
        (riccati.problem, "game fixed_policy"),
        (grid, "factor axes discount"),
        (paper, "stack path"),
    ):
        for name in names.split():
            with pytest.raises(AttributeError):
                setattr(thing, name, getattr(thing, name))
    for array in (game.Q, game.faces, levels.errors, riccati.P, grid.factor, paper.stack):
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0
    paper.weights = [1, 0, 0]
    assert paper.value(np.array([[2.0, 5.0]])) == 4
