"""Products of two matrices that are both computed at run time, as in attention.

The second matrix is stored, and is then the weights of the convolutions' own multipliers. Their
sums have an excess that depends on the weights, and that no bias can hold here. So each frame
starts with a *blank row*, whose codes all stand for zero, and its sums are taken from the others'.
That also removes the first input's zero point.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from amaranth import Cat, Module, Mux, Signal, Value, unsigned
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.arithmetic.booth import LEAST_COUNTED
from nnef_fpga.hw.arithmetic.requantizer import Requantization
from nnef_fpga.hw.block import (
    Circuit,
    DspTrade,
    Resources,
    Span,
    Timing,
    ceil_div,
    code_stream,
    useful_folds,
)
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.engine.accumulator import ACCUMULATOR_LATENCY, Accumulation, Accumulator
from nnef_fpga.hw.engine.operand import Operand, OperandStore
from nnef_fpga.hw.engine.products import ProductArray, Products
from nnef_fpga.hw.logic import counter, flagged, last_step, named, registered, split
from nnef_fpga.hw.parts.fifo import CREDIT_LATENCY, CreditFifo, credit_depth, credit_fifo_resources
from nnef_fpga.hw.parts.memory import ram, ram_resources
from nnef_fpga.hw.pipeline import counter_resources
from nnef_fpga.hw.plan import Fold, Storage
from nnef_fpga.quant.accumulators import accumulator_bounds
from nnef_fpga.quant.network import MatMul

_BLANK_CYCLES = 3  # To subtract the blank row's sums.
_MOST_PRODUCTS = 2048
_SHAPES = 8  # Only so many of the smallest are costed in full.


class MatMulCircuit(Circuit[MatMul]):
    """Stores the second input, and then multiplies `pe` x `simd` codes a cycle.

    What arrives in the meantime waits in the FIFOs before it.
    """

    @cached_property
    def requantization(self) -> Requantization:
        layer = self.layer
        return Requantization(layer.rounding, *accumulator_bounds(layer), layer.output)

    def products(self, fold: Fold) -> Products:
        (first, second), zero_point = self.layer.inputs, self.layer.zero_points[1]
        return Products(
            source=first,
            weight_range=(second.low - zero_point, second.high - zero_point),
            depthwise=False,
            pixels=1,
            channels=fold.pe,
            columns=fold.simd,
            sum_bits=self.requantization.accumulator_bits,
            dsp_limit=fold.dsps,
            counters=fold.adders == "counters",
        )

    def operand(self, fold: Fold) -> Operand:
        storage: Storage = "bram" if fold.weights == "bram" else "lut"
        return Operand(self.layer, fold.pe, fold.simd, self.products(fold).weight_bits, storage)

    def accumulation(self, fold: Fold) -> Accumulation:
        operand, shape = self.operand(fold), unsigned(self.requantization.accumulator_bits)
        return Accumulation(shape, False, 1, fold.pe, fold.lanes, 1, operand.steps, operand.passes)

    def latency(self, fold: Fold) -> int:
        """From a pass's last step to its first codes."""
        summing = self.operand(fold).latency + self.products(fold).latency + ACCUMULATOR_LATENCY
        return summing + _BLANK_CYCLES + self.requantization.latency(fold)

    def fifo_depth(self, fold: Fold) -> int:
        """Room for all results under way, and for a pass to finish while the last one leaves."""
        a = self.accumulation(fold)
        return max(ceil_div(credit_depth(self.latency(fold), a.beats), a.steps), 2) * a.beats

    def folds(self, cycles: int) -> Iterator[Fold]:
        depth, channels = self.layer.inputs[0].channels, self.layer.output.channels
        found = []
        for simd in useful_folds(depth):
            for least in useful_folds(channels):
                lanes = ceil_div(least, ceil_div(depth, simd))
                # An even `pe` lets all products share DSPs.
                sizes = {ceil_div(least, n) * n for n in (lanes, lanes * (1 + lanes % 2))}
                folds = [Fold(simd=simd, pe=pe, lanes=lanes) for pe in sorted(sizes)]
                folds = [fold for fold in folds if self._refusal(fold) is None]
                if fast := [fold for fold in folds if self.cycles(fold) <= cycles]:
                    found += [fold for fold in fast if fold.pe * simd <= _MOST_PRODUCTS]
                    break
        found.sort(key=lambda f: f.pe * f.simd + (f.pe % 2 + 1) * f.simd / 3 + f.pe + 2 * f.lanes)
        for fold in found[:_SHAPES]:
            yield fold
            if fold.simd >= LEAST_COUNTED:
                yield fold.model_copy(update={"adders": "counters"})

    def _refusal(self, fold: Fold) -> str | None:
        depth, channels = self.layer.inputs[0].channels, self.layer.output.channels
        limits = {"lanes": channels, "simd": depth}
        limits["pe"] = min(ceil_div(channels, fold.lanes), ceil_div(depth, fold.simd)) * fold.lanes
        for name, limit in limits.items():
            if getattr(fold, name) > limit:
                return f"{name} can be at most {limit} with the other folds"
        if fold.pe % fold.lanes:
            return f"pe must be a multiple of lanes, which is {fold.lanes}"
        if fold.dsps and fold.dsps > (most := self.products(fold).most_dsps):
            return f"dsps can be at most {most} with these folds"
        return None

    def check(self, fold: Fold) -> None:
        if reason := self._refusal(fold):
            raise ValueError(reason)

    def dsp_trade(self, fold: Fold) -> DspTrade:
        if not (times := self.products(fold).most_dsps):
            return DspTrade()
        change = self.resources(fold.model_copy(update={"dsps": times})) - self.resources(fold)
        step = Resources(lut=change.lut_sites / times, carry4=change.carry4 / times, dsp=1)
        return DspTrade(times, step)

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return fold.simd, self.operand(fold).lanes

    def cycles(self, fold: Fold) -> int:
        (first, second), operand = self.layer.inputs, self.operand(fold)
        multiplying = (self.layer.heads + first.pixels) * operand.passes * operand.steps
        return second.pixels * operand.pixel_beats + multiplying

    def resources(self, fold: Fold) -> Resources:
        layer, products, a = self.layer, self.products(fold), self.accumulation(fold)
        beat_bits, sum_bits = fold.simd * layer.inputs[0].bits, a.shape.width
        row = Resources(lut=beat_bits)
        if a.passes > 1:
            row += ram_resources(a.steps, beat_bits, "lut") + Resources(lut=beat_bits / 2)
        borrows = adder(products.field_bits) * (products.dsps * products.pairs_channels)
        blanks = ram_resources(layer.heads * a.groups, fold.lanes * sum_bits, fold.buffer)
        pixels = layer.output.pixels
        counts = a.steps, a.passes, layer.heads, pixels, layer.heads * a.groups, pixels
        return (
            self.operand(fold).resources()
            + row
            + borrows
            + products.resources()
            + a.resources()
            + blanks
            + adder(sum_bits) * fold.lanes
            + self.requantization.resources(fold)
            + credit_fifo_resources(fold.lanes * layer.output.bits, self.fifo_depth(fold))
            + sum(map(counter_resources, counts), Resources(lut=20, lutram=6))
        )

    def timing(self, fold: Fold) -> Timing:
        """A step a pixel of the second input, one for the blank row, and two a pixel of the first.

        Of those two, the first pass takes the pixel, and the others follow.
        """
        (first, second), operand = self.layer.inputs, self.operand(fold)
        passes = [operand.steps, (operand.passes - 1) * operand.steps]
        loading = np.full(second.pixels, operand.pixel_beats)
        steps = np.concatenate([loading, [operand.words], np.tile(passes, first.pixels)])
        taking = second.pixels + 1 + 2 * np.arange(first.pixels)
        delay = self.latency(fold) + CREDIT_LATENCY - 1
        last_beats = ceil_div(
            self.layer.output.channels - (operand.passes - 1) * fold.pe, fold.lanes
        )
        spans = Span(taking, taking), Span.each(second.pixels)
        return Timing(steps, spans, Span(taking + 1, taking + 1), delay, delay + last_beats)

    def block(self, fold: Fold) -> wiring.Component:
        return MatMulBlock(self, fold)


