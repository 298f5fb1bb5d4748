"""Fitting a calibrated predictor to logs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hitl_gym.logs.read import as_logs
from hitl_gym.logs.trials import Logs
from hitl_gym.plants.base import Plant
from hitl_gym.reach.disturbances import widened_by
from hitl_gym.reach.predictor.baseline import spread_out
from hitl_gym.reach.predictor.closed_loop import LogWindows
from hitl_gym.reach.predictor.conformal import COVERS, calibrate
from hitl_gym.reach.predictor.distribution import ErrorModel
from hitl_gym.reach.predictor.forecaster import outcome_log_density
from hitl_gym.reach.predictor.learning.cut_short import carried_on
from hitl_gym.reach.predictor.learning.regression import Windows
from hitl_gym.reach.predictor.learning.regressor import fit_regressors
from hitl_gym.reach.predictor.learning.training import mixture_loss, train_folds, train_networks
from hitl_gym.reach.predictor.learning.violations import fit_violations
from hitl_gym.reach.predictor.misfit import fit_surprise
from hitl_gym.reach.predictor.novelty import fit_usual
from hitl_gym.reach.predictor.predictor import Predictor
from hitl_gym.reach.predictor.surrogate import with_surrogate
from hitl_gym.reach.worst_case import output_indices
from hitl_gym.support.checks import Array, as_choice, as_count, as_probability
from hitl_gym.support.limits import MAX_HORIZON, MAX_OUTPUTS, MAX_PATH_NUMBERS, MAX_STATES
from hitl_gym.support.progress import progress_bar

_FOLDS = 4
_FEWEST_WINDOWS = 50
_MOST_WINDOWS, _MOST_NUMBERS = 80_000, 4_000_000
_BRIEF = 500  # steps of training, for the fits with and without a vehicle's place
_WORTH_A_PLACE = 0.1  # in nats, which is about that share of a set's volume


def fit_predictor(
    logs: Any,
    plant: Plant | None = None,
    horizon: int = 20,
    outputs: Sequence[str] | None = None,
    confidence: float = 0.95,
    covers: str = "path",
    seed: int = 0,
    *,
    context: Sequence[str] = (),
    regressor: Any = None,
    progress: bool = False,
) -> Predictor:
    """Fit and calibrate a `Predictor` on `Logs`, or on whatever `read_logs` reads.

    It predicts the states named in `outputs` (all by default) for `horizon` steps. It reads the
    time, the state, the human's past inputs, the machine's if the logs hold any, and the `context`
    columns. At a random moment of a new trial, the whole path stays in its tube with the chance
    `confidence`. With `covers="step"`, each step lies in its own set with that chance.

    The logs need two groups, 50 windows of the horizon's length, and confidence/(1 − confidence)
    windows that do not overlap: 19 for 95%, and 333 for 99.7%. A trial whose last row has a `cost`
    above 0 is continued by the plant for one horizon, so that trials which stop at a crash do not
    lower the risk. Logs of a simulator without equations also give the risk of their `cost`.

    A plant with a `pose` is predicted in its own frame. Its place on the map is read only if that
    shrinks the sets of held-out groups by about a tenth. Away from the logged area, such a
    predictor does without the place and says `EXTRAPOLATING`.

    If a machine acted in the logs, the predictor learns how the person answers it. That shows best
    where the machine sometimes did what the person could not foresee. Read logs of one shared
    actuator with `plant.under("residual")`.

    A `regressor` takes the place of the mixture network. Up to five copies of it get `fit(X, y)`,
    and you seed it yourself. X holds the scaled state, past inputs, time and context, with flags
    for what is unknown. y (rows, horizon·outputs) is what the plant and a linear regression leave
    unexplained, whitened. Wrap a model of one output in scikit-learn's `MultiOutputRegressor`.
    `predict(X)` returns y's means, or a tuple of the means and their spreads. Each set is then an
    ellipsoid, which is shaped by the held-out errors and scaled by any spreads. Far from the logs
    the linear regression's tube is used, widened. Such a predictor holds code, and cannot be saved.
    """
    methods = (getattr(regressor, name, None) for name in ("fit", "predict"))
    if regressor is not None and (isinstance(regressor, type) or not all(map(callable, methods))):
        raise ValueError(
            f"regressor must be an object with fit(X, y) and predict(X); got {regressor!r:.60}"
        )
    horizon, seed = as_count(horizon, "horizon", 1, MAX_HORIZON), as_count(seed, "seed", 0)
    confidence = as_probability(confidence, "confidence")
    covers, given, logs = as_choice(covers, "covers", COVERS), logs, as_logs(logs, plant)
    black_box = None if logs.plant.equations else logs.plant
    simulated = black_box is not None or (isinstance(given, Logs) and not given.plant.equations)
    shown = output_indices(logs.plant, outputs)
    as_count(len(shown), "the number of states in outputs=", 1, MAX_OUTPUTS)
    names = (context,) if isinstance(context, str) else tuple(dict.fromkeys(context or ()))
    as_count(len(names), "the number of context columns", 0, MAX_STATES)
    real = logs = logs if black_box is None else with_surrogate(logs)
    logs = logs if simulated else carried_on(logs, horizon, seed)
    setting = logs.context_columns(names)
    rows, run_folds = _windows(logs, horizon, confidence)
    most = min(_MOST_WINDOWS, max(_MOST_NUMBERS // (horizon * len(shown)), 5000))
    most = max(most, math.ceil(10 / (1 - confidence)))
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))
    numbers = len(rows) * horizon * len(shown)
    as_count(numbers, "windows × horizon × outputs", 1, MAX_PATH_NUMBERS)
    folds = run_folds[logs.run_of_row[rows]]
    if folds.min() == folds.max():
        raise ValueError("nearly all of the logs are in one group; cut it into several")
    with progress_bar(None, "fitting the predictor", shown=progress) as bar:
        read = partial(Windows, logs, rows, horizon, shown, setting, seed, black_box is not None)
        windows = read(False)
        if logs.plant.pose:
            rivals = (windows, read(True))
            plain, placed = (
                _held_out_scores(each, logs, rows, folds, setting, seed, bar.update)
                for each in rivals
            )
            gains = [np.clip(a - b, -3, 3).mean() for a, b in zip(placed, plain, strict=True)]
            windows = rivals[int(min(gains) > 0 and np.mean(gains) > _WORTH_A_PLACE)]
        parts = [folds != fold for fold in range(folds.max() + 2)]  # the last leaves nothing out
        regressions = [windows.regress(part) for part in parts]
        splits = list(map(windows.split, parts, regressions))
        models: Sequence[ErrorModel] = (
            train_networks(seed, splits, bar.update, mixture_loss(horizon, len(shown)))
            if regressor is None
            else fit_regressors(regressor, splits, bar.update)
        )
        *others, final = map(windows.forecaster, regressions, models)
        calibration, coverage = calibrate(
            others, logs, rows, folds, setting, confidence, covers, bar.update
        )
        violations = None
        if simulated and "cost" in logs.context:
            violations = fit_violations(
                logs, final.features, setting, run_folds, horizon, seed, bar.update
            )
    if logs.plant.linear is not None and black_box is None:
        widened = widened_by(logs.plant.linear, real).under(logs.plant.sharing)
        final = replace(
            final, plant=widened, held_model=final.held_model._replace(plant=widened.model)
        )
    surprise = fit_surprise(others, real, run_folds, real.context_columns(names))
    excerpts = LogWindows.of(logs, rows, horizon, final.features, setting)
    learnt = (final, calibration, surprise, excerpts, fit_usual(real, simulated))
    return Predictor(
        *learnt, names, confidence, covers, coverage, black_box, violations
    ).warmed_up()


def _held_out_scores(
    windows: Windows,
    logs: Logs,
    rows: Array,
    folds: Array,
    context: Array,
    seed: int,
    tick: Callable[[], object],
) -> list[Array]:
    """The log density of each fold's outcomes, at the last step, after a brief fit to the rest."""
    parts = [folds != fold for fold in np.unique(folds)]
    regressions = [windows.regress(part) for part in parts]
    loss = mixture_loss(*windows.shape[::-1])
    splits = list(map(windows.split, parts, regressions))
    networks, scores = train_folds(seed, splits, tick, loss, _BRIEF)[0], []
    for part, fitted in zip(parts, map(windows.forecaster, regressions, networks), strict=True):
        blocks = fitted.replay(logs, spread_out(rows[~part], 2000), context)
        scores.append(np.concatenate([outcome_log_density(*block)[:, -1] for block in blocks]))
    return scores


