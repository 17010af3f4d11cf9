"""Convolutions with their weights wired in, which take a window's codes a few bits a cycle."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.arithmetic.bit_sums import MOST_SETS, BitSum, Inputs
from nnef_fpga.hw.arithmetic.multiplier import add_on_chain
from nnef_fpga.hw.arithmetic.requantizer import Requantization
from nnef_fpga.hw.block import Resources, ceil_div, code_stream, useful_folds
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.engine.engine import Schedule, finish
from nnef_fpga.hw.engine.window import LineBuffer
from nnef_fpga.hw.engine.windowed import WindowedCircuit
from nnef_fpga.hw.logic import choice_luts, counter, flagged, named, registered, select, split
from nnef_fpga.hw.pipeline import flopped, from_lowest
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Conv, bits_for

_MOST_WEIGHTS = 40_000  # At up to two LUTs each, more would fill most of any part that we know.
_MOST_BITS = 16  # Of a weight or a code. Sums of such products fit in 64 bits.
_MOST_PLANES = 8
_WORTH_SLICES = 2  # Bits of a code are summed in at least so many cycles, if it has as many.
_GATHERINGS = 3  # Ways to read a window that are offered, the narrowest first.


def suits(layer: Conv) -> bool:
    weights = layer.weights
    if weights.size > _MOST_WEIGHTS or layer.inputs[0].bits > _MOST_BITS:
        return False
    return bits_for(int(weights.min()), int(weights.max())) <= _MOST_BITS


@dataclass(frozen=True)
class SerialSchedule(Schedule):
    """A window is read once, while the one before is worked on: `slices` cycles for each pass."""

    slices: int

    @property
    def pass_cycles(self) -> int:
        return max(self.slices, self.accumulation.beats)

    @property
    def working_cycles(self) -> int:
        return self.accumulation.passes * self.pass_cycles

    @property
    def group_cycles(self) -> int:
        return max(self.reads.steps, self.working_cycles)

    @property
    def to_last_step(self) -> int:
        return self.reads.steps + self.slices - 1

    @property
    def claim(self) -> int:
        return self.accumulation.groups

    @property
    def fifo_depth(self) -> int:
        """Room for all pixels that are under way."""
        cycles = self.slices + self.latency + self.working_cycles + 4
        return ceil_div(cycles, self.group_cycles) * self.claim


class SerialCircuit(WindowedCircuit[Conv]):
    """Multiplies `planes` bits of every code in the window by the weights of `pe` channels a cycle.

    `simd` and `taps` say how fast a window is read from the line buffer.
    """

    def __init__(self, layer: Conv, requantization: Requantization) -> None:
        super().__init__(layer)
        self.requantization = requantization
        self._weights = layer.weights.reshape(layer.output.channels, -1).astype(np.int64)
        self._sums = cache(self._plan_sums)
        self._summing = cache(self._plan_summing)

    def folds(self, cycles: int) -> Iterator[Fold]:
        """For each number of bits at once, the fewest channels at once that are fast enough."""
        source, output = self.source, self.layer.output
        pixel_cycles = cycles // output.pixels
        readings = sorted(
            (taps * (2 + simd), taps, simd)
            for taps, simd in product(*map(useful_folds, (self.layer.window.taps, source.channels)))
            if self.steps(simd, taps) <= pixel_cycles
            and source.pixels * ceil_div(source.channels, simd) <= cycles
        )
        for planes in useful_folds(source.bits):
            slices = ceil_div(source.bits, planes)
            passes = pixel_cycles // slices
            # More bits at once pay only where fewer are too slow, or leave cycles unused.
            wanted = planes == 1 or passes <= 2 or (passes <= 4 and passes % 2)
            few = planes <= _MOST_PLANES and slices >= min(_WORTH_SLICES, source.bits)
            if not (wanted and few and 0 < passes < 2 * MOST_SETS):
                continue
            least = ceil_div(output.channels, min(passes, MOST_SETS))
            lanes = ceil_div(output.channels, pixel_cycles)
            for pe in sorted({ceil_div(least, n) * n for n in (lanes, lanes + 1)}):
                for _, taps, simd in readings[:_GATHERINGS]:
                    fold = Fold(planes=planes, pe=pe, taps=taps, simd=simd)
                    yield from self.completed(fold, cycles)

    def check(self, fold: Fold) -> None:
        super().check(fold)
        if fold.planes > (most := min(self.source.bits, _MOST_PLANES)):
            raise ValueError(f"planes can be at most {most}")
        if self.passes(fold) > MOST_SETS:
            least = ceil_div(self.layer.output.channels, MOST_SETS)
            raise ValueError(f"with planes, pe must be at least {least}")
        if fold.pixels * fold.tile > 1:
            raise ValueError("with planes, pixels and tile must be 1")

    def _slices(self, fold: Fold) -> int:
        return ceil_div(self.source.bits, fold.planes)

    def _plan_sums(self, pe: int, planes: int) -> list[BitSum]:
        """For each channel of a pass. Its inputs go by code, and then by plane."""
        weights = np.pad(self._weights, [(0, -len(self._weights) % pe), (0, 0)])
        spread = (weights[..., None] << np.arange(planes)).reshape(len(weights) // pe, pe, -1)
        return [BitSum(spread[:, channel]) for channel in range(pe)]

    def _plan_summing(self, pe: int, planes: int) -> tuple[int, Resources]:
        sums, slices = self._sums(pe, planes), ceil_div(self.source.bits, planes)
        total = Resources(lut=self._weights.shape[1] * planes * choice_luts(slices) + 12)
        for each in sums:
            total += each.resources + adder(each.bits, carries=True) * (slices > 1)
        return 1 + max(each.latency for each in sums), total

    def sum_shape(self) -> Shape:
        return unsigned(self.requantization.accumulator_bits)

    def sum_latency(self, fold: Fold) -> int:
        return self._summing(fold.pe, fold.planes)[0]

    def cycles(self, fold: Fold) -> int:
        working = self.passes(fold) * max(self._slices(fold), fold.pe // fold.lanes)
        writing = self.source.pixels * ceil_div(self.source.channels, fold.simd)
        return max(self.groups(fold) * max(working, self.steps(fold.simd, fold.taps)), writing)

    def schedule(self, fold: Fold) -> SerialSchedule:
        usual = super().schedule(fold)
        return SerialSchedule(
            reads=replace(usual.reads, passes=1, eager=False),
            accumulation=replace(usual.accumulation, steps=1),
            output=usual.output,
            sum_latency=usual.sum_latency,
            rounding_latency=usual.rounding_latency,
            storage=usual.storage,
            slices=self._slices(fold),
        )

    def resources(self, fold: Fold) -> Resources:
        return super().resources(fold) + self._summing(fold.pe, fold.planes)[1]

    def block(self, fold: Fold) -> wiring.Component:
        schedule, sums, source = self.schedule(fold), self._sums(fold.pe, fold.planes), self.source
        offsets = np.stack([each.excess for each in sums], axis=1).ravel()[: len(self._weights)]
        each_slice = sum(1 << fold.planes * n for n in range(schedule.slices))
        lifted = self._weights.sum(axis=1) * (source.signed << (source.bits - 1))
        requantizer = self.requantization.block(
            fold, excess=offsets * each_slice + lifted, groups=schedule.accumulation.groups
        )
        shape = Shape(source.bits, source.signed)
        return SerialEngine(schedule, sums, requantizer, planes=fold.planes, code=shape)


class SerialEngine(wiring.Component):
    """Runs a `SerialSchedule`. A pixel starts when all its results have room, and never stalls."""

    def __init__(
        self,
        schedule: SerialSchedule,
        sums: list[BitSum],
        requantizer: wiring.Component,
        *,
        planes: int,
        code: Shape,
    ) -> None:
        self._schedule, self._sums, self._requantizer = schedule, sums, requantizer
        self._planes, self._code = planes, code
        super().__init__(
            {
                "i0": In(stream.Signature(data.ArrayLayout(code.width, schedule.reads.simd))),
                "o": Out(code_stream(schedule.output, schedule.accumulation.lanes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        schedule, latency = self._schedule, self._schedule.sum_latency
        m.submodules.window = window = LineBuffer(schedule.reads)
        wiring.connect(m, wiring.flipped(self.i0), window.i)
        accumulator, queue = finish(m, schedule, self._requantizer, wiring.flipped(self.o))

        # `free` holds while it is idle, and in a pixel's last cycle.
        read, busy, free = window.o.payload, Signal(), Signal(init=1)
        tick, pass_end = counter(m, schedule.pass_cycles, busy, "tick")
        turn, _ = counter(m, schedule.accumulation.passes, busy & pass_end, "pass")
        start = named(m, window.o.valid & read.last & free & queue.room, "start")
        m.d.comb += [window.o.ready.eq(~read.last | free & queue.room), queue.reserve.eq(start)]
        m.d.sync += busy.eq(start | ~free)
        if schedule.working_cycles > 1:
            last_pass, last_tick = divmod(schedule.working_cycles - 2, schedule.pass_cycles)
            m.d.sync += free.eq(Mux(free, ~start, (turn == last_pass) & (tick == last_tick)))

        bits = Cat(
            select(tick, planes[plane :: self._planes])
            for code in self._codes(m, window.o, free)
            for planes in [list(Cat(code, Const(0, -len(code) % self._planes)))]
            for plane in range(self._planes)
        )
        inputs = []
        for _ in range(2):
            bits, turn = registered(m, bits), registered(m, turn)
            inputs.append(Inputs(list(bits), turn))
        first = flagged(m, tick == 0, latency)
        totals = []
        for each in self._sums:
            one = flopped(m, each.build(m, *inputs), latency - 1 - each.latency)
            totals.append(self._shifted_in(m, one, first))
        width = schedule.accumulation.shape.width
        m.d.comb += [
            accumulator.sums.eq(Cat(Cat(total, Const(0, width))[:width] for total in totals)),
            accumulator.done.eq(flagged(m, busy & (tick == schedule.slices - 1), latency)),
        ]
        return m

    def _codes(self, m: Module, window: stream.Interface, free: Value) -> Iterator[Value]:
        """A whole window by tap and channel, unsigned. It stays while the pixel is worked on."""
        reads, code = self._schedule.reads, self._code
        beats = [window.payload.codes]
        gathering = named(m, window.valid & ~window.payload.last, "gathering")
        while len(beats) < reads.steps:
            beats.insert(0, registered(m, beats[0], when=gathering))
        held = [
            split(registered(m, beat, when=free), code.width, signed=code.signed) for beat in beats
        ]
        for tap, channel in product(range(reads.sweep.window.taps), range(len(reads.fill))):
            (tap_step, port), (word, lane) = divmod(tap, reads.taps), divmod(channel, reads.simd)
            yield from_lowest(held[tap_step * reads.words + word][port * reads.simd + lane])

    def _shifted_in(self, m: Module, one: Value, first: Value) -> Value:
        """The total of a pass, in the cycle of its last slice. Low bits are final as they leave."""
        planes, slices = self._planes, self._schedule.slices
        if slices == 1:
            return one
        one = Cat(one, Const(0, max(planes - len(one), 0)))  # Zero weights have a sum of one bit.
        upper = Signal(len(one) + 1 - planes, reset_less=True)
        total = named(
            m, add_on_chain(one, Mux(first, 0, upper), Const(0, 1), len(one) + 1), "total"
        )
        m.d.sync += upper.eq(total[planes:])
        lower = [total]
        while len(lower) < slices:
            lower.insert(0, registered(m, lower[0][:planes]))
        return Cat(lower)
