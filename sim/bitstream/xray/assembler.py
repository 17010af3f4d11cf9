"""Turns FASM, the list of a design's features, into the configuration bits that are set."""

import re
from collections.abc import Iterable

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream.xray.database import FRAME_WORDS, Database, Tile, bit_place

_LINE = re.compile(
    r"(?P<name>[\w.]+)(?:\[(?P<high>\d{1,4})(?::(?P<low>\d{1,4}))?\])?"
    r"(?:\s*=\s*(?:(?P<width>\d+)?\s*'(?P<base>[bodh]))?\s*(?P<digits>\w+))?"
)
_ANNOTATION = re.compile(r"\{.*\}")
_BASES = {"b": 2, "o": 8, "d": 10, "h": 16}


class _Conflict(Exception):
    """Its argument is the number of the earlier line."""


def assemble(fasm: Iterable[str], database: Database, name: str = "FASM") -> set[int]:
    """The bits that the lines and the part's required features set, by `bit_number`.

    Raises CheckError for a feature that the part lacks, and for two that conflict: they disagree
    on a bit or on a value, or are two pips into one wire.
    """
    lines = [*fasm, *database.required_features]
    assembly = _Assembly(database)
    for number, line in enumerate(lines, 1):
        try:
            assembly.add(line.partition("#")[0].strip(), number)
        except ValueError:
            raise CheckError(f"{name}:{number}: {_shown(line)} is not FASM.") from None
        except KeyError as error:
            problem = f"{database.part} has no feature {error.args[0]}"
            raise CheckError(f"{name}:{number}: {problem}.") from None
        except _Conflict as conflict:
            (first,) = conflict.args
            problem = f"{_shown(line)} conflicts with {_shown(lines[first - 1])} of line {first}"
            raise CheckError(f"{name}:{number}: {problem}.") from None
    return set(assembly.ones)


def frames(bits: Iterable[int]) -> str:
    """The frames that have a bit set, as xc7frames2bit reads them."""
    words: dict[int, list[int]] = {}
    for number in bits:
        frame, word, bit = bit_place(number)
        if frame not in words:
            words[frame] = [0] * FRAME_WORDS
        words[frame][word] |= 1 << bit
    return "".join(
        f"0x{frame:08X} {','.join(f'0x{word:08X}' for word in words[frame])}\n"
        for frame in sorted(words)
    )


class _Assembly:
    """What the lines so far have decided, each with the number of the line that did."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.ones: dict[int, int] = {}
        self._zeros: dict[int, int] = {}
        self._sources: dict[str, tuple[str, int]] = {}
        self._values: dict[str, list[tuple[int, int, int]]] = {}

    def add(self, text: str, number: int) -> None:
        if not (text := _ANNOTATION.sub("", text).strip() if "{" in text else text):
            return
        full, low, high, value = _parsed(text)
        tile_name, _, name = full.partition(".")
        if not (tile := self._database.tiles.get(tile_name)):
            raise KeyError(full)
        known = self._database.features(tile.kind)
        if name in self._database.pseudo_pips(tile.kind) and not high:
            return
        is_vector = name not in known or bool(high)
        for key in (f"{name}[{low}]", f"{name}[{high}]") if is_vector else (name,):
            if key not in known or known[key].bus not in tile.origins:
                raise KeyError(f"{tile_name}.{key}" if high else full)
        wire, _, source = name.partition(".")
        if value and wire in self._database.tile_type(tile.kind)["wires"]:
            chosen, first = self._sources.setdefault(f"{tile_name}.{wire}", (source, number))
            if chosen != source:
                raise _Conflict(first)
        else:
            self._note_value(full, (2 << high) - (1 << low), value << low, number)
        for index, digit in enumerate(f"{value:b}"[::-1], low):
            if digit == "1":
                self._turn_on(tile, f"{name}[{index}]" if is_vector else name, number)

    def _note_value(self, name: str, mask: int, value: int, number: int) -> None:
        earlier = self._values.setdefault(name, [])
        for other_mask, other, first in earlier:
            if (value ^ other) & mask & other_mask:
                raise _Conflict(first)
        earlier.append((mask, value, number))

    def _turn_on(self, tile: Tile, name: str, number: int) -> None:
        feature = self._database.features(tile.kind)[name]
        origin = tile.origins[feature.bus]
        for bit in feature.ones:
            if origin + bit in self._zeros:
                raise _Conflict(self._zeros[origin + bit])
            self.ones[origin + bit] = number
        for bit in feature.zeros:
            if origin + bit in self.ones:
                raise _Conflict(self.ones[origin + bit])
            self._zeros[origin + bit] = number


def _parsed(text: str) -> tuple[str, int, int, int]:
    """A feature's name, its lowest and highest index, and its value."""
    if not (match := _LINE.fullmatch(text)):
        raise ValueError(text)
    value = int(match["digits"] or "1", _BASES[match["base"] or "d"])
    high = int(match["high"] or 0)
    low = int(match["low"] or high)
    if low > high or value >> (high - low + 1) or int(match["width"] or 0) > high - low + 1:
        raise ValueError(text)
    return match["name"], low, high, value


def _shown(line: str) -> str:
    return repr(line.strip()[:100])
