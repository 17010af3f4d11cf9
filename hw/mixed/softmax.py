"""A final softmax whose shape, scales and zero points are all data, so that `--reuse` keeps it.

It works a code at a time, which is quick enough for a classifier's scores.
"""

from dataclasses import dataclass

import numpy as np
from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.parts.memory import ram
from nnef_fpga.quant.network import IntegerNetwork, Softmax, Table

MOST_CHANNELS = 4096
TABLE_WORDS = 512
RESOURCES = Resources(lut=330, carry4=40, carry_sites=50, bram36=2)
"""An estimate from its structure, not fitted to Yosys."""

_POWER_BITS, _SUM_BITS = 28, 40
_QUOTIENT_BITS = 10
"""Of twice the result before its zero point. A larger quotient saturates."""
_RESULTS = 1 << (_QUOTIENT_BITS - 1)
_CYCLES_A_CODE, _CYCLES_A_SPARE_BYTE = 29, 2

SETTINGS = data.StructLayout({"last_channel": 12, "last_byte": 12, "signed": 1})
_POWER = data.StructLayout({"power": 48, "results": data.ArrayLayout(8, 2)})
"""The even words of the table. The odd ones are `2 * power * gain`."""


@dataclass(frozen=True, eq=False)
class LoadedSoftmax:
    """A softmax, and `results[n]`: the last code where `power * gain / sum` rounds to `n`."""

    layer: Softmax
    results: list[int]

    @staticmethod
    def of(tail: IntegerNetwork) -> "LoadedSoftmax | None":
        """None unless `tail` is one softmax on bytes, and after it at most tables of one row."""
        layer, *tables = tail.layers
        if not isinstance(layer, Softmax) or len(tail.outputs) > 1:
            return None
        source, last, top = layer.inputs[0], layer.output, int(layer.exponentials.max())
        results = np.clip(layer.zero_point + np.arange(_RESULTS), last.low, last.high)
        saturates = results[-1] == last.high or layer.gain < _RESULTS - 1
        for table in tables:
            if not isinstance(table, Table) or table.inputs != (last,) or len(table.entries) > 1:
                return None
            results, last = table.entries[0, results - last.low], table.output
        fits = max(source.bits, last.bits) <= 8 and source.channels <= MOST_CHANNELS
        exact = saturates and top < 1 << _POWER_BITS and 2 * top * layer.gain < 1 << 50
        if fits and exact and tail.outputs[0].stream == last:
            return LoadedSoftmax(layer, results.tolist())
        return None

    def settings(self, pixel_bytes: int) -> dict[str, int]:
        source = self.layer.inputs[0]
        ends = {"last_channel": source.channels - 1, "last_byte": pixel_bytes - 1}
        return ends | {"signed": int(source.signed)}

    def table(self) -> bytes:
        powers = self.layer.exponentials.tolist() + [0] * (256 - len(self.layer.exponentials))
        words = []
        for index, power in enumerate(powers):
            results = [code & 0xFF for code in self.results[2 * index :][:2]]
            words.append(_POWER.const({"power": power, "results": results}).as_bits())
            words.append(int(2 * power * self.layer.gain))
        return np.array(words, "<u8").tobytes()

    def cycles(self, pixel_bytes: int) -> int:
        source = self.layer.inputs[0]
        spare = pixel_bytes - source.channels
        pixel = source.channels * _CYCLES_A_CODE + spare * _CYCLES_A_SPARE_BYTE + pixel_bytes // 4
        return TABLE_WORDS + source.pixels * pixel


