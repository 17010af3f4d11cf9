"""Any rounding in hardware: a binary search of the thresholds, one ROM and comparator a level."""

from collections.abc import Sequence

import numpy as np
from amaranth import Cat, Const, Module, Value

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import comparison_chain
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.parts.constant_table import ConstantTable, by_lane, shared_rows
from nnef_fpga.hw.plan import Fold, Storage
from nnef_fpga.quant.network import Ints, Staircase, Stream

_LUTS_WORTH_A_BRAM36 = 320
_LEVEL_CYCLES = 2


class ThresholdRounder:
    """Rounds `accumulator - bases[channel]`, given as an unsigned value of `bits`."""

    def __init__(self, rounding: Staircase, low: Ints, high: Ints, output: Stream) -> None:
        self._code_bits = output.bits
        self.bases = [int(least) for least in low]
        self.bits = max(int(np.max(high - low)).bit_length(), 1)
        stairs = [
            _reachable(*channel)
            for channel in zip(rounding.thresholds, rounding.codes, low, high, strict=True)
        ]
        self._levels = max(len(ends) for ends, _ in stairs).bit_length()
        size = 1 << self._levels
        never = (1 << self.bits) - 1
        self._ends = np.array(
            [[*e, *[never] * (size - len(e))] for e, _ in stairs], rounding.thresholds.dtype
        )
        self._codes = np.array([np.pad(c, (0, size - len(c)), mode="edge") for _, c in stairs])

    def latency(self, fold: Fold) -> int:
        return _LEVEL_CYCLES * (self._levels + 1)

    def resources(self, fold: Fold) -> Resources:
        total = Resources()
        for share in by_lane(range(len(self.bases)), fold.lanes):
            for table in self._tables(share):
                total += table.resources(_cheaper(table))
            # A comparison takes two LUTs for three bits.
            total += (Resources(lut=self.bits * 0.7) + comparison_chain(self.bits)) * self._levels
        return total

    def build(self, m: Module, fold: Fold, values: Sequence[Value], group: Value) -> list[Value]:
        """`group` comes a cycle before `values`."""
        group = registered(m, group)
        shares = by_lane(range(len(self.bases)), fold.lanes)
        return [
            self._search(m, f"lane{lane}", self._tables(share), value, group)
            for lane, (share, value) in enumerate(zip(shares, values, strict=True))
        ]

    def _tables(self, share: list[int]) -> list[ConstantTable]:
        """A lane's `[groups, words]` at each level, and last its codes; one group if all agree."""
        ends = self._ends[share]
        strides = [1 << (self._levels - level) for level in range(self._levels)]
        tables = [(ends[:, stride // 2 - 1 :: stride], self.bits) for stride in strides]
        tables.append((self._codes[share], self._code_bits))
        return [ConstantTable([(shared_rows(words).ravel(), bits)]) for words, bits in tables]

    def _search(
        self, m: Module, name: str, tables: list[ConstantTable], value: Value, group: Value
    ) -> Value:
        index: Value = Const(0, 0)
        for level, table in enumerate(tables):
            (word,) = table.read_registered(
                m, f"{name}_level{level}", Cat(index, group), _cheaper(table)
            )
            value, group, index = (registered(m, v, _LEVEL_CYCLES) for v in (value, group, index))
            index = Cat(value > word, index)
        return word


def _reachable(thresholds: Ints, codes: Ints, low: int, high: int) -> tuple[Ints, Ints]:
    """The code of each stair within `low..high`, and where each but the last ends, from `low`."""
    starts = np.unique(np.append(thresholds[(thresholds > low) & (thresholds <= high)], low))
    reached = codes[np.searchsorted(thresholds, starts, side="right")]
    changes = np.flatnonzero(np.diff(reached)) + 1
    return starts[changes] - 1 - low, reached[np.append(0, changes)]


def _cheaper(table: ConstantTable) -> Storage:
    blocks = table.resources("bram")
    worth = blocks.lut + blocks.bram36 * _LUTS_WORTH_A_BRAM36
    return "bram" if worth < table.resources("lut").lut else "lut"
