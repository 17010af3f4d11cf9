"""Any function of one or two narrow streams, as a ROM in each lane."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from amaranth import Cat, Module

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.parts.constant_table import ConstantTable, by_lane, shared_rows
from nnef_fpga.hw.pipeline import Beat, PipelineCircuit, Result, counter_resources
from nnef_fpga.hw.plan import Fold, Storage
from nnef_fpga.quant.network import Ints, Stream, Table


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

    def _plan_tables(self, lanes: int) -> list[ConstantTable]:
        bits = self.layer.output.bits
        if len(self._words) == 1:
            return [ConstantTable([(self._words[0], bits)])] * lanes
        shares = by_lane(range(len(self._words)), lanes)
        return [ConstantTable([(shared_rows(self._words[s]).ravel(), bits)]) for s in shares]

    def variants(self, lanes: int) -> Iterable[Fold]:
        return Fold(lanes=lanes, weights="lut"), Fold(lanes=lanes, weights="bram")

    def check(self, fold: Fold) -> None:
        super().check(fold)
        on_chip(fold)

    def latency(self, fold: Fold) -> int:
        return 2

    def datapath_resources(self, fold: Fold) -> Resources:
        tables = self._tables(fold.lanes)
        if len(self._words) == 1:
            return tables[0].resources(on_chip(fold)) * fold.lanes
        return sum(
            (t.resources(on_chip(fold)) for t in tables), counter_resources(self.groups(fold))
        )

    def datapath(self, m: Module, fold: Fold, beat: Beat) -> Result:
        codes = []
        for lane, table in enumerate(self._tables(fold.lanes)):
            inputs = zip(beat.codes, self.layer.inputs, strict=True)
            parts = [lanes[lane][: _address_bits(stream)] for lanes, stream in inputs]
            address = Cat(*reversed(parts), beat.group)
            codes += table.read_registered(m, f"table{lane}", address, on_chip(fold))
        return Result(codes)


def _address_bits(stream: Stream) -> int:
    return (stream.high - stream.low).bit_length()


def _entry_at_each_address(stream: Stream) -> Ints:
    size = 1 << _address_bits(stream)
    return np.minimum((np.arange(size) - stream.low) % size, stream.high - stream.low)
