"""From a file, a folder or a data frame to `Logs`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hitl_gym.logs.diagnostics.check import check_explained
from hitl_gym.logs.diagnostics.residuals import StepResiduals
from hitl_gym.logs.formats.header import Wanted
from hitl_gym.logs.gaps import Reading
from hitl_gym.logs.options import Options
from hitl_gym.logs.trials import Logs
from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array
from hitl_gym.support.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame] | Logs"
_CLEARLY, _ALIKE = 0.8, 1.02  # of an error


def read_logs(source: Source, plant: Plant, **options: Any) -> Logs:
    """Read trials of people operating `plant`, and put them on its time step.

    `source` is a data frame, a CSV, Excel or Parquet file, a ROS bag, a list of those, or a folder
    with one file a trial. Of several folders, listed or inside another, each is a group. Files of
    which none has all the columns are one trial's topics, and are joined on time.

    The columns are `t` (seconds or clock times; without it, each row is a step) and the plant's
    states and human inputs. There may be `trial`, `group`, the plant's other inputs, and further
    numbers, which become context. An angle that was logged within one turn comes back continuous.

    Options:
        columns: for each name that the logs spell otherwise, one of: a column's name; its number,
            from 0; an element of a vector, "action[7]"; a topic's field, "/cmd_vel.linear.x";
            seconds and nanoseconds, ("s", "ns"); a quaternion, by its name or as (x, y, z, w), for
            its heading; a state's rate as an input, "rate(x)"; or a function of the data frame.
        encoding: of a CSV file; "utf-8" by default.
        decimal: "." or ",", where the numbers leave it open.
        sheet: the name of the sheet, where a workbook has logs in several.
        time_unit: of a numeric `t`: "s" (the default), "ms", "us", "ns", or the seconds in a count.
        time_format: of clock times, as in `strptime`, where they are not recognised.
        max_gap: the longest pause to fill in, in seconds; 3.5 steps by default.
        drop_missing: leave out rows that lack a value or are cut short, instead of refusing them.
        check: refuse logs that the plant plainly does not explain; true by default.

    A function in `columns` gets each file or topic as a data frame with the file's own column
    names, and returns one value a row. `"t": None` says that there is no clock, although some
    column looks like one. A name that the plant does not have becomes context.

    `hitl_gym.logs` says how rows are put on the time step and how topics are joined,
    `hitl_gym.logs.formats` what a file may look like, and `hitl_gym.logs.diagnostics` when logs are
    refused.
    """
    _check_plant(plant)
    checked = Options.of(options)
    candidates = list(readings(source, plant, checked))
    logs = candidates[best_explained(candidates) if plant.equations else 0].completed()
    if checked.check and plant.equations:
        check_explained(logs)
    return logs


def _check_plant(plant: Any) -> None:
    if not isinstance(plant, Plant):
        raise ValueError(
            f"plant must be a LinearPlant or another hitl_gym.Plant; got {plant!r:.60}. Open a "
            "file with load_plant, or fit a plant with identify_plant"
        )


def readings(source: Source, plant: Plant, options: Options) -> Iterator[Reading]:
    """The source on the plant's step, in the few ways that its time stamps allow."""
    # These bring in pandas and pyarrow, which those who only hold `Logs` never need.
    from hitl_gym.logs.assemble import gather, read_part
    from hitl_gym.logs.formats.tables import read_tables
    from hitl_gym.logs.resample import on_time_step
    from hitl_gym.logs.topics import joined

    wanted = Wanted(plant, options)
    recorded = read_tables(
        source.to_frame() if isinstance(source, Logs) else source, wanted, options
    )
    parts = (
        (part, trial, group)
        for tables, trial, group in recorded
        for part in (
            [read_part(tables[0], wanted, options)]
            if tables[0].topic is None
            else joined(tables, wanted, options)
        )
    )
    return on_time_step(gather(parts, wanted), plant, options)


def best_explained(candidates: Sequence[Reading], share: float = _CLEARLY) -> int:
    """The index of the first reading, unless a later one leaves less than `share` of its error.

    One state's error is enough if no other's grows, since a linear guess explains little of where
    a vehicle goes under any reading.
    """
    errors, best = [_error(reading) for reading in candidates if len(candidates) > 1], 0
    for index, error in enumerate(errors):
        mends = (error < _CLEARLY * errors[best]).any() and (error <= _ALIKE * errors[best]).all()
        if mends or np.linalg.norm(error) < share * np.linalg.norm(errors[best]):
            best = index
    return best


def _error(reading: Reading) -> Array:
    """Each state's error, in which a step across a gap has its share of the miss at the end."""
    logs = reading.bridged()
    rows = logs.recorded_steps()
    if reading.gaps is not None:
        rows = np.union1d(rows, np.flatnonzero(reading.gaps & (logs.rows_after > 0)))
    return StepResiduals(logs, rows).shares() if len(rows) else np.full(1, np.inf)


def as_logs(logs: Any, plant: Plant | None) -> Logs:
    """`Logs` of `plant`, from `Logs` or from whatever `read_logs` reads."""
    if plant is not None:
        _check_plant(plant)
    if not isinstance(logs, Logs):
        if plant is None:
            raise ValueError("give the plant, whose names say which columns of the logs to read")
        return read_logs(logs, plant)
    if len(logs) == 0 or not all(np.isfinite(a).all() for a in (logs.t, logs.states, logs.inputs)):
        raise ValueError("the logs are empty or hold NaN or infinity; read them with read_logs")
    own = logs.plant
    if plant is None or plant is own:
        return logs
    same_sizes = (own.n_states, own.n_human) == (plant.n_states, plant.n_human)
    if not same_sizes or not np.isclose(own.dt, plant.dt, rtol=1e-6, atol=0):
        raise ValueError(
            f"the logs were read for {own}, which does not match {plant}; read them with that plant"
        )
    return replace(
        logs,
        plant=plant,
        machine_inputs=_matched(logs.machine_inputs, own.machine_inputs, plant.machine_inputs),
        disturbances=_matched(logs.disturbances, own.disturbances, plant.disturbances),
    )


def _matched(columns: Array, names: list[str], wanted: list[str]) -> Array:
    """The `wanted` columns: in order if there are as many, else by name, and zero if not logged."""
    if len(names) == len(wanted):
        return columns
    matched = np.zeros((len(columns), len(wanted)))
    for name in set(names) & set(wanted):
        matched[:, wanted.index(name)] = columns[:, names.index(name)]
    return matched
