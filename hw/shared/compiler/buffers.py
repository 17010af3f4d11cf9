"""Where tensors lie: in the activation memory, and in DDR."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from nnef_fpga.hw.shared.compiler.groups import Group, Part
from nnef_fpga.hw.shared.config import BANKS
from nnef_fpga.hw.shared.operations.operation import Box, Tensor
from nnef_fpga.quant.network import Ints

Key = TypeVar("Key")


class Layout(NamedTuple):
    """Word addresses. `origin` is that of the tensor's first word, even if that is not there."""

    origin: int
    row: int
    column: int
    block: int

    def address(self, row: int, column: int, block: int) -> int:
        return self.origin + row * self.row + column * self.column + block * self.block

    def addresses(self, box: Box) -> Ints:
        rows, columns, blocks = (np.arange(axis.start, axis.stop, axis.step) for axis in box)
        pixels = np.add.outer(rows * self.row, columns * self.column)
        return np.add.outer(self.origin + blocks * self.block, pixels).ravel()


def in_ddr(tensor: Tensor, origin: int) -> Layout:
    if tensor.order == "pixels":
        return Layout(origin, tensor.width * tensor.blocks, tensor.blocks, 1)
    return Layout(origin, tensor.width, 1, tensor.height * tensor.width)


def _on_chip(tensor: Tensor, rows: int, columns: int, blocks: int) -> tuple[Layout, int]:
    """A buffer's steps and words. Neighbouring blocks, and dense rows, start in different banks."""
    if tensor.order == "pixels":
        return Layout(0, columns * blocks, blocks, 1), rows * columns * blocks + BANKS
    row = columns | (tensor.order == "dense")
    plane = rows * row + (1 - rows * row) % BANKS
    return Layout(0, row, 1, plane), plane * blocks + BANKS


def first_fit(sizes: Mapping[Key, int], lifetimes: Mapping[Key, range]) -> dict[Key, int]:
    """Addresses at which no two buffers meet while both live. The largest are placed first."""
    starts: dict[Key, int] = {}
    for key in sorted(sizes, key=lambda key: -sizes[key]):
        life, start = lifetimes[key], 0
        taken = (
            (at, at + sizes[other])
            for other, at in starts.items()
            if lifetimes[other].start < life.stop and life.start < lifetimes[other].stop
        )
        for begin, end in sorted(taken):
            if start + sizes[key] <= begin:
                break
            start = max(start, end)
        starts[key] = start
    return starts


def _demands(
    group: Group, sizes: Mapping[Tensor, int], doubled: bool
) -> tuple[dict[Tensor, int], dict[Tensor, range]]:
    """With `doubled`, one part is loaded and one is stored while a third is computed."""
    twice = group.moved if doubled else set()
    always = dict.fromkeys(twice, range(len(group.operations)))
    return {t: size * (1 + (t in twice)) for t, size in sizes.items()}, group.lifetimes | always


def least_words(group: Group, part: Part, doubled: bool) -> int:
    """The most of the activation memory that is in use at once, for parts like this one."""
    own = {t: _on_chip(t, *map(len, part.boxes[t]))[1] for t in group.lifetimes}
    sizes, lifetimes = _demands(group, own, doubled)
    used = [0] * len(group.operations)
    for tensor, size in sizes.items():
        for place in lifetimes[tensor]:
            used[place] += size
    return max(used)


@dataclass(frozen=True, eq=False)
class Placed:
    """A group's parts, each with the layouts of its tensors in the first `words` of the chip."""

    group: Group
    parts: Sequence[Part]
    layouts: Sequence[Mapping[Tensor, Layout]]
    words: int


def place(group: Group, parts: Sequence[Part], doubled: bool) -> Placed:
    shapes = {
        tensor: _on_chip(tensor, *(max(len(p.boxes[tensor][n]) for p in parts) for n in range(3)))
        for tensor in group.lifetimes
    }
    sizes, lifetimes = _demands(group, {t: size for t, (_, size) in shapes.items()}, doubled)
    starts, banks = first_fit(sizes, lifetimes), _banks(group)
    layouts = []
    for number, part in enumerate(parts):
        own = {}
        for tensor, (steps, size) in shapes.items():
            start = starts[tensor] + number % 2 * (sizes[tensor] - size)
            origin = start - steps.address(*(axis.start for axis in part.boxes[tensor]))
            own[tensor] = steps._replace(origin=origin + (banks[tensor] - origin) % BANKS)
        layouts.append({tensor: own[host] for tensor, host in group.hosts.items()})
    return Placed(group, parts, layouts, max(starts[t] + size for t, size in sizes.items()))


def _banks(group: Group) -> dict[Tensor, int]:
    """The bank of each buffer's origin. It differs for the inputs of a sum, to be read at once."""
    beside: dict[Tensor, set[Tensor]] = {tensor: set() for tensor in group.lifetimes}
    for operation in group.operations:
        hosts = {group.hosts[tensor] for tensor in operation.inputs}
        for host in hosts:
            beside[host] |= hosts
    banks: dict[Tensor, int] = {}
    for tensor, others in beside.items():
        taken = {banks.get(other) for other in others}
        banks[tensor] = next(bank for bank in count() if bank not in taken) % BANKS
    return banks
