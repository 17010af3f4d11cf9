"""What each `Stage` does to a transfer's words, in NumPy, and the words that set a softmax up."""

import numpy as np
from amaranth.lib import data

from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.fitting import Unfit
from nnef_fpga.hw.shared.instructions import pack, unpack
from nnef_fpga.hw.shared.passes import TABLE_WORDS, Words
from nnef_fpga.quant.network import Softmax

POWER_BITS = 28
SUM_BITS = 36
DIVIDEND_BITS = 44
PIXEL_BEATS = 512
"""The most that one pixel of a softmax may take, at `Engine.softmax_lanes` codes a beat."""

HEADER = data.StructLayout({"words": 12, "channels": 12, "signed": 1, "zero": 8, "ceiling": 8})
"""A pixel's size, and the codes: a result is `zero + min(steps, ceiling)`."""

_NUMBER_BYTES = 8


def softmax_setup(engine: Engine, layer: Softmax) -> Words:
    """For each distance from the largest code its power, then each dividend, then the header.

    Each is a number in the low bytes of a word of its own.
    """
    source, output, zero = layer.inputs[0], layer.output, layer.zero_point
    words = -(-source.channels // engine.lanes)
    if words * engine.lanes > (most := PIXEL_BEATS * engine.softmax_lanes):
        raise Unfit(f"this engine's softmax takes at most {most:,} channels")
    if not output.low <= zero <= output.high:
        raise Unfit("its zero point lies outside its codes")
    powers = [*layer.exponentials.tolist(), *[0] * TABLE_WORDS][:TABLE_WORDS]
    dividends = [int(2 * power * layer.gain) for power in powers]
    sizes = max(powers), max(powers) * source.channels, max(dividends)
    if any(n >> bits for n, bits in zip(sizes, (POWER_BITS, SUM_BITS, DIVIDEND_BITS), strict=True)):
        raise Unfit("the steps of its format are too fine for the engine's softmax")
    header = {"words": words, "channels": source.channels, "signed": source.signed}
    header |= {"zero": zero % 256, "ceiling": output.high - zero}
    numbers = np.array([*powers, *dividends, pack(HEADER, header)], "<u8")
    low_bytes = numbers.view(np.uint8).reshape(-1, _NUMBER_BYTES)
    return np.pad(low_bytes, [(0, 0), (0, engine.lanes - _NUMBER_BYTES)])


def softmax(setup: Words, words: Words) -> Words:
    """Of whole pixels. Spare lanes come out as anything."""
    numbers = setup[:, :_NUMBER_BYTES].copy().view("<i8").ravel()
    header, (powers, dividends) = unpack(HEADER, int(numbers[-1])), numbers[:-1].reshape(2, -1)
    pixels = words.reshape(-1, header["words"] * words.shape[1]).copy()
    codes = pixels[:, : header["channels"]] ^ np.uint8(128 * header["signed"])
    distances = codes.max(axis=1, keepdims=True) - codes
    steps = (dividends[distances] // powers[distances].sum(axis=1, keepdims=True) + 1) // 2
    pixels[:, : header["channels"]] = (header["zero"] + np.minimum(steps, header["ceiling"])) % 256
    return pixels.reshape(words.shape)


def transposed(words: Words) -> Words:
    """Each square of `lanes` words, with its rows and columns exchanged."""
    lanes = words.shape[1]
    return words.reshape(-1, lanes, lanes).swapaxes(1, 2).reshape(words.shape)
