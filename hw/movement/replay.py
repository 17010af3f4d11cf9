"""Sends pixels again, or in another order, from a ring buffer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from nnef_fpga.hw.block import Resources, Span, Timing, beats, signature
from nnef_fpga.hw.costs import counter_chain
from nnef_fpga.hw.logic import counter, flagged, last_step, registered
from nnef_fpga.hw.movement.crop_pad import fill_beat, fill_resources
from nnef_fpga.hw.parts.fifo import CREDIT_LATENCY, CreditFifo, credit_depth, credit_fifo_resources
from nnef_fpga.hw.parts.links import recode
from nnef_fpga.hw.parts.memory import ram, ram_resources, roomy_depth
from nnef_fpga.hw.parts.sequencer import Sequencer
from nnef_fpga.hw.plan import Storage
from nnef_fpga.quant.network import Ints, Resample


def read_latency(storage: Storage) -> int:
    """Block RAM is slow, so its output is registered once more."""
    return 1 + (storage == "bram")


def _suffix_minimum(values: Ints) -> Ints:
    return np.minimum.accumulate(values[::-1])[::-1]


def _without_fill(indices: Ints) -> Ints:
    """In place of the fill, the index before it; at the start, the first."""
    real = indices >= 0
    return indices[real][np.maximum(np.cumsum(real) - 1, 0)]


class Order:
    """When each input pixel is read and released, for a layer that reads them all.

    A step is an output pixel. One that is fill reads a neighbour, and discards it.
    """

    def __init__(self, layer: Resample) -> None:
        self.layer = layer
        source = layer.inputs[0]
        self._rows, self._columns = _without_fill(layer.rows), _without_fill(layer.columns)
        # The least row and column that are still to be read, before each one and after all.
        self._row_floors = _suffix_minimum(np.r_[self._rows, source.height])
        self._column_floors = _suffix_minimum(np.r_[self._columns, source.width])
        self._retires = self._rows < self._row_floors[1:]

    @property
    def first_pixel(self) -> int:
        return int(self._rows[0] * self.layer.inputs[0].width + self._columns[0])

    @cached_property
    def span(self) -> Span:
        source = self.layer.inputs[0]
        reads = np.add.outer(self._rows * source.width, self._columns).ravel()
        floors = np.outer(self._retires, self._column_floors[:-1])
        floors += self._row_floors[:-1, None] * source.width
        pixels = np.arange(source.pixels)
        return Span(
            np.searchsorted(np.maximum.accumulate(reads), pixels),
            np.searchsorted(floors.ravel(), pixels, side="right") - 1,
        )

    @cached_property
    def least_pixels(self) -> int:
        """The ring in which a steady input, at a pixel a step, never holds up a step."""
        steps, count = self.layer.output.pixels, len(self.span.first)
        first = np.concatenate([self.span.first + frame * steps for frame in range(3)])
        last = np.concatenate([self.span.last + frame * steps for frame in range(3)])
        pixels = np.arange(3 * count)
        latest_write = _suffix_minimum(first - pixels) + pixels - 1
        held = pixels + 1 - np.searchsorted(last, latest_write)
        return int(held[count : 2 * count].max())

    @cached_property
    def by_row(self) -> dict[str, NDArray[Any]]:
        """For each row's last step: how far the next read lies, and the pixels that it releases."""
        source = self.layer.inputs[0]
        down = np.diff(np.r_[self._rows, self._rows[0] + source.height])
        return {
            "fill": self.layer.rows < 0,
            "move": down * source.width + self._columns[0] - self._columns[-1],
            "release": np.diff(self._row_floors) * source.width
            - self._retires * self._column_floors[-2],
            "retires": self._retires,
        }

    @cached_property
    def by_column(self) -> dict[str, NDArray[Any]]:
        """The same for the other steps. They release only in a row that `retires`."""
        steps = {"move": np.diff(self._columns), "release": np.diff(self._column_floors[:-1])}
        padded = {
            key: np.r_[values, values[-1:]] if len(values) else np.zeros(1, np.int64)
            for key, values in steps.items()
        }
        return {"fill": self.layer.columns < 0, **padded}

    @cached_property
    def sequencing(self) -> Resources:
        """Addresses follow the same pattern as moves, so the size of the ring hardly matters."""
        return Sequencer(**self.by_row).resources + Sequencer(**self.by_column).resources

    @property
    def pads(self) -> bool:
        return bool((self.layer.rows < 0).any() or (self.layer.columns < 0).any())


