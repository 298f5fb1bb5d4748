"""Side-by-side timing. A benchmark module's `rows()` yields `Row`s made here."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: float
    theirs: float
    target: float | None
    cases: tuple["Row", ...] = ()

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def compare(
    work: str,
    ours: Callable[[], object],
    peer_name: str,
    peer: Callable[[], object],
    target: float | None,
    rounds: int = 7,
    clock: Callable[[], float] = time.process_time,
    units: tuple[float, float] = (1, 1),
) -> Row:
    """Median time of each call, interleaved after a warm-up, per unit of work that it does.

    The default clock counts CPU time over all threads, so neither side gains from a second core.
    """
    samples: tuple[list[float], list[float]] = ([], [])
    repeats = [_repeats(call, clock) for call in (ours, peer)]
    for _ in range(rounds):
        for call, count, unit, seconds in zip((ours, peer), repeats, units, samples, strict=True):
            start = clock()
            for _ in range(count):
                call()
            seconds.append((clock() - start) / count / unit)
    return Row(work, peer_name, *map(statistics.median, samples), target)


def worst_of(work: str, cases: Iterable[Row]) -> Row:
    """A sweep as one row: its lowest ratio. Each case's `work` says what was varied."""
    cases = tuple(cases)
    return replace(min(cases, key=lambda row: row.ratio), work=work, cases=cases)


def _repeats(call: Callable[[], object], clock: Callable[[], float]) -> int:
    """How many calls fill about 50 ms, once warm."""
    call()
    start = clock()
    call()
    return max(1, int(0.05 / max(clock() - start, 1e-6)))
