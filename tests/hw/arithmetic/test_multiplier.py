"""Products with an addend, from those of one DSP to those of many rows."""

import numpy as np
import pytest
from amaranth import Module, Shape
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator
from side_by_side import SideBySide

from nnef_fpga.hw.arithmetic.multiplier import Multiplier
from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.logic import registered
from nnef_fpga.sim.synthesis.synth import count

FEW_ROWS = [(16, 28, True), (20, 23, True), (22, 24, True), (26, 20, True), (24, 6, False)]


class Registered(wiring.Component):
    def __init__(self, a_bits, b_bits, dsp):
        self.factors = np.random.default_rng(b_bits).integers(0, 2**b_bits, 9).tolist()
        made = Multiplier.plan(Shape(a_bits), self.factors, a_bits + b_bits, dsp=dsp)
        self.multiplier = made
        ports = {"a": In(made.a), "b": In(made.b), "c": In(made.bits), "result": Out(made.bits)}
        super().__init__(ports)

    def elaborate(self, platform):
        m = Module()
        a, b = registered(m, self.a), registered(m, self.b)
        c = registered(m, self.c, 1 + self.multiplier.addend_cycle)
        m.d.comb += self.result.eq(self.multiplier.build(m, a, b, c))
        return m


@pytest.mark.parametrize("case", [*FEW_ROWS, (8, 8, True), (8, 6, False), (24, 20, False)])
def test_each_cycles_product_comes_after_the_latency(case):
    block, rng = Registered(*case), np.random.default_rng(0)
    multiplier, modulus = block.multiplier, 2**block.multiplier.bits

    async def bench(ctx):
        expected = []
        for cycle in range(40):
            a, c = int(rng.integers(2 ** case[0])), int(rng.integers(modulus))
            b = block.factors[rng.integers(len(block.factors))]
            expected.append((a * b + c) % modulus)
            ctx.set(block.a, a)
            ctx.set(block.b, multiplier.encode(b))
            ctx.set(block.c, (c - multiplier.excess) % modulus)
            if cycle > multiplier.latency:
                assert ctx.get(block.result) == expected[cycle - multiplier.latency - 1]
            await ctx.tick()

    simulator = Simulator(block)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()


@pytest.mark.slow
def test_wide_rows_do_not_follow_each_other_in_a_cycle():
    blocks = [Registered(*case) for case in FEW_ROWS]
    assert {len(block.multiplier.rows) for block in blocks} == {2, 3, 4}
    assert count(emit(SideBySide(blocks), "top"), "top").logic_delay_ns <= 3.2
