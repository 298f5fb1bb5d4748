import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hitl_gym.envs.registry import SCENARIOS
from hitl_gym.evaluation.sweep.fingerprint import fingerprint

SOURCE = """
import functools, types
import numpy as np
config = types.ModuleType("config")
config.LIMIT = 7
GAIN = np.array([2.0])

@functools.cache
def helper(x, power=3):
    return x**power if x else helper(1)

class Base:
    offset = 4

    @property
    def scale(self):
        return 5

class Agent(Base):
    def predict(self, x):
        return [np.sin(GAIN * helper(v)) + config.LIMIT for v in x]
"""
DATA = st.recursive(
    st.none() | st.integers(0, 3) | st.text("ab", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=1), inner),
)


def defined(source):
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return scope["Agent"]()


@pytest.mark.parametrize("edit", ["7→8", "2.0→2.5", "=3→=2", "4→0", "5→6", "sin→cos", "N *→N /"])
def test_any_edit_to_a_users_code_changes_the_fingerprint(edit):
    old, new = edit.split("→")
    assert fingerprint(defined(SOURCE)) == fingerprint(defined("# a comment\n" + SOURCE))
    assert fingerprint(defined(SOURCE)) != fingerprint(defined(SOURCE.replace(old, new)))


@given(DATA, DATA)
def test_data_match_only_when_equal(one, other):
    assert fingerprint(one) == fingerprint(copy.deepcopy(one))
    assert (fingerprint(one) == fingerprint(other)) == (repr(one) == repr(other))


def test_a_network_counts_by_its_weights():
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(2, 2)
    twin = copy.deepcopy(network)
    assert fingerprint(network) == fingerprint(twin)
    twin.bias.data += 1e-3
    assert fingerprint(network) != fingerprint(twin)


@pytest.mark.parametrize("name", sorted(set(SCENARIOS) - {"hitl/SharedControl-v0"}))
def test_a_scenario_keeps_its_fingerprint_through_use_and_pickling(name):
    env = gym.make(name)
    scenario = env.unwrapped.scenario
    before = fingerprint(scenario)
    env.reset(seed=0)
    env.step(np.zeros(env.action_space.shape))
    assert fingerprint(pickle.loads(pickle.dumps(scenario))) == before
    assert fingerprint(gym.make(name).unwrapped.scenario) == before