@dataclass(frozen=True, eq=False)
class Replay:
    order: Order
    lanes: int
    storage: Storage
    buffer_pixels: int

    @property
    def beats(self) -> int:
        return beats(self.order.layer.output, self.lanes)

    @property
    def pixels(self) -> int:
        return max(self.buffer_pixels, self.order.least_pixels)

    @property
    def width(self) -> int:
        return self.lanes * self.order.layer.inputs[0].bits

    @property
    def words(self) -> int:
        return roomy_depth(self.pixels * self.beats, self.width, self.storage)

    @property
    def cycles(self) -> int:
        return self.order.layer.output.pixels * self.beats

    @property
    def resources(self) -> Resources:
        layer = self.order.layer
        bits = layer.output.bits
        addressing = self.words.bit_length() * (2 if self.words.bit_count() == 1 else 5)
        counting = 4 * (self.pixels + layer.inputs[0].width).bit_length()
        return (
            ram_resources(self.words, self.width, self.storage)
            + credit_fifo_resources(self.lanes * bits, credit_depth(read_latency(self.storage)))
            + (fill_resources(layer.fill, self.lanes, bits) if self.order.pads else Resources())
            + self.order.sequencing
            + Resources(lut=12 + addressing + counting)
            + counter_chain(self.words) * 3
            + counter_chain(self.pixels) * 3
        )

    @property
    def timing(self) -> Timing:
        pixels, delay = self.order.layer.output.pixels, read_latency(self.storage) + CREDIT_LATENCY
        steps = np.full(pixels, self.beats)
        return Timing(steps, (self.order.span,), Span.each(pixels), delay, delay, stored=True)


class ReplayBlock(wiring.Component):
    """An output beat a cycle. A pixel is read when it is whole, and kept while it is needed."""

    def __init__(self, shape: Replay) -> None:
        self._shape = shape
        layer = shape.order.layer
        super().__init__(
            {
                "i0": In(signature(layer.inputs[0], shape.lanes)),
                "o": Out(signature(layer.output, shape.lanes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, order = self._shape, self._shape.order
        layer, latency = order.layer, read_latency(shape.storage)
        m.submodules.ring = ring = ram(shape.words, shape.width, shape.storage)
        m.submodules.queue = queue = CreditFifo(
            width=len(self.o.payload), depth=credit_depth(latency)
        )
        writer, reader = ring.write_port(), ring.read_port()

        # Both are one less than they say, so that their signs are the tests.
        extent = signed((shape.pixels + 1).bit_length() + 1)
        free_pixels = Signal(extent, init=shape.pixels - 1)
        pixels_ahead = Signal(extent, init=-order.first_pixel - 1)

        writes = self.i0.valid & self.i0.ready
        wrote_pixel = writes & last_step(m, shape.beats, writes, "write_beat")
        m.d.comb += [
            self.i0.ready.eq(~free_pixels[-1]),
            writer.en.eq(writes),
            writer.addr.eq(counter(m, shape.words, writes, "write_address")[0]),
            writer.data.eq(self.i0.payload),
        ]

        reads = ~pixels_ahead[-1] & queue.room
        ends_pixel = last_step(m, shape.beats, reads, "read_beat")
        read_pixel = reads & ends_pixel
        ends_row = last_step(m, layer.output.width, read_pixel, "column")
        column = self._sequencer(order.by_column).build(m, read_pixel, "column")
        row = self._sequencer(order.by_row).build(m, read_pixel & ends_row, "row")

        def now(key: str) -> Value:
            return Mux(ends_row, row[key], column[key])

        release = Mux(row["retires"] | ends_row, now("release"), 0)
        m.d.sync += [
            free_pixels.eq(free_pixels + Mux(read_pixel, release, 0) - wrote_pixel),
            pixels_ahead.eq(pixels_ahead - Mux(read_pixel, now("move"), 0) + wrote_pixel),
        ]
        address = Signal(range(shape.words), init=order.first_pixel * shape.beats % shape.words)
        following = address + Mux(ends_pixel, now("jump"), 1)
        if shape.words.bit_count() != 1:
            wrapped = address + Mux(ends_pixel, now("jump_back"), 1 - shape.words)
            following = Mux(wrapped < 0, following, wrapped)
        with m.If(reads):
            m.d.sync += address.eq(following)

        data = recode(registered(m, reader.data, latency - 1), layer.inputs[0], layer.output.bits)
        if order.pads:
            is_fill = registered(m, row["fill"] | column["fill"], latency)
            fill = fill_beat(m, layer.fill, shape.lanes, layer.output.bits, queue.write)
            data = Mux(is_fill, fill, data)
        m.d.comb += [
            reader.addr.eq(address),
            queue.reserve.eq(reads),
            queue.write.eq(flagged(m, reads, latency)),
            queue.data.eq(data),
        ]
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        return m

    def _sequencer(self, steps: dict[str, NDArray[Any]]) -> Sequencer:
        """Adds the distance in the ring from a pixel's last word to the next pixel's first."""
        shape = self._shape
        jump = ((steps["move"] - 1) * shape.beats + 1) % shape.words
        return Sequencer(**steps, jump=jump, jump_back=jump - shape.words)
