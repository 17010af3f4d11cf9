"""The engine that is chosen fits its budget, and has what its network needs."""

import numpy as np
import pytest
from shared_networks import DDR, Sketch

from nnef_fpga.hw.plan import Budget
from nnef_fpga.hw.shared.compiler import choose_engine, estimate_cycles
from nnef_fpga.hw.shared.movers.cost import engine_resources
from nnef_fpga.quant import network as net
from nnef_fpga.quant.errors import InputError

BUDGET = Budget(lut=40_000, lutram=14_000, carry4=7300, dsp=220, bram36=136)


@pytest.fixture(scope="module")
def sketch():
    s = Sketch(np.random.default_rng(0), 20, 20, 48)
    s.filter(s.input, 48, 3)
    return s


def chosen(network, cycles=None, **limits):
    budget = BUDGET.model_copy(update=limits)
    engine = choose_engine(network, budget, DDR, port_bytes=8, cycles=cycles)
    taken = engine_resources(engine)
    assert all(getattr(taken, key) <= limit for key, limit in budget.limits.items())
    return engine


def test_a_smaller_budget_or_a_lower_rate_gives_a_smaller_engine(sketch):
    network = sketch.network(sketch.layers[0].output)
    fastest = chosen(network)
    cycles = estimate_cycles(network, fastest, DDR)
    assert estimate_cycles(network, chosen(network, lut=16_000, dsp=60), DDR) > cycles
    modest = chosen(network, cycles=5 * cycles)
    assert modest.rows < fastest.rows and estimate_cycles(network, modest, DDR) <= 5 * cycles
    assert not fastest.products and fastest.slopes == 1


def test_a_product_gets_multipliers():
    s = Sketch(np.random.default_rng(0), 4, 4, 8)
    square = net.Multiply((s.input, s.input), s.like(s.input), np.zeros((2, 8), int), None)
    assert chosen(s.network(s.rounded(square))).products


def test_a_budget_that_holds_no_engine_is_told_what_one_needs(sketch):
    with pytest.raises(InputError, match=r"smallest shared engine needs [\d,]+ LUT sites"):
        chosen(sketch.network(sketch.layers[0].output), lut=1000)
