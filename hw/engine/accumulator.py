"""Accumulates an engine's sums over a pass, and hands the results on a few at a time."""

from dataclasses import dataclass

from amaranth import Cat, Module, Mux, Shape, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import adder, fitted
from nnef_fpga.hw.logic import counter, named, registered, select, split
from nnef_fpga.hw.parts.memory import ram, ram_resources

ACCUMULATOR_LATENCY = 2


@dataclass(frozen=True)
class Accumulation:
    """`pixels` by `channels` results, for each of `tile` pixels in turn, every `steps` steps.

    They leave `lanes` at a time. `passes` passes cover all channels.
    """

    shape: Shape
    largest: bool
    pixels: int
    channels: int
    lanes: int
    tile: int
    steps: int
    passes: int

    @property
    def pixel_beats(self) -> int:
        return self.channels // self.lanes

    @property
    def beats(self) -> int:
        """To hand on the results of one step."""
        return self.pixels * self.pixel_beats

    @property
    def groups(self) -> int:
        """Of `lanes` channels."""
        return self.passes * self.pixel_beats

    def resources(self) -> Resources:
        results, width = self.pixels * self.channels, self.shape.width
        runs = self.steps > 1
        tiled = runs and self.tile > 1
        total = fitted(
            "accumulator",
            fixed=1,
            counter_bits=self.beats.bit_length() + self.groups.bit_length(),
            compared_bits=results * width * (runs and self.largest),
            selected_bits=self.lanes * width * (self.beats - 1),
            tile_bits=self.tile.bit_length() * tiled,
        )
        if runs and not self.largest:
            total += adder(width) * results
        return total + ram_resources(self.tile, results * width, "lut") if tiled else total


class Accumulator(wiring.Component):
    """Never stalls. `done` marks a pass's last step. Those must be `beats` cycles apart.

    The first results are out `ACCUMULATOR_LATENCY` cycles after the last step. `group` counts
    the channels of `results` in units of the lanes.
    """

    def __init__(self, accumulation: Accumulation) -> None:
        self._plan = a = accumulation
        super().__init__(
            {
                "sums": In(a.pixels * a.channels * a.shape.width),
                "step": In(1),
                "first": In(1),
                "done": In(1),
                "results": Out(a.lanes * a.shape.width),
                "group": Out(range(a.groups)),
                "valid": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        a = self._plan
        done = self.done
        held = registered(m, Cat(self._totals(m)), when=done)
        busy = Signal()
        beat, last_beat = counter(m, a.beats, busy, "beat")
        m.d.sync += [busy.eq(done | (busy & ~last_beat)), self.valid.eq(busy)]
        m.d.comb += [
            self.results.eq(registered(m, select(beat, split(held, len(self.results))))),
            self.group.eq(registered(m, self._group(m, busy))),
        ]
        return m

    def _totals(self, m: Module) -> list[Value]:
        a = self._plan
        bits = a.shape.width
        sums = split(self.sums, bits, signed=a.shape.signed)
        if a.steps == 1:
            return sums
        kept = Signal(len(self.sums), reset_less=a.tile > 1 or a.largest)
        totals: list[Value] = []
        for old, new in zip(split(kept, bits, signed=a.shape.signed), sums, strict=True):
            if a.largest:
                totals.append(Mux(self.first | (new > old), new, old))
            else:
                totals.append((new + (Mux(self.first, 0, old) if a.tile > 1 else old))[:bits])
        totals = [named(m, total, "total") for total in totals]
        if a.tile > 1:
            m.submodules.partial = partial = ram(a.tile, len(kept), "lut")
            writer, reader = partial.write_port(), partial.read_port(domain="comb")
            place, _ = counter(m, a.tile, self.step, "place")
            m.d.comb += [
                reader.addr.eq(place),
                kept.eq(reader.data),
                writer.addr.eq(place),
                writer.data.eq(Cat(totals)),
                writer.en.eq(self.step),
            ]
            return totals
        with m.If(self.step):
            m.d.sync += kept.eq(Cat(totals))
        if not a.largest:
            # Clearing, unlike selecting on `first`, takes only the flip-flops' reset pins.
            with m.If(self.done):
                m.d.sync += kept.eq(0)
        return totals

    def _group(self, m: Module, busy: Value) -> Value:
        a = self._plan
        if a.pixels * a.tile == 1 or a.passes == 1:
            return counter(m, a.groups, busy, "channels")[0]
        beat, pixel_end = counter(m, a.pixel_beats, busy, "pixel_beat")
        _, pass_end = counter(m, a.pixels * a.tile, busy & pixel_end, "pixel")
        base = Signal(range(a.groups))
        with m.If(busy & pixel_end & pass_end):
            m.d.sync += base.eq(Mux(base == a.groups - a.pixel_beats, 0, base + a.pixel_beats))
        return base + beat
