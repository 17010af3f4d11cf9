from fractions import Fraction
from math import floor

import numpy as np
import pytest
from amaranth.sim import Simulator

from nnef_fpga.hw.arithmetic.requantizer import Requantization
from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Linear, Staircase, Stream


def exact(rounding, channel, accumulator):
    if rounding is None:
        return accumulator
    if isinstance(rounding, Staircase):
        return int(rounding.codes[channel, (rounding.thresholds[channel] <= accumulator).sum()])
    code = floor(accumulator * rounding.slope[channel] + rounding.offset[channel])
    return min(max(code, rounding.low[channel]), rounding.high[channel])


def stimulus(rng, rounding, channel, low, high):
    """Mostly one side of a threshold, where a wrong constant shows."""
    value = int(rng.choice([low, high, rng.integers(low, high + 1)]))
    if rng.random() < 0.75:
        if isinstance(rounding, Staircase):
            value = int(rng.choice(rounding.thresholds[channel]))
        elif rounding and rounding.slope[channel]:
            code = int(rng.integers(rounding.low[channel], rounding.high[channel] + 2))
            value = floor((code - rounding.offset[channel]) / rounding.slope[channel])
        value += int(rng.integers(-1, 2))
    return min(max(value, int(low)), int(high))


def check(rng, rounding, low, high, output, fold):
    requantization = Requantization(rounding, low, high, output)
    excess = rng.integers(-(10**6), 10**6, output.channels)
    groups = ceil_div(output.channels, fold.lanes) + int(rng.integers(2))
    block = requantization.block(fold, excess=excess, groups=groups)
    bits, latency = requantization.accumulator_bits, requantization.latency(fold)

    async def bench(ctx):
        expected = []
        for cycle in range(80):
            group, word, codes = int(rng.integers(groups)), 0, []
            for lane in range(min(fold.lanes, output.channels - group * fold.lanes)):
                c = group * fold.lanes + lane
                value = stimulus(rng, rounding, c, low[c], high[c])
                word |= (value + int(excess[c])) % 2**bits << lane * bits
                codes.append(exact(rounding, c, value) % 2**output.bits)
            expected.append(codes)
            ctx.set(block.accumulators, word)
            ctx.set(block.group, group)
            if cycle >= latency:
                due, word = expected[cycle - latency], ctx.get(block.codes)
                assert [(word >> k * output.bits) % 2**output.bits for k in range(len(due))] == due
            await ctx.tick()

    simulator = Simulator(block)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()


def random_output(rng):
    least, most = [(-128, 127), (0, 255), (-32768, 32767), (0, 3), (-7, 7)][rng.integers(5)]
    return Stream("y", 1, 1, int(rng.integers(1, 8)), least, most)


@pytest.mark.parametrize("style", ["dsp", "lut"])
@pytest.mark.parametrize("seed", range(30))
def test_linear_rounding(seed, style):
    rng = np.random.default_rng(seed)
    output = random_output(rng)
    count, scale = output.channels, 2.0 ** -rng.integers(-1, 15)
    slopes = scale * rng.choice([1, 1, 1, -1, 0], count) * 2 ** rng.uniform(-3, 1, count)
    if seed % 5 == 0:
        slopes[:] = scale if seed % 2 else slopes[0]
    clamps = np.sort(rng.integers(output.low, output.high + 1, (2, count)), axis=0)
    if seed % 3:
        clamps[:] = [[output.low], [output.high]]
    offsets = rng.uniform(output.low, output.high, count)
    rounding = Linear(
        tuple(map(Fraction, slopes)), tuple(map(Fraction, offsets)), *map(tuple, clamps.tolist())
    )
    reach = (2 ** rng.uniform(-3, 3, (2, count)) * output.high / scale).astype(np.int64)
    fold = Fold(lanes=int(rng.integers(1, 4)), requantizer=style)
    check(rng, rounding, -reach[0], reach[1], output, fold)


@pytest.mark.parametrize("seed", range(10))
def test_staircase(seed):
    rng = np.random.default_rng(seed)
    output = random_output(rng)
    count, steps = output.channels, int(rng.choice([1, 3, 16, 255]))
    thresholds = np.sort(rng.integers(-3000, 3000, (count, steps)))
    codes = rng.integers(output.low, output.high + 1, (count, steps + 1))
    low, high = rng.integers(-4000, 0, count), rng.integers(0, 4000, count)
    fold = Fold(lanes=int(rng.integers(1, 4)))
    check(rng, Staircase(thresholds, codes), low, high, output, fold)


def test_no_rounding_removes_the_excess():
    low, high = np.full(3, -5000), np.full(3, 900)
    output = Stream("y", 1, 1, 3, -5000, 900)
    check(np.random.default_rng(0), None, low, high, output, Fold(lanes=2))
