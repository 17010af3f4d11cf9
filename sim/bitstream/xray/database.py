"""Reads the part's tiles, and the configuration bits of each feature of a tile."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nnef_fpga.quant.errors import InputError

FRAME_WORDS = 101

_BUSES = {"": "CLB_IO_CLK", ".block_ram": "BLOCK_RAM"}
_FRAME_BITS = 32 * FRAME_WORDS


@dataclass(frozen=True, slots=True)
class Feature:
    """The bits that it sets and clears, each counted from its tile's first bit on `bus`."""

    bus: str
    ones: tuple[int, ...]
    zeros: tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Tile:
    name: str
    kind: str
    x: int
    y: int
    origins: Mapping[str, int]
    """Its first bit on each configuration bus."""


def bit_number(frame: int, word: int, bit: int) -> int:
    """One number for a bit of the part, in the order of the bitstream's frames."""
    return frame * _FRAME_BITS + 32 * word + bit


def bit_place(number: int) -> tuple[int, int, int]:
    """The frame's address, the word and the bit."""
    frame, rest = divmod(number, _FRAME_BITS)
    return frame, *divmod(rest, 32)


class Database:
    """Each file is read when it is first needed."""

    def __init__(self, family: Path, die: str, part: str) -> None:
        self.family, self.die, self.part = family, die, part
        self._features: dict[str, dict[str, Feature]] = {}
        self._pseudo_pips: dict[str, dict[str, str]] = {}
        self._tile_types: dict[str, dict[str, Any]] = {}
        if not self.part_file.is_file():
            raise InputError(f"{family} does not describe {part}. Use --toolchain vivado.")

    @property
    def part_file(self) -> Path:
        return self.family / self.part / "part.yaml"

    @property
    def required_features(self) -> list[str]:
        """Lines of FASM that every bitstream for the part needs."""
        file = self.family / self.part / "required_features.fasm"
        return file.read_text("utf-8").splitlines() if file.exists() else []

    @cached_property
    def tiles(self) -> dict[str, Tile]:
        grid = json.loads((self.family / self.die / "tilegrid.json").read_bytes())
        return {
            name: Tile(name, tile["type"], tile["grid_x"], tile["grid_y"], _origins(tile))
            for name, tile in grid.items()
        }

    @cached_property
    def grid(self) -> dict[str, Tile]:
        """The tiles by nextpnr's names for them, such as X12Y34."""
        return {f"X{tile.x}Y{tile.y}": tile for tile in self.tiles.values()}

    def features(self, kind: str) -> dict[str, Feature]:
        """Those of a kind of tile. A bit of a vector is named as in INIT[5]."""
        if kind not in self._features:
            self._features[kind] = {
                _without_zeros(name): _feature(bus, bits)
                for suffix, bus in _BUSES.items()
                for name, *bits in self._rows(f"segbits_{kind.lower()}{suffix}.db")
            }
        return self._features[kind]

    def pseudo_pips(self, kind: str) -> dict[str, str]:
        """Switches without bits, as DESTINATION.SOURCE: on "always", by "default", or a "hint"."""
        if kind not in self._pseudo_pips:
            self._pseudo_pips[kind] = dict(self._rows(f"ppips_{kind.lower()}.db"))
        return self._pseudo_pips[kind]

    def tile_type(self, kind: str) -> dict[str, Any]:
        """The `wires`, `pips` and `sites` of a kind of tile."""
        if kind not in self._tile_types:
            file = self.family / f"tile_type_{kind}.json"
            self._tile_types[kind] = json.loads(file.read_bytes())
        return self._tile_types[kind]

    def _rows(self, name: str) -> list[list[str]]:
        """The words of each line, without the kind of tile that it starts with."""
        file = self.family / name
        lines = file.read_text("utf-8").splitlines() if file.exists() else []
        return [line.partition(".")[2].split() for line in lines if line]


def _origins(tile: Mapping[str, Any]) -> dict[str, int]:
    # A tile with an alias is half of a pair of pins. No design of ours has a pin.
    return {
        bus: bit_number(int(bits["baseaddr"], 16), bits["offset"], 0)
        for bus, bits in tile["bits"].items()
        if "alias" not in bits
    }


def _feature(bus: str, bits: list[str]) -> Feature:
    ones: list[int] = []
    zeros: list[int] = []
    for text in bits:
        frame, _, bit = text.lstrip("!").partition("_")
        (zeros if text[0] == "!" else ones).append(int(frame) * _FRAME_BITS + int(bit))
    return Feature(bus, tuple(ones), tuple(zeros))


def _without_zeros(name: str) -> str:
    head, bracket, index = name.partition("[")
    return f"{head}[{int(index[:-1])}]" if bracket else name
