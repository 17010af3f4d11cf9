"""Changes many files of a folder so that even a killed process leaves it all old or all new.

No system renames several files in one step, but Linux and macOS exchange two folders in one. So a
stand-in, made of hard links and already changed, takes the folder's name while the folder itself is
changed out of sight. Then they change places again, so that a shell or an editor that has the
folder open still has it. Where that cannot be done, as on NFS, the renames are listed in a journal
first, and the next command that opens the folder finishes them.
"""

import ctypes
import hashlib
import itertools
import json
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import filelock

from nnef_fpga.flow.files.record import is_inside, kept_name

SCRATCH = ".nnef-fpga-"
"""How the names of our scratch folders start."""

_JOURNAL = "journal.json"
_LOCK = "lock"
_STAND_IN = "folder"
_EXCHANGING = "exchanging"
_MOST_LINKS = 20_000
"""A folder with more files, such as the user's home, gets no stand-in."""
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

Move = tuple[str, str]


@dataclass(frozen=True)
class Changes:
    """By names relative to the folder. `move` happens first, and makes room for `write`.

    A file is given by its content, or by another that it becomes a hard link to.
    """

    write: Mapping[str, bytes | Path]
    delete: Sequence[str]
    move: Mapping[str, str]

    @property
    def folders(self) -> set[Path]:
        names = (*self.write, *self.delete, *self.move, *self.move.values())
        return {parent for name in names for parent in Path(name).parents[:-1]}


def commit(folder: Path, changes: Changes) -> None:
    """Applies all of `changes` to `folder`, which need not exist, or none."""
    root = Path(os.path.realpath(folder))
    if not root.exists():
        _create(root, changes)
        return
    through_link = any((root / name).is_symlink() for name in changes.folders)
    if through_link or not _change_behind_stand_in(root, changes):
        change_in_place(root, changes)


def change_in_place(root: Path, changes: Changes) -> None:
    """Stages the new files, so that only renames touch the real ones. An error undoes those."""
    try:
        with _scratch(root, SCRATCH) as scratch:
            moves = list(changes.move.items())
            for index, name in enumerate([*changes.delete, *changes.write]):
                if name not in changes.move and os.path.lexists(root / name):
                    moves.append((name, f"{scratch.name}/old{index}"))
                if name in changes.write:
                    _stage(scratch / f"new{index}", changes.write[name])
                    moves.append((f"{scratch.name}/new{index}", name))
            (scratch / "draft").write_text(json.dumps(moves), "ascii")
            os.replace(scratch / "draft", scratch / _JOURNAL)
            _rename_all(root, moves, scratch / _JOURNAL)
    finally:
        _remove_if_empty([root / name for name in changes.folders])


def finish_interrupted(folder: Path) -> None:
    """Waits for a process that is changing `folder`, and finishes or clears what a killed one left.

    A folder that cannot be written stays as it is.
    """
    root = Path(os.path.realpath(folder))
    for scratch in _left_in(root.parent, _prefix_beside(root)):
        # A shell that stood in the folder may have been left in this one, and have saved files.
        marker = scratch / _EXCHANGING
        _remove(scratch, unless_after=marker.stat().st_mtime_ns if marker.exists() else None)
    for scratch in _left_in(root, SCRATCH):
        if (scratch / _JOURNAL).exists():
            _replay(root, scratch)
        _remove(scratch)


def _stage(path: Path, content: bytes | Path) -> None:
    if isinstance(content, Path):
        os.link(content, path)
    else:
        path.write_bytes(content)


def _create(root: Path, changes: Changes) -> None:
    absent = [parent for parent in root.parents if not parent.exists()]
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with _scratch(root.parent, _prefix_beside(root)) as scratch:
            (scratch / _STAND_IN).mkdir()
            for name, content in changes.write.items():
                (scratch / _STAND_IN / name).parent.mkdir(parents=True, exist_ok=True)
                _stage(scratch / _STAND_IN / name, content)
            (scratch / _STAND_IN).rename(root)
    finally:
        _remove_if_empty(absent)


def _change_behind_stand_in(root: Path, changes: Changes) -> bool:
    """Returns False, with nothing changed, where this folder or its file system allows none."""
    exchanged = False
    try:
        with _scratch(root.parent, _prefix_beside(root)) as scratch:
            hidden = scratch / _STAND_IN
            _link_tree(root, hidden, itertools.count())
            change_in_place(hidden, changes)
            original = root.stat()
            (scratch / _EXCHANGING).touch()
            try:
                _exchange(root, hidden)
                exchanged = True
                change_in_place(
                    hidden, replace(changes, write={n: root / n for n in changes.write})
                )
            finally:
                if os.path.samestat(hidden.stat(), original):
                    _exchange(root, hidden)
    except OSError:
        if exchanged:
            raise
    return exchanged


