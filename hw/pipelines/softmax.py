"""Softmax over channels, in three passes over each pixel: the largest, the sum, the quotients."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from amaranth import Cat, Const, Module, Mux, Signal, Value

from nnef_fpga.hw.arithmetic.divider import divide, divider_resources
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import adder, counter_chain
from nnef_fpga.hw.logic import flagged, last_step, registered, split
from nnef_fpga.hw.parts.constant_table import ConstantTable
from nnef_fpga.hw.parts.memory import ram, ram_resources
from nnef_fpga.hw.pipeline import (
    Beat,
    PipelineCircuit,
    Result,
    counter_resources,
    delay_resources,
    from_lowest,
)
from nnef_fpga.hw.pipelines.pixel_reduction import PixelReduction
from nnef_fpga.hw.pipelines.table import on_chip
from nnef_fpga.hw.plan import Fold, Storage
from nnef_fpga.quant.network import Softmax

_LOOKUP_CYCLES = 2
_MOST_GROUPS_IN_LUTS = 64


@dataclass(frozen=True)
class _Pass:
    """Reduces a pixel while storing a word a beat, and then gives the words again, with no gap.

    The next pixel takes at least as long to come in, so two never overlap.
    """

    reduction: PixelReduction
    groups: int
    word_bits: int
    storage: Storage

    @property
    def latency(self) -> int:
        """From a beat to its return, when beats follow each other."""
        if self.groups == 1:
            return self.reduction.latency
        return self.groups + self.reduction.latency + 1 + (self.storage == "bram")

    @property
    def _address_bits(self) -> int:
        return (self.groups + self.reduction.latency).bit_length()

    @property
    def resources(self) -> Resources:
        if self.groups == 1:
            return self.reduction.resources + delay_resources(self.word_bits, self.latency)
        store = ram_resources(1 << self._address_bits, self.word_bits, self.storage)
        addresses = Resources(lut=4) + counter_chain(1 << self._address_bits) * 2
        return self.reduction.resources + store + counter_resources(self.groups) + addresses

    def build(
        self, m: Module, name: str, values: Sequence[Value], word: Value, valid: Value, last: Value
    ) -> tuple[Value, Value, Value, Value]:
        """The pixel's result, and `word`, `valid` and `last` again."""
        result = self.reduction.build(m, values, valid, last)
        done = flagged(m, valid & last, self.reduction.latency)
        if self.groups == 1:
            return result, registered(m, word, self.latency), done, Const(1)

        busy = Signal(name=f"{name}_busy")
        ending = last_step(m, self.groups, busy, f"{name}_beat")
        m.d.sync += busy.eq(done | (busy & ~ending))
        m.submodules[name] = cells = ram(1 << self._address_bits, len(word), self.storage)
        writer, reader = cells.write_port(), cells.read_port()
        head, tail = Signal(self._address_bits), Signal(self._address_bits)
        for address, step in (head, valid), (tail, busy):
            with m.If(step):
                m.d.sync += address.eq(address + 1)
        m.d.comb += [writer.addr.eq(head), writer.en.eq(valid), writer.data.eq(word)]
        m.d.comb += reader.addr.eq(tail)
        cycles = 1 + (self.storage == "bram")
        return (
            registered(m, registered(m, result, when=done), cycles),
            registered(m, reader.data, cycles - 1),
            flagged(m, busy, cycles),
            flagged(m, ending, cycles),
        )


class SoftmaxCircuit(PipelineCircuit[Softmax]):
    """Rounds as `(floor(2 * e * gain) // sum + 1) // 2`, with the dividend from the table too."""

    def __init__(self, layer: Softmax) -> None:
        super().__init__(layer)
        powers = layer.exponentials.tolist()
        dividends = [int(2 * power * layer.gain) for power in powers]
        self._zeros = min(((n & -n).bit_length() - 1 for n in dividends if n), default=0)
        self._power_bits = max(powers).bit_length()
        self._dividend_bits = max(max(dividends).bit_length() - self._zeros, 1)
        self._sum_bits = (max(powers) * layer.output.channels).bit_length()
        self._largest_quotient = max(dividends) // powers[0]
        self._quotient_bits = max(self._largest_quotient.bit_length(), 1)
        stored = [n >> self._zeros for n in dividends]
        self._table = ConstantTable([(powers, self._power_bits), (stored, self._dividend_bits)])

    def variants(self, lanes: int) -> Iterable[Fold]:
        folds = [Fold(lanes=lanes, weights="lut"), Fold(lanes=lanes, weights="bram")]
        if self.groups(folds[0]) > _MOST_GROUPS_IN_LUTS:
            folds += [fold.model_copy(update={"buffer": "bram"}) for fold in folds]
        return folds

    def check(self, fold: Fold) -> None:
        super().check(fold)
        on_chip(fold)

    def _passes(self, fold: Fold) -> tuple[_Pass, _Pass]:
        source, lanes = self.layer.inputs[0], fold.lanes
        largest = PixelReduction("max", source.channels, lanes, source.bits, source.bits)
        total = PixelReduction("sum", source.channels, lanes, self._power_bits, self._sum_bits)
        first = _Pass(largest, self.groups(fold), lanes * source.bits, fold.buffer)
        return first, replace(first, reduction=total, word_bits=lanes * self._dividend_bits)

    def latency(self, fold: Fold) -> int:
        passes = sum(each.latency for each in self._passes(fold))
        return passes + _LOOKUP_CYCLES + self._quotient_bits + 1

    def datapath_resources(self, fold: Fold) -> Resources:
        bits = self.layer.output.bits
        ends = adder(self.layer.inputs[0].bits) + adder(bits + 2, 2 * bits)
        divider = divider_resources(self._sum_bits, self._quotient_bits)
        lanes = (self._table.resources(on_chip(fold)) + divider + ends) * fold.lanes
        first, second = self._passes(fold)
        return lanes + first.resources + second.resources + counter_resources(self.groups(fold))

    def datapath(self, m: Module, fold: Fold, beat: Beat) -> Result:
        first, second = self._passes(fold)
        codes = [from_lowest(code) for code in beat.codes[0]]
        largest, word, valid, last = first.build(
            m, "codes", codes, Cat(codes), beat.taken, beat.last
        )
        entries = [
            self._table.read_registered(m, f"table{lane}", largest - code, on_chip(fold))
            for lane, code in enumerate(split(word, len(largest)))
        ]
        powers, dividends = zip(*entries, strict=True)
        valid, last = flagged(m, valid, _LOOKUP_CYCLES), flagged(m, last, _LOOKUP_CYCLES)
        total, word, valid, _ = second.build(m, "dividends", powers, Cat(dividends), valid, last)
        quotients = [
            divide(m, dividend.shift_left(self._zeros), total, self._quotient_bits)
            for dividend in split(word, self._dividend_bits)
        ]
        return Result(
            [registered(m, self._code(quotient)) for quotient in quotients],
            write=flagged(m, valid, self._quotient_bits + 1),
        )

    def _code(self, quotient: Value) -> Value:
        output, zero_point = self.layer.output, self.layer.zero_point
        code = (quotient + (2 * zero_point + 1)).shift_right(1)
        if zero_point < output.low:
            code = Mux(quotient < 2 * (output.low - zero_point), output.low, code)
        if zero_point + (self._largest_quotient + 1) // 2 > output.high:
            code = Mux(quotient >= 2 * (output.high - zero_point), output.high, code)
        return code
