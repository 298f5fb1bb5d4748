"""Whole programs in fresh processes, by the wall clock."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Row

README = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
FIRST_EXAMPLE = re.findall(r"```python\n(.*?)```", README, re.DOTALL)[0]
DEMO = "from hitl_gym.cli.main import main; raise SystemExit(main(['demo']))"
OWN_PLANT = """
import gymnasium as gym, numpy as np, hitl_gym as hg
plant = hg.ControlAffinePlant(lambda x: (x[1], np.sin(x[0])), [0, 1], states=2)
env = gym.make("hitl/SharedControl-v0", plant=plant, human=hg.ConstantHuman(0.1), safe_set=(-1, 1))
env.reset(), env.step(env.action_space.sample())
"""


def seconds(program, folder):
    """It runs in `folder`, and keeps its compiled kernels there."""
    # As for users, Python may keep its bytecode.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "NUMBA_CACHE_DIR": folder}
    command, start = [sys.executable, "-c", program], time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=variables, cwd=folder)
    return time.perf_counter() - start


def rows():
    for work, program, first, later in (
        ("the README's first example", FIRST_EXAMPLE, 12, 2),
        ("a first step of your nonlinear plant", OWN_PLANT, 15, 2),
        ("`hitl-gym demo`", DEMO, 60, None),
    ):
        with tempfile.TemporaryDirectory() as folder:
            yield Row(f"{work}, never compiled", "a budget", seconds(program, folder), first, 1)
            if later:
                median = sorted(seconds(program, folder) for _ in range(3))[1]
                yield Row("the same, compiled before", "a budget", median, later, 1)
