"""A convolution can be built in three ways, and its fold says in which."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from amaranth.lib import wiring

from nnef_fpga.hw.block import Circuit, DspTrade, F, Resources, Timing
from nnef_fpga.hw.engine import serial, unrolled
from nnef_fpga.hw.engine.matrix import MatrixCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Conv


class ConvCircuit(Circuit[Conv]):
    """The folds of the matrix engine, those with `planes`, and those that are `unrolled`."""

    def __init__(self, layer: Conv) -> None:
        super().__init__(layer)
        self.matrix = MatrixCircuit(layer)

    @cached_property
    def _serial(self) -> serial.SerialCircuit:
        return serial.SerialCircuit(self.layer, self.matrix.requantization)

    @cached_property
    def _unrolled(self) -> unrolled.UnrolledCircuit:
        return unrolled.UnrolledCircuit(self.layer)

    def _for(self, fold: Fold) -> Circuit[Any]:
        return self._unrolled if fold.unrolled else self._serial if fold.planes else self.matrix

    def folds(self, cycles: int) -> Iterator[Fold]:
        yield from self.matrix.folds(cycles)
        if serial.suits(self.layer):
            yield from self._serial.folds(cycles)
        if unrolled.suits(self.layer) and unrolled.pays(self.layer, cycles):
            yield Fold(lanes=self.layer.output.channels, unrolled=True)

    def check(self, fold: Fold) -> None:
        if fold.unrolled and not unrolled.suits(self.layer):
            raise ValueError("only small dense layers and 1x1 convolutions can be unrolled")
        if fold.planes and not serial.suits(self.layer):
            raise ValueError("its weights are too many or too wide to wire in, so planes must be 0")
        if fold.weights == "ddr" and self._for(fold) is not self.matrix:
            raise ValueError('its weights are wired in, so they cannot be in "ddr"')
        self._for(fold).check(fold)

    def quick_folds(self, cycles: int) -> Iterator[Fold]:
        return self.matrix.quick_folds(cycles)

    def dsp_trade(self, fold: Fold) -> DspTrade:
        return self._for(fold).dsp_trade(fold)

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return self._for(fold).input_lanes(fold)

    def cycles(self, fold: Fold) -> int:
        return self._for(fold).cycles(fold)

    def resources(self, fold: Fold) -> Resources:
        return self._for(fold).resources(fold)

    def timing(self, fold: Fold) -> Timing:
        return self._for(fold).timing(fold)

    def expands(self, fold: Fold) -> bool:
        return self._for(fold).expands(fold)

    def weight_bytes(self) -> int:
        return self.matrix.weight_bytes()

    def row_bytes(self) -> int:
        return self.matrix.row_bytes()

    def streamed_folds(self, cycles: int, most_bytes: float) -> Iterator[Fold]:
        return self.matrix.streamed_folds(cycles, most_bytes)

    def nearby_folds(self, fold: F) -> Iterator[F]:
        return self.matrix.nearby_folds(fold)

    def compressed(self, fold: F) -> F | None:
        return self.matrix.compressed(fold)

    def ddr_bytes(self, fold: Fold) -> int:
        return self.matrix.ddr_bytes(fold)

    def block(self, fold: Fold) -> wiring.Component:
        return self._for(fold).block(fold)

    def weight_image(self, fold: Fold) -> bytes:
        return self.matrix.weight_image(fold)
