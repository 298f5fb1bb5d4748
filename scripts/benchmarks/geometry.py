"""The barrier transform against its formula in numpy, and a zonotope against linear programs."""

import numpy as np
from benchmarks.timing import compare, worst_of
from scipy.optimize import linprog

import hitl_gym as hg
from hitl_gym.geometry.zonotope import Zonotope


def transform(n, count):
    low, high = -np.ones(n), np.full(n, 2.0)
    barrier, x = hg.Barrier(hg.Box(low, high)), np.random.default_rng(0).random((count, n))

    def formula():
        assert ((low < x) & (x < high)).all()
        return np.log(high * (low - x) / (low * (high - x)))

    work = f"{count:,} points of {n} states"
    return compare(work, lambda: barrier.transform(x), "its formula in numpy", formula, None, 3)


def membership(n, count):
    rng = np.random.default_rng(0)
    generators = rng.normal(size=(n, count))
    points = rng.normal(size=(50, n)) * count / 1.5 / np.sqrt(n)
    return compare(
        f"{n} states, {count} generators",
        lambda: Zonotope(np.zeros(n), generators).contains(points),
        "`linprog`",
        lambda: [linprog(np.zeros(count), A_eq=generators, b_eq=p, bounds=(-1, 1)) for p in points],
        2,
        rounds=3,
    )


def rows():
    sizes = ((2, 1), (2, 100_000), (12, 100_000))
    yield worst_of("`Barrier.transform`", (transform(*size) for size in sizes))
    sizes = ((2, 20), (3, 100), (6, 40), (12, 400))
    yield worst_of("50 points against a new worst-case set", (membership(*size) for size in sizes))
