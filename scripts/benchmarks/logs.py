"""Reading logs and identifying a plant, beside what a user would write, which checks nothing."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from benchmarks.timing import compare, growth, worst_of

import hitl_gym as hg

SIZES = ((2, 1, 10**3), (12, 4, 10**3), (2, 1, 10**5), (6, 2, 10**5), (12, 4, 10**5))


def random_logs(n, m, rows, steps=200):
    """A random stable plant, and a table of a person with feedback and memory, who saturates."""
    rng = np.random.default_rng(n)
    A, B = 0.97 * np.linalg.qr(rng.normal(size=(n, n)))[0], 0.1 * rng.normal(size=(n, m))
    states, inputs = np.empty((2, steps, rows // steps, n))
    x, wish = rng.normal(size=states.shape[1:]), 0.0
    for k in range(steps):
        wish = 0.8 * wish - 0.5 * x @ A.T @ B + 0.3 * rng.normal(size=(len(x), m))
        states[k], inputs[k, :, :m] = x, wish.clip(-1, 1)
        x = x @ A.T + inputs[k, :, :m] @ B.T + 1e-3 * rng.normal(size=x.shape)
    plant = hg.LinearPlant(A, B, human_limits=(-1, 1))
    trial, step = np.divmod(np.arange(rows), steps)
    columns = zip(plant.states + plant.inputs, [*states.T, *inputs.T[:m]], strict=True)
    table = {"trial": trial, "t": step / 10} | {name: c.ravel().round(5) for name, c in columns}
    return plant, pd.DataFrame(table)


def named(n, m, rows):
    return f"{n} states, {rows:,} rows"


def as_trials(frame):
    """The rows of each trial, by the quickest way in pandas and numpy."""
    values = np.ascontiguousarray(frame.drop(columns="trial"))
    return np.split(values, np.flatnonzero(np.diff(frame["trial"])) + 1)


def reading(work, source, plant, read=pd.read_csv, rounds=3):
    files = sorted(source.iterdir()) if source.is_dir() else [source]

    def peer():
        return as_trials(pd.concat(map(read, files)))

    ours = partial(hg.read_logs, source, plant)
    return compare(work, ours, f"`pandas.{read.__name__}`", peer, 2, rounds)


def csv_files(path, sizes):
    for size in sizes:
        plant, frame = random_logs(*size)
        pyarrow.csv.write_csv(pa.table(frame), path)
        yield reading(named(*size), path, plant, rounds=3 if len(frame) < 10**6 else 1)


def parquet_files(path):
    for size in SIZES:
        plant, frame = random_logs(*size)
        frame.to_parquet(path)
        yield reading(named(*size), path, plant, pd.read_parquet)


def many_trials(folder):
    plant, frame = random_logs(3, 2, 10**6, steps=5)
    pyarrow.csv.write_csv(pa.table(frame), folder / "short.csv")
    yield reading("200,000 trials of 5 rows", folder / "short.csv", plant)
    plant, frame = random_logs(3, 2, 50_000, steps=50)
    (folder / "trials").mkdir()
    for trial, rows in frame.groupby("trial"):
        rows.to_csv(folder / "trials" / f"{trial}.csv", index=False)
    yield reading("a folder of 1,000 files", folder / "trials", plant)


def least_squares(frame, plant):
    """The gains, and the limits of what they leave unexplained."""
    values = frame[plant.states + plant.inputs].to_numpy()
    same = np.diff(frame["trial"]) == 0
    before, after = values[:-1][same], values[1:, : plant.n_states][same]
    gains = np.linalg.lstsq(before, after)[0]
    residuals = after - before @ gains
    return gains, residuals.min(axis=0), residuals.max(axis=0)


def data_frames(identify):
    for size in (*SIZES, (6, 2, 10**6)):
        plant, frame = random_logs(*size)
        if identify:
            ours = partial(hg.identify_plant, frame, plant.states, plant.inputs, plant.dt)
            peer = partial(least_squares, frame, plant)
            yield compare(named(*size), ours, "`numpy.linalg.lstsq`", peer, 2, 3)
        else:
            ours, peer = partial(hg.read_logs, frame, plant), partial(as_trials, frame)
            yield compare(named(*size), ours, "splitting it in numpy", peer, None, 3)


def rows():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = folder / "logs.csv"
        yield worst_of("`read_logs`, CSV of 10³ rows", csv_files(path, SIZES[:2]))
        large = (*SIZES[2:], (3, 2, 10**7))
        yield worst_of("`read_logs`, CSV of 10⁵ to 10⁷ rows", csv_files(path, large))
        yield worst_of("`read_logs`, CSV of many trials", many_trials(folder))
        yield worst_of("`read_logs`, Parquet", parquet_files(folder / "logs.parquet"))
    yield worst_of("`read_logs`, data frame", data_frames(identify=False))
    yield worst_of("`identify_plant`, data frame", data_frames(identify=True))
    (plant, usual), (_, tenfold) = random_logs(6, 2, 10**5), random_logs(6, 2, 10**6)
    calls = (partial(hg.read_logs, frame, plant) for frame in (usual, tenfold))
    yield from growth("`read_logs`, 10⁶ rows", *calls)
