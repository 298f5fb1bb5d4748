"""What a change in numba's private parts can break, and who is blamed."""

import subprocess
import sys

import pytest

import hitl_gym as hg
from hitl_gym.plants.jit import integers
from hitl_gym.support import elementary

LINEAR = """
import sys
sys.modules["hitl_gym.plants.jit"] = None
import gymnasium as gym, hitl_gym as hg
env = hg.ReachabilityMonitor(hg.SafetyFilter(gym.make("hitl/Reachability-v0")))
env.reset(seed=0)
for _ in range(20):
    info = env.step(env.action_space.high)[-1]
    assert info["cost"] == 0 and 0 <= info["risk"] <= 1
# Compiled afresh, since the kernels above may have come from the cache.
import numba, numpy as np
from hitl_gym.plants.integrator import rate
model, x = env.unwrapped.plant.model, np.ones((2, 1))
numba.njit(rate.py_func)(model, x, x, x, x, x, 1)
"""

WITHOUT_OPTION = """
import numba
from numba.core.cpu import CPUTargetOptions
for kind in CPUTargetOptions.__mro__:
    for name in {"_nrt", "no_cfunc_wrapper"} & set(vars(kind)):
        delattr(kind, name)
from hitl_gym.support import elementary
assert numba.jit(**elementary.clamp.targetoptions)(lambda x: 2 * x)(3.0) == 6
"""


@pytest.mark.parametrize("program", [LINEAR, WITHOUT_OPTION], ids=["jit", "options"])
def test_the_linear_environment_needs_neither_our_passes_nor_numbas_private_options(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_kernels_count_no_references_while_numba_allows_it():
    assert elementary.clamp.targetoptions["_nrt"] is False


def test_a_failure_of_our_own_pass_is_not_blamed_on_the_users_function(monkeypatch):
    def broken(*arguments):
        raise AttributeError("numba has changed")

    monkeypatch.setattr(integers._FoldIntegers, "run_pass", broken)
    with pytest.warns(UserWarning, match="own compiler failed.*not at fault.*has changed"):
        plant = hg.ControlAffinePlant(lambda x: [-2 * x[0]], [1], states=1)
    assert plant.rate([3.0]).item() == -6
