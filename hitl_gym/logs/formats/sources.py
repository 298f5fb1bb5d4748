"""The files and data frames that a path or a list stands for."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from hitl_gym.support.files import PathLike, existing_file

WORKBOOKS, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
_IN_FOLDERS = (".csv", ".csv.gz", ".tsv", *WORKBOOKS, *PARQUET)


class Item(NamedTuple):
    """A file or a frame, with the labels that its rows get where it has no column for them."""

    content: Path | pd.DataFrame
    trial: str
    group: str | None = None


def items_of(source: PathLike | Sequence[PathLike | pd.DataFrame]) -> list[Item]:
    if isinstance(source, list | tuple) and source:
        return _listed(source)
    if not isinstance(source, str | os.PathLike):
        raise _not_logs(source)
    path = Path(source)
    if not path.is_dir():
        return [Item(existing_file(path, "logs"), "0")]
    if not _logs_in(path):
        inner = [path / name for name in _names_in(path) if (path / name).is_dir()]
        if holding := [folder for folder in inner if _logs_in(folder)]:
            return _grouped(holding)
    return [Item(file, stem) for stem, file in _files_in(path).items()]


def _not_logs(source: object) -> ValueError:
    return ValueError(
        f"logs must be a path, a pandas DataFrame or a list of those; got {source!r:.60}"
    )


def _listed(items: Sequence[PathLike | pd.DataFrame]) -> list[Item]:
    """Files by their stems where those tell all apart, and otherwise each item by its place."""
    for item in items:
        if not isinstance(item, str | os.PathLike | pd.DataFrame):
            raise _not_logs(item)
    paths = [Path(item) for item in items if not isinstance(item, pd.DataFrame)]
    for path, count in Counter(path.resolve() for path in paths).items():
        if count > 1:
            raise ValueError(f"{path} is listed {count} times; list each file once")
    if folders := [path for path in paths if path.is_dir()]:
        if len(folders) < len(items):
            raise ValueError(f"{folders[0]} is a folder among files; list only folders, or none")
        return _grouped(folders)
    labels = _told_apart([_stem(path.name) for path in paths], len(items))
    return [
        Item(item if isinstance(item, pd.DataFrame) else existing_file(item, "logs"), label)
        for item, label in zip(items, labels, strict=True)
    ]


def _grouped(folders: list[Path]) -> list[Item]:
    """Each folder's files as one group, since a folder is usually one person's."""
    if len(folders) == 1:
        return [Item(file, stem) for stem, file in _files_in(folders[0]).items()]
    groups = _told_apart([folder.resolve().name for folder in folders], len(folders))
    return [
        Item(file, f"{group}/{stem}", group)
        for folder, group in zip(folders, groups, strict=True)
        for stem, file in _files_in(folder).items()
    ]


def _told_apart(names: list[str], count: int) -> list[str]:
    return names if len(set(names)) == count else list(map(str, range(count)))


def _stem(name: str) -> str:
    return Path(name.removesuffix(".gz")).stem


def _names_in(folder: Path) -> list[str]:
    """The names that are not hidden, with trial2 before trial10."""
    names = [name for name in os.listdir(folder) if not name.startswith((".", "~$"))]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def _logs_in(folder: Path) -> list[str]:
    """Text files count only where there is no other kind, and a README never does."""
    names = _names_in(folder)
    logs = [name for name in names if name.lower().endswith(_IN_FOLDERS)]
    return logs or [name for name in names if re.fullmatch(r"(?i)(?!readme).*\.txt", name)]


def _files_in(folder: Path) -> dict[str, Path]:
    """A folder's logs by their stems."""
    files: dict[str, Path] = {}
    for name in _logs_in(folder):
        stem = _stem(name)
        if stem in files:
            raise ValueError(
                f"{folder} holds both {files[stem].name} and {name}, which would count one trial "
                "twice; move or rename one"
            )
        files[stem] = folder / name
    if not files:
        raise ValueError(f"{folder} holds no CSV, Excel or Parquet file; name the folder that does")
    return files
