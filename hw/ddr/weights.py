"""An engine's weights as a stream of words, from a ROM or from DDR."""

from collections.abc import Sequence

import numpy as np
from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import counter_chain
from nnef_fpga.hw.ddr.decompressor import Compression, Decompressor
from nnef_fpga.hw.ddr.read_master import BEAT_BYTES
from nnef_fpga.hw.logic import counter, flagged, registered
from nnef_fpga.hw.parts.converter import Converter, converter_resources
from nnef_fpga.hw.parts.memory import rom, rom_resources
from nnef_fpga.hw.plan import Storage
from nnef_fpga.quant.network import Ints


def word_bytes(fields: Ints, bits: int) -> np.ndarray:
    """`fields[word, field]` of `bits` each, lowest first, as `[word, byte]`."""
    if bits == 8:
        return fields.astype(np.uint8)
    planes = np.stack([(fields >> bit).astype(np.uint8) & 1 for bit in range(bits)], axis=-1)
    return np.packbits(planes.reshape(len(fields), -1), axis=1, bitorder="little")


def image_bytes(depth: int, bits: int) -> int:
    return ceil_div(depth * ceil_div(bits, 8), BEAT_BYTES) * BEAT_BYTES


def weight_rom_resources(depth: int, bits: int, storage: Storage) -> Resources:
    address = Resources(lut=depth.bit_length() / 2 + 4) + counter_chain(depth)
    return rom_resources(depth, bits, storage) + address


def weight_feed_resources(depth: int, bits: int, compression: Compression | None) -> Resources:
    cutting = converter_resources(**_cut(depth, bits, compression))
    return cutting + compression.resources() if compression else cutting


def _cut(depth: int, bits: int, compression: Compression | None) -> dict[str, int]:
    """The converter that makes words, of bytes or of decompressed fields."""
    unit, given = (compression.bits, compression.lanes) if compression else (8, BEAT_BYTES)
    lanes = ceil_div(bits, unit)
    return {"channels": depth * lanes, "bits": unit, "lanes_in": given, "lanes_out": lanes}


class WeightRom(wiring.Component):
    """Emits its words in turn, for ever."""

    def __init__(self, words: Sequence[int], bits: int, storage: Storage) -> None:
        self._words = list(words) * 2 if len(words) == 1 else words
        self._storage = storage
        super().__init__({"o": Out(stream.Signature(bits))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.rom = words = rom(self._words, len(self.o.payload), self._storage)
        port = words.read_port()
        advance = ~self.o.valid | self.o.ready
        m.d.comb += [
            port.addr.eq(counter(m, len(self._words), advance, "address")[0]),
            port.en.eq(advance),
            self.o.payload.eq(port.data),
            self.o.valid.eq(flagged(m, advance | self.o.valid)),
        ]
        return m


class WeightFeed(wiring.Component):
    """Cuts the beats of a DDR image into its `depth` words.

    With no `decompressor`, the image has each word padded to whole bytes.
    """

    def __init__(self, depth: int, bits: int, decompressor: Decompressor | None = None) -> None:
        self._decompressor = decompressor
        self._cut = _cut(depth, bits, decompressor.compression if decompressor else None)
        super().__init__(
            {"i": In(stream.Signature(8 * BEAT_BYTES)), "o": Out(stream.Signature(bits))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.cut = cut = Converter(**self._cut)
        source = wiring.flipped(self.i)
        if self._decompressor is not None:
            m.submodules.decompressor = self._decompressor
            wiring.connect(m, source, self._decompressor.i)
            source = self._decompressor.o
        wiring.connect(m, source, cut.i)
        # A word stays for a whole tile, so the next one must be gathered behind a register.
        advance = ~self.o.valid | self.o.ready
        m.d.comb += [
            self.o.payload.eq(registered(m, cut.o.payload.as_value(), when=advance)),
            self.o.valid.eq(flagged(m, cut.o.valid, when=advance)),
            cut.o.ready.eq(advance),
        ]
        return m
