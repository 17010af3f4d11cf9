"""What lies between the layers' blocks. The top level builds it, and the planner prices it.

A tensor leaves its layer through a fork if it has several readers. The edge to each reader has a
converter if their lanes differ, and on the converter's wider side a FIFO if the plan has one.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from nnef_fpga.hw.block import Circuit, Circuits, Resources, beats
from nnef_fpga.hw.parts.converter import Converter, converter_latency, converter_resources
from nnef_fpga.hw.parts.fifo import StreamFifo, fifo_capacity, fifo_latency, fifo_resources
from nnef_fpga.hw.parts.fork import Fork, fork_resources
from nnef_fpga.hw.plan import Fifo, Fold, LayerPlan
from nnef_fpga.quant.network import Stream

MOST_EDGE_CYCLES = 5
"""The longest latency of any edge."""

_NO_FIFO = Fifo()


@dataclass(frozen=True)
class Edge:
    """The way of `tensor` from its layer, which gives `lanes_in`, to one input of a reader."""

    tensor: Stream
    lanes_in: int
    lanes_out: int
    fifo: Fifo = _NO_FIFO

    def with_fifo(self, fifo: Fifo) -> "Edge":
        return replace(self, fifo=fifo)

    @property
    def fifo_lanes(self) -> int:
        """The wider end's lanes, so that the FIFO follows the bursts of either end."""
        return max(self.lanes_in, self.lanes_out)

    @property
    def fifo_bits(self) -> int:
        """The width of a beat in the FIFO."""
        return self.fifo_lanes * self.tensor.bits

    @property
    def pixel_beats(self) -> int:
        """The beats that one pixel takes in the FIFO."""
        return beats(self.tensor, self.fifo_lanes)

    @property
    def capacity_beats(self) -> int:
        """What the FIFO really holds, which can be more than its planned depth."""
        return fifo_capacity(self.fifo.depth, self.fifo.storage) if self.fifo.depth else 0

    @property
    def latency_cycles(self) -> int:
        """Through the converter and the empty FIFO."""
        converting = converter_latency(self.tensor.channels, self.lanes_in, self.lanes_out)
        return converting + fifo_latency(self.fifo.depth, self.fifo.storage)

    @property
    def converter_resources(self) -> Resources:
        tensor = self.tensor
        return converter_resources(tensor.channels, tensor.bits, self.lanes_in, self.lanes_out)

    @property
    def fifo_resources(self) -> Resources:
        return fifo_resources(self.fifo_bits, self.fifo.depth, self.fifo.storage)

    def parts(self) -> dict[str, Converter | StreamFifo]:
        """The converter as "lanes" and the FIFO as "fifo", in the order that beats pass them."""
        parts: dict[str, Converter | StreamFifo] = {}
        if self.lanes_in != self.lanes_out:
            parts["lanes"] = Converter(
                channels=self.tensor.channels,
                bits=self.tensor.bits,
                lanes_in=self.lanes_in,
                lanes_out=self.lanes_out,
            )
        if self.fifo.depth:
            depth, storage = self.fifo.depth, self.fifo.storage
            parts["fifo"] = StreamFifo(width=self.fifo_bits, depth=depth, storage=storage)
        return parts if self.lanes_in < self.lanes_out else dict(reversed(parts.items()))


@dataclass(frozen=True)
class Links:
    """What counts as a layer's beside its block: the edges into it, and the fork after it."""

    edges: tuple[Edge, ...]
    readers: int
    output_bits: int
    """The width of a beat at the layer's output."""

    @property
    def resources_without_fifos(self) -> Resources:
        return sum((edge.converter_resources for edge in self.edges), fork_resources(self.readers))

    @property
    def resources(self) -> Resources:
        return sum((edge.fifo_resources for edge in self.edges), self.resources_without_fifos)

    def fork(self) -> Fork | None:
        return Fork(width=self.output_bits, readers=self.readers) if self.readers > 1 else None


def links(circuits: Circuits, folds: Mapping[str, Fold]) -> dict[str, Links]:
    """The links of each layer. They have FIFOs where a layer's fold is a whole `LayerPlan`."""
    readers = Counter(source.name for each in circuits.values() for source in each.layer.inputs)
    return {
        name: Links(
            _edges(circuit, folds[name], folds),
            readers[name],
            folds[name].lanes * circuit.layer.output.bits,
        )
        for name, circuit in circuits.items()
    }


def _edges(reader: Circuit[Any], fold: Fold, folds: Mapping[str, Fold]) -> tuple[Edge, ...]:
    fifos = iter(fold.fifos if isinstance(fold, LayerPlan) else ())
    return tuple(
        Edge(tensor, folds[tensor.name].lanes, lanes, next(fifos, _NO_FIFO))
        for tensor, lanes in zip(reader.layer.inputs, reader.input_lanes(fold), strict=True)
    )
