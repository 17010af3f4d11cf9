"""Standard output and error that never stop a command: a build must outlive `| head -1`."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

_DESCRIPTORS = {0: os.O_RDONLY, 1: os.O_RDONLY, 2: os.O_WRONLY}
"""How the null device takes the place of a closed one. Writing results there must still fail."""


class _Forgiving(io.FileIO):
    """Keeps the first error of a write, and drops all that follows."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return len(data)


@contextmanager
def guarded(lost_status: int) -> Iterator[None]:
    """Ends with a message and `lost_status` if results were lost, unless their reader had left."""
    _occupy_closed_descriptors()
    sys.stdout, results = _forgiving(sys.stdout, 1)
    sys.stderr, _ = _forgiving(sys.stderr, 2)
    try:
        yield
    except SystemExit as end:
        sys.stdout.flush()
        if results and results.error and results.error.errno != errno.EPIPE:
            print(
                f"error: cannot write to standard output: {results.error.strerror}.",
                file=sys.stderr,
            )
            raise SystemExit(end.code or lost_status) from None
        raise


def _occupy_closed_descriptors() -> None:
    """Else the next file that is opened would get the number, and a tool's output with it."""
    for descriptor, flags in _DESCRIPTORS.items():
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, flags), True)


def _forgiving(stream: TextIO | None, descriptor: int) -> tuple[TextIO, _Forgiving | None]:
    """Not every console can show every path, so what it cannot is escaped."""
    if stream is not None and (stream.isatty() or stream not in (sys.__stdout__, sys.__stderr__)):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        return stream, None
    file = _Forgiving(descriptor, "w", closefd=False)
    encoding = stream.encoding if stream else "utf-8"
    text = io.TextIOWrapper(
        io.BufferedWriter(file), encoding, errors="backslashreplace", line_buffering=True
    )
    return text, file
