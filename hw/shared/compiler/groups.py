"""Fuses neighbouring operations into groups, and cuts each group into parts that fit the chip.

Inside a group, tensors stay on chip; between groups they go through DDR. A part is a band of rows
of the group's results, with all that it needs of the tensors before, so rows that two bands share
are computed twice. An operation that is too large even for that is also cut by blocks and columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.shared.operations.operation import NOTHING, Box, Operation, Tensor

Cuts = tuple[int, int, int]
"""Into how many parts the rows, the columns and the blocks are cut."""
WHOLE: Cuts = (1, 1, 1)


@dataclass(frozen=True, eq=False)
class Part:
    """What is computed or loaded of each tensor, and what is stored of those that leave."""

    boxes: Mapping[Tensor, Box]
    shares: Mapping[Tensor, Box]


@dataclass(frozen=True, eq=False)
class Group:
    operations: Sequence[Operation]
    stored: Sequence[Tensor]

    @cached_property
    def loaded(self) -> list[Tensor]:
        made = {operation.output for operation in self.operations}
        read = (tensor for operation in self.operations for tensor in operation.inputs)
        return [tensor for tensor in dict.fromkeys(read) if tensor not in made]

    @cached_property
    def _last_readers(self) -> dict[Tensor, int]:
        return {t: n for n, operation in enumerate(self.operations) for t in operation.inputs}

    @cached_property
    def hosts(self) -> dict[Tensor, Tensor]:
        """The tensor in whose buffer each lies: a sum overwrites an input that is read no more."""
        hosts = {tensor: tensor for tensor in self.loaded}
        for place, operation in enumerate(self.operations):
            output = hosts[operation.output] = operation.output
            for source in operation.inputs if operation.reach == "word" else ():
                free = self._last_readers[source] == place and source not in self.stored
                if free and source.order == output.order:
                    hosts[output] = hosts[source]
                    if source not in self.loaded:
                        break
        return hosts

    @cached_property
    def lifetimes(self) -> dict[Tensor, range]:
        """The operations during which each buffer is in use. A store runs beside the next one."""
        lifetimes: dict[Tensor, range] = {}
        for place, operation in enumerate(self.operations):
            for tensor in (*operation.inputs, operation.output):
                stop = min(place + 1 + (tensor in self.stored), len(self.operations))
                known = lifetimes.get(self.hosts[tensor], range(place, stop))
                lifetimes[self.hosts[tensor]] = range(known.start, max(known.stop, stop))
        return lifetimes

    @cached_property
    def moved(self) -> set[Tensor]:
        """The buffers that are loaded or stored."""
        return {self.hosts[tensor] for tensor in (*self.loaded, *self.stored)}

    def parts(self, cuts: Cuts) -> Iterator[Part]:
        for index in product(*map(range, cuts)):
            shares = {}
            for tensor in self.stored:
                axes = zip(map(len, tensor.whole), index, cuts, strict=True)
                shares[tensor] = Box(*(range(n * k // c, n * (k + 1) // c) for n, k, c in axes))
            yield self._part(shares, cuts)

    def typical_part(self, cuts: Cuts) -> Part:
        """One of the largest, from the middle."""
        shares = {}
        for tensor in self.stored:
            sizes = [(n, ceil_div(n, c)) for n, c in zip(map(len, tensor.whole), cuts, strict=True)]
            starts = [((n - size) // 2 if n > 2 * size else 0, size) for n, size in sizes]
            shares[tensor] = Box(*(range(start, start + size) for start, size in starts))
        return self._part(shares, cuts)

    def _part(self, shares: Mapping[Tensor, Box], cuts: Cuts) -> Part:
        boxes = dict.fromkeys(self.hosts, NOTHING) | dict(shares)
        for operation in reversed(self.operations):
            box = boxes[operation.output]
            sweeps = operation.sweeps_in(box) if box.words else []
            for source in operation.inputs:
                needed = boxes[source]
                for sweep in sweeps:
                    needed = needed.hull(operation.read_by(sweep, box.blocks, source))
                # The inputs of a sum must have rows of one length.
                if needed.words and cuts[1] == 1:
                    needed = Box(needed.rows, range(source.width), needed.blocks)
                boxes[source] = needed
        return Part(boxes, shares)
