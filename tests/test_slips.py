"""Mistakes in a user's own parts that would otherwise give a wrong result with no error."""

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg


class Returning(hg.Human):
    def bind(self, seat):
        return lambda: -seat.batch.state


class Meddling(hg.Human):
    def bind(self, seat):
        def act():
            error = seat.batch.state
            error -= 1.0
            seat.out[:] = -error

        return act


class Hoarding(hg.Human):
    def bind(self, seat):
        memory = np.zeros_like(seat.out)

        def act():
            memory[:] += 0.1
            seat.out[:] = memory

        return act


class Disc(hg.SafeSet):
    radius = 2.0

    def margin(self, x):
        return self.radius - np.hypot(x[0], x[1])


@pytest.mark.parametrize(
    ("kind", "fix"), [(Returning, "seat.out"), (Meddling, "a copy"), (Hoarding, "batch.memory")]
)
def test_a_human_who_returns_the_input_or_writes_the_wrong_array_is_refused(kind, fix):
    env = gym.make("hitl/Reachability-v0", human=kind())
    env.reset(seed=0)
    with pytest.raises(ValueError, match=fix):
        env.step([0.0, 0.0])


def test_dynamics_that_draw_noise_are_refused():
    with pytest.raises(ValueError, match="a disturbance with limits"):
        hg.ControlAffinePlant(lambda x: x + np.random.randn(), [1.0], states=1)


def test_a_users_safe_set_cannot_be_changed_in_an_environment():
    env = gym.make("hitl/Reachability-v0", safe_set=Disc())
    with pytest.raises(AttributeError, match="radius cannot be changed"):
        env.unwrapped.safe_set.radius = 1.0
    with pytest.raises(ValueError, match="instance of your own SafeSet"):
        gym.make("hitl/Reachability-v0", safe_set=Disc)
