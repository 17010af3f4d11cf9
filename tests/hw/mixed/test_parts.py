import numpy as np
import pytest
from shared_builds import residual, samples, tiny_plan
from shared_networks import DDR

from nnef_fpga.flow.readers import read
from nnef_fpga.hw.mixed import parts
from nnef_fpga.hw.shared.compiler import interpret
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.reference import evaluate


@pytest.mark.parametrize(
    "wide",
    [
        "multilinear_upsample(a, factor = [2, 2])",
        "avg_pool(a, size = [1, 1, 3, 3], border = 'ignore')",
    ],
)
def test_a_wide_sum_runs_with_the_layer_that_rounds_it(tmp_path, wide):
    network, plan = lower(read(residual(tmp_path, outputs="sum", sum=wide))), tiny_plan()
    assert max(layer.output.bits for layer in network.layers) > 8
    streams = evaluate(network, {"x": samples(1)})
    singles = parts.single_layers(parts.halves(network, plan), plan)
    assert {"a", "sum"} <= singles.keys()
    for name, single in singles.items():
        program = parts.compiled(single, plan, DDR).program
        found = interpret(program, {each: streams[each][0] for each in program.inputs})
        np.testing.assert_equal(found, {name: streams[name][0]})
