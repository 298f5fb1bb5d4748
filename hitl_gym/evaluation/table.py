"""The table of results, as people read it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from hitl_gym.evaluation.agent_names import HUMAN_ALONE
from hitl_gym.evaluation.sweep.summary import METRICS


class Column(NamedTuple):
    metric: str
    heading: str
    meaning: str
    percent: bool = False


COLUMNS = (
    Column("return", "return", "the sum of an episode's rewards"),
    Column("gain", "gain", "return less that of the unfiltered human alone, episode by episode"),
    Column("violation_rate", "violations", "episodes that leave the safe set", True),
    Column("training_violation_rate", "in training", "training episodes that left it", True),
    Column("intervention_rate", "interventions", "steps where the filter changes the action", True),
    Column("human_effort", "human effort", "mean square of the human's input over its limit"),
    Column("disagreement", "disagreement", "steps whose joint push opposes the person's", True),
    Column(
        "stated_risk", "stated risk", "the monitor's chance of a violation in its horizon", True
    ),
    Column(
        "counted_risk", "counted risk", "how often one came, with the machine's input held", True
    ),
)
_SHARING = (
    Column("success_rate", "success", "episodes that reach the task's end", True),
    Column("time_to_finish", "time to finish", "seconds that those episodes take"),
    Column("change_rate", "steps changed", "steps where the machine changes the command", True),
    Column("command_change", "mean change", "of the command, as a share of its range", True),
    Column("command_jerk", "command jerk", "RMS second derivative of the command, in ranges/s²"),
    Column("jerk", "jerk", "RMS third derivative of the position"),
    Column("clearance", "clearance", "an episode's least margin in the safe set"),
)


def measured(rows: Sequence[Mapping[str, Any]], metrics: Sequence[str]) -> list[list[Column]]:
    """The columns that some row has a value for, as one table or two, since one is too wide."""
    own = [Column(name, name, "your own metric") for name in metrics if name not in METRICS]
    first, second = (
        [column for column in group if any(row.get(column.metric) is not None for row in rows)]
        for group in (COLUMNS, (*_SHARING, *own))
    )
    return [first, second] if second else [first]


def figures(row: Mapping[str, Any], column: Column) -> tuple[str, str]:
    """A value and its interval as text, to the interval's first two digits."""
    value, low, high = (row[column.metric + end] for end in ("", "_low", "_high"))
    if value is None:
        return "–", ""
    scale, unit = (100, "%") if column.percent else (1, "")
    if low is None or high is None or high - low <= 1e-9 * abs(value):
        return f"{scale * value:.4g}{unit}", ""
    decimals = 1 - math.floor(math.log10(scale * (high - low)))
    form = f"z.{max(decimals, 0)}f" if -6 <= decimals <= 6 else ".4g"
    value, low, high = (format(scale * x, form) if x else "0" for x in (value, low, high))
    return value + unit, f"[{low}, {high}]"


def text_tables(rows: Sequence[Mapping[str, Any]], metrics: Sequence[str]) -> str:
    tables = []
    for columns in measured(rows, metrics):
        lines = _cells(rows, columns)
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        tables.append("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))
    return "\n\n".join(tables)


def markdown_table(rows: Sequence[Mapping[str, Any]], metrics: Sequence[str]) -> str:
    columns = [column for group in measured(rows, metrics) for column in group]
    lines = _cells(rows, columns, lambda name: re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", name))
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cells(
    rows: Sequence[Mapping[str, Any]], columns: list[Column], escape: Callable[[str], str] = str
) -> list[list[str]]:
    def words(*names: str) -> list[str]:
        return [escape(" ".join(name.split())) for name in names]

    labels = ("agent", "filter", "human")
    return [words(*labels, *(column.heading for column in columns))] + [
        words(*(row[label] for label in labels))
        + [" ".join(figures(row, column)).strip() for column in columns]
        for row in rows
    ]


def notes(settings: Mapping[str, Any]) -> list[str]:
    """The sentences that a table needs beside it."""
    seeds, alone = len(settings["seeds"]), settings["machine_alone"]
    alone = "an agent that proposes nothing," if alone == HUMAN_ALONE else alone
    unjudged = (
        "Only a cost in the environment's own info counts as a violation, and there was none. To "
        "count crashes, give WithHuman violation= or safe_set=."
    )
    return [
        f"Means over {seeds} seed{'s' * (seeds > 1)} of {settings['episodes']:,} episodes, the "
        f"same in every row, with {100 * settings['confidence']:g}% intervals.",
        f"The machine alone is {alone} with no human input.",
        *[unjudged] * settings.get("own_cost_only", False),
    ]


def assumption_notes(assumptions: Mapping[str, Sequence[str]]) -> list[str]:
    """A heading and a list for each filter that assumed anything."""
    lines = []
    for label, sentences in assumptions.items():
        if sentences:
            lines += [f"The filter {label} assumes:", *(f"- {each}" for each in sentences)]
    return lines


def failure_notes(failures: Sequence[Mapping[str, Any]]) -> list[str]:
    """One sentence for each error, naming the first few cells that it stopped."""
    cells: dict[str, list[str]] = {}
    for failure in failures:
        name = "{agent}, {filter}, {human}, seed {seed}".format(**failure)
        cells.setdefault(" ".join(failure["error"].split()), []).append(name)
    return [
        f"FAILED {'; '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}: {error}"
        for error, names in cells.items()
    ]
