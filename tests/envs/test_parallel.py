import pickle

import gymnasium as gym
import numpy as np
import pytest
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, render_test, seed_test
from pettingzoo.test.state_test import state_test
from pettingzoo.utils import parallel_to_aec

from hitl_gym.envs.parallel import parallel_env
from hitl_gym.envs.registry import SCENARIOS
from hitl_gym.humans.scripted import ConstantHuman

SHIPPED = [name for name in SCENARIOS if name != "hitl/SharedControl-v0"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SHIPPED)
def test_pettingzoos_own_tests_pass(name):
    parallel_api_test(parallel_env(name), num_cycles=450)
    parallel_seed_test(lambda: parallel_env(name), num_cycles=20)


@pytest.mark.filterwarnings(
    "error", "ignore:.*(recommend agents|observation space|Observations are)"
)
def test_as_turns_it_passes_pettingzoos_other_tests():
    def turns(**options):
        return parallel_to_aec(parallel_env("hitl/HiddenGoal-v0", 20, **options))

    api_test(turns(), num_cycles=50)
    seed_test(turns, num_cycles=30)
    state_test(turns(), parallel_env())
    render_test(turns)


def test_two_agents_move_the_plant_as_the_single_environment_does():
    pair = parallel_env(max_episode_steps=3)
    single = gym.make("hitl/CooperativeGame-v0", human=ConstantHuman([-0.5]))
    for env in (pair, single):
        env.reset(seed=0, options={"state": [-0.5, -0.5]})
    for _ in range(3):
        pair = pickle.loads(pickle.dumps(pair))
        seen, rewards, _, truncated, _ = pair.step({"human": [-0.1], "machine": [0.3]})
        observation, reward, *_ = single.step([0.3])
        np.testing.assert_array_equal(seen["machine"], observation)
        assert rewards == {"human": reward, "machine": reward}
    assert truncated == {"human": True, "machine": True} and pair.agents == []


def test_only_the_human_sees_the_hidden_goal():
    seen, infos = parallel_env("hitl/HiddenGoal-v0").reset(seed=0)
    np.testing.assert_array_equal(seen["human"], np.append(seen["machine"], infos["human"]["goal"]))


@pytest.mark.parametrize("actions", [{"machine": [0.0]}, {"human": [np.nan], "machine": [0.0]}])
def test_a_missing_or_broken_action_is_refused(actions):
    env = parallel_env()
    env.reset(seed=0)
    with pytest.raises(ValueError, match="human"):
        env.step(actions)
