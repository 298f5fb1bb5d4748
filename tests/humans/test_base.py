import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg


@pytest.mark.parametrize("names", [{"states": ["x2", "x1"]}, {"inputs": ["u2", "push"]}])
def test_a_human_from_logs_refuses_a_plant_with_its_columns_in_another_order(names, tmp_path):
    logs = hg.paper_logs(trials=8)
    hg.fit_human(logs, components=1).save(tmp_path / "human.json")
    fitted = hg.load_human(tmp_path / "human.json")
    task = {"id": "hitl/SharedControl-v0", "safe_set": (-9, 9)}
    for human in (fitted, hg.Noisy(fitted, 0.1), hg.ReplayHuman(logs)):
        with pytest.raises(ValueError, match="put them in that order"):
            gym.make(**task, plant=logs.plant.replace(**names), human=human)
    renamed = logs.plant.replace(states=["x1", "speed"], inputs=["left", "right"])
    starts = [
        gym.make(**task, plant=p, human=fitted).reset(seed=0)[0] for p in (renamed, logs.plant)
    ]
    np.testing.assert_array_equal(*starts)
