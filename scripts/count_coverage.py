"""Count how often a predictor's sets hold on groups that it has not seen, and how large they are.

python scripts/count_coverage.py real --data FOLDER   # car_following.csv and mouse_pushing.csv
python scripts/count_coverage.py paper                # the paper's human and three variations
python scripts/count_coverage.py habits               # a stick at its stop, a resting hand, ...
"""

import argparse
from pathlib import Path

import numpy as np
from habits import HABITS

import hitl_gym as hg
from hitl_gym.evaluation.coverage.count import count_alarms, count_arx, count_predictor
from hitl_gym.humans.generator import KINDS
from hitl_gym.reach.worst_case import output_indices

REAL = {"car_following": (20, ["gap", "v"]), "mouse_pushing": (10, ["px", "py"])}


def splits(name, arguments):
    """Logs to fit, logs to count on, the horizon and the outputs, for each split."""
    for seed in range(arguments.splits):
        if name in REAL:
            plant = hg.LinearPlant.from_toml(Path(__file__).parent / "plants" / f"{name}.toml")
            logs = hg.read_logs(arguments.data / f"{name}.csv", plant)
            yield *logs.split(seed=seed), *REAL[name]
        elif name in KINDS:
            fitted = hg.paper_logs(arguments.trials, name, seed=2 * seed)
            yield fitted, hg.paper_logs(1000, name, seed=2 * seed + 1), 30, None
        else:
            make, outputs = HABITS[name]
            fitted, horizon = make(np.random.default_rng(2 * seed))
            yield fitted, make(np.random.default_rng(2 * seed + 1))[0], horizon, outputs


def measure(fitted, counted, horizon, outputs, confidence, covers):
    predictor = hg.fit_predictor(fitted, None, horizon, outputs, confidence, covers)
    shown = output_indices(fitted.plant, outputs)
    ours = count_predictor(predictor, counted)
    arx = count_arx(fitted, counted, horizon, shown, confidence, covers)
    held = [(each.path if covers == "path" else each.last_step).share for each in (ours, arx)]
    worst = predictor.worst_case.at(horizon, counted.states[0]).volume()
    return *held, ours.step.share, ours.volume, arx.volume, worst, count_alarms(predictor, counted)


def parse(parser, argv):
    """The names of the logs to count on, and the arguments."""
    suites = {"real": list(REAL), "paper": list(KINDS), "habits": list(HABITS)}
    parser.add_argument("logs", choices=[*suites, *REAL, *KINDS, *HABITS])
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of the real logs")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--trials", type=int, default=200, help="of the paper's human")
    arguments = parser.parse_args(argv)
    return suites.get(arguments.logs, [arguments.logs]), arguments


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--confidence", type=float, default=0.95)
    parser.add_argument("--covers", choices=["step", "path"], default="step")
    names, arguments = parse(parser, argv)
    what = "whole path" if arguments.covers == "path" else "last step"
    print(f"| logs | {what} held (range) | by ARX | steps | size | ÷ ARX | ÷ worst case | alarms |")
    print("| --- " * 8 + "|")
    for name in names:
        settings = (arguments.confidence, arguments.covers)
        found = np.array([measure(*split, *settings) for split in splits(name, arguments)])
        held, by_arx, steps, size, arx, worst, alarms = found.mean(axis=0)
        print(
            f"| {name} | {held:.2%} ({found[:, 0].min():.1%} to {found[:, 0].max():.1%}) "
            f"| {by_arx:.2%} | {steps:.2%} | {size:.4g} | {size / arx:.2f} | {size / worst:.3f} "
            f"| {alarms:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
