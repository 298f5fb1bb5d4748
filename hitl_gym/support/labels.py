"""The labels of a value that is given before the plant whose names will order it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hitl_gym.support.checks import Array, by_name

Names = Sequence[str]


@dataclass(frozen=True)
class Labels:
    """Those of a pandas row or table, or of a mapping. `columns` are the last axis."""

    what: str
    columns: tuple[str, ...] | None = None
    rows: tuple[str, ...] | None = None

    def arrange(self, array: Array, columns: Names | None, rows: Names | None = None) -> Array:
        """A copy of `array`, with each labelled axis in the order of its names."""
        for axis, labels, names in ((-1, self.columns, columns), (0, self.rows, rows)):
            if labels is not None and names is not None:
                if sorted(labels) != sorted(names):
                    raise ValueError(
                        f"{self.what} is labelled {list(labels)}; label it {list(names)}, or give "
                        "plain numbers in that order"
                    )
                array = array.take([labels.index(name) for name in names], axis)
        return np.array(array, order="C")


def unlabel(value: Any, what: str) -> tuple[Any, Labels]:
    """The numbers of `value` as they stand, and its labels, if it has any."""
    first = value[0] if isinstance(value, list | tuple) and len(value) else value
    if not hasattr(first, "keys"):
        return value, Labels(what)
    columns = _text(first.keys())
    rows = _text(value.index) if hasattr(value, "columns") else None
    return value if columns is None else by_name(value, columns, what), Labels(what, columns, rows)


def _text(keys: Any) -> tuple[str, ...] | None:
    return tuple(map(str, keys)) if any(isinstance(key, str) for key in keys) else None
