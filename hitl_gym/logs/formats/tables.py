"""The tables in a data frame, a file or a folder."""

import csv
import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from hitl_gym.logs.formats.csv import HEAD_ROWS, is_units_row, read_delimited
from hitl_gym.logs.formats.header import LABELS, Wanted
from hitl_gym.logs.formats.numbers import Column, Rows, Table, check_size, decimal_mark, is_text
from hitl_gym.logs.formats.sources import PARQUET, WORKBOOKS, items_of
from hitl_gym.logs.options import Options
from hitl_gym.support.files import PathLike

_UNREAD = (".json", ".jsonl", ".zip", ".npy", ".npz", ".mat", ".h5", ".hdf5", ".pkl", ".feather")
_DAMAGE = (pa.ArrowException, csv.Error, zipfile.BadZipFile, ParseError, KeyError, EOFError)
# Numbers, truth values and times; then text. Any other cell, such as a UUID, is read as it prints.
_PLAIN_KINDS = (
    pa.types.is_primitive,
    pa.types.is_decimal,
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_string_view,
)


def read_tables(
    source: PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame],
    wanted: Wanted,
    options: Options,
) -> Iterator[tuple[str, Table]]:
    """Each table, after the label that its rows get if it has no column `trial`."""
    if isinstance(source, pd.DataFrame):
        yield "0", _from_frame(source, wanted, options, Rows("the data frame", 0))
        return
    for content, trial, group in items_of(source):
        if isinstance(content, pd.DataFrame):
            tables = [_from_frame(content, wanted, options, Rows(f"data frame {trial}", 0))]
        else:
            tables = _from_file(content, wanted, options)
        for table in tables:
            if group is not None:
                table.columns.setdefault("group", pa.repeat(group, len(table.columns["t"])))
            yield trial, table


def _from_file(path: Path, wanted: Wanted, options: Options) -> list[Table]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{path} is a kind of workbook that is not read; save it as .xlsx or .csv")
    if suffix in _UNREAD:
        raise ValueError(
            f"{path} is a kind of file that is not read; give CSV, Excel or Parquet, or open it "
            "yourself and give a pandas DataFrame"
        )
    try:
        if suffix in WORKBOOKS:
            return [_from_workbook(path, wanted, options)]
        if suffix in PARQUET:
            with pyarrow.parquet.ParquetFile(path) as file:
                check_size(file.metadata.num_rows, file.metadata.num_columns, str(path))
                frame = file.read().to_pandas(split_blocks=True)  # which copies no column
            return [_from_frame(frame, wanted, options, Rows(str(path), 0))]
        return read_delimited(path, wanted, options)
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is empty, damaged or not what its suffix says ({error!s:.200}); export the "
            "logs again"
        ) from error


def _from_workbook(path: Path, wanted: Wanted, options: Options) -> Table:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    if options.sheet is not None and options.sheet not in sheets:
        raise ValueError(f"{path} has no sheet {options.sheet!r}; it has {list(sheets)}")
    heads = {
        name: [[str(cell).strip() for cell in row] for row in sheet[:HEAD_ROWS].to_numpy()]
        for name, sheet in sheets.items()
        if options.sheet in (None, name) and len(sheet)
    }
    if not heads:
        raise ValueError(f"{path} is empty; export the logs again")
    tops = {name: wanted.header_among(head) for name, head in heads.items()}
    lacking = {name: len(wanted.missing(heads[name][top])) for name, top in tops.items()}
    if len(complete := [name for name, count in lacking.items() if count == 0]) > 1:
        raise ValueError(f"{path} has logs in the sheets {complete}; choose by sheet= (--sheet)")
    name = min(lacking, key=lacking.__getitem__)
    head, start = heads[name], tops[name] + 1
    header, where = head[start - 1], f"{path}, sheet {name!r}"
    if start < len(head) and is_units_row(head[start], wanted.locate(header, where), wanted):
        start += 1
    body = sheets[name][start:].set_axis(header, axis=1)
    body = body.mask(body == "").map(_time_of_day)
    return _from_frame(body, wanted, options, Rows(where, start + 1))


def _time_of_day(cell: object) -> object:
    """A workbook's times of day that run past midnight come as dates at the start of its epoch."""
    return cell.time() if isinstance(cell, datetime.datetime) and cell.year <= 1904 else cell


def _from_frame(frame: pd.DataFrame, wanted: Wanted, options: Options, rows: Rows) -> Table:
    check_size(len(frame), len(frame.columns), rows.source)
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    elif isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex) and "t" not in frame:
        frame = frame.reset_index(names="t")
    places = wanted.locate([str(name).strip() for name in frame.columns.tolist()], rows.source)
    if len(frame) == 0:
        raise ValueError(f"{rows.source} has no rows; export the logs again")
    series = [each for _, each in frame.items()]
    columns = {name: _as_column(series[index], name in LABELS) for name, index in places.items()}
    written = [columns[name][:HEAD_ROWS] for name in wanted.required if is_text(columns[name])]
    sample = (cell for column in written for cell in column.drop_null().to_pylist())
    return Table(columns, rows, options.decimal or decimal_mark(sample))


def _as_column(series: pd.Series, is_label: bool) -> Column:
    if series.dtype == np.float64 and not is_label:  # NaN stays NaN, which saves looking for it
        return pa.array(series.to_numpy())
    if series.dtype == np.float16:  # which pyarrow stores, but cannot compute with
        series = series.astype(np.float32)
    try:
        column = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        column = None
    if column is not None and pa.types.is_dictionary(column.type):
        column = (
            column.dictionary_decode()
            if isinstance(column, pa.Array)
            else column.cast(column.type.value_type)
        )
    if column is None or not any(is_kind(column.type) for is_kind in _PLAIN_KINDS):
        text = [_as_text(cell) for cell in series]
        return pa.array(text, pa.string(), mask=series.isna().to_numpy())
    return column


def _as_text(cell: object) -> str:
    """A cell of a column that mixes types. The number 1.234 must not come to look like 1,234."""
    text = str(cell)
    return text + "0" if isinstance(cell, float) and re.search(r"\.\d{3}$", text) else text
