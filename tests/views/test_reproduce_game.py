from functools import partial

import numpy as np
import pytest
from PIL import Image

from hitl_gym.game.paper.algorithm import algorithm_1
from hitl_gym.support.files import to_json
from hitl_gym.views.reproduce_game import reproduce_game


@pytest.mark.parametrize(
    ("printed", "seed"), [(False, 2), pytest.param(True, 0, marks=pytest.mark.long)]
)
def test_only_the_untransformed_path_leaves_the_box(printed, seed, tmp_path):
    document, text = reproduce_game(tmp_path / "figures", printed, seed)
    transformed, plain = (document["paths"][name] for name in ("transformed", "untransformed"))
    assert transformed["stays_in_box"] and transformed["final_distance"] < 0.02
    assert not plain["stays_in_box"] and plain["peak_x2"] > 0.5
    assert (document["status"], document["stack_rank"]) == ("converged", 3)
    assert sum(document["level_probabilities"]) == pytest.approx(1)
    assert np.argmin(document["level_probabilities"]) == 0 and len(document["interactions"]) == 6
    assert np.ptp(document["level_probabilities"]) < 0.02 and "Every critic converged" in text
    assert [Image.open(file).format for file in document["figures"]] == ["PNG"] * 3
    assert "Figure 2" in text and ('"printed"' in to_json(document)) == printed


def test_a_level_that_diverges_is_named_and_nothing_is_called_converged(tmp_path, monkeypatch):
    sparse = partial(algorithm_1, levels=2, stack=50)
    monkeypatch.setattr("hitl_gym.views.reproduce_game.algorithm_1", sparse)
    document, text = reproduce_game(tmp_path, seed=2)
    assert document["status"] == "diverged" and "converged" not in text
    assert "the human's level 0, transformed: diverged" in text


def test_a_users_file_is_not_replaced_by_a_figure(tmp_path):
    (tmp_path / "figure2-levels.png").write_text("mine")
    with pytest.raises(ValueError, match="figure2-levels"):
        reproduce_game(tmp_path)
    assert (tmp_path / "figure2-levels.png").read_text() == "mine"
