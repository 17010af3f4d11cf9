"""A plug-in that implements `Circuit` itself, with folds, streamed weights and tiles of its own.

`whiten(x)` takes pixels of eight bytes, and flips them by a 64-bit key that changes with the row.
"""

import numpy as np
from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Circuit, Resources, Span, Timing, code_stream
from nnef_fpga.hw.logic import counter
from nnef_fpga.hw.movement.constant import ConstantBlock
from nnef_fpga.hw.parts.fifo import StreamFifo
from nnef_fpga.hw.parts.memory import rom_resources
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.plugins import Plugin

LANES = (1, 2, 4, 8)


def keys(layer):
    return np.random.default_rng(0).integers(0, 256, (layer.output.height, 1, 8), np.uint8)


class WhitenCircuit(Circuit):
    """A key from DDR serves `tile` pixels, and one on chip a whole row."""

    def folds(self, cycles):
        return [Fold(lanes=lanes) for lanes in LANES]

    def streamed_folds(self, cycles, most_bytes):
        width = self.layer.output.width
        tiles = [tile for tile in range(1, width + 1) if width % tile == 0]
        return [Fold(lanes=n, weights="ddr", tile=tile) for n in LANES for tile in tiles]

    def weight_bytes(self):
        return 8 * self.layer.output.height

    def ddr_bytes(self, fold):
        return 8 * self.layer.output.pixels // fold.tile if fold.weights == "ddr" else 0

    def weight_image(self, fold):
        repeats = self.layer.output.width // fold.tile * (fold.weights == "ddr")
        return keys(self.layer).repeat(repeats, axis=1).tobytes()

    def cycles(self, fold):
        return self.layer.output.pixels * 8 // fold.lanes

    def resources(self, fold):
        logic = Resources(lut=40 + 16 * fold.lanes)
        if fold.weights == "ddr":
            return logic
        return logic + rom_resources(self.layer.output.height, 64, fold.weights)

    def timing(self, fold):
        each = Span.each(self.layer.output.pixels)
        return Timing(np.full(len(each.first), 8 // fold.lanes), (each,), each, 1, 1)

    def block(self, fold):
        return Whiten(self.layer, fold)


class Whiten(wiring.Component):
    def __init__(self, layer, fold):
        self._layer, self._fold = layer, fold
        codes = code_stream(layer.output, fold.lanes)
        weights = {"w": In(stream.Signature(64))} if fold.weights == "ddr" else {}
        super().__init__({"i0": In(codes), "o": Out(codes), **weights})

    def elaborate(self, platform):
        m = Module()
        layer, fold = self._layer, self._fold
        if fold.weights == "ddr":
            key, pixels = self.w, fold.tile
        else:
            words = keys(layer).view("<u8").ravel().tolist()
            m.submodules.rom = rom = ConstantBlock(words=words, width=64, storage=fold.weights)
            key, pixels = rom.o, layer.output.width
        m.submodules.queue = queue = StreamFifo(width=8 * fold.lanes, depth=2)
        step = queue.i.valid & queue.i.ready
        group, ends_pixel = counter(m, 8 // fold.lanes, step, "group")
        _, ends_key = counter(m, pixels, step & ends_pixel, "pixel")
        flips = key.payload.word_select(group, 8 * fold.lanes)
        m.d.comb += [
            queue.i.valid.eq(self.i0.valid & key.valid),
            queue.i.payload.eq(self.i0.payload.as_value() ^ flips),
            self.i0.ready.eq(queue.i.ready & key.valid),
            key.ready.eq(step & ends_pixel & ends_key),
        ]
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        return m


PLUGIN = Plugin(
    shape=lambda shapes, attributes: shapes[0],
    reference=lambda layer, frames: frames[0] ^ keys(layer),
    circuit=WhitenCircuit,
)
