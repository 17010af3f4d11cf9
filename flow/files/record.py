"""The record of the files that we wrote in a folder, which tells them from the user's."""

import hashlib
import itertools
import os
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel, ValidationError

StrPath = str | os.PathLike[str]
Content = bytes | str

RECORD = ".nnef-fpga.json"
KEPT = "kept"
"""The folder that takes the user's files when new ones need their place."""


class Record(BaseModel, frozen=True):
    """The SHA-256 of each file that we wrote in a folder, and the design that they describe."""

    version: Literal[1] = 1
    design: str = ""
    files: dict[str, str] = {}

    def encoded(self) -> bytes:
        return (self.model_dump_json(indent=1) + "\n").encode()


def read_record(path: Path) -> Record:
    """Without a readable record, every file counts as the user's."""
    try:
        record = Record.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return Record()
    files = {name: digest for name, digest in record.files.items() if is_inside(name)}
    return Record(design=record.design, files=files)


def is_inside(name: str) -> bool:
    parts = PurePosixPath(name).parts
    return bool(parts) and not Path(name).anchor and ".." not in parts and "\0" not in name


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_of(path: Path) -> str | None:
    """None where there is nothing; a folder or a broken link has a digest that matches no file."""
    if not path.is_file():
        return "" if os.path.lexists(path) else None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def kept_name(root: Path, name: str) -> str:
    """A free name in `kept/` for the file `name` of the folder `root`."""
    path = PurePosixPath(KEPT, name)
    numbered = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(2))
    return str(next(n for n in itertools.chain([path], numbered) if not os.path.lexists(root / n)))
