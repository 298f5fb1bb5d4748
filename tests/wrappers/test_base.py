import copy

import gymnasium as gym
import pytest

import hitl_gym as hg

ID = "hitl/Reachability-v0"


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize(
    ("wrapper", "names"),
    [
        (hg.ReachabilityMonitor, ["horizon", "samples", "predictor", "model", "in_observation"]),
        (hg.SafetyFilter, ["certificate", "stated_risk", "risk", "method"]),
        (hg.BarrierObservation, ["barrier", "center"]),
    ],
)
def test_a_setting_that_would_be_ignored_cannot_be_assigned(make, wrapper, names):
    env = copy.deepcopy(wrapper(make(ID)))
    for name in [*names, "human", "safe_set", "env"]:
        with pytest.raises(AttributeError, match=f"{name} cannot be .* {wrapper.__name__}"):
            setattr(env, name, None)
    env.my_label = "mine"
    env.close()


def test_assigning_the_wanted_copies_takes_effect():
    envs = hg.ReachabilityMonitor(gym.make_vec("hitl/LaneKeeping-v0", 2))
    envs.wanted = [True, False]
    info = envs.reset(seed=0, options={"state": [0.89, 1.0, 0.04, 0.0]})[1]
    assert info["risk"].tolist() == [1, 0]


def test_labelled_actions_are_read_by_name():
    action = {"u2_machine": 0.0, "u1_machine": 0.25}
    env = hg.SafetyFilter(gym.make(ID))
    env.reset(seed=0)
    assert env.step(action)[-1]["proposed_action"].tolist() == [0.25, 0.0]
    watched = (
        hg.ReachabilityMonitor(gym.make(ID), policy=lambda x, u=u: u) for u in (action, [0.25, 0])
    )
    named, plain = ((each.reset(seed=0), each.paths().tolist())[1] for each in watched)
    assert named == plain
