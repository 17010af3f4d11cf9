"""What every command shares: progress and errors on standard error, results on standard output."""

import json
import shlex
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress as Spinner
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from nnef_fpga.flow.progress import Progress
from nnef_fpga.quant.errors import CheckError, InputError, system_message

CHECK_FAILED = 1
BAD_INPUT = 2
_QUIET_SECONDS = 4
_FILE_COLUMNS = 400
"""In a file or a pipe, no table is squeezed."""
_LONGEST_NAME = 48


def say(text: str = "", style: str | None = None, *, stderr: bool = False) -> None:
    _console(stderr=stderr).print(text, style=style, soft_wrap=True)


def complain(text: str, kind: str = "error") -> None:
    style = "red" if kind == "error" else "yellow"
    say(f"{kind}: {text}", style, stderr=True)


def notes(lines: Iterable[str]) -> None:
    for line in lines:
        complain(line, "note")


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, indent=1, default=str))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, text: int = 1, marked: str = ""
) -> None:
    """The first `text` columns are words, the others numbers. The row named `marked` stands out."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        words = index < text or not title
        table.add_column(
            title, justify="left" if words else "right", no_wrap=not words, overflow="fold"
        )
    for row in rows:
        table.add_row(*row, style="bold red" if marked and row[0] == marked else None)
    _console().print(table)


def short(name: str) -> str:
    """For a table. TFLite names a tensor after all the operations that were fused into it."""
    first, more, _ = name.partition(";")
    if len(name) <= _LONGEST_NAME:
        return name
    return "…" * (len(first) > _LONGEST_NAME) + first[-_LONGEST_NAME:] + ";…" * bool(more)


def bar(share: float, columns: int) -> str:
    return ("#" if _console().options.ascii_only else "█") * max(round(share * columns), 1)


def command(*words: object, program: str = "nnef-fpga") -> str:
    """A command that the user can paste, whatever its paths hold."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([program, *map(str, words)])


def finish(problems: Sequence[str], status: int = CHECK_FAILED) -> None:
    """Ends the command with `status` if there are problems."""
    for problem in problems:
        complain(problem)
    if problems:
        raise typer.Exit(status)


@contextmanager
def working(as_json: bool = False, *, animated: bool = True) -> Iterator[Progress]:
    """Shows the steps of the work inside, and turns its errors into messages and exit statuses."""
    try:
        with warnings.catch_warnings(), _steps(animated) as progress:
            warnings.showwarning = lambda message, *_, **__: complain(str(message), "warning")
            yield progress
    except (InputError, CheckError, OSError, MemoryError) as error:
        if as_json:
            print_json({"error": _message(error)})
        finish([_message(error)], CHECK_FAILED if isinstance(error, CheckError) else BAD_INPUT)


def _message(error: Exception) -> str:
    """The system can refuse any step: a path may be unreadable, or a disk or the memory full."""
    if isinstance(error, MemoryError):
        return "This machine has too little free memory for the model."
    return system_message(error) if isinstance(error, OSError) else str(error)


@contextmanager
def _steps(animated: bool) -> Iterator[Progress]:
    """A line a step. The last has a spinner and a clock under it, or in a log is repeated."""
    console = _console(stderr=True)

    def show(step: str) -> None:
        console.print(step, style="dim", soft_wrap=True)

    if not animated:
        yield show
    elif console.is_terminal:
        columns = SpinnerColumn(), TextColumn("working"), TimeElapsedColumn()
        with Spinner(*columns, console=console, transient=True) as live:
            live.add_task("", total=None)
            yield show
    else:
        with _repeating(show) as progress:
            yield progress


@contextmanager
def _repeating(show: Progress) -> Iterator[Progress]:
    """Shows a step again, with its age, while it is silent; a very long one ever less often."""
    step, started, shown = "Working", time.monotonic(), time.monotonic()
    done = threading.Event()

    def start(text: str) -> None:
        nonlocal step, started, shown
        step, started, shown = text, time.monotonic(), time.monotonic()
        show(text)

    def repeat() -> None:
        nonlocal shown
        while not done.wait(_QUIET_SECONDS / 16):
            now = time.monotonic()
            if now - shown > max(_QUIET_SECONDS, (now - started) / 20):
                shown = now
                show(f"{step} ({now - started:.0f} s)")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield start
    finally:
        done.set()
        thread.join()


def _console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _FILE_COLUMNS
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)
