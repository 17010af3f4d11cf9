"""Reduces all pixels to one, keeping one running value a channel."""

from dataclasses import replace

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value

from nnef_fpga.hw.arithmetic.multiplier import add_on_chain
from nnef_fpga.hw.arithmetic.rounded import RoundedCircuit
from nnef_fpga.hw.block import Resources, Span, Timing
from nnef_fpga.hw.costs import adder, extremum
from nnef_fpga.hw.logic import flagged, last_step, registered, split
from nnef_fpga.hw.parts.memory import ram, ram_resources
from nnef_fpga.hw.pipeline import Beat, Result, counter_resources, from_lowest
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import GlobalPool

_MOST_GROUPS_IN_REGISTERS = 2


class GlobalPoolCircuit(RoundedCircuit[GlobalPool]):
    """The output leaves while the last pixel comes in."""

    @property
    def _running_bits(self) -> int:
        return self.bits if self.layer.function == "sum" else self.layer.inputs[0].bits

    def excess(self, fold: Fold) -> list[int]:
        """A sum starts from the first channel's base, which spares the requantizer an adder."""
        excess = (
            -self.requantization.bases[0] if self.layer.function == "sum" else self._code_offset
        )
        return [excess] * self.layer.output.channels

    @property
    def _code_offset(self) -> int:
        source = self.layer.inputs[0]
        return source.signed << (source.bits - 1)

    def accumulator_latency(self, fold: Fold) -> int:
        return 2

    def accumulator_resources(self, fold: Fold) -> Resources:
        width, groups = fold.lanes * self._running_bits, self.groups(fold)
        bits = self._running_bits
        join = adder(bits) if self.layer.function == "sum" else extremum(bits)
        total = join * fold.lanes + Resources(lut=fold.lanes + 3)
        if groups > _MOST_GROUPS_IN_REGISTERS:
            total += ram_resources(groups, width, "lut")
        return total + counter_resources(groups) + counter_resources(self.layer.inputs[0].pixels)

    def timing(self, fold: Fold) -> Timing:
        last = np.array([self.layer.inputs[0].pixels - 1])
        return replace(super().timing(fold), output=Span(last, last))

    def accumulate(self, m: Module, fold: Fold, beat: Beat) -> Result:
        pixel_ends = beat.taken & beat.last
        last_pixel = last_step(m, self.layer.inputs[0].pixels, pixel_ends, "pixel")
        first_pixel = Signal(init=1)
        with m.If(pixel_ends):
            m.d.sync += first_pixel.eq(last_pixel)

        bits, first = self._running_bits, registered(m, first_pixel)
        updated = Signal(fold.lanes * bits)
        earlier = self._previous_pixel(m, fold, updated, beat)
        m.d.comb += updated.eq(
            Cat(
                self._join(first, running, registered(m, from_lowest(code)))
                for running, code in zip(split(earlier, bits), beat.codes[0], strict=True)
            )
        )
        return Result(split(registered(m, updated), bits), due=last_pixel)

    def _join(self, first: Value, running: Value, code: Value) -> Value:
        if self.layer.function == "sum":
            start = -self.requantization.bases[0] - self._code_offset * self.layer.inputs[0].pixels
            running = Mux(first, Const(start % (1 << self.bits), self.bits), running)
            return add_on_chain(code, running, Const(0, 1), self.bits)
        wins = code > running if self.layer.function == "max" else code < running
        return Mux(first | wins, code, running)

    def _previous_pixel(self, m: Module, fold: Fold, word: Value, beat: Beat) -> Value:
        """What `word` was for the same group, a cycle after `beat`."""
        groups, taken = self.groups(fold), flagged(m, beat.taken)
        if groups <= _MOST_GROUPS_IN_REGISTERS:
            return registered(m, word, groups, when=taken)
        m.submodules.running = cells = ram(groups, len(word), "lut")
        reader, writer = cells.read_port(), cells.write_port()
        m.d.comb += [
            reader.addr.eq(beat.group),
            writer.addr.eq(registered(m, beat.group)),
            writer.data.eq(word),
            writer.en.eq(taken),
        ]
        return reader.data
