"""The multipliers of a matrix engine: two products in each DSP, and the rest in LUTs.

Two products that share an operand are one multiplication: `((a1 << shift) + a0) * b`. A convolution
pairs two output channels against one code. Depthwise channels share no code, so two pixels are
paired against one weight. Up to four DSPs add their products in the cascade; the first also adds
an offset that keeps the low field positive, so that the fields come apart with no logic. A longer
cascade would need shift registers for its skew, which cost more than the adders that it saves.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from amaranth import Cat, Const, Module, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.arithmetic.booth import BoothSum
from nnef_fpga.hw.arithmetic.tree import (
    Extent,
    Term,
    combine,
    even_runs,
    sum_resources,
    tree_latency,
)
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.logic import registered, split
from nnef_fpga.quant.network import Ints, Stream, bits_for

_WIDE_PORT, _NARROW_PORT = 25, 18
_LONGEST_CASCADE = 4
_NARROWEST_PRODUCT = 9  # Yosys builds narrower ones from LUTs.
_NARROWEST_PAIRED = 7  # A pair is always wide enough, but narrower ones save too few LUTs.


@dataclass(frozen=True)
class Packing:
    """Two products in a DSP. `low` and `high` bound one product."""

    shift: int
    cascade: int
    low: int
    high: int


@dataclass(frozen=True)
class Products:
    """`pixels` by `channels` sums, each of `columns` products, a cycle.

    A *slot* is one column of one channel, or of a pair of channels, for all pixels. The first
    slots go to DSPs, as far as `dsp_limit` allows.
    """

    source: Stream
    weight_range: tuple[int, int]
    depthwise: bool
    pixels: int
    channels: int
    columns: int
    sum_bits: int
    dsp_limit: int
    counters: bool = False

    @cached_property
    def weight_bits(self) -> int:
        low, high = self.weight_range
        return max(bits_for(min(low, -1), high), 2)

    @property
    def code_bits(self) -> int:
        return max(self.source.bits, 2)

    @cached_property
    def field_bits(self) -> int:
        """Of a weight in memory, with the borrow correction that the upper one of a pair has."""
        borrows = self.pairs_channels and self.weight_range[0] == -(1 << (self.weight_bits - 1))
        return self.weight_bits + borrows

    @cached_property
    def packing(self) -> Packing | None:
        least, most = min(self.weight_range[0], 0), max(self.weight_range[1], 0)
        half = 1 << (self.code_bits - 1)
        if self.depthwise:
            shareable = self.pixels % 2 == 0 and self.weight_bits <= _NARROW_PORT
            shift, lower_bits, codes = (
                _WIDE_PORT - 1 - self.code_bits,
                self.code_bits,
                (0, 2 * half - 1),
            )
        else:
            shareable = self.channels > 1 and self.code_bits <= _NARROW_PORT
            lower_bits = max(bits_for(least - 1, most), self.weight_bits)
            shift, codes = _WIDE_PORT - lower_bits, (-half, half - 1)
        corners = [weight * code for weight in (least, most) for code in codes]
        if not shareable or shift < lower_bits:
            return None
        fitting = ((1 << shift) - 1) // max(max(corners) - min(corners), 1)
        if not fitting:
            return None
        return Packing(shift, min(fitting, _LONGEST_CASCADE), min(corners), max(corners))

    @property
    def pairs_channels(self) -> bool:
        return self.packing is not None and not self.depthwise

    @property
    def pairs_pixels(self) -> bool:
        return self.packing is not None and self.depthwise

    @property
    def dsps_a_slot(self) -> int:
        return self.pixels // 2 if self.pairs_pixels else self.pixels

    @property
    def most_dsps(self) -> int:
        """As many as are useful. An odd channel out stays in LUTs."""
        narrow, wide = sorted((self.weight_bits, self.code_bits))
        fits = narrow <= _NARROW_PORT and wide <= _WIDE_PORT
        narrowest = _NARROWEST_PAIRED if self.packing else _NARROWEST_PRODUCT
        if not fits or narrow + wide < narrowest or self.sum_bits < _NARROWEST_PRODUCT:
            return 0
        return self.channels // (1 + self.pairs_channels) * self.columns * self.dsps_a_slot

    @cached_property
    def _slots(self) -> int:
        return min(self.dsp_limit, self.most_dsps) // self.dsps_a_slot

    @property
    def dsps(self) -> int:
        return self._slots * self.dsps_a_slot

    def dsp_columns(self, channel: int) -> int:
        unit = channel // (1 + self.pairs_channels)
        return min(max(self._slots - unit * self.columns, 0), self.columns)

    def cascades(self, dsp_columns: int) -> list[range]:
        return even_runs(dsp_columns, self.packing.cascade if self.packing else _LONGEST_CASCADE)

    def in_luts(self, dsp_columns: int) -> BoothSum:
        """The rest of a sum."""
        return BoothSum(self.columns - dsp_columns, self.weight_bits, self.code_bits, self.counters)

    def _kinds(self) -> Iterator[tuple[int, int]]:
        """(DSP columns, channels that have as many)."""
        size = 1 + self.pairs_channels
        whole, rest = divmod(self._slots, self.columns)
        counts = [(self.columns, whole * size), (rest, size * bool(rest))]
        counts.append((0, self.channels - sum(count for _, count in counts)))
        return ((columns, count) for columns, count in counts if count)

    @cached_property
    def latency(self) -> int:
        return max(
            tree_latency(
                [len(cascade) + 2 for cascade in self.cascades(columns)]
                + [extent.cycle for extent in self.in_luts(columns).extents]
            )
            for columns, _ in self._kinds()
        )

    def resources(self) -> Resources:
        # Codes of paired pixels are made unsigned, by an inverter each, so products are wider.
        inverters = 2 * self.dsps * self.pairs_pixels * self.source.signed
        product_bits = self.weight_bits + self.code_bits - 1 + self.pairs_pixels
        total = Resources(lut=inverters, dsp=self.dsps)
        for columns, count in self._kinds():
            rest = self.in_luts(columns)
            cascades = tuple(map(len, self.cascades(columns)))
            # Of a pair of channels, the lower one's field is unsigned.
            unsigned = count if self.pairs_pixels else count // 2 * self.pairs_channels
            for is_signed, channels in (False, unsigned), (True, count - unsigned):
                if channels:
                    one = _sum_resources(rest, cascades, product_bits, is_signed, self.sum_bits)
                    total += one * (self.pixels * channels)
        return total

    def code_offset(self, *, in_dsp: bool) -> int:
        """What is added to a code, by flipping its top bit, before it is multiplied."""
        half = 1 << (self.source.bits - 1)
        if in_dsp and self.pairs_pixels:
            return half if self.source.signed else 0
        return 0 if self.source.signed or self.source.bits == 1 else -half

    def excess(self, weights: Ints) -> Ints:
        """By how much each sum exceeds the true one, for `weights[..., channel, column]`."""
        columns = np.array([self.dsp_columns(channel) for channel in range(self.channels)])
        in_dsp = np.arange(self.columns) < columns[:, None]
        offsets = np.where(in_dsp, self.code_offset(in_dsp=True), self.code_offset(in_dsp=False))
        excess = (weights * offsets).sum(axis=-1)
        for channel, first in enumerate(columns.tolist()):
            excess[..., channel] += self.in_luts(first).excess(weights[..., channel, first:])
        if self.packing:
            offset = (
                np.full(self.channels, 1) if self.depthwise else 1 - np.arange(self.channels) % 2
            )
            excess -= offset * columns * self.packing.low
        return excess

    def fields(self, weights: Ints) -> Ints:
        """`weights[..., channel, column]` as they are stored."""
        fields = weights.copy()
        if self.pairs_channels:
            for upper in range(1, self.channels, 2):
                columns = self.dsp_columns(upper)
                fields[..., upper, :columns] -= weights[..., upper - 1, :columns] < 0
        return fields


@lru_cache(maxsize=1 << 14)
def _sum_resources(
    rest: BoothSum, cascades: tuple[int, ...], product_bits: int, is_signed: bool, sum_bits: int
) -> Resources:
    """The logic of one sum, whose DSPs form cascades of these lengths."""
    in_dsps = (Extent(n + 2, 0, product_bits + (n - 1).bit_length(), is_signed) for n in cascades)
    return rest.resources + sum_resources([*rest.extents, *in_dsps], sum_bits)


class ProductArray(wiring.Component):
    """Gives the sums of `Products`, plus their excess, `latency` cycles later. It never stalls.

    `codes` is `[pixel, column]`, or `[pixel, column, channel]` if depthwise; `weights` is
    `[channel, column]`, and `sums` is `[pixel, channel]`.
    """

    def __init__(self, products: Products) -> None:
        self._products = p = products
        codes = p.pixels * p.columns * (p.channels if p.depthwise else 1)
        self._delayed: dict[tuple[object, ...], list[Value]] = {}
        super().__init__(
            {
                "codes": In(codes * p.source.bits),
                "weights": In(p.channels * p.columns * p.field_bits),
                "sums": Out(p.pixels * p.channels * p.sum_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        p = self._products
        self._delayed.clear()
        terms: dict[tuple[int, int], list[Term]] = {
            (pixel, channel): [] for pixel in range(p.pixels) for channel in range(p.channels)
        }
        for (pixel, channel), own in terms.items():
            columns = p.dsp_columns(channel)
            own += self._in_luts(m, pixel, channel, columns)
            if (p.pairs_pixels and pixel % 2) or (p.pairs_channels and channel % 2):
                continue
            for cascade in p.cascades(columns):
                lower, *upper = self._in_dsps(m, pixel, channel, cascade)
                own.append(lower)
                if upper:
                    terms[pixel + p.pairs_pixels, channel + p.pairs_channels] += upper

        def add(first: Value, second: Value) -> Value:
            total = first + second
            return total[: p.sum_bits] if len(total) > p.sum_bits else total

        for place, own in zip(split(self.sums, p.sum_bits), terms.values(), strict=True):
            total = combine(m, own, add)
            m.d.comb += place.eq(registered(m, total.value, p.latency - total.cycle))
        return m

    def _delay(
        self, m: Module, key: tuple[object, ...], value: Value, cycles: int, *, in_dsp: bool = True
    ) -> Value:
        """`value`, `cycles` later, through registers shared by all who ask for `key`.

        A DSP takes in the last two. Elsewhere, three plain ones would become a LUT for each bit.
        """
        line = self._delayed.setdefault((*key, in_dsp), [value])
        while len(line) <= cycles:
            line.append(registered(m, line[-1], keep=not in_dsp and len(line) % 2 == 1))
        return line[cycles]

    def _code(self, pixel: int, channel: int, column: int, *, in_dsp: bool) -> tuple[int, Value]:
        p = self._products
        index = pixel * p.columns + column
        if p.depthwise:
            index = index * p.channels + channel
        code = self.codes.word_select(index, p.source.bits)
        if p.code_offset(in_dsp=in_dsp):
            code = Cat(code[:-1], ~code[-1])
        if len(code) == 1:
            unsigned = not p.source.signed or (in_dsp and p.pairs_pixels)
            code = Cat(code, Const(0, 1) if unsigned else code)
        return index, code.as_signed()

    def _field(self, channel: int, column: int) -> Value:
        p = self._products
        return self.weights.word_select(channel * p.columns + column, p.field_bits).as_signed()

    def _in_luts(self, m: Module, pixel: int, channel: int, first_column: int) -> list[Term]:
        p = self._products
        columns = range(first_column, p.columns)
        weights = [self._field(channel, column)[: p.weight_bits] for column in columns]
        codes = [self._code(pixel, channel, column, in_dsp=False) for column in columns]

        def operands(product: int, cycles: int) -> tuple[Value, Value]:
            slot, (index, code) = ("slot", channel, columns[product]), codes[product]
            return (
                self._delay(m, slot, weights[product], cycles, in_dsp=False),
                self._delay(m, ("code", index), code, cycles, in_dsp=False),
            )

        return p.in_luts(first_column).terms(m, operands)

    def _operands(
        self, m: Module, pixel: int, channel: int, column: int, cycles: int
    ) -> tuple[Value, Value]:
        p = self._products
        weight = self._field(channel, column)
        index, code = self._code(pixel, channel, column, in_dsp=True)
        if p.packing and p.depthwise:
            _, upper = self._code(pixel + 1, channel, column, in_dsp=True)
            both = registered(m, Cat(code, upper), cycles)
            gap = Const(0, p.packing.shift - len(code))
            code = Cat(both[: len(code)], gap, both[len(code) :], Const(0, 1)).as_signed()
        else:
            code = self._delay(m, ("code", index), code, cycles)
        if p.packing and not p.depthwise:
            extension = weight[-1].replicate(p.packing.shift - len(weight))
            weight = Cat(weight, extension, self._field(channel + 1, column)).as_signed()
        return self._delay(m, ("slot", channel, column), weight, cycles), code

    def _in_dsps(self, m: Module, pixel: int, channel: int, cascade: range) -> list[Term]:
        """One sum, or the lower and the upper of two."""
        p, packing = self._products, self._products.packing
        bits = p.weight_bits + p.code_bits + (len(cascade) - 1).bit_length()
        total: Value | None = None
        if packing:
            # Paired pixels take the same offset, as they share their channel's bias.
            offset = -packing.low * len(cascade)
            lower_bits = bits_for(0, (packing.high - packing.low) * len(cascade))
            upper_bits = bits_for(min(-offset, -1), packing.high * len(cascade))
            bits = packing.shift + (lower_bits if p.depthwise else upper_bits)
            total = Const(offset + (offset << packing.shift if p.depthwise else 0), signed(bits))
        for place, column in enumerate(cascade):
            weight, code = self._operands(m, pixel, channel, column, place + 1)
            width = min(bits, len(weight) + len(code))
            product = Signal(signed(width), reset_less=True, attrs={"use_dsp": "yes"})
            # The adder has no `use_dsp`: if it did not merge, it would take a DSP of its own.
            partial = Signal(signed(bits), reset_less=True)
            m.d.sync += [
                product.eq(weight * code),
                partial.eq(product if total is None else total + product),
            ]
            total = partial
        assert total is not None
        cycle = len(cascade) + 2
        if not packing:
            return [Term(total, cycle)]
        upper = total[packing.shift :]
        return [
            Term(total[:lower_bits], cycle),
            Term(upper if p.depthwise else upper.as_signed(), cycle),
        ]
