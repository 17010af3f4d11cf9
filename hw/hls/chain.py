"""Collects the nodes that make up one layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from nnef_fpga.hw.hls.node import MOST_READERS, Node, Range, Unsupported
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Ints, Stream


@dataclass(frozen=True)
class Chain:
    """Nodes are named by `name`, their place and their operation. The last gives `output`."""

    name: str
    output: Stream
    fold: Fold
    nodes: list[Node] = field(default_factory=list)

    @property
    def codes(self) -> Range:
        return self.output.low, self.output.high

    def layer(
        self,
        operation: str,
        source: Node,
        shape: tuple[int, ...],
        values: Range,
        *,
        constants: Mapping[str, int],
        tables: Mapping[str, Ints] | None = None,
        reuse_factor: int = 1,
    ) -> Node:
        """Adds one of hls4ml's own layers."""
        node = Node(
            self._name(operation),
            operation,
            (source,),
            shape,
            values,
            reuse_factor=reuse_factor,
            constants=constants,
            tables=tables or {},
            types={"accum": values},
        )
        self.nodes.append(node)
        return node

    def kernel(
        self,
        function: str,
        inputs: Sequence[Node],
        values: Range,
        *,
        shape: tuple[int, ...] | None = None,
        constants: Mapping[str, int] | None = None,
        tables: Mapping[str, Ints | Sequence[int]] | None = None,
        types: Mapping[str, Range] | None = None,
    ) -> Node:
        """Adds a kernel, which spends as many cycles on a pixel as the fold's lanes would."""
        shape = shape or shape_of(self.output)
        node = Node(
            self._name(function),
            function,
            tuple(inputs),
            shape,
            values,
            kernel=True,
            reuse_factor=-(-shape[-1] // self.fold.lanes),
            constants={"pixels": prod(shape[:-1]), **(constants or {})},
            tables={name: _table(entries) for name, entries in (tables or {}).items()},
            types=types or {},
        )
        self.nodes.append(node)
        return node

    def concat(self, parts: Sequence[Node], values: Range) -> Node:
        """Joins the channels of parts that have the output's pixels."""
        joined = parts[0]
        for part in parts[1:]:
            shape = *shape_of(self.output)[:-1], joined.shape[-1] + part.shape[-1]
            joined = self.kernel("concat", [joined, part], values, shape=shape)
        return joined

    def copies(self, source: Node, count: int) -> list[Node]:
        """A node for each of `count` readers, which together are one reader of `source`."""
        if count == 1:
            return [source]
        copy = self.kernel("send", [source], source.range, shape=source.shape)
        direct = min(count, MOST_READERS) - 1
        return [copy] * direct + self.copies(copy, count - direct)

    def split(self, source: Node, runs: Sequence[slice]) -> list[Node]:
        """A node for each run of the source's channels."""
        if len(runs) == 1:
            return [source]
        return [
            self.kernel(
                "select",
                [copy],
                source.range,
                shape=(*source.shape[:-1], run.stop - run.start),
                tables={"indices": range(run.start, run.stop)},
            )
            for copy, run in zip(self.copies(source, len(runs)), runs, strict=True)
        ]

    def _name(self, operation: str) -> str:
        return f"{self.name}_{len(self.nodes)}_{operation.lower()}"


def shape_of(stream: Stream) -> tuple[int, ...]:
    """hls4ml builds a Dense layer only on a tensor of one axis."""
    if stream.pixels == 1:
        return (stream.channels,)
    return stream.height, stream.width, stream.channels


def _table(entries: Ints | Sequence[int]) -> Ints:
    try:
        return np.array(entries, dtype=np.int64).ravel()
    except OverflowError:
        raise Unsupported("a constant of more than 64 bits") from None
