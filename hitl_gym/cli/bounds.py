"""Bounds on named columns, as a command line gives them: NAME=LOW:HIGH."""

import argparse
from collections.abc import Sequence

Bound = tuple[str, float, float]


def bound(word: str) -> Bound:
    """NAME=LOW:HIGH, where an empty side is open."""
    name, _, ends = word.rpartition("=")
    try:
        low, high = ends.split(":")
        return name, float(low or "-inf"), float(high or "inf")
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be like v=0:30 or gap=2:; got {word!r}") from None


def limits_of(
    bounds: Sequence[Bound], names: Sequence[str], option: str, kind: str
) -> tuple[list[float], list[float]]:
    """(low, high) in the order of `names`, which are the plant's `kind`. The rest are open."""
    lows, highs = dict.fromkeys(names, -float("inf")), dict.fromkeys(names, float("inf"))
    for name, low, high in bounds:
        if name not in names:
            raise ValueError(
                f"{option} names {name!r}, but the {kind} are {', '.join(names) or 'none'}"
            )
        lows[name], highs[name] = max(low, lows[name]), min(high, highs[name])
    return list(lows.values()), list(highs.values())
