"""Random recurrent layers, folds and stalls: the hardware equals a copy of the cell a step."""

import random
import warnings

import numpy as np
import pytest
from random_cells import step_by_step, write_random

from nnef_fpga import flow
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.hw.circuits import circuits
from nnef_fpga.hw.plan import LayerPlan
from nnef_fpga.quant.prune import prune

pytestmark = pytest.mark.slow


def with_random_folds(built, seed):
    draw, layers = random.Random(seed), {}
    for name, circuit in circuits(prune(built.network)).items():
        cycles = circuit.layer.output.pixels * draw.choice([2, 6, 10**4])
        fold = draw.choice([*circuit.folds(cycles), built.plan.layers[name]])
        layers[name] = LayerPlan(**dict(fold) | {"buffer_pixels": 0, "fifos": ()})
    return built.plan.model_copy(update={"layers": layers})


def check_cell(folder, kind, seed):
    model, samples = write_random(folder, kind, seed)
    expected = flow.run(step_by_step(model, folder / "copies"), samples).outputs
    built = flow.build(model, folder / "build", board="pynq-z2", fps=1000)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        built = flow.build(model, built, board="pynq-z2", plan=with_random_folds(built, seed))
    for stall in (0.7, 0):
        result = flow.simulate(built, samples, stall=stall)
        assert result.mismatches == 0, str(result.first_mismatch)
        np.testing.assert_equal(result.outputs, expected)
    return built.summary, result


@pytest.mark.parametrize(("kind", "seed"), [("LSTM", 2), ("context", 4)])
def test_a_cell_with_any_folds_is_exact_at_its_predicted_rate(tmp_path, kind, seed):
    predicted, simulated = check_cell(tmp_path, kind, seed)
    assert simulated.interval_cycles == pytest.approx(predicted.interval_cycles, rel=0.02)
