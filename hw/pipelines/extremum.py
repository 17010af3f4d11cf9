"""The larger or the smaller code of two streams."""

from amaranth import Module, Mux

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import extremum
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.pipeline import Beat, PipelineCircuit, Result
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Extremum


class ExtremumCircuit(PipelineCircuit[Extremum]):
    def latency(self, fold: Fold) -> int:
        return 2

    def datapath_resources(self, fold: Fold) -> Resources:
        return extremum(self.layer.output.bits) * fold.lanes

    def datapath(self, m: Module, fold: Fold, beat: Beat) -> Result:
        codes = []
        for pair in zip(*beat.codes, strict=True):
            first, second = (registered(m, code) for code in pair)
            wins = first > second if self.layer.function == "max" else first < second
            codes.append(registered(m, Mux(wins, first, second)))
        return Result(codes)
