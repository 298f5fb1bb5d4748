"""A human with history, written from public names alone."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg

PLANT = hg.LinearPlant([[0.9]], [0.1], human_limits=(-9, 9), machine_limits=(-1, 1))


class Resisting(hg.Human):
    """Steers to zero, pushes against what the machine has done lately, and is slow to change."""

    n_inputs = 1

    def __init__(self, tremor=0.0):
        self.tremor = tremor

    def bind(self, seat):
        batch = seat.batch
        felt, noise = batch.memory(1), seat.noise(1)

        def act():
            felt[:, batch.steps == 0] = 0
            felt[:] += 0.3 * (batch.machine_input - felt)
            seat.out[:] = 0.5 * batch.human_input - batch.state - 2 * felt + self.tremor * noise()

        return act


class Slicing(hg.Human):
    """Holds parts of the batch's arrays, and a function of its own."""

    def bind(self, seat):
        x, out, older = seat.batch.state[0], seat.out[0], seat.batch.memory(2)[1]

        def remember(share=0.5):
            older[:] = np.where(seat.batch.steps > 0, older + share * (x - older), 0.0)

        def act():
            remember()
            out[:] = -x - older

        return act


class Anticipating(hg.Human):
    def bind(self, seat):
        ahead = seat.context("preview")
        return lambda: np.copyto(seat.out, seat.batch.disturbance - ahead)


def make(human, copies=0, safe_set=(-9, 9), **settings):
    task = {"plant": PLANT, "human": human, "safe_set": safe_set, "start": [0.5], **settings}
    if copies:
        return gym.make_vec("hitl/SharedControl-v0", copies, **task)
    return gym.make("hitl/SharedControl-v0", **task)


def run(env, actions, key="human_input"):
    shape = env.action_space.shape
    return np.array([env.step(np.full(shape, action))[-1][key] for action in actions])


def test_it_sees_the_state_its_own_past_and_what_the_machine_did():
    actions, x, u, felt, last, expected = [1.0, -0.5, 0.0, 0.25, 1.0], 0.5, 0.0, 0.0, 0.0, []
    for action in actions:
        felt += 0.3 * (last - felt)
        u = 0.5 * u - x - 2 * felt
        x, last = 0.9 * x + 0.1 * (u + action), action
        expected.append([u])
    env = make(Resisting())
    for _ in range(2):  # a reset forgets the first episode
        env.reset(seed=0)
        np.testing.assert_allclose(run(env, actions), expected, atol=1e-12)


def test_a_vector_equals_its_single_copies_and_forgets_at_each_automatic_reset():
    envs, env = make(Resisting(0.3), 3, max_episode_steps=4), make(Resisting(0.3))
    envs.reset(seed=5)
    found = run(envs, [1.0] * 9)
    for i in range(3):
        env.reset(seed=5 + i)
        np.testing.assert_array_equal(run(env, [1.0] * 4), found[:4, i])
        env.reset()
        np.testing.assert_array_equal(run(env, [1.0] * 4), found[5:, i])
    assert len(np.unique(found[0])) == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("human", [Resisting(0.3), hg.Lagged(Resisting(0.3), 0.2), Slicing()])
def test_a_copy_carries_on_by_itself_with_the_same_memory(human, duplicate):
    env = hg.ReachabilityMonitor(make(human), samples=8)
    env.reset(seed=0)
    run(env, [1.0] * 4)
    twin = duplicate(duplicate(env))
    np.testing.assert_array_equal(run(twin, [-1.0] * 4), run(env, [-1.0] * 4))


@pytest.mark.parametrize("model", [None, Resisting()])
def test_a_monitors_futures_carry_its_memory(model):
    env = hg.ReachabilityMonitor(make(Resisting()), horizon=5, model=model)
    env.reset(seed=0)
    run(env, [1.0, 1.0, 1.0, -0.5])
    np.testing.assert_allclose(env.paths()[0, 1:], run(env, [-0.5] * 5, "state"), atol=1e-12)


def test_a_monitors_risk_for_it_is_the_share_of_exits():
    envs = hg.ReachabilityMonitor(make(Resisting(1.0), 2000, (-0.5, 9)), horizon=5, samples=16)
    envs.reset(seed=0)
    stated = run(envs, [1.0] * 4, "risk")[-1]
    left = (run(envs, [1.0] * 5, "state") < -0.5).any(axis=(0, 2))
    assert 0.05 < left.mean() < 0.95
    assert stated.mean() == pytest.approx(left.mean(), abs=0.03)


def test_it_reads_the_tasks_context_in_a_monitors_futures_too():
    plant = PLANT.replace(B_disturbance=[0.1], disturbances=["d"], disturbance_limits=(-2, 2))
    waves = hg.Waves([1.0], [2.0], preview=0.3)
    env = hg.ReachabilityMonitor(make(Anticipating(), plant=plant, disturbance=waves), horizon=5)
    env.reset(seed=0)
    assert run(env, [0.0] * 3).all()
    np.testing.assert_allclose(env.paths()[0, 1:], run(env, [0.0] * 5, "state"), atol=1e-12)
    with pytest.raises(ValueError, match="the context that a human reads must be one of"):
        make(Anticipating())


def test_propagate_has_it_live_through_the_machines_past():
    env = make(Resisting())
    env.reset(seed=0)
    pushes = [1.0, 1.0, -0.5]
    infos = [env.step([push])[-1] for push in pushes]
    past = {"past_inputs": [info["human_input"] for info in infos], "past_machine": pushes}
    tube = hg.propagate(PLANT, Resisting(), infos[-1]["state"], 0.3, 4, machine=[0.25], **past)
    np.testing.assert_allclose(tube.at(4).center, run(env, [0.25] * 4, "state")[-1])


def test_its_own_forecast_gives_a_copied_monitor_the_misfit_signal():
    class Steering(hg.Human):
        def bind(self, seat):
            noise = seat.noise()
            return lambda: np.copyto(seat.out, 0.1 * noise() - 5 * seat.batch.state)

        def forecast(self, batch):
            means, variance = batch.memory((1, 1)), np.full((1, 1, 1), 0.01)

            def update():
                means[0] = -5 * batch.state

            return hg.Forecast(np.ones((1, batch.size)), means, variance, update)

    for person, alarmed in ((Steering(), False), (Resisting(1.0), True)):
        env = copy.deepcopy(hg.ReachabilityMonitor(make(person), model=Steering(), samples=8))
        env.reset(seed=0)
        assert run(env, [0.0] * 20, "misfit")[-1] == alarmed


def test_memory_kept_on_the_human_itself_is_refused():
    class Hoarding(hg.Human):
        def bind(self, seat):
            self.felt = seat.batch.memory(1)
            return lambda: None

    with pytest.raises(ValueError, match=r"sets self\.felt.*local variable"):
        make(Hoarding())
