"""What goes on around training: progress, TensorBoard, checkpoints and interruptions."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hitl_gym.support.extras import require
from hitl_gym.support.progress import progress_bar

CHECKPOINT_SECONDS = 10.0
_LARGEST_SHARE_SPENT_SAVING = 0.05


class Watcher:
    """Shows and logs each round, and saves to `file`, if there is one, when that is due."""

    def __init__(self, steps: int, goal: int, file: Path | None, progress: bool) -> None:
        self._bar = progress_bar(None, "training steps", total=goal - steps, shown=progress)
        self._steps = steps
        self._file = file
        self._board: Any = None
        if file is not None:
            # Rounds that were logged after the last checkpoint are about to be run again.
            writer = require("torch.utils.tensorboard", "agents").SummaryWriter
            self._board = writer(file.parent / "tensorboard", purge_step=steps + 1)
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def show(self, row: dict[str, Any], details: dict[str, float]) -> None:
        shown = {"return": f"{row['mean_return']:.4g}", "violations": str(row["violations"])}
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(row["steps"] - self._steps)
        self._steps = row["steps"]
        if self._board is not None:
            for name, value in ({f"rollout/{k}": v for k, v in row.items()} | details).items():
                self._board.add_scalar(name, value, row["steps"])

    def checkpoint(self, save: Callable[[Path], None], now: bool) -> None:
        started = time.monotonic()
        if self._file is not None and (now or started >= self._due):
            self._board.flush()
            save(self._file)
            took = time.monotonic() - started
            self._due = started + max(CHECKPOINT_SECONDS, took / _LARGEST_SHARE_SPENT_SAVING)

    def report_interruption(self) -> None:
        """Said even with no progress bar, since SIGTERM is about to end the process in silence."""
        self._bar.close()
        if self._file is not None:
            logging.getLogger("hitl_gym").warning(
                "Stopped and saved %s; run this again to resume", self._file
            )

    def close(self) -> None:
        self._bar.close()
        if self._board is not None:
            self._board.close()


@contextmanager
def deferred_interruptions() -> Iterator[list[int]]:
    """Hold back Ctrl-C and SIGTERM until the block ends. The list fills when one has come.

    A second one acts at once.
    """
    held: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if in_main_thread and (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }

    def release() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def hold(number: int, frame: Any) -> None:
        held.append(number)
        release()

    for number in handlers:
        signal.signal(number, hold)
    try:
        yield held
    finally:
        release()
    if held:
        signal.raise_signal(held[0])
