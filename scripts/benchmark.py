"""Time hitl-gym beside its peers, and print a table of the ratios. `make benchmark` runs it."""

import argparse
import importlib
import os
import pkgutil

import benchmarks

_PREFIXES = (("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0), ("m", 1e-3), ("µ", 1e-6), ("n", 1e-9))


def amount(value, unit):
    prefix, size = next((pair for pair in _PREFIXES if value >= pair[1]), _PREFIXES[-1])
    return f"{value / size:.3g} {prefix}{unit}"


def times(ratio):
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def line(row):
    work, ratio = row.work, times(row.ratio)
    if row.cases:
        work += f" (worst: {min(row.cases, key=lambda case: case.ratio).work})"
        ratio += f" to {times(max(case.ratio for case in row.cases))}"
    target = "" if row.target is None else f"{row.target:g}x"
    target += ", **missed**" if row.ratio < (row.target or 0) else ""
    cells = work, row.peer, amount(row.ours, row.unit), amount(row.theirs, row.unit), ratio, target
    return f"| {' | '.join(cells)} |"


def main() -> None:
    # Idle threads spin, which would count against the peers' CPU time.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    topics = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name != "timing"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", default=topics, help=f"any of {', '.join(topics)}")
    parser.add_argument("--cases", action="store_true", help="also print each case of a sweep")
    arguments = parser.parse_args()
    print("| work | peer | ours | peer's | ratio | target |\n" + "| --- " * 6 + "|")
    for topic in arguments.topics:
        for row in importlib.import_module(f"benchmarks.{topic}").rows():
            for shown in (row, *row.cases) if arguments.cases else (row,):
                print(line(shown), flush=True)


if __name__ == "__main__":
    main()
