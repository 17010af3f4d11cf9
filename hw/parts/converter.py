"""Changes how many codes a beat holds."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import gcd

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import counter_chain
from nnef_fpga.hw.logic import choice_luts, choose, flagged, last_step, named, registered


@dataclass(frozen=True)
class _Gears:
    """A conversion in units of `unit` codes: `take` a beat at the input, `give` at the output.

    Output beats are cut from a line of the `give - 1` units before the input beat, and that beat.
    """

    unit: int
    take: int
    give: int
    beats_in: int
    beats_out: int

    @staticmethod
    def of(channels: int, lanes_in: int, lanes_out: int) -> "_Gears":
        beats_in, beats_out = ceil_div(channels, lanes_in), ceil_div(channels, lanes_out)
        if beats_out == 1:
            return _Gears(min(lanes_in, channels), 1, beats_in, beats_in, 1)
        if beats_in == 1:
            return _Gears(lanes_out, beats_out, 1, 1, beats_out)
        unit = gcd(lanes_in, lanes_out)
        return _Gears(unit, lanes_in // unit, lanes_out // unit, beats_in, beats_out)

    @property
    def periodic(self) -> bool:
        """Whether the end of a pixel is like any other place where both sides end a beat."""
        return self.beats_in * self.take == self.beats_out * self.give

    @property
    def tail(self) -> int | None:
        """Where the last output beat starts in the line, if it leaves after the last input has."""
        start = self.beats_out * self.give - 1 - self.beats_in * self.take
        return start if start >= 0 else None

    @property
    def cuts(self) -> list[int]:
        """Where each output beat starts in the line."""
        cuts = [((beat + 1) * self.give - 1) % self.take for beat in range(self.beats_out)]
        return cuts if self.tail is None else [*cuts[:-1], self.tail]

    @property
    def stages(self) -> list[tuple[int, int]]:
        """A barrel shifter that reaches every cut: each stage's lowest bit of it, and options."""
        bits = (self.take - 1).bit_length()
        lows = [(max(high - 2, 0), high) for high in range(bits, 0, -2)]
        return [(low, min(1 << high - low, ceil_div(self.take, 1 << low))) for low, high in lows]

    @cached_property
    def barrel_luts(self) -> float:
        """For each bit of a unit."""
        tail = 0 if self.tail is None or self.stages[-1][1] < 4 else self.give - 1 - self.tail
        luts = tail + sum(self.give + (1 << low) - 1 for low, _ in self.stages)
        # Yosys spends LUTs to make a deep shifter shallower.
        return luts * (1 + 0.14 * (len(self.stages) - 1) * (self.give > 1))

    @property
    def listed_luts(self) -> float:
        """For each bit of a unit, with one option an output beat."""
        return self.give * choice_luts(self.beats_out)


@lru_cache(maxsize=1 << 16)
def converter_resources(channels: int, bits: int, lanes_in: int, lanes_out: int) -> Resources:
    gears = _Gears.of(channels, lanes_in, lanes_out)
    if lanes_in == lanes_out or gears.take == gears.give:
        return Resources()
    counting = 0 if gears.periodic else 4
    chains = counter_chain(max(gears.take, gears.give))
    if not gears.periodic:
        chains += counter_chain(gears.beats_in)
    if gears.take == 1:
        return Resources(lut=4 + counting * 2) + chains
    control = 6 + counting + (gears.take * gears.give).bit_length() * (gears.give > 1)
    shifter = gears.unit * bits * min(gears.barrel_luts, gears.listed_luts)
    return Resources(lut=control + shifter) + chains


def converter_latency(channels: int, lanes_in: int, lanes_out: int) -> int:
    """Cycles from the input beat that completes an output beat to that beat."""
    gears = _Gears.of(channels, lanes_in, lanes_out)
    return 0 if gears.take == gears.give else 1 + (gears.take > gears.give)


