import runpy
import sys
from pathlib import Path

import control
import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.game.exact_cases import solved_game
from hitl_gym.game.ladder import level_errors, level_probabilities, solve_ladder
from hitl_gym.game.levels import Levels, shipped_levels


def riccati_ladders(A, gains, weights, regulate, levels):
    """Each player's P at each level, by python-control."""
    below, ladders = [np.zeros((1, 2))] * 2, []
    for _ in range(levels + 1):
        rungs = [
            regulate(
                A - gains[other] @ below[other],
                gains[me],
                np.eye(2) + weights[other] * (below[other].T @ below[other]),
                weights[me],
            )
            for me, other in ((0, 1), (1, 0))
        ]
        below = [K for K, _, _ in rungs]
        ladders.append([P for _, P, _ in rungs])
    return np.array(ladders)


def assert_values(ladder, expected, x, tolerance):
    found = [[h.value(x), m.value(x)] for h, m in zip(ladder.human, ladder.machine, strict=True)]
    np.testing.assert_allclose(found, np.einsum("ki,lpij,kj->lpk", x, expected, x), rtol=tolerance)
    assert ladder.converged


@pytest.mark.parametrize(("critic", "options"), [("paper", {}), ("grid", {"nodes": 33})])
def test_each_level_of_the_linear_case_is_a_riccati_solution(critic, options, rng):
    exact, x = solved_game("D"), rng.normal(size=(10, 2))
    gains = np.array([[[0], [3.0]], [[0], [2.0]]])
    expected = riccati_ladders(np.array([[0, 1], [-0.5, 2.25]]), gains, (2, 1), control.lqr, 4)
    ladder = solve_ladder(exact.game, 4, critic, **options)
    assert_values(ladder, expected, x, 2e-5)
    np.testing.assert_allclose(ladder.human[4].value(x), exact.value(x), rtol=2e-5)


def test_each_level_of_a_linear_plant_is_a_discrete_riccati_solution(rng):
    plant = hg.LinearPlant([[1, 0.1], [0, 1]], [0.0, 0.3], [0.1, 0.2])
    expected = riccati_ladders(plant.A, (plant.B_human, plant.B_machine), (1, 1), control.dlqr, 3)
    assert_values(solve_ladder(hg.Game(plant), 3), expected, rng.normal(size=(10, 2)), 1e-7)


def test_levels_are_weighed_by_the_softmax_of_their_integrated_distance():
    predicted = [np.full((10, 1, 2), u) for u in ([0, 0], [3, 4])]
    errors = level_errors(np.zeros((10, 1, 2)), predicted, 0.1)
    np.testing.assert_allclose(errors, [0, 5])
    assert level_probabilities(errors + 1e4, 2.5)[1] == pytest.approx(1 / (1 + np.exp(2)))


def test_a_ladder_whose_axes_do_not_rise_is_refused_as_damaged(tmp_path):
    levels = shipped_levels()
    levels._replace(axes=0 * levels.axes).save(tmp_path / "ladder.npz")
    with pytest.raises(ValueError, match="damaged"):
        Levels.load(tmp_path / "ladder.npz")


def test_the_shipped_ladder_is_what_its_script_builds(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["build", "--output", str(tmp_path / "ladder.npz")])
    runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "build_game_ladder.py"))
    built, shipped = Levels.load(tmp_path / "ladder.npz"), shipped_levels()
    np.testing.assert_allclose(built.axes, shipped.axes, atol=1e-12)
    np.testing.assert_allclose(built.errors, shipped.errors, atol=1e-3)
    assert np.quantile(np.abs(built.tables - shipped.tables), 0.999) < 1e-2
    assert built.found.all()
