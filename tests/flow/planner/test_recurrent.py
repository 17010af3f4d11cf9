import numpy as np
import pytest
from random_cells import write_layer

from nnef_fpga import flow
from nnef_fpga.flow import nnef, planner
from nnef_fpga.flow.planner.cycles import Cycles
from nnef_fpga.flow.target import choose_target
from nnef_fpga.quant.lower import lower

pytestmark = pytest.mark.slow


def planned(folder, steps, fps=None):
    rng = np.random.default_rng(0)
    source = write_layer(folder, "RNN", rng, steps=steps, channels=4, hidden=8, only_last=True)
    flow.quantize(source, rng.normal(size=(8, steps, 1, 4)), folder / "model", bits=8)
    target, network = choose_target("pynq-z2"), lower(nnef.read(folder / "model"))
    return planner.plan(network, target.board, budget=target.budget, clock_mhz=100, fps=fps)


def test_a_thousand_steps_take_the_logic_of_ten(tmp_path):
    few, many = (planned(tmp_path / str(steps), steps).estimate for steps in (10, 1000))
    assert many.resources.lut_sites == pytest.approx(few.resources.lut_sites, rel=0.1)
    assert many.interval_cycles == pytest.approx(few.interval_cycles * 100, rel=0.1)


def test_only_the_layers_of_a_cycle_are_made_faster_than_the_interval(tmp_path):
    design = planned(tmp_path, 10, fps=100e6 / 500)
    assert design.estimate.interval_cycles <= 500
    cycles = {name: layer.cycles for name, layer in design.estimate.layers.items()}
    looping = Cycles(design.circuits).layers
    assert max(cycles[name] for name in looping) < 250 < max(cycles.values())
