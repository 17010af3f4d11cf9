"""Looks a long table up in its `Parabolas`: two small ROMs and two multipliers."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from amaranth import Cat, Const, Module, Shape, Value

from nnef_fpga.hw.arithmetic import parabolas
from nnef_fpga.hw.arithmetic.multiplier import Multiplier
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.parts.constant_table import ConstantTable
from nnef_fpga.hw.pipeline import delay_resources
from nnef_fpga.hw.plan import Storage
from nnef_fpga.quant.network import Ints, bits_for

_PLACE_BITS = (8, 7, 6)
_LEAST_ENTRIES = 1 << 11
_ENTRIES_A_PIECE = 12  # With fewer, pieces take nearly as many bits as their entries.
_WIDEST = 32  # Coefficients must stay exact as floats.
_DIRECTORY_CYCLES = 2
_ROM_CYCLES = 2


@dataclass(frozen=True)
class _Horner:
    """The multipliers, and the ROM of their operands and addends."""

    inner: Multiplier
    outer: Multiplier
    table: ConstantTable


class Curve:
    """Gives the low `bits` of the entry at an address, `latency` cycles later."""

    def __init__(self, pieces: parabolas.Parabolas, bits: int) -> None:
        self._pieces, self._bits = pieces, bits
        self.pieces = len(pieces.coefficients)
        self._index_bits = (self.pieces - 1).bit_length()
        halving_bits = int(pieces.halvings.max()).bit_length()
        fields = (pieces.first_pieces, self._index_bits), (pieces.halvings, halving_bits)
        self._directory = ConstantTable(fields)
        self._horner = cache(self._plan)

    @staticmethod
    def of(entries: Ints, bits: int) -> "Curve | None":
        """The smallest curve of a table, unless that is too short or too rough to gain by one."""
        if len(entries) < _LEAST_ENTRIES or bits > _WIDEST:
            return None
        most, curves = len(entries) // _ENTRIES_A_PIECE, []
        for place_bits in _PLACE_BITS:
            blocks = np.pad(entries, (0, -len(entries) % (1 << place_bits)), mode="edge")
            if pieces := parabolas.fit(blocks, place_bits, most):
                curves.append(Curve(pieces, bits))
                most = min(most, curves[-1].pieces)
        return min(curves, key=lambda curve: curve.resources("lut", dsp=False).lut, default=None)

    def _plan(self, dsp: bool) -> _Horner:
        shift = self._pieces.place_bits
        constants, linears, squares = self._pieces.coefficients.T
        places = range(-1 << shift >> 1, 1 << shift >> 1)
        steepest = int((np.abs(linears) + np.abs(squares) // 2).max()) + 1
        square_bits = bits_for(min(squares.min(), -1), squares.max())
        slope_bits = bits_for(-steepest, steepest)
        sum_bits = shift + self._pieces.fraction_bits + self._bits
        inner = Multiplier.plan(Shape(square_bits, True), places, shift + slope_bits, dsp=dsp)
        outer = Multiplier.plan(Shape(slope_bits, True), places, sum_bits, dsp=dsp)
        addends = [
            ((values << shift) - each.excess % (1 << each.bits), each.bits)
            for values, each in ((linears, inner), (constants, outer))
        ]
        return _Horner(inner, outer, ConstantTable([(squares, square_bits), *addends]))

    def latency(self, *, dsp: bool) -> int:
        horner = self._horner(dsp)
        return _DIRECTORY_CYCLES + 2 + _ROM_CYCLES + horner.inner.latency + horner.outer.latency

    def resources(self, storage: Storage, *, dsp: bool) -> Resources:
        horner, shift = self._horner(dsp), self._pieces.place_bits
        inner, outer = horner.inner, horner.outer
        shifter = Resources(lut=shift * int(self._pieces.halvings.max()).bit_length())
        waiting = (
            delay_resources(inner.bits - shift, inner.addend_cycle)
            + delay_resources(outer.bits - shift, inner.latency + outer.addend_cycle)
            + delay_resources(2 * shift, inner.latency)
        )
        encoding = adder(shift, shift / 2) * (bool(inner.bias) + bool(outer.bias))
        addressing = self._directory.resources() + shifter + adder(self._index_bits) + encoding
        arithmetic = inner.resources + outer.resources + waiting
        return addressing + horner.table.resources(storage) + arithmetic

    def build(self, m: Module, name: str, address: Value, storage: Storage, *, dsp: bool) -> Value:
        horner, shift = self._horner(dsp), self._pieces.place_bits
        inner, outer = horner.inner, horner.outer
        first, halvings = self._directory.read_registered(
            m, f"{name}_blocks", address[shift:], "lut"
        )
        within = registered(m, address[:shift], _DIRECTORY_CYCLES, keep=True)
        stretched = registered(m, (within << halvings)[: 2 * shift], keep=True)
        piece = registered(m, registered(m, first) + stretched[shift:])
        square, linear, constant = horner.table.read_registered(m, name, piece, storage)
        place = registered(m, stretched[:shift], _ROM_CYCLES, keep=True)

        def factor(multiplier: Multiplier, cycles: int) -> Value:
            encoded = registered(m, place, cycles) + (multiplier.bias - (1 << shift >> 1))
            return registered(m, Cat(encoded, Const(0, multiplier.b.width))[: multiplier.b.width])

        linear = registered(m, linear, inner.addend_cycle)
        slope = inner.build(m, square, factor(inner, 0), linear)[shift:]
        constant = registered(m, constant, inner.latency + outer.addend_cycle)
        total = outer.build(m, slope, factor(outer, inner.latency), constant)
        return total[shift + self._pieces.fraction_bits :]
