"""Reduces each pixel's codes to one."""

from collections.abc import Iterable
from dataclasses import replace

from amaranth import Cat, Const, Module

from nnef_fpga.hw.arithmetic.rounded import RoundedCircuit
from nnef_fpga.hw.block import Resources, Timing
from nnef_fpga.hw.pipeline import Beat, Result, counter_resources, from_lowest
from nnef_fpga.hw.pipelines.pixel_reduction import PixelReduction
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import ChannelReduce


class ChannelReduceCircuit(RoundedCircuit[ChannelReduce]):
    """Takes `simd` codes a cycle.

    The least code is the largest complement. To find an index, its complement is put below the
    code, so that of equal codes the first is the largest.
    """

    def variants(self, lanes: int) -> Iterable[Fold]:
        return self.styles(Fold(simd=lanes))

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return (fold.simd,)

    def check(self, fold: Fold) -> None:
        super().check(fold)
        channels = self.layer.inputs[0].channels
        if fold.simd > channels or (fold.simd < channels and fold.simd.bit_count() != 1):
            raise ValueError(
                f"simd must be {channels}, the input's channels, or a smaller power of two"
            )

    def excess(self, fold: Fold) -> list[int]:
        source = self.layer.inputs[0]
        codes = {"sum": source.channels, "max": 1, "min": 1}.get(self.layer.function, 0)
        return [codes * source.signed << (source.bits - 1)]

    @property
    def _index_bits(self) -> int:
        finds_index = self.layer.function.startswith("arg")
        return (self.layer.inputs[0].channels - 1).bit_length() if finds_index else 0

    def _reduction(self, fold: Fold) -> PixelReduction:
        source = self.layer.inputs[0]
        if self.layer.function == "sum":
            return PixelReduction("sum", source.channels, fold.simd, source.bits, self.bits)
        bits = source.bits + self._index_bits
        return PixelReduction("max", source.channels, fold.simd, bits, bits)

    def accumulator_latency(self, fold: Fold) -> int:
        return self._reduction(fold).latency

    def accumulator_resources(self, fold: Fold) -> Resources:
        inverters = self.layer.inputs[0].bits if self.layer.function.endswith("min") else 1
        around = Resources(lut=inverters * fold.simd) + counter_resources(self.groups(fold))
        return self._reduction(fold).resources + around

    def timing(self, fold: Fold) -> Timing:
        timing = super().timing(fold)
        return replace(timing, first_delay=timing.first_delay + self.groups(fold) - 1)

    def accumulate(self, m: Module, fold: Fold, beat: Beat) -> Result:
        function, lane_bits = self.layer.function, (fold.simd - 1).bit_length()
        keys = []
        for lane, code in enumerate(map(from_lowest, beat.codes[0])):
            index = Cat(Const(lane, lane_bits), beat.group)[: self._index_bits]
            keys.append(Cat(~index, ~code if function.endswith("min") else code))
        found = self._reduction(fold).build(m, keys, beat.taken, beat.last)
        if function.startswith("arg"):
            found = ~found[: self._index_bits]
        return Result([~found if function == "min" else found], due=beat.last)