class MatMulBlock(wiring.Component):
    """A beat of `i1` or a step a cycle. A pass ends only when its results have room."""

    def __init__(self, circuit: MatMulCircuit, fold: Fold) -> None:
        self._circuit, self._fold = circuit, fold
        self._accumulation = circuit.accumulation(fold)
        first, second = map(code_stream, circuit.layer.inputs, circuit.input_lanes(fold))
        output = code_stream(circuit.layer.output, fold.lanes)
        super().__init__({"i0": In(first), "i1": In(second), "o": Out(output)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        circuit, fold, a = self._circuit, self._fold, self._accumulation
        layer, products = circuit.layer, circuit.products(fold)
        m.submodules.store = store = OperandStore(circuit.operand(fold))
        m.submodules.arithmetic = arithmetic = ProductArray(products)
        m.submodules.accumulator = accumulator = Accumulator(a)
        m.submodules.requantizer = requantizer = circuit.requantization.block(fold, groups=a.groups)
        m.submodules.queue = queue = CreditFifo(
            width=len(requantizer.codes), depth=circuit.fifo_depth(fold), claim=a.beats
        )

        loading, blank, first_pass, step = Signal(init=1), Signal(init=1), Signal(init=1), Signal()
        place, ends_pass = counter(m, a.steps, step, "place")
        last_pass = last_step(m, a.passes, step & ends_pass, "pass")
        ends_pixel = named(m, step & ends_pass & last_pass, "ends_pixel")
        ends_row = ends_pixel & last_step(m, layer.heads, ends_pixel, "head")
        last_row = last_step(m, layer.output.pixels // layer.heads + 1, ends_row, "row")
        with m.If(step & ends_pass):
            m.d.sync += first_pass.eq(last_pass)
        with m.If(ends_row):
            m.d.sync += [blank.eq(last_row), loading.eq(last_row)]
        with m.If(store.write & store.last):
            m.d.sync += loading.eq(0)

        takes, able = first_pass & ~blank, ~loading & (queue.room | ~ends_pass | blank)
        spare_beats = a.groups - ceil_div(layer.output.channels, fold.lanes)
        fed = circuit.operand(fold).latency
        summed, codes = fed + products.latency, self._codes(m, place, ends_pass, blank, first_pass)
        sums, group, wanted = self._less_blanks(m, accumulator, spare_beats)
        m.d.comb += [
            self.i1.ready.eq(loading),
            store.write.eq(self.i1.valid & loading),
            store.beat.eq(self.i1.payload),
            self.i0.ready.eq(able & takes),
            step.eq(able & (self.i0.valid | ~takes)),
            store.read.eq(step),
            arithmetic.codes.eq(registered(m, codes, fed - 2)),
            arithmetic.weights.eq(_fields(products, store.weights)),
            accumulator.sums.eq(arithmetic.sums),
            accumulator.step.eq(flagged(m, step, summed)),
            accumulator.done.eq(flagged(m, step & ends_pass, summed)),
            requantizer.accumulators.eq(sums),
            requantizer.group.eq(group),
            queue.reserve.eq(step & ends_pass & ~blank),
            queue.unclaimed.eq(Mux(last_pass, spare_beats, 0)),
            queue.data.eq(requantizer.codes),
            queue.write.eq(flagged(m, wanted, requantizer.latency)),
        ]
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        return m

    def _codes(self, m: Module, place: Value, last: Value, blank: Value, fresh: Value) -> Value:
        """A step's codes, two cycles after it. Later passes read what the first stored."""
        layer, a, simd = self._circuit.layer, self._accumulation, self._fold.simd
        source = layer.inputs[0]
        # Spare lanes meet words that were never written, so they must be multiplied as zero.
        nothing = -self._circuit.products(self._fold).code_offset(in_dsp=False)
        beat = Signal(self.i0.payload.shape(), reset_less=True)
        for lane, code in enumerate(self.i0.payload):
            m.d.sync += beat[lane].eq(Mux(blank, layer.zero_points[0], code))
            if (a.steps - 1) * simd + lane >= source.channels:
                with m.If(last):
                    m.d.sync += beat[lane].eq(nothing)
        codes = beat.as_value()
        if a.passes == 1:
            return registered(m, codes, keep=True)
        m.submodules.pixel = pixel = ram(max(a.steps, 2), len(codes), "lut")
        writer, reader = pixel.write_port(), pixel.read_port(domain="comb")
        place, fresh = registered(m, place), registered(m, fresh)
        m.d.comb += [writer.addr.eq(place), writer.data.eq(codes), writer.en.eq(fresh)]
        m.d.comb += reader.addr.eq(place)
        return registered(m, Mux(fresh, codes, reader.data), keep=True)

    def _less_blanks(
        self, m: Module, accumulator: Accumulator, spare_beats: int
    ) -> tuple[Value, Value, Value]:
        """The true sums, their group, and whether they are to be sent, `_BLANK_CYCLES` later."""
        layer, a, valid = self._circuit.layer, self._accumulation, accumulator.valid
        words, bits = layer.heads * a.groups, a.shape.width
        address, ends_row = counter(m, words, valid, "blank_word")
        last_row = last_step(m, layer.output.pixels // layer.heads + 1, valid & ends_row, "sum_row")
        blank = Signal(init=1)
        with m.If(valid & ends_row):
            m.d.sync += blank.eq(last_row)
        m.submodules.blanks = blanks = ram(max(words, 2), a.lanes * bits, self._fold.buffer)
        writer, reader = blanks.write_port(), blanks.read_port()
        m.d.comb += [
            writer.en.eq(valid & blank),
            writer.addr.eq(address),
            writer.data.eq(accumulator.results),
            reader.addr.eq(address),
        ]
        totals = split(registered(m, accumulator.results, 2, keep=True), bits)
        pairs = zip(totals, split(registered(m, reader.data), bits), strict=True)
        sums = registered(m, Cat((total - excess)[:bits] for total, excess in pairs))
        wanted = valid & ~blank
        if spare_beats:
            wanted &= accumulator.group < a.groups - spare_beats
        group = registered(m, accumulator.group, _BLANK_CYCLES, keep=True)
        return sums, group, flagged(m, wanted, _BLANK_CYCLES)


def _fields(products: Products, weights: Sequence[Sequence[Value]]) -> Value:
    """`Products.fields`, in logic."""
    fields = []
    for channel in range(products.channels):
        for column in range(products.columns):
            weight = weights[channel][column]
            if products.pairs_channels and channel % 2 and column < products.dsp_columns(channel):
                weight = weight - weights[channel - 1][column][-1]
            fields.append(Cat(weight, weight[-1])[: products.field_bits])
    return Cat(fields)
