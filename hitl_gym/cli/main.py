"""The entry point: parse, run one command, print its result or one message."""

import argparse
import importlib
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout

from hitl_gym.support.files import to_json

# Each is a module here with `configure(parser)` and `run(arguments) -> (document, text)`.
COMMANDS = {
    "demo": "show both papers at work; needs no files",
    "fit": "fit a human to logs and save it",
    "reach": "predict reachable sets from logs and count how often they hold",
    "train": "train an agent",
    "evaluate": "compare agents, filters and humans",
    "reproduce": "redraw a paper's figures",
    "play": "take the human's seat and record logs",
}


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number, 0 or more; got {text!r}")
    return int(text)


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "hitl-gym", description="Shared control of a plant by a simulated human and a machine."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in words[:1]:  # importing only the command in use keeps --help quick
            module = importlib.import_module(f"hitl_gym.cli.{name}")
            module.configure(command)
            command.add_argument("--seed", type=_seed, default=0, help="default: 0")
            command.add_argument("--json", action="store_true", help="print one JSON document")
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    arguments = _parser(words).parse_args(words)
    prefix = f"hitl-gym {arguments.command}:"

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        print(f"{prefix} warning: {message}", file=sys.stderr)

    try:
        # Whatever a library prints stays out of the result.
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = show_warning
            document, text = arguments.run(arguments)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"{prefix} error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{prefix} interrupted", file=sys.stderr)
        return 130
    print(to_json(document, indent=2) if arguments.json else text)
    return 3 if document.get("failures") else 0  # a result with parts missing
