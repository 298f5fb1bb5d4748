"""The entry point: parse, run one command, print its result or one message."""

import argparse
import codecs
import importlib
import io
import sys
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout

from hitl_gym.support.files import to_json

# Each is a module here with `configure(parser)` and `run(arguments) -> (document, text)`.
COMMANDS = {
    "demo": "show a wheelchair driver being helped; needs no files",
    "fit": "fit a human to logs and save it",
    "reach": "predict reachable sets from logs and count how often they hold",
    "train": "train an agent",
    "evaluate": "compare agents, filters and humans",
    "reproduce": "redraw a paper's figures",
    "play": "take the controls and record logs",
}
_SPELLINGS = {"−": "-", "–": "-", "≤": "<=", "≥": ">=", "±": "+/-", "×": "x", "·": "*", "≈": "~"}
_SPELLINGS |= {"→": "->", "∞": "inf", "²": "^2", "ᵀ": "^T", "‖": "|", "’": "'", "°": " deg"}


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


def _spell(error: UnicodeError) -> tuple[str, int]:
    """ASCII for what a console's encoding lacks. What has no spelling is escaped, not dropped."""
    assert isinstance(error, UnicodeEncodeError)
    symbol = error.object[error.start]
    name = unicodedata.name(symbol, "")
    spelled = _SPELLINGS.get(symbol, unicodedata.normalize("NFKC", symbol))
    if name.startswith("GREEK SMALL LETTER "):
        spelled = name.split()[3].lower().replace("lamda", "lambda")
    return spelled.encode("ascii", "backslashreplace").decode(), error.start + 1


def _suit_console() -> None:
    """Windows encodes redirected output in a code page, and some servers in ASCII."""
    codecs.register_error("hitl-gym", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="hitl-gym")


def main(argv: Sequence[str] | None = None) -> int:
    _suit_console()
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