class SoftmaxUnit(wiring.Component):
    """After a reset, `i` brings the table and then pixels, and `o` gives pixels of equal length.

    A pixel is whole beats, and the bytes after its last channel hold anything.
    """

    def __init__(self) -> None:
        beat = stream.Signature(64)
        super().__init__({"settings": In(SETTINGS), "i": In(beat), "o": Out(beat)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.table = table = ram(TABLE_WORDS, 64, "bram")
        m.submodules.codes = codes = ram(MOST_CHANNELS, 8, "bram")
        loading, lookup = table.write_port(), table.read_port()
        storing, reading = codes.write_port(), codes.read_port()

        place, spare = Signal(range(MOST_CHANNELS)), Signal()
        beat, largest = Signal(64, reset_less=True), Signal(8)
        total = Signal(_SUM_BITS)
        remainder = Signal(_SUM_BITS + _QUOTIENT_BITS + 1, reset_less=True)
        quotient = Signal(_QUOTIENT_BITS + 1, reset_less=True)
        address = Signal(range(TABLE_WORDS), reset_less=True)
        result = Signal(range(_RESULTS), reset_less=True)
        clock, summing = Signal(5), Signal()

        code = Cat(beat[:7], beat[7] ^ self.settings.signed)
        stored, entry = registered(m, reading.data), registered(m, lookup.data)
        last_channel = place == self.settings.last_channel
        last_byte, ends_beat = place == self.settings.last_byte, place[:3].all()
        m.d.comb += [
            loading.addr.eq(place),
            loading.data.eq(self.i.payload),
            storing.addr.eq(place),
            storing.data.eq(code),
            reading.addr.eq(place),
            lookup.addr.eq(address),
            self.o.payload.eq(beat),
        ]

        def next_byte() -> None:
            m.d.sync += [place.eq(place + 1), spare.eq(spare | last_channel)]
            with m.If(last_byte):
                m.d.sync += [place.eq(0), spare.eq(0)]

        with m.FSM():
            with m.State("table"):
                m.d.comb += [self.i.ready.eq(1), loading.en.eq(self.i.valid)]
                with m.If(self.i.valid):
                    m.d.sync += place[:9].eq(place + 1)
                    with m.If(place[:9].all()):
                        m.next = "take"
            with m.State("take"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += beat.eq(self.i.payload)
                with m.If(self.i.valid):
                    m.next = "store"
            with m.State("store"):
                m.d.comb += storing.en.eq(1)
                m.d.sync += [beat.eq(beat >> 8), summing.eq(1), total.eq(0)]
                with m.If(~spare & (code > largest)):
                    m.d.sync += largest.eq(code)
                next_byte()
                with m.If(last_byte):
                    m.next = "look up"
                with m.Elif(ends_beat):
                    m.next = "take"
            with m.State("look up"):
                # Two cycles bring the code, one its distance, and two its entry.
                m.d.sync += [clock.eq(clock + 1), address.eq(Cat(~summing, largest - stored))]
                with m.If((clock == 5) & summing):
                    m.d.sync += [total.eq(total + entry[:_POWER_BITS]), clock.eq(0)]
                    m.d.sync += [place.eq(Mux(last_channel, 0, place + 1))]
                    m.d.sync += summing.eq(~last_channel)
                with m.Elif(clock == 5):
                    m.d.sync += [remainder.eq(entry), clock.eq(0)]
                    m.next = "divide"
            with m.State("divide"):
                less = remainder[_QUOTIENT_BITS:] - total
                kept = Mux(less[-1], remainder, Cat(remainder[:_QUOTIENT_BITS], less))
                m.d.sync += [remainder.eq(kept << 1), quotient.eq(Cat(~less[-1], quotient))]
                m.d.sync += clock.eq(clock + 1)
                with m.If(clock == _QUOTIENT_BITS):
                    m.d.sync += clock.eq(0)
                    m.next = "round"
            with m.State("round"):
                halved = (quotient + 1) >> 1
                m.d.sync += result.eq(Mux(halved >= _RESULTS, _RESULTS - 1, halved))
                m.d.sync += [address.eq(Cat(0, result[1:])), clock.eq(clock + 1)]
                with m.If(clock == 3):
                    m.d.sync += clock.eq(0)
                    m.next = "give"
            with m.State("give"):
                m.d.sync += beat.eq(Cat(beat[8:], _POWER(entry).results[result[0]]))
                next_byte()
                with m.If(last_byte):
                    m.d.sync += largest.eq(0)
                with m.If(ends_beat):
                    m.next = "send"
                with m.Elif(~spare & ~last_channel):
                    m.next = "look up"
            with m.State("send"):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready & ~place.any()):
                    m.next = "take"
                with m.Elif(self.o.ready & spare):
                    m.next = "give"
                with m.Elif(self.o.ready):
                    m.next = "look up"
        return m
