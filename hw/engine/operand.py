"""Holds a matrix that is computed at run time, so that it can serve as weights."""

from dataclasses import dataclass

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, beat_layout, ceil_div
from nnef_fpga.hw.costs import adder, counter_chain
from nnef_fpga.hw.logic import counter, last_step, registered, split
from nnef_fpga.hw.parts.memory import ram, ram_resources
from nnef_fpga.hw.pipeline import counter_resources
from nnef_fpga.hw.plan import Storage
from nnef_fpga.quant.network import MatMul


@dataclass(frozen=True)
class Operand:
    """The second input of `layer`, less its zero point, in words of `pe` x `simd` x `bits`.

    A beat is one row or one column of a word. Each has a bank of its own, which transposes the
    matrix where that is needed, at no cost.
    """

    layer: MatMul
    pe: int
    simd: int
    bits: int
    storage: Storage

    @property
    def steps(self) -> int:
        """Words that one sum takes."""
        return ceil_div(self.layer.inputs[0].channels, self.simd)

    @property
    def passes(self) -> int:
        """Over a pixel of the first input, for all output channels."""
        return ceil_div(self.layer.output.channels, self.pe)

    @property
    def words(self) -> int:
        return self.layer.heads * self.passes * self.steps

    @property
    def lanes(self) -> int:
        return self.simd if self.layer.transposed else self.pe

    @property
    def banks(self) -> int:
        return self.pe if self.layer.transposed else self.simd

    @property
    def pixel_beats(self) -> int:
        return self.steps if self.layer.transposed else self.passes

    @property
    def latency(self) -> int:
        """From a read to its word. Block RAM is slow, so its output is registered once more."""
        return 2 + (self.storage == "bram")

    def resources(self) -> Resources:
        bank = ram_resources(self.words, self.lanes * self.bits, self.storage) + Resources(lut=1)
        centring = adder(self.bits, self.bits / 3) * (self.lanes * bool(self.layer.zero_points[1]))
        counts = self.words, self.pixel_beats, self.layer.heads, self.layer.inputs[1].pixels
        addressing = adder(self.words.bit_length()) + counter_chain(self.words)
        return bank * self.banks + centring + sum(map(counter_resources, counts), addressing)


class OperandStore(wiring.Component):
    """Takes a `beat` with each `write`, and gives the next word `latency` cycles after `read`.

    Words come by head, pass and step, over and over. `last` marks a frame's last beat; a read may
    follow it in the next cycle, and a write may follow any read.
    """

    def __init__(self, operand: Operand) -> None:
        self._operand = o = operand
        super().__init__(
            {
                "beat": In(beat_layout(o.layer.inputs[1], o.lanes)),
                "write": In(1),
                "last": Out(1),
                "read": In(1),
                "weights": Out(data.ArrayLayout(data.ArrayLayout(signed(o.bits), o.simd), o.pe)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        o = self._operand
        zero_point = o.layer.zero_points[1]
        centred = [Signal(o.bits, reset_less=True, name="centred") for _ in range(o.lanes)]
        m.d.sync += [x.eq(code - zero_point) for x, code in zip(centred, self.beat, strict=True)]
        address, turn = self._write_place(m)
        enables = Signal(o.banks)
        m.d.sync += enables.eq(Mux(self.write, turn, 0))
        write_address = registered(m, address)
        read_address = registered(m, counter(m, o.words, self.read, "read_word")[0])
        for bank in range(o.banks):
            cells = ram(max(o.words, 2), o.lanes * o.bits, o.storage)
            m.submodules[f"bank{bank}"] = cells
            writer = cells.write_port()
            reader = cells.read_port(domain="comb" if o.storage == "lut" else "sync")
            m.d.comb += [
                writer.en.eq(enables[bank]),
                writer.addr.eq(write_address),
                writer.data.eq(Cat(centred)),
                reader.addr.eq(read_address),
            ]
            # It would otherwise form a shift register with the multipliers' own two.
            word = registered(m, reader.data, keep=True)
            for lane, weight in enumerate(split(word, o.bits)):
                channel, column = (bank, lane) if o.layer.transposed else (lane, bank)
                m.d.comb += self.weights[channel][column].eq(weight)
        return m

    def _write_place(self, m: Module) -> tuple[Value, Value]:
        """The beat's word, and its bank as one bit among zeros."""
        o, heads = self._operand, self._operand.layer.heads
        ends_pixel = last_step(m, o.pixel_beats, self.write, "write_beat")
        ends_heads = last_step(m, heads, self.write & ends_pixel, "write_head")
        ends_vector = ends_pixel & ends_heads
        vectors = o.layer.inputs[1].pixels // heads
        ends_frame = last_step(m, vectors, self.write & ends_vector, "write_vector")
        m.d.comb += self.last.eq(ends_vector & ends_frame)

        a_beat, a_round = (1, o.steps) if o.layer.transposed else (o.steps, 1)
        a_head = o.passes * o.steps - (o.pixel_beats - 1) * a_beat
        back = a_head - o.words
        address, turn = Signal(range(o.words)), Signal(o.banks, init=1)
        gain = Mux(ends_heads, Mux(turn[-1], back + a_round, back), a_head)
        with m.If(self.write):
            m.d.sync += address.eq(address + Mux(ends_pixel, gain, a_beat))
            with m.If(ends_vector):
                m.d.sync += turn.eq(turn.rotate_left(1))
            with m.If(self.last):
                m.d.sync += [address.eq(0), turn.eq(1)]
        return address, turn
