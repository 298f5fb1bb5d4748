import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.evaluation.audit.humans import stress_humans

LINEAR = "hitl/Reachability-v0"


@pytest.fixture(scope="module")
def inputs():
    """Each member's inputs, (steps, copies, 2), and whether each episode left the safe set."""
    env, found = gym.make(LINEAR).unwrapped, {}
    for name, human in stress_humans(env.human, env.plant, env.safe_set, np.zeros(2), 40).items():
        envs = gym.make_vec(LINEAR, 1_000, human=human)
        envs.reset(seed=0)
        found[name] = np.array(
            [envs.step(np.zeros((1_000, 2)))[4]["human_input"] for _ in range(40)]
        )
    return found


def test_the_noisier_human_has_one_and_a_half_times_the_spread(inputs):
    spreads = [inputs[name][:3, :, 0].std(axis=1).mean() for name in ("noisier", "modelled")]
    assert spreads[0] / spreads[1] == pytest.approx(1.5, rel=0.05)


def test_the_biased_human_keeps_one_offset_for_an_episode(inputs):
    offsets = (inputs["biased"] - inputs["modelled"])[..., 0]
    assert np.abs(np.median(offsets, axis=0)) == pytest.approx(0.125)
    assert (offsets[0] > 0).mean() == pytest.approx(0.5, abs=0.06)


def test_the_lagging_and_absent_humans_do_nothing_at_first(inputs):
    assert not inputs["absent"].any()
    assert not inputs["lagging"][:3].any()
    assert inputs["lagging"][3].all()


@pytest.mark.parametrize("name", ["bang-bang", "edge"])
def test_extreme_humans_use_every_corner_and_nothing_else(name, inputs):
    assert (np.abs(inputs[name]) == [0.5, 1.7]).all()
    assert len(np.unique(inputs[name][-1], axis=0)) >= 2 + 2 * (name == "bang-bang")


def test_the_changing_human_turns_at_half_time(inputs):
    assert np.array_equal(inputs["changing"][:20], inputs["modelled"][:20])
    assert (np.abs(inputs["changing"][20:]) == [0.5, 1.7]).all()


def test_the_edge_human_leaves_the_safe_set_if_nothing_stops_it():
    found = hg.audit(LINEAR, lambda env: env, agent="idle", humans=["edge", "absent"], episodes=50)
    assert (found["edge"].counted_risk, found["absent"].counted_risk) == (1, 0)
