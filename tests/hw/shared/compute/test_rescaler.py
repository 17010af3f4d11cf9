import numpy as np
import pytest
from amaranth.sim import Simulator

from nnef_fpga.hw.shared.compute.rescaler import RESCALE_CYCLES, Rescaler
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.meaning import requantize, wrapped
from nnef_fpga.hw.shared.passes import Pass, Rescale, Tap, encode_pass, rescale_words


def random_rescale(rng, shift, slopes):
    def line():
        reach = 1 << int(rng.integers(max(shift - 17, 1), 35))
        return int(rng.integers(-reach, reach)), int(rng.integers(-reach, reach))

    ends = rng.choice([0, 1, 127, 128, 255, 255], 2).tolist()
    bias, zero = int(rng.integers(-(1 << 31), 1 << 31)), int(rng.integers(256))
    return Rescale(bias, *line(), shift, zero, *ends, line() if slopes == 2 else None)


def stimuli(rng, rescale, count):
    """Either side of a step, of a clamp or of a power of two beyond it; or anything."""
    levels = [-rescale.below, rescale.above, *rng.integers(-256, 256, 12).tolist()]
    levels += [int(rng.choice([-1, 1])) << int(bit) for bit in rng.integers(8, 39, 6)]
    steps = [((n << rescale.shift) - rescale.addend) // (rescale.multiplier or 1) for n in levels]
    steps += [0, 1 << 24, -1 << 24, int(rng.integers(1 << 32))]
    near = rng.choice(np.array(steps), count) + rng.integers(-1, 2, count)
    return wrapped(near - rescale.bias, 32)


@pytest.mark.slow
@pytest.mark.parametrize("slopes", [1, 2])
def test_every_shift_equals_the_model_at_its_steps_and_clamps(slopes):
    engine, rng = Engine(lanes=2, slopes=slopes), np.random.default_rng(slopes)
    rescaler, words = Rescaler(engine), rescale_words(engine)
    period = words + 2
    rounds = [[random_rescale(rng, n, slopes) for _ in range(2)] for n in range(20, 52)]
    rows = [encode_pass(engine, Pass(taps=(Tap(0),), rescales=r))[-words:] for r in rounds]
    totals = np.array([np.transpose([stimuli(rng, r, period) for r in row]) for row in rounds])
    found = []

    async def bench(ctx):
        for cycle in range((len(rounds) + 1) * period + RESCALE_CYCLES):
            coming, step = divmod(cycle, period)
            sets = step < words and coming < len(rounds)
            given = int.from_bytes(rows[coming][step].tobytes(), "little") if sets else 0
            ctx.set(rescaler.setting, {"rescales": sets, "index": step, "word": given})
            ctx.set(rescaler.first, step == period - 1)
            both = totals[(coming - 1) % len(rounds), step].astype("<i4").tobytes()
            ctx.set(rescaler.totals, int.from_bytes(both, "little"))
            found.append(list(ctx.get(rescaler.word).to_bytes(2, "little")))
            await ctx.tick()

    simulator = Simulator(rescaler)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    expected = np.concatenate([requantize(*given) for given in zip(rounds, totals, strict=True)])
    assert found[period + RESCALE_CYCLES :] == expected.tolist()
