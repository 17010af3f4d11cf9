import pytest

from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.shared.compute.cost import compute_resources
from nnef_fpga.hw.shared.compute.unit import ComputeUnit
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.sim.synthesis.synth import count


@pytest.mark.slow
def test_the_cost_of_the_compute_unit_is_near_what_yosys_counts():
    engine = Engine(lanes=2, slots=2, dsp_rows=2, slopes=2, products=True)
    stated, counted = compute_resources(engine), count(emit(ComputeUnit(engine), "unit"), "unit")
    assert (stated.dsp, stated.bram36) == (counted.dsp, counted.bram36)
    assert stated.lut_sites == pytest.approx(counted.lut_sites, rel=0.1)
    assert stated.carry4 == pytest.approx(counted.carry4, rel=0.1)
    assert counted.logic_delay_ns <= 4.0
