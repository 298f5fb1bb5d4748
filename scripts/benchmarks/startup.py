"""Fresh processes, by the wall clock."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.timing import Row, compare, worst_of

from hitl_gym.cli.main import COMMANDS
from hitl_gym.envs.registry import SCENARIOS

FIRST_STEP = (
    "import gymnasium as gym, numpy as np, hitl_gym as hg; env = {}; "
    "env.reset(); env.step(env.action_space.sample())"
)
OWN = (
    "gym.make('hitl/SharedControl-v0', plant={}, human=hg.ConstantHuman(0.1), "
    "safe_set=hg.Box([-1, -1], [1, 1]))"
)
ENVIRONMENTS = {f"`{name}`": f"gym.make({name!r})" for name in SCENARIOS} | {
    "`hitl/SharedControl-v0`": OWN.format("hg.LinearPlant(np.eye(2), [0, 1])")
}
NONLINEAR = OWN.format("hg.ControlAffinePlant(lambda x: (x[1], np.sin(x[0])), [0, 1], states=2)")
WRAPPED = "hg.ReachabilityMonitor(hg.SafetyFilter(gym.make('hitl/Reachability-v0')))"


def python(program, **variables):
    """The seconds that a program takes."""
    start = time.perf_counter()
    command = [sys.executable, "-c", program]
    # As for users, Python may keep its bytecode.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    subprocess.run(command, check=True, capture_output=True, env=variables)
    return time.perf_counter() - start


def against_gymnasium(work, program):
    ours, peer = partial(python, program), partial(python, "import gymnasium")
    return compare(work, ours, "`import gymnasium`", peer, 0.5, clock=time.perf_counter)


def help_of(*command):
    program = f"from hitl_gym.cli.main import main; main({[*command, '--help']})"
    return against_gymnasium(f"`{' '.join(['hitl-gym', *command])} --help`", program)


def first_steps(work, environment):
    """With nothing compiled, and then the median of three warm runs."""
    with tempfile.TemporaryDirectory() as cache:
        run = partial(python, FIRST_STEP.format(environment), NUMBA_CACHE_DIR=cache)
        cold, warm = run(), sorted(run() for _ in range(3))[1]
    return Row(work, "a budget", cold, 15, 1), Row(work, "a budget", warm, 2, 1)


def rows():
    yield against_gymnasium("`import hitl_gym`", "import hitl_gym")
    yield help_of()
    yield worst_of("each command's help", map(help_of, COMMANDS))
    cold, warm = zip(*(first_steps(*case) for case in ENVIRONMENTS.items()), strict=True)
    yield worst_of("first step of each environment, never compiled", cold)
    yield worst_of("first step of each environment, warm", warm)
    for work, environment in (
        ("on your own nonlinear plant", NONLINEAR),
        ("with the filter and the monitor", WRAPPED),
    ):
        for row, cache in zip(
            first_steps(work, environment), ("never compiled", "warm"), strict=True
        ):
            yield Row(f"first step {work}, {cache}", row.peer, row.ours, row.theirs, row.target)
