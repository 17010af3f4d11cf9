from collections import deque

import pytest
from stream_bench import simulate

from nnef_fpga.hw.ddr.read_master import ReadMaster
from nnef_fpga.hw.manifest import Image

BASE = 0x1000
LATENCY = 44
CYCLES = 700


def serve(beats, reading):
    """How many beats each client gets, of a memory whose words are their own addresses."""
    images = [Image(offset=1024 * n + 128, length=8 * count) for n, count in enumerate(beats)]
    master = ReadMaster(images)
    counts = [0] * len(images)

    async def bench(ctx):
        due = deque()
        for signal, value in ((master.base, BASE), (master.fetch, 1), (master.m_axi_arready, 1)):
            ctx.set(signal, value)
        for client in reading:
            ctx.set(master.w[client].ready, 1)
        for cycle in range(CYCLES):
            if ctx.get(master.m_axi_arvalid):
                address, last = ctx.get(master.m_axi_araddr), ctx.get(master.m_axi_arlen)
                due.extend((cycle + LATENCY, address + 8 * n, n == last) for n in range(last + 1))
            arrives = bool(due) and due[0][0] <= cycle
            ctx.set(master.m_axi_rvalid, arrives)
            if arrives:
                _, word, ends = due.popleft()
                ctx.set(master.m_axi_rdata, word)
                ctx.set(master.m_axi_rlast, ends)
            for client in reading:
                if ctx.get(master.w[client].valid):
                    offset = images[client].offset + 8 * (counts[client] % beats[client])
                    assert ctx.get(master.w[client].payload) == BASE + offset
                    counts[client] += 1
            await ctx.tick()

    simulate(master, bench)
    return counts


def test_one_client_gets_most_of_the_port_while_the_others_are_full():
    assert serve([96, 16], reading=[0])[0] > 0.8 * (CYCLES - LATENCY - 64)


def test_clients_share_the_whole_port_evenly():
    counts = serve([96, 32, 64, 16], reading=range(4))
    assert sum(counts) > CYCLES - LATENCY - 12
    assert max(counts) - min(counts) <= 32


@pytest.mark.parametrize("beats", [[1], [17, 3, 47]])
def test_an_image_may_end_inside_a_burst(beats):
    assert all(
        count > 2 * size for count, size in zip(serve(beats, range(len(beats))), beats, strict=True)
    )
