import re

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator
from side_by_side import SideBySide

from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.parts.memory import ram, ram_resources, rom
from nnef_fpga.sim.synthesis.synth import Usage, count

ODD_SHAPES = [(4608, 32), (5376, 32), (3584, 8), (1100, 9), (1537, 64), (700, 16)]


class Ported(wiring.Component):
    def __init__(self, cells, *, writes):
        self.cells, self.writes = cells, writes
        address, word = range(cells.depth), cells.shape
        ports = {"write": In(1), "place": In(address), "word": In(word), "read": In(1)}
        super().__init__(ports | {"address": In(address), "data": Out(word)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.cells = self.cells
        if self.writes:
            port = self.cells.write_port()
            m.d.comb += [port.en.eq(self.write), port.addr.eq(self.place), port.data.eq(self.word)]
        port = self.cells.read_port()
        m.d.comb += [port.en.eq(self.read), port.addr.eq(self.address), self.data.eq(port.data)]
        return m


def odd_rams():
    return SideBySide([Ported(ram(*shape, "bram"), writes=True) for shape in ODD_SHAPES])


def test_no_block_ram_has_a_depth_that_vivado_would_round_up():
    lasts = re.findall(r"reg \S+ \S+ +\[(\d+):0\];", emit(odd_rams(), "top")["top.v"])
    depths = [int(last) + 1 for last in lasts]
    assert len(depths) > len(ODD_SHAPES) and all(depth.bit_count() == 1 for depth in depths)


@pytest.mark.parametrize(("depth", "bits"), [(5, 1), (40, 9), (300, 700)])
def test_only_yosys_sees_a_write_port_on_a_rom(depth, bits):
    verilog = emit(Ported(rom(range(depth), bits, "lut"), writes=False), "top")["top.v"]
    write = r"words\[\S+ *\] <="
    assert re.search(write, verilog)
    assert not re.search(write, re.sub(r"(?s)`ifdef YOSYS.*?`endif", "", verilog))


@pytest.mark.slow
def test_block_ram_is_as_yosys_counts_it():
    parts = count(emit(odd_rams(), "top"), "top", print).parts
    counted = [Usage.of(parts[f"block{n}"]).bram36 for n in range(len(ODD_SHAPES))]
    assert counted == [ram_resources(*shape, "bram").bram36 for shape in ODD_SHAPES]


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("depth", [700, 3583])
def test_banks_act_as_one_memory(depth, writes):
    words = np.random.default_rng(depth).integers(0, 1 << 32, depth).tolist()
    block = Ported(ram(depth, 32, "bram") if writes else rom(words, 32, "bram"), writes=writes)
    places = [place for place in range(depth) if place % 512 in (0, 1, 511) or place == depth - 1]
    found = []

    async def drive(context):
        for place in places:
            for port, value in (block.write, 1), (block.place, place), (block.word, words[place]):
                context.set(port, value)
            await context.tick()
        context.set(block.write, 0)
        for place in places:
            # A read that is not enabled must not move on to another bank.
            for enabled, address in (1, place), (0, depth - 1 - place):
                context.set(block.read, enabled)
                context.set(block.address, address)
                await context.tick()
            found.append(context.get(block.data))

    simulator = Simulator(block)
    simulator.add_clock(1e-8)
    simulator.add_testbench(drive)
    simulator.run()
    assert found == [words[place] for place in places]
