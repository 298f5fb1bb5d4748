"""The arguments by which a command names an environment: a built-in one, or the user's own."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from hitl_gym.cli.bounds import bound, limits_of

OWN_ENVIRONMENT = "hitl/SharedControl-v0"


def add_env_arguments(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Add the environment's id, its arguments, and the files of a user's own plant and human."""
    fallback = f"{OWN_ENVIRONMENT} with --plant" + (f", else {default}" if default else "")
    parser.add_argument(
        "env",
        nargs="?",
        help=f"an id, such as hitl/Reachability-v0 or CartPole-v1; default: {fallback}",
    )
    parser.set_defaults(default_env=default)
    group = parser.add_argument_group("the environment")
    group.add_argument("--plant", type=Path, metavar="FILE", help="a saved plant, JSON or TOML")
    group.add_argument(
        "--human",
        metavar="JSON",
        help="a human from hitl-gym fit, or a Human or a policy as module:name",
    )
    for name in ("violation", "success"):
        group.add_argument(
            f"--{name}",
            metavar="MODULE:FUNCTION",
            help=f"in an environment that is not ours, whether a step is a {name}",
        )
    group.add_argument(
        "--safe-set",
        type=bound,
        nargs="+",
        action="extend",
        metavar="STATE=LOW:HIGH",
        help="bounds on states, such as gap=2: v=0:30",
    )
    group.add_argument("--map", type=Path, metavar="YAML", help="obstacles, as ROS saves a map")
    group.add_argument(
        "--map-states",
        nargs=2,
        metavar=("X", "Y"),
        help="the position on it; default: that of the plant's pose, else x y",
    )
    group.add_argument("--radius", type=float, help="of a disc that holds the robot on the map")
    group.add_argument(
        "--env-args",
        type=name_and_value,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="further arguments of the environment, such as max_episode_steps=50",
    )


def make_env(arguments: argparse.Namespace, human: Any = None) -> Any:
    """The single environment that the arguments name. `human` takes the place of --human."""
    from hitl_gym.evaluation.env_factory import make_by_id
    from hitl_gym.plants.storage import load_plant
    from hitl_gym.support.extras import imported

    name = arguments.env or (OWN_ENVIRONMENT if arguments.plant else arguments.default_env)
    if name is None:
        raise ValueError("name an environment, such as hitl/Reachability-v0, or give --plant")
    own = {"--plant": arguments.plant, "--human": human or arguments.human}
    own["--safe-set or --map"] = arguments.safe_set or arguments.map
    if bool(arguments.map) != (arguments.radius is not None) or (
        arguments.map_states and not arguments.map
    ):
        raise ValueError("a map needs both --map and --radius, which is 0 for a point")
    if name == OWN_ENVIRONMENT and not all(own.values()):
        missing = [option for option, value in own.items() if not value]
        raise ValueError(f"{OWN_ENVIRONMENT} needs {' and '.join(missing)}")
    given = dict(arguments.env_args)
    if arguments.plant:
        given["plant"] = load_plant(arguments.plant)
    if own["--human"]:
        given["human"] = human or human_named(arguments.human)
    for judge in ("violation", "success"):
        if word := getattr(arguments, judge):
            given[judge] = imported(word, f"--{judge}", "function")
    if arguments.safe_set or arguments.map:
        plant = given.get("plant") or make_by_id(name, given).unwrapped.plant
        given["safe_set"] = _safe_set(arguments, plant)
    return make_by_id(name, given)


def _safe_set(arguments: argparse.Namespace, plant: Any) -> Any:
    from hitl_gym.geometry.box import Box
    from hitl_gym.geometry.occupancy_map import OccupancyMap

    box = Box(*limits_of(arguments.safe_set or [], plant.states, "--safe-set", "states"))
    if not arguments.map:
        return box
    states = arguments.map_states or plant.pose[:2] or ["x", "y"]
    if not set(states) <= set(plant.states):
        raise ValueError(f"give --map-states, the two of {plant.states} that are the position")
    room = OccupancyMap.from_ros(arguments.map, states, arguments.radius)
    return room & box if arguments.safe_set else room


def human_named(word: str) -> Any:
    """The human in a file, or the `Human` or policy that `module:name` is."""
    from hitl_gym.humans.base import Human
    from hitl_gym.humans.fitted.model import load_human
    from hitl_gym.humans.policy import PolicyHuman
    from hitl_gym.support.extras import imported

    if not re.fullmatch(r"[\w.]+:[\w.]+", word) or Path(word).exists():
        return load_human(word)
    found = imported(word, "the human", "name")
    return found if isinstance(found, Human) else PolicyHuman(found)


def name_and_value(word: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is JSON, or else text."""
    name, _, text = word.partition("=")
    if not name or not text:
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE; got {word!r}")
    try:
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return name, text
