"""Products of two streams, and what they share with other products of a stream."""

from abc import abstractmethod
from collections.abc import Collection
from typing import TypeVar

from amaranth import Const, Module, Shape, Value

from nnef_fpga.hw.arithmetic.multiplier import Multiplier
from nnef_fpga.hw.arithmetic.rounded import RoundedCircuit
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.parts.constant_table import ConstantTable, by_lane
from nnef_fpga.hw.pipeline import Beat, Result, counter_resources
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Ints, Multiply, PositionScale, Stream

P = TypeVar("P", bound=Multiply | PositionScale)

OPERAND_CYCLES = 2


def centred(stream: Stream, zero_points: Ints) -> range:
    """The values of `code - zero_point`; at least two, as a constant factor is encoded apart."""
    low, high = stream.low - int(zero_points.max()), stream.high - int(zero_points.min())
    return range(low, max(high, low + 1) + 1)


class _Offsets:
    """Adds a constant of each channel to the codes, in `OPERAND_CYCLES`."""

    def __init__(self, offsets: Ints, bits: int, lanes: int) -> None:
        self._bits = bits
        self._table = ConstantTable([(values, bits) for values in by_lane(offsets, lanes)])
        # Adding a constant takes an inverter for each bit that is set, about a third of them.
        one = adder(bits, bits * (0.3 if len(set(offsets)) == 1 else 1))
        self.resources = self._table.resources() + one * (lanes * bool(offsets.any()))

    def build(self, m: Module, name: str, codes: list[Value], group: Value) -> list[Value]:
        pairs = zip(codes, self._table.read(m, name, group), strict=True)
        return [
            registered(m, (registered(m, a) + b + Const(0, self._bits))[: self._bits])
            for a, b in pairs
        ]


class ProductCircuit(RoundedCircuit[P]):
    """Multiplies the first input, less its zero points, by a factor that is one of `factors`."""

    def __init__(self, layer: P, zero_points: Ints, factors: Collection[int]) -> None:
        super().__init__(layer)
        self._zero_points = zero_points
        shape = Shape.cast(centred(layer.inputs[0], zero_points))
        self._multipliers = {
            style: Multiplier.plan(shape, factors, self.bits, dsp=style == "dsp")
            for style in ("dsp", "lut")
        }

    @abstractmethod
    def factors(self, m: Module, fold: Fold, beat: Beat) -> list[Value]:
        """Each lane's factor, encoded for the multiplier, `OPERAND_CYCLES` after `beat`."""

    @abstractmethod
    def factor_resources(self, fold: Fold) -> Resources: ...

    def multiplier(self, fold: Fold) -> Multiplier:
        return self._multipliers[fold.requantizer]

    def _centring(self, fold: Fold) -> _Offsets:
        return _Offsets(-self._zero_points, self.multiplier(fold).a.width, fold.lanes)

    def excess(self, fold: Fold) -> list[int]:
        return [self.multiplier(fold).excess] * self.layer.output.channels

    def accumulator_latency(self, fold: Fold) -> int:
        return OPERAND_CYCLES + self.multiplier(fold).latency

    def accumulator_resources(self, fold: Fold) -> Resources:
        operands = self._centring(fold).resources + self.factor_resources(fold)
        products = self.multiplier(fold).resources * fold.lanes
        return operands + products + counter_resources(self.groups(fold))

    def accumulate(self, m: Module, fold: Fold, beat: Beat) -> Result:
        values = self._centring(fold).build(m, "zero_points0", beat.codes[0], beat.group)
        pairs = zip(values, self.factors(m, fold, beat), strict=True)
        return Result([self.multiplier(fold).build(m, a, b, Const(0)) for a, b in pairs])


class MultiplyCircuit(ProductCircuit[Multiply]):
    def __init__(self, layer: Multiply) -> None:
        first, second = layer.zero_points
        super().__init__(layer, first, centred(layer.inputs[1], second))

    def _encoding(self, fold: Fold) -> _Offsets:
        multiplier = self.multiplier(fold)
        return _Offsets(multiplier.bias - self.layer.zero_points[1], multiplier.b.width, fold.lanes)

    def factors(self, m: Module, fold: Fold, beat: Beat) -> list[Value]:
        return self._encoding(fold).build(m, "zero_points1", beat.codes[1], beat.group)

    def factor_resources(self, fold: Fold) -> Resources:
        return self._encoding(fold).resources
