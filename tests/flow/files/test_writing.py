import json

import pytest

from nnef_fpga.flow.files import RECORD, add_file, write_file, write_files
from nnef_fpga.quant.errors import InputError

FIRST = {"rtl/a.v": "a", "rtl/old/b.v": "b", "run.tcl": "t", "book.ipynb": "n"}
SECOND = {"rtl/a.v": "A", "rtl/c.v": "c", "run.tcl": "t", "book.ipynb": "N"}


def tree(root, *, record=False):
    files = (path for path in root.rglob("*") if path.is_file() and (record or path.name != RECORD))
    return {path.relative_to(root).as_posix(): path.read_text() for path in files}


@pytest.fixture
def root(tmp_path):
    write_files(tmp_path / "my build", FIRST, design="1")
    return tmp_path / "my build"


def test_our_files_are_replaced_also_after_a_move(root):
    moved = root.rename(root.with_name("elsewhere"))
    assert write_files(moved, SECOND) == ()
    assert tree(moved) == SECOND
    assert not (moved / "rtl/old").exists()


def test_added_files_stay(root):
    added = {"notes.txt": "mine", "rtl/old/mine.v": "mine"}
    for name, text in added.items():
        (root / name).write_text(text)
    write_files(root, SECOND)
    assert tree(root) == SECOND | added


@pytest.mark.parametrize("name", ["rtl/a.v", "rtl/old/b.v", "rtl/c.v"])
def test_a_file_that_would_pass_for_ours_is_set_aside(root, name):
    (root / name).write_text("mine")
    (note,) = write_files(root, SECOND)
    assert f"kept/{name}" in note
    assert tree(root) == SECOND | {f"kept/{name}": "mine"}


def test_files_set_aside_never_replace_each_other(root):
    for text in ("one", "two"):
        (root / "rtl/a.v").write_text(text)
        write_files(root, FIRST)
    assert tree(root / "kept") == {"rtl/a.v": "one", "rtl/a.2.v": "two"}


def test_edits_stay_in_a_notebook_and_in_an_editable_file_until_ours_changes(root):
    for name in ("book.ipynb", "run.tcl"):
        (root / name).write_text("mine")
    for _ in range(2):
        write_files(root, SECOND, editable=["run.tcl"])
        assert tree(root) == SECOND | {"book.ipynb": "mine", "run.tcl": "mine"}
    write_files(root, SECOND | {"run.tcl": "T"}, editable=["run.tcl"])
    assert tree(root) == SECOND | {"book.ipynb": "mine", "run.tcl": "T", "kept/run.tcl": "mine"}


def test_tied_files_last_as_long_as_the_design(root):
    tied = ["top.bit", "figures.json"]
    (root / "top.bit").write_text("bits")
    add_file(root, "figures.json", "{}")
    write_files(root, FIRST, design="1", tied=tied)
    assert tree(root) == FIRST | {"top.bit": "bits", "figures.json": "{}"}
    write_files(root, FIRST, design="2", tied=tied)
    assert tree(root) == FIRST | {"kept/top.bit": "bits"}


def test_an_equal_file_of_the_users_is_never_deleted(tmp_path):
    (tmp_path / "a").write_text("same")
    write_files(tmp_path, {"a": "same"})
    write_files(tmp_path, {})
    assert tree(tmp_path) == {"a": "same"}


def test_nothing_outside_the_folder_is_touched(root):
    outside = root.parent / "outside"
    outside.write_text("a")
    record = json.loads((root / RECORD).read_text())
    record["files"]["../outside"] = record["files"]["rtl/a.v"]
    (root / RECORD).write_text(json.dumps(record))
    write_files(root, SECOND)
    with pytest.raises(InputError, match="outside this folder"):
        write_files(root, {"../outside": "b"})
    assert outside.read_text() == "a"


def test_a_place_that_cannot_be_written_is_named(root):
    with pytest.raises(InputError, match="this is a file"):
        write_files(root / "run.tcl", FIRST)
    with pytest.raises(InputError, match="cannot write there"):
        write_file(root / "rtl", "x")


def test_an_edit_that_the_new_output_repeats_stays_the_users(root):
    (root / "rtl/a.v").write_text(SECOND["rtl/a.v"])
    assert write_files(root, SECOND) == ()
    write_files(root, FIRST)
    assert tree(root) == FIRST | {"kept/rtl/a.v": SECOND["rtl/a.v"]}


def test_an_edit_is_kept_when_one_file_is_written_again(root):
    add_file(root, "report.html", "first")
    assert add_file(root, "report.html", "second") == ()
    (root / "report.html").write_text("mine")
    (note,) = add_file(root, "report.html", "third")
    assert "kept/report.html" in note
    assert tree(root) == FIRST | {"report.html": "third", "kept/report.html": "mine"}


@pytest.mark.parametrize("write", [write_file, lambda path, text: write_files(path, {"a": text})])
def test_a_link_to_itself_is_named_and_stays(tmp_path, write):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="loop: cannot write there"):
        write(tmp_path / "loop", "x")
    assert [path.is_symlink() for path in tmp_path.iterdir()] == [True]
