"""The bytes of a model that is one file, and what a file is that only has a model's name."""

import mmap
from contextlib import suppress
from pathlib import Path

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.quant.errors import InputError

Content = bytes | mmap.mmap

_IMPOSTORS = {
    b"version https://git-lfs": 'is a Git LFS pointer, not the model. Run "git lfs pull"',
    b"<!doctype": "is a web page, not a model. Download the raw file",
    b"<html": "is a web page, not a model. Download the raw file",
    b"pk\x03\x04": "is a zip archive. Unpack it or, if it is a framework's own file, export it",
    b"\x1f\x8b": "is compressed with gzip. Unpack it",
}


def content_of(path: Path, *, whole: bool = True) -> Content:
    """If not the `whole` is needed, only the parts that are looked at take memory."""
    if (size := path.stat().st_size) > limits.FILE_BYTES:
        raise InputError(f"{path}: is larger than the limit of {limits.FILE_BYTES >> 20} MiB.")
    if not whole and size:
        # Some file systems cannot map a file.
        with suppress(OSError), path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return path.read_bytes()


def refusal(path: Path, content: Content, format: str) -> InputError:
    """The error for a file that its reader does not recognize."""
    start = content[:256].lstrip().lower()
    cause = next((text for mark, text in _IMPOSTORS.items() if start.startswith(mark)), None)
    return InputError(
        f"{path}: {cause or f'is no {format} model, or is cut short. Copy it again'}."
    )
