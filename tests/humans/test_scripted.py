import pickle

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg


def inputs_of(human, copies=3):
    envs = gym.make_vec("hitl/Reachability-v0", copies, human=human)
    envs.reset(seed=0)
    envs = pickle.loads(pickle.dumps(envs))
    actions = np.linspace(-1, 1, 2 * copies).reshape(copies, 2)
    return np.array([envs.step(actions)[-1]["human_input"] for _ in range(120)])


def test_a_script_for_the_whole_batch_acts_as_one_for_each_copy():
    each = hg.ScriptedHuman(lambda t, x, rng: [np.sin(t), -x[1]])
    whole = hg.BatchScriptedHuman(lambda t, x: np.column_stack([np.sin(t), -x[:, 1]]))
    np.testing.assert_allclose(inputs_of(whole), inputs_of(each), atol=1e-12)


@pytest.mark.parametrize("script", [lambda t, x: x.T, lambda t, x: x[0], lambda t, x: t])
def test_a_script_for_the_whole_batch_must_give_a_row_for_each_state(script):
    with pytest.raises(ValueError, match="a row for each state"):
        inputs_of(hg.BatchScriptedHuman(script))


def test_a_script_with_other_arguments_is_refused():
    with pytest.raises(ValueError, match=r"script\(t, x\)"):
        hg.BatchScriptedHuman(lambda t, x, rng: x)
    with pytest.raises(ValueError, match=r"script\(t, x, rng\)"):
        hg.ScriptedHuman(lambda t, x: x)
