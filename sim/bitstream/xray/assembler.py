"""Turns FASM, the list of a design's features, into the configuration bits that are set."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream.xray.database import FRAME_WORDS, Database, Feature, bit_place

_LINE = re.compile(
    r"(?P<name>[\w.]+)(?:\[(?P<high>\d+)(?::(?P<low>\d+))?\])?"
    r"(?:\s*=\s*(?:(?P<width>\d+)?\s*'(?P<base>[bodh]))?\s*(?P<digits>\w+))?"
)
_ANNOTATION = re.compile(r"\{.*\}")
_BASES = {"b": 2, "o": 8, "d": 10, "h": 16}


def assemble(fasm: Iterable[str], database: Database, name: str = "FASM") -> set[int]:
    """The bits that the lines and the part's required features set, by `bit_number`.

    Raises CheckError for a feature that the part lacks, and for two that disagree on a bit.
    """
    lines = [*fasm, *database.required_features]
    ones: set[int] = set()
    zeros: set[int] = set()
    for _, origin, feature in _features(lines, database, name):
        for bit in feature.ones:
            ones.add(origin + bit)
        for bit in feature.zeros:
            zeros.add(origin + bit)
    if disputed := ones & zeros:
        bit = min(disputed)
        by_value = {
            bit - origin in feature.ones: number
            for number, origin, feature in _features(lines, database, name)
            if bit - origin in chain(feature.ones, feature.zeros)
        }
        first, second = sorted(by_value.values())
        raise CheckError(
            f"{name}:{second}: {_shown(lines[second - 1])} conflicts with "
            f"{_shown(lines[first - 1])} of line {first}."
        )
    return ones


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


def _features(
    lines: list[str], database: Database, name: str
) -> Iterator[tuple[int, int, Feature]]:
    """The line's number, its tile's first bit and the feature, for each one that is on."""
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip()
        if not text:
            continue
        tile_name, _, rest = text.partition(".")
        tile = database.tiles.get(tile_name)
        known = database.features(tile.kind) if tile else {}
        bitless = database.pseudo_pips(tile.kind) if tile else {}
        try:
            # Nearly every line is a bare switch, which needs no parsing.
            values = [(rest, True)] if rest in known or rest in bitless else _values(text)
        except ValueError:
            raise CheckError(f"{name}:{number}: {_shown(line)} is not FASM.") from None
        for key, on in values:
            feature = known.get(key) or known.get(f"{key}[0]")
            if tile and feature and feature.bus in tile.origins:
                if on:
                    yield number, tile.origins[feature.bus], feature
            elif key not in bitless:
                raise CheckError(
                    f"{name}:{number}: {database.part} has no feature {tile_name}.{key}."
                )


def _values(text: str) -> list[tuple[str, bool]]:
    """The features that a line turns on, without their tile; and, as off, a vector's two ends."""
    if not (text := _ANNOTATION.sub("", text).strip()):
        return []
    if not (match := _LINE.fullmatch(text)):
        raise ValueError(text)
    key = match["name"].partition(".")[2]
    value = int(match["digits"] or "1", _BASES[match["base"] or "d"])
    high = int(match["high"] or 0)
    low = int(match["low"] or high)
    if low > high or value >> (high - low + 1) or int(match["width"] or 0) > high - low + 1:
        raise ValueError(text)
    if match["high"] is None:
        return [(key, bool(value))]
    on = [(f"{key}[{n}]", True) for n, bit in enumerate(f"{value:b}"[::-1], low) if bit == "1"]
    return [(f"{key}[{low}]", False), (f"{key}[{high}]", False), *on]


def _shown(line: str) -> str:
    return repr(line.strip()[:100])
