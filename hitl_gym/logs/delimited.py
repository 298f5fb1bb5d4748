"""CSV files, with any usual separator and with titles, units or blank rows around the table."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hitl_gym.logs.cells import Rows, Table, check_size, decimal_mark, flags, is_text, tidy
from hitl_gym.logs.header import LABELS, Wanted
from hitl_gym.logs.options import Options
from hitl_gym.logs.parsing import Layout, is_data, parse
from hitl_gym.logs.quotes import NUMBER, RowShape, open_quote, without_stray_quotes

HEAD_ROWS = 200  # the header is looked for in so many
_HEADER_LINES = 100
_SEPARATORS = ",;\t| "
_PLAIN = re.compile(r"\s*-?\d+([.,]\d+)?([eE][+-]?\d+)?\s*")
# Spaces that only line columns up, and quoted cells, whose spaces stay.
_PADDING = re.compile(r'("[^"\n]*")|^ +| +$|( ) +', re.MULTILINE)


def read_delimited(path: Path, wanted: Wanted, options: Options) -> Table:
    try:
        with io.TextIOWrapper(pa.input_stream(path), options.encoding) as text:
            head = [text.readline().lstrip("\ufeff"), *itertools.islice(text, HEAD_ROWS - 1)]
        return _read(path, head, wanted, options)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding} text; save it as UTF-8, or name its encoding, such "
            "as encoding='cp1252' or 'utf-16' (--encoding)"
        ) from None


def is_units_row(cells: Sequence[str], places: dict[str, int], wanted: Wanted) -> bool:
    """Whether none of the plant's columns holds anything like a number."""
    needed = [cells[places[name]] for name in wanted.required if places[name] < len(cells)]
    return not any(NUMBER.match(cell) for cell in needed)


def _read(path: Path, head: list[str], wanted: Wanted, options: Options) -> Table:
    if not any(map(str.strip, head)):
        raise ValueError(f"{path} is empty; export the logs again")
    numbers = len(wanted.required) - 1  # a clock may be words
    splits = (
        _split("".join(head[k : _header_end(head, k, separator, numbers)]), separator)
        for k in range(len(head))
        for separator in _SEPARATORS
    )
    top, choice = divmod(wanted.header_among(splits), len(_SEPARATORS))
    separator = _SEPARATORS[choice]
    end = _header_end(head, top, separator, numbers)
    body = [k for k in range(end, len(head)) if is_data(head[k])]
    content = None
    if separator == " ":
        head[top] = re.sub(r"^\s*# +", "", head[top])  # as numpy.savetxt writes a header
        if _is_aligned([head[k] for k in (top, *body)]):
            head = list(map(_unpadded, head))
            with io.TextIOWrapper(pa.input_stream(path), options.encoding) as text:
                content = b"".join(_unpadded(line).encode() for line in text)
    header = _split("".join(head[top:end]), separator)
    places = wanted.locate(header, str(path))
    shape = RowShape(separator, max(places.values()) + 1, numbers)
    if content is None and (content := without_stray_quotes(path, options.encoding, shape, end)):
        lines = itertools.islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), end, len(head))
        head[end:] = lines
    if not any(places[name] == 0 for name in wanted.required):
        # A first cell such as the label #1 makes no comment of its row.
        body = sorted({*body, *(k for k in range(end, len(head)) if shape.fits(head[k]))})
    if body and is_units_row(_row_at(head, body[0], separator), places, wanted):
        del body[0]
    if not body:
        raise ValueError(f"{path} has no rows of numbers below its header; export the logs again")
    # Lines that are even twice as long as the first ones would still be too many.
    check_size(path.stat().st_size // (2 * max(map(len, head))), len(places), str(path))

    first = _row_at(head, body[0], separator)
    # Either the header or the rows may end in a separator that the other lacks.
    width = (
        len(header) if any(map(str.strip, first[len(header) :])) else max(len(first), shape.width)
    )
    measured = [index for name, index in places.items() if name in wanted.required]
    sample = csv.reader((head[k] for k in body), delimiter=separator)
    decimal = options.decimal or decimal_mark(
        row[k] for row in sample for k in measured if k < len(row)
    )
    # As numbers, the labels 1.1 and 1.10 would be one trial.
    types = {places[name]: pa.string() for name in LABELS if name in places}
    numeric = [k for k in measured if k != places["t"] or not options.time_format]
    likely = {k: pa.float64() for k in numeric if k < len(first) and _PLAIN.fullmatch(first[k])}
    layout = Layout(separator, decimal or ".", body[0], width, [*places.values()], types, likely)
    source, encoding = (path, options.encoding) if content is None else (content, "utf-8")
    table, skipped = parse(source, encoding, layout, str(path), options.drop_missing)
    columns = {name: table[str(index)] for name, index in places.items()}
    for column in columns.values():
        try:
            column.validate(full=column.type == pa.string())
        except pa.ArrowInvalid as error:
            raise UnicodeError from error
    table = Table(columns, Rows(str(path), body[0] + 1, skipped), decimal)
    return _without_headers(table, header[places["t"]])


def _without_headers(table: Table, time_name: str) -> Table:
    """Less the header's repeats, which files that were joined end to end have."""
    if not is_text(table.columns["t"]):
        return table
    repeats = flags(pc.equal(tidy(table.columns["t"]), time_name))
    if not repeats.any():
        return table
    rows = table.rows
    skipped = sorted([*rows.skipped, *map(rows.number, np.flatnonzero(repeats).tolist())])
    columns = {name: column.filter(~repeats) for name, column in table.columns.items()}
    return Table(columns, Rows(rows.source, rows.first, tuple(skipped)), table.decimal)


def _header_end(head: list[str], top: int, separator: str, numbers: int) -> int:
    """The line after a header that starts on `top`, whose quoted names may hold line breaks."""
    for end in range(top + 1, min(top + _HEADER_LINES, len(head)) + 1):
        if end > top + 1 and RowShape(separator, 1, numbers).fits(head[end - 1]):
            break
        if open_quote("".join(head[top:end]), separator) is None:
            return end
    return top + 1


def _is_aligned(lines: list[str]) -> bool:
    """Whether several spaces are padding, and not the two sides of an empty cell."""
    widths = {len(_split(line, " ")) for line in lines}
    bare = [_unpadded(line) for line in lines]
    return bare != lines and (len(widths) > 1 or len({len(_split(b, " ")) for b in bare}) == 1)


def _unpadded(line: str) -> str:
    return _PADDING.sub(r"\1\2", line) if '"' in line else " ".join(line.split()) + "\n"


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]


def _row_at(head: list[str], line: int, separator: str) -> list[str]:
    """The row that starts on `line`. A quoted cell may carry it over further ones."""
    return next(csv.reader(head[line:], delimiter=separator))
