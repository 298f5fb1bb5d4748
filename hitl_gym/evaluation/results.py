"""The results of a comparison, as a data frame, text, CSV and JSON."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from hitl_gym.evaluation.sweep.summary import FIRST_METRICS, METRICS
from hitl_gym.evaluation.table import (
    assumption_notes,
    failure_notes,
    markdown_table,
    notes,
    text_tables,
)
from hitl_gym.support.files import PathLike, open_document, replacing, save_document

if TYPE_CHECKING:
    import pandas as pd

FORMAT, VERSION = "evaluation", 2
LABELS = ("agent", "filter", "human")
COUNTS = ("seeds", "episodes", "violations", "training_episodes", "training_violations", "probes")
_DETAILS = ("by_seed", "calibration", "curves", "paths", "tube", "agent_files")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True, repr=False)
class Results:
    """What `evaluate` returns. Its fields are plain data, with None for what was not measured.

    `rows` has one dict for each agent, filter and human. `failures` has one for each failed cell,
    with its `agent`, `filter`, `human`, `seed`, `error` and `trace`. `assumptions` has, under
    each filter's label, the sentences that its guarantee rests on.

    Each metric has an interval, `<metric>_low` to `<metric>_high`. It is the exact binomial one for
    a share of episodes or probes, and otherwise Student's. A share of steps is taken over each
    episode's own steps, and then averaged.

    - `return` is the sum of an episode's rewards, and `gain` is that less the return of the
      unfiltered human alone in the same episode.
    - `violation_rate` is the share of episodes that leave the safe set, and `violating_steps` the
      steps outside it in an episode. `training_violation_rate` is that share in training.
    - `intervention_rate` is the share of steps on which the filter changes the executed input.
      Clipping an action to its limits does not count.
    - `human_effort` is the mean of (u/u_max)² over steps and the human's inputs. u_max is the
      larger limit in size, or 1 without limits.
    - `disagreement` is the share of steps on which the joint push goes against the person's: (g_h
      u_h)·(g_h u_h + g_m u_m) < 0, with states in half-widths of the safe set.
    - `success_rate` is the share of episodes in which `info["success"]` is ever true, and
      `time_to_finish` the seconds until then, in those episodes alone.
    - `change_rate` is the share of steps on which the executed command differs from the person's.
      `command_change` is the mean size of the difference, as a share of each input's range. Where
      the inputs add, the command is their sum. If the machine has its own actuators, its input is
      the change.
    - `command_jerk` is the root mean square of the command's second derivative, in ranges per s².
      `jerk` is that of the position's third derivative, for a plant with a `pose`.
    - `clearance` is an episode's least margin in the safe set, and at most 0 after a violation.
    - `stated_risk` is the monitor's mean risk in the probes, `counted_risk` the share of probes
      with a violation, and `calibration_error` the second less the first.

    Discrete actions have no `command_change`, `command_jerk`, `human_effort` or `disagreement`.

    In a probe, the agent drives until a random step, the risk is read, and the input is then held
    for `horizon` steps with no filter. A probe whose step finds the state unsafe, or the episode
    over, is left out. The machine alone has no probes. A `WithHuman` environment is probed only if
    it comes in a monitor with a predictor, and its agent then drives on.

    Where each seed has its own agent, intervals are widened to cover Student's interval over the
    seeds' means, so that they include the luck of training. Student's interval is too narrow for
    something that happens in only a few episodes. Training episodes come from a changing policy, so
    their interval is approximate too.
    """

    env: str
    settings: dict[str, Any]
    plane: dict[str, Any]  # the states that a report draws, and the safe set's faces among them
    rows: list[dict[str, Any]]
    failures: list[dict[str, Any]]
    assumptions: dict[str, list[str]]

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics in the rows, with your own last."""
        ours = [name for name in METRICS if all(name in row for row in self.rows)]
        return [*ours, *self.settings.get("metrics", ())]

    def table(self) -> list[dict[str, Any]]:
        """The rows without what is kept for drawing."""
        names = (*LABELS, *COUNTS, *with_intervals(self.metrics))
        return [{"env": self.env} | {name: row[name] for name in names} for row in self.rows]

    def to_frame(self, by_seed: bool = False) -> "pd.DataFrame":
        """A row for each agent, filter and human. `by_seed` gives each seed's means instead."""
        import pandas as pd

        if not by_seed:
            kinds = dict.fromkeys(with_intervals(self.metrics), "float64")
            return pd.DataFrame(self.table()).astype(kinds | dict.fromkeys(COUNTS, "Int64"))
        cells = [
            {"env": self.env} | {name: row[name] for name in LABELS} | seed
            for row in self.rows
            for seed in row["by_seed"]
        ]
        frame = pd.DataFrame(cells, columns=["env", *LABELS, "seed", *self.metrics])
        return frame.astype(dict.fromkeys(self.metrics, "float64"))

    def to_csv(self, path: PathLike) -> None:
        """Write the data frame. A label that a spreadsheet would run as a formula gets a `'`."""
        frame = self.to_frame().rename(columns=_as_text)
        for name in ("env", *LABELS):
            frame[name] = frame[name].map(_as_text)
        with replacing(path) as scratch:
            frame.to_csv(scratch, index=False, lineterminator="\r\n")

    def to_markdown(self) -> str:
        return markdown_table(self.rows, self.metrics)

    def save(self, path: PathLike) -> None:
        """Write everything as JSON, which `load_results` reads."""
        save_document(path, FORMAT, VERSION, vars(self))

    def __repr__(self) -> str:
        below = notes(self.settings) + assumption_notes(self.assumptions)
        tables = text_tables(self.rows, self.metrics)
        return "\n".join([self.env, tables, *below, *failure_notes(self.failures)])


def with_intervals(metrics: Iterable[str]) -> list[str]:
    return [name + end for name in metrics for end in ("", "_low", "_high")]


def check_metric_names(names: Iterable[str]) -> None:
    """Refuse a user's metric that would take the place of another column."""
    taken = {"env", "seed", *LABELS, *COUNTS, *with_intervals(METRICS), *_DETAILS}
    for name in with_intervals(names):
        if name in taken:
            raise ValueError(f"the results have a column {name!r}; give the metric another name")
        taken.add(name)


def _as_text(label: str) -> str:
    return "'" * label.lstrip(" ").startswith(_FORMULA_STARTS) + label


def load_results(path: PathLike) -> Results:
    """Read what `Results.save` wrote."""
    with open_document(path, FORMAT, VERSION) as content:
        if content["version"] == 1:
            content["assumptions"] = {}
        results = Results(*(content[field.name] for field in fields(Results)))
        repr(results), results.table()  # what is missing fails here, as damage, and not later
        for row in results.rows:
            itemgetter(*LABELS, *COUNTS, *with_intervals(FIRST_METRICS), *_DETAILS)(row)
        return results


def plain(value: Any) -> Any:
    """`value` as JSON would give it back, with None for a number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else plain(value.tolist())
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
