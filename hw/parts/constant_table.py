"""Tables of constants, such as each channel's, stored so that their cost is known beforehand."""

from collections.abc import Sequence

import numpy as np
from amaranth import Cat, Const, Module, Value

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.parts.memory import rom, rom_resources
from nnef_fpga.hw.plan import Storage
from nnef_fpga.quant.network import Ints

Field = tuple[Sequence[int] | Ints, int]
"""A value for each address, and how many of its low bits are wanted."""


def by_lane(values: Sequence[int] | Ints, lanes: int) -> list[list[int]]:
    """For each lane that has a channel, its value in each group. Spare places repeat a value."""
    groups = ceil_div(len(values), lanes)
    shares = [[int(value) for value in values[lane::lanes]] for lane in range(lanes)]
    return [share + share[-1:] * (groups - len(share)) for share in shares if share]


def shared_rows(rows: Ints) -> Ints:
    """The first row alone, if all are equal."""
    return rows[:1] if (rows == rows[0]).all() else rows


class ConstantTable:
    """Fields of one depth in one ROM, which leaves out bits that are constant or repeat another."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = [_bit_columns(values, bits) for values, bits in fields]
        distinct = dict.fromkeys(column for field in self._fields for column in field)
        self._columns = [column for column in distinct if 0 in column and 1 in column]
        self.stored_bits = len(self._columns)

    def resources(self, storage: Storage = "lut") -> Resources:
        if not self._columns:
            return Resources()
        return rom_resources(len(self._columns[0]), len(self._columns), storage)

    def read(self, m: Module, name: str, address: Value, storage: Storage = "lut") -> list[Value]:
        """Each field, unsigned, a cycle after `address`."""
        stored: dict[bytes, Value] = {}
        if self._columns:
            bits = np.array([np.frombuffer(column, np.uint8) for column in self._columns])
            rows = np.packbits(bits.T, axis=1, bitorder="little")
            words = [int.from_bytes(row.tobytes(), "little") for row in rows]
            m.submodules[name] = memory = rom(words, len(self._columns), storage)
            port = memory.read_port()
            m.d.comb += port.addr.eq(address)
            stored = {column: port.data[index] for index, column in enumerate(self._columns)}
        return [
            Cat(stored.get(column, Const(column[0], 1)) for column in field)
            for field in self._fields
        ]

    def read_registered(
        self, m: Module, name: str, address: Value, storage: Storage
    ) -> list[Value]:
        """Two cycles after `address`, with a register on the slow side of the ROM."""
        if storage == "lut":
            return self.read(m, name, registered(m, address))
        return [registered(m, field) for field in self.read(m, name, address, storage)]


def _bit_columns(values: Sequence[int] | Ints, bits: int) -> list[bytes]:
    """For each bit, lowest first, its value at each address."""
    try:
        words = np.array(values, np.int64)
    except OverflowError:
        words = np.array(values, object)
    return [row.tobytes() for row in (words >> np.arange(bits)[:, None] & 1).astype(np.uint8)]
