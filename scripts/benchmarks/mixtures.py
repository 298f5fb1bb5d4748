"""Fitting and regression of mixtures, beside scikit-learn and gmr."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
from benchmarks.timing import compare
from gmr import GMM
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import hitl_gym as hg
from hitl_gym.mixtures.regression import condition_on


def fits(trials, iterations, method, components, gain=1.0):
    """Our whole `fit_human` and the peer's plain fit: one start each, and equal iterations."""
    logs = hg.paper_logs(trials, clip=method == "censored", gain=gain)
    ours = partial(
        hg.fit_human, logs, method=method, components=components, restarts=1, iterations=iterations
    )
    peer = GaussianMixture(components, max_iter=iterations, tol=0, random_state=0)
    return ours, partial(peer.fit, np.column_stack([logs.t, logs.inputs]))


def rows():
    warnings.simplefilter("ignore", ConvergenceWarning)
    for work, target, arguments in (
        ("constrained fit, 8,000 rows", 3, (80, 50, "paper", 4)),
        ("constrained fit, 1M rows", 5, (10_000, 10, "paper", 4)),
        ("censored fit, 8,000 rows", 2, (80, 50, "censored", 8)),
        ("censored fit, 8,000 rows, heavy saturation", 2, (80, 50, "censored", 8, 1.5)),
        ("censored fit, 1M rows", 2, (10_000, 10, "censored", 4)),
    ):
        ours, peer = fits(*arguments)
        rounds = 1 if arguments[0] > 1_000 else 5
        yield compare(work, ours, "scikit-learn's plain fit", peer, target, rounds=rounds)

    human = hg.fit_human(hg.paper_logs(clip=False), method="paper", components=4)
    mixture = human.mixture
    model = GMM(4, mixture.weights, mixture.means, mixture.covariances)
    peer = partial(model.condition, np.array([0]), np.array([4.3]))
    ours = partial(condition_on, mixture, [0], [4.3])
    yield compare("one mixture regression, `condition_on`", ours, "gmr", peer, 20)
    ours = partial(human.predict, np.zeros(2), 4.3, np.zeros((4, 2)))
    yield compare("one mixture regression, `human.predict`", ours, "gmr", peer, 20)


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


if __name__ == "__main__":
    for row in rows():
        print(f"{row.work}: {row.ours:.3g} s, {row.ratio:.1f}x {row.peer}")
    for trials in (80, 10_000):
        ours, peer = map(peak_megabytes, fits(trials, 2, "paper", 4))
        print(f"peak memory at {100 * trials:,} rows: {ours:.1f} MB, scikit-learn's {peer:.1f} MB")
