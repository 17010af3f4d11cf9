import random

import pytest
from stream_bench import pump, simulate

from nnef_fpga.hw.parts.fifo import (
    CreditFifo,
    StreamFifo,
    credit_depth,
    fifo_capacity,
    fifo_latency,
)
from nnef_fpga.hw.parts.fork import Fork

SHAPES = [(1, "lut"), (3, "lut"), (64, "lut"), (130, "lut"), (5, "bram"), (1100, "bram")]


@pytest.mark.parametrize(("depth", "storage"), SHAPES)
@pytest.mark.parametrize("stalls", [(0, 0), (0.1, 0.6)])
def test_beats_keep_their_order(depth, storage, stalls):
    beats = list(range(2 * depth + 80))
    seen = pump(
        StreamFifo(width=12, depth=depth, storage=storage), beats, len(beats), stalls=stalls
    )
    assert [beat for _, beat in seen] == beats
    if not any(stalls):
        assert [cycle for cycle, _ in seen] == [n + fifo_latency(depth, storage) for n in beats]


@pytest.mark.parametrize(("depth", "storage"), SHAPES)
def test_it_holds_its_capacity(depth, storage):
    fifo = StreamFifo(width=12, depth=depth, storage=storage)

    async def bench(ctx):
        held = 0
        ctx.set(fifo.i.valid, 1)
        while ctx.get(fifo.i.ready):
            ctx.set(fifo.i.payload, held)
            held += 1
            await ctx.tick()
        assert held == fifo_capacity(depth, storage) >= depth
        ctx.set(fifo.i.valid, 0)
        ctx.set(fifo.o.ready, 1)
        for expected in range(held):
            assert (ctx.get(fifo.o.valid), ctx.get(fifo.o.payload)) == (1, expected)
            await ctx.tick()
        assert not ctx.get(fifo.o.valid)

    simulate(fifo, bench)


@pytest.mark.parametrize(("latency", "claim"), [(29, 1), (25, 5), (0, 30)])
@pytest.mark.parametrize("stall", [0, 0.7])
def test_credits_cover_a_pipeline(latency, claim, stall):
    fifo = CreditFifo(width=12, depth=credit_depth(latency, claim), claim=claim)
    rng = random.Random(0)
    seen = []

    async def bench(ctx):
        due, free_at, written = set(), 0, 0
        for cycle in range(300):
            reserve = cycle >= free_at and ctx.get(fifo.room)
            if reserve:
                free_at = cycle + claim
                due |= set(range(cycle + latency, cycle + latency + claim))
            ctx.set(fifo.reserve, reserve)
            ctx.set(fifo.write, cycle in due)
            ctx.set(fifo.data, written)
            written += cycle in due
            ctx.set(fifo.o.ready, rng.random() >= stall)
            if ctx.get(fifo.o.valid & fifo.o.ready):
                seen.append(ctx.get(fifo.o.payload))
            await ctx.tick()

    simulate(fifo, bench)
    assert seen == list(range(len(seen)))
    assert len(seen) > 60 if stall else len(seen) == 300 - latency - 2


def test_a_fork_gives_every_beat_to_every_reader_once():
    fork = Fork(width=8, readers=3)
    rng = random.Random(0)
    seen = [[], [], []]

    async def bench(ctx):
        beat = 0
        while beat < 50:
            ctx.set(fork.i.valid, 1)
            ctx.set(fork.i.payload, beat)
            for output, beats in zip(fork.o, seen, strict=True):
                ctx.set(output.ready, rng.random() < 0.5)
                if ctx.get(output.valid & output.ready):
                    beats.append(ctx.get(output.payload))
            beat += ctx.get(fork.i.ready)
            await ctx.tick()

    simulate(fork, bench)
    assert seen == [list(range(50))] * 3
