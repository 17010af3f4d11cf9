"""Dense layers and 1x1 convolutions with their weights wired in, at a pixel a cycle."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from amaranth import Module
from amaranth.lib import wiring

from nnef_fpga.hw.arithmetic.adder_graph import AdderGraph
from nnef_fpga.hw.arithmetic.rounded import RoundedCircuit
from nnef_fpga.hw.block import Circuit, DspTrade, Resources, Timing
from nnef_fpga.hw.engine.matrix import MatrixCircuit
from nnef_fpga.hw.pipeline import Beat, Result, from_lowest
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Conv, Window

_MOST_WEIGHTS = 16_384  # At about 14 LUTs each, more fit no part that we know.
_MOST_INPUTS = 256  # The search for shared sums weighs each pair of an output's terms.
_WORTH_CYCLES = 3  # A pixel. With more, the engine's shared multipliers take fewer LUTs.


def conv_circuit(layer: Conv) -> Circuit[Any]:
    """Only small layers that read each pixel once, by itself, can be unrolled."""
    source, output = layer.inputs[0], layer.output
    each_pixel = (source.height, source.width) == (output.height, output.width)
    small = layer.weights.size <= _MOST_WEIGHTS and source.channels <= _MOST_INPUTS
    pointwise = layer.window == Window(dilation=layer.window.dilation) and each_pixel
    return PointwiseCircuit(layer) if pointwise and small else MatrixCircuit(layer)


class UnrolledCircuit(RoundedCircuit[Conv]):
    """Takes and gives whole pixels."""

    def __init__(self, layer: Conv) -> None:
        super().__init__(layer)
        source = layer.inputs[0]
        weights = layer.weights.reshape(layer.output.channels, source.channels)
        lowest = -source.signed << (source.bits - 1)
        pairs = zip(weights.sum(axis=1).tolist(), self.requantization.bases, strict=True)
        constants = [total * lowest - base for total, base in pairs]
        self._graph = AdderGraph(weights, source.bits, constants, self.bits)

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return (self.layer.inputs[0].channels,)

    def check(self, fold: Fold) -> None:
        if fold.lanes != self.layer.output.channels:
            raise ValueError(f"if it is unrolled, lanes must be {self.layer.output.channels}")
        if fold.weights == "ddr":
            raise ValueError('if it is unrolled, it has no weights that can be in "ddr"')

    def excess(self, fold: Fold) -> list[int]:
        return [-base for base in self.requantization.bases]

    def accumulator_latency(self, fold: Fold) -> int:
        return self._graph.latency

    def accumulator_resources(self, fold: Fold) -> Resources:
        return self._graph.resources

    def accumulate(self, m: Module, fold: Fold, beat: Beat) -> Result:
        return Result(self._graph.build(m, [from_lowest(code) for code in beat.codes[0]]))


class PointwiseCircuit(MatrixCircuit):
    """The engine's folds, and those that are `unrolled`."""

    def __init__(self, layer: Conv) -> None:
        super().__init__(layer)
        self._conv = layer

    @cached_property
    def _unrolled(self) -> UnrolledCircuit:
        return UnrolledCircuit(self._conv)

    def _for(self, fold: Fold) -> Any:
        return self._unrolled if fold.unrolled else super()

    def folds(self, cycles: int) -> Iterator[Fold]:
        yield from super().folds(cycles)
        if 1 <= cycles / self.source.pixels <= _WORTH_CYCLES:
            yield Fold(lanes=self.layer.output.channels, unrolled=True)

    def check(self, fold: Fold) -> None:
        self._for(fold).check(fold)

    def dsp_trade(self, fold: Fold) -> DspTrade:
        return self._for(fold).dsp_trade(fold)

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return self._for(fold).input_lanes(fold)

    def cycles(self, fold: Fold) -> int:
        return self._for(fold).cycles(fold)

    def resources(self, fold: Fold) -> Resources:
        return self._for(fold).resources(fold)

    def timing(self, fold: Fold) -> Timing:
        return self._for(fold).timing(fold)

    def expands(self, fold: Fold) -> bool:
        return self._for(fold).expands(fold)

    def block(self, fold: Fold) -> wiring.Component:
        return self._for(fold).block(fold)
