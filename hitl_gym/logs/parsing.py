"""The body of a CSV file as columns, by pyarrow, once its first lines have shown the layout."""

import re
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

_FILLER = re.compile(r"[\s,;|]*$|\s*(#|```)")
_THREADED_BYTES = 1 << 22


class Layout(NamedTuple):
    separator: str
    decimal: str
    start: int  # the first line of the body
    width: int
    wanted: list[int]  # the columns to read
    types: dict[int, pa.DataType]  # of some of them
    likely: dict[int, pa.DataType]  # of others, going by the first row


def is_data(line: str) -> bool:
    """False for a blank row or a comment."""
    return line[:1].isalnum() or not _FILLER.match(line)


def parse(
    source: Path | bytes, encoding: str, layout: Layout, where: str, drop_missing: bool
) -> tuple[pa.Table, tuple[int, ...]]:
    """The columns, named by their index, and the numbers of the filler rows that were left out."""
    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    reading = pyarrow.csv.ReadOptions(
        use_threads=size > _THREADED_BYTES and pa.cpu_count() > 1,
        skip_rows=layout.start,
        column_names=list(map(str, range(layout.width))),
        encoding=encoding,
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.separator, newlines_in_values=True, ignore_empty_lines=False
    )
    ragged: list[pyarrow.csv.InvalidRow] = []

    def is_skipped(row: pyarrow.csv.InvalidRow) -> bool:
        return (drop_missing and row.actual_columns < layout.width) or not is_data(row.text)

    def skip_filler(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip" if is_skipped(row) else "error"

    def read(types: dict[int, pa.DataType]) -> pa.Table:
        conversion = pyarrow.csv.ConvertOptions(
            column_types={str(index): kind for index, kind in types.items()},
            include_columns=list(map(str, layout.wanted)),
            decimal_point=layout.decimal,
            check_utf8=False,
        )
        stream = pa.BufferReader(source) if isinstance(source, bytes) else source
        return pyarrow.csv.read_csv(stream, reading, parsing, conversion)

    try:
        # To infer a type, pyarrow holds on to the text of the whole file.
        return read(layout.likely | layout.types), ()
    except pa.ArrowInvalid:
        # Only a single thread knows the number of a row that does not fit.
        reading.use_threads, parsing.invalid_row_handler = False, skip_filler
    try:
        table = read(layout.types)
    except pa.ArrowInvalid as error:
        if not ragged or is_skipped(ragged[-1]):
            raise
        row = ragged[-1]
        fix = f"quote any cell that holds {layout.separator!r}"
        if row.actual_columns < layout.width:
            fix = "complete it, or leave it out by drop_missing=True (--drop-missing)"
        raise ValueError(
            f"{where}, row {row.number}: {row.text!r:.80} has {row.actual_columns} cells, not "
            f"{layout.width}; {fix}"
        ) from error
    return table, tuple(row.number for row in ragged)
