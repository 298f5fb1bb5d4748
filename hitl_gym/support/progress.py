"""The progress bar of all long work."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(
    items: Iterable[Any] | None, description: str, *, total: int | None = None, shown: bool = True
) -> Any:
    """A bar on stderr, to iterate over or to `update`. Quick work shows none.

    Away from a terminal every redrawing stays in the log, so there it is seldom redrawn.
    """
    pause, interval = (1.0, 0.1) if sys.stderr.isatty() else (5.0, 5.0)
    return tqdm(
        items,
        description,
        total,
        leave=False,
        disable=not shown,
        delay=pause,
        mininterval=interval,
    )
