import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.support import files


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    target = tmp_path / "model.json"
    target.write_text("old")
    with pytest.raises(RuntimeError), files.replacing(target) as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_an_archive_round_trips_under_any_name(tmp_path):
    files.save_archive(tmp_path / "a", "thing", 1, {"k": np.float32(2)}, {"x": np.arange(3)})
    with files.open_archive(tmp_path / "a", "thing", 1) as (content, arrays):
        assert content["k"] == 2
        assert arrays["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("save", "open_"),
    [
        (lambda *a: files.save_document(*a, {"k": 1}), files.open_document),
        (lambda *a: files.save_archive(*a, {"k": 1}, {"x": np.ones(9)}), files.open_archive),
    ],
)
def test_each_kind_of_wrong_file_is_named(tmp_path, save, open_):
    path = tmp_path / "file"

    def refused(message, kind="thing", version=2):
        with pytest.raises(ValueError, match=message), open_(path, kind, version):
            pass

    refused("there is no thing file")
    save(path, "thing", 2)
    refused("newer", version=1)
    refused("not a hitl-gym human", kind="human")
    whole = path.read_bytes()
    for size in (0, 1, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        refused("damaged")


def test_a_document_and_an_archive_are_told_apart_by_their_kind(tmp_path):
    files.save_document(tmp_path / "a", "human", 1, {})
    files.save_archive(tmp_path / "b", "predictor", 1, {}, {})
    np.savez(tmp_path / "c.npz", x=[1])
    with pytest.raises(ValueError, match="is a hitl-gym human file, not"):
        hg.load_predictor(tmp_path / "a")
    with pytest.raises(ValueError, match="is a hitl-gym predictor file, not"):
        hg.load_human(tmp_path / "b")
    with pytest.raises(ValueError, match="it lacks 'header'"):
        hg.load_predictor(tmp_path / "c.npz")


def test_an_archive_holding_a_pickle_is_not_loaded(tmp_path):
    header = '{"format": "hitl-gym thing", "version": 1}'
    np.savez(tmp_path / "a.npz", header=header, x=np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="damaged"):  # noqa: SIM117
        with files.open_archive(tmp_path / "a.npz", "thing", 1):
            pass
