"""Inferred memories, and what they cost."""

from collections.abc import Sequence
from functools import cache

from amaranth import Module
from amaranth.lib import memory

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.plan import Storage

_STYLE = {"lut": "distributed", "bram": "block"}
_LOGIC_DEPTH = 4  # Of two address bits there are so few functions that a ROM is next to free.
_LUTRAM_SHAPES = ((6, 32), (3, 64))  # In four LUTs.
_RAMB18_SHAPES = ((36, 512), (18, 1024), (9, 2048), (4, 4096), (2, 8192), (1, 16384))
_RAMB36_SHAPES = ((72, 512), *((width, 2 * words) for width, words in _RAMB18_SHAPES))
# Yosys's score for a block of so many halves, against half a point for each multiplexer input.
_BLOCKS = ((1, 129, _RAMB18_SHAPES), (2, 257, _RAMB36_SHAPES))


class _DistributedRom(memory.Memory):
    """LUT RAM whose write enable is never true.

    Given a plain ROM, Yosys builds logic, which in a large design takes three to six times the
    LUTs that its bits need, and by no rule that a cost model could follow.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        address, writer = self.read_ports[0].addr, self.write_port()
        m.d.comb += [writer.addr.eq(address), writer.en.eq((address == 1) & (address == 2))]
        m.submodules.words = super().elaborate(platform)
        return m


def rom(words: Sequence[int], bits: int, storage: Storage) -> memory.Memory:
    """A ROM, whose contents go to a file named after the submodule. Read it synchronously."""
    mask = (1 << bits) - 1
    init = [int(word) & mask for word in words]
    if storage == "lut" and len(init) > _LOGIC_DEPTH:
        attrs = {"ram_style": "distributed", "no_rw_check": 1, "rom_file": ""}
        return _DistributedRom(shape=bits, depth=len(init), init=init, attrs=attrs)
    style = "block" if storage == "bram" else "logic"
    return memory.Memory(shape=bits, depth=len(init), init=init, attrs={"rom_style": style})


def ram(depth: int, bits: int, storage: Storage) -> memory.Memory:
    """A RAM that starts with any contents. A word read while it is written is undefined."""
    attrs = {"ram_style": _STYLE[storage], "no_rw_check": 1}
    return memory.Memory(shape=bits, depth=depth, init=[], attrs=attrs)


@cache
def _block_ram(depth: int, bits: int) -> Resources:
    """Yosys may pay a block to save multiplexers, and may save one by sharing it between slices."""
    choices = []
    for halves, score, shapes in _BLOCKS:
        for width, words in shapes:
            slices = ceil_div(depth, words)
            blocks = ceil_div(bits, width) * slices
            choices.append((blocks * score + (slices - 1) * bits / 2, blocks * halves, slices))
    _, halves, slices = min(choices)
    return Resources(lut=bits * ceil_div(slices - 1, 3), bram36=halves / 2)


def rom_resources(depth: int, bits: int, storage: Storage) -> Resources:
    if storage == "bram":
        return _block_ram(depth, bits)
    if depth <= _LOGIC_DEPTH:
        return Resources(lut=min(bits, 2**depth - 2))
    cells = 4 * ceil_div(bits, 8) if depth <= 32 else bits * ceil_div(depth, 64)
    multiplexed = depth > 128 and not 192 < depth <= 256
    return Resources(lut=cells + multiplexed * bits * ceil_div(depth, 1024), lutram=cells)


def ram_resources(depth: int, bits: int, storage: Storage) -> Resources:
    """With one write port and one read port."""
    if storage == "bram":
        return _block_ram(depth, bits)
    cells, slices = min(
        (4 * ceil_div(bits, width) * ceil_div(depth, words), ceil_div(depth, words))
        for width, words in _LUTRAM_SHAPES
    )
    return Resources(lut=cells + bits * ceil_div(slices - 1, 3) + slices - 1, lutram=cells)


def roomy_depth(depth: int, bits: int, storage: Storage) -> int:
    """At least `depth`: the next power of two if that is no dearer, as it needs no wrapping."""
    power = 1 << (depth - 1).bit_length()
    exact, roomy = ram_resources(depth, bits, storage), ram_resources(power, bits, storage)
    return power if roomy.bram36 == exact.bram36 and roomy.lut <= exact.lut + 16 else depth
