"""The multipliers alone: their sums at the extremes, and their cost against Yosys."""

import re

import numpy as np
import pytest
from amaranth.sim import Simulator
from side_by_side import SideBySide

from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.engine.products import ProductArray, Products
from nnef_fpga.quant.network import Stream
from nnef_fpga.sim.synthesis.synth import count

SUM_BITS = 32


def products(columns, dsps, weights=(-127, 127), codes=(-128, 127), counters=False):
    source = Stream("x", 1, 1, 1, *codes)
    return Products(source, weights, False, 1, 2, columns, SUM_BITS, dsps, counters)


def packed(values, bits):
    return sum(int(value) % (1 << bits) << (bits * n) for n, value in enumerate(values.ravel()))


@pytest.mark.parametrize(
    ("columns", "counters"),
    [*((columns, False) for columns in (1, 2, 3, 5, 8, 9, 17)), (13, True), (36, True)],
)
@pytest.mark.parametrize(
    ("weights", "codes"),
    [((-128, 127), (-128, 127)), ((-151, 104), (0, 255)), ((-2, 1), (0, 1)), ((0, 7), (-8, 7))],
)
def test_sums_of_extreme_products_are_exact(columns, counters, weights, codes):
    rng = np.random.default_rng(columns)
    shape = products(columns, columns // 3, weights, codes, counters)
    # Alternating bits make every Booth digit as large as it can be.
    corners = [w for w in (*weights, 0, -1, 85, -86, 102, -103) if weights[0] <= w <= weights[1]]
    cases = [(np.full((2, columns), w), np.full(columns, x)) for w in corners for x in codes]
    cases += [(rng.choice(corners, (2, columns)), rng.choice(codes, columns)) for _ in range(8)]
    array, found = ProductArray(shape), []

    async def drive(context):
        for w, x in cases + cases[:1] * shape.latency:
            context.set(array.weights, packed(shape.fields(w), shape.field_bits))
            context.set(array.codes, packed(x, shape.source.bits))
            found.append(context.get(array.sums))
            await context.tick()

    simulator = Simulator(array)
    simulator.add_clock(1e-8)
    simulator.add_testbench(drive)
    simulator.run()
    assert found[shape.latency :] == [packed(w @ x + shape.excess(w), SUM_BITS) for w, x in cases]


def test_only_multipliers_ask_for_a_dsp():
    shape = products(6, 6)
    verilog = emit(ProductArray(shape), "top")["top.v"]
    asking = re.findall(r'use_dsp = "yes" \*\)\s+reg signed \S+ \\?([a-z]+)', verilog)
    assert asking == ["product"] * shape.dsps


def test_counters_save_carry_chains():
    plain, counted = (products(32, 0, counters=each).resources() for each in (False, True))
    assert counted.carry4 < 0.82 * plain.carry4 and counted.lut_sites < 1.06 * plain.lut_sites


@pytest.mark.slow
def test_yosys_counts_what_the_model_says():
    shapes = [products(3, 0), products(9, 9), products(13, 5), products(12, 6, counters=True)]
    shapes.append(products(4, 4, weights=(-7, 7), codes=(0, 15)))
    assert shapes[-1].dsps == 4
    counts = count(emit(SideBySide([ProductArray(shape) for shape in shapes]), "top"), "top")
    assert counts.dsp == sum(shape.dsps for shape in shapes)
    for key in ("lut", "lut_sites", "carry4"):
        predicted = sum(getattr(shape.resources(), key) for shape in shapes)
        assert getattr(counts, key) == pytest.approx(predicted, rel=0.04)
