"""The stages between what is asked for and what acts."""

import numpy as np

import hitl_gym as hg
from hitl_gym.plants.command import Command, delayed, limited
from hitl_gym.plants.step import bind_motion


def test_another_stage_changes_what_acts_and_leaves_what_was_asked():
    batch = hg.Batch(hg.LinearPlant([[1.0]], [[1.0]], human_limits=(-1, 1), delay=1), 3)
    asked, halved = limited(batch, None), np.zeros((1, 3))
    stages = (*asked.stages, lambda: np.multiply(asked.human, 0.5, out=halved))
    command = delayed(batch, Command(stages, halved, asked.machine))
    move = bind_motion(batch, hg.Box([-0.4], [0.4]), False, command)
    batch.human_choice[:] = [-3.0, 0.5, 1.0]
    move()
    assert batch.state.tolist() == [[0.0, 0.0, 0.0]]
    move()
    assert batch.state.tolist() == [[-0.5, 0.25, 0.5]]
    assert batch.human_input.tolist() == [[-1.0, 0.5, 1.0]]
    assert batch.cost.tolist() == [1.0, 0.0, 1.0]
