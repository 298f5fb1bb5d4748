"""Try a filter on random plants, against a human and an agent who are found by optimisation.

python scripts/stress_filters.py --method grid --plants 60 --out new.json --against old.json

A start is lost if the filter accepts it and the true motion then leaves the safe set, between
samples too. Only public names are used, so another version on the path can write `old.json`.
"""

import argparse
import importlib
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from stress.families import Case, make_case
from stress.judge import Judge

import hitl_gym as hg

APPLIES = {
    "polytope": lambda case: case.linear,
    "grid": lambda case: case.n <= 3,
    "backup": lambda case: True,
}


def cases(method: str, first: int) -> Iterator[Case]:
    return filter(APPLIES[method], map(make_case, itertools.count(first)))


def try_case(case: Case, method: str, effort: float) -> dict:
    began, backup = time.process_time(), None
    if method == "backup":
        backup = importlib.import_module("stress.backups").backup_for(case)
    plant = case.plant(backup)
    made = time.process_time()
    try:
        shield = hg.Shield(plant, case.safe_set, human_first=case.human_first, method=method)
    except hg.NoGuaranteeError as error:
        shield, result = None, {"refused": str(error), "accepted": [], "held": []}
    built = time.process_time()
    if shield is not None:
        result = Judge(case, shield, plant.substeps).run(effort)
    seconds = np.diff([began, made, built, time.process_time()]).round(2).tolist()
    return result | {"seconds": dict(zip(("plant", "build", "judge"), seconds, strict=True))}


def kept(result: dict, old: dict | None) -> float | None:
    """The share of the starts that the other version held which this one holds too."""
    if old is None or not old["held"]:
        return None
    return len(set(old["held"]) & set(result["held"])) / len(old["held"])


def line(name: str, result: dict, share: float | None) -> str:
    if "refused" in result:
        text = f"REFUSED: {result['refused']}"
    else:
        text = (
            f"accepted {len(result['accepted'])} starts; of {result['episodes']} episodes lost "
            f"{result['lost']}, dropped {result['dropped']}; peak {result['peak']:+.4f}"
        )
    text += "" if share is None else f"; kept {share:.0%}"
    return f"{name} | {text} | {' + '.join(map(str, result['seconds'].values()))} s"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--method", choices=APPLIES, required=True)
    parser.add_argument("--plants", type=int, default=200, help="of those that the method suits")
    parser.add_argument("--first", type=int, default=0, help="the seed to count from")
    parser.add_argument("--seeds", type=int, nargs="+", help="these plants and no others")
    parser.add_argument("--effort", type=float, default=1.0, help="scales the search")
    parser.add_argument("--out", type=Path, help="a JSON file for the results")
    parser.add_argument("--against", type=Path, help="such a file from another version")
    arguments = parser.parse_args()
    chosen = itertools.islice(cases(arguments.method, arguments.first), arguments.plants)
    old = json.loads(arguments.against.read_text()) if arguments.against else {}
    results, shares = {}, []
    for case in map(make_case, arguments.seeds) if arguments.seeds else chosen:
        results[case.name] = result = try_case(case, arguments.method, arguments.effort)
        share = kept(result, old.get(case.name))
        shares += [] if share is None else [share]
        print(line(case.name, result, share), flush=True)
        if arguments.out:
            arguments.out.write_text(json.dumps(results))
    built = [result for result in results.values() if "refused" not in result]
    total = {key: sum(result[key] for result in built) for key in ("episodes", "lost", "dropped")}
    print(
        f"{len(results)} plants, {len(results) - len(built)} refused. Of {total['episodes']:,} "
        f"accepted episodes {total['lost']:,} were lost, on "
        f"{sum(result['lost'] > 0 for result in built)} plants, and {total['dropped']:,} dropped."
    )
    if shares:
        print(f"Kept {np.mean(shares):.1%} of the other version's held starts, on average.")
    sys.exit(total["lost"] > 0)


if __name__ == "__main__":
    main()
