"""Any function of one or two narrow streams, as a ROM in each lane. Wide ones may take curves."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from amaranth import Cat, Module

from nnef_fpga.hw.arithmetic.curve import Curve
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.parts.constant_table import ConstantTable, by_lane, shared_rows
from nnef_fpga.hw.pipeline import Beat, PipelineCircuit, Result, counter_resources
from nnef_fpga.hw.plan import Fold, Storage
from nnef_fpga.quant.network import Ints, Stream, Table

_LONGEST_PLAIN = 1 << 10  # Entries of one channel. No curve is tried for so few.


def on_chip(fold: Fold) -> Storage:
    """Where a fold keeps its tables."""
    if fold.weights == "ddr":
        raise ValueError('weights must be "lut" or "bram": a table is not read from DDR')
    return fold.weights


class TableCircuit(PipelineCircuit[Table]):
    """The address is the low bits of each code, which tell its range apart, and then the group."""

    def __init__(self, layer: Table) -> None:
        super().__init__(layer)
        words = shared_rows(layer.entries)
        for axis, stream in enumerate(layer.inputs, start=1):
            words = np.take(words, _entry_at_each_address(stream), axis=axis)
        self._words = words.reshape(len(words), -1)
        self._tables = cache(self._plan_tables)
        self._curves = cache(self._plan_curves)

    def _shares(self, lanes: int) -> list[Ints]:
        """The entries of each lane, or those that all lanes have."""
        if len(self._words) == 1:
            return [self._words[0]]
        shares = by_lane(range(len(self._words)), lanes)
        return [shared_rows(self._words[share]).ravel() for share in shares]

    def _plan_tables(self, lanes: int) -> list[ConstantTable]:
        return [ConstantTable([(words, self.layer.output.bits)]) for words in self._shares(lanes)]

    def _plan_curves(self, lanes: int) -> list[Curve]:
        """None, unless every lane's entries make one."""
        curves: list[Curve] = []
        for words in self._shares(lanes):
            if not (curve := Curve.of(words, self.layer.output.bits)):
                return []
            curves.append(curve)
        return curves

    def _kinds(self, lanes: int) -> int:
        """How many lanes have entries of their own."""
        return min(lanes, len(self._words))

    def variants(self, lanes: int) -> Iterable[Fold]:
        yield from (Fold(lanes=lanes, weights="lut"), Fold(lanes=lanes, weights="bram"))
        if self._words.shape[1] > _LONGEST_PLAIN and self._curves(self._kinds(lanes)):
            yield Fold(lanes=lanes, table="curve")

    def check(self, fold: Fold) -> None:
        super().check(fold)
        on_chip(fold)
        if fold.table == "curve" and not self._curves(self._kinds(fold.lanes)):
            raise ValueError('its table is too short or too rough for a curve: set it to "entries"')

    def latency(self, fold: Fold) -> int:
        if fold.table == "entries":
            return 2
        curves = self._curves(self._kinds(fold.lanes))
        return max(curve.latency(dsp=fold.requantizer == "dsp") for curve in curves)

    def datapath_resources(self, fold: Fold) -> Resources:
        kinds, storage, dsp = self._kinds(fold.lanes), on_chip(fold), fold.requantizer == "dsp"
        if fold.table == "curve":
            lanes = [curve.resources(storage, dsp=dsp) for curve in self._curves(kinds)]
        else:
            lanes = [table.resources(storage) for table in self._tables(kinds)]
        if len(self._words) == 1:
            return lanes[0] * fold.lanes
        return sum(lanes, counter_resources(self.groups(fold)))

    def datapath(self, m: Module, fold: Fold, beat: Beat) -> Result:
        kinds, storage, dsp = self._kinds(fold.lanes), on_chip(fold), fold.requantizer == "dsp"
        codes = []
        for lane in range(fold.lanes):
            inputs = zip(beat.codes, self.layer.inputs, strict=True)
            parts = [lanes[lane][: _address_bits(stream)] for lanes, stream in inputs]
            name, address = f"table{lane}", Cat(*reversed(parts), beat.group)
            if fold.table == "curve":
                curve = self._curves(kinds)[lane % kinds]
                code = curve.build(m, name, address, storage, dsp=dsp)
                codes.append(registered(m, code, self.latency(fold) - curve.latency(dsp=dsp)))
            else:
                codes += self._tables(kinds)[lane % kinds].read_registered(
                    m, name, address, storage
                )
        return Result(codes)


def _address_bits(stream: Stream) -> int:
    return (stream.high - stream.low).bit_length()


def _entry_at_each_address(stream: Stream) -> Ints:
    size = 1 << _address_bits(stream)
    return np.minimum((np.arange(size) - stream.low) % size, stream.high - stream.low)
