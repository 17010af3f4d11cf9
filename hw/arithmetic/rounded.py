"""Pipelines that end in a requantizer."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import TypeVar

from amaranth import Module

from nnef_fpga.hw.arithmetic.requantizer import REBASE_CYCLES, Excess, Requantization
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.pipeline import Beat, PipelineCircuit, Result, flopped
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds

R = TypeVar(
    "R",
    bound=net.Add
    | net.Multiply
    | net.PositionScale
    | net.GlobalPool
    | net.ChannelReduce
    | net.Conv,
)


class RoundedCircuit(PipelineCircuit[R]):
    """Computes accumulators, modulo `2**bits` and with `excess` added, and rounds them."""

    def __init__(self, layer: R, equivalent: R | None = None) -> None:
        super().__init__(layer)
        built = equivalent or layer
        self.requantization = Requantization(
            built.rounding, *accumulator_bounds(built), layer.output
        )
        self.bits = self.requantization.accumulator_bits
        self._takes_dsps = cache(lambda fold: bool(self.resources(fold).dsp))

    @abstractmethod
    def accumulator_latency(self, fold: Fold) -> int: ...

    @abstractmethod
    def accumulator_resources(self, fold: Fold) -> Resources: ...

    @abstractmethod
    def accumulate(self, m: Module, fold: Fold, beat: Beat) -> Result: ...

    @abstractmethod
    def excess(self, fold: Fold) -> Excess: ...

    def variants(self, lanes: int) -> Iterable[Fold]:
        return self.styles(Fold(lanes=lanes))

    def styles(self, fold: Fold) -> list[Fold]:
        """`fold` with multipliers in LUTs, and in DSPs if it would use any."""
        on_dsps = [fold] if self._takes_dsps(fold) else []
        return [fold.model_copy(update={"requantizer": "lut"}), *on_dsps]

    def latency(self, fold: Fold) -> int:
        skipped = 0 if self.requantization.rebases(self.excess(fold)) else REBASE_CYCLES
        return self.accumulator_latency(fold) + self.requantization.latency(fold) - skipped

    def datapath_resources(self, fold: Fold) -> Resources:
        rounding = self.requantization.resources(fold, self.excess(fold))
        return self.accumulator_resources(fold) + rounding

    def datapath(self, m: Module, fold: Fold, beat: Beat) -> Result:
        sums = self.accumulate(m, fold, beat)
        requantization, excess = self.requantization, self.excess(fold)
        group = flopped(m, beat.group, self.accumulator_latency(fold) - 1)
        if requantization.rebases(excess):
            codes = requantization.build(m, fold, sums.codes, flopped(m, group), excess)
        else:
            codes = requantization.build_rebased(m, fold, sums.codes, group)
        return replace(sums, codes=codes)
