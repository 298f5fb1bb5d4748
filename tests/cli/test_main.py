import json
import warnings

from hitl_gym.cli import demo
from hitl_gym.cli.main import main


def test_warnings_and_stray_prints_go_to_stderr_as_plain_lines(monkeypatch, capsys):
    def run(arguments):
        print("chatter")
        warnings.warn("mind the gap", stacklevel=1)
        return {"answer": 1}, ""

    monkeypatch.setattr(demo, "run", run)
    assert main(["demo", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out) == {"answer": 1}
    assert printed.err == "chatter\nhitl-gym demo: warning: mind the gap\n"
