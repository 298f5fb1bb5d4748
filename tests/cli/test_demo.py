import subprocess
import sys
from pathlib import Path


def test_the_demo_needs_no_files_and_its_driver_is_helped(run_json, tmp_path):
    document = run_json("demo", "--out", tmp_path)
    alone, helped = document["results"]
    assert alone["collided"] >= 30 and alone["changed"] == 0
    assert helped["collided"] == 0 and 95 <= helped["arrived"] <= document["episodes"]
    first = Path(document["picture"]).read_bytes()
    assert first[:4] == b"\x89PNG"
    run_json("demo", "--out", tmp_path, "--seed", 1)
    assert Path(document["picture"]).read_bytes() != first


def test_help_lists_the_commands_without_loading_them():
    program = (
        "import atexit, sys; from hitl_gym.cli.main import main\n"
        "atexit.register(lambda: print('numba' in sys.modules)); main(['--help'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "reproduce" in printed and printed.endswith("False\n")
