import numpy as np
import pandas as pd
import pytest

import hitl_gym as hg


def european(text):
    return text.replace(",", ";").replace(".", ",")


def below_header(line):
    return lambda text: text.replace("\n", f"\n{line}\n", 1)


SAVED = {
    "clean": str,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " "),
    "aligned": lambda text: "\n".join(
        "".join(f"{cell:>12}" for cell in line.split(",")) for line in text.splitlines()
    ),
    "numpy header": lambda text: "# " + text.replace(",", " "),
    "joined files": lambda text: text.replace("\n2,0.0,", f"\n{text.split()[0]}\n2,0.0,"),
    "time": lambda text: text.replace(",t,", ",Time [s],"),
    "padded": lambda text: text.replace(",", ", "),
    "decimal comma": european,
    "thousands points": lambda text: european(text).replace(";12", ";1.2").replace(";11", ";1.1"),
    "typographic minus": lambda text: text.replace("-", "−"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows lines": lambda text: text.replace("\n", "\r\n"),
    "capitals": str.upper,
    "words and units": lambda text: text.replace("gap,v_own", "Gap (m),V Own [m/s]"),
    "title": lambda text: "Track day, run 3\n\nexported: 5 March\n" + text,
    "units row": below_header(",s,m,m/s,m/s2"),
    "blank rows": lambda text: text.replace("\n1,0.0", "\n\n  \n,,,,\n1,0.0") + ",,,,\n\n",
    "trailing separator": lambda text: text.replace("\n", ",\n").replace("a,\n", "a\n"),
    "comment": lambda text: text.replace("\n1,0.0", "\n# second try\n1,0.0"),
    "total": lambda text: text + "Total,708,1,2,3\n",
}


