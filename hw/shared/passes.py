"""A pass: one matrix of weights, held still while a tile's pixels go by.

In the queue of parameters a pass is its header, its weights, its requantizers and its tables, each
in whole words. Beyond the header, byte `n` of a word is for lane `n`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import numpy as np
from amaranth.lib import data
from numpy.typing import NDArray

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.shared.config import ADDRESS_BITS, Engine
from nnef_fpga.hw.shared.instructions import pack, unpack
from nnef_fpga.quant.network import Ints

Words = NDArray[np.uint8]
"""`[words, lanes]`."""

OUTSIDE = 255
"""A tap with this `row` is outside the tensor at every pixel, and so reads a constant."""
TABLE_WORDS = 256
PRODUCT_BITS = 10
LARGEST_BITS = 18
DISTANCE_BITS = 25
MULTIPLIER_BITS = 35
ADDEND_BITS = 40
LEAST_SHIFT = 20
MOST_SHIFT = LEAST_SHIFT + 31


class Mode(IntEnum):
    """What becomes of a pixel's accumulator `a`, given the array's sum `s`."""

    FIRST = 0
    """`s`"""
    ADD = 1
    """`a + s`"""
    UP = 2
    """`(a << 8) + s`"""
    DOWN = 3
    """`(a >> 8) + s`"""
    LARGEST = 4
    """`max(a, s)`, of signed numbers that both fit `LARGEST_BITS`."""
    PRODUCT = 5
    """`a * s`, of signed numbers that both fit `PRODUCT_BITS`, if the engine has `products`."""


class Matrix(IntEnum):
    """How a pass gets its weights."""

    KEPT = 0
    DENSE = 1
    DIAGONAL = 2


@dataclass(frozen=True)
class Tap:
    """A word that each pixel reads, `offset` words from the pixel's source address.

    `row` and `column` serve only to tell whether it is inside the tensor. Two taps of a pass must
    have the same offset or lie in different banks, unless one is `OUTSIDE`.
    """

    offset: int
    row: int = 0
    column: int = 0


@dataclass(frozen=True)
class Rescale:
    """One lane's requantizer, from an accumulator to a byte.

    With `u = accumulator + bias`, saturated to `DISTANCE_BITS`, the byte is the low eight bits of
    `zero + clamp((u * multiplier + addend) >> shift, -below, above)`. Where `u < 0`, `lower` takes
    the place of multiplier and addend; it needs an engine with two slopes.
    """

    bias: int = 0
    multiplier: int = 1 << LEAST_SHIFT
    addend: int = 0
    shift: int = LEAST_SHIFT
    zero: int = 0
    below: int = 128
    above: int = 127
    lower: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Pass:
    """Weights, requantizers and tables that a pass leaves out stay as an earlier pass set them.

    `weights` is `[tap, lane read, lane of the sum]`, or `[tap, lane]` if each lane keeps to itself.
    `tables` is `[byte, lane]`. A pass with a `target` requantizes its accumulators, and writes each
    pixel's word that far from the pixel's target address.
    """

    taps: tuple[Tap, ...]
    mode: Mode = Mode.FIRST
    weights: Ints | NDArray[np.int8] | None = None
    rescales: Sequence[Rescale] | None = None
    tables: Ints | Words | None = None
    target: int | None = None

    @property
    def matrix(self) -> Matrix:
        if self.weights is None:
            return Matrix.KEPT
        return Matrix.DENSE if self.weights.ndim == 3 else Matrix.DIAGONAL


TAP = data.StructLayout({"offset": ADDRESS_BITS, "row": 8, "column": 8})


@cache
def header_layout(slots: int) -> data.StructLayout:
    flags = dict.fromkeys(("writes", "rescales", "tables"), 1)
    fields = {"used": 2, "mode": 3, "matrix": 2, **flags, "target": ADDRESS_BITS}
    return data.StructLayout({**fields, "taps": data.ArrayLayout(TAP, slots)})


@cache
def rescale_layout(slopes: int) -> data.StructLayout:
    """Fields are in the order in which the requantizer's stages use them."""
    lines = {"multipliers": (MULTIPLIER_BITS, slopes), "addends": (ADDEND_BITS, slopes)}
    arrays = {name: data.ArrayLayout(*shape) for name, shape in lines.items()}
    return data.StructLayout({"bias": 32, **arrays, "shift": 5, "below": 8, "above": 8, "zero": 8})


@cache
def header_words(engine: Engine) -> int:
    return ceil_div(header_layout(engine.slots).size, engine.word_bits)


