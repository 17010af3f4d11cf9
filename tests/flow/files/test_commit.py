"""A writer that is killed, or fails, at each of its file operations."""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from cases import FAULTS
from command_line import contents

from nnef_fpga import flow
from nnef_fpga.flow.commands import build
from nnef_fpga.flow.files import add_file, commit, finish_interrupted, write_files
from nnef_fpga.quant.errors import InputError

OLD = {"rtl/a.v": "a", "rtl/old/b.v": "b", "edited": "e"}
NEW = {"rtl/a.v": "A", "new/c.v": "c", "edited": "E"}
CHANGES = {"os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir", "ctypes.dlopen"}


def killed_at(step, work):
    """Whether a child process that does `work` was killed, just before that change to the disk."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    steps = itertools.count()

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        idle = event in ("os.mkdir", "os.remove") and os.path.isdir(arguments[0])
        if (writes or event in CHANGES) and not idle and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(hook)
        work()
        os._exit(0)
    finally:
        os._exit(1)


def after_each_kill(root, work):
    """Puts back what `root` holds now, and yields after a kill at each step of `work`."""
    before = found = contents(root)
    for step in itertools.count():
        if found != before:
            shutil.rmtree(root)
            for name, content in before.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)
        if not killed_at(step, work):
            return
        yield
        finish_interrupted(root)
        found = contents(root)
        assert not [*root.parent.glob(".nnef-fpga[.-]*/"), *root.glob(".nnef-fpga[.-]*/")]


def without_exchange(monkeypatch):
    def refuse(*_):
        raise OSError("not on this file system")

    monkeypatch.setattr(commit, "_exchange", refuse)


@pytest.fixture
def root(tmp_path):
    write_files(tmp_path / "out", OLD)
    (tmp_path / "out/edited").write_text("my edit")
    (tmp_path / "out/rtl/mine.v").write_text("mine")
    return tmp_path / "out"


def rewritten(root, work):
    copy = shutil.copytree(root, root.with_name("copy"))
    work(copy)
    return contents(copy)


@pytest.mark.slow
def test_a_killed_build_leaves_the_old_folder_or_the_new_one(tmp_path, monkeypatch):
    root, model = tmp_path / "out", shutil.copytree(FAULTS / "one-logit/m", tmp_path / "m")
    flow.build(model, root, board="pynq-z2", fps=1000)
    (root / "notes.txt").write_text("mine")
    (root / "report.html").write_text("my edit")
    old, found = contents(root), []

    def write_and_be_killed(*arguments, **options):
        kills = after_each_kill(root, lambda: write_files(*arguments, **options))
        found.extend(contents(root) for _ in kills)
        return ()

    monkeypatch.setattr(build, "write_files", write_and_be_killed)
    (model / "graph.nnef").write_text((model / "graph.nnef").read_text().replace("4.0", "3.0"))
    flow.build(model, root, board="pynq-z2", fps=1000)
    new = contents(root)
    assert new["notes.txt"] == b"mine" and new["kept/report.html"] == b"my edit"
    assert all(new[name] != old[name] for name in ("model/graph.nnef", "design.json"))
    assert old in found and new in found and all(each in (old, new) for each in found)


def test_a_killed_first_write_leaves_nothing_or_all(tmp_path):
    root = tmp_path / "out"
    found = [contents(root) for _ in after_each_kill(root, lambda: write_files(root, NEW))]
    assert {} in found and all(each in ({}, contents(root)) for each in found)


@pytest.mark.slow
@pytest.mark.parametrize(
    "work", [lambda root: write_files(root, NEW), lambda root: add_file(root, "edited", "E")]
)
def test_without_an_exchange_the_next_command_finishes_the_renames(root, monkeypatch, work):
    monkeypatch.setattr(commit, "_MOST_LINKS", -1)
    old, new, mixed = contents(root), rewritten(root, work), 0
    for _ in after_each_kill(root, lambda: work(root)):
        mixed += any(root.glob(".nnef-fpga-*/journal.json"))
        finish_interrupted(root)
        assert contents(root) in (old, new)
    assert mixed


@pytest.mark.slow
def test_a_file_that_is_saved_after_the_kill_is_kept(root, monkeypatch):
    monkeypatch.setattr(commit, "_MOST_LINKS", -1)
    for _ in after_each_kill(root, lambda: write_files(root, NEW)):
        (root / "rtl/a.v").write_text("later")
        os.utime(root / "rtl/a.v", (2**32, 2**32))
        finish_interrupted(root)
        assert b"later" in contents(root).values()


@pytest.mark.parametrize("exchanges", [True, False])
@pytest.mark.parametrize("fault", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_an_error_at_any_rename_leaves_the_folder_whole(root, monkeypatch, fault, exchanges):
    old, new, rename = contents(root), rewritten(root, lambda r: write_files(r, NEW)), Path.rename
    if not exchanges:
        without_exchange(monkeypatch)
    for step in range(16):
        folder, calls = shutil.copytree(root, root.with_name(str(step))), itertools.count()

        def failing(source, target, calls=calls, step=step):
            if next(calls) == step:
                raise fault
            return rename(source, target)

        monkeypatch.setattr(Path, "rename", failing)
        try:
            write_files(folder, NEW)
            assert contents(folder) == new
        except (InputError, KeyboardInterrupt):
            assert contents(folder) == old and not (folder / "new").exists()


def test_a_shell_in_the_folder_stays_in_it(root, monkeypatch):
    monkeypatch.chdir(root / "rtl")
    write_files("..", NEW)
    assert Path.cwd() == root / "rtl" and Path("a.v").read_text() == "A"
    assert [path.name for path in root.parent.iterdir()] == ["out"]
    assert {path.stat().st_nlink for path in root.rglob("*") if path.is_file()} == {1}


def test_links_to_the_folder_and_in_it_stay_links(root):
    (root / "rtl").rename(root.with_name("rtl"))
    (root / "rtl").symlink_to("../rtl")
    root.with_name("link").symlink_to(root)
    write_files(root.with_name("link"), NEW)
    assert root.with_name("link").is_symlink() and (root / "rtl").is_symlink()
    assert contents(root.with_name("rtl")) == {"a.v": b"A", "mine.v": b"mine"}
