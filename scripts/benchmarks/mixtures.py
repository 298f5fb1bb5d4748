"""Fitting a human, beside scikit-learn's plain fit of a Gaussian mixture."""

import contextlib
import io
import tempfile
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from benchmarks.logs import named, random_logs
from benchmarks.timing import compare, growth, worst_of
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import hitl_gym as hg
from hitl_gym.cli.main import main
from hitl_gym.humans.fitted import fit as fitting

PLAIN, SAME_RUNS = "scikit-learn's plain fit", "scikit-learn, the same runs of EM"
FEEDBACK = hg.Cues(state=True, lags=1)


def plain_fit(table, components, iterations, restarts=1):
    model = GaussianMixture(components, max_iter=iterations, tol=0, n_init=restarts, random_state=0)
    return model.fit(table)


def one_fit(work, logs, iterations, components, target=2, **options):
    """Our whole `fit_human` and the peer's fit of its table: one start, and equal iterations."""
    cues = options.get("cues", hg.Cues())
    table = np.ascontiguousarray(cues.table(logs, np.flatnonzero(logs.rows_before >= cues.lags)))
    fixed = {"components": components, "restarts": 1, "iterations": iterations}
    ours = partial(hg.fit_human, logs, **fixed, **options)
    peer = partial(plain_fit, table, components, iterations)
    return compare(work, ours, PLAIN, peer, target, 3 if len(logs) < 10**4 else 1)


def over_time(method, target, *sizes):
    for trials, iterations, gain in sizes:
        logs = hg.paper_logs(trials, clip=method == "censored", gain=gain)
        work = f"{len(logs):,} rows, gain {gain}"
        yield one_fit(work, logs, iterations, 4, target, method=method)


def with_feedback(*sizes):
    for *size, iterations in sizes:
        plant, frame = random_logs(*size)
        yield one_fit(named(*size), hg.read_logs(frame, plant), iterations, 8, cues=FEEDBACK)


def searching(work, ours, read=lambda: None):
    """The peer repeats each run of EM that our search makes: its rows, size and iterations."""
    runs, fit_mixture = [], fitting.fit_mixture

    def noting(table, start, **options):
        fit = fit_mixture(table, start, **options)
        runs.append((table.copy(), len(fit.mixture), fit.iterations, options.get("restarts", 1)))
        return fit

    with mock.patch.object(fitting, "fit_mixture", noting):
        ours()
    return compare(work, ours, SAME_RUNS, lambda: [read(), *(plain_fit(*r) for r in runs)], 2, 1)


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(list(map(str, words))) == 0


def as_called(folder):
    for size in ((2, 1, 10**3), (12, 4, 10**3), (6, 2, 10**4), (12, 4, 10**5)):
        plant, frame = random_logs(*size)
        yield searching(named(*size), partial(hg.fit_human, frame, plant))
    plant, frame = random_logs(4, 2, 10**4)
    logs, toml, out = (folder / name for name in ("logs.csv", "plant.toml", "human.json"))
    frame.to_csv(logs, index=False)
    plant.to_toml(toml)
    ours = partial(command, "fit", logs, "--plant", toml, "--out", out)
    yield searching("`hitl-gym fit`, 10,000 rows", ours, partial(pd.read_csv, logs))


def rows():
    warnings.simplefilter("ignore", ConvergenceWarning)
    usual, saturated, long = (80, 50, 1.0), (80, 50, 1.5), (10_000, 5, 1.0)
    yield worst_of("constrained fit, 8,000 rows", over_time("paper", 3, usual, saturated))
    yield worst_of("constrained fit, 10⁶ rows", over_time("paper", 5, long))
    yield worst_of("censored fit over time", over_time("censored", 2, usual, saturated, long))
    small = with_feedback((2, 1, 10**3, 50), (12, 4, 10**3, 50))
    yield worst_of("censored fit with feedback, 10³ rows", small)
    sizes = (2, 1, 10**4, 50), (6, 2, 10**4, 50), (12, 4, 10**4, 50), (12, 4, 10**5, 10)
    large = with_feedback(*sizes, (2, 1, 10**6, 4))
    yield worst_of("censored fit with feedback, 10⁴ to 10⁶ rows", large)
    with tempfile.TemporaryDirectory() as folder:
        yield worst_of("`fit_human` with its model search", as_called(Path(folder)))
    logs = (hg.read_logs(*random_logs(2, 1, rows)[::-1]) for rows in (10**6, 10**7))
    fits = (partial(hg.fit_human, each, cues=FEEDBACK, components=4) for each in logs)
    yield from growth("`fit_human`, 10⁷ rows", *fits, 1)
