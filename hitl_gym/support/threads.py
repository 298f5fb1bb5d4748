"""Share numbered tasks between the calling thread and a few others."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

_NAME = "hitl-gym"


def default_threads() -> int:
    """One for each core that this process may use, or one in all if it is another's worker.

    Launchers such as Ray and torchrun state a process's share as `OMP_NUM_THREADS`.
    """
    if multiprocessing.parent_process() is not None:
        return 1
    import joblib  # slow to import; it knows the affinity and a container's quota

    cores, share = joblib.cpu_count(), os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(share) or cores) if share.isdecimal() else cores


class Threads:
    """At most `count` threads, the caller's included. A copy, or a forked process, has its own."""

    def __init__(self, count: int | None) -> None:
        self._asked, self._process = count, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Threads, (self._asked,)

    @property
    def count(self) -> int:
        if self._process != os.getpid():
            self._count, self._lock = self._asked or default_threads(), threading.Lock()
            self._pool = ThreadPoolExecutor(max(self._count - 1, 1), _NAME)
            self._helping: list[Future[None]] = []
            self._process = os.getpid()
        return self._count

    def run(self, task: Callable[[int], None], tasks: int, most: int) -> None:
        """Call `task` with each number below `tasks`, on `most` threads or fewer.

        An error stops no other task. The one from the lowest number is raised at the end.
        """
        helpers, left = min(most, tasks, self.count) - 1, deque(range(tasks))
        errors: dict[int, Exception] = {}

        def take_tasks() -> None:
            with suppress(IndexError):  # which only `popleft` can raise here
                while True:
                    number = left.popleft()
                    try:
                        task(number)
                    except Exception as error:
                        errors[number] = error

        with self._lock:
            self._wait()  # a Ctrl-C may have cut the last wait short
            try:
                with suppress(RuntimeError):  # Python starts no thread once the main one has ended
                    self._helping += (self._pool.submit(take_tasks) for _ in range(helpers))
                take_tasks()
            finally:
                left.clear()
                self._wait()
        if errors:
            raise errors[min(errors)]

    def _wait(self) -> None:
        """On a busy machine a helper may not have begun, and then nothing waits for it."""
        for helper in [helper for helper in self._helping if not helper.cancel()]:
            helper.result()
        self._helping.clear()

    def close(self) -> None:
        """End the threads. A later `run` starts new ones."""
        if self._process == os.getpid():
            self._process = 0
            # The garbage collector may close a vector from one of these very threads.
            self._pool.shutdown(wait=not threading.current_thread().name.startswith(_NAME))
