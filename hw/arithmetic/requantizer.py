"""From accumulators to codes, for any rounding, as a free-running pipeline."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.arithmetic.ramp import RampRounder
from nnef_fpga.hw.arithmetic.threshold_search import ThresholdRounder
from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.parts.constant_table import ConstantTable, Field, by_lane
from nnef_fpga.hw.pipeline import flopped
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Ints, Linear, Rounding, Staircase, Stream

Excess = Ints | Sequence[int] | None

REBASE_CYCLES = 2


class _Unrounded:
    def __init__(self, output: Stream) -> None:
        self.bits = output.bits
        self.bases = [0] * output.channels

    def latency(self, fold: Fold) -> int:
        return 0

    def resources(self, fold: Fold) -> Resources:
        return Resources()

    def build(self, m: Module, fold: Fold, values: Sequence[Value], group: Value) -> list[Value]:
        return list(values)


class Requantization:
    """All ways to round accumulators that lie in `low..high`, per channel, to `output`'s codes.

    A per-channel base is subtracted first, so accumulators are needed only modulo
    `2**accumulator_bits`.
    """

    def __init__(self, rounding: Rounding, low: Ints, high: Ints, output: Stream) -> None:
        self.output = output
        self._rounder: RampRounder | ThresholdRounder | _Unrounded
        if isinstance(rounding, Linear):
            self._rounder = RampRounder(rounding, low, high, output)
        elif isinstance(rounding, Staircase):
            self._rounder = ThresholdRounder(rounding, low, high, output)
        else:
            self._rounder = _Unrounded(output)
        self.accumulator_bits = self._rounder.bits
        self.bases = self._rounder.bases

    def latency(self, fold: Fold) -> int:
        return REBASE_CYCLES + self._rounder.latency(fold)

    def resources(self, fold: Fold, excess: Excess = None) -> Resources:
        bases = self._bases(fold, excess)
        total = ConstantTable(bases).resources() + self._rounder.resources(fold)
        for values, bits in bases:
            if len(set(values)) > 1:
                total += adder(bits)
            # Adding a constant takes an inverter for each bit that is set.
            elif base := int(values[0]):
                total += adder(bits + 1 - (base & -base).bit_length(), base.bit_count())
        return total

    def block(
        self, fold: Fold, *, excess: Excess = None, groups: int | None = None
    ) -> "Requantizer":
        """The pipeline for accumulators that are given with `excess[channel]` added."""
        return Requantizer(self, fold, excess, groups or ceil_div(self.output.channels, fold.lanes))

    def build(
        self,
        m: Module,
        fold: Fold,
        accumulators: Sequence[Value],
        group: Value,
        excess: Excess = None,
    ) -> list[Value]:
        """Adds the pipeline to `m`, and gives the code of each lane that has a channel."""
        fields = self._bases(fold, excess)
        bases = ConstantTable(fields).read(m, "bases", group)
        values = []
        for accumulator, base, (each, bits) in zip(accumulators, bases, fields, strict=False):
            # Below a constant's lowest bit there is no adder to end a shift register.
            value, first = (registered(m, accumulator) + base)[:bits], int(each[0])
            below = ((first & -first) or 1 << bits).bit_length() - 1
            low = below if len(set(each)) == 1 else 0
            values.append(Cat(flopped(m, value[:low]), registered(m, value[low:])))
        return self.build_rebased(m, fold, values, flopped(m, group))

    def rebases(self, excess: Excess) -> bool:
        """Whether anything is left to subtract from accumulators with this excess."""
        return any(self._bases(Fold(), excess)[0][0])

    def build_rebased(
        self, m: Module, fold: Fold, values: Sequence[Value], group: Value
    ) -> list[Value]:
        """The pipeline less its first `REBASE_CYCLES`. `group` comes a cycle before `values`."""
        padded = [Cat(v, Const(0, self.accumulator_bits))[: self.accumulator_bits] for v in values]
        return self._rounder.build(m, fold, padded, group)

    def _bases(self, fold: Fold, excess: Excess) -> list[Field]:
        bits = self.accumulator_bits
        negated = [
            -(base + (0 if excess is None else int(excess[channel]))) % (1 << bits)
            for channel, base in enumerate(self.bases)
        ]
        return [(values, bits) for values in by_lane(negated, fold.lanes)]


class Requantizer(wiring.Component):
    """Gives `codes` exactly `latency` cycles after `accumulators` and their `group`.

    Lane `k` is channel `group * lanes + k`. Channels that do not exist give anything.
    """

    def __init__(
        self, requantization: Requantization, fold: Fold, excess: Excess, groups: int
    ) -> None:
        self._requantization, self._fold, self._excess = requantization, fold, excess
        self.latency = requantization.latency(fold)
        super().__init__(
            {
                "accumulators": In(fold.lanes * requantization.accumulator_bits),
                "group": In(range(groups)),
                "codes": Out(fold.lanes * requantization.output.bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        requantization = self._requantization
        accumulators = [
            self.accumulators.word_select(lane, requantization.accumulator_bits)
            for lane in range(self._fold.lanes)
        ]
        codes = requantization.build(m, self._fold, accumulators, self.group, self._excess)
        for lane, code in enumerate(codes):
            m.d.comb += self.codes.word_select(lane, requantization.output.bits).eq(code)
        return m
