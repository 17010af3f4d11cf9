"""Writes a file or a folder of files, and decides what becomes of those that the user edited."""

import os
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nnef_fpga.flow.files.apart import Named, read_among
from nnef_fpga.flow.files.commit import Changes, change_in_place, commit, finish_interrupted
from nnef_fpga.flow.files.record import (
    RECORD,
    Content,
    Record,
    StrPath,
    digest,
    digest_of,
    is_inside,
    kept_name,
    read_record,
)
from nnef_fpga.quant.errors import InputError


@dataclass
class _Update:
    """What must happen in the folder `root`, whose files were `earlier`. Names are relative."""

    root: Path
    earlier: Record
    write: dict[str, bytes] = field(default_factory=dict)
    delete: list[str] = field(default_factory=list)
    move: dict[str, str] = field(default_factory=dict)
    recorded: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def put(self, name: str, content: bytes, *, editable: bool = False) -> None:
        found, ours = digest_of(self.root / name), self.earlier.files.get(name)
        new = digest(content)
        if found == new != ours:
            return  # The user's own copy or edit, which must never count as ours to delete.
        self.recorded[name] = new
        if found == new:
            return
        if found in (None, ours):
            self.write[name] = content
        elif name.endswith(".ipynb") or (editable and new == ours):
            self.notes.append(f"{name} has your edits and stays. For a new one, delete it first.")
        else:
            self.write[name] = content
            self._set_aside(name, "had your edits" if ours else "was in the way")

    def drop(self, name: str) -> None:
        found = digest_of(self.root / name)
        if found is None:
            return
        if found == self.earlier.files.get(name):
            self.delete.append(name)
        else:
            self._set_aside(name, "belongs to an earlier design")

    def spare(self, reads: Named) -> None:
        """Refuses to change an input. An edit to a file of ours may move to `kept/`, as always."""
        kept = {name for name in self.move if name in self.earlier.files}
        changed = sorted({*self.write, *self.delete, *self.move} - kept)
        if clash := read_among([self.root / name for name in changed], reads):
            raise InputError(
                f"{clash[0]}: {clash[1]} reads this file, and the output would take its place. "
                "Give -o another folder."
            )

    def changes(self, record: str, design: str) -> Changes:
        listed = Record(design=design, files=self.recorded).encoded()
        return Changes(self.write | {record: listed}, self.delete, self.move)

    def _set_aside(self, name: str, reason: str) -> None:
        self.move[name] = kept_name(self.root, name)
        self.notes.append(f"{name} {reason}, and is now {self.move[name]}.")


def write_file(path: StrPath, content: Content) -> None:
    """Replaces one file in a single step. Text is written as UTF-8, with its line ends."""
    with _reported(path):
        target = Path(os.path.realpath(path))
        if (os.path.exists(path) and not os.path.isfile(path)) or target.is_symlink():
            Path(path).write_bytes(_encoded(content))  # A device or a pipe must not be replaced.
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        staged = target.with_name(f".nnef-fpga.{secrets.token_hex(8)}.part")
        try:
            staged.write_bytes(_encoded(content))
            staged.replace(target)
        finally:
            staged.unlink(missing_ok=True)


def add_file(folder: Path, name: str, content: Content) -> tuple[str, ...]:
    """Writes one more file in a folder from `write_files`, by the same rules and with its notes."""
    with _reported(folder / name):
        finish_interrupted(folder)
        earlier = read_record(folder / RECORD)
        update = _Update(folder, earlier, recorded=dict(earlier.files))
        update.put(name, _encoded(content))
        update.recorded[name] = digest(_encoded(content))  # Also if a tool has put it there.
        change_in_place(folder, update.changes(RECORD, earlier.design))
    return tuple(update.notes)


def drop_files(folder: Path, names: Collection[str]) -> tuple[str, ...]:
    """Deletes those files of a folder that are ours, and moves the user's to `kept/`."""
    with _reported(folder):
        finish_interrupted(folder)
        earlier = read_record(folder / RECORD)
        others = {name: each for name, each in earlier.files.items() if name not in names}
        update = _Update(folder, earlier, recorded=others)
        for name in names:
            update.drop(name)
        change_in_place(folder, update.changes(RECORD, earlier.design))
    return tuple(update.notes)


def write_files(
    folder: StrPath,
    files: Mapping[str, Content],
    *,
    reads: Named | None = None,
    design: str = "",
    tied: Collection[str] = (),
    editable: Collection[str] = (),
    record: str = RECORD,
) -> tuple[str, ...]:
    """Makes `folder` hold `files`, all or none, and returns what the user should be told.

    Our earlier files are replaced or deleted. A file that the user added or edited is never lost:
    it stays, or moves to `kept/` if it would be taken for a part of the new output. If a file that
    the command `reads` would change, nothing is written.

    `tied` files are made later, from the design, and stay while `design` is the same. An edit to
    an `editable` file stays in place while our version of it is the same; to a notebook, always.
    `record` names the list of our files: outputs with different records can share a folder.
    """
    root = Path(folder)
    if outside := [name for name in files if not is_inside(name)]:
        raise InputError(f"{root}: {outside[0]} would lie outside this folder.")
    with _reported(root):
        if root.exists() and not root.is_dir():
            raise InputError(f"{root}: this is a file. Name a folder for the output.")
        finish_interrupted(root)
        earlier = read_record(root / record)
        update = _Update(root, earlier)
        for name, content in files.items():
            update.put(name, _encoded(content), editable=name in editable)
        for name in sorted({*earlier.files, *tied} - set(files)):
            if name not in tied or design != earlier.design:
                update.drop(name)
            elif name in earlier.files:
                update.recorded[name] = earlier.files[name]
        update.spare(reads or {})
        commit(root, update.changes(record, design))
    return tuple(update.notes)


def _encoded(content: Content) -> bytes:
    """A path that is not UTF-8 may be quoted in a text."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


@contextmanager
def _reported(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write there: {error.strerror or error}.") from error