def _link_tree(source: Path, target: Path, count: Iterator[int]) -> None:
    target.mkdir()
    for entry in list(os.scandir(source)):
        if next(count) > _MOST_LINKS:
            raise OSError("too many files")
        if entry.is_dir(follow_symlinks=False):
            _link_tree(source / entry.name, target / entry.name, count)
        else:
            os.link(entry.path, target / entry.name, follow_symlinks=False)
    shutil.copymode(source, target)


def _exchange(first: Path, second: Path) -> None:
    """Swaps two names in one step, which Python's own modules cannot."""
    a, b = os.fsencode(first), os.fsencode(second)
    libc = None if sys.platform == "win32" else ctypes.CDLL(None, use_errno=True)
    if libc and hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, a, _AT_FDCWD, b, _RENAME_EXCHANGE)
    elif libc and hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(a, b, _RENAME_EXCHANGE)
    else:
        raise OSError("this system exchanges no folders")
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _rename_all(root: Path, moves: Sequence[Move], journal: Path) -> None:
    started = []
    try:
        for source, target in moves:
            (root / target).parent.mkdir(parents=True, exist_ok=True)
            started.append((root / source, root / target))
            (root / source).rename(root / target)
    except BaseException:
        for before, after in reversed(started):
            if not os.path.lexists(before):
                after.rename(before)
        journal.unlink()
        raise
    journal.unlink()


def _replay(root: Path, scratch: Path) -> None:
    """Makes the renames that are still due. A file that was saved since the kill is kept."""
    journal = scratch / _JOURNAL
    moves: list[Move] = json.loads(journal.read_bytes())
    for source, target in moves:
        if not (is_inside(source) and is_inside(target) and os.path.lexists(root / source)):
            continue
        if source.startswith(scratch.name):
            if os.path.lexists(root / target):
                _move(root, target, kept_name(root, target))
            _move(root, source, target)
        elif not os.path.lexists(root / target):
            edited = (root / source).lstat().st_mtime_ns > journal.stat().st_mtime_ns
            _move(root, source, kept_name(root, source) if edited else target)
    journal.unlink()
    _remove_if_empty([root / parent for name, _ in moves for parent in Path(name).parents[:-1]])


def _move(root: Path, source: str, target: str) -> None:
    (root / target).parent.mkdir(parents=True, exist_ok=True)
    (root / source).rename(root / target)


def _prefix_beside(root: Path) -> str:
    return f".nnef-fpga.{hashlib.sha256(os.fsencode(root.name)).hexdigest()[:12]}-"


@contextmanager
def _scratch(parent: Path, prefix: str) -> Iterator[Path]:
    """A new folder, locked for as long as this process lives. It stays if its journal is due."""
    path = Path(tempfile.mkdtemp(dir=parent, prefix=prefix))
    lock = filelock.FileLock(path / _LOCK)
    try:
        with suppress(NotImplementedError):  # Some cluster file systems have no locks.
            lock.acquire()
        yield path
    finally:
        lock.release()
        if not (path / _JOURNAL).exists():
            _remove(path)


def _left_in(parent: Path, prefix: str) -> Iterator[Path]:
    """The scratch folders of processes that have ended, each locked while the caller has it."""
    for path in list(parent.glob(f"{prefix}*")) if os.access(parent, os.R_OK | os.W_OK) else ():
        lock = filelock.FileLock(path / _LOCK)
        if path.is_symlink() or not path.is_dir() or not os.access(path, os.W_OK):
            continue
        with suppress(NotImplementedError, FileNotFoundError):
            lock.acquire()
        try:
            if path.exists():
                yield path
        finally:
            lock.release()


def _remove(path: Path, unless_after: int | None = None) -> None:
    """Deletes a scratch folder, but for the files in it that were saved after that time."""
    for folder, subfolders, files in os.walk(path):
        with suppress(OSError):
            os.chmod(folder, stat.S_IRWXU)
        for entry in (Path(folder, name) for name in (*subfolders, *files)):
            with suppress(OSError):
                ours = folder == str(path) or Path(folder).name.startswith(SCRATCH)
                if ours or unless_after is None or entry.lstat().st_mtime_ns <= unless_after:
                    entry.unlink()  # It fails for a folder.
    _remove_if_empty([Path(folder) for folder, _, _ in os.walk(path)])


def _remove_if_empty(folders: Sequence[Path]) -> None:
    for folder in sorted(set(folders), reverse=True):
        with suppress(OSError):
            folder.rmdir()
