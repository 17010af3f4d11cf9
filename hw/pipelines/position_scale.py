"""Multiplies a stream by a factor of the row and a factor of the column."""

import numpy as np
from amaranth import Cat, Module, Value

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.logic import counter
from nnef_fpga.hw.parts.constant_table import ConstantTable
from nnef_fpga.hw.pipeline import Beat, counter_resources
from nnef_fpga.hw.pipelines.multiply import ProductCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import PositionScale


class PositionScaleCircuit(ProductCircuit[PositionScale]):
    """Rows and columns are of a few kinds each, and a table holds the product for each pair."""

    def __init__(self, layer: PositionScale) -> None:
        (rows, row_kinds), (columns, column_kinds) = (
            np.unique(factors, return_inverse=True) for factors in (layer.rows, layer.columns)
        )
        row_bits, column_bits = (len(rows) - 1).bit_length(), (len(columns) - 1).bit_length()
        self._rows = ConstantTable([(row_kinds, row_bits)])
        self._columns = ConstantTable([(column_kinds, column_bits)])
        self._products = np.outer(rows, np.resize(columns, 1 << column_bits)).ravel().tolist()
        super().__init__(layer, layer.zero_points, self._products)

    def _factors(self, fold: Fold) -> ConstantTable:
        multiplier = self.multiplier(fold)
        return ConstantTable([([multiplier.encode(p) for p in self._products], multiplier.b.width)])

    def factors(self, m: Module, fold: Fold, beat: Beat) -> list[Value]:
        output, pixel_ends = self.layer.output, beat.taken & beat.last
        column, last_column = counter(m, output.width, pixel_ends, "column")
        row, _ = counter(m, output.height, pixel_ends & last_column, "row")
        kinds = self._columns.read(m, "columns", column) + self._rows.read(m, "rows", row)
        return self._factors(fold).read(m, "factors", Cat(kinds)) * fold.lanes

    def factor_resources(self, fold: Fold) -> Resources:
        output = self.layer.output
        counters = counter_resources(output.width) + counter_resources(output.height)
        tables = self._rows, self._columns, self._factors(fold)
        return sum((table.resources() for table in tables), counters)
