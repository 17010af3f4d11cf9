"""The engine's movers, around a compute unit that only takes parameters and gets in the way."""

from collections import deque

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from shared_programs import RandomProgram
from stream_bench import simulate

from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.movers.bursts import Geometry
from nnef_fpga.hw.shared.movers.top import SharedEngine
from nnef_fpga.hw.shared.signatures import compute_signature

IMAGE, SOURCE, RESULT = 0x0F00, 0x8100, 0xAF00
LATENCY = 9


class Idle(wiring.Component):
    def elaborate(self, platform):
        return Module()


class Port:
    """Pauses on every channel. A write shows in `ddr` only with its response."""

    def __init__(self, rng, ddr, reads, writes):
        self.rng, self.ddr, self.reads, self.writes = rng, ddr, reads, writes
        self.size = len(reads.rdata) // 8
        self.beats, self.addresses, self.data, self.answers = (deque() for _ in range(4))

    def request(self, ctx, bus, channel):
        ready = self.rng.random() < 0.7
        ctx.set(getattr(bus, f"{channel}ready"), ready)
        if not (ready and ctx.get(getattr(bus, f"{channel}valid"))):
            return []
        start, last = (ctx.get(getattr(bus, channel + name)) for name in ("addr", "len"))
        assert start % 4096 + (last + 1) * self.size <= 4096
        return [(start + n * self.size, n == last) for n in range(last + 1)]

    def step(self, ctx, cycle):
        reads, writes, size = self.reads, self.writes, self.size
        self.beats += [(cycle + LATENCY, *beat) for beat in self.request(ctx, reads, "ar")]
        gives = bool(self.beats) and self.beats[0][0] <= cycle and self.rng.random() < 0.8
        ctx.set(reads.rvalid, gives)
        if gives:
            _, at, last = self.beats.popleft()
            ctx.set(reads.rdata, int.from_bytes(self.ddr[at : at + size], "little"))
            ctx.set(reads.rlast, last)

        if burst := self.request(ctx, writes, "aw"):
            self.addresses.append(burst)
        takes = self.rng.random() < 0.8
        ctx.set(writes.wready, takes)
        if takes and ctx.get(writes.wvalid):
            self.data.append((ctx.get(writes.wdata), ctx.get(writes.wlast)))
        if self.addresses and len(self.data) >= len(self.addresses[0]):
            beats = [(*beat, *self.data.popleft()) for beat in self.addresses.popleft()]
            self.answers.append((cycle + int(self.rng.integers(1, 3 * LATENCY)), beats))
        answers = bool(self.answers) and self.answers[0][0] <= cycle
        ctx.set(writes.bvalid, answers)
        for at, last, word, said_last in self.answers.popleft()[1] if answers else ():
            assert last == said_last
            self.ddr[at : at + size] = list(word.to_bytes(size, "little"))


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "ports", "port_bytes"), [(32, 2, 16)])
def test_transfers_that_overlap_equal_those_in_order(lanes, ports, port_bytes):
    rng = np.random.default_rng(lanes + ports)
    engine = Engine(lanes=lanes, ports=ports, port_bytes=port_bytes, memory_words=48)
    program = RandomProgram(rng, engine, 18, arithmetic=False)
    image, ddr = program.image(), rng.integers(0, 256, 1 << 16, np.uint8)
    held, source, result = (
        ddr[start:][: words * lanes].reshape(-1, lanes)
        for start, words in ((IMAGE, len(image)), (SOURCE, 48), (RESULT, 96))
    )
    held[:] = image
    expected = program.run(source, result)
    compute = Idle(compute_signature(engine))
    top = SharedEngine(engine, "axi4", compute)
    slaves = [Port(rng, ddr, *buses) for buses in zip(top.reads, top.writes, strict=True)]
    taken = []

    async def bench(ctx):
        orders, left = top.orders, 0
        for signal, value in (
            (orders.image, IMAGE),
            (orders.source, SOURCE),
            (orders.result, RESULT),
        ):
            ctx.set(signal, value)
        ctx.set(orders.start, 1)
        await ctx.tick()
        ctx.set(orders.start, 0)
        for cycle in range(5000):
            if not ctx.get(orders.busy):
                return
            for slave in slaves:
                slave.step(ctx, cycle)
            ctx.set(compute.reads[cycle % 4].en, rng.random() < 0.5)
            takes = bool(left and ctx.get(compute.parameters.valid))
            ctx.set(compute.parameters.ready, takes)
            ctx.set(compute.finished, takes and left == 1)
            ctx.set(compute.instructions.ready, not left)
            if takes:
                taken.append(list(ctx.get(compute.parameters.payload).to_bytes(lanes, "little")))
                left -= 1
            elif not left and ctx.get(compute.instructions.valid):
                left = ctx.get(compute.instructions.payload.passes)
            await ctx.tick()
        pytest.fail("the frame does not end")

    simulate(top, bench)
    assert taken == np.concatenate(program.parameters).tolist()
    assert (held == expected[0]).all() and (result == expected[1]).all()


@pytest.mark.parametrize(
    ("bus", "lanes", "message"), [("axi4", 8, "lanes must be from 16"), ("axi3", 16, "8 bytes")]
)
def test_ports_that_do_not_suit_are_refused(bus, lanes, message):
    with pytest.raises(ValueError, match=message):
        Geometry(Engine(lanes=lanes, port_bytes=16), bus)
