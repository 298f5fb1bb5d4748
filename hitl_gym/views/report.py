"""A comparison's results as one self-contained HTML file."""

import itertools
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from hitl_gym.evaluation import table
from hitl_gym.evaluation.results import Results, load_results
from hitl_gym.evaluation.sweep.conditions import ABSENT, NO_FILTER
from hitl_gym.plants.fit import Fit
from hitl_gym.support.files import PathLike, replacing
from hitl_gym.views import report_plots as plots

_COLOURS = ("#2563eb", "#ea7a0c", "#0d9488", "#9333ea", "#db2777", "#65a30d", "#0ea5e9", "#92400e")
_GREYS = ("#475569", "#94a3b8", "#1e293b", "#78716c")
_MOST_PORTRAITS, _MOST_TUBES, _MOST_HUMANS = 24, 4, 12


def write_report(
    results: Results | PathLike | Sequence[Results | PathLike],
    path: PathLike = "hitl-gym-report.html",
    title: str = "Shared control, compared",
) -> Path:
    """Write the table and plots of one or several results of `evaluate`, or of their JSON files.

    The page has no script and loads nothing, so it can be mailed or opened offline.

    Phase portraits and tubes are for the first human, in the two states whose plane holds the most
    faces of the safe set. A set that is not convex is drawn in the two states on which its margin
    depends most, with the others as at a start. A map or a plant's `pose` is drawn from above.
    """
    given: Any = results if isinstance(results, list | tuple) else [results]
    loaded: list[Any] = [
        load_results(one) if isinstance(one, str | os.PathLike) else one for one in given
    ]
    if not loaded or not all(isinstance(one, Results) for one in loaded):
        raise ValueError(
            f"a report needs what evaluate returns, its JSON file, or a list of them; "
            f"got a {type(results).__name__}"
        )
    source = (files("hitl_gym.views") / "report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    sections = [_section(one) for one in loaded]
    page = template.render(title=title, sections=sections, figures=table.figures)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return Path(path)


def _section(results: Results) -> dict[str, Any]:
    """What the template shows of one environment."""
    colours: dict[tuple[str, str], str] = {}
    bright, grey = itertools.cycle(_COLOURS), itertools.cycle(_GREYS)
    rows = []
    humans: dict[str, list[dict[str, Any]]] = {}
    for row in results.rows:
        if (pair := (row["agent"], row["filter"])) not in colours:
            colours[pair] = next(grey if row["agent"].endswith("-alone") else bright)
        rows.append(row | {"colour": colours[pair]})
        humans.setdefault(row["human"], []).append(rows[-1])
    # The machine alone has no human to group by, and is drawn beside the first.
    alone = humans.pop(ABSENT, [])
    first = next(iter(humans.values()), [])
    pictured = [row for row in (*first, *alone) if row["paths"]]
    learners = _learners(first)
    with_tubes = [row for row in first if row["tube"]]
    places = np.linspace(0, len(with_tubes) - 1, min(len(with_tubes), _MOST_TUBES), dtype=int)
    probed = {name: same for name, same in humans.items() if any(r["calibration"] for r in same)}
    plane, shown = results.plane, pictured[:_MOST_PORTRAITS]
    return {
        "results": results,
        "fit": (fit := results.settings.get("plant_fit")) and Fit.from_json(fit),
        "notes": table.notes(results.settings),
        "failures": table.failure_notes(results.failures),
        "tables": table.measured(rows, results.metrics),
        "groups": [*humans.values(), alone],
        "first": first,
        "learners": learners,
        "curves": plots.learning_curves(learners) if learners else [],
        "bounded": plots.is_bounded(plane),
        "portraits": list(zip(shown, plots.portraits(shown, plane), strict=True)),
        "not_pictured": len(pictured) - len(shown),
        "tubes": [(with_tubes[k], plots.tube(with_tubes[k], plane)) for k in places],
        "calibrations": [
            (name, plots.calibration(same)) for name, same in list(probed.items())[:_MOST_HUMANS]
        ],
    }


def _learners(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A row for each training. An agent that came trained did not learn behind these filters."""
    trainings: dict[tuple[str, str], dict[str, Any]] = {}
    for row in rows:
        if row["curves"]:
            behind = row["filter"] if row["training_episodes"] else NO_FILTER
            trainings.setdefault((row["agent"], behind), row | {"filter": behind})
    return list(trainings.values())
