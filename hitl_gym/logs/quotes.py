"""Quotes that open a cell of a CSV file and never close it, which would swallow the next rows."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from hitl_gym.logs.parsing import is_data

NUMBER = re.compile(r"\s*[+\-−]?[.,]?\d")
_CHUNK = 1 << 22  # bytes


@dataclass(frozen=True)
class RowShape:
    """A whole row has `width` cells, of which `numbers` or more begin like a number."""

    separator: str
    width: int
    numbers: int

    def fits(self, line: str) -> bool:
        cells = line.replace('"', "").split(self.separator)
        count = sum(NUMBER.match(cell) is not None for cell in cells)
        return len(cells) >= self.width and count >= self.numbers


def open_quote(text: str, separator: str) -> int | None:
    """Where a cell opens that is still open at the end of `text`."""
    if '"' not in text:
        return None
    mark, inside = re.escape(separator), '(?:[^"]|"")*+'
    match = re.fullmatch(f'(?:(?:"{inside}"|(?!"))[^{mark}]*+{mark})*+("){inside}', text)
    return match.start(1) if match else None


def without_stray_quotes(path: Path, encoding: str, shape: RowShape, start: int) -> bytes | None:
    """The file in UTF-8, less the stray quotes from line `start` on. None if no cell spans lines.

    A quote is stray if its line is a whole row without it, and so is the next.
    """
    mark = re.escape(shape.separator).encode()
    unclosed = re.compile(rb'"(?<![^%s\r\n]")[^"\r\n]*+(?:""[^"\r\n]*+)*+(?![^\r\n])' % mark)
    if not any(b'"' in chunk and unclosed.search(chunk) for chunk in _chunks(path, encoding)):
        return None
    lines = b"".join(_chunks(path, encoding)).splitlines(keepends=True)
    inside = False
    for index in range(start, len(lines)):
        if b'"' not in lines[index]:
            continue
        line = lines[index].decode(errors="surrogateescape")
        place = open_quote('"' * inside + line, shape.separator)
        if place is not None and not inside and _is_stray(line, lines, index, shape):
            lines[index] = (line[:place] + line[place + 1 :]).encode(errors="surrogateescape")
            place = None
        inside = place is not None
    return b"".join(lines)


def _is_stray(line: str, lines: list[bytes], index: int, shape: RowShape) -> bool:
    later = (lines[k].decode(errors="replace") for k in range(index + 1, len(lines)))
    following = next(filter(is_data, later), None)
    return not is_data(line) or (shape.fits(line) and (following is None or shape.fits(following)))


def _chunks(path: Path, encoding: str) -> Iterator[bytes]:
    """The file in UTF-8, in pieces of whole lines."""
    with io.BufferedReader(
        pa.transcoding_input_stream(pa.input_stream(path), encoding, "utf-8")
    ) as stream:
        while chunk := stream.read(_CHUNK):
            yield chunk + stream.readline()
