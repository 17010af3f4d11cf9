"""Puts an engine's results in raster order, and drops those of padded channels and pixels."""

from dataclasses import dataclass

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import fitted
from nnef_fpga.hw.logic import around, counter, flagged, member, named, registered
from nnef_fpga.hw.parts.memory import ram, ram_resources, roomy_depth
from nnef_fpga.hw.plan import Storage

REORDER_LATENCY = 3
"""From a group's last beat in to its first beat out."""


@dataclass(frozen=True)
class Order:
    """Beats arrive by group of pixels, then pass, then pixel, then `pass_beats` in a row.

    Of each pixel the first `pixel_beats` are real, and of each frame the first `pixels`.
    At most `overlap` beats of later groups arrive before a group has left.
    """

    bits: int
    pixels: int
    pixel_beats: int
    group: int
    passes: int
    pass_beats: int
    overlap: int
    storage: Storage

    @property
    def shuffled(self) -> bool:
        return self.group > 1 and self.passes > 1

    @property
    def groups(self) -> int:
        return ceil_div(self.pixels, self.group)

    @property
    def group_beats(self) -> int:
        return self.group * self.passes * self.pass_beats

    @property
    def depth(self) -> int:
        return roomy_depth(self.group_beats + self.overlap, self.bits, self.storage)

    def resources(self) -> Resources:
        spare_beats = self.passes * self.pass_beats > self.pixel_beats
        spare_pixels = self.pixels % self.group > 0
        counter_bits = spare_pixels * (self.pixels.bit_length() + 2)
        if not self.shuffled:
            counter_bits += (spare_beats or spare_pixels) * (self.pixel_beats.bit_length() + 2)
            return fitted("reorder", counter_bits=counter_bits)
        depth = self.depth
        address = (depth - 1).bit_length()
        logic = fitted(
            "reorder",
            fixed=1,
            counter_bits=counter_bits,
            address_bits=address,
            wrapping_bits=address * (depth.bit_count() > 1),
        )
        return logic + ram_resources(depth, self.bits, self.storage)


class Trim(wiring.Component):
    """For results that are in order already. No latency; a dropped beat takes a cycle."""

    def __init__(self, order: Order) -> None:
        self._order = order
        port = stream.Signature(order.bits)
        super().__init__({"i": In(port), "o": Out(port)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        order = self._order
        taken = self.i.valid & self.i.ready
        beats, pixels = order.passes * order.pass_beats, order.groups * order.group
        beat, pixel_end = counter(m, beats, taken, "beat")
        real = member(beat, (b < order.pixel_beats for b in range(beats)))
        if pixels > order.pixels:
            pixel, _ = counter(m, pixels, taken & pixel_end, "pixel")
            real &= member(pixel, (p < order.pixels for p in range(pixels)))
        m.d.comb += [
            self.o.payload.eq(self.i.payload),
            self.o.valid.eq(self.i.valid & real),
            self.i.ready.eq(self.o.ready | ~real),
        ]
        return m


class Reorder(wiring.Component):
    """Keeps beats in a ring as they come, and emits each whole group, a beat a cycle."""

    def __init__(self, order: Order) -> None:
        self._order = order
        port = stream.Signature(order.bits)
        super().__init__({"i": In(port), "o": Out(port)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        order = self._order
        m.submodules.ring = ring = ram(order.depth, order.bits, order.storage)
        writer, reader = ring.write_port(), ring.read_port()
        # Beats beyond the oldest group, which is whole when this is not negative.
        most = order.depth - order.group_beats
        surplus = Signal(range(-order.group_beats, most + 1), init=-order.group_beats)
        write = named(m, self.i.valid & self.i.ready, "write")
        advance = ~self.o.valid | self.o.ready
        read = named(m, advance & ~surplus[-1], "read")

        _, pixel_end = counter(m, order.pixel_beats, read, "channels")
        pixel, last_pixel = counter(m, order.group, read & pixel_end, "pixel")
        done = read & pixel_end & last_pixel
        real = Const(1)
        if rest := order.pixels % order.group:
            _, last_group = counter(m, order.groups, done, "group")
            real = ~last_group | (pixel < rest)
        m.d.sync += surplus.eq(surplus + Mux(done, -order.group_beats, 0) + write)
        m.d.comb += [
            self.i.ready.eq(surplus != most),
            writer.addr.eq(counter(m, order.depth, write, "place")[0]),
            writer.data.eq(self.i.payload),
            writer.en.eq(write),
            reader.addr.eq(self._address(m, read, pixel_end, last_pixel)),
            reader.en.eq(advance),
            self.o.payload.eq(registered(m, reader.data, when=advance)),
            self.o.valid.eq(flagged(m, read & real, 2, when=advance)),
        ]
        return m

    def _address(self, m: Module, read: Value, pixel_end: Value, last_pixel: Value) -> Value:
        """Goes through a pixel's beats of each pass, and then back for the next pixel."""
        order = self._order
        depth, burst = order.depth, order.group * order.pass_beats
        pass_end: Value = Const(1)
        if order.pass_beats > 1:
            beat, pass_end = Signal(range(order.pass_beats)), Signal()
            with m.If(read):
                m.d.sync += [beat.eq(beat + 1), pass_end.eq(beat == order.pass_beats - 2)]
                with m.If(pass_end | pixel_end):
                    m.d.sync += [beat.eq(0), pass_end.eq(0)]
        passes, beats = divmod(order.pixel_beats - 1, order.pass_beats)
        to_pixel = order.pass_beats - (passes * burst + beats)
        to_group = to_pixel + order.group_beats - burst
        jumps = [jump % depth for jump in (1, burst - order.pass_beats + 1, to_pixel, to_group)]
        kind = named(m, Cat(Mux(pixel_end, last_pixel, pass_end), pixel_end), "kind")
        address = Signal(range(depth))
        with m.If(read):
            m.d.sync += address.eq(around(m, address, kind, jumps, depth))
        return address
