"""Frames of codes as the beats of a stream between blocks, and back."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.manifest import Beats
from nnef_fpga.quant.network import Ints


def to_beats(layout: Beats, frames: Ints, rng: np.random.Generator) -> list[int]:
    """The payloads that carry `frames[..., channels]`, with random bits in the spare lanes."""
    pixels = np.reshape(frames, (-1, layout.channels))
    codes = rng.integers(1 << layout.bits, size=(len(pixels), layout.per_pixel * layout.lanes))
    codes[:, : layout.channels] = pixels
    bits = (codes.reshape(-1, layout.lanes, 1) >> np.arange(layout.bits) & 1).astype(np.uint8)
    rows = np.packbits(bits.reshape(len(bits), -1), axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def from_beats(layout: Beats, payloads: Sequence[int]) -> Ints:
    """The codes `[pixels, channels]` in the payloads of whole pixels."""
    size = -(-layout.lanes * layout.bits // 8)
    data = b"".join(payload.to_bytes(size, "little") for payload in payloads)
    return from_rows(layout, np.frombuffer(data, np.uint8).reshape(-1, size))


def from_rows(layout: Beats, rows: NDArray[np.uint8]) -> Ints:
    """As `from_beats`, with each payload a row of little-endian bytes."""
    codes = np.zeros((len(rows), layout.lanes), np.int64)
    for lane in range(layout.lanes):
        start = lane * layout.bits
        for byte in range(start // 8, -(-(start + layout.bits) // 8)):
            part, shift = rows[:, byte].astype(np.int64), 8 * byte - start
            codes[:, lane] |= part << shift if shift >= 0 else part >> -shift
    codes &= (1 << layout.bits) - 1
    if layout.signed:
        codes -= codes >> (layout.bits - 1) << layout.bits
    return codes.reshape(-1, layout.per_pixel * layout.lanes)[:, : layout.channels]
