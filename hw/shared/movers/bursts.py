"""Bursts to DDR, and how a transfer is cut into them."""

from dataclasses import dataclass, replace
from enum import IntEnum

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.ddr import axi
from nnef_fpga.hw.logic import select
from nnef_fpga.hw.manifest import Bus
from nnef_fpga.hw.shared.config import ADDRESS_BITS, Engine
from nnef_fpga.hw.shared.instructions import INSTRUCTION_BYTES, TRANSFER, Region

ALIGNMENT = 256
"""Each region starts on a multiple of this, the longest burst, so that none crosses 4 KB."""
MOST_UNANSWERED = 8
"""Bursts in flight on one channel of a port, which is what a Zynq's HP port takes."""

_ALIGNMENT_BITS = ALIGNMENT.bit_length() - 1


class Sink(IntEnum):
    """Where the words of a read go. The first four are the units' lists of instructions."""

    FETCHES = 0
    LOADS = 1
    COMPUTES = 2
    STORES = 3
    DIRECTORY = 4
    QUEUE = 5
    MEMORY = 6


@dataclass(frozen=True)
class Geometry:
    """How the words of an engine lie on the ports of a `bus`."""

    engine: Engine
    bus: Bus

    def __post_init__(self) -> None:
        lanes, beat = self.engine.lanes, self.engine.port_bytes
        if not beat <= lanes <= INSTRUCTION_BYTES:
            raise ValueError(f"lanes must be from {beat} to {INSTRUCTION_BYTES}, not {lanes}")
        if self.bus == "axi3" and beat != axi.BEAT_BYTES:
            raise ValueError(f"a Zynq-7000's ports have {axi.BEAT_BYTES} bytes, not {beat}")

    @property
    def form(self) -> axi.Form:
        return replace(axi.FORMS[self.bus], beat_bytes=self.engine.port_bytes)

    @property
    def word_beats(self) -> int:
        return self.engine.lanes // self.engine.port_bytes

    @property
    def burst_words(self) -> int:
        return axi.BURST_BEATS // self.word_beats

    @property
    def burst(self) -> data.StructLayout:
        """`length` is the words less one, and `last` marks the last burst of an instruction."""
        place = {"region": 2, "ddr": TRANSFER["ddr"].width, "chip": ADDRESS_BITS}
        goal = {"sink": 3, "stage": self.engine.stage_bits, "last": 1}
        return data.StructLayout({**place, "length": range(self.burst_words), **goal})

    @property
    def bases(self) -> data.ArrayLayout:
        """The address of each `Region`, in bytes."""
        return data.ArrayLayout(self.form.address_bits, len(Region))

    def address(self, bases: data.View, burst: data.View) -> Value:
        """Of a burst's first byte."""
        base = select(burst.region, [bases[region] for region in range(len(Region))])
        offset = burst.ddr.shift_left(self.engine.lanes.bit_length() - 1)
        high = base[_ALIGNMENT_BITS:] + offset[_ALIGNMENT_BITS:]
        return Cat(offset[:_ALIGNMENT_BITS], high)[: self.form.address_bits]

    def beats(self, length: Value) -> Value:
        """AXI's length, which is the beats less one, of a burst's `length`."""
        return Cat(*[1] * (self.word_beats.bit_length() - 1), length)


def in_turn(m: Module, ports: int, step: Value, name: str) -> Signal:
    """The number of the port whose turn it is. `ports` is a power of two."""
    turn = Signal(range(ports), name=name)
    with m.If(step):
        m.d.sync += turn.eq(turn + 1)
    return turn


def balance(m: Module, up: Value, down: Value, most: int, name: str) -> Signal:
    """The cycles so far with `up`, less those with `down`."""
    count = Signal(range(most + 1), name=name)
    with m.If(up != down):
        m.d.sync += count.eq(count + Mux(up, 1, -1))
    return count


class Cutter(wiring.Component):
    """Cuts each transfer into bursts, at most one in two cycles.

    A burst ends with its run, or at a multiple of the longest burst. A transfer stays on `i` until
    its last burst has been taken.
    """

    def __init__(self, geometry: Geometry, sink: Sink = Sink.MEMORY) -> None:
        self._sink = sink
        bursts = stream.Signature(geometry.burst)
        super().__init__({"i": In(stream.Signature(TRANSFER)), "o": Out(bursts)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        transfer, burst = self.i.payload, self.o.payload

        def register(like: Value, name: str) -> Signal:
            return Signal(len(like), reset_less=True, name=name)

        ddr, next_ddr = register(transfer.ddr, "ddr"), register(transfer.ddr, "next_ddr")
        chip, next_chip = register(transfer.chip, "chip"), register(transfer.chip, "next_chip")
        words, runs = register(transfer.words, "words"), register(transfer.runs, "runs")
        length = register(burst.length, "length")
        ends_run, ends_transfer = Signal(reset_less=True), Signal(reset_less=True)
        low = len(length)

        # With `o.valid`, these are the states. None of them is set between transfers.
        opening, measuring, closing = Signal(), Signal(), Signal()
        idle = ~Cat(opening, measuring, closing, self.o.valid).any()
        taken = self.o.valid & self.o.ready
        m.d.sync += [
            opening.eq(idle & self.i.valid),
            measuring.eq(opening | taken & ~ends_transfer),
            self.o.valid.eq(measuring | self.o.valid & ~self.o.ready),
            closing.eq(taken & ends_transfer),
        ]

        with m.If(idle):
            m.d.sync += [next_ddr.eq(transfer.ddr), next_chip.eq(transfer.chip), runs.eq(0)]
        with m.If(opening | taken & ends_run):
            m.d.sync += [
                ddr.eq(next_ddr),
                chip.eq(next_chip),
                words.eq(transfer.words),
                next_ddr.eq(next_ddr + transfer.ddr_step),
                next_chip.eq(next_chip + transfer.chip_step),
                runs.eq(runs + 1),
            ]
        with m.Elif(taken):
            m.d.sync += [
                ddr.eq((ddr[low:] + 1).shift_left(low)),
                chip.eq((Cat(1, chip) + Cat(1, length))[1:]),
                words.eq(words + Cat(~length, 1).as_signed()),  # Less `length + 1`.
            ]

        # `words` are those of the run from this burst on.
        longest = ~ddr[:low]
        final = ~words[low + 1 :].any() & (words[: low + 1] <= longest + 1)
        m.d.sync += [
            length.eq(Mux(final, words[:low] - 1, longest)),
            ends_run.eq(final),
            ends_transfer.eq(final & (runs == transfer.runs)),
        ]
        m.d.comb += [
            self.i.ready.eq(closing),
            burst.region.eq(transfer.region),
            burst.ddr.eq(ddr),
            burst.chip.eq(chip),
            burst.length.eq(length),
            burst.sink.eq(self._sink),
            burst.stage.eq(transfer.stage),
            burst.last.eq(ends_transfer),
        ]
        return m
