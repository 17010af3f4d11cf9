"""Products of two streams of matrices, on random shapes, formats and folds."""

import numpy as np
import pytest
from block_bench import check_circuit
from random_layers import CODES, pick, upto, with_rounding

from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.engine.matmul import MatMulCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant import network as net
from nnef_fpga.sim.synthesis.synth import count


def draw_circuit(rng):
    rows, heads, depth, columns = upto(rng, 3), upto(rng, 3), upto(rng, 7), upto(rng, 7)
    transposed = bool(rng.integers(2))
    height, channels = (columns, depth) if transposed else (depth, columns)
    first = net.Stream("a", rows, heads, depth, *pick(rng, [*CODES, (0, 1)]))
    second = net.Stream("b", height, heads, channels, *pick(rng, [*CODES, (0, 1)]))
    output = net.Stream("y", rows, heads, columns, *pick(rng, CODES))
    zeros = [int(pick(rng, [0, s.low, rng.integers(s.low, s.high)])) for s in (first, second)]
    layer = net.MatMul((first, second), output, heads, transposed, tuple(zeros), None)
    return MatMulCircuit(with_rounding(rng, layer))


@pytest.mark.parametrize("seed", range(10))
def test_the_block_equals_the_reference_and_its_model(seed):
    rng = np.random.default_rng(seed)
    circuit = draw_circuit(rng)
    slowest = circuit.cycles(Fold())
    fold = pick(rng, [f for n in (1, 2, 3, 5, 9) for f in circuit.folds(slowest // n)])
    most = circuit.products(fold).most_dsps
    places = {name: pick(rng, ["lut", "bram"]) for name in ("weights", "buffer")}
    fold = fold.model_copy(update={"dsps": pick(rng, [most, upto(rng, most + 1) - 1]), **places})
    assert circuit.resources(fold).lut > 0
    check_circuit(circuit, fold, seed=seed, slack=1)


@pytest.mark.parametrize("field", ["lanes", "pe", "simd", "dsps"])
def test_folds_that_cannot_be_built_are_refused(field):
    with pytest.raises(ValueError, match=field):
        draw_circuit(np.random.default_rng(0)).check(Fold(**{field: 100}))


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["lut", "bram"])
def test_no_shift_register_feeds_the_multipliers(storage):
    """Their outputs come over a nanosecond later than a flip-flop's."""
    first, second = (net.Stream(name, 4, 1, 4, -128, 127) for name in "ab")
    output = net.Stream("y", 4, 1, 4, -(2**17), 2**17)
    circuit = MatMulCircuit(net.MatMul((first, second), output, 1, False, (0, 0), None))
    counts = count(emit(circuit.block(Fold(simd=4, weights=storage)), "top"), "top")
    assert counts.logic_delay_ns < 3.5
