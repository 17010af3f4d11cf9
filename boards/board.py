"""Board files: the part, its clocks, what a design may take, and how fast DDR is."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

_FILES = Path(__file__).parent / "files"
_VERSION = 2
_PORT_BYTES = 8
_CARRY_SHARE = 0.55  # Of the part's CARRY4s, where a budget of version 1 names none.

Family = Literal["zynq-7000", "zynq-ultrascale+"]
_Amount = Annotated[int, Field(ge=0, le=10_000_000)]  # The largest FPGA has 8.5 million LUTs.


def _in_megahertz(clock: float) -> float:
    if clock > 1000:
        raise ValueError(f"{clock:,.0f} MHz is beyond any FPGA; write 100 for 100 MHz")
    return clock


_Clock = Annotated[float, Field(gt=0), AfterValidator(_in_megahertz)]


class BoardError(Exception):
    """An unknown board, a faulty board file, or a clock that the board cannot make."""


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _Amounts(_Table):
    lut: _Amount
    lutram: _Amount
    """How many of the LUTs may be RAM or shift registers."""
    dsp: _Amount
    bram36: _Amount
    uram: _Amount = 0


class Resources(_Amounts):
    """What the part has."""

    @property
    def carry4(self) -> int:
        """Each LUT has one bit of a carry chain beside it."""
        return self.lut // 4


class Budget(_Amounts):
    """What a design may take, shell included. `lut` counts LUT sites."""

    carry4: _Amount


class DdrTiming(_Table):
    """The DDR's rate and delay at one clock."""

    bytes_per_cycle: float
    latency_cycles: int


class Ddr(_Table):
    megabytes_per_second: float = Field(gt=0, le=1e6)
    """Sustained, for all masters together."""
    latency_ns: float = Field(gt=0, le=1e9)
    """From a read request to its first data."""
    size_mb: int | None = Field(default=None, gt=0, le=1 << 20)
    """In units of 2^20 bytes, if it is known."""

    def at(self, clock_mhz: float, port_bytes: int = _PORT_BYTES) -> DdrTiming:
        """As one master sees it."""
        whole = self.shared_at(clock_mhz)
        rate = min(whole.bytes_per_cycle, port_bytes)
        return DdrTiming(bytes_per_cycle=rate, latency_cycles=whole.latency_cycles)

    def shared_at(self, clock_mhz: float) -> DdrTiming:
        """For the reads and writes of all masters together."""
        return DdrTiming(
            bytes_per_cycle=round(self.megabytes_per_second / clock_mhz, 9),
            latency_cycles=max(round(self.latency_ns * clock_mhz / 1000), 1),
        )


class _DdrOfVersion1(_Table):
    bytes_per_cycle: float = Field(gt=0, le=_PORT_BYTES)
    latency_cycles: int = Field(gt=0, le=1 << 20)


class Board(_Table):
    version: Literal[2]
    name: str = Field(pattern=r"^[^\x00-\x1f]+$")
    description: str = ""
    part: str = Field(pattern=r"^[A-Za-z0-9_-]+$")
    family: Family
    clock_mhz: _Clock
    """The default."""
    clocks_mhz: tuple[_Clock, ...]
    """All that the board can make."""
    resources: Resources
    budget: Budget
    """The rest of the part is left free, so that the design can be placed and routed."""
    ddr: Ddr

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.clock_mhz not in self.clocks_mhz:
            raise ValueError(f"clock_mhz, {self.clock_mhz:g}, is not one of clocks_mhz")
        for name, allowed in self.budget:
            if allowed > getattr(self.resources, name):
                raise ValueError(f"budget.{name} is more than resources.{name}")
        return self

    def clock(self, mhz: float | None = None) -> float:
        """The board's clock that `mhz` means (166, 166.7 and 167 are 166.67), or its default."""
        if mhz is None:
            return self.clock_mhz
        nearest = min(self.clocks_mhz, key=lambda clock: abs(clock - mhz))
        if abs(nearest - mhz) < 0.01 or (abs(nearest - mhz) < 1 and nearest % 1):
            return nearest
        clocks = ", ".join(f"{clock:g}" for clock in sorted(self.clocks_mhz))
        raise BoardError(f"{self.name} cannot make a clock of {mhz:g} MHz. Choose from {clocks}.")


class _Version1(_Table):
    """The entries of version 1 from which those of version 2 follow."""

    model_config = ConfigDict(extra="ignore")

    clock_mhz: _Clock
    resources: Resources
    budget: _Amounts
    ddr: _DdrOfVersion1


def migrated(table: dict[str, Any], clock_mhz: float | None = None) -> dict[str, Any]:
    """A board's entries in today's version.

    Version 1 gave the DDR's figures in cycles, which are taken as those of `clock_mhz`, or else
    of the board's default clock.
    """
    if table.get("version") != 1:
        return table
    old = _Version1.model_validate(table)
    clock_mhz = clock_mhz or old.clock_mhz
    added = {"carry4": int(old.resources.carry4 * _CARRY_SHARE), "uram": old.resources.uram}
    return table | {
        "version": _VERSION,
        "budget": added | table["budget"],
        "ddr": {
            "megabytes_per_second": old.ddr.bytes_per_cycle * clock_mhz,
            "latency_ns": old.ddr.latency_cycles * 1000 / clock_mhz,
        },
    }


def board_names() -> list[str]:
    """Of the boards that are built in."""
    return sorted(path.stem for path in _FILES.glob("*.toml"))


def list_boards() -> list[Board]:
    return [load_board(name) for name in board_names()]


def load_board(board: str | Path) -> Board:
    """A built-in board by its name, or any other from its TOML file."""
    known = board_names()
    if str(board).lower() in known:
        return _read(_FILES / f"{str(board).lower()}.toml")
    path = Path(board)
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise BoardError(
            f'There is no board "{board}". Choose from {", ".join(known)}, or give a .toml file.'
        )
    return _read(path)


def _read(path: Path) -> Board:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BoardError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BoardError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise BoardError(f"{path}: {error}.") from None
    # Version 1 did not have to say so.
    counts_cycles = isinstance(table.get("ddr"), dict) and "bytes_per_cycle" in table["ddr"]
    table = {"version": 1 if counts_cycles else _VERSION, "name": path.stem} | table
    if table["version"] not in (1, _VERSION):
        raise BoardError(
            f"{path}: this nnef-fpga reads board files of versions 1 and {_VERSION}, "
            f"not {table['version']!r}."
        )
    try:
        return Board.model_validate(migrated(table))
    except ValidationError as error:
        faults = (
            ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
            for fault in error.errors()
        )
        raise BoardError(f"{path}: {'; '.join(faults).replace('Value error, ', '')}.") from None
