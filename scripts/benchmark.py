"""Time hitl-gym beside its peers, and print a table of the ratios. `make benchmark` runs it."""

import argparse
import importlib
import os
import re
from concurrent.futures import ProcessPoolExecutor

# Each is a module in `benchmarks` with a function `rows()`.
TOPICS = ("stepping", "simulators", "filters", "obstacles", "monitor", "fitting", "game")
TOPICS += ("learning", "threads", "startup")
_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))


def duration(seconds):
    unit, size = next((pair for pair in _UNITS if seconds >= pair[1]), _UNITS[-1])
    return f"{seconds / size:.3g} {unit}"


def times(ratio):
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def line(row):
    work, ratio = row.work, times(row.ratio)
    if row.cases:
        work += f" (worst: {min(row.cases, key=lambda case: case.ratio).work})"
        ratio += f" to {times(max(case.ratio for case in row.cases))}"
    target = "" if row.target is None else f"{row.target:g}x"
    target += ", **missed**" if row.ratio < (row.target or 0) else ""
    work = re.sub(r"(?<![\d,.])1 (\w+?)(ie)?s\b", lambda m: f"1 {m[1]}{'y' * bool(m[2])}", work)
    cells = work, row.peer, duration(row.ours), duration(row.theirs), ratio, target
    return f"| {' | '.join(cells)} |"


def print_topic(topic, with_cases):
    for row in importlib.import_module(f"benchmarks.{topic}").rows():
        for shown in (row, *row.cases) if with_cases else (row,):
            print(line(shown), flush=True)


def main() -> None:
    # Idle threads spin, which would count against the peers' CPU time.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"  # as cbfpy recommends
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", default=TOPICS, help=f"any of {', '.join(TOPICS)}")
    parser.add_argument("--cases", action="store_true", help="also print each case of a sweep")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - set(TOPICS):
        parser.error(f"there is no topic {min(unknown)!r}; the topics are {', '.join(TOPICS)}")
    print("| work | peer | ours | peer's | ratio | target |\n" + "| --- " * 6 + "|", flush=True)
    # A process for each topic, so that no peer's threads or memory weigh on the next.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for topic in arguments.topics:
            pool.submit(print_topic, topic, arguments.cases).result()


if __name__ == "__main__":
    main()
