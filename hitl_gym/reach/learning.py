"""Fitting a `Forecaster` to logs, and one more for each fold that has not seen that fold."""

from collections.abc import Callable

import numpy as np

from hitl_gym.logs.trials import Logs
from hitl_gym.reach.density import Density
from hitl_gym.reach.forecaster import Forecaster
from hitl_gym.reach.network import Trainer, interpolation
from hitl_gym.reach.windows import Windows
from hitl_gym.support.checks import Array

CHECKPOINTS = (0, 30, 60, 125, 250, 500, 1000, 1600)


def learn(
    logs: Logs,
    rows: Array,
    folds: Array,
    horizon: int,
    outputs: Array,
    context: Array,
    seed: int,
    tick: Callable[[], object],
) -> tuple[Forecaster, list[Forecaster]]:
    """`rows` start the windows, and `folds` gives each one's fold. `tick` reports progress.

    All the networks take as many steps as did best on the folds that they had not seen.
    """
    rng = np.random.default_rng(seed)
    windows = Windows(logs, rows, horizon, outputs, context, rng)
    parts = [folds != fold for fold in range(folds.max() + 1)]
    regressions = [windows.regress(part) for part in parts]
    trainers, tests = [], []
    for part, regression in zip(parts, regressions, strict=True):
        seen = part[windows.drawn]
        trainers.append(Trainer(windows.examples(np.flatnonzero(seen), *regression), seed))
        tests.append(windows.examples(np.flatnonzero(~seen)[:2000], *regression))
    best, best_steps, layers = -np.inf, 0, []
    for index, steps in enumerate(CHECKPOINTS):
        for trainer in trainers:
            trainer.train_to(steps)
        score = np.mean([each.score(test) for each, test in zip(trainers, tests, strict=True)])
        tick()
        if score > best:
            best, best_steps, layers = float(score), steps, [each.layers() for each in trainers]
        elif index >= 4 and CHECKPOINTS[index - 1] > best_steps:
            break
    trainers.clear()
    regressions.append(windows.regress(np.ones(len(rows), bool)))
    trainer = Trainer(windows.examples(np.arange(len(windows.drawn)), *regressions[-1]), seed)
    trainer.train_to(best_steps)
    shared, basis = (logs.plant, windows.coasting, windows.features), interpolation(horizon)
    *others, final = (
        Forecaster(*shared, Density._make([*regression, *network, basis]))
        for regression, network in zip(regressions, [*layers, trainer.layers()], strict=True)
    )
    return final, others
