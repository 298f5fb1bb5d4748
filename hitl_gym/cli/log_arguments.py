"""The arguments by which every command names its logs and their plant."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hitl_gym.logs.trials import Logs


def add_log_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the path of the logs, the plant or the names to identify one, and how to read them."""
    parser.add_argument(
        "logs",
        type=Path,
        nargs="+",
        help="CSV, Excel or Parquet files, or a folder with one file a trial; of several folders, "
        "each is a group",
    )
    plant = parser.add_argument_group("the plant", "give --plant, or --states, --inputs and --dt")
    plant.add_argument("--plant", type=Path, metavar="TOML", help="a linear plant's file")
    names = {
        "--states": "the states' columns, to identify a linear plant from the logs",
        "--inputs": "the columns of the human's inputs",
        "--machine-inputs": "the columns of the machine's inputs, if it has its own",
        "--disturbances": "the columns of logged disturbances",
    }
    for option, summary in names.items():
        plant.add_argument(option, type=_names, nargs="+", metavar="NAME", help=summary)
    plant.add_argument("--dt", type=float, metavar="SECONDS", help="the identified plant's step")
    reading = parser.add_argument_group("reading the logs")
    reading.add_argument(
        "--columns",
        type=_pair,
        nargs="+",
        action="extend",
        metavar="NAME=COLUMN",
        help="where the logs name a column otherwise, such as t=Timestamp gap=spacing",
    )
    reading.add_argument("--encoding", default="utf-8", help="of a CSV file; default: utf-8")
    reading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    reading.add_argument("--sheet", help="the sheet of a workbook that holds several logs")
    reading.add_argument("--time-unit", choices=["s", "ms", "us", "ns"], default="s", help="of t")
    reading.add_argument("--time-format", metavar="FORMAT", help="of clock times, as in strptime")
    reading.add_argument(
        "--max-gap", type=float, metavar="SECONDS", help="the longest pause to interpolate across"
    )
    reading.add_argument(
        "--drop-missing", action="store_true", help="leave out rows that have an empty cell"
    )
    reading.add_argument(
        "--no-check", action="store_true", help="accept logs that the plant does not explain"
    )


def load_logs(arguments: argparse.Namespace) -> "Logs":
    """The logs that the arguments name. Their `plant` is the one given, or the one identified."""
    from hitl_gym.logs.identify import identify_logs
    from hitl_gym.logs.reading import read_logs
    from hitl_gym.plants.linear import LinearPlant

    options = {
        name: getattr(arguments, name)
        for name in ("encoding", "decimal", "sheet", "time_unit", "time_format", "max_gap")
    }
    options["columns"] = dict(arguments.columns or [])
    options |= {"drop_missing": arguments.drop_missing, "check": not arguments.no_check}
    names: dict[str, Any] = {
        kind: [name for word in words for name in word]
        for kind in ("states", "inputs", "machine_inputs", "disturbances")
        if (words := getattr(arguments, kind))
    }
    source = arguments.logs if len(arguments.logs) > 1 else arguments.logs[0]
    if arguments.plant is not None:
        if names or arguments.dt is not None:
            raise ValueError("--plant holds the names and the step; give it alone, or leave it out")
        return read_logs(source, LinearPlant.from_toml(arguments.plant), **options)
    if "states" not in names or "inputs" not in names or arguments.dt is None:
        raise ValueError(
            "give --plant plant.toml, or --states, --inputs and --dt to identify a plant from the "
            "logs"
        )
    return identify_logs(source, dt=arguments.dt, **names, **options)


def _names(word: str) -> list[str]:
    return [name.strip() for name in word.split(",") if name.strip()]


def _pair(word: str) -> tuple[str, str]:
    name, _, column = word.partition("=")
    if not name or not column:
        raise argparse.ArgumentTypeError(f"must be NAME=COLUMN, such as t=Timestamp; got {word!r}")
    return name, column
