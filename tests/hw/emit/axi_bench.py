"""Runs under cocotb, started by test_top.py: cocotbext-axi on every port, with random pauses."""

import random

import cocotb
import numpy as np
from block_bench import random_codes
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext import axi
from hand_design import port_of, tangle

from nnef_fpga.hw.shell.registers import IDENTITY, Register
from nnef_fpga.quant.reference import evaluate

BASE = 0x8_4000_0F80
"""Above 4 GB, and one burst before a 4 KB boundary."""
START, SOFT_RESET = 1, 2
BUSY, RESETTING, READ_ERROR = 1, 2, 4


def pauses(seed):
    rng = random.Random(seed)
    while True:
        odds = rng.choice([0, 0.3, 0.9])
        yield from (rng.random() < odds for _ in range(rng.randint(3, 40)))


class Ddr:
    def __init__(self, image):
        self.image, self.broken = image, False

    async def read(self, address, length):
        if self.broken or not BASE <= address <= BASE + len(self.image) - length:
            raise OSError(f"nothing at {address:#x}")
        return self.image[address - BASE :][:length]


class Host:
    def __init__(self, dut):
        self.dut, self.network = dut, tangle()[0]
        self.ddr = Ddr(bytes.fromhex(cocotb.plusargs["weights"]))
        self.rng = np.random.default_rng(0)
        self.bursts_in_flight = 0

    async def start(self):
        dut = self.dut
        dut.aresetn.value = dut.m_axi_arid.value = 0
        dut.s_axi_awvalid.value = dut.s_axi_wvalid.value = dut.s_axi_arvalid.value = 0
        Clock(dut.aclk, 10).start()
        await ClockCycles(dut.aclk, 3)
        clocking = dut.aclk, dut.aresetn
        low = {"reset_active_level": False}
        self.lite = axi.AxiLiteMaster(axi.AxiLiteBus.from_prefix(dut, "s_axi"), *clocking, **low)
        self.source = axi.AxiStreamSource(
            axi.AxiStreamBus.from_prefix(dut, "s_axis"), *clocking, **low
        )
        self.sink = axi.AxiStreamSink(axi.AxiStreamBus.from_prefix(dut, "m_axis"), *clocking, **low)
        memory = axi.AxiSlaveRead(
            axi.AxiReadBus.from_prefix(dut, "m_axi"), *clocking, target=self.ddr, **low
        )
        writes, reads = self.lite.write_if, self.lite.read_if
        channels = [writes.aw_channel, writes.w_channel, writes.b_channel]
        channels += [reads.ar_channel, reads.r_channel, memory.ar_channel, memory.r_channel]
        for seed, channel in enumerate([*channels, self.source, self.sink]):
            channel.set_pause_generator(pauses(seed))
        await ClockCycles(dut.aclk, 2)
        dut.aresetn.value = 1
        cocotb.start_soon(self._watch())
        await self.lite.write_qword(Register.WEIGHTS, BASE)
        return self

    async def _watch(self):
        dut, cycle = self.dut, 0
        self.taken, self.sent, self.bursts = [], [], 0
        while True:
            await RisingEdge(dut.aclk)
            cycle += 1
            if dut.s_axis_tvalid.value and dut.s_axis_tready.value:
                self.taken.append(cycle)
            if dut.m_axis_tvalid.value and dut.m_axis_tready.value:
                self.sent.append(cycle)
            if dut.m_axi_arvalid.value and dut.m_axi_arready.value:
                self.bursts += 1
                self.bursts_in_flight += 1
            if dut.m_axi_rvalid.value and dut.m_axi_rlast.value:
                self.bursts_in_flight -= 1

    def frames(self, count):
        """The bytes of random input frames, and those expected of them after a reset."""
        network = self.network
        codes = {view.name: random_codes(view.stream, count, self.rng) for view in network.inputs}
        streams = evaluate(network, codes)
        outputs = {view.name: streams[view.stream.name] for view in network.outputs}
        return port_of(network.inputs).pack(codes), port_of(network.outputs).pack(outputs)

    async def begin(self, count):
        await self.lite.write_dword(Register.FRAMES, count)
        await self.lite.write_dword(Register.CONTROL, START)

    async def run(self, count):
        """The output up to TLAST."""
        await self.begin(count)
        return bytes(await self.sink.recv())

    async def status(self):
        return await self.lite.read_dword(Register.STATUS)

    async def soft_reset(self):
        await self.lite.write_dword(Register.CONTROL, SOFT_RESET)
        while await self.status() & RESETTING:
            pass
        self.source.clear()
        self.source.assert_reset()
        self.sink.assert_reset()

    async def check_from_reset(self):
        given, expected = self.frames(2)
        await self.source.send(given.tobytes())
        assert await self.run(2) == expected.tobytes()
        assert await self.status() == 0


test = cocotb.test(timeout_time=500_000, timeout_unit="step")


@test
async def registers(dut):
    host = await Host(dut).start()
    lite = host.lite
    assert await lite.read_dword(Register.ID) == IDENTITY
    words = await lite.read_dwords(Register.HASH, 4)
    assert "".join(f"{word:08x}" for word in words) == cocotb.plusargs["hash"]
    await lite.write_dword(Register.FRAMES, 0x11223344)
    await lite.write(Register.FRAMES + 1, b"\xaa")
    await lite.write_dword(Register.FRAMES + 0x40, 0)
    assert await lite.read_dword(Register.FRAMES) == 0x1122AA44
    assert await lite.read_dword(Register.FRAMES + 0x40) == 0
    assert await lite.read_qword(Register.WEIGHTS) == BASE
    await host.begin(0)
    assert await host.status() == 0
    assert host.bursts == 0


@test
async def runs_take_their_frames_and_keep_the_state(dut):
    host = await Host(dut).start()
    given, expected = host.frames(6)
    await host.source.send(given.tobytes())
    done = 0
    for count in (3, 1, 2):
        host.taken.clear()
        host.sent.clear()
        assert await host.run(count) == expected[done : done + count].tobytes()
        done += count
        while await host.status() & BUSY:
            pass
        assert await host.lite.read_dword(Register.FRAMES_DONE) == count
        assert await host.lite.read_qword(Register.CYCLES) == host.sent[-1] - host.taken[0]
        first_end = host.sent[expected.shape[1] // 8 - 1]
        assert await host.lite.read_dword(Register.LATENCY) == first_end - host.taken[0]
        assert len(host.taken) == count * given.shape[1] // 8


@test
async def a_soft_reset_at_any_time_leaves_nothing_behind(dut):
    host = await Host(dut).start()
    for cycles in (0, 7, 30, 100, 250):
        await host.source.send(host.frames(4)[0].tobytes())
        await host.begin(9)
        await ClockCycles(dut.aclk, cycles + 1)
        await host.soft_reset()
        bursts = host.bursts
        assert host.bursts_in_flight == 0
        await ClockCycles(dut.aclk, 20)
        assert (host.bursts, await host.status()) == (bursts, 0)
        await host.check_from_reset()
        await host.soft_reset()


@test
async def a_read_error_stays_until_a_reset(dut):
    host = await Host(dut).start()
    host.ddr.broken = True
    await host.source.send(host.frames(2)[0].tobytes())
    await host.run(1)
    host.ddr.broken = False
    await host.run(1)
    assert await host.status() & READ_ERROR
    await host.soft_reset()
    await host.check_from_reset()
