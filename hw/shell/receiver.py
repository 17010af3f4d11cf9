"""Unpacks the input port's beats."""

from collections.abc import Iterator

from amaranth import Cat, Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, Timing, ceil_div, code_stream
from nnef_fpga.hw.movement.reshape import FlatCircuit
from nnef_fpga.hw.parts.converter import Converter, converter_latency, converter_resources
from nnef_fpga.hw.parts.fifo import SKID_DEPTH, StreamFifo, fifo_resources
from nnef_fpga.hw.parts.lanes import codes_of, require_gapless
from nnef_fpga.hw.parts.links import link
from nnef_fpga.hw.plan import Fold
from nnef_fpga.hw.shell.ports import Receive, lanes_to_offer
from nnef_fpga.hw.shell.transport import widening_resources


class ReceiveCircuit(FlatCircuit[Receive]):
    reads_port = True

    def folds(self, cycles: int) -> Iterator[Fold]:
        return (Fold(lanes=n) for n in lanes_to_offer(self.layer.output, self.layer.port_lanes))

    def check(self, fold: Fold) -> None:
        require_gapless(self.layer.output, fold.lanes, "lanes")

    def cycles(self, fold: Fold) -> int:
        return max(self.layer.frame_beats, ceil_div(codes_of(self.layer.output), fold.lanes))

    def resources(self, fold: Fold) -> Resources:
        output, port_lanes = self.layer.output, self.layer.port_lanes
        converter = converter_resources(codes_of(output), output.bits, port_lanes, fold.lanes)
        skid = fifo_resources(port_lanes * output.bits, SKID_DEPTH, "lut")
        in_shell, _ = widening_resources(self.layer.port_bits)
        return converter + skid + in_shell

    def timing(self, fold: Fold) -> Timing:
        codes = codes_of(self.layer.output)
        latency = 1 + converter_latency(codes, self.layer.port_lanes, fold.lanes)
        gathering = ceil_div(fold.lanes, self.layer.port_lanes) - 1
        return self.even_timing(fold, gathering + latency, latency)

    def block(self, fold: Fold) -> wiring.Component:
        return Receiver(self.layer, lanes=fold.lanes)


class Receiver(wiring.Component):
    """Unpacks the beats of the input port, which come on `port`."""

    def __init__(self, layer: Receive, *, lanes: int) -> None:
        self._layer, self._lanes = layer, lanes
        words = data.ArrayLayout(layer.code_bits, layer.port_lanes)
        super().__init__(
            {"port": In(stream.Signature(words)), "o": Out(code_stream(layer.output, lanes))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layer, bits = self._layer, self._layer.output.bits
        m.submodules.skid = skid = StreamFifo(width=layer.port_lanes * bits, depth=SKID_DEPTH)
        m.submodules.converter = converter = Converter(
            channels=codes_of(layer.output),
            bits=bits,
            lanes_in=layer.port_lanes,
            lanes_out=self._lanes,
        )
        link(m, self.port, skid.i, Cat(word[:bits] for word in self.port.payload))
        wiring.connect(m, skid.o, converter.i)
        wiring.connect(m, converter.o, wiring.flipped(self.o))
        return m
