"""Weighted sums of streams."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise

from amaranth import Cat, Const, Module, Shape, Value

from nnef_fpga.hw.arithmetic.multiplier import Multiplier, add_on_chain
from nnef_fpga.hw.arithmetic.rounded import RoundedCircuit
from nnef_fpga.hw.arithmetic.tree import Term, combine, tree_latency
from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.logic import lookup, registered
from nnef_fpga.hw.parts.constant_table import ConstantTable, by_lane
from nnef_fpga.hw.pipeline import Beat, Result, counter_resources, from_lowest
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.narrow_sum import narrow_sum
from nnef_fpga.quant.network import Add

_TABLE_BITS = 5  # With the running sum, they fill the adder's LUT.
_TABLES_A_CYCLE = 2


@dataclass(frozen=True)
class _Tables:
    """Distributed arithmetic: each few input bits look up their share of the sum."""

    weights: tuple[int, ...]
    """Of each input bit."""
    start: int
    bits: int

    @property
    def _slices(self) -> list[range]:
        """The first table needs no adder, so has room for one more bit."""
        ends = [0, *range(_TABLE_BITS + 1, len(self.weights), _TABLE_BITS), len(self.weights)]
        return [range(*pair) for pair in pairwise(ends)]

    def _entries(self, chosen: range) -> list[int]:
        entries = [self.start if chosen.start == 0 else 0]
        for bit in chosen:
            entries += [entry + self.weights[bit] for entry in entries]
        return entries

    @property
    def latency(self) -> int:
        return 1 + ceil_div(len(self._slices), _TABLES_A_CYCLE)

    @cached_property
    def resources(self) -> Resources:
        tables = (ConstantTable([(self._entries(chosen), self.bits)]) for chosen in self._slices)
        first, *added = (table.stored_bits for table in tables)
        return sum((adder(self.bits, luts) for luts in added), Resources(lut=first))

    def build(self, m: Module, codes: Sequence[Value]) -> Value:
        source, total = Cat(codes), Const(0, 0)
        for index, chosen in enumerate(self._slices):
            if index % _TABLES_A_CYCLE == 0:
                source, total = registered(m, source, keep=True), registered(m, total)
            share = lookup(source[chosen.start : chosen.stop], self._entries(chosen), self.bits)
            total = add_on_chain(total, share, Const(0, 1), self.bits) if index else share
        return registered(m, total)


_tables = lru_cache(maxsize=1 << 10)(_Tables)  # Lanes are often alike, and then costed once.


class _Products:
    """One multiplier an input, with factors that change from group to group."""

    def __init__(self, shapes: list[Shape], factors: list[list[int]], bits: int, dsp: bool) -> None:
        self._bits = bits
        self._multipliers = [
            Multiplier.plan(shape, set(values), bits, dsp=dsp)
            for shape, values in zip(shapes, factors, strict=True)
        ]
        self._factors = ConstantTable(
            [
                ([multiplier.encode(value) for value in values], multiplier.b.width)
                for multiplier, values in zip(self._multipliers, factors, strict=True)
            ]
        )
        self.latency = 1 + tree_latency(multiplier.latency for multiplier in self._multipliers)
        adders = adder(bits) * (len(shapes) - 1)
        products = sum((multiplier.resources for multiplier in self._multipliers), adders)
        self.resources = products + self._factors.resources()

    def build(self, m: Module, name: str, codes: Sequence[Value], group: Value) -> Value:
        factors = self._factors.read(m, name, group)
        terms = [
            Term(each.build(m, registered(m, code), factor, Const(0)), each.latency)
            for each, code, factor in zip(self._multipliers, codes, factors, strict=True)
        ]
        return combine(m, terms, lambda a, b: (a + b)[: self._bits]).value

    @property
    def excess(self) -> int:
        return sum(multiplier.excess for multiplier in self._multipliers)


class AddCircuit(RoundedCircuit[Add]):
    """The slope goes into the multipliers, so that the requantizer has only to shift and clamp."""

    def __init__(self, layer: Add) -> None:
        narrow = narrow_sum(layer)
        super().__init__(layer, narrow)
        self._multipliers = narrow.multipliers
        self._lanes = cache(self._plan_lanes)

    def _plan_lanes(self, fold: Fold) -> list[_Tables | _Products]:
        inputs = self.layer.inputs
        planned: list[_Tables | _Products] = []
        for share in by_lane(range(self.layer.output.channels), fold.lanes):
            factors = self._multipliers[:, share]
            if len(inputs) > 1 and (factors == factors[:, :1]).all():
                pairs = list(zip(factors[:, 0].tolist(), inputs, strict=True))
                weights = tuple(f << bit for f, stream in pairs for bit in range(stream.bits))
                lowest = -sum(f << (stream.bits - 1) for f, stream in pairs if stream.signed)
                start = lowest - self.requantization.bases[share[0]]
                planned.append(_tables(weights, start, self.bits))
            else:
                shapes = [Shape(stream.bits, stream.signed) for stream in inputs]
                dsp = fold.requantizer == "dsp"
                planned.append(_Products(shapes, factors.tolist(), self.bits, dsp))
        return planned

    def excess(self, fold: Fold) -> list[int]:
        bases = self.requantization.bases
        by_lanes = [
            lane.excess if isinstance(lane, _Products) else -bases[index]
            for index, lane in enumerate(self._lanes(fold))
        ]
        return [by_lanes[channel % fold.lanes] for channel in range(len(bases))]

    def accumulator_latency(self, fold: Fold) -> int:
        return max(lane.latency for lane in self._lanes(fold))

    def accumulator_resources(self, fold: Fold) -> Resources:
        lanes = self._lanes(fold)
        counts = any(isinstance(lane, _Products) for lane in lanes)
        counter = counter_resources(self.groups(fold) if counts else 1)
        return sum((lane.resources for lane in lanes), counter)

    def accumulate(self, m: Module, fold: Fold, beat: Beat) -> Result:
        sums = []
        for index, lane in enumerate(self._lanes(fold)):
            codes = [stream[index] for stream in beat.codes]
            if isinstance(lane, _Tables):
                total = lane.build(m, [from_lowest(code) for code in codes])
            else:
                total = lane.build(m, f"factors{index}", codes, beat.group)
            sums.append(registered(m, total, self.accumulator_latency(fold) - lane.latency))
        return Result(sums)
