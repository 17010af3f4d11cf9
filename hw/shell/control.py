"""Starts and ends a run, counts its cycles, and resets the layers."""

from amaranth import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.logic import flagged, last_step
from nnef_fpga.hw.plan import PortBits
from nnef_fpga.hw.shell.registers import ADDRESS_BITS, AXI_LITE, CYCLE_BITS, Registers

CONTROL_RESOURCES = Resources(lut=215, carry4=42, carry_sites=170)
"""Counted by Yosys in a small design. The carry chains are those of its counters."""


def axi_streams(bits: PortBits) -> dict[str, wiring.Member]:
    signals = {"tdata": Out(bits), "tkeep": Out(bits // 8), "tlast": Out(1), "tvalid": Out(1)}
    signals["tready"] = In(1)
    received = {f"s_axis_{name}": member.flip() for name, member in signals.items()}
    return received | {f"m_axis_{name}": member for name, member in signals.items()}


class _Gate(wiring.Component):
    """From a `start`, is `open` for `frames` frames of `frame_beats` beats each."""

    def __init__(self, frame_beats: int) -> None:
        self._frame_beats = frame_beats
        super().__init__(
            {
                "start": In(1),
                "frames": In(32),
                "beat": In(1),
                "open": Out(1),
                "ended_frame": Out(1),
                "ends_run": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # The long counter moves a cycle late, so that the handshakes reach only a few registers.
        # It holds the complement of the frames that are left: counting up takes no inverters.
        count = Signal(32, reset_less=True)
        last = last_step(m, self._frame_beats, self.beat)
        m.d.comb += self.ends_run.eq(last & (~count == Mux(self.ended_frame, 2, 1)))
        m.d.sync += [
            count.eq(Mux(self.start, ~self.frames, count) + self.ended_frame),
            self.ended_frame.eq(self.beat & last),
            self.open.eq(self.start | self.open & ~(self.beat & self.ends_run)),
        ]
        return m


class Control(wiring.Component):
    """Stands between the AXI ports and the layers.

    `flush` resets all else. A soft reset first drops `fetch`, and waits for `reads_idle`.
    """

    def __init__(self, *, input_beats: int, output_beats: int, port_bits: PortBits) -> None:
        self._beats = input_beats, output_beats
        super().__init__(
            {
                **AXI_LITE,
                **axi_streams(port_bits),
                "design_hash": In(128),
                "received": Out(stream.Signature(port_bits)),
                "sent": In(stream.Signature(port_bits)),
                "flush": Out(1, init=1),
                "weights": Out(ADDRESS_BITS),
                "fetch": Out(1),
                "reads_idle": In(1),
                "read_error": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.registers = registers = Registers()
        for name, member in AXI_LITE.items():
            outer, inner = getattr(self, name), getattr(registers, name)
            m.d.comb += inner.eq(outer) if member.flow == In else outer.eq(inner)

        draining, start = Signal(), Signal()
        resetting = draining | self.flush
        m.d.sync += [
            draining.eq(registers.soft_reset | draining & ~self.reads_idle),
            self.flush.eq(draining & self.reads_idle),
        ]
        inlet, outlet = (_Gate(beats) for beats in self._beats)
        for name, gate in (("inlet", inlet), ("outlet", outlet)):
            m.submodules[name] = ResetInserter(draining)(gate)
            m.d.comb += [gate.start.eq(start), gate.frames.eq(registers.frames)]
        busy = inlet.open | outlet.open
        able = ~busy & ~resetting & ~registers.soft_reset & registers.frames.any()
        m.d.sync += start.eq(registers.start & able)
        m.d.sync += self.fetch.eq((self.fetch | start) & ~registers.soft_reset)

        # An output that depends on state alone is ready before any input. It waits all the same.
        begun = Signal(reset_less=True)
        m.d.sync += begun.eq((begun | inlet.beat) & ~start)
        sending = outlet.open & begun
        m.d.comb += [
            self.received.payload.eq(self.s_axis_tdata),
            self.received.valid.eq(self.s_axis_tvalid & inlet.open),
            self.s_axis_tready.eq(self.received.ready & inlet.open),
            inlet.beat.eq(self.s_axis_tvalid & self.s_axis_tready),
            self.m_axis_tdata.eq(self.sent.payload),
            self.m_axis_tkeep.eq(-1),
            self.m_axis_tlast.eq(outlet.ends_run),
            self.m_axis_tvalid.eq(self.sent.valid & sending),
            self.sent.ready.eq(self.m_axis_tready & sending),
            outlet.beat.eq(self.m_axis_tvalid & self.m_axis_tready),
            self.weights.eq(registers.weights),
            registers.design_hash.eq(self.design_hash),
            registers.status.eq(Cat(busy | start, resetting, self.read_error)),
        ]

        cycles, latency, done = Signal(CYCLE_BITS), Signal(32), Signal(32)
        in_first_frame = Signal(reset_less=True)
        with m.If(flagged(m, sending)):
            m.d.sync += cycles.eq(cycles + 1)
            with m.If(in_first_frame):
                m.d.sync += latency.eq(latency + 1)
        with m.If(outlet.ended_frame):
            m.d.sync += [done.eq(done + 1), in_first_frame.eq(0)]
        with m.If(start | self.flush):
            m.d.sync += [cycles.eq(0), latency.eq(0), done.eq(0), in_first_frame.eq(1)]
        m.d.comb += [
            registers.cycles.eq(cycles),
            registers.latency.eq(latency),
            registers.frames_done.eq(done),
        ]
        return m
