"""Atomic writing, and the two versioned formats: JSON documents and NPZ archives."""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hitl_gym.support.checks import Array

PathLike = str | os.PathLike[str]
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
)


class _WrongFile(ValueError):
    """A sound file that this reader is not for."""


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` if the block succeeds."""
    target = Path(path)
    if target.is_dir():
        raise ValueError(f"{target} is a folder; give the name of a file to write")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def existing_file(path: PathLike, what: str) -> Path:
    """`path`, if a file is there."""
    if not Path(path).is_file():
        raise ValueError(f"there is no {what} file at {path}; check the path")
    return Path(path)


def to_json(content: Any, indent: int | None = None) -> str:
    """Strict JSON of `content`, which may hold numpy values and paths, but no NaN or infinity."""

    def plain(value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()

    return json.dumps(content, default=plain, allow_nan=False, indent=indent)


def save_document(path: PathLike, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Write `content` as JSON, labelled with its format and version."""
    with replacing(path) as scratch:
        scratch.write_text(_labelled(kind, version, content), encoding="utf-8")


def save_archive(
    path: PathLike, kind: str, version: int, content: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Write an NPZ file of `arrays`, with `content` as labelled JSON in its entry `header`."""
    entries: dict[str, Any] = {"header": np.array(_labelled(kind, version, content)), **arrays}
    with replacing(path) as scratch, scratch.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, **entries)


@contextmanager
def open_document(path: PathLike, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """Yield a saved document. Build from it inside the block: a failure there means damage."""
    with _reporting_damage(path, kind) as file:
        yield _checked(file, kind, version)


@contextmanager
def open_archive(
    path: PathLike, kind: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """Yield a saved archive's content and arrays, as `open_document` does."""
    with _reporting_damage(path, kind) as file:
        content = _checked(file, kind, version)
        with _archive(file) as archive:
            yield content, {name: archive[name] for name in archive.files if name != "header"}


@contextmanager
def _archive(file: Path) -> Iterator[Any]:
    with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
        yield archive


def _labelled(kind: str, version: int, content: Mapping[str, Any]) -> str:
    return to_json({"format": f"hitl-gym {kind}", "version": version, **content})


def _checked(path: Path, kind: str, version: int) -> dict[str, Any]:
    """The JSON of either format, so that a file of another kind is named whichever it is."""
    if zipfile.is_zipfile(path):
        with _archive(path) as archive:
            if "header" not in archive:
                raise KeyError("header")
            content = json.loads(str(archive["header"]))
    else:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    if content["format"] != f"hitl-gym {kind}":
        raise _WrongFile(f"{path} is a {content['format']} file, not a hitl-gym {kind} file")
    if content["version"] > version:
        raise _WrongFile(
            f"{path} is a hitl-gym {kind} of format version {content['version']}, newer than the "
            f"version {version} that this hitl-gym reads; upgrade hitl-gym"
        )
    return content


@contextmanager
def _reporting_damage(path: PathLike, kind: str) -> Iterator[Path]:
    file = existing_file(path, kind)
    try:
        yield file
    except _WrongFile as error:
        raise ValueError(*error.args) from None
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"{path} is damaged or is not a hitl-gym {kind} ({cause}); restore it or save it again"
        ) from error
