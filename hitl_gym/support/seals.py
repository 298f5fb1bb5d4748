"""A comment inside a picture, page or text file, by which a command knows its own output.

It gives the file's kind and a digest of all the rest, so a file that was edited is the user's.
"""

import hashlib
import os
import re
import struct
import zlib
from pathlib import Path

_DIGITS = 16
_TAIL = 1024  # bytes, within which every format takes the comment


def seal(file: Path, kind: str) -> None:
    """Add the comment, in the syntax of the file's suffix."""
    content = file.read_bytes()
    comment, before = _comment(file, kind, _digest(content))
    place = content.rindex(before)
    file.write_bytes(content[:place] + comment + content[place:])


def is_sealed(file: Path, kind: str) -> bool:
    """Whether `file` was sealed as a `kind`, and has not changed since."""
    with file.open("rb") as stream:  # the end first, since a user's log may be gigabytes
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL))
        digests = re.findall(rb"sha256 ([0-9a-f]{%d})" % _DIGITS, stream.read())
    if not digests:
        return False
    comment, _ = _comment(file, kind, digest := digests[-1].decode())
    return _digest(file.read_bytes().replace(comment, b"", 1)) == digest


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def _comment(file: Path, kind: str, digest: str) -> tuple[bytes, bytes]:
    """The comment, and the last bytes of the file that it goes before."""
    text = f"hitl-gym {kind}, sha256 {digest}".encode()
    match file.suffix.lower():
        case ".png":
            chunk = b"tEXtComment\0" + text
            length, check = struct.pack(">I", len(chunk) - 4), struct.pack(">I", zlib.crc32(chunk))
            return length + chunk + check, b"\0\0\0\0IEND"
        case ".jpg":
            return b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text, b"\xff\xd9"
        case ".pdf":
            return b"% " + text + b"\n", b"startxref"
        case ".svg" | ".html":
            return b"<!-- " + text + b" -->\n", b""
        case _:
            return b"\n# " + text + b"\n", b""