def _windows(logs: Logs, horizon: int, confidence: float) -> tuple[Array, Array]:
    """The rows that start a window, and each run's fold. Too little data is refused."""
    lengths = np.diff(logs.bounds) - 1
    if lengths.max() < horizon:
        raise ValueError(
            f"no trial is longer than {lengths.max()} steps, which is less than the horizon of "
            f"{horizon}; shorten the horizon"
        )
    separate, needed = (
        int((lengths // horizon).sum()),
        math.ceil(confidence / (1 - confidence) - 1e-9),
    )
    windows = np.maximum(lengths + 1 - horizon, 0)
    if separate < needed or windows.sum() < _FEWEST_WINDOWS:
        raise ValueError(
            f"too little data for a confidence of {confidence:g}: the logs hold {separate} windows "
            f"of {horizon} steps that do not overlap and {windows.sum()} that may, but it takes "
            f"{needed} and {_FEWEST_WINDOWS}. Add trials, or lower the confidence or the horizon"
        )
    group_of_run = np.unique(logs.groups, return_inverse=True)[1]
    sizes = np.bincount(group_of_run, windows)
    if np.count_nonzero(sizes) < 2:
        raise ValueError(
            "too little data: calibration holds out whole trials or groups, so it needs at least 2 "
            "that are longer than the horizon. Add some, cut a long recording into trials, or "
            "leave out a group column that has one value"
        )
    # Deal the groups out from the largest down, so that the folds are of about one size.
    group_folds = np.empty(len(sizes), np.int64)
    group_folds[np.argsort(-sizes, kind="stable")] = np.arange(len(sizes)) % _FOLDS
    return np.flatnonzero(logs.rows_after >= horizon), group_folds[group_of_run]
