"""Inferred memories, and what they cost."""

from collections.abc import Sequence
from functools import cache

from amaranth import Module, Shape, Signal, Value
from amaranth.lib import memory

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.logic import registered, select
from nnef_fpga.hw.plan import Storage

_STYLE = {"lut": "distributed", "bram": "block"}
_LOGIC_DEPTH = 4  # Of two address bits there are so few functions that a ROM is next to free.
_LEAST_BANK = 512  # No block RAM has a shallower shape.
_LUTRAM_SHAPES = ((6, 32), (3, 64))  # In four LUTs.
_RAMB18_SHAPES = ((36, 512), (18, 1024), (9, 2048), (4, 4096), (2, 8192), (1, 16384))
_RAMB36_SHAPES = ((72, 512), *((width, 2 * words) for width, words in _RAMB18_SHAPES))
# Yosys's score for a block of so many halves, against half a point for each multiplexer input.
_BLOCKS = ((1, 129, _RAMB18_SHAPES), (2, 257, _RAMB36_SHAPES))


class _Banked(memory.Memory):
    """Block RAM in banks that are each a power of two deep, with one synchronous read port.

    Vivado rounds any other depth up to a power of two, and Yosys does not. Banks make both count
    the same blocks.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits, start, words, hits = Shape.cast(self.shape).width, 0, [], []
        (reader,) = self.read_ports
        for index, size in enumerate(_banks(self.depth, bits)[1]):
            low = size.bit_length() - 1
            init = [] if self.write_ports else list(self.init[start : start + size])
            init += init[-1:] * (size - len(init))
            bank = memory.Memory(shape=bits, depth=size, init=init, attrs=self.attrs)
            m.submodules[f"bank{index}"] = bank
            for writer in self.write_ports:
                into = bank.write_port()
                m.d.comb += [
                    into.addr.eq(writer.addr),
                    into.data.eq(writer.data),
                    into.en.eq(writer.en & (writer.addr[low:] == start >> low)),
                ]
            out = bank.read_port()
            m.d.comb += [out.addr.eq(reader.addr), out.en.eq(reader.en)]
            words.append(out.data)
            hits.append(reader.addr[low:] == start >> low)
            start += size
        bank_number = Signal(range(len(words)))
        for index, hit in enumerate(hits):
            with m.If(hit):
                m.d.comb += bank_number.eq(index)
        m.d.comb += reader.data.eq(select(registered(m, bank_number, when=reader.en), words))
        return m


class _DistributedRom(memory.Memory):
    """LUT RAM whose write enable is never true. In Verilog, only Yosys sees that write port.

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
        styles = dict.fromkeys(("ram_style", "rom_style"), "distributed")
        attrs = {**styles, "no_rw_check": 1, "rom_file": ""}
        return _DistributedRom(shape=bits, depth=len(init), init=init, attrs=attrs)
    style = "block" if storage == "bram" else "logic"
    kind = _kind(len(init), storage)
    return kind(shape=bits, depth=len(init), init=init, attrs={"rom_style": style})


def look_up(m: Module, address: Value, words: Sequence[int], bits: int) -> Value:
    """`words[address]` within the cycle, from a LUT a bit. It has no file, as there may be many."""
    # Yosys reads the first attribute, and Vivado the second.
    attrs = {"rom_block": "logic", "rom_style": "distributed", "rom_words": ""}
    table = memory.Memory(shape=bits, depth=len(words), init=words, attrs=attrs)
    m.submodules += table
    port = table.read_port(domain="comb")
    m.d.comb += port.addr.eq(address)
    return port.data


def ram(depth: int, bits: int, storage: Storage) -> memory.Memory:
    """A RAM that starts with any contents. A word read while it is written is undefined."""
    attrs = {"ram_style": _STYLE[storage], "no_rw_check": 1}
    return _kind(depth, storage)(shape=bits, depth=depth, init=[], attrs=attrs)


def _kind(depth: int, storage: Storage) -> type[memory.Memory]:
    whole = storage == "lut" or depth <= _LEAST_BANK or depth.bit_count() == 1
    return memory.Memory if whole else _Banked


@cache
def _bank(depth: int, bits: int) -> tuple[int, int]:
    """The RAMB18s of one bank, and the slices of its depth that a multiplexer chooses among.

    Yosys may pay a block to save multiplexers.
    """
    choices = []
    for halves, score, shapes in _BLOCKS:
        for width, words in shapes:
            slices = ceil_div(depth, words)
            blocks = ceil_div(bits, width) * slices
            choices.append((blocks * score + (slices - 1) * bits / 2, blocks * halves, slices))
    return min(choices)[1:]


@cache
def _banks(depth: int, bits: int) -> tuple[tuple[int, int], tuple[int, ...]]:
    """The least sum of `_bank` that covers `depth`, and the depths of its banks, deepest first."""
    whole = max(1 << (depth - 1).bit_length(), _LEAST_BANK)
    choices: list[tuple[tuple[int, int], tuple[int, ...]]] = [(_bank(whole, bits), (whole,))]
    size = whole // 2 if depth < whole else 0
    while size >= _LEAST_BANK:
        count, rest = divmod(depth, size)
        (halves, slices), sizes = _banks(rest, bits) if rest else ((0, 0), ())
        each = _bank(size, bits)
        cost = halves + each[0] * count, slices + each[1] * count
        choices.append((cost, (size,) * count + sizes))
        size //= 2
    return min(choices, key=lambda choice: (choice[0], len(choice[1])))


@cache
def _block_ram(depth: int, bits: int) -> Resources:
    (halves, slices), sizes = _banks(depth, bits)
    decoding = 2 * (len(sizes) - 1)
    return Resources(lut=bits * ceil_div(slices - 1, 3) + decoding, bram36=halves / 2)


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
