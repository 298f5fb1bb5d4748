"""From a file to a human: reading beside pandas, and fitting beside scikit-learn."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from benchmarks.tasks import random_table
from benchmarks.timing import compare, worst_of
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import hitl_gym as hg
from hitl_gym.humans.fitted import fit as fitting

FEEDBACK = hg.Cues(state=True, lags=1)


def named(n, m, rows):
    return f"{n} states, {rows:,} rows"


def reading(path, size):
    """The peer parses the file and splits it into trials, and checks nothing."""
    plant, table = random_table(*size)
    table.to_csv(path, index=False)

    def peer():
        read = pd.read_csv(path)
        values = np.ascontiguousarray(read.drop(columns="trial"))
        return np.split(values, np.flatnonzero(np.diff(read["trial"])) + 1)

    ours = partial(hg.read_logs, path, plant)
    return compare(named(*size), ours, "`pandas.read_csv`", peer, 2, 3)


def plain_fit(table, components, iterations, restarts=1):
    model = GaussianMixture(components, max_iter=iterations, tol=0, n_init=restarts, random_state=0)
    return model.fit(table)


def one_fit(size, iterations, components=8):
    """Our whole `fit_human` and the peer's fit of its table: one start, and equal iterations."""
    plant, table = random_table(*size)
    logs = hg.read_logs(table, plant)
    rows = np.ascontiguousarray(FEEDBACK.table(logs, np.flatnonzero(logs.rows_before >= 1)))
    fixed = {"components": components, "restarts": 1, "iterations": iterations}
    ours = partial(hg.fit_human, logs, cues=FEEDBACK, **fixed)
    peer = partial(plain_fit, rows, components, iterations)
    return compare(named(*size), ours, "scikit-learn", peer, 2, 3 if len(logs) < 10**4 else 1)


def searching(size):
    """The peer repeats each run of EM that our search makes: its rows, size and iterations."""
    (plant, table), runs, fit_mixture = random_table(*size), [], fitting.fit_mixture

    def noting(rows, start, **options):
        fit = fit_mixture(rows, start, **options)
        runs.append((rows.copy(), len(fit.mixture), fit.iterations, options.get("restarts", 1)))
        return fit

    ours = partial(hg.fit_human, table, plant)
    with mock.patch.object(fitting, "fit_mixture", noting):
        ours()
    peer = "scikit-learn, the same runs of EM"
    return compare(named(*size), ours, peer, lambda: [plain_fit(*run) for run in runs], 2, 1)


def rows():
    warnings.simplefilter("ignore", ConvergenceWarning)
    with tempfile.TemporaryDirectory() as folder:
        sizes = ((2, 1, 10**4), (12, 4, 10**5), (6, 2, 10**6))
        yield worst_of("`read_logs` on CSV", (reading(Path(folder, "logs.csv"), s) for s in sizes))
    cases = (((2, 1, 10**3), 50), ((6, 2, 10**4), 50), ((12, 4, 10**4), 50), ((2, 1, 10**6), 4))
    yield worst_of("`fit_human` with 8 components", (one_fit(*case) for case in cases))
    sizes = ((2, 1, 10**3), (12, 4, 10**3), (6, 2, 10**4), (12, 4, 10**5))
    yield worst_of("`fit_human` with its search for a model", map(searching, sizes))
