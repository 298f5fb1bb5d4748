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