class Converter(wiring.Component):
    """Sends pixels of `channels` codes on with other lanes. Both sides pad a pixel to whole beats.

    A pixel takes as many cycles as the side with more beats. The output is a register, unless the
    beats are the same; `i.ready` follows `o.ready` within the cycle.
    """

    def __init__(self, *, channels: int, bits: int, lanes_in: int, lanes_out: int) -> None:
        self._gears = _Gears.of(channels, lanes_in, lanes_out)
        self._unit_bits = self._gears.unit * bits
        super().__init__(
            {
                "i": In(stream.Signature(data.ArrayLayout(bits, lanes_in))),
                "o": Out(stream.Signature(data.ArrayLayout(bits, lanes_out))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if self._gears.take == self._gears.give:
            m.d.comb += [
                self.o.payload.eq(self.i.payload.as_value()),
                self.o.valid.eq(self.i.valid),
                self.i.ready.eq(self.o.ready),
            ]
        elif self._gears.take == 1:
            self._gather(m)
        else:
            self._cut(m)
        return m

    def _gather(self, m: Module) -> None:
        """Each input beat has a register of its own, so the data passes no LUT."""
        gears = self._gears
        turn = Signal(gears.give, init=1)
        taken = self.i.valid & self.i.ready
        ends_pixel = Const(0) if gears.periodic else last_step(m, gears.beats_in, taken)
        slots = [
            Signal(self._unit_bits, reset_less=True, name=f"slot{n}") for n in range(gears.give)
        ]
        m.d.comb += [self.i.ready.eq(~self.o.valid | self.o.ready), self.o.payload.eq(Cat(slots))]
        for index, slot in enumerate(slots):
            # A beat can wait at the output only during the first slot's turn.
            with m.If(turn[index] if index else turn[0] & self.i.ready):
                m.d.sync += slot.eq(self.i.payload)
        with m.If(taken):
            m.d.sync += turn.eq(Mux(ends_pixel, 1, turn.rotate_left(1)))
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(self.i.valid & (turn[-1] | ends_pixel))

    def _cut(self, m: Module) -> None:
        """A step takes a beat, gives one, or both. A tail may leave as the next pixel starts."""
        gears, unit = self._gears, self._unit_bits
        take, give = gears.take, gears.give
        past = Signal((give - 1) * unit, reset_less=True)
        source = self._held(m) if take > give else self.i
        line = named(m, Cat(past, source.payload), "line")
        cut = Signal(range(max(take, give)), init=give - 1)
        tail = Const(0) if gears.tail is None else Signal(name="tail")
        step = Signal()
        steps = gears.beats_in if take < give else gears.beats_out - (gears.tail is not None)
        ends_pixel = Const(0) if gears.periodic else last_step(m, steps, step)

        advance = ~self.o.valid | self.o.ready
        if take < give:
            gives, takes, able = cut < take, Const(1), advance
            following = cut + Mux(gives, give - take, -take)
        else:
            gives, takes, able = Const(1), (cut >= take - give) | ends_pixel, advance & ~tail
            following = cut + Mux(takes, give - take, give) if give > 1 else cut + 1
        m.d.comb += [step.eq(source.valid & able), source.ready.eq(able & takes)]
        with m.If(step):
            m.d.sync += cut.eq(Mux(takes if give == 1 else ends_pixel, cut.init, following))
            with m.If(takes):
                m.d.sync += past.eq(line[take * unit :])

        sends = step & gives | tail & advance
        if give > 1 and gears.listed_luts < gears.barrel_luts:
            beat = self._listed(m, line, sends)
        else:
            beat = self._barrel(m, line, cut, tail)
        output = Signal(give * unit, reset_less=True)
        m.d.comb += self.o.payload.eq(output)
        with m.If(advance):
            m.d.sync += [self.o.valid.eq(sends), output.eq(beat)]
            if isinstance(tail, Signal):
                m.d.sync += tail.eq(step & ends_pixel)

    def _held(self, m: Module) -> stream.Interface:
        """Takes a wide beat at once, so that a converter before this one can gather the next."""
        held = stream.Signature(self.i.payload.shape()).create(path=("held",))
        m.d.comb += [
            self.i.ready.eq(~held.valid | held.ready),
            held.valid.eq(flagged(m, self.i.valid, when=self.i.ready)),
            held.payload.eq(registered(m, self.i.payload.as_value(), when=self.i.ready)),
        ]
        return held

    def _listed(self, m: Module, line: Value, sends: Value) -> Value:
        gears, unit = self._gears, self._unit_bits
        beat = Signal(range(gears.beats_out))
        with m.If(sends):
            m.d.sync += beat.eq(Mux(beat == gears.beats_out - 1, 0, beat + 1))
        return choose(m, beat, [line[cut * unit :][: gears.give * unit] for cut in gears.cuts])

    def _barrel(self, m: Module, line: Value, cut: Value, tail: Value) -> Value:
        gears, unit = self._gears, self._unit_bits
        shifted = line
        for low, options in gears.stages:
            width = (gears.give + (1 << low) - 1) * unit
            shifts = [shifted[(option << low) * unit :][:width] for option in range(options)]
            shifted = choose(m, cut[low:], shifts)
        if gears.tail is None:
            return shifted
        return choose(m, tail, [shifted, line[gears.tail * unit : (gears.give - 1) * unit]])
