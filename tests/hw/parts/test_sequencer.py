from amaranth import Const, Module
from hypothesis import example, given, settings
from hypothesis import strategies as st
from stream_bench import simulate

from nnef_fpga.hw.parts.sequencer import Sequencer

PIECES = st.tuples(st.lists(st.integers(-3, 3), min_size=1, max_size=4), st.integers(1, 60))


@settings(max_examples=15)
@given(st.lists(PIECES, min_size=1, max_size=4))
@example([([n * n % 101 - 50 for n in range(90)], 1), ([7], 20)])
@example([([n * n % 101 - 50 for n in range(70)], 1), ([7, 0, 1], 400)])
@example([([0], 100), ([1, 2], 50), ([3], 1), ([-1], 90)])
def test_it_repeats_its_column(pieces):
    values = [value for pattern, length in pieces for value in pattern * length]
    m = Module()
    current = Sequencer(value=values).build(m, Const(1), "sequence")["value"]

    async def bench(ctx):
        for expected in values * 2:
            assert ctx.get(current) == expected
            await ctx.tick()

    simulate(m, bench)
