"""Count how often held-out paths leave a box, beside the risk that a predictor stated.

python scripts/count_risk.py real --data FOLDER   # the logs and options of count_coverage.py
"""

import argparse

import numpy as np
from count_coverage import parse, splits

import hitl_gym as hg
from hitl_gym.evaluation.coverage.count import logged_tube, window_rows
from hitl_gym.reach.worst_case import output_indices

EDGES = np.array([0, 0.001, 0.01, 0.1, 0.3, 0.7, 1])


def stated_and_counted(fitted, counted, horizon, outputs, moments=1500):
    """For boxes that are fixed, and boxes about the present state, each from tight to loose."""
    predictor = hg.fit_predictor(fitted, None, horizon, outputs)
    shown, rows = output_indices(fitted.plant, outputs), window_rows(fitted, horizon)
    seen, no_context = fitted.states[:, shown], np.zeros((len(counted), 0))
    fixed = [hg.Box(*np.quantile(seen, [q, 1 - q], axis=0)) for q in (0.002, 0.01, 0.05, 0.15)]
    reaches = np.quantile(
        np.abs(seen[rows + horizon] - seen[rows]), [0.7, 0.9, 0.97, 0.995], axis=0
    )
    for row in window_rows(counted, horizon, moments):
        tube = logged_tube(predictor, counted, row, no_context)
        path = counted.states[row : row + horizon + 1, shown]
        for box in [*fixed, *(hg.Box(path[0] - reach, path[0] + reach) for reach in reaches)]:
            inside = box.contains(path)
            if inside[0]:
                yield tube.risk(box), not inside.all()


def main(argv=None):
    names, arguments = parse(argparse.ArgumentParser(description=__doc__.splitlines()[0]), argv)
    print("| logs | stated risk | its mean | counted (least to most of a split) | cases |")
    print("| --- " * 5 + "|")
    for name in names:
        found = [np.array([*stated_and_counted(*split)]) for split in splits(name, arguments)]
        for index in range(len(EDGES) - 1):
            parts = [each[np.digitize(each[:, 0], EDGES[1:-1]) == index] for each in found]
            if shares := [part[:, 1].mean() for part in parts if len(part)]:
                stated, left = np.vstack(parts).mean(axis=0)
                print(
                    f"| {name} | {EDGES[index]:g} to {EDGES[index + 1]:g} | {stated:.2%} "
                    f"| {left:.2%} ({min(shares):.2%} to {max(shares):.2%}) "
                    f"| {sum(map(len, parts)):,} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
