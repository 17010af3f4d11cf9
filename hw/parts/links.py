"""Joins streams whose payloads differ."""

from amaranth import Cat, Const, Module, Value
from amaranth.hdl import ValueLike
from amaranth.lib import stream

from nnef_fpga.hw.logic import split
from nnef_fpga.quant.network import Stream


def link(m: Module, source: stream.Interface, sink: stream.Interface, payload: ValueLike) -> None:
    """Each beat of `source` becomes a beat of `sink` that carries `payload`."""
    m.d.comb += [sink.payload.eq(payload), sink.valid.eq(source.valid), source.ready.eq(sink.ready)]


def recode(beat: ValueLike, tensor: Stream, bits: int) -> Value:
    """A beat of `tensor`'s codes, each extended or cut to `bits`."""
    word = Value.cast(beat)
    if bits == tensor.bits:
        return word
    spare = max(bits - tensor.bits, 0)
    return Cat(
        Cat(code[:bits], (code[-1] if tensor.signed else Const(0, 1)).replicate(spare))
        for code in split(word, tensor.bits)
    )
