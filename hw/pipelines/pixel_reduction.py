"""The sum or the largest of unsigned values over all beats of a pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from amaranth import Const, Module, Mux, Signal, Value

from nnef_fpga.hw.arithmetic.multiplier import add_on_chain
from nnef_fpga.hw.arithmetic.tree import Extent, Term, combine, sum_resources
from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import adder, extremum
from nnef_fpga.hw.logic import flagged, registered


@dataclass(frozen=True)
class PixelReduction:
    """Values have `bits`; a sum is kept modulo `2**result_bits`."""

    function: Literal["sum", "max"]
    channels: int
    lanes: int
    bits: int
    result_bits: int

    @property
    def _one_beat(self) -> bool:
        return self.lanes >= self.channels

    @property
    def latency(self) -> int:
        """From the last beat to the result, which is there for one cycle."""
        return 1 + (self.lanes - 1).bit_length() + (not self._one_beat)

    @property
    def resources(self) -> Resources:
        if self.function == "max":
            tree = extremum(self.bits) * (self.lanes - 1)
            root = extremum(self.bits) + Resources(lut=3 - self.bits)  # It enables a register.
        else:
            tree = sum_resources([Extent(0, 0, self.bits)] * self.lanes, self.result_bits)
            root = adder(self.result_bits) + Resources(lut=2)
        return tree if self._one_beat else tree + root

    def build(self, m: Module, values: Sequence[Value], valid: Value, last: Value) -> Value:
        in_last_beat = self.channels - (ceil_div(self.channels, self.lanes) - 1) * self.lanes
        terms = [
            Term(registered(m, value if lane < in_last_beat else Mux(last, 0, value)), 1)
            for lane, value in enumerate(values)
        ]
        joined = combine(m, terms, self._join)
        if self._one_beat:
            return joined.value

        valid, last = flagged(m, valid, joined.cycle), flagged(m, last, joined.cycle)
        running, first = Signal(self.result_bits, reset_less=True), Signal(init=1)
        with m.If(valid):
            m.d.sync += first.eq(last)
            if self.function == "sum":
                kept = Mux(first, 0, running)
                m.d.sync += running.eq(add_on_chain(joined.value, kept, Const(0, 1), len(running)))
            else:
                with m.If(first | (joined.value > running)):
                    m.d.sync += running.eq(joined.value)
        return running

    def _join(self, first: Value, second: Value) -> Value:
        if self.function == "sum":
            return (first + second)[: self.result_bits]
        return Mux(first > second, first, second)
