"""Walks a tile, a pixel a cycle, and gathers each pixel's taps from the banks."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.logic import flagged, named, registered, select, split
from nnef_fpga.hw.shared.compute.setup import job_layout
from nnef_fpga.hw.shared.config import ADDRESS_BITS, BANKS, READ_CYCLES, Engine
from nnef_fpga.hw.shared.cycles import LEAST_WALK_CYCLES
from nnef_fpga.hw.shared.passes import OUTSIDE
from nnef_fpga.hw.shared.signatures import compute_signature

GATHER_CYCLES = READ_CYCLES + 4
"""From a pixel to its codes."""
PIXEL = data.StructLayout(
    {
        **dict.fromkeys(("valid", "first", "writes", "lookup", "finishes"), 1),
        "mode": 3,
        "target": ADDRESS_BITS,
    }
)
"""`first` marks a pass's first pixel, and `finishes` an instruction's last."""

_AXES = "rows", "columns"
_BANK_BITS = (BANKS - 1).bit_length()
# The largest count, times the largest stride, plus the largest tap.
_PLACE_BITS = 16


class Walker(wiring.Component):
    """A job's first `pixel` comes a cycle after the job is taken. Nothing stalls it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        super().__init__(
            {
                "jobs": In(stream.Signature(job_layout(engine))),
                "reads": compute_signature(engine).members["reads"],
                "pixel": Out(PIXEL),
                "codes": Out(8 * engine.rows),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        start = named(m, self.jobs.valid & self.jobs.ready, "start")
        given = self.jobs.payload.instruction
        job = Signal(self.jobs.payload.shape(), reset_less=True)
        instruction, header = job.instruction, job.header
        walking, rest = Signal(), Signal(LEAST_WALK_CYCLES - 1)
        with m.If(start):
            m.d.sync += job.eq(self.jobs.payload)

        left = {axis: Signal.like(given[axis].count, reset_less=True) for axis in _AXES}
        last = {axis: Signal(reset_less=True, name=f"last_{axis}") for axis in _AXES}
        places = {axis: Signal(_PLACE_BITS, reset_less=True, name=axis) for axis in _AXES}
        for axis in _AXES:
            with m.If(last["columns"] if axis == "rows" else 1):
                m.d.sync += [
                    left[axis].eq(left[axis] - 1),
                    last[axis].eq(left[axis] == 2),
                    places[axis].eq(places[axis] + instruction[axis].stride),
                ]
            with m.If(start | last["columns"] if axis == "columns" else start):
                count = Mux(start, given[axis].count, instruction[axis].count)
                single = Mux(start, given[axis].count == 1, instruction[axis].count == 1)
                m.d.sync += [left[axis].eq(count), last[axis].eq(single), places[axis].eq(0)]

        def address(field: str) -> Value:
            row, pixel = (Signal(ADDRESS_BITS, reset_less=True, name=field) for _ in range(2))
            below = named(m, row + instruction.rows[f"{field}_step"], "below")
            m.d.sync += pixel.eq(pixel + instruction.columns[f"{field}_step"])
            with m.If(last["columns"]):
                m.d.sync += [row.eq(below), pixel.eq(below)]
            with m.If(start):
                m.d.sync += [row.eq(given[field]), pixel.eq(given[field])]
            return pixel

        ending = last["rows"] & last["columns"]
        m.d.sync += [walking.eq(start | (walking & ~ending)), rest.eq(Cat(start, rest))]
        m.d.comb += [
            self.jobs.ready.eq((~walking | ending) & ~rest.any()),
            self.pixel.valid.eq(walking),
            self.pixel.first.eq(rest[0]),
            self.pixel.writes.eq(walking & header.writes),
            self.pixel.lookup.eq(instruction.lookup),
            self.pixel.finishes.eq(walking & ending & job.ends),
            self.pixel.mode.eq(header.mode),
            self.pixel.target.eq(address("target") + header.target),
        ]
        self._gather(m, job, walking, address("source"), places)
        return m

    def _gather(
        self, m: Module, job: data.View, walking: Value, source: Value, places: dict[str, Signal]
    ) -> None:
        instruction, header = job.instruction, job.header
        # The top bit of an unsigned byte, inverted, makes it a signed one that is 128 less.
        flips = Cat(0, 0, 0, 0, 0, 0, 0, registered(m, instruction.unsigned, GATHER_CYCLES - 1))
        fill = registered(m, instruction.fill, GATHER_CYCLES - 1)
        bounds = {
            axis: [registered(m, instruction[axis][end]) for end in ("low", "high")]
            for axis in _AXES
        }
        requests = []
        for slot, codes in enumerate(split(self.codes, self._engine.word_bits)):
            tap, used = header.taps[slot], header.used > slot
            address = registered(m, (source + tap.offset)[:ADDRESS_BITS])
            reading = flagged(m, walking & used & (tap.row != OUTSIDE))
            requests.append((reading, address))
            inside = reading
            for axis, shift in zip(_AXES, (tap.row, tap.column), strict=True):
                place = registered(m, (places[axis] + shift)[:_PLACE_BITS])
                inside &= (place >= bounds[axis][0]) & (place < bounds[axis][1])
            bank = registered(m, address[:_BANK_BITS], READ_CYCLES + 1)
            word = registered(m, select(bank, [port.data for port in self.reads]))
            inside = registered(m, inside, READ_CYCLES + 2)
            chosen = Mux(inside, word, fill.replicate(self._engine.lanes))
            chosen ^= flips.replicate(self._engine.lanes)
            counts = registered(m, used, GATHER_CYCLES - 1)
            m.d.comb += codes.eq(registered(m, Mux(counts, chosen, 0)))

        for number, port in enumerate(self.reads):
            hits = [reading & (address[:_BANK_BITS] == number) for reading, address in requests]
            line = requests[-1][1]
            for hit, (_, address) in zip(hits[:-1], requests, strict=False):
                line = Mux(hit, address, line)
            m.d.comb += [
                port.en.eq(flagged(m, Cat(hits).any())),
                port.addr.eq(registered(m, line[_BANK_BITS:])),
            ]
