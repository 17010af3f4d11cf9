"""Finds nextpnr and Project X-Ray; fetches them from Debian unstable where PATH lacks them."""

import functools
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim import tools
from nnef_fpga.sim.bitstream import debian
from nnef_fpga.sim.bitstream.xray.database import Database
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

DATABASE_SETTING = "XRAY_DATABASE_DIR"
"""Project X-Ray's own name for the folder that holds `zynq7/`."""

LEAST_NEXTPNR = (0, 11, 1)

_PACKAGES = ("nextpnr-himbaechel-xilinx", "prjxray", "prjxray-database")
_NEXTPNR = ("nextpnr-himbaechel-xilinx", "nextpnr-himbaechel")
_DATABASE = "share/prjxray/database"
_CHIPS = "share/nextpnr/himbaechel/xilinx"
_PART = re.compile(r"(xc7z0[12]0)clg\d+-[123]")
_BY_HAND = (
    f"Or put {_NEXTPNR[0]} {'.'.join(map(str, LEAST_NEXTPNR))} or newer, xc7frames2bit and bitread "
    f"on PATH yourself, with Project X-Ray's database in ${DATABASE_SETTING}."
)


@dataclass(frozen=True)
class Program:
    """How to start a program: the first words of its command, and the variables that it needs."""

    command: tuple[str, ...]
    variables: Mapping[str, str] = field(default_factory=dict)

    def run(self, *arguments: str | Path, cwd: Path) -> str:
        return tools.run([*self.command, *arguments], cwd=cwd, variables=self.variables)


@dataclass(frozen=True)
class Programs:
    nextpnr: Program
    frames_to_bit: Program
    bitread: Program
    chips: Path | None
    """The folder of nextpnr's chip databases, or None where it finds them by itself."""
    database: Path
    """Project X-Ray's `zynq7` folder."""
    versions: Mapping[str, str]
    """By tool. Project X-Ray prints no version, so a digest of its files stands for one."""

    def fabric(self, part: str) -> Fabric:
        """The part's wires, with the rest of its database. This takes a few seconds."""
        return Fabric(Database(self.database, die(part), part))

    def device_options(self, part: str) -> list[str]:
        """What tells nextpnr the part."""
        chip = ["--chipdb", str(self.chips / f"chipdb-{die(part)}.bin")] if self.chips else []
        return ["--device", part, *chip]


def supports(part: str) -> bool:
    return bool(_PART.fullmatch(part))


def die(part: str) -> str:
    if not (match := _PART.fullmatch(part)):
        raise InputError(
            f"The open tools know the XC7Z010 and XC7Z020, and not {part}. Use --toolchain vivado."
        )
    return match[1]


def find() -> Programs | None:
    """Each program from PATH if it is new enough, else from the cache. None if one is missing."""
    fetched = _root() / "usr" if (_root() / ".complete").exists() else None

    def choices(*names: str) -> list[Program]:
        found = [Program((os.path.abspath(path),)) for path in map(shutil.which, names) if path]
        return found + ([_unpacked(fetched, names[0])] if fetched else [])

    nextpnr = next((each for each in choices(*_NEXTPNR) if _nextpnr_version(each)), None)
    writers, readers = choices("xc7frames2bit"), choices("bitread")
    if not (nextpnr and writers and readers):
        return None
    beside = [Path(each.command[-1]).resolve().parents[1] / _DATABASE for each in writers]
    places = [Path(chosen)] if (chosen := os.environ.get(DATABASE_SETTING)) else beside
    database = next((place / "zynq7" for place in places if (place / "zynq7").is_dir()), None)
    if database is None:
        if chosen:
            raise InputError(f"{DATABASE_SETTING} is {chosen!r}, which holds no folder zynq7.")
        return None
    return Programs(
        nextpnr=nextpnr,
        frames_to_bit=writers[0],
        bitread=readers[0],
        chips=fetched / _CHIPS if fetched and nextpnr.variables else None,
        database=database.absolute(),
        versions={
            "nextpnr": _nextpnr_version(nextpnr) or "",
            "prjxray": _digest(Path(writers[0].command[-1]), Path(readers[0].command[-1])),
            "prjxray-database": _digest(*database.glob("segbits_*"), *database.glob("timings/*")),
        },
    )


def require(progress: tools.Progress = tools.to_stderr) -> Programs:
    """The programs, after fetching them into the user's cache if need be."""
    if programs := find():
        return programs
    if sys.platform != "linux":
        raise InputError(f"The open tools are fetched on Linux only, WSL2 included. {_BY_HAND}")
    with tools.cached_folder(_root()) as empty:
        if empty:
            progress(f"Fetching nextpnr and Project X-Ray from Debian unstable into {_root()}")
            try:
                debian.unpack(_PACKAGES, _root(), progress)
            except InputError as error:
                problem = "Could not fetch nextpnr and Project X-Ray."
                raise InputError(f"{problem} {error}\n{_BY_HAND}") from None
            _drop_other_parts(_root() / "usr")
    if programs := find():
        return programs
    raise InputError(
        f"{_root()}: its nextpnr does not run, or is too old. Delete that folder and try again. "
        + _BY_HAND
    )


def _root() -> Path:
    return tools.cache_dir() / "tools" / f"nextpnr-xilinx-{'.'.join(map(str, LEAST_NEXTPNR))}"


def _unpacked(usr: Path, name: str) -> Program:
    """Unstable's programs need its C library, so they start through its own loader."""
    loader = min(usr.glob("lib/*/ld-linux-*.so.*"), default=usr / "lib/ld.so")
    command = (loader, "--library-path", loader.parent, usr / "bin" / name)
    return Program(tuple(map(str, command)), {"PYTHONHOME": str(usr), "PYTHONPATH": ""})


def _drop_other_parts(usr: Path) -> None:
    """Artix, Kintex and Spartan take two thirds of the space."""
    for family in (usr / _DATABASE).iterdir():
        if family.is_dir() and family.name != "zynq7":
            shutil.rmtree(family)
    for chip in (usr / _CHIPS).glob("chipdb-xc7[!z]*"):
        chip.unlink()


def _nextpnr_version(program: Program) -> str | None:
    """None unless it runs, knows Xilinx's parts and is new enough."""
    try:
        banner = program.run("--version", cwd=Path("/"))
        architectures = program.run("--list-uarch", cwd=Path("/"))
    except (OSError, InputError):
        return None
    match = re.search(r"Version (\D*(\d+(?:\.\d+)+)[^)]*)", banner)
    if match and "xilinx" in architectures:
        return match[1] if tuple(map(int, match[2].split("."))) >= LEAST_NEXTPNR else None
    return None


@functools.cache
def _digest(*files: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(files):
        digest.update(file.read_bytes())
    return f"sha256:{digest.hexdigest()[:16]}"