@pytest.mark.parametrize("change", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(change, frame, reads_as, tmp_path):
    (tmp_path / "logs.csv").write_bytes(change(frame.to_csv(index=False)).encode())
    reads_as(tmp_path / "logs.csv")


@pytest.mark.parametrize("name", ["logs.XLSX", "logs.parquet", "logs.csv.gz"])
def test_every_format_gives_the_same_logs(name, frame, reads_as, tmp_path):
    path = tmp_path / name.lower()
    getattr(frame, {".xlsx": "to_excel", ".gz": "to_csv"}.get(path.suffix, "to_parquet"))(path)
    reads_as(path.rename(tmp_path / name))


def test_a_workbook_is_searched_for_the_table(frame, plant, reads_as, tmp_path):
    typed = frame.astype(object)
    typed.loc[::2, "a"] = [str(a).replace(".", ",") for a in frame.a[::2]]
    with pd.ExcelWriter(tmp_path / "logs.xlsx") as book:
        pd.DataFrame({"notes": ["dry road"]}).to_excel(book, sheet_name="about")
        typed.to_excel(book, sheet_name="raw", index=False, startrow=3, startcol=1)
    reads_as(tmp_path / "logs.xlsx")
    with pd.ExcelWriter(tmp_path / "logs.xlsx", mode="a") as book:
        frame[:60].to_excel(book, sheet_name="cut", index=False)
    with pytest.raises(ValueError, match=r"sheets \['raw', 'cut'\]"):
        hg.read_logs(tmp_path / "logs.xlsx", plant)
    reads_as(tmp_path / "logs.xlsx", frame[:60], sheet="cut")


def test_a_folder_has_one_file_a_trial_in_natural_order(frame, reads_as, tmp_path):
    frame = frame.assign(trial=frame.trial.map({0: "run1", 1: "run2", 2: "run10", 3: "run11"}))
    for name, rows in frame.groupby("trial"):
        rows.drop(columns="trial").to_csv(tmp_path / f"{name}.csv", index=False)
    for name in ("README.txt", "._run1.csv", "~$run1.xlsx"):
        (tmp_path / name).write_text("not logs")
    reads_as(tmp_path, frame)


def test_a_list_has_one_file_or_frame_a_trial(frame, plant, reads_as, tmp_path):
    parts = [rows.drop(columns="trial") for _, rows in frame.groupby("trial")]
    paths = [tmp_path / f"{trial}.csv" for trial in range(4)]
    for part, path in zip(parts, paths, strict=True):
        part.to_csv(path, index=False)
    for source in (parts, paths, (*parts[:2], *paths[2:])):
        reads_as(source)
    with pytest.raises(ValueError, match="listed 2 times"):
        hg.read_logs([paths[0], str(paths[0])], plant)
    for source in ([], [1.0]):
        with pytest.raises(ValueError, match="a list of those"):
            hg.read_logs(source, plant)


def test_a_row_that_is_cut_short_can_be_dropped(frame, plant, reads_as, tmp_path):
    (tmp_path / "logs.csv").write_text(frame.to_csv(index=False) + "3,6.0,12")
    with pytest.raises(ValueError, match=r"row 242.*drop_missing"):
        hg.read_logs(tmp_path / "logs.csv", plant)
    reads_as(tmp_path / "logs.csv", drop_missing=True)


def test_two_spaces_around_an_empty_cell_are_no_padding(frame, reads_as, tmp_path):
    frame.assign(note=None)[["note", *frame]].to_csv(tmp_path / "logs.csv", sep=" ", index=False)
    reads_as(tmp_path / "logs.csv")


@pytest.mark.parametrize(
    ("separator", "mark"), [(",", ""), (";", "\ufeff"), (",", "#"), (" ", "# ")]
)
@pytest.mark.parametrize(
    "order", ["trial t v_own gap a", "a gap t v_own trial", "t trial gap v_own note a"]
)
def test_joined_files_are_each_read_by_their_own_header(
    separator, mark, order, frame, reads_as, tmp_path
):
    parts = frame[:90], frame[:0], frame[90:].assign(note="fine")[order.split()]
    text = "".join(mark + part.to_csv(index=False, sep=separator) for part in parts)
    (tmp_path / "logs.csv").write_text(text, "utf-8")
    reads_as(tmp_path / "logs.csv")


def test_joined_files_may_have_a_line_break_in_their_header(frame, reads_as, tmp_path):
    named = frame.rename(columns={"gap": "gap\n(m)"})
    text = "".join(part.to_csv(index=False) for part in (named[:90], named[90:]))
    (tmp_path / "logs.csv").write_text(text)
    reads_as(tmp_path / "logs.csv")


def test_a_joined_file_that_lacks_a_column_is_named(frame, plant, tmp_path):
    parts = frame[:90], frame[90:].rename(columns={"gap": "range"})
    (tmp_path / "logs.csv").write_text("".join(part.to_csv(index=False) for part in parts))
    with pytest.raises(ValueError, match="from row 92 has no column 'gap'"):
        hg.read_logs(tmp_path / "logs.csv", plant)


def test_rows_keep_their_numbers_below_a_repeated_header(plant, tmp_path):
    header = "t,gap,v_own,a\n"
    (tmp_path / "logs.csv").write_text(f"{header}0,1,0,0\n# next\n{header}0.1,oops,0,0\n")
    with pytest.raises(ValueError, match="row 5: 'gap' is 'oops'"):
        hg.read_logs(tmp_path / "logs.csv", plant)


def test_a_label_that_recurs_in_another_file_or_group_is_another_trial(frame, plant, tmp_path):
    for name in "ab":
        frame[:120].to_csv(tmp_path / f"{name}.csv")
    assert hg.read_logs(tmp_path, plant).trials.tolist() == ["a/0", "a/1", "b/0", "b/1"]
    logs = hg.read_logs(frame.assign(group=frame.trial // 2, trial=frame.trial % 2), plant)
    assert logs.trials.tolist() == ["0/0", "0/1", "1/0", "1/1"]
    assert logs.groups.tolist() == [0, 0, 1, 1]


def test_labels_that_are_one_number_stay_apart(frame, plant, tmp_path):
    labels = ["1.1", "1.10", "NA", "two\nlines"][::-1]
    frame.assign(trial=np.repeat(labels, 60)).to_csv(tmp_path / "logs.csv", index=False)
    logs = hg.read_logs(tmp_path / "logs.csv", plant)
    assert logs.trials.tolist() == labels
    assert len(logs) == len(frame)


def test_a_comma_that_may_mark_thousands_is_not_guessed(plant, tmp_path):
    (tmp_path / "logs.csv").write_text("t;gap;v_own;a\n0;1,250;0;0\n100;1,250;0;0\n")
    with pytest.raises(ValueError, match=r"row 2: 'gap' is '1,250'.*decimal="):
        hg.read_logs(tmp_path / "logs.csv", plant, time_unit="ms")
    for mark, gap in ((",", 1.25), (".", 1250)):
        logs = hg.read_logs(tmp_path / "logs.csv", plant, time_unit="ms", decimal=mark)
        assert logs.states[0, 0] == gap


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(encoding, drive, plant, tmp_path):
    frame = drive(steps=400)
    frame["trial"] = frame.trial.astype(str).replace("3", "Zoë")
    frame.to_csv(tmp_path / "logs.csv", encoding=encoding)
    with pytest.raises(ValueError, match=r"not utf-8 text.*encoding="):
        hg.read_logs(tmp_path / "logs.csv", plant)
    assert hg.read_logs(tmp_path / "logs.csv", plant, encoding=encoding).trials[-1] == "Zoë"


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("0,0.2,#DIV/0!,0,0", "row 7: 'gap' is '#DIV/0!'"),
        ("0,0.2,1,,0", "row 7: 'v_own' is empty or NaN"),
        ("0,0.2,1,0,inf", "row 7: 'a' is infinite"),
        ("0,0.2,1,0,3.4028235e38", "row 7: 'a' is infinite or huge"),
        (",0.2,1,0,0", "row 7: 'trial' is empty"),
        ("0,0.2,1", "row 7: .* has 3 cells, not 5"),
        ("0,0.05,1,0,0", "row 7: time 't' runs backwards"),
        ("0,0.1,2,0,0", "row 7: time 't' repeats"),
    ],
)
def test_a_bad_row_is_named_as_a_spreadsheet_numbers_it(last, message, plant, tmp_path):
    text = f"title\ntrial,t,gap,v_own,a\n0,0,1,0,0\n\n# note\n0,0.1,1,0,0\n{last}\n"
    (tmp_path / "logs.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        hg.read_logs(tmp_path / "logs.csv", plant)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "t,gap,v_own,a\n", "no rows"),
        (
            "a.csv",
            "t;spacing;v_own;a\n0;1;0;0\n",
            "no column 'gap'; its columns are 't', 'spacing'",
        ),
        ("a.csv", "t,gap,gap,v_own,a\n0,1,2,0,0\n", r"column 2\) and 'gap' \(column 3"),
        ("a.xlsx", "t,gap", "damaged"),
        ("a.parquet", "t,gap", "damaged"),
        ("a.xls", "", "save it as .xlsx"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message, plant, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        hg.read_logs(tmp_path / name, plant)


def test_a_wrong_path_is_refused(plant, tmp_path):
    with pytest.raises(ValueError, match="holds no CSV"):
        hg.read_logs(tmp_path, plant)
    with pytest.raises(ValueError, match="no logs file"):
        hg.read_logs(tmp_path / "absent.csv", plant)


def test_too_many_columns_or_cells_are_refused(frame, plant, tmp_path, monkeypatch):
    wide = frame[:3].join(pd.DataFrame(np.zeros((3, 10_000))))
    with pytest.raises(ValueError, match=r"number of columns .* past the limit"):
        hg.read_logs(wide, plant)
    monkeypatch.setattr("hitl_gym.logs.formats.numbers.MAX_LOG_NUMBERS", 900)
    frame.to_parquet(tmp_path / "logs.parquet")
    for source in (frame, tmp_path / "logs.parquet", [frame[:120], frame[120:]]):
        with pytest.raises(ValueError, match=r"rows × columns .* past the limit"):
            hg.read_logs(source, plant)


def test_too_many_rows_are_refused_before_they_are_read(plant, tmp_path, monkeypatch):
    monkeypatch.setattr("hitl_gym.logs.formats.numbers.MAX_ROWS", 100)
    (tmp_path / "logs.csv").write_text("t,gap,v_own,a\n" + "0,1,0,0\n" * 1000 + "ragged")
    with pytest.raises(ValueError, match="past the limit"):
        hg.read_logs(tmp_path / "logs.csv", plant)


@pytest.fixture
def people(frame, tmp_path):
    """Two folders of two trials, and the frame that they stand for."""
    for trial, rows in frame.groupby("trial"):
        (folder := tmp_path / f"p{trial // 2}").mkdir(exist_ok=True)
        rows.drop(columns="trial").to_csv(folder / f"run{trial % 2}.csv", index=False)
    (tmp_path / "plots").mkdir()
    (tmp_path / "README.txt").write_text("not logs")
    frame = frame.copy()
    frame.insert(1, "group", [f"p{trial // 2}" for trial in frame.trial])
    return frame.assign(trial=[f"p{trial // 2}/run{trial % 2}" for trial in frame.trial])


def test_each_of_several_folders_is_a_group(people, plant, reads_as, tmp_path):
    reads_as(tmp_path, people)
    reads_as([tmp_path / "p0", tmp_path / "p1"], people)
    assert hg.read_logs([tmp_path / "p0"], plant).groups.tolist() == ["run0", "run1"]
    with pytest.raises(ValueError, match="a folder among files"):
        hg.read_logs([tmp_path / "p0", tmp_path / "p1" / "run0.csv"], plant)


def test_a_column_of_groups_comes_before_the_folders(people, plant, tmp_path):
    for path in tmp_path.glob("p?/*.csv"):
        pd.read_csv(path).assign(group=path.stem).to_csv(path, index=False)
    assert hg.read_logs(tmp_path, plant).groups.tolist() == ["run0", "run1"] * 2


def test_a_folder_with_logs_of_its_own_leaves_out_those_below(people, frame, reads_as, tmp_path):
    frame.to_csv(tmp_path / "all.csv", index=False)
    reads_as(tmp_path)


@pytest.mark.parametrize("name", ["logs.zip", "logs.json", "logs.mat"])
def test_another_kind_of_file_is_not_blamed_on_its_encoding(name, plant, tmp_path):
    (tmp_path / name).write_bytes(b"\xad\xff")
    with pytest.raises(ValueError, match="kind of file that is not read"):
        hg.read_logs(tmp_path / name, plant)


def test_context_is_found_without_its_unit(frame, plant):
    others = {"Load [kg]": frame.t, "Wind (m/s)": frame.a, "Wind (deg)": frame.gap}
    logs = hg.read_logs(frame.assign(**others), plant)
    assert np.array_equal(logs.context_columns(["load", "wind (m/s)"]), frame[["t", "a"]])
    with pytest.raises(ValueError, match="name one in full"):
        logs.context_columns(["wind"])


def test_trial_labels_that_people_share_point_to_the_group(frame, plant):
    with pytest.raises(ValueError, match="group=NAME"):
        hg.read_logs(frame.assign(person=frame.trial // 2, trial=frame.trial % 2), plant)
