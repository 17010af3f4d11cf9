"""Dense layers and 1x1 convolutions with their weights wired in, at a pixel a cycle."""

from amaranth import Module

from nnef_fpga.hw.arithmetic.adder_graph import AdderGraph
from nnef_fpga.hw.arithmetic.rounded import RoundedCircuit
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.pipeline import Beat, Result, from_lowest
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Conv, Window

_MOST_WEIGHTS = 16_384  # At about 14 LUTs each, more fit no part that we know.
_MOST_INPUTS = 256  # The search for shared sums weighs each pair of an output's terms.
_WORTH_CYCLES = 3  # A pixel. With more, the other ways take fewer LUTs.


def suits(layer: Conv) -> bool:
    """Only small layers that read each pixel once, by itself, can be unrolled."""
    source, output = layer.inputs[0], layer.output
    each_pixel = (source.height, source.width) == (output.height, output.width)
    small = layer.weights.size <= _MOST_WEIGHTS and source.channels <= _MOST_INPUTS
    return small and each_pixel and layer.window == Window(dilation=layer.window.dilation)


def pays(layer: Conv, cycles: int) -> bool:
    return 1 <= cycles / layer.output.pixels <= _WORTH_CYCLES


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

    def excess(self, fold: Fold) -> list[int]:
        return [-base for base in self.requantization.bases]

    def accumulator_latency(self, fold: Fold) -> int:
        return self._graph.latency

    def accumulator_resources(self, fold: Fold) -> Resources:
        return self._graph.resources

    def accumulate(self, m: Module, fold: Fold, beat: Beat) -> Result:
        return Result(self._graph.build(m, [from_lowest(code) for code in beat.codes[0]]))
