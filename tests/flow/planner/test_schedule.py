"""What the schedule costs to work out, which must not grow with a large image's layers."""

import tracemalloc

from tiny_models import write_model

from nnef_fpga.flow import nnef
from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.flow.planner.estimate import size_buffers
from nnef_fpga.hw.circuits import circuits
from nnef_fpga.quant.lower import lower


def test_the_memory_for_sizing_buffers_does_not_grow_with_the_depth(tmp_path):
    def peak_bytes(depth):
        body = {f"c{n}": f"conv({f'c{n - 1}' if n else 'x'}, f)" for n in range(depth)}
        model = write_model(tmp_path / str(depth), (1, 2, 128, 128), {"f": (2, 2, 3, 3)}, body)
        made = circuits(lower(nnef.read(model)))
        folds = {name: next(iter(circuit.folds(10**9))) for name, circuit in made.items()}
        tracemalloc.start()
        try:
            size_buffers(made, folds, Ddr(8, 20))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(3) * 1.3 > peak_bytes(24)
