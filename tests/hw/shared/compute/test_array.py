import numpy as np
import pytest
from amaranth.sim import Simulator

from nnef_fpga.hw.shared.compute.array import Array, ArrayShape
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.passes import signed


def word(values):
    return int.from_bytes(values.astype(np.int8).tobytes(), "little")


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "slots", "dsp_rows"), [(4, 2, 8), (4, 3, 1), (4, 3, 10)])
def test_sums_are_exact_while_matrices_follow_each_other_without_a_gap(lanes, slots, dsp_rows):
    engine = Engine(lanes=lanes, slots=slots, dsp_rows=dsp_rows)
    shape, array, rng = ArrayShape(engine), Array(engine), np.random.default_rng(dsp_rows)
    period = engine.rows + 2
    pairs = [(-128, -128), (127, -128), (-128, 127), (127, 127), (-1, -128)]
    matrices = [np.tile(pair, (engine.rows, lanes // 2)) for pair in pairs]
    matrices += list(rng.integers(-128, 128, (6, engine.rows, lanes)))
    codes = rng.integers(-128, 128, (len(matrices), period, engine.rows))
    codes[:, 0], codes[:, -1] = -128, 127
    found = []

    async def bench(ctx):
        for cycle in range((len(matrices) + 1) * period + shape.latency - 1):
            coming, step = divmod(cycle, period)
            sets = step < engine.rows and coming < len(matrices)
            given = word(matrices[coming][step]) if sets else 0
            ctx.set(array.setting, {"weights": sets, "index": step, "word": given})
            running, step = divmod(cycle - period + 1, period)
            ctx.set(array.first, step == 0)
            ctx.set(array.codes, word(codes[running % len(codes), step]))
            sums = ctx.get(array.sums)
            found.append([signed(sums >> n * shape.sum_bits, shape.sum_bits) for n in range(lanes)])
            await ctx.tick()

    simulator = Simulator(array)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    expected = (codes @ np.array(matrices)).reshape(-1, lanes)
    assert found[period - 1 + shape.latency :] == expected.tolist()
