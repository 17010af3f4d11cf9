"""Linear rounding in hardware: one multiplication, a shift and a clamp."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from amaranth import Array, Cat, Module, Mux, Shape, Value

from nnef_fpga.hw.arithmetic.multiplier import NARROW_PORT_BITS, Multiplier
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import comparison_chain
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.parts.constant_table import ConstantTable, Field, by_lane
from nnef_fpga.hw.pipeline import delay_resources, flopped
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.fixed_point import Ramp, fit, share_shifts
from nnef_fpga.quant.network import Ints, Linear, Stream, bits_for

_MOST_SHIFTS = 4  # One LUT a bit chooses among four.


@dataclass(frozen=True)
class _Lane:
    """One lane's circuit, and its constants in each group.

    Codes are held unsigned, with the sign bit inverted, so that a carry out of them is an overflow.
    """

    multiplier: Multiplier
    shifts: list[int]
    code_bits: int
    factor: Field
    addend: Field
    clamp: tuple[Field, ...]
    """The shift's index, the first and the last value, and the bits to invert."""

    @staticmethod
    def plan(ramps: Sequence[Ramp], reach: Sequence[int], output: Stream, dsp: bool) -> "_Lane":
        """`reach` is the largest rebased accumulator of each ramp."""
        bits = output.bits
        sign = output.signed << (bits - 1)
        # The complement of an unsigned code is negative, and is moved up by a whole range.
        offsets = [sign or r.falling << bits for r in ramps]
        addends = [r.addend + (offset << r.shift) for r, offset in zip(ramps, offsets, strict=True)]
        window = max(r.span for r in ramps).bit_length()
        largest = max(
            min(most, (1 << window) - 1) * r.multiplier + addend
            for r, most, addend in zip(ramps, reach, addends, strict=True)
        )
        shifts = sorted({r.shift for r in ramps})
        width = max(largest.bit_length(), shifts[-1] + bits)
        factors = [r.multiplier for r in ramps]
        # A DSP's ports are signed. Counting from the middle of the window makes use of the sign.
        centred = dsp and window >= NARROW_PORT_BITS
        if centred:
            addends = [a + (f << (window - 1)) for a, f in zip(addends, factors, strict=True)]
        multiplier = Multiplier.plan(Shape(window, centred), set(factors), width, dsp=dsp)
        clamp = (
            ([shifts.index(r.shift) for r in ramps], (len(shifts) - 1).bit_length()),
            ([r.first + offset for r, offset in zip(ramps, offsets, strict=True)], bits),
            ([r.last + offset for r, offset in zip(ramps, offsets, strict=True)], bits),
            ([-r.falling ^ sign for r in ramps], bits),
        )
        factor = [multiplier.encode(f) for f in factors], multiplier.b.width
        addend = [addend - multiplier.excess for addend in addends], width
        return _Lane(multiplier, shifts, bits, factor, addend, clamp)

    @property
    def _compares(self) -> bool:
        return min(self.clamp[2][0]) < (1 << self.code_bits) - 1

    @property
    def _middle(self) -> int:
        """What the multiplier's operand is counted from."""
        return self.multiplier.a.signed << self.multiplier.a.width >> 1

    def resources(self, value_bits: int, cycles: int) -> Resources:
        """A LUT a bit to clamp, one to choose the shift, and one for four bits of overflow."""
        bits, choices = self.code_bits, len(self.shifts)
        flags = value_bits - self.multiplier.a.width
        overflow = self.multiplier.bits - self.shifts[0] - bits
        lut = bits * (1 + (choices > 1) + self._compares / 2) + (flags + overflow) / 4 + choices
        late = delay_resources(bits, cycles - self.multiplier.latency)
        comparison = comparison_chain(bits) * self._compares
        return self.multiplier.resources + Resources(lut=lut) + comparison + late

    def build(self, m: Module, value: Value, constants: Sequence[Value], cycles: int) -> Value:
        """The code, `cycles + 1` cycles after the value and the factor."""
        factor, addend, choice, first, last, invert = constants
        window, bits = self.multiplier.a.width, self.code_bits
        line = self.multiplier.build(m, value[:window] ^ self._middle, factor, addend)
        line = registered(m, line, cycles - self.multiplier.latency)
        under = flopped(m, value[-1], cycles)
        over = flopped(m, value[window:-1].any(), cycles)
        shifted = [Cat(line[s : s + bits], line[s + bits :].any()) for s in self.shifts]
        chosen = Value.cast(Array(shifted)[choice])
        over |= chosen[bits]
        if self._compares:
            over |= chosen[:bits] > last
        return registered(m, Mux(under, first, Mux(over, last, chosen[:bits])) ^ invert)


