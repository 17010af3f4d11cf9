"""Finds Verilator, Yosys and a C++ compiler; installs those that the machine lacks."""

import asyncio
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from nnef_fpga.quant.errors import InputError

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Tool:
    name: str
    path: Path
    version: str
    cached: bool
    """Whether it lies in the user's cache, and not on PATH."""


@dataclass(frozen=True)
class _Need:
    programs: tuple[str, ...]
    least: tuple[int, ...]
    package: str
    version_flag: str = "--version"


_NEEDS = {
    # cocotb 2.1 needs this Verilator.
    "verilator": _Need(("verilator",), (5, 36), "verilator ==5.052"),
    # The cost models are fitted to this Yosys, and older ones map DSPs and memories otherwise.
    "yosys": _Need(("yosys",), (0, 69), "yosys ==0.69", "-V"),
    "c++": _Need(("g++", "clang++", "c++"), (10,), "gxx"),
}
NAMES = tuple(_NEEDS)
_QUIET_SECONDS = 3


def to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def cache_dir() -> Path:
    """`$NNEF_FPGA_CACHE`, or `nnef-fpga` in the user's cache."""
    if chosen := os.environ.get("NNEF_FPGA_CACHE"):
        return Path(chosen).absolute()
    return platformdirs.user_cache_path("nnef-fpga", appauthor=False)


@contextmanager
def cached_folder(folder: Path) -> Iterator[bool]:
    """Yields whether `folder` must be filled now, in which case it is empty.

    One process fills it while the others wait. It counts as filled only once that has succeeded,
    so what an interrupted process left is thrown away.
    """
    done = folder / ".complete"
    if done.exists():
        yield False
        return
    with _lock(folder):
        if done.exists():
            yield False
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield True
        done.touch()


def _lock(folder: Path) -> AbstractContextManager[object]:
    lock = filelock.FileLock(folder.parent / f"{folder.name}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(filelock.Timeout):
            return lock.acquire(timeout=_QUIET_SECONDS)
        to_stderr(f"Waiting for another process, which is filling {folder}")
        return lock.acquire()
    except OSError as error:
        raise InputError(
            f"{folder.parent}: {error.strerror}. Set NNEF_FPGA_CACHE to a writable folder."
        ) from None


def find(name: str) -> Tool | None:
    """The tool on PATH if it is new enough, else the one in the cache, else None."""
    need = _NEEDS[name]
    places: list[str | None] = [None]
    if (_prefix(name) / ".complete").exists():
        places.append(str(_prefix(name) / "bin"))
    for place in places:
        for program in need.programs:
            if path := shutil.which(program, path=place):
                version = _version(path, need.version_flag)
                if version and tuple(map(int, version.split("."))) >= need.least:
                    return Tool(name, Path(path).absolute(), version, cached=place is not None)
    return None


def status() -> dict[str, Tool | None]:
    """Each tool by name, or None where it would be installed. Installs nothing."""
    return {name: find(name) for name in NAMES}


def require(name: str, progress: Progress = to_stderr) -> Tool:
    """The tool, after installing it from conda-forge into the user's cache if need be."""
    if tool := find(name):
        return tool
    if sys.platform == "win32":
        raise InputError(f"{name} does not run on Windows itself. Run this command under WSL2.")
    with cached_folder(_prefix(name)) as empty:
        if empty:
            progress(
                f"No {name} {'.'.join(map(str, _NEEDS[name].least))} or newer is on PATH: "
                f"installing it from conda-forge into {_prefix(name)}"
            )
            install_packages(name, [_NEEDS[name].package], _prefix(name))
    if tool := find(name):
        return tool
    raise InputError(f"{_prefix(name)}: {name} does not run. Delete that folder and try again.")


def install(progress: Progress = to_stderr) -> dict[str, Tool]:
    """All tools, installing those that are missing."""
    return {name: require(name, progress) for name in NAMES}


def environment(tools: Iterable[Tool]) -> dict[str, str]:
    """The variables for a process that calls `tools` by name."""
    folders = [str(tool.path.parent) for tool in tools if tool.cached]
    variables = dict(os.environ)
    if folders:
        variables.pop("VERILATOR_ROOT", None)  # It would point the cached Verilator at another.
    return variables | {"PATH": os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)])}


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path,
    tools: Iterable[Tool] = (),
    variables: Mapping[str, str] | None = None,
) -> str:
    """What the command prints. If it fails, raises InputError with the lines that say why."""
    result = subprocess.run(
        command,
        cwd=cwd,
        env={**environment(tools), **(variables or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        lines = result.stdout.strip().splitlines()
        errors = [line for line in lines if "error" in line.lower()][:5] or lines[-5:]
        name = Path(command[0]).name
        raise InputError("\n".join([f"{name} failed with status {result.returncode}:", *errors]))
    return result.stdout


def _prefix(name: str) -> Path:
    return cache_dir() / "tools" / re.sub(r"[ =]+", "-", _NEEDS[name].package)


@functools.cache
def _version(path: str, flag: str) -> str | None:
    try:
        # Verilator is a Perl script, and the cached one has its Perl beside it.
        folder = Path(path).parent
        search = os.pathsep.join([str(folder), os.environ.get("PATH", os.defpath)])
        text = run([path, flag], cwd=folder, variables={"PATH": search})
    except (OSError, InputError):
        return None
    match = re.search(r"\d+(\.\d+)+", re.sub(r"\(.*?\)", "", text))
    return match[0] if match else None


def install_packages(name: str, packages: Sequence[str], prefix: Path) -> None:
    """Installs `packages` from conda-forge into `prefix`; `name` is what a message calls them."""
    import rattler

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            list(packages),
            gateway=rattler.Gateway(cache_dir=cache_dir() / "conda"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache_dir() / "conda", show_progress=False)

    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors share no other base.
        raise InputError(
            f"Could not install {name} from conda-forge: {error}\n"
            f"Check the network{f', or put {name} on PATH yourself' if name in NAMES else ''}."
        ) from None
