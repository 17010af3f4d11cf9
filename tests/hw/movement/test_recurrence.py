from dataclasses import replace

import numpy as np
import pytest
from block_bench import check_circuit

from nnef_fpga.hw.movement.recurrence import DelayCircuit, SteppedCircuit
from nnef_fpga.hw.pipelines.table import TableCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Stream


@pytest.mark.parametrize(
    ("steps", "pixels", "lanes", "storage"), [(2, 1, 5, "lut"), (3, 1, 2, "bram"), (4, 2, 1, "lut")]
)
def test_a_delay_gives_its_first_state_and_then_each_step_a_step_late(
    steps, pixels, lanes, storage
):
    first = Stream("first", 1, pixels, 5, -7, 7)
    output = Stream("y", 1, pixels * steps, 5, -100, 100)
    layer = net.Delay((first, replace(output, name="next")), output, steps)
    check_circuit(DelayCircuit(layer), Fold(lanes=lanes, buffer=storage), slack=1)


def test_a_stepped_layer_takes_each_step_for_a_frame():
    x, y = (Stream(name, 1, 2, 3, 0, 3) for name in "xy")
    cell = net.Table((x,), y, np.array([[3, 1, 0, 2]]))
    layer = net.Stepped((replace(x, width=6),), replace(y, width=6), cell, 3)
    check_circuit(SteppedCircuit(layer, TableCircuit(cell)), Fold(lanes=2))