_planned_lane = lru_cache(maxsize=1 << 10)(_Lane.plan)  # Lanes are often alike.


class _Bank:
    """All lanes. Each constant is read in the cycle before its use, to need no delay line."""

    def __init__(self, lanes: Sequence[_Lane], value_bits: int) -> None:
        self.lanes = lanes
        self.cycles = max(lane.multiplier.latency for lane in lanes)
        self.schedule = [
            [(0, lane.factor), (lane.multiplier.addend_cycle, lane.addend)]
            + [(self.cycles, field) for field in lane.clamp]
            for lane in lanes
        ]
        self.constants = [
            ConstantTable([f for fields in self.schedule for at, f in fields if at == cycle])
            for cycle in range(self.cycles + 1)
        ]
        costs = [lane.resources(value_bits, self.cycles) for lane in lanes]
        self.resources = sum(costs + [table.resources() for table in self.constants], Resources())


class RampRounder:
    """Rounds `accumulator - bases[channel]`, given as a signed value of `bits`."""

    def __init__(self, rounding: Linear, low: Ints, high: Ints, output: Stream) -> None:
        self._output = output
        self._ramps = fit(rounding, low, high)
        self.bases = [ramp.base for ramp in self._ramps]
        ends = [
            (int(least) - ramp.base, int(most) - ramp.base) if ramp.multiplier else (-1, 0)
            for ramp, least, most in zip(self._ramps, low, high, strict=True)
        ]
        self._reach = [most for _, most in ends]
        self.bits = bits_for(min(least for least, _ in ends), max(self._reach))
        self._shared: dict[str, list[Ramp]] = {}
        self._banks: dict[tuple[int, str], _Bank] = {}

    def latency(self, fold: Fold) -> int:
        return self._bank(fold).cycles + 1

    def resources(self, fold: Fold) -> Resources:
        return self._bank(fold).resources

    def build(self, m: Module, fold: Fold, values: Sequence[Value], group: Value) -> list[Value]:
        """`group` comes a cycle before `values`."""
        bank = self._bank(fold)
        read = []
        for cycle, table in enumerate(bank.constants):
            read.append(iter(table.read(m, f"constants{cycle}", group)))
            group = flopped(m, group)
        return [
            lane.build(m, value, [next(read[cycle]) for cycle, _ in fields], bank.cycles)
            for lane, value, fields in zip(bank.lanes, values, bank.schedule, strict=True)
        ]

    def _bank(self, fold: Fold) -> _Bank:
        style = fold.requantizer
        if style not in self._shared:
            self._shared[style] = self._cheapest_shifts(style)
        if (fold.lanes, style) not in self._banks:
            # A lane with one channel has its constants wired in, so needs to share nothing.
            ramps = self._shared[style] if fold.lanes < len(self._ramps) else self._ramps
            self._banks[fold.lanes, style] = self._plan(ramps, fold.lanes, style)
        return self._banks[fold.lanes, style]

    def _plan(self, ramps: Sequence[Ramp], lanes: int, style: str) -> _Bank:
        planned = [
            _planned_lane(
                tuple(ramps[c] for c in share),
                tuple(self._reach[c] for c in share),
                self._output,
                style == "dsp",
            )
            for share in by_lane(range(len(ramps)), lanes)
        ]
        return _Bank(planned, self.bits)

    def _cheapest_shifts(self, style: str) -> list[Ramp]:
        """Trades the multiplier's width against the number of shifts to choose from."""
        options: dict[int, list[Ramp]] = {}
        bits = max(ramp.multiplier.bit_length() for ramp in self._ramps)
        while 1 not in options:
            ramps = share_shifts(self._ramps, bits)
            options.setdefault(len({ramp.shift for ramp in ramps}), ramps)
            bits += 1
        allowed = [ramps for count, ramps in options.items() if count <= _MOST_SHIFTS]
        return min(allowed, key=lambda ramps: self._plan(ramps, 1, style).resources.lut)
