"""Steps through a long, regular sequence of constants with a short table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from amaranth import Const, Module, Mux, Shape, Signal, Value
from numpy.typing import ArrayLike

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import counter_chain
from nnef_fpga.hw.logic import counter, lookup
from nnef_fpga.hw.parts.memory import rom, rom_resources
from nnef_fpga.quant.network import Ints, bits_for

_LUT_ENTRIES = 64
_LONGEST_PERIOD = 64
_LEAST_SAVING = 6
"""Entries that a loop must save to be worth its comparison."""


def table(m: Module, index: Value, words: Sequence[int], shape: Shape, name: str) -> Value:
    """`words[index]` within the cycle, from LUTs."""
    if len(words) <= _LUT_ENTRIES or len(set(words)) == 1:
        return lookup(index, words, shape)
    m.submodules[name] = cells = rom(words, shape.width, "lut")
    port = cells.read_port(domain="comb")
    m.d.comb += port.addr.eq(index)
    return port.data.as_signed() if shape.signed else port.data


def _shape(values: Sequence[int]) -> Shape:
    return Shape(bits_for(min(values), max(values)), min(values) < 0)


@dataclass(frozen=True)
class _Entry:
    """Stands for the sequence's `position`, and for later ones while a loop returns to it."""

    position: int
    successor: int
    """The next entry, but at the position `end`, after which comes `exit`."""
    end: int
    exit: int


class Sequencer:
    """Columns of equal length, read a row at a time, over and over. Repeats are kept as loops."""

    def __init__(self, **columns: ArrayLike) -> None:
        self._columns = {name: np.asarray(values, np.int64) for name, values in columns.items()}

    @cached_property
    def _entries(self) -> list[_Entry]:
        rows = np.stack(list(self._columns.values()), axis=1)
        # For each period, the positions that differ from the one a period later.
        breaks = {
            period: np.flatnonzero(np.r_[(rows[period:] != rows[:-period]).any(axis=1), True])
            for period in range(1, min(_LONGEST_PERIOD, len(rows) // 2) + 1)
        }
        entries: list[_Entry] = []
        position = 0
        while position < len(rows):
            saving, period = 0, 1
            for length, places in breaks.items():
                if position < len(rows) - length:
                    repeated = int(places[np.searchsorted(places, position)]) - position
                    if repeated >= max(_LEAST_SAVING, length, saving + 1):
                        saving, period = repeated, length
            start, end = len(entries), position + period + saving - 1
            after = 0 if end == len(rows) - 1 else start + period
            entries += [
                _Entry(position + n, start + (n + 1) % period if saving else after, end, after)
                for n in range(period)
            ]
            position = end + 1
        return entries

    @property
    def _length(self) -> int:
        return len(next(iter(self._columns.values())))

    @cached_property
    def _varying(self) -> dict[str, Ints]:
        return {key: column for key, column in self._columns.items() if np.ptp(column)}

    def _cost(self, entries: int, control_bits: int) -> Resources:
        columns = [
            (_shape(values).width, len(values))
            for values in (np.unique(column).tolist() for column in self._varying.values())
        ]
        if entries <= _LUT_ENTRIES:
            return Resources(lut=control_bits + sum(min(bits, 2 * n - 3) for bits, n in columns))
        widths = [control_bits, *(bits for bits, _ in columns)]
        return sum((rom_resources(entries, bits, "lut") for bits in widths), Resources())

    @cached_property
    def _plain_cost(self) -> Resources:
        entry = Resources(lut=min(self._length, 5)) + counter_chain(self._length)
        return self._cost(self._length, 0) + entry

    @cached_property
    def _looped_cost(self) -> Resources:
        entries, position_bits = len(self._entries), self._length.bit_length()
        control_bits = 2 * entries.bit_length() + min(position_bits, entries - 1)
        position = Resources(lut=3 + position_bits / 2) + counter_chain(self._length)
        return self._cost(entries, control_bits) + position

    @property
    def resources(self) -> Resources:
        if not self._varying:
            return Resources()
        return min(self._plain_cost, self._looped_cost, key=lambda cost: cost.lut)

    def build(self, m: Module, step: Value, name: str) -> dict[str, Value]:
        """Each column's current value, as a register. `step` moves on to the next row."""
        values: dict[str, Value] = {key: Const(int(c[0])) for key, c in self._columns.items()}
        if not self._varying:
            return values
        # The entry runs a row ahead of the registers.
        if self.resources == self._plain_cost:
            entry, _ = counter(m, self._length, step, f"{name}_entry")
            positions = [*range(1, self._length), 0]
        else:
            entry = self._loop(m, step, name)
            positions = [each.position for each in self._entries]
        for key, column in self._varying.items():
            words = column[positions].tolist()
            values[key] = Signal(_shape(words), init=int(column[0]), name=f"{name}_{key}")
            word = table(m, entry, words, _shape(words), f"{name}_{key}")
            with m.If(step):
                m.d.sync += values[key].eq(word)
        return values

    def _loop(self, m: Module, step: Value, name: str) -> Value:
        """The entry for the position after the current one."""
        entries = self._entries
        second = entries[0].exit if entries[0].end == 0 else entries[0].successor
        entry = Signal(range(len(entries)), init=second, name=f"{name}_entry")
        position = Signal(range(self._length), init=1, name=f"{name}_position")

        def field(key: str, words: list[int]) -> Value:
            return table(m, entry, words, _shape(words), f"{name}_{key}")

        following = Mux(
            position == field("end", [each.end for each in entries]),
            field("exit", [each.exit for each in entries]),
            field("successor", [each.successor for each in entries]),
        )
        with m.If(step):
            m.d.sync += [
                entry.eq(following),
                position.eq(Mux(position == self._length - 1, 0, position + 1)),
            ]
        return entry