@cache
def rescale_words(engine: Engine) -> int:
    return ceil_div(rescale_layout(engine.slopes).size, 8)


def encode_pass(engine: Engine, given: Pass) -> Words:
    lanes, used = engine.lanes, len(given.taps)
    if not 1 <= used <= engine.slots:
        raise ValueError(f"a pass has 1 to {engine.slots} taps, not {used}")
    header = {
        "used": used,
        "mode": given.mode,
        "matrix": given.matrix,
        "writes": given.target is not None,
        "rescales": given.rescales is not None,
        "tables": given.tables is not None,
        "target": given.target or 0,
        "taps": [vars(tap) for tap in (*given.taps, *[Tap(0)] * (engine.slots - used))],
    }
    bits = pack(header_layout(engine.slots), header)
    parts = [np.frombuffer(bits.to_bytes(header_words(engine) * lanes, "little"), np.uint8)]
    if given.weights is not None:
        if given.weights.shape not in ((used, lanes), (used, lanes, lanes)):
            raise ValueError(f"weights of shape {given.weights.shape} do not suit {used} taps")
        if given.weights.min() < -128 or given.weights.max() > 127:
            raise ValueError("a pass's weights must lie in -128..127")
        parts.append(given.weights.astype(np.uint8))
    if given.rescales is not None:
        rows = b"".join(_encode_rescale(engine, rescale) for rescale in given.rescales)
        parts.append(np.frombuffer(rows, np.uint8).reshape(lanes, rescale_words(engine)).T)
    if given.tables is not None:
        parts.append(given.tables.astype(np.uint8).reshape(TABLE_WORDS, lanes))
    return np.concatenate([part.reshape(-1, lanes) for part in parts])


def decode_pass(engine: Engine, take: Callable[[int], Words]) -> Pass:
    """The next pass, where `take(n)` gives the queue's next `n` words."""
    bits = int.from_bytes(take(header_words(engine)).tobytes(), "little")
    header = unpack(header_layout(engine.slots), bits)
    lanes, used = engine.lanes, header["used"]
    weights = rescales = None
    if header["matrix"] == Matrix.DENSE:
        weights = take(used * lanes).astype(np.int8).reshape(used, lanes, lanes)
    elif header["matrix"] == Matrix.DIAGONAL:
        weights = take(used).astype(np.int8)
    if header["rescales"]:
        rows = take(rescale_words(engine)).T
        rescales = [_decode_rescale(engine, row.tobytes()) for row in rows]
    return Pass(
        taps=tuple(Tap(**header["taps"][slot]) for slot in range(used)),
        mode=Mode(header["mode"]),
        weights=weights,
        rescales=rescales,
        tables=take(TABLE_WORDS) if header["tables"] else None,
        target=header["target"] if header["writes"] else None,
    )


def signed(value: int, bits: int) -> int:
    """The low `bits` of `value`, as two's complement."""
    return (value + (1 << (bits - 1))) % (1 << bits) - (1 << (bits - 1))


def _unsigned(value: int, bits: int) -> int:
    if value != signed(value, bits):
        raise ValueError(f"{value} does not fit a requantizer's {bits} bits")
    return value % (1 << bits)


def _encode_rescale(engine: Engine, rescale: Rescale) -> bytes:
    if rescale.lower and engine.slopes == 1:
        raise ValueError("this engine's requantizers have one slope")
    upper = rescale.multiplier, rescale.addend
    lines = upper, rescale.lower or upper
    fields = vars(rescale) | {
        "bias": rescale.bias % (1 << 32),
        "multipliers": [_unsigned(line[0], MULTIPLIER_BITS) for line in lines],
        "addends": [_unsigned(line[1], ADDEND_BITS) for line in lines],
        "shift": rescale.shift - LEAST_SHIFT,
        "zero": rescale.zero % 256,
    }
    return pack(rescale_layout(engine.slopes), fields).to_bytes(rescale_words(engine), "little")


def _decode_rescale(engine: Engine, row: bytes) -> Rescale:
    fields = unpack(rescale_layout(engine.slopes), int.from_bytes(row, "little"))
    multipliers, addends = fields.pop("multipliers"), fields.pop("addends")
    upper, *lower = (
        (signed(multipliers[line], MULTIPLIER_BITS), signed(addends[line], ADDEND_BITS))
        for line in range(engine.slopes)
    )
    fields |= {"bias": signed(fields["bias"], 32), "shift": fields["shift"] + LEAST_SHIFT}
    other = lower[0] if lower and lower[0] != upper else None
    return Rescale(multiplier=upper[0], addend=upper[1], lower=other, **fields)
