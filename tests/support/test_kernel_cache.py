"""Kernels are kept between processes, and are never stale. Each test edits a small copy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hitl_gym

MODULES = {
    "constants": "FACTOR = 2\n",
    "callee": "from hitl_gym.constants import FACTOR\n"
    "from hitl_gym.support.kernels import kernel\n"
    "@kernel\ndef scale(x):\n    return FACTOR * x\n",
    "caller": "from hitl_gym.callee import scale\n"
    "from hitl_gym.support.kernels import kernel\n"
    "@kernel\ndef answer():\n    return scale(10)\n",
    "__init__": "",
}


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "hitl_gym"
    source = Path(hitl_gym.__file__).parent / "support"
    shutil.copytree(source, folder / "support", ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in MODULES.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def run(package, **variables):
    command = [sys.executable, "-Bc", "from hitl_gym.caller import answer; print(answer())"]
    variables = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    done = subprocess.run(
        command, cwd=package.parent, env=variables, capture_output=True, text=True, check=True
    )
    return int(done.stdout), done.stderr


def test_a_kernel_compiles_once_and_again_when_a_constant_two_files_away_changes(package):
    answer, notice = run(package)
    assert answer == 20
    assert notice.count("is compiling") == 1
    assert run(package) == (20, "")
    (package / "constants.py").write_text("FACTOR = 3\n")
    assert run(package)[0] == 30


@pytest.mark.skipif(sys.platform != "linux", reason="finds the user's cache by XDG_CACHE_HOME")
def test_kernels_run_where_no_folder_can_be_written(package):
    blocked = package / "__pycache__"
    blocked.write_text("a file in the folder's place stops even root")
    answer, notice = run(package, XDG_CACHE_HOME=str(blocked))
    assert answer == 20
    assert "set NUMBA_CACHE_DIR" in notice
