"""Run jobs here, on this machine's cores or on a Dask cluster, so that none takes another down."""

import contextlib
import functools
import threading
import time
import traceback
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from typing import Any

import cloudpickle
import joblib

from hitl_gym.support.checks import as_count
from hitl_gym.support.extras import require
from hitl_gym.support.limits import MAX_WORKERS

Job = tuple[Any, ...]
"""A function, then its arguments."""
Parcels = tuple[bytes, ...]
Finished = Iterator[tuple[Any, Any]]

# Each worker takes seconds to start, so less work than this is done sooner without them.
_SECONDS_ALONE = 8.0
# Learners seed generators that a whole process shares, and a Dask worker may have many threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Failure:
    """What a job gives in place of its result."""

    error: str
    trace: str = ""


class _Undelivered:
    """The job did not survive the trip to a worker."""


class Workers(contextlib.ExitStack):
    """`count` processes, or one for each core. A `cluster` is a Dask client or an address."""

    def __init__(self, count: int | None, cluster: Any) -> None:
        super().__init__()
        self._asked_for = count is not None
        self._count = as_count(
            joblib.cpu_count() if count is None else count, "workers", 1, MAX_WORKERS
        )
        self._client = cluster
        if isinstance(cluster, str):
            connect = require("distributed", "cluster").Client
            self._client = self.enter_context(connect(cluster, set_as_default=False))
        elif cluster is not None and not hasattr(cluster, "submit"):
            raise ValueError(
                f"cluster must be a Dask Client or its scheduler's address; got {cluster!r:.60}"
            )

    def run(self, jobs: Mapping[Any, Job], slow: bool = False) -> Finished:
        """(key, result or `Failure`) of each job, as it ends. `slow` jobs go straight to workers.

        A job that cannot be pickled, or unpickled, runs in this process.
        """
        left = dict(jobs)
        if self._client is None and (self._count == 1 or not (slow or self._asked_for)):
            yield from self._here(left)
        if packed := _pack(left):
            send = self._on_cores if self._client is None else self._on_cluster
            for key, result in send(packed):
                if not isinstance(result, _Undelivered):
                    del left[key]
                    yield key, result
        for key, job in left.items():
            yield key, _attempt(job)

    def _here(self, left: dict[Any, Job]) -> Finished:
        """Take jobs out of `left` and run them, until the rest look worth starting workers for."""
        before = 0.0
        for key in list(left):
            started = time.process_time()
            result = _attempt(left.pop(key))
            took = time.process_time() - started
            yield key, result
            # One job alone may have been slow because it compiled something.
            ahead, before = max(min(before, took) * len(left), took / 4), took
            if self._count > 1 and ahead > _SECONDS_ALONE:
                return

    def _on_cores(self, packed: dict[Hashable, Parcels]) -> Finished:
        left = dict(packed)
        # Only loky survives a worker's death, so a caller's parallel_config must not replace it.
        pool = joblib.Parallel(self._count, "loky", return_as="generator_unordered", batch_size=1)
        try:
            for key, result in pool(joblib.delayed(_work)(*item) for item in packed.items()):
                del left[key]
                yield key, result
        except BrokenExecutor:
            # A dead worker stops the whole pool. Halving what is left finds the job that did it.
            items = list(left.items())
            if len(packed) == 1:
                yield items[0][0], Failure("its worker died; it may have run out of memory")
                return
            for half in filter(None, (items[::2], items[1::2])):
                yield from self._on_cores(dict(half))

    def _on_cluster(self, packed: dict[Hashable, Parcels]) -> Finished:
        client = self._client
        futures = {client.submit(_work, None, job, pure=False): key for key, job in packed.items()}
        for future in require("distributed", "cluster").as_completed(futures, loop=client.loop):
            lost = future.status != "finished"
            result = (
                Failure(f"the cluster lost it ({future.status})") if lost else future.result()[1]
            )
            yield futures.pop(future), result


def _pack(jobs: Mapping[Any, Job]) -> dict[Hashable, Parcels]:
    """The jobs that can be pickled. A part that several share is pickled once."""
    parcels: dict[int, bytes] = {}
    packed = {}
    for key, job in jobs.items():
        with contextlib.suppress(Exception):  # objects refuse to be pickled under many types
            parcels |= {
                id(part): cloudpickle.dumps(part) for part in job if id(part) not in parcels
            }
            packed[key] = tuple(parcels[id(part)] for part in job)
    return packed


# Unpickling a user's plant compiles it, which a worker should do once and not for every job.
_unpack = functools.lru_cache(maxsize=32)(cloudpickle.loads)


def _work(key: Hashable, parcels: Parcels) -> tuple[Hashable, Any]:
    with _ONE_AT_A_TIME:
        try:
            job = tuple(map(_unpack, parcels))
        except Exception:
            return key, _Undelivered()
        return key, _attempt(job)


def _attempt(job: Job) -> Any:
    function, *arguments = job
    try:
        return function(*arguments)
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
