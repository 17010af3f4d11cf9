"""Max pooling and windowed sums."""

from collections.abc import Iterator

from amaranth import Module, Mux, Shape, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.arithmetic.tree import Extent, Term, combine, sum_resources, tree_latency
from nnef_fpga.hw.block import Resources, useful_folds
from nnef_fpga.hw.costs import extremum
from nnef_fpga.hw.engine.engine import Engine
from nnef_fpga.hw.engine.windowed import WindowedCircuit
from nnef_fpga.hw.logic import split
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Pool


class TapReducer(wiring.Component):
    """Reduces `codes[tap, channel]` over the taps that are read at once. It never stalls."""

    def __init__(self, layer: Pool, fold: Fold, sum_bits: int) -> None:
        self._layer, self._fold, self._sum_bits = layer, fold, sum_bits
        codes = fold.taps * fold.pe * layer.inputs[0].bits
        super().__init__({"codes": In(codes), "sums": Out(fold.pe * sum_bits)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        source = self._layer.inputs[0]
        codes = split(self.codes, source.bits, signed=source.signed)

        def join(first: Value, second: Value) -> Value:
            if self._layer.function == "sum":
                return first + second
            return Mux(first > second, first, second)

        for channel, place in enumerate(split(self.sums, self._sum_bits)):
            terms = [Term(code, 0) for code in codes[channel :: self._fold.pe]]
            m.d.comb += place.eq(combine(m, terms, join).value)
        return m


class PoolCircuit(WindowedCircuit[Pool]):
    """Reads `pe` channels of `taps` taps a cycle."""

    def folds(self, cycles: int) -> Iterator[Fold]:
        for taps in range(1, self.layer.window.taps + 1):
            if self.layer.window.taps % taps == 0:
                for pe in useful_folds(self.source.channels):
                    yield from self.completed(Fold(pe=pe, taps=taps), cycles)

    def check(self, fold: Fold) -> None:
        super().check(fold)
        if self.layer.window.taps % fold.taps:
            raise ValueError(f"taps must divide {self.layer.window.taps}")
        if fold.pixels * fold.tile > 1:
            raise ValueError("a pool's pixels and tile must be 1")

    def sum_shape(self) -> Shape:
        bits = self.requantization.accumulator_bits
        if self.layer.function == "max":
            bits = max(bits, self.source.bits)
        return Shape(bits, self.source.signed)

    def sum_latency(self, fold: Fold) -> int:
        return tree_latency([0] * fold.taps)

    def resources(self, fold: Fold) -> Resources:
        bits = self.source.bits
        if self.layer.function == "max":
            tree = extremum(bits) * (fold.taps - 1)
        else:
            terms = [Extent(0, 0, bits, self.source.signed)] * fold.taps
            tree = sum_resources(terms, self.sum_shape().width)
        return super().resources(fold) + tree * fold.pe

    def block(self, fold: Fold) -> wiring.Component:
        schedule = self.schedule(fold)
        return Engine(
            schedule,
            arithmetic=TapReducer(self.layer, fold, self.sum_shape().width),
            requantizer=self.requantization.block(fold, groups=schedule.accumulation.groups),
        )
