"""Valid or nearly valid tables, of which no row may be lost."""

import datetime
import gzip
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hitl_gym as hg

NOTES = [
    '"',
    '"oops',
    'a 5" gap',
    'done"',
    '"a ""b""',
    '"fine"',
    '"two\nlines"',
    '"one\n\n1, 2"',
    "#1",
]


@given(
    st.dictionaries(st.integers(0, 59), st.sampled_from(NOTES), max_size=6),
    st.integers(0, 4),
    st.sampled_from([(",", "\n", "utf-8"), (";", "\r\n", "utf-16"), ("\t", "\n", "cp1252")]),
)
def test_no_note_swallows_a_row(tmp_path_factory, cart, drive, notes, place, style):
    (separator, ending, encoding), frame = style, drive(trials=1).drop(columns="trial").round(4)
    rows = [[*frame.columns], *frame.to_numpy().astype(str).tolist()]
    for index, row in enumerate(rows):
        row.insert(place, notes.get(index - 1, "") if index else "note")
    path = tmp_path_factory.mktemp("notes") / "logs.csv"
    path.write_text("".join(separator.join(row) + "\n" for row in rows), encoding, newline=ending)
    logs = hg.read_logs(path, cart(), encoding=encoding)
    assert np.array_equal(logs.to_frame()[frame.columns], frame)


def test_a_stray_quote_in_a_large_packed_file_or_in_a_number_loses_nothing(drive, plant, tmp_path):
    frame = drive(trials=1, steps=30_000).round(4)
    lines = frame.to_csv(index=False).splitlines()
    lines[7] = lines[7].replace(",", ',"', 1)
    (tmp_path / "logs.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))
    assert np.array_equal(hg.read_logs(tmp_path / "logs.csv.gz", plant).inputs[:, 0], frame.a)


@pytest.mark.parametrize("names", [["t"], ["gap", "a"], ["trial", "t", "gap", "v_own", "a"]])
def test_a_header_may_have_line_breaks(names, frame, reads_as, tmp_path):
    broken = frame.rename(columns={name: f"{name}\n(unit)" for name in names})
    broken.to_csv(tmp_path / "logs.csv", index=False)
    reads_as(tmp_path / "logs.csv")


def test_a_label_that_begins_like_a_comment_keeps_its_rows(frame, reads_as, tmp_path):
    labelled = frame.assign(trial=frame.trial.map({0: "#1", 1: "b", 2: "#3", 3: "d"}))
    labelled.to_csv(tmp_path / "logs.csv", index=False)
    reads_as(tmp_path / "logs.csv", labelled)


def test_a_workbooks_times_run_on_past_midnight(drive, reads_as, tmp_path):
    frame, book = drive(trials=1).round(4), openpyxl.Workbook()
    book.active.append(list(frame.columns))
    for index, (trial, t, *others) in enumerate(frame.to_numpy().tolist()):
        book.active.append([trial, (86_397 + t) / 86_400, *others])
        book.active.cell(index + 2, 2).number_format = "hh:mm:ss.000"
    book.save(tmp_path / "logs.xlsx")
    reads_as(tmp_path / "logs.xlsx", frame)


LABELS = {
    "UUID": lambda trial: trial.map(lambda k: uuid.UUID(int=2**127 + k)),
    "bins": lambda trial: pd.cut(trial, 4),
    "intervals": lambda trial: pd.cut(trial, 4).astype("interval"),
    "periods": lambda trial: trial.map(lambda k: pd.Period("2024-01") + k),
    "bytes": lambda trial: trial.map(lambda k: bytes([250 + k])),
    "tuples": lambda trial: trial.map(lambda k: ("ann", k)),
    "dates": lambda trial: trial.map(lambda k: datetime.date(2024, 1, 1 + k)),
    "durations": lambda trial: pd.to_timedelta(trial, "s"),
    "zoned": lambda trial: pd.to_datetime(trial, unit="D", utc=True),
    "half floats": lambda trial: trial.astype("float16"),
    "sparse": lambda trial: trial.astype("Sparse[int]"),
    "categories": lambda trial: trial.astype(str).astype("category"),
}


@pytest.mark.parametrize("label", LABELS.values(), ids=LABELS)
def test_anything_can_label_a_trial_or_stand_in_a_further_column(label, frame, plant):
    labels = label(frame.trial)
    logs = hg.read_logs(frame.assign(trial=labels, other=labels), plant)
    assert logs.bounds.tolist() == [0, 60, 120, 180, 240]
