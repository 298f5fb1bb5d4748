"""From a file, a folder or a data frame to `Logs`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hitl_gym.logs.gaps import Reading
from hitl_gym.logs.header import Wanted
from hitl_gym.logs.misfit import Misfit
from hitl_gym.logs.options import Options
from hitl_gym.logs.refusal import check_explained
from hitl_gym.logs.trials import Logs
from hitl_gym.plants.base import Plant
from hitl_gym.support.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame] | Logs"


def read_logs(source: Source, plant: Plant, **options: Any) -> Logs:
    """Read trials of people operating `plant`, and put them on its time step.

    `source` is a data frame, a CSV, Excel or Parquet file, a list of those, or a folder with one
    file a trial. Of several folders, listed or inside another, each is a group. It has the columns
    `t` (seconds or clock times) and the plant's states and human inputs. It may have `trial`,
    `group`, the plant's other inputs, and further numbers, which become context.
    An angle that was logged within one turn comes back continuous.

    Options:
        columns: the logs' column for each name that differs, as in {"t": "Timestamp"}.
        encoding: of a CSV file; "utf-8" by default.
        decimal: "." or ",", where the numbers leave it open.
        sheet: the name of the sheet, where a workbook has logs in several.
        time_unit: of a numeric `t`: "s" (the default), "ms", "us" or "ns".
        time_format: of clock times, as in `strptime`, where they are not recognised.
        max_gap: the longest pause to fill in, in seconds; 3.5 steps by default.
        drop_missing: leave out rows that lack a value or are cut short, instead of refusing them.
        check: refuse logs that the plant plainly does not explain; true by default.
    """
    if not isinstance(plant, Plant):
        raise ValueError(
            f"plant must be a LinearPlant or a ControlAffinePlant; got {plant!r:.60}. Open a file "
            "with LinearPlant.from_toml, or fit a plant with identify_plant"
        )
    checked = Options.of(options)
    candidates = list(readings(source, plant, checked))
    logs = candidates[best_explained(candidates)].completed()
    if checked.check:
        check_explained(logs)
    return logs


def readings(source: Source, plant: Plant, options: Options) -> Iterator[Reading]:
    """The source on the plant's step, in the few ways that its time stamps allow."""
    # These bring in pandas and pyarrow, which those who only hold `Logs` never need.
    from hitl_gym.logs.recording import gather
    from hitl_gym.logs.resampling import on_time_step
    from hitl_gym.logs.tables import read_tables

    wanted = Wanted(plant, options.columns, options.time_unit)
    tables = read_tables(source.to_frame() if isinstance(source, Logs) else source, wanted, options)
    return on_time_step(gather(tables, wanted, options), plant, options)


def best_explained(candidates: Sequence[Reading], share: float = 0.8) -> int:
    """The index of the first reading, unless a later one leaves less than `share` of its error."""
    errors, best = [_error(reading) for reading in candidates if len(candidates) > 1], 0
    for index, error in enumerate(errors):
        if error < share * errors[best]:
            best = index
    return best


def _error(reading: Reading) -> float:
    """The plant's error, in which a step across a gap has its share of the miss at the end."""
    logs = reading.bridged()
    rows = logs.telling_rows()
    if reading.gaps is not None:
        rows = np.union1d(rows, np.flatnonzero(reading.gaps & (logs.rows_after > 0)))
    return float(np.linalg.norm(Misfit(logs, rows).shares())) if len(rows) else np.inf
