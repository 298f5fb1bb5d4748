"""A command replaces only its own earlier output, and a folder takes one run at a time."""

import os
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from hitl_gym.support import files

SUFFIXES = [".png", ".JPG", ".pdf", ".svg", ".html", ".toml"]


def draw(path):
    if path.suffix in (".html", ".toml"):
        path.write_text("a = 1")
    else:
        Figure((1, 1), facecolor="red").savefig(path)


def write(path, kind="plot"):
    with files.replacing(path, kind) as scratch:
        draw(scratch)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_an_unedited_file_of_the_same_kind_is_replaced(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write(path)
    write(path)
    ours = path.read_bytes()
    with pytest.raises(ValueError, match="no report that this command wrote"):
        files.check_outputs((path, "report"))
    draw(path)
    for content in (path.read_bytes(), ours + b"\n", b"#" + ours, ours[:2] + b"?" + ours[3:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not overwritten"):
            write(path)
        assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


def test_a_seal_changes_nothing_that_a_reader_sees(tmp_path):
    for suffix in SUFFIXES:
        write(tmp_path / f"sealed{suffix}")
        draw(tmp_path / f"plain{suffix}")
    for suffix in (".png", ".JPG"):
        with Image.open(tmp_path / f"sealed{suffix}") as a, Image.open(a.filename) as checked:
            checked.verify()
            with Image.open(tmp_path / f"plain{suffix}") as b:
                assert np.array_equal(a, b)
    assert tomllib.loads((tmp_path / "sealed.toml").read_text()) == {"a": 1}
    assert ElementTree.parse(tmp_path / "sealed.svg").getroot().tag.endswith("svg")
    pdf = (tmp_path / "sealed.pdf").read_bytes()
    assert pdf[int(pdf.split()[-2]) :].startswith(b"xref")


def test_documents_and_archives_are_known_by_their_kind(tmp_path):
    files.save_document(tmp_path / "a", "human", 1, {})
    files.save_archive(tmp_path / "b", "predictor", 1, {}, {})
    np.savez(tmp_path / "c.npz", x=[1])
    (tmp_path / "d").write_text('{"my": "settings"}')
    (tmp_path / "empty").touch()
    ours = [("a", "human"), ("b", "predictor"), ("empty", "human"), ("new/e", "human")]
    files.check_outputs(*[(tmp_path / name, kind) for name, kind in ours], (None, "plot"))
    for name, kind in [("a", "predictor"), ("b", "human"), ("c.npz", "predictor"), ("d", "human")]:
        with pytest.raises(ValueError, match="not overwritten"):
            files.check_outputs((tmp_path / name, kind))


def test_an_output_that_could_not_be_written_or_is_in_use_is_refused(tmp_path):
    file, link = tmp_path / "a", tmp_path / "link"
    files.save_document(file, "human", 1, {})
    link.symlink_to(file)
    files.save_document(link, "human", 2, {})
    assert link.is_symlink() and '"version": 2' in file.read_text()
    with pytest.raises(ValueError, match="in use"):
        files.check_outputs((link, "human"), reading=[None, file])
    with pytest.raises(ValueError, match="in use"):
        files.check_outputs((tmp_path / "b", "human"), (tmp_path / "b", "plot"))
    os.mkfifo(tmp_path / "pipe")
    file.chmod(0o444)
    for name, cause in {
        "a": "read-only",
        "a/b/c": "a file",
        ".": "folder",
        "pipe": "pipe;",
    }.items():
        with pytest.raises(ValueError, match=cause):
            files.check_outputs((tmp_path / name, "human"))


def test_a_folder_is_held_until_its_run_is_killed(tmp_path):
    program = (
        "import sys; from hitl_gym.support.files import holding\n"
        "with holding(sys.argv[1]): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as run:
        run.stdout.readline()
        with pytest.raises(ValueError, match="another run"), files.holding(tmp_path):
            pass
        run.kill()
    with files.holding(tmp_path):  # noqa: SIM117
        with pytest.raises(ValueError, match="another run"), files.holding(tmp_path):
            pass
