"""Padding, cropping, upsampling and broadcasting."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from amaranth.lib import wiring

from nnef_fpga.hw.block import Circuit, Resources, Timing, beats
from nnef_fpga.hw.movement.constant import storages
from nnef_fpga.hw.movement.crop_pad import CropPad, CropPadBlock, Walk, keeps_order
from nnef_fpga.hw.movement.replay import Order, Replay, ReplayBlock
from nnef_fpga.hw.parts.lanes import any_lanes
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Ints, Resample


def _used(indices: Ints) -> Ints:
    return np.unique(indices[indices >= 0])


def _streams(layer: Resample) -> bool:
    all_fill = (layer.rows < 0).all() or (layer.columns < 0).all()
    return bool(all_fill) or (keeps_order(layer.rows) and keeps_order(layer.columns))


def crop_first(layer: Resample) -> list[Resample]:
    """The layer, or if it needs a buffer and leaves pixels unread, a crop and then the rest."""
    source, rows, columns = layer.inputs[0], _used(layer.rows), _used(layer.columns)
    if _streams(layer) or len(rows) * len(columns) == source.pixels:
        return [layer]
    cropped = replace(source, name=f"%crop.{layer.name}", height=len(rows), width=len(columns))
    rest = replace(
        layer,
        inputs=(cropped,),
        rows=np.where(layer.rows < 0, -1, np.searchsorted(rows, layer.rows)),
        columns=np.where(layer.columns < 0, -1, np.searchsorted(columns, layer.columns)),
    )
    return [Resample((source,), cropped, rows, columns, layer.fill), rest]


class ResampleCircuit(Circuit[Resample]):
    """Has a ring buffer only where a pixel is sent twice or out of order. See `crop_first`."""

    def __init__(self, layer: Resample) -> None:
        super().__init__(layer)
        if len(crop_first(layer)) > 1:
            raise ValueError(f"{layer.name} needs a buffer, so it must read every pixel")
        self._order: Order | tuple[Walk, Walk]
        if not _streams(layer):
            self._order = Order(layer)
            return
        rows, columns = (
            indices if keeps_order(indices) else np.full_like(indices, -1)
            for indices in (layer.rows, layer.columns)
        )
        self._order = Walk.of(rows, layer.inputs[0].height), Walk.of(columns, layer.inputs[0].width)

    def _shape(self, fold: Fold) -> CropPad | Replay:
        if isinstance(self._order, Order):
            return Replay(self._order, fold.lanes, fold.buffer, fold.buffer_pixels)
        source, output = self.layer.inputs[0], self.layer.output
        count = beats(output, fold.lanes)
        return CropPad(source, output.bits, fold.lanes, count, *self._order, self.layer.fill)

    def folds(self, cycles: int) -> Iterator[Fold]:
        output = self.layer.output
        steps = self.cycles(Fold(lanes=output.channels))
        for lanes in any_lanes(output.channels, cycles // steps):
            if isinstance(self._order, Order):
                pixels = self._order.least_pixels
                for storage in storages(pixels * beats(output, lanes)):
                    yield Fold(lanes=lanes, buffer=storage, buffer_pixels=pixels)
            else:
                yield Fold(lanes=lanes)

    def cycles(self, fold: Fold) -> int:
        return self._shape(fold).cycles

    def resources(self, fold: Fold) -> Resources:
        return self._shape(fold).resources

    def timing(self, fold: Fold) -> Timing:
        return self._shape(fold).timing

    def block(self, fold: Fold) -> wiring.Component:
        shape = self._shape(fold)
        return ReplayBlock(shape) if isinstance(shape, Replay) else CropPadBlock(shape)
